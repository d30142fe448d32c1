"""The passes that only a recipe has, and how its list of stages is read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from passlens.engine.debug.recording.places import Place
from passlens.engine.errors import PassError
from passlens.engine.ir import Module
from passlens.engine.rewrite import Fidelity, Group, Off, Pass


class StopAfter(Pass):
    """Ends the stages before it at one rewrite, as a fork does. `-Name` holds on its own side of it only."""

    rewrite: str

    def check(self) -> None:
        Place.parse(self.rewrite)

    def transform(self, module: Module) -> None:
        raise PassError("StopAfter works only in the pipeline of a run")

    def __str__(self) -> str:
        return f"StopAfter({self.rewrite!r})"


class Absent(Pass):
    """A pass of a saved run, which holds what the pass did but not its code."""

    def __init__(self, name: str, fidelity: Fidelity, inferred: bool) -> None:
        vars(self).update(name=name, fidelity=fidelity, inferred=inferred)

    def transform(self, module: Module) -> None:
        raise PassError(
            "a saved run holds what this did, but not its code; give the rule file with --rules, "
            "or another pipeline with -p, to run it again"
        )

    def __str__(self) -> str:
        return self.name


class Insertion(NamedTuple):
    """Passes that run right after one rewrite, before the pipeline goes on.

    A pass that is not `resumable` ends first. If the rewrite is skipped they run in its place, and if the run never
    comes to it they run last.
    """

    after: Place
    passes: tuple[Pass, ...]


class Stage(NamedTuple):
    """One member of a pipeline, with all that the other members say about it."""

    pass_: Pass
    off: tuple[Off, ...]
    stop: Place | None


def plan_of(stages: Sequence[Pass]) -> list[Stage]:
    """One entry for each stage. An `Off` or a `StopAfter` has one too, and does no work itself."""
    plan = []
    for section in sections_of(stages):
        off = tuple(each for each in section if isinstance(each, Off))
        stop = next((Place.parse(each.rewrite) for each in section if isinstance(each, StopAfter)), None)
        plan += [Stage(each, off, stop) for each in section]
    return plan


def sections_of(stages: Sequence[Pass]) -> list[list[Pass]]:
    """The stages up to and including each `StopAfter`, and then the rest."""
    sections: list[list[Pass]] = [[]]
    for each in stages:
        sections[-1].append(each)
        if isinstance(each, StopAfter):
            sections.append([])
    return sections


def does_work(stage: Pass) -> bool:
    return not isinstance(stage, Off | StopAfter)


def foreign(passes: Iterable[Pass]) -> Iterator[Pass]:
    """Those that are not passlens's own: a user's rules or passes, another tool, or what a saved run lacks."""
    for each in filter(does_work, passes):
        if each.is_built_in:
            continue
        if isinstance(each, Group) and type(each).__module__.startswith("passlens."):
            yield from foreign(each.members())
        else:
            yield each
