"""Interleaving the rows of weights, so that a kernel reads 16 outputs at a time."""

from __future__ import annotations

from passlens.engine.ir import dtypes
from passlens.engine.ops import Gemm, MatMul, Shuffled16x1
from passlens.engine.passes.common.gemm import output_axis
from passlens.engine.rewrite import Ref, Rewriter, RulePass, const, op, optional, require, rule


@rule(op["Gemm", "MatMul"]("_", const("w"), optional("_"), activation=...).any_attrs())
def shuffle_weights(b: Rewriter, root: Ref, w: Ref) -> None:
    """The weights of a fully connected layer are stored with their rows interleaved in groups of 16."""
    require(w.dtype == dtypes.FLOAT32 and w.rank == 2, "{} [is|is not] a float32 matrix", w, found=w.type)
    require(not w.tensor.storage, "{} is stored [as a dense array|sparse, shuffled or packed]", w)
    axis = output_axis(root) % 2
    require(w.static_shape[axis] % 16 == 0, "the number of outputs [is|is not] a multiple of 16", found=w.shape[axis])
    shuffled = b.const(Shuffled16x1(transposed=axis).encode(w.tensor), value_name=w.node.value_name)
    for layer in w.users:
        if isinstance(layer.op, (Gemm, MatMul)) and layer.input(1) == w and output_axis(layer) == output_axis(root):
            b.update(layer, inputs=[layer.input(0), shuffled, *layer.inputs[2:]])


class ShuffleWeightTo16x1Float32(RulePass):
    """Stores the weights of fully connected layers in Circle's SHUFFLED16x1FLOAT32 form."""

    rules = (shuffle_weights,)
    example = "fn main(%x: f32[n, 3]) { Gemm(%x, random f32[32, 3], random f32[32], transB=1) }"
