"""The small dialogs: asking for a command's argument, the palette, and the pages of help and source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent, QTextCursor
from PySide6.QtWidgets import QDialog, QFileDialog, QInputDialog, QLineEdit, QListWidget, QListWidgetItem, QWidget

from passlens.engine.view import commands
from passlens.engine.view.events import Action
from passlens.engine.view.pages.help import help_page
from passlens.workbench.app.controls import button, code_view, column, label, styled
from passlens.workbench.app.link import Link
from passlens.workbench.app.panels import PageView


def present(dialog: QDialog) -> None:
    """Show a dialog without a nested event loop, so that work goes on behind it."""
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.open()


def ask(parent: QWidget, question: commands.Ask, suggestion: str, answered: Callable[[str], None]) -> None:
    if question.kind == "text":
        prompt = QInputDialog(parent)
        prompt.setWindowTitle("passlens")
        prompt.setLabelText(question.prompt)
        prompt.setTextValue(suggestion)
        prompt.resize(520, 0)
        prompt.textValueSelected.connect(answered)
        present(prompt)
        return
    dialog = QFileDialog(parent, question.prompt)
    endings = question.current_endings()
    patterns = [f"*{ending}" for ending in endings]
    if question.kind == "save":
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix("".join(endings[:1]))
        dialog.selectFile(suggestion)
    else:
        dialog.setFileMode(
            QFileDialog.FileMode.Directory if question.kind == "folder" else QFileDialog.FileMode.ExistingFile
        )
    if patterns:
        dialog.setNameFilters([f"{', '.join(endings)} ({' '.join(patterns)})", "All files (*)"])
    dialog.fileSelected.connect(answered)
    present(dialog)


def choose(parent: QWidget, link: Link, prompt: str, choices: Sequence[Action]) -> None:
    """Show a dialog with a button for each choice. The first has the focus, and the arrow keys move it."""
    dialog = QDialog(parent)
    dialog.setWindowTitle("passlens")

    def chosen(action: Action) -> None:
        dialog.accept()
        link.do(action.command, action.argument)

    buttons = [button(action.label, partial(chosen, action)) for action in choices]
    for each in buttons:
        each.setAutoDefault(True)
    dialog.setLayout(column(label(prompt, "strong"), *buttons, margins=(14, 14, 14, 14), spacing=8))
    dialog.setMinimumWidth(320)
    present(dialog)


class Palette(QDialog):
    """The command palette: a list of every command, filtered by typing."""

    def __init__(self, parent: QWidget, link: Link) -> None:
        super().__init__(parent)
        self.setWindowTitle("All commands")
        self._link = link
        self._listed: list[commands.Command[Any]] = []
        self.query = QLineEdit(placeholderText="Type a command")
        self.found = styled(QListWidget(), "framed")
        self.found.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setLayout(column(self.query, self.found, margins=(10, 10, 10, 10), spacing=8))
        self.resize(480, 420)
        self.query.textChanged.connect(self._filter)
        self.query.returnPressed.connect(self._run)
        self.found.itemClicked.connect(self._run)
        self._filter("")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            self.found.keyPressEvent(event)
        else:
            super().keyPressEvent(event)

    def _filter(self, query: str) -> None:
        self._listed = commands.matching(query)
        self.found.clear()
        for each in self._listed:
            self.found.addItem(item := QListWidgetItem(each.title))
            keys = label(commands.keys_text(each), "muted")
            keys.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            keys.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
            self.found.setItemWidget(item, keys)
        self.found.setCurrentRow(0)

    def _run(self) -> None:
        if self._listed:
            self.accept()
            self._link.do(self._listed[self.found.currentRow()].name)


def show_help(parent: QWidget, link: Link) -> None:
    page = PageView(link)
    page.show_page(help_page((commands.keys_text(each), each.title) for each in commands.COMMANDS.values()))
    _show(parent, "Keys and marks", page, 480)


def show_source(parent: QWidget, file: Path, line: int) -> None:
    code = code_view()
    code.setPlainText(file.read_text("utf-8", "replace"))
    _show(parent, f"{file}:{line}", code, 940)
    code.setTextCursor(QTextCursor(code.document().findBlockByNumber(line - 1)))
    code.verticalScrollBar().setValue(line - 2)


def _show(parent: QWidget, title: str, content: QWidget, width: int) -> None:
    dialog = QDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setLayout(column(content))
    dialog.resize(width, 600)
    present(dialog)
