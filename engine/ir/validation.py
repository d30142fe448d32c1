"""The invariants of a module. Readers check them on what they read, and tests after every pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from passlens.engine.errors import ModelError
from passlens.engine.ir import types
from passlens.engine.ir.module import MAIN, Module
from passlens.engine.ir.node import Node, Scope, encloses
from passlens.engine.ir.regions import bound_by, reading_scopes
from passlens.engine.ir.structure import Const, Fn, Global, If, Let, OperatorValue, Structure, Var

_INPUT_COUNTS = {Var: 0, Global: 0, OperatorValue: 0, Const: 0, Let: 3, If: 3}


def validate(module: Module) -> None:
    """Raise a ModelError for the first invariant that does not hold."""
    Validator(module)


class Validator:
    """Checks a module, and then each change to it at about the cost of the change."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._bound: set[int] = set()
        self._opened: set[Scope] = set()
        self._uses: defaultdict[str, set[int]] = defaultdict(set)
        self._functions: Mapping[str, int] = {}
        self._roots: set[int] = set()
        #: No node reads one of a higher rank.
        self._ranks: dict[int, int] = {}
        self._reranked = 0
        self._rank_all()
        self.check(dict.fromkeys(module.nodes))

    def check(self, before: Mapping[int, Node | None]) -> None:
        """Check the nodes that changed. `before` has what each node that changed used to be."""
        nodes, users = self._module.nodes, self._module.users
        touched = set(before)
        for id, old in before.items():
            if old:
                touched.update(old.inputs)
                self._forget(id, old)
        changed = [id for id in before if id in nodes]
        for id in changed:
            self._check_node(id, nodes[id])
        for id, old in before.items():
            self._require(id in nodes or id not in users, "a node that is still read is gone")
            if old and id in nodes and old.scope is not nodes[id].scope:
                for user in users[id].difference(before):
                    self._check_reads(user, nodes[user])
        if self._module.functions is not self._functions:
            touched.update(self._roots, self._module.functions.values())
            self._take_functions()
        for id in touched & self._roots:
            self._require(id in nodes, "a function is not there")
            self._require(isinstance(nodes[id].op, Fn) and nodes[id].scope is None, "{} is not a global function", id)
        for id in touched:
            if node := nodes.get(id):
                self._require(users[id] or id in self._roots, "{} is not reachable from any function", id)
                if isinstance(node.op, Var):
                    self._require(id in self._bound, "nothing binds {}", id)
                elif id in self._bound:
                    raise self._fault("{} is bound, but no variable", id)
        self._check_order(changed)

    def _forget(self, id: int, old: Node) -> None:
        if isinstance(old.op, Structure):
            self._bound.difference_update(bound_by(old))
            self._opened.difference_update(old.op.scopes)
            if isinstance(old.op, Global):
                self._uses[old.op.function].remove(id)

    def _check_node(self, id: int, node: Node) -> None:
        module, op = self._module, node.op
        self._require(0 < id < module.next_id, "{} has an id that was never given out", id)
        self._check_reads(id, node)
        if not isinstance(op, Structure):
            self._require(node.scope, "{} is outside every function", id)
            return
        count = len(node.inputs)
        is_whole = count > 0 if isinstance(op, Fn) else count == _INPUT_COUNTS.get(type(op), count)
        self._require(is_whole and all(node.inputs), "{} has too few or too many inputs", id)
        for variable in bound_by(node):
            self._require(variable not in self._bound, "{} is bound twice", variable)
            self._bound.add(variable)
        for scope in op.scopes:
            is_own = scope.parent is node.scope and scope not in self._opened
            self._require(is_own, "{} opens a scope that is not its own", id)
            self._opened.add(scope)
        if isinstance(op, Global):
            self._require(op.function in module.functions, "{} names no function", id)
            self._uses[op.function].add(id)
        elif isinstance(op, Let):
            value, variable, _ = module.input_types(node)
            self._require(not types.conflict(value, variable), "{} does not have the type of its value", node.inputs[1])

    def _check_reads(self, id: int, node: Node) -> None:
        nodes = self._module.nodes
        for source, scope in zip(node.inputs, reading_scopes(node), strict=False):
            if source and (source not in nodes or not encloses(nodes[source].scope, scope)):
                self._require(source in nodes, "{} reads a node that is not there", id)
                raise self._fault("{} reads {}, which is out of its scope", id, source)

    def _take_functions(self) -> None:
        functions = self._module.functions
        self._require(MAIN in functions, "there is no function called main")
        for name in self._functions.keys() - functions.keys():
            self._require(not self._uses[name], "a function that is still called is gone")
        self._functions, self._roots = functions, set(functions.values())

    def _check_order(self, changed: Iterable[int]) -> None:
        """Check that the change made no cycle.

        A cycle lies among the nodes that a changed one needs and that rank no lower. They take its rank.
        """
        nodes, ranks, top = self._module.nodes, self._ranks, self._module.next_id
        done: set[int] = set()
        highest = ((id, max([ranks.get(source, top) for source in nodes[id].inputs], default=-1)) for id in changed)
        for rank, start in sorted((ranks.get(id, top), id) for id, read in highest if read >= ranks.get(id, -1)):
            stack, entered = [start], set()
            while stack:
                id = stack.pop()
                if id < 0:  # a negative id marks a node whose inputs are done
                    done.add(-id)
                    ranks[-id] = rank
                elif id and id not in done and ranks.get(id, top) >= rank:
                    self._require(id not in entered, "{} depends on its own result", id)
                    entered.add(id)
                    stack += (-id, *nodes[id].inputs)
        self._reranked += len(done)
        if self._reranked > 2 * len(nodes):  # nodes of one rank are searched together, so they are spread out again
            self._rank_all()

    def _rank_all(self) -> None:
        self._ranks, self._reranked = {id: rank for rank, id in enumerate(self._module.post_order())}, 0

    def _require(self, holds: object, template: str, *ids: int) -> None:
        if not holds:
            raise self._fault(template, *ids)

    def _fault(self, template: str, *ids: int) -> ModelError:
        return ModelError(template.format(*(self._module.nodes[id].describe(id) for id in ids)))
