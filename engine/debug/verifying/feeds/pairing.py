"""Which input or output of one model stands for which of another."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.ir import Module, Type, types


def paired_inputs(first: Module, second: Module) -> dict[str, str]:
    """For the name of each input of `first`, its name in `second`. One that `second` dropped is left out."""
    ends = ([(ref.node.value_name, ref.type) for ref in module.inputs] for module in (first, second))
    return paired(*ends)


def paired(first: Sequence[tuple[str, Type]], second: Sequence[tuple[str, Type]]) -> dict[str, str]:
    """Equal names pair. Each other name takes the first one left on the other side whose type could be its own."""
    shared = {name for name, _ in first} & {name for name, _ in second}
    pairs, free = dict[str, str](), {name: type_ for name, type_ in second if name not in shared}
    for name, type_ in first:
        if name in shared:
            pairs[name] = name
        elif (other := next((each for each in free if not types.conflict(type_, free[each])), None)) is not None:
            pairs[name] = other
            del free[other]
    return pairs
