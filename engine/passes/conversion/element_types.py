"""Operators on element types for which LiteRT has no kernel."""

from __future__ import annotations

from contextlib import suppress

from passlens.engine import ops
from passlens.engine.analysis.ranges import fits_int32
from passlens.engine.errors import IllTyped
from passlens.engine.ir import Item, Operator, Ref, Refusal, TensorType, dtypes, fields_of, require
from passlens.engine.ops.common.staging import cast
from passlens.engine.passes.conversion.lowering import comes_from_flatbuffer, is_builtin, lowers
from passlens.engine.rewrite import ROUNDING, LossyWith, Rewriter, RulePass, any_node, rule
from passlens.engine.targets.widening import widened, wider_types

_HALVES = (dtypes.FLOAT16, dtypes.dtype_of("bf16"))
#: These name their result's type, or hold functions.
_KEEP_THEIR_TYPES = (ops.Cast, ops.CastLike, ops.Repeating, ops.Unknown, ops.Reinterpret, ops.Densify)


def _dtype(x: Ref | None) -> dtypes.DType | None:
    return x.type.dtype if x and isinstance(x.type, TensorType) else None


@rule(
    any_node(
        lambda kind: kind.computes and not issubclass(kind, _KEEP_THEIR_TYPES),
        lambda nodes, node: any(
            getattr(nodes[id].type, "dtype", dtypes.FLOAT32) in (*_HALVES, dtypes.FLOAT64) for id in node.inputs if id
        ),
        "{} [reads|does not read] floats of another width than 32 bits",
    ),
    fidelity=ROUNDING,
    proves_shape=True,
)
def compute_in_float32(b: Rewriter, root: Ref, doubles: bool = False) -> Ref | None:
    """An operator on other floats runs in float32, and nothing is rounded between two of them."""
    others = (*_HALVES, dtypes.FLOAT64) if doubles else _HALVES
    narrow = {x for x in root.operands if isinstance(x.type, TensorType) and x.dtype in others}
    require(narrow, "{} [reads|does not read] floats of 16 bits", root)
    require(not comes_from_flatbuffer(b.module) or not is_builtin(b, root), "{} [is no|is a] builtin", root)
    gives_tensors = all(isinstance(each, TensorType) for each in fields_of(root.type))
    require(gives_tensors, "{} [gives|does not give] tensors, which can be cast back", root)
    rounded: set[int] = b.memo.setdefault(compute_in_float32, set())

    def wide(x: Ref) -> Ref:
        if x.id in rounded and isinstance(x.op, ops.Cast):
            return x.operands[0]
        return b.Cast(x, to=dtypes.FLOAT32)

    keeps = {"output_dtype": None} if getattr(root.op, "output_dtype", None) in others else {}
    made = b.like(root, *(wide(x) if x in narrow and x else x for x in root.inputs), **keeps)
    results = b.results(made)
    wanted = [getattr(type_, "dtype", None) for type_ in fields_of(root.type)]
    results = [y if to is None else cast(b, y, to) for y, to in zip(results, wanted, strict=True)]
    rounded.update([root.id], (user.id for user in root.users if isinstance(user.op, Item)))
    return results[0] if root.op.outputs == 1 else b.unpacked(root, results)


class ComputeInFloat32(RulePass):
    """Runs the operators on 16-bit floats in float32, as LiteRT needs. Inputs, outputs and weights keep their types."""

    rules = (compute_in_float32.unavoidable(),)
    fidelity = LossyWith("doubles", otherwise=ROUNDING)
    example = "fn main(%x: f16[n, 4]) { Tanh(Mul(%x, %x)) }"
    #: Operators on float64 run in float32 too, which loses precision.
    doubles: bool = False


def _data_positions(root: Ref) -> tuple[dtypes.DType, list[int]]:
    """The element type that an operator computes on, and the operands that have it."""
    dtype = root.operands[1 if isinstance(root.op, ops.Where) else 0].dtype
    skipped = {*root.op.static_operands, *([0] if isinstance(root.op, ops.Where) else [])}
    if isinstance(root.op, ops.Gather | ops.GatherND | ops.ScatterND | ops.CumSum | ops.TopK):
        skipped.add(1)
    if isinstance(root.op, ops.Range):
        skipped = set()
    if isinstance(root.op, ops.Pad):
        skipped.discard(2)
    return dtype, [at for at, x in enumerate(root.inputs) if at not in skipped and x and _dtype(x) == dtype]


def _in_type(b: Rewriter, root: Ref, positions: list[int], dtype: dtypes.DType) -> Ref | None:
    """The node in another element type between Casts, if it is a builtin then."""
    with suppress(IllTyped):
        operands = [cast(b, x, dtype) if x and at in positions else x for at, x in enumerate(root.inputs)]
        if is_builtin(
            b, b.like(root, *(b.fold(x) if x and x.operands[:1] and _is_cast_const(x) else x for x in operands))
        ):
            return widened(b, root, root.inputs, positions, dtype)
    return None


def _is_cast_const(x: Ref) -> bool:
    return isinstance(x.op, ops.Cast) and x.operands[0].is_const and x.id not in x.module.nodes


@lowers(Operator)
def compute_in_wider_type(b: Rewriter, root: Ref, *_: Ref | None) -> Ref:
    """An operator runs in a wider element type that gives the same values."""
    require(root.operands and not isinstance(root.op, _KEEP_THEIR_TYPES), "{} [has|has no] operand to widen", root)
    dtype, positions = _data_positions(root)
    for wide in wider_types(root.op, dtype):
        if found := _in_type(b, root, positions, wide):
            return found
    raise Refusal("{} is a builtin in [a|no] type wider than {}", root, dtypes.short_name(dtype))


@lowers(Operator)
def compute_in_int32(b: Rewriter, root: Ref, *_: Ref | None) -> Ref:
    """An operator on int64 runs in int32, if its numbers are known to fit."""
    require(root.operands and not isinstance(root.op, _KEEP_THEIR_TYPES), "{} [has|has no] operand to narrow", root)
    dtype, positions = _data_positions(root)
    require(dtype == dtypes.INT64, "{} [works|does not work] on int64", root)
    for x in (*(root.inputs[at] for at in positions), *([root] if _dtype(root) == dtype else [])):
        require(x and fits_int32(x), "the numbers in {} [are|are not] known to fit in int32", x)
    if found := _in_type(b, root, positions, dtypes.INT32):
        return found
    raise Refusal("{} [is|is not] a builtin in int32", root)


@lowers(ops.Cast)
def cast_in_two_steps(b: Rewriter, root: Ref, x: Ref) -> Ref:
    """A Cast goes through a type that holds every value of its operand."""
    for wide in wider_types(ops.Identity(), x.dtype):
        step = b.fold(b.Cast(x, to=wide)) if x.is_const else b.Cast(x, to=wide)
        if (x.is_const or is_builtin(b, step)) and is_builtin(b, made := b.like(root, step)):
            return made
    raise Refusal("[a|no] builtin casts {} to {}", x.type, dtypes.short_name(root.dtype))


RULES = (compute_in_wider_type, compute_in_int32, cast_in_two_steps)
