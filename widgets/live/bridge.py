"""The anywidget under every notebook widget: messages to and from its views, and the picture that it leaves."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython.display import DisplayHandle, display

from passlens.engine.view.events import Change
from passlens.engine.view.session import Session
from passlens.widgets import assets, parts
from passlens.widgets.live.dialogs import OFFERED
from passlens.widgets.live.link import KernelLink
from passlens.widgets.live.reruns import close_on_rerun
from passlens.widgets.live.viewer import Viewer

#: A page that is closed or reloaded says nothing. So each new view has the others called, and those that have not
#: answered after this long are let go. One that was only slow comes back when it speaks.
_ROLL_CALL = 3.0  # seconds
_STILL_AFTER = 1.0  # seconds without a change
_STILL_STALE_ON = Change.MOMENT | Change.FINDINGS | Change.VIEW


class Bridge(anywidget.AnyWidget):
    """The base of the widgets. It serves their browser views, and leaves a still picture in the notebook."""

    _esm = assets.script("live/widget.js")
    _css = assets.style()
    _setup = traitlets.Dict().tag(sync=True)
    height = traitlets.Int(560, min=60, help="In pixels.").tag(sync=True)

    #: The panels that it has, and what draws each picture that it leaves.
    panels: ClassVar[tuple[str, ...]]
    stills: ClassVar[tuple[Callable[[Session], str], ...]]

    def __init__(self, link: KernelLink) -> None:
        self._link = link
        self._viewers: dict[str, Viewer] = {}
        #: The views that have been called and have yet to answer, and when they were called.
        self._called: dict[str, float] = {}
        self._answer_due = ""
        self._still = DisplayHandle()  # type: ignore[no-untyped-call]
        self._is_displayed = False
        self._still_due = 0.0
        commands = parts.command_table(OFFERED)
        super().__init__(
            layout={"width": "100%", "min_width": "0", "margin": "0"},
            _setup={"panels": self.panels, "commands": commands, "still": self._still_class},
        )
        self.on_msg(self._receive)
        link.listeners.append(self)
        close_on_rerun(self)

    def show(self, changes: Change) -> None:
        for id in [id for id, since in self._called.items() if since + _ROLL_CALL < time.monotonic()]:
            self._let_go(id)
        for id, viewer in self._viewers.items():
            answers = id == self._answer_due
            if (changes or answers) and ((news := viewer.news(changes)) or answers):
                self.send({"view": id, "answers": answers, "parts": news})
        self._answer_due = ""
        if changes & _STILL_STALE_ON:
            self._still_due = time.monotonic() + _STILL_AFTER
        elif self._still_due < time.monotonic() and not changes:
            self.update_still()

    def update_still(self) -> None:
        """Update the still picture. It goes to the views too, since a reloaded page has forgotten the display's id."""
        if self._is_displayed and self._still_due:
            self._still_due, picture = 0, self._picture()
            self._still.update(picture, raw=True)  # type: ignore[no-untyped-call]
            self.send({"still": picture})

    def allow_saving(self) -> None:
        self.send({"maySave": True})

    def publish(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Remove the widget. With the last one of a run, its work is stopped."""
        if self.comm:  # ipywidgets also closes those that failed to open
            self._link.listeners.remove(self)
            with self._link.lock:
                for id in list(self._viewers):
                    self._let_go(id)
            if not self._link.listeners:
                self._link.close()
        super().close()

    def _ipython_display_(self) -> None:
        """The picture is an output of its own, since a notebook shows a dead widget's error and no fallback."""
        with self._link.turn():
            picture = self._picture()
            self._is_displayed = True
            self._still_due = 0
        widget, _ = self._repr_mimebundle_() or ({}, {})
        display(widget, raw=True)  # type: ignore[no-untyped-call]
        self._still.display(picture, raw=True)  # type: ignore[no-untyped-call]

    @property
    def _still_class(self) -> str:
        return f"passlens-still-{self._still.display_id}"

    def _picture(self) -> dict[str, str]:
        session = self._link.session
        pictures = "".join(draw(session) for draw in self.stills)
        return {"text/html": f'<div class="{self._still_class}">{pictures}</div>', "text/plain": session.summary}

    def _receive(self, _: object, message: dict[str, Any], buffers: object) -> None:
        with self._link.turn(is_gesture=True):
            id = message["view"]
            self._called.pop(id, None)
            if "gone" in message:
                self._let_go(id)
            else:
                if id not in self._viewers:
                    self._admit(id, Viewer(self._link, message["wanted"]))
                self._answer_due = id
                self._viewers[id].take(message["sizes"], message["events"])

    def _admit(self, id: str, viewer: Viewer) -> None:
        self._called = dict.fromkeys(self._viewers, time.monotonic()) | self._called
        self._viewers[id] = viewer
        if self._called:
            self.send({"rollCall": True})
        self._still_due = time.monotonic() + _STILL_AFTER  # its notebook may have been saved at another step

    def _let_go(self, id: str) -> None:
        self._called.pop(id, None)
        if viewer := self._viewers.pop(id, None):
            viewer.close()
