"""A damaged file is refused with a message, whatever it claims."""

import random
import sys
from contextlib import suppress
from functools import cache
from unittest.mock import Mock

import pytest

from passlens.engine import formats
from passlens.engine.errors import ModelError
from passlens.engine.formats import limits
from passlens.engine.formats.tflite import from_bytes
from passlens.engine.formats.tflite.tables import _FIELDS
from passlens.engine.ir.validation import validate
from support.flatbuffer_models import Graph, Model, fed, out, single, w, x


def sample():
    model = Model()
    Graph(model).op("AddV2", [x(1, 2, 2, 2), w(2)], custom={"T": 0, "list": [1, 2]})
    weights = w(2, 1, 1, 2, dtype="int8").q([0.1, 0.2])
    y = model.op("CONV_2D", [x(1, 2, 2, 2), weights, w(2)], kind="Conv2D", strideH=1, strideW=1)
    y = model.op("IF", [fed(True), y], kind="If", thenSubgraphIndex=1, elseSubgraphIndex=1)
    model.op("STRIDED_SLICE", [y, [0, 1], [1, 2], [1, 1]], kind="StridedSlice", shrinkAxisMask=2)
    return model


def test_a_changed_word_gives_a_module_or_a_message():
    whole, pick = sample().to_bytes(), random.Random(0)
    for position in range(0, len(whole), 4):
        word = pick.choice([b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"\1\0\0\0", pick.randbytes(4)])
        with suppress(ModelError):
            validate(from_bytes(memoryview(whole[:position] + word + whole[position + 4 :])))


@pytest.mark.parametrize("share", [0.01, 0.3, 0.6, 0.95])
def test_a_file_that_is_cut_short(share, tmp_path):
    whole = sample().to_bytes()
    (tmp_path / "cut.tflite").write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(ModelError, match=r"cut\.tflite: it is cut short or damaged"):
        formats.load(tmp_path / "cut.tflite")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.tflite", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("a.circle", b"\x08\x07\x12\x03abc\x00\x00", "lacks the identifier"),
        ("a.onnx", sample().to_bytes(), "give it the ending .tflite"),
    ],
    ids=["pointer", "other format", "other ending"],
)
def test_another_kind_of_file(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ModelError, match=message):
        formats.load(tmp_path / name)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (w(2).having(shape=[2**20, 2**10]), "needs 4,294,967,296 bytes and has 8"),
        (w(2).having(buffer=99), "refers to Buffer 99, and has 2"),
        (w(2).having(buffer=0), "has no data and nothing computes it"),
        (w(2, dtype="int8").q([0.1, 0.2, 0.3]), "does not have 3 channels"),
        (w(2, dtype="int8").q(float("nan")), "a scale or a zero point is out of range"),
        (w(3), "the ADD that gives t0_2 is not valid"),
    ],
)
def test_a_tensor_that_cannot_be(weights, message):
    with pytest.raises(ModelError, match=message):
        single("ADD", [x(2), weights], kind="Add").load()


def test_arithmetic_on_strings_stays_opaque():
    module = single("ADD", [x(2).having(type=5), x(2).having(type=5)], kind="Add").load()
    assert "computes on numbers" in module.result.op.complaint


def test_an_operator_that_is_listed_again_and_again_is_charged_for_its_operands():
    model = single("ADD_N", [x(2), *[0] * 999])
    (operator,) = model.main.raw.operators
    operator.Pack = cache(operator.Pack)  # so that the file holds it once
    model.main.raw.operators *= 100
    with pytest.raises(ModelError, match="far more often than those of any model"):
        model.load()


def test_subgraphs_count_towards_the_limit_on_nodes_at_each_use(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 100)
    with pytest.raises(ModelError, match="more than 100 nodes"):
        doubling(8).load()


def test_a_subgraph_that_runs_itself():
    with pytest.raises(ModelError, match="run themselves"):
        single("IF", [fed(True)], kind="If").load()


def doubling(levels):
    model = Model()
    for level, graph in enumerate([model.main, *(Graph(model) for _ in range(levels))], 1):
        flag = graph.tensor(fed(True))
        graph.op("IF", [flag, flag], out("bool"), "If", thenSubgraphIndex=level, elseSubgraphIndex=level)
    Graph(model).op("LOGICAL_NOT", [fed(True)], out("bool"))
    return model


def test_subgraphs_that_multiply_each_other():
    with pytest.raises(ModelError, match="far more often than those of any model"):
        doubling(25).load()


@pytest.mark.parametrize("circle", [False, True])
def test_the_field_numbers_are_those_of_both_schemas(circle):
    for table, names in _FIELDS.items():
        table = table.replace("IndexVector", "Int32Vector")
        schema = sys.modules[Model(circle).schema(table).__module__]
        for slot, name in enumerate(names.split()):
            name = "compression_type" if circle and name == "external_buffer" else name
            if name != "_" and not (circle and name == "block_shape"):
                builder = Mock()
                getattr(schema, f"{table}Add{name.title().replace('_', '')}")(builder, 1)
                assert builder.method_calls[0].args[0] == slot, (table, name)


def test_a_list_of_options_that_runs_past_the_end():
    model = Model()
    model.op("RESHAPE", [x(77)], kind="Reshape", newShape=[7, 11])
    listed = b"\7\0\0\0\13\0\0\0"
    with pytest.raises(ModelError):
        from_bytes(memoryview(model.to_bytes().replace(b"\2\0\0\0" + listed, b"\0\1\0\0" + listed)))
