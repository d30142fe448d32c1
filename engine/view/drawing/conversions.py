"""Folding Q/DQ nodes into the boxes beside them, so that a quantised graph reads like the float one.

A pair becomes the label of the edge that leaves its producer. A quantised weight becomes a row on its reader.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Sequence

from passlens.engine.ir import Const, Module, Ref, TensorType, Var, dtypes
from passlens.engine.ops import DequantizeLinear, QuantizeLinear
from passlens.engine.view import wording
from passlens.engine.view.drawing.layout.partition import Key
from passlens.engine.view.operators import short_operand_name
from passlens.engine.view.steps.wiring import Wiring


def folded_conversions(wiring: Wiring, ids: Collection[int], opened: Container[Key]) -> dict[int, Key]:
    """The box of each conversion among `ids` that is folded, and of each node that takes one in."""
    nodes, module = wiring.nodes, wiring.module
    box_of: dict[int, Key] = {}
    conversions = [module[id] for id in ids if isinstance(nodes[id].op, QuantizeLinear | DequantizeLinear)]
    free = set(ids) if conversions else set()
    for ref in conversions:
        if not all(each.is_const for each in ref.operands[1:]):
            continue
        source, readers = ref.operands[0], ref.users
        if isinstance(ref.op, QuantizeLinear) and all(_is_plain_dequantisation(each) for each in readers):
            host, members = source, [ref, *readers]
        elif isinstance(ref.op, DequantizeLinear) and source.is_const and len(readers) == 1:
            host, members = readers[0], [ref]
        else:
            continue
        is_plain = isinstance(host.op, Var) or (host.op.computes and not wiring.has_body(host.id))
        is_free = all(each.id in free and each.scope is ref.scope for each in (host, *members))
        if (
            is_plain
            and is_free
            and host.id not in opened
            and not isinstance(host.op, QuantizeLinear | DequantizeLinear)
        ):
            box_of |= dict.fromkeys((each.id for each in (host, *members)), host.id)
    return box_of


def _is_plain_dequantisation(ref: Ref) -> bool:
    return isinstance(ref.op, DequantizeLinear) and all(each.is_const for each in ref.operands[1:])


def folded_into(module: Module, host: int, members: Sequence[int]) -> list[Ref]:
    """The conversions that a box has taken in. There are none in a chip of shape arithmetic."""
    return [
        module[id]
        for id in members
        if id != host and isinstance(module.nodes[id].op, QuantizeLinear | DequantizeLinear)
    ]


def weight_texts(host: Ref, folded: Sequence[Ref]) -> Iterator[str]:
    """What the card says of each quantised constant."""
    for position, operand in enumerate(host.inputs):
        if operand and operand in folded and isinstance((stored := operand.operands[0]).op, Const):
            name = short_operand_name(host.op, position)
            yield f"{name} {wording.tensor_text(stored.tensor)}"


def edge_text(folded: Sequence[Ref]) -> str:
    """The grid that the result of a box is put on, as its type and its step."""
    quantisers = [ref for ref in folded if isinstance(ref.op, QuantizeLinear)]
    if len(quantisers) != 1:
        return wording.count(len(quantisers), "grid") if quantisers else ""
    stored, scale = quantisers[0], quantisers[0].operands[1]
    step = f"step {scale.scalar:.2g}" if scale.tensor.size == 1 else f"{scale.tensor.size:,} steps"
    return f"{dtypes.short_name(stored.dtype)} {step}" if isinstance(stored.type, TensorType) else step
