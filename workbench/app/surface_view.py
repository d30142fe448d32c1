"""The widget of a surface: the graph, the minimap or a chart."""

from __future__ import annotations

from html import escape

from PySide6.QtCore import QEvent, QPointF, Qt, QTimer, QVariantAnimation
from PySide6.QtGui import QHelpEvent, QMouseEvent, QNativeGestureEvent, QPainter, QPaintEvent, QPixmap, QWheelEvent
from PySide6.QtWidgets import QApplication, QToolTip, QWidget

from passlens.engine.view.events import Change
from passlens.engine.view.panels.surface import Surface
from passlens.engine.view.scene import Scene
from passlens.workbench.app.link import Link
from passlens.workbench.app.painting import paint_scene

_EXTEND = Qt.KeyboardModifier.ShiftModifier | Qt.KeyboardModifier.ControlModifier
_FADE = 150  # milliseconds
_ZOOM_PER_NOTCH = 1.2
_NOTCH = 120


def plain_tip(text: str) -> str:
    """A tooltip that stays plain text. Qt would take any that looks like HTML for HTML."""
    return f'<div style="white-space:pre">{escape(text)}</div>' if text else ""


class SurfaceView(QWidget):
    """Paints a surface's scene, and forwards the mouse to the surface."""

    def __init__(self, link: Link, surface: Surface, name: str, fades: bool = False) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setMouseTracking(True)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.surface = surface
        self._session = link.session
        self.scene = Scene(0, 0)
        self.is_stale = True
        self._pressed: QPointF | None = None
        self._dragging = False
        self._fade = QVariantAnimation(self, startValue=0.6, endValue=0.0, duration=_FADE)
        self._fade.valueChanged.connect(self._repaint)
        self._frame = self._faded = QPixmap()
        if fades:
            link.watch(Change.MOMENT, self._start_fade)
        link.watch(surface.redrawn_on | Change.VIEW, self._redraw)

    def paintEvent(self, event: QPaintEvent) -> None:
        ratio = self.devicePixelRatio()
        if self.is_stale or self._frame.size() != self.size() * ratio:
            self.surface.resize(self.width(), self.height())
            self.scene = self.surface.scene()
            self.is_stale = False
            self._frame = QPixmap(self.size() * ratio)
            self._frame.setDevicePixelRatio(ratio)
            with QPainter(self._frame) as painter:
                paint_scene(
                    painter, self.scene._replace(width=self.width(), height=self.height()), self._session.display.theme
                )
            if self.scene.pending:
                QTimer.singleShot(0, self, self._redraw)
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._frame)
            if self.is_fading:
                painter.setOpacity(self._fade.currentValue())
                painter.drawPixmap(0, 0, self._faded)

    @property
    def is_fading(self) -> bool:
        return self._fade.state() == QVariantAnimation.State.Running

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._fade.stop()
        self._pressed = event.position()
        self._dragging = False

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        at = event.position()
        if self._pressed is None or not event.buttons():
            region = self.surface.hover(at.x(), at.y())
            self.setCursor(
                Qt.CursorShape.PointingHandCursor if region and region.command else Qt.CursorShape.ArrowCursor
            )
        elif self._dragging or (at - self._pressed).manhattanLength() > 4:
            moved = at - self._pressed
            self._pressed = at
            self._dragging = True
            self.setCursor(Qt.CursorShape.ClosedHandCursor)
            self.surface.drag(at.x(), at.y(), moved.x(), moved.y())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._pressed is not None and not self._dragging and event.button() == Qt.MouseButton.LeftButton:
            self.surface.click(event.position().x(), event.position().y(), bool(event.modifiers() & _EXTEND))
        self._pressed = None
        self.unsetCursor()

    def leaveEvent(self, event: QEvent) -> None:
        self._session.selection.hover(None)

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._fade.stop()
        at = event.position()
        turned = event.angleDelta()
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.surface.zoom(at.x(), at.y(), _ZOOM_PER_NOTCH ** (turned.y() / _NOTCH))
        else:
            moved = turned if event.pixelDelta().isNull() else event.pixelDelta()
            moved = moved.transposed() if event.modifiers() & Qt.KeyboardModifier.ShiftModifier and moved.y() else moved
            self.surface.wheel(at.x(), at.y(), moved.x(), moved.y())

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            region = self.surface.region_at(event.x(), event.y())
            QToolTip.showText(event.globalPos(), plain_tip(region.tip if region else ""), self)
            return True
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture:
            self.surface.zoom(event.position().x(), event.position().y(), 1 + event.value())
            return True
        return super().event(event)

    def _redraw(self) -> None:
        self.is_stale = True
        self.update()

    def _repaint(self) -> None:
        self.update()

    def _start_fade(self) -> None:
        """Fade out the last frame, unless steps follow each other quickly or the desktop has effects off."""
        was_fading = self.is_fading
        self._faded = self._frame
        self._fade.stop()
        if self.scene.layers and not was_fading and QApplication.isEffectEnabled(Qt.UIEffect.UI_General):
            self._fade.start()
