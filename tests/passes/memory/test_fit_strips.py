"""Splitting stages into strips, with ONNX Runtime as the judge."""

import random

import pytest

from passlens import engine
from passlens.engine.analysis.memory import Memory
from passlens.engine.debug.verifying.feeds.inputs import seeded_feeds
from passlens.engine.errors import PassError
from passlens.engine.formats.onnx import from_proto, to_proto
from passlens.engine.formats.text import parse
from passlens.engine.ir import Refusal, Transaction
from passlens.engine.ir.validation import validate
from passlens.engine.passes import parse_pipeline
from passlens.engine.passes.memory.fitting.fit_memory import FitMemory
from passlens.engine.passes.memory.fitting.members import Members
from passlens.engine.passes.memory.fitting.meters import meter_for
from passlens.engine.passes.memory.fitting.schedule import Schedule
from passlens.engine.passes.memory.fitting.stages import StripStage, StripStyle
from support.oracle import assert_same, runtime_outputs
from support.rewriting import assert_results_hold, rewritten


def peak(module):
    return Memory(module).peak.known


def splits(module, style):
    """For each axis along which the last node can be split, the module with all split that can be."""
    schedule = Schedule(module, module.result.scope, meter_for(module))
    members, last = Members(schedule), len(schedule.steps) - 1
    for axis in members.axes(last):
        stage, split = StripStage(schedule, 0, last, members.ending_at(last, axis)), module.copy()
        b = Transaction(split, "split", split[schedule.steps[last].id])
        try:
            estimate, _ = stage.estimate(style)
        except Refusal:
            continue
        stage.commit(b, style)
        validate(split)
        assert estimate == peak(split)
        yield axis, split


def assert_splits_hold(module, style, tolerance=1e-5):
    feed, axes = seeded_feeds(module)[0], []
    expected = runtime_outputs(to_proto(module), feed)
    for axis, split in splits(module, style):
        assert_same(runtime_outputs(to_proto(split), feed), expected, tolerance)
        axes.append(axis)
    return axes


@pytest.mark.parametrize(
    ("expression", "axes"),
    [
        ("Add(%x, random f32[6, 1])", [0, 1, 2, 3]),
        ("Softmax(%x, axis=1)", [0, 2, 3]),
        ("LayerNormalization(%x, random f32[6, 8], axis=2)", [0, 1]),
        ("BatchNormalization(%x, random f32[4], random f32[4], random f32[4], f32[1, 2, 3, 4])", [0, 2, 3]),
        ("QuantizeLinear(%x, f32[0.1, 0.2, 0.3, 0.4])", [0, 2, 3]),
        ("ReduceSum(%x, [1], keepdims=0)", [0, 1, 2]),
        ("ReduceMax(%x, [-1])", [0, 1, 2]),
        ("Transpose(%x, perm=[3, 0, 2, 1])", [0, 1, 2, 3]),
        ("Reshape(%x, [2, 24, 2, 4])", [0, 1, 2]),
        ("Reshape(%x, [2, 3, 64])", [0]),
        ("Concat(%x, random f32[2, 1, 6, 8], axis=1)", [0, 2, 3]),
        ("%a, %b = Split(%x, axis=1) Mul(%a, %b)", [0, 1, 2, 3]),
        ("Slice(%x, [1], [5], [2])", [0, 1, 3]),
        ("Gather(random f32[8, 3], ArgMax(%x, axis=3, keepdims=0))", [0, 1, 2]),
        ("MatMul(%x, random f32[4, 8, 5])", [0, 1, 2, 3]),
        ("MatMul(%x, Transpose(%x, perm=[0, 1, 3, 2]))", [0, 1, 2, 3]),
        ("Gemm(Reshape(%x, [48, 8]), random f32[6, 48], random f32[6], transA=1, transB=1)", [0, 1]),
        ("Gemm(Reshape(%x, [48, 8]), random f32[6, 48], transA=2, transB=4)", [0, 1]),
        ("Pad(%x, [0, 0, 1, 0, 0, 1, 2, 0], 3.0)", [0, 1, 2, 3]),
        ('Pad(%x, [0, 0, 1, 0, 0, 0, 2, 0], mode="reflect")', [0, 1, 3]),
        ("Resize(%x, _, f32[1, 1, 3, 1.5])", [0, 1, 2]),
        ("Resize(%x, _, _, [2, 4, 12, 24])", [0, 1, 2, 3]),
        ('Resize(%x, _, f32[1, 1, 2, 2], mode="linear")', []),
        ("ConvTranspose(%x, random f32[4, 2, 2, 3], strides=[2, 2])", [0, 2]),
        ("AveragePool(%x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1)", [0, 2, 3]),
        ('Conv(%x, random f32[2, 3, 3, 8], layout="NHWC", weight_layout="OHWI", auto_pad="SAME_LOWER")', [0, 1, 2]),
        ("Attention(%x, %x, %x, random f32[4, 6, 6])", [0, 1, 2]),
        ("Attention(%x, %x, %x, is_causal=1)", [0, 1]),
        ("%k = ReduceMax(%x, [1]) Attention(%x, %k, %k)", [0, 2]),
        ("%y = Reshape(%x, [8, 6, 8]) Attention(%y, %y, %y, random f32[6, 6], q_num_heads=2, kv_num_heads=2)", [0, 1]),
        ("CumSum(%x, 1)", []),
    ],
)
def test_each_operator_splits_along_its_free_axes(expression, axes):
    assert assert_splits_hold(parse(f"fn main(%x: f32[2, 4, 6, 8]) {{ {expression} }}"), StripStyle(2)) == axes


def random_window(draw):
    size = draw.randint(1, 4)
    pads = f"pads={[draw.randrange(size) for _ in range(4)]}"
    padding = draw.choice([pads, pads, 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"'])
    return size, f"kernel_shape=[{size}, {size}], strides=[{draw.randint(1, min(size, 2))}, 1], {padding}"


def random_layer(draw, x):
    size, window = random_window(draw)
    return draw.choice([
        f"Conv({x}, random f32[2, 2, {size}, {size}], {window})",
        f"MaxPool({x}, {window}, ceil_mode={int('pads' in window and draw.random() < 0.5)})",
        f"AveragePool({x}, {window}, count_include_pad={draw.randrange(2)})",
        f"Add({x}, Conv({x}, random f32[2, 1, 3, 3], group=2, pads=[2, 1, 2, 1], dilations=[2, 1]))",
        f"Mul({x}, GlobalAveragePool({x}))",
        f"Resize({x}, _, f32[1, 1, 2, 1])",
    ])  # fmt: skip


@pytest.mark.parametrize("seed", range(25))
def test_random_chains_keep_their_results_and_have_the_estimated_peak(seed):
    draw = random.Random(seed)
    layers = " ".join(f"%v{n + 1} = {random_layer(draw, f'%v{n}')}" for n in range(4))
    text = f"fn main(%v0: f32[1, 2, {draw.randint(50, 70)}, 16]) {{ {layers} (%v{draw.randint(1, 3)}, %v4) }}"
    style = StripStyle(draw.randint(2, 3), draw.random() < 0.5, bool(seed % 2))
    assert 2 in assert_splits_hold(parse(text), style, 1e-4)


def test_integer_results_are_the_same_bit_for_bit():
    operands = "%scale, %zero, random i8[4, 4, 3, 3], %small, %none, %scale, %zero"
    module = parse(f"""fn main(%x: u8[1, 4, 17, 9], %zero: u8[], %none: i8[]) {{
      %scale = 0.1  %small = 0.001
      %a = QLinearConv(%x, {operands}, pads=[1, 1, 1, 1])
      QLinearConv(MaxPool(%a, kernel_shape=[2, 2]), {operands}, strides=[2, 2], auto_pad="SAME_UPPER")
    }}""")
    assert assert_splits_hold(module, StripStyle(3), tolerance=0) == [2, 3]


CONVOLUTIONS = """fn main(%x: f32[n, 2, 32, 32]) {
  %wide = Conv(%x, random f32[16, 2, 3, 3], pads=[1, 1, 1, 1])
  %sum = Add(%wide, Conv(Relu(%wide), random f32[16, 1, 3, 3], group=16, pads=[1, 1, 1, 1]))
  %narrow = Conv(%sum, random f32[2, 16, 3, 3], pads=[1, 1, 1, 1], strides=[2, 2])
  CumSum(%narrow, 2)
}"""
ATTENTION = """fn main(%q: f32[1, 8, n, 4], %k: f32[1, 8, 4, n], %v: f32[1, 8, n, 4]) {
  MatMul(Softmax(MatMul(%q, %k)), %v)
}"""


@pytest.mark.parametrize(("text", "budget"), [(CONVOLUTIONS, 64 * 1024), (ATTENTION, 400_000)])
def test_a_budget_is_met_in_the_written_file(text, budget):
    run = rewritten(text, f"FitMemory(budget={budget})")
    assert peak(from_proto(to_proto(run.result))) <= budget < peak(run.start) / 2
    assert_results_hold(run)
    assert run.verify().holds
    assert not rewritten(run.result, f"FitMemory(budget={budget})").trace


def test_a_tighter_budget_takes_a_larger_change():
    counts = [rewritten(CONVOLUTIONS, f"FitMemory(budget={size})").result.call_count for size in ("1M", "150K", "50K")]
    assert 6 == counts[0] < counts[1] < counts[2]


def test_a_budget_that_cannot_be_met_says_how_near_it_came():
    with pytest.raises(PassError, match=r"not fit in 4\.0 KiB.* reached is [\d.]+ KiB.* The peak is at .* held by"):
        engine.run(parse(CONVOLUTIONS), "FitMemory(budget=4K)")


def test_no_budget_is_taken_to_hold_for_unknown_sizes():
    with pytest.raises(PassError, match=r"size of NonZero .* is not known"):
        engine.run(parse("fn main(%x: f32[8]) { NonZero(%x) }"), "FitMemory(budget=1M)")


@pytest.mark.parametrize(("spelled", "count"), [("1000", 1000), ("64K", 65536), ("1.5MiB", 1572864), ("'2 kB'", 2048)])
def test_a_budget_may_have_a_unit(spelled, count):
    (pass_,) = parse_pipeline(str(parse_pipeline(f"FitMemory(budget={spelled})"))).passes
    assert pass_.budget_bytes == count


@pytest.mark.parametrize("budget", [0, -5, "big", "1.5X", True])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(PassError, match="budget of FitMemory must be"):
        FitMemory(budget=budget)


def test_a_skipped_move_leaves_the_others():
    text = """fn main(%x: f32[4096, 1]) {
      %first = ReduceMax(Relu(MatMul(%x, random f32[1, 64])), [1])
      %second = ReduceMax(Relu(MatMul(CumSum(%first, 0), random f32[1, 64])), [1])
      %second
    }"""
    run = engine.run(parse(text), "FitMemory")
    skipped = run.skip(1).execute()
    assert (len(run), len(skipped)) == (2, 1)
    assert peak(run.result) < peak(skipped.result) == peak(run.start)
    assert_results_hold(skipped)


def test_why_not_gives_the_reason():
    run = engine.run(
        parse("fn main(%x: f32[64, 64]) { %sums = CumSum(Tile(%x, [9, 1]), 0)  Relu(%sums) }"), "FitMemory"
    )
    assert "CumSum sums cannot be computed in strips" in str(run.why("sums"))


def test_a_convolution_stays_between_its_quantisers():
    text = """fn main(%x: f32[1, 2, 32, 32]) {
      %s = 0.1
      %a = DequantizeLinear(QuantizeLinear(%x, %s), %s)
      %b = DequantizeLinear(QuantizeLinear(Conv(%a, random f32[16, 2, 3, 3], pads=[1, 1, 1, 1]), %s), %s)
      QuantizeLinear(Conv(%b, random f32[2, 16, 3, 3], pads=[1, 1, 1, 1]), %s)
    }"""
    result = rewritten(text, "FitMemory(budget=50K)").result
    for conv in (ref for ref in result if ref.op.name == "Conv"):
        assert [each.op.name for each in (conv.operands[0], *conv.users)] == ["DequantizeLinear", "QuantizeLinear"]
