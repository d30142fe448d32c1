"""Finding the values of a float model that its version in lower precision still holds.

The version runs with each value that is paired put right at once. So each value has only the error of its own layer,
and is near its counterpart however wrong the outputs are. Names and structure decide where numbers cannot.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from passlens.engine.debug.comparing.matching import Matching
from passlens.engine.debug.comparing.value_matching import ValueMatching
from passlens.engine.debug.verifying.fingerprints import Fingerprint, fingerprint
from passlens.engine.debug.verifying.losses.storage import grid_of, is_conversion, is_real, is_rectified
from passlens.engine.execute.feeds import output_nodes
from passlens.engine.ir import Array, Let, Module, Quantisation, Ref, Var
from passlens.engine.ir.running_order import running_order
from passlens.engine.ops import Add, DynamicFakeQuant, Foreign, Gather, QuantizeLinear, Shape, Size
from passlens.engine.passes.lossy.layers import sole_reader, with_activation
from passlens.engine.precision.probing import can_probe, is_outermost

#: What ONNX Runtime's quantiser adds to the name of a value.
_SUFFIX = re.compile(r"_(quantized|QuantizeLinear_(Input|Output)|DequantizeLinear_Output)$")
#: With no other evidence, two values are one if they are within this share of their size. That is 12 dB.
_NEAR = 0.25
#: Within this share they are one, whatever their names say.
_SAME = 0.01
_TRIED = 8


class PairedLayer(NamedTuple):
    """The nodes between some paired values and the next one, in both models."""

    #: The paired value in the reference and in the version.
    old: Ref
    new: Ref
    old_nodes: list[Ref]
    new_nodes: list[Ref]

    @property
    def node(self) -> Ref:
        """The node of the reference that it is named after."""
        return _leading(self.old_nodes)

    @property
    def counterpart(self) -> Ref:
        return _leading(self.new_nodes)


def _leading(nodes: list[Ref]) -> Ref:
    """The first product; or else the last node that does arithmetic, or that reads a table."""
    own = [ref for ref in nodes if ref.op.computes and not is_conversion(ref)]
    telling = (ref for ref in reversed(own) if not ref.op.rearranges and (is_real(ref) or grid_of(ref)))
    return next((ref for ref in own if ref.op.sums_products), None) or next(telling, (own or nodes)[-1])


def fed_nodes(module: Module) -> dict[int, Ref]:
    """The outermost nodes that depend on the elements of an input, or look up a table by its sizes, in order."""
    fed: dict[int, Ref] = {ref.id: ref for ref in module.inputs}
    reached = set(fed)
    for ref in module:
        if _is_lookup(ref) or not (reached.isdisjoint(ref.node.inputs) or isinstance(ref.op, Shape | Size)):
            reached.add(ref.id)
            if is_outermost(ref) and not isinstance(ref.op, Let):
                fed[ref.id] = ref
    return fed


def _is_lookup(ref: Ref) -> bool:
    """Whether a node reads a table of embeddings, as one of positions."""
    if not isinstance(ref.op, Gather) or not (is_real(ref) or grid_of(ref)):
        return False
    table = ref.operands[0]
    while is_conversion(table):
        table = table.operands[0]
    return table.is_const and table.rank > 1


class ValuePairs:
    """The values of `version` that are paired with one of `reference`. They are found during the first run."""

    def __init__(self, reference: Module, version: Module, outputs: Mapping[str, str]) -> None:
        self.reference, self.version = reference, version
        self._old_fed, self.fed = fed_nodes(reference), fed_nodes(version)
        #: The values of the reference that can be paired.
        self.candidates = {
            id for id, ref in self._old_fed.items() if can_probe(ref) and is_real(ref) and not isinstance(ref.op, Var)
        }
        self.grids: dict[int, Quantisation] = {id: grid for id, ref in self.fed.items() if (grid := grid_of(ref))}
        #: The id in the reference, by that in the version.
        self.old_of: dict[int, int] = {}
        old_ends, new_ends = output_nodes(reference), output_nodes(version)
        self._outputs = {new_ends[new].id: old_ends[old].id for old, new in outputs.items()}
        #: For each value that ends a layer of the version, the node that computes it.
        self.ends = dict(self._ends())
        matching = Matching(reference, version)
        self._twins = matching.pairs
        self._heirs = {new: old for old, new in ValueMatching(matching).heirs.items()}
        self._named = {name: id for id in self.candidates if (name := reference.nodes[id].value_name)}
        self._spoken_for = {old for id in self.ends for old in self._hints(id)[0]}
        self._free: dict[tuple[int, ...], dict[int, Fingerprint]] = {}

    def _ends(self) -> Iterator[tuple[int, Ref]]:
        """A layer that reads integers owns the grid of its result. Other conversions belong to their readers."""
        for ref in self.fed.values():
            if is_conversion(ref) or isinstance(ref.op, Var | DynamicFakeQuant):
                continue
            if not (is_real(ref) or ref.id in self.grids):
                continue
            end, readers = ref, [each for each in ref.users if not isinstance(each.op, Shape | Size)]
            if (
                len(readers) == 1
                and is_conversion(reader := readers[0])
                and (is_real(reader) or reader.id in self.grids)
            ):
                is_quantised = isinstance(reader.op, QuantizeLinear) and all(
                    is_conversion(x) for x in ref.operands[: 2 if ref.op.sums_products else 1]
                )
                if is_quantised or not self._outputs.keys().isdisjoint(each.id for each in _converted(reader)):
                    end = reader
            yield end.id, ref

    def offer(self, exact: Mapping[int, Array]) -> None:
        """Take the values of the reference on the feed that the version is about to run on."""
        for id, value in exact.items():
            if id in self.candidates and value.size and (found := fingerprint(value)):
                self._free.setdefault(value.shape, {})[id] = found

    def pair(self, id: int, value: Array) -> None:
        """Pair one of `ends`, whose real numbers are `value`, if the reference has it."""
        free, own = self._free.get(value.shape, {}), fingerprint(value)
        if not own:
            return
        named, likely = ([old for old in olds if old in free] for olds in self._hints(id))
        distances = {old: own.distance(each) for old, each in free.items() if old in likely or not each.is_uniform}
        near = sorted(
            (old for old in distances if distances[old] < _NEAR),
            key=lambda old: distances[old] * (0.5 if old in likely else 1),
        )
        old = next(iter(named), None)
        # A few outliers make unlike values near, so a name is overruled only where it is plainly that of another value.
        if old is None or own.distance(free[old]) > _NEAR:
            closest = [each for each in near if old is None or distances[each] < _SAME]
            old = next((each for each in closest[:_TRIED] if self._is_in_place(id, each)), old)
        if old is None and (self.ends[id].op.sums_products or id in self.grids):
            old = next((each for each in likely if self._is_in_place(id, each)), None)
        if old is not None and is_rectified(self.grids.get(id)):  # the grid does the work of a Relu, which is gone
            end = with_activation(self.reference[old]).id
            old = end if end in free else old
        if old is not None and (old in named or not self._is_premature(id, value, old, free[old])):
            del free[old]
            self.old_of[id] = old

    def _is_premature(self, new: int, value: Array, old: int, wanted: Fingerprint) -> bool:
        """Whether a later value is the counterpart of `old`: one that has its name, or this one with its bias."""
        if old in self._spoken_for:
            return True
        reader = sole_reader(self.version[new])
        bias = (
            next((x.array for x in reader.operands if x.is_const), None)
            if reader and isinstance(reader.op, Add)
            else None
        )
        now, later = (fingerprint(np.asarray(each)) for each in (value, value if bias is None else value + bias))
        return bool(now and later and later.size == now.size and wanted.distance(later) < wanted.distance(now))

    def _is_in_place(self, new: int, old: int) -> bool:
        """Whether the two values come from the same paired ones, and the reference's by no more products."""
        olds = set(self.old_of.values())
        theirs, ours = _between(self._old_fed, olds, old), _between(self.fed, self.old_of, new)
        read = olds & {id for ref in theirs for id in ref.node.inputs}
        if read != {self.old_of[id] for ref in ours for id in ref.node.inputs if id in self.old_of}:
            return False
        return sum(ref.op.sums_products for ref in theirs) <= sum(_may_be_product(ref) for ref in ours)

    def _hints(self, id: int) -> tuple[list[int], list[int]]:
        """The values of the reference that names suggest, and those that the structure does."""
        forms = [*_converted(self.version[id]), self.ends[id]]
        named = [self._outputs[ref.id] for ref in forms if ref.id in self._outputs]
        named += [old for ref in forms if (old := self._named.get(_SUFFIX.sub("", ref.node.value_name)))]
        return named, [old for known in (self._heirs, self._twins) for ref in forms if (old := known.get(ref.id))]

    def layers(self) -> dict[int, PairedLayer]:
        """The layers in the order in which the reference runs them, by the id of their value in the version."""
        place = {id: number for number, id in enumerate(running_order(self.reference, self.reference.main.id))}
        olds = set(self.old_of.values())
        return {
            new: PairedLayer(
                self.reference[old],
                self.version[new],
                _between(self._old_fed, olds, old),
                _between(self.fed, self.old_of, new),
            )
            for new, old in sorted(self.old_of.items(), key=lambda pair: place[pair[1]])
        }


def _may_be_product(ref: Ref) -> bool:
    return ref.op.sums_products or isinstance(ref.op, Foreign)


def _converted(ref: Ref) -> list[Ref]:
    """A value, and the other forms that it is converted to."""
    forms = [ref]
    for form in forms:
        forms += [user for user in form.users if is_conversion(user) and user.node.inputs[0] == form.id]
    return forms


def _between(fed: Mapping[int, Ref], paired: Container[int], end: int) -> list[Ref]:
    """The nodes that lead to `end` from the inputs and from other paired values, in order."""
    ids, pending = {end}, [end]
    while pending:
        sources = {id for id in fed[pending.pop()].node.inputs if id in fed and id not in paired} - ids
        ids |= sources
        pending += sources
    module = fed[end].module
    nodes = {id(module.nodes[each]) for each in ids}
    return [module[each] for each in module.post_order([end], lambda node: id(node) in nodes)]
