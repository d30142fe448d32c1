import pytest

from passlens.engine.analysis.amounts import Amount, format_bytes
from passlens.engine.analysis.cost import costs
from passlens.engine.analysis.memory import Memory
from passlens.engine.debug.sources import open_run
from passlens.engine.debug.verifying.feeds.inputs import seeded_feeds, sizes_of
from passlens.engine.errors import Cancelled
from passlens.engine.execute import Program
from passlens.engine.formats.text import parse

POOLS = """fn main(%x: i8[1, 2, 8, 8]) {
  MaxPool(MaxPool(MaxPool(%x, kernel_shape=[2, 2]), kernel_shape=[2, 2]), kernel_shape=[2, 2]) }"""


def test_a_chain_holds_an_operand_and_a_result():
    assert Memory(parse(POOLS)).curve.known == [226, 170, 122]


def test_a_fan_out_holds_all_that_is_awaited():
    module = parse("fn main(%x: f32[30]) { Concat(Relu(%x), Exp(%x), Neg(%x), axis=0) }")
    memory = Memory(module)
    assert memory.curve.known == [240, 360, 480, 720]
    assert [(module[each.node].op.name, each.nbytes) for each in memory.alive(memory.peak_node)][:2] == [
        ("Concat", 360),
        ("Relu", 120),
    ]


def test_the_outputs_of_one_node_die_apart():
    module = parse("fn main(%x: f32[4]) { %a, %b = Split(%x, [3, 1])  Add(Exp(ReduceSum(%a)), %b) }")
    assert Memory(module).curve.known == [32, 20, 12, 12]


def test_weights_are_counted_apart():
    memory = Memory(parse("fn main(%x: f32[1, 4]) { MatMul(%x, random f32[4, 8]) }"))
    assert (memory.peak, memory.weights) == (Amount(48), Amount(128))


def test_open_sizes_give_a_formula_or_take_values():
    module = parse("fn main(%x: f32[batch, n]) { Relu(%x) }")
    memory = Memory(module)
    assert str(memory.formula(memory.peak_node)) == "8*batch*n"
    assert memory.sizes.assumed == {"batch": 1, "n": 128}
    bound = Memory(module, {"batch": 3, "n": 5})
    assert (bound.peak, bound.sizes.assumed) == (Amount(120), {})


def test_a_length_is_not_assumed_so_short_that_the_convolutions_leave_nothing():
    frames = "Conv(Conv(%x, random f32[1, 1, 100], strides=[50]), random f32[1, 1, 3])"
    memory = Memory(parse(f"fn main(%x: f32[batch, 1, samples], %y: f32[batch, n]) {{ ({frames}, %y) }}"))
    assert memory.sizes.assumed == {"batch": 1, "samples": 16_000, "n": 128}
    assert all(buffer.nbytes for buffer in memory.lifetimes)


def test_unknown_is_never_zero():
    module = parse("fn main(%x: f32[4]) { NonZero(%x) }")
    memory = Memory(module)
    assert memory.peak.as_bytes() == "at least 16 B, 1 unknown"
    assert memory.output(module.result.id).as_bytes() == "?"
    assert memory.formula(memory.peak_node) is None


def test_an_if_needs_what_its_larger_branch_needs():
    text = (
        "fn main(%c: bool[], %x: f32[2]) { if %c { ReduceSum(Expand(%x, [50, 2]), [0], keepdims=0) } else { Neg(%x) } }"
    )
    module = parse(text)
    memory = Memory(module)
    assert memory.peak == Amount(1 + 8 + 400 + 8)
    assert [memory.live(ref.id).known for ref in module if ref.op.computes] == [409, 417, 17]


def test_a_call_adds_what_its_callee_needs_and_a_fused_one_nothing():
    text = "fn f(%a: f32[4]) NOTES { Neg(Exp(%a)) }  fn main(%x: f32[4]) { @f(%x) }"
    assert Memory(parse(text.replace("NOTES", ""))).peak == Amount(48)
    assert Memory(parse(text.replace("NOTES", "<primitive=true>"))).peak == Amount(32)


def test_recursion_is_unknown():
    text = "fn f(%a: f32[4]) -> f32[4] { Neg(@f(%a)) }  fn main(%x: f32[4]) { @f(%x) }"
    assert Memory(parse(text)).peak.unknown


@pytest.mark.parametrize("sample", ["convnet", "transformer", "memory_peak"])
@pytest.mark.parametrize("pipeline", ["none", "default"])
def test_the_predicted_peak_is_the_measured_one(sample, pipeline):
    module = open_run(f"example:{sample}", pipeline).execute().result
    (feed,) = seeded_feeds(module)
    assert Memory(module, sizes_of(module, feed)).peak == Amount(Program(module).profile(feed).peak_bytes)


def test_cost_counts_products_and_the_dearer_branch():
    module = parse("fn main(%c: bool[], %x: f32[3, 4]) { if %c { MatMul(%x, random f32[4, 4]) } else { Neg(%x) } }")
    total = costs(module)[module.main.id]
    assert (total.flops, total.moved) == (Amount(2 * 3 * 4 * 4), Amount(48 + 64 + 48))


def test_explicit_memory_changes_neither_the_work_nor_what_is_known():
    fused, manifest = (
        open_run("example:convnet", pipeline).execute().result
        for pipeline in ("FuseOps", "FuseOps,ToANormalForm,ManifestAlloc,ManifestLifetimes")
    )
    assert costs(manifest)[manifest.main.id].flops == costs(fused)[fused.main.id].flops
    assert Memory(manifest).peak == Memory(fused).peak


def test_bytes_in_words():
    assert [format_bytes(n) for n in (0, 1023, 1024, 802_816, -3 << 20)] == [
        "0 B",
        "1023 B",
        "1.0 KiB",
        "784 KiB",
        "-3.0 MiB",
    ]


def test_costing_a_module_can_be_stopped_part_way():
    def paced(ids):
        yield ids[0]
        raise Cancelled("stopped")

    with pytest.raises(Cancelled):
        costs(parse("fn main(%x: f32[2]) { Sin(Cos(%x)) }"), paced=paced)
