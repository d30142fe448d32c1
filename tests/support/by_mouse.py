"""Editing a model with the mouse, in the same words for the app and for the widget in a browser."""

import json
from collections import deque
from contextlib import contextmanager

from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QContextMenuEvent
from PySide6.QtWidgets import QApplication, QComboBox, QListWidget, QWidget

from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.widgets import assets
from support.browser import Screen, eventually, watched_page
from support.viewing import finished_scene, on_screen

# What Jupyter does for a widget, which `test_jupyterlab.py` tries for real: it carries messages both ways.
HOST = """async ([source, traits]) => {
  const heard = [];
  const model = {
    get: (name) => traits[name],
    on: (event, listener) => event === "msg:custom" && heard.push(listener),
    send: toKernel,
  };
  const widget = await import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
  widget.default.render({ model, el: document.body });
  for (;;) {
    for (const message of JSON.parse(await fromKernel())) heard.forEach((listener) => listener(message));
    await new Promise((resume) => setTimeout(resume, 15));
  }
}"""


@contextmanager
def hosted(browser, debugger):
    """A page that shows a widget, which is closed afterwards."""
    sent = deque()
    debugger.send = sent.append
    with watched_page(browser) as page:
        page.expose_function("toKernel", lambda message: debugger._receive(debugger, message, []))
        page.expose_function("fromKernel", lambda: json.dumps([sent.popleft() for _ in range(len(sent))]))
        page.add_style_tag(content=assets.style())
        page.evaluate(f"given => void ({HOST})(given)", [assets.script("live/widget.js"), debugger.get_state()])
        yield page
    debugger.close()


class Hand:
    def choose(self, name, entry):
        """Right-click the node of this name, or with None the background, and choose from the menu."""
        self.do("deselect")
        self.right_click(self.point_at(name) if name else self._background(), entry)

    def _background(self):
        return next((x, 60) for x in range(3, 600, 20) if not self.session.canvas.region_at(x, 60))

    def point_at(self, name):
        nodes = self.session.moment.after.module.nodes
        pick = Pick(AFTER, next(id for id, node in nodes.items() if name in (node.name, node.value_name)))
        if not (at := self.place_of(pick)):
            chosen = list(self.session.selection.picks)
            self.do("reveal", str(pick))
            self.do(*(("goto", f"{AFTER}:{','.join(str(each.id) for each in chosen)}") if chosen else ("deselect",)))
        return at or self.place_of(pick)


class AppHand(Hand):
    def __init__(self, user):
        self.user, self.session, self.do = user, user.session, user.do
        self._canvas = user.window.graph.canvas

    def place_of(self, pick):
        return on_screen(self._canvas.scene, "select", str(pick))

    def right_click(self, at, entry):
        point = QPointF(*at).toPoint()
        event = QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point, self._canvas.mapToGlobal(point))
        QApplication.sendEvent(self._canvas, event)
        self.user.wait()
        self.user.choose(entry)

    def _control(self, name):
        return next(w for w in QApplication.activeModalWidget().findChildren(QWidget) if w.accessibleName() == name)

    def _fill(self, values):
        for name, value in values.items():
            if isinstance(control := self._control(name), QComboBox):
                control.setCurrentIndex(control.findText(value, Qt.MatchFlag.MatchContains))
            else:
                control.selectAll()
                self.user.qtbot.keyClick(control, Qt.Key.Key_Delete)
                self.user.qtbot.keyClicks(control, value)
                if control.completer():
                    control.completer().popup().hide()
        self.user.press("Apply")

    def _click_entry(self, text, x):
        for entries in QApplication.activeModalWidget().findChildren(QListWidget):
            for item in entries.findItems(text, Qt.MatchFlag.MatchExactly):
                self.user.click(entries.viewport(), QPoint(x, entries.visualItemRect(item).center().y()))

    def tick(self, text):
        self._click_entry(text, 14)

    def move_up(self, text):
        self._click_entry(text, 120)
        self.user.press("Up")

    def refused(self, **values):
        self._fill(values)
        return QApplication.activeModalWidget().problem.text()

    def apply(self, **values):
        self._fill(values)
        assert not QApplication.activeModalWidget(), QApplication.activeModalWidget().problem.text()

    def follow(self, label):
        self.user.press(label, self.user.window.notice)


class BrowserHand(Hand):
    def __init__(self, page, debugger):
        self.screen, self.session, self._debugger = Screen(page), debugger._link.session, debugger
        self.screen.shows(self.session.step)
        self._form = self.screen.root.get_by_role("dialog")

    def do(self, command, argument=""):
        with self._debugger._link.turn():
            self.session.do(command, argument)
        self._debugger.wait()

    def place_of(self, pick):
        with self._debugger._link.turn():
            return on_screen(finished_scene(self.session.canvas), "select", str(pick))

    def right_click(self, at, entry):
        self.screen.root.locator("canvas.pl-canvas").click(position={"x": at[0], "y": at[1]}, button="right")
        self.screen.root.get_by_role("menuitem", name=entry).click()

    def _fill(self, values):
        for name, value in values.items():
            control = self._form.locator(f'[name="{name}"]')
            if control.evaluate("control => control.matches('select')"):
                control.select_option(next(o for o in control.locator("option").all_inner_texts() if value in o))
            else:
                control.fill(value)
        self._form.get_by_role("button", name="Apply").click()

    def tick(self, text):
        self._form.get_by_role("checkbox", name=text, exact=True).click()

    def move_up(self, text):
        self._form.get_by_role("button", name=f"Move {text} up").click()

    def refused(self, **values):
        self._fill(values)
        return self._form.get_by_role("alert").inner_text()

    def apply(self, **values):
        self._fill(values)
        self._form.wait_for(state="hidden")
        self._settle()

    def follow(self, label):
        run = self.session.run
        self.screen.notice.get_by_role("button", name=label).click()
        eventually(lambda: self.screen.root.is_visible() and self.session.run is not run)
        self._settle()

    def _settle(self):
        self._debugger.wait()
        self.screen.shows(self.session.step)
