"""Removing unused lets. A node without a let is removed anyway as soon as nothing reads it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from passlens.engine.analysis.bindings import is_sealed, open_functions, open_nodes
from passlens.engine.analysis.effects import Effects
from passlens.engine.ir import Fn, Let, Module, Ref, Transaction, encloses
from passlens.engine.rewrite import LossyWith, Pass


class DeadCodeElimination(Pass):
    """Drops the lets whose variables nobody uses."""

    fidelity = LossyWith("ignore_purity")
    opt_level = 1
    #: Also put the value of each variable that is used once in its place.
    inline_once: bool = False
    #: Drop values that have an effect, too. That may change the results.
    ignore_purity: bool = False
    example = """
    fn main(%x: f32[n, 3]) {
      let %a = Mul(%x, f32[1, 2, 3])
      let %b = Exp(%a)
      let %c = Neg(%b)
      Tanh(%a)
    }
    """

    def transform(self, module: Module) -> None:
        if not any(isinstance(node.op, Let) for node in module.nodes.values()):
            return
        pinned = set() if self.ignore_purity else Effects(module).ordered
        # A let comes after its body in post-order, so each is seen after all that might have kept it alive.
        for id in module.post_order():
            node = module.nodes.get(id)
            if node and isinstance(node.op, Let) and node.inputs[0] not in pinned and _is_unused(module[id]):
                _drop_let(module, module[id], "drop_unused_let")
        if self.inline_once:
            reads = Counter(source for node in module.nodes.values() for source in node.inputs)
            _substitute_lets(module, "inline_let_used_once", lambda variable: reads[variable] == 2)


class ToGraphNormalForm(Pass):
    """Replaces let variables by shared nodes. Lets of recursive functions and of effects stay."""

    opt_level = 1
    example = """
    fn main(%x: f32[n, 3]) {
      let %a = Exp(%x)
      let %b = Tanh(%a)
      let %c = Add(%a, %b)
      %c
    }
    """

    def transform(self, module: Module) -> None:
        _substitute_lets(module, "share_let_values", lambda variable: True)


def drop_unused_primitives(module: Module) -> None:
    """Drop the lets of the primitives whose last calls are gone."""
    lets = [
        id for id, node in module.nodes.items() if isinstance(node.op, Let) and is_sealed(module.nodes[node.inputs[0]])
    ]
    for id in lets:
        if id in module.nodes and _is_unused(module[id]):
            _drop_let(module, module[id], "drop_unused_primitive")


def _drop_let(module: Module, let: Ref, rule: str) -> None:
    b = Transaction(module, rule, let)
    value, _, body = let.operands
    b.matched.append(value.id)
    b.replace(let, body)
    b.commit()


def _substitute_lets(module: Module, rule: str, wanted: Callable[[int], bool]) -> None:
    """Put its value in the place of each wanted variable that allows it, in one rewrite for each function."""
    effects = Effects(module)
    for function in open_functions(module):
        b = Transaction(module, rule, function)
        for let in (module[id] for id in open_nodes(module, function) if isinstance(module.nodes[id].op, Let)):
            value, variable, body = let.operands
            pinned = value.id in effects.ordered or variable.id in effects.killed
            if not pinned and wanted(variable.id) and not _is_recursive(let):
                b.replace(variable, value)
                b.replace(let, body)
        b.commit()


def _is_unused(let: Ref) -> bool:
    return all(_uses(let))


def _is_recursive(let: Ref) -> bool:
    return isinstance(let.graph[let.node.inputs[0]].op, Fn) and any(_uses(let))


def _uses(let: Ref) -> Iterable[bool]:
    """For each use of the variable, whether it is inside the function that is its own value."""
    graph = let.graph
    value, variable, body = let.node.inputs
    own_scope = op.scope if isinstance(op := graph[value].op, Fn) else None
    if body == variable:
        yield False
    for user in graph.users[variable]:
        if user != let.id:
            yield own_scope is not None and (user == value or encloses(own_scope, graph[user].scope))
