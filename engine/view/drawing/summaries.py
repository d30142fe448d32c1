"""What a closed group says of itself: its operators, parameters, FLOPs, peak and changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from passlens.engine.analysis.amounts import Amount
from passlens.engine.analysis.hierarchy.blocks import is_heavy
from passlens.engine.analysis.hierarchy.tree import NodeGroup, Part, Repeat
from passlens.engine.ir import Const, Node, TensorType
from passlens.engine.ir.module import is_counted
from passlens.engine.ir.operator import Family
from passlens.engine.view import wording
from passlens.engine.view.steps.naming import leading
from passlens.engine.view.steps.snapshot import Snapshot

_NARROW, _WIDE = 290, 600
_LONGEST_TYPE, _LONGEST_LINE = 28, 36  # letters
HEADER = 23
LINE = 15
STRIP = 23
#: Operators that say more of a model come first.
_TELLING = ("linear", "reduction", "activation", "elementwise", "conversion", "movement", "other")
#: A group with this share of its level, or one that repeats, shows its own parts.
_LARGE_SHARE = 0.1


class Chip(NamedTuple):
    """One part of a closed group."""

    text: str
    family: str
    is_group: bool


class Summary(NamedTuple):
    """The card of a closed group or a repeat."""

    operators: str
    figures: str
    #: Its class, or else the type of its result.
    kind: str = ""
    #: How it compares with its neighbours, such as `×29 alike`.
    note: str = ""
    #: How many groups it stands for.
    copies: int = 1
    chips: tuple[Chip, ...] = ()
    #: For each mark, how many of its nodes the step gave it. In a repeat whose groups fared alike, that is for each.
    changes: tuple[tuple[str, int], ...] = ()
    is_for_each: bool = False
    tip: str = ""
    #: A wide card is lower, with its operators and its figures on one line.
    is_wide: bool = False

    @property
    def width(self) -> float:
        return _WIDE if self.is_wide else _NARROW

    @property
    def height(self) -> float:
        lines = 1 if self.is_wide or not self.figures else 2
        return HEADER + (STRIP if self.chips else 0) + LINE * lines + 5


def groups_of(row: NodeGroup | Repeat) -> Sequence[NodeGroup]:
    return row.groups if isinstance(row, Repeat) else [row]


def counted(snapshot: Snapshot, ids: Iterable[int]) -> list[Node]:
    """The operators among these boxes, and those inside the closed ones in their place."""
    wiring, nodes = snapshot.wiring, snapshot.module.nodes
    inner = (wiring.body(id) if wiring.has_body(id) and not wiring.is_open(id) else [id] for id in ids)
    return [node for ids in inner for id in ids if is_counted(node := nodes[id])]


def family_of(nodes: Sequence[Node]) -> str:
    """That of the operator which says most about them, such as a convolution among its neighbours."""
    lead = leading([node for node in nodes if node.op.family is not Family.CONVERSION] or nodes)
    return lead.op.family.value if lead else "other"


def summarise(
    snapshot: Snapshot, row: NodeGroup | Repeat, tallies: Sequence[Mapping[str, int]], is_alone: bool
) -> Summary:
    """A repeat lists the operators of one group, and the figures of all.

    `tallies` has the marks of each of its groups. A card that `is_alone` has no other beside it.
    """
    groups, ids = groups_of(row), row.ids
    first = groups[0]
    assert first.parent
    nodes = counted(snapshot, first.ids)
    operators, figures = _operators(nodes), _figures(snapshot, ids)
    listed = ", ".join(operators[:12])
    each = " each" if len(groups) > 1 else ""
    head = f"{wording.count(len(nodes), 'node')}{each}: " if len(nodes) > 1 or each else ""
    result = snapshot.module.nodes[groups[-1].ids[-1]].type
    class_name = snapshot.paths.classes.get(first.path or (), "")
    note, reason = _likeness(snapshot, row)
    is_large = first.path == () or len(ids) >= _LARGE_SHARE * len(first.parent.ids)
    has_chips = len(first.groups) > 1 and (
        first.stem is not None or (is_large and is_alone and not first.parent.parent)
    )
    is_for_each = len(groups) > 1 and all(tally == tallies[0] for tally in tallies)
    changes = tallies[0] if is_for_each else sum(map(Counter, tallies), Counter[str]())
    yields = f"Yields {wording.type_text(result)}"
    tip = [f"{row.label}  {class_name}", reason, head + listed, " · ".join(figures), yields]
    is_wide = has_chips or len(groups) > 1 or (is_alone and len(nodes) > 1)
    if len(nodes) == 1 and not is_wide and len(" · ".join([listed, *figures[:-1]])) <= _LONGEST_LINE:
        listed, figures = " · ".join([listed, *figures[:-1]]), []
    shape = wording.type_text(result, brief=True) if isinstance(result, TensorType) and result.shape else ""
    return Summary(
        head + listed,
        " · ".join(figures),
        class_name or (shape if len(shape) <= _LONGEST_TYPE else ""),
        note,
        len(groups),
        tuple(chip for part in first.rows if (chip := _chip(snapshot, part))) if has_chips else (),
        tuple((mark, changes[mark]) for mark in ("added", "removed", "changed") if changes.get(mark)),
        is_for_each,
        "\n".join(line.strip()[:200] for line in tip if line),
        is_wide,
    )


def _operators(nodes: Sequence[Node]) -> list[str]:
    counts = Counter((_TELLING.index(node.op.family.value), node.op.label) for node in nodes)
    ranked = sorted(counts.items(), key=lambda each: (each[0][0], -each[1]))
    return [f"{label} ×{number}" if number > 1 else label for (_, label), number in ranked]


def _figures(snapshot: Snapshot, ids: Sequence[int]) -> list[str]:
    memory, nodes = snapshot.measured(), snapshot.module.nodes
    constants = {each for id in ids for each in nodes[id].inputs if each and isinstance(nodes[each].op, Const)}
    weights = (snapshot.module[id].tensor for id in constants)
    # Scalars are settings, and 64-bit integers are shapes and indices.
    parameters = sum(each.size for each in weights if each.size > 1 and each.dtype.name not in ("int64", "bool"))
    # The nodes of an open body are counted in their own groups, and not again with its owner.
    wiring = snapshot.wiring
    own = (id for id in ids if is_counted(nodes[id]) and not (wiring.has_body(id) and wiring.is_open(id)))
    costs = map(snapshot.cost, own)
    flops = reduce(Amount.plus, (cost.flops for cost in costs if cost), Amount(0))
    peak = max(filter(None, map(memory.live, ids)), default=Amount(0))
    at_least = "≥ " if flops.unknown else ""
    return [
        *([f"{_scaled(parameters)} params"] if parameters else []),
        *([at_least + Amount(flops.known).as_flops()] if flops.known else ["? FLOP"] if flops.unknown else []),
        f"peak {wording.brief_bytes(peak)}",
    ]


def _scaled(count: int) -> str:
    for size, unit in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= size * 0.9995:
            return f"{count / size:.3g}{unit}"
    return str(count)


def _likeness(snapshot: Snapshot, row: NodeGroup | Repeat) -> tuple[str, str]:
    """A note on how it compares with the others of its stack, and the same in full."""
    if isinstance(row, Repeat):
        if row.is_exact:
            return f"×{len(row.groups)} alike", "The same operators, edges, attributes and shapes of weights in each"
        return (
            f"×{len(row.groups)}, sizes vary",
            "The same operators and edges, with other attributes or weights' shapes",
        )
    assert row.parent
    stack = [group for group in row.parent.groups if row.stem is not None and group.stem == row.stem]
    form, count = Counter(group.form for group in stack).most_common(1)[0] if stack else (None, 0)
    if count < 2 or 2 * count <= len(stack) or form == row.form:
        return "", ""
    usual = next(group for group in stack if group.form == form)
    own, others = (Counter(node.op.label for node in counted(snapshot, each.ids)) for each in (row, usual))
    own.subtract(others)
    listed = ", ".join(f"{wording.signed(number)} {label}" for label, number in own.items() if number)
    how = listed or ("attributes or shapes of weights" if row.form.wiring == usual.form.wiring else "edges")
    return "differs", f"Differs from {usual.label}: {how}"


def _chip(snapshot: Snapshot, part: Part) -> Chip | None:
    """Of a group's own nodes, only those that join two paths or do heavy work tell of its architecture."""
    if isinstance(part, int):
        node = snapshot.module.nodes[part]
        tells = is_heavy(node) or (node.op.computes and len(snapshot.wiring.sources(part)) > 1)
        return Chip("+" if node.op.label == "Add" else node.op.label, node.op.family.value, False) if tells else None
    return Chip(part.label, family_of(counted(snapshot, groups_of(part)[0].ids)), True)
