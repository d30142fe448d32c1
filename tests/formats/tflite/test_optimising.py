"""The presets on TFLite files that are written as TFLite, with LiteRT as the judge."""

import random

import numpy as np
import pytest

from passlens import engine
from passlens.engine.errors import ExportError
from support.flatbuffer_models import (
    Model,
    assert_same_bits,
    builtins_in,
    const,
    fed,
    out,
    single,
    state,
    w,
    written,
    x,
)
from support.oracle import assert_same

SHAPE, STEP = [1, 4, 4, 4], {"strideH": 1, "strideW": 1}


def random_network(seed, is_quantised):
    """Steps that keep the shape, of builtins that the graph spells in several nodes or that tempt a rule."""
    pick, model, kind = random.Random(seed), Model(), "int8" if is_quantised else "float32"

    def on(grid, spec):
        return spec.q(*grid) if is_quantised else spec

    def result(grid, shape=SHAPE):
        return on(grid, out(kind, shape))

    def layer(grid, *shape):
        weights = w(*shape, dtype=kind, seed=pick.randrange(2))
        bias = w(4, dtype="int32").q(np.float32(grid[0]) * np.float32(0.002)) if is_quantised else w(4)
        return (weights.q(0.002) if is_quantised else weights._replace(array=weights.array / 4)), bias

    op, values = model.op, [(model.main.tensor(on((0.02, 3), x(*SHAPE, dtype=kind))), (0.02, 3))]
    for _ in range(8):
        y, grid = values[-pick.choice([1, 1, 1, min(2, len(values))])]
        twin = pick.choice([value for value, each in values if each == grid])
        new, step = pick.choice([grid, grid, (0.05, -20), (0.01, 0)]), pick.randrange(13)
        if step == 0:
            y = op("CONV_2D", [y, *layer(grid, 4, 3, 3, 4)], result(new), "Conv2D", **STEP)
        elif step == 1:
            name, number = pick.choice(["Add", "Sub", "Mul"]), np.array([pick.choice([0, 1, 50])], kind)
            y = op(name.upper(), [y, pick.choice([twin, on((0.02, 0), const(number))])], result(new), name)
        elif step in (2, 3):
            y = op(pick.choice(["RELU", "RELU6", "RELU_N1_TO_1"]), [y], result(new))
        elif step == 4:
            rows = op("FULLY_CONNECTED", [y, *layer(grid, 4, 4)], result(new, (16, 4)), "FullyConnected")
            y = op("RESHAPE", [rows, SHAPE], result(new))
        elif step == 5:
            y = op("FULLY_CONNECTED", [y, *layer(grid, 4, 4)], result(new), "FullyConnected", keepNumDims=True)
        elif step == 6:
            y = op("PAD", [y, [[0, 0], [1, 1], [1, 1], [0, 0]]], result(grid, (1, 6, 6, 4)))
            y = op("CONV_2D", [y, *layer(grid, 4, 3, 3, 4)], result(new), "Conv2D", padding=1, **STEP)
        elif step == 7:
            y = op("SQUARED_DIFFERENCE", [y, twin], result(new))
        elif step == 8:
            y = (
                op("QUANTIZE", [op("DEQUANTIZE", [y], out(shape=SHAPE))], result(new))
                if is_quantised
                else op("TANH", [y], result(new))
            )
        elif step == 9:
            y, new = op("TRANSPOSE", [y, pick.choice([[0, 3, 1, 2], [0, 2, 3, 1], [0, 1, 2, 3]])], result(grid)), grid
        elif step == 10:
            rows = op("UNPACK", [y], [result(grid, (1, 4, 4))] * 4, "Unpack", num=4, axis=1)
            y, new = op("PACK", rows[:: pick.choice([1, -1])], result(grid), "Pack", valuesCount=4, axis=2), grid
        elif step == 11:
            y, new = op(pick.choice(["MAXIMUM", "MINIMUM"]), [y, twin], result(grid)), grid
        else:
            shape = op("SHAPE", [y], out("int32", (4,)), "Shape", outType=2)
            y, new = op("RESHAPE", [op("RESHAPE", [y, [4, 16]], result(grid, (4, 16))), shape], result(grid)), grid
        values.append((y, new))
    model.main.raw.outputs = list(dict.fromkeys([values[-1][0], pick.choice(values[1:])[0]]))
    return model


def optimised(model, pipeline="default"):
    return written(engine.run(model.load(), pipeline, target="tflite").result)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("is_quantised", [False, True])
def test_default_adds_no_operator_and_moves_no_quantised_result(seed, is_quantised):
    model = random_network(seed, is_quantised)
    content = optimised(model)
    assert builtins_in(content).total() <= builtins_in(model.to_bytes()).total()
    for delegates in (False, True):
        (assert_same_bits if is_quantised else assert_same)(model.litert(delegates, content), model.litert(delegates))


@pytest.mark.parametrize(("scale", "left"), [(0.1, {"ADD": 1}), (0.2, {"ADD": 1, "RELU6": 1})])
def test_a_quantised_activation_is_fused_if_it_keeps_the_grid(scale, left):
    model = Model()
    data = model.main.tensor(x(64, dtype="int8").q(0.05))
    model.op("RELU6", [model.op("ADD", [data, data], out("int8").q(0.1), "Add")], out("int8").q(scale))
    content = optimised(model)
    assert builtins_in(content) == left
    assert_same_bits(model.litert(content=content), model.litert())


def test_default_leaves_float16_weights_and_says_why():
    model = Model()
    weights = model.op("DEQUANTIZE", [w(32, 32, dtype="float16")], out(shape=(32, 32)).having(name="weights"))
    model.op("FULLY_CONNECTED", [x(1, 32), weights, None], kind="FullyConnected")
    run = engine.run(model.load(), target="tflite")
    assert builtins_in(written(run.result)) == {"DEQUANTIZE": 1, "FULLY_CONNECTED": 1}
    assert any("the file would grow" in str(attempt.failed) for attempt in run.why("weights"))


@pytest.mark.parametrize("pipeline", ["default", "luci-O1"])
def test_no_preset_takes_a_builtin_apart(pipeline):
    for model in (
        single("UNPACK", [x(2, 3)], [out(), out()], "Unpack", num=2),
        single("SCATTER_ND", [fed([[1], [3]]), x(2), [5]]),
    ):
        assert builtins_in(optimised(model, pipeline)) == builtins_in(model.to_bytes())


def test_a_recurrent_layer_keeps_its_state_or_is_refused():
    model = Model()
    y = model.op("RNN", [x(2, 3), w(4, 3), w(4, 4), w(4), state(2, 4)], kind="RNN")
    model.op("ADD", [y, const(3.0)], kind="Add")
    feeds = [model.feed] * 3
    assert_same(list(model.litert_calls(feeds, content=optimised(model))), list(model.litert_calls(feeds)))
    with pytest.raises(ExportError, match="would lose the state"):
        written(engine.run(model.load(), "default").result)
