"""The page of keys and marks."""

from __future__ import annotations

from collections.abc import Container, Iterable

from passlens.engine.view.pages.page import Page, Section, Tinted, line
from passlens.engine.view.steps.query import HELP
from passlens.engine.view.theme import MARKS

_GESTURES = {"drag, wheel": "pan", "Ctrl+wheel": "zoom", "Shift+click": "select several, or diff two steps"}
_DOTS = {"peak": ("▲", "the memory peak"), "hit": ("■", "a search hit"), "bad": ("●", "a breakpoint")}
_NUMBERS = {"41": "the post-dfs index", "was 41": "the index before this step", "41 › 57": "and its post-dominator"}


def help_page(keys: Iterable[tuple[str, str]], without: Container[str] = ()) -> Page:
    """The help page. `keys` pairs a front end's keys with what they do, and `without` names sections to omit."""
    marks = [line(Tinted(sign, mark, True), mark) for mark, (sign, _) in MARKS.items()]
    sections = [
        Section("Keys", [line(Tinted(key, "text", True), meaning) for key, meaning in keys if key]),
        Section("Marks", [*marks, *(line(Tinted(sign, role), meaning) for role, (sign, meaning) in _DOTS.items())]),
        Section("Numbers", [line(*pair) for pair in _NUMBERS.items()]),
        Section("Pointer", [line(*pair) for pair in _GESTURES.items()]),
        Section("Search", [line("", HELP)]),
    ]
    return Page(sections=[section for section in sections if section.title not in without])
