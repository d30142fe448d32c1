"""Concats of Concats, and cuts that undo a Concat."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate, pairwise

from passlens.engine.ir import Dim, Item, Node
from passlens.engine.ops import Concat, Gather, Split
from passlens.engine.ops.common.axes import axis_in
from passlens.engine.passes.common.slices import only_cut
from passlens.engine.passes.simplify.reshapes import reshaped
from passlens.engine.rewrite import Ref, Rewriter, any_node, const, known, op, optional, require, rest, rule

_CONCAT = op.Concat(rest(), axis=...).shared().named("concat")
_SPLIT = op.Split("x", rest(), axis=..., outputs=...).shared().named("split")


def _has_part_to_flatten(nodes: Mapping[int, Node], node: Node) -> bool:
    parts = (nodes[id] for id in node.inputs)
    return any(isinstance(part.op, Concat) or 0 in (getattr(part.type, "shape", None) or ()) for part in parts)


def _joins_like(ref: Ref, other: Ref) -> bool:
    plain = isinstance(ref.op, Concat) and ref.op.attrs.keys() == {"axis"} and ref.scope is other.scope
    return plain and (ref.as_a(Concat).axis - other.as_a(Concat).axis) % other.rank == 0


@rule(
    any_node(
        lambda kind: kind is Concat, _has_part_to_flatten, "{} reads [a Concat or an|no Concat and no] empty tensor"
    ),
    proves_shape=True,
)
def flatten_concat(b: Rewriter, root: Ref) -> Ref:
    """A Concat absorbs the Concats along its axis that only it reads, and drops empty parts."""
    require(_joins_like(root, root), "{} [only joins|does more than join]", root)
    # Doing a whole tree at its top copies each list of parts once.
    require(root.user_count > 1 or not _joins_like(root.users[0], root), "{} [is|is not] the outermost Concat", root)
    axis = axis_in(root.as_a(Concat).axis, root.rank)
    parts = []
    waiting = [root]
    reads = Counter[int]()
    while waiting:
        part = waiting.pop()
        # Splicing a repeated part at every level would double the list each time.
        nested = reads[part.id] > 1 and any(isinstance(each.op, Concat) for each in part.operands)
        if part == root or (_joins_like(part, root) and part.user_count == 1 and not nested):
            if part != root:
                b.matched.append(part.id)
            reads.update(part.node.inputs)
            waiting += part.operands[::-1]
        elif (part.tensor_type.shape or (None,) * root.rank)[axis] != 0:
            parts.append(part)
    require(parts and parts != root.operands, "{} has [a|no] part that can be spliced in or dropped", root)
    return parts[0] if len(parts) == 1 else b.like(root, *parts)


def _part_at(b: Rewriter, concat: Ref, axis: int, start: Dim, end: Dim) -> Ref:
    """The operand of a Concat that lies from `start` to `end` along `axis`."""
    require(
        axis == axis_in(concat.as_a(Concat).axis, concat.rank), "{} [joins|does not join] along axis {}", concat, axis
    )
    node, places = b.memo.get((_part_at, concat.id), (None, {}))
    if node is not concat.node:
        spans = pairwise(accumulate((part.shape[axis] for part in concat.operands), initial=0))
        places = dict(zip(spans, concat.node.inputs, strict=True))
        b.memo[_part_at, concat.id] = concat.node, places
    return b[known(places.get((start, end)), "[one|no] part of {} lies from {} to {}", concat, start, end)]


@rule(op.Slice(_CONCAT, rest()), proves_shape=True)
def slice_part_of_concat(b: Rewriter, root: Ref, concat: Ref) -> Ref:
    """A Slice that takes exactly one part of a Concat becomes that part."""
    return _part_at(b, concat, *only_cut(root))


@rule(op.Gather(_CONCAT, const("index"), axis=...), proves_shape=True)
def gather_part_of_concat(b: Rewriter, root: Ref, concat: Ref, index: Ref) -> Ref:
    """A Gather that takes exactly one part of a Concat becomes that part."""
    axis, at = axis_in(root.as_a(Gather).axis, concat.rank), index.scalar
    start = at if at >= 0 else at + concat.shape[axis]
    return reshaped(b, _part_at(b, concat, axis, start, start + 1), root.shape)


@rule(op.Split(_CONCAT, optional("_"), axis=..., outputs=...), proves_shape=True)
def cancel_split_of_concat(b: Rewriter, root: Ref, concat: Ref) -> Ref:
    """A Split that undoes a Concat becomes the parts of the Concat."""
    axis, parts = axis_in(concat.as_a(Concat).axis, concat.rank), concat.operands
    lengths = [field.shape and field.shape[axis] for field in getattr(root.type, "fields", ())]
    same = axis == root.as_a(Split).axis % concat.rank and lengths == [part.shape[axis] for part in parts]
    require(same, "{} [gives|does not give] the parts of {}", root, concat)
    return b.tuple_(parts)


@rule(op.Concat(op.Item(_SPLIT, index=0).shared(), rest(), axis=...), proves_shape=True)
def cancel_concat_of_split(root: Ref, split: Ref, x: Ref) -> Ref:
    """A Concat of all the parts of a Split, in order, becomes the input of the Split."""
    found = [
        part.op.index if isinstance(part.op, Item) and part.operands == [split] else None for part in root.operands
    ]
    same = (root.as_a(Concat).axis - split.as_a(Split).axis) % x.rank == 0 and found == list(range(split.op.outputs))
    require(same, "{} [joins|does not join] the parts of {} in order", root, split)
    return x
