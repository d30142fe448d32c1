"""Layout and algebraic passes on random convolutional networks: every step keeps the results."""

import numpy as np
import onnx.parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passlens.engine.debug.verifying.feeds.inputs import seeded_feeds
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import from_proto, to_proto
from passlens.engine.formats.text import parse
from passlens.engine.ir.validation import validate
from support.oracle import assert_same, runtime_outputs
from support.rewriting import assert_results_hold, rewritten

# Each keeps the shape [n, c, 4, 4], with {c} channels in and {d} out where it says so.
LAYERS = [
    "Conv({x}, random f32[{d}, {c}, 1, 1])",
    'Conv({x}, random f32[{d}, {c}, 1, 1], random f32[{d}], activation="Relu")',
    'Conv({x}, random f32[{d}, {c}, 3, 3], random f32[{d}], auto_pad="SAME_UPPER")',
    "ConvTranspose({x}, random f32[{c}, {d}, 3, 3], random f32[{d}], pads=[1, 1, 1, 1])",
    "Conv({x}, random f32[{c}, 1, 3, 3], group={c}, pads=[1, 1, 1, 1])",
    "Relu({x})",
    "Sigmoid({x})",
    "Clip({x}, -1.0, 2.0)",
    "Add({x}, {y})",
    "Mul({y}, GlobalAveragePool({x}))",
    "Mul({x}, ReduceMean({y}, [1]))",
    "Sub(random f32[4, 1], {x})",
    "Mul({x}, random(low=0.5, high=2) f32[{c}, 1, 1])",
    "Mul(random f32[1, {c}, 1, 1], {x})",
    "PRelu({x}, random f32[{c}, 1, 1])",
    "Add({x}, Unsqueeze(ReduceMax({y}, [2], keepdims=0), [2]))",
    "BatchNormalization({x}, random f32[{c}], random f32[{c}], random f32[{c}], ones f32[{c}])",
    "InstanceNormalization({x}, random f32[{c}], random f32[{c}], epsilon=1.0)",
    "MaxPool({x}, kernel_shape=[2, 2], pads=[1, 0, 0, 1])",
    'AveragePool(Resize({x}, _, f32[1, 1, 2, 2], mode="linear"), kernel_shape=[2, 2], strides=[2, 2])',
    'Slice(Pad({x}, [0, 0, 1, 0, 0, 0, 1, 0], mode="reflect"), [2], [6], [2])',
    "Slice(Concat({x}, {y}, axis=1), [1], [{c_plus_1}], [1])",
    "Split(Concat({x}, {y}, axis=-1), axis=3, outputs=2).1",
    "Softmax({x}, axis=1)",
    "Softmax({x})",
    "Transpose({x}, perm=[0, 1, 3, 2])",
    "Reshape(Flatten({x}), Shape({y}))",
    "if %flag {{ Conv({x}, random f32[{c}, {c}, 1, 1]) }} else {{ Neg({y}) }}",
]
PIPELINES = [
    "ConvertLayout",
    "AlterOpLayout",
    "ConvertNCHWToNHWC",
    "graph_pack(cfactor=4)",
    "graph_pack(bfactor=2, cfactor=8, stop_name=GlobalMaxPool)",
    "AlterOpLayout,ConvertLayout(desired_layouts={Conv: [NHWC, OHWI], MaxPool: [NCHW]}),SimplifyExpr",
    "ConvertNCHWToNHWC,SimplifyInference,FoldScaleAxis,CombineParallelConv2D(min_num_branches=2),AlterOpLayout",
    "ToANormalForm,ConvertNCHWToNHWC,graph_pack(cfactor=4),relay-O3",
    "relay-O3",
]


@st.composite
def networks(draw):
    lines, channels = ["%v0 = MaxPool(%x, kernel_shape=[2, 2])"], [8]
    for index in range(1, draw(st.integers(2, 12))):
        x = index - 1 - draw(st.integers(0, min(index - 1, 1)))
        c, d = channels[x], draw(st.sampled_from([8, 8, 4, 6, 1]))
        y = draw(st.sampled_from([other for other, count in enumerate(channels) if count == c]))
        layer = draw(st.sampled_from(LAYERS[:4]) | st.sampled_from(LAYERS) | st.sampled_from(LAYERS[5:]))
        lines.append(f"%v{index} = " + layer.format(x=f"%v{x}", y=f"%v{y}", c=c, d=d, c_plus_1=c + 1))
        channels.append(d if "{d}" in layer else c)
    last = len(channels) - 1
    lines.append(f"(GlobalAveragePool(%v{last}), GlobalMaxPool(%v{last - 1}), %v{last})")
    batch = draw(st.sampled_from(["2", "n"]))
    return "\n".join([f"fn main(%x: f32[{batch}, 8, 5, 5], %flag: bool[]) {{", *lines, "}"])


@pytest.mark.parametrize("pipeline", PIPELINES)
@settings(max_examples=settings.default.max_examples // 2)
@given(text=networks())
def test_results_hold_in_the_executor_and_after_export(pipeline, text):
    assert_results_hold(rewritten(text, pipeline))


@settings(max_examples=settings.default.max_examples // 4)
@given(networks(), st.sampled_from(PIPELINES[:5]))
def test_the_module_is_whole_after_every_step(text, pipeline):
    run = rewritten(text, pipeline)
    feed = seeded_feeds(run.start)[0]
    for step in run:
        validate(step.after)
        assert_same(execute(step.after, feed), execute(run.start, feed))


def test_a_network_in_nhwc_exports_with_a_transpose_at_each_end():
    model = to_proto(
        parse("""
        fn main(%x: f32[n, 6, 6, 2]) {
          %w = Cast(random f16[4, 3, 3, 2], to=f32)
          %a = Conv(Pad(%x, [0, 1, 1, 0, 0, 1, 1, 0]), %w, layout="NHWC", weight_layout="OHWI", activation="Relu6")
          %b = Conv(%a, random f32[1, 1, 1, 4], group=4, layout="NHWC", weight_layout="IHWO")
          %gate = Sigmoid(Conv(ReduceMean(%b, [1, 2]), random f32[4, 1, 1, 4], layout="NHWC", weight_layout="OHWI"))
          %joined = Concat(Mul(%b, %gate), Add(%a, f32[1, 2, 3, 4]), axis=-1)
          Resize(%joined, _, f32[1, 1, 2, 2], layout="NHWC")
        }""")
    )
    assert [node.op_type for node in model.graph.node].count("Transpose") == 2


def test_a_signature_that_becomes_nhwc_is_declared_so():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[n, 3, h, w] x) => (float[n, 3, rows, columns] y) { y = MaxPool<kernel_shape = [2, 2]>(x) }""")
    pipeline = "ConvertNCHWToNHWC(nchw_to_nhwc_input_shape=true, nchw_to_nhwc_output_shape=true)"
    converted = to_proto(rewritten(from_proto(model), pipeline).result)
    shapes = [value.type.tensor_type.shape for value in (*converted.graph.input, *converted.graph.output)]
    declared = [[dim.dim_param or dim.dim_value for dim in shape.dim] for shape in shapes]
    assert declared == [["n", "h", "w", 3], ["n", "rows", "columns", 3]]
    x = np.arange(60, dtype="f").reshape(1, 3, 4, 5)
    wanted = runtime_outputs(model, {"x": x})["y"].transpose(0, 2, 3, 1)
    assert_same(runtime_outputs(converted, {"x": x.transpose(0, 2, 3, 1)}), {"y": wanted})
