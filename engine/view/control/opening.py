"""Opening a model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from passlens.engine.debug.recording.pipelines import PipelineLike, RuleSetsLike
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import EXAMPLE, SAVED_RUN, ModelLike, open_run
from passlens.engine.errors import PasslensError
from passlens.engine.ir.faults import first_fault
from passlens.engine.view.control import broken, editing, resuming, signatures
from passlens.engine.view.control.resuming import Restoring, Resumed
from passlens.engine.view.jobs import Job, Task
from passlens.engine.view.models.messages import HINT

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.feeds.inputs import Inputs
    from passlens.engine.view.session import Session

#: The pipeline waits this long at most for the first picture to be drawn.
_FIRST_PICTURE = 2  # seconds


class Opening(NamedTuple):
    """The arguments of `open_run`. The model may also be a run that exists already."""

    model: ModelLike | Run
    pipeline: PipelineLike | None = None
    rules: RuleSetsLike | None = None
    dims: Mapping[str, int] | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    skip: Sequence[str] = ()
    after: Sequence[tuple[str, PipelineLike]] = ()
    #: The feeds on which the run must hold, even if they give two values to one named size.
    inputs: Inputs = None
    weights_folder: str | None = None
    without_weights: bool | None = None
    signature: str | None = None
    target: str | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it names a model and gives no options."""
        return isinstance(self.model, str | os.PathLike) and not any(self[1:])

    def run(self) -> Run:
        """Load the model and make its run. A broken model gets a run with no passes."""
        if isinstance(self.model, Run):
            return self.model
        arguments: dict[str, Any] = {name: value for name, value in self._asdict().items() if value is not None}
        # A model's file is taken to be meant for its own format. An example shows its passes and no more.
        name = os.fspath(self.model) if isinstance(self.model, str | os.PathLike) else EXAMPLE
        is_file = not (name.startswith(EXAMPLE) or name.lower().endswith(SAVED_RUN) or os.path.isdir(name))
        run = open_run(**arguments, output=name if is_file else None, keep_faults=True)
        return run.fork(0, "none") if first_fault(run.start) else run


def open_model(
    session: Session,
    opening: Opening,
    step: int | None = None,
    stay: bool = False,
    restoring: Restoring = Restoring.OUR_PASSES,
) -> None:
    """Load a model in the background. One that is opened with no options resumes where the user left it."""
    workspaces = session.workspaces if opening.is_plain and step is None and not stay else None

    def load(_: Job) -> Resumed:
        run = opening.run()
        return (workspaces and resuming.resumed(run, workspaces, restoring)) or Resumed(run, None, None)

    def loaded(resumed: Resumed) -> None:
        run, workspace, notice, _ = session.resumed = resumed
        at = 0 if stay and step is None and run.saved_step is None else step
        show(session, run, workspace.step if workspace else at)
        if workspace or restoring is Restoring.NOTHING:
            session.breakpoints.replace(workspace.stops if workspace else {})
        if notice and (notice.level == "warning" or session.notice is None):
            session.messages.say(notice)
        editing.verify_own_rules(session)

    resuming.remember(session)
    session.attempt = opening
    name = os.path.basename(opening.model) if isinstance(opening.model, str | os.PathLike) else "the model"
    session.jobs.start(Task.OPEN, f"Reading {name}", load, loaded)


def open_again(session: Session, restoring: Restoring) -> None:
    """Read the open model's file anew, with more or less of what the user did with it."""
    if (name := session.run.recipe.source.name) is None:
        raise PasslensError("this model was not read from a file, so it cannot be opened again")
    open_model(session, Opening(name), restoring=restoring)


def show(session: Session, run: Run, step: int | None = None) -> None:
    """Begin anew with a run that has been loaded, at `step`, or where it was saved, or at its first rewrite."""
    document = session.document
    if document.timeline:
        session.findings.inputs = None
        session.search.set_query("")
        session.inspector.show("rewrite")
        for view in session.views:
            view.canvas.reset()
    session.jobs.drop(Task.CONTINUE, Task.EDIT)  # they belong to the previous model
    document.open(run)
    if run.recipe.rule_sets:
        session.rules.preview(run.recipe.rule_sets[0])
    wanted = run.saved_step if step is None else step
    session.playhead.seek_when_made(1 if wanted is None else wanted)
    if session.canvas.picture is None and session.display.mode != "text":
        session.jobs.give_way(_FIRST_PICTURE)
    document.execute()
    if wanted is None and run.recipe.passes and session.notice is None:
        session.messages.say(HINT)
    signatures.point_out(session)
    broken.point_out(session)


def reopen(session: Session, weights_folder: str | None = None, without_weights: bool | None = None) -> None:
    """Open the last model again, with another folder for its weights or without them."""
    if session.attempt:
        session.open(session.attempt._replace(weights_folder=weights_folder, without_weights=without_weights))
