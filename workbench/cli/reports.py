"""Verdicts and findings, as text and as JSON."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import click

from passlens.workbench.cli import DIFFERS, NOT_CHECKED
from passlens.workbench.cli.terminal import echo, styled

if TYPE_CHECKING:
    from passlens.engine.debug.comparing.diff import Diff
    from passlens.engine.debug.verifying.finding import Finding
    from passlens.engine.debug.verifying.losses.report import Precision
    from passlens.engine.debug.verifying.reproducer import Reproducer
    from passlens.engine.debug.verifying.verdict import Verdict
    from passlens.engine.ir import Ref

_DIFF_COLOURS = {"-": "red", "~": "magenta", "+": "blue"}


def echo_field(label: str, text: object, colour: str | None = None) -> None:
    echo(styled(f"{label:<10}", bold=True), styled(text, fg=colour))


def echo_verdict(label: str, verdict: Verdict) -> None:
    """The verdict, what it covered, and what keeps it from being green."""
    echo_field(label, verdict.summary, "green" if verdict.is_green else "red" if verdict.differs else "yellow")
    for heading, text in verdict.coverage.lines().items() if verdict.coverage else ():
        echo_field(heading, text)
    for warning in verdict.warnings:
        echo_field("Warning", warning, "yellow")


def echo_precision(found: Precision, advice: str) -> None:
    """What a step that lowers precision costs, in place of its first differing node."""
    echo_field("Accuracy", found.accuracy + (", on a seeded input" if found.is_seeded else ""))
    echo_field("Overflow" if found.first_overflow else "Harm", found.blame, "red" if found.culprit else None)
    echo_field("", f"{advice} ranks the layers, and --min-db states the accuracy to accept.")


def exit_by(verdict: Verdict | None) -> None:
    """Exit with 1 if the verdict differs, and with 3 if it was not checked. Otherwise do nothing."""
    if verdict is not None and not verdict.holds:
        raise click.exceptions.Exit(DIFFERS if verdict.differs else NOT_CHECKED)


def echo_diff(diff: Diff, limit: int | None, indent: str = "") -> None:
    """Print a diff, with at most `limit` lines each of removed, changed and added nodes."""
    entries = diff.entries()
    for mark, colour in _DIFF_COLOURS.items():
        marked = [entry for entry in entries if entry.mark == mark]
        for entry in marked[:limit]:
            echo(styled(f"{indent}{entry}", fg=colour))
        if limit is not None and len(marked) > limit:
            echo(f"{indent}{mark} and {len(marked) - limit:,} more")


def node_name(ref: Ref) -> str:
    """The name that the model's file knows the node by."""
    return (
        ref.node.name or ref.node.value_name or next((user.node.value_name for user in ref.users), "") or f"%{ref.id}"
    )


def verdict_json(verdict: Verdict) -> dict[str, Any]:
    from passlens.engine.debug.verifying.verdict import Count

    worst = verdict.worst and {key: json_number(value) for key, value in verdict.worst._asdict().items()}
    coverage = verdict.coverage and {
        key: value._asdict() if isinstance(value, Count) else value for key, value in verdict.coverage._asdict().items()
    }
    facts = {"reason": verdict.reason or None, "worst": worst, "warnings": verdict.warnings, "coverage": coverage}
    return {"status": verdict.status.value, "green": verdict.is_green, **facts}


def culprit_json(finding: Finding) -> dict[str, Any] | None:
    if (step := finding.step) is None:
        return None
    matched = [step.before[id] for id in step.rewrite.matched if id in step.before.nodes]
    node = finding.node or (None if finding.precision else next(iter(matched), None))
    return {
        "node": node and node_name(node),
        "operator": node and node.op.label,
        "step": step.number,
        "rule": step.rewrite.rule,
        "pass": step.record.name,
        "nodes": [node_name(ref) for ref in matched],
        "drift": finding.is_drift,
        "precision": (found := finding.precision)
        and {"db": json_number(found.db), "cosine": found.outputs[0].cosine, "summary": str(found)},
        "verdict": verdict_json(finding.verdicts[step.number]),
    }


def repro_json(reproducer: Reproducer | None) -> dict[str, str] | None:
    return None if reproducer is None else {"folder": str(reproducer.folder), "command": reproducer.command}


def json_number(value: object) -> object:
    """A value for JSON, which has no NaN, infinity, bytes or complex numbers: those become strings."""
    return (
        str(value)
        if isinstance(value, complex | bytes) or (isinstance(value, float) and not math.isfinite(value))
        else value
    )
