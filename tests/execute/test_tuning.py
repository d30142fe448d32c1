"""A prepared program gives the plain one's results, whatever it has been run on before."""

import tracemalloc

import numpy as np
import pytest

from passlens.engine.errors import ExecutionError
from passlens.engine.execute import execute, prepare
from passlens.engine.formats.text import parse
from passlens.engine.ops import Range
from support.oracle import assert_same

POSITIONS = """fn main(%x: f32[n]) {
  %positions = Cast(Range(i64(0), Gather(Shape(%x), i64(0)), i64(1)), to=f32)
  (Add(%x, %positions), %positions)
}"""


def assert_like_plain(text, *feeds):
    module = parse(text)
    program = prepare(module)
    for feed in feeds:
        for _ in range(3):
            assert_same(program.run(feed), execute(module, feed), 0)


def vectors(*rows):
    return [{"x": np.array(row, np.float32)} for row in rows]


def test_what_follows_from_shapes_is_computed_once(monkeypatch):
    calls, run = [], Range.run
    monkeypatch.setattr(Range, "run", lambda *operands: calls.append(1) or run(*operands))
    program = prepare(parse(POSITIONS))
    for value in range(6):
        assert program.run({"x": np.full(2, value, np.float32)})["output_0"].tolist() == [value, value + 1]
    assert len(calls) == 2


def test_the_sizes_of_inputs_may_change():
    assert_like_plain(POSITIONS, *vectors([1, 2], [1, 2, 3], [], [4, 5]))


def test_a_reshape_follows_its_operands():
    assert_like_plain("fn main(%x: f32[n]) { Unsqueeze(Reshape(%x, [2, -1]), [0]) }", *vectors([1, 2], [1, 2, 3, 4]))
    feeds = ({"x": np.ones(4, np.float32), "to": np.array(to)} for to in ([1, 4], [2, 2]))
    assert_like_plain("fn main(%x: f32[4], %to: i64[2]) { Reshape(%x, %to) }", *feeds)


def test_a_size_may_depend_on_the_data():
    assert_like_plain("fn main(%x: f32[3]) { Mul(Size(NonZero(%x)), i64(2)) }", *vectors([1, 0, 1], [0, 0, 1]))


def test_a_branch_may_depend_on_a_size():
    text = """fn main(%x: f32[n]) {
      if Equal(Size(%x), i64(1)) { Neg(%x) } else { if Equal(Size(%x), i64(2)) { f32[7] } else { Abs(%x) } }
    }"""
    assert_like_plain(text, *vectors([1], [1, 2], [-1, 2, 3]))
    assert_like_plain(text, *vectors([1, 2], [1]))


def test_a_function_may_meet_several_sizes():
    text = """fn count(%v: f32[m]) { Size(%v) }
    fn main(%x: f32[n], %twice: bool[]) { if %twice { @count(Concat(%x, %x, axis=0)) } else { @count(%x) } }"""
    assert_like_plain(text, *({"x": np.ones(2, np.float32), "twice": twice} for twice in (False, True, False)))


def test_random_numbers_are_drawn_anew():
    program = prepare(parse("fn main() { RandomUniformLike(f32[1, 2]) }"))
    assert len({program.run({})["output"].tobytes() for _ in range(4)}) == 4


def test_a_branch_that_never_ran_is_not_computed():
    huge = "ReduceSum(ConstantOfShape([100000, 100000, 100000]), keepdims=0)"
    program = prepare(parse(f"fn main(%c: bool[]) {{ if %c {{ {huge} }} else {{ f32(1) }} }}"))
    assert [program.run({"c": False})["output"] for _ in range(3)] == [1, 1, 1]
    with pytest.raises(ExecutionError, match="ConstantOfShape"):
        program.run({"c": True})


def test_results_are_the_callers_own():
    module = parse("""fn main(%x: f32[n]) {
      (Reshape(%x, [-1]), Identity(f32[1, 2]), Shape(%x), Relu(Add(Mul(%x, 2.0), 1.0)), Neg(Identity(%x)))
    }""")
    x = np.linspace(-1, 1, 100_000, dtype=np.float32)
    program, want = prepare(module), execute(module, {"x": x.copy()})
    for _ in range(4):
        results = program.run({"x": x})
        assert_same(results, want, 0)
        for array in results.values():
            array[...] = 99


@pytest.mark.parametrize(
    "body",
    [
        "Relu(Clip(Div(Sub(3.0, Mul(%a, %a)), 2.0), -1.0, 2.0))",
        "%view = Reshape(%a, [-1])  Add(Add(%a, 1.0), %view)",
        "%same = Cast(%a, to=f32)  Add(Relu(%a), %same)",
        "(%a, Relu(%a))",
        "let %f = fn() { Mul(%a, 3.0) }  Add(Relu(%a), %f())",
        "let %cell = ref(%a)  Add(Relu(%a), read(%cell))",
        "Add(Relu(%x), Relu(Identity(%x)))",
        "Add(Neg(Reshape(%a, [-1])), Exp(%a))",
        "Add(Neg(Reshape(%a, [-1])), Tanh(Reshape(%a, [0])))",
        "%view = Reshape(%a, [-1])  (Neg(Reshape(%view, Shape(%a))), %view)",
        "(Neg(Reshape(%x, [-1])), Neg(Cast(%x, to=f32)), %x)",
        "Neg(Cast(Cast(%a, to=i32), to=f32))",
        "%b = Reshape(%a, [1, 2, -1])  %v = f32[2, 3]  Add(BatchNormalization(%b, %v, %v, %v, %v), %b)",
        "%v = f32[2, 3]  BatchNormalization(Reshape(%a, [1, 2, -1]), %v, %v, %v, %v)",
    ],
)
def test_a_buffer_is_reused_only_if_nothing_else_can_see_it(body):
    text = f"fn main(%x: f32[n]) {{ %a = Mul(%x, 2.0)  {body} }}"
    assert_like_plain(text, *vectors(np.linspace(-1, 1, 100_000)))


def test_a_clip_in_place_keeps_the_bound_that_was_left_out():
    assert_like_plain("fn main(%x: f32[n]) { Clip(Mul(%x, 2.0), 0.0) }", *vectors(np.full(100_000, np.inf)))


def test_a_buffer_that_has_become_too_small_is_not_reused():
    large = np.ones(100_000, np.float32)
    text = "fn main(%x: f32[n], %y: f32[m]) { Add(Mul(%x, 2.0), %y) }"
    assert_like_plain(text, {"x": large, "y": large}, {"x": large[:1], "y": large})


def test_a_chain_of_elementwise_steps_needs_one_buffer():
    normalised = "BatchNormalization(Reshape(Sub(%x, 1.0), [1, 2, -1]), %v, %v, %v, %v)"
    program = prepare(parse(f"fn main(%x: f32[n]) {{ %v = f32[2, 3]  Relu(Add(Tanh({normalised}), 3.0)) }}"))
    feed = {"x": np.ones(1_000_000, np.float32)}
    program.run(feed)
    tracemalloc.start()
    program.run(feed)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * feed["x"].nbytes
