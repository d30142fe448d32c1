"""Looking at values: choosing one, moving through it, copying and saving it, and finding NaNs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from passlens.engine.debug.values.elements import Elements, Index, exact_text, index_text
from passlens.engine.errors import ExportError, PasslensError
from passlens.engine.formats import files
from passlens.engine.view import wording
from passlens.engine.view.control import exports
from passlens.engine.view.events import Action, Notice, Request
from passlens.engine.view.steps.picks import AFTER, Pick, Port, Probe, Spot
from passlens.engine.view.steps.planes import Plane
from passlens.engine.view.steps.probes import source_of, title_of
from passlens.engine.view.steps.readings import SIDES, Readings

if TYPE_CHECKING:
    from passlens.engine.debug.values.non_finite import Origin
    from passlens.engine.view.session import Session

#: Copy takes at most this many elements. A larger plane is for Save.
_MOST_COPIED = 1 << 16


def parse_index(text: str) -> Index:
    """Read an index such as `[0, 3, 17]`, or the numbers alone."""
    return tuple(map(int, re.sub(r"[][(),]", " ", text).split()))


def show(session: Session, probe: Probe, **viewpoint: object) -> None:
    if session.selection.first != probe.pick:
        session.selection.select([probe.pick], reveal=True)
    session.values.look(**{"port": probe.port, "cursor": None, "plane": None, **viewpoint})
    session.inspector.show("values")


def go_to_element(session: Session, index: Index) -> None:
    """Move the cursor to an element. A negative position counts from the end."""
    shape = _plane(session).elements.shape
    if len(index) != len(shape) or not all(-size <= at < size for at, size in zip(index, shape, strict=True)):
        raise PasslensError(f"there is no element {index_text(index)[:80]} in a tensor of shape {index_text(shape)}")
    session.values.look(cursor=tuple(at % size for at, size in zip(index, shape, strict=True)))


def cursor_text(session: Session) -> str:
    return ", ".join(map(str, _plane(session).cursor))


def choose_plane(session: Session, axes: Index) -> None:
    plane = _plane(session)
    if len(set(axes)) != 2 or not set(axes) <= set(range(len(plane.cursor))):
        raise PasslensError(f"{index_text(axes)[:80]} are not two axes of this tensor")
    session.values.look(plane=tuple(sorted(set(axes))), cursor=plane.cursor)


def choose_side(session: Session, side: str) -> None:
    if side not in SIDES:
        raise PasslensError(f"there is no side called {side[:80]}; there are {', '.join(SIDES)}")
    session.values.look(side=side)


def go_to_worst(session: Session) -> None:
    readings = _readings(session)
    change = readings.facet("difference", session.values.state.viewpoint.is_real).statistics
    if "difference" not in readings.sides or change is None:
        raise PasslensError("there is no difference to show for this value at this step")
    session.values.look(cursor=change.worst)


def watch(session: Session) -> None:
    moment, probe = session.moment, session.values.state.probe
    if moment is None or probe is None:
        raise PasslensError("no value is on show; select a node, and open the Values tab")
    source = source_of(moment, probe)
    session.values.toggle_watch((source and source.node.value_name) or title_of(moment, probe))


def remove_watch(session: Session, number: int) -> None:
    session.values.set_watches([each for at, each in enumerate(session.values.watches) if at != number])


def copy(session: Session) -> None:
    """Copy the shown plane as text, with a tab between columns, as a spreadsheet takes it."""
    plane = _plane(session)
    rows, columns = plane.size
    if rows * columns > _MOST_COPIED:
        text = f"{rows:,}×{columns:,} elements are too many to copy as text. The most is {_MOST_COPIED:,}."
        session.messages.say(Notice(text, "warning", (Action("Save as .npy…", "save_value"),)))
        return
    part = plane.read(slice(None), slice(None))
    lines = ("\t".join(exact_text(part[row, column, ...]) for column in range(columns)) for row in range(rows))
    session.requested.emit(Request.COPY, "\n".join(lines))


def file_name(session: Session) -> str:
    readings, moment = _readings(session), session.moment
    assert moment
    source = source_of(moment, readings.probe)
    side = readings.side(session.values.state.viewpoint.side)
    name = re.sub(r"[^\w.-]+", "_", source.node.value_name if source else "").strip("_.")[-80:] or "value"
    return f"{name}{'' if side == 'after' else f'.{side}'}.npy"


def save(session: Session, path: str) -> None:
    """Save the whole shown tensor as .npy: before, after or their difference, and stored or real."""
    if Path(path).suffix.lower() != ".npy":
        raise ExportError(f"a value is saved in numpy's format; end the name {path} with .npy")
    viewpoint = session.values.state.viewpoint
    elements = _readings(session).facet(viewpoint.side, viewpoint.is_real).elements
    exports.write_in_background(session, path, partial(_write_npy, Path(path), elements), "the value")


def find_nan(session: Session) -> None:
    session.values.find_non_finite(partial(_announce, session))


def show_origin(session: Session, number: int) -> None:
    """Go to where a NaN or an infinity appears, at the step that was searched."""
    step, origins = session.values.state.origins or (0, ())
    if number not in range(len(origins)):
        raise PasslensError("find the NaNs first")
    origin = origins[number]
    is_in_body = origin.node.scope is not origin.node.module.result.scope
    viewpoint = {"cursor": origin.element, "side": "after", "turn": origin.turn if is_in_body else None}
    probe = Probe(Pick(AFTER, origin.node.id), Port(False, origin.result))
    if session.moment and session.moment.after.step == step == session.step:
        show(session, probe, **viewpoint)
    else:
        session.selection.select_on_arrival(Spot(step, origin.node.id))
        session.values.look(port=probe.port, plane=None, **viewpoint)
        session.playhead.seek(step)
        session.inspector.show("values")


def _announce(session: Session, step: int, origins: Sequence[Origin]) -> None:
    is_seeded = session.values.state.is_seeded
    on = f"at step {step:,} on {'seeded' if is_seeded else 'your'} inputs"
    if not origins:
        offer = (Action("Load inputs…", "load_inputs"),) if is_seeded else ()
        session.messages.say(Notice(f"No activation is NaN or infinite {on}.", actions=offer))
        return
    number = len(origins) - 1 if origins[-1].is_nan else 0
    origin = origins[number]
    show_origin(session, number)
    node = f"{origin.node.op.label if origin.node.op.computes else 'the value'} {wording.node_name(origin.node.node)}"
    text = f"The first {origin.kind} {on} comes from {node.strip()}, at {index_text(origin.element)}."
    session.messages.say(Notice(text, "bad") if origin.is_nan else Notice(f"{text} There is no NaN.", "warning"))


def _readings(session: Session) -> Readings:
    readings = session.values.state.readings
    if readings is None or not readings.sides:
        raise PasslensError("no value is on show; select a node, and open the Values tab")
    return readings


def _plane(session: Session) -> Plane:
    plane = Plane.on_show(_readings(session), session.values.state.viewpoint)
    if not plane.elements.size:
        raise PasslensError("this tensor has no elements")
    return plane


def _write_npy(path: Path, elements: Elements) -> None:
    """Write a .npy file one block at a time, so that a difference is never held whole."""
    dtype = next(elements.blocks())[1].dtype
    with files.writing(path) as file:
        if dtype.hasobject:
            np.save(file, elements.read(()).astype(str))
            return
        header = {"descr": dtype.str, "fortran_order": False, "shape": elements.shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _, block in elements.blocks():
            file.write(block.tobytes())
