"""Verification by a witness that shares no code with the optimiser, and what it does with what it cannot check."""

import json
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

from passlens import engine
from passlens.engine.debug.sources import open_run
from passlens.engine.debug.verifying.verdict import Status
from passlens.engine.errors import PassError, PasslensError
from passlens.engine.execute import checking
from passlens.engine.formats import FORMATS, Format
from passlens.engine.formats.text import parse
from passlens.engine.ops import Softmax
from passlens.engine.rewrite import LOSSY, ROUNDING, const, op, require, rule
from passlens.engine.runners import runtimes, worker
from passlens.workbench.cli import cli
from support.oracle import runtime_outputs


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="model.onnx"):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18, "acme" : 1]> g {text}'), name)
    return name


def passlens(*words):
    return CliRunner().invoke(cli, list(map(str, words)))


@rule(op.Sigmoid("x"))
def sigmoid_is_tanh(b, x):
    return b.Tanh(x)


@rule(op.Relu("x"))
def relu_is_max(b, x):
    return b.Max(x, 0.0)


FOLDED = "(float[3] x) => (float[3] y) <float[3] c = {1, 2, 3}> { i = Identity(x)  s = Softmax(c)  y = Add(i, s) }"


@pytest.fixture
def wrong_softmax(monkeypatch):
    right = Softmax.run
    monkeypatch.setattr(Softmax, "run", lambda self, x: right(self, 2 * x))


def test_a_wrong_kernel_that_folds_is_caught_by_the_runtime_and_its_step_named(wrong_softmax):
    run = engine.run(saved(FOLDED))
    assert run.verify(judge="numpy").holds
    finding = run.culprit()
    assert finding.verdict.differs and finding.verdict.coverage.judges == ("onnxruntime",)
    assert "Softmax" in str(finding.step) and "only in ONNX Runtime" in finding.verdicts[finding.step.number].reason
    done = passlens("run", "model.onnx", "-o", "out.onnx", "--verify")
    assert done.exit_code == 1 and not Path("out.onnx").exists()


def test_a_reproducer_of_a_fault_that_only_the_runtime_sees_shows_it_without_the_wrong_kernel(wrong_softmax):
    reproducer = engine.run(saved(FOLDED)).culprit().reproducer("small")
    assert reproducer.command.startswith("passlens diff") and reproducer.before.call_count == 1


def test_a_right_run_is_green_and_says_what_it_covered():
    model = saved("(float[n, 3] x) => (float[n, 3] y) { i = Identity(x)  y = Sin(i) }")
    done = passlens("run", model, "-o", "out.onnx", "--verify", "--json")
    report = json.loads(done.stdout)
    coverage = report["verdict"]["coverage"]
    assert done.exit_code == 0 and report["verdict"]["green"] and report["errors"] == report["warnings"] == []
    assert coverage["judges"] == ["onnxruntime"] and coverage["rewrites"] == {"done": 1, "total": 1}
    assert len(coverage["sizes"]["n"]) > 1


def test_without_a_runtime_the_executor_judges_and_the_verdict_is_amber(monkeypatch):
    monkeypatch.setattr(runtimes.Runtime, "is_installed", False)
    run = engine.run(saved(FOLDED))
    verdict = run.verify(exported=True)
    assert verdict.holds and not verdict.is_green and "ONNX Runtime is not installed" in str(verdict)
    with pytest.raises(PasslensError, match="pip install onnxruntime"):
        run.verify(judge="onnxruntime")


def test_a_users_function_can_judge():
    seen = []

    def on_my_board(path, feed):
        seen.append(path.name)
        return list(runtime_outputs(str(path), feed).values())

    model = saved("(float[3] x) => (float[3] y) { y = Sigmoid(x) }")
    verdict = engine.run(model, sigmoid_is_tanh).verify(judge=on_my_board)
    assert verdict.differs and verdict.coverage.judges == ("on_my_board",) and seen[0] == model


def test_openvino_can_judge():
    model = saved("(float[3] x) => (float[3] y) { r = Relu(x)  y = Sigmoid(r) }")
    assert engine.run(model, relu_is_max).verify(judge="openvino").is_green
    assert engine.run(model, sigmoid_is_tanh).verify(judge="openvino").differs


def test_no_runtime_is_imported_here_and_the_worker_switches_telemetry_off():
    script = f"""
import os, runpy, sys
from passlens import engine
assert engine.run("example:convnet").verify().is_green and "onnxruntime" not in sys.modules
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
runpy.run_path({worker.__file__!r}, run_name="__main__")
assert os.environ["ORT_DISABLE_TELEMETRY"] == os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "1"
"""
    subprocess.run([sys.executable, "-c", script], stdin=subprocess.DEVNULL, check=True)


def test_a_writer_of_garbage_does_not_verify():
    def read(data, options):
        return parse(bytes(data).decode())

    FORMATS.add(Format("Garbage", (".junk",), read, lambda module, path, target: path.write_text("garbage")))
    try:
        assert passlens("run", saved(FOLDED), "-o", "out.junk", "--verify").exit_code == 1
    finally:
        FORMATS.remove("Garbage")


def test_a_file_that_was_replaced_since_it_was_read_is_not_taken_for_the_input():
    run = engine.run(saved(FOLDED))
    saved("(float[3] x) => (float[3] y) { y = Neg(x) }")
    assert run.verify(exported=True).holds


NEVER_RUNS = "(float[n] x) => (float[n] y) <int64[1] s = {1000003}> { i = Identity(x)  y = Reshape(i, s) }"


@pytest.mark.parametrize(
    "command", [("run", "-o", "out.onnx", "--verify"), ("culprit",), ("diff", "model.onnx", "--verify")]
)
def test_what_cannot_be_checked_ends_with_status_3_and_writes_nothing(command):
    done = passlens(command[0], saved(NEVER_RUNS), *command[1:], "--json")
    assert done.exit_code == 3 and json.loads(done.stdout)["verdict"]["status"] == "not checked"
    assert not Path("out.onnx").exists()


def test_an_error_is_in_the_json_too():
    for words in ("missing.onnx",), (saved(FOLDED), "--rtol", "many"), ("model.onnx", "--judge", "tensorrt"):
        done = passlens("run", *words, "--json")
        assert done.exit_code == 2 and len(json.loads(done.stdout)["errors"]) == 1


def test_a_saved_run_that_differed_is_not_exported_unverified():
    engine.run(saved("(float[3] x) => (float[3] y) { y = Sigmoid(x) }"), sigmoid_is_tanh).save("wrong.plrun")
    assert passlens("run", "wrong.plrun", "-o", "out.onnx").exit_code == 1 and not Path("out.onnx").exists()


def test_a_run_that_crashed_is_not_green():
    def crash(model):
        raise RuntimeError

    run = open_run(saved(FOLDED), ["default", crash])
    with pytest.raises(PassError):
        run.execute()
    assert run.verify().status is Status.NOT_CHECKED


def branching(inner):
    return f"""(float[n, 4] x) => (float[n, 4] y) <float k = {{12345.678}}> {{
      s = Sin(x)  m = ReduceMax<keepdims = 0>(s)  c = Greater(m, k)
      y = If(c) <then_branch = t () => (float[n, 4] a) {{ {inner} }},
                 else_branch = e () => (float[n, 4] b) {{ b = Neg(x) }}>
    }}"""


def test_a_wrong_rewrite_in_a_branch_that_no_feed_takes_is_accused_and_reproduced():
    finding = engine.run(saved(branching("a = Sigmoid(x)")), sigmoid_is_tanh).culprit()
    assert finding.step.number == 1 and finding.verdict.differs and finding.verdict.coverage.unreached == 1
    assert finding.reproducer("small").before.call_count == 1


def test_a_lossy_rewrite_in_such_a_branch_is_held_to_the_stated_tolerance():
    @rule(op.Sigmoid("x"), fidelity=LOSSY)
    def hard_sigmoid(b, x):
        return b.HardSigmoid(x)

    run = engine.run(saved(branching("a = Sigmoid(x)")), hard_sigmoid)
    assert run.verify().differs and run.verify(min_db=60).differs and run.verify(min_db=15).holds


def test_a_right_rewrite_in_such_a_branch_holds_but_is_amber():
    verdict = engine.run(saved(branching("a = Relu(x)")), relu_is_max).verify()
    assert verdict.holds and not verdict.is_green and str(verdict.coverage.branches) == "1 of 2"


def test_a_let_that_is_rebound_in_such_a_branch_is_not_accused():
    text = "fn main(%c: bool[], %x: f32[4]) { %e = Exp(%x)  if %c { Sin(%e) } else { Cos(%e) } }"
    verdicts = engine.run(parse(text), "ManifestAlloc").verdicts({"c": np.array(False), "x": np.ones(4, "f")})
    assert all(verdict.holds for verdict in verdicts.values()) and "generated operands" in str(verdicts)


def test_another_tools_change_in_such_a_branch_is_run_as_if_taken():
    first = saved(branching("a = Relu(x)"), "a.onnx")
    assert engine.compare(first, saved(branching("a = Abs(x)"))).verify().differs
    assert engine.compare(first, saved(branching("r = Relu(x)  a = Relu(r)"))).verify().holds


def test_a_rewrite_in_a_loop_that_never_turns_is_checked_on_seeded_state():
    text = """(float[4] x) => (float[4] y) <float k = {9}> {
      s = Sin(x)  m = ReduceMax<keepdims = 0>(s)  c = Greater(m, k)
      y = Loop(, c, x) <body = b (int64 i, bool go, float[4] v) => (bool more, float[4] u) {
        more = Not(go)  u = Sigmoid(v) }>
    }"""
    assert engine.run(saved(text), sigmoid_is_tanh).verify().differs


UNKNOWN = "(float[4] x) => (float[4] y) { s = Sigmoid(x)  a = acme.Warp(s)  r = Relu(a)  y = Neg(r) }"


def test_all_around_an_unknown_operator_is_checked():
    right = engine.run(saved(UNKNOWN), relu_is_max).verify(exported=True)
    assert right.holds and not right.is_green and right.coverage.rewrites.done == 1
    assert engine.run("model.onnx", sigmoid_is_tanh).verify(exported=True).differs
    assert engine.compare("model.onnx", saved(UNKNOWN.replace("Sigmoid", "Tanh"), "b.onnx")).verify().differs


def test_a_change_of_the_unknown_operator_itself_is_not_checked():
    other = saved(UNKNOWN.replace("Warp", "Warp<turns = 2>"), "b.onnx")
    assert engine.compare(saved(UNKNOWN), other).verify().status is Status.NOT_CHECKED


@pytest.mark.parametrize("ending", ["Mul(t, zero)", "Sqrt(low)"])
def test_outputs_that_are_constant_or_nan_vouch_for_no_other_tool(ending):
    def model(inner, name):
        constants = "<float zero = {0}, float k = {-9}>"
        return saved(f"(float[4] x) => (float[4] y) {constants} {{ t = {inner}  low = Add(t, k)  y = {ending} }}", name)

    first = model("Sin(x)", "a.onnx")
    assert engine.compare(first, model("Cos(x)", "b.onnx")).verify().status is Status.NOT_CHECKED
    same = engine.compare(first, model("Sin(x)", "c.onnx"))
    assert same.verify().holds and not same.verify().is_green


def test_a_wrong_rewrite_among_nans_is_checked_on_other_values():
    text = "(float[4] x) => (float[4] y) <float k = {-9}> { s = Sin(x)  a = Add(s, k)  r = Sqrt(a)  y = Sigmoid(r) }"
    assert engine.run(saved(text), sigmoid_is_tanh).verify().differs


def test_a_rule_that_is_labelled_exact_and_changes_bits_is_flagged():
    def reciprocal(b, x, c):
        return b.Mul(x, b.fold(b.Reciprocal(c)))

    model = saved("(float[64] x) => (float[64] y) <float c = {3}> { y = Div(x, c) }")
    pattern = op.Div("x", const("c"))
    verdict = engine.run(model, rule(pattern)(reciprocal)).verify()
    assert verdict.holds and verdict.warnings == ("reciprocal is labelled exact, but it changes bits",)
    assert engine.run(model, rule(pattern, fidelity=ROUNDING)(reciprocal)).verify().is_green


def counting(step, name):
    body = "b (int64 i, bool again, float v) => (bool more, float u) { u = Sub(v, step)  more = Greater(u, zero) }"
    constants = f"<bool go = {{1}}, float step = {{{step}}}, float zero = {{0}}>"
    return saved(f"(float x) => (float y) {constants} {{ y = Loop(, go, x) <body = {body}> }}", name)


def test_a_loop_that_no_longer_ends_differs_and_does_not_hang(monkeypatch):
    monkeypatch.setattr("passlens.engine.debug.verifying.trial.SEEDED_TURNS", 1000)
    assert "has not ended" in engine.compare(counting(1, "a.onnx"), counting(0, "b.onnx")).verify().reason


def test_a_runtime_that_hangs_or_dies_is_started_again():
    loaded = runtimes.Runtime("onnxruntime").load(Path(counting(0, "endless.onnx")))
    with runtimes.time_limit(0.2), pytest.raises(runtimes.RuntimeTimeout):
        loaded({"x": np.array(5, "f")})
    assert loaded({"x": np.array(-5, "f")})["y"] == -5
    threading.Timer(0.2, runtimes._WORKER._process.kill).start()
    with pytest.raises(PasslensError, match="crashed"):
        loaded({"x": np.array(5, "f")})
    assert loaded({"x": np.array(-5, "f")})["y"] == -5


def test_renamed_inputs_and_outputs_are_paired():
    first = saved("(float[3] x, int64[2] i) => (float[3] y, int64[2] j) { y = Relu(x)  j = Neg(i) }", "a.onnx")
    text = "(int64[2] k, float[3] p) => (int64[2] m, float[3] q) { q = Relu(p)  m = Neg(k) }"
    assert engine.compare(first, saved(text)).verify().is_green
    assert str(engine.compare(first, saved(text.replace("Relu", "Abs"))).culprit().node) == "Abs q"


def test_the_culprit_is_the_first_wrong_step_over_all_feeds():
    @rule(op.Abs("x"))
    def never_negative(x):
        return x

    run = engine.run(parse("fn main(%x: f32[2]) { Sigmoid(Abs(%x)) }"), [never_negative, sigmoid_is_tanh])
    slight, gross = {"x": np.array([-0.01, 9], "f")}, {"x": np.array([0.01, 0.02], "f")}
    finding = run.culprit([gross, slight])
    assert finding.step.number == 1 and finding.feed is slight


def test_a_notebook_rules_reproducer_shows_a_small_fault(monkeypatch):
    @rule(op.BatchNormalization("x", "scale", "bias", "mean", "variance", epsilon=...), fidelity=ROUNDING)
    def forget_epsilon(b, root, x, scale, bias, mean, variance):
        require(root.op.epsilon > 0, "it has an epsilon")
        return b.BatchNormalization(x, scale, bias, mean, variance, epsilon=0.0)

    text = "fn main(%x: f32[1, 2, 4]) { BatchNormalization(%x, f32[1, 1], f32[0, 0], f32[0, 0], f32[0.01, 1]) }"
    reproducer = engine.run(parse(text), forget_epsilon).culprit().reproducer("small")
    monkeypatch.chdir("small")
    assert passlens(*shlex.split(reproducer.command)[1:]).exit_code == 1


def test_a_stated_tolerance_accepts_lossy_work():
    @rule(op.Sin("x"), fidelity=LOSSY)
    def coarse_sine(b, x):
        return b.Div(b.Round(b.Mul(b.Cos(b.Sub(x, np.pi / 2)), 100.0)), 100.0)

    run = engine.run(saved("(float[256] x) => (float[256] y) { y = Sin(x) }"), coarse_sine)
    assert run.verify().differs and run.verify(min_db=60).differs and run.verify(atol=1e-3).differs
    assert run.verify(min_db=40).holds and run.verify(min_cosine=0.999).holds and run.verify(atol=0.01).holds


def test_the_assertion_for_tests_names_the_culprit():
    model = saved("(float[3] x) => (float[3] y) { r = Relu(x)  y = Sigmoid(r) }")
    assert engine.run(model, relu_is_max).assert_verified().is_green
    with pytest.raises(AssertionError, match="culprit: #1 sigmoid_is_tanh"):
        engine.run(model, sigmoid_is_tanh).assert_verified()
    with pytest.raises(AssertionError, match="not checked"):
        engine.run(saved(NEVER_RUNS)).assert_verified()


def test_weights_that_find_no_room_give_the_same_results(monkeypatch):
    module = parse(
        "fn main(%x: f32[2, 200]) { MatMul(MatMul(%x, random f32[200, 200]), random(seed=1) f32[200, 200]) }"
    )
    feed = {"x": np.ones((2, 200), "f")}
    monkeypatch.setattr(checking, "ROOM", 0)
    program = checking.CheckingProgram.of_whole_model(module)
    np.testing.assert_array_equal(program.run(feed)["output"], engine.compute(module, feed)["output"])
    assert not program._kernels._constants


RELU, ABS = (f"(float[8] x) => (float[8] y) {{ y = {name}(x) }}" for name in ("Relu", "Abs"))


@pytest.mark.parametrize("answer", [None, {}, "done", np.arange(3.0), [[0.5] * 8]])
def test_a_judge_that_gives_no_outputs_of_the_model_vouches_for_nothing(answer):
    verdict = engine.compare(saved(RELU, "a.onnx"), saved(ABS)).verify(judge=lambda path, feed: answer)
    assert verdict.status is Status.NOT_CHECKED and " gave " in verdict.reason


def test_a_judge_may_use_its_buffers_again_and_write_to_its_inputs():
    buffer = np.zeros(8, "f")

    def on_my_board(path, feed):
        buffer[:] = runtime_outputs(str(path), feed)["y"]
        feed["x"][:] = 0
        return buffer

    assert engine.compare(saved(RELU, "a.onnx"), saved(ABS)).verify(judge=on_my_board).worst.value == "y"
    assert engine.compare("a.onnx", "a.onnx").verify(judge=on_my_board).is_green


@pytest.mark.parametrize(
    ("ends", "warning"),
    [
        ("(float[3] w, float[3] x) => (float[3] y, float[3] z)", "its inputs in another order"),
        ("(float[3] x, float[3] w) => (float[3] z, float[3] y)", "its outputs in another order"),
        ("(float[3] x, float[3] w) => (float[3] y, float[3] z, float[3] s)", "the output s is new"),
    ],
)
def test_ends_that_moved_or_are_new_are_not_green(ends, warning):
    body = "{ s = Sub(x, w)  y = Sin(s)  z = Cos(s) }"
    first = saved(f"(float[3] x, float[3] w) => (float[3] y, float[3] z) {body}", "a.onnx")
    verdict = engine.compare(first, saved(f"{ends} {body}")).verify()
    assert verdict.holds and len(verdict.warnings) == 1 and warning in verdict.warnings[0]


def test_a_loop_that_does_not_end_on_the_users_feed_does_not_hang_the_runtime(monkeypatch):
    monkeypatch.setattr("passlens.engine.debug.verifying.trial._GIVEN_TURNS", 1000)
    verdict = engine.run(counting(0, "endless.onnx")).verify({"x": np.array(5, "f")}, exported=True)
    assert verdict.status is Status.NOT_CHECKED and "has not ended" in verdict.reason


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
def test_the_worker_ends_when_its_parent_is_killed():
    script = f"""
import os, pathlib, subprocess, threading, numpy
from passlens.engine.runners import runtimes
start = subprocess.Popen
subprocess.Popen = lambda words, **pipes: start(words, **pipes | {{"stderr": None}})
loaded = runtimes.Runtime("onnxruntime").load(pathlib.Path({counting(0, "endless.onnx")!r}))
threading.Timer(0.3, os.kill, [os.getpid(), 9]).start()
loaded({{"x": numpy.array(5, "f")}})
"""
    # The worker shares the pipe, so this returns only when both have ended.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode == -9


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
def test_a_command_that_is_terminated_removes_its_temporary_files(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    script = """
import os, signal
from passlens.engine.runners import runtimes
from passlens.workbench.cli import main
load = runtimes.Runtime.load
runtimes.Runtime.load = lambda *ours: signal.raise_signal(15) if os.listdir(os.environ["TMPDIR"]) else load(*ours)
main()
"""
    done = subprocess.run([sys.executable, "-c", script, "run", saved(FOLDED), "-o", "out.onnx", "--verify"])
    assert done.returncode == 143 and not list(scratch.iterdir()) and not Path("out.onnx").exists()


def test_branches_that_another_tool_swapped_are_paired_by_their_condition():
    def swapped(inner):
        return f"""(float[n, 4] x) => (float[n, 4] y) <float k = {{12345.678}}> {{
          s = Sin(x)  m = ReduceMax<keepdims = 0>(s)  c = Greater(m, k)  d = Not(c)
          y = If(d) <then_branch = e () => (float[n, 4] b) {{ b = Neg(x) }},
                     else_branch = t () => (float[n, 4] a) {{ {inner} }}>
        }}"""

    first = saved(branching("a = Relu(x)"), "a.onnx")
    assert engine.compare(first, saved(swapped("a = Relu(x)"))).verify().holds
    assert engine.compare(first, saved(swapped("a = Abs(x)"))).verify().differs


def test_a_fold_that_avoids_an_overflow_of_float16_is_not_accused():
    @rule(op.Div(op.Mul("x", const("a")), const("c")), fidelity=ROUNDING)
    def fold_factors(b, x, a, c):
        return b.Mul(x, b.fold(b.Div(a, c)))

    module = parse("fn main(%x: f16[3]) { Tanh(Div(Mul(%x, f16[1024]), f16[512])) }")
    assert engine.run(module, fold_factors).verify({"x": np.array([0.25, -0.5, 100], np.float16)}).holds


@pytest.mark.parametrize(("kind", "keys"), [("string", '"ant", "bee", "cat", "dog"'), ("int64", "100, 2000, 31, 407")])
def test_the_categories_of_an_encoder_are_seeded(kind, keys):
    def encoder(values, name):
        node = f"y = ai.onnx.ml.LabelEncoder<keys_{kind}s = [{keys}], values_int64s = [{values}]>(x)"
        text = f'<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]> g ({kind}[2] x) => (int64[2] y) {{{node}}}'
        onnx.save(onnx.parser.parse_model(text), name)
        return name

    assert engine.run(encoder("1, 2, 3, 4", "a.onnx")).verify(exported=True).is_green
    for values in "0, 2, 3, 4", "1, 2, 3, 0":
        assert engine.compare("a.onnx", encoder(values, "b.onnx")).verify().differs


def test_a_value_of_yours_that_the_written_file_cannot_take_is_not_dropped_in_silence():
    text = "g (float[2] w, float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
    run = engine.run(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {text}'), target="tflite")
    assert run.verify({"x": [3, 4]}, exported="m.tflite").is_green
    (warning,) = run.verify({"x": [3, 4], "w": [5, 6]}, exported="m.tflite").warnings
    assert "no input w" in warning


def test_the_steps_of_a_lossy_pass_have_the_same_verdicts_however_they_are_asked_for():
    run = engine.run("example:QuantizeWeights")
    assert [each.status for each in run.verdicts().values()] == [Status.LOSSY]
