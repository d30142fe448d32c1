"""One level of the hierarchy as a picture: a group's parts, closed, between what it reads and what reads it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from passlens.engine.analysis.hierarchy.scopes import Path
from passlens.engine.analysis.hierarchy.tree import NodeGroup, Repeat
from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.ir.module import is_counted
from passlens.engine.view.drawing.bands import address
from passlens.engine.view.drawing.box_graph import OUTPUT, BoxGraph, Folding, find_chips
from passlens.engine.view.drawing.cards import Card
from passlens.engine.view.drawing.changes import marks_of
from passlens.engine.view.drawing.layout.partition import Key, in_order
from passlens.engine.view.drawing.picture import Picture, picture_of
from passlens.engine.view.drawing.side import Side
from passlens.engine.view.drawing.summaries import counted, family_of, groups_of, summarise
from passlens.engine.view.steps.picks import AFTER
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Moment

#: So many ends whose names differ only in their numbers are one box, as a decoder's cached keys are.
_MANY_ENDS = 3
#: More groups than this side by side would be too small to read.
_ABREAST = 3


def level_picture(moment: Moment, trail: Sequence[str], toggled: Collection[Key] = ()) -> Picture:
    """The group with this trail, or the nearest one around it, with what the step did marked."""
    group = moment.after.hierarchy.find(trail)
    side = _LevelSide(moment, group, toggled)
    picture = picture_of(side, _ABREAST if group.groups and side.breadth > _ABREAST else 0)
    picture.level = group
    return picture


def level_of(snapshot: Snapshot, id: int) -> NodeGroup:
    """The level that shows a node by itself. A group of one node is that node's card."""
    host = snapshot.wiring.host(id) or snapshot.wiring.host(min(snapshot.module.users[id], default=id))
    group = snapshot.hierarchy.around(host)
    return group.parent if group.parent and len(group.ids) == 1 else group


class _LevelGraph(BoxGraph):
    """Its edges are all known, since those that leave the level end at boxes of its own."""

    above: dict[Key, dict[Key, None]]
    below: dict[Key, dict[Key, None]]

    def sources(self, key: Key) -> dict[Key, None]:
        return self.above.get(key, {})

    def readers(self, key: Key) -> dict[Key, None]:
        return self.below.get(key, {})


class _LevelSide(Side):
    def __init__(self, moment: Moment, group: NodeGroup, toggled: Collection[Key]) -> None:
        snapshot, wiring = moment.after, moment.after.wiring
        snapshot.measured()
        rows = {f"group:{row.label}": row for row in group.rows if not isinstance(row, int)}
        own = [row for row in group.rows if isinstance(row, int)]
        box_of: dict[int, Key] = {**find_chips(wiring, own, toggled)[1]}
        box_of |= {id: key for key, row in rows.items() for id in row.ids}
        members: dict[Key, list[int]] = {}
        for id in filter(box_of.__contains__, group.ids):
            members.setdefault(box_of[id], []).append(id)
        ends = _Ends(snapshot, group)
        edges = ends.edges(box_of)
        above: dict[Key, dict[Key, None]] = {}
        below: dict[Key, dict[Key, None]] = {}
        for source, reader in edges:
            above.setdefault(reader, {})[source] = below.setdefault(source, {})[reader] = None
        inner = [box_of.get(id, id) for id in (row if isinstance(row, int) else row.ids[0] for row in group.rows)]
        keys = dict.fromkeys([*inner, *below, *above, *ends.unconnected])
        order = dict.fromkeys(in_order(keys, lambda key: above.get(key, ())))
        graph = _LevelGraph(wiring, order, Folding(members, box_of))
        graph.above, graph.below = above, below
        super().__init__(AFTER, snapshot, graph, moment.diff)
        self._is_brief = bool(rows)
        self._cards |= ends.cards
        ranks: dict[Key, int] = {}
        for key in order:
            ranks[key] = max((ranks[source] + 1 for source in above.get(key, ())), default=0)
        # What reads nothing stands just above its first reader.
        ranks |= {key: min(map(ranks.__getitem__, below[key])) - 1 for key in below if key not in above}
        abreast = Counter(ranks.values())
        #: The most boxes that would stand side by side.
        self.breadth = max(abreast.values(), default=0)
        tallies = _tallies(moment, group)
        for key, row in rows.items():
            groups = groups_of(row)
            summary = summarise(
                snapshot, row, [tallies.get(each.label, {}) for each in groups], abreast[ranks[key]] == 1
            )
            # A repeat opens into the first of its groups that the step changed.
            opened = next((each for each in groups if each.label in tallies), groups[0])
            alone = row.ids[0] if len(row.ids) == 1 else 0
            family = family_of(counted(snapshot, opened.ids))
            opens = "" if alone else address(opened.trail)
            self._cards[key] = Card(row.label, family, id=alone, summary=summary, opens=opens)
            if summary.changes:
                self.marks[key] = "changed"

    def card(self, slot: Key) -> Card:
        """Between groups a node is only its heading, so that the level fits the view. Bodies open in the graph."""
        card = super().card(slot)
        if slot not in self.graph.folding.members:
            card = card._replace(open=None)
        if self._is_brief and isinstance(slot, int) and card.badge != "input":
            rows = tuple(row for row in card.rows if row.role in ("bad", "changed"))
            return card._replace(rows=rows, caption="", has_figures=False)
        return card


class _Ends:
    """The boxes at which the edges that enter and leave a group end."""

    def __init__(self, snapshot: Snapshot, group: NodeGroup) -> None:
        self._snapshot = snapshot
        self._group = group
        self.cards: dict[Key, Card] = {}
        #: Inputs that nothing reads, and outputs that are constants.
        self.unconnected: list[Key] = []

    def edges(self, box_of: Mapping[int, Key]) -> dict[tuple[Key, Key], None]:
        group = self._group
        wiring = self._snapshot.wiring
        hierarchy = self._snapshot.hierarchy
        flow = hierarchy.flow
        inside = group.members
        is_top = group.parent is None
        entering = {source: None for id in group.ids for source in flow[id] if source not in inside}
        leaving = (
            [] if is_top else [(id, each) for id in group.ids for each in wiring.readers(id) if each not in inside]
        )
        inputs = sorted(hierarchy.inputs) if is_top else [id for id in entering if id in hierarchy.inputs]
        outputs = {f"{OUTPUT}{n}": each for n, each in enumerate(wiring.outputs) if is_top or each[1] in inside}
        sources = self._named({id: wiring.nodes[id].value_name for id in inputs}, "input")
        sources |= self._neighbours("from", (id for id in entering if id not in sources))
        results = self._named({key: name for key, (name, _) in outputs.items()}, "output")
        readers = self._neighbours("to", (reader for _, reader in leaving))
        self.unconnected = [*sources.values(), *results.values()]

        def box(id: int) -> Key:
            return sources.get(id) or box_of.get(id, id)

        edges = [(box(source), box(id)) for id in group.ids for source in flow[id]]
        edges += [(box(id), readers[reader]) for id, reader in leaving]
        edges += [(box(id), results[key]) for key, (_, id) in outputs.items() if id in flow]
        return {(source, reader): None for source, reader in edges if source != reader}

    def _named(self, names: Mapping[Key, str], badge: str) -> dict[Key, Key]:
        """The box of each input or output, which is its own unless many are named alike."""
        boxes: dict[Key, Key] = {}
        for key, (title, count) in zip(names, _patterns(names.values()), strict=True):
            boxes[key] = f"{badge}s:{title}" if count > 1 else key
            if count > 1:
                self.cards[boxes[key]] = Card(f"{title} ×{count}", badge=badge)
        return boxes

    def _neighbours(self, word: str, ids: Iterable[int]) -> dict[Key, Key]:
        """For each node outside the group, a box that names its own group and leads there."""
        homes = {id: self._neighbour(id) for id in ids}
        names = dict(homes.values())
        titles = dict(zip(names, _patterns(names), strict=True))
        boxes: dict[Key, Key] = {}
        for id, (name, trail) in homes.items():
            title, count = titles[name]
            boxes[id] = f"{word} {title} ×{count}" if count > 1 else f"{word} {title}"
            self.cards.setdefault(boxes[id], Card(str(boxes[id]), opens=address(trail)))
        return boxes

    def _neighbour(self, id: int) -> tuple[str, tuple[str, ...]]:
        around = self._group
        while around.parent and id not in around.members:
            around = around.parent
        other = next((each for each in around.groups if id in each.members), None)
        if other is None:
            return self._snapshot.numbered(id), around.trail
        return other.label, other.trail if len(other.ids) > 1 else around.trail


def _patterns(names: Iterable[str]) -> list[tuple[str, int]]:
    """For each name, its pattern and how many share that, if many do. Otherwise the name and 1."""
    patterns = [(name, re.sub(r"\d+", "*", name)) for name in names]
    counts = Counter(pattern for _, pattern in patterns)
    return [(pattern, counts[pattern]) if counts[pattern] >= _MANY_ENDS else (name, 1) for name, pattern in patterns]


def _tallies(moment: Moment, level: NodeGroup) -> dict[str, Counter[str]]:
    """For each group of a level that the step touched, by its label, how many of its nodes have each mark."""
    tallies: dict[str, Counter[str]] = {}
    if moment.diff is None:
        return tallies
    wiring = moment.after.wiring
    labels = {id: group.label for group in level.groups for id in group.ids}
    marks = marks_of(moment.diff, AFTER).items()
    found = [(labels.get(wiring.host(id)), mark) for id, mark in marks if is_counted(wiring.nodes[id])]
    found += [(label, "removed") for label in _homes_of_removed(moment, moment.diff, level, labels)]
    for label, mark in found:
        if label is not None:
            tallies.setdefault(label, Counter())[mark] += 1
    return tallies


def _homes_of_removed(moment: Moment, diff: Diff, level: NodeGroup, labels: Mapping[int, str]) -> list[str | None]:
    """A removed node counts in the group of its path, or if it lay between groups, in the one that it fed there."""
    before = moment.before
    paths = before.paths.at(before.step)
    by_path: dict[Path, str] = {group.path: group.label for group in reversed(level.groups) if group.path}
    gathered = {group.label for group in level.groups if not group.path}
    homes: dict[int, str | None] = {}
    for id in reversed(before.module.post_order() if gathered else [*diff.removed]):
        if id in diff.removed:
            path = paths.get(id, ())
            named = (by_path[path[:depth]] for depth in range(len(path), 0, -1) if path[:depth] in by_path)
            fed = (homes.get(user) or labels.get(diff.survivors.get(user, user)) for user in before.module.users[id])
            is_here = path[: len(level.path or ())] == level.path
            homes[id] = next(named, None) or next((each for each in fed if is_here and each in gathered), None)
    return [label for id, label in homes.items() if is_counted(before.module.nodes[id])]


def stack_of(group: NodeGroup) -> tuple[list[NodeGroup], Repeat | None]:
    """The groups that share a group's stem, itself included, and the repeat that it is in."""
    if group.parent is None or group.stem is None:
        return [group], None
    repeats = (row for row in group.parent.rows if isinstance(row, Repeat) and group in row.groups)
    return [each for each in group.parent.groups if each.stem == group.stem], next(repeats, None)
