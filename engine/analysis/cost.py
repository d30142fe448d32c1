"""Floating-point operations and bytes moved, for a node and for a module."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

from passlens.engine.analysis.amounts import UNKNOWN, Amount, Sizes
from passlens.engine.analysis.calls import callees_first
from passlens.engine.errors import IllTyped
from passlens.engine.ir import Call, Dim, Fn, FunctionType, Global, If, Let, Module, Ref, Scope, types
from passlens.engine.ir.annotations import FAULT
from passlens.engine.ops import Invoke, Kill, LaidOut


class Cost(NamedTuple):
    """What a node costs: floating-point operations and bytes moved."""

    flops: Amount = Amount(0)
    #: The bytes of the operands and of the result.
    moved: Amount = Amount(0)

    def plus(self, other: Cost) -> Cost:
        return Cost(self.flops.plus(other.flops), self.moved.plus(other.moved))

    def __str__(self) -> str:
        return f"{self.flops.as_flops()}; reads and writes {self.moved.as_bytes()}"


_UNKNOWN_COST = Cost(UNKNOWN, UNKNOWN)


def flops(ref: Ref) -> Dim | None:
    """The operations of one operator call, perhaps as a formula; None if its types do not tell."""
    op = ref.op
    if FAULT.of(ref.node):
        return None
    if op.flops is not None:
        try:
            if isinstance(op, LaidOut) and op.operand_ways():
                plain: Any = op.plain()
                operands = op.plain_types(ref.input_types)
                return plain.flops(plain.result_type(operands), *operands)
            return op.flops(ref.type, *ref.input_types)
        except (AttributeError, TypeError, IllTyped):  # an operand of unknown type or rank, or a dead branch
            return None
    if op.rearranges or op.moves_data:
        return 0
    counts = [tensor.size for tensor in types.tensors_in(ref.type)]
    return sum(count for count in counts if count is not None) if counts and None not in counts else None


def operator_cost(ref: Ref, sizes: Sizes) -> Cost:
    """The cost of one call of an operator that has no body."""
    count = sizes.number(flops(ref))
    moved = reduce(Amount.plus, (sizes.amount(sizes.type_of(each.id, each.type)) for each in (ref, *ref.operands)))
    return Cost(UNKNOWN if count is None else Amount(count), moved)


def costs(
    module: Module,
    dims: Mapping[str, int] | Sizes | None = None,
    *,
    paced: Callable[[list[int]], Iterable[int]] = iter,
) -> dict[int, Cost]:
    """The cost of each operator call, call, `if` and function, by id. That of `main` is the module's.

    An `if` costs as much as its dearer branch. A loop counts its body once, and its other turns as unknown.
    Long lists of nodes are gone through by way of `paced`, which may pause or raise.
    """
    sizes = dims if isinstance(dims, Sizes) else Sizes(module, dims)
    found: dict[int, Cost] = {}
    totals: dict[Scope | None, Cost] = {}

    alike: dict[object, Cost] = {}

    def of_operator(ref: Ref) -> Cost:
        if sizes.observed is not None or FAULT.of(ref.node):
            return operator_cost(ref, sizes)
        if (key := (ref.op, ref.type, *ref.input_types)) not in alike:
            alike[key] = operator_cost(ref, sizes)
        return alike[key]

    def of_function(ref: Ref) -> Cost:
        if isinstance(ref.op, Global):
            ref = module.function(ref.op.function)
        lets = (user for user in ref.users if isinstance(user.op, Let) and user.node.inputs[1] == ref.id)
        return found.get(next((let.node.inputs[0] for let in lets), ref.id), _UNKNOWN_COST)

    for function in callees_first(module):
        for ref in map(module.__getitem__, paced(module.post_order([function]))):
            if isinstance(ref.op, Fn):
                found[ref.id] = totals.get(ref.op.scope, Cost())
                continue
            if isinstance(ref.op, If):
                cost = max(totals.get(scope, Cost()) for scope in ref.op.scopes)
            elif isinstance(ref.op, Call):
                cost = of_function(ref.operands[0])
            elif not ref.op.computes or isinstance(ref.op, Kill):
                continue
            elif bodies := [source for source in ref.operands if isinstance(source.type, FunctionType)]:
                cost = reduce(
                    Cost.plus, map(of_function, bodies), Cost() if isinstance(ref.op, Invoke) else _UNKNOWN_COST
                )
            else:
                cost = of_operator(ref)
            found[ref.id] = cost
            totals[ref.scope] = totals.get(ref.scope, Cost()).plus(cost)
    return found
