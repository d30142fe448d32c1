"""The pixels of a tensor's histogram, heat map and picture. Their colours suit both themes."""

from __future__ import annotations

import numpy as np

from passlens.engine.debug.values.elements import BLOCK_ELEMENTS
from passlens.engine.ir import Array
from passlens.engine.view.steps.planes import Plane
from passlens.engine.view.steps.readings import Facet
from passlens.engine.view.theme import DARK, LIGHT, heat

WIDTH = 224
_HIGHEST = 168
_THINNEST = 20
_HISTOGRAM_HEIGHT = 40
_SMALLEST_PICTURE = 8
#: A wide plane of few rows gives each this many pixels.
_ROW = 10
_OUTLIERS = 0.005


def _rgba(colour: str) -> list[int]:
    return [*bytes.fromhex(colour[1:]), 255]


_BAR, _ALARM = _rgba(DARK("added")), _rgba(LIGHT("removed"))
_GRID = _rgba(DARK("edge"))
_SCALE = np.array([_rgba(LIGHT(heat(share))) for share in np.linspace(0, 1, 9).tolist()])


def histogram_pixels(counts: Array) -> Array:
    """The histogram's image. A bin that holds anything is at least three pixels high, so that an outlier shows."""
    heights = np.where(counts > 0, np.maximum(counts / counts.max() * _HISTOGRAM_HEIGHT, 3), 1)
    bins = _stretched(len(counts), WIDTH)
    columns = np.where(np.diff(bins, append=bins[-1]), 1, heights[bins])  # with a gap after each bar
    is_inked = np.arange(_HISTOGRAM_HEIGHT, 0, -1)[:, None] <= columns
    return (is_inked[..., None] * np.array(_BAR)).astype(np.uint8)


def histogram_on_grid(counts: Array, least: float, greatest: float, low: float, high: float, levels: int) -> Array:
    """The histogram over a band that reaches from `low` to `high`. What lies beyond that is clipped, and is red."""
    left, right = min(least, low), max(greatest, high)
    at = left + (np.arange(WIDTH) + 0.5) * (right - left) / WIDTH
    first, last = (int((end - left) / (right - left) * (WIDTH - 1)) for end in (least, greatest))
    shown = np.zeros(WIDTH)
    if last - first >= len(counts):
        shown[first : last + 1] = counts[_stretched(len(counts), last + 1 - first)]
    else:
        np.add.at(shown, np.linspace(first, last, len(counts)).round().astype(int), counts)
    heights = np.where(shown > 0, np.maximum(shown / shown.max() * _HISTOGRAM_HEIGHT, 3), 0)
    is_on_grid = (at >= low) & (at <= high)
    is_on_grid[min(int((low - left) / (right - left) * WIDTH), WIDTH - 1)] = True
    colours = np.where(is_on_grid[:, None], _BAR, _ALARM)
    bars = (np.arange(_HISTOGRAM_HEIGHT, 0, -1)[:, None] <= heights)[..., None] * colours
    # The band has a tick at each level, or at each sixteenth if they would blur.
    spaces = levels - 1 if is_on_grid.sum() > 4 * levels else 16
    is_tick = np.diff(np.floor((at - low) / (high - low) * spaces), prepend=-1) > 0
    is_band = np.array([np.zeros(WIDTH, bool)] * 2 + [is_tick & is_on_grid] * 4 + [is_on_grid] * 2)
    return np.concatenate([bars, is_band[..., None] * np.array(_GRID)]).astype(np.uint8)


def scale_pixels() -> Array:
    return _coloured(np.tile(np.linspace(0, 1, 64), (12, 1)))


def heat_cells(facet: Facet, plane: Plane) -> Array:
    """The plane with at most one cell for each pixel. A cell has its most extreme element, so that none hides."""
    key = plane.axes, plane.index_at(0, 0)
    if facet.heat is None or facet.heat[0] != key:
        rows, columns = plane.size
        height, width = _pixel_size(plane)
        tops, lefts = (np.unique(_stretched(size, room)) for size, room in ((rows, height), (columns, width)))
        high, low = (np.full((len(tops), len(lefts)), start) for start in (-np.inf, np.inf))
        at_once = max(BLOCK_ELEMENTS // columns, 1)
        for cell, (top, bottom) in enumerate(zip(tops.tolist(), [*tops[1:].tolist(), rows], strict=True)):
            for start in range(top, bottom, at_once):
                band = plane.read(slice(start, min(start + at_once, bottom)), slice(None))
                for cells, extreme in ((high, np.maximum), (low, np.minimum)):
                    cells[cell] = extreme(cells[cell], extreme.reduceat(extreme.reduce(band), lefts))
        facet.heat = key, np.where(np.abs(low) > np.abs(high), low, high)
    return facet.heat[1]


def heat_range(finite: Array) -> tuple[float, float]:
    """The ends of the scale. A few outliers lie beyond them, or all the rest would have one colour."""
    if not finite.size:
        return 0.0, 0.0
    least, greatest = np.quantile(finite, (_OUTLIERS, 1 - _OUTLIERS), method="nearest").tolist()
    return (least, greatest) if least < greatest else (float(finite.min()), float(finite.max()))


def heat_pixels(cells: Array, plane: Plane, least: float, greatest: float) -> Array:
    """The heat map's image. NaNs and infinities are red, and drawn large enough to be seen."""
    shown = _fitted(cells, plane)
    is_bad = ~np.isfinite(shown)
    with np.errstate(all="ignore"):
        pixels = _coloured(np.nan_to_num((shown - least) / (greatest - least)))
    padded = np.pad(is_bad, 1)
    height, width = is_bad.shape
    pixels[np.any([padded[y : y + height, x : x + width] for y in range(3) for x in range(3)], axis=0)] = _ALARM
    return _with_cursor(pixels, plane)


def colour_axis(plane: Plane) -> int | None:
    """The axis of red, green and blue, if the last three axes look like an image, with colours first or last."""
    shape = plane.elements.shape
    last = len(shape) - 1
    axis = {(last - 1, last): last - 2, (last - 2, last - 1): last}.get((plane.axes[0], plane.axes[-1]), -1)
    return axis if axis >= 0 and shape[axis] == 3 and min(plane.size) >= _SMALLEST_PICTURE else None


def picture_pixels(plane: Plane, axis: int, least: float, greatest: float) -> Array:
    rows, columns = (
        slice(None, None, -(-size // (2 * room))) for size, room in zip(plane.size, _pixel_size(plane), strict=True)
    )
    colours = [_fitted(plane.moved({axis: colour}).read(rows, columns), plane) for colour in range(3)]
    with np.errstate(all="ignore"):
        shares = np.nan_to_num((np.stack(colours, axis=-1).astype(np.float64) - least) / (greatest - least))
    pixels = np.pad(shares.clip(0, 1) * 255, ((0, 0), (0, 0), (0, 1)), constant_values=255)
    return _with_cursor(pixels.astype(np.uint8), plane)


def _pixel_size(plane: Plane) -> tuple[int, int]:
    """The image's height and width: in the plane's proportions, unless that would leave a sliver."""
    rows, columns = plane.size
    scale = min(_HIGHEST / rows, WIDTH / columns, _THINNEST)
    is_sliver = columns * scale < 2 * _THINNEST and rows * scale >= _HIGHEST - 1
    height = max(round(rows * scale), min(rows * _ROW, 3 * _THINNEST))
    return height, min(columns * _THINNEST, WIDTH) if is_sliver else round(columns * scale)


def _stretched(count: int, pixels: int) -> Array:
    """For each pixel, which of `count` things it shows."""
    return np.arange(pixels) * count // pixels


def _fitted(cells: Array, plane: Plane) -> Array:
    return cells[np.ix_(*map(_stretched, cells.shape, _pixel_size(plane)))]


def _coloured(shares: Array) -> Array:
    stops = np.linspace(0, 1, len(_SCALE))
    return np.stack([np.interp(shares, stops, channel) for channel in _SCALE.T], axis=-1).round().astype(np.uint8)


def _with_cursor(pixels: Array, plane: Plane) -> Array:
    """A white frame around the element under the cursor."""
    (top, bottom), (left, right) = (
        (max(at * room // size - 3, 0), min(-(-(at + 1) * room // size) + 2, room - 1))
        for at, size, room in zip(plane.place, plane.size, pixels.shape, strict=False)
    )
    pixels[[top, bottom], left : right + 1] = pixels[top : bottom + 1, [left, right]] = 255
    return pixels
