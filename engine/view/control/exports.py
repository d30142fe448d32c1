"""Writing what is on show to files. The open model is never overwritten."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.engine.errors import ExportError
from passlens.engine.formats import files
from passlens.engine.view.control import inquiry
from passlens.engine.view.events import Action, Notice, Request
from passlens.engine.view.jobs import Stopping, Task

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.reproducer import Reproducer
    from passlens.engine.view.session import Session


def export_run(session: Session, path: str) -> None:
    run, step = session.run, session.step
    write = partial(write_in_background, session, path, lambda: run.save(path, step), "the run")
    session.document.afterwards(write, checked(session, path))


def export_report(session: Session, path: str, write_report: Callable[..., None]) -> None:
    """Write a report that opens at this step. The front end brings `write_report`, which is no part of the engine."""
    if Path(path).suffix.lower() != ".html":
        raise ExportError(f"cannot write {path} as a report; end its name with .html")

    def write() -> None:
        run, step, finding = session.run, session.step, session.findings.known.finding
        link = Action("Copy the link", "copy", f"{Path(path).absolute().as_uri()}#step={step}")
        what = "a report without verdicts" if finding is None else "a report"
        write_in_background(session, path, lambda: write_report(run, path, step, finding), what, link)

    session.document.afterwards(write, checked(session, path))


def export_picture(session: Session, path: str) -> None:
    """Write the whole picture as SVG, or ask the front end for a PNG of what is visible."""
    from passlens.engine.view.drawing.painting.scenes import full_scene
    from passlens.engine.view.writers.svg import scene_to_svg

    if Path(path).suffix.lower() == ".png":
        if session.display.mode == "text":
            raise ExportError("the Text view cannot be saved as .png; choose another view, or end the name with .svg")
        session.requested.emit(Request.SAVE_PNG, checked(session, path))
        return
    if Path(path).suffix.lower() != ".svg":
        raise ExportError(f"cannot tell which format to give {path}; end its name with .svg or .png")
    build = session.canvas.builder()
    overlay = session.display.mode == "overlay"
    theme = session.display.theme

    def write() -> None:
        write_bytes(session, path, scene_to_svg(full_scene(build(), overlay), theme).encode())

    write_in_background(session, path, write, "the picture")


def export_png(session: Session, path: str, encoded: bytes) -> None:
    write_in_background(session, path, lambda: write_bytes(session, path, encoded), "the picture")


def export_repro(session: Session, folder: str) -> None:
    write_repro(session, folder, inquiry.accused(session).reproducer)


def write_repro(session: Session, folder: str, write: Callable[[str], Reproducer]) -> None:
    for path in (*Path(folder).glob("before.*"), *Path(folder).glob("after.*")):
        checked(session, str(path))

    def written(made: Reproducer) -> None:
        copy = Action("Copy the command", "copy", f"cd {shlex.quote(str(made.folder))} && {made.command}")
        session.messages.say(Notice(f"Wrote {made}", "good", (copy,)))

    session.jobs.start(
        Task.WRITE,
        "Writing the reproducer",
        lambda _: write(folder),
        written,
        stops=Stopping.NEVER,
        of=folder,
    )


def checked(session: Session, path: str) -> str:
    """Return `path`, or raise if writing it would overwrite a file that the session reads."""
    if isinstance(session.findings.inputs, str | os.PathLike):  # which is not read until it is needed
        files.protect(session.findings.inputs, files.Role.FEED)
    for source in filter(None, (session.run.recipe.source.name, *session.document.compared)):
        if os.path.exists(source) and os.path.exists(path) and os.path.samefile(source, path):
            raise ExportError(f"{path} is an open model; choose another name")
    with files.saving_model(path):  # a model that is no longer open may be replaced by one
        files.check_output(path)
    return path


def write_bytes(session: Session, path: str, data: bytes) -> None:
    with files.writing(Path(checked(session, path))) as file:
        file.write(data)


def write_in_background(session: Session, path: str, write: Callable[[], object], what: str, *actions: Action) -> None:
    notice = Notice(f"Wrote {what} to {checked(session, path)}", "good", actions)
    session.jobs.start(
        Task.WRITE,
        f"Writing {what}",
        lambda _: write(),
        lambda _: session.messages.say(notice),
        stops=Stopping.NEVER,
        of=path,
    )
