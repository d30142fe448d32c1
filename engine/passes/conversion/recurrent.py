"""LSTM, GRU and RNN, as fully connected layers and gates. A short sequence is unrolled, and a long one is a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from passlens.engine.formats.tflite.micro_kernels import is_for_micro
from passlens.engine.ir import Builder, Ref, dtypes, known, require, types
from passlens.engine.ops import GRU, LSTM, Recurrent
from passlens.engine.ops.common.staging import cast, size_of
from passlens.engine.passes.conversion.loops import results_of
from passlens.engine.passes.conversion.lowering import lowers
from passlens.engine.passes.conversion.staging import joined, moved, parts_of, positions, reshaped, sliced
from passlens.engine.rewrite import Rewriter

Gate: TypeAlias = Callable[[Ref], Ref]
#: From one step's projected input and the states, the next states. The first is the output.
Cell: TypeAlias = Callable[..., list[Ref]]
#: Up to this many steps are unrolled, which lets XNNPACK run them without a stop.
_MOST_UNROLLED = 8
#: TensorFlow Lite Micro cannot count the rounds of a loop in int64.
_MOST_UNROLLED_FOR_MICRO = 1000
_GATES: dict[str, Callable[..., Ref]] = {
    "relu": lambda b, x: b.Relu(x),
    "tanh": lambda b, x: b.Tanh(x),
    "sigmoid": lambda b, x: b.Sigmoid(x),
    "affine": lambda b, alpha, beta, x: b.Add(b.Mul(x, alpha), beta),
    "leakyrelu": lambda b, alpha, x: b.LeakyRelu(x, alpha=alpha),
    "thresholdedrelu": lambda b, alpha, x: b.ThresholdedRelu(x, alpha=alpha),
    "scaledtanh": lambda b, alpha, beta, x: b.Mul(b.Tanh(b.Mul(x, beta)), alpha),
    "hardsigmoid": lambda b, alpha, beta, x: b.HardSigmoid(x, alpha=alpha, beta=beta),
    "elu": lambda b, alpha, x: b.Elu(x, alpha=alpha),
    "softsign": lambda b, x: b.Softsign(x),
    "softplus": lambda b, x: b.Softplus(x),
}


def _cell(b: Builder, op: Recurrent, r: Ref, bias: Ref | None, peepholes: Ref | None, gates: Sequence[Gate]) -> Cell:
    """One direction's step. `bias` is the recurrent half."""
    n = r.static_shape[1]

    def gated(gate: Gate, x: Ref) -> Ref:
        return gate(x if op.clip is None else b.Clip(x, -float(op.clip), float(op.clip)))

    def lstm(x: Ref, h: Ref, c: Ref) -> list[Ref]:
        admit, emit, forget, new = parts_of(b, b.Add(x, b.Gemm(h, r, bias, transB=1)), 1, 4)
        peeks = parts_of(b, peepholes, 0, 3) if peepholes else []
        if peeks:
            admit, forget = b.Add(admit, b.Mul(c, peeks[0])), b.Add(forget, b.Mul(c, peeks[2]))
        admit = gated(gates[0], admit)
        forget = b.Sub(1.0, admit) if getattr(op, "input_forget", 0) else gated(gates[0], forget)
        c = b.Add(b.Mul(forget, c), b.Mul(admit, gated(gates[1], new)))
        return [b.Mul(gated(gates[0], b.Add(emit, b.Mul(c, peeks[1])) if peeks else emit), gates[2](c)), c]

    def gru(x: Ref, h: Ref) -> list[Ref]:
        def recalled(state: Ref, *rows: int) -> Ref:
            return b.Gemm(state, sliced(b, r, 0, *rows), bias and sliced(b, bias, 0, *rows), transB=1)

        update, reset = parts_of(b, gated(gates[0], b.Add(sliced(b, x, 1, 0, 2 * n), recalled(h, 0, 2 * n))), 1, 2)
        if getattr(op, "linear_before_reset", 0):
            memory = b.Mul(reset, recalled(h, 2 * n))
        else:
            memory = recalled(b.Mul(reset, h), 2 * n)
        new = gated(gates[1], b.Add(sliced(b, x, 1, 2 * n), memory))
        return [b.Add(b.Mul(b.Sub(1.0, update), new), b.Mul(update, h))]

    def simple(x: Ref, h: Ref) -> list[Ref]:
        return [gated(gates[0], b.Add(x, b.Gemm(h, r, bias, transB=1)))]

    return lstm if isinstance(op, LSTM) else gru if isinstance(op, GRU) else simple


def _along_time(b: Builder, cell: Cell, rows: Ref, active: Ref | None, states: list[Ref], backward: bool) -> list[Ref]:
    """The output of every step, then the last states. Where a step is not `active` the states rest."""

    def step(states: Sequence[Ref], row: Ref, is_active: Ref | None = None) -> list[Ref]:
        new = cell(row, *states)
        if is_active is None:
            return [*new, new[0]]
        return [*map(partial(b.Where, is_active), new, states), b.Where(is_active, new[0], 0.0)]

    scanned, steps = [rows, *filter(None, [active])], rows.shape[0]
    if steps == 0:
        return [sliced(b, b.Unsqueeze(states[0], [0]), 0, 0, 0), *states]
    if isinstance(steps, int) and steps <= (_MOST_UNROLLED_FOR_MICRO if is_for_micro(b.module) else _MOST_UNROLLED):
        outputs = []
        for time in range(steps)[:: -1 if backward else 1]:
            *states, output = step(states, *(b.Gather(x, time) if steps > 1 else b.Squeeze(x, [0]) for x in scanned))
            outputs.append(b.Unsqueeze(output, [0]))
        return [joined(b, outputs[:: -1 if backward else 1], 0), *states]
    with b.nested() as scope:
        carried = [b.var(types.without_values(state.type)) for state in states]
        slices = [b.var(x.tensor_type.with_shape(x.shape[1:])) for x in scanned]
        body = b.tuple_(step(carried, *slices))
    scan = b.Scan(
        *states,
        *scanned,
        b.fn(scope, [*carried, *slices], body),
        num_scan_inputs=len(scanned),
        scan_input_directions=(int(backward),) * len(scanned),
        scan_output_directions=(int(backward),),
        outputs=len(states) + 1,
    )
    *last, every = results_of(b, scan)
    return [every, *last]


@lowers(Recurrent)
def recurrence_as_layers(b: Rewriter, root: Ref, x: Ref, w: Ref, r: Ref, *optional: Ref | None) -> Ref | list[Ref]:
    """A recurrent layer becomes one product for all steps, and a cell that is unrolled or runs in a loop."""
    op = root.as_a(Recurrent)
    bias, lengths, *rest = (*optional, *[None] * 5)[:5]
    initial, peepholes = rest[: op.states], rest[2]
    require(dtypes.is_float(x.dtype), "{} [is|is not] a float tensor", x)
    x = moved(b, x, 1, 0) if op.layout else x
    (_, width, hidden), batch = r.static_shape, size_of(b, x, 1)
    ends = lengths and b.Unsqueeze(cast(b, lengths, dtypes.INT64), [1])
    active = ends and b.Less(positions(b, x, 0), ends)
    directions = []
    for way, functions in enumerate(op.gate_functions()):
        gates = [
            partial(known(_GATES.get(name), "{} is a gate function", name), b, *map(float, given))
            for name, given in functions
        ]
        halves = [bias and sliced(b, b.Gather(bias, way), 0, start, start + width) for start in (0, width)]
        flat = reshaped(b, x, [size_of(b, x, 0) * batch, w.static_shape[2]])
        rows = reshaped(b, b.Gemm(flat, b.Gather(w, way), halves[0], transB=1), [size_of(b, x, 0), batch, width])
        zeros = b.Expand(b.const(0, x.dtype), b.Concat(b.Gather(b.Shape(x), [1]), [hidden], axis=0))
        states = [b.Gather(state, way, axis=op.layout) if state else zeros for state in initial]
        cell = _cell(b, op, b.Gather(r, way), halves[1], peepholes and b.Gather(peepholes, way), gates)
        every, *last = _along_time(b, cell, rows, active, states, bool(way) or op.direction == "reverse")
        last = [b.Where(b.Greater(ends, 0), state, 0.0) for state in last] if ends else last
        directions.append([b.Unsqueeze(every, [1]), *(b.Unsqueeze(state, [op.layout]) for state in last)])
    every, *last = zip(*directions, strict=True)  # type: ignore[assignment]
    whole = joined(b, every, 1)  # type: ignore[arg-type]
    results = [moved(b, whole, 2, 0) if op.layout else whole, *(joined(b, each, op.layout) for each in last)]  # type: ignore[arg-type]
    return results[: op.outputs]


RULES = (recurrence_as_layers,)
