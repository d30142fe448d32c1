"""One suite of gestures and queries, which the app, the widget and the report must all answer alike."""

from contextlib import ExitStack

import pytest
from PySide6.QtCore import Qt

from passlens import engine
from passlens.engine.formats.text import parse
from passlens.engine.view.control.opening import Opening
from passlens.widgets import Debugger
from passlens.widgets.report import write_report
from support.browser import Screen, chromium, eventually, watched_page
from support.by_mouse import AppHand, BrowserHand, hosted

# Step 1 folds the normalisation into the convolution, and steps 2 and 3 each remove an Identity.
MODEL = """
fn main(%image: f32[1, 2, 4, 4]) {
  %kernel = f32[[[[1]], [[2]]], [[[3]], [[4]]]]
  %features = Conv(%image, %kernel) <name="down/conv">
  %scaled = BatchNormalization(%features, f32[1, 2], f32[0, 1], f32[1, 0], f32[2, 3]) <name="down/norm">
  %kept = Identity(%scaled) <name="down/keep">
  %weights = f32[[[[5]], [[6]]], [[[7]], [[8]]]]
  %grown = ConvTranspose(%kept, %weights) <name="up/deconv">
  %copied = Identity(%grown) <name="up/copy">
  %joined = Concat(%copied, %image, axis=1) <name="join">
  Softmax(%joined) <name="head">
}
"""
PIPELINE = "FuseBatchNormWithConv,default"

# Each gesture, and the start of the caption after it.
GESTURES = [
    ("s", "#2 "),
    ("s", "#3 "),
    ("S", "#2 "),
    ("N", "#1 "),
    ("n", "#2 "),
    ("Home", "The model as loaded"),
    ("S", "The model as loaded"),
    ("n", "#1 "),
    ("s", "#2 "),
]
# At step 2: a query, the title of its hits, and what else their page says. No two in a row have the same page.
QUERIES = [
    ("op:Con", "3 nodes", "Conv ", "ConvTranspose ", "Concat "),
    ("op:conv", "1 node", "Conv "),
    ('op: Soft %"head"', "1 node", "Softmax "),
    ("op:Batch", "1 removed node", "removed by #1"),
    ("op:Identity", "1 node, 1 removed node", "removed by #2"),
    ("GROWN", "1 node", "ConvTranspose "),
    ("weights", "1 node"),
    ("op:", "No hits"),
    ("/^(head|join)$/", "2 nodes", "Softmax ", "Concat "),
    ("up/ op:conv", "No hits"),
    ("/^up\\/d\\w+/", "1 node", "ConvTranspose "),
    ("rule:affine", "1 node, 1 rewrite", "#1"),
    ("idx:0", "1 node"),
    ("affine", "1 rewrite", "#1"),
    ("is:peak", "1 node"),
    ("is:added", "No hits"),
    ("is:odd", "", "is:odd is not a search term"),
]
# The report says that it cannot answer these.
BEYOND_A_REPORT = [
    ("bytes>200", "2 nodes"),
    ("Concat>Softmax", "1 node"),
    ("down bytes>1M", "No hits"),
    ("/\\Ahead/", "1 node"),
    ("/[[:upper:]]oft|(jo)+in/", "2 nodes"),
]


class App:
    def __init__(self, user):
        self._user = user
        user.session.open(Opening(parse(MODEL), PIPELINE))
        user.wait()

    def press(self, key):
        self._user.window.graph.canvas.setFocus()
        self._user.key(Qt.Key.Key_Home if key == "Home" else key)

    def search(self, query):
        box = self._user.window.tools.search
        box.setFocus()
        box.selectAll()
        self._user.qtbot.keyClicks(box, query)
        self._user.wait()

    def enter(self):
        self._user.key(Qt.Key.Key_Return)

    def open_tab(self, title):
        self._user.click_tab(self._user.window.inspector.tabs, title)

    def read(self):
        return self._user.caption, self._user.window.inspector.page.toPlainText()


class InBrowser:
    def __init__(self, page):
        self._screen = Screen(page)
        self._screen.shows(1)
        self.press = self._screen.press

    def search(self, query):
        self._screen.page.evaluate(
            "() => { const box = document.querySelector('.pl-search'); box.focus(); box.select() }"
        )
        self._screen.page.keyboard.insert_text(query)

    def enter(self):
        self._screen.page.keyboard.press("Enter")

    def open_tab(self, title):
        self._screen.inspector.get_by_role("tab", name=title, exact=True).click()

    def read(self):
        texts = "parts => parts.map(part => document.querySelector(part).innerText)"
        return self._screen.page.evaluate(texts, [".pl-caption", ".pl-inspector .pl-page"])


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def app(user):
    return App(user)


@pytest.fixture
def widget(browser):
    with hosted(browser, Debugger(parse(MODEL), PIPELINE).wait()) as page:
        yield InBrowser(page)


@pytest.fixture
def report(browser, tmp_path):
    write_report(engine.run(parse(MODEL), PIPELINE), tmp_path / "report.html")
    with watched_page(browser) as page:
        page.goto((tmp_path / "report.html").as_uri())
        yield InBrowser(page)


def comes_to_show(front_end, caption="", title="", *words):
    seen = []

    def is_shown():
        said, page = seen[:] = front_end.read()
        first, text = page.partition("\n")[0], " ".join(page.split())
        return said.startswith(caption) and title in ("", first) and all(word in text for word in words)

    try:
        eventually(is_shown)
    except AssertionError:
        pytest.fail(f"expected {(caption, title, *words)}, found {seen}")


def answers(front_end, query, *page):
    """The page must change, so that the answer to the query before cannot pass for this one's."""
    _, before = front_end.read()
    front_end.search(query)
    eventually(lambda: front_end.read()[1] != before)
    comes_to_show(front_end, "", *page)


@pytest.mark.parametrize("name", ["app", "widget", "report"])
def test_gestures_and_queries(request, name):
    front_end = request.getfixturevalue(name)
    for key, caption in GESTURES:
        front_end.press(key)
        comes_to_show(front_end, caption)
    for query, *page in QUERIES:
        answers(front_end, query, *page)
    for query, title in BEYOND_A_REPORT:
        answers(front_end, query, *(("Not searched", "report") if name == "report" else (title,)))

    answers(front_end, "op:Batch", "1 removed node")
    front_end.enter()
    comes_to_show(front_end, "#1 ")
    front_end.open_tab("Node")
    comes_to_show(front_end, "#1 ", "BatchNormalization", "down/norm (before this step)")
    answers(front_end, "is:changed", "1 node", "Conv ")
    answers(front_end, "op:ConvT", "1 node")
    front_end.enter()
    front_end.open_tab("Node")
    comes_to_show(front_end, "", "ConvTranspose", "up/deconv")
    front_end.press("m")
    comes_to_show(front_end, "", "", "live")


@pytest.mark.parametrize("name", ["app", "widget"])
def test_editing_by_mouse(request, browser, name):
    """Each kind of field, a refusal in place, and the offer of like places. test_forms.py has every edit."""
    text = """fn main(%x: f32[1, 4]) {
      %b = LeakyRelu(LeakyRelu(%x, alpha=0.1) <name="first">, alpha=0.1)
      (%b, Sin(%x))
    }"""
    with ExitStack() as stack:
        if name == "app":
            hand = AppHand(request.getfixturevalue("user").open(parse(text), "none"))
        else:
            debugger = Debugger(parse(text), "none").wait()
            hand = BrowserHand(stack.enter_context(hosted(browser, debugger)), debugger)
        hand.choose("x", "Change the input's type…")
        assert "is f32[1, 4] already" in hand.refused() and not len(hand.session.run)
        hand.apply(to="f16")
        hand.choose("first", "Change attributes…")
        assert "must be a number" in hand.refused(alpha="steep")
        hand.apply(alpha="0.25")
        hand.follow("Apply to all 2 like places")
        hand.choose(None, "Reorder or drop outputs…")
        hand.move_up("output_1")
        hand.apply()
        run = hand.session.run
        assert [step.record.name for step in run] == ["SetInputType", "Everywhere", "SelectOutputs"]
        assert [ref.op.alpha for ref in run.result if ref.op.name == "LeakyRelu"] == [0.25, 0.25]
        assert [each.name for each in run.result.info.outputs] == ["output_1", "b"]
        hand.follow("Undo")
        assert len(hand.session.run) == 2
