"""Finding where a float's rounding error would be magnified.

A step function turns it into a whole step: 800 becomes 799. That is likely only for a value that can sit exactly on
an edge, as sizes, whole numbers and their ratios do. After a product with trained weights no value does but by chance,
and the order in which a runtime sums already moves it. Such a value is called blended here.

An amplifier, such as a logarithm, turns a small absolute error in a tiny value into a large one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property

from passlens.engine.ir import ABSENT, Const, Module, Node, Ref, Tensor, TensorType, Type, dtypes, post_order
from passlens.engine.ir.structure import Fn, Global, Let, Var
from passlens.engine.ir.types import fields_of
from passlens.engine.ops import Shape, Size
from passlens.engine.ops.normalisation import Normalisation
from passlens.engine.ops.quantisation import DynamicQuantizeLinear, LinearQuantisation

#: Whether a reader is what a search looks for, given the value that it reads.
_Wanted = Callable[[Ref, Ref], bool]


class _DataKind(IntEnum):
    """What kind of data a value is computed from."""

    #: Constants and the sizes of inputs.
    SIZES = 0
    #: The elements of inputs.
    DATA = 1
    BLENDED = 2


class Sensitivity:
    """The sensitivity of a module's values to rounding. Results are cached, so each kind of question costs one walk."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._origins: dict[int, _DataKind] = {ABSENT: _DataKind.SIZES}
        self._blending: set[int] = set()
        self._ahead: dict[_Wanted, dict[int, int]] = {_steps: {}, _amplifies: {}}

    def is_blended(self, value: Ref) -> bool:
        return self._origin(value.id) is _DataKind.BLENDED

    def blends(self, ref: Ref) -> bool:
        """Whether it is itself a product with trained weights, or a normalisation, of data."""
        return _may_blend(ref) and self.is_blended(ref) and ref.id in self._blending

    def step_after(self, value: Ref) -> Ref | None:
        """A step function that `value` reaches before any node blends it."""
        return self._search(value.id, _steps)

    def amplifier_after(self, value: Ref) -> Ref | None:
        """An amplifier that `value` reaches before any node blends it."""
        return self._search(value.id, _amplifies)

    def _search(self, start: int, wanted: _Wanted) -> Ref | None:
        module, found = self._module, self._ahead[wanted]
        if start not in found or (found[start] and found[start] not in module.nodes):
            self._explore(start, wanted, found)
        return module[found[start]] if found[start] else None

    def _explore(self, start: int, wanted: _Wanted, found: dict[int, int]) -> None:
        """Walk forward from `start`, then carry the hits back. Loops make cycles, so one depth-first walk won't do."""
        module = self._module
        sources: dict[int, list[int]] = {start: []}
        waiting, hits = [start], []
        while waiting:
            value = module[waiting.pop()]
            found[value.id] = 0
            for reader in self._flows(value):
                if reader.op.computes and wanted(value, reader):
                    hits.append((value.id, reader.id))
                elif self.blends(reader):
                    continue
                elif reader.id in sources:
                    sources[reader.id].append(value.id)
                elif (hit := found.get(reader.id)) is None or (hit and hit not in module.nodes):
                    sources[reader.id] = [value.id]
                    waiting.append(reader.id)
                elif hit:
                    hits.append((value.id, hit))
        while hits:
            id, hit = hits.pop()
            if not found[id]:
                found[id] = hit
                hits += [(source, hit) for source in sources[id]]

    def _flows(self, value: Ref) -> Iterator[Ref]:
        """The nodes that get the elements of `value`. What a call or a loop is given may reach any parameter."""
        module = self._module
        if isinstance(value.op, Fn):
            yield from (module[id] for id in self._globals.get(value.id, ()) if id in module.nodes)
        for reader in value.users:
            inputs = reader.node.inputs
            if isinstance(reader.op, Let):
                yield from [module[inputs[1]]] if inputs[0] == value.id else []
                yield from [reader] if inputs[2] == value.id else []
            elif isinstance(reader.op, Fn):
                yield from [reader] if inputs[-1] == value.id else []
            elif not isinstance(reader.op, (Shape, Size)):
                yield reader
                for end in () if reader.op.pointwise else (inputs[0], inputs[-1]):
                    yield from self._parameters(end)

    def _parameters(self, callee: int) -> list[Ref]:
        module = self._module
        op = module.nodes[callee].op if callee else None
        if isinstance(op, Global):
            return module.function(op.function).operands[:-1]
        return module[callee].operands[:-1] if isinstance(op, Fn) else []

    @cached_property
    def _globals(self) -> dict[int, list[int]]:
        """The nodes that name each global function."""
        module = self._module
        found: dict[int, list[int]] = {}
        for id, node in module.nodes.items() if len(module.functions) > 1 else ():
            if isinstance(node.op, Global):
                found.setdefault(module.functions[node.op.function], []).append(id)
        return found

    def _origin(self, start: int) -> _DataKind:
        module, origins = self._module, self._origins
        if start not in origins:

            def unknown_operands(node: Node) -> tuple[int, ...]:
                return () if _is_of_sizes(node) else tuple([id for id in node.inputs if id not in origins])

            for id in post_order(module.nodes, [start], inputs=unknown_operands):
                is_of_sizes = _is_of_sizes(module.nodes[id])
                origins[id] = _DataKind.SIZES if is_of_sizes else self._origin_from_operands(module[id])
        return origins[start]

    def _origin_from_operands(self, ref: Ref) -> _DataKind:
        origins, op = self._origins, ref.op
        if isinstance(op, Var):
            return _DataKind.SIZES if op.default is not None else _DataKind.DATA
        origin = max(map(origins.__getitem__, ref.node.inputs), default=_DataKind.SIZES)
        if _may_blend(ref) and (origin is _DataKind.BLENDED or (origin is _DataKind.DATA and self._blends_data(ref))):
            self._blending.add(ref.id)
            return _DataKind.BLENDED
        if origin is _DataKind.BLENDED and op.computes and holds_integers(ref.type) and _is_whole(ref):
            return _DataKind.DATA
        return origin

    def _blends_data(self, ref: Ref) -> bool:
        weights = (each for each in ref.operands[:2] if self._origins[each.id] is _DataKind.SIZES)
        return isinstance(ref.op, Normalisation) or any(map(_looks_trained, weights))


def _is_of_sizes(node: Node) -> bool:
    """Whether it plainly comes from constants and sizes alone, so that its operands need not be looked at."""
    return isinstance(node.op, (Const, Shape, Size)) or getattr(node.type, "values", None) is not None


def _may_blend(ref: Ref) -> bool:
    return ref.op.sums_products or isinstance(ref.op, Normalisation)


def _looks_trained(weights: Ref) -> bool:
    """Whether a weight looks trained, so that a product with it rounds anyway.

    Whole weights make exact sums of whole data. Those that are quantised, or are computed, count as trained.
    """
    tensor = weights.tensor if weights.is_const else getattr(weights.op, "default", None)
    if not isinstance(tensor, Tensor) or tensor.storage:
        return True
    if not dtypes.is_float(tensor.dtype):
        return bool(tensor.type.quant) or tensor.dtype.itemsize == 1
    return not tensor.all(lambda part: part == part.round())


def holds_integers(type_: Type) -> bool:
    """Whether it is a tensor of anything but real numbers. Quantised numbers stand for real ones."""
    return isinstance(type_, TensorType) and not (type_.quant or dtypes.is_float(type_.dtype))


def _is_whole(ref: Ref) -> bool:
    """Whether it counts or decides, as opposed to quantising."""
    return any(map(holds_integers, fields_of(ref.type))) and not isinstance(
        ref.op, (LinearQuantisation, DynamicQuantizeLinear)
    )


def _steps(value: Ref, reader: Ref) -> bool:
    """Whether a reader is a step function of the value.

    Quantising is no step function here: a model that quantises is made to bear an error of one step.
    """
    if holds_integers(value.type):
        return False
    op = reader.op
    return op.discontinuous or _reads_at(reader, value, op.static_operands) or _is_whole(reader)


def _amplifies(value: Ref, reader: Ref) -> bool:
    return _reads_at(reader, value, reader.op.amplified_operands)


def _reads_at(reader: Ref, value: Ref, positions: tuple[int, ...]) -> bool:
    inputs = reader.node.inputs
    return any(at < len(inputs) and inputs[at] == value.id for at in positions)
