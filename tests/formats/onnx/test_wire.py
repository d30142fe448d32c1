"""Walking the encoding of a model, with protobuf as the judge."""

import pytest
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from passlens.engine.formats.onnx import wire

WEIGHT = bytes(range(256)) * 4


def encoded(lengths):
    nodes = [NodeProto(name="n" * length) for length in lengths]
    graph = GraphProto(node=nodes, initializer=[TensorProto(raw_data=WEIGHT)], doc_string="the end")
    return ModelProto(graph=graph).SerializeToString()


def test_a_weight_is_found_after_fields_whose_lengths_take_one_byte_or_two():
    model, found = memoryview(encoded([*range(135), *range(1015, 1030)])), []

    def keep(start, end):
        found.append(model[start:end])
        return [wire.header(wire.RAW_DATA, end - start), model[start:end]]

    assert b"".join(wire.splice(model, keep)) == model
    assert found == [WEIGHT]


def test_a_short_field_that_runs_past_its_graph_is_refused():
    model = encoded([]).replace(b"\x07the end", b"\x08the end") + b"\x08\x01"
    with pytest.raises(DecodeError):
        ModelProto.FromString(model)
    with pytest.raises(DecodeError):
        wire.splice(memoryview(model), lambda start, end: [])
