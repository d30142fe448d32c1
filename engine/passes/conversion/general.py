"""Lowerings that need no knowledge of TFLite: those of the operators themselves, and of what they carry."""

from __future__ import annotations

from passlens.engine import ops
from passlens.engine.formats.tflite_target import TFLiteTarget
from passlens.engine.ir import Operator, Ref, Refusal, Var, dtypes, known, require
from passlens.engine.passes.conversion.lowering import (
    comes_from_flatbuffer,
    concluded,
    is_builtin,
    lowers,
    require_lacking,
)
from passlens.engine.rewrite import ROUNDING, Rewriter, any_call, any_node, rule
from passlens.engine.targets import Staged
from passlens.engine.targets.expansions import expanded
from passlens.engine.targets.lowering import decompositions

#: Their own decompositions are meant for old opsets, and would undo a lowering or never end.
_NOT_DECOMPOSED = (ops.Reshape, ops.Split, ops.Expand, ops.Pow, ops.Mod, ops.Identity, ops.Unsupported, ops.Rsqrt)
#: The decompositions of all other operators assume ONNX's order of axes.
_HEED_LAYOUT = (ops.BatchNormalization, ops.InstanceNormalization)


@rule(any_node(lambda kind: kind is Var, lambda nodes, node: node.op.default, "{} [has a|has no] default"))  # type: ignore[attr-defined]
def fix_input_at_default(b: Rewriter, root: Ref) -> None:
    """An input that has a default is read as that constant, since TFLite has no optional inputs."""
    require(isinstance(b.target, TFLiteTarget), "the target {} [has no|has] optional inputs", b.target)
    readers = [reader for reader in root.users if reader != b.module.main]
    require(readers and not comes_from_flatbuffer(b.module), "{} [is|is not] read as a weight", root)
    weight = b.const(known(root.as_a(Var).default, "{} has a default", root))
    for reader in readers:
        b.update(reader, inputs=[weight if each == root else each for each in reader.inputs])


@rule(any_call(), fidelity=ROUNDING, proves_shape=True)
def expand_attributes(b: Rewriter, root: Ref) -> Ref | None:
    """A quantised result, a fused activation or a layout that the builtin cannot have becomes nodes of its own."""
    op = root.op
    if op.quant or op.activation:
        return expanded(b, root, root.inputs)
    require(not isinstance(op, ops.Windowed), "{} [needs no|needs its] layout", root)
    require(isinstance(op, ops.LaidOut), "{} [carries|does not carry] a grid, an activation or a layout", root)
    return concluded(b, root, known(expanded(b, root, root.inputs), "{} [has|has no] layout", root))


def _is_builtin_without_activation(b: Rewriter, root: Ref) -> None:
    is_enough = root.op.activation and is_builtin(b, b.like(root, *root.inputs, activation=""))
    require(root.op.quant or is_enough, "{} [is|is not] quantised, or a builtin but for its activation", root)


@lowers(Operator)
def decompose(b: Rewriter, root: Ref, *operands: Ref | None) -> Staged:
    """An operator is spelled out in simpler ones, as for an opset that lacks it."""
    require(not isinstance(root.op, _NOT_DECOMPOSED), "{} [can|cannot] be spelled out", root)
    is_last = isinstance(root.op, ops.Atan2) and not b.target.has(ops.Atan2)  # its Atan would become an Atan2 again
    require(not is_last, "the target {} [has|lacks] ATAN2", b.target)
    is_unaware = isinstance(root.op, ops.LaidOut) and root.op.layout and not isinstance(root.op, _HEED_LAYOUT)
    require(not is_unaware, "{} [is|is not] in ONNX's order", root)
    require(
        not any(getattr(x.type, "dtype", dtypes.BOOL) == dtypes.FLOAT64 for x in root.operands),
        "{} [reads no|reads] float64",
        root,
    )
    refusal = Refusal("{} [has a|has no] decomposition", root)
    for way in decompositions(b, root, list(operands)):
        try:
            return way()
        except Refusal as error:
            refusal = error
    raise refusal


EXPAND = expand_attributes.unavoidable().only(require_lacking)
#: It comes before the other lowerings, none of which would change such a node.
EXPAND_FIRST = EXPAND.only(_is_builtin_without_activation)
