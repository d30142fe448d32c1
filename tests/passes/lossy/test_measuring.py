"""The measurements that the lossy passes rest on, against worked examples."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.precision.noise import noise_between
from passlens.engine.precision.probing import HarmMeter, ValueProbe
from passlens.engine.precision.ranges import ByteGrid, Histogram


def test_db():
    ones = np.ones(100, np.float32)
    assert noise_between(ones, ones * 1.1).db == pytest.approx(20)
    assert noise_between(np.arange(100), np.arange(100).clip(1)).db == pytest.approx(20)
    assert noise_between(ones, ones[1:]).db == 0
    assert noise_between(ones, ones * np.inf).db == noise_between(ones, ones * np.nan).db == -np.inf
    assert noise_between(np.array([-np.inf, np.nan, 1]), np.array([-np.inf, np.nan, 1.1])).db == pytest.approx(20)


@pytest.mark.parametrize("seed", range(3))
def test_a_histogram_predicts_the_error_of_a_grid_and_clips_a_long_tail(seed):
    parts = [np.random.default_rng(seed).laplace(size=200_000).astype("f") * scale for scale in (1e-3, 1, 0.5)]
    histogram, data = Histogram(), np.concatenate(parts[1:])
    for part in parts[1:]:
        histogram.add(part)

    def error(grid):
        return np.square(np.clip(np.rint(data / grid.step) * grid.step, grid.low, grid.high) - data).mean()

    whole = ByteGrid.over(histogram.low, histogram.high)
    assert histogram.error(whole) == pytest.approx(error(whole), rel=0.02)
    histogram.add(parts[0])
    assert histogram.counts.sum() + histogram.zeros == histogram.size == 600_000
    assert error(histogram.best_grid()) <= error(whole) * 1.01


@pytest.mark.parametrize("few_bytes", [-1, 1 << 20], ids=["runtime", "executor"])
def test_inner_values_and_the_harm_of_each_alone(few_bytes):
    model = engine.parse(
        "fn main(%x: f32[n]) { let %idle = Exp(%x)  %a = Neg(%x)  %b = Abs(%x)  Add(Mul(%a, 10.0), %b) }"
    )
    a, b = (next(ref.id for ref in model if ref.node.value_name == name) for name in "ab")
    feed, error = {"x": np.ones(2, "f")}, np.full(2, 0.09, "f")
    with ValueProbe(model, [a, b, model.inputs[0].id], few_bytes=few_bytes) as probe:
        assert (probe._runtime is None) == (few_bytes > 0)
        assert [each.tolist() for each in probe.values(feed).values()] == [[-1, -1], [1, 1], [1, 1]]
    with HarmMeter(model, [a, b]) as meter:
        meter.add(feed, [("b", {b: error}), ("a", {a: error})])
    assert list(meter.harms.items()) == [("a", pytest.approx(1e-2, 1e-3)), ("b", pytest.approx(1e-4, 1e-3))]
