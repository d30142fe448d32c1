"""Guards that many simplifications share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

from passlens.engine.analysis.bindings import is_sealed
from passlens.engine.analysis.sensitivity import holds_integers
from passlens.engine.ir import Fn, Scope, post_order
from passlens.engine.rewrite import Ref, Rewriter, require

#: The most nodes that a rule takes in by walking the graph, which keeps a refusal cheap.
MAX_REGION = 64
_NEAR = 6


def require_pure(ref: Ref) -> None:
    require(not ref.has_effect, "{} has [no side effects|side effects]", ref)


def require_outside_primitives(b: Rewriter, root: Ref) -> None:
    if root.scope is b.module.main.as_a(Fn).scope:
        return
    if "primitives" not in b.memo:
        b.memo["primitives"] = {b.module[id].as_a(Fn).scope for id, node in b.module.nodes.items() if is_sealed(node)}
    scope: Scope | None = root.scope
    while scope is not None:
        require(scope not in b.memo["primitives"], "{} is [outside every|inside a] fused function", root)
        scope = scope.parent


def require_same_shape(root: Ref, x: Ref) -> None:
    """Refuse if the other operands of the broadcasting `root` enlarge `x`."""
    same = all(other == x or other.tensor_type.shape == () for other in root.operands) or root.shape == x.shape
    require(same, "the result [has|does not have] the shape of {}", x, found=root.type)


def require_fewer_nodes(b: Rewriter, root: Ref, result: Ref) -> None:
    """Refuse unless putting the staged `result` in the place of `root` removes more nodes than it adds."""
    added = [b.staged[id] for id in post_order(b.staged, [result.id])]
    cost = sum(node.op.computes for node in added)
    kept = {result.id, *(id for node in added for id in node.inputs)}
    gone, saved, waiting = {root.id}, int(root.op.computes), list(root.node.inputs)
    while waiting and saved <= cost:
        id = waiting.pop()
        if id and id not in gone and id not in kept and b.users[id] <= gone:
            gone.add(id)
            saved += b.module.nodes[id].op.computes
            waiting += b.module.nodes[id].inputs
    require(saved > cost, "the graph [gets|would not get] smaller", found=f"{cost} nodes in the place of {saved}")


def near_readers(root: Ref, passes: Callable[[Ref], bool]) -> Iterator[tuple[Ref, Ref]]:
    """The first few steps (source, reader) after `root`, through nodes that only move elements or that it `passes`."""
    waiting = [root]
    for source in islice(waiting, _NEAR):
        for reader in source.users:
            yield source, reader
            if reader.op.rearranges or passes(reader):
                waiting.append(reader)


def require_smooth_readers(root: Ref) -> None:
    """Refuse if a step function follows soon after `root`.

    No step function is near after `root`. The engine lets blended values pass, but a Clip puts those on edges.
    """
    for _, reader in near_readers(root, lambda ref: ref.op.pointwise):
        steps = reader.op.pointwise and (reader.op.discontinuous or holds_integers(reader.type))
        require(not steps, "[no reader of {} magnifies|a reader of {} would magnify] rounding", root, found=reader)


def are_same(a: Ref, b: Ref) -> bool:
    """One value, or equal constants that have yet to be merged."""
    return a == b or (a.is_const and b.is_const and a.tensor == b.tensor)


def sole_sources(root: Ref, top: Ref, admits: Callable[[Ref], object]) -> dict[int, Ref]:
    """`top`, and the admitted nodes above it in its scope that nothing but they and `root` read."""
    found, waiting = {root.id: root, top.id: top}, top.operands
    while waiting and len(found) < MAX_REGION:
        ref = waiting.pop()
        if ref.id not in found and ref.scope is top.scope and admits(ref) and ref.graph.users[ref.id] <= found.keys():
            found[ref.id] = ref
            waiting += ref.operands
    del found[root.id]
    return found
