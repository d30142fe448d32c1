"""Finding a value by its name, and computing values with the executor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from passlens.engine.debug.progress import Progress, silent
from passlens.engine.errors import ExecutionError, PasslensError, did_you_mean
from passlens.engine.execute import Program
from passlens.engine.execute.feeds import SEED, inputs_by_id, output_nodes
from passlens.engine.execute.machine import ExecutionStopped
from passlens.engine.ir import Const, Fn, Module, Quantisation, Ref, Var
from passlens.engine.ops import DequantizeLinear, QuantizeLinear


class NoSuchValue(PasslensError):
    """A name that means no value."""


class _Enough(ExecutionStopped):
    """Ends a run that has given all that was asked for."""


def find_values(module: Module, names: Iterable[str]) -> dict[str, int]:
    """The id for each name: that of an output, of a tensor, or else of the node that makes it."""
    known: dict[str, int] = {}
    for field in ("name", "value_name"):
        known |= {getattr(node, field): id for id, node in reversed(module.nodes.items())}
    outputs = output_nodes(module)
    known |= {name: ref.id for name, ref in outputs.items() if len(outputs) == 1 or ref.type != module.result.type}
    known.pop("", None)
    for name in (names := list(names)):
        if name not in known:
            hint = did_you_mean(name, known, "give the name of a tensor, or of the node that makes it")
            raise NoSuchValue(f"there is no value called {name[:80]}; {hint}")
    return {name: known[name] for name in names}


def values_by_name(module: Module, names: Iterable[str], feed: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
    """Weights and activations. `feed` is called only if one of them needs the model to run."""
    ids, nodes = find_values(module, names), module.nodes
    found = {id: op.tensor.array for id in ids.values() if isinstance(op := nodes[id].op, Const)}
    if computed := set(ids.values()) - found.keys():
        run_for(module, feed(), computed, found.__setitem__)
    if missed := [name for name, id in ids.items() if id not in found]:
        raise ExecutionError(f"{missed[0]} has no value on these inputs, since its branch or loop body never runs")
    return {name: found[id] for name, id in ids.items()}


def run_for(
    module: Module,
    feed: Mapping[str, Any],
    ids: Collection[int],
    take: Callable[[int, Any], None],
    progress: Progress = silent,
    until: Callable[[], bool] = lambda: False,
) -> None:
    """Hand `take` each value of these nodes as it is made, and keep none. The run ends early once `until` holds.

    Where it can, only what the nodes depend on runs, so an operator without a kernel further on does no harm.
    """
    program, nodes, inputs = Program(module), module.nodes, {ref.id for ref in module.inputs}
    scope, needed = module.main.as_a(Fn).scope, module.post_order(ids)
    stands_alone = all(nodes[id].scope is scope for id in ids) and not any(
        isinstance(nodes[id].op, Var) and nodes[id].scope is scope and id not in inputs for id in needed
    )
    total = sum(nodes[id].op.computes for id in (needed if stands_alone else nodes))
    seen: set[int] = set()

    def observe(id: int, value: Any) -> None:
        if nodes[id].op.computes:
            seen.add(id)
        progress(len(seen), total)
        if id in ids:
            take(id, value)
            if until():
                raise _Enough

    with suppress(_Enough):
        if not stands_alone:
            program.run(feed, observe, SEED)
            return
        given = inputs_by_id(module, feed)
        for id in given.keys() & ids:
            observe(id, given[id])
        read = {source for id in needed for source in nodes[id].inputs}
        program.evaluate([id for id in ids if id not in read and id not in given], given, observe, SEED)


def quantisation_of(value: Ref) -> Quantisation | None:
    """The scales of a value: those in its type, or those of the QuantizeLinear or DequantizeLinear beside it."""
    if quant := getattr(value.type, "quant", None):
        return quant
    readers = (
        user for user in value.users if isinstance(user.op, DequantizeLinear) and user.node.inputs[0] == value.id
    )
    converter = value if isinstance(value.op, QuantizeLinear) else next(readers, None)
    if converter is None or not all(each.is_const for each in converter.operands[1:]):
        return None
    op: Any = converter.op
    scale, *rest = (each.array.ravel().tolist() for each in converter.operands[1:])
    rank = value.tensor_type.rank
    if op.block_size or (len(scale) > 1 and not rank):
        return None
    axis = op.axis % rank if len(scale) > 1 else None
    return Quantisation(value.dtype, tuple(scale), tuple(rest[0] if rest else [0] * len(scale)), axis)
