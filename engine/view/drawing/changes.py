"""What a step did to each node, as its card shows it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator

from passlens.engine.debug.comparing.diff import Diff, differences
from passlens.engine.ir import Const, Ref, Var
from passlens.engine.ir.module import is_counted
from passlens.engine.ops import DequantizeLinear
from passlens.engine.view import wording
from passlens.engine.view.drawing.cards import Emphasis, constant_cells, setting_cells
from passlens.engine.view.operators import short_operand_name
from passlens.engine.view.steps.picks import AFTER

_MOST_NOTES = 2


def marks_of(diff: Diff, side: int) -> dict[int, str]:
    if side == AFTER:
        return dict.fromkeys(diff.changed.values(), "changed") | dict.fromkeys(diff.added, "added")
    return dict.fromkeys(diff.changed, "changed") | dict.fromkeys(diff.removed, "removed")


def readers_of_removed(diff: Diff) -> set[int]:
    """The nodes that read a removed node, where no new box took its place."""
    replaced = {id for id in diff.added if is_counted(diff.after.nodes[id])}
    gone = (id for id in diff.removed - replaced if is_counted(diff.before.nodes[id]))
    return {diff.survivors.get(user, user) for id in gone for user in diff.before.users[id] - diff.removed}


def emphasis(diff: Diff, id: int, side: int) -> Emphasis:
    """What to highlight on the card of the node that was `id`: the cells that differ, and notes on the rest."""
    old, new = diff.before[id], diff.after[diff.survivors.get(id, id)]
    was, now = _cells(old), _cells(new)
    own, other = (now, was) if side == AFTER else (was, now)
    differing = {text for text, value in own.items() if text not in other or other[text] != value}
    if side != AFTER:
        return Emphasis(differing)
    notes = list(_notes(diff, old, new) if id in diff.changed else _lesser_notes(old, new))
    if differing and differing <= was.keys():
        notes.append("new values in " + ", ".join(text.split()[0] for text in now if text in differing))
    if id in diff.changed and not notes and not differing:
        notes = [f"no longer {text}" for text in was if text not in now] or list(differences(old, new))
    return Emphasis(differing, tuple(notes[:_MOST_NOTES]))


def _cells(ref: Ref) -> dict[str, Hashable]:
    """Each cell of a card, with the operand that it stands for."""
    constants = {text: operand.op for text, operand in constant_cells(ref.module, ref.node)}
    return {**constants, **{cell.text: None for cell in setting_cells(ref.node)}}


def _notes(diff: Diff, old: Ref, new: Ref) -> Iterator[str]:
    was = [
        each and (each.op if isinstance(each.op, Const) else diff.survivors.get(each.id, each.id))
        for each in old.inputs
    ]
    now = [each and (each.op if isinstance(each.op, Const) else each.id) for each in new.inputs]
    if was != now and Counter(was) == Counter(now):
        yield "operands swapped" if len(now) == 2 else "operands reordered"
    else:
        for position in diff.rewired(old.id):
            first, second = (_source_name(ref.inputs[position]) for ref in (old, new))
            source = f"another {second}" if first == second else f"{second}, not {first}"
            yield f"{short_operand_name(new.op, position)} from {source}"
    if quantised := [
        short_operand_name(new.op, position)
        for position, (plain, read) in enumerate(zip(old.inputs, new.inputs, strict=False))
        if plain and read and plain.is_const and isinstance(read.op, DequantizeLinear)
    ]:
        yield f"{', '.join(quantised)} now quantised"
    if getattr(old.type, "dtype", None) != getattr(new.type, "dtype", None):
        yield f"was {wording.type_text(old.type, brief=True)}"


def _lesser_notes(old: Ref, new: Ref) -> Iterator[str]:
    """Notes on edits that do not count as changes, such as a new name, but may be all that a step does."""
    for position, (was, now) in enumerate(zip(old.inputs, new.inputs, strict=False)):
        if was and now and isinstance(now.op, Const):
            before, after = (len(each.module.users[each.id]) for each in (was, now))
            if was.id != now.id and before != after:
                yield f"{short_operand_name(new.op, position)} is now {'shared' if after > 1 else 'its own'}"
    if (was_type := wording.type_text(old.type, brief=True)) != wording.type_text(new.type, brief=True):
        yield f"was {was_type}"
    if wording.node_name(old.node) != wording.node_name(new.node):
        yield f"was named {wording.node_name(old.node) or 'nothing'}"


def _source_name(ref: Ref | None) -> str:
    return "nothing" if ref is None else ref.node.value_name if isinstance(ref.op, Var) else ref.op.label
