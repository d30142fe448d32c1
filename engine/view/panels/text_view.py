"""The Text view: the module's IR text, or a unified diff of it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from passlens.engine.view import wording
from passlens.engine.view.events import Change, Evented
from passlens.engine.view.jobs import Jobs, Task
from passlens.engine.view.models.display import Display
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.steps.picks import AFTER, BEFORE, Pick
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment

if TYPE_CHECKING:
    from passlens.engine.formats.text.printer import PrintedLine

_CONTEXT = 4
_MOST_LINES = 10_000
_LONGEST_LINE = 1000
_PATIENCE = 0.08  # seconds
_PREFIXES = {"added": "+ ", "removed": "- ", "": "  "}
_PATH = re.compile(r'%"([^"\\]*/[^"\\]*)"')
#: A node's name, where the name of its value begins with it.
_REPEATED_NAME = re.compile(r'^([-+ ]*%"([^"]{1,300})_output_\d+".*) <name="\2">$')
_printed: WeakKeyDictionary[Snapshot, list[PrintedLine]] = WeakKeyDictionary()


class TextLine(NamedTuple):
    """One line of the Text view."""

    text: str
    #: added, removed, muted for a gap, or empty.
    role: str = ""
    pick: Pick | None = None

    @property
    def tint(self) -> str:
        """The role of its background."""
        return {"added": "tint", "removed": "alarm", "muted": "band"}.get(self.role, "")


def text_diff(moment: Moment) -> list[TextLine]:
    lines = list(_merged(_lines(moment.before), _lines(moment.after)))
    if moment.diff:
        changed = [number for number, each in enumerate(lines) if each.role]
        lines = list(
            _with_gaps(lines, {number + offset for number in changed for offset in range(-_CONTEXT, _CONTEXT + 1)})
        )
    return _shortened(lines[:_MOST_LINES]) + (
        [_gap(len(lines) - _MOST_LINES, "more line")] if len(lines) > _MOST_LINES else []
    )


def _shortened(lines: Sequence[TextLine]) -> list[TextLine]:
    """Shorten the long paths by which exporters name values, each to the end that tells it from the others."""
    texts = [_REPEATED_NAME.sub(r"\1", each.text[: 4 * _LONGEST_LINE]) for each in lines]
    ends = wording.distinct_ends({path for text in texts for path in _PATH.findall(text)})
    texts = [_PATH.sub(lambda found: f'%"{ends[found[1]]}"', text)[:_LONGEST_LINE] for text in texts]
    return [each._replace(text=text) for each, text in zip(lines, texts, strict=True)]


def _lines(snapshot: Snapshot) -> list[PrintedLine]:
    from passlens.engine.formats.text import text_lines

    if snapshot not in _printed:
        _printed[snapshot] = text_lines(snapshot.module)
    return _printed[snapshot]


def _merged(old: Sequence[PrintedLine], new: Sequence[PrintedLine]) -> Iterator[TextLine]:
    """A linear merge. Lines name their values, so few are alike, and difflib's quadratic search is not needed."""

    def shown(role: str, side: int, each: PrintedLine) -> TextLine:
        return TextLine(_PREFIXES[role] + each[0], role, Pick(side, each[1]) if each[1] else None)

    to_come, next_new = Counter(each[0] for each in new), 0
    awaited = Counter(each[0] for each in old)
    for each in old:
        while (
            to_come[each[0]]
            and new[next_new][0] != each[0]
            and (awaited[each[0]] == 1 or not awaited[new[next_new][0]])
        ):
            yield shown("added", AFTER, new[next_new])
            to_come[new[next_new][0]] -= 1
            next_new += 1
        awaited[each[0]] -= 1
        if to_come[each[0]] and new[next_new][0] == each[0]:
            yield shown("", AFTER, new[next_new])
            to_come[each[0]] -= 1
            next_new += 1
        else:
            yield shown("removed", BEFORE, each)
    yield from (shown("added", AFTER, each) for each in new[next_new:])


def _with_gaps(lines: Sequence[TextLine], kept: set[int]) -> Iterator[TextLine]:
    last = -1
    for number in [*sorted(number for number in kept if 0 <= number < len(lines)), len(lines)]:
        if number > last + 1:
            yield _gap(number - last - 1, "unchanged line")
        yield from lines[number : number + 1]
        last = number


def _gap(number: int, noun: str) -> TextLine:
    return TextLine(f"  … {wording.count(number, noun)}", "muted")


class TextView(Evented):
    """The lines of the Text view at the current step. They are made only while that view is open."""

    def __init__(self, jobs: Jobs, playhead: Playhead, display: Display) -> None:
        self._jobs = jobs
        self._playhead = playhead
        self._display = display
        self.lines: list[TextLine] = []
        self._of: Moment | None = None
        playhead.arrived.connect(self._refresh)
        display.mode_changed.connect(self._refresh)

    def _refresh(self) -> None:
        if (moment := self._playhead.moment) is self._of:
            return
        self._of = moment if self._display.mode == "text" else None  # an old one would keep its model in memory
        if moment and self._of:
            self._jobs.start(Task.TEXT, "", lambda _: text_diff(moment), self._arrived, patience=_PATIENCE)

    def _arrived(self, lines: list[TextLine]) -> None:
        self.lines = lines
        self.changed.emit(Change.TEXT)
