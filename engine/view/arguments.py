"""The typed arguments of commands. Each converts to and from a string, which is what a browser or a link sends."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self, TypeAlias

from passlens.engine.view.steps.picks import Pick, Probe, Spot


@dataclass(frozen=True)
class Visit:
    """A step to go to, with a node of any step to select there."""

    spot: Spot
    step: int

    @classmethod
    def parse(cls, text: str) -> Self:
        at, id, step = map(int, text.split(":"))
        return cls(Spot(at, id), step)

    def __str__(self) -> str:
        return f"{self.spot.step}:{self.spot.id}:{self.step}"


@dataclass(frozen=True)
class Steps:
    """Two steps to compare."""

    base: int
    step: int

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split(":")))

    def __str__(self) -> str:
        return f"{self.base}:{self.step}"


@dataclass(frozen=True)
class Move:
    """One of a run's passes and the one that it is to go before, by their positions in the run."""

    turn: int
    before: int

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split(":")))

    def __str__(self) -> str:
        return f"{self.turn}:{self.before}"


@dataclass(frozen=True)
class PassesAt:
    """A pipeline's spelling, and the step after which it is to run."""

    step: int
    pipeline: str

    @classmethod
    def parse(cls, text: str) -> Self:
        step, pipeline = text.split(":", 1)
        return cls(int(step), pipeline)

    def __str__(self) -> str:
        return f"{self.step}:{self.pipeline}"


@dataclass(frozen=True)
class StepFile:
    """A step, and the file that its model is to be written to."""

    step: int
    path: str

    @classmethod
    def parse(cls, text: str) -> Self:
        step, path = text.split(":", 1)
        return cls(int(step), path)

    def __str__(self) -> str:
        return f"{self.step}:{self.path}"


@dataclass(frozen=True)
class SourceLine:
    """A line of a source file."""

    file: str
    line: int

    @classmethod
    def parse(cls, text: str) -> Self:
        line, file = text.split(":", 1)
        return cls(file, int(line))

    def __str__(self) -> str:
        return f"{self.line}:{self.file}"


Argument: TypeAlias = str | int | Pick | Probe | Visit | Steps | Move | PassesAt | StepFile | SourceLine
