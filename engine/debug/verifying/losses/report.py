"""What lower precision costs a model, layer by layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from passlens.engine.debug.verifying.losses.grids import GridUse
from passlens.engine.debug.verifying.losses.versions import OutputAccuracy
from passlens.engine.ir import Ref
from passlens.engine.precision.noise import db_of, ratio_of

#: An error below this is that of float32's own rounding.
NEGLIGIBLE_DB = 120
#: Outputs with this many dB need no repair, unless the user asks for more.
ENOUGH_DB = 40
_LONGEST_NAME = 56


class Overflow(NamedTuple):
    """A value that a narrow float cannot hold."""

    #: The type, and the largest number that it holds.
    dtype: str
    limit: float
    #: How far the exact value reaches, or a constant or an operand of it. None if only a step on the way overflows.
    reaches: float | None
    #: What reaches so far: "its result", "its operand" or "its constant".
    subject: str = "its result"

    def __str__(self) -> str:
        if self.reaches is None:
            return f"a step in it leaves the range of {self.dtype}, and gives an infinity or a NaN"
        return f"{self.subject} reaches {self.reaches:.3g}, and {self.dtype} ends at {self.limit:g}"


class LayerLoss(NamedTuple):
    """One layer: the nodes from some paired values to the next."""

    #: The node of the float model that it is named after, and all its nodes there.
    node: Ref
    nodes: Sequence[Ref]
    #: The node that stands for it in the version, and the one that holds its value there. None in a prediction.
    counterpart: Ref | None
    result: Ref | None
    #: Error over signal at the worst output, if only this layer is in lower precision.
    harm: float
    #: False if it was measured together with other harmless layers, so that `harm` is that of them all.
    is_exact: bool
    #: Its part in the sum of all harms.
    share: float
    #: Signal over error at its own result: by itself, and with all that it inherits.
    own_db: float
    whole_db: float
    #: The extremes of its exact result, without masks.
    low: float
    high: float
    grids: Sequence[GridUse] = ()
    overflow: Overflow | None = None

    @property
    def db(self) -> float:
        """The accuracy of the outputs if only this layer is in lower precision."""
        return db_of(self.harm)

    @property
    def parts(self) -> list[tuple[GridUse | None, float]]:
        """The part of its error that each grid makes, the largest first. None stands for its arithmetic.

        That of the result's grid is known. The grids of its operands share the rest by their own errors.
        """
        result = next((grid for grid in self.grids if grid.role == "result"), None)
        part = min(ratio_of(result.db) / ratio_of(self.own_db), 1) if result else 0
        errors = [(grid, ratio_of(grid.db)) for grid in self.grids if grid is not result and grid.db < NEGLIGIBLE_DB]
        total = sum(error for _, error in errors)
        parts: list[tuple[GridUse | None, float]] = [(grid, (1 - part) * error / total) for grid, error in errors]
        return sorted([*(parts or [(None, 1 - part)]), (result, part)], key=lambda each: -each[1])

    @property
    def worst_grid(self) -> GridUse | None:
        return self.parts[0][0]

    @property
    def name(self) -> str:
        """The end of its node's name, which a converter may have joined from those of many nodes."""
        name = self.node.node.name or self.node.node.value_name
        return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]

    def __str__(self) -> str:
        return f"{self.node.op.label} {self.name}".strip()

    @property
    def cause(self) -> str:
        """The likeliest reason for its harm, in a few words."""
        if self.overflow:
            return f"overflow: {self.overflow}"
        if grid := self.worst_grid:
            return f"its {grid.role} {grid.flaw}" if grid.flaw else f"rounding of its {grid.role}"
        return "rounding"

    @property
    def alone_text(self) -> str:
        if self.overflow and not self.counterpart:
            return "overflow"
        return db_text(self.db) if self.is_exact or self.db >= NEGLIGIBLE_DB else f"> {db_text(self.db)}"

    @property
    def own_text(self) -> str:
        return "" if self.overflow and not self.counterpart else db_text(self.own_db)

    @property
    def whole_text(self) -> str:
        return "" if self.overflow and not self.counterpart else db_text(self.whole_db)

    @property
    def peak(self) -> float:
        return max(-self.low, self.high, 0)

    @property
    def share_text(self) -> str:
        return f"{self.share:.0%}" if self.is_exact and self.share else ""

    @property
    def range_text(self) -> str:
        return f"{self.low:.3g} to {self.high:.3g}" if self.low <= self.high else "a mask"

    def __repr__(self) -> str:
        return f"{self} alone leaves {db_text(self.db)}: {self.cause}"


@dataclass(frozen=True, repr=False)
class Precision:
    """The accuracy of a model in lower precision, and the layers that lose it."""

    #: The worst first.
    outputs: Sequence[OutputAccuracy]
    #: The layers that make an error, the most harmful first.
    layers: Sequence[LayerLoss]
    #: The first layer to overflow, of those whose overflow reaches the outputs.
    first_overflow: LayerLoss | None
    #: The nodes to keep in float, by name, as ONNX Runtime's `nodes_to_exclude` and NNCF's `IgnoredScope` take them.
    exclude: Sequence[str]
    #: The accuracy to expect with those in float, if the harms of the other layers add up.
    db_if_excluded: float
    #: How many feeds the outputs were compared on, and on how many of those the layers were.
    feeds: int
    layer_feeds: int
    is_seeded: bool
    #: How many values of the float model were paired, and the products among those that were not.
    paired: int
    unpaired: Sequence[Ref]
    #: Whether no version was given. The figures are then those of plain int8, and the overflows those of float16.
    is_prediction: bool = False
    #: In a prediction, the nodes to keep in float32, since a value of theirs comes near the end of float16.
    exclude_from_float16: Sequence[str] = ()
    #: What limits the findings.
    warnings: Sequence[str] = ()

    @property
    def db(self) -> float:
        """The accuracy of the worst output."""
        return self.outputs[0].db

    @property
    def culprit(self) -> LayerLoss | None:
        """The first overflow, or else a layer that does real harm, and more than all the others together."""
        harmful = (layer for layer in self.layers[:1] if layer.is_exact and layer.db < ENOUGH_DB)
        return self.first_overflow or next((layer for layer in harmful if layer.share > 0.5), None)

    @property
    def leading(self) -> int:
        """The place in `layers` of the one to look at first."""
        return next((number for number, layer in enumerate(self.layers) if layer is self.first_overflow), 0)

    @property
    def ranked(self) -> list[LayerLoss]:
        """The layers whose harm was measured, which leaves out the overflows of a prediction."""
        return [layer for layer in self.layers if not (self.is_prediction and layer.overflow)]

    @property
    def promise(self) -> str:
        """What excluding the nodes should bring."""
        if (db := self.db_if_excluded) >= NEGLIGIBLE_DB:
            return "to lose nothing"
        return f"for an estimated {db:z.0f} dB" if db > self.db + 1 else "as a start"

    @property
    def coverage(self) -> str:
        """What was tried, as a sentence."""
        feeds = f"{self.feeds:,} {'seeded' if self.is_seeded else 'of yours'}"
        part = f"; the layers on {self.layer_feeds:,} of them, with the worst" if self.layer_feeds < self.feeds else ""
        return f"{feeds}{part}; {self.paired:,} value{'' if self.paired == 1 else 's'} paired"

    @property
    def accuracy(self) -> str:
        """That of the worst output, as a sentence."""
        name, db, cosine = self.outputs[0]
        if math.isinf(db):
            return f"{name} is unchanged" if db > 0 else f"{name} has an infinity or a NaN that it had not"
        return f"{name} keeps {db:z.1f} dB" + (
            "" if cosine is None else f" (cosine {cosine:.{6 if cosine > 0.9999 else 4}f})"
        )

    @property
    def blame(self) -> str:
        """Where the accuracy is lost, as a sentence."""
        if layer := self.first_overflow:
            return f"{layer} is the first to overflow: {layer.overflow}"
        if layer := self.culprit:
            return f"{layer} does {layer.share:.0%} of the harm; {layer.cause}"
        if not self.layers:
            return "no layer makes an error of its own"
        worst, count = self.layers[0], len(self.layers)
        if worst.db >= ENOUGH_DB:
            return f"no layer does much harm; the worst is {worst}, which alone leaves {db_text(worst.db)}"
        return f"no one layer is at fault; the worst of {count:,} is {worst}, with {worst.share:.0%} of the harm"

    def __repr__(self) -> str:
        return f"{'in plain int8, ' if self.is_prediction else ''}{self.accuracy}; {self.blame}"


def db_text(db: float) -> str:
    return "no error" if db >= NEGLIGIBLE_DB else "NaN or inf" if db == -math.inf else f"{db:z.1f} dB"
