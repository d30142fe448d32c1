"""The layers that have weights to quantise, each seen as a product of rows of data with a matrix."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from passlens.engine.driver.attempts import NotApplicable
from passlens.engine.ir import Array, Builder, Ref, dtypes, require
from passlens.engine.ops import Add, Cast, Clip, Conv, Convolution, ConvTranspose, Gather, Gemm, MatMul, Relu
from passlens.engine.ops.common.layouts import Relayout
from passlens.engine.ops.kernels.windows import padded, taps

#: A smaller table of embeddings saves nothing worth an error.
_SMALLEST_TABLE = 4096


class WeightedLayer:
    """A call with a constant weight. Its matrix is [groups, inputs, outputs], where a table has one column a row."""

    #: The axis of the channels in the data and in the result.
    channel_axis = -1
    #: How many elements of a row come from one channel of the data.
    window = 1

    def __init__(self, call: Ref, x: Ref, weight: Ref, bias: Ref | None = None) -> None:
        self.call, self.x, self.weight, self.bias = call, x, stored(weight), bias and stored(bias)
        self._read_weight = weight
        #: The last node of the layer, which is the Add of its bias if that is a node of its own.
        self.result = call
        require(self.weight.is_const, "the weight of {} [is|is not] a constant", call, found=weight)
        if self.bias:
            require(self.bias.is_const, "the bias of {} [is|is not] a constant", call, found=bias)
        is_real = weight.dtype == dtypes.FLOAT32 and call.op.quant is None and self.weight.tensor.size
        require(is_real, "{} [has|does not have] float32 weights and results", call, found=weight.type)

    def matrix(self) -> Array:
        raise NotImplementedError

    def arranged(self, matrix: Array) -> tuple[Array, int]:
        """A matrix as the weight of the quantised layer, and the axis of its outputs there."""
        raise NotImplementedError

    def rows(self, x: Array, count: int, random: np.random.Generator) -> Array | None:
        """At most `count` of the rows that the matrix is multiplied with, as [groups, rows, inputs]."""
        return None

    def apply(self, b: Builder, x: Ref, weight: Ref, bias: Ref | None) -> Ref:
        """Stage the layer on other operands. The weight is `arranged`."""
        raise NotImplementedError

    def biases(self) -> Array | None:
        return _floats(self.bias).ravel() if self.bias else None

    def by_input(self, channels: Array, groups: int) -> Array:
        """One number for each channel of the data, shaped to multiply the matrix."""
        return np.repeat(channels, self.window).reshape(groups, -1, 1)

    def along_channels(self, channels: Array) -> Array:
        """One number for each channel, shaped to multiply the data."""
        return channels.reshape(-1, *[1] * (0 if self.channel_axis < 0 else self.x.rank - 1 - self.channel_axis))

    @cached_property
    def is_shared(self) -> bool:
        """Whether other layers read its weight, so that all must round it alike to go on sharing it."""
        return sum(type(user.op) is type(self.call.op) for user in self._read_weight.users) > 1


class Dense(WeightedLayer):
    """A MatMul with the Add of its bias, or a Gemm."""

    def __init__(self, call: Ref) -> None:
        x, weight, *bias = call.operands
        super().__init__(call, x, weight, *bias)
        require(weight.rank == 2, "the weight of {} [is|is not] a matrix", call, found=weight.type)
        require(x.rank >= 1, "{} [has|has not] an axis", x)
        self.gemm = call.op if isinstance(call.op, Gemm) else Gemm()
        require(not self.gemm.transA, "{} [does not transpose|transposes] its data", call)
        self.width = weight.static_shape[0 if self.gemm.transB else 1]
        require(not self.bias or self._is_bias(self.bias), "the bias of {} [is|is not] one row", call)
        if not (self.bias or call.op.activation) and (add := sole_reader(call)) and isinstance(add.op, Add):
            other = next((stored(each) for each in add.operands if each != call), None)
            if other and other.is_const and self._is_bias(other) and other.rank <= call.rank and not add.op.quant:
                self.bias, self.result = other, add

    def _is_bias(self, bias: Ref) -> bool:
        return bias.tensor.size == self.width and bias.static_shape[-1:] in ((), (self.width,))

    def matrix(self) -> Array:
        weight = _floats(self.weight).T if self.gemm.transB else _floats(self.weight)
        return (weight if self.gemm.alpha == 1 else weight * np.float32(self.gemm.alpha))[None]

    @property
    def _stays_gemm(self) -> bool:
        return isinstance(self.call.op, Gemm) and self.result == self.call

    def arranged(self, matrix: Array) -> tuple[Array, int]:
        return (matrix[0].T, 0) if self._stays_gemm and self.gemm.transB else (matrix[0], 1)

    def biases(self) -> Array | None:
        beta = self.gemm.beta if self.result == self.call else 1
        return _floats(self.bias).ravel() * np.float32(beta) if self.bias else None

    def rows(self, x: Array, count: int, random: np.random.Generator) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        return (rows if len(rows) <= count else rows[random.choice(len(rows), count, replace=False)])[None]

    def apply(self, b: Builder, x: Ref, weight: Ref, bias: Ref | None) -> Ref:
        if self._stays_gemm:
            return b.like(self.call, x, weight, bias, alpha=1.0, beta=1.0)
        return self.finish(b, self.named(b, b.MatMul(x, weight)), bias)

    def named(self, b: Builder, product: Ref) -> Ref:
        """Let a staged product take the layer's name and its place in the lineage."""
        b.derived_from[product.id] = self.call.id
        node = self.call.node
        return b.relabel(product, name=node.name, span=node.span, annotations=node.annotations)

    def finish(self, b: Builder, product: Ref, bias: Ref | None) -> Ref:
        """Stage the bias and the fused activation."""
        if self.result != self.call:
            return b.like(self.result, product, bias)
        result = b.Add(product, bias) if bias else product
        return b.activated(result, self.call.op.activation) if self.call.op.activation else result


class Convolutional(WeightedLayer):
    """A Conv or a ConvTranspose, in any layout without blocks."""

    def __init__(self, call: Ref) -> None:
        super().__init__(call, *call.operands)
        self.op = op = call.as_a(Convolution)
        self.is_transposed = isinstance(op, ConvTranspose)
        self._ways: dict[int, Relayout] = op.operand_ways()
        self._shape = op.plain_shape(1, self.weight.static_shape)
        require(len(self._shape) == self.weight.rank == self.x.rank, "the layout of {} [has no|has] blocks", call)
        if self.is_transposed:
            require(op.group == 1, "{} has [one group|several groups]", call)
        self.channel_axis, self.window = op.channel_axis, math.prod(self._shape[2:])

    def matrix(self) -> Array:
        weight = self._ways[1].array(_floats(self.weight)) if 1 in self._ways else _floats(self.weight)
        weight = weight.swapaxes(0, 1) if self.is_transposed else weight
        return weight.reshape(self.op.group, len(weight) // self.op.group, -1).swapaxes(1, 2)

    def arranged(self, matrix: Array) -> tuple[Array, int]:
        weight = matrix.swapaxes(1, 2).reshape(matrix.shape[0] * matrix.shape[2], -1, *self._shape[2:])
        weight = weight.swapaxes(0, 1) if self.is_transposed else weight
        return self._ways[1].inverse.array(weight) if 1 in self._ways else weight, self.op.weight_output_axis

    def rows(self, x: Array, count: int, random: np.random.Generator) -> Array | None:
        if self.is_transposed:
            return None
        x = self._ways[0].array(x) if 0 in self._ways else x
        windows = self.op.windows(x.shape[2:], self._shape[2:])
        positions = [window.positions(length) for window, length in zip(windows, x.shape[2:], strict=True)]
        places = len(x) * math.prod(positions)
        if not places:
            return None
        chosen = np.sort(random.choice(places, min(count, places), replace=False))
        image, *place = np.unravel_index(chosen, (len(x), *positions))
        x = padded(x, windows)
        patches = np.stack([x[tap][image, :, *place] for tap in taps(windows, positions)], -1)
        return patches.reshape(len(chosen), self.op.group, -1).swapaxes(0, 1)

    def apply(self, b: Builder, x: Ref, weight: Ref, bias: Ref | None) -> Ref:
        return b.like(self.call, x, weight, bias)


class Embedding(WeightedLayer):
    """A Gather of rows from a table of embeddings."""

    def __init__(self, call: Ref) -> None:
        table, indices = call.operands
        if not (stored(table).is_const and table.rank == 2 and dtypes.is_float(table.dtype)):
            raise NotApplicable("{} [reads|does not read] a constant table of floats", call)
        super().__init__(call, indices, table)
        require(call.as_a(Gather).axis % 2 == 0, "{} [picks|does not pick] rows", call)
        is_large = self.weight.tensor.size >= _SMALLEST_TABLE and table.static_shape[1] >= 8
        require(is_large, "the table of {} [is|is not] large enough to be worth an error", call, found=table.type)

    def matrix(self) -> Array:
        return _floats(self.weight).T[None]

    def arranged(self, matrix: Array) -> tuple[Array, int]:
        return matrix[0].T, 0


def stored(ref: Ref) -> Ref:
    """The constant of float16 that a Cast widens, as weights in TFLite files are; or else the node itself."""
    is_widened = isinstance(ref.op, Cast) and ref.operands[0].is_const and ref.operands[0].dtype == np.float16
    return ref.operands[0] if is_widened else ref


def _floats(constant: Ref) -> Array:
    return constant.array.astype(np.float32, copy=False)


def is_layer_kind(ref: Ref) -> bool:
    return isinstance(ref.op, MatMul | Gemm | Conv | ConvTranspose | Gather)


def layer_at(call: Ref) -> WeightedLayer:
    """The layer of a call, or a refusal that says why it has none."""
    if not is_layer_kind(call):
        raise NotApplicable("{} [is|is not] a product, a convolution or a table of embeddings", call)
    return (
        Embedding(call)
        if isinstance(call.op, Gather)
        else Dense(call)
        if isinstance(call.op, MatMul | Gemm)
        else Convolutional(call)
    )


def sole_reader(ref: Ref) -> Ref | None:
    users = ref.users
    return users[0] if len(users) == 1 and users[0].scope is ref.scope else None


def with_activation(ref: Ref) -> Ref:
    """The Relu or the Clip that alone reads a node, if there is one. Integer kernels do both at once."""
    reader = sole_reader(ref)
    if (
        reader
        and isinstance(reader.op, Relu | Clip)
        and not reader.op.quant
        and all(x.is_const for x in reader.operands[1:])
    ):
        return reader
    return ref
