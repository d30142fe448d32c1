"""Laying out one block of boxes. A plan holds sizes and wiring alone, so that like blocks share one layout."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from passlens.engine.view.drawing.layout.graphviz_process import GRAPHVIZ
from passlens.engine.view.drawing.layout.routing import Router
from passlens.engine.view.scene import Box, Point

_POINTS_PER_INCH = 72
RANK_GAP, NODE_GAP, FRAME_MARGIN = 22, 28, 26
_FRAME_PADDING, _FRAME_TITLE = 16, 10
#: A block that comes out wider is laid out again, with at most so many boxes side by side.
_WIDEST, _ABREAST = 2000, 3


class Slot(NamedTuple):
    width: float
    height: float
    #: The frames around it, outermost first.
    frames: tuple[int, ...] = ()
    #: "source" or "sink" for a port, where an edge crosses the top or the bottom of the block.
    rank: str = ""
    #: A stub or a port, which goes wherever its edge takes it.
    hangs: bool = False


class Plan(NamedTuple):
    slots: tuple[Slot, ...]
    edges: tuple[tuple[int, int], ...]


class Geometry(NamedTuple):
    """The top is at y = 0 and the spine, which the ports lie around, at x = 0."""

    bounds: Box
    boxes: list[Box]
    #: For each edge, cubic Bézier points from its tail to its head.
    routes: list[list[Point]]
    frames: dict[int, Box]


@lru_cache(maxsize=2048)
def lay_out(plan: Plan) -> Geometry:
    drawn = GRAPHVIZ.lay_out(_source(plan))
    if _numbers(drawn["bb"])[2] > _WIDEST and (stairs := _stairs(plan)):
        drawn = min(drawn, GRAPHVIZ.lay_out(_source(plan, stairs)), key=lambda each: _numbers(each["bb"])[2])
    objects = {each["name"]: each for each in drawn.get("objects", ())}
    _, _, width, height = _numbers(drawn["bb"])
    centres = [_numbers(objects[str(number)]["pos"]) for number in range(len(plan.slots))]
    ports = [x for (x, _), slot in zip(centres, plan.slots, strict=True) if slot.rank]
    spine = sum(ports) / len(ports) if ports else width / 2

    def point(x: float, y: float) -> Point:
        return x - spine, height - y

    boxes = [
        Box(*point(x - slot.width / 2, y + slot.height / 2), slot.width, slot.height)
        for (x, y), slot in zip(centres, plan.slots, strict=True)
    ]
    drawn_lines = {int(edge["id"]): edge.get("pos", "").split() for edge in drawn.get("edges", ()) if "id" in edge}
    lines = [[point(*_numbers(pair)) for pair in drawn_lines[number][::3]] for number in range(len(plan.edges))]
    opening: dict[int, int] = {}
    for number in sorted(range(len(boxes)), key=lambda number: boxes[number].centre[1], reverse=True):
        opening.update(dict.fromkeys(plan.slots[number].frames, number))
    return routed(plan, Router(boxes, plan.edges, lines, dict.fromkeys(opening.values(), _FRAME_TITLE)))


def routed(plan: Plan, router: Router) -> Geometry:
    frames = _frames(plan, router.boxes)
    passed = [Box(x, y, 0, 0) for route in router.routes for x, y in route]
    bounds = Box.around([Box(0, 0, 0, 0), *router.boxes, *frames.values(), *passed])
    return Geometry(bounds, router.boxes, router.routes, frames)


def _stairs(plan: Plan) -> list[tuple[int, int]]:
    """Unseen edges that leave only a few boxes abreast. There are none if the boxes are not in the order of flow."""
    boxes = [number for number, slot in enumerate(plan.slots) if not slot.hangs]
    in_order = all(tail < head or plan.slots[tail].hangs for tail, head in plan.edges)
    return list(zip(boxes, boxes[_ABREAST:], strict=False)) * in_order


def _frames(plan: Plan, boxes: list[Box]) -> dict[int, Box]:
    """Each frame around its boxes and its inner frames, the outermost first."""
    inside: dict[tuple[int, ...], list[Box]] = {}
    for slot, box in zip(plan.slots, boxes, strict=True):
        inside.setdefault(slot.frames, []).append(box)
    frames: dict[int, Box] = {}
    for depth in range(max(map(len, inside)), 0, -1):
        for path in [path for path in inside if len(path) == depth]:
            x, y, width, height = Box.around(inside[path]).grown(_FRAME_PADDING)
            frames[path[-1]] = Box(x, y - _FRAME_TITLE, width, height + _FRAME_TITLE - 8)
            inside.setdefault(path[:-1], []).append(frames[path[-1]])
    return dict(reversed(frames.items()))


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
    for number, slot in enumerate(plan.slots):
        for depth, frame in enumerate(slot.frames, 1):
            if slot.frames[:depth] not in parts:
                parts[slot.frames[:depth]] = graphviz.Digraph(
                    f"cluster{frame}", graph_attr={"margin": str(FRAME_MARGIN)}
                )
        part = ranks[slot.rank] if slot.rank else parts[slot.frames]
        part.node(str(number), width=_inches(slot.width), height=_inches(slot.height))
    nest(parts)
    for ports in ranks.values():
        if ports.body:
            graph.subgraph(ports)
    for number, (tail, head) in enumerate(plan.edges):
        # Boxes that follow each other in the order are the spine of the graph, and are kept in line.
        graph.edge(str(tail), str(head), id=str(number), weight="6" if head - tail == 1 else "1")
    if unseen:
        graph.attr(newrank="true")  # else each frame is ranked by itself
    for tail, head in unseen:
        graph.edge(str(tail), str(head), style="invis", weight="0")
    return str(graph.source)


def _inches(points: float) -> str:
    return f"{points / _POINTS_PER_INCH:.4f}"
