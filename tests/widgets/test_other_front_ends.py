"""The widget in Notebook 7 and in Firefox."""

import os
import shutil

import onnx
import pytest
from playwright.sync_api import expect
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from support.browser import KERNEL_IS_IDLE, NOTE_TEXTS, Screen, eventually, watched_page
from support.flatbuffer_models import Model, w, x
from support.oracle import assert_same, runtime_outputs

OPENING = "from passlens.widgets import Debugger\nDebugger({!r})"
#: Notebook 7's own script throws this as it loads its settings.
NOTEBOOKS_OWN_ERROR = "(reading 'schema')"


def test_notebook_7_steps_saves_and_exports_a_tflite_model(lab, browser):
    model = Model()
    convolved = model.op("CONV_2D", [x(1, 6, 6, 2), w(4, 3, 3, 2), w(4)], kind="Conv2D", strideW=1, strideH=1)
    scaled = model.op("MUL", [convolved, w(4, seed=2)], kind="Mul")
    model.op("RELU", [model.op("ADD", [scaled, w(4, seed=3)], kind="Add")])
    (lab.folder / "in.tflite").write_bytes(model.to_bytes())
    lab.write("seven.ipynb", OPENING.format("in.tflite"))
    with watched_page(browser, excused=[NOTEBOOKS_OWN_ERROR]) as page:
        lab.visit(page, lab.address_in_notebook_7("seven.ipynb"))
        lab.run(page, 0)
        screen = Screen(page)
        screen.shows(1)
        screen.press("s")
        screen.shows(2)
        screen.painted("After")
        screen.press("Control+s")
        eventually(lambda: lab.saved_pictures("seven.ipynb", 2))
        screen.choose("export final", "out.onnx")
        expect(screen.notice).to_contain_text("Wrote")
    exported = onnx.load(lab.folder / "out.onnx")
    assert "Mul" not in {node.op_type for node in exported.graph.node}
    assert_same(runtime_outputs(exported, model.feed), model.litert())


@pytest.fixture
def firefox():
    """Playwright drives only its own build of Firefox, so this one is driven by Selenium."""
    browser, driver = shutil.which("firefox"), shutil.which("geckodriver")
    if not (browser and driver):
        assert not os.environ.get("PASSLENS_TEST_FIREFOX"), "firefox or geckodriver is not on PATH"
        pytest.skip("it needs firefox and geckodriver on PATH; conda-forge has both")
    options = webdriver.FirefoxOptions()
    options.binary_location = browser
    for argument in ("--headless", "--width=1366", "--height=1000"):
        options.add_argument(argument)
    options.set_preference("network.dns.disabled", True)  # so that it can reach only loopback
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as firefox:
        yield firefox


def test_firefox_paints_steps_and_saves(firefox, lab):
    def shows(step):
        return eventually(lambda: firefox.find_elements(By.CSS_SELECTOR, f'.passlens[data-drawn="{step}"]'))[0]

    lab.write("fox.ipynb", OPENING.format("example:convnet"))
    firefox.get(lab.address_of("fox.ipynb"))
    eventually(lambda: firefox.execute_script(f"return {KERNEL_IS_IDLE}"))
    eventually(lambda: not firefox.find_elements(By.ID, "jupyterlab-splash"))
    firefox.execute_script(f"{NOTE_TEXTS}; jupyterapp.shell.collapseLeft()")
    firefox.find_element(By.CSS_SELECTOR, ".jp-Cell .cm-content").send_keys(Keys.CONTROL, Keys.ENTER)
    root = shows(1)
    root.send_keys("s")
    shows(2)
    root.find_element(By.CSS_SELECTOR, "[role=tree]").send_keys(Keys.DOWN, Keys.DOWN, Keys.ENTER)  # past an idle pass
    shows(3)
    root.send_keys(Keys.DOWN)
    eventually(lambda: "History" in root.text)
    texts = firefox.execute_script("return document.querySelector('canvas.pl-canvas').texts")
    assert any("After" in each["text"] for each in texts)
    root.send_keys(Keys.CONTROL, "s")
    eventually(lambda: lab.saved_pictures("fox.ipynb", 3))
