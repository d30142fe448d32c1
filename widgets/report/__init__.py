"""A run as one HTML file, which steps through it with no kernel and no network."""

from __future__ import annotations

from html import escape
from string import Template
from typing import TYPE_CHECKING

from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.run import Run
from passlens.engine.formats import files
from passlens.engine.view import wording
from passlens.widgets import assets
from passlens.widgets.report.recording import record

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.finding import Finding


def write_report(
    run: Run, path: files.AnyPath, step: int | None = None, finding: Finding | None = None, progress: Progress = silent
) -> None:
    """With the `finding` of `run.culprit()`, it shows verdicts. It opens at `step`, the culprit or step 1."""
    with files.writing(path) as file:
        page = Template((assets.STATIC / "report/report.html").read_text("utf-8")).substitute(
            title=escape(wording.printable(run.title)),
            style=assets.style() + (assets.STATIC / "report/report.css").read_text("utf-8"),
            records="\n".join(record(run, step, finding, progress)),
            script=assets.script("report/report.js"),
        )
        file.write(page.encode())
