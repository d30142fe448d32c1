import numpy as np
import pytest

from passlens.engine.errors import Cancelled, ExecutionError
from passlens.engine.execute import evaluate, execute, machine, prepare
from passlens.engine.formats.text import parse

X = np.array([1, -2], np.float32)
COUNT_DOWN = """
fn down(%n: i64[], %sum: i64[]) -> i64[] {
  if Equal(%n, i64(0)) { %sum } else { let %r = @down(Sub(%n, i64(1)), Add(%sum, %n))  %r }
}
fn main(%n: i64[]) { @down(%n, i64(0)) }
"""


def result(text, **feed):
    """The one result, which the plain and the prepared path must agree on."""
    module = parse(text)
    (once,), (prepared,) = execute(module, feed).values(), prepare(module).run(feed).values()
    np.testing.assert_array_equal(once, prepared)
    return once.tolist()


def ids(module):
    return {ref.node.value_name: ref.id for ref in module}


def test_a_closure_keeps_what_it_captured():
    text = """fn main(%x: f32[2]) {
      let %adder = fn(%a: f32[2]) { %twice = Add(%a, %a)  fn(%b: f32[2]) { Add(%twice, %b) } }
      let %first = %adder(%x)
      let %second = %adder(Neg(%x))
      Mul(%first(%x), %second(%x))
    }"""
    assert result(text, x=X) == [-3, -12]


def test_effects_run_in_the_order_of_their_lets():
    text = """fn main(%x: f32[2]) {
      let %cell = ref(%x)
      let %double = fn() { write(%cell, Mul(read(%cell), 2.0)) }
      let %before = read(%cell)
      let _ = %double()
      let _ = %double()
      Sub(read(%cell), %before)
    }"""
    assert result(text, x=X) == [3, -6]


def test_an_operator_is_a_value():
    assert result("fn main(%x: f32[2]) { let %f = op Relu()  %f(%x) }", x=X) == [1, 0]


def test_deep_recursion_of_a_local_function():
    text = """fn main(%n: i64[]) {
      let %sum = fn(%k: i64[]) -> i64[] { if Equal(%k, i64(0)) { %k } else { Add(%sum(Sub(%k, i64(1))), %k) } }
      %sum(%n)
    }"""
    assert result(text, n=5000) == 5000 * 5001 // 2


def test_tail_calls_take_no_room(monkeypatch):
    monkeypatch.setattr(machine, "MAX_DEPTH", 3)
    assert result(COUNT_DOWN, n=100) == 5050


def test_endless_recursion_is_refused(monkeypatch):
    monkeypatch.setattr(machine, "MAX_DEPTH", 100)
    with pytest.raises(ExecutionError, match="nest more than 100 deep"):
        result("fn f(%x: f32[2]) -> f32[2] { Neg(@f(%x)) }  fn main(%x: f32[2]) { @f(%x) }", x=X)


def test_only_the_branch_that_is_taken_runs():
    text = 'fn main(%x: f32[n], %c: bool[]) { if %c { Gather(%x, [5]) <name="far"> } else { Neg(%x) } }'
    assert result(text, x=X, c=False) == [-1, 2]
    with pytest.raises(ExecutionError, match=r"Gather far cannot run on \(f32\[2\], i64\[1\]\)"):
        result(text, x=X, c=True)


def test_the_observer_sees_every_value_and_may_replace_it():
    module = parse("fn main(%x: f32[2]) { let %v = Neg(%x)  %r = Relu(%v)  %y = Add(%r, %x)  %y }")
    named, seen = ids(module), {}

    def observe(id, value):
        seen[id] = value
        return value * 10 if id == named["r"] else None

    assert execute(module, {"x": X}, observe)["y"].tolist() == [1, 18]
    assert [seen[named[name]].tolist() for name in "xvr"] == [[1, -2], [-1, 2], [0, 2]]


def test_the_observer_may_cancel():
    def stop(id, value):
        raise Cancelled

    with pytest.raises(Cancelled):
        execute(parse(COUNT_DOWN), {"n": 3}, stop)


def test_a_region_runs_from_known_values():
    module = parse("""fn main(%x: f32[2], %c: bool[]) {
      %a = Neg(%x)
      let %v = Abs(%a)
      if %c { %b = Mul(%v, 2.0)  %b } else { %x }
    }""")
    named, seen = ids(module), []
    found = evaluate(module, [named["b"]], {named["a"]: X}, lambda id, value: seen.append(id))
    assert found[named["b"]].tolist() == [2, 4]
    assert len(seen) == 3
    with pytest.raises(ExecutionError, match="no value was given"):
        evaluate(module, [named["b"]], {})


def test_a_seed_makes_runs_draw_alike():
    program = prepare(parse("fn main(%x: f32[2]) { let %a = RandomNormalLike(%x)  Sub(%a, RandomNormalLike(%x)) }"))
    first, again, other = (program.run({"x": X}, seed=seed)["output"].tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert 0 not in first


def test_the_profile_counts_live_bytes():
    module = parse("fn main(%x: f32[100]) { %a = Neg(%x)  %b = Concat(%a, %a, axis=0)  %y = ReduceSum(%b)  %y }")
    profile = prepare(module).profile({"x": np.ones(100, np.float32)})
    assert (profile.peak_bytes, profile.peak_node) == (1200, ids(module)["b"])
    assert {"Neg", "Concat", "ReduceSum"} <= dict(profile.by_operator(module)).keys()


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"x": X}, "the input 'y' is missing; it must be f32[n]"),
        ({"x": X, "y": X, "z": X}, "no input 'z'; its inputs are 'x', 'y'"),
        ({"x": X, "y": np.ones(2)}, "'y' is f64[2]; it must be f32[n]"),
        ({"x": X[None], "y": X}, "'x' is f32[1, 2]; it must be f32[n]"),
    ],
)
def test_a_wrong_input_is_named(feed, message):
    with pytest.raises(ExecutionError) as raised:
        execute(parse("fn main(%x: f32[n], %y: f32[n]) { Add(%x, %y) }"), feed)
    assert message in str(raised.value)
