"""What a range of rewrites did to each part of a model, with like layers told once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from passlens.engine.analysis.hierarchy.scopes import Path, numbered, shared_start


class PartChange(NamedTuple):
    """Each of `layers` gained `nodes` nodes in its `part`, which is empty for a layer's own nodes."""

    #: Empty for a part that is in no layer.
    layers: tuple[str, ...]
    #: How many layers their stack has.
    stack: int
    part: str
    nodes: int


def part_changes(before: Iterable[Path], after: Iterable[Path]) -> list[PartChange]:
    """From the path of each node before and after. The largest change comes first, and together they are the whole."""
    old, new = Counter(before), Counter(after)
    stacks = _stacks([*old, *new])
    wrapper = None
    for path in filter(None, old):
        wrapper = shared_start(path if wrapper is None else wrapper, path)
    deltas: dict[tuple[Path, str], Counter[str]] = {}
    for path in {**old, **new}:
        depth = next((depth for depth, stack in _numbered_in(path) if len(stacks[stack]) > 1), None)
        if depth is None:
            stack, layer, part = Path(), "", "/".join(path[len(shared_start(wrapper or (), path)) :][:2])
        else:
            stack, layer, part = dict(_numbered_in(path))[depth], path[depth], "".join(path[depth + 1 : depth + 2])
        deltas.setdefault((stack, part), Counter())[layer] += new[path] - old[path]
    changes = []
    for (stack, part), by_layer in deltas.items():
        for nodes in filter(None, dict.fromkeys(by_layer.values())):
            layers = tuple(layer for layer, own in by_layer.items() if layer and own == nodes)
            changes.append(PartChange(layers, len(stacks.get(stack, ())), part, nodes))
    return sorted(changes, key=lambda change: -abs(change.nodes) * max(len(change.layers), 1))


def _numbered_in(path: Path) -> Iterator[tuple[int, Path]]:
    """The depth of each numbered label, with the path of its stack."""
    return ((depth, (*path[:depth], found[0])) for depth, label in enumerate(path) if (found := numbered(label)))


def _stacks(paths: Iterable[Path]) -> Mapping[Path, set[str]]:
    stacks: dict[Path, set[str]] = {}
    for path in paths:
        for depth, stack in _numbered_in(path):
            stacks.setdefault(stack, set()).add(path[depth])
    return stacks
