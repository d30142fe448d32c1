"""Recurrent builtins. A file keeps their states from call to call; here each starts at zero, as after a reset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.formats.tflite.operation import ACTIVATION_NAMES, Operation, builtin
from passlens.engine.formats.tflite.tensors import Declared
from passlens.engine.ir import Ref, dtypes, known, require
from passlens.engine.ops import SequenceLSTM
from passlens.engine.ops.extensions.sequence_lstm import activated
from passlens.engine.ops.quantisation import dequantised, quantised


def _state(n: Operation, position: int) -> Declared:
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


def _range_of(state: Declared) -> tuple[float, ...]:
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


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN")
def _sequence_rnn(n: Operation) -> Ref:
    b, (x, w, r, bias), function = n.b, map(n.real, range(4)), _function(n)
    require(function in ("Tanh", "Relu") and not _rounding(n, 1), "it has float weights, and Tanh or Relu")
    _state(n, 4)
    # ONNX has a second bias, and ONNX Runtime wants the time axis first.
    weights = [b.Unsqueeze(each, [0]) for each in (w, r, b.Pad(bias, [0, bias.static_shape[0]]))]
    weights = list(map(b.fold, weights)) if w.is_const and r.is_const and bias.is_const else weights
    x = x if n.option("TimeMajor") else b.Transpose(x, perm=(1, 0, 2))
    every = b.Squeeze(b.RNN(x, *weights, activations=(function,), hidden_size=r.static_shape[0]), [1])
    return every if n.option("TimeMajor") else b.Transpose(every, perm=(1, 0, 2))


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
