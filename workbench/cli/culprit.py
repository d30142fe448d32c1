"""`passlens culprit`."""

from __future__ import annotations

from collections import Counter
from functools import partial
from pathlib import Path

import click

from passlens.engine.debug.recording.other_tools import OtherTool
from passlens.engine.debug.recording.recording import Step
from passlens.engine.debug.run import VerifyOptions
from passlens.engine.debug.verifying.finding import Finding
from passlens.engine.debug.verifying.verdict import Status
from passlens.engine.debug.why import source_of
from passlens.engine.errors import ToolCrash, first_few
from passlens.workbench.cli.options import ModelRequest, as_json, checking_options, model_options
from passlens.workbench.cli.progress import progress_bar
from passlens.workbench.cli.reports import (
    culprit_json,
    echo_diff,
    echo_field,
    echo_precision,
    echo_verdict,
    exit_by,
    repro_json,
    verdict_json,
)
from passlens.workbench.cli.terminal import echo_json

_SHOWN = 8
repro_option = click.option(
    "--repro",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write a reproducer to DIR: the few nodes that show the fault, their inputs, and a command to run.",
)


@click.command("culprit")
@model_options()
@repro_option
@checking_options
@as_json
def command(request: ModelRequest, repro: Path | None, checking: VerifyOptions, as_json: bool) -> None:
    """Find the first rewrite that changes the results. Without --inputs, it uses seeded random inputs."""
    run = request.run("default", keep_crashed=True)
    with progress_bar() as report:
        finding = run.culprit(request.inputs, partial(report, "Checking"), **checking)
    reproducer = finding.reproducer(repro) if finding and repro else None
    crashed = run.passes[-1].pass_ if isinstance(run.error, ToolCrash) else None
    if repro and not finding and isinstance(crashed, OtherTool):
        reproducer = run.reproduce_crash(repro, request.inputs)
    counts = Counter(verdict.status for verdict in finding.verdicts.values())
    if as_json:
        echo_json(
            {
                "culprit": culprit_json(finding),
                "crash": crashed and {"pass": crashed.name, "after_step": len(run), "message": str(run.error)},
                "verdict": verdict_json(finding.verdict),
                "steps": {status.value: counts[status] for status in Status},
                "repro": repro_json(reproducer),
            },
            finding.verdict.warnings,
        )
    else:
        echo_verdict("Outputs", finding.verdict)
        if counts:
            echo_field("Verdicts", ", ".join(f"{counts[each]:,} {each.value}" for each in Status if counts[each]))
        click.echo()
        if finding.step:
            _echo_culprit(finding, finding.step)
        elif not crashed:
            holds = finding.verdict.holds
            but = ", but for the lossy ones" if counts[Status.LOSSY] else ""
            click.echo(f"No rewrite changes the results{but}." if holds else "No culprit was found. See Outputs above.")
        if crashed:
            echo_field("Crash", f"after step {len(run):,}, in {run.error}", "red")
        if reproducer:
            echo_field("Repro", reproducer)
    exit_by(finding.verdict)


def _echo_culprit(finding: Finding, step: Step) -> None:
    echo_field("Drift" if finding.is_drift else "Culprit", step, "red")
    if finding.is_drift:
        echo_field("", "No rewrite is wrong on its own. Their rounding adds up, and exceeds the tolerance here.")
    if rule := step.rule:
        echo_field("Rule", "  ".join(filter(None, (rule.summary, "{}:{}".format(*source_of(rule))))))
    if finding.precision:
        echo_precision(finding.precision, "`passlens precision`")
    elif finding.node:
        echo_field("Node", f"{finding.node} is the first to go wrong")
    else:
        echo_diff(step.diff, _SHOWN, " " * 10)
    verdict = finding.verdicts[step.number]
    echo_verdict("Effect", verdict)
    if verdict.differs and verdict.worst and verdict.worst.position:
        echo_field("", f"{verdict.worst.share:.2%} of its elements exceed the tolerance")
    if others := [f"#{number}" for number, each in finding.verdicts.items() if each.differs and number != step.number]:
        echo_field("Also", f"{first_few(others, _SHOWN)} change{'s' if len(others) == 1 else ''} values too")
