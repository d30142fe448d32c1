"""Repairing the nodes into which an exporter baked a size that is now open."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np

from passlens.engine.errors import PassError
from passlens.engine.ir import Dim, Ref, Shape, TensorType, Value, sizes
from passlens.engine.ops import GRU, LSTM, RNN, Concat, ConstantOfShape, Expand, MatMul, Reshape, Resize, Slice, Squeeze
from passlens.engine.passes.editing.surgery import Surgery

_TO_THE_END = 2**63 - 1
#: Stands in for every other open size when positions in two shapes are compared.
_ANY_SIZE = 10_007


class _Freed(NamedTuple):
    """An axis whose size depends on the freed one, and the size that it had."""

    axis: int
    was: Dim


class BakedSizes:
    """Repairs one node at a time, from the inputs down, by comparing the old and new types of its operands."""

    def __init__(self, b: Surgery) -> None:
        self._b = b

    def repair(self, ref: Ref) -> None:
        if ref.id not in self._b.module.nodes or not any(map(self._freed, ref.operands)):
            return
        match ref.op:
            case Reshape():
                self._reshape(ref)
            case Expand():
                self._expand(ref)
            case Resize():
                self._resize(ref)
            case Slice():
                self._slice(ref)
            case Squeeze():
                self._squeeze(ref)
            case Concat(axis=axis):
                self._concat(ref, axis)
            case RNN() | GRU() | LSTM():
                self._initial_states(ref)
            case MatMul():
                self._broadcast(ref, skipped=2)
            case op if op.pointwise:
                self._broadcast(ref, skipped=0)

    def _old_shape(self, ref: Ref) -> Shape | None:
        was = self._b.module.nodes.get(ref.id)
        return getattr(was and was.type, "shape", None)

    def _freed(self, ref: Ref) -> list[_Freed]:
        old, new = self._old_shape(ref), getattr(ref.type, "shape", None)
        if old is None or new is None or len(old) != len(new):
            return []
        return [_Freed(axis, was) for axis, (was, now) in enumerate(zip(old, new, strict=True)) if was != now]

    def _set(self, ref: Ref, position: int, operand: Ref) -> None:
        node = self._b[ref.id].node
        inputs = (*node.inputs[:position], operand.id, *node.inputs[position + 1 :])
        self._b.restage(ref.id, node._replace(inputs=inputs))

    def _size_of(self, x: Ref, axis: int) -> Ref:
        return self._b.Gather(self._b.Shape(x), [axis])

    def _scaled(self, size: int, x: Ref, freed: Sequence[_Freed]) -> Ref:
        """A size that was `size`, and that grows as these axes of `x` do."""
        b, was = self._b, math.prod(_number(each.was) for each in freed)
        grown, common = self._size_of(x, freed[0].axis), math.gcd(size, was)
        for each in freed[1:]:
            grown = b.Mul(grown, self._size_of(x, each.axis))
        grown = grown if size == common else b.Mul(grown, [size // common])
        return grown if was == common else b.Div(grown, [was // common])

    def _list(self, elements: Sequence[int | Ref]) -> Ref:
        numbers = [each for each in elements if isinstance(each, int)]
        if len(numbers) == len(elements):
            return self._b.const(numbers)
        return self._b.Concat(*([each] if isinstance(each, int) else each for each in elements), axis=0)

    def _with_elements(self, sizes_: Ref, changed: Mapping[int, int | Ref]) -> Ref:
        """A list of sizes in which some are replaced."""
        known = sizes_.tensor_type.values or (None,) * sizes_.static_shape[0]
        kept = (value if isinstance(value, int) else self._b.Gather(sizes_, [at]) for at, value in enumerate(known))
        return self._list([changed.get(at, each) for at, each in enumerate(kept)])

    def _baked(self, sizes_: Ref) -> Sequence[object]:
        """The elements of a list of sizes. One that the edit has changed is None, since it follows by itself."""
        was = self._b.module.nodes.get(sizes_.id)
        old, new = (getattr(each and each.type, "values", None) or () for each in (was, sizes_.node))
        return [a if a == b else None for a, b in zip(old, new, strict=False)]

    def _reshape(self, ref: Ref) -> None:
        x, target = ref.operands
        source, result, baked = self._old_shape(x), self._old_shape(ref), self._baked(target)
        if source is None or not result or len(baked) != len(result) or (None in baked and -1 not in baked):
            return
        growing: dict[int, list[_Freed]] = {}
        for freed in self._freed(x):
            size = _number(sizes.substitute(x.shape[freed.axis], _as_one(x.shape[freed.axis])))
            axis = _heir(source, result, freed.axis, _number(freed.was) // max(size, 1), baked)
            growing.setdefault(axis, []).append(freed)
        copies = not ref.as_a(Reshape).allowzero
        stale = [
            axis
            for axis, freed in growing.items()
            if baked[axis] not in (None, -1) and not (copies and baked[axis] == 0 and freed[0].axis == axis)
        ]
        changed: dict[int, int | Ref] = {}
        left_over = baked.index(-1) if -1 in baked else None
        if stale and left_over is not None and left_over not in growing and isinstance(size_ := result[left_over], int):
            changed[left_over], left_over = size_, None
        for axis in stale:
            if left_over is None:
                changed[axis], left_over = -1, axis
            elif isinstance(size_ := result[axis], int):
                changed[axis] = self._scaled(size_, x, growing[axis])
        if changed:
            self._set(ref, 1, self._with_elements(target, changed))

    def _expand(self, ref: Ref) -> None:
        x, target = ref.operands
        baked = self._baked(target)
        places = {len(baked) - x.rank + axis: was for axis, was in self._freed(x)}
        if ones := {at: 1 for at, was in places.items() if at >= 0 and baked[at] == was != 1}:
            self._set(ref, 1, self._with_elements(target, ones))

    def _resize(self, ref: Ref) -> None:
        x, target = ref.operands[0], ref.input(3)
        if target is None or not (baked := self._baked(target)):
            return
        axes = [axis % x.rank for axis in getattr(ref.op, "axes", None) or range(x.rank)]
        places = {axes.index(each.axis): each for each in self._freed(x) if each.axis in axes}
        grown = {at: self._scaled(size, x, [each]) for at, each in places.items() if isinstance(size := baked[at], int)}
        if grown:
            self._set(ref, 3, self._with_elements(target, grown))

    def _slice(self, ref: Ref) -> None:
        """An axis that was taken whole is still taken whole."""
        x, starts, ends, axes, steps = (ref.input(position) for position in range(5))
        assert x and starts and ends
        firsts, lasts = self._baked(starts), self._baked(ends)
        along = self._baked(axes) if axes else range(len(lasts))
        strides = self._baked(steps) if steps else [1] * len(lasts)
        was = {axis - shift: size for axis, size in self._freed(x) for shift in (0, x.rank)}
        whole = {
            at: _TO_THE_END
            for at, (axis, first, last, step) in enumerate(zip(along, firsts, lasts, strides, strict=False))
            if isinstance(axis, int) and axis in was and first == 0 and step == 1 and last == was[axis]
        }
        if whole and ends.dtype == np.int64:
            self._set(ref, 2, self._with_elements(ends, whole))

    def _squeeze(self, ref: Ref) -> None:
        x, listed = ref.operands[0], ref.input(1)
        ones = [axis for axis, size in enumerate(self._old_shape(x) or ()) if size == 1]
        dropped = [axis % x.rank for axis in listed.tensor_type.ints or ()] if listed else ones
        if any(each.axis in dropped for each in self._freed(x)):
            raise PassError(f"{ref} drops the axis that is to be freed, so the model works on one row only")
        if not listed and ones:
            self._set(ref, 1, self._b.const(ones))

    def _concat(self, ref: Ref, joined: int) -> None:
        leader = next(filter(self._freed, ref.operands))
        for axis, _ in self._freed(leader):
            for position in range(len(ref.operands)) if axis != joined % leader.rank else ():
                self._widen(ref, position, axis, leader, axis)

    def _initial_states(self, ref: Ref) -> None:
        x = ref.operands[0]
        batch = 0 if getattr(ref.op, "layout", 0) else 1
        if any(each.axis == batch for each in self._freed(x)):
            for position, axis in (4, 0), (5, batch), (6, batch):
                self._widen(ref, position, axis, x, batch)

    def _broadcast(self, ref: Ref, skipped: int) -> None:
        """An operand that had a copy for each row keeps one, which broadcasts."""
        from_the_end = {axis - x.rank for x in ref.operands for axis, _ in self._freed(x) if x.rank - axis > skipped}
        for back in sorted(from_the_end):
            for position, x in enumerate(self._b[ref.id].inputs):
                shape = getattr(x and x.type, "shape", None) or ()
                if x and len(shape) >= -back and isinstance(shape[back], int) and shape[back] != 1:
                    self._set(ref, position, self._one_row(x, len(shape) + back, ref))

    def _widen(self, ref: Ref, position: int, axis: int, leader: Ref, leading_axis: int) -> None:
        """Repeat an operand whose size is still fixed, so that it is as long as an axis of `leader`."""
        x = self._b[ref.id].input(position)
        if x and isinstance(x.type, TensorType) and x.type.shape and isinstance(x.shape[axis], int):
            target = [self._size_of(leader, leading_axis) if each == axis else 1 for each in range(x.rank)]
            self._set(ref, position, self._b.Expand(self._one_row(x, axis, ref), self._list(target)))

    def _one_row(self, x: Ref, axis: int, reader: Ref) -> Ref:
        if x.shape[axis] == 1:
            return x
        if not _repeats(x, axis - x.rank):
            raise PassError(
                f"{reader} reads {x}, which is {x.type} and may differ along axis {axis}, "
                "so nothing says what it holds at another size"
            )
        bounds: list[Value] = [[0], [1], [axis]]
        row: Ref = self._b.Slice(x, *bounds)
        return self._b.fold(row) if x.is_const else row


def _repeats(value: Ref, back: int) -> bool:
    """Whether a value is known to be the same all along an axis, which is counted from the end."""
    pending, seen = [value], {value}
    while pending:
        x = pending.pop()
        if (shape := getattr(x.type, "shape", None)) is None:
            return False
        if len(shape) < -back or shape[back] == 1 or isinstance(x.op, ConstantOfShape):
            continue
        if x.is_const:
            if not (x.array == x.array.take([0], back)).all():
                return False
        elif x.op.pointwise or isinstance(x.op, Expand):
            sources = set(x.operands if x.op.pointwise else x.operands[:1]) - seen
            seen |= sources
            pending += sources
        else:
            return False
    return True


def _as_one(size: Dim) -> dict[str, Dim]:
    return {symbol.name: 1 for symbol in sizes.symbols(size)}


def _number(size: Dim) -> int:
    number = sizes.substitute(size, dict.fromkeys(_as_one(size), _ANY_SIZE))
    return number if isinstance(number, int) else _ANY_SIZE


def _heir(source: Shape, result: Shape, axis: int, freed_size: int, target: Sequence[object]) -> int:
    """The axis of a Reshape's result that grows with an axis of its operand.

    Each axis spans a range of the running product of the sizes, and the heir's range touches that of the axis. A size
    of 1 spans nothing, so several may. This is then a guess, which verification tests.
    """
    old, new = [*map(_number, source)], [*map(_number, result)]
    low, high = math.prod(old[:axis]), math.prod(old[: axis + 1])
    edges = [1, *accumulate(new, mul)]
    touching = [at for at in range(len(new)) if edges[at] <= high and low <= edges[at + 1]] or [0]
    within = [at for at in touching if low <= edges[at] and edges[at + 1] <= high]
    if alone := [at for at in within if new[at] == freed_size]:
        ones_before = sum(old[at] == 1 and math.prod(old[:at]) == low for at in range(axis)) if freed_size == 1 else 0
        return alone[min(ones_before, len(alone) - 1)]
    overlapping = [at for at in touching if edges[at] < high and low < edges[at + 1]] or touching
    if left_over := [at for at in overlapping if target[at] == -1 and (at < len(new) - 1 or at == overlapping[0])]:
        return left_over[0]
    # On the border of two axes it joins the later one, as in batch * heads, unless that one holds the features.
    is_features = overlapping[-1] == len(new) - 1 and new[-1] == old[-1]
    return overlapping[-1] if low == high and not is_features else overlapping[0]
