"""Writes passes.md and operators.md from the registries: `python docs/make_reference.py`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from passlens.engine.ir import OPERATORS, Operator
from passlens.engine.ir.attributes import REQUIRED
from passlens.engine.ir.traits import Traits
from passlens.engine.passes import all_passes, all_presets
from passlens.engine.rewrite import Pass

PASSES_INTRO = """\
# Passes

Made from the registry by `docs/make_reference.py`. Names work in any letter case, with or without underscores.
`passlens example:NAME` opens a pass on its own example.

| Fidelity | Promise |
|---|---|
| exact | The same bits, but for the sign of a zero and the payload of a NaN. |
| rounding | The same function of real numbers. |
| lossy | Changes values or the signature on purpose. It runs only when named. |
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


def pages() -> dict[str, str]:
    return {"passes.md": "\n".join(passes_page()), "operators.md": "\n".join(operators_page())}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
