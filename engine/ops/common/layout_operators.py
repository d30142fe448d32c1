"""The bases of the operators that work in any layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self, overload

from passlens.engine.ir import Builder, Kernel, Operand, Operator, Ref, Shape, Tensor, TupleType, Type, require
from passlens.engine.ops.common.layouts import Layout, LayoutTransform, Relayout, to_plain


class LaidOut(Operator, abstract=True):
    """An operator whose data has a batch axis and a channel axis, which `layout` may put anywhere.

    A subclass is written for ONNX's order alone. Its type rule, cost and kernel are shown their operands in that
    order, arrays as strided views, and its other attributes and operands keep their meaning in every layout.
    """

    #: The layout of the first operand and of the result; empty for ONNX's own.
    layout: str = ""

    @property
    def channel_axis(self) -> int:
        """Where the channels are in the data and the result; the outer axis, if they are blocked."""
        return Layout.parse(self.layout).letters.index("C") if self.layout else 1

    def operand_ways(self) -> dict[int, Relayout]:
        """By position, the way to ONNX's order for each operand that is not in it."""
        return {0: to_plain(self.layout, "NC")} if self.layout else {}

    def result_way(self) -> Relayout | None:
        """The way from ONNX's order to the layout of the first result."""
        return to_plain(self.layout, "NC").inverse if self.layout else None

    def plain(self) -> Self:
        """This operator in ONNX's order."""
        return self.replace(layout="")

    @overload
    def plain_shape(self, position: int, shape: tuple[int, ...]) -> tuple[int, ...]: ...
    @overload
    def plain_shape(self, position: int, shape: Shape) -> Shape: ...
    def plain_shape(self, position: int, shape: Shape) -> Shape:
        """The shape of an operand, in ONNX's order."""
        way = self.operand_ways().get(position)
        return way.shape(shape) if way else shape

    def along_channels(self, b: Builder, vector: Ref, rank: int) -> Ref:
        """One number for each channel, in a shape that broadcasts along the channels of a result of this rank."""
        way = self.result_way()
        letters, factors = way.dst if way else ("NC".ljust(rank, "X"), (0,) * max(rank, 2))
        require("c" not in letters[: letters.index("C")], "the block of the channels comes after them")
        shape = [-1 if axis == "C" else n if axis == "c" else 1 for axis, n in zip(letters, factors, strict=True)]
        shape = shape[shape.index(-1) :]
        return vector if len(shape) == 1 else b.Reshape(vector, shape)

    def in_layout(self, layout: Layout) -> Self:
        """This operator on data in `layout`."""
        return self.replace(layout="" if layout == layout.plain() else str(layout))

    def plain_types(self, operands: Sequence[Any]) -> list[Any]:
        ways = self.operand_ways()
        return [ways[i].type(type_) if i in ways else type_ for i, type_ in enumerate(operands)]

    def result_type(self, operands: list[Any]) -> Type:
        if not self.operand_ways():
            return super().result_type(operands)
        result = self.plain().result_type(self.plain_types(operands))
        if (back := self.result_way()) is None:
            return result
        if isinstance(result, TupleType):
            return TupleType((back.type(result.fields[0]), *result.fields[1:]))
        arranged: Type = back.type(result)
        return arranged

    def bind(self, *operands: Operand | None) -> Kernel:
        if not (ways := self.operand_ways()):
            return self.kernel(*operands)
        back = self.result_way()
        kernel = self.plain().kernel(*(_viewed(ways[i], o) if o and i in ways else o for i, o in enumerate(operands)))

        def arranged(*arrays: Any) -> Any:
            result = kernel(*(ways[i].array(array) if i in ways else array for i, array in enumerate(arrays)))
            if back is None:
                return result
            return back.array(result) if self.outputs == 1 else (back.array(result[0]), *result[1:])

        return arranged

    def in_plain_layout(self, b: Builder, *operands: Ref | None) -> Ref:
        """The same value from this operator in ONNX's order, between LayoutTransforms."""
        ways, back = self.operand_ways(), self.result_way()
        result = b.add(self.plain(), *(ways[i].stage(b, x) if x and i in ways else x for i, x in enumerate(operands)))
        if back is None:
            return result
        if self.outputs == 1:
            return back.stage(b, result)
        first, *others = (b.item(result, index) for index in range(self.outputs))
        return b.tuple_([back.stage(b, first), *others])


class Weighted(LaidOut, abstract=True):
    """A convolution, whose weight has a layout of its own.

    Where the data's channels and the weight's outputs are both blocked, the result takes the weight's block size.
    """

    #: The position of the weight among the operands, and its first two axes in ONNX's order.
    weight_position: ClassVar[int] = 1
    weight_leading: ClassVar[str] = "OI"
    #: Such as OHWI, HWIO or OIHW16i16o; empty for ONNX's own.
    weight_layout: str = ""

    def operand_ways(self) -> dict[int, Relayout]:
        ways = super().operand_ways()
        if self.weight_layout:
            ways[self.weight_position] = to_plain(self.weight_layout, self.weight_leading)
        return ways

    def result_way(self) -> Relayout | None:
        way = super().result_way()
        block = self.weight_layout and Layout.parse(self.weight_layout).blocks.get("O")
        return way._replace(dst=way.dst.with_blocks(C=block)) if way and block else way

    def plain(self) -> Self:
        return self.replace(layout="", weight_layout="")


def _viewed(way: Relayout, operand: Operand) -> Operand:
    type_ = way.type(operand.type)
    transform = LayoutTransform(src=str(way.src), dst=str(way.dst))
    return Operand(type_, operand.tensor and Tensor.derived(transform, [operand.tensor], type_))


def has_layout(op: Operator) -> bool:
    return isinstance(op, LaidOut) and bool(op.operand_ways())
