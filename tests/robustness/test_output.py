"""Text from a model stays text, and the command line copes with whatever its output is connected to."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from passlens.workbench.cli import cli

NAME = '\x1b]0;title\x07\x9b2J\u202e<script>&"\\N'
MODEL = """fn main(%{0}: f32[{0}]) {{
  %{0}'1 = Unknown(Identity(%{0}), op_type={0}, domain={0}) <name={0}>
  %last = Neg(Neg(%{0}'1))
  %last
}}""".format(json.dumps(NAME))
PASSLENS = [sys.executable, "-m", "passlens.workbench"]


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "model.ir").write_text(MODEL)
    return str(path)


@pytest.mark.parametrize(
    "arguments", [["show"], ["memory"], ["exec"], ["run", "--verify"], ["why", NAME], ["diff", "example:FoldCast"]]
)
def test_control_codes_never_reach_the_terminal(model, arguments):
    output = CliRunner().invoke(cli, [arguments[0], model, *arguments[1:]], color=True).output
    assert "title" in output
    assert not [code for code in ("\x1b]", "\x07", "\x9b", "\u202e") if code in output]


@pytest.mark.parametrize("picture", ["out.svg", "out.dot"])
def test_markup_stays_text_in_pictures(passlens, model, picture):
    assert passlens("show", model, "-o", picture).exit_code == 0
    text = Path(picture).read_text("utf-8")
    assert "&lt;script" in text
    assert "<script" not in text
    if picture.endswith(".svg"):
        ElementTree.fromstring(text)


def test_an_output_that_is_not_utf8():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*PASSLENS, "run", "example:convnet"], capture_output=True, env=environment, check=True)
    assert b" -> " in done.stdout


def test_a_closed_pipe_is_not_a_difference():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*PASSLENS, "run", "example:convnet"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
