"""What a widget leaves in its notebook, to be seen where there is no kernel."""

from __future__ import annotations

from passlens.engine.view.drawing.painting.scenes import full_scene
from passlens.engine.view.scene import Box, Layer, Scene
from passlens.engine.view.session import Session
from passlens.engine.view.writers.representations import MOST_BOXES, heading, image, represent
from passlens.engine.view.writers.svg import scene_to_svg
from passlens.widgets import parts

_CHART = Box(0, 0, 860, 130)


def graph(session: Session) -> str:
    assert session.moment
    session.moment.measure()
    scene = full_scene(session.canvas.builder()(), session.display.mode == "overlay", 0.8, MOST_BOXES)
    return heading(session.moment.caption) + image(scene_to_svg(scene), session.moment.caption)


def charts(session: Session) -> str:
    assert session.moment
    session.moment.measure()
    drawn = session.charts.plots(_CHART)
    scene = Scene(_CHART.width, _CHART.height, [Layer(_CHART, plot.shapes) for plot in drawn], "panel")
    return image(scene_to_svg(scene), "Charts")


def passes(session: Session) -> str:
    return represent(session.run)


def inspector(session: Session) -> str:
    return parts.html(session.inspector.page)
