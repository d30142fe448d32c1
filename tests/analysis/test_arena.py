from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passlens.engine import Arena, Memory, observe_sizes, parse, peak_over, prepare
from passlens.engine.analysis.amounts import Amount, Sizes
from passlens.engine.analysis.arena.blocks import Need
from passlens.engine.analysis.arena.placement import largest_first, tightest
from passlens.engine.errors import PasslensError

NEEDS = st.lists(
    st.builds(lambda size, first, more: Need(size, first, first + more), *map(st.integers, (1, 0, 0), (99, 40, 30))),
    max_size=14,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(NEEDS)
def test_no_two_live_tensors_overlap(needs):
    greedy, best = largest_first(needs, 16), tightest(needs, [], 16)
    assert best.size <= greedy.size
    for plan in greedy, best:
        placed = list(zip(needs, plan.offsets, strict=True))
        assert all(at % 16 == 0 and 0 <= at <= plan.size - each.nbytes for each, at in placed)
        for (a, at), (b, bt) in combinations(placed, 2):
            assert a.last < b.first or b.last < a.first or at + a.nbytes <= bt or bt + b.nbytes <= at


def test_the_search_closes_a_gap_that_the_greedy_plan_leaves():
    needs = [Need(27648, 0, 0), Need(18432, 0, 1), Need(18432, 1, 2), Need(36864, 2, 3)]
    assert (largest_first(needs, 16).size, tightest(needs, [], 16).size) == (73728, 55296)


def random_program(seed):
    """Rows of 4 floats that are cut, joined, reshaped and overwritten at random."""
    random, rows, lines = np.random.default_rng(seed), {"x": 4, "y": 4}, []
    for number in range(12):
        a, name = random.choice(list(rows)[-4:]), f"v{number}"
        b = random.choice([each for each in rows if rows[each] == rows[a]])
        start = int(random.integers(rows[a]))
        text, rows[name] = [
            (f"Neg(%{a})", rows[a]),
            (f"Sub(%{a}, %{b})", rows[a]),
            (f"Reshape(%{a}, [-1, 4])", rows[a]),
            (f"Slice(%{a}, [{start}], [99])", rows[a] - start),
            (f"Concat(%{a}, %{b}, axis=0)", 2 * rows[a]),
            (f"Softmax(%{a})", rows[a]),
        ][random.integers(6)]
        lines.append(f"%{name} = {text}")
    results = ", ".join(f"%{name}" for name in {"v11", *random.choice(list(rows)[2:], 3)})
    return parse(f"fn main(%x: f32[4, 4], %y: f32[4, 4]) {{ {' '.join(lines)} ({results},) }}")


def test_running_inside_the_arena_never_loses_a_value():
    shared = set()
    for seed in range(80):
        module = random_program(seed)
        feed = dict(zip("xy", np.random.default_rng(seed).normal(size=(2, 4, 4)).astype(np.float32), strict=True))
        arena = Arena(memory := Memory(module))
        values = prepare(module).values(feed, [slot.buffer.node for slot in arena.slots])
        store = np.zeros(arena.size.known, np.uint8)
        views = {each.node: store[at : at + each.nbytes].view(np.float32) for each, at, _ in arena.slots}
        for ref in module.inputs:
            views.get(ref.id, np.empty(16))[:] = feed[ref.node.value_name].ravel()
        for id in memory.curve.nodes:
            assert all(np.array_equal(views[x.id], values[x.id].ravel()) for x in module[id].operands if x.id in views)
            views[id][:] = values[id].ravel()
        kept = [slot.buffer.node for slot in arena.slots if slot.buffer.is_kept]
        assert kept and all(np.array_equal(views[id], values[id].ravel()) for id in kept)
        assert arena.gap >= 0
        shared |= {slot.sharing for slot in arena.slots}
    assert len(shared) == 4


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("Exp(Relu(Reshape(%x, [16])))", 64),
        ("Add(Exp(%x), %x)", 128),
        ("Concat(Softmax(Slice(%x, [0], [2])), Softmax(Slice(%x, [2], [4])), axis=0)", 96),
        ("Cast(%x, to=f64)", 192),
    ],
)
def test_worked_examples(body, size):
    assert Arena(Memory(parse(f"fn main(%x: f32[4, 4]) {{ {body} }}"))).size == Amount(size)


def test_the_curve_goes_through_branches_and_the_peak_is_inside():
    module = parse("fn main(%c: bool[], %x: f32[4]) { if %c { ReduceSum(Tile(%x, [10])) } else { ReduceMax(%x) } }")
    memory = Memory(module)
    assert [module[id].op.label for id in memory.curve.nodes[:3]] == ["Tile", "ReduceSum", "ReduceMax"]
    assert memory.curve.known == [177, 181, 21, 21]
    assert [each.nbytes for each in memory.alive(memory.peak_node)] == [160, 16, 4, 1]


def test_guessed_sizes_fit_together():
    state = parse("fn main(%x: f32[?, ?], %state: f32[2, ?, 8]) { (%x, %state) }")
    assert list(Sizes(state).assumed.values()) == [1, 128, 1]
    decoder = parse("fn main(%ids: i64[b, new], %mask: i64[b, total], %past_key: f32[b, 2, old, 4]) { (%ids, %mask) }")
    assert Sizes(decoder).assumed == {"b": 1, "new": 128, "total": 256, "old": 128}
    assert Sizes(decoder, {"new": 1, "old": 500}).assumed == {"b": 1, "total": 501}


def test_running_settles_sizes_that_depend_on_the_data():
    module = parse("fn main(%x: f32[n]) { Cast(NonZero(%x), to=f32) }")
    assert Memory(module, {"n": 4}).peak.unknown
    observed = observe_sizes(module, {"x": np.float32([1, 0, 2, 3])})
    assert Memory(module, observed).peak == Amount(16 + 24)
    assert Memory(module, observe_sizes(module)).sizes.assumed == {"n": 128}


def test_the_peak_over_a_size_is_that_of_each_count():
    module = parse("fn main(%x: f32[b, n, 8]) { Softmax(MatMul(%x, Transpose(%x, perm=[0, 2, 1]))) }")
    peaks = peak_over(module, "n", [1, 8, 100], {"b": 2})
    assert peaks == {n: Memory(module, {"b": 2, "n": n}).peak for n in (1, 8, 100)}
    with pytest.raises(PasslensError, match="no open size called m"):
        peak_over(module, "m", [1])
