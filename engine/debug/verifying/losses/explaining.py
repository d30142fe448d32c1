"""Ranking the layers of a model's version in lower precision by the harm that each does by itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import islice

from passlens.engine.analysis.cost import costs
from passlens.engine.debug.progress import Progress, part_of, silent
from passlens.engine.debug.verifying.feeds.inputs import Feeds, sizes_of
from passlens.engine.debug.verifying.losses.causes import grids_of, overflow_of
from passlens.engine.debug.verifying.losses.exclusions import exclusions
from passlens.engine.debug.verifying.losses.harms import FEWEST_RUNS, harm_of_each
from passlens.engine.debug.verifying.losses.own_errors import OwnErrors
from passlens.engine.debug.verifying.losses.pairing import PairedLayer, fed_nodes
from passlens.engine.debug.verifying.losses.report import ENOUGH_DB, LayerLoss, Precision
from passlens.engine.debug.verifying.losses.versions import Versions
from passlens.engine.execute import bounded_turns
from passlens.engine.ir import Array, Module, Ref
from passlens.engine.precision.calibration import Feed
from passlens.engine.precision.noise import ratio_of
from passlens.engine.precision.probing import HarmMeter, is_outermost

#: The work that one explanation may take, in operations. It is a count and not a time, so that the result repeats.
BUDGET = 3e12
#: A byte that is read or written costs so many operations, and so does each node of a run.
_PER_BYTE, _PER_NODE = 8, 2e5
#: Finding the own errors on one feed costs as much as so many runs.
_RUNS_PER_FEED = 40
_MOST_LAYER_FEEDS = 4
_MOST_SUSPECTS = 3
#: An overflow that leaves the outputs more accurate than this, as one in a mask does, is harmless.
_HARMLESS_DB = 60
#: A harm above this is as bad as any.
_RUINOUS = 1e6


def explain(
    reference: Module,
    version: Module,
    feeds: Feeds,
    progress: Progress = silent,
    min_db: float | None = None,
    budget: float = BUDGET,
) -> Precision:
    """`min_db` is the accuracy that the nodes to exclude should bring."""
    with bounded_turns() if feeds.seeded else nullcontext():
        versions = Versions(reference, version)
        outputs, by_feed = versions.accuracy(feeds.feeds, part_of(progress, 0, 2))
        worst_first = sorted(range(len(by_feed)), key=lambda number: -by_feed[number])
        runs = max(int(budget / work_of_a_run(reference, feeds.feeds[worst_first[0]])), FEWEST_RUNS)
        own = OwnErrors(versions)
        harms, groups, count = _harms(own, feeds.feeds, worst_first, runs, part_of(progress, 1, 2))
    layers = own.pairs.layers()
    total = sum(min(harms[group], _RUINOUS) for group in groups) or 1
    losses = list(_losses(own, layers, harms, groups, total))
    ranked = sorted(losses, key=lambda loss: (not loss.is_exact, -loss.harm))
    first = next((loss for loss in losses if loss.overflow and loss.harm > ratio_of(_HARMLESS_DB)), None)
    exclude, db_if_excluded, nameless = exclusions(own, layers, losses, total, outputs[0].db, min_db, bool(first))
    unpaired = _unpaired(reference, layers)
    warnings = (*_warnings(feeds, layers, unpaired, nameless), *islice(_too_wide(ranked[1:], feeds), _MOST_SUSPECTS))
    return Precision(
        outputs, ranked, first, exclude, db_if_excluded, len(by_feed), count, feeds.seeded, len(layers), unpaired,
        warnings=warnings,
    )  # fmt: skip


def work_of_a_run(module: Module, feed: Feed) -> float:
    cost = costs(module, sizes_of(module, feed))[module.main.id]
    return cost.flops.known + _PER_BYTE * cost.moved.known + _PER_NODE * len(module.nodes)


def _harms(
    own: OwnErrors, feeds: Sequence[Feed], worst_first: Sequence[int], runs: int, progress: Progress
) -> tuple[Mapping[tuple[int, ...], float], Sequence[tuple[int, ...]], int]:
    """The harms of groups of layers, the groups, and how many feeds were used. The worst feed is always one."""
    progress(0, 1)
    errors = own.on(feeds[worst_first[0]])
    old_of, ids = own.pairs.old_of, list(errors)
    if not ids:
        return {}, [], 1
    count = max(min(runs // (len(ids) + _RUNS_PER_FEED), _MOST_LAYER_FEEDS, len(feeds)), 1)
    total, done = count * min(runs, len(ids)), 0

    def of_group(group: tuple[int, ...]) -> tuple[tuple[int, ...], dict[int, Array]]:
        nonlocal done
        progress(done := min(done + 1, total), total)
        return group, {old_of[id]: errors[id] for id in group if id in errors}

    with HarmMeter(own.pairs.reference, [old_of[id] for id in ids]) as meter:
        measure = meter.on(feeds[worst_first[0]])
        ratios = {id: own.records[id].own.ratio for id in ids}
        groups = harm_of_each(ratios, lambda group: measure(*of_group(group)), runs)
        for number in range(1, count):
            errors.clear()
            errors.update(own.on(feed := feeds[worst_first[number * len(feeds) // count]]))
            meter.add(feed, map(of_group, groups))
    return meter.harms, groups, count


def _losses(
    own: OwnErrors,
    layers: Mapping[int, PairedLayer],
    harms: Mapping[tuple[int, ...], float],
    groups: Sequence[tuple[int, ...]],
    total: float,
) -> Iterator[LayerLoss]:
    """In the order in which the layers run."""
    group_of = {id: group for group in groups for id in group}
    for id, layer in layers.items():
        if group := group_of.get(id):
            record = own.records[id]
            yield LayerLoss(
                layer.node,
                [ref for ref in layer.old_nodes if ref.op.computes],
                layer.counterpart,
                layer.new,
                harm=harms[group],
                is_exact=len(group) == 1,
                share=min(harms[group], _RUINOUS) / len(group) / total,
                own_db=record.own.db,
                whole_db=record.whole.db,
                low=record.extremes.low,
                high=record.extremes.high,
                grids=grids_of(own, layer),
                overflow=overflow_of(own, layer),
            )


def _unpaired(reference: Module, layers: Mapping[int, PairedLayer]) -> list[Ref]:
    """The products that lead no layer, and so have no figures of their own."""
    leading = {layer.node.id for layer in layers.values()}
    fed = fed_nodes(reference)
    return [
        ref
        for ref in reference
        if ref.op.sums_products and ref.id not in leading and (ref.id in fed or not is_outermost(ref))
    ]


def _warnings(
    feeds: Feeds, layers: Mapping[int, PairedLayer], unpaired: Sequence[Ref], nameless: Sequence[Ref]
) -> Iterator[str]:
    if feeds.seeded:
        yield "only seeded inputs were used, and ranges and harms on real ones may be far from these; give real inputs"
    if not layers:
        yield "no value of the two models could be paired, so no layer was measured"
    elif inner := [ref for ref in unpaired if not is_outermost(ref)]:
        yield f"a branch or a loop counts as one layer, so {_listed(inner)} could not be measured alone"
    if layers and (outer := [ref for ref in unpaired if is_outermost(ref)]):
        yield f"{_listed(outer)} could not be paired alone, and each counts with the layer next to it"
    if nameless:
        yield f"the list to exclude lacks {_listed(nameless)}, for want of a name; name the model's nodes first"


def _too_wide(losses: Sequence[LayerLoss], feeds: Feeds) -> Iterator[str]:
    """A wrong scale is easy to mend, so it is worth a word even if other layers do more harm."""
    for loss in losses:
        grid = loss.worst_grid
        if grid and grid.excess and loss.db < ENOUGH_DB and (grid.role == "weight" or not feeds.seeded):
            yield f"check the scale of {loss}: {loss.cause}"


def _listed(refs: Sequence[Ref]) -> str:
    return str(refs[0]) + (f" and {len(refs) - 1:,} more" if len(refs) > 1 else "")
