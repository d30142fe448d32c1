"""Variables and hash tables, against one LiteRT interpreter that is called several times."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.errors import ExecutionError, ExportError
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.text import parse, to_text
from support.flatbuffer_models import Graph, Model, assert_computes, const, fed, out, single, text, w, written, x
from support.oracle import assert_same, runtime_outputs
from support.rewriting import rewritten

STRING, INT64, RESOURCE = 5, 4, 13
HANDLE, TEXT = out().having(type=RESOURCE), out().having(type=STRING)


def variable(graph, name="memory"):
    return graph.op("VAR_HANDLE", [], HANDLE, "VarHandle", container="", sharedName=name)


def assign(graph, handle, value):
    outputs = graph.raw.outputs
    graph.op("ASSIGN_VARIABLE", [handle, value], [])
    graph.raw.outputs = outputs


def initialised(**values):
    model = Model()
    first = Graph(model)
    for name, value in values.items():
        assign(first, variable(first, name), value)
    first.raw.outputs = []
    model.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    return model


def assert_streams(model, names=("memory",)):
    """From the defaults, and with each call's states fed to the next, every form of the model follows LiteRT."""
    feeds = [{name: np.roll(array, turn) for name, array in model.feed.items()} for turn in range(3)]
    module, calls = model.load(), list(model.litert_calls(feeds))
    assert [ref.node.value_name for ref in module.inputs] == [*model.feed, *names]
    forms = [parse(to_text(module, whole=True)), *(rewritten(module, p).result for p in ("default", "luci-O1"))]
    assert_same(list(model.litert_calls(feeds, content=written(forms[0]))), calls)
    for form in forms:
        for run in (execute, lambda form, feed: runtime_outputs(to_proto(form), feed)):
            states = {}
            for feed, want in zip(feeds, calls, strict=True):
                got = run(form, feed | states)
                assert list(got) == [*want, *(f"{name}_next" for name in names)]
                states = {name: got.pop(f"{name}_next") for name in names}
                assert_same(got, want)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_streaming_window(dtype):
    def grid(spec):
        return spec.q(0.1, -5) if dtype == "int8" else spec

    model = initialised(memory=grid(w(3, dtype=dtype)))
    handle = variable(model.main)
    held = model.op("READ_VARIABLE", [handle], grid(out(dtype, (3,))))
    window = model.op("CONCATENATION", [held, grid(x(2, dtype=dtype))], grid(out(dtype)), "Concatenation")
    assign(model.main, handle, model.op("STRIDED_SLICE", [window, [2], [5], [1]], grid(out(dtype)), "StridedSlice"))
    model.main.raw.outputs = [window]
    assert_streams(model)


def test_a_variable_that_grows_beside_one_that_is_only_read():
    model = initialised(memory=w(1), gain=const(3.0))
    handle = variable(model.main)
    longer = model.op(
        "CONCATENATION", [model.op("READ_VARIABLE", [handle], out(shape=(1,))), x(2)], kind="Concatenation"
    )
    model.main.raw.tensors[1].shapeSignature, model.main.raw.tensors[1].shape = [-1], []
    assign(model.main, handle, longer)
    model.op("MUL", [longer, model.op("READ_VARIABLE", [variable(model.main, "gain")])], kind="Mul")
    assert_streams(model, ("memory", "gain"))


def test_a_variable_that_is_assigned_before_it_is_read():
    model = Model()
    assign(model.main, variable(model.main), x(3))
    model.op("READ_VARIABLE", [variable(model.main)], out(shape=(3,)))
    assert_streams(model)


def accumulate(graph, handle, value):
    assign(graph, handle, graph.op("ADD", [graph.op("READ_VARIABLE", [handle], out(shape=(2,))), value], kind="Add"))


def test_a_variable_that_one_branch_assigns():
    model = initialised(memory=w(2))
    then, otherwise = Graph(model), Graph(model)
    accumulate(then, variable(then), data := then.tensor(x(2)))
    then.op("NEG", [data])
    otherwise.op("ABS", [x(2)])
    condition = model.op("GATHER", [fed([True, False, True]), [0]], out("bool"), "Gather")
    chosen = model.op("IF", [condition, x(2)], kind="If", thenSubgraphIndex=2, elseSubgraphIndex=3)
    model.op("ADD", [chosen, model.op("READ_VARIABLE", [variable(model.main)], out(shape=(2,)))], kind="Add")
    assert_streams(model)


@pytest.mark.parametrize("passed", [False, True])
def test_a_variable_that_a_loop_assigns(passed):
    model = initialised(memory=w(2))
    test, body, resources = Graph(model), Graph(model), [fed(0).having(type=RESOURCE)] * passed
    counter, *_ = map(test.tensor, [fed(0), *resources])
    test.op("GREATER", [counter, const(0)], out("bool"))
    counter, *handles = map(body.tensor, [fed(0), *resources])
    accumulate(body, handles[0] if passed else variable(body), body.op("CAST", [counter]))
    body.raw.outputs = [body.op("SUB", [counter, const(1)], out("int32"), "Sub"), *handles]
    inputs, results = [fed(3), *[variable(model.main)] * passed], [out("int32"), *[HANDLE] * passed]
    model.op("WHILE", inputs, results, "While", condSubgraphIndex=2, bodySubgraphIndex=3)
    model.op("READ_VARIABLE", [variable(model.main)], out(shape=(2,)))
    assert_streams(model)


def test_a_first_value_that_is_not_constant_is_refused():
    model = Model()
    first = Graph(model)
    assign(first, variable(first), first.op("RANDOM_UNIFORM", [[2]], kind="Random"))
    first.raw.outputs = []
    model.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    model.op("READ_VARIABLE", [variable(model.main)], out(shape=(2,)))
    with pytest.raises(ExecutionError, match="only where what it stores is constant"):
        execute(rewritten(model.load(), "default").result, {})


@pytest.mark.parametrize("from_text", [False, True])
def test_a_hash_table(from_text):
    def table(graph):
        kinds = (STRING, INT64) if from_text else (INT64, STRING)
        handle = out(shape=(1,)).having(type=RESOURCE)
        return graph.op("HASHTABLE", [], handle, "Hashtable", tableId=7, keyDtype=kinds[0], valueDtype=kinds[1])

    model = Model()
    first, columns = Graph(model), [text("a", "bc", "a"), np.array([4, 9, 4])]
    first.op("HASHTABLE_IMPORT", [table(first), *(columns if from_text else columns[::-1])], [])
    model.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    handle = table(model.main)
    if from_text:
        words = model.op("GATHER", [text("bc", "?", "a"), fed([2, 1, 0])], TEXT, "Gather")
        found = model.op("HASHTABLE_FIND", [handle, words, np.array([-1])], out("int64"))
    else:
        found = model.op("HASHTABLE_FIND", [handle, fed(np.array([9, 5, 4])), text("?")], TEXT)
    model.main.raw.outputs = [found, model.op("HASHTABLE_SIZE", [handle], out("int64"))]
    assert_computes(model)


@pytest.mark.parametrize(("size", "skip", "shorter"), [(2, 0, False), (3, 1, True), (1, 2, False), (3, 2, False)])
def test_skip_grams(size, skip, shorter):
    options = {"ngramSize": size, "maxSkipSize": skip, "includeAllNgrams": shorter}
    model = single("SKIP_GRAM", [text("the  quick brown\tfox jumps ")], TEXT, "SkipGram", **options)
    assert_same(execute(model.load(), {}), model.litert())
    with pytest.raises(ExportError, match="SkipGrams"):
        to_proto(model.load())


@pytest.mark.parametrize("kind", [1, 2])
@pytest.mark.parametrize("rows", [[x(5, 3, dtype="int32")], [x(5), w(5)], [text("one", "and", "another")]])
def test_lsh_projection(kind, rows):
    model = single("LSH_PROJECTION", [w(3, 8), *rows], out("int32"), "LSHProjection", type=kind)
    assert_same(execute(model.load(), model.feed), model.litert())


def test_a_crosscheck_leaves_out_the_state_that_litert_hides(tmp_path):
    model = initialised(memory=w(3))
    handle = variable(model.main)
    total = model.op("ADD", [model.op("READ_VARIABLE", [handle]), x(3)])
    assign(model.main, handle, total)
    (path := tmp_path / "model.tflite").write_bytes(model.to_bytes())
    assert engine.crosscheck(path).verdict.is_green


def test_a_comparison_sees_a_fault_in_the_state_that_litert_hides(tmp_path):
    def accumulator(update):
        model = initialised(memory=const([0.0, 0.0, 0.0]))
        handle = variable(model.main)
        total = model.op("ADD", [model.op("READ_VARIABLE", [handle]), x(3)])
        assign(model.main, handle, model.op(update, [total]))
        model.main.raw.outputs = [total]
        (path := tmp_path / f"{update}.tflite").write_bytes(model.to_bytes())
        return path

    assert engine.compare(accumulator("ABS"), accumulator("NEG")).verify().worst.value == "memory_next"
