"""Finding the first node that a runtime computes differently from the executor, by bisection over prefixes."""

from __future__ import annotations

import re
import tempfile
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from passlens.engine.debug.progress import Progress
from passlens.engine.debug.recording.recording import Recording
from passlens.engine.debug.verifying.comparison import AMPLIFIES, Tolerance
from passlens.engine.debug.verifying.crosschecking.dumps import against_dump
from passlens.engine.debug.verifying.crosschecking.prefixes import crossing, ending_at, main_nodes, results_of
from passlens.engine.debug.verifying.crosschecking.result import Crosscheck
from passlens.engine.debug.verifying.excerpt import ExcerptNodes, cut_out, is_plain
from passlens.engine.debug.verifying.feeds.inputs import Inputs
from passlens.engine.debug.verifying.judges import INPUT, FileJudge, ModuleJudge
from passlens.engine.debug.verifying.reproducer import Candidate, judging_options
from passlens.engine.debug.verifying.silent_outputs import silent_warnings
from passlens.engine.debug.verifying.trial import Trial, over_trials
from passlens.engine.debug.verifying.trial_set import is_random, trials_for
from passlens.engine.debug.verifying.verdict import Verdict, not_checked
from passlens.engine.errors import ExecutionError, PasslensError
from passlens.engine.execute import Program
from passlens.engine.execute.feeds import Feed
from passlens.engine.formats.files import current_file, source_file
from passlens.engine.ir import Module, Ref, TensorType, dtypes
from passlens.engine.rewrite import Pipeline
from passlens.engine.runners import EXECUTOR, Runner, Runtime
from passlens.engine.runners.runtimes import at_defaults

_MAX_EXCERPT_NODES = 30


def against_runtime(
    module: Module, runner: Runner, inputs: Inputs, tolerance: Tolerance, progress: Progress
) -> Crosscheck:
    if runner is EXECUTOR:
        raise PasslensError("a crosscheck compares a runtime with the executor; name another runtime than numpy")
    deployed = at_defaults(runner)
    with _judge(module, deployed) as judge:
        subject = judge.titles[1]
        if unknown := judge.modules.unknown_operators(0):
            return Crosscheck(subject, not_checked(f"the executor has no kernel for {min(unknown.values())}"))
        if is_random(module):
            return Crosscheck(subject, not_checked("the model draws random numbers, and each side draws its own"))
        trials, remarks = trials_for(judge.modules, judge, inputs, tolerance)
        outcomes = list[Verdict]()
        for trial in trials:
            progress(len(outcomes), 2 * len(trials))
            outcomes.append(_verdict(trial))
        verdict = over_trials(trials, outcomes).warning(*remarks)
        silent = silent_warnings(trials, 0)
    if not verdict.differs:
        is_doubted = verdict.holds and (silent or AMPLIFIES in verdict.warnings)
        inner = is_doubted and _PrefixBisection(module, deployed, trials[0].feed, tolerance).by_inner_values()
        if inner:
            hidden = inner.verdict.noting("the outputs hide it, so each node was judged on the runtime's own operands")
            return replace(inner, subject=subject, verdict=hidden)
        return Crosscheck(subject, verdict.warning(*silent))
    # The earliest feed is the plainest, and so the best to report.
    feed = next(trial.feed for trial, outcome in zip(trials, outcomes, strict=True) if outcome.differs)
    search = _PrefixBisection(module, deployed, feed, tolerance)
    if isinstance(runner, Runtime) and _PrefixBisection(module, runner, feed, tolerance).verdict(module).holds:
        verdict = verdict.noting(f"they agree once {subject}'s own graph rewrites and lower precision are off")
    found = search.first_wrong(progress)
    if found is None:
        return Crosscheck(subject, verdict.noting("no node can be named, since no part of the model alone shows it"))
    node, prefix, effect = found
    return Crosscheck(subject, verdict, node, effect, partial(search.candidates, node, prefix))


def _judge(module: Module, runner: Runner) -> FileJudge:
    """The model as a run of no steps, whose input the executor runs and whose result the runtime does."""
    return FileJudge(ModuleJudge(Recording(module, Pipeline([]))), (EXECUTOR, runner), None)


def _verdict(trial: Trial) -> Verdict:
    """That a runtime refuses a model or a feed is no wrong number."""
    if not isinstance(trial.outputs(INPUT), ExecutionError) and isinstance(found := trial.outputs(0), ExecutionError):
        return not_checked(found)
    return trial.between(INPUT, 0)


class _PrefixBisection:
    def __init__(self, module: Module, runner: Runner, feed: Feed, tolerance: Tolerance) -> None:
        self._module = module
        self._runner = runner
        self._feed = feed
        self._tolerance = tolerance
        self._file = current_file(module)
        #: A TFLite file is given other outputs in place, so that the runtime runs its very operators.
        self._is_flatbuffer = self._file is not None and self._file.suffix.lower() == ".tflite"
        self._is_flatbuffer &= ".tflite" in runner.endings

    def verdict(self, module: Module, feed: Feed | None = None) -> Verdict:
        with _judge(module, self._runner) as judge, suppress(PasslensError):
            return _verdict(Trial(judge.modules, judge, feed or self._feed, True, self._tolerance))
        return not_checked("this part cannot be written")

    def by_inner_values(self) -> Crosscheck | None:
        """With every value exposed, no node inherits an error. That switches fusions off, and so comes second."""
        module = self._module
        results = (value for ref in main_nodes(module) for value in results_of(ref))
        values = [value for value in results if isinstance(value.type, TensorType) and value.node.value_name]
        # A runtime computes float16 as float32 where it can, and then shows values that its nodes did not read.
        is_half = any(getattr(value.type, "dtype", None) == dtypes.FLOAT16 for value in values)
        if self._is_flatbuffer or is_half or not values:
            return None
        with _judge(ending_at(module, values, shielded=False), self._runner) as judge, suppress(PasslensError):
            outputs = judge.outputs(0, self._feed)
            dump = {
                value.node.value_name: outputs[name] for value in values if (name := f"probe {value.id}") in outputs
            }
            return against_dump(module, dump, self._feed, self._tolerance)
        return None

    def first_wrong(self, progress: Progress) -> tuple[Ref, Module, Verdict] | None:
        """The last node of the shortest prefix that differs, that prefix, and the verdict on it."""
        order = main_nodes(self._module)
        if self._is_flatbuffer:  # one operator of the file may be several nodes, of which the last has its name
            from passlens.engine.formats.tflite.output_patching import tensor_names

            names = tensor_names(self._file)  # type: ignore[arg-type]
            lengths = [n for n, ref in enumerate(order, 1) if {v.node.value_name for v in results_of(ref)} & names]
        else:
            lengths = list(range(1, len(order) + 1))

        @cache
        def probe(length: int) -> tuple[Module, Verdict]:
            progress(min(probe.cache_info().currsize, len(order).bit_length()), len(order).bit_length() + 1)
            return self._prefix(crossing(self._module, order[:length]))

        at = bisect_left(lengths, True, key=lambda length: probe(length)[1].differs)
        if at == len(lengths):
            return None
        prefix, verdict = probe(lengths[at])
        node = order[lengths[at] - 1]
        if worst := verdict.worst:
            position = worst.position and worst.position[0 if self._is_flatbuffer else 1 :]
            value = self._module[int(worst.value.removeprefix("probe ").partition(".")[0])]
            worst = worst._replace(value=value.node.value_name, position=position)
            if position is None and not self._is_flatbuffer:  # the shapes have the shield's axis too
                expected, found = (re.sub(r"\[1(, )?", "[", each, count=1) for each in (worst.expected, worst.found))
                worst = worst._replace(expected=expected, found=found)
            verdict = verdict._replace(worst=worst)
        return node, prefix, verdict

    def _prefix(self, values: list[Ref]) -> tuple[Module, Verdict]:
        if not self._is_flatbuffer:
            return (prefix := ending_at(self._module, values, shielded=True)), self.verdict(prefix)
        from passlens.engine.formats.tflite.output_patching import tensor_names, with_outputs

        assert self._file is not None
        names = tensor_names(self._file)
        values = [value for value in values if value.node.value_name in names]
        prefix = ending_at(self._module, values, shielded=False)
        with tempfile.TemporaryDirectory(prefix="passlens-") as folder:
            path = Path(folder, "prefix.tflite")
            path.write_bytes(with_outputs(self._file, [value.node.value_name for value in values]))
            prefix.file = source_file(path)
            return prefix, self.verdict(prefix)

    def candidates(self, node: Ref, prefix: Module) -> Iterator[Candidate]:
        """The node alone, then with more and more of what it reads, then all before it, then the whole model."""
        if self._is_flatbuffer:
            yield self._candidate(self._module, self._feed, as_read=True)
            return
        module, inside = self._module, {node.id, *(value.id for value in results_of(node))}
        cone = [id for id in module.post_order(inside) if not module[id].is_const]
        values = Program(module).values(self._feed, cone)
        while len(inside) <= _MAX_EXCERPT_NODES:
            if cut := cut_out([ExcerptNodes(module, inside, [value.id for value in results_of(node)])], values):
                (excerpt,), feed = cut
                ends = excerpt.result.operands if len(results_of(node)) > 1 else [excerpt.result]
                for each in excerpt, ending_at(excerpt, ends, shielded=True):
                    if self.verdict(each, feed).differs:
                        yield self._candidate(each, feed)
            if not (more := {each.id for id in inside for each in module[id].operands if is_plain(each)} - inside):
                break
            inside |= more
        yield self._candidate(prefix, self._feed)
        yield self._candidate(module, self._feed, as_read=True)

    def _candidate(self, module: Module, feed: Feed, as_read: bool = False) -> Candidate:
        """The command line cannot call a user's own runner, so what that gave goes along as a dump."""
        words = ("crosscheck", "BEFORE", *judging_options("--runtime", self._runner.name, self._tolerance))
        if isinstance(self._runner, Runtime):
            return Candidate(module, None, feed, words, as_read=as_read)
        with _judge(module, self._runner) as judge:
            dump = judge.outputs(0, feed)
        return Candidate(module, None, feed, (*words, "--tensors", "TENSORS"), tensors=dump, as_read=as_read)
