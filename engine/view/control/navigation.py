"""Moving the selection: along edges, among changes, and to the peak."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.view.steps.picks import AFTER, Pick

if TYPE_CHECKING:
    from passlens.engine.view.session import Session


def choose(session: Session, argument: str, extend: bool = False, reveal: bool = False) -> None:
    """Select a node, and have the inspector speak of it."""
    picks = Pick.parse(argument)[:1]
    if extend:
        picks = [pick for pick in (*picks, *session.selection) if (pick in picks) != (pick in session.selection)]
    session.select(picks, reveal)
    if session.inspector.tab in ("rewrite", "hits") and not extend:
        session.inspector.show("node")


def walk(session: Session, direction: str) -> None:
    """To the producer (up), the consumer (down), or a sibling (left, right) of the selected node."""
    moment, picture, pick = session.moment, session.canvas.picture, next(iter(session.selection), None)
    if moment is None or pick is None:
        found = session.canvas.nodes_in_view()
    else:
        snapshot = moment.side(pick.side)  # the picture may be of another step, as it is behind the Text view
        drawn = (side.graph.wiring for side in (picture.sides if picture else ()) if side.snapshot is snapshot)
        wiring = next(drawn, None) or snapshot.wiring
        id = wiring.host(pick.id) or pick.id
        found = wiring.sources(id) if direction == "up" else wiring.readers(id)
        if direction in ("left", "right"):
            families = [*map(wiring.readers, wiring.sources(id)[:8]), *map(wiring.sources, found[:8])]
            siblings = next((each for each in families if id in each and len(set(each)) > 1), [id])
            found = [siblings[(siblings.index(id) + (1 if direction == "right" else -1)) % len(siblings)]]
    if found:
        choose(session, str(Pick(pick.side if pick else AFTER, found[0])), reveal=True)


def to_change(session: Session, direction: int) -> None:
    """The next marked node; past the last, the next rewrite."""
    picture = session.canvas.picture
    if picture is None:
        return
    changes, chosen = picture.changes(), picture.slots_of(session.selection[:1])
    here = next(
        (number for number, slot in enumerate(changes) if slot in chosen), -1 if direction > 0 else len(changes)
    )
    if not 0 <= here + direction < len(changes):
        session.select([])
        session.seek(session.step + direction)
        return
    slot = changes[here + direction]
    side = picture.after if slot in picture.after.slots else picture.sides[0]
    key = side.key(slot)
    session.select([Pick(side.number, key if isinstance(key, int) else side.ids(slot)[0])], reveal=True)


def to_peak(session: Session) -> None:
    if session.moment:
        show_live(session, str(Pick(AFTER, session.moment.after.measured().peak_node)))
        session.charts.show("memory")
        session.inquiry.measure_peaks()


def show_live(session: Session, argument: str) -> None:
    session.inspector.show("live")
    choose(session, argument, reveal=True)
