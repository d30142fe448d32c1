"""Recording the surfaces of a session: the whole of its picture, its minimap, and its charts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from passlens.engine.view.drawing.bands import address
from passlens.engine.view.drawing.painting.breadcrumb import BREADCRUMB, breadcrumb
from passlens.engine.view.drawing.painting.scenes import full_scene, headings, panes_of
from passlens.engine.view.drawing.picture import Picture
from passlens.engine.view.drawing.summaries import groups_of
from passlens.engine.view.events import Action
from passlens.engine.view.panels import minimap
from passlens.engine.view.plots.plot import Plot
from passlens.engine.view.scene import Box, Layer, Rect, Region, Scene, Shape, Text, to_json
from passlens.engine.view.session import Session
from passlens.engine.view.steps.picks import AFTER
from passlens.engine.view.tabs import Focus
from passlens.widgets.report.packing import Shelf

#: Whole graphs are drawn in full while they have no more boxes than this between them, and after that as overviews.
_MOST_BOXES = 12_000
#: The zooms at which a picture is recorded: with full cards and, if it is a whole graph, with brief ones.
_ZOOMS = 1, 0.45
#: What spans the page is recorded at this size, and stretched.
_GRAPH, _CHART = (820, 560), (1000, 116)
_COLUMN = 10  # the pixels of a chart that share one tooltip
_MOST_LANDMARKS = 400
#: So many groups can be opened, and of a repeat only the first. None has more parts than this.
_MOST_LEVELS, _LARGEST_LEVEL = 24, 150
#: A width that no page has.
_ENDLESS = 10_000


class Pictures:
    """Records the graph, the minimap and the charts of each stop."""

    def __init__(self, session: Session, shelf: Shelf) -> None:
        self._session = session
        self._shelf = shelf
        self._boxes_left = _MOST_BOXES
        self._levels: list[str] = []
        session.canvas.resize(*_GRAPH)
        session.minimap.resize(minimap.WIDTH, _GRAPH[1])

    def graph(self) -> tuple[dict[str, Any], list[str]]:
        """The picture on show, and the nodes that can be selected in it."""
        canvas, picture = self._session.canvas, self._session.canvas.picture
        assert picture
        boxes = len(picture.layout.order) * len(picture.sides)
        overlay = self._session.display.mode == "overlay"
        in_full = not picture.layout.is_long or boxes <= self._boxes_left
        if in_full and picture.layout.is_long:
            self._boxes_left -= boxes
        zooms = _ZOOMS if in_full and not picture.is_excerpt else _ZOOMS[:1]
        scenes = [full_scene(picture, overlay, zoom, max_boxes=None if in_full else 0) for zoom in zooms]
        panes = panes_of(picture, overlay)
        first = scenes[0].layers[0]
        twins = _twins(picture)
        zoom, bounds = first.zoom, _bounds(first)
        regions = [
            [
                region._replace(argument=twins.get(region.argument, region.argument))
                for region in layer.regions
                if region.command == "select" or (picture.level and region.argument in self._levels)
            ]
            for layer in scenes[0].layers[: len(panes)]
        ]
        picks = dict.fromkeys(region.argument for each in regions for region in each if region.command == "select")
        enclosed = {pick: box for pick, box in _enclosed(picture) if box in picks}
        canvas.place_camera()
        boxes_changed = map(picture.layout.box, picture.changes() if picture.is_excerpt else ())
        changed = [box for box in boxes_changed if box.meets(canvas.view)]
        recorded = {
            "bounds": to_json(bounds),
            "camera": vars(canvas.camera).copy() if in_full else {"x": 0, "y": bounds.y, "zoom": zoom},
            "changed": to_json(Box.around(changed)) if changed else None,
            "headings": len(panes) > 1 and self._scene(Scene(*_GRAPH, [headings(panes, _GRAPH[0] / 2, 10_000)])),
            "top": first.clip.y,
            "panes": [
                {
                    "levels": [self._shelf.shapes(map(_widened, scene.layers[number].shapes)) for scene in scenes],
                    "regions": self._shelf.shapes(each),
                }
                for number, each in enumerate(regions)
            ],
            "enclosed": enclosed,
            "overview": self._overview(picture) if in_full and picture.layout.is_long and len(panes) == 1 else None,
            "minimap": self._minimap(picture),
        }
        if picture.level:
            strip, is_in_view = breadcrumb(picture.level, _ENDLESS), canvas.view.height >= picture.layout.bounds.height
            recorded |= {
                "breadcrumb": {
                    "shapes": self._shelf.shapes(strip.shapes),
                    "regions": self._shelf.shapes(strip.regions),
                },
                "top": BREADCRUMB,
                "changed": to_json(picture.layout.bounds) if is_in_view else None,
            }
        return recorded, [*picks, *enclosed]

    def levels(self) -> tuple[dict[str, Any], list[str]]:
        """The levels of the Groups view by their addresses, outermost first, and the nodes that can be selected."""
        session = self._session
        assert session.moment
        root = session.moment.after.hierarchy.root
        groups = [root] if root.groups else []
        for group in groups:
            inner = (groups_of(row)[0] for row in group.rows if not isinstance(row, int))
            groups += [each for each in inner if len(each.ids) > 1 and len(each.rows) <= _LARGEST_LEVEL]
            del groups[_MOST_LEVELS:]
        self._levels = [address(group.trail) for group in groups]
        levels, picks = {}, []
        for level in self._levels:
            session.do("open_group", level)
            session.wait()
            levels[level], own = self.graph()
            picks += own
        return levels, picks

    def chart(
        self, make: Callable[[Focus, Box], list[Plot]], focus: Focus, leads_on: Callable[[Action], bool]
    ) -> list[dict[str, Any]]:
        """Each plot apart, with the `span` of its box and of its `area`, so that the page can give it another width."""
        return [
            {
                "span": to_json((plot.box.x, plot.box.right)),
                "area": to_json((plot.area.x, plot.area.right)),
                "shapes": self._shelf.shapes(_without_offer(plot)),
                "regions": self._shelf.shapes(_columns(plot, leads_on)),
            }
            for plot in make(focus, Box(0, 0, *_CHART))
        ]

    def _overview(self, picture: Picture) -> dict[str, Any]:
        """What Fit shows of a long graph, whose boxes would be specks."""
        layer = full_scene(picture, max_boxes=0).layers[0]
        shapes = self._shelf.shapes(layer.shapes)
        regions = self._shelf.shapes(layer.regions)
        return {"bounds": to_json(_bounds(layer)), "shapes": shapes, "regions": regions}

    def _minimap(self, picture: Picture) -> dict[str, Any]:
        """Over a whole graph its window moves. `landmarks` pairs heights in the picture with those on the strip."""
        strip = self._session.minimap
        layout = picture.layout
        side = picture.after
        landmarks: list[tuple[float, float]] = []
        slots = [] if picture.is_excerpt or picture.level else list(layout.order)
        for slot in slots[:: len(slots) // _MOST_LANDMARKS + 1]:
            landmarks += [(layout.top_of(slot), place) for place in strip.ys(side.snapshot, side.ids(slot)[-1:])]
        columns = [sorted(column) for column in zip(*landmarks, strict=True)]  # boxes abreast are in no order
        return {"scene": self._scene(strip.scene()), "landmarks": to_json(columns)}

    def _scene(self, scene: Scene) -> dict[str, Any]:
        shapes = self._shelf.shapes(shape for layer in scene.layers for shape in layer.shapes)
        return {"width": scene.width, "height": scene.height, "shapes": shapes}


def _columns(plot: Plot, leads_on: Callable[[Action], bool]) -> Iterator[Region]:
    """The regions that give a plot its tooltips and clicks, as columns."""
    area = plot.area

    def region_at(x: int) -> Region | None:
        middle = x + _COLUMN / 2
        if plot.probe:
            return plot.probe(plot, middle)
        return next((each for each in reversed(plot.regions) if each.box.holds(middle, area.centre[1])), None)

    for region, (first, *rest) in groupby(range(int(area.x) - _COLUMN // 2, int(area.right), _COLUMN), key=region_at):
        if region and region.tip:
            action = Action("", region.command, region.argument)
            command, argument = (region.command, region.argument) if leads_on(action) else ("", "")
            box = Box(first, 0, _COLUMN * (1 + len(rest)), plot.box.height)
            yield Region(box, command, argument, region.tip.partition("\n")[0])


def _without_offer(plot: Plot) -> list[Shape]:
    """A plot's shapes without its "Click to measure", since a report cannot measure."""
    offers = [region.box for region in plot.regions if region.command == "measure_peaks"]
    return [
        shape._replace(text="Not measured: the model is too large")
        if isinstance(shape, Text) and any(box.holds(shape.x, shape.y) for box in offers)
        else shape
        for shape in plot.shapes
    ]


def _bounds(layer: Layer) -> Box:
    """What a layer shows of its picture."""
    x, y = layer.offset
    zoom = layer.zoom
    return Box(-x / zoom, (layer.clip.y - y) / zoom, layer.clip.width / zoom, layer.clip.height / zoom)


def _enclosed(picture: Picture) -> Iterator[tuple[str, str]]:
    """Each node in a closed box of shape arithmetic, with that box."""
    for side in picture.sides:
        for key, ids in side.graph.folding.members.items():
            yield from ((f"{side.number}:{id}", f"{side.number}:{key}") for id in ids if id != key)


def _widened(shape: Shape) -> Shape:
    """A group's background band, made wide enough for wherever the report's view may be."""
    if isinstance(shape, Rect) and shape.fill == "band" and not shape.radius:
        return shape._replace(box=shape.box._replace(x=-50_000, width=100_000))
    return shape


def _twins(picture: Picture) -> dict[str, str]:
    """For each node that a step leaves alone, its pick on the after side, so that both sides share one page."""
    before, after = picture.sides[0], picture.after
    alone = (slot for slot in before.slots if slot in after.slots and before.key(slot) not in before.marks)
    return {f"{before.number}:{before.key(slot)}": f"{AFTER}:{after.key(slot)}" for slot in alone}
