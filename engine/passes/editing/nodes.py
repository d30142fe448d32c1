"""Edits to single nodes, which change what a model computes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlens.engine.errors import PassError
from passlens.engine.ir import Const, Ref, Tensor, Value, dtypes
from passlens.engine.ir.regions import region
from passlens.engine.ops import Foreign
from passlens.engine.passes.editing.arguments import array_of, operator_named, operator_of
from passlens.engine.passes.editing.base import ChangeOfMeaning
from passlens.engine.passes.editing.surgery import Surgery

_EXAMPLE = """
fn main(%x: f32[n, 8]) {
  %bias = random f32[6]
  %hidden = Add(MatMul(%x, random f32[8, 6]), %bias)
  %active = LeakyRelu(%hidden, alpha=0.1)
  Softmax(%active)
}
"""


class SetAttribute(ChangeOfMeaning):
    """Changes one attribute of a node."""

    example = _EXAMPLE
    example_pipeline = "SetAttribute(node=active, attribute=alpha, value=0.3)"
    node: str
    attribute: str
    value: Any

    def edit(self, b: Surgery) -> None:
        ref = b.node(self.node)
        if isinstance(op := ref.op, Foreign):
            raise PassError(
                f"passlens has no class for {op.label}, so it cannot check its attributes; edit its IR text"
            )
        b.restage(ref.id, ref.node._replace(op=operator_of(type(op), {**op.attrs, self.attribute: self.value})))


class SetOperator(ChangeOfMeaning):
    """Has a node apply another operator to the same operands."""

    example = _EXAMPLE
    example_pipeline = "SetOperator(node=active, operator=Elu, attributes={alpha: 0.5})"
    node: str
    operator: str
    #: All attributes of the new operator that differ from their defaults. None is taken over.
    attributes: Mapping[str, Any] | None = None

    def edit(self, b: Surgery) -> None:
        ref = b.node(self.node)
        b.restage(ref.id, ref.node._replace(op=operator_named(self.operator, self.attributes or {})))


class SetConstant(ChangeOfMeaning):
    """Gives a constant other elements of the same type, for all its readers."""

    example = _EXAMPLE
    example_pipeline = "SetConstant(constant=bias, value=0)"
    constant: str
    #: Nested lists of any shape, or one number for every element.
    value: Any

    def edit(self, b: Surgery) -> None:
        if not (ref := b.value(self.constant)).is_const:
            raise PassError(f"{self.constant} is no constant, but comes from {ref}")
        array = array_of(self.value, ref.dtype)
        array = array if array.ndim else np.full(ref.static_shape, array, ref.dtype)
        if np.array_equal(array, ref.array) and not b.it:  # like nodes may share one constant
            raise PassError(f"{self.constant} has that value already, so there is nothing to change")
        if (quant := ref.tensor_type.quant) and array.shape != ref.shape:
            raise PassError(f"{self.constant} is quantised, so it must keep its shape {list(ref.shape)}")
        tensor = Tensor(array, quant)
        b.root = ref.id
        b.restage(ref.id, ref.node._replace(op=Const(tensor=tensor), type=tensor.type))


class Bypass(ChangeOfMeaning):
    """Removes a node. Its readers get one of its operands instead."""

    example = _EXAMPLE
    example_pipeline = "Bypass(node=active)"
    node: str
    #: The position of that operand.
    operand: int = 0

    def edit(self, b: Surgery) -> None:
        ref = b.node(self.node)
        if self.operand < 0 or (source := ref.input(self.operand)) is None:
            raise PassError(f"{ref} has no operand {self.operand}")
        if ref.op.outputs > 1:
            raise PassError(f"{ref} has {ref.op.outputs} results, so one operand cannot stand for them")
        b.redirect(ref, source)


class Insert(ChangeOfMeaning):
    """Puts a new node after a value, for all the readers of that value or for one."""

    example = _EXAMPLE
    example_pipeline = "Insert(after=hidden, operator=Clip, operands=[-1, 1])"
    after: str
    operator: str
    #: The operands after the first: names of values, numbers, lists, or none for an omitted one.
    operands: Sequence[Any] = ()
    attributes: Mapping[str, Any] | None = None
    #: The one node that is to read the new value. Without it all do, and so do the outputs.
    before: str = ""

    def edit(self, b: Surgery) -> None:
        source, op = b.value(self.after), operator_named(self.operator, self.attributes or {})
        reader = b.node(self.before) if self.before else None
        if reader and source not in reader.operands:
            raise PassError(f"{reader} does not read {self.after}")
        if op.outputs > 1:
            raise PassError(f"{op.label} would have {op.outputs} results, and only one can be inserted")
        operands = [_operand(b, each, source, op.pointwise) for each in self.operands]
        for later in (each for each in operands if isinstance(each, Ref) and each != source):
            if (reader or source) in region(later, None):
                raise PassError(f"{later} comes after the new node, so it cannot be its operand")
        new = b.add(op, source, *operands)
        if new.has_effect:
            raise PassError(f"{op.label} has side effects, so it cannot be inserted")
        b.root = source.id
        if reader:
            inputs = tuple(new.id if id == source.id else id for id in reader.node.inputs)
            b.restage(reader.id, reader.node._replace(inputs=inputs))
        else:
            b.redirect(source, new)


def _operand(b: Surgery, given: Any, source: Ref, is_pointwise: bool) -> Value:
    """Numbers take the type of `source`, but whole ones are int64 where they may be sizes or axes."""
    if given is None or isinstance(given, str):
        return b.value(given) if given is not None else None
    is_whole = all(type(each) is int for each in np.array(given, object).ravel())
    return array_of(given, dtypes.INT64 if is_whole and not is_pointwise else source.dtype)
