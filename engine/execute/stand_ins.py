"""Stand-ins for operators that have no kernel, so that everything around them can still be compared.

A stand-in is an arbitrary but fixed function. The operator and its attributes choose it, and each element of each
operand has a part in its result. It is linear, so it does not amplify the rounding of its operands.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from passlens.engine.errors import NoKernel
from passlens.engine.execute.kernel_cache import KernelCache
from passlens.engine.execute.values import arrays_in
from passlens.engine.ir import ANY, Array, Item, Kernel, Module, Ref, TensorType, Type, dtypes, fields_of
from passlens.engine.ops import Foreign


def lacks_kernel(ref: Ref) -> bool:
    """Whether a node is another party's operator that the executor cannot run."""
    if not isinstance(op := ref.node.op, Foreign):
        return False
    try:
        op.kernel(*KernelCache(ref.module).operands(ref.node))
    except Exception as error:  # any other error is raised again when the node runs
        return isinstance(error, NoKernel)
    return False


def unknown_operators(module: Module) -> dict[str, str]:
    """The name of each operator that needs a stand-in, by the identity that chooses the stand-in."""
    foreign = (module[id] for id, node in module.nodes.items() if isinstance(node.op, Foreign))
    return {_identity(ref.as_a(Foreign)): ref.op.label for ref in foreign if lacks_kernel(ref)}


def stand_in(ref: Ref) -> Kernel | None:
    """The kernel for a node that `lacks_kernel`. None if it takes graphs, whose work no stand-in would run."""
    op = ref.as_a(Foreign)
    return None if op.graphs else partial(_results, zlib.crc32(_identity(op).encode()), _result_types(ref))


def _identity(op: Foreign) -> str:
    return f"{op.domain}.{op.op_type}{op.attributes!r}"


def _result_types(ref: Ref) -> list[Type]:
    """The inferred types, or else those that the file declares."""
    from passlens.engine.formats.onnx.metadata import declared_types

    declared = declared_types(ref.module.info)
    items = {user.op.index: user for user in ref.users if isinstance(user.op, Item)} if ref.op.outputs > 1 else {0: ref}
    names = {index: item.node.value_name for index, item in items.items()}
    inferred = fields_of(ref.type)
    return [declared.get(names.get(at, ""), ANY) if each is ANY else each for at, each in enumerate(inferred)]


def _results(seed: int, result_types: Sequence[Type], *operands: Any) -> Any:
    arrays = list(arrays_in(operands))
    results = tuple(_result([seed, index], type_, arrays) for index, type_ in enumerate(result_types))
    return results[0] if len(results) == 1 else results


def _result(seed: list[int], type_: Type, arrays: list[Array]) -> Array:
    """Whatever the type leaves open is taken from the first operand."""
    like = arrays[0] if arrays else np.zeros(1, np.float32)
    dtype, shape = (type_.dtype, type_.shape) if isinstance(type_, TensorType) else (like.dtype, None)
    sizes = like.shape if shape is None else [_size(size, axis, like) for axis, size in enumerate(shape)]
    random, count = (
        np.random.default_rng([*seed, *(size for array in arrays for size in array.shape)]),
        math.prod(sizes),
    )
    mixed = random.standard_normal(count)
    for array in arrays:
        is_text = array.dtype == dtypes.STRING
        flat = np.array([zlib.crc32(str(each).encode()) % 97 for each in array.flat]) if is_text else array
        terms = np.resize(np.nan_to_num(flat.real.astype(float), posinf=9, neginf=-9), max(flat.size, count))
        if count:
            sums = np.bincount(np.arange(terms.size) % count, terms * random.uniform(0.5, 1, terms.size))
            mixed += sums / math.sqrt(terms.size / count)
    if not dtypes.is_float(dtype):
        mixed = np.floor(mixed * 4) % 2  # 0 and 1 are valid as flags, counts and most indices
    return (mixed.astype(str) if dtype == dtypes.STRING else mixed).astype(dtype).reshape(sizes)


def _size(size: object, axis: int, like: Array) -> int:
    return size if isinstance(size, int) else like.shape[axis] if axis < like.ndim else 1
