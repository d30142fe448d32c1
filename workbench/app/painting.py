"""Painting a scene with Qt."""

from __future__ import annotations

from functools import cache, lru_cache

from PySide6.QtCore import QBuffer, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPainterPath, QPen, QPixmap

from passlens.engine.view.scene import Path, Rect, Scene, Text
from passlens.engine.view.theme import FONTS, Theme

_ANCHORS = {"start": 0, "middle": 0.5, "end": 1}
#: Text is set at this size and scaled, so that its width does not jump while zooming.
_SET_AT = 12
_JAGGED = 16  # points


@cache
def colour(name: str) -> QColor:
    return QColor(name)


@cache
def font(size: int = 13, bold: bool = False) -> QFont:
    made = QFont()
    made.setFamilies(FONTS)
    made.setPixelSize(size)
    made.setWeight(QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
    return made


def paint_scene(painter: QPainter, scene: Scene, theme: Theme) -> None:
    colours = {role: colour(name) for role, name in theme.colours.items()}
    painter.fillRect(QRectF(0, 0, scene.width, scene.height), colours[scene.background])
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    for clip, shapes, _, offset, zoom in scene.layers:
        painter.save()
        painter.setClipRect(QRectF(*clip).toAlignedRect())
        painter.translate(*offset)
        painter.scale(zoom, zoom)
        for shape in shapes:
            if isinstance(shape, Text):
                _text(painter, shape, colours[shape.fill])
                continue
            painter.setOpacity(shape.opacity)
            painter.setBrush(colours[shape.fill] if shape.fill else Qt.BrushStyle.NoBrush)
            painter.setPen(_pen(theme(shape.stroke), shape.line, shape.dash) if shape.stroke else Qt.PenStyle.NoPen)
            if isinstance(shape, Rect):
                painter.drawRoundedRect(QRectF(*shape.box), shape.radius, shape.radius)
            else:
                # A chart's outline is all right angles, which smoothing makes slow and no prettier.
                painter.setRenderHint(QPainter.RenderHint.Antialiasing, shape.curved or len(shape.points) < _JAGGED)
                painter.drawPath(_path(shape))
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.restore()


def as_png(pixmap: QPixmap) -> bytes:
    encoded = QBuffer()
    pixmap.save(encoded, "PNG", 80)
    return bytes(encoded.data().data())


@lru_cache(maxsize=512)
def _pen(name: str, width: float, dash: tuple[float, ...]) -> QPen:
    pen = QPen(colour(name), width, Qt.PenStyle.SolidLine, Qt.PenCapStyle.FlatCap, Qt.PenJoinStyle.RoundJoin)
    if dash:
        pen.setDashPattern([length / width for length in dash])
    return pen


def _path(shape: Path) -> QPainterPath:
    points = shape.points
    path = QPainterPath(QPointF(*points[0]))
    if shape.curved:
        for first in range(1, len(points) - 2, 3):
            path.cubicTo(*points[first], *points[first + 1], *points[first + 2])
    else:
        for point in points[1:]:
            path.lineTo(*point)
    return path


@cache
def _scalable(bold: bool) -> tuple[QFont, QFontMetricsF]:
    made = QFont(font(_SET_AT, bold))
    made.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
    return made, QFontMetricsF(made)


@lru_cache(maxsize=8192)
def _advance(text: str, bold: bool) -> float:
    return _scalable(bold)[1].horizontalAdvance(text) or 1


def _text(painter: QPainter, text: Text, fill: QColor) -> None:
    advance = _advance(text.text, text.bold)
    scale = text.size / _SET_AT
    squeezed = min(scale, max(text.width, 1) / advance)
    before = painter.transform()
    painter.setOpacity(1)
    painter.setPen(fill)
    painter.setFont(_scalable(text.bold)[0])
    painter.translate(text.x - advance * squeezed * _ANCHORS[text.anchor], text.y + text.size * 0.35)
    painter.scale(squeezed, scale)
    painter.drawText(0, 0, text.text)
    painter.setTransform(before)
