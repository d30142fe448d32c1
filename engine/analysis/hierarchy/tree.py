"""The nested groups of a module, and the repeats among them. Each level is worked out when it is first asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, TypeAlias

from passlens.engine.analysis.hierarchy.blocks import describe, span
from passlens.engine.analysis.hierarchy.convex import NodeStretch, convex_runs
from passlens.engine.analysis.hierarchy.paths import completed
from passlens.engine.analysis.hierarchy.scopes import Flow, Path, numbered
from passlens.engine.ir import Const, Fn, Module, TensorType, encloses
from passlens.engine.ir.module import is_counted

#: So many connected nodes that lie between groups are a group too.
_SMALLEST_GATHERING = 4
#: A group with this share of the model, or of another group, is only a wrapper. Its parts stand in its place.
_WRAPPER, _INNER_WRAPPER = 0.7, 0.97
_STEM, _LONGEST_STEM = "before the layers", 5


class Hierarchy:
    """`flow` holds the nodes to group. The model's inputs are in no group, not even in `root`."""

    def __init__(self, module: Module, flow: Flow, paths: Mapping[int, Path]) -> None:
        self.module, self.flow = module, flow
        self.inputs = {ref.id for ref in module.inputs} & flow.keys()
        self.paths = completed(module, flow, {id: paths[id] for id in flow if id in paths})
        self.root = NodeGroup(self, None, "", (), [id for id in flow if id not in self.inputs])

    def around(self, id: int) -> NodeGroup:
        """The innermost group that holds a node."""
        group = self.root
        while inner := next((each for each in group.groups if id in each.members), None):
            group = inner
        return group

    def find(self, trail: Sequence[str]) -> NodeGroup:
        """The group with this `trail`, or if that is gone the nearest one around it."""
        group = self.root
        for label in trail:
            if (inner := next((each for each in group.groups if each.label == label), None)) is None:
                break
            group = inner
        return group


class NodeGroup:
    """A convex set of nodes: no path leaves it and comes back. `ids` is in topological order."""

    def __init__(self, hierarchy: Hierarchy, parent: NodeGroup | None, label: str, path: Path | None, ids: list[int]):
        self._hierarchy, self.parent, self.ids = hierarchy, parent, ids
        #: No other group of its parent has this label.
        self.label = label
        #: The start of its nodes' paths. It is None for nodes that are together only since they lie between groups.
        self.path = path

    def __repr__(self) -> str:
        return f"<Group {'/'.join(self.trail)}: {len(self.ids)} nodes>"

    @property
    def trail(self) -> tuple[str, ...]:
        """Its label after those of the groups around it."""
        return (*self.parent.trail, self.label) if self.parent else ()

    @cached_property
    def members(self) -> frozenset[int]:
        return frozenset(self.ids)

    @cached_property
    def parts(self) -> list[NodeGroup | int]:
        """Its groups and its own nodes. Each reads only earlier ones."""
        if self.path is None:
            return list(self.ids)
        found = self._divided(self.path, self.ids)
        while wrapper := next((run for run in found if self._is_wrapper(*run)), None):
            at = found.index(wrapper)
            found[at : at + 1] = self._divided(wrapper[0] or (), wrapper[1])
        nodes, taken = self._hierarchy.module.nodes, Counter[str]()
        has_groups = any(path for path, _ in found)
        parts: list[NodeGroup | int] = []
        for path, ids in found:
            if path or (has_groups and sum(is_counted(nodes[id]) for id in ids) >= _SMALLEST_GATHERING):
                label = path[-1] if path else self._label_of(ids)
                taken[label] += 1
                parts.append(
                    NodeGroup(self._hierarchy, self, label + f" ({taken[label]})" * (taken[label] > 1), path, ids)
                )
            else:
                parts += ids
        return parts if self.parent else self._with_stem(parts)

    @cached_property
    def groups(self) -> list[NodeGroup]:
        return [part for part in self.parts if isinstance(part, NodeGroup)]

    @cached_property
    def rows(self) -> list[Part]:
        """Its parts, with like groups in a row as one repeat."""
        rows: list[Part] = []
        for stem, run in groupby(self.parts, lambda part: part.stem if isinstance(part, NodeGroup) else None):
            parts = list(run)
            groups = [part for part in parts if isinstance(part, NodeGroup)]
            rows += parts if stem is None or len(parts) < 2 else _repeats(groups)
        return rows

    @property
    def stem(self) -> str | None:
        """`layers` for `layers.3`, and None for a label without a number."""
        found = numbered(self.label) if self.path else None
        return found[0] if found else None

    @cached_property
    def form(self) -> Form:
        module, flow = self._hierarchy.module, self._hierarchy.flow
        nodes = module.nodes
        wirings: dict[int, int] = {}
        sizes = []
        for id in self.ids:
            op, inputs = nodes[id][:2]
            bodies = [_body(module, each) for each in inputs if each and isinstance(nodes[each].op, Fn)]
            wirings[id] = hash((op.label, op.activation, *bodies, *[wirings.get(source, 0) for source in flow[id]]))
            constants = (nodes[each].type for each in inputs if each and isinstance(nodes[each].op, Const))
            weights = [(each.dtype, each.shape) for each in constants if isinstance(each, TensorType)]
            settings = [each for each in op.attrs.items() if each[0] != "quant"] if op.computes else ()
            sizes.append(hash((wirings[id], repr(settings), *weights)))
        return Form(hash(tuple(sorted(wirings.values()))), hash(tuple(sorted(sizes))))

    def _divided(self, path: Path, ids: list[int]) -> list[tuple[Path | None, list[int]]]:
        paths, depth = self._hierarchy.paths, len(path)
        labels = {id: own[depth] for id in ids if len(own := paths[id]) > depth and own[:depth] == path}
        runs = convex_runs(self._hierarchy.flow, ids, labels) if labels else [NodeStretch(None, ids)]
        return [(None if label is None else (*path, label), members) for label, members in runs]

    def _with_stem(self, parts: list[NodeGroup | int]) -> list[NodeGroup | int]:
        """Many parts before a model's first layer are one group, so that they do not crowd out the layers."""
        stems = [part.stem if isinstance(part, NodeGroup) else None for part in parts]
        counts = Counter(stems)
        first = next((at for at, stem in enumerate(stems) if stem is not None and counts[stem] > 2), None)
        if first is None or any(isinstance(part, NodeGroup) and part.label == _STEM for part in parts):
            return parts
        # If the first layer is split, as when the mask is made from a shape inside it, its last piece stands for it.
        paths = [part.path if isinstance(part, NodeGroup) else None for part in parts]
        last = max(at for at, path in enumerate(paths) if path == paths[first])
        if last <= (1 if last > first else _LONGEST_STEM):
            return parts
        ids = [id for part in parts[:last] for id in (part.ids if isinstance(part, NodeGroup) else [part])]
        return [NodeGroup(self._hierarchy, self, _STEM, (), ids), *parts[last:]]

    def _is_wrapper(self, path: Path | None, ids: list[int]) -> bool:
        if path is None or len(ids) < (_INNER_WRAPPER if self.parent else _WRAPPER) * len(self.ids):
            return False
        return len(ids) == len(self.ids) or any(len(self._hierarchy.paths[id]) > len(path) for id in ids)

    def _label_of(self, ids: list[int]) -> str:
        """By what the nodes do, or else by the input that only they read, or else by their operators."""
        hierarchy, nodes = self._hierarchy, self._hierarchy.module.nodes
        if kind := describe(map(nodes.__getitem__, ids)):
            return kind
        inside, users = set(ids), hierarchy.module.users
        read = (source for id in ids for source in hierarchy.flow[id] if source in hierarchy.inputs)
        if own := next((each for each in read if sum(user not in inside for user in users[each]) <= 1), None):
            return f"{nodes[own].value_name} ops"
        types = (nodes[id].type for id in ids)
        is_integer = all(isinstance(each, TensorType) and each.dtype.kind in "ib" for each in types)
        return "index arithmetic" if is_integer else span(nodes, ids)


class Form(NamedTuple):
    """Hashes of a group that leave out its names and the values of its weights."""

    #: Of its operators and its edges.
    wiring: int
    #: Of those, its attributes, and the types of its constants.
    sizes: int


class Repeat(NamedTuple):
    """Two or more groups in a row with the same operators and edges."""

    groups: Sequence[NodeGroup]

    @property
    def ids(self) -> list[int]:
        return [id for group in self.groups for id in group.ids]

    @property
    def is_exact(self) -> bool:
        """Whether their attributes and the shapes of their weights are the same too."""
        return len({group.form for group in self.groups}) == 1

    @property
    def label(self) -> str:
        first, last = (numbered(group.label) or ("", 0) for group in (self.groups[0], self.groups[-1]))
        return f"{first[0]} {first[1]}–{last[1]}".lstrip()


Part: TypeAlias = NodeGroup | Repeat | int


def _body(module: Module, function: int) -> str:
    """The operators of a function that is written where it is used, as a fused one is."""
    scope, nodes = module[function].as_a(Fn).scope, module.nodes
    inner = module.post_order(nodes[function].inputs[-1:], lambda node: encloses(scope, node.scope))
    return " ".join(nodes[id].op.label for id in inner)


def _repeats(groups: Iterable[NodeGroup]) -> Iterator[NodeGroup | Repeat]:
    for _, run in groupby(groups, lambda group: group.form.wiring):
        wired_alike = list(run)
        # Where most have the same sizes too, the others stand out. Where sizes vary throughout, none does.
        usual = Counter(group.form for group in wired_alike).most_common(1)[0][1]
        by_sizes = [list(same) for _, same in groupby(wired_alike, lambda group: group.form)]
        for row in by_sizes if 3 * usual > 2 * len(wired_alike) else [wired_alike]:
            yield Repeat(row) if len(row) > 1 else row[0]
