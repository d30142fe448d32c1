"""The types of the values in branches and loop bodies, while a model is read."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.formats.onnx.source import SourceGraph
from passlens.engine.formats.wellformed import element_type
from passlens.engine.ir import ANY, UNSIZED, Ref, TensorType, Type, types
from passlens.engine.ops import Loop


def with_stated_shapes(loop: Loop, body: SourceGraph, inputs: Sequence[Ref | None]) -> Loop:
    limit, condition, *states, _ = (source.type if source else None for source in inputs)
    shapes = (getattr(body.declared_type(name), "shape", None) or () for name in body.outputs[1 + len(states) :])
    stated = tuple(tuple(size if isinstance(size, int) else 0 for size in shape) for shape in shapes)
    return loop.replace(stated_shapes=stated) if any(stated) and not loop.surely_turns(limit, condition) else loop


def widen(state: Type, result: Type) -> Type:
    return types.join(state, element_type(state) if result is ANY else result)


def as_vague_as(type_: Type, earlier: Type) -> Type:
    if not isinstance(type_, TensorType) or not isinstance(earlier, TensorType) or type_.shape is None:
        return type_
    if earlier.shape is None or type_.rank != earlier.rank:
        return type_.with_shape(None)
    return type_.with_shape(old if old == UNSIZED else new for new, old in zip(type_.shape, earlier.shape, strict=True))
