"""Normal forms, which bind nodes to let variables.

In A-normal form every node has a let, and every operand is a variable; in basic-block normal form only the nodes
that are read from another scope have one. Both are made in two sweeps over a function's post-order.

The first goes backwards, so it sees a node after all its readers, and places it in the innermost scope that holds
them all. A node thus sinks into the one branch that needs it. Three kinds stay where they are: whatever has an
effect, a let that the program already has, and anything that would sink into a loop's body and run at every turn.

The second goes forwards, and appends each node's let to the chain of its scope. Post-order is the order in which the
nodes ran before, so effects keep theirs. Nodes keep their ids, and a let that was there keeps its variable, which is
why a second run finds nothing to do.
"""

from __future__ import annotations

from collections import defaultdict
from typing import ClassVar

from passlens.engine.analysis.bindings import Bindings, is_sealed, open_functions, open_nodes
from passlens.engine.analysis.effects import Effects
from passlens.engine.ir import Call, Fn, Global, If, Let, Module, Node, Scope, Transaction, Var
from passlens.engine.ir.regions import common_scope, move_function, reading_scopes
from passlens.engine.rewrite import Pass

_LET = Let()
_VARIABLE = Var()


class _NormalForm(Pass):
    """The base class of the passes that bind nodes to let variables."""

    opt_level = 1
    binds_all: ClassVar[bool]

    def transform(self, module: Module) -> None:
        effects, bindings = Effects(module), Bindings(module)
        for function in open_functions(module):
            b = Transaction(module, "bind_every_node" if self.binds_all else "bind_shared_nodes", function)
            order = open_nodes(module, function)
            if _is_a_normal(module, order):
                continue
            places = _Places(module, order, effects, bindings)
            if self.binds_all:
                bound = {id for id in order[:-1] if not isinstance(module.nodes[id].op, (Var, Global, Let))}
            elif places.crossing or places.moved:
                bound = places.crossing | effects.acting
            else:
                continue
            _Chains(b, places, bindings, bound).build(order)
            b.commit()


class ToANormalForm(_NormalForm):
    """Converts to A-normal form: each node gets a let, in the innermost scope that holds all its uses."""

    binds_all = True
    example = """
    fn main(%x: f32[n, 3], %c: bool[]) {
      %s = Tanh(%x)
      if %c { Mul(%s, f32[1, 2, 3]) } else { Sub(%s, %x) }
    }
    """


class ToBasicBlockNormalForm(_NormalForm):
    """Gives a let to each node that is used from another scope than its own."""

    binds_all = False
    example = ToANormalForm.example


def _is_a_normal(module: Module, order: list[int]) -> bool:
    """Whether every node is the value of one let in its own scope, and lets are read only as bodies and results."""
    nodes, users = module.nodes, module.users
    for id in order[:-1]:
        node = nodes[id]
        if isinstance(node.op, (Var, Global)):
            continue
        if len(users[id]) != 1:
            return False
        (user,) = users[id]
        reader = nodes[user]
        if isinstance(node.op, Let):
            if not isinstance(reader.op, (Let, Fn, If)) or reader.inputs[0] == id != reader.inputs[-1]:
                return False
        elif not isinstance(reader.op, Let) or reader.inputs[2] == id or node.scope not in (None, reader.scope):
            return False
    return True


class _Places:
    """The scope that each node will be in. A scope whose `fn` or `if` moves is replaced by a new one."""

    def __init__(self, module: Module, order: list[int], effects: Effects, bindings: Bindings) -> None:
        self.scope_of: dict[int, Scope | None] = {order[-1]: None}
        self.renewed: dict[Scope | None, Scope | None] = {None: None}
        #: The nodes that are read from a scope under their own.
        self.crossing: set[int] = set()
        self.moved = False
        nodes, scope_of = module.nodes, self.scope_of
        repeated: set[Scope] = set()
        for id in reversed(order):
            node = nodes[id]
            scope = scope_of[id]
            if node.scope is not None and scope is not (own := self.renewed[node.scope]):
                stays = isinstance(node.op, (Var, Let)) or id in effects.ordered
                scope_of[id] = own if stays else _outside(repeated, scope, own)
                if scope_of[id] is not scope and not isinstance(node.op, Var):
                    self.crossing.add(id)
                scope = scope_of[id]
                self.moved |= scope is not own
            if isinstance(node.op, (Fn, If)):
                for inner in node.op.scopes:
                    self.renewed[inner] = inner if inner.parent is scope else Scope(scope)
                if isinstance(node.op, Fn) and is_sealed(node):
                    continue
                if isinstance(node.op, Fn) and _is_loop_body(module, id, bindings):
                    repeated.add(self.renewed[node.op.scope])  # type: ignore[arg-type]
                readers = [scope if each is node.scope else self.renewed[each] for each in reading_scopes(node)]
            else:
                readers = [scope] * len(node.inputs)
            for source, reader in zip(node.inputs, readers, strict=True):
                if (earlier := scope_of.setdefault(source, reader)) is not reader and source:
                    scope_of[source] = common_scope(earlier, reader)
                    if nodes[source].scope is not None and not isinstance(nodes[source].op, Var):
                        self.crossing.add(source)


def _outside(repeated: set[Scope], scope: Scope | None, own: Scope | None) -> Scope | None:
    """The innermost scope on the way from `own` down to `scope` that enters no loop's body."""
    found = scope
    while repeated and scope is not None and scope is not own:
        if scope in repeated:
            found = scope.parent
        scope = scope.parent
    return found


def _is_loop_body(module: Module, function: int, bindings: Bindings) -> bool:
    readers = [module.nodes[user] for user in module.users[function]]
    readers += [
        module.nodes[user] for let in readers if isinstance(let.op, Let) for user in module.users[let.inputs[1]]
    ]
    return any(
        reader.op.computes or (reader.inputs[0] != function and _calls_sealed(reader, bindings)) for reader in readers
    )


def _calls_sealed(node: Node, bindings: Bindings) -> bool:
    callee = bindings.function(node.inputs[0]) if isinstance(node.op, Call) else None
    return callee is not None and is_sealed(callee.node)


class _Chains:
    """The lets of each scope."""

    def __init__(self, b: Transaction, places: _Places, bindings: Bindings, bound: set[int]) -> None:
        self.b = b
        self.places = places
        self.bound = bound
        self.lets = bindings.lets
        #: What its readers will read in the place of a node.
        self.atoms: dict[int, int] = {}
        self.chains: dict[Scope | None, list[tuple[int, int]]] = defaultdict(list)

    def build(self, order: list[int]) -> None:
        b = self.b
        nodes = self.b.module.nodes
        atoms = self.atoms
        scope_of = self.places.scope_of
        owners = self._owners(order)
        owning = set(owners.values())
        for id in order:
            node, scope = nodes[id], scope_of[id]
            if isinstance(node.op, Let):
                atoms[id] = atoms.get(node.inputs[2], node.inputs[2])
                continue
            self._settle(id, node, scope)
            if isinstance(node.op, Var) and id in self.lets and id not in owning:
                value = nodes[self.lets[id]].inputs[0]
                self.chains[scope].append((id, atoms.get(value, value)))
            elif id in owners or id in self.bound:
                atoms[id] = owners.get(id) or b.stage(Node(_VARIABLE, (), node.type, scope, "", node.value_name)).id
                self.chains[scope].append((atoms[id], id))

    def _owners(self, order: list[int]) -> dict[int, int]:
        """The variable that a node has already, in the scope where it will be."""
        nodes, scope_of, owners = self.b.module.nodes, self.places.scope_of, dict[int, int]()
        for id in order:
            if id in self.lets:
                value = nodes[self.lets[id]].inputs[0]
                if not isinstance(nodes[value].op, (Var, Global, Let)) and scope_of[value] is scope_of[id]:
                    owners.setdefault(value, id)
        return owners

    def _settle(self, id: int, node: Node, scope: Scope | None) -> None:
        """Move a node to its scope, and have it read variables."""
        op, renewed = node.op, self.places.renewed
        if isinstance(op, Fn) and is_sealed(node):
            if node.scope is not scope:
                with self.b.inside(scope):
                    move_function(self.b, self.b[id])
            return
        inputs = [self.atoms.get(source, source) for source in node.inputs]
        if isinstance(op, Fn):
            op = Fn(scope=renewed[op.scope])  # type: ignore[arg-type]
            inputs[-1] = self._close(op.scope, node.inputs[-1])
        elif isinstance(op, If):
            op = If(then_scope=renewed[op.then_scope], else_scope=renewed[op.else_scope])  # type: ignore[arg-type]
            inputs[1:] = map(self._close, op.scopes, node.inputs[1:])
        if inputs or (node.scope is not None and node.scope is not scope):
            self.b.move(id, inputs, scope, op)

    def _close(self, scope: Scope, result: int) -> int:
        """The result of a scope under its chain of lets."""
        b, nodes = self.b, self.b.module.nodes
        body = self.atoms.get(result, result)
        # The lets that lead to the result keep their ids, as they keep their values.
        kept: dict[int, int] = {}
        while isinstance(nodes[result].op, Let) and self.places.scope_of[result] is scope:
            kept[nodes[result].inputs[1]] = result
            result = nodes[result].inputs[2]
        type_ = b[body].type
        for variable, value in reversed(self.chains.pop(scope, ())):
            if let := kept.get(variable):
                b.move(let, (value, variable, body), scope)
            body = let or b.stage(Node(_LET, (value, variable, body), type_, scope)).id
        return body
