"""Operators that are linear in their weights, and how each takes in an affine step on either side."""

from __future__ import annotations

import math

import numpy as np

from passlens.engine.ir import Array, Builder, Tensor, dtypes
from passlens.engine.ops import (
    Add,
    BatchNormalization,
    Conv,
    Convolution,
    ConvTranspose,
    Gemm,
    LayerNormalization,
    RMSNormalization,
)
from passlens.engine.ops.common.layouts import to_plain
from passlens.engine.passes.common.gemm import as_gemm
from passlens.engine.passes.fusion.affine import (
    Affine,
    as_float64,
    channel_axis,
    checked_constant,
    is_small_shift,
    least_normal,
    on_axis,
    require_no_cancellation,
    rounding_error,
)
from passlens.engine.passes.simplify.guards import require_smooth_readers
from passlens.engine.rewrite import Ref, Refusal, const, either, known, op, optional, require, rest
from passlens.engine.targets import target_of

_CHECKED_AT_ONCE = 1 << 16
CONVOLUTIONS = (Conv, ConvTranspose)
_weighted = op.where(
    lambda kind: issubclass(kind, CONVOLUTIONS) or kind.ends_in_scale, "a convolution or a normalisation"
)

#: A Gemm or a MatMul with constant weights. A MatMul has its bias, if any, in an Add.
FULLY_CONNECTED = either(
    op["Gemm", "MatMul"]("_", const(), optional(const())).any_attrs(),
    op.Add(op.MatMul("_", const()), const()),
)
LINEAR = either(
    _weighted("_", const(), optional(const()), rest(), layout=..., weight_layout=...).any_attrs(),
    FULLY_CONNECTED,
)

# A copy of a shared weight of up to this many elements does not noticeably grow a file.
_FREELY_COPIED = 1024
# The share of a shift that may be rounded away when it joins a bias.
_LOST_SHARE = 0.01
# Adding a huge number and taking it off again is a way to round. A bias may be this many times a small shift.
_BIAS_OVER_SHIFT = 32
# If every scale is below this, even float32 weights are checked for underflow.
_TINY_SCALE = 1e-6
# A weight with a greater relative error has lost digits as a subnormal. Trained weights always have a few near 0.
_SPOILT_WEIGHT = 2.0**-8
_SPOILT_SHARE = 0.02
_SMALL_SCALE = 2.0**-7


class Linear:
    """A node that is linear in a constant weight, with perhaps a constant bias. Its axes are counted from the end."""

    #: The channel axis of the result, and of the data.
    channel_axis: int
    input_axis: int
    #: How many channels the data has, and the result.
    inputs: int
    outputs: int

    def __init__(self, node: Ref, core: Ref, bias: Ref | None) -> None:
        #: `core` reads the weight. It is `node` itself, unless that is the Add after a MatMul.
        self.node, self.core, self.bias = node, core, bias
        self.x, self.weight = core.operands[:2]
        require(bias is None or bias.is_const, "{} [is|is not] a constant", bias)
        require(
            not (self.weight.is_const and self.weight.tensor.storage),
            "{} is stored [as a dense array|sparse, shuffled or packed]",
            self.weight,
        )
        require(not core.op.quant and dtypes.is_float(self.weight.dtype), "{} [works|does not work] on floats", core)
        require(self.weight.tensor_type.size != 0, "{} [is not|is] empty", self.weight)
        require(core.op.outputs == 1, "{} has [one output|several outputs]", core)

    @staticmethod
    def of(node: Ref) -> Linear:
        """What a node that matches `LINEAR` does. If its weight is computed, a Mul scales that."""
        if node.op.ends_in_scale or isinstance(node.op, CONVOLUTIONS):
            return (Norm if node.op.ends_in_scale else LinearConvolution)(node, node, node.input(2))
        return FullyConnected.of(node)

    def followed_by(self, b: Builder, step: Affine) -> Ref:
        """A node that gives what `step` makes of this one's result."""
        raise NotImplementedError

    def preceded_by(self, b: Builder, x: Ref, step: Affine) -> Ref:
        """A node that gives from `x` what this one gives from `step` of `x`."""
        raise NotImplementedError

    def require_own_weight(self) -> None:
        """Refuse if a changed weight would be a large second copy."""
        alone = self.weight.user_count == 1 or self.weight.tensor.size <= _FREELY_COPIED
        require(
            alone,
            "[the weight {} is small or not shared|the large weight {} is shared, and would be stored twice]",
            self.weight,
        )

    def offset(self) -> Array:
        """What the bias adds."""
        return as_float64(self.bias) if self.bias else np.zeros(())

    def scaled_weight(self, b: Builder, scale: Array) -> Ref:
        weight, dtype = self.weight, self.weight.dtype
        if (scale == 1).all():
            return weight
        self._require_no_exact_result_is_rounded()
        if (dtypes.bits(dtype) >= 32 and np.abs(scale).max() >= _TINY_SCALE) or not weight.is_const:
            product = b.Mul(weight, checked_constant(b, scale, dtype, is_factor=True))
            return b.fold(product) if weight.is_const else product
        _require_precise_products(weight.tensor, scale)
        # Rounded once, and derived, so that no copy of the weight is kept.
        exact = b.Mul(b.fold(b.Cast(weight, to=dtypes.FLOAT64)), b.const(scale, dtypes.FLOAT64))
        return b.fold(b.Cast(b.fold(exact), to=dtype, saturate=0))

    def new_bias(self, b: Builder, step: Affine) -> Ref | None:
        """`step` of the bias, or None if there is still none."""
        if not self.bias and not step.shifts:
            return None
        dtype = (self.bias or self.weight).dtype
        total = np.asarray(self.offset() * step.scale + step.shift)
        made = checked_constant(b, total, dtype)
        if step.scales:  # the product is rounded anew, at the size of the bias that may cancel it
            require_no_cancellation(total * (np.abs(step.scale) > 1), self.node, gain=1)
        if step.shifts:
            cancelled = self.offset() * (np.abs(total) < np.abs(step.shift) / 2)
            is_harmless = is_small_shift(cancelled / _BIAS_OVER_SHIFT, dtype)
            require(is_harmless, "the shift [does not|would] cancel a large bias")
            lost = rounding_error(total, dtype).max(initial=0)
            require(
                lost <= _LOST_SHARE * np.abs(step.shift).max(), "the shift [is not|would be] rounded away in the bias"
            )
        return made

    def _require_no_exact_result_is_rounded(self) -> None:
        """Refuse to scale whole-number weights before a step function.

        Whole weights make exact sums of whole data. Once scaled they do not, which a step function would show.
        """
        try:
            require_smooth_readers(self.node)
        except Refusal:
            if self.weight.is_const and self.weight.tensor.all(lambda part: part % 1 == 0):
                raise

    def inputs_step(self, step: Affine, count: int) -> Affine:
        step = step.along(self.input_axis, count)
        require(is_small_shift(step.shift, self.x.dtype), "the shift is [too small|large enough] to cancel the data")
        return step


def _require_precise_products(weight: Tensor, scale: Array) -> None:
    """Refuse unless `weight * scale` is finite and keeps its digits in the weight's type. It goes by blocks of rows."""
    dtype, name, rank = weight.dtype, dtypes.short_name(weight.dtype), len(weight.shape)
    scale = scale.astype(np.float64).reshape((1,) * (rank - scale.ndim) + scale.shape)
    alike = tuple(axis for axis, size in enumerate(scale.shape) if size == 1)
    peaks, array, spoilt_count, is_spoilt_by_small_scale = np.zeros(scale.shape), weight.array, 0, False
    step = max(_CHECKED_AT_ONCE * len(array) // array.size, 1)
    for start in range(0, len(array), step):
        rows = slice(start, start + step)
        own = rows if len(scale) > 1 else slice(None)
        scaled, size = np.abs(array[rows] * scale[own]), np.abs(scale[own])
        peaks[own] = np.maximum(peaks[own], scaled.max(alike, keepdims=True, initial=0))
        # One small weight can matter as much as all the others, if its data is large. A small scale says that it is.
        spoilt = (rounding_error(scaled, dtype) > _SPOILT_WEIGHT * scaled) & (size < 1)
        spoilt_count += int(np.count_nonzero(spoilt))
        is_spoilt_by_small_scale |= bool((spoilt & (size < _SMALL_SCALE)).any())
    require(
        ((peaks >= least_normal(dtype)) | (peaks == 0)).all(), "the scaled weights [do not|would] underflow {}", name
    )
    harmless = spoilt_count <= _SPOILT_SHARE * array.size and not is_spoilt_by_small_scale
    require(harmless, "the scaled weights [keep|would lose] their digits in {}", name)
    require(np.isfinite(rounding_error(peaks, dtype)).all(), "the new constants [are|would not be] finite in {}", name)


class LinearConvolution(Linear):
    """Conv, whose weight is [out, in / group, ...] in ONNX's order, or ConvTranspose: [in, out / group, ...]."""

    def __init__(self, node: Ref, core: Ref, bias: Ref | None) -> None:
        super().__init__(node, core, bias)
        self.transposed, rank = isinstance(node.op, ConvTranspose), self.weight.rank
        self.channel_axis = self.input_axis = channel_axis(node, rank)
        layout = node.as_a(Convolution).weight_layout
        perm = to_plain(layout, "IO" if self.transposed else "OI").perm if layout else tuple(range(rank))
        #: The weight's axes in ONNX's order, and its shape in that order.
        self.order = known(perm, "the weight layout of {} has [no blocks|blocks]", node, found=layout)
        self.shape = [self.weight.static_shape[axis] for axis in self.order]
        counts = self.shape[1] * node.as_a(Convolution).group, self.shape[0]
        self.inputs, self.outputs = counts[::-1] if self.transposed else counts

    @property
    def is_depthwise(self) -> bool:
        return not self.transposed and self.shape[1] == 1

    def followed_by(self, b: Builder, step: Affine) -> Ref:
        step = step.along(self.channel_axis, self.outputs)
        weight = self.scaled_weight(b, self._spread(step.scale, by_group=self.transposed))
        return b.like(self.node, self.x, weight, self.new_bias(b, step))

    def preceded_by(self, b: Builder, x: Ref, step: Affine) -> Ref:
        if step.shifts:
            require(self.takes_input_shift, "{} reads [no padding|padding], which the shift would change", self.node)
        step, bias = self.inputs_step(step, self.inputs), self.bias
        if step.shifts:
            shifted = self.weight.array * self._spread(step.shift, by_group=True)
            require_no_cancellation(shifted, self.node)
            sums = np.moveaxis(shifted, self.order[0], 0).reshape(self.outputs, -1).sum(1)
            bias = checked_constant(b, self.offset() + sums, self.weight.dtype)
        weight = self.scaled_weight(b, self._spread(step.scale, by_group=not self.transposed))
        return b.like(self.node, x, weight, bias)

    @property
    def takes_input_shift(self) -> bool:
        conv = self.node.as_a(Convolution)
        return not (self.transposed or any(conv.pads) or (conv.pads_to_same and math.prod(self.shape[2:]) > 1))

    def _spread(self, values: Array, by_group: bool) -> Array:
        """A number for each channel, shaped against the weight's first axis, or `by_group` against its second."""
        group = self.node.as_a(Convolution).group
        table = values.reshape(group, -1).repeat(self.shape[0] // group, 0) if by_group else values[:, None]
        spread = table.reshape(table.shape + (1,) * (len(self.shape) - 2))
        return spread.transpose([self.order.index(axis) for axis in range(spread.ndim)])


class FullyConnected(Linear):
    """Gemm, or MatMul with a matrix on the right."""

    alpha: float
    beta: float

    def __init__(self, node: Ref, core: Ref, bias: Ref | None) -> None:
        super().__init__(node, core, bias)
        require(self.weight.rank == 2, "{} [is|is not] a matrix", self.weight, found=self.weight.type)
        self.is_gemm = isinstance(core.op, Gemm)
        gemm = as_gemm(core)
        self.alpha, self.beta = gemm.alpha, gemm.beta
        self.channel_axis, self.input_axis = -1, -2 if gemm.transA else -1
        #: Whether the weight is [out, in].
        self.transposed = bool(gemm.transB)
        self.inputs, self.outputs = self.weight.static_shape[:: -1 if self.transposed else 1]
        if node != core:
            require(node.shape == core.shape, "{} [keeps|does not keep] the shape of {}", node, core, found=node.type)

    @staticmethod
    def of(node: Ref) -> FullyConnected:
        """What a node that matches `FULLY_CONNECTED` does."""
        if not isinstance(node.op, Add):
            return FullyConnected(node, node, node.input(2))
        core, bias = sorted(node.operands, key=lambda operand: operand.is_const)
        return FullyConnected(node, core, bias)

    @property
    def takes_bias(self) -> bool:
        """Whether a bias costs no further node."""
        return self.is_gemm or self.bias is not None or self.x.tensor_type.rank == 2

    def offset(self) -> Array:
        return super().offset() * self.beta if self.beta else np.zeros(super().offset().shape)

    def matrix(self) -> Array:
        """The weight as [in, out], with alpha."""
        array = self.weight.array.T if self.transposed else self.weight.array
        return array if self.alpha == 1 else array * self.alpha

    def followed_by(self, b: Builder, step: Affine) -> Ref:
        if step.shifts and not step.scales:
            require(
                self.takes_bias,
                "{} is [a product of matrices, as|not a product of matrices, and] only Gemm has a bias",
                self.core,
                found=self.x.type,
            )
        step = step.along(self.channel_axis, self.outputs)
        weight = self.scaled_weight(b, on_axis(step.scale, -2 if self.transposed else -1))
        return self.rebuilt(b, self.x, weight, self.new_bias(b, step))

    def preceded_by(self, b: Builder, x: Ref, step: Affine) -> Ref:
        step = self.inputs_step(step, self.inputs)
        sums = np.zeros(())
        if step.shifts:
            matrix = self.matrix()
            require_no_cancellation(step.shift * np.maximum(matrix.max(1), -matrix.min(1)), self.node)
            # In float32 the order of the sum would show, and BLAS chooses that by the address of the weight.
            sums = np.einsum("i,ij", step.shift, matrix, dtype=np.float64)
        bias = checked_constant(b, self.offset() + sums, self.weight.dtype) if self.bias or step.shifts else None
        return self.rebuilt(b, x, self.scaled_weight(b, on_axis(step.scale, -1 if self.transposed else -2)), bias)

    def rebuilt(self, b: Builder, x: Ref, weight: Ref, bias: Ref | None, **gemm_attrs: float) -> Ref:
        """This node on other operands. `bias` is added as it is."""
        activation = self.node.op.activation
        if self.is_gemm:
            return b.like(self.core, x, weight, bias, beta=1.0, **gemm_attrs)
        if bias is None:
            return b.like(self.core, x, weight)
        if x.tensor_type.rank == 2:
            target = target_of(b.module)
            require(target.has(Gemm), "the target {} [has|lacks] Gemm", target)
            return b.add(Gemm(activation=activation), x, weight, bias, name=self.core.node.name)
        return b.Add(b.like(self.core, x, weight, activation=""), bias, activation=activation)


class Norm(Linear):
    """A normalisation, whose weight scales its result element by element."""

    def followed_by(self, b: Builder, step: Affine) -> Ref:
        node = self.node
        if isinstance(node.op, (LayerNormalization, RMSNormalization)):
            step = self._within_normalised_axes(step, node.op.axis)
        else:
            step = step.along(channel_axis(node, node.rank), self.weight.tensor.size)
        require(not step.shifts or not isinstance(node.op, RMSNormalization), "{} has [a|no] bias", node)
        weight = checked_constant(b, as_float64(self.weight) * step.scale, self.weight.dtype, is_factor=True)
        return b.like(node, self.x, weight, self.new_bias(b, step), *node.inputs[3:])

    def preceded_by(self, b: Builder, x: Ref, step: Affine) -> Ref:
        node = self.node
        if not isinstance(node.op, BatchNormalization) or node.op.training_mode:
            raise Refusal("{} [has|does not have] fixed statistics", node)
        step = step.along(channel_axis(node, node.rank), self.weight.tensor.size)
        require(step.scale.all(), "[no|a] scale is 0")
        require(
            is_small_shift(step.shift / _BIAS_OVER_SHIFT, x.dtype),
            "the shift is [too small|large enough] to round the data",
        )
        _, gamma, beta, mean, variance = node.operands
        require_no_cancellation(step.shift * as_float64(gamma) / np.sqrt(as_float64(variance) + node.op.epsilon), node)
        moved = checked_constant(b, (as_float64(mean) - step.shift) / step.scale, mean.dtype)
        return b.like(
            node,
            x,
            checked_constant(b, as_float64(gamma) * step.scale, gamma.dtype, is_factor=True),
            beta,
            moved,
            variance,
        )

    def _within_normalised_axes(self, step: Affine, axis: int) -> Affine:
        count = len(self.node.shape[axis:])
        for values in step:
            inside = math.prod(values.shape[:-count]) == 1
            require(inside, "the constant varies [only along|outside] the normalised axes", found=list(values.shape))
        scale, shift = (values.reshape(values.shape[-count:]) for values in step)
        # Runtimes want a scale and a bias of one shape.
        return Affine(*np.broadcast_arrays(scale, shift, self.weight.array)[:2])
