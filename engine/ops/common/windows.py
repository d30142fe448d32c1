"""What convolutions and pools share: a window that slides over the spatial axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Dim, Fusion
from passlens.engine.ops.common.laid_out import LaidOut


class Spatial(LaidOut, abstract=True):
    """An operator on a batch of images, of any number of spatial axes."""

    fusion, takes_activation = Fusion.ANCHOR, True


class Window(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def positions(self, length: Any) -> Any:
        """How often it fits into an axis of this length, which may be symbolic."""
        return (length + self.before + self.after - self.span) // self.stride + 1

    def offset(self, tap: Any) -> Any:
        """Where this element of the window lies in the data, at the first position."""
        return tap * self.dilation - self.before

    def useful_taps(self, length: int, positions: int) -> range:
        """The elements of the window, less those at its ends that meet only padding at every position."""
        first = -(((positions - 1) * self.stride - self.before) // self.dilation)
        return range(max(first, 0), min(self.size, -(-(length + self.before) // self.dilation)))

    def meeting(self, tap: int, length: int, positions: int) -> tuple[slice, slice]:
        """The data that this element of the window meets, and the positions at which it does and is not in padding."""
        offset, stride = self.offset(tap), self.stride
        first = min(max(0, -(offset // stride)), positions)
        stop = max(first, min(positions, -((offset - length) // stride)))
        return slice(first * stride + offset, stop * stride + offset, stride), slice(first, stop)


class Windowed(Spatial, abstract=True):
    """An operator with ONNX's window attributes."""

    auto_pad: str = "NOTSET"
    dilations: tuple[int, ...] = ()
    kernel_shape: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    @property
    def pads_to_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    def declared_windows(self, extents: Sequence[Any]) -> list[Window]:
        """A window of each extent, with the attributes' defaults filled in and no automatic padding."""
        rank = len(extents)
        strides, dilations = self.strides or (1,) * rank, self.dilations or (1,) * rank
        pads = self.pads if self.pads and self.auto_pad == "NOTSET" else (0,) * 2 * rank
        if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
            raise IllTyped(f"the strides, dilations and pads are not those of {rank} spatial axes")
        if min(*strides, *dilations) < 1:
            raise IllTyped("strides and dilations must be positive")
        return list(map(Window, extents, strides, dilations, pads[:rank], pads[rank:]))

    def windows(self, lengths: Sequence[int], extents: Sequence[int]) -> list[Window]:
        """The windows on spatial axes of these lengths, with `auto_pad` resolved."""
        windows = self.declared_windows(extents)
        if not self.pads_to_same:
            return windows
        return [
            self.padded_by(window, max(0, (length - 1) // window.stride * window.stride + window.span - length))
            for window, length in zip(windows, lengths, strict=True)
        ]

    def padded_by(self, window: Window, total: int) -> Window:
        """`window` with `total` padding, shared out as `auto_pad` says."""
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return window._replace(before=before, after=total - before)

    def output_lengths(self, lengths: Sequence[Dim], extents: Sequence[Dim]) -> tuple[Dim, ...]:
        if len(lengths) != len(extents):
            raise IllTyped(f"the data has {len(lengths)} spatial axes and the window {len(extents)}")
        found = tuple(map(self.output_length, lengths, self.declared_windows(extents)))
        if any(isinstance(length, int) and length < 0 for length in found):
            raise IllTyped("the window is larger than the padded data")
        return found

    def output_length(self, length: Dim, window: Window) -> Dim:
        return (length + window.stride - 1) // window.stride if self.pads_to_same else window.positions(length)


def pads_of(windows: Sequence[Window]) -> tuple[int, ...]:
    """The `pads` attribute that gives these windows."""
    return (*(window.before for window in windows), *(window.after for window in windows))


def padded(x: Array, windows: Sequence[Window], fill: Any = 0) -> Array:
    """`x` with each window's padding around its spatial axes, which are the last ones."""
    if not any(window.before or window.after for window in windows):
        return x
    lead = x.ndim - len(windows)
    axes = list(zip(windows, x.shape[lead:], strict=True))
    result = np.full((*x.shape[:lead], *(w.before + n + w.after for w, n in axes)), fill, x.dtype)
    result[within(windows, x.shape[lead:])] = x
    return result


def within(windows: Sequence[Window], lengths: Sequence[int]) -> tuple[Any, ...]:
    """The index, in a padded array, of data with these spatial lengths."""
    return (..., *(slice(window.before, window.before + n) for window, n in zip(windows, lengths, strict=True)))


def taps(windows: Sequence[Window], positions: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """For each element of the window, the index of the padded data that it meets at all its positions."""
    per_axis = [
        [slice(start, start + count * w.stride, w.stride) for start in range(0, w.span, w.dilation)]
        for w, count in zip(windows, positions, strict=True)
    ]
    return ((..., *slices) for slices in product(*per_axis))
