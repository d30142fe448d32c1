"""One edit at all like places, and edits of nodes that have no name."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.errors import PassError
from passlens.engine.formats.text import parse
from passlens.engine.passes import parse_pipeline
from passlens.engine.passes.editing.everywhere import generalised
from passlens.engine.passes.editing.likeness import Likeness
from passlens.engine.passes.editing.surgery import Surgery

MODEL = """fn main(%x: f32[4], %c: bool[]) {
  %half = f32(0.5)
  %a = Mul(%x, %half)
  %b = Mul(%a, %half)
  %kept = Mul(%b, f32(3))
  if %c { Mul(LeakyRelu(%kept, alpha=0.1), f32(0.5)) } else { LeakyRelu(%kept) }
}"""
X = np.float32([-8, -1, 2, 16])


def leaky(x, alpha=0.1):
    return np.where(x < 0, x * np.float32(alpha), x)


@pytest.mark.parametrize(
    ("by_hand", "expected"),
    [
        ("Bypass(a)", leaky(X * 3)),
        ("SetOperator(b, Add)", leaky((X + 1) * 3) + 0.5),
        ("SetConstant(half, 2)", leaky(X * 12) * 2),
        ("Insert(a, Add, [1])", leaky(((X / 2 + 1) / 2 + 1) * 3) / 2 + 1),
        ("Insert(a, Add, [1], before=b)", (leaky(((X + 1) / 2 + 1) / 2 * 3) + 1) / 2),
        ("SetAttribute('output.inputs[1][0]', alpha, 0.5)", leaky(X * 0.75, 0.5) / 2),
    ],
)
def test_an_edit_by_hand_is_made_at_all_like_places(by_hand, expected):
    module = parse(MODEL)
    run = engine.run(module, str(generalised(parse_pipeline(by_hand).passes[0], module)))
    assert len(run) == 1
    assert np.allclose(engine.compute(run.result, {"x": X, "c": np.array(True)})["output"], expected)


@pytest.mark.parametrize(
    ("like", "count"),
    [("Mul", 4), ("Mul(_, 0.5)", 3), ("Mul(const, _)", 0), ("LeakyRelu()", 1), ("LeakyRelu(alpha=_)", 2)],
)
def test_likeness(like, count):
    assert len(Likeness.parse(like).places(parse(MODEL))) == count


@pytest.mark.parametrize(
    ("pipeline", "reason"),
    [
        ("Everywhere(Relu, 'Bypass(it)')", "no node is like Relu"),
        ("Everywhere(Mul, 'Bypass(a)')", "`it`"),
        ("Everywhere(Mul, FreeBatch)", "one edit of these"),
        ("Everywhere('LeakyRelu(beta=1)', 'Bypass(it)')", "no attribute 'beta'"),
        ("Everywhere(Mul, 'Bypass(it, 2)')", "at Mul a"),
        ("Expose(['output.inputs[1]'])", "lies in a branch"),
    ],
)
def test_refusals(pipeline, reason):
    with pytest.raises(PassError, match=reason):
        engine.run(parse(MODEL), pipeline)


def test_every_node_has_an_address():
    module = parse("fn main(%x: f32[2]) { (Add(Neg(Neg(%x)), f32[1, 2]), Split(Exp(%x), outputs=2).1) }")
    b = Surgery(module, "test")
    for ref in module:
        assert not ref.op.computes or b.node(b.name_of_node(ref)).id == ref.id
        assert not (ref.op.computes or ref.is_const) or b.value(b.name_of_value(ref)).id == ref.id
    renamed = engine.run(module, "Rename('output_0.inputs[0][0]', negated),Extract(outputs=[negated])")
    assert engine.compute(renamed.result, {"x": X[:2]})["negated"].tolist() == [8, 1]
