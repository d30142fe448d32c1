"""The recipe: all that makes a run, as one value that never changes."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from passlens.engine.debug.recording.pipelines import PipelineLike, as_passes, rule_set_name
from passlens.engine.debug.recording.places import Place
from passlens.engine.debug.recording.source import Source
from passlens.engine.debug.recording.stages import Insertion, StopAfter, does_work, foreign, sections_of
from passlens.engine.debug.recording.user_rules import UserRules
from passlens.engine.errors import ModelError, PassError
from passlens.engine.formats import format_of
from passlens.engine.ir import Module
from passlens.engine.passes.lowering import lowering_for
from passlens.engine.precision.calibration import Calibration
from passlens.engine.rewrite import Group, Off, Pass, Pipeline
from passlens.engine.targets import TARGETS


@dataclass(frozen=True)
class Recipe:
    """All that makes a run: the source, the sizes, the opset, the target, the stages, the skips and the insertions.

    Equal recipes make equal runs. The command line, the saved run and the Python call each spell one.
    """

    source: Source
    #: The pipeline, in order, with its `Off` and `StopAfter` members.
    stages: tuple[Pass, ...] = ()
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    opset: int | None = None
    #: Each leaves out one rewrite and its repeats, or without a node the whole rule.
    skips: frozenset[Place] = frozenset()
    insertions: tuple[Insertion, ...] = ()
    #: The name of a target. If there is one, the run ends by lowering what that lacks.
    target: str | None = None
    #: The user's real inputs, for the passes that calibrate.
    calibration: Calibration | None = None

    @property
    def passes(self) -> list[Pass]:
        """The stages that do work, and then the inserted passes."""
        return [*filter(does_work, self.stages), *(each for _, passes in self.insertions for each in passes)]

    @property
    def off(self) -> list[str]:
        """The names of the passes that are switched off."""
        return list(dict.fromkeys(each.target for each in self.stages if isinstance(each, Off)))

    @property
    def only_switches_off(self) -> bool:
        """Whether it has a `-Name`, and neither a pass nor a lowering for its target that this could apply to."""
        if self.passes or not self.off:
            return False
        lowering = Pipeline([lowering_for(TARGETS.named(self.target))] if self.target else [])
        return not {each.name for each in lowering.leaves()}.issuperset(self.off)

    @property
    def rule_sets(self) -> list[UserRules]:
        return [each for each in foreign(self.passes) if isinstance(each, UserRules)]

    @property
    def tool_files(self) -> dict[Path, Pass]:
        """The stages that hold other libraries' passes, by the file that each came from."""
        return {path: each for each in self.passes if (path := tool_file(each))}

    @property
    def places(self) -> list[Place]:
        """Every rewrite that it names."""
        stops = (Place.parse(each.rewrite) for each in self.stages if isinstance(each, StopAfter))
        return list(dict.fromkeys([*sorted(self.skips, key=str), *(each.after for each in self.insertions), *stops]))

    @property
    def needs_verifying(self) -> bool:
        """Whether any of its work is not known to be passlens's own, or is a guess. A saved run may claim anything."""
        passes = self.passes
        return self.source.is_saved_run or any(foreign(passes)) or any(each.needs_verifying for each in passes)

    @property
    def calibrates(self) -> bool:
        """Whether one of its passes depends on the calibration."""
        return any(map(calibrates, self.passes))

    def load(self) -> Module:
        """The module at step 0."""
        if self.target:
            TARGETS.named(self.target)
        try:
            return self.source.load(self.dims, self.shapes, self.opset)
        except ModelError as error:
            from passlens.engine.passes.editing.freeing import FreeBatch, FreeSize

            for each in self.passes:
                if isinstance(each, FreeBatch | FreeSize) and each.size in self.dims and repr(each.size) in str(error):
                    raise ModelError(
                        f"{each.name} opens the size {each.size}, so the model as loaded does not have it; "
                        f"write the model and give the size for that file, or use `passlens memory --over {each.size}`"
                    ) from error
            raise

    def starts_like(self, other: Recipe) -> bool:
        """Whether both have the same module at step 0."""
        mine, theirs = ((each.source, each.dims, each.shapes, each.opset, each.target) for each in (self, other))
        return mine == theirs

    def read(self, pipeline: PipelineLike, rules: Sequence[UserRules] = ()) -> tuple[Pass, ...]:
        """The passes of a pipeline that may name this recipe's own rules and tools, and further `rules`."""
        known = [*(each for each in self.passes if each.inferred and isinstance(each, Group)), *foreign(self.passes)]
        for own in rules:
            known.append(_named_apart(own, known))
        passes: list[Pass] = []
        for each in as_passes(pipeline, known):
            passes.append(_named_apart(each, [*known, *passes]) if isinstance(each, UserRules) else each)
        return tuple(passes)

    def with_stages(self, stages: Iterable[Pass], insertions: Iterable[Insertion] | None = None) -> Self:
        """This recipe with other stages.

        A user's pass that it thereby loses takes its `-Name` along, which would name nothing.
        """
        new = replace(self, stages=tuple(stages), insertions=self.insertions if insertions is None else (*insertions,))
        lost = {each.name for each in foreign(self.passes)} - {each.name for each in foreign(new.passes)}
        return replace(new, stages=tuple(p for p in new.stages if not (isinstance(p, Off) and p.target in lost)))

    def extended(self, passes: Sequence[Pass]) -> Self:
        """With these passes last, though before the closing `-Name`s."""
        end = max((number for number, each in enumerate(self.stages, 1) if not isinstance(each, Off)), default=0)
        return self.with_stages([*self.stages[:end], *passes, *self.stages[end:]])

    def switched(self, name: str, on: bool) -> Self:
        """With the pass of this name on or off, wherever it occurs."""
        off, stages = Off(target=name), list[Pass]()
        for section in sections_of([each for each in self.stages if each != off]):
            stop = [each for each in section if isinstance(each, StopAfter)]
            stages += [*section[: len(section) - len(stop)], *([] if on else [off]), *stop]
        return self.with_stages(stages)

    def applies(self, rules: UserRules) -> bool:
        """Whether it has some version of these rules: their file, or without a file a rule of each name."""
        same = [each for each in self.rule_sets if each.path == rules.path]
        names = {rule.name for each in same for rule in each.rules}
        return bool(same) and (rules.path is not None or all(rule.name in names for rule in rules.rules))

    def with_rules(self, rules: UserRules) -> Self:
        """With `rules` wherever an earlier version of them was: that of the same file, or a rule of the same name."""
        return self.mapped(lambda each: each.updated(rules) if isinstance(each, UserRules) else each)

    def mapped(self, change: Callable[[Pass], Pass]) -> Self:
        insertions = tuple(Insertion(after, tuple(map(change, passes))) for after, passes in self.insertions)
        return replace(self, stages=tuple(map(change, self.stages)), insertions=insertions)

    def command(self, output: str) -> str | None:
        """The command that writes its result to `output`. None if it has what only Python can name."""
        source = self.source
        files = list(dict.fromkeys([*(each.path for each in self.rule_sets if each.path), *self.tool_files]))
        if not source.can_be_named or not all(_can_be_spelled(each) for each in self.passes):
            return None

        feeds = source.feeds
        if self.calibration and self.calibrates and not (feeds := self.calibration.paths):
            return None
        names = {each.name: _spelled(each, files) for each in (*self.rule_sets, *self.tool_files.values())}

        def spelled(passes: Iterable[Pass]) -> str:
            renamed = (Off(target=names.get(p.target, p.target)) if isinstance(p, Off) else p for p in passes)
            return ",".join(_spelled(each, files) for each in renamed) or "none"

        # Under its own name, a sample would add the rules that it brings.
        model = str(source.path if source.rules and not files else source.name)
        stages = () if self.only_switches_off else self.stages
        words = ["passlens", "run", model, "-p", spelled(stages), "-o", output]
        words += [word for file in files for word in ("--rules", str(file))]
        words += [f"--signature={source.loading['signature']}"] if "signature" in source.loading else []
        words += [f"--inputs={file}" for file in feeds]
        words += [f"--dim={name}={size}" for name, size in self.dims.items()]
        words += [f"--shape={name}={','.join(map(str, shape))}" for name, shape in self.shapes.items()]
        words += [] if self.opset is None else [f"--opset={self.opset}"]
        words += [f"--target={self.target}"] if self.target not in (None, format_of(output).target.name) else []
        words += [f"--skip={place}" for place in sorted(map(str, self.skips))]
        words += [word for after, passes in self.insertions for word in ("--after", str(after), spelled(passes))]
        return " ".join(map(_shell_word, words))

    def __str__(self) -> str:
        inserted = (f", with {Pipeline(passes)} after {after}" for after, passes in self.insertions)
        return f"{Pipeline(self.stages)}{''.join(inserted)}"


def _shell_word(word: str) -> str:
    """A pipeline that holds names reads best in double quotes, where a shell takes it as it is."""
    return f'"{word}"' if "'" in word and set(word).isdisjoint('"$`\\!\n') else shlex.quote(word)


def tool_file(pass_: Pass) -> Path | None:
    """The Python file whose passes of other libraries this one holds."""
    return getattr(pass_, "path", None) if pass_.inferred else None


def calibrates(pass_: Pass) -> bool:
    return any(getattr(each, "calibrates", False) for each in (pass_.leaves() if isinstance(pass_, Group) else [pass_]))


def _named_apart(rules: UserRules, others: Sequence[Pass]) -> UserRules:
    """Under the name that the same rules have among the `others`, or else one that none of those has."""
    if same := next((each for each in others if isinstance(each, UserRules) and each.is_version_of(rules)), None):
        return rules.named(same.name)
    taken = {each.name for each in others}
    names = (rule_set_name(number, rules.name) for number in range(len(taken) + 1))
    return rules.named(next(name for name in names if name not in taken))


def _can_be_spelled(pass_: Pass) -> bool:
    if isinstance(pass_, UserRules):
        return pass_.path is not None and not pass_.is_stale
    if tool_file(pass_):
        return True
    try:
        return as_passes(str(pass_)) == [pass_]
    except PassError:
        return False


def _spelled(pass_: Pass, files: Sequence[Path]) -> str:
    """The pipeline as a command line spells it.

    A command line names rule files by their order, whatever they are called here.
    """
    if path := tool_file(pass_):
        return rule_set_name(files.index(path))
    if not isinstance(pass_, UserRules) or pass_.path is None:
        return str(pass_)
    number = files.index(pass_.path)
    if pass_.only is None:
        return rule_set_name(number)
    return f"{rule_set_name(number)}.{pass_.only}" if number else pass_.only
