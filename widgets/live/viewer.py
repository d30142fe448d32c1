"""One view of a widget in a browser: its gestures come in, and what it does not have yet goes out."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Any

from passlens.engine.view.commands import graph_menu
from passlens.engine.view.control import exports
from passlens.engine.view.events import Change, Request
from passlens.engine.view.panels.surface import Surface
from passlens.engine.view.panels.view import CanvasView
from passlens.engine.view.scene import to_json
from passlens.widgets import parts
from passlens.widgets.live import dialogs
from passlens.widgets.live.link import KernelLink

_EVERYTHING = ~Change(0)


class Viewer:
    """The kernel's side of one browser view. It has its own surfaces, and so its own size and camera."""

    def __init__(self, link: KernelLink, wanted: Sequence[str]) -> None:
        self._link = link
        self._session = link.session
        self._wanted = wanted
        self._view: CanvasView | None = None
        self._charts = link.session.new_charts()
        #: The sizes of the surfaces that can be seen, and the range of lines that the Text view has room for.
        self._sizes: Mapping[str, Sequence[float]] = {}
        self._lines = slice(0, 0)
        self._columns = 100
        self._stale = _EVERYTHING
        self._sent: dict[str, Any] = {}
        #: Answers to this view alone: a dialog, a menu, a tooltip.
        self._replies: dict[str, Any] = {}
        #: Whether this view's form has been submitted, and is yet to be closed or refused.
        self._awaits_form = False
        link.session.requested.connect(self._answer_form)

    def take(self, sizes: Mapping[str, Sequence[float]], events: Sequence[Sequence[Any]]) -> None:
        session = self._session
        if sizes != self._sizes:
            self._sizes = sizes
            self._stale |= Change.VIEW
        for name, size in sizes.items():
            self._surface(name).resize(*size)
        if self._view and events:
            session.view = self._view  # commands such as Fit are for the view that gave them
        session.requested.connect(self._serve)
        try:
            for kind, *arguments in events:
                self._event(kind, *arguments)
        except Exception as error:
            session.messages.fail(error)
        finally:
            session.requested.disconnect(self._serve)

    def news(self, changes: Change) -> dict[str, Any]:
        """The parts that differ from those sent before."""
        session = self._session
        stale = changes | self._stale
        self._stale = Change(0)
        made = {
            name: part.make(session)
            for name, part in parts.PARTS.items()
            if name in self._wanted and part.stale_on & stale
        }
        is_whole = session.has_arrived
        for name in self._sizes:
            if (surface := self._surface(name)).redrawn_on & stale or Change.VIEW in stale:
                scene = surface.scene()
                made[name] = parts.shapes_of(scene)
                if scene.pending:
                    is_whole = False
                    session.changed.emit(Change.CANVAS)
        if "text" in self._wanted and stale & (Change.TEXT | Change.VIEW) and session.display.mode == "text":
            lines = session.text.rows(self._columns)
            shown = [to_json(each.runs()) for each in lines[self._lines]]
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
                session.selection.hover(None)
            case "saving", _:
                self._link.is_being_saved = True
            case "deselect", _:
                session.do("deselect")
            case "scroll", (first, count, columns):
                self._columns = columns
                self._lines = slice(first, first + count)
                self._stale |= Change.TEXT
            case "hover", (name, x, y):
                region = self._surface(name).hover(x, y)
                self._replies["pointer"] = {
                    "surface": name,
                    "tip": region and region.tip,
                    "acts": bool(region and region.command),
                }
            case "offer", (name, x, y):
                self._replies["menu"] = to_json(graph_menu(session, self._surface(name).region_at(x, y)))
            case "offer", ():
                self._replies["menu"] = to_json(graph_menu(session, None))
            case (("click" | "drag" | "wheel" | "zoom"), (name, *numbers)):
                getattr(self._surface(name), kind)(*numbers)

    def close(self) -> None:
        if self._view:
            self._link.views_in_use.remove(self._view)
            self._session.remove_view(self._view)

    def _surface(self, name: str) -> Surface:
        """The surface of this name. A graph is made on first use, so a view without one costs no picture."""
        if name == "charts":
            return self._charts
        if self._view is None:
            unused = (view for view in self._session.views if view not in self._link.views_in_use)
            self._view = next(unused, None) or self._session.add_view()
            self._link.views_in_use.append(self._view)
        return self._view.canvas if name == "canvas" else self._view.minimap

    def _do(self, name: str, argument: str) -> None:
        if name in ("submit_form", "close_form"):
            self._awaits_form = name == "submit_form"
        if dialog := dialogs.before(self._session, name, argument):
            self._replies["dialog"] = dialog
        else:
            self._session.do(name.removesuffix(dialogs.CONFIRMED), argument)

    def _answer_form(self, request: Request, form: object) -> None:
        """A slow edit ends after the message that submitted it has been answered."""
        if request is Request.FORM and self._awaits_form:
            self._awaits_form = False
            self._serve(request, form)
            self._session.changed.emit(Change.NOTICE)

    def _serve(self, request: Request, argument: object) -> None:
        """Carry out what only a front end can."""
        if request in (Request.FIND, Request.COPY, Request.SAVE_PNG):
            self._replies[request.value] = argument
        elif request is Request.EXPORT_REPORT:
            from passlens.widgets.report import write_report

            exports.export_report(self._session, str(argument), write_report)
        elif request is Request.FORM:
            self._replies[request.value] = to_json(argument)
        elif dialog := dialogs.requested(self._session, request, argument):
            self._replies["dialog"] = dialog
