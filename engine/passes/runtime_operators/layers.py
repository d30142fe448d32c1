"""ONNX Runtime's operators for activations, normalisations and rotary positions."""

from __future__ import annotations

from passlens.engine.ops import Gelu, LayerNormalization, RotaryEmbedding, Swish
from passlens.engine.passes.attention.input_sizes import shape_from, size_along
from passlens.engine.passes.runtime_operators.contributed import contributed
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, const, op, optional, require, rest, rule


def _require_not_standard(b: Rewriter, root: Ref) -> None:
    require(b.info.opset < (root.op.since or 0), "opset {} [lacks|has] {}", b.info.opset, root.op.name)


def _is_tanh(root: Ref) -> bool:
    return root.as_a(Gelu).approximate == "tanh"


@rule(op.Gelu(op.Add("x", const("bias")), approximate=...), fidelity=ROUNDING)
def use_bias_gelu(b: Rewriter, root: Ref, x: Ref, bias: Ref) -> Ref:
    """Gelu(x + bias) becomes BiasGelu or FastGelu."""
    require(
        bias.shape == x.shape[-1:] != (), "{} [has|does not have] one number for each column", bias, found=bias.type
    )
    return contributed(b, root, "FastGelu" if _is_tanh(root) else "BiasGelu", x, bias)


@rule(op.Gelu("x", approximate=...), fidelity=ROUNDING)
def use_runtime_gelu(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """Below opset 20, Gelu becomes ONNX Runtime's Gelu or FastGelu."""
    _require_not_standard(b, root)
    require(x.rank, "{} has [axes|no axes]", x)
    return contributed(b, root, "FastGelu" if _is_tanh(root) else "Gelu", x)


@rule(op.Swish("x", alpha=...), fidelity=ROUNDING)
def use_quick_gelu(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """Swish becomes QuickGelu."""
    return contributed(b, root, "QuickGelu", x, alpha=float(root.as_a(Swish).alpha))


@rule(op["LayerNormalization", "RMSNormalization"]("x", rest("weights"), axis=..., epsilon=...), fidelity=ROUNDING)
def use_runtime_norm(b: Rewriter, root: Ref, x: Ref, weights: list[Ref]) -> Ref:
    """A normalisation that the opset lacks becomes ONNX Runtime's LayerNormalization or its simplified form."""
    _require_not_standard(b, root)
    axis, epsilon = root.op.axis, float(root.op.epsilon)  # type: ignore[attr-defined]
    for each in weights:
        fits = each.shape == x.shape[axis:] and each.dtype == x.dtype
        require(fits, "{} [has|does not have] one number for each normalised element", each, found=each.type)
    name = "LayerNormalization" if isinstance(root.op, LayerNormalization) else "SimplifiedLayerNormalization"
    return contributed(b, root, name, x, *weights, domain="", axis=axis, epsilon=epsilon, stash_type=1)


@rule(op.RotaryEmbedding("x", "cos", "sin", optional("positions")).any_attrs(), fidelity=ROUNDING)
def use_runtime_rotary(b: Rewriter, root: Ref, x: Ref, cos: Ref, sin: Ref, positions: Ref | None) -> Ref:
    """Below opset 23, RotaryEmbedding becomes ONNX Runtime's, which looks the angles up in tables."""
    _require_not_standard(b, root)
    rotary, half = root.as_a(RotaryEmbedding), cos.shape[-1]
    heads = rotary.num_heads if x.rank == 3 else x.shape[1]
    require(isinstance(half, int) and isinstance(heads, int), "the numbers of heads and of angles [are|are not] static")
    if positions is None:
        batch, length = size_along(b, cos, 0), size_along(b, cos, 1)
        count = b.Squeeze(b.Mul(shape_from(b, [batch]), shape_from(b, [length])), [0])
        positions = b.Reshape(b.Range(0, count, 1), shape_from(b, [batch, length]))
        cos, sin = (b.Reshape(table, [-1, half]) for table in (cos, sin))
    return contributed(
        b, root, "RotaryEmbedding", x, positions, cos, sin,
        num_heads=heads, interleaved=rotary.interleaved, rotary_embedding_dim=rotary.rotary_embedding_dim,
    )  # fmt: skip
