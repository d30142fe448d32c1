"""Refusals that need a long graph, or a table written in Python."""

from passlens.engine.passes.algebra.legalising import LEGALIZE
from support.rewriting import assert_results_hold, rewritten


def test_scale_after_scale_does_not_cross_one_long_chain_without_end():
    def scales_left(count):
        chain = "Relu(" * count + "MatMul(%x, random f32[2, 2])" + ")" * count
        scaled = "Mul(" * count + chain + ", f32[1.01, 0.99])" * count
        run = rewritten(f"fn main(%x: f32[1, 2]) {{ {scaled} }}", "BackwardFoldScaleAxis")
        assert_results_hold(run)
        return sum(ref.op.name == "Mul" for ref in run.result)

    assert scales_left(10) == 0
    assert 0 < scales_left(80) < 80


def test_an_entry_of_the_table_that_returns_nothing_leaves_its_node(monkeypatch):
    monkeypatch.setitem(LEGALIZE.entries, "Sum", lambda attrs, operands, types: None)
    assert not rewritten("fn main(%x: f32[2]) { Sum(%x, %x, %x) }", "Legalize").trace
