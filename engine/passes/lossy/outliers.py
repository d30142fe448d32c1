"""Moving outliers from activations into weights.

One grid serves a whole activation, so its largest channel sets the step for all. A channel can be scaled down if the
weights that read it are scaled up. Between convolutions that is free, since the weights before can do the scaling.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from passlens.engine.ir import Array, Module, Ref, Transaction
from passlens.engine.ops import Add, AveragePool, Flatten, GlobalAveragePool, LeakyRelu, MaxPool, Relu
from passlens.engine.passes.lossy.layers import Convolutional, Dense, WeightedLayer, with_activation
from passlens.engine.precision.ranges import ChannelRanges

#: A channel that is all but silent in the calibration may not be on other inputs, so none gains more than this.
_QUIETEST = 1 / 32
#: For a Mul: a quantile of the channels' peaks, and the power of a channel's excess over it that is taken away.
#: Quieter channels are not scaled up, which would fit the calibration and no other inputs.
_STRENGTHS = ((0.5, 0.25), (0.5, 0.5), (0.9, 0.75))
_CHAIN_STRENGTH = 0.5
#: Rounding with feedback leaves about this share of the error of weights.
_LEFT_BY_FEEDBACK = 0.3
#: A Mul at run time must leave no more than this share of a layer's error.
_WORTH_A_MUL = 0.75


class Chain(NamedTuple):
    """Values that share their channels. Convolutions write them, and only layers read them."""

    writers: list[WeightedLayer]
    #: The operators between, in post-order. A positive factor on a channel passes through each.
    between: list[Ref]
    readers: list[WeightedLayer]

    @property
    def on_grids(self) -> list[int]:
        """The values that will be quantised."""
        ends = [with_activation(layer.result) for layer in self.writers]
        return list(dict.fromkeys(ref.id for ref in (*ends, *(layer.x for layer in self.readers))))


def chains(module: Module, layers: Mapping[int, WeightedLayer], starts: Iterable[int] | None = None) -> Iterator[Chain]:
    """The chains that some of the `layers` write, or only those that the layers `starts` do."""
    position, seen = {id: at for at, id in enumerate(module.post_order())}, set[int]()
    for first in map(layers.__getitem__, layers if starts is None else starts):
        if first.call.id in seen or not isinstance(first, Convolutional):
            continue
        values, readers, is_closed = [first.call], dict[int, WeightedLayer](), True
        seen.add(first.call.id)
        for value in values:  # which grows
            writer = layers.get(value.id)
            if writer:
                is_closed &= isinstance(writer, Convolutional) and _fits(writer, first) and _is_linear(value)
            neighbours = [] if writer else value.operands
            for user in value.users:
                if (reader := layers.get(user.id)) and reader.x == value and _fits(reader, first):
                    readers[user.id] = reader
                elif _passes_factors(user, first):
                    neighbours.append(user)
                else:
                    is_closed = False
            for each in neighbours:
                if each.id not in layers and not _passes_factors(each, first):
                    is_closed = False
                elif each not in values:
                    values.append(each)
                    seen.add(each.id)
        values.sort(key=lambda ref: position[ref.id])
        writers = [layers[ref.id] for ref in values if ref.id in layers]
        if is_closed and readers and len({ref.shape[_axis(ref, first)] for ref in values}) == 1:
            yield Chain(writers, [ref for ref in values if ref.id not in layers], list(readers.values()))


def _axis(value: Ref, first: WeightedLayer) -> int:
    return first.channel_axis if value.rank == first.x.rank else -1


def _is_linear(ref: Ref) -> bool:
    return ref.op.activation in ("", "Relu") and ref.op.quant is None


def _fits(layer: WeightedLayer, first: WeightedLayer) -> bool:
    if layer.is_shared:
        return False
    if isinstance(layer, Dense):
        return layer.x.rank == 2 or first.channel_axis == layer.x.rank - 1
    return isinstance(layer, Convolutional) and (layer.channel_axis, layer.x.rank) == (first.channel_axis, first.x.rank)


def _passes_factors(ref: Ref, first: WeightedLayer) -> bool:
    if (
        not isinstance(ref.op, Relu | LeakyRelu | Add | MaxPool | AveragePool | GlobalAveragePool | Flatten)
        or ref.op.outputs != 1
    ):
        return False
    shapes = [getattr(each.type, "shape", None) for each in ref.operands]
    if not _is_linear(ref) or ref.scope is not first.call.scope or any(len(s or ()) != first.x.rank for s in shapes):
        return False
    if isinstance(ref.op, Flatten):
        return ref.op.axis == 1 and ref.shape[1] == ref.operands[0].shape[first.channel_axis]
    return getattr(ref.op, "channel_axis", first.channel_axis) == first.channel_axis


def chain_factors(ranges: Sequence[ChannelRanges]) -> Array | None:
    """The factor for each channel of values that share them. None if they are even enough as they are."""
    shares = [each.peak / each.peak.max() for each in ranges if 0 < each.peak.max() < np.inf]
    if len(shares) < len(ranges):
        return None
    factors = np.maximum(np.max(shares, 0), _QUIETEST) ** -_CHAIN_STRENGTH
    return factors.astype(np.float32) if factors.mean() > 1.1 else None


def scale_chain(b: Transaction, chain: Chain, factors: Array) -> None:
    """Stage the chain with each channel multiplied by its factor. Its readers give the same values as before."""
    writers = {layer.call.id for layer in chain.writers}
    readers = {layer.call.id for layer in chain.readers}
    layers = {layer.call.id: layer for layer in (*chain.writers, *chain.readers)}
    between = {ref.id for ref in chain.between}
    scaled: dict[int, Ref] = {}
    b.matched = [id for id in b.module.post_order() if id in layers or id in between]
    for ref in map(b.module.__getitem__, b.matched):
        if ref.id in between:
            scaled[ref.id] = b.like(ref, *(scaled[each.id] for each in ref.operands))
            continue
        layer = layers[ref.id]
        matrix, biases = layer.matrix(), layer.biases()
        if ref.id in readers:
            matrix = matrix / layer.by_input(factors, len(matrix))
        if ref.id in writers:
            matrix = matrix * factors.reshape(len(matrix), 1, -1)
            biases = None if biases is None else biases * factors
        weight = b.const(np.ascontiguousarray(layer.arranged(matrix)[0]))
        made = layer.apply(b, scaled.get(layer.x.id, layer.x), weight, None if biases is None else b.const(biases))
        if ref.id in writers:
            scaled[ref.id] = made
        else:
            b.replace(layer.result, made)


def own_factors(layer: WeightedLayer, matrix: Array, ranges: ChannelRanges) -> Array | None:
    """The factors for a Mul in front of a layer, by the error that they leave. None if it is not worth its time."""
    peak = ranges.peak
    if not 0 < peak.max() < np.inf:
        return None
    magnitudes = np.abs(matrix)
    norms = np.square(matrix).sum(2, keepdims=True)
    squares = layer.by_input(ranges.mean_square, len(matrix))

    def error(factors: Array) -> float:
        by_input = layer.by_input(factors, len(matrix))
        step = ((ranges.high * factors).max() - (ranges.low * factors).min()) / 255
        weight_steps = np.square((magnitudes / by_input).max(1) / 127).sum(1)
        of_weights = weight_steps @ (squares * np.square(by_input)).sum((1, 2))
        return float(step**2 * (norms / np.square(by_input)).sum() + _LEFT_BY_FEEDBACK * of_weights)

    tried = (
        np.maximum(peak / np.quantile(peak[peak > 0], at, method="lower"), 1) ** -power for at, power in _STRENGTHS
    )
    best: Array = min(tried, key=error).astype(np.float32)
    return best if error(best) < _WORTH_A_MUL * error(np.ones_like(best)) else None
