"""The page and the chart that docs/extending.md declares turn up in every front end."""

import base64
import json
import re
import zlib
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest

from passlens import engine
from passlens.engine.view.tabs import CHARTS, PAGES
from passlens.widgets import Debugger, parts
from passlens.widgets.report import write_report
from support.viewing import texts

MANUAL = Path(__file__).parents[3] / "docs/extending.md"


@pytest.fixture(autouse=True)
def declared():
    PAGES.all(), CHARTS.all()
    with patch.dict(PAGES.declared), patch.dict(CHARTS.declared):
        exec(re.search(r"## A panel.*?```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1], {})
        yield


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
    packed = re.search(r'id="stop/1">(.*?)</script>', (tmp_path / "report.html").read_text("utf-8"))[1]
    stop = json.loads(zlib.decompress(base64.b64decode(packed)))
    assert "Outputs" in stop["pages"]["sizes"]["html"]
    assert "Nodes after each pass" in str(stop["charts"]["passes"])
