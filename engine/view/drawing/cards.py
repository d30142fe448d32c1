"""What is written on each box, and how large that makes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from passlens.engine.ir import Call, Const, Fn, Global, Item, Node, OperatorValue, TensorType, Var
from passlens.engine.ir.module import is_counted
from passlens.engine.ir.types import UNIT
from passlens.engine.view import wording
from passlens.engine.view.drawing.box_graph import OUTPUT, BoxGraph
from passlens.engine.view.drawing.layout.stack import Key
from passlens.engine.view.steps.wiring import Wiring

HEADER, ROW, PADDING, FOOTER, CAPTION = 25, 17, 9, 23, 26
TITLE_SIZE, ROW_SIZE, CAPTION_SIZE = 13, 12, 11
_WIDTHS = (204, 232, 260)
_MOST_ROWS = 4
_FAMILY_RANK = ("linear", "reduction", "conversion", "activation", "elementwise", "movement", "other")


class Row(NamedTuple):
    text: str
    role: str = "text"


class Card(NamedTuple):
    """A box with a coloured header, or without a `family` a plain pill. Figures are added when it is painted."""

    title: str
    family: str = ""
    rows: tuple[Row, ...] = ()
    #: The type of its value, written on the edge that leaves it.
    caption: str = ""
    #: The node whose index and memory it shows, or 0.
    id: int = 0
    #: A device, a target or a memory scope.
    badge: str = ""
    #: Whether it is open, if it can open and close.
    open: bool | None = None
    #: Whether several nodes read it. Only then does its post-dominator say more than its edge does.
    forks: bool = False

    @property
    def width(self) -> float:
        """One of a few, so that cards line up and most edits leave it alone."""
        title = wording.text_width(self.title + self.badge, TITLE_SIZE) * 1.08 + 84 + 40 * self.forks
        caption = wording.text_width(self.caption, CAPTION_SIZE)
        needed = max([title, caption, *(wording.text_width(row.text, ROW_SIZE) + 2 * PADDING for row in self.rows)])
        if not self.family:
            return min(needed // 16 * 16 + 16, _WIDTHS[-1])
        return next((width for width in _WIDTHS if needed <= width), _WIDTHS[-1])

    @property
    def height(self) -> float:
        rows = ROW * len(self.rows) + 4 * bool(self.rows)
        return HEADER + rows + (FOOTER + 3 * (not self.rows) if self.family else 0)


def card_for(graph: BoxGraph, key: Key, fresh: Container[int] = ()) -> Card:
    """`fresh` holds the ids that a rewrite touched; rows that show such constants are marked."""
    wiring = graph.wiring
    if isinstance(key, str):
        return _output(wiring, key) if key.startswith(OUTPUT) else _closed_band(graph, key)
    node = wiring.nodes[key]
    caption = wording.type_text(node.type, brief=True) if type(node.op) is not Fn and node.type != UNIT else ""
    if key in graph.members:
        values = node.type.values if isinstance(node.type, TensorType) else None
        shown = (Row(f"= {wording.value_text(values)}"),) if values and any(v is not None for v in values) else ()
        return Card(f"shape · {len(graph.members[key])} nodes", "", shown, caption, key, open=False)
    badge = next((str(node.annotations[name]) for name in _BADGES if name in node.annotations), "")
    if type(node.op) is Var:
        return _variable(wiring, key, caption, badge, fresh)
    if type(node.op) is Item:
        return Card(f"item {node.op.index}", "", (), caption, key, badge)
    title, family, inner = _heading(wiring, key)
    name = wording.short_name(node) if node.name or "/" in node.value_name else ""
    if variable := wiring.variables.get(key):
        inner.insert(0, Row(f"let {_variable_name(wiring, variable)}", "changed" if variable in fresh else "text"))
    cells = [*_constants(wiring, key, fresh), *_settings(node)]
    rows = (
        *([Row(wording.elide_start(name, _WIDTHS[0] - 2 * PADDING), "muted")] if name else []),
        *inner,
        *_wrapped(cells),
        *_quantisation(node),
    )
    is_open = wiring.is_open(key) if wiring.has_body(key) else None
    return Card(
        title,
        family,
        rows,
        caption,
        key,
        badge,
        is_open,
        len(wiring.module.users[variable or key]) > 1 + bool(variable),
    )


_BADGES = ("device", "compiler", "memory_scope")


def _output(wiring: Wiring, key: str) -> Card:
    name, id = wiring.outputs[int(key.removeprefix(OUTPUT))]
    op = wiring.nodes[id].op
    return Card(name, rows=(Row(f"= {wording.tensor_text(op.tensor)}"),) if type(op) is Const else (), badge="output")


def _closed_band(graph: BoxGraph, key: str) -> Card:
    nodes = [graph.wiring.nodes[id] for id in graph.members[key]]
    counted = [node for node in nodes if is_counted(node)]
    rows = (Row(wording.count(len(counted), "node"), "muted"), Row(operator_summary(counted)))
    return Card(key.split(":", 2)[2], leading_family(counted), rows, open=False)


def _variable(wiring: Wiring, id: int, caption: str, badge: str, fresh: Container[int]) -> Card:
    node, value = wiring.nodes[id], wiring.bound.get(id)
    name = _variable_name(wiring, id)
    users = (wiring.nodes[user] for user in wiring.module.users[id])
    is_let = value is not None and any(user.op.name == "Let" and user.inputs[1] == id for user in users)
    shown = value and _inline_value(wiring.nodes[value])
    rows = (*([Row(f"= {shown}", "changed" if value in fresh else "text")] if shown else []), *_quantisation(node))
    is_input = not is_let and not wiring.frames(id)
    return Card(f"let {name}" if is_let else name, "", rows, caption, id, badge or "input" * is_input)


def _variable_name(wiring: Wiring, id: int) -> str:
    return wiring.nodes[id].value_name or f"%{id}"


def _heading(wiring: Wiring, id: int) -> tuple[str, str, list[Row]]:
    node = wiring.nodes[id]
    op = node.op
    if type(op) is Fn and (id in wiring.function_names or "primitive" not in node.annotations):
        params = ", ".join(_variable_name(wiring, each) for each in node.inputs[:-1])
        return f"@{name}" if (name := wiring.function_names.get(id)) else "fn", "other", [Row(f"({params})")]
    callee = wiring.nodes[node.inputs[0]] if type(op) is Call or op.name == "Invoke" else node
    if type(callee.op) is Fn and wiring.has_body(id):
        inner = [each for each in map(wiring.nodes.__getitem__, wiring.body(id)) if is_counted(each)]
        title = "Fused" if not op.computes and "primitive" in callee.annotations else op.label
        return title, leading_family(inner), [Row(" › ".join(each.op.label for each in inner[:40]))]
    if type(op) is Call and not op.op_type and (type(callee.op) is Global or callee.value_name):
        return f"Call {_inline_value(callee) or callee.value_name}", "other", []
    return f"{op.label} + {op.activation}" if op.activation else op.label, op.family.value, []


def _constants(wiring: Wiring, id: int, fresh: Container[int]) -> Iterator[Row]:
    node = wiring.nodes[id]
    for position, source in enumerate(node.inputs[:64]):
        operand = wiring.nodes.get(source)
        names_the_call = type(node.op) is Call and position == 0
        if operand and not names_the_call and (text := _inline_value(operand)):
            text = wording.operand_name(node.op, position) + (" " if text[0] in "⟨[@" else " = ") + text
            yield Row(text, "changed" if source in fresh else "text")


def _inline_value(node: Node) -> str:
    match node.op:
        case Const():
            return wording.tensor_text(node.op.tensor)
        case Global():
            return f"@{node.op.function}"
        case OperatorValue():
            return node.op.operator.label
    return ""


def _settings(node: Node) -> Iterator[Row]:
    for name, value in wording.attributes(node.op):
        is_default_in_effect = isinstance(value, tuple) and set(value) == {_NEUTRAL.get(name)}
        if name not in ("activation", "quant", "kernel_shape" * (len(node.inputs) > 1)) and not is_default_in_effect:
            yield Row(f"{name}={wording.value_text(value).replace(', ', ',')}", "muted")
    for name, value in node.annotations.items():
        if name not in _BADGES and not name.startswith("_"):
            yield Row(name if value is True else f"{name}={wording.value_text(value)}", "muted")
    if node.span:
        yield Row(node.span, "muted")


_NEUTRAL = {"strides": 1, "dilations": 1, "pads": 0}


def _quantisation(node: Node) -> list[Row]:
    quant = node.type.quant if isinstance(node.type, TensorType) else None
    return [Row(wording.quantisation_text(quant))] if quant else []


def _wrapped(cells: list[Row]) -> list[Row]:
    rows: list[Row] = []
    for cell in cells:
        joined = f"{rows[-1].text}   {cell.text}" if rows and rows[-1].role == cell.role else ""
        if joined and wording.text_width(joined, ROW_SIZE) <= _WIDTHS[1] - 2 * PADDING:
            rows[-1] = Row(joined, cell.role)
        else:
            rows.append(cell)
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 1 :] = [Row("and more in the inspector", "muted")]
    return rows


def leading_family(nodes: Iterable[Node]) -> str:
    return min((node.op.family.value for node in nodes), key=_FAMILY_RANK.index, default="other")


def operator_summary(nodes: Iterable[Node]) -> str:
    common = Counter(node.op.label for node in nodes).most_common(3)
    return ", ".join(f"{label} ×{number}" if number > 1 else label for label, number in common)
