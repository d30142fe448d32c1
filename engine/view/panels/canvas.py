"""The graph view: which picture is on show, and the camera on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from passlens.engine.view.drawing.fitting import fitted
from passlens.engine.view.drawing.history import OutlineHistory
from passlens.engine.view.drawing.layout.partition import Key
from passlens.engine.view.drawing.level import level_of, level_picture
from passlens.engine.view.drawing.painting.breadcrumb import BREADCRUMB, breadcrumb
from passlens.engine.view.drawing.painting.card import BRIEF, FULL, Look
from passlens.engine.view.drawing.painting.pane import paint, prepare
from passlens.engine.view.drawing.painting.scenes import HEADING, headings, panes_of
from passlens.engine.view.drawing.painting.signs import heat_legend
from passlens.engine.view.drawing.picture import Picture, diff_picture, whole_picture
from passlens.engine.view.events import Change
from passlens.engine.view.jobs import Jobs, Task
from passlens.engine.view.models.display import Display
from passlens.engine.view.models.playhead import Playhead
from passlens.engine.view.models.selection import Selection
from passlens.engine.view.panels import framing
from passlens.engine.view.panels.camera import Camera
from passlens.engine.view.panels.surface import Do, Surface
from passlens.engine.view.scene import Box, Layer, Scene
from passlens.engine.view.steps.picks import AFTER, Pick, Spot
from passlens.engine.view.steps.timeline import Moment

if TYPE_CHECKING:
    from passlens.engine.debug.run import Run

_serials = count(1)
_BLOCKS_AHEAD = 2
_LAYOUT_PER_FRAME = 0.015  # seconds
_PATIENCE = 0.15  # seconds


class Canvas(Surface):
    """The surface that shows the graph."""

    redrawn_on = Change.CANVAS | Change.SELECTION | Change.HOVER | Change.FINDINGS | Change.SEARCH | Change.PAGE

    def __init__(
        self, jobs: Jobs, playhead: Playhead, selection: Selection, display: Display, look: Callable[[], Look], do: Do
    ) -> None:
        super().__init__(selection)
        self._jobs = jobs
        self._playhead = playhead
        self._display = display
        self._look = look
        self._do = do
        #: It tells this view's jobs from those of the others.
        self._serial = next(_serials)
        self.picture: Picture | None = None
        #: The whole graph and the excerpts have a camera each, since a zoom that suits one does not suit the other.
        self.camera, self._other_camera = Camera(), Camera()
        self.toggled: frozenset[Key] = frozenset()
        #: The group that the Groups view opens, and the picture and the camera that it took the place of.
        self.trail: tuple[str, ...] = ()
        self._covered: tuple[Picture | None, Camera] = None, Camera()
        self._expanded: tuple[Pick, ...] = ()
        #: How the camera is still to be placed. That needs the size of the view, so it waits for the next scene.
        self._aim: Callable[[], None] | None = None
        self._to_reveal: Pick | None = None
        #: An excerpt stands as it was framed, so it is framed again if the view changes its size.
        self._is_framed = False
        self._history = OutlineHistory()
        #: The run of the picture, and where the camera was when each other run was left, for undo and redo.
        self._run: Run | None = None
        self._bookmarks = WeakKeyDictionary["Run", framing.Bookmark | None]()
        playhead.changed.connect(self._on_change)
        selection.revealed.connect(self.reveal)
        display.mode_changed.connect(self._rebuild)
        self._rebuild()

    def reset(self) -> None:
        self.picture = self._run = None
        self.toggled = frozenset()
        self.trail = ()
        self._covered = None, Camera()
        self.camera, self._other_camera = Camera(), Camera()
        self._history.forget()

    def resize(self, width: float, height: float) -> None:
        was = self.width, self.height
        super().resize(width, height)
        if self._is_framed and not self._display.pinned and was != (self.width, self.height):
            self._rebuild()

    def close(self) -> None:
        self._playhead.changed.disconnect(self._on_change)
        self._selection.revealed.disconnect(self.reveal)
        self._display.mode_changed.disconnect(self._rebuild)
        self._jobs.drop(Task.PICTURE, of=self._serial)

    def _on_change(self, change: Change) -> None:
        if Change.MOMENT in change:
            self._expanded = ()
            self._rebuild()

    def toggle(self, *keys: Key) -> None:
        """Open or close chips and bodies."""
        self.toggled ^= set(keys)
        self._history.forget()
        self._rebuild(around=keys[0] if len(keys) == 1 else None)

    def open_group(self, trail: Sequence[str]) -> None:
        """Have the Groups view show this group."""
        self.trail = tuple(trail)
        if self._display.mode == "groups":
            self._rebuild()

    def tidy(self) -> None:
        """Close the gaps that rewrites have left."""
        self._history.forget()
        self._rebuild(around=0)

    def expand(self, picks: list[Pick]) -> None:
        self._expanded += tuple(picks)
        self._rebuild(around=0)

    def builder(self) -> Callable[[], Picture]:
        """A function that makes the picture as it should be now, on any thread."""
        assert self._playhead.moment
        run, before, after, diff = self._playhead.moment
        if self._display.mode == "groups":
            return partial(level_picture, self._playhead.moment, self.trail, self.toggled)
        if diff is None or self._display.mode == "graph":
            outline = self._history.outline_for(run, after, self.toggled)
            return partial(whole_picture, after, diff, self.toggled, outline)
        overlay = self._display.mode == "overlay"
        build = partial(diff_picture, before, after, diff, overlay, self.toggled, self._expanded)
        if self._expanded and self.picture and self.picture.trim:
            return partial(build, self.picture.trim)
        return partial(fitted, build, self.camera.room(self._pane_of(1 if overlay else 2)))

    @property
    def pane(self) -> Box:
        """The first pane, in pixels."""
        return self._pane_of(len(panes_of(self.picture, self._display.mode == "overlay")) if self.picture else 1)

    def _pane_of(self, count: int) -> Box:
        top = BREADCRUMB if self.picture and self.picture.level else (HEADING if count > 1 else 0)
        return Box(0, top, self.width / count, max(self.height - top, 1))

    @property
    def view(self) -> Box:
        """What each pane shows, in the picture's coordinates."""
        return self.camera.view(self.pane)

    def nodes_in_view(self) -> list[int]:
        """The visible nodes of the after side, from top to bottom. When zoomed far out, a sample of them."""
        if self.picture is None:
            return []
        layout = self.picture.layout
        view = self.view
        side = self.picture.after
        if len(layout.blocks) == 1 and (block := layout.blocks[0]):
            slots = [slot for slot, box in block.boxes.items() if box.meets(view)]
        else:
            first, last = int(layout.position_at(view.y)), int(layout.position_at(view.bottom)) + 1
            slots = [next(layout.order.between(at), 0) for at in range(first, last, max((last - first) // 200, 1))]
        return [id for slot in slots for id in side.ids(slot)[-1:]]

    def place_camera(self) -> None:
        """Make the moves that have been waiting for the size of the view."""
        if aim := self._aim:
            self._aim = None
            aim()

    def draw(self) -> Scene:
        picture, camera = self.picture, self.camera
        if picture is None:
            return Scene(self.width, self.height)
        self._jobs.end_pause()
        self._jobs.give_way()
        self.place_camera()
        done = prepare(picture, self.view, camera.zoom, _LAYOUT_PER_FRAME)
        look = self._look()._replace(dominators=self._display.shows_dominators)
        pane = self.pane
        view = self.view
        panes = panes_of(picture, self._display.mode == "overlay")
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
        if look.legend:
            layers.append(heat_legend(*look.legend, self.width, self.height))
        if picture.level:
            layers.append(breadcrumb(picture.level, self.width))
        return Scene(self.width, self.height, layers, pending=not done)

    def click(self, x: float, y: float, extend: bool = False) -> None:
        region = self.region_at(x, y)
        if region is None and not extend:
            self._do("deselect", "")
        elif region and region.command:
            self._do("also_select" if extend and region.command == "select" else region.command, region.argument)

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
            self._moved()

    def zoom_by(self, factor: float) -> None:
        self.zoom(*self.pane.centre, factor)

    def fit(self) -> None:
        if picture := self.picture:
            if not picture.layout.is_long:
                picture.layout.complete()
            self.camera.is_users = False
            self.camera.frame(picture.layout.bounds, self.pane, 0, 1)
            self.camera.is_users = not picture.is_excerpt  # each excerpt is framed anew
            self._moved()

    def zoom_to(self, position: int) -> None:
        """Go close to a position in the picture's order."""
        if (picture := self.picture) and (slot := next(picture.layout.order.between(position), None)):
            self.camera.zoom = max(self.camera.zoom, framing.READABLE)
            self.camera.x, self.camera.y = picture.layout.box(slot).centre
            self.camera.y += self.view.height / 3
            self._moved()

    def reveal(self, pick: Pick, centre: bool = False) -> None:
        """Bring a node into view. If the excerpt lacks it, show the whole graph until the next step."""
        picture = self.picture
        self._to_reveal = pick
        if self._jobs.running(Task.PICTURE, of=self._serial):
            return
        level = level_of(picture.after.snapshot, pick.id) if picture and picture.level and pick.side == AFTER else None
        if picture and level and level is not picture.level and self._display.mode == "groups":
            self.open_group(level.trail)
        elif picture and self._display.mode != "text" and (slots := picture.slots_of([pick])):
            self._to_reveal = None
            self._then(lambda: self._go_to(picture.layout.box(min(slots, key=str)), centre))
        elif self._display.mode not in ("graph", "groups") and pick.side == AFTER:
            self._do("visit_graph", "")
        else:
            self._to_reveal = None

    def _rebuild(self, around: Key | None = None) -> None:
        if self._playhead.moment is None or self._display.mode == "text":
            return
        self._lay_out_what_changes()
        build, run = self.builder(), self._playhead.moment.run

        def made(_: object) -> Picture:
            picture = build()
            picture.layout.box(picture.opening)
            return picture

        show = partial(self._show, run, around)
        self._jobs.start(Task.PICTURE, "", made, show, patience=_PATIENCE, of=self._serial)

    def _lay_out_what_changes(self) -> None:
        """Lay out the blocks that this step changes in the old picture, so that going back moves nothing."""
        old, moment = self.picture, self._playhead.moment
        if self._display.mode == "graph" and old and len(old.sides) == 1 and not old.level and moment and moment.diff:
            touched = (
                sorted({*moment.diff.removed, *moment.diff.changed}) if old.after.snapshot is moment.before else []
            )
            slots = filter(None, map(old.after.slot_of, touched))
            for number in sorted(set(map(old.layout.order.block_of, slots)))[:_BLOCKS_AHEAD]:
                old.layout.block(number, old.layout.block_at(self.camera.y))

    def _show(self, run: Run, around: Key | None, new: Picture) -> None:
        old, self.picture = self.picture, new
        if new.level:
            self._show_level(old, new)
        else:
            if old and old.level:
                old, self.camera = self._covered
                self._covered = (None, Camera())
                self._aim = None
            self._show_graph(run, around, old, new)
        if self._to_reveal:
            self.reveal(self._to_reveal)
        self.changed.emit(Change.CANVAS)

    def _show_level(self, old: Picture | None, new: Picture) -> None:
        """A level is framed, unless the user has moved the camera on the same one."""
        if not (old and old.level):
            self._covered = None if self._aim else old, self.camera
        if self._is_framed or not (old and old.level and new.level and old.level.trail == new.level.trail):
            self.camera = Camera()
            self._is_framed = True
            self._aim = lambda: framing.frame_level(self.camera, self.pane, new)

    def _show_graph(self, run: Run, around: Key | None, old: Picture | None, new: Picture) -> None:
        left, self._run = self._run, run
        if old and not old.is_excerpt and not self._aim and left is not None and left is not run:
            self._bookmarks[left] = framing.Bookmark.of(self.camera, old)
        if len(new.sides) == 1:
            self._history.keep(run, new)
        stays = around is not None or self._display.pinned or not new.is_excerpt
        if old and old.is_excerpt != new.is_excerpt and not self._swap_cameras():
            stays = False
        bookmark = self._bookmarks.pop(run, None)
        if bookmark and not self._display.pinned and (camera := bookmark.camera_on(new)):
            self.camera, self._aim, self._is_framed = camera, None, False
            return
        twin = partial(_twin, self._playhead.moment, old, new) if old and stays and self._aim is None else None
        held = old and twin and framing.hold_still(self.camera, old, new, twin, around)
        self._is_framed = new.is_excerpt and not held
        if held and old and old.is_excerpt and not new.is_excerpt and not self.camera.is_users:
            self.camera.zoom = max(self.camera.zoom, FULL)  # a wide change may have been framed from afar
        if not held:
            frame = framing.frame_excerpt if new.is_excerpt else framing.frame_whole
            self._aim = lambda: frame(self.camera, self.pane, new)
        elif around is None and not self._display.pinned:
            self._aim = lambda: framing.reach_change(self.camera, self.pane, new)

    def _swap_cameras(self) -> bool:
        """Switch between the cameras of the excerpt and of the whole graph.

        The new one goes on from where the old one was, unless the user has zoomed either. Returns whether it does.
        """
        old, waiting = self.camera, self._other_camera
        self.camera, self._other_camera = waiting if waiting.is_users else replace(old, is_users=False), old
        return not old.is_users and not waiting.is_users

    def _go_to(self, box: Box, centre: bool) -> None:
        """Unless it is just to `centre` the box, come close enough to read it."""
        camera = self.camera
        is_chosen = camera.is_users or (self.picture and self.picture.is_excerpt)
        if not centre and camera.zoom < (BRIEF if is_chosen else FULL):
            camera.zoom = framing.READABLE
            centre = True
        if centre:
            camera.x, camera.y = box.centre
        camera.bring(box.grown(8), self.pane)

    def _then(self, aim: Callable[[], None]) -> None:
        first = self._aim

        def both() -> None:
            if first:
                first()
            aim()

        self._aim = both
        self._is_framed = False
        self.changed.emit(Change.CANVAS)

    def _moved(self) -> None:
        self._is_framed = False
        if self.picture:
            self.camera.keep_near(self.picture.layout.bounds)
        self.changed.emit(Change.CANVAS)


def _twin(moment: Moment | None, old: Picture, new: Picture, slot: Key) -> Key | None:
    """The slot in `new` of what `old` shows in `slot`."""
    assert moment
    side = old.after if slot in old.after.slots else old.sides[0]
    if not (ids := side.ids(slot)):
        return None
    pick = moment.pick(Spot(min(side.snapshot.step, len(moment.run)), ids[-1]))
    return next(iter(new.slots_of([pick] if pick else [])), None)
