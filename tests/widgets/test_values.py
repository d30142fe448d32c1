"""The Values tab in a real notebook and in a report."""

import numpy as np
import onnx
from playwright.sync_api import expect

from passlens import engine
from support.browser import Screen, watched_page


def test_a_planted_nan_is_found_in_a_notebook(lab, browser, tmp_path):
    model = engine.to_onnx("example:convnet")
    weight = next(each for each in model.graph.initializer if each.name == "block1/a/conv.1")
    planted = onnx.numpy_helper.to_array(weight).copy()
    planted[5, 2, 1, 0] = np.nan
    weight.CopyFrom(onnx.numpy_helper.from_array(planted, weight.name))
    onnx.save(model, path := tmp_path / "planted.onnx")
    with watched_page(browser) as page:
        lab.open(page, "values.ipynb", f"from passlens.widgets import Debugger\nDebugger({str(path)!r})")
        lab.run(page, 0)
        screen = Screen(page)
        screen.shows(1)
        screen.press("!")
        expect(screen.inspector).to_contain_text("[5, 2, 1, 0] is NaN")
        screen.inspector.get_by_role("link", name="W", exact=True).first.click()
        screen.inspector.get_by_role("img", name="Heat map at [2, 2, 1, 0]").click()
        expect(screen.inspector).to_contain_text(str(planted[2, 2, 1, 0]))
        assert screen.inspector.locator(".pl-page").evaluate("page => page.scrollTop") > 0  # it kept its place
        screen.button("Copy").click()
        expect(screen.root.get_by_role("dialog")).to_contain_text(f"{planted[0, 0, 1, 0]!s}\t{planted[0, 1, 1, 0]!s}")


def test_a_report_says_what_a_step_did_to_a_weight(page, passlens, tmp_path):
    assert passlens("show", "example:convnet", "-p", "default", "--step", "3", "-o", "report.html").exit_code == 0
    page.goto((tmp_path / "report.html").as_uri())
    screen = Screen(page)
    screen.shows(3)
    screen.inspector.get_by_role("tab", name="Values").click()
    expect(screen.inspector).to_contain_text("216 of 216 elements differ")
    assert screen.inspector.get_by_role("img", name="Histogram").evaluate("image => image.decode().then(() => true)")
