"""Writes api.md, passes.md and operators.md from the code: `python docs/make_reference.py`."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import groupby, takewhile
from pathlib import Path

from passlens.engine.ir import OPERATORS, Operator
from passlens.engine.ir.attributes import REQUIRED
from passlens.engine.ir.traits import Traits
from passlens.engine.passes import all_passes, all_presets
from passlens.engine.rewrite import Pass

#: The public modules, with the pages that explain them.
HOMES = {
    "passlens.engine": "[Python](python.md) is the guide.",
    "passlens.engine.rewrite": "[Writing a rule](rules.md) is the guide.",
    "passlens.engine.ir": "See [IR text](ir.md) and [adding an operator](extending.md#an-operator).",
    "passlens.engine.ops": "It has a class for each of the [operators](operators.md), and their base classes.",
    "passlens.engine.extend": "See [Extending](extending.md#a-format).",
    "passlens.engine.panels": "See [Extending](extending.md#a-panel).",
    "passlens.engine.compilers": "See [Relay](relay.md), [Hooks](hooks.md), [Layouts](layouts.md) and [luci](luci.md).",
    "passlens.widgets": "[Notebook](notebook.md) is the guide.",
}
API_INTRO = """\
# API reference

Made from the code by `docs/make_reference.py`. Most programs need only `passlens.engine`, and rules need
`passlens.engine.rewrite`.

The names on this page are public, and so are the members that the guides describe. If a release changes one, the
[changelog](../CHANGELOG.md) has the upgrade step. Every other module is private. `help(name)` gives the full text.
"""
PASSES_INTRO = """\
# Passes

Made from the registry by `docs/make_reference.py`. Names work in any letter case, with or without underscores.
`passlens example:NAME` opens a pass on its own example.

| Fidelity | Promise |
|---|---|
| exact | The same bits, but for the sign of a zero and the payload of a NaN. |
| rounding | The same function of real numbers. |
| lossy | Changes values or the signature on purpose. It runs only when named. |
| edit | Changes the signature or the meaning as its parameters say. See [Editing](tasks/editing.md). |
"""
OPERATORS_INTRO = """\
# Operators

Made from the registry by `docs/make_reference.py`. These have a type rule and a kernel of our own. Every other
standard ONNX operator uses onnx's inference and reference kernel. An extension is exported as standard ONNX.
"""
TRAITS_INTRO = """\
## Traits

An operator [declares](extending.md#an-operator) the traits that hold of it, and passes and analyses read them. A trait
is a promise: a false one makes rewrites wrong. `scaling` is one of `Scaling.POSITIVE`, `FIRST`, `EITHER` and `ALL`.
"""


def table(header: list[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    yield f"| {' | '.join(header)} |"
    yield "|---" * len(header) + "|"
    for row in rows:
        yield "| " + " | ".join(str(cell).replace("|", r"\|") for cell in row) + " |"
    yield ""


def parameters(kind: type[Pass]) -> str:
    return ", ".join(
        f"`{name}`" if value is REQUIRED else f"`{name}={value!r}`" for name, value in kind.defaults.items()
    )


def folder(kind: type[Pass]) -> str:
    return kind.__module__.split(".")[3]


def passes_page() -> Iterator[str]:
    yield PASSES_INTRO
    yield "## Presets\n"
    yield from table(["Preset", "Does"], [(f"`{kind.name}`", kind.summary) for kind in all_presets()])
    for name, kinds in groupby(sorted(all_passes(), key=folder), folder):
        yield f"## {name.capitalize()}\n"
        rows = [
            (f"`{k.name}`" + "".join(f"<br>`{a}`" for a in k.aliases), k.fidelity.value, k.summary, parameters(k))
            for k in kinds
        ]
        yield from table(["Pass", "Fidelity", "Does", "Parameters"], rows)


def operators_page() -> Iterator[str]:
    kinds = sorted((kind for kind in OPERATORS.values() if kind.computes), key=lambda kind: kind.name)
    yield OPERATORS_INTRO
    yield "## ONNX\n"
    standard = sorted((kind for kind in kinds if kind.since), key=lambda kind: kind.family.value)
    families = groupby(standard, lambda kind: kind.family.value)
    yield from table(["Family", "Operators"], [(name, ", ".join(k.name for k in each)) for name, each in families])
    yield "## Extensions\n"
    rows = [
        (
            kind.name,
            (kind.__doc__ or "").strip().partition("\n")[0],
            ", ".join(a for a in kind.defaults if a not in Operator.defaults),
        )
        for kind in kinds
        if not kind.since
    ]
    yield from table(["Operator", "Is", "Attributes"], rows)
    yield TRAITS_INTRO
    yield from table(["Trait", "Means", "Set by"], trait_rows(kinds))


def trait_rows(kinds: list[type[Operator]]) -> Iterator[tuple[str, str, str]]:
    for meaning, name in re.findall(r"#: (.*)\n +(\w+):", inspect.getsource(Traits)):
        names = [kind.name for kind in kinds if getattr(kind, name) != getattr(Traits, name)]
        yield f"`{name}`", meaning, ", ".join(names) if len(names) <= 20 else f"{len(names)} operators"


def api_page() -> Iterator[str]:
    yield API_INTRO
    yield from table(
        ["Import from", "For"],
        [(f"[`{home}`](#{home.replace('.', '')})", summary(import_module(home).__doc__)) for home in HOMES],
    )
    for home, guide in HOMES.items():
        yield f"## {home}\n\n{guide}\n"
        if names := getattr(import_module(home), "__all__", ()):
            yield from table(["Name", "Is"], [api_row(home, name) for name in sorted(names, key=str.lower)])


def api_row(home: str, name: str) -> tuple[str, str]:
    value = getattr(import_module(home), name)
    if inspect.isfunction(value):
        plain = [each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()]
        parameters = re.sub(r"=<.*?>", "=...", str(inspect.Signature(plain)))
        return f"`{name}{parameters}`", summary(value.__doc__)
    if inspect.isclass(value) and value.__module__.startswith("passlens."):
        return f"`{name}`", summary(value.__doc__)
    return f"`{name}`", comment_on(home, name)


def summary(docstring: str | None) -> str:
    return " ".join(inspect.cleandoc(docstring or "").partition("\n\n")[0].split())


def comment_on(module: str, name: str) -> str:
    """The `#:` comment above the definition of a constant or a type alias, or else the definition itself."""
    source = inspect.getsource(import_module(module))
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and node.module and name in (alias.name for alias in node.names):
            return comment_on(node.module, name)
        if isinstance(node, ast.Assign | ast.AnnAssign) and name in re.findall(r"\w+", ast.unparse(node).split("=")[0]):
            above = takewhile(lambda line: line.startswith("#:"), reversed(source.splitlines()[: node.lineno - 1]))
            return " ".join(reversed([line[3:] for line in above])) or f"`{ast.unparse(node)}`"
    raise LookupError(f"{module} does not define {name}")


def pages() -> dict[str, str]:
    made = {"api.md": api_page(), "passes.md": passes_page(), "operators.md": operators_page()}
    return {name: "\n".join(lines) for name, lines in made.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
