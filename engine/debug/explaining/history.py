"""The history of a node: back to the nodes of the model as loaded, and forward to what became of it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import starmap
from typing import TYPE_CHECKING, NamedTuple

from passlens.engine.debug.comparing.diff import reads_the_same, successors
from passlens.engine.debug.explaining.node_lookup import NodeLike, find_node
from passlens.engine.ir import Module, Node, Ref, Rewrite
from passlens.engine.ir.module import is_counted

if TYPE_CHECKING:
    from passlens.engine.debug.recording.recording import Recording


class Event(NamedTuple):
    """One event in a node's history: at `step` it was made, changed, replaced or removed, as `what` says."""

    step: int
    rule: str
    what: str
    #: The id after the step; before it, if the node was removed.
    id: int
    #: The node, in words; for a replacement, the old one and the new.
    nodes: tuple[str, ...]

    def __str__(self) -> str:
        return f"#{self.step} {self.rule} {self.what} {' by '.join(self.nodes)}"


class History(NamedTuple):
    """Where a node came from, and what became of it."""

    node: Ref
    #: The step at which `node` was looked at.
    step: int
    #: The nodes of step 0 that went into it.
    origins: list[Ref]
    #: What happened to this very node. Those that went into it, and its replacement, have histories of their own.
    past: list[Event]
    future: list[Event]
    #: The id of what holds its place when the run ends, if anything does.
    outcome: int | None

    @property
    def events(self) -> list[Event]:
        return self.past + self.future

    @property
    def survives(self) -> bool:
        """Whether the node itself is still there when the run ends."""
        return all(event.what == "changed" for event in self.future)

    def __repr__(self) -> str:
        origins = f"from {', '.join(map(str, self.origins))}" if self.origins else "new"
        return "\n".join([f"{self.node} at step {self.step}: {origins}", *map(str, self.events)])


def history(run: Recording, node: NodeLike, step: int | None = None, module: Module | None = None) -> History:
    """The history of a node. `module` is the run's at `step`, for a caller who has it at hand."""
    step = last_seen(run, node) if step is None else step
    ref = find_node(module or run.module_at(step), node)
    future, outcome = _follow(run, ref.id, step)
    own = next((at for at, event in enumerate(future, 1) if event.what != "changed"), len(future))
    return History(ref, step, _origins(run, ref.id, step), [*_past(run, ref.id, step)][::-1], future[:own], outcome)


def last_seen(run: Recording, node: NodeLike) -> int:
    """The last step at which there is such a node. An index means the node that has it in the model as loaded."""
    if isinstance(node, str) and node.isdecimal():
        return 0
    if isinstance(node, Ref):
        step = _last_touched(run, lambda id, old: id == node.id and old is node.node)
        return len(run) if step is None else step
    # The name of a result passes to whatever computes it next, so a node of that name comes first.
    meanings: tuple[Callable[[int, Node], bool], ...] = (
        lambda _, each: each.name == node,
        lambda _, each: each.value_name == node,
        lambda id, _: node in (id, f"%{id}"),
    )
    for is_meant in meanings:
        if any(starmap(is_meant, run.result.nodes.items())):
            return len(run)
        if (step := _last_touched(run, is_meant)) is not None:
            return step
    return 0


def _last_touched(run: Recording, is_meant: Callable[[int, Node], bool]) -> int | None:
    """The step before the last rewrite that touched such a node."""
    for step in reversed(range(len(run))):
        if any(old and is_meant(id, old) for id, old in run.trace[step].before.items()):
            return step
    return None


def _touched_before(run: Recording, id: int, step: int) -> int:
    """The last step before this one that touched a node, or 0."""
    steps = run.steps_touching(id)
    return steps[at - 1] if (at := bisect_left(steps, step)) else 0


def _past(run: Recording, id: int, step: int) -> Iterator[Event]:
    """The rewrites that changed a node, the latest first, back to the one that made it."""
    number = step + 1
    while number := _touched_before(run, id, number):
        rewrite = run.trace[number - 1]
        old, named = _predecessors(rewrite).get(id), (_named(rewrite.after[id], id),)
        if old is None:
            yield Event(number, rewrite.rule, "made", id, named)
            return
        if _is_edit(rewrite, old, id):
            yield Event(number, rewrite.rule, "changed", id, named)
        id = old


def _origins(run: Recording, id: int, step: int) -> list[Ref]:
    tracked = {id}
    due = [-_touched_before(run, id, step + 1)]  # a heap, with the latest step first
    while due and (number := -heappop(due)):
        rewrite = run.trace[number - 1]
        if not due or due[0] != -number:
            _step_back(rewrite, tracked)
            for each in tracked & {*rewrite.before, *rewrite.matched, *rewrite.derived_from.values()}:
                heappush(due, -_touched_before(run, each, number))
    return [run.start[each] for each in sorted(tracked) if each in run.start.nodes]


def _step_back(rewrite: Rewrite, tracked: set[int]) -> None:
    """Swap the tracked nodes that this rewrite touched for those that they came from."""
    touched = [id for id in tracked & rewrite.after.keys() if rewrite.after[id]]
    earlier = _predecessors(rewrite) if touched else {}
    absorbed = (rewrite.before.keys() - earlier.values()).intersection(rewrite.matched)
    tracked.difference_update(touched)
    for id in touched:
        if (old := earlier.get(id)) is None:
            tracked.update(rewrite.matched)
            if id in rewrite.derived_from:
                tracked.add(rewrite.derived_from[id])
        else:
            tracked.add(old)
            if (id == rewrite.root or old in rewrite.matched) and _is_edit(rewrite, old, id):
                tracked.update(absorbed)


def _predecessors(rewrite: Rewrite) -> dict[int, int]:
    return {new: old for old, new in successors(rewrite).items()}


def _follow(run: Recording, id: int, step: int) -> tuple[list[Event], int | None]:
    """What happens to a node and to each that takes its place, and the id of the last of those."""
    events, number = list[Event](), step
    while (at := bisect_right(steps := run.steps_touching(id), number)) < len(steps):
        number = steps[at]
        rewrite = run.trace[number - 1]
        if (old := rewrite.before.get(id)) is None:
            continue
        if (same := successors(rewrite).get(id)) is not None:
            if _is_edit(rewrite, id, same):
                events.append(Event(number, rewrite.rule, "changed", same, (_named(old, id),)))
            id = same
            continue
        # An inner node of a pattern lives on in the result of the rewrite.
        heir = rewrite.stands_for.get(id) or (rewrite.stands_for.get(rewrite.root) if id in rewrite.matched else None)
        if heir is None:
            return [*events, Event(number, rewrite.rule, "removed", id, (_named(old, id),))], None
        made = _touched_before(run, heir, number + 1)
        new = (made and run.trace[made - 1].after[heir]) or run.start.nodes[heir]
        events.append(Event(number, rewrite.rule, "replaced", heir, (_named(old, id), _named(new, heir))))
        id = heir
    return events, id


def _is_edit(rewrite: Rewrite, old: int, new: int) -> bool:
    """Whether more happened to a surviving node than that its type improved or an operand passed its value on."""
    was, now = rewrite.before[old], rewrite.after[new]
    assert was and now
    if not is_counted(was):
        return False
    if old in rewrite.matched and not reads_the_same(rewrite, was, now):
        return True
    return (was.op.computes and was.op != now.op) or was.annotations != now.annotations


def _named(node: Node | None, id: int) -> str:
    assert node
    return node.describe(id)
