"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import UNSIZED, Array, Dim, Family, Operator, Shape, TensorType, TupleType, Type
from passlens.engine.ops.activations import rectified, sigmoid, softplus
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.products import multiply

Function: TypeAlias = Callable[[Array], Array]
#: From the projected input of one time step and the states, the next states. The first is the output.
Cell: TypeAlias = Callable[..., tuple[Array, ...]]

# Each gate function, and the defaults of the alpha and beta that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (rectified, ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (sigmoid, ()),
    "affine": (lambda a, b, x: a * x + b, (1.0, 0.0)),
    "leakyrelu": (lambda a, x: np.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: np.where(x > a, x, 0), (1.0,)),
    "scaledtanh": (lambda a, b, x: a * np.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda a, b, x: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda a, x: np.where(x < 0, a * np.expm1(x), x), (1.0,)),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (softplus, ()),
}


class Recurrent(Operator, abstract=True):
    """A cell that runs along a sequence, in one direction or both.

    Operands: X, W, R, then optionally B, the sequence lengths and the initial states.
    Results: the output of every step, then the last states.
    """

    since = 1
    family = Family.LINEAR
    sums_products = True
    states: ClassVar[int] = 1
    default_activations: ClassVar[tuple[str, ...]]
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    activations: tuple[str, ...] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    #: 1 puts the batch before the time axis.
    layout: int = 0

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def infer(self, x: TensorType, w: TensorType, r: TensorType, *rest: TensorType | None) -> Type:
        if x.rank not in (3, None):
            raise IllTyped("the data must have three axes")
        first, second, _ = x.shape or (UNSIZED,) * 3
        hidden = self.hidden_size or (r.shape[2] if r.shape else UNSIZED)
        every: Shape
        last: Shape
        if self.layout:
            every, last = (first, second, self.directions, hidden), (first, self.directions, hidden)
        else:
            every, last = (first, self.directions, second, hidden), (self.directions, second, hidden)
        results = (x.with_shape(every), *[x.with_shape(last)] * self.states)
        return results[0] if self.outputs == 1 else TupleType(results[: self.outputs])

    def flops(self, result: Type, x: TensorType, w: TensorType, r: TensorType, *rest: TensorType | None) -> Dim | None:
        if x.shape is None or w.size is None or r.size is None:
            return None
        return 2 * x.shape[0] * x.shape[1] * (w.size + r.size)

    def cell(self, r: Array, bias: Array, functions: Sequence[Function], *extra: Array | None) -> Cell:
        """One direction's step. `r` is transposed, and `bias` is the recurrent half."""
        raise NotImplementedError

    def run(self, x: Array, w: Array, r: Array, *optional: Array | None) -> Any:
        bias, lengths, *rest = (
            None if a is None else widened(a) for a in (*optional, *[None] * 5)[: 2 * self.states + 1]
        )
        data = widened(x.swapaxes(0, 1) if self.layout else x)
        (steps, batch, _), (_, gates, hidden) = data.shape, r.shape
        biases = np.zeros((self.directions, 2, gates), data.dtype) if bias is None else bias.reshape(-1, 2, gates)
        every = np.zeros((steps, self.directions, batch, hidden), data.dtype)
        last = np.zeros((self.states, self.directions, batch, hidden), data.dtype)
        for index, initial in enumerate(rest[: self.states]):
            if initial is not None:
                last[index] = initial.swapaxes(0, 1) if self.layout else initial
        for way, gates_named in enumerate(self.gate_functions()):
            functions = [partial(_FUNCTIONS[name][0], *given) for name, given in gates_named]
            projected = multiply(data, widened(w[way]).T) + biases[way, 0]
            extra = (None if operand is None else operand[way] for operand in rest[self.states :])
            cell = self.cell(widened(r[way]).T, biases[way, 1], functions, *extra)
            times = range(steps)[:: -1 if way or self.direction == "reverse" else 1]
            last[:, way] = _unrolled(cell, projected, tuple(last[:, way]), times, lengths, every[:, way])
        results = (every.transpose(2, 0, 1, 3), *last.swapaxes(1, 2)) if self.layout else (every, *last)
        results = tuple(narrowed(result, x.dtype) for result in results[: self.outputs])
        return results[0] if self.outputs == 1 else results

    def clipped(self, x: Array) -> Array:
        return x if self.clip is None else np.clip(x, -self.clip, self.clip)

    def gate_functions(self) -> list[list[tuple[str, tuple[float, ...]]]]:
        """The gate functions of each direction, by name. Each takes the next alpha and beta, if it uses them."""
        given, count = (iter(self.activation_alpha), iter(self.activation_beta)), len(self.default_activations)
        names = map(str.lower, self.activations or self.default_activations * self.directions)
        functions = [
            (name, tuple(next(each, default) for default, each in zip(_FUNCTIONS[name][1], given, strict=False)))
            for name in names
        ]
        return [functions[way * count : (way + 1) * count] for way in range(self.directions)]


class RNN(Recurrent):
    """A simple recurrent layer."""

    default_activations = ("Tanh",)

    def cell(self, r: Array, bias: Array, functions: Sequence[Function], *extra: Array | None) -> Cell:
        return lambda x, h: (functions[0](self.clipped(x + h @ r + bias)),)


class GRU(Recurrent):
    """A gated recurrent unit. Its gates are in the order update, reset, hidden."""

    default_activations = ("Sigmoid", "Tanh")
    linear_before_reset: int = 0

    def cell(self, r: Array, bias: Array, functions: Sequence[Function], *extra: Array | None) -> Cell:
        (f, g), n = functions, len(r)

        def step(x: Array, h: Array) -> tuple[Array]:
            gates = f(self.clipped(x[:, : 2 * n] + h @ r[:, : 2 * n] + bias[: 2 * n]))
            update, reset = gates[:, :n], gates[:, n:]
            if self.linear_before_reset:
                recalled = reset * (h @ r[:, 2 * n :] + bias[2 * n :])
            else:
                recalled = (reset * h) @ r[:, 2 * n :] + bias[2 * n :]
            return ((1 - update) * g(self.clipped(x[:, 2 * n :] + recalled)) + update * h,)

        return step


class LSTM(Recurrent):
    """A long short-term memory. Its gates are in the order input, output, forget, cell; peepholes come last."""

    states = 2
    default_activations = ("Sigmoid", "Tanh", "Tanh")
    input_forget: int = 0

    def cell(self, r: Array, bias: Array, functions: Sequence[Function], *extra: Array | None) -> Cell:
        (f, g, squash), (peepholes,), n = functions, extra, len(r)

        def step(x: Array, h: Array, c: Array) -> tuple[Array, Array]:
            sums = x + h @ r + bias
            if peepholes is not None:
                sums[:, :n] += peepholes[:n] * c
                sums[:, 2 * n : 3 * n] += peepholes[2 * n :] * c
            gates = f(self.clipped(sums[:, : 3 * n]))
            admit, emit = gates[:, :n], gates[:, n : 2 * n]
            c = (1 - admit if self.input_forget else gates[:, 2 * n :]) * c + admit * g(self.clipped(sums[:, 3 * n :]))
            if peepholes is not None:
                emit = f(self.clipped(sums[:, n : 2 * n] + peepholes[n : 2 * n] * c))
            return emit * squash(c), c

        return step


def _unrolled(
    cell: Cell, projected: Array, states: tuple[Array, ...], times: range, lengths: Array | None, every: Array
) -> tuple[Array, ...]:
    """Fills `every` with each step's output and returns the last states. A sequence rests beyond its length."""
    for time in times:
        following = cell(projected[time], *states)
        if lengths is None:
            every[time], states = following[0], following
        else:
            active = (time < lengths)[:, None]
            every[time] = np.where(active, following[0], 0)
            states = tuple(np.where(active, new, old) for new, old in zip(following, states, strict=True))
    return states if lengths is None else tuple(np.where(lengths[:, None] > 0, state, 0) for state in states)
