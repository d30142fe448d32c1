"""Layouts, which say which axis of a tensor is which, and the changes from one layout to another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Builder, Dim, Family, Fusion, Operator, Ref, Shape, TensorType, Type, sizes
from passlens.engine.ops.common.staging import StagedSize, reshape_to, size_of

_SPELLING = re.compile(r"(?:[A-Z]|[1-9][0-9]{0,8}[a-z])+")
_AXIS = re.compile(r"([0-9]*)([A-Za-z])")


class Layout(NamedTuple):
    """A layout such as NCHW or NCHW8c. A capital names an axis; a number and a small letter add an inner block of it.

    NCHW16c is [N, C/16, H, W, 16], with channel k at (k // 16, k % 16).
    """

    #: One letter for each axis of the tensor.
    letters: str
    #: The size of each block, and 0 for each capital.
    factors: tuple[int, ...]

    @staticmethod
    @lru_cache(1024)
    def parse(text: str) -> Layout:
        if not _SPELLING.fullmatch(text):
            raise IllTyped(f"{text[:40]!r} is not a layout, such as NHWC or NCHW16c")
        numbers, letters = zip(*_AXIS.findall(text), strict=True)
        for letter in letters:
            if letters.count(letter) > 1:
                raise IllTyped(f"the layout {text[:40]} names {letter} twice")
            if letter.upper() not in letters:
                raise IllTyped(f"the layout {text[:40]} has a block {letter} but no axis {letter.upper()}")
        return Layout("".join(letters), tuple(int(number or 0) for number in numbers))

    def __str__(self) -> str:
        if not any(self.factors):
            return self.letters
        return "".join([f"{factor or ''}{letter}" for letter, factor in zip(self.letters, self.factors, strict=True)])

    @property
    def rank(self) -> int:
        return len(self.letters)

    @property
    def axes(self) -> str:
        """The capitals, in order."""
        return "".join(filter(str.isupper, self.letters))

    @property
    def blocks(self) -> dict[str, int]:
        """The block size of each blocked axis, under its capital."""
        return {letter.upper(): factor for letter, factor in zip(self.letters, self.factors, strict=True) if factor}

    def with_blocks(self, **blocks: int) -> Layout:
        """This layout with other sizes for the blocks that it has."""
        pairs = zip(self.letters, self.factors, strict=True)
        return Layout(self.letters, tuple(factor and blocks.get(letter.upper(), factor) for letter, factor in pairs))

    def take(self, axes: Iterable[int]) -> Layout:
        """The layout of these axes, in this order."""
        chosen = list(axes)
        return Layout("".join(self.letters[axis] for axis in chosen), tuple(self.factors[axis] for axis in chosen))

    def plain(self, leading: str = "NC") -> Layout:
        """ONNX's order of these axes: the two `leading` ones, then D, H, W."""
        if not set(leading) <= set(self.letters):
            raise IllTyped(f"the layout {self} lacks {' or '.join(leading)}")
        return Layout.parse(leading + "".join(sorted(set(self.axes) - set(leading))))


class Relayout(NamedTuple):
    """A change from one layout to another: split the axes, permute them, and merge them."""

    src: Layout
    dst: Layout

    @property
    def inverse(self) -> Relayout:
        return Relayout(self.dst, self.src)

    def shape(self, shape: Shape) -> Shape:
        return _shape_after(self, shape)

    def padding(self, shape: Shape) -> list[int]:
        """What each axis of `shape` lacks to fill its last block. A symbolic size is taken to lack nothing."""
        new = {axis: block for axis, block in self.dst.blocks.items() if axis not in self.src.blocks}
        pairs = zip(self.src.letters, shape, strict=True)
        return [-size % new.get(letter, 1) if isinstance(size, int) else 0 for letter, size in pairs]

    def type(self, type_: Any) -> Any:
        if not isinstance(type_, TensorType):
            return type_
        quant = type_.quant
        if quant and quant.axis is not None:
            axis = self.src.letters[quant.axis]
            if axis.upper() in self.src.blocks | self.dst.blocks:
                raise IllTyped(f"{axis} has a scale for each index, so it cannot be blocked")
            quant = quant._replace(axis=self.dst.letters.index(axis))
        return TensorType(type_.dtype, None if type_.shape is None else self.shape(type_.shape), None, quant)

    def array(self, array: Array) -> Array:
        """`array` in the other layout: a view, if its strides allow one."""
        for step in _steps(self):
            split = step.split(array.shape)
            array = array.reshape(split).transpose(step.perm).reshape(step.merged(split))
        return array

    def stage(self, b: Builder, x: Ref) -> Ref:
        """`x` in the other layout, as a node."""
        return x if self.src == self.dst else b.add(LayoutTransform(src=str(self.src), dst=str(self.dst)), x)

    def spell(self, b: Builder, x: Ref) -> Ref:
        """`x` in the other layout, by Reshape and Transpose."""
        for step in _steps(self):
            if step.splits:
                x = reshape_to(b, x, step.split([size_of(b, x, axis) for axis in range(step.src.rank)]))
            if step.perm != tuple(range(len(step.perm))):
                x = b.Transpose(x, perm=step.perm)
            if step.merges:
                split = [size_of(b, x, axis) for axis in range(len(step.perm))]
                x = reshape_to(b, x, step._replace(perm=tuple(range(len(split)))).merged(split))
        return x

    @property
    def perm(self) -> tuple[int, ...] | None:
        """The permutation, if that is all there is to it."""
        return _steps(self)[0].perm if self.src.blocks == self.dst.blocks else None


@lru_cache(1024)
def _shape_after(way: Relayout, shape: Shape) -> Shape:
    src, dst = way
    if sorted(src.axes) != sorted(dst.axes):
        raise IllTyped(f"the layouts {src} and {dst} name different axes")
    if len(shape) != src.rank or any(f and sizes.differ(d, f) for d, f in zip(shape, src.factors, strict=True)):
        raise IllTyped(f"the shape {list(shape)} is not in layout {src}")
    outer: dict[str, Dim] = {}
    for axis in src.axes:
        whole, block = shape[src.letters.index(axis)] * src.blocks.get(axis, 1), dst.blocks.get(axis, 1)
        if sizes.divide_exactly(whole, block) is None:
            raise IllTyped(f"{axis} is {whole}, which does not divide into blocks of {block}")
        outer[axis] = whole // block
    return tuple(factor or outer[letter] for letter, factor in zip(dst.letters, dst.factors, strict=True))


class _Step(NamedTuple):
    """One stage of a layout change: Reshape, Transpose, Reshape. It may open and close blocks, but not resize any."""

    src: Layout
    dst: Layout
    splits: dict[str, int]
    perm: tuple[int, ...]
    merges: dict[str, int]

    def split(self, shape: Sequence[Any]) -> list[Any]:
        parts: list[StagedSize] = []
        for letter, size in zip(self.src.letters, shape, strict=True):
            parts += [size // self.splits[letter], self.splits[letter]] if letter in self.splits else [size]
        return parts

    def merged(self, split: Sequence[Any]) -> list[Any]:
        parts = (split[axis] for axis in self.perm)
        return [next(parts) * next(parts) if letter in self.merges else next(parts) for letter in self.dst.letters]


@lru_cache(1024)
def _steps(way: Relayout) -> tuple[_Step, ...]:
    src, dst = way
    if any(dst.blocks.get(axis, block) != block for axis, block in src.blocks.items()):
        between = Layout.parse(src.axes)
        return _steps(Relayout(src, between)) + _steps(Relayout(between, dst))
    splits = {axis: block for axis, block in dst.blocks.items() if axis not in src.blocks}
    merges = {axis: block for axis, block in src.blocks.items() if axis not in dst.blocks}
    before = "".join(letter + letter.lower() if letter in splits else letter for letter in src.letters)
    after = "".join(letter + letter.lower() if letter in merges else letter for letter in dst.letters)
    return (_Step(src, dst, splits, tuple(map(before.index, after)), merges),)


class LayoutTransform(Operator):
    """The same tensor in another layout."""

    fusion = Fusion.INJECTIVE
    family = Family.MOVEMENT
    rearranges = True
    moves_data = True
    src: str
    dst: str

    @property
    def way(self) -> Relayout:
        return Relayout(Layout.parse(self.src), Layout.parse(self.dst))

    def infer(self, x: TensorType) -> Type:
        result: Type = self.way.type(x)
        return result

    def flops(self, *_: Type) -> Dim:
        return 0

    def run(self, x: Array) -> Array:
        return np.ascontiguousarray(self.way.array(x))

    def lower(self, b: Builder, x: Ref) -> Ref:
        way, shape = self.way, x.tensor_type.shape
        if way.perm and shape and _is_reshape(way.perm, shape):
            return reshape_to(b, x, [size_of(b, x, axis) for axis in way.perm])
        return way.spell(b, x)


def _is_reshape(perm: tuple[int, ...], shape: Shape) -> bool:
    """Whether only axes of size 1 pass others. An open size must stay, since a 0 would copy the size in its place."""
    long = [axis for axis in perm if shape[axis] != 1]
    return long == sorted(long) and all(isinstance(shape[axis], int) for at, axis in enumerate(perm) if at != axis)


@lru_cache(1024)
def to_plain(layout: str, leading: str) -> Relayout:
    parsed = Layout.parse(layout)
    return Relayout(parsed, parsed.plain(leading))
