import numpy as np
import pytest

from passlens.engine.execute import execute
from passlens.engine.formats.text import parse
from passlens.engine.ops.kernels.precision import narrowed, widened

X = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256).T


@pytest.mark.parametrize(
    ("call", "formula"),
    [
        ("Clip(%x, f16(0), f16(6))", lambda x: x.clip(0, 6)),
        ("Max(%x, f16(6))", lambda x: np.maximum(x, 6)),
        ("Div(f16[3], %x)", lambda x: 3 / x),
        ("Div(%x, f16(0.0))", lambda x: x / 0.0),
        ("Div(%x, f16(-0.0))", lambda x: x / -0.0),
        ("Less(%x, f16(1))", lambda x: x < 1),
        ("Mul(%x, %x)", lambda x: x * x),
        ("Div(%x, Transpose(%x, perm=[1, 0]))", lambda x: x / x.T),
        ("Less(%x, Transpose(%x, perm=[1, 0]))", lambda x: x < x.T),
    ],
)
def test_a_function_of_halves_is_right_for_every_value(call, formula):
    (got,) = execute(parse(f"fn main(%x: f16[256, 256]) {{ {call} }}"), {"x": X}).values()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got, formula(X), strict=True)


def test_every_half_is_widened_exactly():
    np.testing.assert_array_equal(widened(X), X.astype(np.float32), strict=True)


@pytest.mark.parametrize("limit", [65520, np.inf])
def test_floats_at_and_beside_every_half_and_every_tie_are_rounded_as_numpy_does(limit):
    halves = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32), np.float32(65536))
    marks = np.concatenate([halves, (halves[1:] + halves[:-1]) / 2])
    near = np.concatenate([marks, np.nextafter(marks, 0), np.nextafter(marks, np.inf)])
    near = near[near < limit]
    x = np.stack([near, -near, near / 3]).T
    with np.errstate(all="ignore"):
        assert narrowed(x, X.dtype).tobytes() == x.astype(np.float16).tobytes()
