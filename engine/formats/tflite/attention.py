"""Circle's ATTENTION: one decoding step of a Llama layer, as ONE's runtime computes it."""

from __future__ import annotations

import numpy as np

from passlens.engine.formats.tflite.layers import rotated
from passlens.engine.formats.tflite.operation import Operation, builtin
from passlens.engine.ir import Ref, require

_QUERY, _KEY, _VALUE, _OUTPUT, _COS, _SIN, _MASK, _KEY_CACHE, _VALUE_CACHE, _POSITION = range(1, 11)


@builtin("ATTENTION")
def _attention(n: Operation) -> Ref:
    b, x = n.b, n.real(0)
    require(x.static_shape[:2] == (1, 1), "it decodes one token")
    _, length, heads, depth = n.declared(_KEY_CACHE).shape
    sin, cos = (b.Reshape(n.real(table), [depth]) for table in (_SIN, _COS))
    row = b.Reshape(x, [1, -1])
    query, key, value = (
        b.Reshape(b.Gemm(row, n.real(weights), transB=1), [1, 1, heads, depth]) for weights in (_QUERY, _KEY, _VALUE)
    )
    keys, values = _cached(n, _KEY_CACHE, rotated(b, key, sin, cos)), _cached(n, _VALUE_CACHE, value)
    query = b.Reshape(rotated(b, query, sin, cos), [1, heads, 1, depth])
    scores = b.Mul(b.MatMul(query, b.Transpose(keys, perm=(0, 2, 3, 1))), float(depth) ** -0.5)
    mask = b.Reshape(n.real(_MASK), [-1])
    (covered,) = mask.static_shape
    if covered != length:  # what the mask does not cover is not attended to
        mask = b.Slice(b.Pad(mask, [0, max(length - covered, 0)], np.float32(-np.inf)), [0], [length])
    mixed = b.MatMul(b.Softmax(b.Add(scores, mask)), b.Transpose(values, perm=(0, 2, 1, 3)))
    return b.Unsqueeze(b.Gemm(b.Reshape(mixed, [1, -1]), n.real(_OUTPUT), transB=1), [0])


def _cached(n: Operation, position: int, entry: Ref) -> Ref:
    """A cache with this token's entry. The runtime writes it in place, so the cache is a variable."""
    b = n.b
    variables = n.graph.variables
    declared = n.declared(position)
    index = n.inputs[position]
    key = f"cache {index}", declared.name
    cache = None if declared.is_variable and index not in n.graph.values else n[position]
    if cache is None or cache.is_const:
        variables.declare(key, cache.tensor if cache else None, declared.type)
        cache = variables[key]
    elif variables.is_parameter(cache):
        variables.inputs[key] = cache
    place = b.Concat(np.zeros((1, 1), np.int64), b.Reshape(n.sizes(_POSITION), [1, 1]), axis=1)
    n.graph.values[index] = updated = b.ScatterND(cache, place, b.Squeeze(entry, [1]))
    if key in variables.inputs:
        variables.assigned[key] = updated
    return updated
