"""Calling the values of the IR text by the names on their nodes' cards."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.steps.picks import AFTER, BEFORE
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment

if TYPE_CHECKING:
    from passlens.engine.formats.text.printer import PrintedLine

STRING = r'"(?:[^"\\]|\\.)*"'
VALUE = rf"%(?:{STRING}|[\w.]+)"
_DEFINED = re.compile(rf"\s*({VALUE})[: ]")
#: Strings are matched too, so that nothing inside one is taken for a value.
_SPELLED = re.compile(f"{VALUE}|{STRING}")
_NAME = re.compile(rf" <name={STRING}>$|(?<= <)name={STRING}, ")
_NODE_PATH = re.compile(r'(?<= <name=")[^"\\]*/[^"\\]*(?=")')
_DOT_BEFORE_A_WORD = re.compile(r"\.(?!\d)")
_PLAIN = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_LONGEST_LINE = 1000
_LONGEST_WHOLE = 24  # letters
_CARD_ROOM = 186  # pixels
#: The after side of one step is the before side of the next.
_known: WeakKeyDictionary[Snapshot, dict[str, str]] = WeakKeyDictionary()


class CardNames:
    """`lines` holds each side's whole text, and `shown` the part of it whose names are cut to their distinct ends."""

    def __init__(
        self, moment: Moment, lines: Sequence[Sequence[PrintedLine]], shown: Sequence[Sequence[PrintedLine]]
    ) -> None:
        for side in (BEFORE, AFTER):
            if (snapshot := moment.side(side)) not in _known:
                _known[snapshot] = _names(snapshot, lines[side])
        self._names = {side: _known[moment.side(side)] for side in (BEFORE, AFTER)}
        in_view = {
            self._name(side, spelled)
            for side in (BEFORE, AFTER)
            for line in shown[side]
            for spelled in _SPELLED.findall(line.text[: 4 * _LONGEST_LINE])
            if spelled[0] == "%"
        }
        self._ends = _shortened(in_view)

    def respelled(self, side: int, line: PrintedLine) -> str:
        def value(found: re.Match[str]) -> str:
            if found[0][0] != "%":
                return found[0]
            name = self._ends.get(whole := self._name(side, found[0]), whole)
            return f"%{name}" if _PLAIN.fullmatch(name) or name.isdecimal() else f'%"{name}"'

        text = line.text[: 4 * _LONGEST_LINE]
        if (defined := _DEFINED.match(text)) and defined[1] in self._names[side]:
            text = _NAME.sub("", text)
        text = _NODE_PATH.sub(lambda found: wording.elide_start(found[0], _CARD_ROOM), text)
        return wording.printable(_SPELLED.sub(value, text)[:_LONGEST_LINE])

    def _name(self, side: int, spelled: str) -> str:
        return self._names[side].get(spelled) or spelled[1:].removeprefix('"').removesuffix('"')


def _shortened(names: Collection[str]) -> dict[str, str]:
    """Each long name by its last two or three parts, or else by its numbered parts and the last two."""
    tries: dict[str, list[str]] = {}
    for name in names:
        separator = "/" if "/" in name else "."
        parts = name.split("/") if "/" in name else _DOT_BEFORE_A_WORD.split(name)
        end = separator.join(parts[-2:])
        numbered = separator.join(part for part in parts[:-2] if part[-1:].isdecimal())
        cut = "…/" if "/" in name else "…"
        forms = cut + end, f"{cut}{separator.join(parts[-3:])}", f"{cut}{numbered}{cut[1:]}{cut}{end}"
        tries[name] = [form for form in forms if len(form) < len(name) > _LONGEST_WHOLE]
    taken = Counter(form for forms in tries.values() for form in forms)
    return {name: next((form for form in forms if taken[form] == 1), name) for name, forms in tries.items()}


def _names(snapshot: Snapshot, lines: Sequence[PrintedLine]) -> dict[str, str]:
    """By the spelling of a value, its node's name: as on the card if no other has that, or else with the operator."""
    nodes = snapshot.module.nodes
    defined = [(found[1], line.node) for line in lines if line.node and (found := _DEFINED.match(line.text))]
    spellings = Counter(spelled for spelled, _ in defined)  # two functions may each have a value of one name
    ids = {spelled: id for spelled, id in defined if spellings[spelled] == 1 and is_counted(nodes[id])}
    names = {spelled: name for spelled, id in ids.items() if (name := snapshot.name(id)) and not {*'"\\'} & {*name}}
    taken = Counter(names.values())
    for spelled, name in names.items():
        if taken[name] > 1:
            names[spelled] = f"{name}/{nodes[ids[spelled]].op.label}"
    own = {spelled[1:].strip('"'): spelled for line in lines for spelled in _declared(line)}
    taken = Counter(names.values())
    return {spelled: name for spelled, name in names.items() if taken[name] == 1 and own.get(name, spelled) == spelled}


def _declared(line: PrintedLine) -> list[str]:
    """The value that a line defines, or the parameters of its function."""
    if line.text.endswith("{"):
        return re.findall(VALUE, line.text)
    return [found[1]] if (found := _DEFINED.match(line.text)) else []
