"""QuantizeInt8 and QuantizeWeights, judged by ONNX Runtime on feeds that they were not calibrated on."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from passlens import engine
from passlens.engine.debug.sources import calibrated_on
from passlens.engine.errors import PassError
from passlens.engine.passes.lossy import planning
from passlens.engine.passes.lossy.rounding import Moments, rounded
from support.litert import builtins_in, run_in_litert
from support.lossy import CONVNET, MLP, db_in_runtime, feeds_of, model_of


def operators(module):
    return Counter(ref.op.name for ref in module if ref.op.computes)


def kernels(module, tmp_path):
    """The operators that ONNX Runtime runs, after its own fusions."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(engine.to_onnx(module).SerializeToString(), options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


@pytest.fixture(scope="module")
def convnet():
    model = model_of(CONVNET)
    return engine.run(model, "QuantizeInt8", inputs=feeds_of(model))


@pytest.fixture(scope="module")
def spoiled():
    """The first layer reads a tensor in which one huge element a row leaves few levels for the others."""
    model = model_of(MLP)
    feeds = feeds_of(model, 16)
    random = np.random.default_rng(5)
    for feed in feeds:
        feed["x"] *= 10 ** random.uniform(-2, 2, (len(feed["x"]), 1)).astype(np.float32)
    return model, feeds


def test_a_convnet_runs_on_integer_kernels(convnet, tmp_path):
    found = kernels(convnet.result, tmp_path)
    assert (found["QLinearConv"], found["QLinearAdd"], found["Conv"], found["QuantizeLinear"]) == (4, 1, 0, 1)
    assert db_in_runtime(convnet) > 30
    assert (convnet.start.info.opset, convnet.result.info.opset) == (11, 13)
    onnx.checker.check_model(engine.to_onnx(convnet.result), full_check=True)


def test_each_layer_is_a_step_that_can_be_skipped(convnet, tmp_path):
    steps = [step for step in convnet if step.rewrite.rule == "quantise_layer"]
    assert [step.place.node for step in steps] == ["a", "b", "c", "d", "y"]
    for step in steps:
        again = convnet.skip(step.number).execute()
        (kept,) = (ref for ref in again.result if ref.node.name == step.place.node)
        assert kept.operands[1].is_const and kept.operands[1].dtype == np.float32
        assert db_in_runtime(again) > 30
        assert kernels(again.result, tmp_path)["QLinearConv"] == 3 + (
            step.place.node == "y"
        )  # the runtime keeps it too


@pytest.mark.parametrize("tile", [16, 4])
def test_graph_pack_keeps_the_result_packed_and_in_integers(convnet, tile):
    run = engine.run(convnet.result, f"graph_pack(cfactor={tile})")
    packed = [ref for ref in run.result if ref.op.name == "ConvInteger"]
    assert [(ref.rank, ref.operands[1].dtype) for ref in packed] == [(6, np.int8)] * 3
    is_of_data = [ref.operands[0].shape[0] == 1 and ref.shape[2] == 6 for ref in run.result if "Layout" in ref.op.name]
    assert sum(is_of_data) == 2  # into the region, and out of it
    assert db_in_runtime(run) > 50


def test_the_verdict_states_the_accuracy(convnet):
    feeds = feeds_of(convnet.start, seed=1)
    verdict = convnet.verify(feeds, judge="numpy")
    assert verdict.status.value == "lossy" and "no accuracy was stated" in verdict.warnings[0]
    assert float(verdict.reason.split()[-4]) == pytest.approx(db_in_runtime(convnet), abs=1)
    assert convnet.verify(feeds, judge="numpy", min_db=20).is_green
    assert convnet.verify(feeds, judge="numpy", min_db=70).differs


def test_a_wrong_rule_beside_a_lossy_pass_is_still_the_culprit():
    from passlens.engine.rewrite import op, rule

    @rule(op.Relu("x"))
    def leak(b, x):
        return b.LeakyRelu(x, alpha=0.01)

    model = model_of(MLP)
    for pipeline in [leak, "QuantizeInt8"], ["QuantizeInt8", leak]:
        finding = engine.run(model, pipeline, inputs=feeds_of(model)).culprit(feeds_of(model), judge="numpy")
        assert finding.verdict.differs and finding.step.rewrite.rule == "leak"


@pytest.mark.parametrize("name", ["QuantizeInt8(", "QuantizeWeights(bits=4, "])
@pytest.mark.parametrize("db", [35, 46, 90])
def test_a_stated_accuracy_is_kept(spoiled, name, db):
    model, feeds = spoiled
    run = engine.run(model, f"{name}min_db={db})", inputs=feeds)
    assert db_in_runtime(run, feeds, optimised=False) >= db
    assert run.verify(feeds, judge="numpy").holds


def test_why_not_gives_the_harm_of_a_layer_that_was_kept(spoiled):
    model, feeds = spoiled
    run = engine.run(model, "QuantizeInt8(min_db=90)", inputs=feeds)
    reasons = " ".join(str(each.failed) for each in run.why("first"))
    assert "among the layers that do the most harm" in reasons and "dB at the outputs" in reasons


def test_layers_that_are_measured_together_share_the_harm_by_their_errors(spoiled, monkeypatch):
    model, feeds = spoiled

    def worst_layer():
        options = planning.Survey(model, feeds, planning.Style(bits=8, computes=True)).options
        assert len(options) > 1
        return max(options, key=lambda id: options[id][0].harm)

    alone = worst_layer()
    monkeypatch.setattr(planning, "_MOST_HARM_RUNS", 1)
    assert worst_layer() == alone


def test_an_accuracy_that_other_inputs_do_not_get_is_refused():
    model = model_of(CONVNET)
    run = engine.run(model, "QuantizeInt8(min_db=25)", inputs=feeds_of(model))
    verdict = run.verify([{"x": 30 * feed["x"]} for feed in feeds_of(model)], judge="numpy")
    assert verdict.differs and "25 dB were asked for" in verdict.reason


def test_outlier_channels_move_into_the_weights():
    """Channel 0 is 300 times as large as the others, and counts for no more."""
    sizes = np.array([300] + [1] * 31, np.float32)
    weight = np.random.default_rng(0).normal(size=(32, 16)).astype(np.float32) / sizes[:, None]
    model = engine.parse(f"fn main(%x: f32[32, 32]) {{ MatMul(%x, f32{weight.tolist()}) }}")
    feeds, others = ([{"x": feed["x"] * sizes} for feed in feeds_of(model, seed=seed)] for seed in (0, 1))
    calibrated, blind = (engine.run(model, "QuantizeInt8", inputs=each) for each in (feeds, None))
    assert operators(calibrated.result)["MatMulInteger"] == 1
    assert db_in_runtime(calibrated, others) > max(30, db_in_runtime(blind, others) + 12)


def test_evening_out_channels_keeps_the_results(convnet):
    steps = [step.number for step in convnet if step.rewrite.rule == "equalise_channels"]
    assert len(steps) >= 2
    (feed,) = feeds_of(convnet.start, 1)
    expected, found = (engine.compute(convnet.module_at(step), feed).popitem()[1] for step in (0, steps[-1]))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_without_inputs_it_does_what_needs_none_and_says_so(tmp_path):
    run = engine.run(model_of(CONVNET), "QuantizeInt8")
    assert not operators(run.result)["QuantizeLinear"] and operators(run.result)["MatMulInteger"] == 1
    assert db_in_runtime(run) > 25
    assert any("no real inputs" in text and is_warning for text, is_warning in run.passes[0].remarks)
    assert any("takes real inputs" in str(each.failed) for each in run.why("a", 0))
    run.save(tmp_path / "run.plrun")
    assert engine.run(tmp_path / "run.plrun").passes[0].remarks == run.passes[0].remarks
    again = run.rerun(calibrated_on(feeds_of(run.start), run.recipe)).execute()
    assert operators(again.result)["QuantizeLinear"]


def test_a_layer_can_be_skipped_without_inputs_too():
    run = engine.run(model_of(MLP), "QuantizeInt8", skip=["quantise_layer@first"])
    assert (operators(run.result)["MatMul"], operators(run.result)["MatMulInteger"]) == (1, 1)


@pytest.mark.parametrize("name", ["QuantizeInt8", "QuantizeWeights", "ToFloat16"])
def test_default_does_not_undo_it(name):
    result = engine.run(model_of(CONVNET), f"{name},default").result
    assert all(ref.dtype.itemsize < 4 for ref in result if ref.is_const and ref.tensor.size > 100)


@pytest.mark.parametrize(
    ("text", "layers"), [(CONVNET, 5), (MLP, 2), (MLP.replace("f32[16, 48]", "f32[2, 8, 48]"), 2)], ids=range(3)
)
def test_tflite_is_in_integers_from_end_to_end(text, layers, tmp_path):
    model, path = model_of(text), tmp_path / "int8.tflite"
    engine.save(engine.run(model, "QuantizeInt8", inputs=feeds_of(model), target="tflite").result, path)
    found, (feed,) = Counter(builtins_in(path)), feeds_of(model, 1, seed=1)
    assert (found["QUANTIZE"], found["DEQUANTIZE"], found["CONV_2D"] + found["FULLY_CONNECTED"]) == (1, 1, layers)
    (want,), (got,) = engine.compute(model, feed).values(), run_in_litert(path, feed).values()
    assert np.square(got - want).sum() < 1e-3 * np.square(want).sum()


def test_a_tflite_model_with_float16_weights_is_quantised_too(tmp_path):
    model, half, whole = model_of(CONVNET), tmp_path / "half.tflite", tmp_path / "int8.tflite"
    engine.save(engine.run(model, "ToFloat16", target="tflite").result, half)
    assert builtins_in(half).count("DEQUANTIZE") == 5
    run = engine.run(half, "QuantizeInt8", inputs=feeds_of(model), target="tflite")
    engine.save(run.result, whole)
    assert [builtins_in(whole).count(name) for name in ("QUANTIZE", "DEQUANTIZE", "CONV_2D")] == [1, 1, 4]
    assert run.verify(feeds_of(model, seed=1), exported=whole, min_db=30).holds


def test_a_result_survives_text_a_saved_run_and_a_second_turn(convnet, tmp_path):
    (feed,) = feeds_of(convnet.start, 1)
    convnet.save(tmp_path / "run.plrun")
    expected = engine.compute(convnet.result, feed)
    again = engine.run(convnet.result, "QuantizeInt8", inputs=[feed])
    assert not len(again)
    for module in engine.parse(engine.to_text(convnet.result, True)), engine.run(tmp_path / "run.plrun").result:
        np.testing.assert_equal(engine.compute(module, feed), expected)


def test_the_command_of_a_run_names_its_inputs(tmp_path):
    engine.save(model := model_of(MLP), tmp_path / "m.onnx")
    np.savez(tmp_path / "feed.npz", **feeds_of(model)[0])
    assert "--inputs=" in engine.run(tmp_path / "m.onnx", "QuantizeInt8", inputs=tmp_path / "feed.npz").command(
        "q.onnx"
    )
    assert engine.run(tmp_path / "m.onnx", "QuantizeInt8", inputs=feeds_of(model)).command("q.onnx") is None


AWKWARD = [
    "Gemm(Reshape(%x, i64[-1, 8]), random f32[5, 8], random f32[1, 5], transB=1, alpha=0.5, beta=2.0)",
    "Conv(%x, random f32[6, 2, 3, 2], group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1])",
    'Clip(Conv(%x, random f32[4, 1, 3, 3], random f32[4], group=4, auto_pad="SAME_LOWER"), 0.0, 6.0)',
    'Conv(%x, random f32[5, 3, 3, 8], layout="NHWC", weight_layout="OHWI", activation="Relu")',
    "ConvTranspose(Relu(Conv(%x, random f32[3, 4, 1, 1])), random f32[3, 5, 2, 2], random f32[5], strides=[2, 2])",
    "Conv(Reshape(%x, i64[2, 4, 64]), random f32[3, 4, 5])",
    "Conv(%x, f32[[[[1e-12]], [[0]], [[0]], [[0]]], [[[1]], [[1]], [[1]], [[1]]]], f32[3, 0])",
    "%w = random f32[8, 8]  MatMul(Tanh(MatMul(%x, %w)), %w)",
    "%h = Conv(%x, random f32[4, 4, 1, 1])  (%h, Conv(HardSwish(%h), random f32[4, 4, 1, 1]), ArgMax(%x))",
    "if (Greater(ReduceSum(%x, keepdims=0), 0.0)) { MatMul(%x, random f32[8, 8]) } else { Neg(%x) }",
    "Gather(random f32[300, 16], Cast(Mul(Abs(%x), 20.0), to=i64))",
]


@pytest.mark.parametrize("body", AWKWARD)
@pytest.mark.parametrize("name", ["QuantizeInt8", "QuantizeInt8(integer_only=True)", "QuantizeWeights", "ToFloat16"])
def test_awkward_layers(name, body):
    model = engine.parse(f"fn main(%x: f32[2, 4, 8, 8]) {{ {body} }}")
    run = engine.run(model, name, inputs=feeds_of(model))
    assert len(run) and db_in_runtime(run) > 24


def test_a_reduced_range_has_seven_bits():
    result = engine.run(model_of(MLP), "QuantizeInt8(reduce_range=True)").result
    assert {np.abs(ref.array).max() for ref in result if ref.is_const and ref.rank == 2} == {63}


def test_a_shared_weight_stays_shared():
    model = engine.parse(f"fn main(%x: f32[4, 8]) {{ {AWKWARD[7]} }}")
    result = engine.run(model, "QuantizeInt8", inputs=feeds_of(model)).result
    assert [ref.dtype for ref in result if ref.is_const and ref.rank == 2] == [np.int8]


def test_four_bits_halve_the_weights_and_gain_from_inputs():
    model = model_of(MLP)
    mixing = np.random.default_rng(0).normal(size=(6, 48)).astype(np.float32)
    feeds, others = (
        [{"x": f["x"][:, :6] @ mixing + 0.1 * f["x"]} for f in feeds_of(model, 16, seed)] for seed in (0, 1)
    )
    calibrated, blind = (engine.run(model, "QuantizeWeights(bits=4)", inputs=each) for each in (feeds, None))
    assert {ref.dtype.name for ref in blind.result if ref.is_const and ref.tensor.size > 300} == {"int4"}
    calibrated = calibrated.fork(0, "QuantizeWeights(bits=4, min_db=0)").execute()
    assert db_in_runtime(calibrated, others) > db_in_runtime(blind, others) + 3 > 15
    with pytest.raises(PassError, match="8 or 4"):
        engine.run(model, "QuantizeWeights(bits=3)")


@pytest.mark.parametrize("seed", range(3))
def test_feedback_beats_rounding_to_nearest_on_correlated_inputs(seed):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(2, 70, 9)).astype(np.float32)
    x = (random.normal(size=(2, 900, 8)) @ random.normal(size=(8, 70)) + random.normal(1, 0.2, (2, 900, 70))).astype(
        "f"
    )
    moments = Moments()
    moments.add(x[:, :600])
    plain, careful = rounded(matrix), rounded(matrix, moments=moments)
    errors = [np.square(x[:, 600:] @ (matrix - each.levels * each.steps)).mean() for each in (plain, careful)]
    assert errors[1] < errors[0] / 3
