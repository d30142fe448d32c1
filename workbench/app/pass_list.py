"""The pass list."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPointF, QRect, QRectF, QSize, Qt
from PySide6.QtGui import QContextMenuEvent, QFontMetrics, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from passlens.engine.view import wording
from passlens.engine.view.arguments import Move
from passlens.engine.view.pages.page import Tinted
from passlens.engine.view.panels.pass_list import PassRow
from passlens.workbench.app.controls import popup_menu
from passlens.workbench.app.link import Link
from passlens.workbench.app.painting import colour, font
from passlens.workbench.app.surface_view import plain_tip

_LINE = 25
_DETAILS = 15
_INDENT = 11
_ARROW = 20
_BOX = 21
_CENTRED = Qt.AlignmentFlag.AlignVCenter


class PassListView(QListWidget):
    """The list of passes and their rewrites. Passes can be ticked, opened and dragged."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self.setAccessibleName("Passes")
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setMouseTracking(True)
        self.setItemDelegate(_Delegate(self))
        self.link = link
        self.rows: list[PassRow] = []
        self._pressed: PassRow | None = None
        #: While a pass is dragged, the number of the row that it would go before.
        self._drop: int | None = None
        link.watch(link.session.passes.redrawn_on, self._refresh)

    def _refresh(self) -> None:
        rows = self.link.session.passes.rows()
        was = self.rows
        self.rows = rows
        while self.count() > len(rows):
            self.takeItem(self.count() - 1)
        for number, row in enumerate(rows):
            if number >= self.count():
                self.addItem(QListWidgetItem())
            if number >= len(was) or row != was[number]:
                item = self.item(number)
                item.setText(row.title)
                item.setToolTip(plain_tip(row.tip))
                item.setSizeHint(QSize(0, _LINE + (_DETAILS if row.details else 0)))
                self.viewport().update(self.visualItemRect(item))  # beside a busy worker, all rows take 0.1 s
        current = next((number for number, row in enumerate(rows) if row.current), None)
        if current is not None and rows[current].key not in [row.key for row in was if row.current]:
            self.scrollToItem(self.item(current))

    def _row_at(self, at: QPointF) -> PassRow | None:
        index = self.indexAt(at.toPoint())
        return self.rows[index.row()] if index.isValid() else None

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pressed = self._row_at(event.position()) if event.button() == Qt.MouseButton.LeftButton else None

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._pressed and self._pressed.turn is not None and self._row_at(event.position()) != self._pressed:
            passes = (number for number, row in enumerate(self.rows) if row.turn is not None)
            below = (
                number
                for number in passes
                if self.visualItemRect(self.item(number)).center().y() > event.position().y()
            )
            self._drop = next(below, len(self.rows))
        else:
            self._drop = None
        self.viewport().update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        row = self._pressed
        drop = self._drop
        self._pressed = None
        self._drop = None
        if row is None:
            return
        x = event.position().x() - row.depth * _INDENT
        if drop is not None:
            before = self.rows[drop].turn if drop < len(self.rows) else len(self.link.session.run.passes)
            assert row.turn is not None and before is not None
            self.link.do("move_pass", Move(row.turn, before))
        elif x < _ARROW and row.open is not None:
            self.link.do("toggle_row", row.key)
        elif _ARROW <= x < _ARROW + _BOX - 3 and row.on is not None:
            self.link.do(row.switch, row.name)
        else:
            self.link.do(
                "extend_to_row" if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else "activate_row", row.key
            )

    def keyPressEvent(self, event: QKeyEvent) -> None:
        event.ignore()

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if (row := self._row_at(QPointF(event.pos()))) and row.menu:
            popup_menu(self, self.link, row.menu, event.globalPos())

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if self._drop is not None:
            box = self.visualItemRect(self.item(min(self._drop, self.count() - 1)))
            with QPainter(self.viewport()) as painter:
                y = box.top() if self._drop < self.count() else box.bottom()
                painter.fillRect(6, y - 1, box.width() - 12, 2, colour(self.link.session.display.theme("accent")))


class _Delegate(QStyledItemDelegate):
    """Paints one row of the pass list."""

    def __init__(self, view: PassListView) -> None:
        super().__init__(view)
        self._view = view

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        row = self._view.rows[index.row()]
        theme = self._view.link.session.display.theme
        box = option.rect
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        if row.current or option.state & QStyle.StateFlag.State_MouseOver:
            painter.setBrush(colour(theme("tint" if row.current else "band")))
            painter.drawRoundedRect(box.adjusted(3, 1, -3, -1), 5, 5)
        x, y = box.x() + row.depth * _INDENT, box.y() + _LINE / 2
        if row.open is not None:
            corners = ((-3.5, -1.5), (0, 2), (3.5, -1.5)) if row.open else ((-1.5, -3.5), (2, 0), (-1.5, 3.5))
            self._stroke(painter, x + 12, y, corners, "muted")
        x += _ARROW
        if row.on is not None:
            self._check_box(painter, x + 8, y, row)
            x += _BOX
        if row.breakpoint:
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(colour(theme("bad")))
            painter.drawEllipse(QPointF(x + 4, y), 4, 4)
            x += 13
        line = QRect(x, box.y(), box.right() - 9 - x, _LINE)
        line.setRight(self._spans(painter, line, row.badges, from_right=True))
        self._title(painter, line, row)
        self._spans(painter, QRect(x, box.y() + _LINE - 4, box.right() - 4 - x, _DETAILS), row.details)
        painter.restore()

    def _title(self, painter: QPainter, line: QRect, row: PassRow) -> None:
        face = font(13 if row.depth == 0 and row.kind != "idle" else 12, bold=row.kind == "pass")
        painter.setFont(face)
        painter.setPen(
            colour(self._view.link.session.display.theme("muted" if row.kind in ("idle", "off", "more") else "text"))
        )
        metrics = QFontMetrics(face)
        number, gap, name = row.title.partition("  ") if row.kind == "step" else ("", "", row.title)
        mode = Qt.TextElideMode.ElideLeft if number else Qt.TextElideMode.ElideRight
        shown = metrics.elidedText(name, mode, line.width() - metrics.horizontalAdvance(number + gap))
        if number and shown and shown != name:
            shown = "…" + wording.whole_parts(name[-len(shown) :])
        painter.drawText(line, _CENTRED, number + gap + shown)

    def _spans(self, painter: QPainter, line: QRect, spans: Sequence[Tinted], from_right: bool = False) -> int:
        """Paint spans of text, leave out any that does not fit, and return the x at which they end."""
        x = line.right() if from_right else line.left()
        for text, role, bold in reversed(spans) if from_right else spans:
            painter.setFont(font(12 if from_right else 11, bold))
            painter.setPen(colour(self._view.link.session.display.theme(role)))
            width = painter.fontMetrics().horizontalAdvance(text)
            if text and (from_right or x + width <= line.right()):
                left = x - width if from_right else x
                painter.drawText(QRect(left, line.y(), width + 2, line.height()), _CENTRED, text)
                x += (width + 7) * (-1 if from_right else 1)
        return x

    def _check_box(self, painter: QPainter, x: float, y: float, row: PassRow) -> None:
        theme = self._view.link.session.display.theme
        is_lit = row.kind == "pass"
        painter.setPen(colour(theme("accent" if is_lit else "edge")))
        painter.setBrush(colour(theme("accent" if is_lit else "panel")))
        painter.drawRoundedRect(QRectF(x - 6, y - 6, 12, 12), 3, 3)
        if row.on:
            self._stroke(painter, x, y, ((-3, 0), (-1, 2.5), (3, -2.5)), "panel" if is_lit else "edge")

    def _stroke(self, painter: QPainter, x: float, y: float, corners: Sequence[tuple[float, float]], role: str) -> None:
        painter.setPen(QPen(colour(self._view.link.session.display.theme(role)), 1.5))
        painter.drawPolyline([QPointF(x + dx, y + dy) for dx, dy in corners])
