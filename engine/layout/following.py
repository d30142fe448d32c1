"""How each operator follows its operands into another layout."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import singledispatch
from string import ascii_uppercase
from typing import NamedTuple, TypeAlias

from passlens.engine.ir import Builder, Item, Operator, Ref, Refusal, Shape, Value, known, require
from passlens.engine.ops import (
    ArgExtreme,
    Concat,
    DequantizeLinear,
    Dropout,
    Exponentials,
    LaidOut,
    Layout,
    LayoutTransform,
    Pad,
    QuantizeLinear,
    Reduction,
    Relayout,
    Slice,
    Split,
    Transpose,
    Weighted,
)
from passlens.engine.ops import Shape as ShapeOf
from passlens.engine.ops.common.axes import axis_in
from passlens.engine.ops.movement import pad_widths

#: A call in a new layout, and the way that its result has gone, if it has gone any.
Placed: TypeAlias = tuple[Ref, Relayout | None]


class Site(NamedTuple):
    """A call whose layout is to change."""

    b: Builder
    call: Ref
    #: `arrange(operand, way)` is the operand after going that way.
    arrange: Callable[..., Ref]
    #: Whether a result may be left with fewer axes, in another order.
    reorders: bool

    def data(self, way: Relayout) -> Ref:
        return self.arrange(self.call.operands[0], way)

    def again(self, way: Relayout, *others: Value, **attrs: object) -> Ref:
        """The call on its data in the new layout, and on `others` or else on its other operands."""
        return self.b.like(self.call, self.data(way), *(others or self.call.inputs[1:]), **attrs)

    def relaid(self, new: LaidOut) -> Placed:
        """The call as `new`, which is its operator with other layouts."""
        ways = self.ways_to(new)
        operands = [self.arrange(x, ways[i]) if x and i in ways else x for i, x in enumerate(self.call.inputs)]
        return self.like(new, *operands)

    def ways_to(self, new: LaidOut) -> dict[int, Relayout]:
        """By position, the layout change that each operand needs for `new` to take it."""
        old_ways, new_ways = self.call.as_a(LaidOut).operand_ways(), new.operand_ways()
        ways = {i: _between(old_ways.get(i), new_ways.get(i)) for i in old_ways | new_ways}
        for position, way in ways.items():
            operand = known(self.call.input(position), "{} [has|does not have] operand {}", self.call, position)
            rank = operand.tensor_type.rank
            require(
                rank in (None, way.src.rank), "{} [has|does not have] the axes {}", operand, way.src, found=operand.type
            )
        return ways

    def like(self, new: LaidOut, *operands: Ref | None) -> Placed:
        call = self.call
        require(new.outputs == 1, "{} has [one result|several results]", call)
        require(new != call.op, "{} is [not in that layout yet|already in that layout]", call)
        made = self.b.like(call, *operands, **{name: getattr(new, name) for name in new.defaults})
        ways = [way and way.inverse for way in (call.as_a(LaidOut).result_way(), new.result_way())]
        return made, _between(*ways) if any(ways) else None


def _between(old: Relayout | None, new: Relayout | None) -> Relayout:
    """The change from one layout to another, given the change from each to ONNX's order. None is that order itself."""
    plain = known(old or new, "a layout [is|is not] given").dst
    return Relayout(old.src if old else plain, new.src if new else plain)


@singledispatch
def follow(op: Operator, site: Site, way: Relayout) -> Placed:
    """The call on operands that have had the layout change `way`. Refuses if the operator cannot work on them."""
    call = site.call
    require(op.pointwise, "{} [can|cannot] follow a layout", call)
    require(call.rank == way.src.rank, "{} [has|does not have] the axes {}", call, way.src, found=call.type)
    return site.b.like(call, *(x and _broadcast_operand(site, x, way) for x in call.inputs)), way


def can_follow(op: Operator) -> bool:
    return op.pointwise or follow.dispatch(type(op)) is not follow.dispatch(Operator)


def _broadcast_operand(site: Site, x: Ref, way: Relayout) -> Ref:
    if x.tensor_type.size == 1 and x.rank < min(way.src.rank, way.dst.rank):
        return x
    if not (way.src.blocks or way.dst.blocks):
        return site.arrange(x, way)
    shape, spread = (1,) * (way.src.rank - x.rank) + x.shape, {}
    for axis in way.src.blocks | way.dst.blocks:
        ours, whole = (_sizes_of(axis, way.src, each) for each in (shape, site.call.shape))
        if ours != whole:
            require(set(ours) == {1}, "{} has all of the blocked axis {}, or one index of it", x, axis)
            spread[axis] = 1
    return site.arrange(x, Relayout(*(layout.with_blocks(**spread) for layout in way)))


def _sizes_of(axis: str, layout: Layout, shape: Shape) -> Shape:
    return tuple(size for letter, size in zip(layout.letters, shape, strict=True) if letter.upper() == axis)


def _moved(site: Site, way: Relayout, axes: Iterable[int]) -> list[int]:
    """Where `axes` have gone. Refuses if one of them is blocked."""
    letters = [way.src.letters[axis_in(axis, way.src.rank)] for axis in axes]
    for letter in map(str.upper, letters):
        blocked = letter in way.src.blocks or letter in way.dst.blocks
        require(not blocked, "{} [leaves|does not leave] the blocked axis {} whole", site.call, letter)
    return [way.dst.letters.index(letter) for letter in letters]


@follow.register
def _follow_laid_out(op: LaidOut, site: Site, way: Relayout) -> Placed:
    call = site.call
    require(not isinstance(op, Weighted), "{} [can|cannot] follow a layout", call)
    new = op.in_layout(way.dst)
    require(site.ways_to(new).get(0) == way, "{} [reads|does not read] its data as {}", call, way.src)
    for axis in way.dst.blocks:
        before, after = (_sizes_of(axis, way.src, each.shape) for each in (call.operands[0], call))
        require(before == after, "{} [leaves|does not leave] the blocked axis {} whole", call, axis)
    return site.relaid(new)


@follow.register
def _follow_item(op: Item, site: Site, way: Relayout) -> Placed:
    return site.again(way), way


@follow.register
def _follow_dropout(op: Dropout, site: Site, way: Relayout) -> Placed:
    require(not site.call.has_effect, "{} [is not|is] training", site.call)
    return site.again(way), way


@follow.register
def _follow_one_axis(op: Exponentials | Split, site: Site, way: Relayout) -> Placed:
    (axis,) = _moved(site, way, [op.axis])
    return site.again(way, axis=axis), way


@follow.register
def _follow_quantisation(op: QuantizeLinear | DequantizeLinear, site: Site, way: Relayout) -> Placed:
    scale = site.call.operands[1]
    require(
        scale.rank <= 1 and site.call.rank == way.src.rank,
        "{} is [one number or|neither one number nor] a vector",
        scale,
    )
    if scale.tensor_type.size == 1:
        return site.again(way), way
    return site.again(way, axis=_moved(site, way, [op.axis])[0]), way


@follow.register
def _follow_concat(op: Concat, site: Site, way: Relayout) -> Placed:
    letter = way.src.letters[axis_in(op.axis, way.src.rank)]
    require(letter.isupper(), "{} [does not join|joins] along a block", site.call)
    parts = [site.arrange(part, way) for part in site.call.operands]
    return site.b.like(site.call, *parts, axis=way.dst.letters.index(letter)), way


@follow.register
def _follow_pad(op: Pad, site: Site, way: Relayout) -> Placed:
    call = site.call
    pads, axes = call.operands[1], call.input(3)
    require(pads.tensor_type.ints is not None and (not axes or axes.ints), "the pads of {} [are|are not] known", call)
    widths = pad_widths(call)
    padded = [axis for axis, width in enumerate(widths) if any(width)]
    moved = dict(zip(_moved(site, way, padded), padded, strict=True))
    amounts = [widths[moved[axis]][end] if axis in moved else 0 for end in (0, 1) for axis in range(way.dst.rank)]
    return site.again(way, amounts, call.input(2)), way


@follow.register
def _follow_slice(op: Slice, site: Site, way: Relayout) -> Placed:
    call = site.call
    _, starts, ends, *_ = call.operands
    axes = known(op.cuts(call.rank, *call.input_types[1:]), "the axes of {} [are|are not] known", call)
    return site.again(way, starts, ends, site.b.const(_moved(site, way, axes), starts.dtype), call.input(4)), way


@follow.register
def _follow_reduction(op: Reduction, site: Site, way: Relayout) -> Placed:
    given = site.call.input(1)
    axes = op.reduced_axes(way.src.rank, given.ints if given else ())
    moved = sorted(_moved(site, way, axes))
    return site.again(way, moved), way if op.keepdims else _without(site, way, axes, moved)


@follow.register
def _follow_arg_extreme(op: ArgExtreme, site: Site, way: Relayout) -> Placed:
    axes = [axis_in(op.axis, way.src.rank)]
    moved = _moved(site, way, axes)
    return site.again(way, axis=moved[0]), way if op.keepdims else _without(site, way, axes, moved)


def _without(site: Site, way: Relayout, axes: Iterable[int], moved: Iterable[int]) -> Relayout:
    pairs = zip(way, (set(axes), set(moved)), strict=True)
    left = Relayout(*(layout.take(a for a in range(layout.rank) if a not in gone) for layout, gone in pairs))
    require(
        site.reorders or left.src == left.dst, "the axes that {} leaves [are|are not] in their old order", site.call
    )
    return left


@follow.register
def _follow_shape(op: ShapeOf, site: Site, way: Relayout) -> Placed:
    axes = _moved(site, way, range(way.src.rank)[op.start : op.end])
    return site.b.Gather(site.b.Shape(site.data(way)), axes), None


@follow.register
def _follow_transform(op: Transpose | LayoutTransform, site: Site, way: Relayout) -> Placed:
    """The transform that the operand is waiting for, and this one, become one or none."""
    if isinstance(op, LayoutTransform):
        own = op.way
    elif way.perm:
        axes = Layout.parse(ascii_uppercase[: way.src.rank])
        own = Relayout(axes, axes.take(op.order(axes.rank)))
    else:
        raise Refusal("{} reads [no|a] blocked axis", site.call)
    return site.data(own), None
