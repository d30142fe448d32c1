"""What convolutions and pools share: a window that slides over the spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Dim, Fusion
from passlens.engine.ops.common.layout_operators import LaidOut
from passlens.engine.ops.kernels.windows import SlidingWindow


class Spatial(LaidOut, abstract=True):
    """An operator on a batch of images, of any number of spatial axes."""

    fusion = Fusion.ANCHOR
    takes_activation = True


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

    def declared_windows(self, extents: Sequence[Any]) -> list[SlidingWindow]:
        """A window of each extent, with the attributes' defaults filled in and no automatic padding."""
        rank = len(extents)
        strides, dilations = self.strides or (1,) * rank, self.dilations or (1,) * rank
        pads = self.pads if self.pads and self.auto_pad == "NOTSET" else (0,) * 2 * rank
        if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
            raise IllTyped(f"the strides, dilations and pads are not those of {rank} spatial axes")
        if min(*strides, *dilations) < 1:
            raise IllTyped("strides and dilations must be positive")
        return list(map(SlidingWindow, extents, strides, dilations, pads[:rank], pads[rank:]))

    def windows(self, lengths: Sequence[int], extents: Sequence[int]) -> list[SlidingWindow]:
        """The windows on spatial axes of these lengths, with `auto_pad` resolved."""
        windows = self.declared_windows(extents)
        if not self.pads_to_same:
            return windows
        return [
            self.padded_by(window, max(0, (length - 1) // window.stride * window.stride + window.span - length))
            for window, length in zip(windows, lengths, strict=True)
        ]

    def padded_by(self, window: SlidingWindow, total: int) -> SlidingWindow:
        """`window` with `total` padding, shared out as `auto_pad` says."""
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return window._replace(before=before, after=total - before)

    def output_lengths(self, lengths: Sequence[Dim], extents: Sequence[Dim]) -> tuple[Dim, ...]:
        return _output_lengths(self, tuple(lengths), tuple(extents))

    def output_length(self, length: Dim, window: SlidingWindow) -> Dim:
        return (length + window.stride - 1) // window.stride if self.pads_to_same else window.positions(length)


@lru_cache(256)  # a convolution is typed again for each scale or shift that it takes in
def _output_lengths(op: Windowed, lengths: tuple[Dim, ...], extents: tuple[Dim, ...]) -> tuple[Dim, ...]:
    if len(lengths) != len(extents):
        raise IllTyped(f"the data has {len(lengths)} spatial axes and the window {len(extents)}")
    found = tuple(map(op.output_length, lengths, op.declared_windows(extents)))
    if any(isinstance(length, int) and length < 0 for length in found):
        raise IllTyped("the window is larger than the padded data")
    return found


def pads_of(windows: Sequence[SlidingWindow]) -> tuple[int, ...]:
    """The `pads` attribute that gives these windows."""
    return (*(window.before for window in windows), *(window.after for window in windows))
