"""Builtins that look keys up, or that group rows by an id."""

from __future__ import annotations

import numpy as np

from passlens.engine.formats.tflite.operation import Operation, builtin
from passlens.engine.formats.tflite.variables import constant_of, handle, key_of
from passlens.engine.ir import Builder, Ref, dtypes, known, require
from passlens.engine.ops import Rare
from passlens.engine.ops.common.staging import as_int64, cast

_SEGMENT_REDUCTIONS = {
    "SEGMENT_SUM": "add", "UNSORTED_SEGMENT_SUM": "add", "UNSORTED_SEGMENT_PROD": "mul", "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
}  # fmt: skip
_SUM = 0
_MEAN = 1
_SPARSE_PROJECTION = 1
_DENSE_PROJECTION = 2


@builtin("HASHTABLE")
def _hash_table(n: Operation) -> Ref:
    return handle(n, ("", f"table {n.option('TableId')}"))


@builtin("HASHTABLE_IMPORT")
def _import(n: Operation) -> list[Ref]:
    """Only the first import into a table counts."""
    b = n.b
    keys, values = (b.const(constant_of(b, n[position]), value_name=n.declared(position).name) for position in (1, 2))
    n.graph.reader.hash_tables.setdefault(key_of(n), (keys, values))
    return []


def _entries(n: Operation) -> tuple[Ref, Ref]:
    return known(n.graph.reader.hash_tables.get(key_of(n)), "its table was filled from constants")


@builtin("HASHTABLE_FIND")
def _find(n: Operation) -> Ref:
    b, (keys, values) = n.b, _entries(n)
    # The position of a missing key is -1, where the default stands.
    return b.Gather(b.Concat(values, b.Gather(b.Reshape(n[2], [-1]), [0]), axis=0), b.IndexOf(keys, n[1]))


@builtin("HASHTABLE_SIZE")
def _size(n: Operation) -> Ref:
    return n.b.const([len(set(_entries(n)[0].array.tolist()))])


@builtin("HASHTABLE_LOOKUP")
def _lookup(n: Operation) -> list[Ref]:
    """The row of each key, which is zeros if the key is missing, and whether it was found."""
    b, rows = n.b, n[2]
    blank = b.const(np.full((1, *rows.static_shape[1:]), "" if rows.dtype == dtypes.STRING else 0, rows.dtype))
    positions = b.IndexOf(n[1], n[0])
    return [b.Gather(b.Concat(rows, blank, axis=0), positions), b.GreaterOrEqual(positions, 0)]


@builtin("BUCKETIZE")
def _bucketize(n: Operation) -> Ref:
    b, boundaries = n.b, n.listed_option("Boundaries")
    x = n[0] if n[0].dtype == np.float64 else cast(b, n[0], dtypes.FLOAT32)
    reached = b.Not(b.Less(b.Unsqueeze(x, [-1]), np.array(boundaries, x.dtype)))
    return b.ReduceSum(b.Cast(reached, to=dtypes.INT32), [-1], keepdims=0)


@builtin("UNIQUE")
def _unique(n: Operation) -> list[Ref]:
    """ONNX Runtime lacks most integer types here, so the elements are picked from the operand by position."""
    b, x = n.b, n[0]
    unique = Rare(op_type="Unique", attributes=(("sorted", 0),), outputs=4)
    found = b.add(unique, as_int64(b, x) if dtypes.is_integer(x.dtype) else x)
    return [b.Gather(x, b.item(found, 1)), b.item(found, 2)]


@builtin(*_SEGMENT_REDUCTIONS)
def _segments(n: Operation) -> Ref:
    b = n.b
    x = n[0]
    ids = as_int64(n.b, n[1])
    reduction = _SEGMENT_REDUCTIONS[n.name]
    if n.has(2):
        count = n.sizes(2)
    else:
        count = b.Add(b.ReduceMax(b.Concat(ids, [-1], axis=0)), 1)
        count = b.fold(count) if ids.is_const else count
    limits = np.finfo(x.dtype) if dtypes.is_float(x.dtype) else np.iinfo(x.dtype)
    empty = np.array({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction], x.dtype)
    # Rows with a negative id go to a further segment, which is dropped.
    segments = b.Expand(empty, b.Concat(b.Add(count, 1), b.Shape(x, start=ids.rank), axis=0))
    return b.Slice(b.ScatterND(segments, b.Unsqueeze(b.Max(ids, -1), [-1]), x, reduction=reduction), [0], count, [0])


@builtin("EMBEDDING_LOOKUP_SPARSE")
def _sparse_embedding_lookup(n: Operation) -> Ref:
    """A sparse tensor of ids, whose weighted rows are combined along its last axis."""
    b, combiner, table = n.b, n.option("Combiner"), n.real(4)
    bags, shape = b.Slice(as_int64(b, n[1]), [0], [-1], [1]), n.folded(b.Slice(n.sizes(2), [0], [-1]))
    weights = b.Reshape(n.real(3), [-1] + [1] * (table.rank - 1))
    sums = _summed(b, b.Mul(b.Gather(table, n[0]), weights), bags, shape)
    if combiner == _SUM:
        return sums
    norms = _summed(b, weights if combiner == _MEAN else b.Mul(weights, weights), bags, shape)
    is_empty = b.Equal(_summed(b, b.Expand(np.float32(1), b.Shape(weights)), bags, shape), 0.0)
    return b.Div(sums, b.Where(is_empty, 1.0, norms if combiner == _MEAN else b.Sqrt(norms)))


def _summed(b: Builder, rows: Ref, bags: Ref, shape: Ref) -> Ref:
    zeros = b.Expand(b.const(0, rows.dtype), b.Concat(shape, b.Shape(rows, start=1), axis=0))
    return b.ScatterND(zeros, bags, rows, reduction="add")


@builtin("SKIP_GRAM")
def _skip_grams(n: Operation) -> Ref:
    size, skip, shorter = (int(n.option(name)) for name in ("NgramSize", "MaxSkipSize", "IncludeAllNgrams"))
    return n.b.SkipGrams(n[0], size=size, max_skip=skip, include_shorter=shorter)


@builtin("LSH_PROJECTION")
def _lsh_projection(n: Operation) -> Ref:
    require(n.option("Type") in (_SPARSE_PROJECTION, _DENSE_PROJECTION), "its type is SPARSE or DENSE")
    return n.b.LshProjection(n[0], n[1], n.optional(2), sparse=int(n.option("Type") == _SPARSE_PROJECTION))
