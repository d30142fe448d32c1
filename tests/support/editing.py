"""Edits on ONNX files, with ONNX Runtime as the judge."""

import numpy as np
import onnx

from passlens import engine
from passlens.engine.formats.text import parse
from passlens.engine.ir import Transaction
from passlens.engine.ops import Relu
from passlens.engine.rewrite import Pass
from support.oracle import runtime_outputs
from support.rewriting import rewritten


def as_read(text):
    """The module of some IR text as it is read from ONNX, and so with a declared signature."""
    return engine.load(engine.to_onnx(parse(text)))


def edited(text, pipeline):
    """The ONNX models before and after a pipeline."""
    run = rewritten(as_read(text), pipeline)
    before, after = engine.to_onnx(run.start), engine.to_onnx(run.result)
    onnx.checker.check_model(after, full_check=True)
    return before, after


def answer(model, **feed):
    """The outputs in order."""
    return list(runtime_outputs(model, feed).values())


def names(values):
    return [value.name for value in values]


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


class DropRelu(Pass):
    """A wrong pass."""

    def transform(self, module):
        for ref in module:
            if isinstance(ref.op, Relu):
                b = Transaction(module, "drop_relu", ref)
                b.replace(ref, ref.operands[0])
                b.commit()
