"""Removing the simulated quantisation that training leaves behind."""

from __future__ import annotations

from passlens.engine.rewrite import LOSSY, Ref, RulePass, op, rule


@rule(op.FakeQuant("x").any_attrs(), fidelity=LOSSY)
def drop_fake_quant(x: Ref) -> Ref:
    """FakeQuant(x) becomes x."""
    return x


class RemoveFakeQuant(RulePass):
    """Removes each FakeQuant, and with it its rounding and clamping."""

    rules = (drop_fake_quant,)
    example = "fn main(%x: f32[n, 3]) { Tanh(FakeQuant(%x, min=-1.0, max=1.0, num_bits=4)) }"
