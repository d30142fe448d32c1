"""Why a layer makes its error: the grids that it rounds to, and what overflows in it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from passlens.engine.debug.verifying.losses.grids import GridMeter, GridUse
from passlens.engine.debug.verifying.losses.own_errors import OwnErrors
from passlens.engine.debug.verifying.losses.pairing import PairedLayer
from passlens.engine.debug.verifying.losses.report import Overflow
from passlens.engine.debug.verifying.losses.storage import as_real, grid_of, is_real
from passlens.engine.ir import Quantisation, Ref, dtypes
from passlens.engine.ops import ConvInteger, Convolution, DequantizeLinear, Gather, Gemm, MatMulInteger, Mul
from passlens.engine.precision.ranges import peak_of

#: Reading a larger weight twice would take longer than it is worth. It is a table of embeddings.
_LARGEST_WEIGHT = 1 << 24


def grids_of(own: OwnErrors, layer: PairedLayer) -> list[GridUse]:
    meters = ((ref, own.meters.get(ref.id)) for ref in layer.new_nodes)
    uses = [meter.use("result" if ref == layer.new else "data") for ref, meter in meters if meter]
    return [use for use in (*uses, *_weights(layer)) if use]


def _weights(layer: PairedLayer) -> Iterator[GridUse | None]:
    """The quantised constants that are a weight of the reference, rounded. One with a scale folded in is not."""
    if any(_may_scale(ref) for ref in (*(each for each in layer.old_nodes if each != layer.node), *_before(layer))):
        return
    originals = [(at, x) for at, x in enumerate(layer.node.operands) if x.is_const and is_real(x)]
    axis, is_alike = _output_axis(layer.node), type(layer.node.op) is type(layer.counterpart.op)
    for position, operand in enumerate(layer.counterpart.operands):
        stored = operand.operands[0] if isinstance(operand.op, DequantizeLinear) else operand
        if not stored.is_const or stored.tensor.size > _LARGEST_WEIGHT:
            continue
        for original in (x for at, x in originals if (at == position if is_alike else x.rank > 1)):
            exact, along = as_real(original.array, None), axis
            if isinstance(layer.counterpart.op, MatMulInteger) and axis == 0:  # it was a Gemm that transposes
                exact, along = exact.T, -1
            grid = exact.shape == stored.shape and (grid_of(stored) or _grid_of_sums(layer, stored, along))
            if grid and (grid.axis is None or len(grid.scale) == stored.shape[grid.axis]):
                meter = GridMeter(original.node.value_name, stored.id, along)
                meter.add(exact, grid, stored.array)
                yield meter.use("weight")


def _grid_of_sums(layer: PairedLayer, weight: Ref, axis: int) -> Quantisation | None:
    """That of the weight of an integer product, whose scale is the one constant factor on the way to its result."""
    product = layer.counterpart
    if not isinstance(product.op, MatMulInteger | ConvInteger) or weight != product.inputs[1]:
        return None
    factors = [x for ref in layer.new_nodes if isinstance(ref.op, Mul) for x in ref.operands if x.is_const]
    zero = next(iter(product.inputs[3:]), None)
    if len(factors) != 1 or (zero and not zero.is_const):
        return None
    scales, zeros = factors[0].array.ravel(), zero.array.ravel() if zero else np.zeros(1, int)
    if not {len(scales), len(zeros)} <= {1, weight.shape[axis]}:
        return None
    scale, zero_point = (tuple(each.tolist()) for each in np.broadcast_arrays(scales, zeros))
    return Quantisation(weight.dtype, scale, zero_point, axis % weight.rank if len(scale) > 1 else None)


def _output_axis(call: Ref) -> int:
    """The axis of a weight along which it could have a scale for each channel."""
    if isinstance(call.op, Convolution):
        return call.op.weight_output_axis
    return 0 if isinstance(call.op, Gather) or (isinstance(call.op, Gemm) and call.op.transB) else -1


def _before(layer: PairedLayer) -> list[Ref]:
    """The nodes of the version that lead to its product, such as the Mul that SmoothQuant puts there."""
    return layer.new_nodes[: layer.new_nodes.index(layer.counterpart)]


def _may_scale(ref: Ref) -> bool:
    return bool(ref.op.ends_in_scale or ref.op.exponents or ref.op.sums_products)


def narrowest(layer: PairedLayer) -> Ref | None:
    """A node of the layer with the float type of the least range."""
    reals = [each for ref in layer.new_nodes for each in (ref, *ref.operands) if is_real(each)]
    return min(reals, key=lambda ref: dtypes.greatest_float(ref.dtype), default=None)


def overflow_of(own: OwnErrors, layer: PairedLayer) -> Overflow | None:
    if not own.records[layer.new.id].overflows or not (narrow := narrowest(layer)):
        return None
    name, limit = narrow.dtype.name, dtypes.greatest_float(narrow.dtype)
    sources = [id for ref in layer.new_nodes for id in ref.node.inputs if id in own.records]
    constants = (x for ref in layer.old_nodes for x in ref.operands if x.is_const and is_real(x))
    peaks = {
        "its operand": max((own.records[id].extremes.peak for id in sources), default=0),
        "its constant": max((peak_of(x.array) for x in constants), default=0),
        "its result": own.records[layer.new.id].extremes.peak,
    }
    beyond = (Overflow(name, limit, peak, subject) for subject, peak in peaks.items() if peak > limit)
    return next(beyond, Overflow(name, limit, None))
