"""A stand-in for the browser, which speaks to a widget as its script does."""

import json

from passlens.widgets import parts


class Browser:
    def __init__(self, widget, width=600, view="one"):
        self.view, self._others = view, vars(widget).get("send", lambda _: None)
        self.widget, self.parts, self.news, self.sizes = widget, {}, {}, {"canvas": [width, 340]}
        widget.send = self._receive
        self.send()

    def _receive(self, message):
        if "rollCall" in message:
            self.send_only()
        if message.get("view") != self.view:
            self._others(message)
            return
        self.news = json.loads(json.dumps(message["parts"], allow_nan=False))
        self.parts |= self.news

    def send_only(self, *events):
        message = {"view": self.view, "wanted": [*parts.PARTS, "text"], "sizes": self.sizes, "events": events}
        self.widget._handle_custom_msg(message, [])

    def send(self, *events):
        self.send_only(*events)
        self.widget.wait()
        return self.parts

    def do(self, command, argument=""):
        return self.send(["do", command, str(argument)])

    @property
    def notice(self):
        return self.parts["notice"]["text"]

    def action(self, label):
        """The command and the argument of a button on the notice."""
        found = next(each for each in self.parts["notice"]["actions"] if each["label"] == label)
        return found["command"], found.get("argument", "")


def fill_in(browser, edit, **typed):
    """Open the form of an edit and answer it, with `typed` in the fields that it has. Returns why it is refused."""
    browser.parts.pop("form", None)
    if not (form := browser.do(f"edit_{edit}").get("form")):
        return browser.notice
    values = {field["name"]: typed.get(field["name"], field.get("value", "")) for field in form["fields"]}
    again = browser.do("submit_form", json.dumps([form["subject"], values]))["form"]
    return again and again["problem"]
