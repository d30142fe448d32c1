"""A module: a table of immutable nodes under stable ids, with an index of users."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from passlens.engine.ir.annotations import CPS
from passlens.engine.ir.fused_bodies import KernelBodies
from passlens.engine.ir.node import Node, Scope
from passlens.engine.ir.ref import Ref
from passlens.engine.ir.structure import Call, If
from passlens.engine.ir.types import ANY, Type

if TYPE_CHECKING:
    from passlens.engine.ir.trace import Rewrite

T = TypeVar("T")

#: The name of the entry function.
MAIN = "main"
DEFAULT_OPSET = 21


class Output(NamedTuple):
    """One result of `main`, as its file declared it. The declared type is a hint, never proof."""

    name: str
    declared: Type = ANY


class ModelInfo(NamedTuple):
    """What a model says about itself, beside its nodes."""

    #: The ONNX opset that export will target.
    opset: int = DEFAULT_OPSET
    #: The names of the results of `main`: of the fields of its tuple, if there are several.
    outputs: tuple[Output, ...] = ()
    #: The serialised ModelProto without its nodes and weights, which carries the metadata through unread.
    envelope: bytes = b""


class SourceFile(NamedTuple):
    """The file that a module was read from, with a stamp that shows whether it has been replaced since."""

    path: Path
    stamp: tuple[int, ...]
    #: For a temporary file, the object whose end removes it.
    owner: object = None
    #: The files of its external weights.
    weights: tuple[SourceFile, ...] = ()


class CommitObserver(Protocol):
    """The protocol of an observer that is told of each commit to a module."""

    def allows(self, rule: str, root: int) -> bool:
        """False to skip the rewrite that is about to be committed."""

    def record(self, rewrite: Rewrite) -> None:
        """Called after each commit. Raising stops the pass and keeps the commit."""


class Module:
    """Named functions over one table of nodes. `main` is the entry.

    Only a `Transaction` changes a module, and only `redo` and `undo` replay one. Every node is reachable
    from a function: a commit removes the nodes that it leaves unread.
    """

    def __init__(self, info: ModelInfo | None = None) -> None:
        self.nodes: dict[int, Node] = {}
        self.users: dict[int, set[int]] = {}
        self.functions: Mapping[str, int] = {}
        self.info = info or ModelInfo()
        self.next_id = 1
        #: How many transactions were committed on this object, which tells whether a pass did anything.
        self.commits = 0
        self.recorder: CommitObserver | None = None
        #: The file that holds this very program, until a node changes.
        self.file: SourceFile | None = None
        #: The last whole post-order, and the functions that it was of, until a node changes.
        self._order: tuple[Mapping[str, int], list[int]] | None = None
        #: The ids whose sets of users no copy shares. None for all of them.
        self._unshared: set[int] | None = None

    def __getitem__(self, id: int) -> Ref:
        return Ref(self, id, self.nodes[id])

    def __iter__(self) -> Iterator[Ref]:
        """Every node in post-order. Nodes that are removed on the way are skipped."""
        return (self[id] for id in self.post_order() if id in self.nodes)

    def function(self, name: str) -> Ref:
        return self[self.functions[name]]

    @property
    def main(self) -> Ref:
        return self.function(MAIN)

    @property
    def inputs(self) -> list[Ref]:
        """The parameters of `main`, without the continuation that it has in continuation-passing style."""
        main = self.main
        return main.operands[: -2 if CPS.of(main.node) else -1]

    @property
    def signature(self) -> list[tuple[str, Type]]:
        """The name and the type of each input."""
        return [(ref.node.value_name, ref.type) for ref in self.inputs]

    @property
    def result(self) -> Ref:
        return self[self.main.node.inputs[-1]]

    @property
    def call_count(self) -> int:
        """The node count that users are shown. The call of a kernel counts as one node, and its body as none."""
        counted = [node.scope for node in self.nodes.values() if node.op.computes or is_counted(node)]
        if len(set(counted)) < 2:
            return len(counted)
        kernels = KernelBodies(self.nodes.values())
        return sum(scope not in kernels for scope in counted)

    def post_order(self, roots: Iterable[int] | None = None, within: Callable[[Node], bool] | None = None) -> list[int]:
        """Inputs left to right, then the node, each once; from every function unless `roots` is given."""
        roots = list(self.functions.values() if roots is None else roots)
        if within is not None or len(roots) != len(self.functions) or roots != list(self.functions.values()):
            return post_order(self.nodes, roots, within)
        if (known := self._order) is None or known[0] is not self.functions:
            known = self._order = self.functions, post_order(self.nodes, roots)
        return known[1].copy()

    def input_types(self, node: Node) -> list[Any]:
        """The types of a node's inputs, with None for an omitted one."""
        nodes = self.nodes
        return [nodes[id].type if id else None for id in node.inputs]

    def schedule(self, function: int) -> dict[Scope | None, list[int]]:
        """The nodes of each scope in and under a function, in post-order."""
        by_scope: dict[Scope | None, list[int]] = {}
        for id in self.post_order([function]):
            by_scope.setdefault(self.nodes[id].scope, []).append(id)
        return by_scope

    def copy(self) -> Module:
        """A module that shares these nodes, and changes on its own."""
        twin = Module(self.info)
        twin.nodes, twin.users = self.nodes.copy(), self.users.copy()
        twin.file = self.file
        twin._unshared, self._unshared = set(), set()
        twin.functions, twin.next_id, twin._order = self.functions, self.next_id, self._order
        return twin

    def redo(self, rewrite: Rewrite) -> None:
        self._restore(rewrite.after, rewrite.header_after)

    def undo(self, rewrite: Rewrite) -> None:
        self._restore(rewrite.before, rewrite.header_before)

    @property
    def header(self) -> Header:
        return Header(self.functions, self.info, self.next_id)

    def put(self, id: int, node: Node | None) -> None:
        """Set or remove one node, and update the index of users. Only transactions may call this."""
        users, old, self._order = self.users, self.nodes.get(id), None
        self.file = None
        if node is None:
            self.nodes.pop(id, None)
            if not users.get(id):
                users.pop(id, None)
        else:
            self.nodes[id] = node
            if id not in users:
                users[id] = set()
        was, now = old.inputs if old else (), node.inputs if node else ()
        if was is now:
            return
        if (unshared := self._unshared) is not None:
            for source in was + now:
                if source not in unshared and source in users:
                    unshared.add(source)
                    users[source] = users[source].copy()
        for source in was:
            if (readers := users.get(source)) is not None:
                readers.discard(id)
                if not readers and source not in self.nodes:
                    del users[source]
        for source in now:
            if source in users:
                users[source].add(id)
            elif source:
                users[source] = {id}

    def _restore(self, nodes: Mapping[int, Node | None], header: Header) -> None:
        for id, node in nodes.items():
            self.put(id, node)
        self.functions, self.info, self.next_id = header
        self.file = None

    def __repr__(self) -> str:
        return f"<Module of {self.call_count} nodes>"


class Header(NamedTuple):
    """Everything in a module except its nodes."""

    functions: Mapping[str, int]
    info: ModelInfo
    next_id: int


def is_counted(node: Node | None) -> bool:
    """Whether a node is included in node counts.

    Operator calls, function calls and `if`s count as nodes; constants and plumbing do not.
    """
    return node is not None and (node.op.computes or isinstance(node.op, (Call, If)))


def reachable(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> set[T]:
    """The `starts`, and all that `following` leads to from them."""
    found = set(starts)
    pending = list(found)
    while pending:
        for each in following(pending.pop()):
            if each not in found:
                found.add(each)
                pending.append(each)
    return found


def post_order(
    nodes: Mapping[int, Node],
    roots: Iterable[int],
    within: Callable[[Node], bool] | None = None,
    inputs: Callable[[Node], tuple[int, ...]] | None = None,
) -> list[int]:
    """The nodes that `roots` reach, without recursion. Nodes outside `nodes` or `within` are not entered.

    `inputs` gives those of a node to visit, in order, if that is not all of them from left to right.
    """
    order: list[int] = []
    seen: set[int] = set()
    stack = list(roots)[::-1]
    while stack:
        id = stack.pop()
        if id < 0:  # a negative id marks a node whose inputs are done
            order.append(-id)
        elif id not in seen:
            seen.add(id)
            node = nodes.get(id)
            if node is None or (within is not None and not within(node)):
                continue
            if sources := inputs(node) if inputs else node.inputs:
                stack.append(-id)
                stack += sources[::-1]
            else:
                order.append(id)
    return order
