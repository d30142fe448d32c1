"""The widgets from Python, with a stand-in for the browser."""

import base64
import gc
import json
import re
import threading
import time
import weakref
from pathlib import Path

import ipywidgets
import onnx
import pytest

from passlens import engine
from passlens.engine import PasslensError
from passlens.engine.debug.sources import samples
from passlens.engine.formats.text import parse
from passlens.widgets import Debugger, GraphView, MemoryChart
from support.stand_in import Browser

THRESHOLDS = gc.get_threshold()
CONVNET = samples()["convnet"].path
RULE = """
from passlens.engine.rewrite import ROUNDING, const, op, require, rule

@rule(op.Mul(op.Relu("x"), const("gain")), fidelity=ROUNDING)
def gain_first(b, x, gain):
    require({}, "the gain is not negative")
    return b.Relu(b.Mul(x, gain))
"""
RIGHT, WRONG = RULE.format("(gain.array >= 0).all()"), RULE.format("True")


@pytest.fixture(autouse=True)
def no_thread_is_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = set(threading.enumerate())
    yield
    ipywidgets.Widget.close_all()
    assert set(threading.enumerate()) <= before and gc.isenabled()


@pytest.mark.parametrize("source", [str, onnx.load, engine.load, engine.run])
def test_it_opens_any_model_or_run_at_the_first_rewrite(source):
    debugger = Debugger(source(CONVNET))
    assert debugger.step == 1
    assert len(debugger.run) == debugger.steps == len(engine.run(CONVNET))


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda: Debugger("absent.onnx"), "absent.onnx"),
        (lambda: Debugger(CONVNET, "FoldConstnat"), "did you mean"),
        (lambda: Debugger(engine.run(CONVNET), "none"), "has its pipeline"),
        (lambda: Debugger(CONVNET, step=999), "no step 999"),
        (lambda: Debugger(CONVNET, selection=["stem/rel"]), "did you mean stem/relu"),
        (lambda: Debugger(CONVNET, selection="stem/rel"), "no node called stem/rel;"),
        (lambda: Debugger(CONVNET).do("dance"), "no command called dance"),
        (lambda: Debugger(CONVNET).do("verfy"), "did you mean verify"),
        (lambda: Debugger(CONVNET).do("export_model", "absent/out.onnx"), "cannot write"),
        (lambda: Debugger(CONVNET).do("export_picture", "out.png"), "only the browser"),
    ],
)
def test_bad_input_is_an_error_of_the_cell(act, cause):
    with pytest.raises(PasslensError, match=cause):
        act()


def test_traits_drive_the_view_and_follow_it():
    debugger, slider, seen = Debugger(CONVNET), ipywidgets.IntSlider(), []
    browser = Browser(debugger)
    ipywidgets.link((debugger, "step"), (slider, "value"))
    debugger.observe(lambda change: seen.append(change.new), "step")
    slider.value = 3
    assert browser.parts["view"]["caption"].startswith("#3 ")
    browser.send(["do", "next_rewrite", ""])
    debugger.step = -1
    assert seen == [3, 4, debugger.steps] and slider.value == debugger.steps


def test_the_selection_follows_a_node_into_the_one_that_absorbs_it():
    debugger = Debugger(CONVNET, "FuseBatchNormWithConv", step=0, selection=["stem/bn"])
    assert [node.op.name for node in debugger.nodes] == ["BatchNormalization"]
    debugger.step = 3
    assert debugger.selection == ("stem/conv",)


def test_panels_of_one_run_share_its_step_and_outlive_each_other():
    graph = GraphView(CONVNET)
    chart = MemoryChart(graph)
    chart.step = 4
    assert graph.step == 4
    graph.close()
    chart.do("previous_rewrite")
    assert chart.step == 3


def test_redefining_a_rule_runs_again_from_the_fork():
    cell = {}
    exec(WRONG, cell)
    debugger = Debugger(engine.load("example:wrong_rewrite"), "FuseBatchNormWithConv", step=-1)
    fork, browser = debugger.step, Browser(debugger)
    debugger.preview(cell["gain_first"])
    assert "4 matches" in browser.parts["inspector"]["html"] and len(debugger.run) == fork
    debugger.apply(cell["gain_first"])
    assert "differs" in browser.parts["notice"]["text"] and len(debugger.run) == fork + 4
    exec(RIGHT, cell)
    assert len(debugger.run) == fork + 3
    debugger.apply(cell["gain_first"])  # as when the cell that defines it also applies it
    assert len(debugger.run) == fork + 3
    assert debugger.run.verify().holds


def test_only_what_is_visible_and_new_is_sent():
    body = "".join(f"%x{n + 1} = Tanh(%x{n})\n" for n in range(1500))
    browser = Browser(Debugger(parse(f"fn main(%x0: f32[4]) {{ {body} %x1500 }}"), "none"))
    assert len(json.dumps(browser.parts)) < 20_000
    browser.send(["drag", "canvas", 0, 0, 0, -300])
    assert list(browser.news) == ["canvas"]
    text = browser.send(["do", "view_text", ""], ["scroll", 700, 60, 100])["text"]
    assert text["total"] > 1500 and len(text["lines"]) == 60
    assert "Tanh(%x699)" in "".join(run["text"] for run in text["lines"][0])


def test_a_file_is_asked_for_and_not_replaced_unasked():
    browser = Browser(Debugger(CONVNET))
    assert browser.send(["do", "export_model", ""])["dialog"]["field"] == "convnet.step1.onnx"
    Path("out.onnx").write_text("precious")
    (replace,) = browser.send(["do", "export_model", "out.onnx"])["dialog"]["actions"]
    assert Path("out.onnx").read_text() == "precious"
    browser.send(["do", replace["command"], replace["argument"]])
    assert engine.load("out.onnx").call_count == 22


def test_sizes_can_be_bound_and_a_bad_answer_is_a_notice():
    debugger = Debugger("example:transformer")
    browser = Browser(debugger)
    assert browser.send(["do", "bind_sizes", "batch"])["notice"]["level"] == "bad"
    browser.send(["do", "bind_sizes", "batch=7"])
    assert debugger.run.start.inputs[0].type.shape[0] == 7


def test_new_rule_gives_source_that_matches_the_selection():
    debugger, cell = Debugger(CONVNET, "none", selection=["stem/bn", "stem/relu"]), {}
    browser = Browser(debugger)
    exec(browser.send(["do", "new_rule", ""])["dialog"]["code"], cell)
    debugger.preview(cell["rewrite_batchnormalization_relu"])
    assert "3 matches" in browser.parts["inspector"]["html"]


def test_the_examples_of_the_manual_run(capsys):
    page = (Path(__file__).parents[2] / "docs/notebook.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out == "at step 3\n"


def test_a_culprits_reproducer_can_be_exported_and_still_fails(passlens):
    debugger = Debugger("example:wrong_rewrite")
    browser = Browser(debugger)
    debugger.do("find_culprit")
    debugger.wait()
    folder = browser.send(["do", "export_repro", ""])["dialog"]["field"]
    browser.send(["do", "export_repro", folder])
    debugger.wait()
    before, after = sorted(Path(folder).glob("*.onnx"), reverse=True)
    assert passlens("diff", before, after, "--verify", "--inputs", *Path(folder).glob("*.npz")).exit_code == 1


def test_a_png_is_asked_of_the_browser_and_a_path_may_start_at_home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    browser = Browser(Debugger(CONVNET))
    path = browser.send(["do", "export_picture", "~/out.png"])["save_png"]
    browser.send(["captured", path, base64.b64encode(b"pixels").decode()])
    assert Path("out.png").read_bytes() == b"pixels"
    assert "Text view" in browser.send(["do", "view_text", ""], ["do", "export_picture", "text.png"])["notice"]["text"]


def test_closing_during_work_frees_the_model_though_the_widget_is_held():
    debugger = Debugger(CONVNET)
    browser, run = Browser(debugger), weakref.ref(debugger.run)
    browser.send_only(["do", "verify", ""])
    debugger.close()
    assert run() is None and repr(debugger) == "<Debugger, closed>"
    with pytest.raises(PasslensError, match="closed"):
        debugger.do("next_rewrite")


def test_an_observer_may_close_the_widget():
    debugger = Debugger(CONVNET).wait()
    debugger.observe(lambda _: debugger.close(), "step")
    Browser(debugger).send_only(["do", "next_rewrite", ""])
    assert debugger.comm is None and debugger.step == 2


def test_a_view_that_is_gone_is_sent_nothing():
    browser = Browser(debugger := Debugger(CONVNET))
    debugger._handle_custom_msg({"view": "one", "gone": True}, [])
    debugger.step = 3
    assert browser.parts["tools"]["step"] == 1


def test_a_model_that_is_deleted_or_replaced_stays_as_it_was_opened():
    engine.save(engine.load("example:transformer"), "model.onnx")
    browser = Browser(debugger := Debugger("model.onnx"))
    Path("model.onnx").unlink()
    assert browser.send(["do", "verify", ""])["notice"]["level"] == "good"
    run = debugger.run
    engine.save(engine.load(CONVNET), "model.onnx")
    assert "model.onnx" in browser.send(["do", "bind_sizes", "batch=3"])["notice"]["text"]
    assert debugger.run is run


def test_the_garbage_collector_is_left_as_it_was_found():
    first, second = Debugger(CONVNET), Debugger(CONVNET)
    first.step = second.step = 5
    first.close()
    with second.wait()._link.lock:
        assert gc.get_threshold() == THRESHOLDS


def test_memory_stays_level_over_many_steps():
    browser = Browser(debugger := Debugger(CONVNET))

    def objects_after(rounds):
        for _ in range(rounds):
            browser.send(*[["do", "next_rewrite", ""]] * 5)
            browser.send(*[["do", "previous_rewrite", ""]] * 5)
        with debugger._link.turn():
            gc.collect()
            return len(gc.get_objects())

    settled = objects_after(3)
    assert objects_after(20) - settled < 100


@pytest.mark.parametrize("factor", [0.3333333, 2.34567])
def test_the_browser_paints_at_the_very_zoom_that_clicks_are_taken_at(factor):
    browser = Browser(debugger := Debugger(CONVNET))
    layers = browser.send(["zoom", "canvas", 100, 100, factor])["canvas"]["layers"]
    assert layers[0]["zoom"] == debugger._link.session.canvas.camera.zoom


def test_a_link_holds_when_the_widgets_own_thread_wakes_during_a_slow_observer():
    debugger, slider = Debugger(CONVNET).wait(), ipywidgets.IntSlider()
    browser = Browser(debugger)
    ipywidgets.link((debugger, "step"), (slider, "value"))

    def slow(change):
        if change.new == 2:
            with debugger._link.lock:  # as when a job ends on another step
                debugger._link.session.playhead.seek(5)
            time.sleep(0.6)

    slider.observe(slow, "value")
    browser.do("next_rewrite")
    assert debugger.step == slider.value == 5


@pytest.mark.parametrize("typed", ["", "x", "-1", "8", "1.5", "9" * 5000], ids=len)
def test_go_to_step_refuses_what_is_no_step(typed):
    with pytest.raises(PasslensError, match="give a number from 0 to 7"):
        Debugger(CONVNET).wait().do("go_to_step", typed)


@pytest.mark.parametrize("pin", [False, True])
@pytest.mark.parametrize("mode", ["split", "overlay"])
def test_the_whole_graph_and_the_rewrites_each_keep_their_zoom(mode, pin):
    browser = Browser(Debugger(CONVNET).wait())

    def zoom_after(*commands):
        return [browser.do(each) for each in commands][-1]["canvas"]["layers"][0]["zoom"]

    fitted = zoom_after("view_graph", "fit", *["pin"] * pin)
    assert fitted < 0.2 and zoom_after(f"view_{mode}", "next_rewrite") > 0.5
    closer = zoom_after("zoom_in")
    assert zoom_after("view_graph") == fitted and zoom_after(f"view_{mode}") == closer
