"""The strips across the window: tools, the notice, and the status."""

from __future__ import annotations

from functools import partial

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QIcon, QKeyEvent, QPainter, QPixmap
from PySide6.QtWidgets import QLineEdit, QProgressBar, QSlider, QWidget

from passlens.engine.view import wording
from passlens.engine.view.commands import COMMANDS, keys_text
from passlens.engine.view.events import Change
from passlens.engine.view.scene import Box, Layer, Path, Point, Scene
from passlens.engine.view.steps.query import HELP
from passlens.engine.view.theme import Theme
from passlens.workbench.app.controls import Buttons, Elided, button, label, literal, row, styled
from passlens.workbench.app.link import Link
from passlens.workbench.app.painting import paint_scene
from passlens.workbench.app.surface_view import plain_tip

# The step icons, as strokes on a 16 by 16 grid. The backward icons mirror the forward ones.
_FORWARD: dict[str, list[list[Point]]] = {
    "next_rewrite": [[(6, 3.5), (10.5, 8), (6, 12.5)]],
    "next_pass": [[(3.5, 3.5), (8, 8), (3.5, 12.5)], [(8.5, 3.5), (13, 8), (8.5, 12.5)]],
    "last": [[(4, 3.5), (8.5, 8), (4, 12.5)], [(12, 3), (12, 13)]],
}
_BACKWARD = {"first": "last", "previous_pass": "next_pass", "previous_rewrite": "next_rewrite"}


class ToolBar(QWidget):
    """The toolbar: the model, the pipeline, the step controls, Verify and the search box."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        styled(self, "bar")
        self._session = link.session
        names = ("open", "pipeline", "bind_sizes", *_BACKWARD, *_FORWARD, "verify")
        self.buttons = {
            name: button("", partial(link.do, name), "step" if name in _BACKWARD | _FORWARD else "") for name in names
        }
        for name, each in self.buttons.items():
            each.setAccessibleName(COMMANDS[name].title)
            each.setToolTip(f"{COMMANDS[name].title}    {keys_text(COMMANDS[name])}".strip())
        self.buttons["verify"].setText("Verify")
        self.buttons["verify"].setObjectName("primary")
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.slider.setAccessibleName("Step")
        self.slider.valueChanged.connect(lambda step: link.do("seek", step))
        self.search = _SearchBox(link)
        *first, verify = self.buttons.values()
        steps = row(*first[3:], margins=(8, 0, 2, 0))
        self.setLayout(
            row(*first[:3], steps, self.slider, verify, self.search, grows=self.slider, margins=(8, 6, 8, 6), spacing=6)
        )
        self._theme: Theme | None = None
        link.watch(Change.RUN | Change.MOMENT | Change.VIEW, self._update_labels)
        link.watch(Change.RUN | Change.PROGRESS | Change.STEP, self._move_slider)

    def _update_labels(self) -> None:
        session = self._session
        if session.display.theme is not self._theme:
            self._theme = session.display.theme
            for name in _BACKWARD | _FORWARD:
                self.buttons[name].setIcon(_icon(name, session.display.theme))
        for name, text in session.headings.items():
            self.buttons[name].setText(literal(wording.elide(text, 210, 13)))
            self.buttons[name].setVisible(bool(text))
        if self.search.text().strip() != session.search.query:
            self.search.setText(session.search.query)

    def _move_slider(self) -> None:
        with QSignalBlocker(self.slider):  # drawing must not seek
            self.slider.setRange(0, self._session.length)
            self.slider.setValue(self._session.step)


class _SearchBox(QLineEdit):
    def __init__(self, link: Link) -> None:
        super().__init__(placeholderText="Search  /", clearButtonEnabled=True)
        self.setAccessibleName("Search")
        self.setFixedWidth(210)
        self.setToolTip(plain_tip(HELP))
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self._link = link
        self.textEdited.connect(partial(link.do, "search"))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._link.do("previous_hit" if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else "next_hit")
        elif event.key() == Qt.Key.Key_Escape:
            self._link.do("search", "")
            self.window().setFocus()
        else:
            super().keyPressEvent(event)


class NoticeBar(QWidget):
    """The strip that shows the current notice and its buttons."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        styled(self, "notice")
        self._session = link.session
        self.text = label(wraps=True)
        self.text.setMinimumWidth(100)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.buttons = Buttons(link)
        close = button("×", partial(link.do, "dismiss"), "flat")
        close.setAccessibleName("Dismiss")
        self.setLayout(row(self.text, self.buttons, close, grows=self.text, margins=(14, 4, 6, 4), spacing=8))
        link.watch(Change.NOTICE, self._refresh)

    def _refresh(self) -> None:
        notice, theme = self._session.notice, self._session.display.theme
        if notice:
            self.text.setText(notice.text)
            self.buttons.show_actions(notice.actions)
            background = theme({"bad": "alarm", "warning": "caution"}.get(notice.level, "tint"))
            self.setStyleSheet(f"#notice {{ background: {background}; border-left: 4px solid {theme(notice.level)} }}")


class StatusBar(QWidget):
    """The status bar: the step's summary, and the progress of the running job."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        styled(self, "status")
        self.setFixedHeight(26)
        self._session = link.session
        self.summary = Elided("muted")
        self.phase = label(name="muted")
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedSize(140, 6)
        self.cancel = button("Cancel", partial(link.do, "stop"), "flat")
        self.setLayout(
            row(self.summary, self.phase, self.bar, self.cancel, grows=self.summary, margins=(12, 0, 6, 0), spacing=10)
        )
        link.watch(Change.PROGRESS | Change.MOMENT | Change.FINDINGS, self._refresh)

    def _refresh(self) -> None:
        status = self._session.jobs.status
        self.summary.setText(self._session.summary)
        for part in (self.phase, self.bar):
            part.setVisible(status is not None)
        self.cancel.setVisible(status is not None and status.can_cancel)
        if status:
            self.phase.setText(status.text)
            self.bar.setRange(0, 0 if status.share is None else 1000)
            self.bar.setValue(int((status.share or 0) * 1000))


def _icon(name: str, theme: Theme) -> QIcon:
    strokes = _FORWARD.get(name) or [[(16 - x, y) for x, y in stroke] for stroke in _FORWARD[_BACKWARD[name]]]
    layer = Layer(Box(0, 0, 48, 48), [Path(stroke, stroke="text", line=1.7) for stroke in strokes], zoom=3)
    pixmap = QPixmap(48, 48)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        paint_scene(painter, Scene(0, 0, [layer]), theme)
    return QIcon(pixmap)
