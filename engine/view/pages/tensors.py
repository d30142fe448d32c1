"""What several pages say about tensors."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from passlens.engine.analysis.memory import Buffer
from passlens.engine.errors import FileChanged, PasslensError
from passlens.engine.ir import Tensor, dtypes
from passlens.engine.ops.kernels.precision import widened
from passlens.engine.view import wording
from passlens.engine.view.events import Action
from passlens.engine.view.pages.page import BREAK, Line, Tinted, line, node_link
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.tabs import SCANNED

#: A constant of more elements than this is summed up by its range.
SPELLED_OUT = 16
_SAMPLED = 1 << 18


def buffer_lines(snapshot: Snapshot, side: int, buffers: Iterable[Buffer]) -> list[Line]:
    return [
        line(
            Tinted(buffer.amount.as_bytes(), "text"),
            node_link(snapshot, side, buffer.node),
            Tinted(f"  {lifetime(snapshot, buffer)}"),
            BREAK,
            Tinted("working memory of its callee" if buffer.working else wording.type_text(buffer.type, brief=True)),
        )
        for buffer in buffers
    ]


def tensor_summary(tensor: Tensor, scanned: int = SCANNED) -> str:
    """The range of a constant's elements, and how many are NaN. One of more than `scanned` elements is sampled."""
    if not tensor.size or not (dtypes.is_float(tensor.dtype) or dtypes.is_integer(tensor.dtype)):
        return ""
    nans, seen, extremes, sample = 0, 0, list[np.generic](), ""
    try:
        for chunk in tensor.unordered_chunks():
            array = widened(chunk) if chunk.dtype.kind in "iuf" else chunk.astype(np.float32)
            nans += int(np.count_nonzero(np.isnan(array)))
            extremes += (np.fmin.reduce(array), np.fmax.reduce(array))
            if min(_SAMPLED, scanned) < (seen := seen + chunk.size) < tensor.size and tensor.size > scanned:
                sample = f"in a sample of {seen:,}: "
                break
    except FileChanged as error:
        return str(error)
    except PasslensError:
        return "its data is missing"
    least, most = (f"{extreme.reduce(extremes).item():.4g}" for extreme in (np.fmin, np.fmax))
    extent = f"all {least}" if least == most and not nans else f"{least} to {most}"
    return sample + extent + (f", {nans or 'no'} NaN" if array.dtype.kind == "f" else "")


def counted_at(snapshot: Snapshot) -> list[Line]:
    memory = snapshot.measured()
    label = "assuming" if memory.sizes.assumed else "sizes"
    lines = (
        [line(label, counted, " ", Action("Change…", "count_at"))] if (counted := wording.sizes_text(memory)) else []
    )
    if (observed := memory.sizes.observed) is not None:
        lines.append(line("measured", str(observed)))
    return lines


def lifetime(snapshot: Snapshot, buffer: Buffer) -> str:
    """The post-dfs indices between which a buffer is live."""
    nodes = buffer.order
    return f"lives {snapshot.index.get(buffer.node, '?')}–{snapshot.index.get(nodes[max(buffer.last, 0)], '?')}"
