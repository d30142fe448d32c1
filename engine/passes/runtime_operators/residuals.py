"""Keeping ONNX Runtime from fusing a residual Add with the normalisation after it.

When it loads a model, it makes a SkipLayerNormalization of the two if it can prove that the Add does not broadcast.
On a CPU that kernel takes several times as long as the two apart. Resolving a model's shapes supplies the proof.
"""

from __future__ import annotations

from passlens.engine.formats.onnx_target import OnnxRuntimeTarget, OnnxTarget
from passlens.engine.ops import Add, Cast, LayerNormalization, MatMulInteger, Mul, ReduceMean, Sub
from passlens.engine.rewrite import Ref, Rewriter, op, require, rule

#: From a MatMulInteger, a Cast, a scale and a bias lead to the residual Add.
_STEPS_TO_PRODUCT = 4


@rule(op.Add("x", "skip"))
def keep_residual_apart(b: Rewriter, root: Ref, x: Ref, skip: Ref) -> Ref:
    """The Add before a normalisation becomes a Sum, which ONNX Runtime does not fuse into a slower kernel."""
    require(_is_normalised(root), "[only a|not only a] layer normalisation reads {}", root)
    is_residual = x.rank == 3 and x.type == skip.type and not x.is_const and not skip.is_const
    require(is_residual, "{} [adds|does not add] two sequences of one shape", root)
    require(isinstance(b.target, OnnxTarget), "the target [is|is not] ONNX", found=b.target)
    # On a GPU the fused kernel is the faster one, and there is none for a model that quantises as it runs.
    is_for_cpu = isinstance(b.target, OnnxRuntimeTarget) or any(map(_is_integer_product, (x, skip)))
    require(is_for_cpu, "the target is onnxruntime, or {} follows an integer product", root)
    require(b.supports("Sum", x.dtype), "the target {} [has|lacks] Sum for {}", b.target, x.type)
    return b.Sum(*root.operands)


def _is_normalised(x: Ref) -> bool:
    kinds = {type(reader.op) for reader in x.users}
    return kinds in ({LayerNormalization}, {ReduceMean, Sub})


def _is_integer_product(x: Ref) -> bool:
    sources = [x]
    for _ in range(_STEPS_TO_PRODUCT):
        sources = [each for ref in sources if isinstance(ref.op, (Add, Cast, Mul)) for each in ref.operands]
        if any(isinstance(each.op, MatMulInteger) for each in sources):
            return True
    return False
