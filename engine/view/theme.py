"""Colours. Scenes name a role, and a theme gives it a value, so one scene serves both themes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

FONTS = ("Inter", "Segoe UI", "Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans")
FIXED_FONTS = ("SF Mono", "Menlo", "Consolas", "DejaVu Sans Mono", "Liberation Mono")
#: The sign and the dash pattern that go with each diff colour, so that colour is never the only cue.
MARKS: Mapping[str, tuple[str, tuple[float, ...]]] = {
    "added": ("+", ()),
    "removed": ("−", (7, 4)),
    "changed": ("~", (3, 3)),
}

_ROLES = {
    "canvas": ("#F6F7F9", "#14171B"),
    "card": ("#FFFFFF", "#1F2329"),
    "panel": ("#FFFFFF", "#1A1E23"),
    "band": ("#EDEFF3", "#1A1E24"),
    "rule": ("#D9DDE3", "#313740"),
    "text": ("#16191D", "#F2F4F7"),
    "muted": ("#565E69", "#A6AEBA"),
    "edge": ("#6B7480", "#8A94A1"),
    "accent": ("#0B5CD0", "#6FAEFF"),
    "tint": ("#DFEAFC", "#22344F"),
    "linear": ("#91A0FF", "#3C4BBA"),
    "elementwise": ("#E0AD59", "#784802"),
    "reduction": ("#84DFB7", "#247B6C"),
    "movement": ("#B7A5BC", "#5C456C"),
    "conversion": ("#FFF988", "#72713C"),
    "activation": ("#D7736D", "#631812"),
    "other": ("#DEF4FA", "#333438"),
    "added": ("#086AE8", "#4897FB"),
    "removed": ("#D42F00", "#ED783A"),
    "changed": ("#49185C", "#F0D9FF"),
    "good": ("#17753F", "#5BD08B"),
    "warning": ("#8F5A00", "#F0B849"),
    "bad": ("#C42600", "#FF8A66"),
    "alarm": ("#FDEBE5", "#40221A"),
    "added-word": ("#B3D0FA", "#2F548A"),
    "removed-word": ("#F9C3B1", "#7A3A26"),
    "caution": ("#FCF0D2", "#3D3015"),
    "hit": ("#B87400", "#FFD24D"),
    "peak": ("#C2187A", "#FF7AC2"),
}
_CIVIDIS = ("#00224E", "#1A386F", "#434E6C", "#61656F", "#7D7C78", "#9B9476", "#BCAE6C", "#DEC958", "#FEE838")
HEAT_LEVELS = len(_CIVIDIS)


class Theme(NamedTuple):
    """A named set of colours. Calling it gives the colour of a role."""

    name: str
    colours: Mapping[str, str]

    def __call__(self, role: str) -> str:
        return self.colours[role]


def _theme(name: str, column: int) -> Theme:
    heats = {f"heat{level}": colour for level, colour in enumerate(_CIVIDIS)}
    return Theme(name, {role: pair[column] for role, pair in _ROLES.items()} | heats)


LIGHT, DARK = _theme("light", 0), _theme("dark", 1)
THEMES = {theme.name: theme for theme in (LIGHT, DARK)}


def heat(share: float) -> str:
    """The role for a share between 0 and 1, on the cividis scale."""
    return f"heat{round(share * (HEAT_LEVELS - 1))}"


def css_list(fonts: tuple[str, ...]) -> str:
    return ", ".join(f'"{font}"' for font in fonts)
