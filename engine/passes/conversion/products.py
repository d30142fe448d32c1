"""Products of matrices, as fully connected layers and batched products."""

from __future__ import annotations

import math
from functools import reduce
from typing import TypeAlias

from passlens.engine import ops
from passlens.engine.ir import Builder, Ref, dtypes, require
from passlens.engine.ops.common.staging import cast, raised_to_rank, size_of, sizes_of, swap_last_axes
from passlens.engine.passes.conversion.lowering import lowers
from passlens.engine.passes.conversion.staging import along, as_float, positions, reshaped, sliced
from passlens.engine.passes.simplify.transposes import transposed
from passlens.engine.rewrite import Rewriter

#: float32 holds the sum of this many products of 8-bit integers less their zero points.
EXACT_TERMS = 2**24 // 255**2
#: A tensor, and the label of each of its axes.
Term: TypeAlias = tuple[Ref, list[str]]


def is_weight(x: Ref) -> bool:
    """Whether it is a constant, perhaps stored in a narrower type."""
    return x.is_const or (
        isinstance(x.op, ops.Cast | ops.DequantizeLinear) and all(each.is_const for each in x.operands)
    )


@lowers(ops.Gemm)
def gemm_as_layer(b: Rewriter, root: Ref, x: Ref, weight: Ref, bias: Ref | None = None) -> Ref:
    """A Gemm becomes a fully connected layer, whose weight has a row for each output, or else a MatMul."""
    op = root.as_a(ops.Gemm)
    x = swap_last_axes(b, x) if op.transA else x
    bias = None if op.beta == 0 else _scaled(b, bias, op.beta) if bias else None
    if not is_weight(weight) or not dtypes.is_float(root.dtype):
        product = _scaled(b, b.MatMul(x, swap_last_axes(b, weight) if op.transB else weight), op.alpha)
        return b.Add(product, bias) if bias else product
    rows = weight if op.transB else swap_last_axes(b, weight)
    is_vector = bias is not None and bias.shape[-1:] == rows.shape[:1] and bias.tensor_type.size == rows.shape[0]
    is_plain = op.attrs == {"transB": 1} and (bias is None or bias.shape == rows.shape[:1])
    require(not is_plain, "{} [is not|is] in the form of a layer", root)
    own_bias = (bias if bias.rank == 1 else b.Reshape(bias, [-1])) if bias and is_vector and op.alpha == 1 else None
    product = _scaled(b, b.Gemm(x, rows, own_bias, transB=1), op.alpha)
    return b.Add(product, bias) if bias and not own_bias else product


def _scaled(b: Builder, x: Ref, factor: float) -> Ref:
    require(dtypes.is_float(x.dtype) or factor % 1 == 0, "{} holds floats, or its factor is whole", x)
    return x if factor == 1 else b.Mul(x, float(factor))


@lowers(ops.MatMul)
def vector_as_matrix(b: Rewriter, root: Ref, x: Ref, y: Ref) -> Ref:
    """A vector in a MatMul becomes a matrix of one row or one column."""
    require(1 in (x.rank, y.rank), "{} [has|has no] vector", root)
    product = b.like(root, raised_to_rank(b, x, 2), b.Unsqueeze(y, [1]) if y.rank == 1 else y)
    return b.Squeeze(product, [axis for axis, factor in ((-2, x), (-1, y)) if factor.rank == 1])


@lowers(ops.MatMul)
def integer_product_as_sum(b: Rewriter, root: Ref, x: Ref, y: Ref) -> Ref:
    """A MatMul of integers becomes a Mul and a sum."""
    require(dtypes.is_integer(root.dtype) and min(x.rank, y.rank) > 1, "{} multiplies matrices of integers", root)
    return b.ReduceSum(b.Mul(b.Unsqueeze(x, [-1]), b.Unsqueeze(y, [-3])), [-2], keepdims=0)


def centred(b: Builder, x: Ref, zero_point: Ref | None, axis: int) -> Ref:
    """Integers less their zero point, as floats. A vector of zero points runs along `axis`."""
    if zero_point is None or (zero_point.is_const and not zero_point.array.any()):
        return as_float(b, x)
    shift = as_float(b, zero_point)
    is_vector = shift.rank == 1 and shift.shape != (1,)
    return b.Sub(as_float(b, x), along(b, shift, axis, x.rank) if is_vector else shift)


@lowers(ops.MatMulInteger)
def integer_product_in_floats(
    b: Rewriter, root: Ref, x: Ref, y: Ref, x_zero: Ref | None = None, y_zero: Ref | None = None
) -> Ref:
    """A product of 8-bit integers runs on floats, in bands so narrow that every sum is exact."""
    inner = -min(y.rank, 2)
    depth = y.shape[inner] if isinstance(y.shape[inner], int) else x.static_shape[-1]
    assert isinstance(depth, int)
    left, right = centred(b, x, x_zero, -2), centred(b, y, y_zero, -1)
    if depth <= EXACT_TERMS:
        return cast(b, b.MatMul(left, right), dtypes.INT32)
    bands = ((at, at + EXACT_TERMS) for at in range(0, depth, EXACT_TERMS))
    sums = (b.MatMul(sliced(b, left, -1, *band), sliced(b, right, inner, *band)) for band in bands)
    return reduce(b.Add, [cast(b, each, dtypes.INT32) for each in sums])


@lowers(ops.Einsum)
def einsum_as_products(b: Rewriter, root: Ref, *operands: Ref) -> Ref:
    """An Einsum becomes Transposes, sums and a MatMul for each further operand."""
    labels, output = root.as_a(ops.Einsum).labels([x.rank for x in operands])
    terms = [_diagonal(b, term) for term in zip(operands, labels, strict=True)]
    wide = {label for x, own in terms for label, size in zip(own, x.shape, strict=True) if size != 1}
    terms = [_without(b, term, wide) for term in terms]
    first, *others = terms
    while others:
        second = others.pop(0)
        later = {*output, *(label for _, own in others for label in own)}
        first = _contracted(b, _summed(b, first, {*later, *second[1]}), _summed(b, second, {*later, *first[1]}), later)
    return _arranged(b, _summed(b, first, set(output)), output)


def _diagonal(b: Builder, term: Term) -> Term:
    x, labels = term
    while repeated := [axis for axis, label in enumerate(labels) if label in labels[:axis]]:
        axis = repeated[0]
        on_diagonal = b.Equal(positions(b, x, labels.index(labels[axis])), positions(b, x, axis))
        x = b.ReduceSum(b.Where(on_diagonal, x, b.const(0, x.dtype)), [axis], keepdims=0)
        labels = labels[:axis] + labels[axis + 1 :]
    return x, labels


def _without(b: Builder, term: Term, wide: set[str]) -> Term:
    """The term without its axes of size 1 that broadcast against a `wide` one."""
    x, labels = term
    gone = [axis for axis, label in enumerate(labels) if label in wide and x.shape[axis] == 1]
    return (b.Squeeze(x, gone) if gone else x), [label for axis, label in enumerate(labels) if axis not in gone]


def _summed(b: Builder, term: Term, kept: set[str]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return (b.ReduceSum(x, axes, keepdims=0) if axes else x), [label for label in labels if label in kept]


def _arranged(b: Rewriter, term: Term, order: list[str]) -> Ref:
    return transposed(b, term[0], [term[1].index(label) for label in order])


def _contracted(b: Rewriter, left: Term, right: Term, later: set[str]) -> Term:
    """The product of two terms, summed over the shared labels that are not needed `later`."""
    shared = [label for label in left[1] if label in right[1]]
    batch, inner = ([label for label in shared if (label in later) == stays] for stays in (True, False))
    rows, columns = ([label for label in labels if label not in shared] for _, labels in (left, right))
    size = {label: size_of(b, x, axis) for x, labels in (left, right) for axis, label in enumerate(labels)}

    def as_matrices(term: Term, first: list[str], second: list[str]) -> Ref:
        x = _arranged(b, term, batch + first + second)
        groups = (math.prod(size[label] for label in group) for group in (first, second))
        return x if len(first) == len(second) == 1 else reshaped(b, x, [*sizes_of(b, x)[: len(batch)], *groups])

    product, labels = (
        b.MatMul(as_matrices(left, rows, inner), as_matrices(right, inner, columns)),
        batch + rows + columns,
    )
    if len(rows) == len(columns) == 1:
        return product, labels
    return reshaped(b, product, [*sizes_of(b, product)[: len(batch)], *map(size.__getitem__, rows + columns)]), labels


RULES = (gemm_as_layer, vector_as_matrix, integer_product_as_sum)
