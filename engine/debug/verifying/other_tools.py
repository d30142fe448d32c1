"""Whether agreeing outputs vouch for all that another tool changed. A `step` here is a whole pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.debug.recording.other_tools import Replacement
from passlens.engine.debug.recording.recording import Recording, Step
from passlens.engine.debug.values.weight_changes import ChangedWeight, changed_weights
from passlens.engine.debug.verifying.blame import Observation
from passlens.engine.debug.verifying.branches import Branch, ReachObserver
from passlens.engine.debug.verifying.comparison import DEFAULT, Tolerance, compare
from passlens.engine.debug.verifying.feeds.pairing import paired
from passlens.engine.debug.verifying.judges import INPUT, renamed
from passlens.engine.debug.verifying.rounding import MeasuredRounding
from passlens.engine.debug.verifying.silent_outputs import silent_outputs
from passlens.engine.debug.verifying.trial import Trial
from passlens.engine.debug.verifying.trial_set import choose_trials
from passlens.engine.debug.verifying.verdict import EXACT, Status, Verdict, not_checked, over_feeds, worst_of
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import Program
from passlens.engine.execute.checking import CheckingProgram
from passlens.engine.execute.feeds import SEED, inputs_by_id, output_types
from passlens.engine.formats.signatures import signatures_of, with_signature
from passlens.engine.formats.tflite import marks
from passlens.engine.ir import MAIN, If, Module, Ref, Scope, dtypes
from passlens.engine.ir.module import is_counted
from passlens.engine.ops import Cast, Not
from passlens.engine.rewrite import Pipeline
from passlens.engine.runners import EXECUTOR

#: How near two fingerprints are if their values are the same but for rounding.
_SAME = 1e-4


def beyond_outputs(trials: Sequence[Trial], step: Step) -> Verdict:
    """The verdict on the changes that the judge's outputs cannot show."""
    tolerance = trials[0].tolerance
    unseen = (*_changed_grids(step), *_other_signatures(step, tolerance), *_hidden_state(step, tolerance))
    verdict = worst_of((_untaken_branches(trials, step), _behind_silent_outputs(trials, step), *unseen))
    if verdict.holds and tolerance == DEFAULT and (weight := _lone_change_of_weights(step.diff)):
        return verdict.warning(
            f"input {weight.position} of {weight.reader} has other values, and the outputs do not show it; "
            "the feeds may not bring it out, or another weight may make up for it"
        )
    return verdict


def _lone_change_of_weights(diff: Diff) -> ChangedWeight | None:
    """A float weight that differs beyond rounding, if no operator has changed that could account for that."""
    if any(
        ref.op.computes for ref in (*(diff.before[id] for id in diff.removed), *(diff.after[id] for id in diff.added))
    ):
        return None
    if any(
        diff.before[old].op != diff.after[new].op for old, new in diff.changed.items() if diff.after[new].op.computes
    ):
        return None
    for weight in changed_weights(diff):
        old, new = weight.before.tensor, weight.after.tensor
        is_alike = (old.dtype, old.shape) == (new.dtype, new.shape) and dtypes.is_float(old.dtype)
        if is_alike and compare({"": old.array}, {"": new.array}).differs:
            return weight
    return None


def _changed_grids(step: Step) -> Iterator[Verdict]:
    """A judge compares stored integers, which on another grid stand for other numbers."""
    for kind, ends_of in ("input", lambda module: dict(module.signature)), ("output", output_types):
        old, new = ends_of(step.before), ends_of(step.after)
        for name, twin in paired([*old.items()], [*new.items()]).items():
            was, now = (getattr(type_, "quant", None) for type_ in (old[name], new[twin]))
            if was and now and was != now:
                yield Verdict(Status.DIFFERS, reason=f"the {kind} {name} has another scale or zero point")


def _other_signatures(step: Step, tolerance: Tolerance) -> Iterator[Verdict]:
    """A judge runs `main` alone."""
    kept = signatures_of(step.after).values()
    for key in (key for name, key in signatures_of(step.before).items() if name != MAIN):
        if key in kept:
            verdict = _in_executor(with_signature(step.before, key), with_signature(step.after, key), tolerance)
            yield verdict if verdict.holds else verdict.noting(f"in the signature {key}")
        else:  # an ONNX file holds only one
            yield Verdict(Status.DIFFERS, reason=f"the signature {key} is missing") if kept else EXACT


def _hidden_state(step: Step, tolerance: Tolerance) -> Iterator[Verdict]:
    """A runtime starts from the first values of a model's variables, and does not show their next ones."""
    if marks.VARIABLES.of(step.before.main.node):
        yield _in_executor(step.before, step.after, tolerance)


def _in_executor(before: Module, after: Module, tolerance: Tolerance) -> Verdict:
    run = Recording(before, Pipeline([Replacement(lambda _: after, "after")])).execute()
    with choose_trials(run, None, EXECUTOR, None, tolerance) as trial_set:
        return over_feeds(trial.between(INPUT, len(run)) for trial in trial_set.on_modules)


def _untaken_branches(trials: Sequence[Trial], step: Step) -> Verdict:
    diff = step.diff
    if not any(isinstance(node.op, If) for module in (diff.before, diff.after) for node in module.nodes.values()):
        return EXACT
    old, new = ReachObserver(diff.before), ReachObserver(diff.after)
    for number, reach in (step.previous, old), (step.number, new):
        for trial in trials:
            trial.observe(number, reach)
    verdicts, possible = [], set(new.possible())
    for branch in old.possible():
        if (heir := diff.survivors.get(branch[0])) is None:
            continue
        twin = heir, branch[1] ^ _is_negated(diff.before[branch[0]]) ^ _is_negated(diff.after[heir])
        for trial in trials if branch not in old.taken and twin in possible - new.taken else ():
            with suppress(ExecutionError), trial.bounded():
                verdicts.append(_as_if_taken(trial, old, branch, new, twin))
    for reach, edited in (old, diff.removed.union(diff.changed)), (new, diff.added.union(diff.changed.values())):
        module, untaken = reach.module, _untaken_scopes(reach)
        nodes = (module[id] for id in sorted(edited) if is_counted(module.nodes[id]))
        if ref := next((ref for ref in nodes if untaken & {ref.scope, *getattr(ref.op, "scopes", ())}), None):
            verdicts.append(not_checked(f"{ref} is changed in a branch that no feed takes; give inputs that take it"))
    return worst_of(verdicts)


def _is_negated(if_: Ref) -> bool:
    """Tools negate a condition and swap the branches."""
    condition, is_negated = if_.operands[0], False
    while isinstance(condition.op, (Not, Cast)) or condition.op.rearranges:
        condition, is_negated = condition.operands[0], is_negated ^ isinstance(condition.op, Not)
    return is_negated


def _untaken_scopes(reach: ReachObserver) -> set[Scope]:
    return {reach.scope_of(branch) for branch in reach.possible() if branch not in reach.taken}


def _as_if_taken(trial: Trial, old: ReachObserver, branch: Branch, new: ReachObserver, twin: Branch) -> Verdict:
    """Run a branch of each model on the feed, whatever its condition says."""
    name = f"the {'then' if branch[1] else 'else'} branch of {old.module[branch[0]]}"

    # The inner branches count only if both models run.
    ours, theirs = ReachObserver(old.module), ReachObserver(new.module)

    def compute(program: Program, reach: ReachObserver = ours, which: Branch = branch) -> dict[str, Any]:
        module, result = reach.module, reach.result_of(which)
        known = inputs_by_id(module, renamed(trial.feed, trial.run.start, module))
        return {name: program.evaluate([result], known, reach, SEED)[result]}

    expected, found = compute(CheckingProgram(old.module)), compute(CheckingProgram(new.module), theirs, twin)
    old.taken |= {branch, *ours.taken}
    new.taken |= {twin, *theirs.taken}
    rounding = MeasuredRounding(lambda: CheckingProgram(old.module), compute, expected)
    verdict = compare(expected, found, trial.tolerance, rounding)
    return verdict.noting("no feed takes that branch, so it was run as if taken") if verdict.differs else verdict


def _behind_silent_outputs(trials: Sequence[Trial], step: Step) -> Verdict:
    """Walk back from each such output through unchanged nodes, to values that say something and are right."""
    silent = silent_outputs(trials, step.number)
    if not silent:
        return EXACT
    vouched: set[int] = set()
    for trial in trials:
        theirs, ours = Observation(trial, step.previous), Observation(trial, step.number)
        telling = {id: found for id, found in ours.prints.items() if found.size and not found.is_uniform}
        vouched.update(id for id, found in telling.items() if theirs.index.nearest(found)[0] <= _SAME)
    for output in silent:
        if ref := _edited_before(step.diff, output.node, vouched):
            return not_checked(f"{output}, so it cannot show whether {ref} is right; give inputs that move it")
    return EXACT


def _edited_before(diff: Diff, end: int, vouched: set[int]) -> Ref | None:
    after: Module = diff.after
    edited, seen, pending = diff.added.union(diff.changed.values()), {0}, [end]
    counterparts = {new: old for old, new in diff.survivors.items()}
    while pending:
        if (id := pending.pop()) not in seen and id not in vouched and not after[id].is_const:
            seen.add(id)
            lost = not diff.removed.isdisjoint(
                ref.id
                for ref in (diff.before[counterparts[id]].operands if id in counterparts else ())
                if not ref.is_const
            )
            if (id in edited and is_counted(after.nodes[id])) or (lost and not vouched >= _data_operands(after[id])):
                return after[id]
            pending += after.nodes[id].inputs
    return None


def _data_operands(ref: Ref) -> set[int]:
    return {each.id for each in ref.operands if not each.is_const} or {0}
