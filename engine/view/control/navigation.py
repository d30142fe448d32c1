"""Moving the playhead and the selection: to rows, hits and changes, along edges, and to the peak."""

from __future__ import annotations

from typing import TYPE_CHECKING

from passlens.engine.errors import PasslensError
from passlens.engine.view.arguments import Visit
from passlens.engine.view.steps.picks import AFTER, Pick, Spot

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

_MOST_DIGITS = 12


def visit(session: Session, visit: Visit) -> None:
    """Go to a step, with a node of any step selected and in view."""
    session.selection.select_on_arrival(visit.spot)
    session.playhead.seek(visit.step)


def go_to_step(session: Session, typed: str) -> None:
    """Go to a step that the user typed, such as `17`, `#17` or `1,017`."""
    digits = typed.strip().removeprefix("#").replace(",", "")
    if not digits.isdecimal() or len(digits) > _MOST_DIGITS or (session.run.ended and int(digits) > len(session.run)):
        raise PasslensError(f"there is no step {typed.strip()[:20]}; give a number from 0 to {session.length:,}")
    session.playhead.seek_when_made(int(digits))


def inspect_step(session: Session, step: int) -> None:
    session.selection.select([])
    session.playhead.seek(step)
    session.inspector.show("rewrite")


def activate_row(session: Session, key: str, extend: bool = False) -> None:
    """Go to a row's first step; or, to `extend`, show all that lies between it and the step on show."""
    row = next((row for row in session.passes.rows() if row.key == key), None)
    step = session.step
    if row is None:
        return
    if row.first is None or row.last is None:
        session.passes.toggle(key)
    elif extend and row.kind == "pass" and row.first <= step <= row.last:
        session.playhead.seek(row.last, row.first - 1)
    elif extend:
        session.playhead.seek(row.last if row.last > step else max(row.first - (row.kind == "pass"), 0), step)
    else:
        session.playhead.seek(row.first)
        if session.inspector.tab == "node" and not session.selection.picks:
            session.inspector.show("rewrite")


def search(session: Session, query: str) -> None:
    session.search.set_query(query)
    if session.search.query or session.inspector.tab == "hits":
        session.inspector.show("hits" if session.search.query else "node")


def to_hit(session: Session, direction: int) -> None:
    """Select the next search hit after the selection, or the previous one."""
    if session.search.hits is None:
        return
    _, nodes, vanished, steps, _ = session.search.hits
    if nodes:
        selected = (nodes.index(pick.id) for pick in session.selection.picks if pick.id in session.search.ids)
        here = next(selected, min(-direction, 0))
        session.selection.select([Pick(AFTER, nodes[(here + direction) % len(nodes)])], reveal=True)
    elif steps:
        ahead = [step for step in steps if (step - session.step) * direction > 0] or steps
        session.playhead.seek(ahead[min(direction, 0)])
    elif vanished:
        step, id, _ = vanished[0]
        visit(session, Visit(Spot(step - 1, id), step))


def choose(session: Session, pick: Pick, extend: bool = False, reveal: bool = False) -> None:
    """Select a node, and show it in the inspector."""
    picks, chosen = [pick], session.selection.picks
    if extend:
        picks = [each for each in chosen if each != pick] if pick in chosen else [pick, *chosen]
    session.selection.select(picks, reveal)
    if session.inspector.tab in ("rewrite", "hits") and not extend:
        session.inspector.show("node")


def walk(session: Session, direction: str) -> None:
    """Select the producer (up), the consumer (down), or a sibling (left, right) of the selected node."""
    moment = session.moment
    picture = session.canvas.picture
    pick = session.selection.first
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
        choose(session, Pick(pick.side if pick else AFTER, found[0]), reveal=True)


def to_change(session: Session, direction: int) -> None:
    """Select the next changed node. After the last one, go to the next rewrite."""
    picture = session.canvas.picture
    if picture is None:
        return
    changes = picture.changes()
    chosen = picture.slots_of(session.selection.picks[:1])
    here = next(
        (number for number, slot in enumerate(changes) if slot in chosen), -1 if direction > 0 else len(changes)
    )
    if not 0 <= here + direction < len(changes):
        session.selection.select([])
        session.playhead.seek(session.step + direction)
        return
    slot = changes[here + direction]
    side = picture.after if slot in picture.after.slots else picture.sides[0]
    key = side.key(slot)
    session.selection.select([Pick(side.number, key if isinstance(key, int) else side.ids(slot)[0])], reveal=True)


def to_peak(session: Session) -> None:
    if session.moment:
        show_live(session, Pick(AFTER, session.moment.after.measured().peak_node))
        session.display.show_chart("memory")
        session.findings.measure_peaks()


def show_live(session: Session, pick: Pick) -> None:
    session.inspector.show("live")
    choose(session, pick, reveal=True)
