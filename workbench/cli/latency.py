"""`passlens latency`."""

from __future__ import annotations

from functools import partial

import click

from passlens.engine.analysis.input_sizes import size_titles
from passlens.engine.debug.explaining.latency import Latencies, NodeTimes
from passlens.engine.debug.run import Run
from passlens.engine.view.wording import duration
from passlens.workbench.cli.options import ModelRequest, as_json, model_options
from passlens.workbench.cli.plugins import ListingOption, runner_names
from passlens.workbench.cli.progress import progress_bar
from passlens.workbench.cli.reports import echo_field, node_name
from passlens.workbench.cli.table import echo_table
from passlens.workbench.cli.terminal import echo_json, tell_warning

_SHOWN = 8


@click.command("latency")
@model_options()
@click.option(
    "--runtime",
    cls=ListingOption,
    names=runner_names,
    metavar="NAME",
    help="The runtime to time: {}. By default, the target's.",
)
@as_json
def command(request: ModelRequest, runtime: str | None, as_json: bool) -> None:
    """Time one inference in a runtime after each pass.

    It also lists the nodes of the result that take longest. Open sizes are taken from --inputs, if given.
    """
    run = request.run("default")
    with progress_bar() as report:
        found = run.latencies(request.inputs, runtime, partial(report, "Timing"))
        profile = None if len(run) in found.failures else run.profile(request.inputs, runtime)
    for step, reason in found.failures.items():
        tell_warning(f"step {step} was not timed: {reason}")
    turns = [("As loaded", 0), *((each.name, each.end) for each in run.passes if each.steps)]
    slowest = sorted(profile.seconds.items(), key=lambda pair: -pair[1]) if profile else []
    if as_json:
        passes = [
            {"name": name, "step": end, "seconds": found.seconds.get(end), "change": found.changes.get(end, 0)}
            for name, end in turns
        ]
        nodes = [{"node": node_name(run.result[id]), "seconds": seconds} for id, seconds in slowest]
        echo_json({"runtime": found.runtime, "sizes": found.sizes, "passes": passes, "nodes": nodes})
        return
    rows = [
        (name, duration(found.seconds[end]) if end in found.seconds else "?", _change(found.changes.get(end, 0)))
        for name, end in turns
    ]
    echo_table("<><", ("After", "Latency", ""), rows)
    if profile:
        _echo_slowest(run, profile, slowest)
    _echo_totals(run, found)


def _change(share: float) -> str:
    return f"{share:+.0%}, {'SLOWER' if share > 0 else 'faster'}" if share else ""


def _echo_slowest(run: Run, profile: NodeTimes, slowest: list[tuple[int, float]]) -> None:
    total = sum(profile.seconds.values()) + profile.own or 1
    parts = [(str(run.result[id])[:80], seconds) for id, seconds in slowest[:_SHOWN]]
    parts += [("The runtime's own nodes", profile.own)] if profile.own else []
    click.echo()
    rows = [(name, duration(seconds), f"{seconds / total:.0%}") for name, seconds in parts]
    echo_table("<>>", (f"Slowest in {profile.runtime}", "Time", "Share"), rows)


def _echo_totals(run: Run, found: Latencies) -> None:
    click.echo()
    ends = [duration(found.seconds[step]) if step in found.seconds else "?" for step in dict.fromkeys([0, len(run)])]
    echo_field("Latency", f"{' → '.join(ends)} in {found.runtime}, at its default settings")
    if found.sizes:
        names = size_titles(run.start)
        echo_field("Sizes", ", ".join(f"{names.get(name, name)}={size}" for name, size in found.sizes.items()))
