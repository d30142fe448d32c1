"""Groups from structure alone: the blocks along a graph's longest path, and the layers that they make by repeating."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from passlens.engine.analysis.hierarchy.scopes import Flow, Path
from passlens.engine.ir import Node
from passlens.engine.ir.module import is_counted
from passlens.engine.ops import (
    ConstantOfShape,
    Conv,
    Conversion,
    ConvTranspose,
    DynamicQuantizeLinear,
    Range,
    Shape,
    Size,
    Softmax,
)
from passlens.engine.ops.quantisation import LinearQuantisation

#: A block of more nodes is divided again, down to so many levels.
_LARGEST_BLOCK, _DEEPEST = 24, 3
#: The most blocks in a layer.
_LONGEST_PERIOD = 8
#: How many other nodes a convolution or a matrix product outweighs on the longest path.
_HEAVY = 8
_MOST_SKIPS, _LARGEST_MLP = 6, 40
_PLUMBING = (Conversion, LinearQuantisation, DynamicQuantizeLinear, ConstantOfShape, Range)


def is_heavy(node: Node) -> bool:
    """Whether it is a convolution, a matrix product or the like."""
    return node.op.sums_products


def describe(nodes: Iterable[Node]) -> str:
    """What a set of nodes would be called in a paper's figure, or nothing if its operators do not tell."""
    counted = [node for node in nodes if is_counted(node)]
    heavy = [node.op for node in counted if is_heavy(node)]
    if not heavy:
        return ""
    # The softmax of attention lies between two products, and that of a classifier after the last.
    last = max(number for number, node in enumerate(counted) if is_heavy(node))
    softmaxes = sum(isinstance(node.op, Softmax) for node in counted[:last])
    if softmaxes and len(heavy) > 1:
        return "attention" if softmaxes == 1 else "attention stack"
    if len(heavy) in (2, 3) and not any(isinstance(op, (Conv, ConvTranspose)) for op in heavy):
        has_activation = any(node.op.is_activation or node.op.activation for node in counted)
        return "MLP" if has_activation and len(counted) <= _LARGEST_MLP else f"{heavy[0].label} block"
    return f"{heavy[0].label} block"


def span(nodes: Mapping[int, Node], ids: Iterable[int]) -> str:
    """The first and the last operator of some nodes."""
    labels = [nodes[id].op.label for id in ids if is_counted(nodes[id])]
    return " … ".join(labels[:1] + labels[1:][-1:])


def structural_paths(nodes: Mapping[int, Node], flow: Flow, ids: Sequence[int], depth: int = 0) -> dict[int, Path]:
    """Paths for `ids`, which are in topological order. A node that serves several blocks, as a mask does, gets none."""
    blocks = _blocks(nodes, _segments(nodes, flow, ids))
    for _ in range(_MOST_SKIPS * (depth == 0)):
        # Long skips, as in a U-Net, make one block of most of the model. Its own blocks stand in its place.
        large = [at for at, block in enumerate(blocks) if 2 * len(block) > max(len(ids), 4 * _LARGEST_BLOCK)]
        for at in large:
            blocks[at : at + 1] = _blocks(nodes, _segments(nodes, flow, blocks[at]))
    if len(blocks) < 2:
        return {}
    kinds = [describe(map(nodes.__getitem__, block)) or span(nodes, block) for block in blocks]
    paths: dict[int, Path] = {}
    for block, path in zip(blocks, _labelled(kinds, [_operators(nodes, block) for block in blocks]), strict=True):
        divides = len(block) > _LARGEST_BLOCK and depth < _DEEPEST
        inner = structural_paths(nodes, flow, block, depth + 1) if divides else {}
        paths.update({id: path + inner.get(id, ()) for id in block})
    return paths


def _segments(nodes: Mapping[int, Node], flow: Flow, ids: Sequence[int]) -> list[list[int]]:
    """The nodes between each two points of the longest path that nothing bypasses. Reading a shape is no bypass."""
    lengths: dict[int, int] = {}
    sources: dict[int, list[int]] = {}
    for id in ids:
        sources[id] = [] if isinstance(nodes[id].op, (Shape, Size)) else [each for each in flow[id] if each in lengths]
        lengths[id] = max(map(lengths.__getitem__, sources[id]), default=0) + (_HEAVY if is_heavy(nodes[id]) else 1)
    spine = [max(reversed(ids), key=lengths.__getitem__)]
    while sources[spine[-1]]:
        spine.append(max(sources[spine[-1]], key=lengths.__getitem__))
    place = {id: number for number, id in enumerate(reversed(spine))}
    #: For each node, the first and the last place on the spine that it feeds without passing another.
    feeds: dict[int, tuple[int, int]] = {}
    for id in reversed(ids):
        if reached := (place[id], place[id]) if id in place else feeds.get(id):
            for source in sources[id]:
                first, last = feeds.get(source, reached)
                feeds[source] = min(first, reached[0]), max(last, reached[1])
    numbers, number, furthest = [], 0, 0
    for at, id in enumerate(reversed(spine)):
        numbers.append(number)
        number += furthest <= at
        furthest = max(furthest, feeds.get(id, (0, 0))[1])
    segments: list[list[int]] = [[] for _ in range(numbers[-1] + 1)]
    homes: dict[int, int] = {}
    for id in ids:
        if id in place:
            homes[id] = numbers[place[id]]
        elif id in feeds and numbers[feeds[id][0]] == numbers[feeds[id][1]]:
            homes[id] = numbers[feeds[id][0]]
        elif id not in feeds and (earlier := [homes[each] for each in flow[id] if each in homes]):
            homes[id] = max(earlier)
    for id in filter(homes.__contains__, reversed(ids)):  # what only a side branch reads, such as its weights
        homes.update({each: homes[id] for each in sources[id] if each not in homes and each not in feeds})
    for id in ids:
        if id in homes and is_counted(nodes[id]):
            segments[homes[id]].append(id)
    return [segment for segment in segments if segment]


def _blocks(nodes: Mapping[int, Node], segments: list[list[int]]) -> list[list[int]]:
    """Each heavy segment with the light ones after it, such as a convolution with its bias and its activation."""
    leads = [any(is_heavy(nodes[id]) for id in segment) for segment in segments]
    if not any(leads):
        leads = [len(segment) > 2 for segment in segments]
    runs: list[list[list[int]]] = []
    for segment, is_lead in zip(segments, leads, strict=True):
        if is_lead or not runs:
            runs.append([])
        runs[-1].append(segment)
    whole = [[id for segment in run for id in segment] for run in runs]
    operators = [_operators(nodes, block) for block in whole]
    seen = Counter(operators)
    blocks: list[list[int]] = []
    for run, block, own in zip(runs, whole, operators, strict=True):
        # What follows the last of several like blocks, such as a final norm, is no part of it.
        ends = reversed([*accumulate(map(len, run[:_LARGEST_BLOCK] if seen[own] == 1 else ()))])
        end = next(
            (end for end in ends if (start := _operators(nodes, block[:end])) != own and seen[start]), len(block)
        )
        blocks += filter(None, (block[:end], block[end:]))
    return blocks


def _operators(nodes: Mapping[int, Node], ids: Iterable[int]) -> frozenset[tuple[str, int]]:
    """Those that compute on data. Exporters spell the plumbing of like layers in different ways."""
    known = (op for id in ids if (op := nodes[id].op).computes and op.transparent)
    ops = (op for op in known if not (op.rearranges or op.moves_data or isinstance(op, _PLUMBING)))
    return frozenset(Counter(op.label for op in ops).items())


def _labelled(kinds: Sequence[str], tokens: Sequence[object]) -> Iterator[Path]:
    """A path for each block. Blocks that come back in the same sequence make layers."""
    units: list[range] = []
    at = 0
    while at < len(tokens):
        period = max(range(1, _LONGEST_PERIOD + 1), key=lambda period: _repeated(tokens, at, period))
        end = at + (_repeated(tokens, at, period) or 1)
        units += [range(start, start + period) for start in range(at, end, period)]
        at = end
    labels = _numbered(["layer" if len(unit) > 1 else kinds[unit[0]] for unit in units])
    for unit, label in zip(units, labels, strict=True):
        yield from ((label, inner) for inner in _numbered([kinds[n] for n in unit])) if len(unit) > 1 else [(label,)]


def _repeated(tokens: Sequence[object], start: int, period: int) -> int:
    """How many tokens from `start` on are whole turns of this period, if there are two turns or more."""
    end = start + period
    while end < len(tokens) and tokens[end] == tokens[end - period]:
        end += 1
    turns = (end - start) // period
    return turns * period if turns > 1 else 0


def _numbered(labels: Sequence[str]) -> Iterator[str]:
    totals, seen = Counter(labels), Counter[str]()
    for label in labels:
        seen[label] += 1
        yield f"{label} {seen[label]}" if totals[label] > 1 else label
