"""A model and two rules on which recipes are edited, and a way to hold a run against its command."""

import shlex
from pathlib import Path

from click.testing import CliRunner

from passlens import engine
from passlens.engine.formats.text import parse
from passlens.workbench.cli import cli

IMPORTS = "from passlens.engine.rewrite import op, rule\n"
A = '@rule(op.Abs("x"))\ndef a(b, x):\n    return b.Max(x, b.Neg(x))\n'
WRONG_A = A.replace("b.Max(x, b.Neg(x))", "b.Relu(x)")
B = '@rule(op.Min("x", "y"))\ndef other(b, x, y):\n    return b.Neg(b.Max(b.Neg(x), b.Neg(y)))\n'
FOLD = "fold_affine_into_producer"


def blocks(count=5):
    """Each block has work for two passes of `default`, and for each of the rules A and B."""
    body = "".join(
        f"""%i{n} = Identity(%x{n}) <name="copy{n}">
        %c{n} = Conv(%i{n}, f32[[[[{n + 1}]], [[-2]]], [[[-3]], [[1]]]]) <name="conv{n}">
        %n{n} = BatchNormalization(%c{n}, f32[1, 2], f32[0, 1], f32[1, 0], f32[9, 7]) <name="norm{n}">
        %x{n + 1} = Min(Abs(%n{n}) <name="abs{n}">, Exp(Sin(%x{n}))) <name="min{n}">
        """
        for n in range(count)
    )
    return parse(f"fn main(%x0: f32[n, 2, 3, 3]) {{ {body} %x{count} }}")


def saved_blocks(folder, count=5):
    engine.save(blocks(count), path := Path(folder, "blocks.onnx"))
    return str(path)


def rule_file(folder, name, source):
    (path := Path(folder, name)).write_text(IMPORTS + source)
    return path


def operators(run, name):
    return [ref.node.name for ref in run.result if ref.op.name == name]


def assert_command_writes_the_same(command, path):
    """`path` has been exported, and `command` is the one that was offered with it."""
    exported = Path(path).read_bytes()
    Path(path).unlink()
    result = CliRunner().invoke(cli, [*shlex.split(command)[1:], "--no-verify"])
    assert result.exit_code == 0, (command, result.output)
    assert Path(path).read_bytes() == exported, command
