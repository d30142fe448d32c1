"""The targets that are named after a runtime write what that runtime runs, or nothing."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.errors import ExportError, PassError
from passlens.engine.formats.text import parse
from passlens.engine.runners import RUNNERS
from support.litert import builtins_in, run_in_litert
from support.oracle import runtime_outputs

ENDINGS = {"tflite_micro": ".tflite", "onert": ".circle"}
IMAGE = np.random.default_rng(0).normal(size=(1, 4, 6, 6)).astype("f")
CASES = [
    ("tflite_micro", "Clip(Gelu(Gather(%x, [2, 0], axis=1)), 0.0, 1.0)"),
    ("tflite_micro", "GRU(Reshape(%x, [12, 1, 12]), random f32[1, 9, 12], random f32[1, 9, 3], hidden_size=3)"),
    ("onert", "HardSwish(Conv(Ceil(%x), random f32[4, 2, 1, 1], group=2))"),
    ("onert", "Resize(ConvTranspose(%x, random f32[4, 2, 2, 2], random f32[2], strides=[2, 2]), _, f32[1, 1, 2, 2])"),
    ("onert", "MatMul(%x, random f32[6, 3])"),
    ("onert", "%a, %b = Split(ReduceSum(%x, [0], keepdims=0), [1, 3])  %b"),
    ("onert", "BatchToSpaceND(Conv(Reshape(%x, [4, 4, 9]), random f32[2, 4, 1]), block=[2])"),
    ("tflite_micro", 'Pad(Pad(%x, [0, 0, 2, 1, 0, 0, 1, 3], mode="reflect"), [0, 1, 1, 0, 0, 0, 1, 1], mode="edge")'),
]
NETWORK = """fn main(%x: f32[1, 3, 32, 32]) {
  %a = Relu(Conv(Pad(%x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"), random f32[16, 3, 3, 3], random f32[16]))
  %joined = Concat(Conv(%a, random f32[4, 16, 3, 3], strides=[2, 2]), MaxPool(%a, kernel_shape=[3, 3], strides=[2, 2]), axis=1)
  %b = BatchNormalization(%joined, random f32[20], random f32[20], random f32[20], Exp(random f32[20]))
  %gated = Mul(%b, HardSigmoid(Conv(GlobalAveragePool(%b), random f32[20, 20, 1, 1])))
  Gemm(Flatten(GlobalAveragePool(%gated)), random f32[20, 5])
}"""  # noqa: E501


def on_image(body):
    return parse(f"fn main(%x: f32[1, 4, 6, 6]) {{ {body} }}")


@pytest.mark.parametrize(("target", "body"), CASES)
def test_what_a_runtime_lacks_is_spelled_out(target, body, tmp_path):
    pytest.importorskip(target)
    module = on_image(body)
    engine.save(module, path := tmp_path / f"model{ENDINGS[target]}", target=target)
    (found,) = RUNNERS[target].load(path)({"x": IMAGE}).values()
    (expected,) = runtime_outputs(engine.to_onnx(module), {"x": IMAGE}).values()
    np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("target", "text", "reason"),
    [
        ("tflite_micro", "fn main(%x: f32[n, 2]) { Tanh(%x) }", "x, which has an open size; .* --dim n=1"),
        ("tflite_micro", "fn main(%x: f32[2]) { Atan(%x) }", "lacks this ATAN2"),
        ("tflite_micro", "fn main(%x: f32[2], %unread: f32[n]) { Tanh(%x) }", "unread, which has an open size"),
        ("tflite_micro", "fn main(%x: f32[2], %c: bool[]) { if %c { Neg(%x) } else { Unsqueeze(%x, [0]) } }", "rank"),
        ("onert", "fn main(%x: f32[2]) { CumSum(%x, 0) }", "onert lacks this CUMSUM"),
        ("onert", "fn main(%x: f32[2], %unread: f32[2]) { Tanh(%x) }", "an input that nothing reads"),
        ("onert", "fn main(%x: f32[2]) { QuantizeLinear(%x, f32(0.5), i8(0)) }", "for onert"),
    ],
)
def test_what_cannot_be_spelled_out_is_refused(target, text, reason, tmp_path):
    engine.save(parse(text), tmp_path / f"plain{ENDINGS[target]}")
    with pytest.raises(ExportError, match=reason):
        engine.save(parse(text), path := tmp_path / f"model{ENDINGS[target]}", target=target)
    assert not path.exists()


def test_micro_says_why_it_cannot_load_a_file(tmp_path):
    pytest.importorskip("tflite_micro")
    engine.save(on_image("Gelu(%x)"), path := tmp_path / "model.tflite")
    with pytest.raises(engine.PasslensError, match="GELU"):
        RUNNERS["tflite_micro"].load(path)


def test_a_float_network_becomes_integers_that_fit_a_microcontroller(tmp_path):
    micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    engine.save(parse(NETWORK), source := tmp_path / "net.onnx")
    feeds = [{"x": np.random.default_rng(seed).normal(size=(1, 3, 32, 32)).astype("f")} for seed in range(3)]
    pipeline = "default,QuantizeInt8(min_db=20),SetInputLayout(x),QuantizeEnds,FitMemory(budget=26K)"
    run = engine.run(source, pipeline, inputs=feeds, target="tflite_micro")
    assert run.verify(feeds, judge="tflite_micro").holds
    engine.save(run.result, path := tmp_path / "net.tflite", target="tflite_micro")
    assert not {"DEQUANTIZE", "TRANSPOSE"} & set(builtins_in(path))

    interpreter = micro.Interpreter.from_file(str(path), arena_size=26 * 1024)
    taken = interpreter.get_input_details(0)["quantization_parameters"]
    given = interpreter.get_output_details(0)["quantization_parameters"]
    stored = np.rint(feeds[0]["x"].transpose(0, 2, 3, 1) / taken["scales"]) + taken["zero_points"]
    interpreter.set_input(stored := stored.clip(-128, 127).astype(np.int8), 0)
    interpreter.invoke()
    (expected,) = runtime_outputs(str(source), feeds[0]).values()
    for found in (interpreter.get_output(0), *run_in_litert(path, {"x": stored}).values()):
        real = (found - given["zero_points"]) * given["scales"]
        np.testing.assert_allclose(real, expected, atol=0.05 * np.abs(expected).max())


def test_a_float_input_that_holds_the_peak_is_pointed_out():
    module = on_image("Slice(DequantizeLinear(QuantizeLinear(%x, f32(0.5), i8(0)), f32(0.5), i8(0)), [0], [1], [1])")
    with pytest.raises(PassError, match="With QuantizeEnds before FitMemory"):
        engine.run(module, "FitMemory(budget=100)", target="tflite")


def test_only_a_quantised_model_has_integer_ends():
    with pytest.raises(PassError, match="put QuantizeInt8 before"):
        engine.run(on_image("Tanh(%x)"), "QuantizeEnds")
    with pytest.raises(PassError, match="quantises no input"):
        engine.run(engine.run("example:QuantizeEnds").result, "QuantizeEnds")
