"""Adding a page to the inspector, or a chart."""

from passlens.engine.view.events import Change
from passlens.engine.view.pages.page import Page, Section, line, node_link, step_link
from passlens.engine.view.plots.plot import Plot
from passlens.engine.view.scene import Box, Path, Rect, Text
from passlens.engine.view.steps.picks import AFTER, BEFORE
from passlens.engine.view.tabs import CHARTS, PAGES, Focus

__all__ = [
    "AFTER", "BEFORE", "CHARTS", "PAGES", "Box", "Change", "Focus", "Page", "Path", "Plot", "Rect", "Section", "Text",
    "line", "node_link", "step_link",
]  # fmt: skip
