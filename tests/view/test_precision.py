"""What lower precision costs, in the app and the widget."""

import json

import numpy as np
import onnx
import pytest

from passlens import engine
from passlens.engine.view.pages.exhibits import Figure, Grid
from support.lossy import CONVNET, by_runtime, coarsened, feeds_of, model_of


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("precision"), model_of(CONVNET)
    engine.save(model, folder / "float.onnx", 13)
    feeds = feeds_of(model, 1)
    np.savez(folder / "feed.npz", **feeds[0])
    onnx.save(coarsened(by_runtime(folder / "float.onnx", folder / "int8.onnx", feeds), "c"), folder / "coarse.onnx")
    return folder


def exhibits(session, kind):
    lines = (line for section in session.inspector.page.sections for line in section.lines)
    return [span for line in lines for span in line.spans if isinstance(span, kind)]


def column(session, number):
    return [row[number].text for row in exhibits(session, Grid)[0].rows[1:]]


def click(session, action):
    return session.play(f"{action.command} {action.argument}")


def test_the_table_the_heat_and_the_values_are_linked(opened, files):
    session = opened(files / "float.onnx", "none")
    session.play(f"compare {files / 'coarse.onnx'}", f"load_inputs {files / 'feed.npz'}", "find_culprit")
    nodes = session.moment.after.module.nodes
    assert "Conv c does" in session.notice.text and column(session, 0)[0] == "c"
    assert nodes[session.selection.first.id].name == "c" and session.heat.shares[session.selection.first.id][0] == 1
    assert session.heat.shares.legend
    session.play("sort_layers own", "sort_layers own")
    assert column(session, 2) == sorted(column(session, 2), key=float, reverse=True)
    row = next(row for row in exhibits(session, Grid)[0].rows if row[0].text == "b")
    assert nodes[click(session, row[0].action).selection.first.id].name == "b"
    assert session.inspector.tab == "precision"
    copied = []
    session.requested.connect(lambda _, text: copied.append(text))
    assert "c" in json.loads(session.play("copy_exclusions") and copied[0])
    for grid in session.findings.known.precision.found.layers[0].grids:
        session.play(f"show_layer_value {grid.value_id}")
        assert "grid" in exhibits(session, Figure)[0].description
    assert any(share for share, _ in session.play("first").heat.shares.values())
    assert session.play("seeded_inputs").findings.known.precision is None


@pytest.mark.parametrize("pipeline", ["none", "QuantizeInt8"])
def test_the_heat_measures_a_lossy_run_and_predicts_for_a_float_one(opened, files, pipeline):
    session = opened(files / "float.onnx", pipeline).play(f"load_inputs {files / 'feed.npz'}", "heat_harm")
    assert session.findings.known.precision.found.is_prediction == (pipeline == "none")
    for step in (0, session.length // 2, session.length):
        nodes = session.play(f"seek {step}").moment.after.module.nodes
        assert {"a", "y"} <= {nodes[id].name for id, (_, text) in session.heat.shares.items() if text}


def test_a_cancelled_measurement_leaves_nothing_and_can_be_repeated(opened, files):
    session = opened(files / "float.onnx", "none")
    session.do("precision")
    assert session.play("stop").findings.known.precision is None
    assert "seeded" in session.play("precision").notice.text


def test_qdq_nodes_fold_into_edges_and_open_again(opened, files):
    session = opened(files / "int8.onnx", "none").play("view_graph")

    def cards():
        side = session.canvas.picture.after
        return {slot: side.card(slot) for slot in side.slots}

    assert not [card for card in cards().values() if "uantize" in card.title]
    slot, conv = next(pair for pair in cards().items() if pair[1].title == "Conv")
    assert conv.caption.startswith("u8 step") and any("i8" in row.text for row in conv.rows)
    session.play(f"toggle {slot}")
    assert {"QuantizeLinear", "DequantizeLinear"} <= {card.title for card in cards().values()}


def test_the_table_turns_its_pages_and_a_sort_returns_to_the_first(opened, tmp_path):
    lines = "".join(f'%v{n + 1} = Sin(%v{n}) <name="s{n}">\n' for n in range(13))
    for name in "f32", "f16":
        engine.save(model_of(f"fn main(%v0: {name}[64]) {{ {lines} %v13 }}"), tmp_path / f"{name}.onnx")
    session = opened(tmp_path / "f32.onnx", "none").play(f"compare {tmp_path / 'f16.onnx'}", "precision")
    assert column(session.play("sort_layers layer", "scroll_layers 10"), 0) == ["s10", "s11", "s12"]
    assert column(session.play("sort_layers layer"), 0)[:2] == ["s12", "s11"]


def test_values_are_shown_of_a_version_with_narrower_inputs(opened, tmp_path):
    for name in "f32", "f16":
        engine.save(model_of(f"fn main(%x: {name}[64]) {{ Exp(%x) }}"), tmp_path / f"{name}.onnx")
    session = opened(tmp_path / "f32.onnx", "none").play(f"compare {tmp_path / 'f16.onnx'}", "precision")
    session.play(f"show_layer_value {session.findings.known.precision.found.layers[0].result.id}")
    assert "Histogram" in exhibits(session, Figure)[0].description
