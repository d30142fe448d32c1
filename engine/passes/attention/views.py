"""What a chain of Reshapes, Transposes, Slices and Expands does, however it is spelled.

Each such chain is a strided view of its source, as in numpy, but with symbolic sizes and strides. Two chains move
elements alike exactly if their views are equal.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.ir import Dim, Item, Ref, Refusal, Shape, fields_of, known, require, sizes
from passlens.engine.ops import Div, Expand, Gather, Mul, Reshaping, Slice, Split, Tile, Transpose
from passlens.engine.passes.common.slices import only_cut

_LONGEST_CHAIN = 12


class Progression(NamedTuple):
    """`size` elements of the source, `stride` apart. A stride of 0 repeats one element."""

    size: Dim
    stride: Dim


def _joined(runs: Iterable[Progression]) -> tuple[Progression, ...]:
    """The same nested runs, as few as can be."""
    result: list[Progression] = []
    for run in runs:
        if result and result[-1].stride == run.size * run.stride:
            run = Progression(result.pop().size * run.size, run.stride)
        if run.size != 1:
            result.append(run)
    return tuple(result)


class StridedView(NamedTuple):
    """For each axis its runs, the outermost first, and the place of the first element in the source."""

    axes: tuple[tuple[Progression, ...], ...]
    offset: Dim = 0

    @staticmethod
    def strided(shape: Shape, strides: Sequence[Dim], offset: Dim = 0) -> StridedView:
        return StridedView(tuple(_joined([Progression(*each)]) for each in zip(shape, strides, strict=True)), offset)

    @staticmethod
    def whole(shape: Shape) -> StridedView:
        return StridedView.strided(shape, [sizes.product(shape[axis + 1 :]) for axis in range(len(shape))])

    def transposed(self, order: Sequence[int]) -> StridedView:
        return self._replace(axes=tuple(self.axes[axis] for axis in order))

    def reshaped(self, shape: Shape) -> StridedView:
        runs, axes = list(_joined(run for axis in self.axes for run in axis)), []
        for size in reversed(shape):
            taken = []
            while size != 1:
                require(runs and size != 0, "the sizes fit")
                run = runs.pop()
                if (rest := sizes.divide_exactly(size, run.size)) is None:
                    left = known(sizes.divide_exactly(run.size, size), "the Reshape splits runs evenly")
                    runs.append(Progression(left, run.stride * size))
                    run, rest = Progression(size, run.stride), 1
                taken.append(run)
                size = rest
            axes.append(_joined(reversed(taken)))
        require(not runs, "the sizes fit")
        return self._replace(axes=tuple(reversed(axes)))

    def cut(self, axis: int, start: Dim, length: Dim) -> StridedView:
        require(len(self.axes[axis]) <= 1, "the axis is one run")
        stride = self.axes[axis][0].stride if self.axes[axis] else 0
        return self._with(axis, [Progression(length, stride)])._replace(offset=self.offset + start * stride)

    def repeated(self, axis: int, count: Dim) -> StridedView:
        """Each element `count` times in a row."""
        return self._with(axis, [*self.axes[axis], Progression(count, 0)])

    def tiled(self, axis: int, count: Dim) -> StridedView:
        return self._with(axis, [Progression(count, 0), *self.axes[axis]])

    def _with(self, axis: int, runs: list[Progression]) -> StridedView:
        return self._replace(axes=(*self.axes[:axis], _joined(runs), *self.axes[axis + 1 :]))


class ViewedValue(NamedTuple):
    """A value as `factor` times a view of `source`, by way of the nodes `between`."""

    source: Ref
    view: StridedView
    factor: float
    between: list[Ref]


def scaling_of(node: Ref) -> tuple[Ref, float] | None:
    """The operand and the factor, if the node multiplies by one positive number and keeps the shape."""
    if node.op not in (Mul(), Div()):
        return None
    for x, number in [node.operands] if isinstance(node.op, Div) else [node.operands, node.operands[::-1]]:
        if number.is_const and number.tensor.size == 1 and x.type == node.type and 0 < number.scalar < np.inf:
            return x, float(number.scalar) ** (-1 if isinstance(node.op, Div) else 1)
    return None


def origins(x: Ref) -> Iterator[ViewedValue]:
    """Each value of which `x` is a scaled view, the farthest first. The last is `x` itself."""
    chain = [x]
    while len(chain) < _LONGEST_CHAIN and (source := _source_of(chain[0])):
        chain.insert(0, source)
    for start, source in enumerate(chain):
        with suppress(Refusal):
            view, factor = StridedView.whole(source.shape), 1.0
            for before, node in zip(chain[start:], chain[start + 1 :], strict=False):
                if scaling := scaling_of(node):
                    factor *= scaling[1]
                else:
                    view = _moved(view, before, node)
            yield ViewedValue(source, view, factor, chain[start + 1 :])


def _source_of(node: Ref) -> Ref | None:
    if node.op.quant:
        return None
    if isinstance(node.op, Item):
        split = node.operands[0]
        return split.operands[0] if isinstance(split.op, Split) else None
    if isinstance(node.op, (Expand, Reshaping, Slice, Tile, Transpose)):
        return node.operands[0]
    if isinstance(node.op, Gather):
        return node.operands[0] if node.operands[1].is_const else None
    scaling = scaling_of(node)
    return scaling[0] if scaling else None


def _moved(view: StridedView, x: Ref, node: Ref) -> StridedView:
    """The view that `node` makes of `x`, which is `view`."""
    op = node.op
    if isinstance(op, Transpose):
        return view.transposed(op.order(x.rank))
    if isinstance(op, Item):
        split = node.operands[0]
        axis = split.as_a(Split).axis % x.rank
        earlier: Any = fields_of(split.type)[: op.index]
        start = sizes.total(part.shape[axis] for part in earlier)
        return view.cut(axis, start, node.shape[axis])
    if isinstance(op, Slice):
        axis, start, end = only_cut(node)
        return view.cut(axis, start, end - start)
    if isinstance(op, Gather):
        return _gathered(view, x, node.operands[1].array, op.axis % x.rank).reshaped(node.shape)
    if isinstance(op, (Expand, Tile)):
        shape = (1,) * (node.rank - x.rank) + x.shape
        view = view.reshaped(shape)
        for axis, (old, new) in enumerate(zip(shape, node.shape, strict=True)):
            view = view.tiled(axis, known(sizes.divide_exactly(new, old), "the repeats are known"))
        return view
    return view.reshaped(node.shape)


def _gathered(view: StridedView, x: Ref, indices: np.ndarray, axis: int) -> StridedView:
    size = x.shape[axis]
    if not isinstance(size, int) or not size or not indices.size:
        raise Refusal("the axis is static")
    if indices.size == 1:
        return view.cut(axis, indices.item() % size, 1)
    count = indices.size // size
    require(np.array_equal(indices.ravel(), np.arange(size).repeat(count)), "the indices repeat each element")
    return view.repeated(axis, count)
