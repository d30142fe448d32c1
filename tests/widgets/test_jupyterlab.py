"""Real JupyterLab in Chromium. Opening a notebook is slow, so one test goes a long way."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest
from playwright.sync_api import expect

from support.browser import MARKUP, PATIENCE, Screen, eventually, jupyter_environment, watched_page

EXAMPLES = Path(__file__).parents[2] / "examples"
AS_LOADED = 'img[alt^="The model as loaded"]'


def test_two_debuggers_in_one_notebook(lab, browser, marked_up):
    cells = (
        'from passlens.widgets import Debugger\nfirst = Debugger("example:wrong_rewrite")\nfirst',
        f"second = Debugger({str(marked_up)!r})\nsecond",
        "",
    )
    with watched_page(browser, 1300, 1600) as page:
        lab.open(page, "two.ipynb", *cells)
        for cell in (0, 1):
            lab.run(page, cell)
        first, second = Screen(page, 0), Screen(page, 1)
        first.shows(1)
        second.shows(1)
        expect(page.get_by_role("img", name=re.compile("^#1 "))).to_have_count(0)  # the saved pictures give way

        step_select_search_and_zoom(lab, page, first)
        second.shows(1)
        keys_go_to_whoever_has_the_focus(page, first)
        find_the_culprit_and_skip_it(first)
        undo_and_redo_by_key(first)
        export_a_png_and_the_reproducer(lab, first)
        markup_stays_text(second)
        edit_the_pipeline(second)
        it_fits_the_theme_and_the_width(lab, page, first)
        saved = saved_after_the_last_step(lab, page)
        a_cell_that_is_run_again_leaves_nothing_behind(lab, page)
        a_restarted_kernel_is_noticed(page, first)
    it_shows_a_picture_without_a_kernel(lab, browser, saved)


def step_select_search_and_zoom(lab, page, screen):
    screen.button("Next rewrite").click()
    screen.shows(2)
    screen.row("#3").click()
    screen.shows(3)
    screen.click_on("Mul")
    expect(screen.inspector).to_contain_text("History")
    assert lab.run(page, 2, "print(first.step, first.nodes[0].op.name); first.step = 0") == "3 Mul"
    screen.shows(0)
    screen.press("/")
    expect(screen.root.get_by_label("Search")).to_be_focused()
    page.keyboard.type("stage3/gain")
    expect(screen.inspector).to_contain_text("stage3")
    page.keyboard.press("Enter")
    was = screen.painted("stage3/gain")["zoom"]
    page.keyboard.press("Escape")
    page.keyboard.press("+")
    eventually(lambda: screen.painted("stage3/gain")["zoom"] == pytest.approx(was * 1.25, abs=0.01))


def keys_go_to_whoever_has_the_focus(page, screen):
    screen.press("a", "s")  # in the notebook, `a` adds a cell
    screen.shows(1)
    expect(page.locator(".jp-Cell")).to_have_count(3)
    page.keyboard.press("Escape")
    page.keyboard.press("s")
    page.keyboard.press("b")
    expect(page.locator(".jp-Cell")).to_have_count(4)
    screen.shows(1)


def find_the_culprit_and_skip_it(screen):
    screen.button("Verify").click()
    screen.button("Find culprit").click()
    expect(screen.inspector).to_contain_text("worst")
    screen.painted("Error of each rewrite", "charts")
    screen.notice.get_by_role("button", name="Skip").click()
    expect(screen.notice).to_contain_text(re.compile(r"Verdict without #\d+: (exact|within)"))


def undo_and_redo_by_key(screen):
    for keys, verdict in ("Control+z", "differs"), ("Control+Shift+z", "(exact|within)"), ("Control+z", "differs"):
        screen.press(keys)
        expect(screen.notice).to_contain_text(re.compile(f"Verdict: {verdict}"))


def export_a_png_and_the_reproducer(lab, screen):
    for command, name, written in ("picture", "step.png", "step.png"), ("repro", "repro", "repro/before.onnx"):
        screen.choose(f"export {command}", name)
        expect(screen.notice).to_contain_text(re.compile(f"Wrote .*{name}"))
        assert (lab.folder / written).stat().st_size
    assert (lab.folder / "step.png").read_bytes().startswith(b"\x89PNG")


def markup_stays_text(screen):
    screen.click_on("Identity")
    expect(screen.inspector).to_contain_text(f"{MARKUP}1")
    screen.root.get_by_role("tab", name="Text").click()
    expect(screen.root.get_by_label("IR text")).to_contain_text("<img src=x")
    expect(screen.row("#1")).to_contain_text("<img src=x")
    assert screen.root.locator("img").count() == 0


def edit_the_pipeline(screen):
    screen.button("Pipeline: default").click()
    for key in ("ControlOrMeta+a", "Backspace"):
        screen.root.get_by_role("textbox", name="Edit the pipeline").press(key)
    for name in ("FuseOps", "ToANormalForm"):
        screen.root.get_by_label("Filter").fill(name)
        screen.root.get_by_label("Filter").press("Enter")
    screen.button("Run from the start").click()
    expect(screen.row("ToANormalForm")).to_contain_text("rewrite")
    screen.row("ToANormalForm").drag_to(screen.row("FuseOps"), target_position={"x": 80, "y": 4})
    expect(screen.button("Pipeline: ToANormalForm,FuseOps")).to_be_visible()
    screen.root.get_by_label("Run FuseOps").click()
    expect(screen.row("FuseOps")).to_contain_text("off")


def it_fits_the_theme_and_the_width(lab, page, screen):
    lab.command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(screen.root).to_have_css("background-color", "rgb(26, 30, 35)")
    page.set_viewport_size({"width": 900, "height": 1600})
    expect(screen.row("As loaded")).to_be_hidden()
    screen.button("Passes").click()
    screen.row("As loaded").click()
    screen.shows(0)


def saved_after_the_last_step(lab, page):
    expect(page.locator(AS_LOADED)).to_be_attached()
    lab.command(page, "docmanager:save")
    return nbformat.read(lab.folder / "two.ipynb", 4)


def a_cell_that_is_run_again_leaves_nothing_behind(lab, page):
    lab.run(page, 2, "import threading; kept = []")
    for source in ["kept.append(Debugger('example:convnet'))", *["third = Debugger('example:convnet'); third"] * 3]:
        lab.run(page, 2, source)
    links = "print(sum(each.name == 'passlens link' for each in threading.enumerate()), kept[0].step)"
    assert lab.run(page, 3, links) == "4 1"


def a_restarted_kernel_is_noticed(page, screen):
    page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")
    screen.press("s")
    expect(screen.notice).to_contain_text("The kernel does not answer")


def it_shows_a_picture_without_a_kernel(lab, browser, saved):
    """The widget's model is gone, which Jupyter reports in the console, so this page is not watched."""
    saved.cells.append(nbformat.v4.new_markdown_cell("Edited elsewhere, and so no longer trusted."))
    saved.metadata = {"kernelspec": {"name": "absent", "display_name": "Absent"}}
    nbformat.write(saved, lab.folder / "sent.ipynb")
    with browser.new_page() as page:
        page.goto(lab.address_of("sent.ipynb"), timeout=PATIENCE * 1000)
        expect(page.locator(AS_LOADED)).to_be_visible()
        assert page.locator(AS_LOADED).evaluate("image => image.decode().then(() => image.naturalWidth)") > 100


@pytest.mark.parametrize(("name", "written"), [("tour", "convnet.html"), ("own_rule", "smaller.onnx")])
def test_the_example_notebooks_run(name, written, tmp_path, monkeypatch):
    for variable, folder in jupyter_environment(tmp_path).items():
        monkeypatch.setenv(variable, folder)
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300, startup_timeout=120)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("data:image/svg+xml" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert (tmp_path / written).exists()
