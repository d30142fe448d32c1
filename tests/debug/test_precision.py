"""Explaining what lower precision costs. ONNX Runtime makes the quantised models, and judges the figures."""

import math
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, quantize_dynamic

from passlens import engine
from passlens.engine.debug.verifying.feeds.inputs import Feeds
from passlens.engine.debug.verifying.losses.explaining import explain
from passlens.engine.errors import Cancelled
from support.lossy import CONVNET, MLP, by_runtime, coarsened, db_in_runtime, feeds_of, model_of

SQUARE = """fn main(%x: f32[1, 4]) {{ %h = Cast(%x, to={0})  %a = Pow(%h, {0}(2)) <name="pow">
  %b = Sqrt(%a) <name="sqrt">  Cast(%b, to=f32) }}"""
LARGE = {"x": np.array([[1, 2, 300, 4]], "f")}
# Channel 5 of the second layer's data is an outlier that its weights ignore.
IGNORING = np.random.default_rng(0).normal(size=(12, 8)).round(2) * (np.arange(12) != 5)[:, None] / 4
OUTLIER = f"""fn main(%x: f32[16, 24]) {{
  %first = MatMul(%x, random f32[24, 12]) <name="first">
  %wide = Mul(Tanh(%first), f32{[1] * 5 + [300] + [1] * 6})
  %second = MatMul(%wide, f32{IGNORING.tolist()}) <name="second">
  %third = MatMul(Tanh(%second), random f32[8, 8]) <name="third">
  %third }}"""


def judged(model, path, feeds):
    return db_in_runtime(SimpleNamespace(start=model, result=engine.load(path)), feeds, optimised=False)


def names(layers):
    return [layer.node.node.name for layer in layers]


@pytest.fixture(scope="module")
def convnet(tmp_path_factory):
    model = engine.load(engine.to_onnx(model_of(CONVNET), 13))
    feeds = feeds_of(model, 2)
    return model, feeds, by_runtime(model, tmp_path_factory.mktemp("qdq") / "qdq.onnx", feeds)


@pytest.mark.parametrize("layer", ["a", "b", "c", "d", "y"])
@pytest.mark.parametrize("is_weight", [True, False])
def test_one_coarse_scale_puts_its_layer_first(convnet, layer, is_weight):
    model, feeds, path = convnet
    node = next(node for node in onnx.load(path).graph.node if node.name == layer)
    tensor = node.input[1] if is_weight else node.output[0]
    version = coarsened(path, tensor.removesuffix("_DequantizeLinear_Output").removesuffix("_QuantizeLinear_Input"))
    found = engine.explain_precision(model, version, feeds[0])
    assert names([found.layers[0], found.culprit]) == [layer, layer]
    assert found.layers[0].worst_grid.role == ("weight" if is_weight else "result")
    assert found.layers[0].worst_grid.levels_used <= 5 and layer in found.exclude


def test_a_coarse_scale_is_named_even_if_another_layer_does_more_harm(convnet, tmp_path):
    model, feeds, path = convnet
    weights = {node.name: node.input[1] for node in onnx.load(path).graph.node if node.op_type == "Conv"}
    b, d = (weights[name].removesuffix("_DequantizeLinear_Output") for name in "bd")
    onnx.save(coarsened(path, d, 1000), tmp_path / "once.onnx")
    found = engine.explain_precision(model, coarsened(tmp_path / "once.onnx", b, 40), feeds[0])
    assert names(found.layers)[0] == "d" and "scale of Conv b: its weight has a grid" in found.warnings[0]


def test_excluding_brings_what_is_promised_although_neighbours_share_grids(convnet, tmp_path):
    model, feeds, path = convnet
    found = engine.explain_precision(model, path, feeds, min_db=judged(model, path, feeds) + 6)
    better = judged(model, by_runtime(model, tmp_path / "int8.onnx", feeds, nodes_to_exclude=found.exclude), feeds)
    assert better > found.db + 4 and better == pytest.approx(found.db_if_excluded, abs=3)


def test_the_dynamic_quantiser_leaves_out_a_gemm_and_a_table_of_positions(tmp_path):
    random = np.random.default_rng(0)
    weight, table = random.normal(size=(2, 16, 16)).round(2)
    weight[3, 0], table[15, 0] = 200, 300
    text = f"""fn main(%x: f32[n, 16]) {{
      %positions = Slice(i64{list(range(16))}, i64[0], Slice(Shape(%x), i64[0], i64[1]))
      %at = Gather(f32{table.tolist()}, %positions) <name="at">
      %dense = Gemm(Add(%x, %at), f32{weight.tolist()}, random f32[16], transB=1) <name="dense">
      Tanh(%dense) }}"""
    model, path = engine.to_onnx(model_of(text), 13), tmp_path / "int8.onnx"
    module, feeds = engine.load(model), [{"x": random.normal(size=(8, 16)).astype("f")}]
    quantize_dynamic(model, path)
    found = engine.explain_precision(module, path, feeds, min_db=60)
    dense = next(layer for layer in found.layers if layer.node.node.name == "dense")
    assert set(names(found.layers)) == {"at", "dense"} and found.db < 20
    assert (dense.worst_grid.role, dense.worst_grid.outliers) == ("weight", (3,))
    quantize_dynamic(engine.to_onnx(module), path, nodes_to_exclude=found.exclude)
    assert judged(module, path, feeds) > 60


def test_values_pair_without_names(convnet):
    model, feeds, path = convnet
    weight = next(node for node in onnx.load(path).graph.node if node.name == "c").input[1]
    version = coarsened(path, weight.removesuffix("_DequantizeLinear_Output"))
    inner = {name: f"v{number}" for number, node in enumerate(version.graph.node[:-1]) for name in node.output}
    version.graph.ClearField("value_info")
    for node in version.graph.node:
        node.name = ""
        node.input[:], node.output[:] = ([inner.get(name, name) for name in each] for each in (node.input, node.output))
    found = engine.explain_precision(model, version, feeds[0])
    assert names(found.layers)[0] == "c" and not found.unpaired


def test_integer_operators_are_ranked_like_their_qdq_form(convnet, tmp_path):
    model, feeds, path = convnet
    fused = by_runtime(model, tmp_path / "fused.onnx", feeds, quant_format=QuantFormat.QOperator)
    harms = [
        {
            layer.node.id: layer.db
            for layer in engine.explain_precision(model, each, feeds).layers
            if layer.node.op.sums_products
        }
        for each in (path, fused)
    ]
    assert len(harms[0]) == 5 and harms[1] == pytest.approx(harms[0], abs=1)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_the_harm_is_that_of_the_layer_alone_and_excluding_it_helps(tmp_path, is_dynamic):
    model = engine.load(engine.to_onnx(model_of(OUTLIER), 13))
    feeds = feeds_of(model, 2)

    def quantised(**options):
        path, options = tmp_path / "int8.onnx", {"op_types_to_quantize": ["MatMul"], **options}
        if is_dynamic:
            quantize_dynamic(engine.to_onnx(model), path, **options)
        return path if is_dynamic else by_runtime(model, path, feeds, **options)

    found = engine.explain_precision(model, quantised(), feeds)
    assert found.db == pytest.approx(judged(model, quantised(), feeds), abs=0.5)
    worst, last = found.layers[0], next(layer for layer in found.layers if layer.node.node.name == "third")
    assert names([worst]) == ["second"] and worst.worst_grid.outliers == (5,)
    assert worst.db == pytest.approx(judged(model, quantised(nodes_to_quantize=["second"]), feeds), abs=0.5)
    assert last.own_db > last.whole_db + 15  # it only inherits
    assert judged(model, quantised(nodes_to_exclude=list(found.exclude)), feeds) > found.db + 15
    assert names(engine.explain_precision(model, None, feeds).layers)[0] == "second"


def test_clipping_is_counted(tmp_path):
    model = model_of(MLP)
    narrow, feed = {"x": np.clip(feeds_of(model)[0]["x"], -1, 1)}, feeds_of(model)[1]
    found = engine.explain_precision(model, by_runtime(model, tmp_path / "int8.onnx", [narrow]), feed)
    grid = found.layers[0].worst_grid
    assert (grid.role, grid.clipped) == ("data", pytest.approx(np.mean(abs(feed["x"]) > 1), abs=0.01))
    assert "is clipped at" in found.layers[0].cause


def test_the_first_overflow_is_found_and_predicted():
    wide, narrow = (model_of(SQUARE.format(name)) for name in ("f32", "f16"))
    small = {"x": np.ones((1, 4), "f")}
    for found in (engine.explain_precision(wide, each, [small, small, LARGE]) for each in (narrow, None)):
        assert names([found.first_overflow, found.layers[0]]) == ["pow", "pow"]
        assert found.first_overflow.overflow.reaches == 90000 and "overflow" in str(found)
        assert {"pow", "sqrt"} <= {*found.exclude, *found.exclude_from_float16}
    assert engine.explain_precision(wide, narrow, small).first_overflow is None


def test_a_diff_sees_the_overflow_that_the_runtime_hides_and_accuses_no_rounding(tmp_path):
    for name in "f32", "f16":
        engine.save(model_of(SQUARE.format(name)), tmp_path / f"{name}.onnx")
    run = engine.compare(tmp_path / "f32.onnx", tmp_path / "f16.onnx")
    assert (finding := run.culprit(LARGE)).node.node.name == "pow" and "overflow" in str(finding)
    small = {"x": np.array([[0.3, 1.1, 2.7, 4]], "f")}
    assert run.culprit(small).node is None and run.verify(small, min_db=40).holds


@pytest.mark.parametrize("mask", ["-65504", "-inf"])
def test_a_mask_is_no_overflow(mask):
    text = """fn main(%x: f32[2, 4]) {{ %h = Cast(%x, to={0})
      Cast(Softmax(Add(Where(bool[true, true, false, true], Mul(%h, %h), {0}({1})), %h)), to=f32) }}"""
    wide, narrow = model_of(text.format("f32", "-3e38")), model_of(text.format("f16", mask))
    found = engine.explain_precision(wide, narrow, feeds_of(wide, 1))
    assert found.first_overflow is None and min(layer.db for layer in found.layers) > 40
    predicted = engine.explain_precision(wide, None, feeds_of(wide, 1))
    assert predicted.first_overflow is None and "mask" in predicted.warnings[0]


def test_a_small_budget_still_finds_the_harmful_layer():
    """Its own error is the smallest, so it is measured in a group at first."""
    lines = "".join(f"%v{n + 1} = Sin(%v{n})\n" for n in range(40))
    text = f"""fn main(%x: f32[64]) {{{{ %v0 = Cast(%x, to={{0}})\n{lines}
      %up = Add(%v40, {{0}}(100)) <name="up">  Cast(Sub(%up, {{0}}(100)), to=f32) }}}}"""
    wide, narrow = (model_of(text.format(name)) for name in ("f32", "f16"))
    found = explain(wide, narrow, Feeds(feeds_of(wide, 1), False), budget=1)
    assert names([found.culprit]) == ["up"] and not found.layers[-1].is_exact


@pytest.mark.parametrize("pipeline", ["QuantizeInt8", "QuantizeWeights(bits=4)", "ToFloat16"])
def test_the_harms_of_our_own_passes_add_up_to_the_loss(pipeline):
    model = model_of(CONVNET)
    feeds = feeds_of(model, 2)
    run = engine.run(model, pipeline, inputs=feeds)
    own = run.precision(feeds)
    assert not own.unpaired and not own.is_prediction
    # Against the model as loaded, the values whose channels were scaled must not be paired.
    for found in (own, engine.explain_precision(model, run.result, feeds)):
        assert -10 * math.log10(sum(layer.harm for layer in found.layers)) == pytest.approx(found.db, abs=5)


def test_an_integer_tflite_model_pairs_with_its_float_one(tmp_path):
    model = model_of(MLP)
    feeds = feeds_of(model, 2)
    for name, pipeline in {"float": "default", "int8": "default,QuantizeInt8"}.items():
        engine.save(engine.run(model, pipeline, inputs=feeds, target="tflite").result, tmp_path / f"{name}.tflite")
    found = engine.explain_precision(tmp_path / "float.tflite", tmp_path / "int8.tflite", feeds)
    assert (
        not found.unpaired and all(layer.db > 25 and layer.grids for layer in found.layers) and len(found.layers) >= 2
    )
    assert engine.explain_precision(tmp_path / "float.tflite", tmp_path / "int8.tflite", feeds, min_db=90).exclude


def test_verification_gives_the_accuracy_and_accuses_only_a_harmful_layer(convnet):
    model, feeds, path = convnet
    sound = engine.compare(model, path).culprit(feeds)
    assert sound.verdict.differs and sound.precision.db == pytest.approx(judged(model, path, feeds), abs=1.5)
    assert sound.node is None or sound.precision.layers[0].share > 0.5
    assert engine.compare(model, coarsened(path, "c")).culprit(feeds).node.node.name == "c"


def test_what_cannot_be_explained_is_refused_or_said(convnet):
    model, feeds, path = convnet
    with pytest.raises(engine.PasslensError, match="float model first"):
        engine.explain_precision(path, model)
    with pytest.raises(engine.PasslensError, match="quantised already"):
        engine.explain_precision(path)
    with pytest.raises(engine.PasslensError, match="no version of the first"):
        engine.explain_precision(model, model_of(MLP))
    assert "only seeded inputs" in engine.explain_precision(model, path).warnings[0]
    same = engine.explain_precision(model, model, feeds)
    assert not same.layers and "no narrower type" in same.warnings[0]

    def cancel(done, total):
        if done > total / 2:
            raise Cancelled("stop")

    with pytest.raises(Cancelled):
        engine.explain_precision(model, path, feeds, progress=cancel)
