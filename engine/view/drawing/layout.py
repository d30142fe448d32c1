"""Laying out one block of boxes. A plan holds sizes and wiring alone, so that like blocks share one layout."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from passlens.engine.view.drawing.graphviz_process import GRAPHVIZ
from passlens.engine.view.scene import Box, Point

_POINTS_PER_INCH = 72
RANK_GAP, NODE_GAP, FRAME_MARGIN = 24, 28, 22


class Slot(NamedTuple):
    width: float
    height: float
    #: The frames around it, outermost first.
    frames: tuple[int, ...] = ()
    #: "source" or "sink" for a port, where an edge crosses the top or the bottom of the block.
    rank: str = ""


class Plan(NamedTuple):
    slots: tuple[Slot, ...]
    edges: tuple[tuple[int, int], ...]


class Layout(NamedTuple):
    """The top is at y = 0 and the spine, which the ports lie around, at x = 0."""

    bounds: Box
    boxes: list[Box]
    #: For each edge, cubic Bézier points from its tail to its head.
    routes: list[list[Point]]
    frames: dict[int, Box]


@lru_cache(maxsize=2048)
def lay_out(plan: Plan) -> Layout:
    drawn = GRAPHVIZ.lay_out(_source(plan))
    objects = {each["name"]: each for each in drawn.get("objects", ())}
    _, _, width, height = _numbers(drawn["bb"])
    centres = [_numbers(objects[str(number)]["pos"]) for number in range(len(plan.slots))]
    ports = [x for (x, _), slot in zip(centres, plan.slots, strict=True) if slot.rank]
    spine = sum(ports) / len(ports) if ports else width / 2

    def point(x: float, y: float) -> Point:
        return x - spine, height - y

    def frame(left: float, bottom: float, right: float, top: float) -> Box:
        return Box(*point(left, top), right - left, top - bottom)

    boxes = [
        Box(*point(x - slot.width / 2, y + slot.height / 2), slot.width, slot.height)
        for (x, y), slot in zip(centres, plan.slots, strict=True)
    ]
    splines = {int(edge["id"]): edge.get("pos", "") for edge in drawn.get("edges", ())}
    routes = [
        [point(*_numbers(pair)) for pair in splines[number].split()] or _direct(boxes[tail], boxes[head])
        for number, (tail, head) in enumerate(plan.edges)
    ]
    clusters = {int(name[7:]): each for name, each in objects.items() if name.startswith("cluster") and "bb" in each}
    frames = {number: frame(*_numbers(cluster["bb"])) for number, cluster in clusters.items()}
    return Layout(Box(-spine, 0, width, height), boxes, routes, frames)


def curve(start: Point, end: Point) -> list[Point]:
    """An S that leaves and arrives vertically."""
    middle = (start[1] + end[1]) / 2
    return [start, (start[0], middle), (end[0], middle), end]


def nest(parts: dict[tuple[Any, ...], Any]) -> None:
    """Put each finished subgraph into the one whose path is its own less the last step."""
    for path in sorted(parts, key=len, reverse=True)[:-1]:
        parts[path[:-1]].subgraph(parts[path])


def _direct(tail: Box, head: Box) -> list[Point]:
    """Graphviz gives no route where it finds no room for one."""
    return curve((tail.centre[0], tail.bottom), (head.centre[0], head.y))


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _source(plan: Plan) -> str:
    import graphviz

    spacing = {"ranksep": _inches(RANK_GAP), "nodesep": _inches(NODE_GAP), "newrank": "true"}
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
        graph.edge(f"{tail}:s", f"{head}:n", id=str(number))
    return str(graph.source)


def _inches(points: float) -> str:
    return f"{points / _POINTS_PER_INCH:.4f}"
