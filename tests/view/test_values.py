"""The Values and Model tabs, as a user reads and clicks them."""

import base64
import html
import re
import threading
import tracemalloc
import zlib
from urllib.parse import unquote

import numpy as np
import onnx
import pytest

from passlens.engine.debug.values import reading
from passlens.engine.view.events import Request
from passlens.engine.view.pages.page import followed, to_html
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.theme import LIGHT
from support import flatbuffer_models as flat

WEIGHT = np.arange(60, dtype="f").reshape(6, 10) / 8


def model_of(body, signature="(float[2, 6] x) => (float[2, 10] y)", **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> g {signature} {{ {body} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def saved(path, model):
    onnx.save(model, path)
    return str(path)


def html_of(session):
    return to_html(session.inspector.page, LIGHT)


def text_of(session):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", html_of(session))).split())


def click(session, label, number=0):
    links = re.findall(r'<a href="([^"]*)"[^>]*>([^<]*)</a>', html_of(session))
    session.do(*followed([address for address, text in links if html.unescape(text).strip() == label][number]))
    session.wait()


def select(session, name):
    session.play(f"select {Pick(AFTER, reading.find_values(session.moment.after.module, [name])[name])}")


def test_a_planted_nan_is_found_and_read(opened):
    planted = WEIGHT.copy()
    planted[4, 7] = np.nan
    session = opened(model_of("a = Abs(x) m = MatMul(a, w) y = Relu(m)", w=planted)).play("find_nan")
    assert "MatMul m, at [0, 7]" in session.notice.text
    assert "B [4, 7] is NaN" in text_of(session)
    click(session, "B", -1)
    assert "element [4, 7] value NaN" in text_of(session)
    click(session, "5.75")
    assert "element [4, 6] value 5.75" in text_of(session)


def test_the_operand_that_caused_a_nan_is_shown_at_its_turn_of_a_loop(opened, tmp_path):
    body = """y = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] r) {
        d = Identity(c) r = Log(v)}>"""
    np.savez(tmp_path / "feed.npz", x=np.array([1e6, 2], "f"))
    session = opened(model_of(body, "(float[2] x) => (float[2] y)", n=np.array(5)), "none")
    session.play(f"load_inputs {tmp_path / 'feed.npz'}", "find_nan")
    assert re.search(r"turn ◀ ▶ 3 .* input \[1\] is -0.3665", text_of(session))
    click(session, "◀")
    assert "turn ◀ ▶ 2" in text_of(session) and "value -0.3665" in text_of(session)


def test_a_fused_result_is_compared_with_the_value_that_it_replaces(opened, tmp_path):
    session = opened("example:convnet").play("search rule:fold_affine_into", "next_hit", "search", "deselect", "values")
    change = session.values.state.readings.facet("difference", True).statistics
    assert max(-change.least, change.greatest) < 1e-4  # the Conv alone gave quite other numbers
    click(session, "W")
    click(session, "Go to the worst")
    sides = {}
    for side in ("Before", "Difference", "After"):
        click(session, side)
        session.play(f"save_value {tmp_path / side}.npy")
        sides[side] = np.load(tmp_path / f"{side}.npy")
    np.testing.assert_array_equal(sides["Difference"], sides["After"].astype("d") - sides["Before"])
    worst = np.unravel_index(np.abs(sides["Difference"]).argmax(), sides["After"].shape)
    assert f"element {list(map(int, worst))} before {sides['Before'][worst]!s}" in text_of(session)


def test_a_watch_follows_its_node_through_steps_and_a_rerun(opened):
    session = opened("example:convnet", step=0).play("search op:Conv", "next_hit", "search", "values")
    click(session, "W")
    session.play("watch_value", "deselect")
    first = session.values.state.watched[0].statistics
    changes = []
    for _ in range(session.length):
        changes.append(session.play("next_rewrite").values.state.watched[0].change)
    (step,) = [number for number, change in enumerate(changes, 1) if change]
    assert session.values.state.watched[0].statistics != first
    assert session.play(f"skip {step}", "last").values.state.watched[0].statistics == first
    click(session, "×")
    assert "Watched" not in text_of(session)


def test_a_quantised_weight_shows_stored_and_real_values(opened):
    stored, scales = np.arange(60, dtype=np.int8).reshape(6, 10), np.arange(1, 11, dtype="f") / 2
    session = opened(model_of("d = DequantizeLinear(w, s) y = MatMul(x, d)", w=stored, s=scales), "none")
    select(session, "d")
    click(session, "x")
    session.play("go_to_element 2, -7")
    assert "value 46.0 stored 23 scale 2 , zero point 0 of channel 3 on axis 1" in text_of(session)
    click(session, "Stored")
    copied = []
    session.requested.connect(lambda request, text: copied.append((request, text)))
    session.play("copy_value")
    assert copied == [(Request.COPY, "\n".join("\t".join(map(str, row)) for row in stored))]
    assert "no element [6, 0]" in session.play("go_to_element 6 0").notice.text


def test_comparing_two_files_names_the_elements_that_differ(opened, tmp_path, passlens):
    edited = WEIGHT.copy()
    edited[1, 2], edited[5, 0] = 0, 9
    first, second = (
        saved(tmp_path / f"{n}.onnx", model_of("y = MatMul(x, w)", w=w)) for n, w in enumerate((WEIGHT, edited))
    )
    assert (
        "w: 2 of 60 elements differ\n  [1, 2] 1.5 → 0.0\n  [5, 0] 6.25 → 9.0" in passlens("diff", first, second).stdout
    )
    session = opened(first, "none").play(f"compare {second}", "tab rewrite")
    click(session, "B: 2 of 60 elements differ")
    click(session, "Difference")
    assert "element [5, 0] before 6.25 after 9.0 difference 2.75" in text_of(session)


def test_exec_writes_inner_values_of_any_step(tmp_path, passlens):
    model, feed = saved(tmp_path / "m.onnx", model_of("m = MatMul(x, w) y = Log(m)", w=WEIGHT)), -np.ones((2, 6), "f")
    np.savez(tmp_path / "in.npz", x=feed)
    given = "--inputs", str(tmp_path / "in.npz"), "--outputs", str(tmp_path / "out.npz")
    said = passlens("exec", model, "--value", "m", "--value", "w", "--step", "0", "--find-nan", *given).stdout
    assert "Log y gives a NaN at [0, 0]" in said
    with np.load(tmp_path / "out.npz") as written:
        assert (written["m"] == feed @ WEIGHT).all() and (written["w"] == WEIGHT).all()


def test_nothing_runs_while_the_tab_is_hidden_and_a_run_can_be_cancelled(opened, monkeypatch):
    runs, may_go_on, run_for = [], threading.Event(), reading.run_for
    monkeypatch.setattr(reading, "run_for", lambda *given: (runs.append(1), may_go_on.wait(20), run_for(*given)))
    session = opened("example:convnet").play("next_rewrite", "search op:Conv", "next_hit", "search")
    assert not runs
    session.do("values")
    session.do("stop")
    may_go_on.set()
    session.wait()
    assert "Computing values was cancelled" in text_of(session)
    click(session, "Try again")
    assert "range" in text_of(session)


def test_a_large_tensor_is_never_copied_and_a_lone_nan_shows_in_its_heat_map(opened):
    large = np.ones((2500, 4000), "f")
    large[1234, 3001] = np.nan
    session = opened(model_of("y = MatMul(x, w)", "(float[1, 2500] x) => (float[1, 4000] y)", w=large), "none")
    session.play("tab model")
    tracemalloc.start()
    click(session, "w")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes * 0.8 and "element [1234, 3001] value NaN" in text_of(session)
    tiles = re.findall(r'href="([^"]*)"><img src="data:image/png;base64,([^"]*)"', html_of(session))
    red = bytes.fromhex(LIGHT("removed")[1:])
    marked = [address for address, png in tiles if red in zlib.decompress(base64.b64decode(png)[41:-16])]
    places = np.array([re.findall(r"\d+", unquote(address)) for address in marked], int)
    assert marked and (abs(places - (1234, 3001)) <= 300).all()  # a click there leads near it


@pytest.mark.parametrize(
    "array",
    [
        np.array(1.5, "f"),
        np.zeros((0, 3), "f"),
        np.full((3, 3), np.nan, "e"),
        np.array([[True, False]] * 2),
        np.array([["<b>a</b>", "b"]] * 2, object),
        np.array([-1.7e308, 0, 1.7e308]),
        np.array([[2**63 - 1, -(2**63)]] * 2),
        np.ones((2, 2), np.complex64),
        np.arange(600, dtype=np.uint8).reshape(1, 10, 20, 3),
        np.arange(4000, dtype="f").reshape(2, 2000),
        np.arange(4000, dtype="f").reshape(2000, 2),
        np.eye(3).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_any_kind_of_tensor_is_shown_and_saved(opened, tmp_path, array):
    session = opened(model_of("y = Shape(w)", "() => (int64[?] y)", w=array), "none")
    select(session, "y")
    click(session, "data")
    assert session.inspector.page.title.startswith("data of Shape") and "<b>" not in html_of(session)
    session.play("show_picture 0", f"save_value {tmp_path / 'w.npy'}")
    written = np.load(tmp_path / "w.npy")
    np.testing.assert_array_equal(written, array.astype(written.dtype), strict=True)


def test_the_model_tab_and_the_operators_help(opened):
    model = model_of("m = MatMul(x, w) y, where = TopK(m, k)", w=WEIGHT, k=np.array([10]))
    model.producer_name, model.producer_version = "exporter", "2.1"
    model.metadata_props.add(key="licence", value="<i>MIT</i>")
    session = opened(model, "none").play("tab model")
    for said in ("producer exporter 2.1", "opsets ai.onnx 19", "licence <i>MIT</i>", "parameters 61", "60 in 1 tensor"):
        assert said in text_of(session)
    session.play("search op:TopK", "next_hit", "search")
    assert "Values f32 2×10 Indices i64 2×10" in text_of(session)
    click(session, "Help")
    assert "Retrieve the top-K" in text_of(session)


@pytest.mark.parametrize("ending", ["tflite", "circle"])
def test_a_builtin_is_shown_in_its_own_terms_after_rewrites_too(opened, tmp_path, ending):
    model = flat.Model(circle=ending == "circle")
    options = {"padding": 1, "strideW": 2, "strideH": 1, "fusedActivationFunction": 3}
    model.op("CONV_2D", [flat.x(1, 5, 5, 2), flat.w(3, 2, 2, 2), flat.w(3)], kind="Conv2D", **options)
    model.raw.description = "a converter"
    (path := tmp_path / f"m.{ending}").write_bytes(model.to_bytes())
    session = opened(str(path)).play("last", "search op:Conv", "next_hit", "search")
    assert "CONV_2D version 1 padding VALID stride_w 2 stride_h 1 fused_activation_function RELU6" in text_of(session)
    assert "opset" not in text_of(session)
    assert "producer a converter" in text_of(session.play("tab model"))
