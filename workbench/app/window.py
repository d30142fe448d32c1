"""The main window: it puts the panels together, and turns menus, keys and drops into commands."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from PySide6.QtCore import QByteArray, QEvent, QObject, QSettings, QSize, Qt
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QKeyEvent
from PySide6.QtWidgets import QApplication, QMainWindow, QMenu, QSplitter, QStackedWidget, QWidget

from passlens.engine.view import wording
from passlens.engine.view.arguments import SourceLine
from passlens.engine.view.commands import COMMANDS, KEYS, Ask
from passlens.engine.view.control import exports
from passlens.engine.view.events import Action, Change, Notice, Request
from passlens.engine.view.forms.form import EditForm
from passlens.engine.view.session import Session
from passlens.engine.view.theme import Theme
from passlens.workbench.app import dialogs, editor, style
from passlens.workbench.app.bars import NoticeBar, StatusBar, ToolBar
from passlens.workbench.app.controls import column, label, literal, panel, row
from passlens.workbench.app.link import Link
from passlens.workbench.app.painting import as_png
from passlens.workbench.app.panels import ChartPanel, GraphPanel, InspectorPanel
from passlens.workbench.app.pass_list import PassListView

_NAMED_KEYS = {
    Qt.Key.Key_Up: "ArrowUp",
    Qt.Key.Key_Down: "ArrowDown",
    Qt.Key.Key_Left: "ArrowLeft",
    Qt.Key.Key_Right: "ArrowRight",
    Qt.Key.Key_Home: "Home",
    Qt.Key.Key_End: "End",
}
_KEPT_RECENT = 10
_LEAST_CHART = 160  # pixels
_STILL_WRITING = Notice("The window will close once your file is written.", "warning", (Action("Close now", "quit"),))


class Window(QMainWindow):
    """The main window. `settings` keeps the layout, the theme and recent files; without it nothing is stored."""

    def __init__(self, session: Session, settings: QSettings | None = None) -> None:
        super().__init__()
        self.session = session
        self._settings = settings
        self.link = link = Link(session, self)
        self._theme: Theme | None = None
        self._was_asked_to_close = False
        self.recent: list[str] = settings.value("recent", [], list) if settings else []  # type: ignore[assignment]
        is_dark = QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        session.do("theme", "dark" if (settings.value("dark", is_dark, bool) if settings else is_dark) else "light")
        self.tools = ToolBar(link)
        self.notice = NoticeBar(link)
        self.status = StatusBar(link)
        self.passes = PassListView(link)
        self.graph = GraphPanel(link)
        self.inspector = InspectorPanel(link)
        self.charts = ChartPanel(link)
        self.welcome: QWidget | None = None
        self._actions: dict[str, QAction] = {}
        self._lay_out()
        self._add_menus()
        self.setAcceptDrops(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setFocus()
        self.inspector.page.installEventFilter(self)
        link.commanded.connect(self.command)
        session.requested.connect(self._serve)
        link.watch(Change.VIEW, self._restyle)
        link.watch(Change.VIEW, self._hide_panels)
        link.watch(Change.RUN | Change.NOTICE, self._show_screen)
        link.watch(Change.NOTICE, self._close_once_written)

    @property
    def is_drawn(self) -> bool:
        """Whether the step that was asked for is on the screen, whole."""
        canvas = self.graph.canvas
        is_painted = not canvas.isVisible() or not (canvas.is_stale or canvas.scene.pending or canvas.is_fading)
        return self.session.has_arrived and self.link.is_flushed and is_painted

    def command(self, name: str, argument: str = "") -> None:
        command = COMMANDS[name]
        if command.needs_model and not self.session.moment:
            return
        if command.ask and not argument:
            with self.session.reporting():
                self._ask(name, command.ask)
        else:
            self.session.do(name, argument)

    def _ask(self, name: str, question: Ask) -> None:
        if question.choices:
            dialogs.choose(self, self.link, question.prompt, question.choices(self.session))
        else:
            dialogs.ask(self, question, question.suggest(self.session), partial(self.session.do, name))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Take command keys from the inspector's page, which would swallow them once it has the focus."""
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and _command_key(event):
            return self.event(event)
        return False

    def event(self, event: QEvent) -> bool:
        """Drop key repeats while the window lags, so that stepping stops as soon as the key is let go."""
        if isinstance(event, QKeyEvent) and event.isAutoRepeat() and not self.link.is_flushed:
            event.accept()  # which also keeps it from being taken for a shortcut
            return True
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if key := _command_key(event):
            self.command(KEYS[key].name)
        elif event.key() == Qt.Key.Key_Escape:
            self.session.do("deselect")
        else:
            super().keyPressEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.command("open", next(url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()))

    def closeEvent(self, event: QCloseEvent) -> None:
        if self.session.is_writing and not self._was_asked_to_close:
            self._was_asked_to_close = True
            self.session.messages.say(_STILL_WRITING)
            event.ignore()
            return
        if settings := self._settings:
            settings.setValue("geometry", self.saveGeometry())
            settings.setValue("dark", self.session.display.theme.name == "dark")
            self.session.display.show_all_panels()  # so that the sizes of hidden ones are kept
            self._hide_panels()
            for name, splitter in self._splitters.items() if self.session.document.timeline else ():
                settings.setValue(name, splitter.saveState())
        self.hide()  # work that cannot be interrupted may take a moment to end
        self.link.close()

    def _close_once_written(self) -> None:
        """Close the window once the pending file is written. If that fails, it stays open to show the error."""
        notice = self.session.notice
        if self._was_asked_to_close and not self.session.is_writing:
            self._was_asked_to_close = False
            if notice and notice.level == "good":
                self.close()

    def _lay_out(self) -> None:
        settings = self._settings
        size = QSize(1366, 768)
        if settings:
            screen = self.screen().availableSize()
            size = size.expandedTo(screen * 0.8).boundedTo(screen)
        self.resize(size)
        heading = panel(row(label("Passes", "strong"), margins=(12, 7, 0, 8)), "bar")
        passes = panel(column(heading, self.passes))
        left, right, low = (
            max(size.width() // 6, 274),
            max(size.width() // 5, 300),
            max(size.height() // 5, _LEAST_CHART),
        )
        down = _splitter(Qt.Orientation.Vertical, {self.graph: 540, self.charts: low}, self.graph)
        across = _splitter(Qt.Orientation.Horizontal, {passes: left, down: 800, self.inspector: right}, down)
        self._side_panels = {"passes": passes, "inspector": self.inspector}
        #: While the charts are folded, the height to which they go back.
        self._unfolded_height: int | None = None
        self._splitters = {"across": across, "down": down}
        self._screens = QStackedWidget()
        self._screens.addWidget(across)
        self.setCentralWidget(panel(column(self.tools, self._screens, self.notice, self.status, grows=self._screens)))
        if settings:
            self.restoreGeometry(settings.value("geometry", QByteArray()))  # type: ignore[arg-type]
            for name, splitter in self._splitters.items():
                splitter.restoreState(settings.value(name, QByteArray()))  # type: ignore[arg-type]

    def _add_menus(self) -> None:
        menus: dict[str, QMenu] = {}
        for command in COMMANDS.values():
            if not command.menu:
                continue
            if command.menu not in menus:
                menus[command.menu] = self.menuBar().addMenu(f"&{command.menu}")
                menus[command.menu].aboutToShow.connect(self._update_menus)
            if command.apart:
                menus[command.menu].addSeparator()
            keys = "  ".join(filter(None, dict.fromkeys((command.shortcut, command.key))))
            action = menus[command.menu].addAction(f"{command.title}\t{keys}", partial(self.command, command.name))
            action.setShortcut(command.shortcut)
            action.setCheckable(command.checked is not None)
            self._actions[command.name] = action
        self._recent_menu = QMenu("Open recent", self)
        menus["File"].insertMenu(self._actions["compare"], self._recent_menu)

    def _update_menus(self) -> None:
        for name, action in self._actions.items():
            command = COMMANDS[name]
            action.setChecked(command.checked is not None and command.checked(self.session))
        self._recent_menu.clear()
        self._recent_menu.setEnabled(bool(self.recent))
        for path in self.recent:
            self._recent_menu.addAction(literal(wording.elide(path, 600)), partial(self.command, "open", path))

    def _hide_panels(self) -> None:
        hidden, down = self.session.display.hidden, self._splitters["down"]
        for name, side_panel in self._side_panels.items():
            side_panel.setVisible(name not in hidden)
        if (is_folded := "charts" in hidden) != (self._unfolded_height is not None):
            strip = self.charts.tabs.sizeHint().height()
            height = strip if is_folded else max(self._unfolded_height or 0, _LEAST_CHART)
            self._unfolded_height = down.sizes()[1] if is_folded else None
            down.setSizes([down.height() - height, height])

    def _restyle(self) -> None:
        if self.session.display.theme is not self._theme:
            self._theme = self.session.display.theme
            QApplication.setPalette(style.palette(self._theme))
            self.setStyleSheet(style.style_sheet(self._theme))

    def _show_screen(self) -> None:
        """Show the model or the welcome screen, which is made only when it is first needed."""
        session = self.session
        is_open = self.session.document.timeline is not None
        waits = not is_open and (session.attempt is None or session.notice is not None)
        if waits and self.welcome is None:
            from passlens.workbench.app.welcome import Welcome

            self.welcome = Welcome(self.link, self.recent)
            self._screens.addWidget(self.welcome)
        self._screens.setCurrentIndex(not is_open and self.welcome is not None)
        self.tools.setVisible(is_open or self.welcome is None)
        self.notice.setVisible(session.notice is not None)
        self.setWindowTitle(f"{wording.printable(session.run.title)} – passlens" if is_open else "passlens")
        for name, action in self._actions.items():
            action.setEnabled(is_open or not COMMANDS[name].needs_model)
        model = session.run.recipe.source.name if is_open else None
        if model and os.path.isfile(model) and self.recent[:1] != [os.path.abspath(model)]:
            self.recent = list(dict.fromkeys([os.path.abspath(model), *self.recent]))[:_KEPT_RECENT]
            if self._settings:
                self._settings.setValue("recent", self.recent)

    def _say_unopened(self, path: str, reason: str) -> None:
        text = f"Could not open an editor: {reason}. Open {path} yourself. It is reloaded each time you save it."
        self.session.messages.say(Notice(text, "warning", (Action("Copy the path", "copy", os.path.abspath(path)),)))

    def _serve(self, request: Request, argument: object) -> None:
        """Carry out what only a front end can."""
        match request, argument:
            case Request.QUIT, _:
                self.close()
            case Request.FIND, _:
                self.tools.search.setFocus()
                self.tools.search.selectAll()
            case Request.COPY, str(text):
                QApplication.clipboard().setText(text)
            case Request.PALETTE, _:
                dialogs.present(dialogs.Palette(self, self.link))
            case Request.HELP, _:
                dialogs.show_help(self, self.link)
            case Request.SOURCE, SourceLine(file, line):
                dialogs.show_source(self, Path(file), line)
            case Request.EDIT_FILE, str(path):
                editor.edit_file(self, path, partial(self._say_unopened, path))
            case Request.SAVE_PNG, str(path):
                exports.export_png(self.session, path, as_png(self.graph.canvas.grab()))
            case Request.EXPORT_REPORT, str(path):
                from passlens.widgets.report import write_report

                exports.export_report(self.session, path, write_report)
            case Request.FORM, form:
                from passlens.workbench.app.form_dialog import show_form

                show_form(self, self.link, form if isinstance(form, EditForm) else None)
            case Request.PIPELINE, step:
                from passlens.workbench.app.pipeline_editor import PipelineEditor

                dialogs.present(PipelineEditor(self, self.link, step if isinstance(step, int) else self.session.step))


def _command_key(event: QKeyEvent) -> str | None:
    key = _NAMED_KEYS.get(Qt.Key(event.key())) or event.text()
    return key if key in KEYS and not event.modifiers() & Qt.KeyboardModifier.ControlModifier else None


def _splitter(orientation: Qt.Orientation, sizes: dict[QWidget, int], grows: QWidget) -> QSplitter:
    splitter = QSplitter(orientation, handleWidth=1)
    for number, widget in enumerate(sizes):
        splitter.addWidget(widget)
        splitter.setStretchFactor(number, widget is grows)
        splitter.setCollapsible(number, widget is not grows)
    splitter.setSizes(list(sizes.values()))
    return splitter
