"""Finding the node that a user means."""

from __future__ import annotations

from typing import TypeAlias

from passlens.engine.analysis.order import PostDfs
from passlens.engine.errors import PasslensError, did_you_mean
from passlens.engine.ir import Item, Module, Ref

#: A handle, an id, or text: a node's name, the name of its result, its post-dfs index, or `%id`. A name may be
#: spelled as passlens prints it: `%"stem/relu"` or `Relu stem/relu`.
NodeLike: TypeAlias = Ref | int | str


class NoSuchNode(PasslensError):
    """Raised for a name that no node has."""


def find_node(module: Module, node: NodeLike) -> Ref:
    if not isinstance(node, str):
        id = node.id if isinstance(node, Ref) else node
        if id not in module.nodes:
            raise NoSuchNode(f"there is no node %{id} at this step")
        return module[id]
    refs = list(module)
    named = _named(refs, node) or _named(refs, _bare(node))
    named = named or [ref for ref in refs if ref.node.name and str(ref) == node.strip()]
    if named:
        return named[0].operands[0] if isinstance(named[0].op, Item) else named[0]
    number = node.removeprefix("%")
    if number.isdecimal() and len(number) < 12:
        by_index = {index: id for id, index in PostDfs(module).index.items()}
        if (id := int(number) if number != node else by_index.get(int(number), 0)) in module.nodes:
            return module[id]
    names = [ref.node.name or ref.node.value_name for ref in refs if not ref.is_const]
    if containing := [name for name in names if name and node.lower() in name.lower()]:
        hint = f"did you mean {' or '.join(containing[:3])}?"
    else:
        hint = did_you_mean(node, names, "give a node's name, its result's name or its index")
    raise NoSuchNode(f"there is no node called {node[:80]}; {hint}")


def _named(refs: list[Ref], name: str) -> list[Ref]:
    if not name:
        return []
    return [ref for ref in refs if ref.node.name == name] or [ref for ref in refs if ref.node.value_name == name]


def _bare(text: str) -> str:
    """A name without the marks of IR text. `%7` is an id, and no name."""
    text = text.strip()
    return "" if text[1:].isdecimal() else text.removeprefix("%").strip("'\"")
