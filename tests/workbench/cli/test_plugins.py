"""The definitions of docs/extending.md, used from the command line as one file of a user's."""

import ast
import re
from pathlib import Path

import pytest

from passlens import engine
from passlens.engine.extend import TARGETS, Target
from passlens.engine.view.commands import COMMANDS

PAGE = Path(__file__).parents[3] / "docs/extending.md"
USE = ("--target", "micro", "--judge", "reference", "-o", "out.mir")


@pytest.fixture(autouse=True)
def mine(passlens, restored_registries):
    tree = ast.parse("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)))
    definitions = (text for text in map(ast.unparse, tree.body) if not re.match(r"assert|run =|engine\.save", text))
    Path("mine.py").write_text("\n".join(definitions))
    engine.save(engine.parse("fn main(%x: f32[1, 8]) { Softmax(Mul(Mul(%x, %x), 3.0)) }"), "model.onnx")


@pytest.mark.parametrize("loading", [("--plugin", "mine.py", "-p", "FuseScaledSquare"), ("--rules", "mine.py")])
def test_one_file_adds_an_operator_a_rule_a_target_a_runner_and_a_format(passlens, loading):
    for _ in range(2):  # the second time, its entries replace their own
        result = passlens("run", "model.onnx", *USE, *loading)
        assert result.exit_code == 0, result.output
        assert re.search(r"Judge +reference", result.stdout)
    text = Path("out.mir").read_text()
    assert text.startswith("MARKED") and "ScaledSquare" in text and "Softmax" not in text


def test_the_help_lists_what_a_plug_in_adds(passlens, monkeypatch):
    assert "micro" not in re.findall(r"\w+", passlens("run", "--help").stdout)
    monkeypatch.setenv("PASSLENS_PLUGINS", "mine.py")
    assert ".mir" in passlens("--help").stdout
    assert {"micro", "reference", "mir"} <= set(re.findall(r"\w+", passlens("run", "--help").stdout))
    assert "reference" in passlens("crosscheck", "--help").stdout


def test_the_file_dialogs_list_a_format_that_is_added_late(passlens):
    questions = [COMMANDS[name].ask for name in ("open", "compare", "export_model", "export_result")]
    assert not any(".mir" in question.current_endings() for question in questions)
    passlens("passes", "--plugin", "mine.py")
    assert all(".mir" in question.current_endings() for question in questions)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("TARGETS.add(Target('onnx'))", "line 2: PasslensError: the target name onnx is already taken"),
        ("TARGETS.add(Target('micro'))", "micro is already taken"),
        ("for _ in 'ab': TARGETS.add(Target('twice'))", "twice is already taken"),
        ("1 / 0", "other.py, line 2: ZeroDivisionError"),
    ],
)
def test_a_faulty_plug_in_is_named(passlens, source, message):
    Path("other.py").write_text(f"from passlens.engine.extend import TARGETS, Target\n{source}")
    result = passlens("passes", "--plugin", "mine.py", "--plugin", "other.py")
    assert result.exit_code == 2 and message in result.stderr


def test_a_notebook_cell_replaces_its_own_entry():
    notebook = {"__name__": "__main__", "TARGETS": TARGETS, "Target": Target}
    for opset in (13, 17):
        exec(f"TARGETS.add(Target('board', {opset}))", notebook)
    assert TARGETS["board"].opset == 17
