"""Finding passes and presets by name."""

from __future__ import annotations

import importlib
from collections.abc import Iterable

from passlens.engine.errors import PassError
from passlens.engine.rewrite import Pass, Preset
from passlens.engine.rewrite.passes import PASSES, plain_spelling


def all_passes() -> list[type[Pass]]:
    """The class of every listed pass."""
    return [kind for kind in _listed() if not issubclass(kind, Preset)]


def all_presets() -> list[type[Preset]]:
    """The class of every preset."""
    return [kind for kind in _listed() if issubclass(kind, Preset)]


def has_words(text: str, words: Iterable[str]) -> bool:
    """Whether a search for these words finds this name or summary. It takes "quantise" and "quantize" as one word."""
    plain = text.lower().replace("iz", "is")
    return all(word.lower().replace("iz", "is") in plain for word in words)


def _listed() -> list[type[Pass]]:
    PASSES.load_built_in()
    return sorted(set(PASSES.values()), key=lambda kind: kind.name.lower())


def find_pass(name: str) -> type[Pass]:
    """The pass or preset of this name, in any letter case and with or without underscores, dashes and "Pass"."""
    key = plain_spelling(name)
    if key == "default":  # the common case need not load every pass
        importlib.import_module(f"{__package__}.presets.default")
    else:
        PASSES.load_built_in()
    if found := PASSES.get(key):
        return found
    import difflib

    nearest = dict.fromkeys(PASSES[each].name for each in difflib.get_close_matches(key, PASSES))
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else "`passlens passes` lists them"
    raise PassError(f"there is no pass called {name[:80]}; {hint}")
