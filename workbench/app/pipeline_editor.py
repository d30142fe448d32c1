"""The pipeline editor: a gallery of all passes beside the pipeline that is being put together."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QLineEdit, QListWidget, QListWidgetItem, QPlainTextEdit, QWidget

from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.errors import PasslensError
from passlens.engine.rewrite import Off
from passlens.engine.view.arguments import Argument, PassesAt
from passlens.engine.view.control import editing
from passlens.engine.view.pages.gallery import Exhibit, gallery, kept_note, members_of
from passlens.workbench.app.controls import button, code_view, column, label, row, styled
from passlens.workbench.app.link import Link
from passlens.workbench.app.painting import colour, font
from passlens.workbench.app.panels import PageView
from passlens.workbench.app.surface_view import plain_tip


class PipelineEditor(QDialog):
    """The dialog in which passes are chosen and ordered."""

    def __init__(self, parent: QWidget, link: Link, step: int) -> None:
        super().__init__(parent)
        self.setWindowTitle("Pipeline")
        self._link = link
        self._step = step
        #: By their rows in the list, which has headings too.
        self._exhibits: dict[int, Exhibit] = {}
        self.query = QLineEdit(placeholderText="Search the passes", clearButtonEnabled=True)
        self.passes = styled(QListWidget(), "framed")
        self.passes.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.about = PageView(link)
        self.example = code_view()
        self.example.setLineWrapMode(QPlainTextEdit.LineWrapMode.WidgetWidth)
        self.members = styled(QListWidget(), "framed")
        self.members.setDragDropMode(QListWidget.DragDropMode.InternalMove)
        self.problem = label(name="bad", wraps=True)
        self._trial = button("Open its example", self._try)
        self._lay_out()
        self.query.textChanged.connect(self._filter)
        self.query.returnPressed.connect(self._add)
        self.passes.currentRowChanged.connect(self._describe)
        self.passes.itemDoubleClicked.connect(self._add)
        self._list(link.session.run.recipe)
        self._filter("")

    @property
    def spelling(self) -> str:
        """The pipeline as `-p` takes it.

        An unticked member is left out. If the run had it switched off, it keeps its place and stays off.
        """
        words = []
        for item in map(self.members.item, range(self.members.count())):
            if item.checkState() == Qt.CheckState.Checked:
                words.append(item.text())
            elif off := item.data(Qt.ItemDataRole.UserRole):
                words += [item.text(), off]
        return ",".join(words) or "none"

    def _list(self, recipe: Recipe) -> None:
        """List the recipe's stages. One that is switched off is an unticked row."""
        names = {stage.name for stage in recipe.stages}
        for stage in recipe.stages:
            if not (isinstance(stage, Off) and stage.target in names):
                item = self._insert(self.members.count(), str(stage))
                if stage.name in recipe.off:
                    item.setCheckState(Qt.CheckState.Unchecked)
                    item.setData(Qt.ItemDataRole.UserRole, str(Off(target=stage.name)))

    def _lay_out(self) -> None:
        offers = row(button("Add to the pipeline", self._add), self._trial, None, spacing=6)
        edits = row(button("Remove", self._remove), button("Unpack preset", self._unpack), None, spacing=6)
        kept = kept_note(self._link.session.run.recipe)
        hint = label(f"Drag to reorder; double-click to edit. {kept}".strip(), "muted", wraps=True)
        self.passes.setFixedWidth(270)
        self.members.setFixedWidth(270)
        columns = row(
            column(self.query, self.passes, spacing=8),
            middle := column(self.about, self.example, offers, grows=self.about, spacing=8),
            column(label("Pipeline", "strong"), self.members, hint, edits, spacing=8),
            grows=middle,
            spacing=14,
        )
        from_here = button(
            f"Run from step {self._step:,}", lambda: self._run("run_at", PassesAt(self._step, self.spelling))
        )
        whole = button("Run", lambda: self._run("set_pipeline", self.spelling), "primary")
        ending = row(self.problem, button("Cancel", self.reject), from_here, whole, grows=self.problem, spacing=6)
        self.setLayout(column(columns, ending, grows=columns, margins=(14, 14, 14, 12), spacing=14))
        self.resize(1040, 600)

    def _filter(self, query: str) -> None:
        self.passes.clear()
        self._exhibits, heading = {}, ""
        for exhibit in gallery(query):
            if not query.strip() and heading != exhibit.heading:
                heading = exhibit.heading
                title = QListWidgetItem(heading.upper(), self.passes)
                title.setFlags(Qt.ItemFlag.NoItemFlags)
                title.setFont(font(11, bold=True))
                title.setForeground(colour(self._link.session.display.theme("accent")))
            self._exhibits[self.passes.count()] = exhibit
            item = QListWidgetItem(exhibit.name + (f"  ·  {exhibit.label}" if exhibit.label else ""), self.passes)
            item.setToolTip(plain_tip(exhibit.summary))
            if exhibit.label == "lossy":
                item.setForeground(colour(self._link.session.display.theme("warning")))
        self.passes.setCurrentRow(min(self._exhibits, default=-1))

    @property
    def _exhibit(self) -> Exhibit | None:
        return self._exhibits.get(self.passes.currentRow())

    def _describe(self) -> None:
        if exhibit := self._exhibit:
            self.about.show_page(exhibit.page)
            self.example.setPlainText(exhibit.example)
            self.example.setVisible(bool(exhibit.example))
            self._trial.setVisible(bool(exhibit.example))

    def _insert(self, place: int, spelling: str) -> QListWidgetItem:
        item = QListWidgetItem(spelling)
        item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
        item.setCheckState(Qt.CheckState.Checked)
        self.members.insertItem(place, item)
        return item

    def _add(self) -> None:
        if exhibit := self._exhibit:
            self._insert(self.members.count(), exhibit.spelling)

    def _try(self) -> None:
        if exhibit := self._exhibit:
            self.accept()
            self._link.do("open", f"example:{exhibit.name}")

    def _remove(self) -> None:
        self.members.takeItem(self.members.currentRow())

    def _unpack(self) -> None:
        place = max(self.members.currentRow(), 0)
        if item := self.members.takeItem(place):
            for spelling in reversed(members_of(item.text())):
                self._insert(place, spelling)

    def _run(self, command: str, argument: Argument) -> None:
        try:
            editing.read(self._link.session, self.spelling)
        except PasslensError as error:
            self.problem.setText(str(error))
            return
        self.accept()
        self._link.do(command, argument)
