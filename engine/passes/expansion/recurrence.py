"""Unrolling a recurrent layer into its steps."""

from __future__ import annotations

import numpy as np

from passlens.engine.ops import LSTM, SequenceLSTM
from passlens.engine.rewrite import ROUNDING, Ref, Refusal, Rewriter, RulePass, op, require, rest, rule

_MOST_STEPS = 5000
_PLAIN_FUNCTIONS = {name.lower(): name for name in ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus")}


class _Cell:
    """One step of an LSTM. A state that is None is all zeros."""

    def __init__(self, b: Rewriter, lstm: LSTM, w: Ref, r: Ref, bias: Ref | None, peepholes: Ref | None) -> None:
        self.b, self.lstm = b, lstm
        self.w, self.r = (self._folded(b.Squeeze(each, [0]), each) for each in (w, r))
        self.bias = bias and self._folded(b.ReduceSum(b.Reshape(bias, [2, -1]), [0], keepdims=0), bias)
        self.peepholes = [
            peepholes and self._folded(b.Gather(b.Reshape(peepholes, [3, -1]), np.int64(gate)), peepholes)
            for gate in range(3)
        ]
        names = [name.lower() for name in lstm.activations[:3] or lstm.default_activations]
        for name in names:
            require(name in _PLAIN_FUNCTIONS, "each activation is one that has no parameters", found=name)
        self.gate, self.candidate, self.squash = (getattr(b, _PLAIN_FUNCTIONS[name]) for name in names)

    def step(self, x: Ref, h: Ref | None, c: Ref | None) -> tuple[Ref, Ref]:
        b = self.b
        sums = b.Gemm(x, self.w, self.bias, transB=1)
        sums = b.Gemm(h, self.r, sums, transB=1) if h else sums
        parts = b.Split(sums, axis=1, outputs=4)
        i, o, f, z = (b.item(parts, index) for index in range(4))
        admit = self._gate(i, self.peepholes[0], c)
        state = b.Mul(admit, self.candidate(self._clipped(z)))
        if c:
            keep = b.Sub(1.0, admit) if self.lstm.input_forget else self._gate(f, self.peepholes[2], c)
            state = b.Add(b.Mul(keep, c), state)
        return b.Mul(self._gate(o, self.peepholes[1], state), self.squash(state)), state

    def _gate(self, sums: Ref, peephole: Ref | None, c: Ref | None) -> Ref:
        return self.gate(self._clipped(self.b.Add(sums, self.b.Mul(peephole, c)) if peephole and c else sums))

    def _clipped(self, x: Ref) -> Ref:
        limit = self.lstm.clip
        return x if limit is None else self.b.Clip(x, -float(limit), float(limit))

    def _folded(self, expression: Ref, source: Ref) -> Ref:
        return self.b.fold(expression) if source.is_const else expression


@rule(op.LSTM("x", "w", "r", rest("others"), outputs=..., layout=...).any_attrs(), fidelity=ROUNDING)
def unroll_lstm(b: Rewriter, root: Ref, x: Ref, w: Ref, r: Ref, others: list[Ref | None]) -> Ref | None:
    """An LSTM over a fixed number of steps becomes the products and gates of each step."""
    lstm = root.as_a(LSTM)
    bias, lengths, first_h, first_c, peepholes = (*others, *[None] * 5)[:5]
    require(lstm.direction == "forward", "{} [runs|does not run] forward", root, found=lstm.direction)
    time = lstm.layout  # the states have their axis of directions in the same place
    steps = _step_count(x, time)
    full = lengths is None or (lengths.is_const and (lengths.array == steps).all())
    require(full, "[every|not every] sequence has the full length")
    cell = _Cell(b, lstm, w, r, bias, peepholes)
    h, c = (state and b.Squeeze(state, [time]) for state in (first_h, first_c))
    outputs = []
    for step in range(steps):
        h, c = cell.step(b.Gather(x, np.int64(step), axis=time), h, c)
        outputs.append(b.Unsqueeze(h, [time, time + 1]))
    every = b.Concat(*outputs, axis=time) if steps > 1 else outputs[0]
    results = [every, b.Unsqueeze(h, [time]), b.Unsqueeze(c, [time])][: lstm.outputs]
    return every if lstm.outputs == 1 else b.unpacked(root, results)


@rule(op.SequenceLSTM("x", rest("weights")).any_attrs(), fidelity=ROUNDING)
def unroll_sequence_lstm(b: Rewriter, root: Ref, x: Ref, weights: list[Ref | None]) -> Ref:
    """TFLite's LSTM over a fixed number of steps becomes the products and gates of each step."""
    lstm = root.as_a(SequenceLSTM)
    require(not lstm.backward, "{} [runs|does not run] forward", root)
    (h, c), outputs = lstm.first_states(b, x, weights), []
    for step in range(_step_count(x, lstm.time_axis)):
        h, c = lstm.step(b, b.Gather(x, np.int64(step), axis=lstm.time_axis), h, c, weights)
        outputs.append(b.Unsqueeze(h, [lstm.time_axis]))
    return b.Concat(*outputs, axis=lstm.time_axis)


def _step_count(x: Ref, time: int) -> int:
    steps = x.shape[time]
    if not isinstance(steps, int):
        raise Refusal("the number of steps [is|is not] static", found=x.type)
    require(0 < steps <= _MOST_STEPS, "there are 1 to {:,} steps", _MOST_STEPS, found=steps)
    return steps


class UnrollUnidirSeqLSTM(RulePass):
    """Unrolls a forward LSTM over a fixed number of steps."""

    rules = (unroll_lstm, unroll_sequence_lstm)
    example = "fn main(%x: f32[2, n, 3]) { LSTM(%x, random f32[1, 8, 3], random f32[1, 8, 2], hidden_size=2) }"
