"""The nodes to keep in float, by the names that other tools take."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from passlens.engine.debug.verifying.losses.causes import narrowest
from passlens.engine.debug.verifying.losses.own_errors import OwnErrors
from passlens.engine.debug.verifying.losses.pairing import PairedLayer
from passlens.engine.debug.verifying.losses.report import LayerLoss
from passlens.engine.ir import Ref, dtypes
from passlens.engine.precision.noise import db_of, ratio_of
from passlens.engine.precision.ranges import HEADROOM

#: With no accuracy stated, the list aims at this many dB more, and at no more than the second figure in all.
_GAIN_DB, _ENOUGH_DB = 10, 40
#: With no accuracy stated, it stops at a layer with less than this share of the harm.
_LEAST_SHARE = 0.01


def exclusions(
    own: OwnErrors, layers: Mapping[int, PairedLayer], ranked: Sequence[LayerLoss], db: float, min_db: float | None
) -> tuple[list[str], float]:
    """The names, and the accuracy to expect with those nodes in float. `db` is the accuracy now."""
    harms = {loss.result.id: loss for loss in ranked if loss.result}
    chosen = dict.fromkeys(_beyond_range(own, layers) if any(loss.overflow for loss in ranked[:1]) else ())
    chosen |= {id: None for id, loss in harms.items() if loss.overflow and chosen}

    def left() -> float:
        rest = [loss for id, loss in harms.items() if id not in chosen]
        return sum(loss.harm for loss in rest if loss.is_exact) + sum({each.harm for each in rest if not each.is_exact})

    goal = ratio_of(min(db_of(left()) + _GAIN_DB, _ENOUGH_DB) if min_db is None else min_db)
    least = 0 if min_db is not None else _LEAST_SHARE * left()
    is_enough = db >= (_ENOUGH_DB if min_db is None else min_db)
    for id, loss in () if is_enough else harms.items():
        if left() <= goal or loss.harm < least or (min_db is None and not loss.is_exact):
            break
        if id not in chosen:
            chosen |= dict.fromkeys([id, *_sharing_its_grid(own, layers, id, loss)])
    return names_of(ref for id in chosen for ref in layers[id].old_nodes), db_of(left()) if chosen else db


def names_of(nodes: Iterable[Ref]) -> list[str]:
    return list(dict.fromkeys(ref.node.name for ref in nodes if ref.op.computes and ref.node.name))


def _sharing_its_grid(own: OwnErrors, layers: Mapping[int, PairedLayer], id: int, loss: LayerLoss) -> list[int]:
    """A tool keeps a value on its grid as long as one quantised node reads it, so all its readers must go too."""
    if not (worst := loss.worst_grid) or worst.is_dynamic or worst.role == "weight":
        return []
    quantisers = {
        ref.id for ref in layers[id].new_nodes if ref.id in own.meters and (ref.id == id) == (worst.role == "result")
    }
    sharing = []
    for other, layer in layers.items():  # in the order of the run
        if any(not quantisers.isdisjoint(ref.node.inputs) for ref in layer.new_nodes):
            sharing.append(other)
            if layer.node.op.moves_data or layer.node.op.rearranges:  # it hands the grid on
                quantisers.add(other)
    return sharing


def _beyond_range(own: OwnErrors, layers: Mapping[int, PairedLayer]) -> list[int]:
    """The layers in a narrow float that give or read a value which comes near its end."""

    def is_beyond(layer: PairedLayer) -> bool:
        values = {layer.new.id, *(id for ref in layer.new_nodes for id in ref.node.inputs)}
        peak = max((own.records[id].extremes.peak for id in values if id in own.records), default=0)
        return (narrow := narrowest(layer)) is not None and HEADROOM * peak > dtypes.greatest_float(narrow.dtype)

    return [id for id, layer in layers.items() if is_beyond(layer)]
