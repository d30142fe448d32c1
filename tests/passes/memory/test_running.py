"""The executor honours devices, kills, scopes, schedules and lowered functions."""

import numpy as np
import pytest

from passlens.engine.errors import ExecutionError
from passlens.engine.execute import execute, prepare
from passlens.engine.formats.text import parse, to_text
from passlens.engine.hooks import COMPUTE, RELAY_TO_TIR, SCHEDULE, TIR_TO_RUNTIME
from passlens.engine.passes.devices.lowering import lower_functions
from passlens.engine.passes.memory.allocation import ManifestAlloc
from support.oracle import assert_same
from support.rewriting import assert_results_hold, rewritten

X = {"x": np.linspace(-1, 1, 100, dtype=np.float32)}
CHAIN = "fn main(%x: f32[100]) { Softmax(Softmax(Softmax(Softmax(%x)))) }"


def usage(text, pipeline):
    return prepare(rewritten(text, pipeline).result).usage(X)


def test_used_memory_of_a_fan_out():
    run = rewritten(
        "fn main(%x: f32[30]) { Concat(Softmax(%x), Softmax(%x), Softmax(%x), axis=0) }", "AnnotateUsedMemory"
    )
    notes = [ref.node.annotations for ref in run.result if ref.node.annotations]
    assert [each.get("used_memory") for each in notes[:-1]] == [(240,), (360,), (480,), (720,)]
    assert notes[-1] == {"io_used_memory": 480}


def test_mixed_operands_are_refused():
    module = parse('fn main(%x: f32[100]) { Add(Exp(%x) <device="gpu">, Neg(%x) <device="cpu">) <name="sum"> }')
    with pytest.raises(ExecutionError, match="Add sum has operands on cpu and gpu"):
        execute(module, X)


def test_a_copy_must_start_where_its_operand_is():
    module = parse('fn main(%x: f32[100] <device="npu">) { DeviceCopy(%x, source="cpu", destination="gpu") }')
    with pytest.raises(ExecutionError, match="runs on cpu but has operands on npu"):
        execute(module, X)


def test_copied_bytes_are_counted():
    text = 'fn main(%x: f32[100]) { OnDevice(Neg(Relu(OnDevice(Exp(%x), device="gpu"))), device="gpu") }'
    assert usage(text, "RewriteAnnotatedOps").copied_bytes == 800
    assert usage(text, "PlanDevices").copied_bytes == 0


def test_kills_lower_the_peak():
    assert usage(CHAIN, "ManifestAlloc").peak_storage_bytes == 1600
    assert usage(CHAIN, "ManifestAlloc,ManifestLifetimes").peak_storage_bytes == 800


def test_a_view_keeps_its_storage():
    text = "fn main(%x: f32[100]) { Softmax(Softmax(Reshape(Softmax(%x), [10, 10]))) }"
    assert usage(text, "ManifestAlloc,ManifestLifetimes").peak_storage_bytes == 800


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("rows", [0, 2])
def test_a_view_exports_whatever_its_sizes(opset, rows):
    run = rewritten(f"opset {opset} fn main(%x: f32[n, 3]) {{ Unsqueeze(%x, [0]) }}", "ManifestAlloc")
    assert any(ref.op.name == "View" for ref in run.result)
    assert_results_hold(run, {"x": np.ones((rows, 3), np.float32)})


def test_a_storage_is_aligned():
    module = parse("fn main() { let %s = AllocStorage([10], alignment=4096)  %s }")
    assert execute(module, {})["s"].ctypes.data % 4096 == 0


@pytest.mark.parametrize("reader", ["Neg(%a)", "%a", "fn() { %a }()", "@f(%a)"])
def test_reading_a_killed_variable_is_an_error(reader):
    module = parse(f"fn main(%x: f32[100]) {{ let %a = Exp(%x)  let _ = Kill(%a)  {reader} }}  fn f(%p: any) {{ %p }}")
    with pytest.raises(ExecutionError, match="is read after Kill"):
        execute(module, X)


def test_invoke_writes_only_into_allocated_tensors():
    module = parse("fn main(%x: f32[100]) { let _ = Invoke(fn() { Neg(%x) }, (), (%x,))  %x }")
    with pytest.raises(ExecutionError, match="only into a tensor that AllocTensor made"):
        execute(module, X)


@pytest.mark.parametrize(
    "value",
    [
        "Slice(Concat(%x, %x, axis=0), [1], [5])",
        "Slice(%x, [0], [1000], [0], [3])",
        "Add(ReduceSum(%x, [1], keepdims=0), ReduceSum(%x, [0], keepdims=0))",
        "Expand(f32(1), Mul(Shape(%x), 2))",
    ],
)
def test_symbolic_sizes_are_computed(value):
    run = rewritten(f"fn main(%x: f32[n, m]) {{ {value} }}", "ManifestAlloc")
    assert not any(ref.op.name == "Call" for ref in run.result)
    for shape in [(1, 4), (7, 7), (2, 1)]:
        assert_results_hold(run, {"x": np.ones(shape, np.float32)})


@pytest.mark.parametrize("more", ["", ",ManifestAlloc,ManifestLifetimes"])
def test_the_peak_of_each_scope(more):
    peaks = usage(CHAIN, f"AnnotateMemoryScope(scratch_bytes=500){more}").peak_by_scope
    assert peaks == {"scratch": 400, "global": 400}


def test_scratch_memory_overflows():
    text = to_text(rewritten(CHAIN, "AnnotateMemoryScope").result).replace("65536", "799")
    with pytest.raises(ExecutionError, match="scratch memory of 799 bytes overflows: 800"):
        execute(parse(text), X)


def shapes_seen_by(operator, module, feed):
    seen = []

    def compute(attrs, inputs, out_info):
        seen.append(inputs[0].shape)
        return [attrs.run(*inputs)]

    with COMPUTE.overridden(operator, compute):
        return seen, execute(module, feed)


def test_an_elementwise_group_runs_64_rows_at_a_time():
    run = rewritten("fn main(%x: f32[n, 2]) { Tanh(Add(Exp(%x), f32[[1, 2]])) }", "FuseOps")
    feed = {"x": np.linspace(-1, 1, 300, dtype=np.float32).reshape(150, 2)}
    seen, results = shapes_seen_by("Exp", run.result, feed)
    assert seen == [(64, 2), (64, 2), (22, 2)]
    assert_same(results, execute(run.start, feed), tolerance=0)


def test_a_group_follows_the_schedule_of_its_highest_kind():
    run = rewritten("fn main(%x: f32[10, 10]) { Exp(MatMul(%x, random f32[10, 10])) }", "FuseOps")
    feed = {"x": X["x"].reshape(10, 10)}
    assert shapes_seen_by("Exp", run.result, feed)[0] == [(10, 10)]
    with SCHEDULE.overridden("MatMul", lambda attrs, outs, target: (0, 6)):
        seen, results = shapes_seen_by("Exp", run.result, feed)
    assert seen == [(6, 10), (4, 10)]
    assert_same(results, execute(run.start, feed))


def test_a_target_lowers_and_runs_its_functions_but_never_text_from_a_file():
    def lower(module, config):
        lower_functions(module, "toy", lambda function: config["code"])

    pipeline = 'PartitionGraph(targets={"toy": ["Neg"]}),RelayToTIRTargetHook(config={"code": "7"})'
    with (
        RELAY_TO_TIR.overridden("toy", lower),
        TIR_TO_RUNTIME.overridden("toy", lambda _, code: lambda x: x * int(code)),
    ):
        lowered = rewritten("fn main(%x: f32[100]) { Neg(%x) }", pipeline).result
        assert_same(execute(lowered, X)["output"], X["x"] * 7)
        assert_same(execute(parse(to_text(lowered, whole=True)), X)["output"], -X["x"])


def test_a_call_that_is_read_beside_its_let_gets_no_storage():
    """So it is if the rewrites of ToANormalForm were skipped."""
    call = "%call = fn(%p: f32[2]) <primitive=true> { Relu(%p) }(%x)"
    shared, alone = (parse(f"fn main(%x: f32[2]) {{ {call}\n let %y = %call\n (%y, {z}) }}") for z in ("%call", "%y"))
    assert [ManifestAlloc().apply(module) for module in (shared, alone)] == [False, True]
