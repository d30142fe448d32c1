"""Whatever IR text shows wins over its envelope."""

import numpy as np
import onnx
import onnxruntime
import pytest

from passlens import engine
from passlens.engine.formats.text import parse, to_text


def edited(signature, *edits, body="y = Relu(x)"):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g {signature} {{ {body} }}')
    model.metadata_props.add(key="labels", value="cat")
    *lines, envelope, rest = to_text(engine.load(model), whole=True).partition("envelope")
    sealed, _, rest = rest.partition("\n")
    text = "".join(lines) + "\0\n" + rest
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    written = engine.to_onnx(parse(text.replace("\0", envelope + sealed)))
    assert written.metadata_props == model.metadata_props
    return written


def signature_of(model):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return [(value.name, value.type, value.shape) for value in (*session.get_inputs(), *session.get_outputs())]


@pytest.mark.parametrize(
    ("old", "new", "shape"),
    [
        ("1,3", "N, 3", ["N", 3]),
        ("1,3", "?, 3", [None, 3]),
        ("1,3", "5, 3", [5, 3]),
        ("N,3", "M, 3", ["M", 3]),
        ("N,3", "2, 3", [2, 3]),
        ("1,3", "1, 3, K", [1, 3, "K"]),
    ],
)
@pytest.mark.parametrize("edits_the_output_line", [True, False])
def test_an_edited_shape_is_exported(old, new, shape, edits_the_output_line):
    was, now = f"f32[{old.replace(',', ', ')}]", f"f32[{new}]"
    places = ["%x: ", "-> ", "%y: ", *['"y": '] * edits_the_output_line]
    model = edited(f"(float[{old}] x) => (float[{old}] y)", *((at + was, at + now) for at in places))
    assert signature_of(model) == [("x", "tensor(float)", shape), ("y", "tensor(float)", shape)]
    assert [dim.dim_value or dim.dim_param or None for dim in model.graph.output[0].type.tensor_type.shape.dim] == shape


def test_an_input_can_lose_its_rank():
    model = edited("(float[2] x) => (float[2] y)", ("f32[2]", "f32[...]"))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert session.run(None, {"x": np.ones((3, 4), np.float32)})[0].shape == (3, 4)


def test_edited_names_types_and_opset_are_exported():
    edits = ("%x", "%image"), ('"y"', '"scores"'), ("f32", "f64"), ("fn main", "opset 14\nfn main")
    model = edited("(float[2] x) => (float[2] y)", *edits)
    assert signature_of(model) == [("image", "tensor(double)", [2]), ("scores", "tensor(double)", [2])]
    assert model.opset_import[0].version == 14


def test_an_output_keeps_a_size_name_of_its_own_or_takes_an_edited_one():
    def names(*edits):
        model = edited("(float[N] x) => (int64[1, found] y)", *edits, body="y = NonZero(x)")
        return model.graph.output[0].type.tensor_type.shape.dim[1].dim_param

    assert (names(("f32[N]", "f32[M]")), names(("found", "count"))) == ("found", "count")


def test_the_elements_of_a_sequence_can_be_edited():
    model = edited("(seq(float[2]) x) => (int64 y)", ("f32", "f64"), body="y = SequenceLength(x)")
    assert signature_of(model)[0][1] == "seq(tensor(double))"


@pytest.mark.parametrize("shape", ["N,N", "None,None", "?,3", "-1,3"])
def test_text_that_is_not_edited_changes_nothing(shape):
    text = f'<ir_version: 10, opset_import: ["" : 18]> g (float[{shape}] x) => (float[A,B] y) {{ y = Relu(x) }}'
    module = engine.load(onnx.parser.parse_model(text))
    assert parse(to_text(module, whole=True)).info.envelope == module.info.envelope
