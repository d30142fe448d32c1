"""The gallery of passes, from which a pipeline is put together."""

from __future__ import annotations

from textwrap import dedent
from typing import NamedTuple

from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.errors import PassError
from passlens.engine.ir.attributes import REQUIRED
from passlens.engine.ir.type_hints import attribute_types, describe
from passlens.engine.passes import all_passes, all_presets, parse_pipeline
from passlens.engine.passes.registry import has_words
from passlens.engine.rewrite import LOSSY, Group, Pass, Pipeline, Preset
from passlens.engine.view import wording
from passlens.engine.view.pages.other_optimisers import installed_optimisers
from passlens.engine.view.pages.page import BREAK, Page, Section, Tinted, line

_PACKAGE = "passlens.engine.passes."
#: By the folder that holds the passes, in the order of the gallery.
_HEADINGS = {
    "presets": "Presets",
    "simplify": "Simplifying",
    "fusion": "Fusing operators",
    "attention": "Fusing operators",
    "runtime_operators": "Fusing for ONNX Runtime",
    "algebra": "Algebra",
    "expansion": "Expanding operators",
    "layout": "Layouts",
    "quantisation": "Quantisation",
    "lossy": "Lowering the precision",
    "conversion": "Converting to TFLite",
    "storage": "Storing weights",
    "grouping": "Kernels and partitions",
    "devices": "Devices",
    "memory": "Memory",
    "editing": "Editing the model",
    "functional": "Functions and control flow",
}
_OTHERS = "Others"
_TOOLS = "Other optimisers"


class Exhibit(NamedTuple):
    """One pass or preset in the gallery."""

    name: str
    summary: str
    #: preset, lossy, or empty.
    label: str
    #: What to put in a pipeline. It names the parameters that have no default.
    spelling: str
    example: str
    page: Page
    #: What it stands under, in a list that no query has ranked.
    heading: str


def gallery(query: str = "") -> list[Exhibit]:
    """The presets and passes that have every word of `query`; those with it in their names first, or by heading."""
    words = query.lower().split()
    kinds = [kind for kind in (*all_presets(), *all_passes()) if has_words(f"{kind.name} {kind.summary}", words)]
    tools = [
        Exhibit(name, summary, "", name, "", Page(name, summary), _TOOLS)
        for name, summary in installed_optimisers()
        if has_words(f"{name} {summary}", words)
    ]
    found = [*map(_exhibit, kinds), *tools]
    found.sort(key=lambda each: [*_HEADINGS.values(), _OTHERS, _TOOLS].index(each.heading) if not words else 0)
    found.sort(key=lambda each: not has_words(each.name, words))
    found.sort(key=lambda each: not has_words(each.name[: len("".join(words))], ["".join(words)]))
    return found


def members_of(spelling: str) -> list[str]:
    """The passes of a preset, each of which can then be moved or left out; any other pass as it is."""
    try:
        passes = parse_pipeline(spelling).passes
    except PassError:
        return [spelling]
    return [str(leaf) for each in passes for leaf in (each.leaves() if isinstance(each, Group) else [each])]


def kept_note(recipe: Recipe) -> str:
    """What stays in a recipe when it is given other stages."""
    inserted = [f"{Pipeline(passes)} after {after}" for after, passes in recipe.insertions]
    kept = [*inserted, *([wording.count(len(recipe.skips), "skip")] if recipe.skips else [])]
    return f"Kept from this run: {'; '.join(kept)}." if kept else ""


def _heading(kind: type[Pass]) -> str:
    folder = "presets" if issubclass(kind, Preset) else kind.__module__.removeprefix(_PACKAGE).partition(".")[0]
    return _HEADINGS.get(folder, _OTHERS)


def _exhibit(kind: type[Pass]) -> Exhibit:
    is_preset = issubclass(kind, Preset)
    label = "preset" if is_preset else ("lossy" if kind.fidelity is LOSSY else "")
    parameters = [
        line(
            name,
            describe(hint),
            BREAK,
            Tinted("required" if kind.defaults[name] is REQUIRED else f"default {kind.defaults[name]!r}"),
        )
        for name, hint in attribute_types(kind).items()
    ]
    rules = [
        line("", rule.name, BREAK, Tinted(rule.summary))
        for rule in {r.name: r for r in getattr(kind, "rules", ())}.values()
    ]
    fidelity = [line("fidelity", Tinted(kind.fidelity.value, "warning" if label else "text"))] if not is_preset else []
    members = [line("", name) for name in dict.fromkeys(members_of(kind.name))] if is_preset else []
    sections = [
        Section("", fidelity),
        Section("Parameters", parameters),
        Section("Rules", rules),
        Section("Passes", members),
    ]
    required = ", ".join(f"{name}=" for name, default in kind.defaults.items() if default is REQUIRED)
    spelling = f"{kind.name}({required})" if required else kind.name
    return Exhibit(
        kind.name,
        kind.summary,
        label,
        spelling,
        dedent(kind.example).strip(),
        Page(kind.name, kind.summary, sections),
        _heading(kind),
    )
