import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from passlens.engine.debug.sources import samples
from passlens.engine.ops.arithmetic import Rsqrt
from passlens.engine.passes import all_passes
from passlens.engine.rewrite import LOSSY
from passlens.sample_models import make
from support.oracle import assert_same, runtime_outputs

TRANSFORMER = samples()["transformer"].path
FEED = {"tokens": np.random.default_rng(0).standard_normal((2, 5, 32), np.float32)}


def test_run_writes_a_smaller_model_with_the_same_results(passlens):
    done = passlens("run", TRANSFORMER, "-o", "out.onnx", "--verify", "--json")
    report = json.loads(done.stdout)
    assert done.exit_code == 0
    assert report["passes"][-1]["nodes"] == report["nodes"]["after"] == len(onnx.load("out.onnx").graph.node)
    assert report["nodes"]["after"] < report["nodes"]["before"] / 2
    assert_same(runtime_outputs("out.onnx", FEED), runtime_outputs(TRANSFORMER, FEED))


def test_verify_catches_a_fault_of_the_export_and_writes_nothing(passlens, monkeypatch):
    Path("root.ir").write_text("fn main(%x: f32[4]) { Rsqrt(Exp(%x)) }")
    assert passlens("run", "root.ir", "-o", "right.onnx", "--verify").exit_code == 0
    monkeypatch.setattr(Rsqrt, "lower", lambda self, b, x: b.Sqrt(x))
    assert passlens("run", "root.ir", "-o", "wrong.onnx", "--verify").exit_code == 1
    assert "lower_for_target" in passlens("culprit", "root.ir", "--target", "onnx").stdout
    done = passlens("run", "root.ir", "-p", "default,-LowerForTarget", "-o", "wrong.onnx", "--verify")
    assert done.exit_code == 1 and "reading the model and writing it" in done.stdout
    assert not Path("wrong.onnx").exists()


def test_verify_follows_tuples_into_the_inputs_and_outputs_that_export_makes_of_them(passlens):
    Path("pairs.ir").write_text("fn main(%p: (f32[4], (f32[4], f32[2]))) { ((Exp(%p.0), Neg(%p.1.0)), Abs(%p.1.1)) }")
    done = passlens("run", "pairs.ir", "-o", "pairs.onnx", "--verify")
    assert done.exit_code == 0 and "exact" in done.stdout


def test_run_says_what_a_higher_opset_would_gain_and_that_is_true(passlens):
    passlens("run", TRANSFORMER, "-p", "none", "--opset", 13, "-o", "old.onnx")
    advice = passlens("run", "old.onnx").stdout.splitlines()[-2]
    nodes = json.loads(passlens("run", "old.onnx", "--opset", 20, "--json").stdout)["nodes"]["after"]
    promised = re.fullmatch(r"--opset 20 would leave at most (\d+) nodes, by fusing Gelu, LayerNormalization", advice)
    assert nodes <= int(promised[1]) < json.loads(passlens("run", "old.onnx", "--json").stdout)["nodes"]["after"]


@pytest.mark.parametrize(
    "options",
    [("--dim", "batch=2", "--dim", "sequence=5"), ("--shape", "tokens=2,5,32"), ("--shape", "tokens=[2x5x32]")],
)
def test_sizes_can_be_fixed(passlens, options):
    passlens("run", TRANSFORMER, *options, "-o", "out.onnx")
    assert [dim.dim_value for dim in onnx.load("out.onnx").graph.output[0].type.tensor_type.shape.dim] == [2, 5, 32]


def test_exec_computes_what_the_runtime_does(passlens):
    np.savez("in.npz", **FEED)
    assert passlens("exec", TRANSFORMER, "--inputs", "in.npz", "--outputs", "out.npz").exit_code == 0
    assert_same(dict(np.load("out.npz")), runtime_outputs(TRANSFORMER, FEED))


def test_show_prints_any_step_with_its_annotations(passlens):
    steps = [passlens("show", "example:convnet", "-p", "FuseBatchNormWithConv", "--step", n).stdout for n in (0, 2)]
    assert [text.count("BatchNormalization(") for text in steps] == [5, 3]
    text = passlens("show", "example:convnet", "-p", "AnnotateUsedMemory,CapturePostDfsIndexInSpans").stdout
    assert "io_used_memory" in text and 'span="index:' in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run", "absent.onnx"), "absent.onnx"),
        (("run", "example:nothing"), "the samples are convnet"),
        (("run", TRANSFORMER, "-p", "FoldConstnat"), "did you mean FoldConstant"),
        (("run", TRANSFORMER, "--dim", "batch"), "NAME=SIZE"),
        (("run", TRANSFORMER, "--dim", "btach=1"), "btach"),
        (("run", TRANSFORMER, "--shape", "tokens=1,2"), "tokens"),
        (("run", TRANSFORMER, "--opset", "99"), "opset 99"),
        (("run", TRANSFORMER, "-o", "no/such/folder.onnx"), "folder.onnx"),
        (("run", "example:functional", "-p", "none", "-o", "out.onnx"), "ONNX"),
        (("show", TRANSFORMER, "--step", "3"), "no step 3"),
        (("show", TRANSFORMER, "-o", "out.onnx"), ".svg"),
        (("exec", TRANSFORMER, "--inputs", "out.onnx"), "out.onnx"),
    ],
)
def test_bad_input_names_its_cause_and_harms_nothing(passlens, arguments, cause):
    Path("out.onnx").write_text("precious")
    done = passlens(*arguments)
    assert done.exit_code == 2 and cause in done.stderr
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.onnx", "precious")]


@pytest.mark.parametrize("kind", all_passes(), ids=lambda kind: kind.name)
def test_every_pass_changes_its_example_and_keeps_its_results(passlens, kind):
    done = passlens("run", f"example:{kind.name}", "--json", *["--verify"] * (kind.fidelity is not LOSSY))
    assert done.exit_code == 0, done.stderr
    rewrites = sum(record["rewrites"] for record in json.loads(done.stdout)["passes"] if record["name"] == kind.name)
    assert rewrites or kind.name == "InferType"


@pytest.mark.parametrize("name", samples())
def test_every_sample_has_rewrites_and_only_one_is_wrong(passlens, name):
    done = passlens("run", f"example:{name}", "--verify", "--json")
    assert any(record["rewrites"] for record in json.loads(done.stdout)["passes"])
    assert done.exit_code == (name == "wrong_rewrite")


def test_the_samples_are_what_their_script_makes(tmp_path):
    make.make(tmp_path)
    for made in tmp_path.iterdir():
        assert onnx.load(made) == onnx.load(samples()[made.stem].path)


def test_run_loads_no_heavy_library_and_ignores_a_users_engine_py(tmp_path):
    (tmp_path / "engine.py").write_text("raise SystemExit('shadowed')")
    command = [sys.executable, "-X", "importtime", "-m", "passlens.workbench", "run", TRANSFORMER, "-o", "out.onnx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"PySide6", "rich", "lark", "networkx", "pygraphviz", "onnx.reference", "onnxruntime"}


def test_a_verified_report_of_a_wrong_run_is_written_and_ends_with_status_1(passlens):
    assert passlens("show", "example:wrong_rewrite", "-o", "report.html", "--verify").exit_code == 1
    assert Path("report.html").stat().st_size


def test_run_says_what_stopped_a_rule_of_yours_that_never_fired(passlens):
    source = (
        "from passlens.engine.rewrite import op, rule\n@rule(op.Relu(op.Exp('x')))\ndef idle(b, x): return b.Exp(x)"
    )
    Path("mine.py").write_text(source)
    assert "idle never fired: nearest at Relu" in passlens("run", "example:convnet", "--rules", "mine.py").stdout
