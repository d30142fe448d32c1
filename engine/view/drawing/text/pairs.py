"""The statements before and after a step, in pairs, with folds for the long runs that did not change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.view.drawing.text.card_names import CardNames
from passlens.engine.view.steps.picks import AFTER, BEFORE, Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment

if TYPE_CHECKING:
    from passlens.engine.formats.text.printer import PrintedLine

_CONTEXT = 2
_MOST_LINES = 10_000
#: Longer runs of changed lines are paired in their order, since matching them by node is quadratic.
_MOST_MATCHED = 400
_printed: WeakKeyDictionary[Snapshot, list[PrintedLine]] = WeakKeyDictionary()


class Statement(NamedTuple):
    text: str
    pick: Pick | None
    #: The post-dfs index of its node, if it has one.
    number: int | None


class Pair(NamedTuple):
    old: Statement | None
    new: Statement | None
    is_changed: bool


class Fold(NamedTuple):
    """Lines that are left out. `start` names it for opening, and is None for those beyond the limit."""

    start: int | None
    length: int


class _Lines(NamedTuple):
    old: PrintedLine | None
    new: PrintedLine | None

    @property
    def is_changed(self) -> bool:
        return self.old is None or self.new is None or self.old.text != self.new.text


def text_diff(moment: Moment, opened: Container[int] = ()) -> list[Pair | Fold]:
    """Without a diff, both sides are the same and nothing is folded."""
    moment.measure()
    old, new = _lines(moment.before), _lines(moment.after)
    lines = list(_paired(old, new, moment.diff)) if moment.diff else [_Lines(each, each) for each in new]
    entries: list[_Lines | Fold] = list(_folded(lines, opened) if moment.diff else lines)
    if beyond := entries[_MOST_LINES:]:
        entries[_MOST_LINES:] = [Fold(None, sum(each.length if isinstance(each, Fold) else 1 for each in beyond))]
    shown = [each for each in entries if isinstance(each, _Lines)]
    names = CardNames(moment, (old, new), [[line for each in shown if (line := each[side])] for side in (0, 1)])

    def statement(side: int, line: PrintedLine | None) -> Statement | None:
        if line is None:
            return None
        pick = Pick(side, line.node) if line.node else None
        return Statement(names.respelled(side, line), pick, moment.side(side).index.get(line.node))

    return [
        each
        if isinstance(each, Fold)
        else Pair(statement(BEFORE, each.old) if moment.diff else None, statement(AFTER, each.new), each.is_changed)
        for each in entries
    ]


def _lines(snapshot: Snapshot) -> list[PrintedLine]:
    from passlens.engine.formats.text import text_lines

    if snapshot not in _printed:
        _printed[snapshot] = text_lines(snapshot.module)
    return _printed[snapshot]


def _merged(old: Sequence[PrintedLine], new: Sequence[PrintedLine]) -> Iterator[_Lines]:
    """A linear merge. Lines name their values, so few are alike, and difflib's quadratic search is not needed."""
    to_come, awaited = Counter(each.text for each in new), Counter(each.text for each in old)
    next_new = 0
    for each in old:
        text = each.text
        while to_come[text] and new[next_new].text != text and (awaited[text] == 1 or not awaited[new[next_new].text]):
            yield _Lines(None, new[next_new])
            to_come[new[next_new].text] -= 1
            next_new += 1
        awaited[text] -= 1
        if to_come[text] and new[next_new].text == text:
            yield _Lines(each, new[next_new])
            to_come[text] -= 1
            next_new += 1
        else:
            yield _Lines(each, None)
    yield from (_Lines(None, each) for each in new[next_new:])


def _paired(old: Sequence[PrintedLine], new: Sequence[PrintedLine], diff: Diff) -> Iterator[_Lines]:
    """In each run of changed lines, a node that survives stands beside itself."""
    for is_changed, group in groupby(_merged(old, new), key=lambda each: each.is_changed):
        run = list(group)
        if not is_changed:
            yield from run
            continue
        gone, come = [each.old for each in run if each.old], [each.new for each in run if each.new]
        spans = [(0, len(gone), 0, len(come))]
        if len(run) <= _MOST_MATCHED:
            ids = [_successor(diff, each.node) for each in gone], [each.node for each in come]
            spans = [opcode[1:] for opcode in SequenceMatcher(None, *ids, autojunk=False).get_opcodes()]
        for start, end, new_start, new_end in spans:
            yield from map(_Lines._make, zip_longest(gone[start:end], come[new_start:new_end]))


def _successor(diff: Diff, id: int) -> int:
    return -id if id in diff.removed else diff.survivors.get(id, id)


def _folded(lines: Sequence[_Lines], opened: Container[int]) -> Iterator[_Lines | Fold]:
    changed = (number for number, each in enumerate(lines) if each.is_changed)
    kept = {number + offset for number in changed for offset in range(-_CONTEXT, _CONTEXT + 1)}
    for is_kept, group in groupby(range(len(lines)), key=kept.__contains__):
        numbers = list(group)
        if is_kept or numbers[0] in opened or len(numbers) == 1:
            yield from lines[numbers[0] : numbers[-1] + 1]
        else:
            yield Fold(numbers[0], len(numbers))
