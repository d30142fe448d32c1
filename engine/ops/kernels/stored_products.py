"""Products and convolutions with a `quant`, whose 8-bit operands are summed exactly and scaled afterwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from passlens.engine.ir import Array, Kernel, TensorType
from passlens.engine.ir.kernels import dequantise, steps_of
from passlens.engine.ops.kernels.weights import kept_if_constant


def scales_after_sums(x: TensorType | None, w: TensorType | None, output_axis: int) -> bool:
    """Whether both have 8 bits, and all the terms of one sum have the same scale."""
    if not (x and w and x.quant and w.quant):
        return False
    return x.dtype.itemsize == w.dtype.itemsize == 1 and x.quant.axis is None and w.quant.axis in (None, output_axis)


def stored_kernel(
    operands: Sequence[Any],
    pack: Callable[[Array], Any],
    sums: Callable[[Array, Any], Array],
    finish: Callable[..., Array],
) -> Kernel:
    """A kernel from data, weights and perhaps a bias, all as they are stored, to the real result.

    `pack` prepares the weights' steps, and `sums` multiplies the data's steps by that. `finish` is given the sums as
    float32, the scale of each output channel, and the real bias.
    """
    x_grid, w_grid, *bias_grid = (operand.type.quant for operand in operands if operand)
    scale = np.array(x_grid.scale, np.float32) * np.array(w_grid.scale, np.float32)
    packed = kept_if_constant(lambda w: pack(steps_of(w, w_grid)), operands[1:2])

    def kernel(x: Array, w: Array, bias: Array | None = None) -> Array:
        exact = np.asarray(sums(steps_of(x, x_grid), packed(w)), np.float32)
        return finish(exact, scale, None if bias is None else dequantise(bias, *bias_grid))

    return kernel
