"""Scenes, modules and diffs as SVG. Every string of a model is escaped, so it stays text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from html import escape

from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.ir import Module
from passlens.engine.view import wording
from passlens.engine.view.drawing.painting.scenes import full_scene
from passlens.engine.view.drawing.picture import diff_picture, whole_picture
from passlens.engine.view.scene import Path, Rect, Scene, Shape, Text
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.theme import FONTS, LIGHT, Theme

#: Browsers cap the size of a font, and the labels of a long graph seen from afar are thousands of units high.
_LARGEST_FONT = 100


def to_svg(
    subject: Module | Diff, theme: Theme = LIGHT, dims: Mapping[str, int] | None = None, max_boxes: int | None = None
) -> str:
    """A module whole, or a diff side by side. Beyond `max_boxes`, it is an overview, which needs no layout."""
    snapshots = [Snapshot(module, 0, dims) for module in _modules(subject)]
    for snapshot in snapshots:
        snapshot.measured()
    if isinstance(subject, Diff):
        picture = diff_picture(snapshots[0], snapshots[1], subject)
    else:
        picture = whole_picture(snapshots[0])
    return scene_to_svg(full_scene(picture, max_boxes=max_boxes), theme)


def scene_to_svg(scene: Scene, theme: Theme = LIGHT) -> str:
    size = f'width="{scene.width:.0f}" height="{scene.height:.0f}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {scene.width:.0f} {scene.height:.0f}"'
        f' font-family="{", ".join(FONTS)}, sans-serif" stroke-linejoin="round">',
        f'<rect {size} fill="{theme(scene.background)}"/>',
    ]
    for clip, shapes, _, (dx, dy), zoom in scene.layers:
        lines.append(f'<svg x="{clip.x:.0f}" y="{clip.y:.0f}" width="{clip.width:.0f}" height="{clip.height:.0f}">')
        lines.append(f'<g transform="translate({dx - clip.x:.1f} {dy - clip.y:.1f}) scale({zoom:.6g})">')
        lines += [_element(shape, theme) for shape in shapes]
        lines.append("</g></svg>")
    return "\n".join([*lines, "</svg>"])


def _modules(subject: Module | Diff) -> list[Module]:
    return [subject.before, subject.after] if isinstance(subject, Diff) else [subject]


def _element(shape: Shape, theme: Theme) -> str:
    if isinstance(shape, Text) and shape.size > _LARGEST_FONT:
        scale = shape.size / 12
        small = _element(shape._replace(x=0, y=0, width=shape.width / scale, size=12), theme)
        return f'<g transform="translate({shape.x:.1f} {shape.y:.1f}) scale({scale:.6g})">{small}</g>'
    if isinstance(shape, Text):
        weight = ' font-weight="600"' if shape.bold else ""
        style = f'font-size="{shape.size:.1f}" fill="{theme(shape.fill)}"{weight}'
        anchor = f' text-anchor="{shape.anchor}"' if shape.anchor != "start" else ""
        if wording.text_width(shape.text, shape.size) > shape.width:
            style += f' textLength="{shape.width:.1f}" lengthAdjust="spacingAndGlyphs"'
        text = escape(wording.printable(shape.text)).replace("  ", " \N{NO-BREAK SPACE}")
        return f'<text x="{shape.x:.1f}" y="{shape.y + shape.size * 0.35:.1f}" {style}{anchor}>{text}</text>'
    paint = " ".join(_paint(shape, theme))
    if isinstance(shape, Rect):
        x, y, width, height = shape.box
        return (
            f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{shape.radius:g}" {paint}/>'
        )
    start, *rest = (f"{x:.1f},{y:.1f}" for x, y in shape.points)
    return f'<path d="M{start} {"C" if shape.curved else "L"}{" ".join(rest)}" {paint}/>'


def _paint(shape: Rect | Path, theme: Theme) -> Iterator[str]:
    yield f'fill="{theme(shape.fill) if shape.fill else "none"}"'
    if shape.stroke:
        yield f'stroke="{theme(shape.stroke)}" stroke-width="{shape.line:.3g}"'
    if shape.dash:
        yield f'stroke-dasharray="{" ".join(f"{length:.3g}" for length in shape.dash)}"'
    if shape.opacity != 1:
        yield f'opacity="{shape.opacity:g}"'
