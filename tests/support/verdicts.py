"""Rules, models and dumps whose verdicts are less than green."""

import shlex
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from passlens import engine
from passlens.engine.formats.text import parse
from passlens.workbench.cli import cli

#: It claims to be exact, and rounds.
MISLABELLED = (
    "from passlens.engine.rewrite import EXACT\n"
    '@rule(op.Abs("x"), fidelity=EXACT)\ndef a(b, x):\n    return b.Exp(b.Log(b.Max(x, b.Neg(x))))\n'
)
#: It is off by about one part in a thousand.
SLIGHTLY_WRONG = '@rule(op.Abs("x"))\ndef a(b, x):\n    return b.Max(b.Mul(x, 1.001), b.Neg(x))\n'
CHAIN = 'fn main(%x: f32[8]) { %s = Sin(%x) <name="sin"> %a = Abs(%s) <name="abs"> %y = Exp(%a) <name="exp"> %y }'
#: Its Expand does nothing only if both inputs have the same n.
EQUAL_SIZES = "fn main(%x: f32[n], %y: f32[n]) { Add(Expand(%x, Shape(%y)), Sin(%y)) }"


def saved(folder, text=CHAIN):
    engine.save(parse(text), path := Path(folder, "model.onnx"))
    return str(path)


def dump_with_a_wrong_abs(folder):
    """The values of CHAIN from a device whose Abs does nothing."""
    x = np.linspace(-3, 3, 8, dtype=np.float32)
    np.savez(path := Path(folder, "device.npz"), x=x, s=np.sin(x), a=np.sin(x), y=np.exp(np.sin(x)))
    return str(path)


def status_of(command):
    return CliRunner().invoke(cli, shlex.split(command)[1:]).exit_code
