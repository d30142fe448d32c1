"""Calibrating the layers of a module, and measuring the harm of each by itself."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from passlens.engine.execute import Program
from passlens.engine.execute.feeds import SEED, Feed
from passlens.engine.ir import Array, Module, Refusal
from passlens.engine.passes.lossy import followers
from passlens.engine.passes.lossy.choosing import Option
from passlens.engine.passes.lossy.forms import LayerForm, Quantised, Stager, last_of
from passlens.engine.passes.lossy.layers import (
    Convolutional,
    Dense,
    Embedding,
    WeightedLayer,
    is_layer_kind,
    layer_at,
    with_activation,
)
from passlens.engine.passes.lossy.outliers import own_factors
from passlens.engine.passes.lossy.rounding import Moments, Rounded, rounded
from passlens.engine.precision.calibration import spread_over
from passlens.engine.precision.noise import Noise, energy
from passlens.engine.precision.probing import HarmMeter, ValueProbe, can_probe, is_outermost
from passlens.engine.precision.ranges import ByteGrid, ChannelRanges, Histogram

#: About so many rows of data are sampled for the moments of a layer.
_SAMPLED_ROWS = 8192
#: The harm of the layers is measured on as many feeds as this many multiplications allow, and on one at least.
_HARM_BUDGET, _MOST_HARM_FEEDS = 6e11, 8
#: Starting a kernel takes as long as this many multiplications.
_KERNEL = 1e5
#: The runs of the model for each feed. With more layers, neighbours are measured together.
_MOST_HARM_RUNS = 256
#: A static grid must beat the dynamic ones by this factor, since other inputs will reach further.
_STATIC_MARGIN = 0.7
#: Times on a CPU, in multiplications of floats: one of integers, and one pass of an operator over one element.
_INTEGER_PRODUCT, _ELEMENT = 0.28, 12
_BLOCK = 32


class Style(NamedTuple):
    """What a pass asks of the layers."""

    bits: int = 8
    #: Whether activations are quantised too.
    computes: bool = True
    #: Whether all is static, with every operator in integers that can be.
    is_whole: bool = False
    for_mobile: bool = False


def layers_of(module: Module) -> dict[int, WeightedLayer]:
    found = {}
    for ref in module:
        if is_layer_kind(ref):
            with suppress(Refusal):
                found[ref.id] = layer_at(ref)
    return found


def finite_layers(module: Module) -> dict[int, WeightedLayer]:
    """The layers that can be quantised. This reads their weights."""
    layers = layers_of(module).items()
    return {id: x for id, x in layers if all(each.tensor.all(np.isfinite) for each in (x.weight, x.bias) if each)}


def is_measurable(layer: WeightedLayer) -> bool:
    return can_probe(layer.result) and (isinstance(layer, Embedding) or can_probe(layer.x))


def uncalibrated(layer: WeightedLayer, style: Style) -> Quantised:
    """The form that needs no data."""
    is_dynamic = style.computes and isinstance(layer, Dense) and not style.is_whole
    if is_dynamic:
        return Quantised(LayerForm.DYNAMIC, rounded(layer.matrix(), style.bits))
    return Quantised(LayerForm.WEIGHTS, _rounded(layer, layer.matrix(), style))


def _rounded(layer: WeightedLayer, matrix: Array, style: Style, moments: Moments | None = None) -> Rounded:
    """Only matrices get fewer than 8 bits. No runtime has such a kernel for a convolution or a table."""
    if style.bits == 4 and isinstance(layer, Dense) and is_outermost(layer.call):
        return rounded(matrix, 4, _BLOCK, moments)
    return rounded(matrix, moments=moments)


class Survey:
    """What the feeds show of a module: the forms that each layer can take, with their harms and costs."""

    def __init__(self, module: Module, feeds: Sequence[Feed], style: Style) -> None:
        self.module, self.style = module.copy(), style
        self.layers = {id: layer for id, layer in finite_layers(self.module).items() if is_measurable(layer)}
        #: The grid of each value that may be quantised.
        self.grids: dict[int, ByteGrid] = {}
        self.options: dict[int, list[Option]] = {}
        self._forms: dict[int, dict[LayerForm, Quantised]] = {}
        self._moments = {id: Moments() for id in self.layers}
        self._factors: dict[int, Array] = {}
        #: The elements of each watched value in one run, on average.
        self._sizes: dict[int, float] = {}
        self._ends = {id: with_activation(each.result) for id, each in self.layers.items() if self._is_static(each)}
        inner = {layer.result.id for layer in self.layers.values()}
        self._followers = followers.followers(self.module, [r.id for r in self._ends.values()], inner, style.is_whole)
        self._on_grids = {ref.id for ref in (*self._ends.values(), *map(followers.end_of, self._followers))}
        if self.layers:
            self._calibrate(feeds)
            self._measure(feeds)

    def quantised(self, id: int, form: LayerForm) -> Quantised:
        how = self._forms[id][form]
        if not form.computes and how.weights.correction is None and self._moments[id].count:
            moments, layer = self._moments[id], self.layers[id]
            if (factors := self._factors.get(id)) is not None:
                moments = moments.scaled(1 / layer.by_input(factors, len(layer.matrix())))
            how = self._forms[id][form] = Quantised(form, rounded(layer.matrix(), moments=moments))
        return how

    def _is_static(self, layer: WeightedLayer) -> bool:
        """Whether it runs in integers only with a grid for its result too."""
        if not self.style.computes or isinstance(layer, Embedding):
            return False
        return self.style.is_whole or (isinstance(layer, Convolutional) and not layer.is_transposed)

    def _calibrate(self, feeds: Sequence[Feed]) -> None:
        layers = {id: layer for id, layer in self.layers.items() if not isinstance(layer, Embedding)}
        gridded = {*self._on_grids, *(x.id for ref in self._followers for x in followers.data_of(ref) if x.scope)}
        values = {id: Histogram() for id in gridded}
        data = {id: Histogram() for id, layer in layers.items() if self.style.computes and layer.x.id not in gridded}
        random, rows = np.random.default_rng(SEED), max(_SAMPLED_ROWS // len(feeds), 16)
        with ValueProbe(self.module, sorted({*gridded, *(layer.x.id for layer in layers.values())})) as probe:
            self._find_factors(probe, feeds, [id for id in data if not (layers[id].is_shared or self.style.is_whole)])
            for feed in feeds:
                found = probe.values(feed)
                for id, value in found.items():
                    self._sizes[id] = self._sizes.get(id, 0) + value.size / len(feeds)
                    if id in values:
                        values[id].add(value)
                for id, layer in layers.items():
                    x = found[layer.x.id]
                    if id in self._factors:
                        x = x * layer.along_channels(self._factors[id])
                    if id in data:
                        data[id].add(x)
                    if not layer.is_shared and (sample := layer.rows(x, rows, random)) is not None:
                        self._moments[id].add(sample)
        self.grids = {
            id: histogram.best_grid(followers.saturation_floor(self.module[id]))
            for id, histogram in values.items()
            if not histogram.non_finite
        }
        for id, layer in self.layers.items():
            self._forms[id] = {how.form: how for how in self._possible(layer, data.get(id) or values.get(layer.x.id))}

    def _find_factors(self, probe: ValueProbe, feeds: Sequence[Feed], ids: Sequence[int]) -> None:
        ranges = {id: ChannelRanges(self.layers[id].channel_axis) for id in ids}
        for feed in spread_over(feeds, 16) if ids else ():
            found = probe.values(feed)
            for id, each in ranges.items():
                each.add(found[self.layers[id].x.id])
        for id, each in ranges.items():
            if (factors := own_factors(self.layers[id], self.layers[id].matrix(), each)) is not None:
                self._factors[id] = factors

    def _possible(self, layer: WeightedLayer, data: Histogram | None) -> Iterator[Quantised]:
        """The forms of a layer, from the quickest to the gentlest."""
        id, matrix, style = layer.call.id, layer.matrix(), self.style
        end = self._ends.get(id)
        has_kernel = style.computes and (end.id in self.grids if end else isinstance(layer, Dense))
        if not (has_kernel and data and not data.non_finite):
            yield Quantised(LayerForm.WEIGHTS, _rounded(layer, matrix, style, self._moments[id]))
            if style.bits == 4 and isinstance(layer, Dense):
                yield Quantised(LayerForm.WIDER, rounded(matrix))
        else:
            factors = self._factors.get(id)
            scaled = matrix if factors is None else matrix / layer.by_input(factors, len(matrix))
            how = Quantised(
                LayerForm.STATIC, rounded(scaled, style.bits, 0, self._moments[id]), factors, data.best_grid()
            )
            assert how.data
            if end:
                yield how._replace(result=self.grids[end.id])
            else:
                is_static = data.error(how.data) < _STATIC_MARGIN * data.dynamic_error
                yield how if is_static else how._replace(form=LayerForm.DYNAMIC)
                yield how._replace(form=LayerForm.PER_ROW)
            yield Quantised(LayerForm.WEIGHTS, rounded(matrix))  # it is rounded with more care if it is chosen

    def _measure(self, feeds: Sequence[Feed]) -> None:
        """Measure the harm of each layer's first form. That of another is in proportion to its error at the layer."""
        first = {id: next(iter(forms.values())) for id, forms in self._forms.items()}
        ends = {id: last_of(self.layers[id], how) for id, how in first.items()}
        trials = [self._trial(rank) for rank in range(max(map(len, self._forms.values())))]
        local = {id: np.zeros(len(forms)) for id, forms in self._forms.items()}
        exact, wanted = Program(self.module), {ref.id for id in ends for ref in (self.layers[id].x, ends[id])}

        size, ids = math.ceil(len(ends) / _MOST_HARM_RUNS), list(ends)
        groups = [tuple(ids[start : start + size]) for start in range(0, len(ids), size)]
        signals = dict.fromkeys(ends, 0.0)

        def error_of(id: int, values: Mapping[int, Array]) -> Array:
            end, x, floor = ends[id].id, self.layers[id].x.id, followers.saturation_floor(ends[id])
            found = (trial.evaluate([end], {x: values[x]})[end] for trial in trials[: len(local[id])])
            with np.errstate(invalid="ignore"):
                errors = [np.nan_to_num(np.maximum(each, floor) - np.maximum(values[end], floor)) for each in found]
            local[id] += list(map(energy, errors))
            signals[id] += energy(values[end])
            return errors[0]

        run = sum(map(self._products, self.layers.values())) + _KERNEL * self.module.call_count
        with HarmMeter(self.module, [ref.id for ref in ends.values()]) as meter:
            for feed in spread_over(feeds, int(np.clip(_HARM_BUDGET / (run * len(groups)), 1, _MOST_HARM_FEEDS))):
                values = exact.values(feed, wanted, SEED)
                meter.add(feed, ((group, {ends[id].id: error_of(id, values) for id in group}) for group in groups))
        for id, harm in _shared_out(meter.harms, {id: Noise(signals[id], local[id][0]).ratio for id in ends}):
            layer, shares = self.layers[id], local[id] / (local[id][0] or 1)
            options = [
                Option(form, min(harm, 1e30) * share, self._time(layer, how), _nbytes(how))
                for (form, how), share in zip(self._forms[id].items(), shares, strict=True)
            ]
            self.options[id] = [
                *options,
                Option(LayerForm.FLOAT, 0, self._time(layer, None), layer.weight.tensor.nbytes),
            ]

    def _trial(self, rank: int) -> Program:
        """The module with each layer in its form of this rank. Readers go first, so each has its own conversions."""
        module = self.module.copy()
        stager = Stager(module, self.style.for_mobile)
        for id in reversed(self.layers):
            if rank < len(forms := list(self._forms[id].values())):
                stager.commit("trial", layer_at(module[id]), forms[rank])
        return Program(module)

    def _products(self, layer: WeightedLayer) -> float:
        if isinstance(layer, Embedding):
            return 0
        if isinstance(layer, Convolutional) and layer.call.id in self._ends:
            channels = layer.weight.static_shape[layer.op.weight_output_axis]
            return self._sizes[self._ends[layer.call.id].id] * layer.weight.tensor.size / channels
        width = layer.x.shape[layer.channel_axis]
        inputs = width if isinstance(width, int) else math.isqrt(layer.weight.tensor.size)
        return self._sizes[layer.x.id] * layer.weight.tensor.size / inputs

    def _time(self, layer: WeightedLayer, how: Quantised | None) -> float:
        """An estimate for a CPU. A value that passes between an integer layer and a float one must be converted."""
        products, data = self._products(layer), self._sizes.get(layer.x.id, 0)
        is_integer = how is not None and how.form.computes
        passes = data if how and how.factors is not None else 0
        if end := self._ends.get(layer.call.id):
            is_read_on_grid = all(user.id in self._ends or user in self._followers for user in end.users)
            sides = (data, layer.x.id in self._on_grids), (self._sizes[end.id], is_read_on_grid)
            passes += 4 * sum(size for size, is_on_grid in sides if is_on_grid != is_integer)
        elif is_integer and isinstance(layer, Dense):
            result = products * layer.width / layer.weight.tensor.size
            passes += 3 * data + 2 * result if how and how.form is LayerForm.PER_ROW else data
        return products * (_INTEGER_PRODUCT if is_integer else 1) + _ELEMENT * passes


def _shared_out(harms: Mapping[tuple[int, ...], float], ratios: Mapping[int, float]) -> Iterator[tuple[int, float]]:
    """The harm of each layer, from that of its group. Its share follows the error over signal at the layer itself."""
    for group, harm in harms.items():
        parts = np.clip(np.nan_to_num([ratios[id] for id in group]), 1e-30, 1e30)
        yield from zip(group, (harm * parts / parts.sum()).tolist(), strict=True)


def _nbytes(how: Quantised) -> float:
    return how.weights.levels.size / (2 if how.weights.block else 1) + how.weights.steps.nbytes
