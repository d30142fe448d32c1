"""TFLite's sparse storage: a tree with a level for each axis, either dense or compressed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Builder, Family, Fusion, Operator, Ref, Tensor, TensorType


class SparseLevels(Operator):
    """A sparse tensor. Operands: the values, then the segments and the indices of each compressed level.

    The axes in `block_map` are split into blocks of `block_size`, and the block axes are numbered after the others.
    `order` lists all the axes from the root of the tree, and `compressed` those that keep only some children.
    """

    decodes_storage = True
    shape: tuple[int, ...]
    order: tuple[int, ...]
    compressed: tuple[int, ...] = ()
    block_map: tuple[int, ...] = ()
    block_size: tuple[int, ...] = ()

    def levels(self) -> list[tuple[int, int, bool]]:
        """For each level its size, its stride in the dense tensor, and whether it is compressed."""
        rank, sizes = len(self.shape), list(self.shape)
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(rank)]
        if list(self.block_map) != sorted(set(self.block_map) & set(range(rank))):
            raise IllTyped(f"the block map must list axes from 0 to {rank - 1}, ascending, not {list(self.block_map)}")
        if len(self.block_size) != len(self.block_map):
            raise IllTyped(f"there must be a block size for each of the axes {list(self.block_map)} of the block map")
        for axis, block in zip(self.block_map, self.block_size, strict=True):
            if block < 1 or sizes[axis] % block:
                raise IllTyped(f"the block size {block} must divide the size {sizes[axis]} of axis {axis}")
            sizes, strides = [*sizes, block], [*strides, strides[axis]]
            sizes[axis] //= block
            strides[axis] *= block
        if sorted(self.order) != list(range(len(sizes))):
            raise IllTyped(
                f"the traversal order must list 0 to {len(sizes) - 1} once each, for {rank} axes and "
                f"{len(self.block_size)} block sizes, not {list(self.order)}"
            )
        return [(sizes[axis], strides[axis], axis in self.compressed) for axis in self.order]

    def infer(self, values: TensorType, *lists: TensorType) -> TensorType:
        return values.with_shape(self.shape)

    def value_count(self, *lists: Array) -> int:
        """How many values these segments and indices place. Raises unless they fit the shape."""
        nodes, pairs = 1, _pairs(lists)
        for size, _, compressed in self.levels():
            if not compressed:
                nodes *= size
                continue
            segments, indices = next(pairs)
            whole = segments.size == nodes + 1 and segments[0] == 0 and segments[-1] == indices.size
            if not whole or (segments[1:] < segments[:-1]).any() or ((indices < 0) | (indices >= size)).any():
                raise IllTyped("its segments and indices do not fit its shape")
            nodes = indices.size
        return nodes

    def check(self, count: int, *lists: Array) -> None:
        """Raise unless these segments and indices place `count` values."""
        if (placed := self.value_count(*lists)) != count:
            raise IllTyped(f"its segments and indices place {placed} values, and it has {count}")

    def run(self, values: Array, *lists: Array) -> Array:
        self.check(values.size, *lists)
        places, pairs = np.zeros(1, np.int64), _pairs(lists)
        for size, stride, compressed in self.levels():
            if compressed:
                segments, indices = next(pairs)
                places = places.repeat(np.diff(segments)) + indices.astype(np.int64) * stride
            else:
                places = np.add.outer(places, np.arange(size) * stride).ravel()
        dense = np.zeros(self.shape, values.dtype)
        dense.reshape(-1)[places] = values
        return dense

    def encode(self, dense: Tensor) -> Tensor:
        """`dense`, stored in this form."""
        sizes, strides, compressed = zip(*self.levels(), strict=True)
        flat = np.ascontiguousarray(dense.array)
        tree = np.lib.stride_tricks.as_strided(flat, sizes, [stride * flat.itemsize for stride in strides])
        occupied, nodes, lists = tree != 0, np.zeros(1, np.int64), []
        for level, size in enumerate(sizes):
            nodes = np.add.outer(nodes * size, np.arange(size))
            if compressed[level]:
                kept = occupied.any(tuple(range(level + 1, tree.ndim))).ravel()[nodes]
                lists += [np.append(0, kept.sum(1).cumsum()), kept.nonzero()[1]]
                nodes = nodes[kept]
            nodes = nodes.ravel()
        narrow = [part.astype(np.uint16 if part.max(initial=0) < 2**16 else np.int32) for part in lists]
        return Tensor.derived(self, [Tensor(part) for part in (tree.ravel()[nodes], *narrow)], dense.type)


class Densify(Operator):
    """A sparse constant, with all its elements in memory."""

    fusion = Fusion.ELEMENTWISE
    family = Family.CONVERSION
    pointwise = True

    def infer(self, x: TensorType) -> TensorType:
        return x

    def run(self, x: Array) -> Array:
        return x

    def lower(self, b: Builder, x: Ref) -> Ref:
        return x


def _pairs(lists: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    return zip(lists[::2], lists[1::2], strict=True)
