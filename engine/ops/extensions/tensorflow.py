"""TensorFlow operators that converters leave in a model as custom ones. Each one's lowering is what resolves it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import Array, Builder, DType, Module, Operator, Ref, Refusal, Type, Var, dtypes, require, types
from passlens.engine.ir.sizes import Expr
from passlens.engine.ops.common.staging import as_int64, swap_last_axes
from passlens.engine.ops.pools import MaxPool

#: By the code that a file gives them.
CUSTOM: dict[str, type[Custom]] = {}


class Custom(Operator, abstract=True):
    """An operator that no pass looks into before it is resolved. Its attributes are TensorFlow's."""

    transparent = False
    code: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.code = cls.name.removeprefix("Custom")
        CUSTOM[cls.code] = cls

    @classmethod
    def of(cls, options: Iterable[tuple[str, Any]], results: Sequence[Type]) -> Custom:
        """The operator with those of a file's options that it knows, for a node that is declared to give `results`."""
        own = {name: value for name, value in options if name in cls.defaults and name not in Operator.defaults}
        return cls(**own, outputs=len(results))

    def infer(self, *operands: Type) -> Type:
        b = Builder(Module())
        try:
            lowered = self.lower(b, *(b.add(Var(), type=operand) for operand in operands))  # type: ignore[misc]
        except Refusal as refusal:
            raise IllTyped(str(refusal)) from refusal
        given = types.symbols_in(types.TupleType(operands))

        def outside(dim: Expr) -> Any:
            return dim if dim.symbols <= given else types.UNSIZED

        return types.map_sizes(lowered.type, outside)


class AddV2(Custom):
    """TensorFlow's sum of two tensors."""

    def run(self, x: Array, y: Array) -> Array:
        return np.asarray(x + y)

    def lower(self, b: Builder, x: Ref, y: Ref) -> Ref:
        return b.Add(x, y)


class BroadcastTo(Custom):
    """TensorFlow's broadcast to a shape."""

    def run(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, shape.tolist())

    def lower(self, b: Builder, x: Ref, shape: Ref) -> Ref:
        require(
            shape.dtype in (dtypes.INT32, dtypes.INT64),
            "{} [holds|does not hold] int32 or int64",
            shape,
            found=shape.type,
        )
        return b.Expand(x, as_int64(b, shape))


class BatchMatMulV2(Custom):
    """TensorFlow's product of stacks of matrices, either of which may be transposed first."""

    adj_x: int = 0
    adj_y: int = 0

    def run(self, x: Array, y: Array) -> Array:
        return (x.mT if self.adj_x else x) @ (y.mT if self.adj_y else y)

    def lower(self, b: Builder, x: Ref, y: Ref) -> Ref:
        return b.MatMul(swap_last_axes(b, x) if self.adj_x else x, swap_last_axes(b, y) if self.adj_y else y)


class CustomMatMul(Custom):
    """TensorFlow's MatMul: the product of two matrices, either of which may be transposed first."""

    transpose_a: int = 0
    transpose_b: int = 0

    def run(self, x: Array, y: Array) -> Array:
        return (x.T if self.transpose_a else x) @ (y.T if self.transpose_b else y)

    def lower(self, b: Builder, x: Ref, y: Ref) -> Ref:
        for factor in (x, y):
            require(factor.tensor_type.rank in (2, None), "{} [is|is not] a matrix", factor, found=factor.type)
            require(dtypes.is_float(factor.dtype), "{} [holds|does not hold] floats", factor, found=factor.type)
        return b.Gemm(x, y, transA=int(bool(self.transpose_a)), transB=int(bool(self.transpose_b)))


class SplitV(Custom):
    """TensorFlow's split into parts of given sizes, of which one may be -1 for the rest."""

    def run(self, x: Array, sizes: Array, axis: Array) -> Any:
        rest = x.shape[axis.item()] - sizes.sum() - 1
        parts = np.split(x, np.where(sizes < 0, rest, sizes).cumsum()[:-1], axis.item())
        return parts[0] if self.outputs == 1 else tuple(parts)

    def lower(self, b: Builder, x: Ref, sizes: Ref, axis: Ref) -> Ref:
        lengths, (along,) = sizes.ints, axis.ints
        require(
            len(lengths) == self.outputs, "{} [has|does not have] a size for each result", sizes, found=len(lengths)
        )
        require(min(lengths) >= -1 and lengths.count(-1) <= 1, "at most one size is -1, and none is less")
        split: Any = list(lengths)
        if -1 in lengths:
            taken, shape = sum(lengths) + 1, x.tensor_type.shape
            if shape and isinstance(whole := shape[along], int):
                split[lengths.index(-1)] = whole - taken
            else:
                rest = b.Sub(b.Gather(b.Shape(x), [along]), taken)
                split = b.Where(np.array(lengths) < 0, rest, split)
        return b.Split(x, split, axis=along, outputs=self.outputs)


class MaxPoolWithArgmax(Custom):
    """TensorFlow's max pool of NHWC data, with the place of each maximum in the flattened image."""

    outputs: int = 2
    ksize: tuple[int, ...]
    strides: tuple[int, ...]
    padding: str
    include_batch_in_index: int = 0
    index_type: DType | None = None

    @classmethod
    def of(cls, options: Iterable[tuple[str, Any]], results: Sequence[Type]) -> Custom:
        declared = getattr(results[-1], "dtype", None)
        return super().of([*options, ("index_type", declared if declared == dtypes.INT32 else None)], results)

    def pool(self) -> MaxPool:
        for name, four in (("ksize", self.ksize), ("strides", self.strides)):
            spatial = isinstance(four, tuple) and len(four) == 4 and four[0] == four[3] == 1
            require(spatial, "{} [is|is not] [1, height, width, 1]", name, found=four)
        require(self.padding in ("SAME", "VALID"), "the padding [is|is not] SAME or VALID", found=self.padding)
        auto_pad = "SAME_UPPER" if self.padding == "SAME" else "NOTSET"
        return MaxPool(kernel_shape=self.ksize[1:3], strides=self.strides[1:3], auto_pad=auto_pad, outputs=2)

    def run(self, x: Array) -> tuple[Array, Array]:
        planes = x.transpose(0, 3, 1, 2)
        greatest, places = (part.transpose(0, 2, 3, 1) for part in self.pool().run(planes))
        sample, channel, row, column = np.unravel_index(places, planes.shape)
        places = np.ravel_multi_index((sample if self.include_batch_in_index else 0, row, column, channel), x.shape)
        return greatest, np.asarray(places, self.index_type or dtypes.INT64)

    def lower(self, b: Builder, x: Ref) -> Ref:
        image: Any = x.shape[1:]
        static = len(image) == 3 and all(isinstance(size, int) for size in image)
        require(static, "{} [has|does not have] a static height, width and depth", x, found=x.type)
        pooled = b.add(self.pool(), b.Transpose(x, perm=(0, 3, 1, 2)))
        greatest, planar = (b.Transpose(b.item(pooled, index), perm=(0, 2, 3, 1)) for index in (0, 1))
        area, depth = math.prod(image[:2]), image[2]
        places = b.Add(b.Mul(b.Mod(planar, area), depth), np.arange(depth))
        if self.include_batch_in_index:
            places = b.Add(places, b.Sub(planar, b.Mod(planar, area * depth)))
        return b.tuple_([greatest, places if self.index_type is None else b.Cast(places, to=self.index_type)])
