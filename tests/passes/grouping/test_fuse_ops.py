"""Which operators end up together. Nodes are told apart by their names."""

import pytest

from passlens.engine.hooks import OP_PATTERN
from passlens.engine.ir import Fn
from passlens.engine.ir.regions import region
from passlens.engine.rewrite import PassContext
from support.rewriting import assert_results_hold, rewritten


def groups(body, params="%x: f32[1, 2, 4, 4]"):
    run = rewritten(f"%w = random f32[2, 2, 1, 1]  fn main({params}) {{ {body} }}", "FuseOps")
    assert_results_hold(run)
    primitives = [ref for ref in run.result if isinstance(ref.op, Fn) and ref.node.annotations.get("primitive")]
    assert len(primitives) == len([step for step in run.trace if step.rule == "fuse_group"])
    members = ([ref for ref in region(each.operands[-1], each.op.scope) if ref.op.computes] for each in primitives)
    return sorted(" ".join(ref.node.value_name or ref.op.name for ref in each) for each in members)


def test_the_first_anchor_of_a_diamond_shuts_the_second_out():
    body = """
    %a = Add(%x, 1.0)  %b = Conv(%a, %w)  %c = Add(1.0, %b)  %d = Add(%b, %c)
    %e = Conv(%d, %w)  %f = Conv(%d, %w)  %g = Add(%e, %f)  %g
    """
    assert groups(body) == ["a", "b c d", "e g", "f"]


def test_each_kind_joins_in_its_phase():
    found = groups("Sigmoid(ReduceSum(Exp(Transpose(Relu(Conv(%x, %w)))), [1]))")
    assert found == ["Conv Relu", "Exp ReduceSum", "Sigmoid", "Transpose"]


def test_a_group_has_at_most_256_nodes():
    chain = "".join(f"%{i + 1} = Sin(%{i}) " for i in range(300))
    assert sorted(len(group.split()) for group in groups(f"%0 = %x {chain} %300")) == [44, 256]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"FuseOps.max_depth": 2}, ["Add Sub", "Mul"]),
        ({"FuseOps.max_function_args": 4}, ["Add Sub", "Mul"]),
        ({"FuseOps.max_function_args": 5}, ["Add Sub Mul"]),
    ],
)
def test_the_context_limits_groups(config, expected):
    with PassContext(config=config):
        assert groups("Mul(Sub(Add(%a, %b), %c), %d)", "%a: f32[2], %b: f32[2], %c: f32[2], %d: f32[2]") == expected


def test_the_contexts_level_0_fuses_nothing():
    with PassContext(opt_level=0):
        assert groups("Neg(Exp(%x))") == ["Exp", "Neg"]


def test_an_anchor_does_not_join_a_reader_that_broadcasts_it():
    assert groups("Add(GlobalAveragePool(%x), %x)") == ["Add", "GlobalAveragePool"]


def test_split_and_its_items_join_their_readers():
    assert groups("%l, %r = Split(Exp(%x), axis=1)  Sub(%l, %r)") == ["Exp Split Sub"]


def test_a_result_and_a_shape_that_depends_on_data_end_their_groups():
    assert groups("%e = Exp(%x)  (%e, Neg(%e))") == ["Neg", "e"]
    assert groups("Neg(Tile(Exp(%x), Abs(%r)))", "%x: f32[2], %r: i64[1]") == ["Abs", "Exp", "Neg", "Tile"]


def test_the_pattern_hook_overrides_a_kind():
    with OP_PATTERN.overridden("Exp", 8):
        assert groups("Neg(Exp(Abs(%x)))") == ["Abs", "Exp", "Neg"]
