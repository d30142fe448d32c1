import numpy as np
import pytest

from passlens.engine.execute import execute
from passlens.engine.formats.text import parse
from passlens.engine.ops.kernels.formulas import widened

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
    ],
)
def test_a_function_of_one_half_is_right_for_every_value(call, formula):
    (got,) = execute(parse(f"fn main(%x: f16[256, 256]) {{ {call} }}"), {"x": X}).values()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got, formula(X), strict=True)


def test_every_half_is_widened_exactly():
    np.testing.assert_array_equal(widened(X), X.astype(np.float32), strict=True)
