"""The error that each layer makes by itself, apart from the error that it inherits.

Both models run with each paired value replaced by the exact one, rounded as the version stores it. So the two forms of
a layer get the very same operands, and what they give differs only by that layer's own error.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from passlens.engine.debug.verifying.losses.grids import GridMeter, channel_axis
from passlens.engine.debug.verifying.losses.pairing import ValuePairs
from passlens.engine.debug.verifying.losses.storage import as_real, as_stored, is_conversion, is_rectified, masked_alike
from passlens.engine.debug.verifying.losses.versions import Versions
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import Program, checked_feed
from passlens.engine.execute.feeds import SEED
from passlens.engine.execute.machine import Observer
from passlens.engine.ir import Array, Quantisation
from passlens.engine.ops import DynamicFakeQuant, DynamicQuantizeLinear, QuantizeLinear
from passlens.engine.precision.calibration import Feed
from passlens.engine.precision.noise import Noise, noise_between
from passlens.engine.precision.probing import stop_if_cancelled
from passlens.engine.precision.ranges import ByteGrid, Extremes

#: Error over signal below this is the rounding of float32.
_NO_ERROR = 1e-12
#: One such ratio is far more than another by this factor, and any below the second figure is slight.
_FAR_MORE, _SLIGHT = 4, 1e-4
_Quantiser = QuantizeLinear | DynamicQuantizeLinear | DynamicFakeQuant


@dataclass
class ValueRecord:
    """What the feeds showed of one paired value."""

    extremes: Extremes = field(default_factory=Extremes)
    own: Noise = field(default_factory=Noise)
    #: Its error when the version runs freely, with all that it inherits.
    whole: Noise = field(default_factory=Noise)
    #: Whether the layer gave an infinity or a NaN, where the reference's gave a number from the same operands.
    overflows: bool = False


class OwnErrors:
    """Runs both models on one feed after another. Values go by their ids in the version."""

    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self.pairs = pairs = ValuePairs(versions.reference, versions.version, versions.outputs)
        self._reference, self._version = Program(versions.reference), Program(versions.version)
        self.records: dict[int, ValueRecord] = {}
        #: By the node that puts a value on the grid.
        self.meters: dict[int, GridMeter] = {}
        #: The values whose elements are wanted before they are put on a grid, or converted at the end of a layer.
        self._unconverted = {
            ref.node.inputs[0]
            for id, ref in pairs.fed.items()
            if isinstance(ref.op, _Quantiser) or (id in pairs.ends and is_conversion(ref))
        }
        self._is_paired = False

    def on(self, feed: Feed) -> dict[int, Array]:
        """The own errors on one more feed, where there are any."""
        exact, converted = self._exact_values(feed), self._versions.converted(feed)
        is_first = not self._is_paired
        if is_first:
            self.pairs.offer(exact)
        while True:
            found, given = self._run_corrected(converted, exact)
            self._is_paired = True
            self._measure_inputs(feed, converted)
            self._run_freely(converted, exact)
            errors = self._errors(feed, found, given)
            if not (false := is_first and self._false_pairs()):
                return errors
            for id in false:
                del self.pairs.old_of[id]
            self.records.clear()
            self.meters.clear()

    def _exact_values(self, feed: Feed) -> dict[int, Array]:
        exact, wanted = {}, set(self.pairs.old_of.values()) if self._is_paired else self.pairs.candidates

        def keep(id: int, value: Any) -> None:
            if id in wanted:
                exact[id] = as_real(value, None)

        _run(self._reference, feed, keep)
        return exact

    def _false_pairs(self) -> set[int]:
        """The values that the version holds in another form, as with a factor on each channel, and later restores.

        They show in a layer that is further off with exact operands than with those that it was made for.
        """
        layers, records, false = self.pairs.layers(), self.records, set[int]()
        for id, record in records.items():
            limit = max(_FAR_MORE * record.whole.ratio, _SLIGHT)
            pending = [id] if record.whole.signal and limit < record.own.ratio < math.inf else []
            while pending:
                sources = {source for ref in layers[pending.pop()].new_nodes for source in ref.node.inputs}
                wrong = [each for each in sources - false if each in records and records[each].whole.ratio > limit]
                false.update(wrong)
                pending += wrong
        return false

    def _run_corrected(self, feed: Feed, exact: dict[int, Array]) -> tuple[dict[int, Array], dict[int, Array]]:
        """What each layer of the version gives, and what its readers get in its place. Both are as stored."""
        pairs, found, given, unconverted = self.pairs, dict[int, Array](), dict[int, Array](), dict[int, Array]()

        def correct(id: int, value: Any) -> Any:
            if id in pairs.ends and not self._is_paired:
                pairs.pair(id, self._for_pairing(id, value, unconverted))
            if (right := exact.get(pairs.old_of.get(id, 0))) is not None and right.shape == value.shape:
                found[id] = value
                given[id] = value = self._corrected(id, right, value)
            elif (ref := pairs.fed.get(id)) and isinstance(ref.op, _Quantiser):
                self._measure_operand(id, as_real(unconverted[ref.node.inputs[0]], None), value)
            if id in self._unconverted:
                unconverted[id] = value
            return value

        _run(self._version, feed, correct)
        return found, given

    def _corrected(self, id: int, exact: Array, found: Array) -> Array:
        """The exact value as the version would store it."""
        grid = self.pairs.grids.get(id)
        stored = as_stored(exact, found.dtype, grid)
        self.records.setdefault(id, ValueRecord()).extremes.add(exact)
        if not grid:
            masks = masked_alike(exact, as_real(found, None))
            return stored if masks is None else np.where(masks, found, stored)
        if not self.pairs.ends[id].op.rearranges:
            self._meter(id, id).add(exact, grid, stored)
        return stored

    def _for_pairing(self, id: int, value: Array, unconverted: dict[int, Array]) -> Any:
        """A grid that is far too coarse leaves nothing to compare, so take the value before it, with its clipping."""
        pairs, grid = self.pairs, self.pairs.grids.get(id)
        if (source := pairs.ends[id].id) == id:
            return as_real(value, grid)
        before = as_real(unconverted[source], pairs.grids.get(source))
        return np.asarray(np.maximum(before, 0)) if is_rectified(grid) else before

    def _measure_operand(self, id: int, real: Array, value: Any) -> None:
        source = self.pairs.fed[id].node.inputs[0]
        if isinstance(value, tuple):
            stored, scale, zero_point = value
            grid = Quantisation(stored.dtype, (float(scale),), (int(zero_point),))
            self._meter(id, source, is_dynamic=True).add(real, grid, stored)
        elif isinstance(op := self.pairs.fed[id].op, DynamicFakeQuant):  # it has a grid for each row; take the widest
            low, high = float(real.min(initial=0)), float(real.max(initial=0))
            step, zero = ByteGrid.over(low, high) if op.asymmetric else ByteGrid.over(min(low, -high), max(high, -low))
            grid = Quantisation(np.dtype(np.uint8), (step,), (zero,))
            self._meter(id, source, is_dynamic=True).add(real, grid, real=value)
        elif id in self.pairs.grids:
            self._meter(id, source).add(real, self.pairs.grids[id], value)

    def _measure_inputs(self, feed: Feed, converted: Feed) -> None:
        reference = self.pairs.reference
        for old, real in zip(reference.inputs, checked_feed(reference, feed), strict=True):
            new = self._versions.inputs.get(old.node.value_name)
            if new and new.id in self.pairs.grids and old.dtype != new.dtype:
                self._meter(new.id, new.id).add(real, self.pairs.grids[new.id], converted[new.node.value_name])

    def _meter(self, id: int, value: int, is_dynamic: bool = False) -> GridMeter:
        if id not in self.meters:
            old = self.pairs.old_of.get(value)
            ref = self.pairs.reference[old] if old else self.pairs.version[value]
            holder = self.pairs.version[id]
            unrounded = holder.operands[0] if isinstance(holder.op, _Quantiser) else holder
            self.meters[id] = GridMeter(ref.node.value_name, unrounded.id, channel_axis(ref), is_dynamic)
        return self.meters[id]

    def _run_freely(self, feed: Feed, exact: dict[int, Array]) -> None:
        def compare(id: int, value: Any) -> None:
            if (record := self.records.get(id)) and (right := exact.get(self.pairs.old_of[id])) is not None:
                found = as_real(value, self.pairs.grids.get(id))
                if right.shape == found.shape and (masks := masked_alike(right, found)) is not None:
                    right, found = right[~masks], found[~masks]
                record.whole = record.whole.plus(noise_between(right, found))

        with suppress(ExecutionError):  # an index or a size came out wrong, and the accuracy tells of that
            _run(self._version, feed, compare)

    def _errors(self, feed: Feed, found: dict[int, Array], given: dict[int, Array]) -> dict[int, Array]:
        errors, new_of = {}, {self.pairs.old_of[id]: id for id in found}

        def compare(old: int, value: Any) -> Any:
            if (id := new_of.get(old)) is None:
                return None
            grid, record = self.pairs.grids.get(id), self.records[id]
            right, ours = as_real(value, None), as_real(found.pop(id), grid)
            if right.shape == ours.shape:
                if (masks := masked_alike(right, ours)) is not None:
                    right, ours = np.where(masks, 0, right), np.where(masks, 0, ours)
                if not (is_finite := np.isfinite(right)).all():  # it reads an overflow, which is not its own
                    right, ours = np.where(is_finite, right, 0), np.where(is_finite, ours, 0)
                noise = noise_between(right, ours)
                record.own = record.own.plus(noise)
                record.overflows |= noise.error == math.inf
                if noise.ratio > _NO_ERROR:
                    errors[id] = np.asarray(ours - right, value.dtype)
            return np.asarray(as_real(given.pop(id), grid), value.dtype)

        _run(self._reference, feed, compare)
        return errors


def _run(program: Program, feed: Feed, observe: Observer) -> None:
    def unless_cancelled(id: int, value: Any) -> Any:
        stop_if_cancelled()
        return observe(id, value)

    program.run(feed, unless_cancelled, SEED)
