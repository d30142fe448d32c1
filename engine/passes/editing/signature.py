"""Edits to the inputs and outputs of a model that keep what it computes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from passlens.engine.errors import ExecutionError, PassError
from passlens.engine.ir import Array, Module, Ref, TensorType, Var
from passlens.engine.passes.editing.arguments import array_of, element_type
from passlens.engine.passes.editing.base import Arrays, Compute, Edit, EditCase, same_names
from passlens.engine.passes.editing.surgery import Surgery, no_such

_EXAMPLE = """
fn main(%image: f32[n, 3, 4, 4], %gain: f32[n, 1, 1, 1]) {
  %features = Relu(Conv(%image, random f32[2, 3, 1, 1]))
  %scaled = Mul(%features, %gain)
  (%features, %scaled)
}
"""


class SelectInputs(Edit):
    """Puts the inputs in this order, and drops the others, which no output may need."""

    example = _EXAMPLE
    example_pipeline = "SelectInputs(names=[gain, image])"
    names: Sequence[str]

    def edit(self, b: Surgery) -> None:
        b.keeps_values = True
        chosen = [b.input(name) for name in self.names]
        dropped = [ref for ref in b.inputs if ref not in chosen]
        needed = b.prune() if dropped else set()
        if missing := [ref for ref in dropped if ref.id in needed and not ref.has_default]:
            raise PassError(f"the outputs need the {missing[0]}; list it too, or give it a value with BindInput")
        b.inputs = chosen + [ref for ref in dropped if ref.id in needed]


class SelectOutputs(Edit):
    """Puts the outputs in this order, and drops the others. The inputs stay."""

    example = "fn main(%x: f32[n, 4]) { (Sin(%x), Cos(%x)) }"
    example_pipeline = "SelectOutputs(names=[output_1])"
    names: Sequence[str]

    def edit(self, b: Surgery) -> None:
        b.keeps_values = True
        outputs = dict(b.outputs)
        if unknown := [name for name in self.names if name not in outputs]:
            raise no_such("output", unknown[0], outputs)
        b.outputs = [(name, outputs[name]) for name in self.names]


class BindInput(Edit):
    """Turns an input into a constant."""

    example = _EXAMPLE
    example_pipeline = "BindInput(input=gain, value=2)"
    input: str
    #: A number or nested lists, which are broadcast to the input's shape. Without one, the input's default.
    value: Any = None

    def edit(self, b: Surgery) -> None:
        b.keeps_values = True
        old = b.input(self.input)
        b.inputs = [ref for ref in b.inputs if ref != old]
        array = self._array(old)
        try:
            shape = self._shape(old, array)
            fixed = [1 if size is None else size for size in shape]
            new = b.const(np.broadcast_to(array, fixed).copy())
        except ValueError as error:
            raise PassError(
                f"a value of the shape {list(array.shape)} does not fit {old}, which is {old.type}"
            ) from error
        if None in shape:
            target = (_size_from_others(b, old, axis) if size is None else [1] for axis, size in enumerate(shape))
            new = b.Expand(new, b.Concat(*target, axis=0))
        b.redirect(old, b.relabel(new, value_name=self.input))

    def cases(self, before: Module, after: Module, feeds: Sequence[Arrays], compute: Compute) -> Iterator[EditCase]:
        (old,) = (ref for ref in before.inputs if ref.node.value_name == self.input)
        array, failures = self._array(old), []
        for feed in feeds:
            shape, given = self._shape(old, array), np.shape(feed.get(self.input, array))
            value = np.broadcast_to(array, [given[axis] if size is None else size for axis, size in enumerate(shape)])
            try:
                yield same_names(after, compute({**feed, self.input: value.copy()}))
            except ExecutionError as error:  # the other inputs suit another value, so this is no feed of the result
                failures.append(error)
        if len(failures) == len(feeds):
            raise failures[0]

    def _array(self, old: Ref) -> Array:
        if self.value is not None:
            return array_of(self.value, old.dtype)
        if (default := old.as_a(Var).default) is None:
            raise PassError(f"the {old} has no default, so BindInput needs a value")
        return default.array

    @staticmethod
    def _shape(old: Ref, array: Array) -> list[int | None]:
        """The sizes of the constant, with None for an open one that the value does not settle."""
        shape = array.shape if old.tensor_type.shape is None else old.shape
        given = [None] * (len(shape) - array.ndim) + list(array.shape)
        return [size if isinstance(size, int) else own for size, own in zip(shape, given, strict=True)]


def _size_from_others(b: Surgery, old: Ref, axis: int) -> Ref:
    size = old.shape[axis]
    for other in b.inputs:
        if size in (shape := getattr(other.type, "shape", None) or ()):
            found: Ref = b.Gather(b.Shape(other), [shape.index(size)])
            return found
    raise PassError(f"no other input has the size {size} of the {old}; give a value that has all its axes")


class _InputConversion(Edit):
    """The base of edits that give an input another form, which the model converts to the old one."""

    input: str

    def new_type(self, old: TensorType) -> TensorType:
        raise NotImplementedError

    def restored(self, b: Surgery, new: Ref, old: TensorType) -> Ref:
        raise NotImplementedError

    def forms(self, array: Array) -> tuple[Array, Array]:
        """One value in the old form and in the new, made from a value of the old input."""
        raise NotImplementedError

    def edit(self, b: Surgery) -> None:
        b.keeps_values = True
        old = b.input(self.input)
        if old.has_default or old.tensor_type.quant:
            raise PassError(f"the {old} has a default or is quantised, so its form cannot be changed")
        new = b.var(self.new_type(old.tensor_type), self.input)
        b.inputs = [new if ref == old else ref for ref in b.inputs]
        b.redirect(old, self.restored(b, new, old.tensor_type))

    def cases(self, before: Module, after: Module, feeds: Sequence[Arrays], compute: Compute) -> Iterator[EditCase]:
        for feed in feeds:
            old, new = self.forms(np.asarray(feed[self.input]))
            case = same_names(after, compute({**feed, self.input: old}))
            yield case._replace(feed={**case.feed, self.input: new})

    def carried(self, after: Module, values: Arrays) -> Arrays:
        return {**values, self.input: self.forms(np.asarray(values[self.input]))[1]}


class SetInputType(_InputConversion):
    """Gives an input another element type. The model casts it to the old one."""

    example = _EXAMPLE
    example_pipeline = "SetInputType(input=image, to=u8)"
    input: str
    to: str

    def new_type(self, old: TensorType) -> TensorType:
        if element_type(self.to) == old.dtype:
            raise PassError(f"the input {self.input} is {old} already, so there is nothing to change")
        return old.with_dtype(element_type(self.to))

    def restored(self, b: Surgery, new: Ref, old: TensorType) -> Ref:
        return b.Cast(new, to=old.dtype)

    def forms(self, array: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            new = array.astype(element_type(self.to))
            return new.astype(array.dtype), new


class SetInputLayout(_InputConversion):
    """Gives an input another order of axes. The model transposes it to the old one."""

    example = _EXAMPLE
    example_pipeline = "SetInputLayout(input=image)"
    input: str
    #: One letter for each axis, in the order that the input has, and in the order that it gets.
    old: str = "NCHW"
    new: str = "NHWC"

    def check(self) -> None:
        if sorted(self.old) != sorted(set(self.new)) or len(self.old) != len(self.new) or self.old == self.new:
            raise PassError("old and new of SetInputLayout must be two orders of the same letters, as NCHW and NHWC")

    def new_type(self, old: TensorType) -> TensorType:
        if old.shape is None or old.rank != len(self.old):
            raise PassError(f"the input {self.input} is {old}, so its layout is not {self.old}")
        return old.with_shape(old.shape[self.old.index(letter)] for letter in self.new)

    def restored(self, b: Surgery, new: Ref, old: TensorType) -> Ref:
        return b.Transpose(new, perm=tuple(map(self.new.index, self.old)))

    def forms(self, array: Array) -> tuple[Array, Array]:
        return array, np.ascontiguousarray(array.transpose([*map(self.old.index, self.new)]))
