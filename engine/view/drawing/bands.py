"""The labelled bands of a whole graph: its layers, and its other large groups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from urllib.parse import quote, unquote

from passlens.engine.analysis.hierarchy.tree import NodeGroup


class Band(NamedTuple):
    """The boxes from position `start` up to `end`. Those that lie between groups have no label."""

    label: str
    start: int
    end: int
    #: The address of its group.
    opens: str = ""


def address(trail: Sequence[str]) -> str:
    """A group as commands name it: `/layers.3/self_attn`."""
    return "/" + "/".join(quote(label, safe=" ") for label in trail)


def trail_of(address: str) -> tuple[str, ...]:
    return tuple(unquote(label) for label in address.split("/") if label)


def layers_of(group: NodeGroup) -> Iterator[tuple[tuple[str, ...], Sequence[int]]]:
    """All its nodes in topological order, in runs with the trail of their group. A stack is divided into its layers."""
    for is_own, parts in groupby(group.parts, lambda part: isinstance(part, int) or len(part.ids) == 1):
        if is_own:
            yield group.trail, [part if isinstance(part, int) else part.ids[0] for part in parts]
            continue
        for part in parts:
            assert isinstance(part, NodeGroup)
            is_stack = part.stem is None and sum(each.stem is not None for each in part.groups) > 1
            yield from layers_of(part) if is_stack else [(part.trail, part.ids)]
