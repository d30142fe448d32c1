"""The verdicts on the steps of another tool's pass.

Where one local change ends and the next begins is a guess, and two changes may be right only together. So the outputs
of the whole pass decide whether it is wrong, and the verdicts on its steps say where.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from passlens.engine.debug.recording.recording import Recording, Step
from passlens.engine.debug.verifying.judges import INPUT
from passlens.engine.debug.verifying.other_tools import beyond_outputs
from passlens.engine.debug.verifying.rewrites import Evidence, RewriteVerdicts
from passlens.engine.debug.verifying.trial import Trial
from passlens.engine.debug.verifying.verdict import EXACT, Status, Verdict, not_checked, over_feeds, worst_of
from passlens.engine.ir import Ref
from passlens.engine.runners import EXECUTOR


def tool_passes(run: Recording) -> Iterator[Step]:
    """Each pass of another tool that changed the model, as one step."""
    return (run[record.end].whole_pass for record in run.passes if record.inferred and record.steps)


def judge_tools(judged: Sequence[Trial], executed: Sequence[Trial], verdicts: RewriteVerdicts) -> None:
    """Settle the verdicts on the steps of each pass by the verdict on the whole pass.

    The `judged` trials run the file that it really returned. The `executed` ones see only passlens's reading of it.
    """
    run = judged[0].run
    for whole in tool_passes(run):
        last, steps = whole.number, whole.record.steps
        verdict, witness = not_checked("no runtime ran its file"), executed[0]
        if run.file_at(last) and judged[0].judge.runners[1] is not EXECUTOR:
            verdict, witness = _on_outputs(judged, whole)
        if verdict.status is Status.NOT_CHECKED:
            is_known = len(steps) == 1 or all(verdicts[step].holds for step in steps)
            verdict, witness = (verdicts[last], witness) if is_known else _on_outputs(executed, whole)
        hidden = beyond_outputs(executed, whole) if verdict.holds else EXACT
        if not (verdict := worst_of((verdict, hidden))).differs:
            _vouch(whole, verdict, verdicts)
            verdicts[last] = worst_of((verdicts[last], hidden))
        elif len(steps) == 1 or not any(verdicts[step].differs for step in steps):
            verdicts[last] = verdict
            if witness is not executed[0] or last not in verdicts.evidence:
                verdicts.evidence[last] = Evidence(witness)


def _on_outputs(trials: Sequence[Trial], whole: Step) -> tuple[Verdict, Trial]:
    pair = whole.previous or INPUT, whole.number
    for each, trial in product(pair, trials):  # a step is loaded once for all feeds
        trial.outputs(each)
    outcomes = [trial.between(*pair) for trial in trials]
    witness = next((trial for trial, own in zip(trials, outcomes, strict=True) if own.differs), trials[0])
    return over_feeds(outcomes), witness


def _vouch(whole: Step, verdict: Verdict, verdicts: RewriteVerdicts) -> None:
    """Give the verdict on the outputs to the steps that do not hold alone."""
    record, is_split = whole.record, len(whole.record.steps) > 1
    differing = [step for step in record.steps if is_split and verdicts[step].differs]
    for step in record.steps:
        if verdicts[step].status is Status.NOT_CHECKED and verdict.holds:
            verdicts[step] = verdict.noting(f"judged by the outputs of {record.name}") if is_split else verdict
    for step in differing:
        verdicts[step] = verdict.noting(f"alone it {verdicts[step].summary}").warning(
            f"{whole.run[differing[0]]} changes values, but the outputs of the pass agree; "
            "another of its changes may make up for it"
        )


def step_of_fault(whole: Step, wrong: Ref | None, verdicts: Mapping[int, Verdict]) -> tuple[Step, Ref | None]:
    """The step of a pass to blame, and the wrong node as that step has it. `wrong` is a node of the pass's result."""
    run, last = whole.run, whole.number
    differing = [step for step in whole.record.steps if verdicts[step].differs]
    earlier = whole.rewrite.derived_from.get(wrong.id, 0) if wrong and run.is_wholesale(last) else 0
    for step in differing or whole.record.steps:
        rewrite = run.trace[step - 1]
        is_made = rewrite.after.get(earlier) and (earlier == rewrite.root or not rewrite.before[earlier])
        if step != last and is_made:
            return run[step], run[step].after[earlier]
    if not differing or (differing[-1] == last and wrong) or differing == [last]:
        return run[last], wrong
    first = run[differing[0]]
    result = first.after[first.rewrite.stands_for[first.rewrite.root]]
    return first, result if result.id == first.rewrite.root and not result.is_const else None
