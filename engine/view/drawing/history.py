"""The whole graph from step to step. A step amends the last one's boxes, and going back finds them as they were."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.debug.run import Run
from passlens.engine.view.drawing.box_graph import Folding, find_chips
from passlens.engine.view.drawing.layout.amended import Amended
from passlens.engine.view.drawing.layout.partition import LARGEST_BLOCK, Key, in_order
from passlens.engine.view.drawing.picture import Outline, Picture
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.wiring import Wiring

_KEPT_STEPS = 500
#: Past so many rewrites, or so many touched nodes, a fresh layout reads better.
_MOST_REWRITES, _MOST_TOUCHED = 12, 600


class OutlineHistory:
    """The outlines of the steps that were shown, from which the next step's outline is derived."""

    def __init__(self) -> None:
        self._run: Run | None = None
        self._latest: Picture | None = None
        self._outlines: dict[int, Outline] = {}

    def forget(self) -> None:
        self._run = None
        self._latest = None
        self._outlines = {}

    def keep(self, run: Run, picture: Picture) -> None:
        """Remember a picture's outline. It shares the layout's table of arrangements, which goes on growing."""
        if run is not self._run:
            self.forget()
        self._run = run
        self._latest = picture
        step = picture.after.snapshot.step
        self._outlines.pop(step, None)
        self._outlines[step] = picture.outline
        if len(self._outlines) > _KEPT_STEPS:
            del self._outlines[next(iter(self._outlines))]

    def outline_for(self, run: Run, snapshot: Snapshot, toggled: Collection[Key]) -> Outline | None:
        """The outline that a step had when it was last shown, or else one derived from the step being left."""
        if run is not self._run or self._latest is None:
            return None
        left = self._latest.outline
        own = self._outlines.get(snapshot.step)
        side = self._latest.after
        if own and own.order.cuts is left.order.cuts:
            return own._replace(arrangements={**left.arrangements, **own.arrangements})
        first, last = sorted((side.snapshot, snapshot), key=lambda each: each.step)
        rewrites = run.trace[first.step : min(last.step, first.step + _MOST_REWRITES + 1)]
        if len(rewrites) > _MOST_REWRITES or sum(len(each.after) for each in rewrites) > _MOST_TOUCHED:
            return own
        diff = Diff.of(first.module, last.module, rewrites)
        origins = {new: old for old, new in diff.survivors.items()} if last is snapshot else diff.survivors
        wiring = snapshot.wiring.toggling(toggled)
        touched = _around(diff, side.graph.wiring, wiring)
        if len(wiring.outputs) != len(side.graph.wiring.outputs):
            return own
        return (
            _amended(left, wiring, touched, origins, diff.added if last is snapshot else diff.removed, toggled) or own
        )


def _around(diff: Diff, old: Wiring, new: Wiring) -> set[int]:
    """The nodes that may have become boxes, or ceased to be."""
    touched = {*diff.removed, *diff.added, *diff.survivors, *diff.survivors.values()}
    ids = touched.union(*(wiring.nodes[id].inputs for wiring in (old, new) for id in touched if id in wiring.nodes))
    # A body may open or close when it passes to another owner.
    owners = [id for id in ids if new.has_body(id) and (id in touched or not old.has_body(id))]
    ids.update(inner for id in owners for inner in new.body(id))
    return ids | {wiring.variables[id] for wiring in (old, new) for id in ids if id in wiring.variables}


def _amended(
    outline: Outline,
    wiring: Wiring,
    touched: set[int],
    origins: Mapping[int, int],
    new: Collection[int],
    toggled: Collection[Key],
) -> Outline | None:
    """The outline with the touched nodes updated, or None if that would crowd a block."""
    order, old = outline.order, outline.folding
    boxes = {old.box_of[id] for id in touched if id in old.box_of}
    region = touched.union(*(old.members[box] for box in boxes if isinstance(box, int)))
    ids = in_order({id: None for id in sorted(region) if id in wiring.nodes and wiring.host(id) == id}, wiring.sources)
    homes = _homes(outline, wiring, ids, origins)
    known = Amended(old.arithmetic, dict.fromkeys(region))
    arithmetic, box_of = find_chips(wiring, ids, toggled, known)
    members = {box: [id for id in old.members.get(box, ()) if id not in region] for box in {*boxes, *box_of.values()}}
    for id in filter(box_of.__contains__, ids):
        members[box_of[id]].append(id)
    # Those that had a box of their own choose first, and then those that take over a value.
    shown = [id for id in ids if box_of.get(id, id) == id]
    shown.sort(key=lambda id: (homes[id] != origins.get(id, id), id in new))
    leaving = {key for key in region if key in order} | {
        box for box, ids in members.items() if not ids and box in order
    }
    order = order.changed(leaving, {id: order.position[homes[id]] for id in shown})
    if any(len(order.blocks[order.block_of(id)]) > 2 * LARGEST_BLOCK for id in shown):
        return None
    folding = Folding(
        Amended(old.members, {box: ids or None for box, ids in members.items()}),
        Amended(old.box_of, {**dict.fromkeys(region & old.box_of.keys()), **box_of}),
        Amended(old.arithmetic, {**dict.fromkeys(region & old.arithmetic.keys()), **arithmetic}),
    )
    return outline._replace(order=order, folding=folding)


def _homes(outline: Outline, wiring: Wiring, ids: list[int], origins: Mapping[int, int]) -> dict[int, Key]:
    """For each node, the earlier box that showed it or its value, or else that of its first reader or last source."""
    order, position = outline.order, outline.order.position.__getitem__
    homes: dict[int, Key] = {}

    def known(ids: Iterable[int]) -> list[Key]:
        earlier = ((id, origins.get(id, id)) for id in ids)
        boxes = (homes.get(id) or outline.folding.box_of.get(origin, origin) for id, origin in earlier)
        return [box for box in boxes if box in order]

    for id in reversed(ids):
        if near := known([id]) or known(wiring.readers(id)):
            homes[id] = min(near, key=position)
    for id in ids:
        if id not in homes:
            homes[id] = max(known(wiring.sources(id)), key=position, default=next(iter(order)))
    return homes
