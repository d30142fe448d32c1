"""`passlens show`."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import click

from passlens.engine import formats
from passlens.engine.debug.recording.pipelines import has_user_rules
from passlens.engine.debug.run import Run, VerifyOptions
from passlens.engine.errors import ExportError
from passlens.engine.formats import files
from passlens.engine.formats.text import to_text
from passlens.engine.ir import Module
from passlens.workbench.cli.options import OUTPUT, ModelRequest, at_step, checking_options, model_options, module_at
from passlens.workbench.cli.progress import progress_bar
from passlens.workbench.cli.reports import exit_by
from passlens.workbench.cli.terminal import tell_error

_ENDINGS = (".svg", ".dot", ".ir", ".html")


@click.command("show")
@model_options()
@at_step
@click.option("-o", "--output", type=OUTPUT, metavar="FILE", help=f"Write a file: {', '.join(_ENDINGS)}.")
@click.option("--verify", is_flag=True, help="Verify each rewrite, and show the verdicts in the .html report.")
@checking_options
def command(
    request: ModelRequest, step: int | None, output: Path | None, verify: bool, checking: VerifyOptions
) -> None:
    """Print a model as IR text, or draw it. Without --step, it is shown as the pipeline leaves it.

    An .html file is a report that steps through the whole run. It opens at --step, the culprit or step 1.
    """
    ending = output.suffix.lower() if output else None
    if output and ending not in _ENDINGS:
        raise ExportError(f"cannot tell which format to give {output}; end its name with {', '.join(_ENDINGS)}")
    verify = verify or bool(checking)
    if verify and ending != ".html":
        raise click.UsageError("--verify is for a report; add -o FILE.html")
    run = request.shown()
    if output:
        files.check_output(output)
    if output and ending == ".html":
        _report(request, run, output, step, verify, checking)
        return
    module = module_at(run, step)
    if output is None:
        click.echo(to_text(module))
    elif ending == ".ir":
        formats.save(module, output)
    else:
        with files.writing(output) as file:
            file.write((_svg if ending == ".svg" else _dot)(module).encode())


def _report(
    request: ModelRequest, run: Run, output: Path, step: int | None, verify: bool, checking: VerifyOptions
) -> None:
    from passlens.widgets.report import write_report

    with progress_bar() as report:
        is_verified = verify or request.rules or has_user_rules(run.pipeline)
        finding = run.culprit(request.inputs, partial(report, "Verifying"), **checking) if is_verified else None
        write_report(run, output, step, finding, partial(report, "Drawing"))
    if verify and finding is not None and not finding.verdict.holds:
        verdict = finding.verdict
        tell_error(f"the results differ; {output} shows where" if verdict.differs else verdict.summary)
        exit_by(verdict)


def _svg(module: Module) -> str:
    from passlens.engine.view.writers.svg import to_svg

    return to_svg(module)


def _dot(module: Module) -> str:
    from passlens.engine.view.writers.dot import to_dot

    return to_dot(module)
