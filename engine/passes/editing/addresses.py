"""How an edit refers to a node or a value: by its name, or as an operand of one that has a name."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from passlens.engine.errors import PassError
from passlens.engine.ir import Let, Ref

#: In the edit of an `Everywhere`, the node that matched.
IT = "it"
_OPERAND = re.compile(r"(.+)\.inputs((?:\[\d{1,9}\])+)", re.DOTALL)


def spelled(name: str, path: Sequence[int]) -> str:
    """`head.inputs[0][1]` is operand 1 of operand 0 of `head`."""
    return f"{name}.inputs{''.join(f'[{position}]' for position in path)}" if path else name


def operand_at(address: str, named: Callable[[str], Ref]) -> Ref | None:
    """The operand that an address leads to. None if it is a plain name."""
    if not (parts := _OPERAND.fullmatch(address)):
        return None
    ref = named(parts[1])
    for position in map(int, re.findall(r"\d+", parts[2])):
        if (operand := ref.input(position)) is None:
            raise PassError(f"{ref} has no operand {position}")
        ref = operand
    return ref


def address_of(ref: Ref, names: Callable[[Ref], Sequence[str]], resolve: Callable[[str], Ref]) -> str:
    """The shortest address that `resolve` takes to a node, or to the variable that a let binds it to."""
    bound = (user.node.inputs[1] for user in ref.users if isinstance(user.op, Let) and user.node.inputs[0] == ref.id)
    wanted = {ref.id, *bound}
    for holder, path in _holders(ref):
        for address in (spelled(name, path) for name in names(holder) if name):
            with suppress(PassError):
                if resolve(address).id in wanted:
                    return address
    raise PassError(f"{ref} has no name of its own, and neither has any node that reads it")


def _holders(ref: Ref) -> Iterator[tuple[Ref, tuple[int, ...]]]:
    """A node and all that depend on it, the nearest first, each with the operands that lead back to it."""
    seen, pending = {ref.id}, deque([(ref, tuple[int, ...]())])
    while pending:
        holder, path = pending.popleft()
        yield holder, path
        for user in holder.users:
            if user.id not in seen:
                seen.add(user.id)
                pending.append((user, (user.node.inputs.index(holder.id), *path)))
