"""The forms that a quantised layer can take, in standard ONNX operators that runtimes fuse into integer kernels."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

import numpy as np

from passlens.engine.ir import Array, DType, Module, Ref, Tensor, Transaction, dtypes
from passlens.engine.ops import Add, Clip, DequantizeLinear, QuantizeLinear, Relu
from passlens.engine.passes.lossy.base import widened_weight
from passlens.engine.passes.lossy.layers import Convolutional, Dense, Embedding, WeightedLayer, with_activation
from passlens.engine.passes.lossy.rounding import Rounded
from passlens.engine.precision.probing import is_outermost
from passlens.engine.precision.ranges import ByteGrid

_OPSET_OF_AXES, _OPSET_OF_BLOCKS = 13, 21
_LARGEST_BIAS = 2**30


class LayerForm(Enum):
    """How a layer computes."""

    STATIC = "static"
    DYNAMIC = "dynamic"
    PER_ROW = "dynamic by row"
    WEIGHTS = "weights only"
    #: Weights only, in 8 bits where 4 were asked for.
    WIDER = "widened to 8 bits"
    FLOAT = "float"

    @property
    def computes(self) -> bool:
        """Whether it computes in integers."""
        return self in (LayerForm.STATIC, LayerForm.DYNAMIC, LayerForm.PER_ROW)


class Quantised(NamedTuple):
    """All that is needed to stage a layer in one form."""

    form: LayerForm
    weights: Rounded
    #: What each channel of the data is multiplied by first. The weights have been divided by it.
    factors: Array | None = None
    #: For a static layer, the grid of its data, and that of its result unless that stays in float.
    data: ByteGrid | None = None
    result: ByteGrid | None = None


class Stager:
    """Stages quantised layers in one module, and shares the constants and conversions that they have in common.

    With `for_mobile`, activations are signed, and all is spelled in Q/DQ pairs, as TFLite and Circle need.
    """

    def __init__(self, module: Module, for_mobile: bool) -> None:
        self.module, self.for_mobile = module, for_mobile
        self._activations: DType = np.dtype(np.int8 if for_mobile else np.uint8)
        self._constants: dict[Tensor, int] = {}

    def commit(self, rule: str, layer: WeightedLayer, how: Quantised) -> bool:
        """Quantise a layer in one rewrite. False if that was skipped."""
        b = Transaction(self.module, rule, layer.call)
        self._raise_opset(b, _OPSET_OF_BLOCKS if how.weights.block else _OPSET_OF_AXES)
        x, last = b[layer.x.id], last_of(layer, how)
        if how.factors is not None:
            x = b.Mul(x, layer.along_channels(how.factors))
        if isinstance(layer, Embedding):
            result = self._lookup(b, layer, how.weights)
        elif how.form is LayerForm.STATIC:
            result = self._static(b, layer, x, how)
        else:
            bias = None if (biases := _biases(layer, how.weights)) is None else b.const(biases)
            if isinstance(layer, Dense) and how.form.computes:
                result = layer.finish(b, self._dynamic(b, layer, x, how), bias)
            elif isinstance(layer, Dense) and how.weights.block:
                result = layer.finish(b, layer.named(b, b.MatMul(x, self._in_blocks(b, how.weights))), bias)
            else:
                result = layer.apply(b, x, self._weight(b, layer, how), bias)
        if last != layer.result:
            result = b.like(last, result, *last.inputs[1:])
        b.matched = list(dict.fromkeys([layer.call.id, layer.result.id, last.id]))
        b.replace(last, self.on_grid(b, result, how.result) if how.result else result)
        if (rewrite := b.commit()) is not None:
            made = ((id, b[id]) for id, node in rewrite.after.items() if node and id in b.staged)
            self._constants |= {ref.tensor: id for id, ref in made if ref.is_const and ref.rank > 1}
        return rewrite is not None

    def on_grid(self, b: Transaction, x: Ref, grid: ByteGrid) -> Ref:
        """`x` through a QuantizeLinear and a DequantizeLinear, which another reader may have made already."""
        self._raise_opset(b, _OPSET_OF_AXES)
        for quantiser in x.users:
            for twin in quantiser.users if isinstance(quantiser.op, QuantizeLinear) else ():
                if grid_of(twin) == grid and twin.scope is b.scope:
                    return twin
        if not self.for_mobile and _is_float_layer_on_grid(x):
            # ONNX Runtime would quantise such a layer by itself. The grid clips there anyway.
            x = b.Max(x, float(grid.low))
        step, zero = self._parameters(b, grid)
        return b.DequantizeLinear(b.QuantizeLinear(x, step, zero), step, zero)

    def constant_on_grid(self, b: Transaction, array: Array, grid: ByteGrid) -> Ref:
        step, zero = self._parameters(b, grid)
        return b.DequantizeLinear(QuantizeLinear().run(array, step.array, zero.array), step, zero)

    def _parameters(self, b: Transaction, grid: ByteGrid) -> tuple[Ref, Ref]:
        zero = grid.zero + np.iinfo(self._activations).min
        return b.const(grid.step, dtypes.FLOAT32), b.const(zero, self._activations)

    def _raise_opset(self, b: Transaction, opset: int) -> None:
        b.info = b.info._replace(opset=max(b.info.opset, opset))

    def _shared(self, b: Transaction, levels: Array) -> Ref:
        tensor = Tensor(np.ascontiguousarray(levels))
        known = self._constants.get(tensor)
        return b[known] if known is not None and known in self.module.nodes else b.const(tensor)

    def _static(self, b: Transaction, layer: WeightedLayer, x: Ref, how: Quantised) -> Ref:
        assert how.data
        if (grid := grid_of(x)) is None:
            x, grid = self.on_grid(b, x, how.data), how.data
        bias = None
        if (biases := _biases(layer, how.weights)) is not None:
            how = how._replace(weights=_with_room_for(how.weights, biases / grid.step))
            steps = how.weights.steps.ravel() * np.float32(grid.step)
            levels = np.rint(biases / steps.astype(np.float64)).astype(np.int32)
            bias = b.DequantizeLinear(levels, steps, np.zeros_like(levels), axis=0)
        return layer.apply(b, x, self._weight(b, layer, how), bias)

    def _dynamic(self, b: Transaction, layer: Dense, x: Ref, how: Quantised) -> Ref:
        peaks = None
        if how.form is LayerForm.PER_ROW:
            peaks = b.Add(b.ReduceMax(b.Abs(x), [-1]), 1e-30)
            x = b.Div(x, peaks)
        parts = b.DynamicQuantizeLinear(x)
        levels, step, zero = (b.item(parts, index) for index in range(3))
        sums = layer.named(b, b.MatMulInteger(levels, self._shared(b, how.weights.levels[0]), zero))
        product = b.Mul(b.Cast(sums, to=dtypes.FLOAT32), b.Mul(step, how.weights.steps.ravel()))
        return b.Mul(product, peaks) if peaks else product

    def _in_blocks(self, b: Transaction, weights: Rounded) -> Ref:
        levels = self._shared(b, weights.levels[0].astype(dtypes.dtype_of(f"i{weights.bits}")))
        return b.DequantizeLinear(levels, weights.steps[0], axis=0, block_size=weights.block)

    def _weight(self, b: Transaction, layer: WeightedLayer, how: Quantised) -> Ref:
        weights = how.weights
        levels, axis = layer.arranged(weights.levels)
        stored, steps = self._shared(b, levels), weights.steps.ravel()
        is_folded = isinstance(layer, Convolutional) or not is_outermost(layer.call)
        if how.form is LayerForm.WEIGHTS and is_folded and not self.for_mobile:
            # ONNX Runtime folds these when it loads the model. It would run the DequantizeLinear of a convolution in
            # every inference, and fails to load that of a product in a branch.
            shape = [-1 if each == axis else 1 for each in range(levels.ndim)]
            return b.Mul(widened_weight(b, stored), steps.reshape(shape))
        return b.DequantizeLinear(stored, steps, np.zeros(len(steps), np.int8), axis=axis)

    def _lookup(self, b: Transaction, layer: Embedding, weights: Rounded) -> Ref:
        """The rows are picked first, so that the table is never converted as a whole."""
        rows = b.like(layer.call, self._shared(b, layer.arranged(weights.levels)[0]), layer.x)
        steps = b.Gather(self._shared(b, weights.steps.reshape(-1, 1)), layer.x)
        return b.Mul(b.Cast(rows, to=dtypes.FLOAT32), steps)


def last_of(layer: WeightedLayer, how: Quantised) -> Ref:
    """The node whose value the quantised layer gives."""
    return with_activation(layer.result) if how.result else layer.result


def grid_of(ref: Ref) -> ByteGrid | None:
    """The 8-bit grid that a value is on, if it comes from a DequantizeLinear with one."""
    if not isinstance(ref.op, DequantizeLinear) or len(ref.operands) != 3:
        return None
    _, step, zero = ref.operands
    if not all(each.is_const and each.tensor.size == 1 for each in (step, zero)) or zero.dtype not in ("i1", "u1"):
        return None
    return ByteGrid(step.scalar, zero.scalar - np.iinfo(zero.dtype).min)


def _is_float_layer_on_grid(ref: Ref) -> bool:
    """Whether it is the result of a layer that was left in float, and whose data is dequantised."""
    while isinstance(ref.op, Relu | Clip) or (isinstance(ref.op, Add) and ref.operands[1].is_const):
        ref = ref.operands[0]
    return ref.op.sums_products and [isinstance(x.op, DequantizeLinear) for x in ref.operands[:2]] == [True, False]


def _biases(layer: WeightedLayer, weights: Rounded) -> Array | None:
    biases, correction = layer.biases(), weights.correction
    return correction if biases is None else biases if correction is None else biases + correction


def _with_room_for(weights: Rounded, biases: Array) -> Rounded:
    """The weights on coarser steps, for each output whose bias would not fit in 32 bits."""
    least = (np.abs(biases) / _LARGEST_BIAS).reshape(weights.steps.shape)
    if (weights.steps >= least).all():
        return weights
    steps = np.maximum(weights.steps, least).astype(np.float32)
    return weights._replace(levels=np.rint(weights.levels * (weights.steps / steps)).astype(np.int8), steps=steps)
