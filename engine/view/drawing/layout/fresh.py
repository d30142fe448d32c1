"""Laying out a plan from nothing, with Graphviz."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from passlens.engine.view.drawing.layout.graphviz_process import GRAPHVIZ
from passlens.engine.view.drawing.layout.partition import in_order
from passlens.engine.view.drawing.layout.plan import FRAME_SIDE, FRAME_TOP, NODE_GAP, RANK_GAP, Geometry, Plan
from passlens.engine.view.drawing.layout.routing import Router
from passlens.engine.view.scene import Box, Point

_POINTS_PER_INCH = 72
_FRAME_MARGIN = 26
#: A block that comes out wider is laid out again, with at most so many boxes side by side.
_WIDEST, _ABREAST = 2000, 3


@lru_cache(maxsize=2048)
def lay_out(plan: Plan) -> Geometry:
    focus = [number for number, piece in enumerate(plan.pieces) if piece.in_focus]
    solid = [number for number, piece in enumerate(plan.pieces) if not piece.hangs]
    drawn = GRAPHVIZ.lay_out(_source(plan, _stairs(plan, focus, plan.abreast)))
    if not focus and _numbers(drawn["bb"])[2] > _WIDEST and (stairs := _stairs(plan, solid, _ABREAST)):
        drawn = min(drawn, GRAPHVIZ.lay_out(_source(plan, stairs)), key=lambda each: _numbers(each["bb"])[2])
    objects = {each["name"]: each for each in drawn.get("objects", ())}
    _, _, width, height = _numbers(drawn["bb"])
    centres = [_numbers(objects[str(number)]["pos"]) for number in range(len(plan.pieces))]
    _align_entries(plan, centres)
    ports = [x for (x, _), piece in zip(centres, plan.pieces, strict=True) if piece.port]
    spine = sum(ports) / len(ports) if ports else width / 2

    def point(x: float, y: float) -> Point:
        return x - spine, height - y

    boxes = [
        Box(*point(x - piece.width / 2, y + piece.height / 2), piece.width, piece.height)
        for (x, y), piece in zip(centres, plan.pieces, strict=True)
    ]
    drawn_lines = {int(edge["id"]): edge.get("pos", "").split() for edge in drawn.get("edges", ()) if "id" in edge}
    lines = [[point(*_numbers(pair)) for pair in drawn_lines[number][::3]] for number in range(len(plan.edges))]
    opening: dict[int, int] = {}
    for number in sorted(range(len(boxes)), key=lambda number: boxes[number].centre[1], reverse=True):
        opening.update(dict.fromkeys(plan.pieces[number].frames, number))
    router = Router(boxes, plan.edges, lines, dict.fromkeys(opening.values(), 2 * (FRAME_TOP - FRAME_SIDE)))
    return Geometry.of(plan, router.boxes, router.routes)


def _align_entries(plan: Plan, centres: list[list[float]]) -> None:
    """Put a port straight above a reader in the first rank, unless it would pass another port on the way."""
    entries = [number for number, piece in enumerate(plan.pieces) if piece.port == "source"]
    first_rank = max((y for number, (_, y) in enumerate(centres) if number not in entries), default=0)
    for port, reader in reversed(plan.edges):
        if port in entries and centres[reader][1] > first_rank - 1 and not plan.pieces[reader].hangs:
            low, high = sorted((centres[port][0], centres[reader][0]))
            if not any(low - NODE_GAP < centres[other][0] < high + NODE_GAP for other in entries if other != port):
                centres[port][0] = centres[reader][0]


def _stairs(plan: Plan, boxes: Sequence[int], abreast: int) -> list[tuple[int, int]]:
    """Invisible edges that keep only a few of `boxes` side by side. None unless the plan is in the order of flow."""
    flows = all(tail < head or plan.pieces[tail].hangs for tail, head in plan.edges)
    return list(zip(boxes, boxes[abreast:], strict=False)) if flows and abreast else []


def nest(parts: dict[tuple[Any, ...], Any]) -> None:
    """Put each finished subgraph into the one whose path is its own less the last step."""
    for path in sorted(parts, key=len, reverse=True)[:-1]:
        parts[path[:-1]].subgraph(parts[path])


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _source(plan: Plan, unseen: Sequence[tuple[int, int]] = ()) -> str:
    import graphviz

    spacing = {"ranksep": _inches(RANK_GAP), "nodesep": _inches(NODE_GAP), "splines": "polyline"}
    # Without labels Graphviz loads no fonts, and no text of a model reaches it.
    graph = graphviz.Digraph(
        graph_attr=spacing, node_attr={"shape": "box", "fixedsize": "true", "label": ""}, edge_attr={"dir": "none"}
    )
    parts: dict[tuple[int, ...], Any] = {(): graph}
    ranks = {rank: graphviz.Digraph(graph_attr={"rank": rank}) for rank in ("source", "sink")}
    for number, piece in enumerate(plan.pieces):
        for depth, frame in enumerate(piece.frames, 1):
            if piece.frames[:depth] not in parts:
                parts[piece.frames[:depth]] = graphviz.Digraph(
                    f"cluster{frame}", graph_attr={"margin": str(_FRAME_MARGIN)}
                )
        part = ranks[piece.port] if piece.port else parts[piece.frames]
        part.node(str(number), width=_inches(piece.width), height=_inches(piece.height))
    nest(parts)
    for kind, ports in ranks.items():
        # Every block has its ports in one order, so that edges do not cross on their way to the next.
        for left, right in pairwise(number for number, piece in enumerate(plan.pieces) if piece.port == kind):
            ports.edge(str(left), str(right), style="invis")
        if ports.body:
            graph.subgraph(ports)
    for number, (edge, weight) in enumerate(zip(plan.edges, _weights(plan), strict=True)):
        graph.edge(*map(str, edge), id=str(number), weight=str(weight))
    if len(parts) > 1:
        graph.attr(newrank=str(bool(unseen)).lower())  # else each frame is ranked by itself
        unseen = [*unseen, *_ties(plan)]
    for tail, head in unseen:
        graph.edge(str(tail), str(head), style="invis", weight="0")
    return str(graph.source)


def _ties(plan: Plan) -> Iterator[tuple[int, int]]:
    """Invisible edges that keep the ports at the top and the bottom, which Graphviz does not do beside frames."""
    ports = {piece.port: number for number, piece in enumerate(plan.pieces)}
    inner = {number for number, piece in enumerate(plan.pieces) if not piece.port}
    if "source" in ports:
        yield from ((ports["source"], first) for first in sorted(inner - {head for _, head in plan.edges}))
    if "sink" in ports:
        yield from ((last, ports["sink"]) for last in sorted(inner - {tail for tail, _ in plan.edges}))


def _weights(plan: Plan) -> Iterator[int]:
    """Heavy edges are kept short and straight: those of the spine, and those in focus."""
    pieces, sources = plan.pieces, dict[int, list[int]]()
    for tail, head in plan.edges:
        sources.setdefault(head, []).append(tail)
    # The spine is the longest way into each box. What comes through a port has come further than any.
    lengths: dict[int, int] = {}
    for number in in_order(range(len(pieces)), lambda number: sources.get(number, ())):
        own = len(pieces) if pieces[number].port else not pieces[number].hangs
        lengths[number] = own + max((lengths.get(each, 0) for each in sources.get(number, ())), default=0)
    spine = {(max(tails, key=lambda tail: (lengths[tail], tail)), head) for head, tails in sources.items()}
    for tail, head in plan.edges:
        is_aside = pieces[head].hangs and not pieces[head].port
        weight = 6 if (tail, head) in spine and not is_aside else 1
        yield weight + 12 if pieces[tail].in_focus and pieces[head].in_focus else weight


def _inches(points: float) -> str:
    return f"{points / _POINTS_PER_INCH:.4f}"
