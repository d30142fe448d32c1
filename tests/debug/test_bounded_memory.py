import tracemalloc
from functools import partial

import pytest

from passlens import engine
from passlens.engine.debug.verifying import kept_values, spill_store
from passlens.engine.debug.verifying.feeds.inputs import seeded_feeds
from passlens.engine.debug.verifying.feeds.seeding import Seeder
from passlens.engine.errors import ExecutionError
from passlens.engine.formats.text import parse
from passlens.engine.rewrite import const, op, require, rule

LAYERS, TENSOR_BYTES = 40, 4 * 1024 * 16


def chain(layer):
    lines = (f"%y{k + 1} = {layer(k, f'%y{k}')}" for k in range(LAYERS))
    return parse(f"fn main(%y0: f32[1024, 16]) {{ {' '.join(lines)} %y{LAYERS} }}")


def with_peak_in_tensors(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1] / TENSOR_BYTES
    finally:
        tracemalloc.stop()


@rule(op.Mul("x", const("scale")))
def forget_a_quarter(x, scale):
    require(scale.scalar == 0.25, "it is a quarter")
    return x


def test_rewrites_are_judged_alike_in_little_memory(monkeypatch):
    def layer(k, y):
        return f"Add(Mul(MatMul(Sin({y}), random(low=-0.1, high=0.1) f32[16, 16]), {0.25 if k == 30 else 0.5}), {y})"

    run = engine.run(chain(layer), [forget_a_quarter, "default"])
    check = partial(run.culprit, seeded_feeds(run.start))
    in_plenty, most = with_peak_in_tensors(check)
    monkeypatch.setattr(kept_values, "ROOM", 8 * TENSOR_BYTES)
    finding, peak = with_peak_in_tensors(check)
    assert finding.step.number == 1 and len(run) >= LAYERS
    assert [each.holds for each in finding.verdicts.values()] == [each.holds for each in in_plenty.verdicts.values()]
    assert peak < LAYERS < most / 2


def test_a_fault_in_a_quantised_model_is_found_in_little_memory(monkeypatch):
    def model(scaling, wrong):
        def layer(k, y):
            product = (
                f'MatMul(Sin({scaling.format(y)}), random(seed={99 if k == wrong else k}) f32[16, 16]) <name="p{k}">'
            )
            return f"Round(Mul({product}, 3000.0))"

        return chain(layer)

    monkeypatch.setattr(spill_store, "ROOM", 4 * TENSOR_BYTES)
    run = engine.compare(model("Div({}, 77.0)", None), model(f"Mul({{}}, {1 / 77})", 30))
    check = partial(run.culprit, seeded_feeds(run.start))
    check()  # what it imports and caches is not to be counted
    finding, peak = with_peak_in_tensors(check)
    assert finding.node.node.name == "p30" and peak < LAYERS


LINEAR = "fn main(%x: f32[1, n, 4]) { ReduceSum(%x) }"
SQUARE = "fn main(%x: f32[1, m, 4]) { ReduceSum(Softmax(MatMul(%x, Transpose(%x, perm=[0, 2, 1])))) }"


@pytest.mark.parametrize(
    ("first", "second", "longest"), [(LINEAR, LINEAR, 16_000), (SQUARE, LINEAR, 3000), (LINEAR, SQUARE, 3000)]
)
def test_the_search_for_a_size_stops_where_either_model_would_need_gigabytes(first, second, longest):
    lengths = []

    def refuse(feed):
        lengths.append(feed["x"].shape[1])
        raise ExecutionError("not at this size")

    Seeder(parse(first), refuse, parse(second)).add_all()
    assert max(lengths) == longest
