"""The first screen: a drop target, the samples, and recent files."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from PySide6.QtWidgets import QLayout, QWidget

from passlens.engine import formats
from passlens.engine.debug.sources import EXAMPLE, samples
from passlens.engine.view import wording
from passlens.workbench.app.controls import button, column, label, panel, row, styled
from passlens.workbench.app.link import Link

_SAMPLES = {"convnet": "A fusion", "wrong_rewrite": "A wrong rewrite", "memory_peak": "A memory peak"}
_WIDTH = 720
_SHOWN_RECENT = 5


class Welcome(QWidget):
    def __init__(self, link: Link, recent: Sequence[str]) -> None:
        super().__init__()
        styled(self, "welcome")
        opener = button("Open…", partial(link.do, "open"), "primary")
        dumps = button("Open a folder of dumps…", partial(link.do, "open_dumps"))
        hint = label(f"Drop a model ({formats.listed(formats.readable_endings())}) or a saved run here", "muted")
        target = panel(
            column(
                row(None, hint, None), row(None, opener, dumps, None, spacing=8), margins=(0, 34, 0, 34), spacing=12
            ),
            "drop",
        )
        tiles = []
        listed = samples()
        for name, title in _SAMPLES.items():
            tile = button("", partial(link.do, "open", EXAMPLE + name), "sample")
            tile.setAccessibleName(title)
            summary = label(listed[name].summary, "muted", wraps=True)
            tile.setLayout(column(label(title, "strong"), summary, None, margins=(14, 12, 14, 12), spacing=4))
            tile.setFixedHeight(100)
            tiles.append(tile)
        files = [
            button(wording.elide(path, _WIDTH, 13), partial(link.do, "open", path), "recent")
            for path in recent[:_SHOWN_RECENT]
        ]
        tagline = label("Step through every rewrite: what changed, which rule did it, and what it cost.", "muted")
        parts: list[QWidget | QLayout] = [column(label("passlens", "heading"), tagline, spacing=2), target]
        parts.append(column(label("Try a sample", "strong"), row(*tiles, spacing=12), spacing=8))
        parts += [column(label("Recent", "strong"), *files, spacing=2)] if files else []
        middle = panel(column(None, *parts, None, spacing=22))
        middle.setFixedWidth(_WIDTH)
        self.setLayout(row(None, middle, None))
