"""ToFloat16, judged by onnx's reference evaluator, which really computes in float16."""

import numpy as np
import pytest
from onnx.parser import parse_model
from onnx.reference import ReferenceEvaluator

from passlens import engine
from support.lossy import MLP, db_in_runtime, feeds_of, model_of


def db_in_float16(run, feed):
    want, found = (ReferenceEvaluator(engine.to_onnx(m)).run(None, feed)[0] for m in (run.start, run.result))
    assert found.dtype == want.dtype
    return -10 * np.log10(max(np.square(found - want, dtype=float).sum() / np.square(want, dtype=float).sum(), 1e-30))


def narrow(module):
    return [ref.op.name for ref in module if ref.op.computes and getattr(ref.type, "dtype", None) == np.float16]


def test_casts_stand_only_at_the_ends_and_around_a_skipped_operator():
    model = model_of(MLP)
    run = engine.run(model, "ToFloat16", inputs=feeds_of(model))
    assert narrow(run.result) == ["Cast", "MatMul", "Add", "Relu", "MatMul"] and len(run) == 4
    assert db_in_float16(run, feeds_of(model, seed=1)[0]) > 55
    again = run.skip(3).execute()
    assert narrow(again.result) == ["Cast", "MatMul", "Add", "Cast", "MatMul"]
    assert db_in_float16(again, feeds_of(model, seed=1)[0]) > 55


@pytest.mark.parametrize(
    ("body", "scale", "reason"),
    [
        ("%k = Pow(%x, 2.0)  Tanh(Div(%x, Sqrt(ReduceMean(%k))))", 900, "may overflow in float16"),
        ("%k = Mul(%x, 1e-9)  Add(Tanh(%x), Div(%k, 1e-9))", 1, "would underflow in float16"),
        ("%k = LayerNormalization(%x, random f32[8])  Tanh(%k)", 900, "would overflow"),
        ("%k = Add(%x, Where(Less(%x, -1.0), -3e38, 0.0))  Tanh(Softmax(%k))", 1, "may overflow in float16"),
        ("%k = Add(Mul(%x, 0.1), 900.0)  Tanh(Sub(%k, 900.0))", 1, "do the most harm"),
        ("%k = Mul(%x, 1000.1)  Add(Tanh(%x), Mod(Floor(%k), 2.0, fmod=1))", 1, "step function"),
    ],
)
def test_what_float16_cannot_hold_stays_and_says_why(body, scale, reason):
    model = engine.parse(f"fn main(%x: f32[4, 8]) {{ {body} }}")
    feeds = [{"x": feed["x"] * scale} for feed in feeds_of(model)]
    run = engine.run(model, "ToFloat16", inputs=feeds[1:])
    assert "Tanh" in narrow(run.result) and db_in_float16(run, feeds[0]) > 40
    assert any(reason in str(each.failed) for each in run.why("k"))


def test_a_mask_stays_wide_although_no_feed_was_padded():
    model = engine.parse(
        "fn main(%x: f32[2, 8], %m: f32[2, 8]) { Tanh(Softmax(Add(%x, Transpose(Transpose(Mul(%m, -3e38)))))) }"
    )
    feeds = [feed | {"m": np.zeros((2, 8), "f")} for feed in feeds_of(model)]
    run = engine.run(model, "ToFloat16", inputs=feeds)
    assert len(run) and db_in_float16(run, feeds[0] | {"m": np.ones((2, 8), "f")}) > 50


def test_without_inputs_only_weights_are_narrowed():
    run = engine.run(model := model_of(MLP), "ToFloat16")
    assert not narrow(run.result) and db_in_float16(run, feeds_of(model)[0]) > 60
    assert {ref.dtype.name for ref in run.result if ref.is_const and ref.rank == 2} == {"float16"}
    assert "no real inputs" in run.passes[0].remarks[-1][0]


def test_an_overflow_on_other_inputs_is_seen_although_the_runtime_hides_it():
    model = engine.parse("fn main(%x: f32[4, 8]) { Sqrt(Mul(%x, %x)) }")
    run = engine.run(model, "ToFloat16", inputs=feeds_of(model))
    verdict = run.verify([{"x": np.full((4, 8), 900, "f")}], exported=True)
    assert verdict.differs and "infinity" in verdict.reason


def test_an_operator_with_several_results():
    model = engine.parse("fn main(%x: f32[4, 8]) { %s = Split(Tanh(%x), axis=1, outputs=2)  Mul(%s.0, %s.1) }")
    run = engine.run(model, "ToFloat16", inputs=feeds_of(model))
    assert sum(ref.op.name == "Cast" for ref in run.result) == 2 and db_in_float16(run, feeds_of(model)[0]) > 50


def test_a_loop_keeps_its_types_and_its_body_is_narrowed():
    text = """<ir_version: 9, opset_import: ["": 17]> g (float[2] x) => (float[2] y) <int64 n = {3}> {
      y = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] r) { d = Identity(c) r = Sin(v) }>
    }"""
    model = engine.load(parse_model(text))
    run = engine.run(model, "ToFloat16", inputs=feeds_of(model))
    assert "Sin" in narrow(run.result) and db_in_runtime(run) > 50
