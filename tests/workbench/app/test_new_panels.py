"""The page and the chart that docs/extending.md declares turn up in every front end."""

import re
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

from passlens import engine
from passlens.engine.view.tabs import CHARTS, PAGES
from passlens.widgets import Debugger, parts
from passlens.widgets.report import write_report
from support.browser import Screen, chromium, watched_page
from support.viewing import texts

MANUAL = Path(__file__).parents[3] / "docs/extending.md"


@pytest.fixture(autouse=True)
def declared():
    PAGES.all(), CHARTS.all()
    with patch.dict(PAGES.declared._entries), patch.dict(CHARTS.declared._entries):
        exec(re.search(r"## A panel.*?```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1], {})
        yield


def test_a_name_that_is_taken_is_refused():
    def node_page(focus):
        """It would replace the built-in page."""

    with pytest.raises(engine.PasslensError, match="tab name node is already taken"):
        PAGES.tab("Mine")(node_page)


def test_in_the_app(user):
    user.press("A fusion")
    user.click_tab(user.window.inspector.tabs, "Sizes")
    user.click_tab(user.window.charts.tabs, "Passes")
    assert user.inspector.startswith("Sizes Outputs")
    assert "Nodes after each pass" in texts(user.window.charts.chart.scene)


def test_in_the_widget():
    with closing(Debugger("example:convnet")) as widget:
        widget.do("tab", "sizes")
        session = widget._link.session
        assert "Outputs" in parts.inspector(session)["html"]
        assert parts.chart_tabs(session)["tabs"]["passes"] == "Passes"


def test_in_the_report(tmp_path):
    write_report(engine.run("example:convnet", "SimplifyInference"), tmp_path / "report.html")
    with chromium() as browser, watched_page(browser) as page:
        page.goto((tmp_path / "report.html").as_uri())
        screen = Screen(page)
        screen.shows(1)
        for tab in ("Sizes", "Passes"):
            page.get_by_role("tab", name=tab).click()
        expect(screen.inspector).to_contain_text("Outputs")
        screen.painted("Nodes after each pass", "charts")
