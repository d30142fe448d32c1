"""No output replaces a file that an input reads."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from passlens import engine
from passlens.engine.errors import ExportError
from passlens.engine.formats.text import parse
from passlens.engine.view.control.opening import Opening
from passlens.engine.view.session import Session

RULES = """
from passlens.engine.rewrite import op
from passlens.engine.rewrite import rule

@rule(op.Relu("x"))
def drop_relu(b, x):
    return x
"""
FEED = {"x": np.linspace(-1, 1, 400, dtype=np.float32)}
EVERY_INPUT = ("m.onnx", "--inputs", "feed.npz", "--rules", "mine.py", "-p", "none")


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    """Has a model, its weights, a feed and a rule file in the folder, and checks that the last three stay."""
    monkeypatch.chdir(tmp_path)
    proto = engine.to_onnx(parse(f"fn main(%x: f32[400]) {{ Relu(Mul(%x, f32{[2] * 400})) }}"))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="w.data")
    np.savez("feed.npz", **FEED)
    Path("mine.py").write_text(RULES)
    before = {name: Path(name).read_bytes() for name in ("w.data", "feed.npz", "mine.py")}
    yield
    assert {name: Path(name).read_bytes() for name in before} == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("victim", ["w.data", "feed.npz", "mine.py"])
@pytest.mark.parametrize(
    "words",
    [
        "exec --outputs out.npz",
        "run --no-verify -o out.onnx",
        "run --no-verify -o out.ir",
        "run --save out.plrun",
        "show -o out.svg",
        "show -o out.html",
    ],
)
def test_no_command_writes_through_a_link_to_an_input(passlens, words, victim, link):
    command, *options = words.split()
    link(victim, options[-1])
    result = passlens(command, *EVERY_INPUT, *options)
    assert result.exit_code == 2
    assert f"{victim}, which is read as" in result.output


def test_arrays_do_not_replace_the_weights(passlens):
    result = passlens("exec", "m.onnx", "--outputs", "w.data")
    assert (result.exit_code, "weights of a model" in result.output) == (2, True)


@pytest.mark.parametrize("words", ["run -o out.ir", "show -o out.svg", "exec --outputs out.npz"])
def test_a_model_is_replaced_only_by_one_of_its_format(passlens, words):
    command, *options = words.split()
    os.symlink("m.onnx", options[-1])
    assert passlens(command, "m.onnx", *options).exit_code == 2
    assert passlens("run", "m.onnx", "-o", "m.onnx").exit_code == 0
    np.testing.assert_array_equal(*engine.compute("m.onnx", FEED).values(), np.maximum(2 * FEED["x"], 0))


def test_python_does_not_replace_the_weights():
    os.symlink("w.data", "out.onnx")
    with pytest.raises(ExportError, match="weights of a model"):
        engine.save("m.onnx", "out.onnx")


def test_a_saved_run_is_replaced_only_by_one(passlens):
    engine.run("m.onnx").save("a.plrun")
    os.symlink("a.plrun", "out.svg")
    assert passlens("show", "a.plrun", "-o", "out.svg").exit_code == 2
    assert passlens("run", "a.plrun", "--save", "a.plrun").exit_code == 0


def test_a_reproducer_does_not_replace_the_one_that_it_is_made_from():
    engine.run("m.onnx", "rules", rules="mine.py").culprit("feed.npz").reproducer("repro")
    finding = engine.run("repro/before.onnx", "rules", rules="mine.py").culprit("repro/inputs.npz")
    before = {path: path.stat().st_ino for path in Path("repro").iterdir()}
    with pytest.raises(ExportError, match="is read as"):
        finding.reproducer("repro")
    assert {path: path.stat().st_ino for path in Path("repro").iterdir()} == before


@pytest.mark.parametrize("victim", ["w.data", "feed.npz", "mine.py"])
def test_a_window_does_not_replace_its_inputs(victim):
    session = Session()
    session.findings.inputs = "feed.npz"
    session.open(Opening("m.onnx", "none", "mine.py"))
    session.wait()
    os.symlink(victim, "out.svg")
    session.do("export_picture", "out.svg")
    session.wait()
    session.close()
    assert "is read as" in session.notice.text
