"""Constant folding."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from passlens.engine.ir import Const, Item, Node, Refusal, Tensor, TensorType, Tuple, dtypes, post_order, types
from passlens.engine.ir.annotations import NARROWED
from passlens.engine.ir.folding import fold
from passlens.engine.ops import (
    ConstantOfShape,
    Conversion,
    Einsum,
    Pow,
    Rare,
    ReduceL1,
    ReduceL2,
    ReduceProd,
    ReduceSum,
    ReduceSumSquare,
    Resize,
    ResizeNearest,
    ScatterElements,
    ScatterND,
)
from passlens.engine.ops.casts import rounds_to_nearest
from passlens.engine.passes.simplify.conditionals import take_known_branch
from passlens.engine.passes.simplify.guards import MAX_REGION, require_outside_primitives, require_pure
from passlens.engine.passes.simplify.patterns import is_plain_call, only_constants, reads_only_constants
from passlens.engine.rewrite import Ref, Rewriter, Rule, RulePass, any_node, known, op, require, rest, rule

# No protobuf holds a larger constant, unless its operands were as large already.
_MAX_GROWTH = 2**31
# A fold may add this many bytes to a file, or this share of the weights if that is more.
_FREE_BYTES = 32_768
_FREE_SHARE = 1 / 64
# The size of their result depends on the data, but is at most a multiple of it.
_SELECTIONS = frozenset({"NonZero", "Compress", "Unique"})
_DEFINES_DROPOUT_MASK = 12
# On integers, a runtime may work these out in floats, and then saturates where numpy wraps.
_THROUGH_FLOATS = (Einsum, Pow, ReduceL1, ReduceL2, ReduceProd, ReduceSum, ReduceSumSquare)


@rule(only_constants(), proves_shape=True)
def fold_constants(b: Rewriter, root: Ref) -> Ref | None:
    """An operator on constants becomes a constant."""
    require_pure(root)
    require_outside_primitives(b, root)
    growth = _result_bytes(root) - sum(operand.tensor.nbytes for operand in root.operands)
    require(
        growth <= _MAX_GROWTH,
        "the result of {} is [at most|more than] 2 GB larger than its operands",
        root,
        found=root.type,
    )
    require_one_meaning(root)
    results = fold(root.op, [source.tensor if source else None for source in root.inputs], root.type)
    if isinstance(root.type, TensorType):
        return b.const(results[0])
    if not all(isinstance(user.op, Item) for user in root.users):
        return b.tuple_(results)
    for item in root.users:
        b.replace(item, b.const(results[item.as_a(Item).index]))
    return None


def _result_bytes(root: Ref) -> int:
    if root.op.label in _SELECTIONS:
        return sum(operand.tensor.nbytes for operand in root.operands)
    total = 0
    for part in getattr(root.type, "fields", None) or [root.tensor_type]:
        shape = known(getattr(part, "static_shape", None), "the size of {} [is|is not] known", root, found=root.type)
        total += math.prod(shape) * dtypes.bits(part.dtype) // 8
    return total


def require_one_meaning(root: Ref) -> None:
    """Refuse where the standard leaves the result to the runtime, or a runtime may give another than our kernel."""
    if isinstance(root.op, Rare):
        require(root.op.is_held_against_runtime, "the kernel of {} [is|is not] known to agree with ONNX Runtime", root)
    if isinstance(root.op, Conversion) and (source := root.operands[0]).dtype != root.dtype:
        require(dtypes.STRING not in (source.dtype, root.dtype), "{} [neither reads nor|reads or] writes text", root)
        if dtypes.is_float(source.dtype) and dtypes.is_integer(root.dtype):
            require(
                _fits(source.array, root), "[every|not every] element of {} is in the range of the integer type", source
            )
        if rounds_to_nearest(source.dtype, root.dtype):
            is_whole = (source.array.astype(np.float64) % 1 == 0).all()
            require(
                is_whole,
                "{} holds [whole numbers, as|fractions, and] runtimes round to so few bits differently",
                source,
            )
    elif isinstance(root.op, (Resize, ResizeNearest)):
        _require_plain_resize(root)
    elif isinstance(root.op, _THROUGH_FLOATS) and dtypes.is_integer(root.dtype):
        others = [source.tensor if source else None for source in root.inputs[1:]]
        (real,) = fold(root.op, [Tensor(root.operands[0].array.astype(np.float64)), *others], root.type)
        require(_fits(real.array, root), "{} [does not overflow|overflows]", root)
    elif root.op.label == "Dropout" and root.op.outputs > 1:
        require(
            root.module.info.opset >= _DEFINES_DROPOUT_MASK, "the opset [defines|does not define] the mask of {}", root
        )
    elif root.op.label == "Attention":
        raise Refusal("runtimes [agree|differ] on the masks and the scores of {}", root)
    elif root.op.label == "TopK":
        require(getattr(root.op, "sorted", 1), "{} [sorts|does not sort] its results", root)
    elif isinstance(root.op, (ScatterND, ScatterElements)) and root.op.reduction == "none":
        data, indices, updates = root.operands
        zeros, ones = Tensor(np.zeros(data.static_shape, np.int32)), Tensor(np.ones(updates.static_shape, np.int32))
        (hits,) = fold(root.op.replace(reduction="add"), [zeros, indices.tensor, ones], zeros.type)
        require(hits.array.max(initial=0) <= 1, "[no|an] index in {} is repeated", indices)
    if not root.op.moves_data and not isinstance(root.op, Conversion):
        for operand in root.operands:
            _require_plain_numbers(root, operand)


def _require_plain_resize(root: Ref) -> None:
    """The standard resamples an axis that keeps its length by its scale and its region. ONNX Runtime may copy it."""
    arrays = [each.array if each else None for each in root.inputs[1:]]
    op, arrays = (root.op, arrays) if isinstance(root.op, Resize) else (Resize(), [None, *arrays])
    if op.mode != "nearest":
        require(
            dtypes.is_float(root.dtype),
            "{} interpolates [floats, as|integers, and] runtimes round integers differently",
            root,
        )
    shape = op.plain_shape(0, root.operands[0].tensor.shape)
    try:
        stretches = op.stretches(shape, *arrays)
    except (ValueError, LookupError) as error:
        raise Refusal("{} [can|cannot] be evaluated", root, found=error) from error
    for axis, length, scale, region in stretches:
        is_copied = scale == 1 and region == [0, 1]
        require(length != shape[axis] or is_copied, "{} only resamples axes whose length it changes", root)


def _require_plain_numbers(root: Ref, operand: Ref) -> None:
    """Runtimes agree on what arithmetic makes of NaN and infinity, but not on what a ranking or a window does."""
    ranks = root.op.clamps
    if dtypes.is_float(operand.dtype) and (ranks or not root.op.pointwise) and not operand.tensor.is_finite:
        require(
            ranks and operand.tensor.all(lambda part: ~np.isnan(part)),
            "{} holds [no|a] NaN or infinity to be ranked or summed",
            operand,
        )


def _fits(array: dtypes.Array, result: Ref) -> bool:
    low, high = dtypes.integer_range(result.dtype)
    whole = np.trunc(array.astype(np.float64))
    return bool(((whole >= low) & (whole < float(high + 1))).all())


def _is_known(nodes: Mapping[int, Node], node: Node) -> bool:
    type_ = node.type
    return type(type_) is TensorType and type_.values is not None and type_.ints is not None


@rule(
    any_node(
        lambda kind: is_plain_call(kind) or kind is Item,
        _is_known,
        "[every|not every] element of {} is a known integer",
    )
)
def fold_known_values(b: Rewriter, root: Ref) -> Ref:
    """Integers that inference knows, such as the sizes of a static shape, become a constant."""
    require_pure(root)
    require_outside_primitives(b, root)
    return b.known_constant(root)


def _has_computed_settings(nodes: Mapping[int, Node], node: Node) -> bool:
    inputs = node.inputs
    return any(
        i < len(inputs) and inputs[i] and not isinstance(nodes[inputs[i]].op, Const) for i in node.op.static_operands
    )


@rule(
    any_node(
        lambda kind: bool(kind.static_operands),
        _has_computed_settings,
        "{} [computes a|computes no] shape, axes or bounds",
    )
)
def make_operands_static(b: Rewriter, root: Ref) -> None:
    """A shape, axes or bounds that follow from constants and static sizes become constants."""
    require_outside_primitives(b, root)
    computed = [operand for i in root.op.static_operands if (operand := root.input(i)) and not operand.is_const]
    found = {operand: constant for operand in computed if (constant := _derived_constant(b, operand))}
    require(found, "{} [follows|does not follow] from constants and static sizes", computed[0])
    for operand, constant in found.items():
        b.replace(operand, constant)


def _derived_constant(b: Rewriter, ref: Ref) -> Ref | None:
    nodes, waiting = b.module.nodes, [ref.id]
    open_nodes: dict[int, Node] = {}
    while waiting:
        source = b[waiting.pop()]
        is_call = is_plain_call(type(source.op))
        if source.id in open_nodes or source.is_const or (_is_known(nodes, source.node) and (is_call or source != ref)):
            continue
        size = source.type.size if isinstance(source.type, TensorType) else None
        small = isinstance(size, int) and size <= types.MAX_VALUES and len(open_nodes) < MAX_REGION
        if not small or not is_call or source.has_effect:
            return None
        open_nodes[source.id] = source.node
        waiting += filter(None, source.node.inputs)
    folded: dict[Ref, Ref] = {}

    def constant(source: Ref) -> Ref:
        return folded.get(source) or (source if source.is_const else b.known_constant(source))

    for id in post_order(open_nodes, [ref.id]):
        call = b.add(b[id].op, *[source and constant(source) for source in b[id].inputs])
        require_one_meaning(call)
        folded[b[id]] = b.fold(call)
    return constant(ref)


@rule(op.Item(op.Tuple(rest()).shared().named("source"), index=...), proves_shape=True)
def select_field(root: Ref, source: Ref) -> Ref | None:
    """An item of a literal tuple becomes that field."""
    return source.input(root.as_a(Item).index)


@rule(op.Let("value", "variable", "body"), proves_shape=True)
def substitute_constant(b: Rewriter, root: Ref, value: Ref, variable: Ref, body: Ref) -> None:
    """A let of a constant is removed, and its readers read the constant."""
    parts = value.operands if isinstance(value.op, Tuple) else [value]
    require(all(part.is_const for part in parts), "{} [is|is not] a constant", value)
    require_outside_primitives(b, root)
    b.replace(variable, value)
    b.replace(root, body)


def not_quantised(root: Ref) -> None:
    name = root.op.label.lower()
    quantised = root.op.quant or "quant" in name or name.startswith("qlinear") or name.endswith("integer")
    require(not quantised, "{} [is not|is] a quantised operator", root)


def not_a_fill(root: Ref) -> None:
    require(
        not isinstance(root.op, ConstantOfShape), "{} [is not|is] a ConstantOfShape, which is smaller as it is", root
    )


def require_small_file(b: Rewriter, root: Ref) -> None:
    """Refuse a fold that would make the file much larger.

    An operand counts as freed only if all its readers can be folded, so a tied weight is not stored twice.
    """
    if NARROWED.of(root.node):
        raise Refusal("the weight of {} [is not|is] stored in a narrow type on purpose", root)
    size = _result_bytes(root)
    if size <= _FREE_BYTES:
        return
    nodes = b.module.nodes
    if "free bytes" not in b.memo:
        weights = sum(tensor.nbytes for tensor in {n.op.tensor for n in nodes.values() if isinstance(n.op, Const)})
        b.memo["free bytes"] = max(_FREE_BYTES, 2 ** int(weights * _FREE_SHARE).bit_length() // 2)
    large = {operand for operand in root.operands if operand.tensor.size > types.MAX_VALUES}
    freed = [
        x
        for x in large
        if all(nodes[id].op.computes and reads_only_constants(nodes, nodes[id]) for id in b.users[x.id])
    ]
    growth = size - sum(operand.tensor.nbytes for operand in freed)
    require(
        growth <= b.memo["free bytes"],
        "folding {} [keeps the file small|would make the file much larger]",
        root,
        found=f"{growth:,} more bytes",
    )


class FoldConstant(RulePass):
    """Evaluates calls on constants, static shapes, items of tuples and branches with a known condition."""

    opt_level = 2
    rules = (select_field, substitute_constant, take_known_branch)
    example = """
    fn main(%x: f32[n, 3]) {
      %weight = Mul(Transpose(random f32[2, 3], perm=[1, 0]), Sqrt(f32[4, 9]))
      MatMul(%x, %weight)
    }
    """
    #: Fold quantised operators too.
    fold_qnn: bool = False

    def select(self) -> Sequence[Rule]:
        folds = [each.only(not_a_fill) for each in (fold_known_values, fold_constants)]
        return [*(each if self.fold_qnn else each.only(not_quantised) for each in folds), *self.rules]


class DynamicToStatic(RulePass):
    """Makes a constant of each shape, axes or bounds operand that follows from constants and static sizes."""

    opt_level = 2
    rules = (make_operands_static,)
    example = """
    fn main(%x: f32[2, 3, 4]) {
      %batch = Gather(Shape(%x), [0])
      Reshape(%x, Concat(%batch, [-1], axis=0))
    }
    """
