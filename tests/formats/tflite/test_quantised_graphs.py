"""No pass that promises to keep results moves a quantised one, even by a step."""

import random

import pytest

from passlens.engine.debug.storing import saved
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.text import to_text
from passlens.engine.ir.types import nbytes
from support.flatbuffer_models import Model, const, out, w, x
from support.oracle import assert_same, runtime_outputs
from support.rewriting import rewritten

SHAPE, STEP = [1, 4, 4, 4], {"strideH": 1, "strideW": 1}


def random_network(seed):
    """Steps that keep the shape, chosen to tempt the rules that hold for floats."""
    pick, model = random.Random(seed), Model()
    op, values = model.op, [(model.main.tensor(x(*SHAPE, dtype="int8").q(0.02, 3)), (0.02, 3))]

    def weights(*shape):
        return w(*shape, dtype="int8", seed=pick.randrange(2)).q(pick.choice([0.002, 0.003]))

    def filled(value):
        return const(x(1, dtype="int8").array * 0 + value).q(0.02, pick.choice([0, 5]))

    for _ in range(10):
        (y, grid), (other, _) = values[-pick.choice([1, 1, 1, min(2, len(values))])], pick.choice(values)
        new = pick.choice([grid, (0.05, -20), (0.01, 0)])
        same, result, step = out("int8").q(*grid), out("int8").q(*new), pick.randrange(12)
        if step == 0:
            y = op("CONV_2D", [y, weights(4, 3, 3, 4), None], result, "Conv2D", **STEP)
        elif step == 1:
            name = pick.choice(["Add", "Sub", "Mul"])
            y = op(name.upper(), [y, pick.choice([other, filled(0), filled(1), weights(4)])], result, name)
        elif step == 2:
            y = op(pick.choice(["RELU", "RELU6", "TANH", "NEG", "ABS", "QUANTIZE"]), [y], result)
        elif step == 3:
            y, new = op("TRANSPOSE", [y, pick.choice([[0, 3, 1, 2], [0, 2, 3, 1], [0, 1, 2, 3]])], same), grid
        elif step == 4:
            rows = op("FULLY_CONNECTED", [y, weights(4, 4), None], result, "FullyConnected")
            y = op("RESHAPE", [rows, SHAPE], result)
        elif step == 5:
            y = op("PAD", [y, [[0, 0], [1, 1], [1, 1], [0, 0]]], same)
            y = op("CONV_2D", [y, weights(4, 3, 3, 4), None], result, "Conv2D", padding=1, **STEP)
        elif step == 6:
            halves = op("SPLIT", [const(3), y], [same, same], "Split", numSplits=2)
            y = op("CONCATENATION", halves[:: pick.choice([1, -1])], result, "Concatenation", axis=3)
        elif step == 7:
            y = op("QUANTIZE", [op("MUL", [op("DEQUANTIZE", [y]), const(1.0)], kind="Mul")], result)
        elif step == 8:
            y = op(pick.choice(["MAXIMUM", "MINIMUM"]), [y, pick.choice([other, filled(0), filled(6)])], result)
        elif step == 9:
            mean = op(
                "MEAN", [op("MEAN", [y, [1]], result, "Reducer", keepDims=True), [2]], same, "Reducer", keepDims=True
            )
            y = op("MUL", [y, mean], result, "Mul")
        elif step == 10:
            y = op("BATCH_MATMUL", [y, pick.choice([other, weights(4, 4)])], result, "BatchMatMul", adjY=True)
        else:
            wide = op("CONCATENATION", [y, other], result, "Concatenation", axis=1)
            y = op("SLICE", [wide, [0, pick.choice([0, 4]), 0, 0], SHAPE], result)
        values.append((y, new))
    model.main.raw.outputs = list(dict.fromkeys([values[-1][0], pick.choice(values[1:])[0]]))
    return model


@pytest.mark.parametrize("seed", range(25))
def test_presets_keep_every_bit(seed):
    model = random_network(seed)
    module = model.load()
    want = execute(module, model.feed)
    for pipeline in ("default", "luci-O1", "relay-O3"):
        result = rewritten(module, pipeline).result
        assert_same(execute(result, model.feed), want)
        assert [a.dtype for a in runtime_outputs(to_proto(result), model.feed).values()] == [
            a.dtype for a in want.values()
        ]


def test_a_saved_run_keeps_the_grids(tmp_path):
    run = rewritten(random_network(1).load(), "default")
    saved.save_run(run, tmp_path / "run.plrun")
    assert to_text(saved.load_run(tmp_path / "run.plrun", type(run)).result, whole=True) == to_text(
        run.result, whole=True
    )


def test_a_quantised_tensor_takes_its_stored_size():
    module = random_network(0).load()
    assert nbytes(module.inputs[0].type) == 64
    assert "i8[1, 4, 4, 4] quant(scale=0.02, zero_point=3)" in to_text(module)
