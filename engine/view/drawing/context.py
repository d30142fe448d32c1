"""Which boxes an excerpt shows: a change, and what lies around it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from heapq import nsmallest

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.view.drawing.changes import marks_of
from passlens.engine.view.steps.picks import AFTER, BEFORE
from passlens.engine.view.steps.wiring import Wiring

#: The most boxes that an excerpt shows before the user expands it.
MAX_CONTEXT = 40
_NEIGHBOURS, _EXAMPLES = 4, 4


def context(
    wirings: Sequence[Wiring], diff: Diff, hops: tuple[int, int], expanded: Iterable[tuple[int, int]]
) -> list[set[int]] | None:
    """The boxes of each side, within `hops` above and below the change. None if the change alone has too many."""
    shown: list[set[int]] = [set(), set()]
    across = (diff.survivors, {new: old for old, new in diff.survivors.items()})
    alone = (diff.removed, diff.added)

    def show(side: int, id: int) -> None:
        twin = None if id in alone[side] else across[side].get(id, id)
        for number, each in ((side, id), (1 - side, twin)):
            if each in wirings[number].nodes and (box := wirings[number].host(each)):
                shown[number].add(box)

    def size() -> int:
        return max(map(len, shown))

    # A survivor that goes into a closed box, or comes out of one, is part of the change.
    old, new = wirings
    moved = [was for was, now in diff.survivors.items() if (old.host(was) == was) != (new.host(now) == now)]
    for side in (BEFORE, AFTER):
        for id in [*marks_of(diff, side), *(moved if side == BEFORE else ())]:
            show(side, id)
            if size() > MAX_CONTEXT:
                return None
    if not size():  # only wires, types or constants changed
        for id in nsmallest(_EXAMPLES, filter(wirings[BEFORE].host, diff.survivors)):
            show(BEFORE, id)
    changed = [(side, id) for side, boxes in enumerate(shown) for id in sorted(boxes)]
    hops = hops if shown[AFTER] else (hops[0], max(hops[1], 1))  # or the after side would be empty
    frontiers = {Wiring.sources: changed, Wiring.readers: changed}
    for hop in range(max(hops)):
        for (direction, frontier), most in zip(frontiers.items(), hops, strict=True):
            # Many neighbours say little one by one, and stay behind one stub.
            around = ((side, direction(wirings[side], id)) for side, id in frontier if hop < most)
            frontiers[direction] = [(side, id) for side, ids in around if len(ids) <= _NEIGHBOURS for id in ids]
            for side, id in frontiers[direction]:
                if size() < MAX_CONTEXT:
                    show(side, id)
    for side, id in expanded:
        show(side, id)
    return shown
