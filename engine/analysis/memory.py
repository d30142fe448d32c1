"""Live activation bytes at each node, when no buffer is reused.

A tensor lives from the node that makes it to the last one that reads it, both included; inputs live from the start
and results to the end. Tuples, items, lets and views pass tensors on and take no bytes. A branch, a loop body or a
called function comes just before the first node that runs it. A later caller only adds the function's peak. A fused
function adds nothing, because its inner values never reach memory. Weights are counted apart.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, TypeAlias

from passlens.engine.analysis.amounts import Amount, Sizes
from passlens.engine.analysis.calls import callees_first
from passlens.engine.errors import PasslensError
from passlens.engine.ir import (
    ANY,
    Call,
    Const,
    Deep,
    Dim,
    Fn,
    Global,
    If,
    Item,
    Let,
    Module,
    Node,
    Scope,
    Tuple,
    TupleType,
    Type,
    Var,
    sizes,
    types,
    unwind,
)
from passlens.engine.ir.annotations import PRIMITIVE
from passlens.engine.ir.garbage_collection import PAUSE
from passlens.engine.ir.regions import let_values
from passlens.engine.ir.running_order import running_order
from passlens.engine.ops import AllocTensor, Kill, View

#: The order in which nodes run: that of the file which is read or would be written, or that of the post-dfs indices.
Order: TypeAlias = Literal["file", "post-dfs"]
ORDERS: tuple[Order, ...] = ("file", "post-dfs")

#: Operators whose result lies in the memory of their first operand.
_VIEWS = (View, AllocTensor)


class Buffer:
    """A tensor in memory, alive at the positions `first` to `last` of `order`, the nodes of its curve."""

    __slots__ = ("first", "is_kept", "last", "nbytes", "node", "order", "type", "working")

    def __init__(self, curve: Curve, node: int, type_: Type, nbytes: int | None, first: int, last: int) -> None:
        # Not the curve itself: such a cycle leaves every buffer to the collector, whose pauses show while stepping.
        self.order = curve.nodes
        self.node = node
        self.type = type_
        self.nbytes = nbytes
        self.first = first
        self.last = last
        #: It is a result of its function or branch, and so outlives the last node.
        self.is_kept = False
        #: It is no tensor, but the extra memory that the node's callee needs while it runs.
        self.working = False

    @property
    def amount(self) -> Amount:
        return Amount(self.nbytes or 0, self.nbytes is None)


class Curve:
    """The nodes of one function body or branch in the order in which they run, and the bytes alive at each."""

    def __init__(self) -> None:
        self.nodes: MutableSequence[int] = []
        self.buffers: list[Buffer] = []
        self.known: Sequence[int] = []
        self.unknown: Sequence[int] = []
        #: The tensors of enclosing scopes that it reads.
        self.captured: dict[Buffer, None] = {}
        self.has_caller = False
        #: Its nodes have no places of their own: it is a fused function, or it computes nothing.
        self.is_hidden = False
        self.peak_position = 0
        self.has_unknowns = False

    def at(self, position: int) -> Amount:
        return Amount(self.known[position], self.unknown[position])

    def close(self, result: int) -> None:
        if not self.nodes:
            self.nodes.append(result)
            self.is_hidden = True
        known, unknown = [0] * (len(self.nodes) + 1), [0] * (len(self.nodes) + 1)
        for buffer in self.buffers:
            changes, size = (unknown, 1) if buffer.nbytes is None else (known, buffer.nbytes)
            changes[buffer.first] += size
            changes[buffer.last + 1] -= size
        self.known, self.unknown = list(accumulate(known[:-1])), list(accumulate(unknown[:-1]))
        self.peak_position = self.known.index(max(self.known))
        self.has_unknowns = any(self.unknown)


class MemoryFigures(ABC):
    """What can be asked of a module's live activations, however they were found."""

    #: The nodes of `main`, and of the branches, bodies and functions that it runs.
    curve: Curve

    def __init__(self, module: Module, dims: Mapping[str, int] | Sizes | None, order: Order) -> None:
        if order not in ORDERS:
            raise PasslensError(f"there is no order called {order}; there are {' and '.join(ORDERS)}")
        self.module = module
        self.order = order
        self.sizes = dims if isinstance(dims, Sizes) else Sizes(module, dims)

    @property
    @abstractmethod
    def peak(self) -> Amount:
        """The highest point of the curve.

        Its count of unknowns is that of the whole curve, since any of them might make a higher peak.
        """

    @property
    @abstractmethod
    def weights(self) -> Amount:
        """The `weight_bytes` of the module."""

    @abstractmethod
    def position(self, id: int) -> int | None:
        """A node's place on the curve. None for a constant, or a node of a function that is never called."""

    @abstractmethod
    def buffer(self, id: int) -> Buffer | None:
        """The largest tensor that a node itself puts in memory."""

    @abstractmethod
    def _spanning(self, position: int) -> Iterable[Buffer]:
        """The tensors alive at a position, in the order in which they are made."""

    @property
    def peak_node(self) -> int:
        return self.curve.nodes[self.curve.peak_position]

    def output(self, id: int) -> Amount:
        """The bytes of a node's result."""
        return self.sizes.amount(self.sizes.type_of(id, self.module.nodes[id].type))

    def live(self, id: int) -> Amount | None:
        """The bytes alive while a node runs, if it has a `position`."""
        return None if (position := self.position(id)) is None else self.curve.at(position)

    def most_live(self, ids: Sequence[int]) -> Amount | None:
        """The most that is `live` at any of these operators."""
        return max(filter(None, map(self.live, ids)), default=None)

    def alive(self, id: int) -> list[Buffer]:
        """The tensors alive while a node runs: those of unknown size, then the largest first."""
        position = self.position(id)
        found = () if position is None else self._spanning(position)
        return sorted(found, key=lambda buffer: (buffer.nbytes is not None, -(buffer.nbytes or 0)))

    def formula(self, id: int) -> Dim | None:
        """The bytes alive at a node in terms of the sizes that were not given, if its tensors' types tell."""
        if self.sizes.observed is not None:
            return None
        total: Dim = 0
        for size, count in Counter(map(self._formula, self.alive(id))).items():
            if size is None or any(not self.sizes.has(symbol.name) for symbol in sizes.symbols(size)):
                return None
            total += count * sizes.substitute(size, self.sizes.given)
        return total

    def _formula(self, buffer: Buffer) -> Dim | None:
        return types.nbytes(buffer.type) if self.sizes.assumed and buffer.nbytes is not None else buffer.nbytes

    def __str__(self) -> str:
        assumed = self.sizes.assumptions
        at = f"{self.module[self.peak_node]}{f', with {assumed}' if assumed else ''}"
        return f"peak {self.peak.as_bytes()} at {at}; weights {self.weights.as_bytes()}"


class Memory(MemoryFigures):
    """The live activations of a module at each node, in the file's order or in "post-dfs" order.

    Sizes that `dims` leaves open are counted at `sizes.assumed`.
    """

    @PAUSE.held()
    def __init__(
        self,
        module: Module,
        dims: Mapping[str, int] | Sizes | None = None,
        paced: Callable[[list[int]], Iterable[int]] = iter,
        *,
        order: Order = "file",
    ) -> None:
        """The nodes are gone through by way of `paced`, which may pause or raise."""
        super().__init__(module, dims, order)
        self._curves: dict[Scope | None, Curve] = {}
        self._places: dict[int, tuple[Curve, int]] = {}
        #: What each value keeps alive: a buffer, a curve if it is a function, or a tuple of such.
        self._holds: dict[int, Any] = {}
        #: The bodies of each node that is the first to run them.
        self._bodies: dict[int, list[Curve]] = {}
        for function in callees_first(module):
            self._walk(function, paced)
        self.curve = self._curves[module.main.as_a(Fn).scope]
        if self._bodies:
            self._unfold()

    @property
    def peak(self) -> Amount:
        unknown = sum(buffer.nbytes is None for buffer in self.lifetimes)
        return Amount(self.curve.known[self.curve.peak_position], unknown)

    @property
    def lifetimes(self) -> list[Buffer]:
        """The tensors, in the order in which they are made."""
        return [buffer for buffer in self.curve.buffers if buffer.first <= buffer.last]

    @cached_property
    def weights(self) -> Amount:
        return Amount(weight_bytes(self.module))

    def buffers(self, id: int) -> list[Buffer]:
        """The tensors that a node's value consists of."""
        held = self._holds.get(id)
        return [part for part in (held if type(held) is tuple else (held,)) if isinstance(part, Buffer)]

    def buffer(self, id: int) -> Buffer | None:
        held = (part for part in _flattened(self._holds.get(id)) if isinstance(part, Buffer))
        own = (each for each in held if each.node == id and each.order is self.curve.nodes and each.first <= each.last)
        return max(own, key=lambda buffer: buffer.nbytes or 0, default=None)

    def position(self, id: int) -> int | None:
        curve, position = self._places.get(id, (None, 0))
        return position if curve is self.curve else None

    def _spanning(self, position: int) -> Iterable[Buffer]:
        return (each for each in self.curve.buffers if each.first <= position <= each.last)

    def _walk(self, function: int, paced: Callable[[list[int]], Iterable[int]]) -> None:
        nodes = self.module.nodes
        holds = self._holds
        curves = self._curves
        places = self._places
        type_of = self.sizes.type_of
        order = running_order(self.module, function) if self.order == "file" else self.module.post_order([function])
        bound = let_values(map(nodes.__getitem__, order))
        for id in paced(order):
            node = nodes[id]
            op, inputs, type_, scope = node[:4]
            if isinstance(op, Const):
                continue
            curve = curves.get(scope) or curves.setdefault(scope, Curve())
            position = len(curve.nodes)
            if op.computes or isinstance(op, (Call, If)):
                curve.nodes.append(id)
                places[id] = curve, position
                bodies = self._branches(node) if isinstance(op, If) else []
                for source in inputs[:1] if isinstance(op, If) else inputs:
                    held = holds.get(source)
                    if type(held) is Buffer and held.order is curve.nodes:
                        held.last = position
                    elif held is not None:
                        bodies += self._read(held, curve, position)
                if isinstance(op, _VIEWS):
                    holds[id] = holds.get(inputs[0])
                else:
                    holds[id] = self._allocate(curve, id, type_of(id, type_), position, position)
                if (bodies and not isinstance(op, Kill)) or isinstance(op, Call):
                    self._run_bodies(id, bodies, curve, position)
            elif isinstance(op, Var) and id not in bound:
                if op.default is None:
                    holds[id] = self._allocate(curve, id, type_of(id, type_), 0, -1)
                    places[id] = curve, 0
            else:
                holds[id] = self._passed_on(node, bound.get(id))
                if scope is not None:
                    places[id] = curve, max(position - 1, 0)

    def _passed_on(self, node: Node, value: int | None) -> Any:
        holds, op, inputs = self._holds, node.op, node.inputs
        if isinstance(op, Item):
            whole = holds.get(inputs[0])
            return whole[op.index] if type(whole) is tuple and op.index < len(whole) else whole
        if isinstance(op, Fn):
            if PRIMITIVE.of(node) and op.scope in self._curves:
                self._curves[op.scope].buffers.clear()
                self._curves[op.scope].is_hidden = True
            return self._close(op.scope, inputs[-1])
        if isinstance(op, Global):
            return holds.get(self.module.functions[op.function])
        if isinstance(op, (Let, Var)):
            return holds.get(value or inputs[2])
        return tuple(map(holds.get, inputs)) if isinstance(op, Tuple) else tuple(filter(None, map(holds.get, inputs)))

    def _allocate(self, curve: Curve, id: int, type_: Type, first: int, last: int) -> Any:
        if type(type_) is TupleType:
            return tuple(self._allocate(curve, id, field, first, last) for field in type_.fields)
        buffer = Buffer(curve, id, type_, self.sizes.nbytes(type_), first, last)
        if buffer.nbytes is not None or self.sizes.observed is None or id not in self.sizes.observed.skipped:
            curve.buffers.append(buffer)
        return buffer

    def _read(self, held: Any, curve: Curve, position: int) -> list[Curve]:
        """Keep all that a value holds alive up to `position`. Returns the functions among it."""
        bodies = []
        for part in _flattened(held):
            if isinstance(part, Curve):
                bodies.append(part)
                self._read(tuple(part.captured), curve, position)
            elif part.order is curve.nodes:
                part.last = position
            else:
                curve.captured[part] = None
        return bodies

    def _close(self, scope: Scope, result: int) -> Curve:
        curve = self._curves.setdefault(scope, Curve())
        self._read(self._holds.get(result), curve, max(len(curve.nodes) - 1, 0))
        for part in _flattened(self._holds.get(result)):
            if isinstance(part, Buffer) and part.order is curve.nodes:
                part.is_kept = True
        curve.close(result)
        return curve

    def _branches(self, node: Node) -> list[Curve]:
        assert isinstance(node.op, If)
        branches = list(map(self._close, node.op.scopes, node.inputs[1:]))
        return self._read(tuple(branches), self._curves[node.scope], len(self._curves[node.scope].nodes) - 1)

    def _run_bodies(self, id: int, bodies: list[Curve], curve: Curve, position: int) -> None:
        """Add what the bodies need beyond the node's own operands and result."""
        node = self.module.nodes[id]
        is_call = isinstance(node.op, Call)
        # Nothing is known of a callee that is recursive, or that was passed in.
        unknown = is_call and type(self._holds.get(node.inputs[0])) is not Curve
        counted_twice = 0 if node.op.computes else self.output(id).known
        extra = 0
        if bodies and not unknown and not any(body.has_caller for body in bodies):
            self._bodies[id] = list(dict.fromkeys(bodies))
        for body in bodies:
            if not body.has_caller:
                body.has_caller = True
                if is_call:  # the arguments are the caller's own tensors
                    body.buffers = [
                        each for each in body.buffers if not isinstance(self.module.nodes[each.node].op, Var)
                    ]
                    body.close(id)
            unknown = unknown or body.has_unknowns
            extra = max(extra, body.known[body.peak_position] - counted_twice)
        for size in ([extra] if extra > 0 else []) + [None] * unknown:
            buffer = Buffer(curve, id, ANY, size, position, position)
            buffer.working = True
            curve.buffers.append(buffer)

    def _unfold(self) -> None:
        """Make one curve of all, with each body before the node that runs it."""
        whole, spans = Curve(), dict[Curve, list[tuple[int, int]]]()
        unwind(self._spanned(self.curve, whole.nodes, spans))
        for curve, span in spans.items():
            for buffer in curve.buffers:
                if buffer.last < 0 or (buffer.working and buffer.node in self._bodies):
                    continue
                # The result of a call or an `if` is made inside, while a loop holds its result beside its body's.
                is_made_inside = isinstance(self.module.nodes[buffer.node].op, (Call, If))
                buffer.first, buffer.last = span[buffer.first][is_made_inside], span[buffer.last][1]
                buffer.order = whole.nodes
                whole.buffers.append(buffer)
        whole.buffers.sort(key=lambda buffer: buffer.first)
        whole.close(self.curve.nodes[-1])
        self._places = {
            id: (whole, spans[curve][position][1]) for id, (curve, position) in self._places.items() if curve in spans
        }
        self.curve = whole

    def _spanned(
        self, curve: Curve, order: MutableSequence[int], spans: dict[Curve, list[tuple[int, int]]]
    ) -> Deep[None]:
        """Append a curve's nodes to `order`, and note for each where its bodies begin and where it stands itself."""
        span = spans[curve] = []
        for id in curve.nodes:
            begin = len(order)
            for body in self._bodies.get(id, ()):
                if body not in spans:
                    yield self._spanned(body, order, spans)
            span.append((begin, len(order)))
            if not curve.is_hidden or curve is self.curve:
                order.append(id)


def weight_bytes(module: Module) -> int:
    """The stored bytes of all constants, and of the defaults of inputs."""
    ops = (node.op for node in module.nodes.values())
    tensors = [op.tensor if isinstance(op, Const) else op.default for op in ops if isinstance(op, (Const, Var))]
    return sum({id(tensor): tensor.nbytes for tensor in tensors if tensor}.values())


def _flattened(held: Any) -> Iterator[Buffer | Curve]:
    stack = [held]
    while stack:
        part = stack.pop()
        if type(part) is tuple:
            stack += reversed(part)
        elif part is not None:
            yield part
