"""Writing what is on show to files. The open model is never overwritten."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.engine import formats
from passlens.engine.debug.pipelines import has_user_rules
from passlens.engine.errors import ExportError, PasslensError
from passlens.engine.formats import files
from passlens.engine.view.events import Action, Notice

if TYPE_CHECKING:
    from passlens.engine.view.session import Session


def export_model(session: Session, path: str, step: int) -> None:
    run = session.run
    command = command_line(session, path) if step == len(run) and not run.skipped else ""
    actions = (Action("Copy the command", "copy", command),) if command else ()
    _write(session, path, lambda: formats.save(run.module_at(step), path), f"the model at step {step:,}", actions)
    if command:
        session.note(command)


def export_run(session: Session, path: str) -> None:
    run, step = session.run, session.step
    session.after_run(lambda: _write(session, path, lambda: run.save(path, step), "the run"))


def export_picture(session: Session, path: str) -> None:
    """SVG holds the whole picture. Only a front end can make pixels, so PNG is left to it."""
    from passlens.engine.view.drawing.painting.scenes import full_scene
    from passlens.engine.view.writers.svg import scene_to_svg

    if Path(path).suffix.lower() == ".png":
        session.requested.emit("save_png", checked(session, path))
        return
    if Path(path).suffix.lower() != ".svg":
        raise ExportError(f"cannot tell which format to give {path}; end its name with .svg or .png")
    build, overlay, theme = session.canvas.builder(), session.canvas.mode == "overlay", session.theme
    _write(
        session,
        path,
        lambda: write_text(session, path, scene_to_svg(full_scene(build(), overlay), theme)),
        "the picture",
    )


def export_repro(session: Session, folder: str) -> None:
    finding = session.inquiry.accusation
    if not finding:
        raise PasslensError("find a culprit first; the reproducer shows its fault")
    _write(session, folder, lambda: finding.reproducer(folder), "the reproducer")


def command_line(session: Session, output: str) -> str:
    """The command that makes the run's result, if a command can."""
    opening, run, rules = session.opening, session.run, session.rules.path
    if not opening or not isinstance(opening.model, str | os.PathLike) or any(each.inferred for each in run.passes):
        return ""
    words = ["passlens", "run", str(opening.model), "-p", str(run.whole_pipeline), "-o", output]
    if has_user_rules(run.whole_pipeline):
        if rules is None:
            return ""
        words += ["--rules", str(rules)]
    words += [f"--dim={name}={size}" for name, size in (opening.dims or {}).items()]
    words += [f"--shape={name}={','.join(map(str, shape))}" for name, shape in (opening.shapes or {}).items()]
    return shlex.join(words)


def checked(session: Session, path: str) -> str:
    model = session.opening and session.opening.model
    if (
        isinstance(model, str | os.PathLike)
        and all(map(os.path.exists, (model, path)))
        and os.path.samefile(model, path)
    ):
        raise ExportError(f"{path} is the open model; choose another name")
    return path


def write_text(session: Session, path: str, text: str) -> None:
    with files.writing(Path(checked(session, path))) as file:
        file.write(text.encode())


def _write(
    session: Session, path: str, write: Callable[[], object], what: str, actions: tuple[Action, ...] = ()
) -> None:
    notice = Notice(f"Wrote {what} to {checked(session, path)}", "good", actions)
    session.jobs.start(
        f"write {path}", f"Writing {what}", lambda _: write(), lambda _: session.say(notice), finishes=True
    )
