"""Operators that reorder, join, repeat or pad elements."""

from __future__ import annotations

from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import (
    UNSIZED,
    Array,
    Dim,
    DType,
    Fusion,
    Ref,
    Scaling,
    TensorType,
    dtypes,
    require,
    sizes,
    types,
)
from passlens.engine.ops.common.axes import (
    as_size,
    axes_in,
    axis_in,
    listed,
    quant_axis,
    rearranged,
    same_size,
    values_of,
)
from passlens.engine.ops.common.broadcasting import broadcast_shapes, value_array
from passlens.engine.ops.common.layout_operators import LaidOut
from passlens.engine.ops.reshaping import Movement

if TYPE_CHECKING:
    from passlens.engine.ir import Builder


class Transpose(Movement):
    """Axis i of the result is axis `perm[i]` of the operand. No `perm` reverses them."""

    rearranges = True
    perm: tuple[int, ...] = ()

    def order(self, rank: int) -> tuple[int, ...]:
        """`perm`, spelled out."""
        return self.perm or tuple(reversed(range(rank)))

    def infer(self, x: TensorType) -> TensorType:
        if x.shape is None:
            return rearranged(x, (UNSIZED,) * len(self.perm) if self.perm else None)
        perm, scaled = self.order(len(x.shape)), quant_axis(x)
        if sorted(perm) != list(range(len(x.shape))):
            raise IllTyped(f"perm {list(perm)} is not an order of {x.rank} axes")
        return rearranged(x, [x.shape[axis] for axis in perm], None if scaled is None else perm.index(scaled))

    def values(self, result: TensorType, x: TensorType) -> tuple[Any, ...] | None:
        return x.values and values_of(self.run(value_array(x)))

    def run(self, x: Array) -> Array:
        return x.transpose(self.perm or None)


class Concat(Movement):
    """Joins tensors along one axis."""

    rearranges = True
    scaling = Scaling.ALL
    keeps_zero = True
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        first, kinds = parts[0], {part[:2]: None for part in parts}
        if any(dtype != first.dtype for dtype, _ in kinds):
            raise IllTyped("their element types differ")
        shapes = [shape for _, shape in kinds if shape is not None]
        if not shapes:
            return rearranged(first, None)
        if any(len(shape) != len(shapes[0]) for shape in shapes):
            raise IllTyped("their ranks differ")
        along = axis_in(self.axis, len(shapes[0]))
        lengths = (part.shape[along] if part.shape else UNSIZED for part in parts)
        total = sizes.total(lengths) if len(shapes) == len(kinds) else UNSIZED
        dims = [
            total if axis == along else reduce(same_size, each) for axis, each in enumerate(zip(*shapes, strict=True))
        ]
        return rearranged(first, dims, quant_axis(first))

    def values(self, result: TensorType, *parts: TensorType) -> tuple[Any, ...] | None:
        if all(part.values is None for part in parts) or any(part.static_shape is None for part in parts):
            return None
        if result.rank == 1:
            return tuple([value for part in parts for value in listed(part) or ()])
        return values_of(self.run(*(value_array(part._replace(values=listed(part))) for part in parts)))

    def acts_on_rows(self, rank: int) -> bool:
        return self.axis % rank != 0

    def run(self, *parts: Any) -> Array:
        return np.concatenate(parts, self.axis)


class Expand(Movement):
    """Broadcasts a tensor together with a shape."""

    since = 8
    fusion = Fusion.BROADCAST
    static_operands = (1,)
    rearranges = True
    size_operands = (1,)

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        target, scaled = listed(shape), quant_axis(x)
        dims = None if target is None else broadcast_shapes(x.shape, tuple(map(as_size, target)))
        return rearranged(x, dims, None if scaled is None or not dims else scaled + len(dims) - (x.rank or 0))

    def values(self, result: TensorType, x: TensorType, shape: TensorType) -> tuple[Any, ...] | None:
        return x.values and values_of(np.broadcast_to(value_array(x), result.static_shape or ()))

    def run(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.ravel().tolist())))

    def lower(self, b: Builder, x: Ref, shape: Ref) -> Ref:
        require(dtypes.is_float(x.dtype), "{} [is|is not] a float tensor", x, found=x.type)
        return b.Mul(x, np.ones(shape.ints, x.dtype))


class Tile(Movement):
    """Repeats a tensor along each axis."""

    static_operands = (1,)
    rearranges = True
    size_operands = (1,)

    def infer(self, x: TensorType, repeats: TensorType) -> TensorType:
        counts = listed(repeats)
        if x.shape is None:
            return rearranged(x, counts and (UNSIZED,) * len(counts))
        pairs = zip(x.shape, counts or (None,) * len(x.shape), strict=True)
        return rearranged(x, [size * as_size(count) for size, count in pairs], quant_axis(x))

    def values(self, result: TensorType, x: TensorType, repeats: TensorType) -> tuple[Any, ...] | None:
        return None if not x.values or repeats.ints is None else values_of(np.tile(value_array(x), repeats.ints))

    def run(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, repeats.tolist())


class Pad(Movement):
    """Adds elements at both ends of each axis, or with negative pads takes them away."""

    since = 2
    static_operands = (1, 2, 3)
    keeps_finite = True
    size_operands = (1,)
    mode: str = "constant"

    @staticmethod
    def widths(rank: int, pads: TensorType, axes: TensorType | None = None) -> list[tuple[Any, Any]]:
        """What is added before and after each axis; None where that is not known."""
        if axes is not None and axes.ints is None:
            return [(None, None)] * rank
        padded = range(rank) if axes is None else axes_in(axes.ints or (), rank)
        amounts = listed(pads) or (None,) * (2 * len(padded))
        if len(amounts) != 2 * len(padded):
            raise IllTyped(f"{len(padded)} axes need {2 * len(padded)} pads")
        by_axis = {axis: (amounts[i], amounts[i + len(padded)]) for i, axis in enumerate(padded)}
        return [by_axis.get(axis, (0, 0)) for axis in range(rank)]

    def infer(
        self, x: TensorType, pads: TensorType, fill: TensorType | None = None, axes: TensorType | None = None
    ) -> TensorType:
        if x.shape is None:
            return rearranged(x, None)
        pairs = zip(x.shape, self.widths(len(x.shape), pads, axes), strict=True)
        return rearranged(x, [as_size(None if None in w else size + sum(w)) for size, w in pairs], quant_axis(x))

    def values(
        self,
        result: TensorType,
        x: TensorType,
        pads: TensorType,
        fill: TensorType | None = None,
        axes: TensorType | None = None,
    ) -> tuple[Any, ...] | None:
        if x.values is None or self.mode != "constant" or pads.ints is None or (axes and axes.ints is None):
            return None
        value = (fill.values or (None,))[0] if fill else x.dtype.type(0).item()
        return values_of(self._pad(value_array(x), self.widths(x.rank or 0, pads, axes), value))

    def run(self, x: Array, pads: Array, fill: Array | None = None, axes: Array | None = None) -> Array:
        widths = [(0, 0)] * x.ndim
        padded = range(x.ndim) if axes is None else axes.tolist()
        for axis, before, after in zip(padded, *pads.reshape(2, len(padded)).tolist(), strict=True):
            widths[axis] = before, after
        blank = "" if x.dtype == dtypes.STRING else 0
        return self._pad(x, widths, blank if fill is None or not fill.size else fill.flat[0])

    def _pad(self, x: Array, widths: list[tuple[int, int]], fill: Any) -> Array:
        pairs = list(zip(x.shape, widths, strict=True))
        cropped: Any = [slice(max(-before, 0), max(n + min(after, 0), 0)) for n, (before, after) in pairs]
        kept = x[*cropped, ...]
        added = [(max(before, 0), max(after, 0)) for before, after in widths]
        if self.mode != "constant" and widths:
            for axis, width in enumerate(added):
                kept = kept.take(_padding_sources(kept.shape[axis], width, self.mode), axis) if any(width) else kept
            return kept
        result = np.full_like(x, fill, shape=[n + sum(width) for n, width in pairs])
        inside: Any = [slice(before, before + n) for n, (before, _) in zip(kept.shape, added, strict=True)]
        result[*inside, ...] = kept
        return result


@lru_cache(64)
def _padding_sources(length: int, width: tuple[int, int], mode: Any) -> Array:
    """For each element of a padded axis, the one that it copies."""
    return np.pad(np.arange(length), width, mode)


class _Blocks(LaidOut, Movement, abstract=True):
    """Trades channels for square blocks of pixels. `mode` says whether the channel (CRD) or the pixel counts slower."""

    rearranges = True
    blocksize: int
    mode: str = "DCR"

    def unfolded(self, x: TensorType) -> types.Shape:
        if self.blocksize < 1 or x.rank not in (None, 4):
            raise IllTyped("it takes a tensor of rank 4 and a positive blocksize")
        return x.shape or (UNSIZED,) * 4

    def divided(self, size: Dim, by: int) -> Dim:
        if isinstance(size, int) and size % by:
            raise IllTyped(f"{size} is no multiple of {by}")
        return size // by


class DepthToSpace(_Blocks):
    """Moves channels into blocks of pixels."""

    def infer(self, x: TensorType) -> TensorType:
        (n, c, h, w), k = self.unfolded(x), self.blocksize
        return rearranged(x, (n, self.divided(c, k * k), h * k, w * k))

    def run(self, x: Array) -> Array:
        (n, c, h, w), k = x.shape, self.blocksize
        c //= k * k
        if self.mode == "DCR":
            blocks = x.reshape(n, k, k, c, h, w).transpose(0, 3, 4, 1, 5, 2)
        else:
            blocks = x.reshape(n, c, k, k, h, w).transpose(0, 1, 4, 2, 5, 3)
        return blocks.reshape(n, c, h * k, w * k)


class SpaceToDepth(_Blocks):
    """Moves blocks of pixels into channels."""

    def infer(self, x: TensorType) -> TensorType:
        (n, c, h, w), k = self.unfolded(x), self.blocksize
        return rearranged(x, (n, c * k * k, self.divided(h, k), self.divided(w, k)))

    def run(self, x: Array) -> Array:
        (n, c, h, w), k = x.shape, self.blocksize
        order = (0, 3, 5, 1, 2, 4) if self.mode == "DCR" else (0, 1, 3, 5, 2, 4)
        return x.reshape(n, c, h // k, k, w // k, k).transpose(order).reshape(n, c * k * k, h // k, w // k)


class Trilu(Movement):
    """Keeps the upper or the lower triangle of each matrix, from diagonal k on, and zeroes the rest."""

    since = 14
    fusion = Fusion.ELEMENTWISE
    static_operands = (1,)
    keeps_magnitude = True
    upper: int = 1

    def infer(self, x: TensorType, k: TensorType | None = None) -> TensorType:
        if x.rank in (0, 1):
            raise IllTyped("it takes matrices")
        return x

    def run(self, x: Array, k: Array | None = None) -> Array:
        rows, columns = x.shape[-2:]
        diagonals, edge = np.arange(columns) - np.arange(rows)[:, None], 0 if k is None else k.item()
        return np.where(diagonals >= edge if self.upper else diagonals <= edge, x, _zero(x.dtype))

    def lower(self, b: Builder, x: Ref, k: Ref | None = None) -> Ref:
        rows, columns = (b.Range(0, b.Gather(b.Shape(x), axis), 1) for axis in (-2, -1))
        diagonals, edge = b.Sub(columns, b.Unsqueeze(rows, [1])), k or b.const(0)
        dropped = b.Less(diagonals, edge) if self.upper else b.Greater(diagonals, edge)
        return b.Where(dropped, _zero(x.dtype), x)


def _zero(dtype: DType) -> Array:
    return np.array("" if dtype == dtypes.STRING else 0, dtype)


def pad_widths(pad: Ref) -> list[tuple[Any, Any]]:
    """What a Pad adds before and after each axis."""
    types = pad.input_types
    return Pad.widths(pad.rank, types[1], *types[3:])
