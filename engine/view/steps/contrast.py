"""How two runs of one model differ: in their recipes, in the rewrites that they made, and in their results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from passlens.engine.analysis.amounts import Amount
from passlens.engine.analysis.memory import Order
from passlens.engine.debug.comparing.summary import operator_changes
from passlens.engine.debug.recording.places import Place
from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.recording.stages import Insertion
from passlens.engine.debug.run import Run
from passlens.engine.rewrite import Off, Pipeline
from passlens.engine.view import wording


class Contrast(NamedTuple):
    """The differences between two runs. Each pair has the other run's figure first. It keeps neither run alive."""

    #: How the current recipe differs from the other.
    edits: list[str]
    nodes: tuple[int, int]
    peaks: tuple[Amount, Amount]
    rewrites: tuple[int, int]
    #: The operators of the results, and the rules, whose counts differ.
    operators: list[tuple[str, int, int]]
    rules: list[tuple[str, int, int]]
    #: The rewrites that only the other run made; and those that only this one made, by step.
    lost: list[Place]
    gained: dict[int, Place]

    @property
    def summary(self) -> str:
        edits = "; ".join(self.edits) or "the same recipe"
        if not (self.lost or self.gained or self.operators) and self.peaks[0] == self.peaks[1]:
            return f"With {edits}, the run makes the same rewrites."
        nodes = pair_text(*self.nodes)
        rewrites = pair_text(*self.rewrites)
        return f"With {edits}: nodes {nodes}; rewrites {rewrites}; peak {wording.peak_change(*self.peaks)}."


def pair_text(old: int, new: int) -> str:
    return f"{old:,} → {new:,}" if old != new else f"{new:,}, unchanged"


def contrast(other: Run, run: Run, dims: Mapping[str, int] | None, order: Order) -> Contrast:
    """Compare two runs, which must both have ended."""
    old, new = other.places().rewrites, run.places().rewrites
    old_places, new_places = set(old), set(new)
    was, now = (Counter(place.rule for place in places) for places in (old, new))
    rules = [(name, was[name], now[name]) for name in was | now if was[name] != now[name]]
    return Contrast(
        list(edits(other.recipe, run.recipe)),
        (other.result.call_count, run.result.call_count),
        (other.peaks(dims, order)[len(other)], run.peaks(dims, order)[len(run)]),
        (len(other), len(run)),
        operator_changes(other.result, run.result),
        sorted(rules, key=lambda row: (-abs(row[2] - row[1]), row[0])),
        [place for place in old if place not in new_places],
        {step: place for step, place in enumerate(new, 1) if place not in old_places},
    )


def edits(old: Recipe, new: Recipe) -> Iterator[str]:
    """How recipe `new` differs from `old`, as phrases that can follow "with"."""
    yield from (f"{name} off" for name in new.off if name not in old.off)
    yield from (f"{name} on" for name in old.off if name not in new.off)
    before, after = (Pipeline([each for each in recipe.stages if not isinstance(each, Off)]) for recipe in (old, new))
    if str(before) != str(after):
        yield f"the pipeline {after}" if len(str(after)) < 60 else "another pipeline"
    yield from (f"{place} skipped" for place in sorted(map(str, new.skips - old.skips)))
    yield from (f"{place} no longer skipped" for place in sorted(map(str, old.skips - new.skips)))
    was_inserted, inserted = ([*map(_insertion_text, recipe.insertions)] for recipe in (old, new))
    yield from (text for text in inserted if text not in was_inserted)
    yield from (f"no {text}" for text in was_inserted if text not in inserted)
    for was in old.rule_sets:
        if any(now.is_version_of(was) and was.updated(now) is not was for now in new.rule_sets):
            yield "your rules edited"
            break
    if (old.dims, old.shapes) != (new.dims, new.shapes):
        sizes = {**new.dims, **new.shapes}
        yield " ".join(f"{name}={wording.value_text(size)}" for name, size in sizes.items()) or "no size fixed"
    if old.opset != new.opset:
        yield "the model's own opset" if new.opset is None else f"opset {new.opset}"
    if old.target != new.target:
        yield f"the target {new.target}" if new.target else "no target"


def _insertion_text(insertion: Insertion) -> str:
    return f"{Pipeline(insertion.passes)} after {insertion.after}"
