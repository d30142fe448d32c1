"""The graph view: which picture is on show, and the camera on it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from passlens.engine.view.drawing.layout.history import LayoutHistory
from passlens.engine.view.drawing.layout.stack import Key
from passlens.engine.view.drawing.painting.card import BRIEF, FULL, Look
from passlens.engine.view.drawing.painting.pane import paint, prepare
from passlens.engine.view.drawing.painting.scenes import HEADING, headings, panes_of
from passlens.engine.view.drawing.picture import Picture, diff_picture, whole_picture
from passlens.engine.view.events import Change
from passlens.engine.view.panels import heat
from passlens.engine.view.panels.camera import Camera
from passlens.engine.view.panels.surface import Surface
from passlens.engine.view.scene import Box, Layer, Scene
from passlens.engine.view.steps.picks import AFTER, Pick, Spot

if TYPE_CHECKING:
    from passlens.engine.debug.run import Run
    from passlens.engine.view.session import Session

MODES = {"graph": "Graph", "split": "Split", "overlay": "Overlay", "text": "Text"}
_READABLE = 0.9
_BLOCKS_AHEAD = 2
#: Pixels above the first box, which a group's label must not cover.
_BELOW_TOP, _BELOW_LABEL = 24, 40
_LAYOUT_PER_FRAME = 0.015  # seconds
_PATIENCE = 0.15  # seconds


class Canvas(Surface):
    redrawn_on = Change.CANVAS | Change.SELECTION | Change.HOVER | Change.FINDINGS | Change.SEARCH | Change.PAGE

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.mode, self.heat, self.pinned = "split", "", False
        self.picture: Picture | None = None
        self.camera = Camera()
        self.toggled: frozenset[Key] = frozenset()
        self._expanded: tuple[Pick, ...] = ()
        #: The mode to go back to at the next step, after a visit to a node that its excerpt lacks.
        self._left_mode = ""
        self._zoom_is_users = False
        #: How the camera is still to be placed. That needs the size of the view, so it waits for the next scene.
        self._aim: Callable[[], None] | None = None
        self._to_reveal: Pick | None = None
        self._heat_map = heat.HeatMap()
        self._history = LayoutHistory()

    def reset(self) -> None:
        self.picture, self.camera, self.toggled, self._zoom_is_users = None, Camera(), frozenset(), False

    def on_change(self, change: Change) -> None:
        if Change.MOMENT in change:
            self._expanded = ()
            self.set_mode(self._left_mode or self.mode)

    def set_mode(self, mode: str) -> None:
        self.mode, self._left_mode = mode, ""
        self.session.emit(Change.VIEW)
        self._rebuild()

    def set_heat(self, kind: str) -> None:
        self.heat = kind
        heat.request(self.session, kind)
        self.session.emit(Change.VIEW | Change.CANVAS)

    def toggle_pin(self) -> None:
        self.pinned = not self.pinned
        self.session.emit(Change.VIEW)

    def toggle(self, *keys: Key) -> None:
        """Open or close groups, chips and bodies."""
        self.toggled ^= set(keys)
        self._history.forget()
        self._rebuild(around=keys[0] if len(keys) == 1 else None)

    def tidy(self) -> None:
        """Close the gaps that rewrites have left."""
        self._history.forget()
        self._rebuild(around=0)

    def expand(self, picks: list[Pick]) -> None:
        self._expanded += tuple(picks)
        self._rebuild(around=0)

    def builder(self) -> Callable[[], Picture]:
        """A function that makes the picture as it should be now, on any thread."""
        assert self.session.moment
        run, before, after, diff = self.session.moment
        if diff is None or self.mode == "graph":
            return partial(whole_picture, after, diff, self.toggled, self._history.at(run, after.step))
        return partial(diff_picture, before, after, diff, self.mode == "overlay", self.toggled, self._expanded)

    @property
    def pane(self) -> Box:
        """The first pane, in pixels."""
        is_split = self.picture is not None and len(panes_of(self.picture, self.mode == "overlay")) > 1
        top = HEADING * is_split
        return Box(0, top, self.width / (1 + is_split), max(self.height - top, 1))

    @property
    def view(self) -> Box:
        """What each pane shows, in the picture's coordinates."""
        return self.camera.view(self.pane)

    def nodes_in_view(self) -> list[int]:
        """Those of the after side, from top to bottom; from afar, a sample of them."""
        if self.picture is None:
            return []
        layout, view, side = self.picture.layout, self.view, self.picture.after
        if len(layout.blocks) == 1 and (block := layout.blocks[0]):
            slots = [slot for slot, box in block.boxes.items() if box.meets(view)]
        else:
            first, last = int(layout.position_at(view.y)), int(layout.position_at(view.bottom)) + 1
            slots = list(layout.order[first : last : max((last - first) // 200, 1)])
        return [key for slot in slots if isinstance(key := side.key(slot), int)]

    def place_camera(self) -> None:
        """Make the moves that have been waiting for the size of the view."""
        if aim := self._aim:
            self._aim = None
            aim()

    def draw(self) -> Scene:
        session, picture, camera = self.session, self.picture, self.camera
        if picture is None:
            return Scene(self.width, self.height)
        session.jobs.end_pause()
        session.jobs.give_way()
        self.place_camera()
        done = prepare(picture, self.view, camera.zoom, _LAYOUT_PER_FRAME)
        look = Look(
            session.selection,
            session.hovered,
            session.search.ids,
            session.inspector.page.lit,
            session.inquiry.stopped_nodes,
            self._heat_map.of(session, self.heat),
            self.toggled,
        )
        pane, view, panes = self.pane, self.view, panes_of(picture, self.mode == "overlay")
        layers = [
            Layer(
                pane.moved(number * pane.width, 0),
                *paint(picture, sides, view, camera.zoom, look),
                (number * pane.width - view.x * camera.zoom, pane.y - view.y * camera.zoom),
                camera.zoom,
            )
            for number, sides in enumerate(panes)
        ]
        if len(panes) > 1:
            layers.append(headings(panes, pane.width, self.height))
        return Scene(self.width, self.height, layers, pending=not done)

    def click(self, x: float, y: float, extend: bool = False) -> None:
        region = self.region_at(x, y)
        if region is None and not extend:
            self.session.select([])
        elif region and region.command:
            self.session.do("also_select" if extend and region.command == "select" else region.command, region.argument)

    def drag(self, x: float, y: float, dx: float, dy: float) -> None:
        self.camera.pan(dx, dy)
        self._moved()

    def wheel(self, x: float, y: float, dx: float, dy: float) -> None:
        self.drag(x, y, dx, dy)

    def zoom(self, x: float, y: float, factor: float) -> None:
        if self.picture:
            pane = self.pane
            least = min(self.camera.fitting(self.picture.layout.bounds, pane) * 0.8, BRIEF / 2)
            self.camera.zoom_at(x % pane.width - pane.width / 2, y - pane.centre[1], factor, least)
            self._zoom_is_users = True
            self._moved()

    def zoom_by(self, factor: float) -> None:
        self.zoom(*self.pane.centre, factor)

    def fit(self) -> None:
        if picture := self.picture:
            for number in range(0 if picture.layout.is_long else len(picture.layout.blocks)):
                picture.layout.block(number)
            self.camera.frame(picture.layout.bounds, self.pane, 0, 1)
            self._zoom_is_users = not picture.is_excerpt  # each excerpt is framed anew
            self._moved()

    def zoom_to(self, position: int) -> None:
        """Go close to a position in the picture's order."""
        if picture := self.picture:
            self.camera.zoom = max(self.camera.zoom, _READABLE)
            self.camera.x, self.camera.y = picture.layout.box(picture.layout.order[position]).centre
            self.camera.y += self.view.height / 3
            self._moved()

    def reveal(self, pick: Pick, centre: bool = False) -> None:
        """Bring a node into view. If the excerpt lacks it, show the whole graph until the next step."""
        picture, self._to_reveal = self.picture, pick
        if self.session.jobs.running("picture"):
            return
        if picture and self.mode != "text" and (slots := picture.slots_of([pick])):
            self._to_reveal = None
            self._then(lambda: self._bring(picture.layout.box(min(slots, key=str)), not centre, centre))
        elif self.mode != "graph" and pick.side == AFTER:
            left = self.mode
            self.set_mode("graph")
            self._left_mode = left
        else:
            self._to_reveal = None

    def _rebuild(self, around: Key | None = None) -> None:
        if self.session.moment is None or self.mode == "text":
            return
        self._lay_out_what_changes()
        build, run = self.builder(), self.session.moment.run

        def made(_: object) -> Picture:
            picture = build()
            picture.layout.block(picture.layout.block_of(next(iter(picture.changes()), picture.layout.order[0])))
            return picture

        self.session.jobs.start("picture", "", made, partial(self._show, run, around), patience=_PATIENCE)

    def _lay_out_what_changes(self) -> None:
        """A step of the whole graph starts from the places before it, even unseen, so that going back moves nothing."""
        old, moment = self.picture, self.session.moment
        if self.mode == "graph" and old and len(old.sides) == 1 and moment and moment.diff:
            touched = sorted({*moment.diff.removed, *moment.diff.changed}) * (old.after.snapshot is moment.before)
            slots = filter(None, map(old.after.slot_of, touched))
            for number in sorted(set(map(old.layout.block_of, slots)))[:_BLOCKS_AHEAD]:
                old.layout.block(number, old.layout.block_at(self.camera.y))

    def _show(self, run: Run, around: Key | None, new: Picture) -> None:
        old, self.picture = self.picture, new
        if len(new.sides) == 1:
            self._history.keep(run, new.after.snapshot.step, new.layout.arrangements)
        stays = around is not None or self.pinned or not new.is_excerpt
        held = bool(old and stays and self._aim is None and self._hold_still(old, new, around))
        if not held:
            self._aim = partial(self._frame_changes, new)
        elif around is None and not self.pinned and (changes := new.changes()):
            self._aim = lambda: self._bring(new.layout.box(changes[0]))
        if self._to_reveal:
            self.reveal(self._to_reveal)
        self.session.emit(Change.CANVAS)

    def _hold_still(self, old: Picture, new: Picture, around: Key | None) -> bool:
        """Move the camera with a box that both pictures have, so that it keeps its place on the screen."""
        moment, layout, camera = self.session.moment, old.layout, self.camera
        assert moment
        number = layout.block_at(camera.y)
        near = layout.block(number, number).boxes
        top = float(layout.tops[number])
        marked = {*old.changes(), *new.changes()}  # these may have moved, or stand for another
        slots = sorted(near, key=lambda slot: (slot in marked, abs(near[slot].centre[1] + top - camera.y)))
        for slot in [around] * (around in layout.position) + slots:
            assert slot is not None
            twin = _twin(old, slot, new, self.session)
            if twin is not None:
                was, now = layout.box(slot), new.layout.box(twin)
                camera.x, camera.y = camera.x + now.centre[0] - was.centre[0], camera.y + now.y - was.y
                return True
        return False

    def _frame_changes(self, picture: Picture) -> None:
        layout, camera, pane = picture.layout, self.camera, self.pane
        changes = picture.changes()
        if not picture.is_excerpt:
            camera.zoom = (
                camera.zoom if self._zoom_is_users else min(max(camera.fitting(layout.extent(0), pane), 0.8), 1)
            )
            first = layout.box(changes[0] if changes else layout.order[0])
            camera.x, camera.y = first.centre
            if not changes:
                camera.y = (
                    first.y + self.view.height / 2 - (_BELOW_LABEL if picture.groups else _BELOW_TOP) / camera.zoom
                )
                camera.x = layout.extent(0).centre[0] if layout.extent(0).width < self.view.width else camera.x
            return
        boxes = [layout.box(slot) for slot in changes or layout.order]
        focus, zoom = Box.around(boxes), camera.zoom
        # What a removal leaves behind is in its readers, so the After side would be empty without them.
        wider = Box.around([*boxes, *map(layout.box, picture.readers_of_removed())])
        least = FULL if camera.fitting(focus, pane) > FULL * 0.93 else BRIEF * 1.15
        camera.frame(wider if camera.fitting(wider, pane) >= least else focus, pane, least, _READABLE)
        camera.zoom = zoom if self._zoom_is_users else camera.zoom
        camera.take_in(layout.bounds.grown(14), pane)
        if not any(self.view.holds(*box.centre) for box in boxes):
            camera.x, camera.y = boxes[0].centre

    def _bring(self, box: Box, readable: bool = False, centre: bool = False) -> None:
        """Move only if `box` is not in view already."""
        camera = self.camera
        is_too_far = readable and camera.zoom < (BRIEF if self._zoom_is_users else FULL)
        camera.zoom = _READABLE if is_too_far else camera.zoom
        inner = self.view.grown(-8)
        if centre or is_too_far or not (inner.holds(box.x, box.y) and inner.holds(box.right, box.bottom)):
            camera.x, camera.y = box.centre

    def _then(self, aim: Callable[[], None]) -> None:
        first = self._aim

        def both() -> None:
            if first:
                first()
            aim()

        self._aim = both
        self.session.emit(Change.CANVAS)

    def _moved(self) -> None:
        if self.picture:
            self.camera.keep_near(self.picture.layout.bounds)
        self.session.emit(Change.CANVAS)


def _twin(old: Picture, slot: Key, new: Picture, session: Session) -> Key | None:
    """The slot in `new` of what `old` shows in `slot`."""
    assert session.moment
    side = old.after if slot in old.after.slots else old.sides[0]
    key = side.key(slot)
    id = side.graph.members[key][-1] if key in side.graph.members else key
    if not isinstance(id, int):
        return None
    pick = session.moment.pick(Spot(min(side.snapshot.step, session.length), id))
    return next(iter(new.slots_of([pick] if pick else [])), None)
