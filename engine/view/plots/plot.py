"""Axes for the charts. They are scenes, so the app and the browser draw them alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from passlens.engine.view import wording
from passlens.engine.view.scene import Box, Path, Point, Rect, Region, Shape, Text

_LEFT, _TOP, _RIGHT, _BOTTOM = 66, 28, 16, 20


class Plot:
    """One titled pair of axes inside `box`. x runs from 0 to `length`, and y from `low` to `high`."""

    def __init__(self, box: Box, title: str, note: str, length: float, high: float, low: float = 0) -> None:
        self.box = box
        self.area = Box(
            box.x + _LEFT, box.y + _TOP, max(box.width - _LEFT - _RIGHT, 1), max(box.height - _TOP - _BOTTOM, 1)
        )
        self._length = max(length, 1)
        self._low = low
        self._span = (high - low) or 1
        room = box.width - 12 - _RIGHT
        used = min(wording.text_width(title, 12) * 1.16 + 12, room)
        self.shapes: list[Shape] = [Text(box.x + 12, box.y + 13, wording.elide(title, room), room, bold=True)]
        parts = note.split(" · ")
        while len(parts) > 1 and wording.text_width(" · ".join(parts), 11) > room - used:
            parts.pop()
        if note and room - used > 60:
            fitting = wording.elide(" · ".join(parts), room - used, 11)
            self.shapes.append(Text(box.right - _RIGHT, box.y + 13, fitting, room - used, 11, "muted", "end"))
        self.regions = [Region(box._replace(height=_TOP - 6), "", "", f"{title}\n{note}".strip())]
        #: If x counts nodes, their ids. The selected and the hovered one are then marked.
        self.nodes: Sequence[int] = ()
        #: The box of a node, where it has one. It is outlined when the node is selected or hovered.
        self.boxes: dict[int, Box] = {}
        #: What answers the pointer at an x within the axes, where there are too many places to list in `regions`.
        self.probe: Callable[[Plot, float], Region] | None = None

    def x(self, value: float) -> float:
        return self.area.x + self.area.width * value / self._length

    def y(self, value: float) -> float:
        return self.area.bottom - self.area.height * (value - self._low) / self._span

    def value_at(self, x: float) -> float:
        return (x - self.area.x) / self.area.width * self._length

    def grid(self, values: Iterable[float], label: Callable[[float], str]) -> None:
        for value in values:
            y = round(self.y(value)) + 0.5
            self.shapes.append(Path([(self.area.x, y), (self.area.right, y)], stroke="rule"))
            self.shapes.append(Text(self.area.x - 7, y, label(value), _LEFT - 10, 11, "muted", "end"))

    def ticks(self, name: str, label: Callable[[int], object] = lambda value: value) -> None:
        y = self.area.bottom + 11
        end = self.area.right - wording.text_width(name, 11) - 26
        for value in range(0, int(self._length), max(int(round_step(self._length, self.area.width / 50)), 1)):
            if self.x(value) < end:
                self.shapes.append(Text(self.x(value), y, f"{label(value):,}", 70, 11, "muted", "middle"))
        self.shapes.append(Text(self.area.right, y, name, 120, 11, "muted", "end"))

    def staircase(self, values: Sequence[float], starts: Sequence[float] | np.ndarray | None = None) -> list[Point]:
        """The outline of values that each last until the next starts, with the highest of each pixel kept."""
        places = np.arange(len(values)) if starts is None else np.asarray(starts)
        highest = np.full(int(self.area.width) + 1, -np.inf)
        np.maximum.at(highest, (places * (self.area.width / self._length)).astype(int), np.asarray(values, float))
        points: list[Point] = []
        for column, value in enumerate(highest.tolist()):
            if value > -math.inf and (y := round(self.y(value)) + 0.5) != (last := points[-1][1] if points else None):
                points += [(self.area.x + column + 0.5, last or y), (self.area.x + column + 0.5, y)]
        return [*points, (self.area.right, points[-1][1])]

    def flag(self, flagged: Sequence[bool] | np.ndarray, meaning: str) -> None:
        """Shade the stretches of x that are flagged, and say why."""
        columns = np.flatnonzero(np.bincount((np.flatnonzero(flagged) * (self.area.width / self._length)).astype(int)))
        width = max(self.area.width / self._length, 1)
        for run in np.split(columns, np.flatnonzero(np.diff(columns) > width + 1) + 1):
            stretch = self.area._replace(x=self.area.x + int(run[0]), width=int(run[-1] - run[0]) + width)
            self.shapes.append(Rect(stretch, "warning", opacity=0.12))
        self.remark(self.area.y + 7, meaning)

    def remark(self, y: float, text: str) -> None:
        """Write a note at the right, on a background of its own, since a curve may pass behind it."""
        width = min(wording.text_width(text, 11) + 8, self.area.width)
        ground = Box(self.area.right - width - 2, y - 7, width, 14)
        self.shapes += [
            Rect(ground, "panel", radius=3, opacity=0.85),
            Text(*ground.centre, text, width, 11, "warning", "middle"),
        ]

    def invite(self, text: str, command: str) -> None:
        """Show a prompt in place of the data. A click on it runs `command`."""
        self.shapes.append(Text(*self.area.centre, text, self.area.width, fill="muted", anchor="middle"))
        self.regions.append(Region(self.area, command))

    def upright(self, value: float, role: str) -> Path:
        return Path([(self.x(value), self.area.y), (self.x(value), self.area.bottom)], stroke=role, line=1.2)

    def dot(self, x: float, y: float, role: str, size: float = 8) -> None:
        self.shapes.append(Rect(Box(self.x(x) - size / 2, self.y(y) - size / 2, size, size), role, radius=size / 2))

    def column(self, value: float, width: float) -> Box:
        return Box(self.x(value) - width / 2, self.area.y - 6, width, self.area.height + 12)


def round_step(span: float, count: float) -> float:
    """1, 2 or 5 times a power of ten, such that about `count` of them make `span`."""
    rough = span / max(count, 1)
    power = 10 ** math.floor(math.log10(rough))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)


def byte_ticks(high: float, height: float) -> list[int]:
    step = 2 ** max(math.ceil(math.log2(max(high, 1) / max(height / 26, 1))), 0)
    return list(range(0, int(high) + 1, step))
