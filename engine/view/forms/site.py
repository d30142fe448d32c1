"""Where an edit is made: a module, and the selected nodes in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from passlens.engine.ir import Module, Ref, TensorType, encloses, types
from passlens.engine.passes.editing.surgery import Surgery
from passlens.engine.rewrite import Pass
from passlens.engine.view.forms.form import Answer, Field


class EditSite:
    """The selected nodes of a module, and what edits call them."""

    def __init__(self, module: Module, ids: Sequence[int]) -> None:
        self.module = module
        self.refs = [module[id] for id in ids]
        self.surgery = Surgery(module, "form")

    @property
    def ref(self) -> Ref:
        """The node that was chosen last."""
        return self.refs[0]

    @cached_property
    def node(self) -> str:
        return self.surgery.name_of_node(self.ref)

    @cached_property
    def value(self) -> str:
        return self.surgery.name_of_value(self.ref)

    def values(self, refs: Iterable[Ref]) -> list[str]:
        return [*dict.fromkeys(map(self.surgery.name_of_value, refs))]

    @property
    def inputs(self) -> list[str]:
        return [name for name, _ in self.module.signature]

    @property
    def outputs(self) -> list[str]:
        return [name for name, _ in self.surgery.outputs]

    @property
    def is_call(self) -> bool:
        return len(self.refs) == 1 and self.ref.op.computes

    @property
    def are_values(self) -> bool:
        """Whether all are data that exists outside any branch or body."""
        are_data = all(isinstance(ref.type, TensorType | types.Container) for ref in self.refs)
        return bool(self.refs) and are_data and all(encloses(ref.scope, self.surgery.scope) for ref in self.refs)

    @property
    def is_value(self) -> bool:
        return len(self.refs) == 1 and self.are_values

    @property
    def is_input(self) -> bool:
        return len(self.refs) == 1 and self.ref in self.module.inputs

    @property
    def is_output(self) -> bool:
        return len(self.refs) == 1 and any(ref.id == self.ref.id for _, ref in self.surgery.outputs)


class Draft(NamedTuple):
    """The fields of an edit's form at one site, and how an answer becomes passes."""

    note: str
    fields: Sequence[Field]
    passes: Callable[[Answer], Sequence[Pass]]


def ordered(name: str, label: str, chosen: Sequence[str], others: Sequence[str] = ()) -> Field:
    return Field(name, label, kind="list", choices=others, is_ordered=True).holding(chosen)
