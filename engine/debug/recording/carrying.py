"""A user's feeds are for the model as loaded. Each edit that changes the inputs carries them over to its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from passlens.engine.debug.recording.recorder import PassRecord
from passlens.engine.debug.values.reading import values_by_name
from passlens.engine.execute.feeds import Feed
from passlens.engine.ir import Cursor, Module, Rewrite
from passlens.engine.passes.editing.base import ChangeOfMeaning, Edit


class Recorded(Protocol):
    start: Module
    trace: list[Rewrite]
    passes: list[PassRecord]


class CarriedFeeds(Sequence[Feed]):
    """The feeds of the model `after` an edit, made one at a time from those of the model `before` it."""

    def __init__(self, feeds: Sequence[Feed], edit: Edit, before: Module, after: Module) -> None:
        self._feeds, self._edit, self._before, self._after = feeds, edit, before, after

    def __len__(self) -> int:
        return len(self._feeds)

    def __getitem__(self, number: Any) -> Any:
        feed, inputs = self._feeds[number], dict(self._after.signature).keys() - dict(self._before.signature)
        inner = values_by_name(self._before, inputs.intersection(self._edit.inner_values()), lambda: feed)
        return self._edit.carried(self._after, {**feed, **inner})


def edits_up_to(run: Recorded, step: int) -> dict[int, Edit]:
    """By their steps."""
    return {at: edit for each in run.passes if isinstance(edit := each.pass_, Edit) for at in each.steps if at <= step}


def feeds_at(run: Recorded, step: int, read: Callable[[Module], Sequence[Feed]]) -> Sequence[Feed]:
    """The feeds of the model at `step`, from those that `read` gives for the model as loaded.

    Nothing leads to the inputs of a model that was joined to this one, so after such an edit they are read for it.
    """
    first, edits, cursor = run.start, list[tuple[Edit, Module, Module]](), Cursor(run.start, run.trace)
    for number, edit in edits_up_to(run, step).items():
        before, after = cursor.seek(number - 1).copy(), cursor.seek(number).copy()
        if before.signature == after.signature:
            continue
        if isinstance(edit, ChangeOfMeaning):
            first, edits = after, []
        else:
            edits.append((edit, before, after))
    feeds = read(first)
    for each in edits:
        feeds = CarriedFeeds(feeds, *each)
    return feeds
