"""The text of a rule file whose pattern is some nodes of a graph, for a user to start from."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count

from passlens.engine.errors import PasslensError
from passlens.engine.ir import Module, Ref

_MAX_NODES = 40
_TEMPLATE = '''\
"""Your own rules. Try them with `passlens run MODEL --rules THIS_FILE.py`, which verifies the result."""

from passlens.engine.rewrite import EXACT, ROUNDING, Ref, Rewriter, const, op, optional, require, rule


# Use fidelity=ROUNDING if the rule regroups arithmetic.
@rule({pattern}, fidelity=EXACT)
def {name}(b: Rewriter, root: Ref{parameters}) -> Ref:
    """Say in one line what becomes what."""
    # Guards come first. [met|failed] gives the words that "why not?" shows for each outcome:
    #     require(root.rank == 2, "{{}} [is|is not] a matrix", root, found=root.type)
    # Then build the replacement, as in b.Relu(x); b.fold(...) turns an expression over constants into a constant.
    # The lines below build the same nodes again. Change them, or the rule will never stop firing.
{body}
'''


def rule_source(module: Module, ids: Iterable[int]) -> str:
    """A rule that matches the operator calls among `ids`, which must all lead to one of them, and rebuilds them."""
    chosen = {id for id in ids if module[id].op.computes}
    order = module.post_order(sorted(chosen), within=lambda node: node.op.computes)
    order = [id for id in order if id in chosen]
    roots = [id for id in order if not module.users[id] & chosen]
    if len(roots) != 1 or len(order) > _MAX_NODES:
        raise PasslensError(f"select up to {_MAX_NODES} connected operator nodes that all lead to one of them")
    patterns: dict[int, str] = {}
    names: dict[int, str] = {}
    parameters: list[str] = []
    lines: list[str] = []
    serials = {"x": count(1), "c": count(1)}
    for ref in map(module.__getitem__, order):
        for source in ref.operands:
            if source.id not in names:
                letter = "c" if source.is_const else "x"
                name = names[source.id] = f"{letter}{next(serials[letter])}"
                patterns[source.id] = f'const("{name}")' if source.is_const else f'"{name}"'
                parameters.append(name)
        name = names[ref.id] = "root" if ref.id in roots else f"{ref.op.name.lower()}{len(lines) + 1}"
        patterns[ref.id] = _pattern(ref, name, patterns, shared=not module.users[ref.id] <= chosen)
        if name != "root":
            parameters.append(name)
        operands = ", ".join(_built(names, source, chosen) for source in ref.inputs)
        lines.append(f"    {'return' if name == 'root' else f'new_{name} ='} b.like({name}, {operands})")
        # A second mention of a node is its name, so that the text does not double at every diamond.
        for source in ref.operands:
            if source.id in chosen:
                patterns[source.id] = f'"{names[source.id]}"'
    labels = "_".join(dict.fromkeys(module[id].op.name.lower() for id in order[-3:]))
    return _TEMPLATE.format(
        pattern=patterns[roots[0]],
        name=f"rewrite_{labels}",
        parameters="".join(f", {name}: Ref" for name in parameters),
        body="\n".join(lines),
    )


def _pattern(ref: Ref, name: str, patterns: dict[int, str], shared: bool) -> str:
    operands = [patterns[source.id] if source else 'optional("_")' for source in ref.inputs]
    attributes = [f"{key}={value!r}" if _is_plain(value) else f"{key}=..." for key, value in ref.op.attrs.items()]
    suffix = "" if name == "root" else f'.named("{name}")' + (".shared()" if shared else "")
    return f"op.{ref.op.name}({', '.join(operands + attributes)}){suffix}"


def _built(names: dict[int, str], source: Ref | None, chosen: set[int]) -> str:
    return "None" if source is None else ("new_" if source.id in chosen else "") + names[source.id]


def _is_plain(value: object) -> bool:
    """Whether its repr is a Python literal. Text from a model is only ever written so."""
    if isinstance(value, tuple):
        return type(value) is tuple and all(map(_is_plain, value))
    return type(value) in (int, bool, str) or (type(value) is float and value - value == 0)
