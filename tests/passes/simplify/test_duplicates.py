"""What text cannot say of merging duplicates."""

import pytest

from passlens.engine.passes.simplify.duplicates import EliminateCommonSubexpr
from support.graphs import assert_same_graph
from support.rewriting import rewritten

TWINS = 'fn main(%x: f32[2]) { (Exp(%x) <name="first">, Exp(%x) <name="second">, Add(Tanh(%x), Tanh(%x))) }'


@pytest.mark.parametrize("skipped", ["first", "second"])
def test_fskip_keeps_a_pair_apart_whichever_of_the_two_it_picks(skipped):
    run = rewritten(TWINS, EliminateCommonSubexpr(fskip=lambda ref: ref.node.name == skipped))
    assert_same_graph(run.result, "fn main(%x: f32[2]) { %t = Tanh(%x)  (Exp(%x), Exp(%x), Add(%t, %t)) }")
