"""The dialog that shows a form of the engine, and sends its answer back."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QComboBox,
    QCompleter,
    QDialog,
    QFormLayout,
    QLayout,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QWidget,
)

from passlens.engine import formats
from passlens.engine.view.commands import Ask
from passlens.engine.view.forms.form import Answer, EditForm, Field, Value
from passlens.workbench.app import dialogs
from passlens.workbench.app.controls import button, column, label, row, styled
from passlens.workbench.app.link import Link

_ROW, _MOST_ROWS = 28, 7  # pixels, rows


class FormDialog(QDialog):
    """It stays open until the engine closes it, so that a refusal shows beside what was typed."""

    def __init__(self, parent: QWidget, link: Link, form: EditForm) -> None:
        super().__init__(parent)
        self.setWindowTitle(form.title)
        self.subject = form.subject
        self._link = link
        self._readers: dict[str, Callable[[], Value]] = {}
        self.problem = label(name="bad", wraps=True)
        self.problem.hide()
        fields = QFormLayout()
        fields.setSpacing(8)
        for field in form.fields:
            fields.addRow(label(field.label), self._control(field))
        apply = button("Apply", self._submit, "primary")
        apply.setDefault(True)
        buttons = row(None, button("Cancel", self.reject), apply, spacing=6)
        heading = label(form.title, "strong"), label(form.note, "muted", wraps=True)
        self.setLayout(column(*heading, fields, self.problem, None, buttons, margins=(14, 14, 14, 14), spacing=10))
        self.rejected.connect(partial(link.do, "close_form"))
        self.resize(560, self.heightForWidth(560))

    def refuse(self, problem: str) -> None:
        self.problem.setText(problem)
        self.problem.show()
        self.resize(self.width(), self.heightForWidth(self.width()))

    def _submit(self) -> None:
        self._link.do("submit_form", str(Answer(self.subject, {name: read() for name, read in self._readers.items()})))

    def _control(self, field: Field) -> QLayout:
        if field.kind == "list":
            return self._list(field)
        if field.kind == "choice":
            box = QComboBox()
            box.setAccessibleName(field.name)
            box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
            box.addItems([*field.choices])
            box.setCurrentText(str(field.value))
            self._readers[field.name] = box.currentText
            return row(box)
        text = QLineEdit(str(field.value), placeholderText=field.hint)
        text.setAccessibleName(field.name)
        self._readers[field.name] = text.text
        if field.choices:
            text.setCompleter(QCompleter([*field.choices], text, caseSensitivity=Qt.CaseSensitivity.CaseInsensitive))
        if field.kind != "file":
            return row(text)
        browse = partial(dialogs.ask, self, Ask("open", field.label, formats.readable_endings), "", text.setText)
        return row(text, button("Browse…", browse), spacing=6)

    def _list(self, field: Field) -> QLayout:
        entries = styled(QListWidget(), "framed")
        entries.setAccessibleName(field.name)
        entries.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        entries.setTextElideMode(Qt.TextElideMode.ElideLeft)
        entries.setFixedHeight(_ROW * min(max(len(field.choices), 2), _MOST_ROWS) + 8)
        for name in field.choices:
            item = QListWidgetItem(name, entries)
            item.setCheckState(Qt.CheckState.Checked if name in field.value else Qt.CheckState.Unchecked)

        def ticked() -> list[str]:
            items = map(entries.item, range(entries.count()))
            return [item.text() for item in items if item.checkState() == Qt.CheckState.Checked]

        def move(by: int) -> None:
            if (at := entries.currentRow()) >= 0 and 0 <= at + by < entries.count():
                entries.insertItem(at + by, entries.takeItem(at))
                entries.setCurrentRow(at + by)

        self._readers[field.name] = ticked
        if not field.is_ordered or len(field.choices) < 2:
            return row(entries)
        entries.setDragDropMode(QListWidget.DragDropMode.InternalMove)
        movers = column(button("Up", partial(move, -1)), button("Down", partial(move, 1)), None, spacing=4)
        return row(entries, movers, spacing=6)


def show_form(parent: QWidget, link: Link, form: EditForm | None) -> None:
    shown = next((each for each in parent.findChildren(FormDialog) if each.isVisible()), None)
    if shown and form and shown.subject == form.subject:
        shown.refuse(form.problem)
        return
    if shown:
        shown.accept()
    if form:
        dialogs.present(FormDialog(parent, link, form))
