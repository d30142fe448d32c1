"""Packing what a report holds into records, each of which the browser unpacks only when it is needed.

A browser can only inflate, which finds no repeat further back than 32 KiB. So a record lists each distinct piece once,
be it the look of a shape or a row of a page, and its items refer to pieces by number. `records.js` undoes this.
"""

from __future__ import annotations

import json
import zlib
from base64 import b64encode
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import numpy as np

from passlens.engine.view.scene import Box, Path, Rect, Region, Shape, Text, to_json

#: A record is closed once it holds this many shapes and rows.
_RECORD_SIZE = 16_000
_NUMBERS_PER_ROW = 32
_ROW = "<tr>"


def record(name: str, data: object) -> str:
    """One record, as an element of the page. It is in base 64, so no text of a model is ever read as markup."""
    packed = b64encode(zlib.compress(json.dumps(data, separators=(",", ":")).encode()))
    return f'<script type="text/plain" id="{name}">{packed.decode()}</script>'


def rising(numbers: Iterable[int]) -> dict[str, list[int]]:
    """Numbers packed as their differences, which repeat more and so compress better."""
    return {"packedNumbers": np.diff(np.fromiter(numbers, np.int64), prepend=0).tolist()}


class Shelf:
    """Packs like items into records. What `shapes`, `numbers` and `html` give belongs in the next item `put`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._records = list[str]()
        self._begin()

    def put(self, item: object) -> str:
        """Add an item, and return the address at which the browser finds it."""
        address = f"{self._name}{len(self._records)}/{len(self._items)}"
        self._items.append(item)
        self._size += 1
        if self._size >= _RECORD_SIZE:
            self._close()
        return address

    def records(self) -> list[str]:
        self._close()
        return self._records

    def html(self, html: str) -> dict[str, Any]:
        first, *rows = html.split(_ROW)
        self._size += len(rows)
        return {"packedHtml": [self._number(piece, str) for piece in (first, *(_ROW + row for row in rows))]}

    def numbers(self, numbers: Collection[int]) -> dict[str, list[int]]:
        self._size += len(numbers) // _NUMBERS_PER_ROW
        return rising(numbers)

    def shapes(self, shapes: Iterable[Shape | Region]) -> dict[str, Any]:
        """Pack shapes. Each becomes a piece's number, its offset from the last in tenths of a pixel, and its text."""
        numbers: list[int] = []
        words: list[str] = []
        piece: tuple[Any, ...]
        last_x = last_y = 0
        for shape in shapes:
            if isinstance(shape, Text):
                x = shape.x
                y = shape.y
                piece = (_text, round(shape.width, 1), *shape[4:])
                words.append(shape.text)
            elif isinstance(shape, Path):
                x, y = shape.points[0]
                ends = [round(length * 10) for point in shape.points for length in point]
                piece = _path, tuple([now - was for was, now in zip(ends, ends[2:], strict=False)]), *shape[1:]
            else:
                x, y, width, height = shape.box
                if isinstance(shape, Rect):
                    piece = _rect, round(width, 1), round(height, 1), *shape[1:]
                else:
                    piece = _region, round(width, 1), round(height, 1), shape.command
                    words += shape.argument, shape.tip
            x, y = round(x * 10), round(y * 10)
            numbers += self._number(piece, _spelled), x - last_x, y - last_y
            last_x, last_y = x, y
        self._size += len(numbers) // 3
        return {"packedShapes": numbers, "words": words}

    def _number(self, piece: Any, spell: Callable[[Any], object]) -> int:
        number = self._numbers.setdefault(piece, len(self._pieces))
        if number == len(self._pieces):
            self._pieces.append(spell(piece))
        return number

    def _begin(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._pieces: list[object] = []
        self._items: list[object] = []
        self._size = 0

    def _close(self) -> None:
        if self._items:
            name = f"{self._name}{len(self._records)}"
            self._records.append(record(name, {"pieces": self._pieces, "items": self._items}))
            self._begin()


def _spelled(piece: tuple[Any, ...]) -> object:
    make, *fields = piece
    return make(*fields)


def _text(*fields: Any) -> object:
    return to_json(Text(0, 0, "", *fields))


def _path(moves: tuple[int, ...], *fields: Any) -> object:
    return {**to_json(Path((), *fields)), "moves": moves}


def _rect(width: float, height: float, *fields: Any) -> object:
    return to_json(Rect(Box(0, 0, width, height), *fields))


def _region(width: float, height: float, command: str) -> object:
    return to_json(Region(Box(0, 0, width, height), command))
