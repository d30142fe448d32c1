"""`Memory` for a flat graph, from tables in which a change replaces a few rows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from passlens.engine.analysis.amending.columns import Numbering, mask_of, plain
from passlens.engine.analysis.amounts import Amount, Sizes
from passlens.engine.analysis.memory import Buffer, Curve, MemoryFigures, Order
from passlens.engine.ir import Const, Fn, Item, Module, Tensor, Tuple, TupleType, Type, Var
from passlens.engine.ops import AllocTensor, View

#: Sums of tensors up to this size fit in 64 bits.
_MOST_BYTES = 1 << 40
_UNKNOWN = -1

#: The indices that lead to a tensor in nested tuples.
_Route: TypeAlias = tuple[int, ...]


class NotFlat(Exception):
    """The module has a body, a let, a view or a tensor too large to count here."""


class Ledger(NamedTuple):
    """Three tables of three columns. A column is a row of the array, and the first has the node that it is about."""

    #: The node, the number of one of its tensors, and the bytes of that.
    made: np.ndarray
    #: The reader, and the node and the number of a tensor that it reads. `main` reads the results.
    read: np.ndarray
    #: The node, the identity of its stored tensor, and the bytes of that.
    stored: np.ndarray

    @classmethod
    def of(cls, module: Module, sizes: Sizes, ids: Iterable[int]) -> Ledger:
        """The entries of these nodes."""
        nodes, main = module.nodes, module.main
        scope = main.as_a(Fn).scope
        made, read, stored = list[int](), list[int](), list[int]()
        for id in ids:
            op, inputs, type_, own_scope = nodes[id][:4]
            if isinstance(op, (Const, Var)) and (tensor := op.tensor if isinstance(op, Const) else op.default):
                stored += _stored(id, tensor)
                continue
            if id == main.id:
                inputs = inputs[-1:]
            elif own_scope is not scope or isinstance(op, (View, AllocTensor)):
                raise NotFlat
            elif op.computes or isinstance(op, Var):
                for number, (_, leaf) in enumerate(_leaves(sizes.type_of(id, type_))):
                    made += id, number, _counted(sizes.nbytes(leaf))
            elif isinstance(op, (Item, Tuple)):
                continue
            else:
                raise NotFlat
            for source in filter(None, inputs):
                for owner, number in _held(module, sizes, source):
                    read += id, owner, number
        return cls(*(np.array(table, np.int64).reshape(-1, 3).T for table in (made, read, stored)))

    def amended(self, module: Module, sizes: Sizes, touched: Collection[int], size: int) -> Ledger:
        """`size` is above every id of both modules."""
        nodes, stale = module.nodes, set(touched)
        changing = [id for id in touched if id in nodes]
        for id in changing:
            readers = module.users[id] - stale
            stale |= readers
            changing += [reader for reader in readers if isinstance(nodes[reader].op, (Item, Tuple))]
        is_kept = ~mask_of(stale, size)
        new = Ledger.of(module, sizes, filter(nodes.__contains__, stale))
        pairs = zip(self, new, strict=True)
        return Ledger(*(np.hstack([old.compress(is_kept[old[0]], axis=1), more]) for old, more in pairs))


class FlatMemory(MemoryFigures):
    """The live bytes that a ledger gives. A `Buffer` is made only for a tensor that is asked about."""

    def __init__(self, module: Module, sizes: Sizes, order: Order, ledger: Ledger, ids: np.ndarray, calls: np.ndarray):
        """`ids` has the nodes in the order in which they run. `calls` says of each whether it computes."""
        super().__init__(module, sizes, order)
        size, length = module.next_id, int(np.count_nonzero(calls))
        self._ledger = ledger
        self._ids = ids
        self._places = Numbering(ids, np.maximum(calls.cumsum() - 1, 0), size)
        places = self._places.column
        owners, numbers, nbytes = ledger.made
        readers, sources, parts = ledger.read
        is_first = numbers == 0
        self._rows = Numbering(owners[is_first], np.flatnonzero(is_first), size)
        self._first = places[owners]
        is_input = mask_of(module.main.node.inputs[:-1], size)[owners]
        self._last = np.where(is_input, -1, self._first)
        np.maximum.at(self._last, self._rows.column[sources] + parts, places[readers])
        is_unknown = nbytes == _UNKNOWN
        self._unknowns = int(np.count_nonzero(is_unknown & (self._last >= 0)))
        known = self._summed(np.maximum(nbytes, 0), length)
        self.curve = curve = Curve()
        curve.nodes, curve.known = plain(ids[calls]), plain(known)
        curve.unknown = plain(self._summed(is_unknown.astype(int), length) if self._unknowns else np.zeros_like(known))
        curve.peak_position, curve.has_unknowns = int(known.argmax()), self._unknowns > 0

    @property
    def peak(self) -> Amount:
        return Amount(self.curve.known[self.curve.peak_position], self._unknowns)

    @property
    def weights(self) -> Amount:
        _, identities, nbytes = self._ledger.stored
        return Amount(int(nbytes[np.unique(identities, return_index=True)[1]].sum()))

    def position(self, id: int) -> int | None:
        node = self.module.nodes.get(id)
        is_placed = node and node.scope and not (isinstance(node.op, Var) and node.op.default)
        return self._places.get(id) if is_placed else None

    def most_live(self, ids: Sequence[int]) -> Amount | None:
        places = self._places.column[np.array(ids, int)]
        if not len(places):
            return None
        known, unknown = (np.asarray(column)[places] for column in (self.curve.known, self.curve.unknown))
        return Amount(most := int(known.max()), int(unknown[known == most].max()))

    def buffer(self, id: int) -> Buffer | None:
        if (row := self._rows.get(id)) is None:
            return None
        rows = range(row, row + len(self._types(id)))
        own = (self._buffer(each) for each in rows if self._last[each] >= 0)
        return max(own, key=lambda buffer: buffer.nbytes or 0, default=None)

    def _spanning(self, position: int) -> Iterable[Buffer]:
        rows = np.flatnonzero((self._first <= position) & (position <= self._last))
        ranks = Numbering(self._ids, np.arange(len(self._ids)), self.module.next_id).column
        return map(self._buffer, rows[np.argsort(ranks[self._ledger.made[0, rows]], kind="stable")].tolist())

    def _summed(self, amounts: np.ndarray, length: int) -> np.ndarray:
        changes = np.zeros(length + 1, np.int64)
        np.add.at(changes, self._first, amounts)
        np.subtract.at(changes, self._last + 1, amounts)
        return changes[:-1].cumsum()

    def _types(self, id: int) -> list[Type]:
        return [leaf for _, leaf in _leaves(self.sizes.type_of(id, self.module.nodes[id].type))]

    def _buffer(self, row: int) -> Buffer:
        id, number, nbytes = self._ledger.made[:, row].tolist()
        span = int(self._first[row]), int(self._last[row])
        return Buffer(self.curve, id, self._types(id)[number], None if nbytes == _UNKNOWN else nbytes, *span)


def _stored(node: int, tensor: Tensor) -> tuple[int, int, int]:
    return node, id(tensor), _counted(tensor.nbytes)


def _counted(nbytes: int | None) -> int:
    if nbytes is not None and nbytes > _MOST_BYTES:
        raise NotFlat
    return _UNKNOWN if nbytes is None else nbytes


def _leaves(type_: Type, route: _Route = ()) -> list[tuple[_Route, Type]]:
    if type(type_) is not TupleType:
        return [(route, type_)]
    return [leaf for index, field in enumerate(type_.fields) for leaf in _leaves(field, (*route, index))]


def _held(module: Module, sizes: Sizes, id: int) -> Iterator[tuple[int, int]]:
    """The tensors that a value consists of, each as its node and its number there."""
    stack: list[tuple[int, _Route]] = [(id, ())]
    while stack:
        id, route = stack.pop()
        op, inputs, type_ = module.nodes[id][:3]
        if op.computes or (isinstance(op, Var) and op.default is None):
            for number, (own, _) in enumerate(_leaves(sizes.type_of(id, type_))):
                if own[: len(route)] == route[: len(own)]:
                    yield id, number
        elif isinstance(op, Item):
            stack.append((inputs[0], (op.index, *route)))
        elif isinstance(op, Tuple):
            stack += [(source, route[1:]) for source in (inputs[route[0] : route[0] + 1] if route else inputs)]
