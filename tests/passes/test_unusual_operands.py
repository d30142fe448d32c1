"""Unusual operands get a right result or a refusal, and never crash a pass."""

import numpy as np
import onnx
import pytest

from passlens import engine
from passlens.engine.errors import ExportError
from support.oracle import runtime_outputs

UNRANKED = "if %c { Squeeze(%x, [0]) } else { Unsqueeze(%x, [0]) }"
LOOP = "Loop(2, _, %x, fn(%i: i64[], %go: bool[], %s: f32[2]) { (%go, Neg(%s), %s) }, outputs=2)"


@pytest.mark.parametrize(
    ("pipeline", "parameters", "body", "stays"),
    [
        (
            "FuseAttention",
            "%q: f32[1, h, 3, 4], %k: f32[1, 2, 3, 4]",
            "MatMul(Softmax(MatMul(%q, Transpose(%k, perm=[0, 1, 3, 2]))), %k)",
            "Softmax",
        ),
        (
            "FitMemory",
            "%x: f32[1, 2, n, 4]",
            "ConvTranspose(%x, random f32[2, 3, 2, 2], output_shape=[5, 5])",
            "ConvTranspose",
        ),
        ("ShapeForBuiltins", "%x: i64[1], %c: bool[]", f"Range(0, {UNRANKED}, 2)", "Range"),
        ("ToCPS,ShapeForBuiltins", "%x: f32[2]", LOOP, "Loop"),
    ],
)
def test_a_pass_leaves_the_node(pipeline, parameters, body, stays):
    module = engine.parse(f"fn main({parameters}) {{ {body} }}")
    assert stays in engine.to_text(engine.run(module, pipeline, opset=23).result)


def test_a_split_of_unknown_rank_is_not_written_as_tflite(tmp_path):
    module = engine.parse("fn main(%x: f32[n]) { %a, %b = Split(Squeeze(%x), outputs=2)  %a }")
    with pytest.raises(ExportError, match="Split"):
        engine.save(module, tmp_path / "model.tflite")


def test_a_reshape_to_a_partly_known_shape_is_written_without_allowzero():
    text = "fn main(%x: f32[n, 2], %size: i64[1]) { Reshape(%x, Concat(%size, [2], axis=0), allowzero=1) }"
    written = engine.to_onnx(engine.parse(text), 11)
    assert "Expand" in {node.op_type for node in written.graph.node}


def test_the_mask_of_a_dropout_stays_true_at_an_older_opset():
    text = '<ir_version: 8, opset_import: ["" : 13]> g (float[n] x) => (bool[n] mask) { y, mask = Dropout(x) }'
    written = engine.to_onnx(onnx.parser.parse_model(text), 11)
    assert runtime_outputs(written, {"x": np.float32([1, 2])})["mask"].tolist() == [True, True]


def test_a_triangle_of_strings_is_filled_with_empty_ones():
    module = engine.parse("fn main(%x: string[2, 2]) { Trilu(%x) }")
    (found,) = engine.compute(module, {"x": np.array([["a", "b"], ["c", "d"]], object)}).values()
    assert found.tolist() == [["a", "b"], ["", "d"]]
