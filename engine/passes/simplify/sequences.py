"""Removing sequences whose tensors are all known."""

from __future__ import annotations

from passlens.engine.ops import (
    ConcatFromSequence,
    SequenceAt,
    SequenceConstruct,
    SequenceEmpty,
    SequenceInsert,
    SplitToSequence,
)
from passlens.engine.ops.common.axes import axis_in
from passlens.engine.rewrite import Ref, Rewriter, op, optional, require, rule

# Each reader of a sequence walks back through the insertions that made it.
_MAX_INSERTIONS = 1024


def _tensors_of(sequence: Ref) -> list[Ref]:
    insertions: list[Ref] = []
    while isinstance(sequence.op, SequenceInsert) and len(insertions) < _MAX_INSERTIONS:
        insertions.append(sequence)
        sequence = sequence.operands[0]
    require(
        isinstance(sequence.op, (SequenceConstruct, SequenceEmpty)), "{} [lists|does not list] its tensors", sequence
    )
    tensors = sequence.operands
    for insertion in reversed(insertions):
        _, tensor, *position = insertion.operands
        tensors.insert(position[0].scalar if position else len(tensors), tensor)
    return tensors


def _index(position: Ref, length: int) -> int:
    require(-length <= position.scalar < length, "{} [is|is not] within the sequence", position, found=position.scalar)
    return position.scalar % length


@rule(op.SequenceAt("sequence", "position"), proves_shape=True)
def pick_from_sequence(sequence: Ref, position: Ref) -> Ref:
    """Putting a tensor into a sequence and taking it out again becomes that tensor."""
    tensors = _tensors_of(sequence)
    return tensors[_index(position, len(tensors))]


@rule(op.SequenceLength("sequence"))
def count_sequence(b: Rewriter, sequence: Ref) -> Ref:
    """The length of a sequence whose tensors are known becomes a constant."""
    return b.const(len(_tensors_of(sequence)))


@rule(op.ConcatFromSequence("sequence", axis=...), proves_shape=True)
def concat_directly(b: Rewriter, root: Ref, sequence: Ref) -> Ref:
    """Tensors that are put into a sequence only to be joined are joined by a Concat."""
    tensors = _tensors_of(sequence)
    require(tensors, "{} [is not|is] empty", sequence)
    return b.Concat(*tensors, axis=root.as_a(ConcatFromSequence).axis)


@rule(op.SplitToSequence("x", optional("split"), axis=..., keepdims=...), proves_shape=True)
def split_directly(b: Rewriter, root: Ref, x: Ref, split: Ref | None) -> None:
    """A SplitToSequence whose parts are only picked by constants becomes a Split, or a Gather for each."""
    picks, axis = root.users, axis_in(root.as_a(SplitToSequence).axis, x.rank)
    require(
        all(isinstance(pick.op, SequenceAt) and pick.operands[1].is_const for pick in picks),
        "constants pick from {}",
        root,
    )
    b.matched += [pick.id for pick in picks]
    if split is None:
        for pick in picks:
            at = pick.operands[1].scalar
            with b.inside(pick.scope):
                b.replace(pick, b.Gather(x, [at] if root.as_a(SplitToSequence).keepdims else at, axis=axis))
        return
    require(
        root.as_a(SplitToSequence).keepdims,
        "{} [keeps its axis, since|drops its axis, and] runtimes differ on whether it must",
        root,
    )
    count = split.static_shape[0] if split.rank else 0
    if not split.rank:
        size, step = x.shape[axis], split.scalar
        require(isinstance(size, int) and 0 < size <= step * _MAX_INSERTIONS, "the number of parts [is|is not] known")
        lengths = [min(step, size - start) for start in range(0, size, step)]  # type: ignore[arg-type,type-var]
        split, count = b.const(lengths), len(lengths)
    require(count > 1, "there [are several parts|is only one part]")
    parts = b.Split(x, split if split.dtype.itemsize == 8 else list(split.ints), axis=axis, outputs=count)
    require(
        split.is_const or b.info.opset >= 13,
        "[the target opset takes computed sizes|computed sizes need opset 13. Raise the opset]",
    )
    for pick in picks:
        b.replace(pick, b.item(parts, _index(pick.operands[1], count)))
