"""One view of a widget in a browser: its gestures come in, and what it does not have yet goes out."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Any

from passlens.engine.view.commands import graph_menu
from passlens.engine.view.control import exports
from passlens.engine.view.events import Change
from passlens.engine.view.panels.surface import Surface
from passlens.engine.view.scene import to_json
from passlens.engine.view.session import Session
from passlens.widgets import parts
from passlens.widgets.live import dialogs

_EVERYTHING = ~Change(0)


class Viewer:
    def __init__(self, session: Session, wanted: Sequence[str]) -> None:
        self._session, self._wanted = session, wanted
        self._surfaces: dict[str, Surface] = {
            "canvas": session.canvas,
            "minimap": session.minimap,
            "charts": session.charts,
        }
        #: The sizes of the surfaces that can be seen, and the range of lines that the Text view has room for.
        self._sizes: Mapping[str, Sequence[float]] = {}
        self._lines = slice(0, 0)
        self._stale = _EVERYTHING
        self._sent: dict[str, Any] = {}
        #: Answers to this view alone: a dialog, a menu, a tooltip.
        self._replies: dict[str, Any] = {}

    def take(self, sizes: Mapping[str, Sequence[float]], events: Sequence[Sequence[Any]]) -> None:
        session = self._session
        if sizes != self._sizes:
            self._sizes, self._stale = sizes, self._stale | Change.VIEW
        session.requested.connect(self._serve)
        try:
            for kind, *arguments in events:
                self._event(kind, *arguments)
        except Exception as error:
            session.fail(error)
        finally:
            session.requested.disconnect(self._serve)

    def news(self, changes: Change) -> dict[str, Any]:
        """The parts that differ from those sent before."""
        session, stale, self._stale = self._session, changes | self._stale, Change(0)
        made = {
            name: part.make(session)
            for name, part in parts.PARTS.items()
            if name in self._wanted and part.stale_on & stale
        }
        is_whole = session.has_arrived
        for name, size in self._sizes.items():
            if (surface := self._surfaces[name]).redrawn_on & stale or Change.VIEW in stale:
                surface.resize(*size)
                scene = surface.scene()
                made[name] = parts.shapes_of(scene)
                if scene.pending:
                    is_whole = False
                    session.emit(Change.CANVAS)
        if "text" in self._wanted and stale & (Change.TEXT | Change.VIEW) and session.canvas.mode == "text":
            lines = session.text.lines
            shown = [(each.text, each.role, str(each.pick or "")) for each in lines[self._lines]]
            made["text"] = {"total": len(lines), "first": self._lines.start, "lines": shown}
        made["drawn"] = session.step if is_whole else None
        news = {name: value for name, value in made.items() if name not in self._sent or value != self._sent[name]}
        self._sent |= news
        replies, self._replies = self._replies, {}
        return news | replies

    def _event(self, kind: str, *arguments: Any) -> None:
        session = self._session
        match kind, arguments:
            case "do", (name, argument):
                self._do(name, dialogs.typed(name, argument))
            case "captured", (path, encoded):
                exports.export_png(session, path, b64decode(encoded))
            case "leave", _:
                session.hover(None)
            case "deselect", _:
                session.select([])
            case "scroll", (first, count):
                self._lines, self._stale = slice(first, first + count), self._stale | Change.TEXT
            case "hover", (name, x, y):
                region = self._aimed_at(name).hover(x, y)
                self._replies["pointer"] = {
                    "surface": name,
                    "tip": region and region.tip,
                    "acts": bool(region and region.command),
                }
            case "offer", (name, x, y):
                self._replies["menu"] = to_json(graph_menu(session, self._aimed_at(name).region_at(x, y)))
            case (("click" | "drag" | "wheel" | "zoom"), (name, *numbers)):
                getattr(self._aimed_at(name), kind)(*numbers)

    def _aimed_at(self, name: str) -> Surface:
        """The surface as this view has it. Another view may have drawn it since, at another size."""
        surface, size = self._surfaces[name], self._sizes.get(name)
        if size and [surface.width, surface.height] != list(size):
            surface.resize(*size)
            surface.scene()
        return surface

    def _do(self, name: str, argument: str) -> None:
        if dialog := dialogs.before(self._session, name, argument):
            self._replies["dialog"] = dialog
        else:
            self._session.do(name.removesuffix(dialogs.CONFIRMED), argument)

    def _serve(self, request: str, argument: str) -> None:
        """Carry out what only a front end can."""
        if request in ("find", "copy", "save_png"):
            self._replies[request] = argument
        elif dialog := dialogs.requested(self._session, request, argument):
            self._replies["dialog"] = dialog
