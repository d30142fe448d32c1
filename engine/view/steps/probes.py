"""The value that a probe names, and the same value on the other side of a step."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.debug.values.weight_changes import changed_weights
from passlens.engine.ir import Ref
from passlens.engine.view.operators import operand_name, result_name
from passlens.engine.view.steps.picks import AFTER, BEFORE, Pick, Port, Probe
from passlens.engine.view.steps.timeline import Moment


def node_of(moment: Moment, probe: Probe) -> Ref:
    return moment.side(probe.pick.side).module[probe.pick.id]


def source_of(moment: Moment, probe: Probe) -> Ref | None:
    """The node that yields the value, unless the operand is omitted."""
    node = node_of(moment, probe)
    return node.input(probe.port.position) if probe.port.is_operand else node


def title_of(moment: Moment, probe: Probe) -> str:
    node, (is_operand, position) = node_of(moment, probe), probe.port
    title = moment.side(probe.pick.side).title(node.id)
    if is_operand:
        return f"{operand_name(node.op, position)} of {title}"
    return f"{result_name(node.op, position)} of {title}" if position else title


def sides_of(moment: Moment, probe: Probe) -> Sequence[int | None]:
    """The ids that hold the value before and after the step. With no step on show there is no before."""
    source, side = source_of(moment, probe), probe.pick.side
    if source is None or moment.diff is None:
        return None, source.id if source else None
    other = _same_value(moment, Pick(side, source.id))
    if source.is_const and probe.port.is_operand:
        reader = _same_node(moment, probe.pick)
        weight = moment.side(1 - side).module[reader].input(probe.port.position) if reader else None
        other = weight.id if weight and weight.is_const else other
    return (other, source.id) if side == AFTER else (source.id, other)


def probe_of_step(moment: Moment) -> Probe | None:
    """What to show with nothing selected: the rewrite's result, or else the first weight that changed."""
    rewrite, diff = moment.rewrite, moment.diff
    if rewrite and diff and (rewrite.root or not diff.inferred):
        result = rewrite.stands_for.get(rewrite.root, rewrite.root)
        if result in moment.after.module.nodes and result not in moment.after.module.functions.values():
            return Probe(Pick(AFTER, result))
    weight = next(changed_weights(diff), None) if diff else None
    return weight and Probe(Pick(AFTER, weight.reader.id), Port(True, weight.position))


def _same_node(moment: Moment, pick: Pick) -> int | None:
    diff = moment.diff
    assert diff
    if pick.side == BEFORE:
        return None if pick.id in diff.removed else diff.survivors.get(pick.id, pick.id)
    earlier = (old for old, new in diff.survivors.items() if new == pick.id)
    return None if pick.id in diff.added else next(earlier, pick.id)


def _same_value(moment: Moment, pick: Pick) -> int | None:
    """A fused node holds the value of the last node that it absorbed, and not that of the node that it was."""
    assert moment.diff
    if moment.diff.inferred and not (moment.rewrite and moment.rewrite.root):
        return _same_node(moment, pick)
    id, rewrites = pick.id, moment.run.trace[moment.before.step : moment.after.step]
    for rewrite in rewrites if pick.side == BEFORE else reversed(rewrites):
        if pick.side == BEFORE:
            id = rewrite.stands_for.get(id, id)
        elif id in rewrite.before and rewrite.before[id] is None:
            id = next((old for old, new in rewrite.stands_for.items() if new == id), id)
    return id if id in moment.side(1 - pick.side).module.nodes else None
