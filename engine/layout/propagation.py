"""The sweep that carries a layout through a graph.

A policy gives some calls, the anchors, a new layout. The result of such a call is pending: it stands in the new
layout, and its old id holds the transform back. A reader that can follow takes the pending value and is pending in
its turn, so the transform back moves down the graph one step at a time, and stays where a reader needs it.
"""

from __future__ import annotations

from typing import Any, ClassVar

from passlens.engine.driver import NotApplicable
from passlens.engine.driver.forward import Pending, builder_of, forward_rewrite
from passlens.engine.errors import IllTyped
from passlens.engine.ir import Builder, Module, Ref, Refusal, TupleType, encloses, require
from passlens.engine.layout.following import Placed, Site, follow
from passlens.engine.ops import LaidOut, LayoutTransform, Relayout, Transpose
from passlens.engine.ops.common.staging import raised_to_rank


class InLayout(Pending):
    """A tensor or a tuple after the layout change `way`. It may have been padded to fill its blocks."""

    def __init__(self, value: Ref, way: Relayout, original: Ref, policy: Propagation) -> None:
        super().__init__(value)
        self.way, self.type, self.policy = way, original.type, policy

    def realise(self, b: Builder) -> Ref:
        if isinstance(self.type, TupleType):
            fields = enumerate(self.type.fields)
            return b.tuple_(self._restored(b, b.item(self.value, index), field.shape) for index, field in fields)  # type: ignore[union-attr]
        return self._restored(b, self.value, self.type.shape)  # type: ignore[union-attr]

    def _restored(self, b: Builder, value: Ref, shape: Any) -> Ref:
        restored = self.policy.spell(b, value, self.way.inverse)
        padded = [axis for axis, more in enumerate(self.way.padding(shape)) if more] if self.policy.pads else []
        return b.Slice(restored, [0] * len(padded), [shape[axis] for axis in padded], padded) if padded else restored


class Propagation:
    """A policy: which calls are given a layout, which may follow one, and how a transform is written."""

    #: A transformed constant becomes a constant at once.
    folds: ClassVar[bool] = False
    #: Transforms are written as Transposes, which a reduction that drops axes can leave in any order.
    transposes: ClassVar[bool] = False
    #: An axis that does not fill its last block is padded with zeros.
    pads: ClassVar[bool] = False

    def __init__(self, module: Module) -> None:
        self.module = module
        self._made: dict[tuple[int, Relayout, Ref | None], Ref] = {}
        self._staging: tuple[Builder | None, dict[tuple[int, Relayout, Ref | None], Ref]] = None, {}

    def place(self, site: Site) -> Placed | None:
        """The call in the layout that it is to have, and the way that its result has gone; None for no anchor."""
        raise NotImplementedError

    def lead(self, site: Site, pending: Relayout | None) -> Relayout | None:
        """The way that a call should follow, given that of its leading pending operand."""
        return pending

    def run(self) -> None:
        forward_rewrite(self.module, (self.convert_layout, self.follow_layout))

    def convert_layout(self, call: Ref, operands: list[Any], _: object) -> Ref | InLayout:
        """A call is given another layout, between transforms of its operands and of its result."""
        if (placed := self.place(self._site(call, operands))) is None:
            raise NotApplicable("the pass has [a|no] layout for {}", call)
        return self._result(call, placed)

    def follow_layout(self, call: Ref, operands: list[Any], _: object) -> Ref | InLayout:
        """A call works in the layout that its operand of highest rank has, and the transform back moves below it."""
        site = self._site(call, operands)
        leader = max((x.way for x in operands if isinstance(x, InLayout)), key=lambda way: way.src.rank, default=None)
        if (way := self.lead(site, leader)) is None:
            raise NotApplicable("{} [reads|does not read] a value in a new layout", call)
        require(True, "{} reads a value that goes from {} to {}", call, way.src, way.dst)
        return self._result(call, follow(call.op, site, way))

    def _site(self, call: Ref, operands: list[Any]) -> Site:
        b = builder_of(call)
        pending = {id: x for id, x in zip(call.node.inputs, operands, strict=True) if isinstance(x, InLayout)}
        return Site(
            b, call, lambda x, way, fill=None: self.arrange(b, x, way, pending.get(x.id), fill), self.transposes
        )

    def _result(self, call: Ref, placed: Placed) -> Ref | InLayout:
        value, gone = placed
        return InLayout(value, gone, call, self) if gone and gone.src != gone.dst else value

    def arrange(
        self, b: Builder, x: Ref, way: Relayout, pending: InLayout | None = None, fill: Ref | None = None
    ) -> Ref:
        """`x` after going `way`. Each transform of a tensor is made once."""
        if pending is not None and pending.way == way:
            return b[pending.value.id]
        if way.src == way.dst:
            return x
        key = x.id, way, fill
        if made := self._recall(b, key):
            return made
        if x.rank < way.src.rank:
            raised = raised_to_rank(b, x, way.src.rank)
            x = b.fold(raised) if x.is_const else raised
        if self.pads and any(padding := way.padding(x.shape)):
            require(
                x.tensor_type.quant is None,
                "{} is [not quantised, so that zeros can|quantised, so zeros cannot] pad it",
                x,
            )
            x = b.Pad(x, [0] * x.rank + padding, fill)
        self._staging[1][key] = made = self._transform(b, x, way)
        return made

    def spell(self, b: Builder, x: Ref, way: Relayout) -> Ref:
        return b.Transpose(x, perm=way.perm) if self.transposes and way.perm else way.stage(b, x)

    def _transform(self, b: Builder, x: Ref, way: Relayout) -> Ref:
        x, way = from_source(x, way)
        if way.src == way.dst:
            return x
        try:
            if self.folds and _is_weight(x):
                return self._transform_constant(b, x, way)
        except (Refusal, IllTyped):
            pass
        return self.spell(b, x, way)

    def _transform_constant(self, b: Builder, x: Ref, way: Relayout) -> Ref:
        if x.is_const or x.id not in self.module.nodes:
            return b.fold(way.stage(b, x))
        # A weight that is stored in another type: what is stored is transformed.
        value, gone = follow(x.op, self._site(b[x.id], x.inputs), way)
        require(gone == way and not isinstance(x.op, LaidOut), "{} [keeps|does not keep] the layout of its operand", x)
        return value

    def _recall(self, b: Builder, key: tuple[int, Relayout, Ref | None]) -> Ref | None:
        earlier, staged = self._staging
        if earlier is not b:  # of what the last step staged, only what it committed can be used again
            nodes = self.module.nodes
            self._made |= {k: self.module[ref.id] for k, ref in staged.items() if nodes.get(ref.id) is ref.node}
            self._staging = b, (staged := {})
        if key in staged:
            return staged[key]
        made = self._made.get(key)
        return b[made.id] if made and made.id in self.module.nodes and encloses(made.scope, b.scope) else None


def _is_weight(x: Ref, depth: int = 2) -> bool:
    """A constant, perhaps behind the operators that decode it, such as Densify and then Cast."""
    return x.is_const or (depth > 0 and x.op.computes and all(_is_weight(each, depth - 1) for each in x.operands))


def from_source(x: Ref, way: Relayout) -> tuple[Ref, Relayout]:
    """Where `x` is itself a transform: what it transforms, and the way from there."""
    if isinstance(x.op, LayoutTransform) and x.op.way.dst == way.src:
        return x.operands[0], way._replace(src=x.op.way.src)
    perm = (
        x.op.order(x.rank)
        if isinstance(x.op, Transpose)
        else x.op.way.perm
        if isinstance(x.op, LayoutTransform)
        else None
    )
    if perm and way.perm:
        return x.operands[0], way._replace(src=way.src.take(map(perm.index, range(len(perm)))))
    return x, way
