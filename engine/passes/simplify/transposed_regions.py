"""Cancelling Transposes across the operators between them."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_uppercase

from passlens.engine.ir import TensorType, post_order
from passlens.engine.ops import Concat, Exponentials, Layout, Pad, PRelu, Reduction, Relayout, Slice, Transpose
from passlens.engine.passes.simplify.guards import MAX_REGION, sole_sources
from passlens.engine.passes.simplify.patterns import is_elementwise
from passlens.engine.passes.simplify.transposes import inverse, perm_of, permuted, transposed
from passlens.engine.rewrite import ROUNDING, Ref, Rewriter, op, require, rest, rule

_WITH_AXES = (Concat, Pad, Slice, Reduction, Exponentials)
_MOVABLE = op.where(lambda kind: kind.pointwise or issubclass(kind, _WITH_AXES), "an operator that takes any layout")


class _Region:
    """Connected nodes of one rank, all to be computed transposed by `perm`."""

    def __init__(self, members: dict[int, Ref], perm: tuple[int, ...]) -> None:
        self.members, self.perm = members, perm
        self.entries = {x: None for ref in members.values() for x in _data(ref) if x.id not in members}

    def saving(self) -> int:
        """How many nodes fewer there would be."""
        members, rank, saved = self.members, len(self.perm), 0
        for x in self.entries:
            if isinstance(x.op, Transpose) and x.rank == rank:
                if x.operands[0].id in members:
                    return 0
                saved += (x.graph.users[x.id] <= members.keys()) - (perm_of(x) != inverse(self.perm))
            elif not x.is_const and x.tensor_type.size != 1:
                saved -= 1 + (x.rank < rank)
        for ref in members.values():
            turns, others = self.readers(ref)
            saved += sum(perm_of(turn) == self.perm for turn in turns) - bool(others)
        return saved

    def readers(self, ref: Ref) -> tuple[list[Ref], list[Ref]]:
        """The Transposes outside the region that read a member, and the other nodes that do."""
        outside = [user for user in ref.users if user.id not in self.members]
        turns = [
            user for user in outside if isinstance(user.op, Transpose) and user.scope is ref.scope and not user.op.quant
        ]
        return turns, [user for user in outside if user not in turns]

    def transpose(self, b: Rewriter) -> None:
        from passlens.engine.layout import Site, follow

        axes, back = Layout.parse(ascii_uppercase[: len(self.perm)]), inverse(self.perm)
        way, moved = Relayout(axes, axes.take(self.perm)), {}

        def arrange(x: Ref, _: Relayout) -> Ref:
            if x.id not in moved:
                moved[x.id] = permuted(b, x, self.perm) if x.rank == len(back) or x.tensor_type.size != 1 else x
            return moved[x.id]

        for id in post_order({id: ref.node for id, ref in self.members.items()}, self.members):
            ref = self.members[id]
            moved[id], _ = follow(ref.op, Site(b, ref, arrange, reorders=False), way)
            turns, others = self.readers(ref)
            for turn in turns:
                b.replace(turn, transposed(b, moved[id], [back[axis] for axis in perm_of(turn)]))
            if others:
                b.replace(ref, b.Transpose(moved[id], perm=back))
            b.matched += [id, *(turn.id for turn in turns)]
        b.matched += [x.id for x in self.entries if isinstance(x.op, Transpose)]


def _data(ref: Ref) -> Sequence[Ref]:
    return ref.operands if ref.op.pointwise or isinstance(ref.op, Concat) else ref.operands[:1]


def _can_move(b: Rewriter, ref: Ref, rank: int) -> bool:
    kind = ref.op
    if not isinstance(ref.type, TensorType) or ref.type.rank != rank or ref.type.quant or kind.quant:
        return False
    if isinstance(kind, Exponentials):
        return b.info.opset >= 13  # before, it would be exported between Transposes
    if isinstance(kind, Reduction):
        return bool(kind.keepdims)
    return (is_elementwise(type(kind)) and not isinstance(kind, PRelu)) or isinstance(kind, _WITH_AXES)


def _below_transposes(members: dict[int, Ref]) -> dict[int, Ref]:
    """The members that read a Transpose, or another such member."""
    kept: dict[int, Ref] = {}
    for id in post_order({id: ref.node for id, ref in members.items()}, members):
        if any(x.id in kept or isinstance(x.op, Transpose) for x in _data(members[id])):
            kept[id] = members[id]
    return kept


def _component(b: Rewriter, top: Ref, rank: int) -> dict[int, Ref]:
    """Every movable node that is connected to `top`, or nothing if they are too many."""
    found: dict[int, Ref] = {}
    waiting, too_many = [top], b.sweep_memo.setdefault(_component, set())
    while waiting:
        ref = waiting.pop()
        if ref.id not in found and ref.scope is top.scope and _can_move(b, ref, rank):
            if ref.id in too_many or len(found) + ref.user_count + len(ref.node.inputs) > MAX_REGION:
                too_many.update(found)
                return {}
            found[ref.id] = ref
            waiting += [*_data(ref), *(user for user in ref.users if ref in _data(user))]
    return found


@rule(
    op.Transpose(_MOVABLE(rest(), activation=...).any_attrs().shared().named("top"), perm=...),
    fidelity=ROUNDING,
    proves_shape=True,
)
def cancel_transposes_around(b: Rewriter, root: Ref, top: Ref) -> None:
    """The operators before a Transpose work in its layout, if that leaves fewer Transposes."""
    perm = perm_of(root)
    require(top.scope is root.scope and _can_move(b, top, len(perm)), "{} [can|cannot] work in another layout", top)
    require(
        top.user_count <= MAX_REGION and len(perm) <= len(ascii_uppercase),
        "{} has [few readers and|too many readers or] axes",
        top,
    )
    near = sole_sources(root, top, lambda ref: _can_move(b, ref, len(perm)))
    regions = [_Region(_below_transposes(each) | {top.id: top}, perm) for each in (near, _component(b, top, len(perm)))]
    best = max(regions, key=_Region.saving)
    require(best.saving() > 0, "[fewer Transposes are left|it would not leave fewer Transposes]")
    best.transpose(b)
