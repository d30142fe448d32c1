"""The Text view."""

from __future__ import annotations

from collections.abc import Iterator

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontMetricsF, QMouseEvent, QResizeEvent, QTextLayout
from PySide6.QtWidgets import QPlainTextEdit

from passlens.engine.view.drawing.text.rows import TextRow, TextRun
from passlens.engine.view.events import Change
from passlens.workbench.app.controls import styled
from passlens.workbench.app.link import Link
from passlens.workbench.app.painting import colour


class CodeView(QPlainTextEdit):
    """The rows of the Text view, each coloured as it comes into sight. A click selects a node, or opens a fold."""

    def __init__(self, link: Link) -> None:
        super().__init__(readOnly=True, undoRedoEnabled=False, lineWrapMode=QPlainTextEdit.LineWrapMode.NoWrap)
        styled(self, "code")
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)  # or its coming would change the rows
        self._link = link
        self._rows: list[TextRow] = []
        self._coloured: set[int] = set()
        self.verticalScrollBar().valueChanged.connect(self._colour)
        link.watch(Change.TEXT, self._refresh)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._refresh(keeps_place=True)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        cursor = self.textCursor()
        if self._rows and not cursor.hasSelection():
            runs = [run for start, _, run in self._spans(cursor.blockNumber()) if start <= cursor.positionInBlock()]
            if runs and (action := runs[-1].action):
                self._link.do(action.command, action.argument)

    def _refresh(self, keeps_place: bool = False) -> None:
        text, bar = self._link.session.text, self.verticalScrollBar()
        room = self.viewport().width() - 2 * self.document().documentMargin()
        rows = text.rows(int(room / QFontMetricsF(self.font()).horizontalAdvance("0")) - 1)
        self._coloured = set()
        if rows is not self._rows:
            place = bar.value() if keeps_place or text.opened else 0
            self._rows = []
            self.setPlainText("\n".join(row.text for row in rows))
            self._rows = rows
            bar.setValue(place)
        self._colour()

    def _colour(self) -> None:
        first, theme = self.verticalScrollBar().value(), self._link.session.display.theme
        last = min(first + self.viewport().height() // self.fontMetrics().height() + 2, len(self._rows))
        for number in set(range(first, last)) - self._coloured:
            self._coloured.add(number)
            ranges = []
            for start, length, run in self._spans(number):
                ranges.append(span := QTextLayout.FormatRange())
                span.start, span.length, look = start, length, span.format
                look.setForeground(colour(theme(run.role)))
                look.setBackground(colour(theme(run.fill or "canvas")))
                span.format = look
            block = self.document().findBlockByNumber(number)
            block.layout().setFormats(ranges)
            self.document().markContentsDirty(block.position(), block.length())

    def _spans(self, number: int) -> Iterator[tuple[int, int, TextRun]]:
        """The runs of a row, each with its start and its length as Qt counts them, in UTF-16."""
        start = 0
        for run in self._rows[number].runs():
            length = len(run.text.encode("utf-16-le")) // 2
            yield start, length, run
            start += length
