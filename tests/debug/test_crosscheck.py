"""Naming the node that a runtime or a device computes differently."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

from passlens import engine
from passlens.engine.debug.verifying.verdict import Status
from passlens.engine.errors import ExecutionError
from passlens.engine.ops import Sigmoid
from passlens.workbench.cli import cli
from support.flatbuffer_models import Model, x
from support.oracle import runtime_outputs

CHAIN = """(float[2, 4] x) => (float[2, 4] y) <float k = {3}> {
  [sin] a = Sin(x)  [scale] b = Mul(a, k)  [tanh] c = Tanh(b)  [skip] d = Add(c, a)  [exp] e = Exp(d)  [neg] y = Neg(e)
}"""
X = {"x": np.linspace(-2, 2, 8, dtype="f").reshape(2, 4)}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> g {text}'), "model.onnx")
    return "model.onnx"


def passlens(*words):
    return CliRunner().invoke(cli, list(map(str, words)))


@pytest.mark.parametrize("sample", ["convnet", "transformer", "control_flow"])
def test_a_right_runtime_is_not_accused(sample):
    done = passlens("crosscheck", f"example:{sample}", "--runtime", "onnxruntime", "--json")
    assert done.exit_code == 0 and json.loads(done.stdout)["culprit"] is None


def fusing_wrongly(path, feed):
    """A runtime that takes Tanh(Mul(x, k)) for Tanh(x), unless that would lose an output or give one."""
    model = onnx.load(path)
    outputs, makers = {each.name for each in model.graph.output}, {node.output[0]: node for node in model.graph.node}
    for node in model.graph.node:
        inner = makers.get(node.input[0]) if node.op_type == "Tanh" else None
        readers = sum(node.input[0] in each.input for each in model.graph.node) if inner else 0
        if readers == 1 and inner.op_type == "Mul" and outputs.isdisjoint([*inner.output, *node.output]):
            node.input[0] = inner.input[0]
    return runtime_outputs(model, feed)


def test_a_wrong_fusion_is_named_although_exposing_values_would_switch_it_off():
    found = engine.crosscheck(saved(CHAIN), fusing_wrongly)
    assert str(found.node) == "Tanh tanh" and found.effect.worst.value == "c" and len(found.effect.worst.position) == 2
    smallest = next(found.candidates())
    assert [ref.op.name for ref in smallest.before if ref.op.computes] == ["Mul", "Tanh", "Unsqueeze"]


def test_openvinos_32_bit_integers_are_named_and_reproduced(monkeypatch):
    text = """(int64[8] x) => (int64[8] y) <int64 k = {1000000007}, int64 m = {97}> {
      [abs] a = Abs(x)  [mul] b = Mul(a, k)  [mod] y = Mod(b, m) }"""
    np.savez("feed.npz", x=np.arange(8) * 3)
    done = passlens(
        "crosscheck", saved(text), "--runtime", "openvino", "--inputs", "feed.npz", "--repro", "r", "--json"
    )
    report = json.loads(done.stdout)
    assert done.exit_code == 1 and report["culprit"]["node"] == "mul"
    assert engine.load("r/before.onnx").call_count == 1 and "--runtime openvino" in report["repro"]["command"]


def test_a_node_of_a_tflite_file_is_named(monkeypatch):
    model = Model()
    value = model.main.tensor(x(2, 4))
    for name in "SIN", "NEG", "LOGISTIC", "EXP", "ABS":
        value = model.op(name, [value])
    Path("model.tflite").write_bytes(model.to_bytes())
    assert engine.crosscheck("model.tflite").verdict.is_green
    monkeypatch.setattr(Sigmoid, "formula", lambda self, x: np.tanh(x))  # which side is wrong makes no difference
    assert engine.crosscheck("model.tflite").node.op.name == "Sigmoid"


def test_a_model_that_the_runtime_refuses_is_not_checked():
    def refusing(path, feed):
        raise RuntimeError("no such kernel")

    found = engine.crosscheck(saved(CHAIN), refusing)
    assert not found and found.verdict.status is Status.NOT_CHECKED and "no such kernel" in found.verdict.reason


def device_dump(error=0.0):
    a = np.sin(X["x"])
    c = np.tanh(3 * a) * (1 + error)
    return {**X, "a": a, "b": 3 * a, "c": c, "d": c + a, "e": np.exp(c + a), "y": -np.exp(c + a)}


def test_a_devices_dump_names_the_node_and_is_reproduced(monkeypatch):
    assert engine.crosscheck(saved(CHAIN), tensors=device_dump()).verdict.is_green
    np.savez("dump.npz", **device_dump(0.01))
    report = json.loads(passlens("crosscheck", "model.onnx", "--tensors", "dump.npz", "--repro", "r", "--json").stdout)
    assert report["culprit"]["node"] == "tanh" and engine.load("r/before.onnx").call_count == 1
    monkeypatch.chdir("r")
    assert passlens(*shlex.split(report["repro"]["command"])[1:]).exit_code == 1


def test_a_dump_may_be_flat_narrow_and_partial():
    dump = {name: value.ravel().astype(np.float16) for name, value in device_dump().items() if name in "bd"}
    verdict = engine.crosscheck(saved(CHAIN), inputs=X, tensors=dump).verdict
    assert verdict.holds and verdict.warnings == ("the dump lacks the output y",)
    wrong = engine.crosscheck("model.onnx", inputs=X, tensors={"d": device_dump(0.1)["d"]})
    assert str(wrong.node) == "Add skip" and "lacks its operand Tanh tanh" in wrong.effect.reason


@pytest.mark.parametrize(
    ("dump", "message"), [({**X, "other": X["x"]}, "no dumped tensor"), ({"a": X["x"]}, "--inputs")]
)
def test_a_dump_that_proves_nothing_is_refused(dump, message):
    with pytest.raises(ExecutionError, match=message):
        engine.crosscheck(saved(CHAIN), tensors=dump)


def test_a_fault_of_a_users_function_is_reproduced_with_what_it_gave():
    reproducer = engine.crosscheck(saved(CHAIN), fusing_wrongly).reproducer("small")
    assert reproducer.before.call_count == 3 and "--tensors tensors.npz" in reproducer.command


def test_the_runtime_gets_the_value_that_overrides_a_default():
    model = saved("(float[8] x, float k) => (float[8] y) <float k = {2}> { y = Mul(x, k) }")
    assert engine.crosscheck(model).verdict.is_green


def test_a_wrong_shape_is_told_as_the_model_has_it():
    def cropping(path, feed):
        return [value[..., :3] for value in runtime_outputs(str(path), feed).values()]

    assert "a is f32[2, 3] instead of f32[2, 4]" in str(engine.crosscheck(saved(CHAIN), cropping).effect)


def test_a_fault_that_the_outputs_hide_is_found_among_the_inner_values():
    def with_cos_for_sin(path, feed):
        model = onnx.load(path)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Sin", "Cos")
        return runtime_outputs(model, feed)

    model = saved("(float[8] x) => (float[8] y) <float k = {9}> { [sin] a = Sin(x)  b = Sub(a, k)  y = Relu(b) }")
    assert str(engine.crosscheck(model, with_cos_for_sin).node) == "Sin sin"
    assert engine.crosscheck(model).verdict.holds


def test_a_device_may_keep_float16_wider_than_it_dumps_it():
    model = saved("(float16[8] x) => (float16[8] y) { a = Cosh(x)  b = Cos(x)  y = Sub(a, b) }")
    fed = np.linspace(0.03, 0.1, 8).astype(np.float16)
    a, b = np.cosh(fed.astype("f")), np.cos(fed.astype("f"))
    wide = {"x": fed, "a": a, "b": b, "y": a - b}
    assert engine.crosscheck(
        model, tensors={name: each.astype(np.float16) for name, each in wide.items()}
    ).verdict.holds


def test_the_outputs_in_a_dump_are_compared_although_the_model_has_a_node_that_nothing_reads():
    model = saved("(float[2, 4] x) => (float[2, 4] a, float[2, 4] b) { a = Abs(x)  b = Neg(x)  unread = Exp(x) }")
    right = X | {"a": abs(X["x"]), "b": -X["x"]}
    assert engine.crosscheck(model, tensors=right).verdict.is_green
    assert engine.crosscheck(model, tensors=right | {"b": X["x"]}).node.op.label == "Neg"


def test_a_dump_of_which_nothing_can_be_compared_is_not_checked():
    model = saved("(float[2, 4] x) => (seq(float[2, 4]) y) { y = SequenceConstruct(x, x) }")
    assert engine.crosscheck(model, tensors=X | {"y": np.zeros((2, 2, 4), "f")}).verdict.status is Status.NOT_CHECKED


def test_a_feed_of_yours_that_does_not_run_is_not_passed_over():
    model = saved("(float[2, 4] x, int64[1] row) => (float[1, 4] y) { y = Gather(x, row) }")
    verdict = engine.crosscheck(model, inputs=[X | {"row": [1]}, X | {"row": [9]}]).verdict
    assert verdict.status is Status.NOT_CHECKED and "your feed 2" in verdict.reason
