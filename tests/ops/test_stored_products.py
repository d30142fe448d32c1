"""Products with a `quant`, against the same formula in float64."""

import numpy as np
import pytest

from passlens.engine.ir import Operand, Quantisation, Tensor, TensorType
from passlens.engine.ir.kernels import bind_kernel
from passlens.engine.ops import Conv, Gemm, MatMul

RESULT = Quantisation(np.dtype("i2"), (0.25,), (-7,))


def stored(shape, dtype="i1", axis=None, zero=3):
    """A tensor and its real values. The scales are powers of two, so that the right answer is exact."""
    array = np.random.default_rng(shape).integers(-128, 128, shape).astype(dtype)
    scales = 2.0 ** -(3 + np.arange(1 if axis is None else shape[axis]) % 3)
    quant = Quantisation(array.dtype, tuple(scales.tolist()), (zero,) * len(scales), axis)
    spread = scales.reshape([-1 if at == axis else 1 for at in range(len(shape))])
    return Tensor(array, quant), (array.astype(np.float64) - zero) * spread


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        (MatMul(), [stored((2, 3, 5)), stored((5, 4), axis=1)]),
        (MatMul(), [stored((5,), "u1"), stored((2, 5, 4), "u1")]),
        (MatMul(), [stored((3, 5)), stored((5, 5), axis=0)]),
        (MatMul(), [stored((3, 5), axis=0), stored((5,))]),
        (Gemm(transB=1, activation="Relu"), [stored((3, 5)), stored((4, 5), axis=0), stored((4,), "i4", 0)]),
        (Gemm(transA=1, alpha=2.0, beta=0.5), [stored((5, 3)), stored((5, 4), axis=1), stored((3, 1), "i4")]),
        (Gemm(transB=1), [stored((3, 5), "i2"), stored((5, 5), axis=1)]),
        (Conv(pads=(1, 1, 1, 1)), [stored((2, 3, 4, 4)), stored((3, 3, 3, 3), axis=0), stored((3,), "i4", 0)]),
        (Conv(), [stored((1, 3, 4)), stored((3, 3, 2), axis=1)]),
        (Conv(layout="NHWC", weight_layout="IHWO", group=3), [stored((1, 6, 6, 3)), stored((1, 5, 5, 3), axis=3)]),
    ],
)
def test_any_grid_gives_the_exact_result(op, operands):
    tensors, reals = zip(*operands, strict=True)
    exact = bind_kernel(op, [Operand(TensorType.of(real)) for real in reals])(*reals)
    kernel = bind_kernel(op.replace(quant=RESULT), [Operand(tensor.type, tensor) for tensor in tensors])
    for _ in range(3):
        np.testing.assert_array_equal(kernel(*(tensor.array for tensor in tensors)), np.rint(exact * 4) - 7)


@pytest.mark.parametrize(("op", "shape"), [(Gemm(transB=1), (1, 100_001)), (Conv(), (1, 100_001, 1))])
def test_a_sum_that_passes_beyond_float32_and_returns(op, shape):
    signs = np.repeat([127, -127, 1], [50_000, 50_000, 1]).astype("i1").reshape(shape)
    grid = Quantisation(signs.dtype, (1.0,), (0,))
    x, w = Tensor(np.full(shape, 127, "i1"), grid), Tensor(signs, grid)
    kernel = bind_kernel(op.replace(quant=grid), [Operand(x.type), Operand(w.type, w)])
    assert kernel(x.array, w.array).item() == 127


def test_without_a_quant_the_stored_integers_are_multiplied():
    x = Tensor(np.array([[2]], "i1"), Quantisation(np.dtype("i1"), (0.5,), (1,)))
    product = bind_kernel(MatMul(), [Operand(x.type, x)] * 2)(x.array, x.array)
    np.testing.assert_array_equal(product, np.array([[4]], "i1"), strict=True)
