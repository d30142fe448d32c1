"""Renaming a value or a node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.engine.errors import PassError
from passlens.engine.ir import Module
from passlens.engine.passes.editing.base import Arrays, Compute, Edit, EditCase, same_names
from passlens.engine.passes.editing.surgery import Surgery, no_such


class Rename(Edit):
    """Gives another name to an input, an output or an inner value; or to a node, if no value has the old name."""

    example = "fn main(%x: f32[n, 8]) { Relu(MatMul(%x, random f32[8, 6])) }"
    example_pipeline = "Rename(old=x, new=features)"
    old: str
    new: str

    def check(self) -> None:
        if not self.old or not self.new:
            raise PassError("Rename needs two names that are not empty")

    def edit(self, b: Surgery) -> None:
        b.keeps_values = True
        nodes, outputs = b.module.nodes, [name for name, _ in b.outputs]
        values, named = {*outputs, *(n.value_name for n in nodes.values())}, {n.name for n in nodes.values()}
        nameless = b.value(self.old) if self.old not in values | named and ".inputs[" in self.old else None
        if nameless:
            values.add(self.old)
        if self.old not in values | named:
            raise no_such("value or node", self.old, filter(None, sorted(values | named)))
        kind, field, taken = ("value", "value_name", values) if self.old in values else ("node", "name", named)
        if self.new in taken:
            raise PassError(f"there is a {kind} called {self.new} already")
        for id, node in nodes.items():
            if getattr(node, field) == self.old or (nameless and id == nameless.id):
                b.relabel(b[id], **{field: self.new})
        b.outputs = [(self._renamed(name), ref) for name, ref in b.outputs]
        if b.info.envelope:
            from passlens.engine.formats.onnx.edited_signature import with_renamed  # listing passes does without onnx

            b.info = with_renamed(b.info, self.old, self.new)

    def cases(self, before: Module, after: Module, feeds: Sequence[Arrays], compute: Compute) -> Iterator[EditCase]:
        for feed in feeds:
            yield same_names(after, self.carried(after, compute(feed)))

    def carried(self, after: Module, values: Arrays) -> Arrays:
        return {self._renamed(name): value for name, value in values.items()}

    def _renamed(self, name: str) -> str:
        return self.new if name == self.old else name
