"""What a user can give as a pipeline: its spelling, passes, rules, or functions over ModelProto."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from passlens.engine.debug.recording.user_rules import UserRules, load_rules
from passlens.engine.errors import PassError
from passlens.engine.passes import find_pass, parse_pipeline
from passlens.engine.rewrite import Pass, Pipeline, Rule

Member: TypeAlias = str | Pass | type[Pass] | Rule | Callable[[Any], Any]
PipelineLike: TypeAlias = Member | Sequence[Member]
RulesLike: TypeAlias = str | os.PathLike[str] | UserRules | Rule | Sequence[Rule]

#: How the names of other people's optimisers begin.
_OTHER_TOOLS = ("onnxsim", "onnxslim", "onnxoptimizer", "onnxscript", "ort-", "ort_")


def as_pipeline(pipeline: PipelineLike, rules: RulesLike | None = None) -> Pipeline:
    """The pipeline may place your `rules`, as `rules` or each by its name. Otherwise they run before it and after."""
    own = None if rules is None else as_rules(rules)
    members = pipeline if isinstance(pipeline, list | tuple) else [pipeline]
    passes = [each for member in members for each in _passes(member, own)]
    if own and not any(isinstance(each, UserRules) for each in passes):
        passes = [own, *passes, own] if passes else [own]
    return Pipeline(passes)


def as_rules(rules: RulesLike) -> UserRules:
    if isinstance(rules, str | os.PathLike):
        return load_rules(rules)
    return rules if isinstance(rules, UserRules) else UserRules([rules] if isinstance(rules, Rule) else rules)


def has_user_rules(pipeline: Pipeline) -> bool:
    return any(isinstance(leaf, UserRules) for leaf in pipeline.passes)


def _passes(member: Any, own: UserRules | None) -> Sequence[Pass]:
    if isinstance(member, str):
        return parse_pipeline(member, lambda name: _find(name, own)).passes
    if isinstance(member, Pipeline):
        return member.passes
    if isinstance(member, Pass):
        return [member]
    if isinstance(member, Rule):
        return [UserRules([member], member.name)]
    if isinstance(member, type) and issubclass(member, Pass):
        return [member()]
    if not callable(member):
        raise PassError(f"{member!r} is no pass, rule or function, so it cannot be in a pipeline")
    from passlens.engine.debug.recording.other_tools import OtherTool

    return [OtherTool(member)]


def _find(name: str, own: UserRules | None) -> type[Pass] | Pass:
    if own and (named := own if name == own.name else own.alone(name)):
        return named
    if name.lower().startswith(_OTHER_TOOLS):
        from passlens.engine.debug.recording.other_tools import find_optimiser

        return find_optimiser(name)
    return find_pass(name)
