"""Edits to the signature, and edits that change the meaning."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from passlens import engine
from passlens.engine.debug.verifying.verdict import Status
from passlens.engine.errors import PassError
from support.editing import DropRelu, answer, as_read, edited, floats, names
from support.rewriting import rewritten

NET = """
fn main(%x: f32[n, 4], %y: f32[n, 4]) {
  %bias = [1.0, 2.0, 3.0, 4.0]
  %shifted = Add(%x, %bias)
  %active = LeakyRelu(%shifted, alpha=0.5)
  %sum = Add(%active, %shifted)
  (%sum, Relu(%y))
}
"""
BIAS = np.float32([1, 2, 3, 4])
X, Y = 5 * floats(3, 4), floats(3, 4)
S = X + BIAS


def leaky(x, alpha=0.5):
    return np.where(x < 0, alpha * x, x)


@pytest.mark.parametrize(
    ("pipeline", "feed", "first"),
    [
        ("SetAttribute(active, alpha, 2)", {}, leaky(S, 2) + S),
        ("SetOperator(sum, Mul)", {}, leaky(S) * S),
        ("SetOperator(sum, Concat, {axis: 1})", {}, np.hstack([leaky(S), S])),
        ("SetConstant(bias, 0)", {}, leaky(X) + X),
        ("Bypass(active)", {}, 2 * S),
        ("Bypass(sum, operand=1)", {}, S),
        ("Insert(shifted, Mul, [3])", {}, 3 * (leaky(S) + S)),
        ("Insert(shifted, Mul, [y], before=active)", {}, leaky(S * Y) + S),
        ("Insert(sum, ReduceSum, [[1]], {keepdims: 0})", {}, (leaky(S) + S).sum(1)),
        ("BindInput(x, [4, 3, 2, 1])", {"x": None}, np.full((3, 4), 10)),
        ("SetInputLayout(x, NC, CN),SetInputType(x, float64)", {"x": X.T.astype(float)}, leaky(S) + S),
        ("SelectOutputs([output_1]),SelectInputs([y])", {"x": None}, np.maximum(Y, 0)),
        (
            "Prepend('fn main(%x: i32[n, 4]) { Cast(%x, to=f32) }', {x: output})",
            {"x": np.ones((3, 4), "i")},
            [2 * BIAS + 2] * 3,
        ),
        ("Append('fn main(%a: f32[m, 4], %b: f32[m, 4]) { Sub(%a, %b) }')", {}, leaky(S) + S - np.maximum(Y, 0)),
    ],
)
def test_an_edit_computes_what_it_says(pipeline, feed, first):
    _, after = edited(NET, f"{pipeline},default")
    feed = {name: value for name, value in ({"x": X, "y": Y} | feed).items() if value is not None}
    assert names(after.graph.input) == list(feed)
    assert_allclose(answer(after, **feed)[0], first, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("SetAttribute(activ, alpha, 1)", "did you mean active"),
        ("SetAttribute(active, alfa, 1)", "did you mean alpha"),
        ("SetAttribute(active, alpha, big)", "must be a number"),
        ("SetOperator(active, Rellu)", "did you mean Relu"),
        ("SetConstant(bias, [1, 2, 3])", r"Add shifted cannot take \(f32\[n, 4\], f32\[3\]\)"),
        ("Insert(active, Cast, attributes={to: i32})", "Add sum cannot take"),
        ("Insert(shifted, Add, [active])", "comes after the new node"),
        ("SelectInputs([y])", "need the input x"),
        ("BindInput(x, [1, 2])", "does not fit"),
        ("SetInputType(x, i8),BindInput(x, 300)", "300 is not a tensor of i8"),
        ("Append('fn main(%a: f32[2, 5]) { Neg(%a) }', {a: sum})", "the output that would feed it is"),
    ],
)
def test_a_refusal_gives_its_reason(pipeline, message):
    with pytest.raises(PassError, match=message):
        rewritten(as_read(NET), pipeline)


def test_a_change_of_meaning_is_intended_and_hides_no_later_fault():
    finding = engine.run(as_read(NET), "Bypass(active),default").culprit(exported=True)
    assert not finding and finding.verdicts[1].status is finding.verdict.status is Status.INTENDED
    assert finding.verdict.holds and not finding.verdict.is_green
    finding = engine.run(as_read(NET), ["Bypass(active)", DropRelu()]).culprit(judge="numpy")
    assert finding.verdict.differs and finding.step.number == 2


def test_an_edit_after_which_the_model_does_not_run_differs():
    finding = engine.run(
        as_read("fn main(%x: f32[n]) { %y = Relu(%x)  Neg(%y) }"), "Insert(y, Gather, [[999]])"
    ).culprit()
    assert finding.verdict.differs and "no longer runs" in finding.verdict.reason


def test_binding_an_input_is_checked_on_the_feeds_that_suit_its_value():
    text = "fn main(%x: f32[n], %at: i64[]) { Gather(%x, %at) }"
    run = engine.run(as_read(text), "BindInput(at, 2)")
    short, long = ({"x": floats(length), "at": np.array(0)} for length in (1, 3))
    assert run.verify([short, long], judge="numpy").holds
    assert run.verify(short, judge="numpy").status is Status.NOT_CHECKED


@pytest.mark.parametrize("edit", ["SetOperator(shifted, Sub)", "Bypass(active)"])
def test_a_change_reaches_the_outputs_through_lets(edit):
    run = engine.run(as_read(NET), f"ToANormalForm,{edit}")
    assert run.verify(judge="numpy").status is Status.INTENDED


def test_a_function_that_calls_share_is_not_edited():
    text = "fn twice(%a: f32[2]) { %inner = Add(%a, %a)  Neg(%inner) }  fn main(%x: f32[2]) { @twice(%x) }"
    with pytest.raises(PassError, match="part of the function twice"):
        rewritten(text, "Bypass(inner)")


def test_a_constant_is_set_without_an_attribute_of_the_same_value():
    model = onnx.parser.parse_model("""<ir_version: 7, opset_import: ["" : 10]>
        g (float[3] x) => (float[3] y) <float shift = {1.0}> { low = Clip <min = 1.0> (x)  y = Add(low, shift) }""")
    result = engine.run(model, "SetConstant(shift, 5)").result
    assert engine.compute(result, {"x": np.float32([0, 2, 4])})["y"].tolist() == [6, 7, 9]
