import numpy as np
import pytest

from passlens import engine
from passlens.engine.execute import evaluate, execute, prepare
from passlens.engine.formats.text import parse

MODEL = "fn main(%x: f32[n, 3]) { %sum = ReduceSum(%x, [1], keepdims=0)  %y = Log(%sum)  %y }"
ROWS = [[1, 1e-9, 2e-9], [1e-12, 1, -3e-12], [0.5, 0.25, 0.25], [1, 1, -1], [3, 4, 5], [0, 0, 0], [1, np.inf, 0]]


def ids_of(module):
    return {ref.node.value_name: ref.id for ref in module}


@pytest.mark.parametrize("operand", ["%x", "Mul(f32[[1, 1e-9, 2e-9]], Cast(Greater(Size(%x), i64(0)), to=f32))"])
def test_small_terms_survive_on_the_plain_and_the_tuned_plan(operand):
    program, x = prepare(parse(MODEL.replace("(%x,", f"({operand},"))), np.array(ROWS, np.float32)
    with np.errstate(divide="ignore"):
        wanted = np.log(x.astype(np.float64).sum(1))
    for _ in range(3):
        (found,) = program.run({"x": x}).values()
        np.testing.assert_allclose(found, wanted[: len(found)], 1e-4)


def test_a_sum_that_is_given_or_replaced_is_the_one_that_counts():
    module, other = parse(MODEL), np.array([1.03125], np.float32)
    ids, feed = ids_of(module), {"x": np.array(ROWS[:1], np.float32)}
    (replaced,) = execute(module, feed, lambda id, _: other if id == ids["sum"] else None).values()
    (given,) = evaluate(module, [ids["y"]], {ids["sum"]: other}).values()
    np.testing.assert_allclose([replaced, given], np.log([other, other]), 1e-6)


@pytest.mark.parametrize(("name", "dtype", "small"), [("f16", "f2", 2e-4), ("f32", "f4", 2e-8), ("f64", "f8", 1e-17)])
def test_a_runtime_that_rounds_the_sum_is_not_blamed(tmp_path, name, dtype, small):
    engine.save(parse(MODEL.replace("f32", name)), tmp_path / "model.onnx")
    feed = {"x": np.array([[1, small, small]], dtype)}
    assert engine.crosscheck(tmp_path / "model.onnx", "onnxruntime", inputs=feed).verdict.holds
