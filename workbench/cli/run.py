"""`passlens run`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from passlens.engine import formats
from passlens.engine.debug.comparing.summary import attentions_left, gain_from_opset, operator_changes
from passlens.engine.debug.explaining.equal_sizes import assumed_equal
from passlens.engine.debug.recording.pipelines import has_user_rules
from passlens.engine.debug.recording.places import Place
from passlens.engine.debug.recording.recipe import calibrates
from passlens.engine.debug.run import Run, VerifyOptions
from passlens.engine.debug.sources import SAVED_RUN
from passlens.engine.errors import ToolCrash
from passlens.engine.formats.files import leaving_weights_in_files
from passlens.engine.formats.onnx_target import ONNX
from passlens.engine.formats.tflite_target import MICRO, ONERT
from passlens.engine.rewrite import LOSSY
from passlens.engine.targets import TARGETS
from passlens.workbench.cli import DIFFERS, NOT_CHECKED
from passlens.workbench.cli.options import (
    OUTPUT,
    ModelRequest,
    as_json,
    checking_options,
    model_options,
    no_such_rewrite,
)
from passlens.workbench.cli.plugins import ListingOption
from passlens.workbench.cli.progress import progress_bar
from passlens.workbench.cli.reports import culprit_json, echo_field, echo_verdict, exit_by, verdict_json
from passlens.workbench.cli.table import echo_table
from passlens.workbench.cli.terminal import echo, echo_json, styled, tell_error, tell_warning

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.verdict import Verdict

# One read of a file this small is quicker than the many reads of its parts.
_READ_WHOLE = 16 << 20


@click.command("run")
@model_options()
@click.option(
    "-o",
    "--output",
    cls=ListingOption,
    names=formats.writable_endings,
    type=OUTPUT,
    metavar="OUT.onnx",
    help="Where to write the result. Its ending is one of {}.",
)
@click.option(
    "--regions",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write each region of PartitionGraph to DIR, as a model of its own.",
)
@click.option("--opset", type=int, help="The ONNX opset of the result. A higher one allows more fusion.")
@click.option(
    "--verify/--no-verify",
    default=None,
    help="Compare the results with the original's, and write no model unless they agree. On by default with --inputs, "
    "--judge or a tolerance, and when your rules, another tool or a saved run made the result.",
)
@checking_options
@click.option(
    "--expect",
    multiple=True,
    metavar="RULE[@NODE]",
    help="Exit with 1, and write no model, unless the run makes this rewrite. Repeatable.",
)
@click.option(
    "--save", type=OUTPUT, metavar="RUN.plrun", help="Where to save the whole run, to be stepped through later."
)
@as_json
def command(
    request: ModelRequest,
    output: Path | None,
    regions: Path | None,
    opset: int | None,
    verify: bool | None,
    checking: VerifyOptions,
    expect: tuple[str, ...],
    save: Path | None,
    as_json: bool,
) -> None:
    """Run a pipeline and say what it changed. Without -p, the pipeline is `default`."""
    if output and output.suffix.lower() == SAVED_RUN and not save:
        output, save = None, output
    expected = [*map(Place.parse, expect)]
    with leaving_weights_in_files(larger_than=_READ_WHOLE):
        run = request.run("default", opset, output=output, keep_crashed=True)
    if save:
        run.save(save)
    finding = None
    has_own = request.rules or has_user_rules(run.pipeline)
    is_wanted = request.inputs or checking or has_own or ((output or regions) and run.needs_verifying)
    if verify or (verify is None and is_wanted):
        with progress_bar() as report:
            finding = run.culprit(request.inputs, partial(report, "Verifying"), **checking | {"exported": output})
    verdict = None if finding is None else finding.verdict
    crashed = isinstance(run.error, ToolCrash)
    missed = [place for place in expected if not run.places().has(place)]
    is_accepted = not (crashed or missed) and (verdict is None or verdict.holds)
    if regions and is_accepted:
        from passlens.engine.debug.storing.region_files import save_regions

        written = save_regions(run.result, regions, output.suffix if output else ".onnx")
        if not as_json:
            echo_field("Regions", f"{len(written):,} written to {regions}")
    if output and is_accepted:
        formats.save(run.result, output, target=formats.target_for(output, run.recipe.target))
    if not as_json:
        _echo_summary(run, output or save if is_accepted else save)
        if verdict is not None:
            echo_verdict("Outputs", verdict)
        if finding:
            echo_field("Drift" if finding.is_drift else "Culprit", finding.step, "red")
    if is_accepted and (output or opset or request.target):
        target = formats.format_of(output).target if output else ONNX
        for obstacle in (TARGETS.named(request.target) if request.target else target).obstacles(run.result):
            tell_warning(obstacle)
    if crashed:
        tell_error(_crash_message(run, output))
    elif verdict is not None and not verdict.holds:
        tell_error(_failure_message(run, verdict, bool(finding), output))
    for place in missed:
        tell_error(f"--expect fails{f', so {output} was not written' if output else ''}: {no_such_rewrite(run, place)}")
    if as_json:
        checked = (
            {} if finding is None else {"verdict": verdict_json(finding.verdict), "culprit": culprit_json(finding)}
        )
        echo_json(
            _as_json(run) | checked,
            [*_idle_rules(run), *_warnings_of_passes(run), *(verdict.warnings if verdict else ())],
        )
    exit_by(verdict)
    if crashed:
        raise click.exceptions.Exit(NOT_CHECKED)
    if missed:
        raise click.exceptions.Exit(DIFFERS)


def _crash_message(run: Run, output: Path | None) -> str:
    unwritten = f"; {output} was not written" if output else ""
    return f"the run ended after step {len(run):,}, in {run.error}{unwritten}"


def _failure_message(run: Run, verdict: Verdict, has_culprit: bool, output: Path | None) -> str:
    unwritten = f", so {output} was not written" if output else ""
    if not verdict.differs:
        advice = "try other --inputs or another --judge, or use --no-verify"
        for name in verdict.coverage.judges if verdict.coverage else ():
            if name in (MICRO.name, ONERT.name) and name != run.recipe.target:
                advice = f"--target {name} keeps to what that runtime has"
        return f"the results could not be checked{unwritten}; {advice}"
    lowering = [record for record in run.passes if record.steps and calibrates(record.pass_)]
    if lowering and not has_culprit:
        advice = f"{lowering[-1].name}(min_db=...) keeps as many layers in float as the accuracy takes on --inputs"
        if verdict.coverage and verdict.coverage.seeded:
            advice = "that is on seeded inputs, so give real ones with --inputs"
        return f"the result is not accurate enough{unwritten}; {advice}"
    if any(record.fidelity is LOSSY and record.steps and record not in lowering for record in run.passes):
        return f"the results differ{unwritten}; accept the loss with --min-cosine, --min-db or --no-verify"
    return f"the results differ{unwritten}; `passlens culprit --repro DIR` explains the fault and writes a reproducer"


def _as_json(run: Run) -> dict[str, object]:
    equal = assumed_equal(run)
    return {
        "assumes_equal_sizes": equal and {"step": equal.step.number, "names": equal.names},
        "nodes": {"before": run.start.call_count, "after": run.result.call_count},
        "passes": [
            {"name": p.name, "rewrites": len(p.steps), "nodes": p.nodes, "seconds": p.seconds}
            | ({"remarks": [text for text, _ in p.remarks]} if p.remarks else {})
            for p in run.passes
        ],
        "operators": {name: {"before": a, "after": b} for name, a, b in operator_changes(run.start, run.result)},
    }


def _echo_summary(run: Run, output: Path | None) -> None:
    passes = [
        (
            p.name + (" (lossy)" if p.fidelity is LOSSY else ""),
            f"{p.steps[0]}-{p.steps[-1]}",
            p.nodes,
            f"{1000 * p.seconds:.0f}",
        )
        for p in run.passes
        if p.steps
    ]
    operators = [(name, a, b, f"{b - a:+}") for name, a, b in operator_changes(run.start, run.result)]
    for header, rows in (("Pass", "Steps", "Nodes", "ms"), passes), (("Operator", "Before", "After", ""), operators):
        if rows:
            echo_table("<>>>", header, rows)
            echo()
    is_default = any(member.name == "default" for member in run.pipeline.passes)
    if is_default and (left := attentions_left(run.result, run.recipe.target)):
        echo(f"--target onnxruntime or --opset 23 can fuse attention, of which the result spells out {left:,}")
    if is_default and (gain := gain_from_opset(run.result, run.recipe.target)):
        echo(f"--opset {gain.opset} would leave at most {gain.nodes:,} nodes, by fusing {', '.join(gain.operators)}")
    if equal := assumed_equal(run):
        echo(styled(str(equal), fg="yellow"))
    for text in _idle_rules(run):
        echo(styled(text, fg="yellow"))
    for record in run.passes:
        for text, is_warning in record.remarks:
            echo(styled(f"{record.name}: {text}", fg="yellow" if is_warning else None))
    written = f", written to {output}" if output else ""
    echo(f"{run.effect}{written}")


def _warnings_of_passes(run: Run) -> list[str]:
    return [f"{record.name}: {text}" for record in run.passes for text, is_warning in record.remarks if is_warning]


def _idle_rules(run: Run) -> Iterator[str]:
    if not has_user_rules(run.pipeline):
        return
    from passlens.engine.debug.why import idle_rules

    for rule, nearest in idle_rules(run):
        reason = "the model lacks the outermost operator of its pattern"
        if nearest:
            reason = f"nearest at {nearest.root}, {nearest.failed or 'it matches'}"
        yield f"{rule.name} never fired: {reason}"
