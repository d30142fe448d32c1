import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passlens.engine.errors import IllTyped
from passlens.engine.formats.text import parse, to_text
from passlens.engine.ir import Cursor, Refusal, Tensor, Transaction
from passlens.engine.ir.validation import validate
from support.graphs import assert_same_graph

CHAIN = "fn main(%x: f32[n, 2]) { %a = Neg(%x)  %b = Exp(%a)  %c = Add(%b, %a)  Relu(%c) }"


def named(module, name):
    return next(ref for ref in module if ref.node.value_name == name)


def test_a_new_node_takes_the_id_and_name_of_the_value_that_it_replaces():
    module = parse(CHAIN)
    old = named(module, "b")
    b = Transaction(module, "swap", old)
    b.replace(old, b.Tanh(named(module, "x")))
    rewrite = b.commit()
    assert named(module, "b").id == old.id and named(module, "b").op.name == "Tanh"
    assert list(rewrite.after) == [old.id] and rewrite.stands_for == {old.id: old.id}


def test_forwarding_rewires_the_readers_and_removes_what_is_left_unread():
    module = parse(CHAIN)
    c, x = named(module, "c"), named(module, "x")
    b = Transaction(module, "forward", c)
    b.replace(c, x)
    rewrite = b.commit()
    assert_same_graph(module, parse("fn main(%x: f32[n, 2]) { Relu(%x) }"))
    assert (len(rewrite.removed), rewrite.node_delta, rewrite.stands_for) == (3, -3, {c.id: x.id})


def test_nothing_is_touched_before_the_commit():
    module = parse(CHAIN)
    before = to_text(module)
    b = Transaction(module, "abandoned", named(module, "b"))
    b.replace(named(module, "b"), b.Tanh(named(module, "x")))
    with pytest.raises(IllTyped, match=r"Add.*f32\[n, 2\].*f32\[3\]"):
        b.Add(named(module, "x"), np.zeros(3, np.float32))
    assert to_text(module) == before
    assert Transaction(module, "empty").commit() is None


def test_a_commit_that_fails_leaves_no_mark(monkeypatch):
    module = parse(CHAIN)
    twin, c = module.copy(), named(module, "c")
    b = Transaction(module, "interrupted", c)
    b.replace(c, named(module, "x"))
    monkeypatch.setattr("passlens.engine.ir.transaction.infer", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        b.commit()
    assert (module.nodes, module.users, module.header) == (twin.nodes, twin.users, twin.header)


def test_a_better_type_reaches_the_readers():
    module = parse("fn main(%x: f32[6], %shape: i64[2]) { Relu(Neg(Reshape(%x, %shape))) }")
    assert module.result.tensor_type.static_shape is None
    reshape = next(ref for ref in module if ref.op.name == "Reshape")
    b = Transaction(module, "fix", reshape)
    b.replace(reshape, b.Reshape(named(module, "x"), [2, 3]))
    b.commit()
    assert module.result.shape == (2, 3)


@given(st.lists(st.tuples(st.sampled_from(["wrap", "bypass", "grow"]), st.integers(0, 99)), max_size=12), st.randoms())
def test_a_cursor_finds_every_state_again_in_any_order(edits, random):
    module = parse(CHAIN)
    start, trace, states = module.copy(), [], [module.copy()]
    for kind, pick in edits:
        calls = [ref for ref in module if ref.op.computes]
        if not calls:
            break
        root = calls[pick % len(calls)]
        b, first = Transaction(module, kind, root), root.operands[0]
        b.replace(root, {"wrap": b.Abs(b.copy(root)), "bypass": first, "grow": b.Mul(b.Sin(first), first)}[kind])
        trace.append(b.commit())
        validate(module)
        states.append(module.copy())
    cursor = Cursor(start, trace)
    for step in random.choices(range(len(states)), k=8):
        found = cursor.seek(step)
        assert (found.nodes, found.users, found.header) == (states[step].nodes, states[step].users, states[step].header)


def test_a_large_folded_constant_is_kept_as_a_derivation():
    b, weights = Transaction(parse(CHAIN), "fold"), np.random.default_rng(0).random((300, 300), np.float32)
    folded = b.fold(b.Mul(b.Transpose(b.const(weights)), 2.0)).tensor
    assert folded.derivation is not None
    np.testing.assert_array_equal(folded.array, weights.T * 2)


def test_folding_makes_no_new_infinity():
    b = Transaction(parse(CHAIN), "fold")
    with pytest.raises(Refusal, match="infinity"):
        b.fold(b.Mul(b.const(np.float16(512)), 256.0))
    assert b.fold(b.Neg(b.const(np.float32("inf")))).scalar == -np.inf


def test_constants_are_equal_by_their_bytes():
    def tensor(*values):
        return Tensor(np.array(values, np.float32))

    assert tensor(np.nan, 1) == tensor(np.nan, 1)
    assert tensor(0.0) != tensor(-0.0)
    assert tensor(*range(1000)) != tensor(0, -1, *range(2, 1000))
