"""Resolving TensorFlow's custom operators into standard ones."""

from __future__ import annotations

from typing import Any

from passlens.engine.ir import Call, Node, Tuple, fields_of
from passlens.engine.ops import (
    AddV2,
    BatchMatMulV2,
    BroadcastTo,
    Custom,
    CustomMatMul,
    Expand,
    MaxPoolWithArgmax,
    SplitV,
    Unknown,
)
from passlens.engine.rewrite import Pattern, Ref, Refusal, Rewriter, Rule, RulePass, any_node, require, rule


def _is(kind: type[Custom], node: Node) -> bool:
    """In ONNX a custom operator is a node of another domain, which a local function may define."""
    op = node.op
    return isinstance(op, kind) or (isinstance(op, Unknown | Call) and bool(op.domain) and op.op_type == kind.code)


def _custom(kind: type[Custom]) -> Pattern:
    kinds = (kind, Unknown, Call)
    return any_node(
        kinds.__contains__, lambda _, node: _is(kind, node), f"{{}} [is|is not] the custom operator {kind.code}"
    )


def _operands(node: Ref) -> list[Ref]:
    return node.operands[isinstance(node.op, Call) :]


def _resolved(b: Rewriter, kind: type[Custom], node: Ref) -> Ref:
    results = fields_of(node.type)
    custom: Any = kind.of(node.op.attributes, results) if isinstance(node.op, (Unknown, Call)) else node.op
    try:
        return custom.lower(b, *_operands(node))
    except (TypeError, ValueError, IndexError) as error:
        raise Refusal("{} [has|does not have] the inputs and options of {}", node, kind.code) from error


def _resolving(kind: type[Custom]) -> Rule:
    @rule(_custom(kind))
    def resolve_custom_operator(b: Rewriter, root: Ref) -> Ref | None:
        """A custom operator becomes the standard ones that compute the same."""
        result = _resolved(b, kind, root)
        return b.unpacked(root, result.operands) if isinstance(result.op, Tuple) else result

    return resolve_custom_operator


@rule(_custom(AddV2))
def resolve_custom_add(b: Rewriter, root: Ref) -> Ref:
    """AddV2 becomes Add, which does without a BroadcastTo before it if the result keeps its shape."""
    result = _resolved(b, AddV2, root)
    for side, operand in enumerate(result.operands):
        if _is(BroadcastTo, operand.node) or isinstance(operand.op, Expand):
            spread = operand if isinstance(operand.op, Expand) else _resolved(b, BroadcastTo, operand)
            other = result.operands[1 - side]
            whole, bare = (b.Add(*(x, other)[:: -1 if side else 1]) for x in (spread, spread.operands[0]))
            if whole.type == bare.type and bare.tensor_type.shape is not None:
                return bare
    return result


@rule(_custom(AddV2))
def fold_custom_add(b: Rewriter, root: Ref) -> Ref:
    """AddV2 of constants becomes a constant."""
    require(
        all(operand.is_const for operand in _operands(root)),
        "{} reads [only constants|a value that is not constant]",
        root,
    )
    return b.fold(_resolved(b, AddV2, root))


class FoldAddV2(RulePass):
    """Evaluates each custom AddV2 of constants."""

    rules = (fold_custom_add,)
    example = "fn main(%x: f32[2, 6]) { Reshape(%x, AddV2([1, 3], [2, 1])) }"


class ResolveCustomOpAdd(RulePass):
    """Replaces the custom AddV2 by Add."""

    rules = (resolve_custom_add,)
    example = "fn main(%x: f32[2, 3], %y: f32[3]) { AddV2(%x, BroadcastTo(%y, [2, 3])) }"


class ResolveCustomOpBatchMatMul(RulePass):
    """Replaces the custom BatchMatMulV2 by MatMul."""

    rules = (_resolving(BatchMatMulV2),)
    example = "fn main(%x: f32[n, 3, 4], %y: f32[n, 5, 4]) { BatchMatMulV2(%x, %y, adj_y=1) }"


class ResolveCustomOpMatMul(RulePass):
    """Replaces the custom MatMul by Gemm."""

    rules = (_resolving(CustomMatMul),)
    example = "fn main(%x: f32[n, 3]) { CustomMatMul(%x, random f32[4, 3], transpose_b=1) }"


class ResolveCustomOpMaxPoolWithArgmax(RulePass):
    """Replaces the custom MaxPoolWithArgmax by MaxPool and arithmetic on its indices."""

    rules = (_resolving(MaxPoolWithArgmax),)
    example = """
    fn main(%x: f32[n, 4, 6, 2]) {
      %greatest, %places = MaxPoolWithArgmax(%x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
      (%greatest, %places)
    }
    """


class ResolveCustomOpSplitV(RulePass):
    """Replaces the custom SplitV by Split."""

    rules = (_resolving(SplitV),)
    example = """
    fn main(%x: f32[n, 5]) {
      %left, %right = SplitV(%x, [2, -1], i32(1))
      (Relu(%left), %right)
    }
    """


class ResolveFormerCustomOp(RulePass):
    """Replaces custom operators that have since become builtins: BroadcastTo by Expand."""

    rules = (_resolving(BroadcastTo),)
    example = "fn main(%x: f32[1, 3]) { BroadcastTo(%x, i32[2, 3]) }"
