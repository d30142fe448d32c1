"""Shape arithmetic, judged by the symbolic values that it gives and not by how it is spelled.

An exporter reads the batch size anew from every tensor that it reshapes. Inference shows that these are all the same
number, so each computed size or shape is replaced by the first node that holds it, or is put together from those.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from passlens.engine.ir import Dim, Item, Module, Node, Refusal, TensorType, dtypes, sizes
from passlens.engine.passes.simplify.guards import require_fewer_nodes
from passlens.engine.passes.simplify.patterns import is_plain_call
from passlens.engine.rewrite import Ref, Rewriter, any_node, known, require, rule


def _holds_sizes(nodes: Mapping[int, Node], node: Node) -> bool:
    type_ = node.type
    if type(type_) is not TensorType or not type_.values or type_.dtype.kind != "i":
        return False
    return None not in type_.values and type_.ints is None


class _SizeIndex:
    """Where each symbolic value was to be had when the sweep began. Only an earlier node may be read."""

    def __init__(self, module: Module) -> None:
        self.module, order = module, module.post_order()
        self.position = {id: position for position, id in enumerate(order)}
        self.lists: dict[Hashable, list[int]] = {}
        for id in order:
            node = module.nodes[id]
            if type(type_ := node.type) is not TensorType or node.scope is None:
                continue
            keys: list[Hashable] = [("shape", size) for size in type_.shape or () if type(size) is not int]
            if type_.values and _holds_sizes(module.nodes, node):
                keys.append(type_)
                if type_.dtype == dtypes.INT64 and type_.rank == 1:
                    keys += [("values", size) for size in type_.values if type(size) is not int]
            for key in keys:
                self.lists.setdefault((node.scope, key), []).append(id)
        for ids in self.lists.values():
            ids.reverse()

    @classmethod
    def of(cls, b: Rewriter) -> _SizeIndex:
        if "holders" not in b.sweep_memo:
            b.sweep_memo["holders"] = cls(b.module)
        return b.sweep_memo["holders"]

    def first(self, root: Ref, key: Hashable) -> Ref | None:
        """The first node in the scope of `root`, and before it, that is listed under `key`."""
        ids = self.lists.get((root.scope, key), [])
        while ids and ids[-1] not in self.module.nodes:
            ids.pop()
        return root.graph[ids[-1]] if ids and self.position[ids[-1]] < self.position.get(root.id, 0) else None


_SIZES = any_node(
    lambda kind: is_plain_call(kind) or kind is Item, _holds_sizes, "{} [holds|does not hold] known, symbolic sizes"
)


@rule(_SIZES)
def reuse_sizes(b: Rewriter, root: Ref) -> Ref:
    """A computed size or shape is replaced by an earlier node that holds the same."""
    first = known(
        _SizeIndex.of(b).first(root, root.type), "[an|no] earlier node holds {}", list(root.tensor_type.values or ())
    )
    b.matched.append(first.id)
    return first


@rule(_SIZES)
def rebuild_sizes(b: Rewriter, root: Ref) -> Ref:
    """A computed size or shape is put together from earlier ones, if that takes fewer nodes."""
    require(root.dtype == dtypes.INT64 and root.rank <= 1, "{} [is|is not] an int64 scalar or vector", root)
    for candidate in _SizeBuilder(b, root).candidates():
        with suppress(Refusal):
            require_fewer_nodes(b, root, candidate)
            return candidate
    raise Refusal("{} [can|cannot] be put together from fewer nodes", root)


class _SizeBuilder:
    """Stages sizes from the nodes before `root`."""

    def __init__(self, b: Rewriter, root: Ref) -> None:
        self.b, self.root, self.holders = b, root, _SizeIndex.of(b)

    def candidates(self) -> Iterator[Ref]:
        values, shape = self.root.tensor_type.values or (), self.root.static_shape
        if whole := self.picked(values, shape):
            yield whole
        if len(values) > 1:
            parts: list[Any] = []
            for static, run in groupby(values, lambda value: isinstance(value, int)):
                part = tuple(run)
                parts += [list(part)] if static else self.pieces(part)
            if None not in parts:
                yield self.b.Concat(*parts, axis=0)

    def pieces(self, values: tuple[Dim, ...]) -> list[Ref | None]:
        if whole := self.held(values, (len(values),)):
            return [whole]
        return [self.held((value,), (1,)) or self.picked((value,), (1,)) for value in values]

    def held(self, values: tuple[Dim, ...], shape: tuple[int, ...]) -> Ref | None:
        return self.holders.first(self.root, TensorType(dtypes.INT64, shape, values))

    def picked(self, values: tuple[Dim, ...], shape: tuple[int, ...]) -> Ref | None:
        """These values out of one tensor's shape or one vector, by a node or two."""
        b, symbol = self.b, next(value for value in values if isinstance(value, sizes.Expr))
        tensor, vector = (self.holders.first(self.root, (where, symbol)) for where in ("shape", "values"))
        if tensor and shape and (tensor.shape == values or b.info.opset >= 15):
            for start in range(tensor.rank):
                if tensor.shape[start : start + len(values)] == values:
                    end = start + len(values)
                    return b.Shape(tensor, start=start, end=None if end == tensor.rank else end)
        if vector and set(values) <= set(held := vector.tensor_type.values or ()):
            return b.Gather(vector, np.array([held.index(value) for value in values]).reshape(shape))
        if len(values) == 1 and (other := self.held(values, () if shape else (1,))):
            return b.Unsqueeze(other, [0]) if shape else b.Squeeze(other, [0])
        if tensor and set(values) <= set(tensor.shape):
            return b.Gather(b.Shape(tensor), np.array([tensor.shape.index(value) for value in values]).reshape(shape))
        return None
