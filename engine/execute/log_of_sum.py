"""The logarithm of a sum that is nearly 1, as in a spelt-out LogSoftmax or log-sum-exp.

Rounding such a sum drops its small terms, and they are all that its logarithm consists of. So a Log reads the terms
too, and puts back what was dropped. The result moves by no more than the rounding of the sum.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.engine.execute.kernel_cache import is_built_in
from passlens.engine.ir import Array, Const, Kernel, Node, dtypes
from passlens.engine.ops import Log, ReduceSum
from passlens.engine.ops.kernels.precision import narrowed, widened
from passlens.engine.ops.kernels.sums import total

_NEARLY_ONE = 1 / 16


def summation_under(node: Node, nodes: Mapping[int, Node]) -> Node | None:
    """If the node is the Log of a ReduceSum of computed floats, that ReduceSum."""
    source = nodes[node.inputs[0]] if isinstance(node.op, Log) else None
    if source is None or not isinstance(source.op, ReduceSum) or source.scope is not node.scope:
        return None
    is_computed = not isinstance(nodes[source.inputs[0]].op, Const)
    return source if is_computed and is_built_in(node) and is_built_in(source) else None


def corrected_log(log: Kernel, reduction: ReduceSum, sums: Array, terms: Array, axes: Array | None = None) -> Any:
    """`log(sums)`, given the operands of the reduction too."""
    plain, is_near = log(sums), np.abs(widened(sums) - 1) < _NEARLY_ONE
    if not (dtypes.is_float(sums.dtype) and is_near.any()):
        return plain
    wide, reduced = widened(terms), reduction.reduced_axes(terms.ndim, () if axes is None else axes.ravel().tolist())
    ones = np.abs(wide - 1) < _NEARLY_ONE
    excess = (total(wide - ones, reduced) + (total(ones.astype(wide.dtype), reduced) - 1)).reshape(sums.shape)
    # Summed again, since an observer may have put another value in the place of the sum.
    dropped = excess - (widened(reduction.run(terms, axes)) - 1)
    return np.where(is_near, narrowed(np.asarray(plain + dropped / sums), sums.dtype), plain)
