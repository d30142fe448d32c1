"""Small controls that the panels share. No text reaches Qt as markup unless the view model escaped it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from PySide6.QtCore import QPoint, QSignalBlocker, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QMenu,
    QPlainTextEdit,
    QPushButton,
    QSizePolicy,
    QTabBar,
    QVBoxLayout,
    QWidget,
)

from passlens.engine.view.events import Action
from passlens.workbench.app.link import Link

W = TypeVar("W", bound=QWidget)

_MOST_ROOMY_TABS = 5
_CROWDED = "QTabBar { font-size: 11px } QTabBar::tab { padding: 8px 3px 7px }"


def styled(widget: W, name: str) -> W:
    """Give a widget the look that the style sheet has under this name."""
    widget.setObjectName(name)
    widget.setAttribute(Qt.WidgetAttribute.WA_StyledBackground, bool(name))
    return widget


def label(text: str = "", name: str = "", wraps: bool = False) -> QLabel:
    return styled(QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wraps), name)


def code_view() -> QPlainTextEdit:
    return styled(QPlainTextEdit(readOnly=True, lineWrapMode=QPlainTextEdit.LineWrapMode.NoWrap), "code")


def literal(text: str) -> str:
    """Escape text for a button or a menu, where an ampersand would mark a mnemonic."""
    return text.replace("&", "&&")


def button(text: str, clicked: Callable[[], object], name: str = "") -> QPushButton:
    made = styled(QPushButton(literal(text), autoDefault=False), name)
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    made.clicked.connect(lambda: clicked())
    return made


def boxed(
    kind: type[QHBoxLayout | QVBoxLayout],
    *parts: QWidget | QLayout | None,
    grows: QWidget | QLayout | None = None,
    margins: tuple[int, int, int, int] = (0, 0, 0, 0),
    spacing: int = 0,
) -> QBoxLayout:
    """A row or a column. None is a gap that stretches."""
    layout = kind()
    layout.setContentsMargins(*margins)
    layout.setSpacing(spacing)
    for part in parts:
        if part is None:
            layout.addStretch(1)
        elif isinstance(part, QLayout):
            layout.addLayout(part, part is grows)
        else:
            layout.addWidget(part, part is grows)
    return layout


row = partial(boxed, QHBoxLayout)
column = partial(boxed, QVBoxLayout)


def panel(layout: QLayout, name: str = "") -> QWidget:
    made = styled(QWidget(), name)
    made.setLayout(layout)
    return made


def popup_menu(parent: QWidget, link: Link, actions: Iterable[Action], at: QPoint) -> None:
    menu = QMenu(parent)
    menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    for action in actions:
        if action.command:
            menu.addAction(literal(action.label), partial(link.do, action.command, action.argument))
        else:
            menu.addSeparator()
    menu.popup(at)


class Elided(QLabel):
    """A label that shortens its text to fit, and so never widens its window."""

    def __init__(self, name: str = "") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        styled(self, name)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
            painter.drawText(self.rect(), self.alignment(), text)


class TabStrip(QTabBar):
    """A bar of named tabs, which calls `chosen` with a name. If it `scrolls`, it never widens its panel."""

    def __init__(self, chosen: Callable[[str], None], scrolls: bool = False) -> None:
        super().__init__(drawBase=False, expanding=False, usesScrollButtons=scrolls)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.names: list[str] = []
        self.currentChanged.connect(lambda number: chosen(self.names[number]))

    def show_tabs(self, titles: Mapping[str, str], current: str) -> None:
        with QSignalBlocker(self):
            if self.names != list(titles):
                self.names = list(titles)
                while self.count():
                    self.removeTab(0)
                for title in titles.values():
                    self.addTab(title)
                self.setStyleSheet(_CROWDED if self.usesScrollButtons() and len(titles) > _MOST_ROOMY_TABS else "")
            self.setCurrentIndex(self.names.index(current))


class Buttons(QWidget):
    """A row of buttons for actions."""

    def __init__(self, link: Link, margins: tuple[int, int, int, int] = (0, 0, 0, 0)) -> None:
        super().__init__()
        self._link = link
        self._row = row(margins=margins, spacing=6)
        self._row.setAlignment(Qt.AlignmentFlag.AlignLeft)
        self.setLayout(self._row)
        self._actions: Sequence[Action] = ()
        self._buttons: list[QPushButton] = []

    def show_actions(self, actions: Sequence[Action]) -> None:
        self._actions = actions
        for number in range(len(self._buttons), len(actions)):
            self._buttons.append(button("", partial(self._act, number)))
            self._row.addWidget(self._buttons[-1])
        for number, each in enumerate(self._buttons):
            each.setVisible(number < len(actions))
            each.setText(literal(actions[number].label) if number < len(actions) else "")
        self.setVisible(bool(actions))

    def _act(self, number: int) -> None:
        self._link.do(self._actions[number].command, self._actions[number].argument)
