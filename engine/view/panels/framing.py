"""Where the camera goes when a picture is shown."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from statistics import median_low
from typing import NamedTuple

from passlens.engine.view.drawing.layout.partition import Key
from passlens.engine.view.drawing.painting.card import BRIEF_IN_EXCERPT, FULL, FULL_IN_EXCERPT
from passlens.engine.view.drawing.picture import Picture
from passlens.engine.view.panels.camera import Camera
from passlens.engine.view.scene import Box

READABLE = 0.9
#: Pixels above the first box, which a group's label must not cover.
_BELOW_TOP, _BELOW_LABEL = 24, 40


class Bookmark(NamedTuple):
    """Where a camera was on a whole graph. It goes by a box, since another layout of the graph may be less complete."""

    steps: list[int]
    slot: Key
    #: With its position measured from that box.
    camera: Camera

    @classmethod
    def of(cls, camera: Camera, picture: Picture) -> Bookmark | None:
        layout = picture.layout
        number = layout.block_at(camera.y)
        boxes = {slot: layout.box(slot) for slot in layout.block(number, number).boxes if slot in layout.order}
        if not boxes:
            return None
        slot = min(boxes, key=lambda slot: abs(boxes[slot].y - camera.y))
        return cls(_steps(picture), slot, replace(camera, x=camera.x - boxes[slot].x, y=camera.y - boxes[slot].y))

    def camera_on(self, picture: Picture) -> Camera | None:
        """None for a picture of anything else."""
        if picture.is_excerpt or _steps(picture) != self.steps or self.slot not in picture.layout.order:
            return None
        box = picture.layout.box(self.slot)
        return replace(self.camera, x=self.camera.x + box.x, y=self.camera.y + box.y)


def _steps(picture: Picture) -> list[int]:
    return [side.snapshot.step for side in picture.sides]


def frame_excerpt(camera: Camera, pane: Box, picture: Picture) -> None:
    """Aim the camera at the whole change, with as much of its context as there is room for."""
    layout, focus = picture.layout, picture.focus
    fitting = camera.fitting(focus, pane)
    with_readers = Box.around([focus, *map(layout.box, picture.after.scars)])
    if camera.fitting(with_readers, pane) >= (FULL_IN_EXCERPT if fitting >= FULL_IN_EXCERPT else fitting * 0.85):
        focus = with_readers
    across = camera.room(pane).width / layout.bounds.width
    camera.frame(focus, pane, BRIEF_IN_EXCERPT, min(across, READABLE) if across >= FULL else READABLE)
    camera.take_in(layout.bounds.grown(8), focus, pane)
    boxes = [layout.box(slot) for slot in picture.changes()]
    if boxes and not any(camera.view(pane).holds(*box.centre) for box in boxes):
        camera.x, camera.y = boxes[0].centre


def frame_whole(camera: Camera, pane: Box, picture: Picture) -> None:
    """Aim the camera at the first change, or else at the top of the graph."""
    layout, changes = picture.layout, picture.changes()
    first = layout.box(picture.opening)
    if not camera.is_users:
        camera.zoom = min(max(camera.fitting(layout.extent(0), pane), 0.8), 1)
    camera.x, camera.y = first.centre
    if not changes:
        view = camera.view(pane)
        camera.y = (
            float(layout.tops[0]) + view.height / 2 - (_BELOW_LABEL if picture.groups else _BELOW_TOP) / camera.zoom
        )
        seen = [box for box in layout.block(0).boxes.values() if box.y < view.height] or [first]
        around = Box.around(seen)
        camera.x = around.centre[0] if around.width < view.width else median_low(box.centre[0] for box in seen)
    if camera.is_users:
        camera.take_in(layout.bounds, first, pane)


def frame_level(camera: Camera, pane: Box, picture: Picture) -> None:
    """All of it if it can then be read, and otherwise its top."""
    layout = picture.layout
    if not layout.is_long:
        layout.complete()
    bounds = layout.bounds.grown(4)
    fitting = camera.fitting(bounds, pane)
    if fitting >= FULL_IN_EXCERPT:
        camera.frame(bounds, pane, 0, 1)
    else:
        frame_whole(camera, pane, picture)


def reach_change(camera: Camera, pane: Box, picture: Picture) -> None:
    """Bring the change into view: all of it that lies together, if that fits, or else its first box."""
    layout, changes = picture.layout, picture.changes()
    if changes:
        number = layout.order.block_of(picture.opening)
        boxes = [layout.box(slot) for slot in changes if 0 <= layout.order.block_of(slot) - number <= 1]
        whole = Box.around(boxes)
        camera.bring(whole if camera.fitting(whole, pane) >= camera.zoom else layout.box(picture.opening), pane)


def hold_still(
    camera: Camera, old: Picture, new: Picture, twin: Callable[[Key], Key | None], around: Key | None
) -> bool:
    """Move the camera so that what both pictures have keeps its place on the screen, and `around` above all."""
    layout = old.layout
    number = layout.block_at(camera.y)
    if around is None and new.layout.order.cuts is layout.order.cuts:  # the same blocks, whose boxes stay in place
        new.layout.block(number, number)
        camera.y += float(new.layout.tops[number] - layout.tops[number])
        return True
    near = layout.block(number, number).boxes
    top = float(layout.tops[number])
    marked = {*old.changes(), *new.changes()}  # these may stand for another
    slots = sorted(near, key=lambda slot: (slot in marked, abs(near[slot].centre[1] + top - camera.y)))
    for slot in [around, *slots] if around and around in layout.order else slots:
        if (other := twin(slot)) is not None:
            was, now = layout.box(slot), new.layout.box(other)
            camera.x, camera.y = camera.x + now.centre[0] - was.centre[0], camera.y + now.y - was.y
            return True
    return False
