"""The slips of a first day. Each gets a message that says what to do."""

import json
from pathlib import Path

import numpy as np
import pytest

from passlens import engine
from passlens.engine.debug.explaining.node_lookup import find_node
from passlens.engine.debug.recording.size_assignments import parse_assignments
from passlens.engine.formats.text import parse
from passlens.engine.passes.spelling import parse_arguments

CONVNET = "example:convnet"


def write_rule(pattern, result, fidelity="EXACT"):
    header = "import numpy as np\nfrom passlens.engine.rewrite import *\n"
    Path("mine.py").write_text(f"{header}@rule({pattern}, fidelity={fidelity})\ndef mine(b, x):\n    return {result}\n")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("rnu", CONVNET), "did you mean run?"),
        (("optimize", CONVNET), "the commands are open, run"),
        (("run", "example:convent"), "did you mean convnet?"),
        (("run", CONVNET, "-o", "absent/out.onnx"), "there is no folder absent"),
        (("run", CONVNET, "--save", "absent/run.plrun"), "there is no folder absent"),
        (("show", CONVNET, "-o", "absent/report.html"), "there is no folder absent"),
        (("run", CONVNET, "-p", "-FoldAffine"), "as in default,-FoldAffine"),
        (("run", "example:transformer", "--dim", "sequence=1k"), "sizes that are whole numbers"),
        (("memory", CONVNET, "-p", "FreeBatch", "--dim", "batch=8"), "FreeBatch opens the size batch"),
        (("run", CONVNET, "-o", "out"), "end its name with .onnx"),
    ],
)
def test_a_slip_is_named_before_any_pass_runs(passlens, monkeypatch, arguments, advice):
    monkeypatch.setattr("passlens.engine.debug.run.Run.execute", None)
    done = passlens(*arguments)
    assert done.exit_code == 2 and advice in done.stderr


@pytest.mark.parametrize(
    ("pattern", "result", "advice"),
    [
        ("op.Rellu('x')", "x", "did you mean Relu"),
        ("op.Relu('x')", "b.relu(x)", "did you mean Relu?"),
        ("op.Softmax('x', axes=1)", "x", "no attribute 'axes'; it has axis"),
        ("op.Relu('x')", "b.Softmax(x, dim=1)", "no attribute 'dim'; it has axis"),
        ("op.Relu('x')", "b.Cast(x, to=np.float32)", 'such as np.dtype("float32")'),
        ("op.Erf('x')", "x", "lacks the outermost operator"),
    ],
)
def test_a_slip_in_a_rule_is_met_with_what_would_do(passlens, pattern, result, advice):
    write_rule(pattern, result)
    assert advice in passlens("run", CONVNET, "--rules", "mine.py", "-p", "rules").output


@pytest.mark.parametrize(
    "typed",
    [
        "Extract(outputs=[stem/relu])",
        "Extract(outputs=%stem/relu)",
        'Extract(outputs=[%"stem/relu"])',
        "Extract(outputs=[“stem/relu”])",
        "\"Extract(outputs='stem/relu')\"",
    ],
)
def test_a_name_in_a_pipeline_may_be_pasted_from_anywhere(typed):
    assert engine.run(CONVNET, typed).passes[0].pass_ == engine.find_pass("Extract")(outputs=["stem/relu"])


def test_bare_names_of_exporters_are_text_and_numbers_stay_numbers():
    typed = "(/model/layers.0/Add_output_0, onnx::Add_3, present.0.key, -1.5e-3, {a: 2.}, 64K)"
    names = ["/model/layers.0/Add_output_0", "onnx::Add_3", "present.0.key"]
    assert parse_arguments(typed, typed)[0] == [*names, -1.5e-3, {"a": 2.0}, "64K"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("batch=2,sequence=8", {"batch": (2,), "sequence": (8,)}),
        (" batch = 2  past + 1=8 ", {"batch": (2,), "past + 1": (8,)}),
        ("a=1,2,x=[3, 4]; flag=", {"a": (1, 2), "x": (3, 4), "flag": ()}),
        ("input:0=1×3×8", {"input:0": (1, 3, 8)}),
        ("input:0:1x3x8,mask:1x8", {"input:0": (1, 3, 8), "mask": (1, 8)}),
    ],
)
def test_sizes_may_be_written_as_other_tools_write_them(typed, meant):
    assert parse_assignments([typed], "") == meant


@pytest.mark.parametrize("typed", ["%stem/relu", '%"stem/relu"', " stem/relu ", "Relu stem/relu"])
def test_a_node_may_be_named_as_passlens_prints_it(typed):
    assert find_node(engine.load(CONVNET), typed).node.name == "stem/relu"


def test_the_nearest_judge_does_not_hide_the_others(passlens):
    assert "onnxruntime" in passlens("run", CONVNET, "--judge", "ort").stderr


def test_a_lossy_rule_is_told_how_to_get_its_model_written(passlens):
    write_rule("op.Relu('x')", "b.Abs(x)", "LOSSY")
    arguments = "run", CONVNET, "--rules", "mine.py", "-o", "out.onnx"
    assert "--no-verify" in passlens(*arguments).stderr and not Path("out.onnx").exists()
    assert passlens(*arguments, "--no-verify").exit_code == 0 and Path("out.onnx").exists()


def test_inputs_are_neither_ignored_nor_overwritten(passlens):
    Path("abs.ir").write_text("fn main(%x: f32[2]) { Abs(Neg(Neg(%x))) }")
    np.savez("in.npz", x=np.float32([1, -2]))
    assert "exact" in passlens("run", "abs.ir", "--inputs", "in.npz").stdout
    assert passlens("exec", "abs.ir", "--inputs", "in.npz", "--outputs", "./in.npz").exit_code == 2
    assert np.load("in.npz")["x"].tolist() == [1, -2]


def test_no_answer_is_cut_off_or_empty(passlens):
    assert "...\n" not in passlens("--help").stdout.partition("Commands:")[2]
    assert "nodes in 1 rewrite\n" in passlens("run", CONVNET, "-p", "FoldAndPrune").stdout
    assert "No pass has zebra" in passlens("passes", "zebra").stdout
    assert "→ it fires at #3" in passlens("why", CONVNET, "stem/bn", "--step", 0).stdout


def test_python_says_what_to_pass_in_place_of_a_run_or_a_bare_array():
    with pytest.raises(engine.PasslensError, match=r"give its \.result"):
        engine.to_onnx(engine.run(CONVNET))
    for inputs in np.zeros((1, 5, 32), np.float32), [np.zeros((1, 5, 32), np.float32)]:
        with pytest.raises(engine.PasslensError, match=r"by name, as in \{'tokens': "):
            engine.compute("example:transformer", inputs)


def test_why_gives_the_pipelines_own_reason_before_another_pass():
    text = "opset 17 fn main(%x: f32[4]) { %erf = Erf(Div(%x, 1.4142135))  Mul(Mul(%x, Add(%erf, 1.0)), 0.5) }"
    refused, bolder = engine.run(parse(text)).why("erf")[:2]
    assert refused.pass_name == "FuseOperators"
    assert str(refused.failed) == "Gelu needs opset 20, and this model has 17. Raise the opset"
    assert bolder.hindrance == "FuseGelu is not in the pipeline"


def test_a_step_without_a_pipeline_says_to_add_one(passlens):
    for command in ("show", "memory", "exec"):
        assert "no pipeline was run; add one" in passlens(command, CONVNET, "--step", 4).stderr


def test_a_gate_goes_red_when_its_rule_stops_firing(passlens):
    Path("m.ir").write_text("fn main(%x: f32[2]) { Exp(Neg(Neg(%x))) }")
    gate = "run", "m.ir", "-p", "none", "--rules", "mine.py", "--no-verify", "--json", "-o", "out.onnx", "--expect"
    write_rule("op.Neg(op.Abs('x'))", "x")
    done = passlens(*gate, "mine")
    told = json.loads(done.stdout)
    assert done.exit_code == 1 and not Path("out.onnx").exists()
    assert "no rewrite mine" in told["errors"][0] and "mine never fired" in told["warnings"][0]
    write_rule("op.Neg(op.Neg('x'))", "x")
    assert passlens(*gate, "mine#2").exit_code == 1
    assert passlens(*gate, "mine \r\n").exit_code == 0 and Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("typed", "advice"),
    [("fold_affine_into_producer@stem/bm", "mean fold_affine_into_producer@stem/bn"), ("FoldAffine", "-FoldAffine in")],
)
def test_a_skip_that_names_no_rewrite_gets_advice(passlens, typed, advice):
    assert advice in passlens("run", CONVNET, "--skip", typed).stderr
