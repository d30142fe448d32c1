"""A user at the window. Each test ends by checking that it left no thread, widget or process behind."""

import gc
import threading

import pytest
from PySide6.QtCore import QCoreApplication, QEvent, QMimeData, QPoint, QPointF, QSettings, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QDropEvent
from PySide6.QtWidgets import QApplication, QLineEdit, QMenu, QPushButton

from passlens.engine.view.control.opening import Opening
from passlens.engine.view.drawing.layout.graphviz_process import GRAPHVIZ
from passlens.engine.view.session import Session
from passlens.workbench.app import editor
from passlens.workbench.app.window import Window
from support.viewing import on_screen, pick_of

LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
PATIENCE = 30_000


class User:
    """Each gesture returns once the window has come to rest."""

    def __init__(self, qtbot, settings):
        self.qtbot, self.session = qtbot, Session()
        self.window = Window(self.session, settings)
        self.window.resize(1366, 768)
        with qtbot.waitExposed(self.window):
            self.window.show()
        self.window.activateWindow()
        qtbot.waitUntil(self.window.isActiveWindow, timeout=PATIENCE)

    def wait(self, until=lambda: True):
        def at_rest():
            is_drawn = self.window.is_drawn if self.session.moment else self.window.link.is_flushed
            return bool(not self.session.jobs.running() and is_drawn and until())

        QApplication.processEvents()
        self.qtbot.waitUntil(at_rest, timeout=PATIENCE)
        QApplication.processEvents()

    def drop(self, path):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(path))])
        self.window.dropEvent(QDropEvent(QPointF(400, 300), Qt.DropAction.CopyAction, data, LEFT, PLAIN))
        self.wait()

    def click(self, widget, at=None, modifier=PLAIN):
        self.qtbot.mouseClick(widget, LEFT, modifier, at or widget.rect().center())
        self.wait()

    def type(self, text):
        for letter in text:
            self.key(letter)

    def key(self, key, modifier=PLAIN):
        dialog = QApplication.activeModalWidget()
        self.qtbot.keyClick((dialog or self.window).focusWidget() or dialog or self.window, key, modifier)
        self.wait()

    def press(self, text, within=None):
        buttons = (within or QApplication.activeModalWidget() or self.window).findChildren(QPushButton)
        self.click(next(each for each in buttons if each.isVisible() and text in (each.text(), each.accessibleName())))

    def row_at(self, title, x=120):
        passes = self.window.passes
        item = passes.item(next(number for number, row in enumerate(passes.rows) if title in row.title))
        passes.scrollToItem(item)
        return QPoint(x, passes.visualItemRect(item).top() + 10)

    def click_row(self, title, x=120, modifier=PLAIN):
        self.click(self.window.passes.viewport(), self.row_at(title, x), modifier)

    def node_at(self, name, side=1):
        at = on_screen(self.window.graph.canvas.scene, "select", str(pick_of(self.session, name, side)))
        assert at, f"{name} is not in view"
        return QPointF(*at).toPoint()

    def click_node(self, name, side=1, modifier=PLAIN):
        self.click(self.window.graph.canvas, self.node_at(name, side), modifier)

    def click_tab(self, tabs, title):
        self.click(tabs, tabs.tabRect(next(n for n in range(tabs.count()) if tabs.tabText(n) == title)).center())

    def click_link(self, text, after=None):
        page = self.window.inspector.page
        cursor = page.document().find(text, page.document().find(after).position() if after else 0)
        assert not cursor.isNull(), f"the inspector does not say {text}"
        cursor.setPosition(cursor.selectionStart() + 1)
        page.setTextCursor(cursor)
        self.click(page.viewport(), page.cursorRect(cursor).center())

    def choose(self, title):
        menu = next(menu for menu in self.window.findChildren(QMenu) if menu.isVisible())
        self.click(menu, menu.actionGeometry(next(each for each in menu.actions() if title in each.text())).center())

    def do(self, command, argument=""):
        """As if it were chosen from a menu."""
        self.window.command(command, str(argument))
        self.wait()

    def open(self, model, pipeline=None, **options):
        self.session.open(Opening(model, pipeline, **options))
        self.wait()
        return self

    def answer(self, text):
        """Type into the dialog that is asking, and press Return."""
        dialog = QApplication.activeModalWidget()
        field = dialog.findChild(QLineEdit, "fileNameEdit") or dialog.findChild(QLineEdit)
        field.setText(str(text))
        self.qtbot.keyClick(field, Qt.Key.Key_Return)
        self.wait()

    @property
    def inspector(self):
        return " ".join(self.window.inspector.page.toPlainText().split())

    @property
    def notice(self):
        return self.window.notice.text.text() if self.window.notice.isVisible() else ""

    @property
    def caption(self):
        return self.window.graph.caption.text()

    def leave(self):
        self.window.close()
        self.window.deleteLater()
        QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        assert [entry for entry in self.session.messages.log if "passlens itself failed" in entry] == []


@pytest.fixture
def settings(tmp_path):
    return QSettings(str(tmp_path / "settings.ini"), QSettings.Format.IniFormat)


@pytest.fixture
def edited(monkeypatch):
    """The files that the app asked the desktop to open."""
    files = []
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.delenv("EDITOR", raising=False)
    monkeypatch.setattr(editor, "_TEXT_EDITORS", {})
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: files.append(url.toLocalFile()) or True)
    return files


@pytest.fixture
def new_user(qtbot, settings, edited):
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    QApplication.setEffectEnabled(Qt.UIEffect.UI_General, False)
    threads, users = set(threading.enumerate()), []
    yield lambda: users.append(User(qtbot, settings)) or users[-1]
    for user in users:
        user.leave()
    gc.collect()
    assert [widget for widget in QApplication.allWidgets() if widget.window().objectName() != "qtooltip_label"] == []
    assert set(threading.enumerate()) <= threads


@pytest.fixture
def user(new_user):
    return new_user()


@pytest.fixture(scope="package", autouse=True)
def no_layout_process_is_left():
    process = GRAPHVIZ.start()
    yield
    GRAPHVIZ.stop()
    assert process.poll() is not None
