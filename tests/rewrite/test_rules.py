"""What the engine promises to every rule, shown with rules that check nothing themselves."""

import pytest

from passlens.engine.errors import PassError
from passlens.engine.formats.text import parse
from passlens.engine.ir.validation import validate
from passlens.engine.rewrite import ROUNDING, about, apply_rules, const, number, op, optional, require, rest, rule
from support.graphs import assert_same_graph


def program(body, params="%x: f32[n, 2]"):
    return parse(f"fn main({params}) {{ {body} }}")


def rewritten(module, *rules):
    apply_rules(module, rules)
    validate(module)
    return module


def nearest_miss(module, tried):
    misses = []
    for ref in module:
        if tried.admits(type(ref.op)):
            assert tried.attempt(module, ref.id, {}, misses) is None
    return max(misses, key=lambda miss: (miss.met is not None, len(miss.match.entered) + len(miss.match.names)))


@rule(op.Mul(op.Mul("x", const("a")), const("c")), fidelity=ROUNDING)
def merge_scales(b, x, a, c):
    return b.Mul(x, b.fold(b.Mul(a, c)))


@rule(op.Mul("x", number(1)))
def drop_one(x):
    return x


@rule(op.Neg(op.Neg("x").shared()))
def drop_negations(x):
    return x


def test_rules_run_to_a_fixed_point_in_either_operand_order():
    module = rewritten(program("Relu(Mul(0.25, Mul(Mul(2.0, %x), 2.0)))"), merge_scales, drop_one)
    assert_same_graph(module, program("Relu(%x)"))


@pytest.mark.parametrize(
    ("tried", "body", "params", "reason"),
    [
        (merge_scales, "%m = Mul(%x, 2.0)  %e = Exp(%m)  Add(Mul(%m, 3.0), %e)", "%x: f32[2]", "also read by Exp e"),
        (merge_scales, "%m = Mul(%x, 2.0)  (Mul(%m, 3.0), %m)", "%x: f32[2]", "it is an output"),
        (merge_scales, "Mul(Mul(%x, 2), 3)", "%x: i32[2]", "is not a float tensor"),
        (merge_scales, "Mul(Mul(%x, 512.0), 256.0)", "%x: f16[2]", "makes a new infinity"),
        (merge_scales, 'Mul(Mul(%x, 2.0, activation="Relu"), 3.0)', "%x: f32[2]", "sets activation"),
        (merge_scales, "%m = Mul(%x, 2.0)  if %c { Mul(%m, 3.0) } else { %x }", "%x: f32[2], %c: bool[]", "scope"),
        (drop_one, "Mul(%x, ones f32[3, 2])", "%x: f32[n, 2]", "no longer be f32[3, 2]; found: f32[n, 2]"),
        (drop_one, "Mul(%x, ones f32[3])", "%x: f32[?]", "no longer be f32[3]"),
        (drop_one, "Mul(%x, [1.0, 2.0])", "%x: f32[2]", "is not 1 throughout"),
    ],
)
def test_the_engine_refuses_and_says_why(tried, body, params, reason):
    assert reason in str(nearest_miss(program(body, params), tried).failed)


def test_a_shared_inner_node_stays_for_its_other_readers():
    module = rewritten(program("%a = Neg(%x)  Add(Neg(%a), %a)"), drop_negations)
    assert_same_graph(module, program("Add(%x, Neg(%x))"))


def test_an_activation_on_the_root_moves_to_the_result():
    body = 'Mul(Mul(%x, 2.0), 0.5, activation="Relu6")'
    assert_same_graph(rewritten(program(body), merge_scales), program('Mul(%x, 1.0, activation="Relu6")'))
    assert_same_graph(rewritten(program(body), merge_scales, drop_one), program("Clip(%x, 0.0, 6.0)"))


def test_what_a_pattern_does_not_name_blocks_it():
    def never(*_):
        pytest.fail("it matched")

    assert "sets alpha, which the pattern does not name; found: 0.5" in str(
        nearest_miss(program("Elu(%x, alpha=0.5)"), rule(op.Elu("x"))(never)).failed
    )
    assert "too many inputs" in str(
        nearest_miss(program("Clip(%x, 0.0, 1.0)"), rule(op.Clip("x", "low"))(never)).failed
    )


def test_a_near_miss_lists_what_held_and_shows_what_was_found():
    @rule(op.Div("x", about(2**0.5)))
    def needs_rank_three(x):
        require(x.shape[-1] == 2, "{} has two columns", x)
        require(x.rank == 3, "{} has rank 3", x, found=x.rank)

    assert str(nearest_miss(program("Div(%x, 1.41)"), needs_rank_three).failed).endswith("is not 1.41421; found: 1.41")
    miss = nearest_miss(program("Div(%x, 1.4142135)"), needs_rank_three)
    assert [condition.expected for condition in miss.met] == ["input x has two columns"]
    assert str(miss.failed) == "possible only if input x has rank 3; found: 2"


def test_omitted_and_remaining_inputs_reach_the_rule():
    seen = []

    @rule(op.Clip("x", optional("low"), optional("high")), op.Concat("x", rest("others"), axis=...))
    def look(low, high, others):
        seen.append((low, high and high.scalar, others and len(others)))

    rewritten(program("Concat(Clip(%x, _, 6.0), %x, %x, axis=0)"), look)
    assert seen == [(None, 6.0, None), (None, None, 2)]


def test_a_rule_may_wrap_its_root():
    module = program("Exp(Abs(%x))")
    apply_rules(module, [rule(op.Abs("x"))(lambda b, root: b.Relu(root))], once=True)
    assert_same_graph(module, program("Exp(Relu(Abs(%x)))"))


def test_rules_that_undo_each_other_are_stopped_and_named():
    @rule(op.Add("x", "x"))
    def double(b, x):
        return b.Mul(x, 2.0)

    @rule(op.Mul("x", number(2)))
    def add_twice(b, x):
        return b.Add(x, x)

    with pytest.raises(PassError, match="add_twice and double undo each other"):
        apply_rules(program("Add(%x, %x)"), [double, add_twice])


def test_a_rule_that_raises_is_named_with_its_node():
    @rule(op.Exp("x"))
    def broken(x):
        return x.shape[5]

    with pytest.raises(PassError, match=r"the rule broken failed at Exp e: IndexError"):
        apply_rules(program("%e = Exp(%x)  Neg(%e)"), [broken])
