"""Finding a value by its name, and computing values with the executor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from passlens.engine.debug.progress import Progress, silent
from passlens.engine.errors import ExecutionError, PasslensError, did_you_mean
from passlens.engine.execute import Program
from passlens.engine.execute.feeds import SEED, inputs_by_id, output_nodes
from passlens.engine.execute.machine import ExecutionStopped
from passlens.engine.ir import Const, Fn, Module, Quantisation, Ref, TensorType, Var, dtypes
from passlens.engine.ops import Convolution, DequantizeLinear, MaxPool, QuantizeLinear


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
    """The scales of a value: those in its type, those of its QuantizeLinear, or those that a reader takes with it."""
    if quant := getattr(value.type, "quant", None):
        return quant
    if isinstance(value.op, QuantizeLinear):
        return _stated_by(value, value.operands[1:], value)
    if not isinstance(value.type, TensorType) or (dtypes.is_float(value.dtype) and value.dtype.itemsize > 1):
        return None
    same = [value]
    for each in same:
        for user in each.users:
            after = [x for x in user.inputs[user.node.inputs.index(each.id) + 1 :][:2] if x]
            if (isinstance(user.op, DequantizeLinear) and user.node.inputs[0] == each.id) or (
                user.op.label.startswith(("QLinear", "QGemm")) and after and _is_real_constant(after[0])
            ):
                quant = _stated_by(user, after, each)
            elif isinstance(user.op, MaxPool) or user.op.rearranges or user.op.moves_data:
                is_kept = user.node.inputs[0] == each.id and getattr(user.type, "dtype", None) == value.dtype
                same += [user] if is_kept and user not in same else []
            if quant and (each is value or quant.axis is None):
                return quant
    return None


def _is_real_constant(ref: Ref) -> bool:
    return ref.is_const and dtypes.is_float(ref.dtype)


def _stated_by(converter: Ref, parameters: Sequence[Ref], value: Ref) -> Quantisation | None:
    """The grid of `value`, from the scale and the zero point among the operands of `converter`."""
    if not all(each.is_const for each in parameters):
        return None
    scale, *rest = (each.array.ravel().tolist() for each in parameters)
    rank = value.tensor_type.rank
    if getattr(converter.op, "block_size", 0) or (len(scale) > 1 and not rank):
        return None
    by_output = 0 if isinstance(converter.op, Convolution) else -1
    axis = getattr(converter.op, "axis", by_output) % rank if rank and len(scale) > 1 else None
    if axis is not None and value.shape[axis] != len(scale) and isinstance(value.shape[axis], int):
        return None
    return Quantisation(value.dtype, tuple(scale), tuple(rest[0] if rest else [0] * len(scale)), axis)
