"""Printing a module. Each node is a statement of its own scope, in the order in which the nodes run."""

from __future__ import annotations

import base64
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

from passlens.engine.analysis.bindings import program_inputs
from passlens.engine.errors import IllTyped
from passlens.engine.formats.text.literal_printer import MAX_SHOWN, LiteralPrinter, Outside, name_text, tuple_text
from passlens.engine.formats.text.outputs import default_outputs
from passlens.engine.ir import (
    ANY,
    MAIN,
    Call,
    Const,
    Deep,
    Fn,
    Global,
    If,
    Item,
    Let,
    Module,
    Node,
    OperatorValue,
    Scope,
    Tuple,
    Var,
    unwind,
)
from passlens.engine.ir.module import DEFAULT_OPSET
from passlens.engine.ir.regions import common_scope, reading_scopes
from passlens.engine.ir.running_order import running_order

# Deeper blocks are not indented further, so that the text grows in proportion to the program.
_MAX_INDENT = 24
_LEAVES = (Const, Global, OperatorValue)


class PrintedLine(NamedTuple):
    """One printed line, and the node that it shows."""

    text: str
    #: The id of the node that the line defines, or 0.
    node: int


def to_text(module: Module, whole: bool = False) -> str:
    """The text of `module`. Only a `whole` one keeps large constants, private annotations and the file's metadata."""
    return _joined(_Printer(module, whole, renumber=True))


def text_with(module: Module, outside: Outside | None) -> str:
    """The whole text, with its large constants where `outside` puts them."""
    return _joined(_Printer(module, whole=True, renumber=True, outside=outside))


def _joined(printer: _Printer) -> str:
    return "".join(f"{line.text}\n" for line in printer.print())


def text_lines(module: Module) -> list[PrintedLine]:
    """The text for display, with nameless values under their ids, so that a rewrite changes only its own lines."""
    return _Printer(module, whole=False, renumber=False).print()


class _Printer:
    """Prints one module."""

    def __init__(self, module: Module, whole: bool, renumber: bool, outside: Outside | None = None) -> None:
        self.module, self.nodes, self.renumber = module, module.nodes, renumber
        self.spell = LiteralPrinter(whole, renumber, outside)
        self.lines: list[PrintedLine] = []
        self.depth = 0
        self.names: dict[int, str] = {}
        self.name_counts: Counter[str] = Counter()
        self.visible: list[str] = []
        self.reads = Counter(source for node in self.nodes.values() for source in node.inputs)
        #: The nodes that are written where they are read, and have no statement of their own.
        self.in_place: set[int] = set()
        #: Each let, under the node at whose turn it is written.
        self.let_at: dict[int, int] = {}
        self.statements: dict[Scope | None, list[int]] = defaultdict(list)

    def print(self) -> list[PrintedLine]:
        self._plan()
        self._header()
        for id in self.statements[None]:
            unwind(self._statement(id))
        for name, id in self.module.functions.items():
            if self.lines:
                self._line("")
            spelled = name_text(name)
            unwind(self._function(f"fn {spelled if spelled == name != 'fn' else f'@{spelled}'}", id))
        return self.lines

    def _plan(self) -> None:
        visit = program_inputs(self.module)
        orders = {id: running_order(self.module, id, visit)[:-1] for id in self.module.functions.values()}
        # A constant stands in the innermost scope that holds its readers, which may be outside all functions.
        homes: dict[int, Scope | None] = {}
        for function, order in orders.items():
            for id in (*order, function):
                node = self.nodes[id]
                for source, scope in zip(node.inputs, reading_scopes(node), strict=True):
                    if source and self.nodes[source].scope is None:
                        homes[source] = common_scope(homes.get(source, scope), scope)
                self._place_inputs(id)
        for id in dict.fromkeys(id for order in orders.values() for id in order):
            self.statements[homes.get(id, self.nodes[id].scope)].append(id)

    def _place_inputs(self, id: int) -> None:
        node = self.nodes[id]
        op = node.op
        if isinstance(op, _LEAVES) and self.reads[id] == 1 and (not node.value_name or self._is_plumbing(node)):
            self.in_place.add(id)
        elif isinstance(op, Tuple) and self.reads[id] == 1 and not node.value_name:
            (reader,) = (self.nodes[user] for user in self.module.users[id])
            if reader.op.computes and reader.scope is node.scope:
                self.in_place.add(id)
        elif isinstance(op, Fn):
            self._place_result(node.inputs[-1], op.scope)
        elif isinstance(op, If):
            self._place_result(node.inputs[1], op.then_scope)
            self._place_result(node.inputs[2], op.else_scope)
        elif isinstance(op, Let):
            value, variable, body = node.inputs
            self._place_result(body, node.scope)
            bound = self.nodes[value]
            function = isinstance(bound.op, Fn)
            named_alike = function or bound.value_name in ("", self.nodes[variable].value_name)
            alone = (
                self.reads[value] == 1 and bound.scope in (node.scope, None) and not isinstance(bound.op, (Var, Let))
            )
            if named_alike and alone:
                self.in_place.add(value)
            # A recursive function reads its variable, whose turn then comes too early.
            self.let_at[value if function and alone else variable] = id

    def _is_plumbing(self, node: Node) -> bool:
        """Whether it is one of the small Constant nodes that exporters make up names for. Display does without them."""
        return (
            not self.spell.whole and bool(node.name) and isinstance(node.op, Const) and node.op.tensor.size <= MAX_SHOWN
        )

    def _place_result(self, id: int, scope: Scope | None) -> None:
        node = self.nodes[id]
        if self.reads[id] != 1 or node.scope is not scope or node.value_name or isinstance(node.op, (Var, *_LEAVES)):
            return
        with suppress(IllTyped):  # a type that does not follow from the operands needs a statement to carry it
            if not node.op.computes or node.op.result_type(self.module.input_types(node)) == node.type:
                self.in_place.add(id)

    def _header(self) -> None:
        info, whole = self.module.info, self.spell.whole
        if info.opset != DEFAULT_OPSET:
            self._line(f"opset {info.opset}")
        outputs = info.outputs if whole else tuple(output._replace(declared=ANY) for output in info.outputs)
        if MAIN in self.module.functions and outputs != default_outputs(self.module.main):
            for name, declared in outputs:
                typed = "" if declared is ANY else f": {self.spell.type(declared)}"
                self._line(f"output {self.spell.value(name)}{typed}")
        if whole and info.envelope:
            self._line(f'envelope "{base64.b64encode(info.envelope).decode()}"')

    def _function(self, head: str, id: int) -> Deep[None]:
        function, outer = self.module[id], len(self.visible)
        *params, body = function.node.inputs
        signature = ", ".join(map(self._variable, params))
        result = self.spell.type(self.nodes[body].type)
        self._line(f"{head}({signature}) -> {result}{self.spell.notes(function.node)} {{", id)
        yield self._block(function.as_a(Fn).scope, body)
        while len(self.visible) > outer:  # its names are free again
            self.name_counts[self.visible.pop()] -= 1
        self._line("}")

    def _block(self, scope: Scope, result: int) -> Deep[None]:
        self.depth += 1
        for id in self.statements[scope]:
            if id in self.let_at:
                yield self._let(self.let_at[id])
            elif isinstance(self.nodes[id].op, Let):
                yield self._result(self.nodes[id].inputs[2])
                if id not in self.in_place:
                    self.depth -= 1
                    self._line("}")
            else:
                yield self._statement(id)
        yield self._result(result)
        self.depth -= 1

    def _statement(self, id: int) -> Deep[None]:
        node = self.nodes[id]
        if id not in self.in_place and not isinstance(node.op, Var):
            typed = "" if isinstance(node.op, (Fn, *_LEAVES)) else f": {self.spell.type(node.type)}"
            yield self._definition(f"{self._name(id)}{typed} = ", id)

    def _let(self, id: int) -> Deep[None]:
        value, variable, _ = self.nodes[id].inputs
        if id not in self.in_place:
            self._line(f"{self._name(id)} = {{", id)
            self.depth += 1
        evident = value in self.in_place and isinstance(self.nodes[value].op, (Fn, Const))
        typed = not evident or self.nodes[variable].type != self.nodes[value].type
        head = f"let{self.spell.notes(self.nodes[id])} {self._variable(variable, typed)} = "
        if value in self.in_place:
            yield self._definition(head, value)
        else:
            self._line(head + self._name(value), id)

    def _result(self, id: int) -> Deep[None]:
        if id not in self.in_place:
            self._line(self._name(id))
        elif not isinstance(self.nodes[id].op, Let):  # the innermost let has written the result
            yield self._definition("", id)

    def _definition(self, head: str, id: int) -> Deep[None]:
        node = self.nodes[id]
        if isinstance(node.op, Fn):
            yield self._function(f"{head}fn", id)
        elif isinstance(node.op, If):
            self._line(f"{head}if {self._operand(node.inputs[0])} {{", id)
            yield self._block(node.op.then_scope, node.inputs[1])
            self._line("} else {")
            yield self._block(node.op.else_scope, node.inputs[2])
            self._line("}" + self.spell.notes(node))
        else:
            self._line(head + self._expression(id), id)

    def _expression(self, id: int) -> str:
        node = self.nodes[id]
        operands = [self._operand(source) for source in node.inputs]
        match node.op:
            case Const(tensor=tensor):
                text = self.spell.tensor(tensor)
            case Global(function=function):
                text = f"@{name_text(function)}"
            case OperatorValue(operator=operator):
                text = f"({self.spell.value(operator)})"
            case Call():
                text = self.spell.call(node.op, operands[1:], callee=operands[0])
            case Tuple():
                text = tuple_text(operands)
            case Item(index=index):
                text = f"{operands[0]}.{index}"
            case _:
                text = self.spell.call(node.op, operands)
        return text + self.spell.notes(node._replace(name="") if self._is_plumbing(node) else node)

    def _operand(self, id: int) -> str:
        if not id:
            return "_"
        return self._expression(id) if id in self.in_place else self._name(id)

    def _variable(self, id: int, typed: bool = True) -> str:
        ref = self.module[id]
        text = self._name(id) + (f": {self.spell.type(ref.type)}" if typed else "") + self.spell.notes(ref.node)
        default = ref.as_a(Var).default
        return text if default is None else f"{text} = {self.spell.tensor(default)}"

    def _name(self, id: int) -> str:
        if id not in self.names:
            name = self.nodes[id].value_name
            earlier = self.name_counts[name]
            self.name_counts[name] += 1
            if name:
                self.visible.append(name)
                self.names[id] = f"%{name_text(name)}" + (f"'{earlier}" if earlier else "")
            else:
                self.names[id] = f"%{earlier if self.renumber else id}"
        return self.names[id]

    def _line(self, text: str, node: int = 0) -> None:
        self.lines.append(PrintedLine("  " * min(self.depth, _MAX_INDENT) + text, node))
