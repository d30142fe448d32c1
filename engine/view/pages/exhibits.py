"""What a page can hold beside text: a grid of cells, and a figure. Their links are spelled by the page."""

from __future__ import annotations

import struct
import zlib
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from passlens.engine.ir import Array
from passlens.engine.view import wording
from passlens.engine.view.events import Action
from passlens.engine.view.theme import Theme

Address: TypeAlias = Callable[[Action], str]
_TILE = 28  # pixels
_CELL_STYLE = "padding:1px 3px;font-size:11px;white-space:nowrap"


class GridCell(NamedTuple):
    """One cell of a `Grid`. `role` and `fill` are colours of the theme."""

    text: str
    role: str = "muted"
    fill: str = ""
    action: Action | None = None
    is_left_aligned: bool = False


@dataclass(frozen=True)
class Grid:
    """A table of short texts, some of which are links."""

    rows: Sequence[Sequence[GridCell]]

    def html(self, theme: Theme, address: Address) -> str:
        def cell(each: GridCell) -> str:
            text = escape(wording.printable(each.text))
            colour = f"color:{theme(each.role)}"
            if each.action:
                text = f'<a href="{address(each.action)}" style="{colour};text-decoration:none">{text}</a>'
            fill = f";background-color:{theme(each.fill)}" if each.fill else ""
            align = "left" if each.is_left_aligned else "right"
            return f'<td align="{align}" style="{_CELL_STYLE};{colour}{fill}">{text}</td>'

        return _table([list(map(cell, row)) for row in self.rows])


@dataclass(frozen=True, eq=False)
class Figure:
    """Rows of RGBA pixels. With `action_at`, it is cut into tiles, and a click on one acts for its middle."""

    pixels: Array
    description: str
    #: Takes shares of the height and of the width.
    action_at: Callable[[float, float], Action] | None = None

    def html(self, _: Theme, address: Address) -> str:
        height, width = self.pixels.shape[:2]
        action_at = self.action_at
        if action_at is None:
            return _image(self.pixels, self.description)

        def tile(top: int, bottom: int, left: int, right: int) -> str:
            action = action_at((top + bottom) / 2 / height, (left + right) / 2 / width)
            image = _image(self.pixels[top:bottom, left:right], f"{self.description} at {action.label}")
            return f'<td style="padding:0;font-size:1px"><a tabindex="-1" href="{address(action)}">{image}</a></td>'

        rows, columns = (
            list(pairwise(np.linspace(0, size, max(size // _TILE, 1) + 1, dtype=int).tolist()))
            for size in (height, width)
        )
        return _table([[tile(*row, *column) for column in columns] for row in rows])


def _table(rows: Sequence[Sequence[str]]) -> str:
    return f'<table cellspacing="0" cellpadding="0">{"".join("<tr>" + "".join(row) + "</tr>" for row in rows)}</table>'


def _image(pixels: Array, description: str) -> str:
    height, width = pixels.shape[:2]
    source = f"data:image/png;base64,{b64encode(_png(pixels)).decode()}"
    size = f'width="{width}" height="{height}"'
    return f'<img src="{source}" {size} alt="{escape(description)}" style="vertical-align:top">'


def _png(pixels: Array) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width = pixels.shape[:2]
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each begins with its filter, and 0 is none
    header = struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)  # 8 bits for each of R, G, B and A
    parts = (b"IHDR", header), (b"IDAT", zlib.compress(rows.tobytes(), 3)), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts)
