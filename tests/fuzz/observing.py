"""Running a module in the executor, and holding each value against its inferred type."""

import re
from contextlib import contextmanager

import numpy as np

from passlens.engine.errors import PasslensError
from passlens.engine.execute import execute
from passlens.engine.ir import TensorType, fields_of, sizes

# Empty operands that do not fit, an axis that an empty tensor or a scalar lacks, and several numbers for one.
_LENIENCIES = re.compile(
    r"(Arg|Concat|Gather|Pad|Reshape|Pool|Conv)\w* .*cannot (take|run).*[\[ ]0[,\]]"
    r"|Softmax.* does not exist|(Arg|Reduce).* of rank 0|(SequenceAt|CumSum).*size 1|Loop.*must have the same shape"
    r"|BroadcastTo.*could not be broadcast|Gemm.*must be matrices|Resize.*cannot run.*f32\[\d+, \d+\]\)"
)


class Unspecified(Exception):
    """ONNX Runtime takes some operands that the standard rules out or leaves open, and such a feed proves nothing."""


@contextmanager
def noting_leniency():
    try:
        yield
    except PasslensError as error:
        if _LENIENCIES.search(str(error)):
            raise Unspecified from error
        raise


def observed(module, feed):
    """The outputs, and whether every value on the way was finite."""
    bound, values, mistyped = {}, {}, []
    for ref in module.inputs:
        for dim, size in zip(ref.shape, np.shape(feed.get(ref.node.value_name)), strict=False):
            bound.update((symbol.name, size) for symbol in sizes.symbols(dim))
    finite = [is_finite(array) for array in (*feed.values(), *(ref.array for ref in module if ref.is_const))]

    def observe(id, value):
        ref, values[id] = module[id], value
        is_made = ref.op.computes or ref.op.name == "Item"
        if not isinstance(ref.type, TensorType) or not isinstance(value, np.ndarray) or not is_made:
            return None
        finite.append(is_finite(value))
        if not _has_type(value, ref.type, bound):
            mistyped.append(f"{ref} is {value.dtype}{value.shape}, not {ref.type} of {ref.type.values}, at {bound}")
        # The order of a sum follows the strides, which folding a Transpose changes.
        return np.asarray(value, order="C")

    with noting_leniency():
        outputs = execute(module, feed, observe)
    if any(_is_left_open(module[id], values) for id in values):
        raise Unspecified
    assert not mistyped, mistyped[0]
    return outputs, all(finite)


def is_finite(array):
    return array.dtype.kind != "f" or np.isfinite(array).all()


def _is_left_open(ref, values):
    name, value = ref.op.name, values[ref.id]
    if name == "Loop":
        return _stacks_undeclared_nothing(ref, value if isinstance(value, tuple) else (value,))
    if ref.op.label == "Dropout":  # the mask, outside training
        return ref.op.outputs > 1 and ref.module.info.opset < 12
    if name == "TopK":
        return not ref.op.sorted
    if name == "BatchNormalization" and ref.op.training_mode:  # ONNX Runtime carries its statistics from run to run
        return any(user.op.name != "Item" or user.op.index for user in ref.users)
    value = value[0] if name == "MaxPool" and isinstance(value, tuple) else value
    if not isinstance(value, np.ndarray) or not ref.node.inputs:
        return False
    data = values.get(ref.node.inputs[0])
    if name == "MatMulInteger":  # ONNX Runtime leaves a sum of nothing uninitialised
        return not np.size(data)
    if name == "Gemm":  # a vector in the place of a matrix
        return np.ndim(data) == 1
    if name == "Cast" and value.dtype.kind in "iu":  # a float that the integers cannot hold
        source, limits = np.asarray(ref.operands[0].array if data is None else data), np.iinfo(value.dtype)
        return source.dtype.kind == "f" and bool(((source <= limits.min - 1) | (source >= limits.max + 1)).any())
    if name == "Cast":  # how a number is spelled
        return value.dtype.kind == "O"
    if value.dtype.kind in "iu" and name == "Resize":  # rounding
        return True
    if value.dtype.kind in "iu" and name.startswith(
        ("Reduce", "Einsum")
    ):  # ONNX Runtime works in floats, and saturates
        magnitudes = np.abs(np.asarray(ref.operands[0].array if data is None else data, float))
        most = np.maximum(magnitudes, 1).prod() if name == "ReduceProd" else (magnitudes**2).sum()
        return most > min(np.iinfo(value.dtype).max, 2**53)
    if not hasattr(ref.op, "kernel_shape"):
        return False
    if name.endswith("Pool") and ref.op.pads_to_same and set(ref.op.dilations) - {1}:  # ONNX Runtime pads too little
        return True
    # A window may overhang its data. Inference knows that only of static sizes, and a mean's divisor varies by opset.
    axes = zip(np.shape(data)[2:], ref.op.kernel_shape, (fields_of(ref.type)[0].shape or ())[2:], strict=False)
    return any(length < extent and (name == "AveragePool" or type(size) is not int) for length, extent, size in axes)


def _stacks_undeclared_nothing(loop, results):
    """Only the body can say what no turn has stacked. If it does not, ONNX Runtime's answer varies with its options."""
    stacked = results[len(loop.node.inputs) - 3 :]
    stated = loop.op.stated_shapes or [()] * len(stacked)
    pairs = zip(stacked, stated, strict=True)
    return any(not len(array) and not (shape and all(shape) and array.shape[1:] == shape) for array, shape in pairs)


def _has_type(array, type_, bound):
    if (array.dtype != type_.dtype and not type_.quant) or type_.rank not in (None, array.ndim):
        return False
    claims = list(zip(type_.shape or (), array.shape, strict=False))
    if type_.values and array.dtype.kind != "f":
        claims += zip(type_.values, array.ravel().tolist(), strict=True)
    known = ((sizes.substitute(claim, bound), fact) for claim, fact in claims if claim is not None)
    return all(claim == fact for claim, fact in known if isinstance(claim, int))
