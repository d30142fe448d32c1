"""Edits that choose which values of a model are its inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.errors import PassError
from passlens.engine.ir import Dim, Ref, TensorType, size_names, sizes, types
from passlens.engine.ir.names import Namespace
from passlens.engine.passes.editing.base import Edit
from passlens.engine.passes.editing.surgery import Surgery

_EXAMPLE = """
fn main(%x: f32[n, 8]) {
  %hidden = MatMul(%x, random f32[8, 6])
  %active = Relu(%hidden)
  %logits = MatMul(%active, random f32[6, 3])
  Softmax(%logits)
}
"""


class Extract(Edit):
    """Keeps the part of the model between some values, which become its inputs and outputs."""

    example = _EXAMPLE
    example_pipeline = "Extract(inputs=[hidden], outputs=[logits])"
    #: Without them, the model's own inputs stay, as far as the outputs need them.
    inputs: Sequence[str] = ()
    #: Without them, the model's own outputs stay.
    outputs: Sequence[str] = ()

    def check(self) -> None:
        if not self.inputs and not self.outputs:
            raise PassError("Extract needs inputs, outputs or both, as in Extract(outputs=['logits'])")

    def inner_values(self) -> Sequence[str]:
        return (*self.inputs, *self.outputs)

    def edit(self, b: Surgery) -> None:
        b.keeps_values = True
        if self.outputs:
            b.outputs = [(name, _data(b, name)) for name in self.outputs]
        own, cut = b.inputs, []
        new_sizes = _InputSizes(own)
        for name in self.inputs:
            value = _data(b, name)
            if value not in own:
                value, old = b.var(new_sizes.type_of(value, name), name), value
                b.redirect(old, value)
            cut.append(value)
        needed = b.prune()
        rest = [ref for ref in own if ref.id in needed and ref not in cut]
        if self.inputs and (missing := [ref.node.value_name for ref in rest if not ref.has_default]):
            raise PassError(
                f"the outputs also need the input {missing[0]}; add it to inputs, or the values that are made from it"
            )
        b.inputs = cut + rest


class _InputSizes:
    """Types for new inputs. A size that was computed gets a name, and equal sizes get the same one."""

    def __init__(self, inputs: Sequence[Ref]) -> None:
        self._space = Namespace(name for ref in inputs for name in size_names.names_in(ref.type))
        self._named: dict[sizes.Expr, Dim] = {}

    def type_of(self, value: Ref, name: str) -> types.Type:
        if not isinstance(value.type, TensorType | types.Container):
            raise PassError(f"{name} cannot be an input, since its type is {value.type}")
        if isinstance(value.type, types.Container):
            return types.map_sizes(value.type, lambda size: size if size_names.name_of(size) else types.UNSIZED)
        return types.map_sizes(types.without_values(value.type), self._size)

    def _size(self, size: sizes.Expr) -> Dim:
        if not size_names.name_of(size) and size not in self._named:
            self._named[size] = sizes.named(self._space.numbered("size"))
        return self._named.get(size, size)


class Expose(Edit):
    """Makes inner values outputs too, after the model's own."""

    example = _EXAMPLE
    example_pipeline = "Expose(values=[active])"
    values: Sequence[str]

    def inner_values(self) -> Sequence[str]:
        return self.values

    def edit(self, b: Surgery) -> None:
        b.keeps_values = True
        present = dict(b.outputs)
        b.outputs += [(name, _data(b, name)) for name in dict.fromkeys(self.values) if name not in present]


def _data(b: Surgery, name: str) -> Ref:
    """A value that a caller can give or take."""
    value = b.value(name)
    if isinstance(value.type, types.FunctionType) or getattr(value.type, "kind", "") == "ref":
        raise PassError(f"{name} cannot be an input or an output, since its type is {value.type}")
    return value
