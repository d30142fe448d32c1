"""What a user can give as a pipeline: its spelling, passes, rules, or functions over ModelProto."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from passlens.engine.debug.recording.source import stamp_of
from passlens.engine.debug.recording.stages import StopAfter
from passlens.engine.debug.recording.user_rules import UserRules, load_rules, rules_in, run_python_file
from passlens.engine.errors import PassError
from passlens.engine.passes import find_pass, parse_pipeline
from passlens.engine.rewrite import Group, Pass, Pipeline, Rule

Member: TypeAlias = str | Pass | type[Pass] | Rule | Callable[[Any], Any]
PipelineLike: TypeAlias = Member | Sequence[Member]
RulesLike: TypeAlias = str | os.PathLike[str] | UserRules | Rule | Sequence[Rule]
#: One set of rules, or several files of them.
RuleSetsLike: TypeAlias = RulesLike | Sequence[str | os.PathLike[str]]

#: How the names of other people's optimisers begin.
_OTHER_TOOLS = ("onnxsim", "onnxslim", "onnxoptimizer", "onnxscript", "ort-", "ort_")


def as_passes(pipeline: PipelineLike, known: Sequence[Pass] = ()) -> list[Pass]:
    """Build a list of passes from what a user gave.

    A spelling may name the `known` passes, and their rules one by one.
    """
    members = pipeline if isinstance(pipeline, list | tuple) else [pipeline]
    return [each for member in members for each in _passes(member, known)]


def surrounded(passes: Sequence[Pass], rules: Sequence[UserRules]) -> list[Pass]:
    return [*rules, *passes, *rules] if passes else list(rules)


def as_rules(rules: RulesLike) -> UserRules:
    if isinstance(rules, str | os.PathLike):
        return load_rules(rules)
    return rules if isinstance(rules, UserRules) else UserRules([rules] if isinstance(rules, Rule) else rules)


def as_own_passes(rules: RuleSetsLike | None) -> list[Pass]:
    """A pass for each of a user's sets of rules. Several files are called `rules`, `rules2` and so on.

    A file may hold the passes, rules and functions of other libraries instead.
    """
    given = [rules] if isinstance(rules, str | os.PathLike) else rules
    if isinstance(given, list | tuple) and all(isinstance(each, str | os.PathLike) for each in given):
        return [pass_of_file(path, rule_set_name(number)) for number, path in enumerate(given)]
    return [] if rules is None else [as_rules(rules)]  # type: ignore[arg-type]


def pass_of_file(path: str | os.PathLike[str], name: str) -> Pass:
    """Run a Python file, and take its rules or its passes of other libraries."""
    file = Path(os.path.abspath(path))
    stamp, names = stamp_of(file), run_python_file(path)
    listed = names.get("rules") if isinstance(names.get("rules"), list | tuple) else None
    has_own = any(isinstance(each, Rule) for each in names.values())
    if not (all(isinstance(each, Rule) for each in listed) if listed is not None else has_own):
        from passlens.engine.debug.recording.libraries import expect_graphs_in, tools_in
        from passlens.engine.debug.recording.other_tools import ToolPipeline

        expect_graphs_in(names)
        if tools := as_passes(listed) if listed else tools_in(names):
            return ToolPipeline(tools, name, file)
    return UserRules(rules_in(names, file), name, file, stamp)


def rule_set_name(number: int, first: str = "rules") -> str:
    return f"{first}{number + 1}" if number else first


def has_user_rules(pipeline: Pipeline) -> bool:
    return any(isinstance(leaf, UserRules) for leaf in pipeline.passes)


def _passes(member: Any, known: Sequence[Pass]) -> Sequence[Pass]:
    if isinstance(member, str):
        return parse_pipeline(member, lambda name: _find(name, known)).passes
    if isinstance(member, Pipeline):
        return member.passes
    if isinstance(member, Pass):
        return [member]
    if isinstance(member, Rule):
        return [UserRules([member], member.name)]
    if isinstance(member, type) and issubclass(member, Pass):
        return [member()]
    from passlens.engine.debug.recording.libraries import as_tool

    if (tool := as_tool(member)) is None:
        raise PassError(f"{member!r} is not a pass, a rule or a function, so it cannot be in a pipeline")
    return [tool]


def named_pass(name: str, known: Sequence[Pass]) -> Pass | None:
    """The one of these passes that has this name, or else a rule of theirs, as `rule` or `rules2.rule`."""
    sets = (each for each in known if isinstance(each, UserRules))
    alone = (rules.alone(name.removeprefix(f"{rules.name}.")) for rules in sets)
    inner = (leaf for each in known if isinstance(each, Group) and each.inferred for leaf in each.leaves())
    return next((each for each in (*known, *inner) if each.name == name), None) or next(filter(None, alone), None)


def _find(name: str, known: Sequence[Pass]) -> type[Pass] | Pass:
    if named := named_pass(name, known):
        return named
    if name.lower() == StopAfter.name.lower():
        return StopAfter
    if name.lower().startswith(_OTHER_TOOLS):
        from passlens.engine.debug.recording.other_tools import find_optimiser

        return find_optimiser(name)
    return find_pass(name)
