"""The target onnxruntime, as a user meets it."""

from collections import Counter

import onnx
import onnxruntime
import pytest

from passlens import engine
from passlens.engine import parse
from passlens.engine.analysis.input_sizes import CacheLengths
from passlens.engine.view.steps.remarks import remarks_on

ENCODER = """opset 17
fn main(%x: f32[b, n, 8]) {
  %q = MatMul(%x, random f32[8, 8])
  %k = MatMul(%x, random f32[8, 8])
  %v = MatMul(%x, random f32[8, 8])
  %y = MatMul(Softmax(Mul(MatMul(%q, Transpose(%k, perm=[0, 2, 1])), 0.1)), %v)
  Gelu(Tanh(LayerNormalization(Add(%y, %x), random f32[8], random f32[8])))
}"""
DECODER = """opset 17
fn main(%x: f32[b, n, 8], %angles: f32[1, n, 8]) {
  %rows = Concat(Shape(%x, end=2), [8], axis=0)
  %cos = Expand(Cos(%angles), %rows)
  %sin = Expand(Sin(%angles), %rows)
  %normal = RMSNormalization(%x, random f32[8])
  %q = RotaryEmbedding(MatMul(%normal, random f32[8, 32]), %cos, %sin, num_heads=2)
  %k = RotaryEmbedding(MatMul(%normal, random f32[8, 16]), %cos, %sin, num_heads=1)
  Swish(Attention(%q, %k, MatMul(%normal, random f32[8, 16]), q_num_heads=2, kv_num_heads=1, is_causal=1, scale=0.05))
}"""


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


@pytest.mark.parametrize(
    ("text", "made", "gone"),
    [
        (ENCODER, {"Attention", "Sum", "Gelu"}, {"MatMul", "Softmax", "Erf"}),
        (DECODER, {"GroupQueryAttention", "SimplifiedLayerNormalization", "QuickGelu"}, {"RotaryEmbedding", "Split"}),
    ],
)
def test_the_result_verifies_is_saved_and_opens_again(text, made, gone, tmp_path):
    run = engine.run(parse(text), target="onnxruntime")
    written = engine.to_onnx(run.result)
    assert made <= operators(written).keys() and not gone & operators(written).keys()
    assert run.verify().holds
    assert not any(verdict.differs for verdict in run.verdicts().values())
    run.save(tmp_path / "saved.plrun")
    assert engine.to_onnx(engine.run(tmp_path / "saved.plrun").result) == written
    assert operators(engine.to_onnx(engine.run(engine.load(written), target="onnxruntime").result)) == operators(
        written
    )


def test_onnx_runtime_leaves_the_residual_apart(tmp_path):
    def loaded(target):
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        text = "opset 17 fn main(%x: f32[b, n, 2]) { LayerNormalization(Add(Tanh(%x), %x), f32[1, 2], f32[3, 4]) }"
        written = engine.to_onnx(engine.run(parse(text), target=target).result)
        onnxruntime.InferenceSession(written.SerializeToString(), options)
        return operators(onnx.load(tmp_path / "loaded.onnx"))

    assert "SkipLayerNormalization" in loaded("onnx")
    assert "SkipLayerNormalization" not in loaded("onnxruntime")


@pytest.mark.parametrize(("options", "count"), [({}, 1), ({"opset": 23}, 0), ({"target": "onnxruntime"}, 0)])
def test_the_target_is_advised_only_where_attention_is_left(options, count):
    assert sum(remark.kind == "target" for remark in remarks_on(engine.run(parse(ENCODER), **options))) == count


def test_a_cache_is_told_by_what_is_done_to_it_and_not_by_its_name():
    text = """fn main(%k: f32[b, 2, n, 4], %k0: f32[b, 2, p, 4], %mask: f32[b, t]) {
      (Concat(%k0, %k, axis=2), Neg(%mask))
    }"""
    assert CacheLengths(parse(text)).totals({"n": 5, "p": 3}) == {"t": 8}
