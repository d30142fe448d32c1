"""A fault cut out of its model: a few nodes, their inputs, and a command that was seen to show it."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from passlens.engine import formats
from passlens.engine.debug.recording.other_tools import NamedTool, OtherTool, ToolPipeline
from passlens.engine.debug.recording.recording import Recording, Step
from passlens.engine.debug.recording.user_rules import UserRules
from passlens.engine.debug.verifying.comparison import DEFAULT, Tolerance
from passlens.engine.debug.verifying.excerpt import ExcerptNodes, cut_out, is_plain
from passlens.engine.debug.verifying.feeds.archives import write_arrays
from passlens.engine.debug.verifying.feeds.inputs import Inputs, first_feed
from passlens.engine.debug.verifying.judges import renamed
from passlens.engine.debug.verifying.region import RewriteRegion
from passlens.engine.errors import ExecutionError, ExportError, PasslensError, ToolCrash
from passlens.engine.execute.checking import CheckingProgram
from passlens.engine.execute.feeds import SEED, Feed
from passlens.engine.formats import files
from passlens.engine.formats.onnx_target import ONNX
from passlens.engine.ir import Module, Ref
from passlens.engine.rewrite import Pass, Pipeline
from passlens.engine.runners import EXECUTOR, RUNNERS, Runtime

#: A rule may look at nodes that it does not touch. Up to this many are taken along to make it fire again.
_MAX_NODES = 10
_COMMAND_FILE = "command.txt"
_STEMS = ("before", "after", "inputs", "tensors", "rules")
#: The exit status with which a command says that results differ.
_DIFFERS = 1
#: That with which it says that a pass crashed, and so nothing could be checked.
_CRASHED = 3


class Witness(NamedTuple):
    """What is needed to reproduce a fault."""

    feed: Feed
    #: The name of the runner that saw it.
    judge: str
    tolerance: Tolerance = DEFAULT
    #: The values on which the rewrite differs, by id, unless they are the last that the feed gives.
    values: Mapping[int, Any] | None = None


class Reproducer(NamedTuple):
    """A reproducer that has been written: its files, and the command that shows the fault."""

    folder: Path
    #: The model that the command takes, and what the rewrite makes of it. A fault of a runtime has no `after`.
    before: Module
    after: Module | None
    feed: Feed
    #: To be run in the folder. It ends with exit status 1, or for a crash 3, for as long as the fault is there.
    command: str

    def __repr__(self) -> str:
        count = self.before.call_count
        return f"{count} {'node' if count == 1 else 'nodes'} in {self.folder}; run there: {self.command}"


class Candidate(NamedTuple):
    """A reproducer that has not been run yet."""

    before: Module
    after: Module | None
    feed: Feed
    #: The words after `passlens`, in which BEFORE and AFTER stand for the two files.
    words: tuple[str, ...]
    rules: Path | None = None
    #: A device's dump, for which the word TENSORS stands.
    tensors: Mapping[str, Any] | None = None
    #: Whether each model is copied from the file that it was read from, if it has one.
    as_read: bool = False
    #: The exit status with which the command shows the fault.
    status: int = _DIFFERS


def reproduce_step(
    step: Step, witness: Witness, is_drift: bool, folder: str | os.PathLike[str], wrong: Ref | None = None
) -> Reproducer:
    """`wrong` is the first node that goes wrong, if the step is another tool's work."""
    foreign = _foreign_candidates(step, witness, wrong) if step.record.inferred and not is_drift else ()
    return write_reproducer(chain(foreign, _candidates(step, witness, is_drift)), folder)


def reproduce_crash(run: Recording, inputs: Inputs, folder: str | os.PathLike[str]) -> Reproducer:
    """Write the smallest model found on which the pass that ended the run still crashes."""
    from passlens.engine.debug.verifying.reduction import reduced

    if not isinstance(run.error, ToolCrash) or not isinstance(tool := run.passes[-1].pass_, OtherTool):
        raise PasslensError("no pass of another tool crashed while it ran here, so there is no crash to reproduce")
    if (spelling := _tool_spelling(run, tool)) is None:
        raise ExportError(f"no command can run {tool.name}; define it in a file, and give that as rules")
    feed = renamed(first_feed(run.start, inputs), run.start, run.result)
    smallest = reduced(tool, run.result, feed, None, DEFAULT)
    models = [*([(smallest[0].start, smallest[1])] if smallest else []), (run.result, feed)]
    words = ("run", "BEFORE", *spelling[0])
    candidates = (Candidate(model, None, feed, words, spelling[1], None, True, _CRASHED) for model, feed in models)
    return write_reproducer(candidates, folder)


def write_reproducer(candidates: Iterable[Candidate], folder: str | os.PathLike[str]) -> Reproducer:
    """Write the first candidate whose command, run on its files, shows the fault by its exit status."""
    folder = Path(folder)
    taken = [file.name for stem in _STEMS for file in folder.glob(f"{stem}.*")]
    taken += [_COMMAND_FILE] if (folder / _COMMAND_FILE).exists() else []
    if taken and not _holds_reproducer(folder):  # an earlier reproducer may be overwritten, but nothing else
        raise ExportError(f"{folder} already has a {taken[0]}; choose another folder")
    for name in taken:  # before any is written, so that a refusal leaves the folder whole
        files.check_output(folder / name)
    for candidate in candidates:
        with tempfile.TemporaryDirectory(prefix="passlens-") as scratch:
            words = _write_files(candidate, Path(scratch))
            command = [sys.executable, "-P", "-m", "passlens.workbench", *words]
            done = subprocess.run(command, cwd=scratch, capture_output=True)
            if done.returncode != candidate.status or not done.stdout:  # Python exits with 1 too, if it cannot start us
                continue
        files.make_folder(folder)
        return Reproducer(folder, *candidate[:3], shlex.join(["passlens", *_write_files(candidate, folder)]))
    raise ExportError(
        "no reproducer was written, since the fault does not show when the command line runs it from files"
    )


def _holds_reproducer(folder: Path) -> bool:
    file = folder / _COMMAND_FILE
    return file.is_file() and re.fullmatch(rb"passlens \w+ before\.\w+ .*\n", file.read_bytes()) is not None


def judging_options(option: str, judge: str, tolerance: Tolerance) -> tuple[str, ...]:
    """A runner that only this process knows gives way to the default, which may see the fault too."""
    named = (option, judge) if RUNNERS.get(judge) is EXECUTOR or isinstance(RUNNERS.get(judge), Runtime) else ()
    stated = (f"--{name.replace('_', '-')}={value}" for name, value in asdict(tolerance).items() if value is not None)
    return (*named, *stated)


def _foreign_candidates(step: Step, witness: Witness, wrong: Ref | None) -> Iterator[Candidate]:
    """A few nodes on which the tool goes wrong again, then a few of each model, then the two files as they were."""
    from passlens.engine.debug.verifying.paired_excerpts import paired_excerpts
    from passlens.engine.debug.verifying.reduction import reduced

    tool, options = step.record.pass_, judging_options("--judge", witness.judge, witness.tolerance)
    whole = step.whole_pass
    feed, compare = renamed(witness.feed, step.run.start, whole.before), ("diff", "BEFORE", "AFTER", *options)
    suspects = {step.before.nodes[id].value_name for id in step.rewrite.matched}
    judging = witness.judge, witness.tolerance
    if isinstance(tool, OtherTool) and (found := reduced(tool, whole.before, feed, *judging, suspects)):
        small = found[0].start, found[0].result, found[1]
        if spelling := _tool_spelling(step.run, tool):
            yield Candidate(*small, ("culprit", "BEFORE", *spelling[0], *options), spelling[1], as_read=True)
        yield Candidate(*small, compare, as_read=True)
    if not step.run.is_wholesale(step.number):
        yield from (Candidate(*each, compare) for each in islice(_excerpts(step, witness), 1))
    elif wrong:
        yield from (Candidate(*each, compare) for each in paired_excerpts(step, wrong, witness.feed))
    yield Candidate(whole.before, whole.after, feed, compare, as_read=True)


def _tool_spelling(run: Recording, tool: OtherTool) -> tuple[tuple[str, ...], Path | None] | None:
    """The options that run this pass alone, and the file that defines it. None if only Python can name it."""
    for each in run.recipe.passes:
        if isinstance(each, ToolPipeline) and each.path and tool in each.leaves():
            return ("-p", tool.name, "--rules", "rules.py"), each.path
    return (("-p", tool.name), None) if isinstance(tool, NamedTool) else None


def _candidates(step: Step, witness: Witness, is_drift: bool) -> Iterator[Candidate]:
    """From the most useful on: a few nodes on which the pass goes wrong again, two small files, two whole ones."""
    pass_, options = step.record.pass_, judging_options("--judge", witness.judge, witness.tolerance)
    if isinstance(pass_, UserRules):
        pass_ = pass_.alone(step.rewrite.rule) or pass_
    rules = pass_.path if isinstance(pass_, UserRules) else None
    can_be_named = rules is not None if isinstance(pass_, UserRules) else not step.record.inferred
    rerun = ("culprit", "BEFORE", "-p", str(pass_), *(("--rules", "rules.py") if rules else ()), *options)
    compare = ("diff", "BEFORE", "AFTER", *options)
    excerpts = [] if is_drift else list(_excerpts(step, witness))
    for excerpt in excerpts if can_be_named else ():
        if _fires(pass_, excerpt[0]):
            yield Candidate(*excerpt, rerun, rules)
    yield from (Candidate(*excerpt, compare) for excerpt in excerpts[:1] + excerpts[1:][-1:])
    before = step.run.start if is_drift else step.before
    whole = before, step.after, renamed(witness.feed, step.run.start, before)
    if can_be_named and not is_drift:
        yield Candidate(*whole, rerun, rules)
    yield Candidate(*whole, compare)


def _excerpts(step: Step, witness: Witness) -> Iterator[tuple[Module, Module, Feed]]:
    """The rewrite's region, and then larger ones, each with the operands of the last."""
    before, after = step.before, step.after
    region = None if step.run.is_wholesale(step.number) else RewriteRegion.of(step.rewrite, before, after)
    if region is None:
        return
    heirs = set(region.results.values())
    inside = (region.upstream(step.rewrite) - heirs | region.results.keys()) & before.nodes.keys()
    values = {id: value for id, value in _values(step, witness, region).items() if id not in region.changed}
    is_first = True
    while cut := cut_out(
        [
            ExcerptNodes(before, inside, list(region.results)),
            ExcerptNodes(after, {*inside, *region.changed}, list(region.results.values())),
        ],
        values,
    ):
        (old, new), feed = cut
        if not is_first and old.call_count > _MAX_NODES:
            return
        yield old, new, feed
        more = {source.id for id in inside for source in before[id].operands if is_plain(source)} - inside
        if not more:
            return
        inside, is_first = inside | more, False


def _values(step: Step, witness: Witness, region: RewriteRegion) -> Mapping[int, Any]:
    if witness.values is not None:
        return witness.values
    before = step.before
    computed = (id for id in before.post_order([*region.results, *region.results.values()]) if not before[id].is_const)
    try:
        return CheckingProgram(before).values(renamed(witness.feed, step.run.start, before), computed, SEED)
    except ExecutionError:
        return {}


def _fires(pass_: Pass, module: Module) -> bool:
    with suppress(PasslensError):
        return len(Recording(module, Pipeline([pass_])).execute()) > 0
    return False


def _write_files(candidate: Candidate, folder: Path) -> list[str]:
    """Returns the words of the command."""
    models = {"BEFORE": candidate.before, "AFTER": candidate.after}
    names = {word: _save(module, folder / word.lower(), candidate.as_read) for word, module in models.items() if module}
    if candidate.tensors:
        write_arrays(folder / names.setdefault("TENSORS", "tensors.npz"), candidate.tensors)
    write_arrays(folder / "inputs.npz", candidate.feed)
    words = [*(names.get(word, word) for word in candidate.words), "--inputs", "inputs.npz"]
    if candidate.rules and candidate.rules != (folder / "rules.py").absolute():
        _write(folder / "rules.py", candidate.rules.read_bytes())
    _write(folder / _COMMAND_FILE, f"{shlex.join(['passlens', *words])}\n".encode())
    return words


def _save(module: Module, stem: Path, as_read: bool) -> str:
    """As ONNX if that holds the very nodes, since export would expand an extension and hide it from the rule."""
    if as_read and (source := files.current_file(module)):
        _write(path := stem.with_suffix(source.suffix.lower()), source.read_bytes())
        return path.name
    is_onnx = all(ONNX.for_model(module).has(node.op) for node in module.nodes.values() if node.op.computes)
    path = stem.with_suffix(".onnx" if is_onnx else ".ir")
    try:
        formats.save(module, path)
    except ExportError:
        formats.save(module, path := stem.with_suffix(".ir"))
    return path.name


def _write(path: Path, content: bytes) -> None:
    with files.writing(path) as file:
        file.write(content)
