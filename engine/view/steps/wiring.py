"""Which nodes of a module are boxes, and which edges join them.

A constant or a global is a row on its reader. A let is a row on its value, or if that has no box of its own, is drawn
as its variable. The body of a function or a branch is a frame above the box that owns it. Effects are joined in the
order in which they happen. Each question costs as much as the neighbourhood that it asks about.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable
from copy import copy
from functools import cached_property
from typing import NamedTuple

from passlens.engine.ir import (
    MAIN,
    Call,
    Const,
    Fn,
    Global,
    If,
    Let,
    Module,
    OperatorValue,
    Scope,
    Tuple,
    Var,
    encloses,
)
from passlens.engine.ir.annotations import PRIMITIVE

ROWS = (Const, Global, OperatorValue)
_BINDERS = (Let, If, Fn)
#: Frames deeper than this are drawn as part of the one around them.
_DEEPEST_FRAME = 8


class Frame(NamedTuple):
    """One body of the box `owner`."""

    owner: int
    label: str


def binders_among(module: Module, ids: Iterable[int]) -> list[int]:
    """The lets, ifs and functions, which are all that a `Wiring` must know of beforehand."""
    nodes = module.nodes
    return [id for id in ids if id in nodes and isinstance(nodes[id].op, _BINDERS)]


class Wiring:
    """The boxes and edges of a module. By default, fused functions are closed and all other bodies are open."""

    def __init__(self, module: Module, binders: Iterable[int]) -> None:
        self.module = module
        self.nodes = module.nodes
        self._toggled: Container[object] = ()
        self._sources: dict[int, list[int]] = {}
        self.main = module.functions.get(MAIN, 0)
        self.function_names = {id: name for name, id in module.functions.items()}
        self._frames: dict[Scope, Frame] = {}
        #: For a let variable or the parameter of an open call, the node that gives it its value.
        self.bound: dict[int, int] = {}
        #: The box that stands for a function which is written where it is used.
        self._attached: dict[int, int] = {}
        #: The variable that names each let-bound box, and the other way round.
        self.variables: dict[int, int] = {}
        self._named: dict[int, int] = {}
        #: For a let-bound effect, the one before it; and the other way round.
        self.earlier_effect: dict[int, int] = {}
        self._later_effect: dict[int, int] = {}
        self._scopes: dict[int, list[Scope]] = {}
        self._closed_by: dict[Scope | None, int] = {None: 0}
        self._let_results: dict[int, int] = {}
        for id in binders:
            self._learn(id)

    def toggling(self, toggled: Collection[object]) -> Wiring:
        """This wiring with the bodies of these boxes toggled between open and closed."""
        if not any(key in self._scopes for key in toggled):
            return self
        other = copy(self)
        other._toggled = toggled
        other._sources = {}
        other._closed_by = {None: 0}
        return other

    def _learn(self, id: int) -> None:
        op, inputs = self.nodes[id][:2]
        if isinstance(op, If):
            self._own(id, op.then_scope, "then")
            self._own(id, op.else_scope, "else")
        elif not isinstance(op, Fn):
            self._learn_let(id)
        elif id != self.main:
            users = self.module.users[id]
            user = self.nodes[min(users)] if len(users) == 1 else None
            called = user is not None and isinstance(user.op, Call) and user.inputs[0] == id
            if user is not None and (called or user.op.computes):
                self._attached[id] = min(users)
            if user is not None and called:
                self.bound.update(zip(inputs[:-1], user.inputs[1:], strict=False))
            name = self.function_names.get(id)
            kind = "fused" if PRIMITIVE.of(self.nodes[id]) else "body"
            self._own(self._attached.get(id, id), op.scope, f"@{name}" if name else kind)

    def _learn_let(self, id: int) -> None:
        nodes = self.nodes
        value, variable, body = nodes[id].inputs
        self.bound[variable] = value
        is_box = not isinstance(nodes[value].op, (*ROWS, Var, Let)) and nodes[value].scope is nodes[id].scope
        if is_box and len(self.module.users[value]) == 1 and value != body:
            self.variables[value] = variable
            self._named[variable] = value
        if is_box and self._has_effect(value):
            while isinstance(nodes[body].op, Let) and not self._has_effect(nodes[body].inputs[0]):
                body = nodes[body].inputs[2]
            later = nodes[body].inputs[0] if isinstance(nodes[body].op, Let) else body
            if later != value and self._has_effect(later):
                self.earlier_effect[later] = value
                self._later_effect[value] = later

    def _has_effect(self, id: int) -> bool:
        op, inputs = self.nodes[id][:2]
        return op.has_effect(*(self.nodes[source].type if source else None for source in inputs))

    def _own(self, owner: int, scope: Scope, label: str) -> None:
        self._frames[scope] = Frame(owner, label)
        self._scopes.setdefault(owner, []).append(scope)

    def has_body(self, id: int) -> bool:
        return id in self._scopes

    def is_open(self, id: int) -> bool:
        return (self._frames[self._scopes[id][0]].label == "fused") == (id in self._toggled)

    def body(self, id: int) -> list[int]:
        """The nodes inside the bodies of a box, in post-order."""
        scopes = self._scopes[id]
        return self.module.post_order(
            self._through_functions(id), lambda node: any(encloses(scope, node.scope) for scope in scopes)
        )

    def frames(self, id: int) -> list[Frame]:
        found, scope = [], self.nodes[id].scope
        while scope is not None:
            if scope.depth <= _DEEPEST_FRAME and scope in self._frames:
                found.append(self._frames[scope])
            scope = scope.parent
        return found[::-1]

    def closed_around(self, id: int) -> int:
        """The outermost closed box that hides this node, or 0."""
        scope, unknown = self.nodes[id].scope, []
        while scope is not None and scope not in self._closed_by:
            unknown.append(scope)
            scope = scope.parent
        owner = self._closed_by[scope]
        for scope in reversed(unknown):
            if not owner and (frame := self._frames.get(scope)) and not self.is_open(frame.owner):
                owner = frame.owner
            self._closed_by[scope] = owner
        return owner

    def host(self, id: int) -> int:
        """The box that shows a node, or 0 for a row and for the plumbing of `main`."""
        node = self.nodes[id]
        if isinstance(node.op, ROWS) or id == self.main or id == self._result_tuple:
            return 0
        box = node.inputs[1] if isinstance(node.op, Let) else self._attached.get(id, id)
        return self.closed_around(id) or self._named.get(box, box)

    def value(self, id: int) -> int:
        """The node that yields the value of `id`, past any lets."""
        passed = []
        while id not in self._let_results and isinstance(self.nodes[id].op, Let):
            passed.append(id)
            id = self.nodes[id].inputs[2]
        id = self._let_results.get(id, id)
        self._let_results.update(dict.fromkeys(passed, id))
        return self._named.get(id, id)

    def sources(self, id: int) -> list[int]:
        """The boxes that have an edge to this one."""
        if id not in self._sources:
            self._sources[id] = self._find_sources(id)
        return self._sources[id]

    def _find_sources(self, id: int) -> list[int]:
        nodes, node = self.nodes, self.nodes[id]
        if isinstance(node.op, Var):
            inputs: Collection[int] = [self.bound[id]] if id in self.bound else []
        elif id not in self._scopes:
            inputs = node.inputs
        elif self.is_open(id):
            owned = [id] if isinstance(node.op, Fn) else [each for each in node.inputs if each in self._attached]
            results = [nodes[function].inputs[-1] for function in owned]
            operands = (
                []
                if isinstance(node.op, Fn) or (isinstance(node.op, Call) and node.inputs[0] in owned)
                else node.inputs
            )
            inputs = [*(each for each in operands if each not in owned), *results]
        else:
            inner = self.body(id)
            read = [*self._through_functions(id), *(source for each in inner for source in nodes[each].inputs)]
            inside = set(inner)
            inputs = [each for each in read if each not in inside]
        values = (self.value(each) if self.bound else each for each in inputs if each)
        found = [each for each in values if not isinstance(nodes[each].op, ROWS) and each != id]
        return [*found, self.earlier_effect[id]] if id in self.earlier_effect else found

    def only_orders(self, source: int, reader: int) -> bool:
        """Whether an edge carries no value, and says only which effect comes first."""
        return self.earlier_effect.get(reader) == source and self.sources(reader).count(source) == 1

    def readers(self, id: int) -> list[int]:
        """The boxes that this one has an edge to."""
        found: dict[int, None] = {}
        values = [id, *([self.variables[id]] if id in self.variables else [])]
        for value in values:
            for user in sorted(self.module.users[value]):
                op, inputs = self.nodes[user][:2]
                if isinstance(op, Let) and inputs[2] == value:
                    values.append(user)
                if isinstance(op, Let) and inputs[0] != value:
                    continue
                if isinstance(op, Call) and inputs[0] in self._attached and self.is_open(user):
                    params = self.nodes[inputs[0]].inputs[:-1]
                    found.update({self.host(param): None for param in params if self.bound.get(param) == value})
                elif not isinstance(op, Fn) or inputs[-1] == value:
                    found[self.host(user)] = None
        return [reader for reader in found | {self._later_effect.get(id, 0): None} if reader and reader != id]

    def order(self) -> list[int]:
        """Every box, with each body just before its owner."""
        by_scope: dict[Scope | None, list[int]] = {}
        for id in self.module.post_order():
            node = self.nodes[id]
            if (
                not isinstance(node.op, ROWS)
                and not isinstance(node.op, Let)
                and id not in self._attached
                and id not in self._named
            ):
                by_scope.setdefault(node.scope, []).append(id)
        functions = [id for id in by_scope.get(None, ()) if id != self.main]
        top = by_scope.get(self.module[self.main].as_a(Fn).scope, []) if self.main else []
        order: list[int] = []
        stack = [*top, *functions][::-1]
        while stack:
            id = stack.pop()
            if id > 0 and id in self._scopes and self.is_open(id):
                stack.append(-id)  # its own box follows its bodies
                stack += [inner for scope in self._scopes[id] for inner in by_scope.get(scope, ())][::-1]
            elif id != self._result_tuple:
                order.append(abs(id))
        return order

    @cached_property
    def output_numbers(self) -> dict[int, list[int]]:
        """For each node that yields any results of the model, their places in `outputs`."""
        numbers: dict[int, list[int]] = {}
        for number, (_, id) in enumerate(self.outputs):
            numbers.setdefault(id, []).append(number)
        return numbers

    @cached_property
    def outputs(self) -> list[tuple[str, int]]:
        """The name of each result of the model, and the node that yields it."""
        if not self.main:
            return []
        ids = self.nodes[self._result_tuple].inputs if self._result_tuple else self.nodes[self.main].inputs[-1:]
        names = [output.name for output in self.module.info.outputs]
        return list(zip(names if len(names) == len(ids) else ["result"] * len(ids), map(self.value, ids), strict=True))

    @cached_property
    def _result_tuple(self) -> int:
        result = self.value(self.nodes[self.main].inputs[-1]) if self.main else 0
        several = result and len(self.module.info.outputs) > 1 and len(self.module.users[result]) == 1
        return result if several and isinstance(self.nodes[result].op, Tuple) else 0

    def _through_functions(self, id: int) -> list[int]:
        inputs = self.nodes[id].inputs
        return [inner for each in inputs for inner in (self.nodes[each].inputs if each in self._attached else [each])]
