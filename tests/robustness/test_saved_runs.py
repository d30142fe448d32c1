"""A saved run whose checksums are right, but whose steps are not, is refused as it is opened."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.debug.run import Run
from passlens.engine.errors import ModelError
from passlens.engine.formats.text import parse
from passlens.engine.ir import (
    Call,
    Const,
    Global,
    Item,
    Quantisation,
    Scope,
    Tensor,
    TensorType,
    Tuple,
    TupleType,
    dtypes,
)
from passlens.engine.ops import Expand, Gather, Relu, Transpose

MODEL = """fn main(%x: f32[2]) {
  %w = f32[1, 2]  %a = Mul(%x, %w)  %b = Cos(%a)  %c = Add(%b, %x)
  Neg(Neg(Identity(%c)))
}"""
X, W, A, B, C = range(1, 6)
PAIR = Tensor(np.ones(2, np.float32))


def forged(folder, id, **fields):
    """A run that has a wrong node only between two steps, since the second takes the first back."""
    run = engine.run(parse(MODEL))
    header, old = run.start.header, run.start.nodes[id]
    blank = run.trace[0]._replace(stands_for={}, derived_from={}, header_after=header)
    run.trace[:0] = [blank._replace(after={id: node}) for node in (old._replace(**fields), old)]
    run.passes[-1].end = len(run)
    run.save(folder / "forged.plrun")
    return folder / "forged.plrun"


def constant(op, *operands, shape=(2,)):
    tensor = Tensor.derived(op, operands, TensorType(dtypes.FLOAT32, shape))
    return {"op": Const(tensor=tensor), "type": tensor.type}


@pytest.mark.parametrize(
    ("id", "fields", "message"),
    [
        (B, {"inputs": (A, A)}, "Cos b does not fit its operands"),
        (B, {"type": TensorType(dtypes.FLOAT32, (3,))}, "does not fit its operands"),
        (X, {"type": TupleType(())}, "does not fit its operands"),
        (B, {"inputs": (999,)}, "reads a node that is not there"),
        (B, {"inputs": (X,)}, "Mul a is not reachable"),
        (A, {"inputs": (C, W)}, "depends on its own result"),
        (A, {"scope": Scope(None)}, "out of its scope"),
        (X, {"op": Tuple()}, "is bound, but no variable"),
        (W, {"inputs": (W,)}, "too few or too many inputs"),
        (W, {"op": Global(function="gone")}, "names no function"),
        (W, {"type": PAIR.type._replace(values=(1.0,))}, "not the elements"),
        (W, constant(Transpose(), PAIR, PAIR), "not the operands that it takes"),
        (W, constant(Relu(), PAIR, shape=(3,)), r"Relu gives f32\[2\], not f32\[3\]"),
        (W, constant(Expand(), PAIR, Tensor(np.array([2**40, 2])), shape=(2**40, 2)), "more than 4 GB"),
        (B, {"op": Relu(activation="Gelu")}, "activation must be one of"),
        (B, {"op": Relu(quant=Quantisation(dtypes.INT32, (), ()))}, "needs one scale"),
        (B, {"annotations": {"_metadata": 1}}, "_metadata must be a list"),
        (B, {"name": "\ud800"}, "surrogate"),
    ],
)
def test_a_wrong_step_is_refused(tmp_path, id, fields, message):
    with pytest.raises(ModelError, match=f"forged.plrun is damaged.*{message}"):
        Run.open(forged(tmp_path, id, **fields))


@pytest.mark.parametrize("kind", [Item, Call])
def test_a_missing_field_or_argument_is_refused(tmp_path, kind):
    module = parse("fn pair(%a: f32[2]) { (%a, %a) }  fn main(%x: f32[2]) { (@pair(%x).0, %x) }")
    ref = next(ref for ref in module if isinstance(ref.op, kind))
    wrong = {"op": Item(index=2)} if kind is Item else {"inputs": ref.node.inputs[:1]}
    module.put(ref.id, ref.node._replace(**wrong))
    engine.run(module, "none").save(tmp_path / "forged.plrun")
    with pytest.raises(ModelError, match="does not fit its operands"):
        Run.open(tmp_path / "forged.plrun")


def test_a_step_that_is_only_pointless_is_kept(tmp_path):
    assert isinstance(Run.open(forged(tmp_path, B, op=Relu())).module_at(1)[B].op, Relu)


def test_a_recipe_that_cannot_be_computed_says_so_when_it_is_needed(tmp_path):
    run = Run.open(forged(tmp_path, W, **constant(Gather(), PAIR, Tensor(np.array([7] * 99)), shape=(99,))))
    with pytest.raises(ModelError, match="cannot be derived by Gather"):
        engine.to_onnx(run.module_at(1))
