"""Operators that call a function many times. The function is their last operand."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from passlens.engine.errors import ExecutionError, IllTyped
from passlens.engine.ir import (
    ANY,
    UNSIZED,
    Array,
    Container,
    Dim,
    FunctionType,
    Kernel,
    Operand,
    Operator,
    TensorType,
    TupleType,
    Type,
    dtypes,
    fields_of,
    sizes,
    types,
)
from passlens.engine.ops.common.axes import with_axis, without_axis


class Repeating(Operator, abstract=True):
    """The base class of loops. The body returns one value or a tuple, as the operator itself does."""

    def arguments(self, *operands: Any) -> list[Type]:
        """The types of the body's parameters on the first round, given the other operands."""
        raise NotImplementedError

    def carried(self, parameters: int) -> dict[int, int]:
        """For each parameter that a result of the round before feeds, the position of that result."""
        return {}

    def _packed(self, results: Sequence[Any], pack: Any = tuple) -> Any:
        if len(results) != self.outputs:
            raise IllTyped(f"its body gives {len(results)} outputs, not {self.outputs}")
        return results[0] if self.outputs == 1 else pack(tuple(results))

    def _results(self, body: FunctionType, operands: Sequence[Any]) -> tuple[Type, ...]:
        """What one round gives, without the sizes that may differ from round to round."""
        first = self.arguments(*operands)
        if len(first) != len(body.params):
            raise IllTyped(f"its body has {len(body.params)} parameters, not {len(first)}")
        outer = types.symbols_in(TupleType(tuple(filter(None, operands))))
        bound = types.bind_sizes(TupleType(body.params), TupleType(tuple(first)))
        own = {name for name, dim in bound.items() if not (isinstance(dim, sizes.Expr) and _is_called(dim, name))}

        def steady(dim: sizes.Expr) -> Dim:
            return dim if sizes.unknowns(dim) <= outer and not any(s.name in own for s in dim.symbols) else UNSIZED

        return fields_of(types.map_sizes(body.result, steady))


class Loop(Repeating):
    """Runs its body until a count is reached or a condition fails, carrying states and stacking the other results.

    Operands: the count, the condition, the states, the body. The body takes the round's number, the condition and
    the states; it returns the condition, the states and the values to stack.
    """

    since = 1
    size_operands = (0,)
    #: For each stacked value, the sizes that the body declares, with 0 for any other. If there is no round to look
    #: at, runtimes go by these.
    stated_shapes: tuple[tuple[int, ...], ...] = ()

    @staticmethod
    def surely_turns(limit: Type | None, condition: Type | None) -> bool:
        most = _count(limit)
        return _holds(condition) and (limit is None or (most is not None and sizes.at_most(1, most)))

    def as_stated(self, results: Sequence[Type]) -> list[Type]:
        """The types of the body's results, with the stated sizes wherever they have no numbers of their own."""
        first = len(results) - len(self.stated_shapes)
        return [*results[:first], *map(_filled_in, results[first:], self.stated_shapes)]

    def arguments(self, limit: Type | None = None, condition: Type | None = None, *states: Type) -> list[Type]:
        return [TensorType(dtypes.INT64, ()), TensorType(dtypes.BOOL, ()), *states]

    def carried(self, parameters: int) -> dict[int, int]:
        return {position: position - 1 for position in range(2, parameters)}

    def infer(self, limit: TensorType | None, condition: TensorType | None, *rest: Any) -> Type:
        *states, body = rest
        _, *results = self._results(body, (limit, condition, *states))
        most, runs = _count(limit), self.surely_turns(limit, condition)
        never_breaks = _holds(condition) and _holds(fields_of(body.result)[0])
        rounds = sizes.maximum(most, 0) if never_breaks and most is not None else UNSIZED
        finals = [_final(state, result, runs) for state, result in zip(states, results, strict=False)]
        # With no round to look at, a runtime cannot know the symbolic sizes of what it would have stacked.
        stacked = [r if runs else types.map_sizes(r, lambda _: UNSIZED) for r in results[len(states) :]]
        return self._packed([*finals, *(with_axis(result, rounds, 0) for result in stacked)], TupleType)

    def kernel(self, *operands: Operand | None) -> Kernel:
        signature: Any = operands[-1] and operands[-1].type
        number_shape, condition_shape = (getattr(param, "static_shape", None) or () for param in signature.params[:2])
        stacked = self.as_stated(_promised(signature, self.outputs + 1))[len(operands) - 2 :]

        def run(limit: Array | None, condition: Array | None, *rest: Any) -> Any:
            *states, body = rest
            going = condition is None or condition.item()
            rows = []
            for number in count() if limit is None else range(limit.item()):
                if not going:
                    break
                header = np.full(number_shape, number, np.int64), np.full(condition_shape, True)
                again, *results = _values(body(*header, *states))
                going, states = again.item(), results[: len(states)]
                rows.append(results[len(states) :])
            return self._packed([*states, *(_stack([row[i] for row in rows], t, 0) for i, t in enumerate(stacked))])

        return run


class Scan(Repeating):
    """Runs its body on each slice of some tensors, carrying states and stacking the other results.

    Operands: the states, the tensors to slice, the body.
    """

    since = 9
    num_scan_inputs: int
    scan_input_axes: tuple[int, ...] = ()
    scan_input_directions: tuple[int, ...] = ()
    scan_output_axes: tuple[int, ...] = ()
    scan_output_directions: tuple[int, ...] = ()

    def arguments(self, *operands: Any) -> list[Type]:
        states, scanned = self._split(operands)
        return [*states, *(without_axis(x, _at(self.scan_input_axes, i)) for i, x in enumerate(scanned))]

    def carried(self, parameters: int) -> dict[int, int]:
        return {position: position for position in range(parameters - self.num_scan_inputs)}

    def infer(self, *operands: Any) -> Type:
        states, scanned = self._split(operands[:-1])
        results = self._results(operands[-1], operands[:-1])
        lengths = [x.shape[_at(self.scan_input_axes, i)] for i, x in enumerate(scanned) if getattr(x, "shape", None)]
        rounds = lengths[0] if lengths else UNSIZED
        finals = [_final(state, result, False) for state, result in zip(states, results, strict=False)]
        stacked = [with_axis(r, rounds, _at(self.scan_output_axes, i)) for i, r in enumerate(results[len(states) :])]
        return self._packed([*finals, *stacked], TupleType)

    def kernel(self, *operands: Operand | None) -> Kernel:
        signature: Any = operands[-1] and operands[-1].type
        stacked = _promised(signature, self.outputs)[len(operands) - 1 - self.num_scan_inputs :]

        def run(*values: Any) -> Any:
            states, scanned = self._split(values[:-1])
            slices = [
                np.moveaxis(x, _at(self.scan_input_axes, i), 0)[:: _step(self.scan_input_directions, i)]
                for i, x in enumerate(scanned)
            ]
            if len({len(x) for x in slices}) > 1:
                raise ExecutionError(f"the scanned tensors have the lengths {[len(x) for x in slices]}")
            rows = []
            for number in range(len(slices[0])):
                results = _values(values[-1](*states, *(x[number, ...] for x in slices)))
                states = results[: len(states)]
                rows.append(results[len(states) :])
            columns = ([row[i] for row in rows][:: _step(self.scan_output_directions, i)] for i in range(len(stacked)))
            stacks = [_stack(column, stacked[i], _at(self.scan_output_axes, i)) for i, column in enumerate(columns)]
            return self._packed([*states, *stacks])

        return run

    def _split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        if not 0 < self.num_scan_inputs <= len(operands):
            raise IllTyped(f"it cannot scan {self.num_scan_inputs} of {len(operands)} inputs")
        return operands[: -self.num_scan_inputs], operands[-self.num_scan_inputs :]


class SequenceMap(Repeating):
    """Runs its body on each element of some sequences. An operand that is a tensor is passed whole each time."""

    since = 17

    def arguments(self, *operands: Any) -> list[Type]:
        return [x.element if isinstance(x, Container) else x for x in operands]

    def infer(self, *operands: Any) -> Type:
        results = self._results(operands[-1], operands[:-1])
        return self._packed([Container("sequence", types.without_values(r)) for r in results], TupleType)

    def run(self, *values: Any) -> Any:
        *operands, body = values
        columns = [x if isinstance(x, list) else [x] * len(operands[0]) for x in operands]
        rows = [_values(body(*arguments)) for arguments in zip(*columns, strict=True)]
        return self._packed([[row[i] for row in rows] for i in range(self.outputs)])


def _count(limit: Type | None) -> Dim | None:
    return limit.values[0] if isinstance(limit, TensorType) and limit.values else None


def _holds(condition: Type | None) -> bool:
    return condition is None or getattr(condition, "ints", None) == (1,)


def _filled_in(type_: Type, stated: tuple[int, ...]) -> Type:
    if not isinstance(type_, TensorType) or not stated or type_.rank not in (None, len(stated)):
        return type_
    pairs = zip(type_.shape or (UNSIZED,) * len(stated), stated, strict=True)
    return type_.with_shape(own if isinstance(own, int) else size or own for own, size in pairs)


def _final(initial: Type, result: Type, runs: bool) -> Type:
    return (
        result
        if runs or (isinstance(initial, Container) and initial.kind == "optional")
        else types.join(initial, result)
    )


def _is_called(dim: sizes.Expr, name: str) -> bool:
    return dim.atom is not None and dim.atom.name == name


def _promised(body: FunctionType, count: int) -> Sequence[Type]:
    """The types of a body's `count` results. One that ends in a continuation tells nothing of them."""
    return (ANY,) * count if body.result is ANY else fields_of(body.result)


def _stack(parts: list[Array], type_: Any, axis: int) -> Array:
    if parts:
        return np.stack(parts, axis)
    empty: Any = with_axis(type_, 0, axis) if type_ is not ANY else TensorType(dtypes.FLOAT32, None)
    return np.empty([dim if isinstance(dim, int) else 0 for dim in empty.shape or (0,)], empty.dtype)


def _values(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _at(listed: tuple[int, ...], index: int) -> int:
    return listed[index] if index < len(listed) else 0


def _step(directions: tuple[int, ...], index: int) -> int:
    return -1 if _at(directions, index) else 1
