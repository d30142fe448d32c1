"""Recurrent builtins. A file keeps their states from call to call; here each starts at zero, as after a reset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.formats.tflite.operation import ACTIVATION_NAMES, Operation, builtin
from passlens.engine.formats.tflite.tensors import DeclaredTensor
from passlens.engine.ir import Builder, Ref, dtypes, known, require
from passlens.engine.ops import SequenceLSTM
from passlens.engine.ops.extensions.sequence_lstm import activated
from passlens.engine.ops.quantisation import dequantised, quantised


def _state(n: Operation, position: int) -> DeclaredTensor:
    index = n.inputs[position]
    declared = n.graph.declared(index)
    require(declared.is_variable and index not in n.graph.used_states, "its states are variables of its own")
    n.graph.used_states.add(index)
    return declared


def _function(n: Operation) -> str:
    return known(ACTIVATION_NAMES.get(n.option("FusedActivationFunction")), "its activation is Tanh, a Relu or none")


def _rounding(n: Operation, weights: int) -> str:
    if not n[weights].tensor_type.quant or n[0].tensor_type.quant:
        return ""
    return "asymmetric" if n.option("AsymmetricQuantizeInputs") else "symmetric"


def _range_of(state: DeclaredTensor) -> tuple[float, ...]:
    quant = state.quant
    return (
        tuple((end - quant.zero_point[0]) * quant.scale[0] for end in dtypes.integer_range(quant.dtype))
        if quant
        else ()
    )


def _lstm(n: Operation, x: Ref, first: int, states: int, norms: Sequence[int] = (), **attrs: Any) -> Ref:
    """The layer whose 17 weights and biases start at the operand `first`."""
    require(not n.option("DiagonalRecurrentTensors"), "its recurrent weights are matrices")
    output, cell = _state(n, states), _state(n, states + 1)
    limits = [limit for limit in (n.option("CellClip"), *_range_of(cell)[1:]) if limit > 0]
    op = SequenceLSTM(
        function=_function(n),
        cell_clip=min(limits, default=0.0),
        projection_clip=max(n.option("ProjClip"), 0.0),
        rounding=_rounding(n, first + 1),
        state_range=_range_of(output),
        **attrs,
    )
    return n.b.add(op, x, *map(n.optional, [*range(first, first + 17), *norms]))


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _sequence_lstm(n: Operation) -> Ref:
    return _lstm(n, n.real(0), 1, 18, range(20, 24), time_major=int(n.option("TimeMajor")))


@builtin("LSTM")
def _lstm_step(n: Operation) -> Ref:
    require(n.option("KernelType") == 0 and len(n.inputs) >= 20, "it has the full kernel")
    return n.b.Squeeze(_lstm(n, n.b.Unsqueeze(n.real(0), [1]), 1, 18, range(20, 24)), [1])


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(n: Operation) -> list[Ref]:
    require(not any(map(n.has, range(39, 48))), "it has no auxiliary input")
    time_major = int(n.option("TimeMajor"))
    ways = [_lstm(n, n.real(0), 1 + 17 * way, 35 + 2 * way, time_major=time_major, backward=way) for way in (0, 1)]
    return [n.b.Concat(*ways, axis=2)] if n.option("MergeOutputs") else ways


def _for_one_direction(b: Builder, *parts: Ref) -> Ref:
    """Weights or biases, joined and under the leading axis that ONNX has for the directions."""
    joined = b.Unsqueeze(b.Concat(*parts, axis=0) if parts[1:] else parts[0], [0])
    return b.fold(joined) if all(part.is_const for part in parts) else joined


def _rnn(n: Operation, x: Ref, first: int, backward: int = 0, auxiliary: Sequence[int] = ()) -> Ref:
    """The layer whose weights, recurrent weights, bias and state start at the operand `first`.

    `auxiliary` has the positions of a second input and of its weights.
    """
    b, function, rounding = n.b, _function(n), _rounding(n, first)
    w, r, bias = map(n.real, range(first, first + 3))
    _state(n, first + 3)
    units = r.static_shape[0]

    def rounded(rows: Ref) -> Ref:
        return b.DynamicFakeQuant(rows, asymmetric=int(rounding == "asymmetric")) if rounding else rows

    x = rounded(x)
    if auxiliary:
        x, w = b.Concat(x, rounded(n.real(auxiliary[0])), axis=2), b.Concat(w, n.real(auxiliary[1]), axis=1)
    # ONNX Runtime wants the time axis first.
    x = x if n.option("TimeMajor") else b.Transpose(x, perm=(1, 0, 2))
    if function in ("Tanh", "Relu") and not rounding:
        weights = [_for_one_direction(b, *parts) for parts in ([w], [r], [bias, b.const(np.zeros(units, bias.dtype))])]
        direction = "reverse" if backward else "forward"
        every = b.Squeeze(b.RNN(x, *weights, activations=(function,), hidden_size=units, direction=direction), [1])
    else:
        zeros = b.Expand(b.const(0, x.dtype), b.Concat(b.Shape(x, start=1, end=2), [units], axis=0))
        with b.nested() as scope:
            h, row = params = [b.var(x.tensor_type.with_shape((x.shape[1], size))) for size in (units, x.shape[2])]
            h = activated(b, b.Gemm(rounded(h), r, b.Gemm(row, w, bias, transB=1), transB=1), function)
            body = b.tuple_([h, h])
        ways = {"scan_input_directions": (backward,), "scan_output_directions": (backward,)}
        every = b.item(b.Scan(zeros, x, b.fn(scope, params, body), outputs=2, num_scan_inputs=1, **ways), 1)
    return every if n.option("TimeMajor") else b.Transpose(every, perm=(1, 0, 2))


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN")
def _sequence_rnn(n: Operation) -> Ref:
    return _rnn(n, n.real(0), 1)


@builtin("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(n: Operation) -> list[Ref]:
    """An auxiliary input that has no weights is the data of the backward layer."""
    data = n.real(0), n.real(9 if n.has(9) and not n.has(10) else 0)
    ways = [_rnn(n, data[way], 1 + 4 * way, way, (9, 10 + way) if n.has(10) else ()) for way in (0, 1)]
    return [n.b.Concat(*ways, axis=2)] if n.option("MergeOutputs") else ways


@builtin("GRU")
def _gru(n: Operation) -> Ref:
    """Circle's, which is Keras' with `reset_after`. Time is the first axis, and the result has the batch first.

    ONE's kernels multiply the state by operand 3, and its sample models by operand 1. Unless both matrices are of one
    shape, only one of these can be meant.
    """
    b, x, state = n.b, n.real(0), n.real(5)
    require(not n.activation, "it has no fused activation")
    units = state.static_shape[-1]
    on_data, on_state = (1, 3) if n[3].static_shape[1] == units else (3, 1)
    biases = [n.optional(each + 1) or b.const(np.zeros(3 * units, x.dtype)) for each in (on_data, on_state)]
    weights = [_for_one_direction(b, *parts) for parts in ([n.real(on_data)], [n.real(on_state)], biases)]
    first = b.Reshape(state, [1, -1, units])
    layer = b.GRU(x, *weights, None, first, hidden_size=units, linear_before_reset=1, outputs=2)
    steps = b.Squeeze(b.item(layer, 0), [1]) if n.option("ReturnSequences") else b.item(layer, 1)
    steps = steps if n.option("TimeMajor") else b.Transpose(steps, perm=(1, 0, 2))
    return b.Reshape(steps, [-1, units]) if len(n.result.shape) == 2 else steps


@builtin("RNN")
def _rnn_step(n: Operation) -> Ref:
    _state(n, 4)
    x = n.hybrid_input(n[0], 1, axes=1, asymmetric=n.option("AsymmetricQuantizeInputs"))
    return activated(n.b, n.b.Gemm(x, n.real(1), n.real(3), transB=1), _function(n))


@builtin("SVDF")
def _svdf(n: Operation) -> Ref:
    """With an empty memory only the newest of the time weights counts."""
    b, memory = n.b, _state(n, 4)
    x = n.hybrid_input(n[0], 1, axes=1, asymmetric=n.option("AsymmetricQuantizeInputs"))
    features = b.Gemm(x, n.real(1), transB=1)
    if memory.quant:
        features = dequantised(b, quantised(b, features, memory.quant))
    weighted = b.Mul(features, b.Gather(n.real(2), np.int64(-1), axis=1))
    sums = b.ReduceSum(b.Reshape(weighted, [0, -1, n.option("Rank")]), [2], keepdims=0)
    # LiteRT's integer kernel applies no activation.
    return activated(b, b.Add(sums, n.real(3)) if n.has(3) else sums, "" if n.result.quant else _function(n))
