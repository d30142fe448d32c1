"""Packing one tensor into tiles, under the names that VTA's graph_pack gives these steps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Builder, DType, Ref, Shape, TensorType, dtypes, sizes
from passlens.engine.ops import Layout, Relayout
from passlens.engine.ops.common.staging import reshape_to


def data_packing(bfactor: int, cfactor: int) -> Relayout:
    return Relayout(Layout.parse("NCHW"), Layout.parse(f"NCHW{bfactor}n{cfactor}c"))


def weight_packing(plain: str, cfactor: int) -> Relayout:
    return Relayout(Layout.parse(plain), Layout.parse(f"OIHW{cfactor}o{cfactor}i"))


def _packed(b: Builder, x: Ref, way: Relayout) -> Ref:
    way.shape(get_tensor_shape(x))  # raises on a wrong rank or a remainder
    return way.spell(b, x)


def pack_batch_channel(b: Builder, data: Ref, bfactor: int, cfactor: int) -> Ref:
    """[N, C, H, W] as [N/b, C/c, H, W, b, c]."""
    return _packed(b, data, data_packing(bfactor, cfactor))


def unpack_batch_channel(b: Builder, data: Ref, old_shape: Iterable[int], unpack_transpose: bool = False) -> Ref:
    """Packed data in `old_shape`. Only with `unpack_transpose` do the elements return to their places."""
    return reshape_to(b, b.Transpose(data, perm=(0, 4, 1, 5, 2, 3)) if unpack_transpose else data, to_shape(old_shape))


def pack_weight(b: Builder, weight: Ref, cfactor: int) -> Ref:
    """[O, I, h, w] as [O/c, I/c, h, w, c, c], whose inner axes are o and i."""
    return _packed(b, weight, weight_packing("OIHW", cfactor))


def pack_weight_conv2d_transpose(b: Builder, weight: Ref, cfactor: int) -> Ref:
    """[I, O, h, w] in the arrangement of `pack_weight`."""
    return _packed(b, weight, weight_packing("IOHW", cfactor))


def pack_const(b: Builder, data: Ref, bfactor: int, cfactor: int) -> Ref:
    """[C, H, W] as [C/c, H, W, b, c], the same for each index of the batch."""
    way = Relayout(Layout.parse("CHW"), Layout.parse(f"CHW{cfactor}c"))
    blocks, height, width, _ = to_shape(way.shape(get_tensor_shape(data)))
    split = reshape_to(b, data, [blocks, cfactor, height, width, 1])
    return b.Expand(b.Transpose(split, perm=(0, 2, 3, 4, 1)), [blocks, height, width, bfactor, cfactor])


def channel_const_match(channels: int, cfactor: int) -> tuple[int, int]:
    """The padding up to a multiple of `cfactor`, and that multiple."""
    padding = -channels % cfactor
    return padding, channels + padding


def const_shape_match(b: Builder, data: Ref, cfactor: int) -> tuple[Ref, tuple[int, ...]]:
    """A [C, H, W] constant with zeros after its last channel up to a multiple of `cfactor`, and its shape."""
    return _padded(b, data, 3, 0, cfactor)[:2]


def weight_shape_match(
    b: Builder, weight: Ref, cfactor: int, transpose: bool = False
) -> tuple[Ref, tuple[int, ...], int]:
    """A weight whose output channels are padded to a multiple of `cfactor`, its shape, and their number."""
    return _padded(b, weight, 4, int(transpose), cfactor)


def weight_shape_match_transpose(b: Builder, weight: Ref, cfactor: int) -> tuple[Ref, tuple[int, ...], int]:
    """`weight_shape_match` for a transposed convolution, whose output channels are axis 1."""
    return weight_shape_match(b, weight, cfactor, transpose=True)


def _padded(b: Builder, x: Ref, rank: int, axis: int, cfactor: int) -> tuple[Ref, tuple[int, ...], int]:
    shape = to_shape(get_tensor_shape(x))
    if len(shape) != rank:
        raise IllTyped(f"{x} is {x.type}, which does not have rank {rank}")
    padding, channels = channel_const_match(shape[axis], cfactor)
    padded = b.Pad(x, [padding if index == rank + axis else 0 for index in range(2 * rank)]) if padding else x
    return padded, padded.static_shape, channels


def to_shape(shape: Iterable[Any]) -> tuple[int, ...]:
    """A shape as a tuple of ints."""
    dims = tuple(shape)
    if any(isinstance(dim, sizes.Expr) for dim in dims):
        raise IllTyped(f"the shape {list(dims)} is not static")
    return tuple(map(int, dims))


def get_tensor_shape(node: Ref) -> Shape:
    """A node's shape; empty if it is not a tensor."""
    return (node.type.shape or ()) if isinstance(node.type, TensorType) else ()


def get_tensor_type(node: Ref) -> DType:
    """A node's element type; float32 if it is not a tensor."""
    return node.type.dtype if isinstance(node.type, TensorType) else dtypes.FLOAT32
