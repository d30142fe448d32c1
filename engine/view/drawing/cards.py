"""What is written on each box, and how large that makes it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from passlens.engine.ir import Call, Const, Fn, Global, Item, Let, Module, Node, OperatorValue, TensorType, Var, dtypes
from passlens.engine.ir.annotations import COMPILER, DEVICE, FAULT, MEMORY_SCOPE, PRIMITIVE
from passlens.engine.ir.faults import first_fault
from passlens.engine.ir.module import is_counted
from passlens.engine.ir.types import UNIT
from passlens.engine.ops import Invoke, Unknown
from passlens.engine.view import wording
from passlens.engine.view.drawing.box_graph import BoxGraph
from passlens.engine.view.drawing.conversions import edge_text, folded_into, weight_texts
from passlens.engine.view.drawing.layout.partition import Key
from passlens.engine.view.drawing.summaries import Summary, family_of
from passlens.engine.view.operators import item_name, short_operand_name
from passlens.engine.view.steps.faulty import faulty_parts
from passlens.engine.view.steps.naming import label_and_name, leading
from passlens.engine.view.steps.wiring import Wiring

HEADER = 25
ROW = 17
PADDING = 9
FOOTER = 23
CAPTION = 26
#: A stub names one far end, or counts several.
STUB_WIDTH, COUNT_WIDTH, STUB_HEIGHT = 132, 96, 20
TITLE_SIZE, ROW_SIZE, CAPTION_SIZE = 13, 12, 11
_WIDTHS = (204, 232, 260)
_MOST_ROWS = 4
_BADGES = (DEVICE.key, COMPILER.key, MEMORY_SCOPE.key)
_NEUTRAL = {"strides": 1, "dilations": 1, "pads": 0}
_ROW_RANK = ("bad", "changed", "text", "muted")


class Row(NamedTuple):
    """One line of text on a card."""

    text: str
    role: str = "text"


class Emphasis(NamedTuple):
    """What a step did to a node: the cells that it changed, and rows to say what those do not."""

    cells: Container[str] = ()
    notes: tuple[str, ...] = ()


PLAIN = Emphasis()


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
    #: Whether it has a footer for its output and live bytes.
    has_figures: bool = False
    #: Whether it, or a node that it holds, keeps the model from running.
    is_faulty: bool = False
    #: What it says in place of rows, if it is a closed group.
    summary: Summary | None = None
    #: The address of the group that a click on it opens.
    opens: str = ""

    @property
    def width(self) -> float:
        """The narrowest of a few standard widths that fits, so that cards line up and most edits keep it."""
        if self.summary:
            return self.summary.width
        title = wording.text_width(self.title + self.badge, TITLE_SIZE) * 1.08 + 84 + (40 if self.forks else 0)
        caption = wording.text_width(self.caption, CAPTION_SIZE)
        needed = max([title, caption, *(wording.text_width(row.text, ROW_SIZE) + 2 * PADDING for row in self.rows)])
        if not self.family:
            return min(needed // 16 * 16 + 16, _WIDTHS[-1])
        return next((width for width in _WIDTHS if needed <= width), _WIDTHS[-1])

    @property
    def height(self) -> float:
        if self.summary:
            return self.summary.height
        rows = ROW * len(self.rows) + (4 if self.rows else 0)
        return HEADER + rows + (FOOTER + (3 if not self.rows else 0) if self.has_figures else 0)

    @property
    def height_with_caption(self) -> float:
        return self.height + (CAPTION if self.caption else 0)

    def cropped(self, height: float) -> Card:
        """The card cut to `height`. It drops its caption, then its figures, then its rows, the changed ones last."""
        card = self._replace(caption="") if self.height_with_caption > height + 0.5 else self
        card = card._replace(has_figures=False) if card.height > height + 0.5 else card
        while card.height > height + 0.5 and card.rows:
            card = card._replace(rows=_foremost(card.rows, len(card.rows) - 1))
        return card


def card_for(graph: BoxGraph, key: Key, emphasis: Emphasis = PLAIN) -> Card:
    card = _card(graph, key, emphasis)
    return _with_faults(card, graph, key) if first_fault(graph.wiring.module) else card


def _with_faults(card: Card, graph: BoxGraph, key: Key) -> Card:
    wiring = graph.wiring
    ids = list(graph.ids(key))
    ids += [inner for id in ids if wiring.has_body(id) and not wiring.is_open(id) for inner in wiring.body(id)]
    parts = [part for id in ids for part in faulty_parts(wiring.module, wiring.nodes[id])]
    if not parts or graph.output(key):
        return card
    return card._replace(rows=(Row(f"✗ {_fault_label(wiring.module, parts[0])}", "bad"), *card.rows), is_faulty=True)


def _fault_label(module: Module, node: Node) -> str:
    if isinstance(node.op, (Const, Var)):
        return "weights are missing"
    if isinstance(node.op, Unknown):
        return "not a valid node"
    tensors = [type_ for type_ in module.input_types(node) if isinstance(type_, TensorType)]
    elements = dict.fromkeys(dtypes.short_name(type_.dtype) for type_ in tensors)
    if len(elements) > 1 and node.annotations[FAULT.key].endswith("element types differ"):
        return f"mixes {' and '.join(elements)}"
    return "its operands do not fit"


def _card(graph: BoxGraph, key: Key, emphasis: Emphasis) -> Card:
    wiring = graph.wiring
    if output := graph.output(key):
        return _output(wiring, *output)
    assert isinstance(key, int)
    node = wiring.nodes[key]
    caption = wording.type_text(node.type, brief=True) if not isinstance(node.op, Fn) and node.type != UNIT else ""
    folded = folded_into(wiring.module, key, graph.folding.members.get(key, ()))
    if grid := edge_text(folded):
        caption = f"{grid}  {wording.shape_text(node.type, brief=True)}" if isinstance(node.type, TensorType) else grid
    if key in graph.folding.members and not folded:
        values = node.type.values if isinstance(node.type, TensorType) else None
        shown = (Row(f"= {wording.value_text(values)}"),) if values and any(v is not None for v in values) else ()
        return Card(f"shape · {len(graph.folding.members[key])} nodes", "", shown, caption, key, open=False)
    badge = next((str(node.annotations[name]) for name in _BADGES if name in node.annotations), "")
    if isinstance(node.op, Var):
        return _variable(wiring, key, caption, badge)._replace(open=False if folded else None)
    if isinstance(node.op, Item):
        return Card(item_name(wiring.module.nodes[node.inputs[0]].op, node.op.index), "", (), caption, key, badge)
    title, family, inner = _heading(wiring, key)
    name = label_and_name(wiring, key)[1]
    if variable := wiring.variables.get(key):
        inner.insert(0, Row(f"let {_variable_name(wiring, variable)}"))
    constants = [*weight_texts(wiring.module[key], folded), *(text for text, _ in constant_cells(wiring.module, node))]
    cells = [*map(Row, constants), *setting_cells(node)]
    cells = [Row(cell.text, "changed") if cell.text in emphasis.cells else cell for cell in cells]
    rows = (
        *([Row(wording.elide_start(name, _WIDTHS[0] - 2 * PADDING), "muted")] if name and not emphasis.notes else []),
        *inner,
        *_wrapped(cells),
        *(Row(note, "changed") for note in emphasis.notes),
    )
    is_open = wiring.is_open(key) if wiring.has_body(key) else False if folded else None
    forks = len(wiring.module.users[variable or key]) > 1 + bool(variable)
    return Card(title, family, rows, caption, key, badge, is_open, forks, has_figures=True)


def _output(wiring: Wiring, name: str, id: int) -> Card:
    op = wiring.nodes[id].op
    return Card(
        name, rows=(Row(f"= {wording.tensor_text(op.tensor)}"),) if isinstance(op, Const) else (), badge="output"
    )


def _variable(wiring: Wiring, id: int, caption: str, badge: str) -> Card:
    node, value = wiring.nodes[id], wiring.bound.get(id)
    name = _variable_name(wiring, id)
    users = (wiring.nodes[user] for user in wiring.module.users[id])
    is_let = value is not None and any(isinstance(user.op, Let) and user.inputs[1] == id for user in users)
    shown = value and _inline_value(wiring.nodes[value])
    rows = (*([Row(f"= {shown}")] if shown else []), *_quantisation(node))
    is_input = not is_let and not wiring.frames(id)
    return Card(f"let {name}" if is_let else name, "", rows, caption, id, badge or ("input" if is_input else ""))


def _variable_name(wiring: Wiring, id: int) -> str:
    return wiring.nodes[id].value_name or f"%{id}"


def _heading(wiring: Wiring, id: int) -> tuple[str, str, list[Row]]:
    node = wiring.nodes[id]
    op = node.op
    if isinstance(op, Fn) and (id in wiring.function_names or not PRIMITIVE.of(node)):
        params = ", ".join(_variable_name(wiring, each) for each in node.inputs[:-1])
        return f"@{name}" if (name := wiring.function_names.get(id)) else "fn", "other", [Row(f"({params})")]
    callee = wiring.nodes[node.inputs[0]] if isinstance(op, (Call, Invoke)) else node
    if isinstance(callee.op, Fn) and wiring.has_body(id):
        inner = [each for each in map(wiring.nodes.__getitem__, wiring.body(id)) if is_counted(each)]
        lead = leading(inner)
        is_fused = not op.computes and PRIMITIVE.of(callee)
        title = f"Fused {lead.op.label if lead else ''}".rstrip() if is_fused else op.label
        return title, family_of(inner), [Row(" › ".join(each.op.label for each in inner[:40]))]
    if isinstance(op, Call) and not op.op_type and (isinstance(callee.op, Global) or callee.value_name):
        return f"Call {_inline_value(callee) or callee.value_name}", "other", []
    return f"{op.label} + {op.activation}" if op.activation else op.label, op.family.value, []


def constant_cells(module: Module, node: Node) -> Iterator[tuple[str, Node]]:
    """What a card says of each operand that is no box, with that operand."""
    for position, source in enumerate(node.inputs[:64]):
        operand = module.nodes.get(source)
        names_the_call = isinstance(node.op, Call) and position == 0
        if operand and not names_the_call and (text := _inline_value(operand)):
            yield _operand_name(module, node, position) + (" " if text[0] in "⟨[@" else " = ") + text, operand


def _operand_name(module: Module, node: Node, position: int) -> str:
    """An operand's name. An inline function's argument is named by the operator inside that reads it."""
    if isinstance(node.op, Call) and isinstance((callee := module.nodes[node.inputs[0]]).op, Fn):
        param = callee.inputs[min(position, len(callee.inputs)) - 1]
        readers = (module.nodes[id] for id in sorted(module.users[param]))
        if reader := next((each for each in readers if each.op.computes), None):
            return short_operand_name(reader.op, reader.inputs.index(param))
    return short_operand_name(node.op, position)


def _inline_value(node: Node) -> str:
    match node.op:
        case Const():
            return wording.tensor_text(node.op.tensor)
        case Global():
            return f"@{node.op.function}"
        case OperatorValue():
            return node.op.operator.label
    return ""


def setting_cells(node: Node) -> Iterator[Row]:
    for name, value in wording.attributes(node.op):
        is_default_in_effect = isinstance(value, tuple) and set(value) == {_NEUTRAL.get(name)}
        is_shown_elsewhere = name in ("activation", "quant") or (name == "kernel_shape" and len(node.inputs) > 1)
        if not is_shown_elsewhere and not is_default_in_effect:
            yield Row(f"{name}={wording.value_text(value).replace(', ', ',')}", "muted")
    for name, value in node.annotations.items():
        if name not in (*_BADGES, FAULT.key) and not name.startswith("_"):
            yield Row(name if value is True else f"{name}={wording.value_text(value)}", "muted")
    if node.span:
        yield Row(node.span, "muted")
    yield from _quantisation(node)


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
        return [*_foremost(rows, _MOST_ROWS - 1), Row("and more in the inspector", "muted")]
    return rows


def _foremost(rows: Sequence[Row], count: int) -> tuple[Row, ...]:
    """The `count` most important rows, in their order. Changed ones rank above plain ones, and those above muted."""
    kept = sorted(range(len(rows)), key=lambda number: _ROW_RANK.index(rows[number].role))[:count]
    return tuple(rows[number] for number in sorted(kept))
