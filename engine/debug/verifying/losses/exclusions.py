"""The nodes to keep in float, by the names that other tools take."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from passlens.engine.debug.verifying.losses.causes import narrowest
from passlens.engine.debug.verifying.losses.own_errors import OwnErrors
from passlens.engine.debug.verifying.losses.pairing import PairedLayer
from passlens.engine.debug.verifying.losses.report import ENOUGH_DB, LayerLoss
from passlens.engine.ir import Ref, dtypes
from passlens.engine.ops import MaxPool, Relu
from passlens.engine.precision.noise import db_of, ratio_of
from passlens.engine.precision.ranges import HEADROOM

#: With no accuracy stated, the list aims at this many dB more.
_GAIN_DB = 10
#: With no accuracy stated, it leaves each error with less than this share of the harm.
_LEAST_SHARE = 0.01


class Exclusions(NamedTuple):
    names: list[str]
    #: The accuracy to expect with those nodes in float.
    db: float
    #: The nodes that belong in the list, and have no name.
    nameless: list[Ref]


def exclusions(
    own: OwnErrors,
    layers: Mapping[int, PairedLayer],
    measured: Sequence[LayerLoss],
    total: float,
    db: float,
    min_db: float | None,
    overflows: bool,
) -> Exclusions:
    """`total` is the sum of the harms, and `db` the accuracy now."""
    losses = {loss.result.id: loss for loss in measured if loss.result}
    chosen = dict.fromkeys(_beyond_range(own, layers) if overflows else ())
    chosen |= {id: None for id, loss in losses.items() if loss.overflow and overflows}
    errors = _errors_by_remedy(own, layers, losses, total)

    def left() -> float:
        return sum(harm for ids, harm in errors.items() if not all(id in chosen for id in ids))

    goal = ratio_of(min(db_of(left()) + _GAIN_DB, ENOUGH_DB) if min_db is None else min_db)
    least = 0 if min_db is not None else _LEAST_SHARE * left()
    if db < (ENOUGH_DB if min_db is None else min_db):
        for ids in sorted(errors, key=lambda ids: -errors[ids]):
            if errors[ids] < least or left() <= goal:
                break
            chosen |= dict.fromkeys(ids)
    names = names_of(ref for id in chosen for ref in layers[id].old_nodes)
    names += [name for id in chosen for name in _renamed_gemm(layers[id])]
    nameless = [layers[id].node for id in chosen if not names_of([layers[id].node])]
    return Exclusions(names, db_of(left()) if chosen else db, nameless)


def names_of(nodes: Iterable[Ref]) -> list[str]:
    """Outside ONNX an operator has no name, and tools know it by that of its result."""
    computing = (ref for ref in nodes if ref.op.computes)
    names = (ref.node.name or ("" if ref.module.info.envelope else ref.node.value_name) for ref in computing)
    return list(dict.fromkeys(filter(None, names)))


def _renamed_gemm(layer: PairedLayer) -> list[str]:
    """ONNX Runtime's dynamic quantiser makes each Gemm a MatMul of another name, before it reads the list."""
    name = f"{layer.node.node.name}_MatMul"
    return [name] if layer.counterpart.node.name == f"{name}_quant" else []


def _errors_by_remedy(
    own: OwnErrors, layers: Mapping[int, PairedLayer], losses: Mapping[int, LayerLoss], total: float
) -> dict[tuple[int, ...], float]:
    """The harms, by the layers that must all be in float for each to go.

    A tool keeps a value on its grid as long as one quantised node gives or reads it.
    """
    readers = defaultdict[int, list[int]](list)
    for id, layer in layers.items():
        for source in {source for ref in layer.new_nodes for source in ref.node.inputs}:
            readers[source].append(id)

    def sharing(id: int, role: str) -> tuple[int, ...]:
        nodes = layers[id].new_nodes
        holders = [ref.id for ref in nodes if ref.id in own.meters and (ref.id == id) == (role == "result")]
        for holder in holders:  # a reader that only moves the elements hands the grid on
            holders += [each for each in readers[holder] if each not in holders and _keeps_grid(own, layers[each])]
        return tuple(sorted({id, *(each for holder in holders for each in readers[holder])}))

    errors = defaultdict[tuple[int, ...], float](float)
    for id, loss in losses.items():
        for grid, part in loss.parts:
            ids = sharing(id, grid.role) if grid and grid.role != "weight" and not grid.is_dynamic else (id,)
            errors[ids] += part * loss.share * total
    return errors


def _keeps_grid(own: OwnErrors, layer: PairedLayer) -> bool:
    op = layer.node.op
    return layer.new.id in own.pairs.grids and bool(op.moves_data or op.rearranges or isinstance(op, MaxPool | Relu))


def _beyond_range(own: OwnErrors, layers: Mapping[int, PairedLayer]) -> list[int]:
    """The layers in a narrow float that give or read a value which comes near its end."""

    def is_beyond(layer: PairedLayer) -> bool:
        values = {layer.new.id, *(id for ref in layer.new_nodes for id in ref.node.inputs)}
        peak = max((own.records[id].extremes.peak for id in values if id in own.records), default=0)
        return (narrow := narrowest(layer)) is not None and HEADROOM * peak > dtypes.greatest_float(narrow.dtype)

    return [id for id, layer in layers.items() if is_beyond(layer)]
