"""Computing with the binary codes that a model carries beside its float weights, as extra outputs.

Output 0 is a header: a magic number, the version, the number of real outputs, the size of a bundle, and the magic
number negated. The real outputs follow, and then a bundle of constants for each weight.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from passlens.engine.ir import Array, Module, Tensor, Tuple, dtypes
from passlens.engine.ir.regions import under_lets
from passlens.engine.ops import Codes, Gather, Reshape
from passlens.engine.ops.common.axes import axis_in
from passlens.engine.ops.common.staging import reshape_to, size_of
from passlens.engine.rewrite import (
    LOSSY,
    Ref,
    Rewriter,
    RulePass,
    apply_rules,
    const,
    known,
    op,
    optional,
    require,
    rest,
    rule,
)

_MAGIC = -1999999973
# do_w_x, the scales, the bits, the number of clusters, their sizes, their vectors for each row, the float weight.
_BUNDLE_TYPES = (dtypes.BOOL, dtypes.FLOAT32, *[dtypes.INT32] * 4, dtypes.FLOAT32)
# How far the decoded weights may be from the float ones, as a share of the largest.
_TOLERANCE = 1e-4


class _Bundle(NamedTuple):
    """The constants that hold the binary codes of one weight."""

    alpha: Ref
    bits: Ref
    clusters: Array
    #: The constant that it applies to, as the graph holds it.
    weight: Array

    def reproduces(self, matrix: Array) -> bool:
        codes = Codes(self.alpha.array, self.bits.array, self.clusters, matrix.shape[1])
        if not codes.is_consistent or self.clusters[:, 1].sum() != len(matrix):
            return False
        return bool(np.abs(codes.rows() - matrix).max() <= _TOLERANCE * np.abs(matrix).max())


def _constant(output: Ref) -> Ref:
    """The constant behind an output."""
    if isinstance(output.op, Reshape):
        output = output.operands[0]
    require(output.is_const, "{}, in a bundle of binary codes, [is|is not] a constant", output)
    return output


def _header(outputs: Ref) -> tuple[int, int]:
    """The number of real outputs, and of constants in a bundle."""
    require(
        isinstance(outputs.op, Tuple) and outputs.node.inputs,
        "the model has [binary|no binary] codes among its outputs",
    )
    first = _constant(outputs.graph[outputs.node.inputs[0]])
    words = first.array.ravel().tolist() if first.dtype == dtypes.INT32 else []
    require(
        len(words) > 4 and (words[0], words[-1]) == (_MAGIC, -_MAGIC), "output 0 [is|is not] the header of binary codes"
    )
    version, real, size = words[1:4]
    require(version == 1, "the binary codes [are|are not] of version 1", found=version)
    rest = len(outputs.node.inputs) - 1 - real
    require(real > 0 and rest >= 0 and size in (7, 8) and rest % size == 0, "[every|not every] bundle is complete")
    return real, size


def _bundles(b: Rewriter) -> dict[Tensor, list[_Bundle]]:
    """The bundles by their weights. A rule asks for them first, so that it reads no weight of a model without any."""
    if "bundles" not in b.memo:
        outputs = under_lets(b.module.result)
        real, size = _header(outputs)
        parts = outputs.operands[1 + real :]
        by_weight: dict[Tensor, list[_Bundle]] = {}
        for bundle in filter(None, (_bundle(b, parts[start : start + 7]) for start in range(0, len(parts), size))):
            by_weight.setdefault(Tensor(bundle.weight), []).append(bundle)
        b.memo["bundles"] = by_weight
    return b.memo["bundles"]


def _bundles_for(bundles: dict[Tensor, list[_Bundle]], *spellings: Array) -> Iterator[_Bundle]:
    found = [bundles.get(Tensor(weight), ()) for weight in spellings]
    require(any(found), "[a|no] well-typed bundle of binary codes has these weights")
    return chain.from_iterable(found)


def _bundle(b: Rewriter, outputs: list[Ref]) -> _Bundle | None:
    parts = list(map(_constant, outputs))
    if tuple(part.dtype for part in parts) != _BUNDLE_TYPES:
        return None
    as_is, _, bits, count, sizes, vectors, weight = (part.array for part in parts)
    if (as_is.size, count.size, bits.ndim, weight.ndim) != (
        1,
        1,
        2,
        2,
    ) or not sizes.size == vectors.size == count.item():
        return None
    return _Bundle(parts[1], parts[2], np.stack([vectors.ravel(), sizes.ravel()], 1), weight if as_is else weight.T)


@rule(op["Gemm", "MatMul"]("x", const("w"), optional("bias"), transB=..., activation=...), fidelity=LOSSY)
def multiply_by_codes(b: Rewriter, root: Ref, x: Ref, w: Ref, bias: Ref | None) -> Ref:
    """A fully connected layer becomes BCQFullyConnected between two Transposes."""
    require(w.rank == 2, "{} [is|is not] a matrix", w, found=w.type)
    is_by_rows = getattr(root.op, "transB", 0)
    rows, hidden = w.static_shape[:: 1 if is_by_rows else -1]
    require(bias is None or bias.shape == (rows,), "the bias [has|does not have] one number for each output")
    bundles = _bundles(b)
    matrix = w.array if is_by_rows else w.array.T
    fitting = (each for each in _bundles_for(bundles, w.array, matrix) if each.reproduces(matrix))
    bundle = known(next(fitting, None), "the codes [reproduce|do not reproduce] {}", w)
    columns = b.Transpose(x if x.rank == 2 else b.Reshape(x, [-1, hidden]), perm=(1, 0))
    product = b.BCQFullyConnected(
        columns, bundle.alpha, bundle.bits, bias, bundle.clusters, hidden_size=hidden, activation=root.op.activation
    )
    result = b.Transpose(product, perm=(1, 0))
    return result if x.rank == 2 else reshape_to(b, result, [*(size_of(b, x, i) for i in range(x.rank - 1)), rows])


@rule(op.Gather(const("table"), "indices", axis=...), fidelity=LOSSY)
def gather_from_codes(b: Rewriter, root: Ref, table: Ref, indices: Ref) -> Ref:
    """A lookup becomes BCQGather, on the other axis and before a Transpose if the codes are those of the columns."""
    require(table.rank == 2, "{} [is|is not] a matrix", table, found=table.type)
    bundles = _bundles(b)
    matrices, axis = (table.array, table.array.T), axis_in(root.as_a(Gather).axis, 2)
    fitting = ((each, i) for each in _bundles_for(bundles, table.array) for i in (0, 1) if each.reproduces(matrices[i]))
    bundle, turned = known(next(fitting, None), "the codes [reproduce|do not reproduce] {}", table)
    hidden = matrices[turned].shape[1]
    found = b.BCQGather(bundle.alpha, bundle.bits, indices, bundle.clusters, hidden_size=hidden, axis=axis ^ turned)
    if not turned:
        return found
    last = indices.rank
    return b.Transpose(found, perm=(last, *range(last)) if axis else (*range(1, last + 1), 0))


@rule(op.Tuple(rest("fields")), fidelity=LOSSY, proves_shape=True)
def drop_code_outputs(b: Rewriter, root: Ref, fields: list[Ref]) -> Ref:
    """The header and the bundles are no longer outputs."""
    require(root == under_lets(b.module.result), "{} [holds|does not hold] the outputs of the model", root)
    real, _ = _header(root)
    b.info = b.info._replace(outputs=b.info.outputs[1 : 1 + real])
    return b.one_or_tuple(fields[1 : 1 + real])


class FuseBCQ(RulePass):
    """Computes fully connected layers and lookups from the binary codes that the model carries."""

    rules = (multiply_by_codes, gather_from_codes, drop_code_outputs)
    example = """
    fn main(%x: f32[n, 4]) {
      %w = f32[[1.5, -0.5, 0.5, -1.5], [-2, -2, 2, 2]]
      %y = Gemm(%x, %w, f32[1, 2], transB=1)
      %header = i32[-1999999973, 1, 1, 7, 1999999973]
      (%header, %y, bool[true], f32[1, 0.5, 2], i32[[5], [3], [12]], i32[2], i32[1, 1], i32[2, 1], %w)
    }
    """

    def transform(self, module: Module) -> None:
        *fusions, cleaning = self.select()
        apply_rules(module, fusions)
        apply_rules(module, [cleaning], once=True)
