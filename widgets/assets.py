"""The files in `static`, joined into the one script and the one style sheet that a page is given."""

from __future__ import annotations

import re
from collections.abc import Mapping
from graphlib import TopologicalSorter
from pathlib import Path

from passlens.engine.view.theme import DARK, FIXED_FONTS, FONTS, LIGHT, Theme, css_list

STATIC = Path(__file__).resolve().parent / "static"
#: The theme whose colours the browser looks up, so that one page serves light and dark.
CSS_THEME = Theme("css", {role: f"var(--pl-{role})" for role in LIGHT.colours})
_IMPORT = re.compile(r'^import \{[^}]*\} from "(.+)";\n', re.MULTILINE)


def script(entry: str) -> str:
    """One script: a module, after those that it imports. They share a scope, so their top-level names must differ."""
    sources: dict[Path, str] = {}
    order = TopologicalSorter[Path]()
    files = [STATIC / entry]
    for file in files:
        source = file.read_text("utf-8")
        imported = [(file.parent / name).resolve() for name in _IMPORT.findall(source)]
        sources[file] = _IMPORT.sub("", source)
        order.add(file, *imported)
        files += [each for each in imported if each not in files]
    return "\n".join(sources[file] for file in order.static_order())


def style() -> str:
    fonts = {"font": f"{css_list(FONTS)}, sans-serif", "fixed-font": f"{css_list(FIXED_FONTS)}, monospace"}
    themes = [_variables(".passlens", {**LIGHT.colours, **fonts}), _variables(".passlens.pl-dark", DARK.colours)]
    return "\n".join([*themes, *(file.read_text("utf-8") for file in sorted(STATIC.glob("*.css")))])


def _variables(selector: str, values: Mapping[str, str]) -> str:
    return f"{selector} {{ {' '.join(f'--pl-{name}: {value};' for name, value in values.items())} }}"
