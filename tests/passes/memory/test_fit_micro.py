"""FitMemory for TFLite, with TensorFlow Lite Micro as the judge."""

import random
import re

import numpy as np
import pytest

from passlens import engine
from passlens.engine.debug.verifying.feeds.inputs import seeded_feeds
from passlens.engine.execute import execute
from passlens.engine.formats.tflite.selection import why_not
from passlens.engine.ir import Quantisation, Tensor, TensorType, Transaction, dtypes
from passlens.engine.ir.module import MAIN, Module
from passlens.engine.passes.memory.fitting.members import Members
from passlens.engine.passes.memory.fitting.meters import MicroMeter
from passlens.engine.passes.memory.fitting.schedule import Schedule
from passlens.engine.passes.memory.fitting.stages import StripStage, StripStyle
from support.oracle import assert_same

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

INT8, INT32 = np.dtype(np.int8), dtypes.INT32
GRID = Quantisation(INT8, (0.05,), (-9,))
WINDOW = {"layout": "NHWC", "auto_pad": "SAME_UPPER"}


def network(grid):
    """A residual block and a pool between two convolutions: in int8 on this grid, or in floats."""
    b, draw = Transaction(Module(), "build"), np.random.default_rng(0)

    def conv(x, channels, **attrs):
        weight, bias = draw.integers(-99, 99, (channels, 3, 3, x.shape[3])), draw.integers(-999, 999, channels)
        if grid:
            weight = Tensor(weight.astype(INT8), Quantisation(INT8, (0.002,), (0,)))
            bias = Tensor(bias.astype(INT32), Quantisation(INT32, (0.0001,), (0,)))
        else:
            weight, bias = np.float32(0.002 * weight), np.float32(0.0001 * bias)
        return b.Conv(x, weight, bias, weight_layout="OHWI", quant=grid, **WINDOW, **attrs)

    with b.nested() as scope:
        x = b.var(TensorType(INT8 if grid else dtypes.FLOAT32, (1, 47, 48, 1), None, grid), "x")
        wide = conv(x, 8)
        pooled = b.MaxPool(b.Add(wide, conv(wide, 8), quant=grid), kernel_shape=(3, 3), quant=grid, **WINDOW)
        result = conv(pooled, 2, strides=(2, 2))
    b.define(MAIN, b.fn(scope, [x], result))
    b.commit()
    return b.module


def in_micro(module, path, capfd):
    """The whole arena, and the output."""
    engine.save(module, path)
    micro = runtime.Interpreter.from_file(str(path), arena_size=1 << 20)
    details = micro.get_input_details(0)
    micro.set_input(np.random.default_rng(0).uniform(-99, 99, details["shape"]).astype(details["dtype"]), 0)
    micro.invoke()
    micro.print_allocations()
    return int(re.search(r"total (\d+)", capfd.readouterr().err)[1]), micro.get_output(0)


@pytest.mark.parametrize(("grid", "budget"), [(GRID, 34_000), (None, 100_000)])
def test_the_whole_arena_fits_and_no_bit_changes(grid, budget, tmp_path, capfd):
    before, expected = in_micro(module := network(grid), tmp_path / "plain.tflite", capfd)
    run = engine.run(module, f"FitMemory(budget={budget})", target="tflite")
    after, found = in_micro(run.result, tmp_path / "fitted.tflite", capfd)
    claimed = int(re.search(r"→ ([\d,]+) bytes", run.passes[-1].remarks[0][0])[1].replace(",", ""))
    assert 0.9 * claimed < after <= claimed <= budget < before
    assert {step.rewrite.rule for step in run} >= {"plan_arena", "split_stage"}
    assert run.verify().holds
    assert len(np.unique(expected)) > 20 and found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("seed", range(18))
def test_strips_of_same_padding_are_builtins_and_keep_their_results(seed):
    draw, text = random.Random(seed), "%x"
    for _ in range(3):
        size, stride = draw.randint(2, 5), draw.randint(1, 3 if text == "%x" else 2)
        window = f'layout="NHWC", auto_pad="SAME_UPPER", kernel_shape=[{size}, 3], strides=[{stride}, 1]'
        weights = f'random f32[2, {size}, 3, 2], weight_layout="OHWI"'
        kind, operands = draw.choice([("Conv", f"{text}, {weights}"), ("MaxPool", text), ("AveragePool", text)])
        text = f"{kind}({operands}, {window})"
    module = engine.parse(f"fn main(%x: f32[1, {draw.randint(60, 75)}, 4, 2]) {{ {text} }}")
    schedule = Schedule(module, module.result.scope, MicroMeter(module))
    b = Transaction(split := module.copy(), "split", split.result)
    StripStage(schedule, 0, 2, Members(schedule).ending_at(2, 1)).commit(b, StripStyle(3, seed % 3 == 0, seed % 2 == 0))
    assert len(b.matched) == 3 < split.call_count
    assert not [ref for ref in split if ref.op.computes and why_not(ref, False)]
    feed = seeded_feeds(module)[0]
    assert_same(execute(split, feed), execute(module, feed))


def test_a_tflite_file_is_meant_for_micro_and_is_left_alone_if_it_fits(tmp_path):
    engine.save(network(GRID), tmp_path / "plain.tflite")
    run = engine.run(tmp_path / "plain.tflite", "FitMemory(budget=1M)")
    assert not run.trace
    assert re.match("the arena of TensorFlow Lite Micro stays .* It fits already", run.passes[0].remarks[0][0])


def test_an_onnx_model_is_converted_before_it_is_fitted(tmp_path, capfd):
    text = """fn main(%x: f32[1, 1, 32, 32]) {
      Conv(Relu(Conv(%x, random f32[16, 1, 3, 3], pads=[1, 1, 1, 1])), random f32[1, 16, 1, 1])
    }"""
    run = engine.run(engine.parse(text), "FitMemory(budget=40K)", target="tflite")
    assert run.passes[-1].name == "FitMemory" != run.passes[0].name
    assert in_micro(run.result, tmp_path / "fitted.tflite", capfd)[0] <= 40 * 1024
