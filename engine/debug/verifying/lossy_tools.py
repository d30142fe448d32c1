"""The finding on another tool's step that lowers precision."""

from __future__ import annotations

from dataclasses import replace

from passlens.engine.debug.progress import Progress
from passlens.engine.debug.verifying.feeds.inputs import Feeds, Inputs, feeds_for
from passlens.engine.debug.verifying.finding import Finding
from passlens.engine.debug.verifying.losses.explaining import BUDGET, explain
from passlens.engine.debug.verifying.losses.storage import is_lower
from passlens.engine.debug.verifying.tool_passes import step_of_fault
from passlens.engine.errors import ExecutionError


def with_precision(finding: Finding, inputs: Inputs, progress: Progress) -> Finding:
    """The finding on another tool's step, explained by its loss if it lowers precision.

    Every layer of such a step differs, so the first that does says nothing.
    """
    assert finding.step
    assert finding.witness
    whole = finding.step.whole_pass
    if not is_lower(whole.before, whole.after):
        return finding
    feeds = Feeds([finding.witness.feed], True) if inputs is None else feeds_for(whole.before, inputs)
    try:
        found = explain(whole.before, whole.after, feeds, progress, budget=BUDGET / 8)
    except ExecutionError:  # the verdict says what is wrong with a model that does not run or lacks an output
        return finding
    node = found.culprit and found.culprit.counterpart
    step, node = step_of_fault(whole, node, finding.verdicts) if node else (finding.step, None)
    return replace(finding, step=step, node=node, precision=found)
