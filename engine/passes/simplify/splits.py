"""Doing once, before a Split, what parallel branches each do alike."""

from __future__ import annotations

from collections import Counter
from typing import Any

from passlens.engine.analysis.nonzero_sizes import sizes_not_empty
from passlens.engine.ir import Item
from passlens.engine.ops import Reshape, Split, Transpose
from passlens.engine.ops.common.axes import axis_in, with_size
from passlens.engine.passes.simplify.guards import MAX_REGION
from passlens.engine.passes.simplify.reshapes import constant_target
from passlens.engine.passes.simplify.transposes import inverse, perm_of, transposed
from passlens.engine.rewrite import Ref, Rewriter, known, op, optional, require, rule


def _readers_of_parts(split: Ref, kind: Any) -> list[Ref]:
    """For each part in turn, the node of this kind that alone reads it."""
    items = split.users
    whole = len(items) == split.op.outputs <= MAX_REGION and all(
        isinstance(item.op, Item) and item.user_count == 1 for item in items
    )
    require(
        whole and len({item.as_a(Item).index for item in items}) == len(items) > 1,
        "[each|not every] part of {} has one reader",
        split,
    )
    pairs = [(item, item.users[0]) for item in sorted(items, key=lambda item: item.as_a(Item).index)]
    for item, reader in pairs:
        alike = (
            isinstance(reader.op, kind)
            and reader.scope is split.scope
            and reader.operands[0] == item
            and not reader.op.quant
        )
        require(alike, "{} [is|is not] a {}", reader, kind.name)
    return [reader for _, reader in pairs]


_SPLIT = op.Split("x", optional("_"), axis=..., outputs=...)


@rule(_SPLIT, proves_shape=True)
def reshape_before_split(b: Rewriter, root: Ref, x: Ref) -> None:
    """If all parts of a Split are reshaped alike, as into heads, one Reshape does that before the Split."""
    readers, axis = _readers_of_parts(root, Reshape), axis_in(root.as_a(Split).axis, x.rank)
    require(all(reader.rank > axis for reader in readers), "[every|not every] part keeps the axes up to the split one")
    lengths: list[Any] = [reader.shape[axis] for reader in readers]
    shape = with_size(readers[0].shape, axis, sum(lengths))
    alike = all(with_size(reader.shape, axis, shape[axis]) == shape for reader in readers)
    require(
        alike and shape[:axis] == x.shape[:axis], "the parts differ only along the split axis, and keep those before"
    )
    require(
        all(isinstance(length, int) and length for length in lengths), "the parts [have|do not have] static lengths"
    )
    target = known(constant_target(x.shape, shape, sizes_not_empty(*readers)), "[a|no] constant reshapes {}", x)
    split = b.like(root, b.Reshape(x, target), lengths, axis=axis)
    for index, reader in enumerate(readers):
        b.replace(reader, b.item(split, index))
    b.matched += [reader.id for reader in readers]


@rule(_SPLIT, proves_shape=True)
def transpose_before_split(b: Rewriter, root: Ref, x: Ref) -> None:
    """If every part is transposed, and several alike, one Transpose does that before the Split."""
    readers = _readers_of_parts(root, Transpose)
    ((perm, count),) = Counter(map(perm_of, readers)).most_common(1)
    require(count > 1, "[two|no two] parts have the same perm")
    back = inverse(perm)
    split = b.like(root, b.Transpose(x, perm=perm), root.input(1), axis=back[root.as_a(Split).axis])
    for index, reader in enumerate(readers):
        b.replace(reader, transposed(b, b.item(split, index), [back[axis] for axis in perm_of(reader)]))
    b.matched += [reader.id for reader in readers]
