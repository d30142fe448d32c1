"""TFLite's LSTM, which ONNX's cannot stand for: it clips the cell state, and may project and normalise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import ACTIVATIONS, UNSIZED, Array, Builder, Dim, Family, Operator, Ref, TensorType, sizes
from passlens.engine.ops.common.eager import EAGER

_NORM_EPSILON = 1e-8
_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
# Where each group of weights starts among the operands that follow the data.
_RECURRENT = 4
_PEEPHOLES = 8
_BIASES = 11
_PROJECTION = 15
_NORMS = 17
_COUNT = 21


def activated(b: Builder, x: Any, function: str) -> Any:
    """`x` after Tanh, one of the fused activations, or nothing."""
    if function in ("Tanh", "Relu"):
        return getattr(b, function)(x)
    return b.Clip(x, *ACTIVATIONS[function]) if function else x


class SequenceLSTM(Operator):
    """TFLite's LSTM over a sequence, from states of zero. It returns the output of every step.

    Operands: the data; four input and four recurrent matrices, for the gates input, forget, cell and output; three
    peepholes; four biases; the projection and its bias; four scales of layer norms. Without the input gate's weights
    that gate is one minus the forget gate.
    """

    family = Family.LINEAR
    sums_products = True
    time_major: int = 0
    backward: int = 0
    #: Applied to the candidate and to the cell state.
    function: str = "Tanh"
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    #: "symmetric" or "asymmetric" if what a matrix multiplies is first rounded to 8 bits.
    rounding: str = ""
    #: The range of the 8-bit grid that the output is kept on between steps, if there is one.
    state_range: tuple[float, ...] = ()

    @property
    def time_axis(self) -> int:
        return 0 if self.time_major else 1

    def infer(self, x: TensorType, *weights: Any) -> TensorType:
        first, second, features = x.shape or (UNSIZED,) * 3
        _, taken = weights[_OUTPUT].shape
        if sizes.differ(features, taken):
            raise IllTyped(f"the data has {features} features and the weights take {taken}")
        return x.with_shape((first, second, weights[_RECURRENT + _OUTPUT].shape[1]))

    def flops(self, result: TensorType, x: TensorType, *weights: TensorType | None) -> Dim | None:
        return 2 * sizes.product((result.shape or ())[:2]) * sum(w.size or 0 for w in weights if w and w.rank == 2)

    def run(self, x: Array, *weights: Any) -> Array:
        steps = np.moveaxis(x, self.time_axis, 0)
        c, h = (np.zeros((steps.shape[1], size), x.dtype) for size in weights[_RECURRENT + _OUTPUT].shape)
        every = np.empty((len(steps), *h.shape), x.dtype)
        for time in range(len(steps))[:: -1 if self.backward else 1]:
            h, c = self.step(EAGER, steps[time], h, c, weights)
            every[time] = h
        return np.moveaxis(every, 0, self.time_axis)

    def lower(self, b: Builder, x: Ref, *weights: Ref | None) -> Ref:
        states, axes, ways = self.first_states(b, x, weights), (self.time_axis,), (self.backward,)
        row = x.tensor_type.with_shape(x.shape[1 - self.time_axis :: 1 + self.time_axis])
        with b.nested() as scope:
            h, c, data = params = [b.var(type_) for type_ in (states[0].type, states[1].type, row)]
            h, c = self.step(b, data, h, c, weights)
            body = b.tuple_([h, c, h])
        scan = b.Scan(
            *states,
            x,
            b.fn(scope, params, body),
            outputs=3,
            num_scan_inputs=1,
            scan_input_axes=axes,
            scan_output_axes=axes,
            scan_input_directions=ways,
            scan_output_directions=ways,
        )
        return b.item(scan, 2)

    def first_states(self, b: Builder, x: Ref, weights: Sequence[Any]) -> list[Ref]:
        """Zeros for the output and for the cell."""
        batch = b.Gather(b.Shape(x), [1 - self.time_axis])
        widths = weights[_RECURRENT + _OUTPUT].static_shape[::-1]
        return [b.Expand(b.const(0, x.dtype), b.Concat(batch, [width], axis=0)) for width in widths]

    def step(self, b: Builder, x: Any, h: Any, c: Any, given: Sequence[Any]) -> tuple[Any, Any]:
        """The next output and cell state."""
        weights = [*given, *[None] * (_COUNT - len(given))]
        x, h = self._rounded(b, x), self._rounded(b, h)

        def sums(gate: int, cell: Any) -> Any:
            bias, norm = weights[_BIASES + gate], weights[_NORMS + gate]
            total = b.Gemm(x, weights[gate], bias if norm is None else None, transB=1)
            total = b.Gemm(h, weights[_RECURRENT + gate], total, transB=1)
            if cell is not None and (peephole := weights[_PEEPHOLES + min(gate, 2)]) is not None:
                total = b.Add(total, b.Mul(peephole, cell))
            return total if norm is None else b.LayerNormalization(total, norm, bias, epsilon=_NORM_EPSILON)

        keep = b.Sigmoid(sums(_FORGET, c))
        admit = b.Sub(1.0, keep) if weights[_INPUT] is None else b.Sigmoid(sums(_INPUT, c))
        c = _clipped(
            b, b.Add(b.Mul(keep, c), b.Mul(admit, activated(b, sums(_CELL, None), self.function))), self.cell_clip
        )
        output = b.Mul(b.Sigmoid(sums(_OUTPUT, c)), activated(b, c, self.function))
        if weights[_PROJECTION] is not None:
            projected = b.Gemm(self._rounded(b, output), weights[_PROJECTION], weights[_PROJECTION + 1], transB=1)
            output = _clipped(b, projected, self.projection_clip)
        if self.state_range:
            output = b.FakeQuant(output, min=self.state_range[0], max=self.state_range[1])
        return output, c

    def _rounded(self, b: Builder, x: Any) -> Any:
        return b.DynamicFakeQuant(x, asymmetric=int(self.rounding == "asymmetric")) if self.rounding else x


def _clipped(b: Builder, x: Any, limit: float) -> Any:
    return b.Clip(x, -float(limit), float(limit)) if limit else x
