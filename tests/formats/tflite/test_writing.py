"""What a written file keeps beside its builtins, read back with the schema's own classes and run by its runtimes."""

import zipfile
from importlib.util import find_spec

import flatbuffers.flexbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner

from passlens import engine
from passlens.engine.errors import ExportError
from passlens.engine.execute import execute
from passlens.engine.formats.tflite import from_bytes, tables
from passlens.engine.runners import RUNNERS
from passlens.workbench.cli import cli
from support.flatbuffer_models import (
    Graph,
    Model,
    assert_same_bits,
    assert_written_back,
    builtins_in,
    const,
    drawn,
    fed,
    out,
    single,
    w,
    written,
    x,
)
from support.oracle import assert_same

STEP = {"strideH": 1, "strideW": 1}


def unpacked(content):
    return tflite.ModelT.InitFromPackedBuf(content)


def small_network(circle=False, quantised=False):
    def tensor(spec, scale):
        return spec.q(scale) if quantised else spec

    kind, wide = ("int8", "int32") if quantised else ("float32", "float32")
    model = Model(circle)
    operands = tensor(x(1, 4, 4, 2, dtype=kind), 0.02), tensor(w(3, 3, 3, 2, dtype=kind), 0.01)
    image = tensor(out(kind, (1, 4, 4, 3)), 0.1)
    y = model.op("CONV_2D", [*operands, tensor(w(3, dtype=wide), 0.0002)], image, "Conv2D", **STEP)
    y = model.op("RELU", [y], image)
    y = model.op("MEAN", [y, [1, 2]], tensor(out(kind, (1, 3)), 0.1), "Reducer")
    layer = [y, tensor(w(2, 3, dtype=kind), 0.01), tensor(w(2, dtype=wide), 0.001)]
    model.op("FULLY_CONNECTED", layer, tensor(out(kind, (1, 2)), 0.05), "FullyConnected")
    return model


def saved(model, folder):
    (path := folder / f"model.{'circle' if model.circle else 'tflite'}").write_bytes(model.to_bytes())
    return path


@pytest.mark.parametrize("by_way_of", ["out.tflite", "out.circle", "out.ir", "out.plrun"])
def test_signatures_metadata_and_attached_files_survive(tmp_path, by_way_of):
    model = Model()
    model.raw.signatureDefs, model.raw.description = [], "made by a test"
    for key, graph, name in (("encode", model.main, "NEG"), ("decode", Graph(model), "SQUARED_DIFFERENCE")):
        data = graph.tensor(x(3, 2).having(name=f"to_{key}", shapeSignature=[-1, 2]))
        graph.op(name, [data] if name == "NEG" else [data, [1.0, 2.0]])
        graph.raw.name = f"{key} graph"
        inputs = [model.new("TensorMap", name="x", tensorIndex=data)]
        outputs = [model.new("TensorMap", name="y", tensorIndex=graph.raw.outputs[0])]
        model.raw.signatureDefs.append(
            model.new("SignatureDef", signatureKey=key, subgraphIndex=graph.index, inputs=inputs, outputs=outputs)
        )
    model.raw.metadata = [model.new("Metadata", name="TFLITE_METADATA", buffer=len(model.raw.buffers))]
    model.raw.buffers.append(model.new("Buffer", data=[0, 255, 7]))
    with zipfile.ZipFile(source := saved(model, tmp_path), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "cat\ndog\n")

    run, between, back = engine.run(source, "none"), tmp_path / by_way_of, tmp_path / "back.tflite"
    run.save(between) if between.suffix == ".plrun" else engine.save(run.result, between)
    assert CliRunner().invoke(cli, ["run", str(between), "-o", str(back), "--no-verify"]).exit_code == 0

    raw = unpacked(back.read_bytes())
    assert (raw.description, [graph.name for graph in raw.subgraphs]) == (
        b"made by a test",
        [b"encode graph", b"decode graph"],
    )
    assert [(each.name, raw.buffers[each.buffer].data.tolist()) for each in raw.metadata] == [
        (b"TFLITE_METADATA", [0, 255, 7])
    ]
    first = raw.subgraphs[0].tensors[0]
    assert (first.name, first.shape.tolist(), first.shapeSignature.tolist()) == (b"to_encode", [3, 2], [-1, 2])
    assert zipfile.ZipFile(back).read("labels.txt") == b"cat\ndog\n"
    assert builtins_in(back.read_bytes()) == {"NEG": 1, "SQUARED_DIFFERENCE": 1}
    for key in ("encode", "decode"):
        got, want = (Interpreter(str(path)).get_signature_runner(key)(x=drawn(5, 2)) for path in (back, source))
        assert_same_bits(got, want)


def test_custom_and_unknown_operators_keep_their_options_and_versions():
    options = flatbuffers.flexbuffers.Dumps({"nested": {"gain": 0.5}, "flag": True})
    model = Model()
    y = model.op("Mine", [x(2, 3), None, w(3)], [out(shape=(2, 3)), out("int32", (1,))], custom=bytes(options))
    y = model.op("STABLEHLO_TRANSPOSE", y[:1], out(shape=(3, 2)), "StablehloTranspose", permutation=[1, 0])
    model.op("Log", [y], [], custom=b"")
    model.main.raw.outputs, model.raw.operatorCodes[0].version = [y], 7
    raw = unpacked(written(engine.parse(engine.to_text(model.load(), whole=True))))
    mine, transpose, log = raw.subgraphs[0].operators
    codes = [raw.operatorCodes[each.opcodeIndex] for each in (mine, log)]
    assert [(code.customCode, code.version) for code in codes] == [(b"Mine", 7), (b"Log", 1)]
    assert (bytes(mine.customOptions), mine.inputs[1], len(mine.outputs)) == (options, -1, 2)
    assert transpose.builtinOptions2.permutation.tolist() == [1, 0]


def test_recorded_ranges_and_the_scale_of_a_computed_int32_survive():
    model = Model()
    calibrated = model.new("QuantizationParameters", min=[-1.0], max=[3.0])
    wide = model.op("CAST", [x(4).having(quantization=calibrated)], out("int32", (4,)).q(0.5))
    model.op("QUANTIZE", [wide], out("int8", (4,)).q(0.25))
    content = written(model.load())
    data, wide, _ = (tensor.quantization for tensor in unpacked(content).subgraphs[0].tensors)
    assert (data.min, data.max, wide.scale) == ([-1], [3], [0.5])
    assert_same_bits(model.litert(content=content), model.litert())


def test_a_composite_stays_one():
    model = Model()
    inner = Graph(model)
    inner.op("SQUARED_DIFFERENCE", [inner.op("TANH", [x(2, 3)]), w(3)], out(shape=(2, 3)))
    model.op("STABLEHLO_COMPOSITE", [x(2, 3)], kind="StableHLOComposite", name="odml.f", decompositionSubgraphIndex=1)
    content = written(model.load())
    assert builtins_in(content) == builtins_in(model.to_bytes())
    assert unpacked(content).subgraphs[0].operators[0].builtinOptions2.name == b"odml.f"
    assert_same(execute(from_bytes(memoryview(content)), model.feed), execute(model.load(), model.feed))


def test_an_edited_builtin_is_no_longer_written_as_the_files():
    model = single("SQUARED_DIFFERENCE", [x(2, 3), w(3)])
    edited = engine.parse(engine.to_text(model.load(), whole=True).replace("Sub(", "Add("))
    content = written(edited)
    assert builtins_in(content) == {"ADD": 1, "SQUARE": 1}
    assert_same(model.litert(content=content), execute(edited, model.feed))


@pytest.mark.parametrize("record", ["", "[1]", '{\\"entries\\": 3}'])
def test_a_damaged_origin_is_ignored(record):
    module = engine.parse(f'fn main(%x: f32[2]) {{ Neg(%x) <_builtin="{record}"> }}')
    assert builtins_in(written(module)) == {"NEG": 1}


@pytest.mark.parametrize(
    ("model", "version"),
    [
        (single("ADD", [x(2), x(2)], kind="Add"), 1),
        (single("ADD", [x(2, dtype="int8").q(0.1), x(2, dtype="int8").q(0.1)], out("int8").q(0.1), "Add"), 2),
        (single("FULLY_CONNECTED", [x(1, 2, 3), w(4, 3), w(4)], kind="FullyConnected", keepNumDims=True), 5),
        (single("TRANSPOSE", [x(1, 2, 1, 2, 3), [4, 3, 2, 1, 0]]), 4),
    ],
)
def test_an_operator_has_the_lowest_version_that_fits(model, version):
    model.raw.operatorCodes[0].version = 9
    assert [code.version for code in unpacked(written(model.load())).operatorCodes] == [version]


@pytest.mark.parametrize("is_large", [False, True])
def test_weights_are_aligned_inside_the_flatbuffer_or_past_it(tmp_path, monkeypatch, is_large):
    model = small_network(quantised=True)
    module = model.load()
    with monkeypatch.context() as patch:
        patch.setattr(tables, "LONGEST_FLATBUFFER", 1 if is_large else 2**31)
        content = written(module)
    buffers = list(tables.File(memoryview(content)).root().tables("buffers", "Buffer"))[1:]
    assert {buffer.span_of("data", "offset", "size").start % 16 for buffer in buffers} == {0}
    assert {buffer.offset > 1 for buffer in unpacked(content).buffers[1:]} == {is_large}
    assert_same_bits(model.litert(content=content), model.litert())


def test_a_loop_with_a_counter_and_a_branch_that_capture_values():
    module = engine.parse("""
        fn main(%x: f32[2], %gain: f32[2], %most: i64[]) {
          %step = Neg(%gain)
          Loop(_, Greater(%most, 0), %x, fn(%i: i64[], %on: bool[], %y: f32[2]) {
            (Less(Add(%i, 1), %most), if Less(%i, 2) { Add(%y, %step) } else { Mul(%y, %gain) })
          })
        }""")
    runner = Interpreter(model_content=written(module)).get_signature_runner()
    for most in (0, 1, 4):
        feed = {"x": drawn(2), "gain": drawn(2, low=1), "most": np.array(most)}
        assert_same(runner(**feed), execute(module, feed))


def test_outputs_that_are_inputs_constants_or_repeats_keep_their_names():
    module = engine.parse("fn main(%x: f32[n, m]) { %y = Neg(%x)  (%y, %y, %x, f32[1, 2]) }")
    feed = {"x": drawn(2, 3)}
    got = Interpreter(model_content=written(module)).get_signature_runner()(**feed)
    assert_same(sorted(got.items()), sorted(execute(module, feed).items()))


def test_what_is_no_builtin_is_refused_all_at_once_and_nothing_is_written(tmp_path):
    model = Model(circle=True)
    y = model.op("RUN_MODEL", [x(2, 3)], out(shape=(2, 3)), "RunModel", location="other.circle")
    model.op(
        "BCQ_GATHER",
        [w(1, 2), fed(np.zeros((1, 2, 1), "int32")), model.op("CAST", [y], out("int32")), [[1, 2]]],
        kind="BCQGather",
        inputHiddenSize=3,
    )
    with pytest.raises(ExportError, match="RUN_MODEL"):
        engine.save(model.load(), tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())
    assert builtins_in(written(model.load(), circle=True)) == builtins_in(model.to_bytes())


@pytest.mark.parametrize("quantised", [False, True])
def test_tflite_micro_runs_the_result_of_luci(tmp_path, quantised):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    model = small_network(quantised=quantised)
    content = written(engine.run(model.load(), "luci-O1", target="tflite").result)
    assert "RELU" not in builtins_in(content)

    def in_micro(content):
        runner = runtime.Interpreter.from_bytes(content, arena_size=1 << 16)
        runner.set_input(*model.feed.values(), 0)
        runner.invoke()
        return runner.get_output(0)

    np.testing.assert_array_equal(in_micro(content), in_micro(model.to_bytes()))


def test_onert_runs_the_result_of_a_circle2circle_command_line(tmp_path):
    if not find_spec("onert"):
        pytest.skip("onert has no wheel for this Python")
    source, result = saved(small_network(circle=True), tmp_path), tmp_path / "out.circle"
    words = ["circle2circle", "--fuse_activation_function", "--mute_warnings", str(source), str(result), "-V"]
    assert CliRunner().invoke(cli, words).exit_code == 0
    assert builtins_in(result.read_bytes()) == {"CONV_2D": 1, "MEAN": 1, "FULLY_CONNECTED": 1}
    model = small_network()
    assert_same(RUNNERS["onert"].load(result)(model.feed), model.litert())


def test_circle2circle_runs_only_the_passes_that_it_is_given(tmp_path):
    model = small_network(circle=True)
    model.main.raw.tensors[0].shapeSignature = [-1, 4, 4, 2]
    source, result = saved(model, tmp_path), tmp_path / "out.circle"
    words = ["circle2circle", str(source), str(result), "--dynamic_batch_to_single_batch", "--change_outputs", "t0_4"]
    assert CliRunner().invoke(cli, words).exit_code == 0
    assert builtins_in(result.read_bytes()) == {"CONV_2D": 1, "RELU": 1}
    assert str(engine.load(result).result.type) == "f32[1, 4, 4, 3]"
    failed = CliRunner().invoke(cli, [*words, "--fuse_everything"])
    assert (failed.exit_code, "fuse_everything" in failed.output) == (2, True)
    idle = CliRunner().invoke(cli, [*words, "--generate_profile_data", "--nchw_to_nhwc_input_shape"])
    assert (idle.exit_code, "no profile data" in idle.stderr) == (0, True)
    assert "--nchw_to_nhwc_input_shape has no effect without --convert_nchw_to_nhwc" in idle.stderr
    assert "sparsify" not in idle.stderr


def test_an_unknown_operator_keeps_its_subgraph():
    model = Model()
    Graph(model).op("STABLEHLO_MAXIMUM", [fed(0.0), fed(0.0)])
    window = {"windowDimensions": [2], "windowStrides": [2], "bodySubgraphIndex": 1}
    model.op("STABLEHLO_REDUCE_WINDOW", [x(6), const(-9.0)], out(shape=(3,)), "StablehloReduceWindow", **window)
    assert_written_back(model, engine.parse(engine.to_text(model.load(), whole=True)), model.litert())
