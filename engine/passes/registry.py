"""Finding passes and presets by name."""

from __future__ import annotations

import importlib
from functools import cache

from passlens.engine.errors import PassError
from passlens.engine.rewrite import Pass, Preset
from passlens.engine.rewrite.passes import PASSES, PRESETS


def all_passes() -> list[type[Pass]]:
    _import_all()
    return sorted(PASSES.values(), key=lambda kind: kind.name.lower())


def all_presets() -> list[type[Preset]]:
    _import_all()
    return sorted(PRESETS.values(), key=lambda kind: kind.name.lower())


def find_pass(name: str) -> type[Pass]:
    """The pass or preset of this name, in any letter case and with or without underscores, dashes and "Pass"."""
    if _key(name) == "default":  # the common case need not load every pass
        importlib.import_module(f"{__package__}.presets.default")
        return PRESETS["default"]
    spellings = {_key(each): kind for kind in [*all_passes(), *all_presets()] for each in (*kind.aliases, kind.name)}
    if found := spellings.get(_key(name)):
        return found
    import difflib

    nearest = dict.fromkeys(spellings[key].name for key in difflib.get_close_matches(_key(name), spellings))
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else "`passlens passes` lists them"
    raise PassError(f"there is no pass called {name[:80]}; {hint}")


def _key(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").removesuffix("pass")


@cache
def _import_all() -> None:
    import pkgutil

    package = importlib.import_module(str(__package__))
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(found.name)
