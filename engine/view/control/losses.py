"""Asking which layers lose accuracy in lower precision, and going to them."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from passlens.engine.errors import PasslensError
from passlens.engine.view.arguments import Visit
from passlens.engine.view.control import navigation
from passlens.engine.view.events import Action, Notice, Request
from passlens.engine.view.jobs import Job, Task
from passlens.engine.view.steps.losses import ORDERS, RunPrecision
from passlens.engine.view.steps.picks import Port, Spot

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.losses.report import LayerLoss
    from passlens.engine.view.session import Session


def measure(session: Session) -> None:
    """Explain the run's loss once it has ended. If it lowers no precision, predict that of the step on show."""
    run, step = session.run, session.step

    def work(job: Job) -> RunPrecision:
        lossy = run.lossy_steps
        first, last = (lossy.start - 1, len(run)) if lossy else (step, step)
        min_db = session.findings.judging.tolerance.get("min_db")
        return RunPrecision(first, last, run.precision(inputs, job.report, min_db=min_db, step=step))

    def start() -> None:
        if not session.jobs.running(Task.PRECISION):
            session.jobs.start(Task.PRECISION, "Measuring the layers", work, lambda found: show(session, found))

    inputs = session.findings.inputs
    session.document.afterwards(start)


def show(session: Session, measured: RunPrecision) -> None:
    found = measured.found
    session.findings.take_precision(measured)
    session.heat.choose("harm")
    if found.layers:
        show_layer(session, found.leading)
    session.inspector.show("precision")
    seeded = (Action("Load inputs…", "load_inputs"),) if found.is_seeded else ()
    text = f"On {'seeded' if found.is_seeded else 'your'} inputs, {found}"
    session.messages.say(Notice(text, "bad" if found.first_overflow else "warning" if seeded else "accent", seeded))


def sort(session: Session, column: str) -> None:
    """Sort the table by a column, or reverse it if it is sorted so."""
    measured = _measured(session)
    if column not in ORDERS:
        raise PasslensError(f"there is no column {column[:80]}; there are {', '.join(ORDERS)}")
    is_reversed = column == measured.order and not measured.is_reversed
    session.findings.take_precision(measured._replace(order=column, is_reversed=is_reversed, top=0))


def scroll(session: Session, top: int) -> None:
    measured = _measured(session)
    session.findings.take_precision(measured._replace(top=max(min(top, len(measured.found.layers) - 1), 0)))


def show_layer(session: Session, number: int) -> None:
    _go_to(session, _measured(session).spot(_layer(session, number)))


def show_value(session: Session, id: int) -> None:
    """Open the Values tab on a value of the measured step. A constant is shown as the operand of its reader."""
    step = _measured(session).last
    module = session.run.module_at(step)
    if id not in module.nodes:
        raise PasslensError(f"step {step:,} has no value {id}")
    reader = module[id].users[0] if module[id].is_const else None
    _go_to(session, Spot(step, reader.id if reader else id))
    port = Port(True, reader.node.inputs.index(id)) if reader else Port()
    session.values.look(port=port, side="after", is_real=True, cursor=None, plane=None)
    session.inspector.show("values")


def copy_exclusions(session: Session, kind: str) -> None:
    found = _measured(session).found
    session.requested.emit(Request.COPY, json.dumps(found.exclude_from_float16 if kind == "float16" else found.exclude))


def _go_to(session: Session, spot: Spot) -> None:
    if session.display.mode not in ("graph", "groups"):
        session.display.set_mode("graph")
    navigation.visit(session, Visit(spot, spot.step))


def _measured(session: Session) -> RunPrecision:
    if (measured := session.findings.known.precision) is None:
        raise PasslensError("the layers of this run have not been measured; choose Explain the precision first")
    return measured


def _layer(session: Session, number: int) -> LayerLoss:
    layers = _measured(session).found.layers
    if number not in range(len(layers)):
        raise PasslensError(f"there is no layer {number}; there are {len(layers):,}")
    return layers[number]
