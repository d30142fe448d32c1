"""The base of all edits: how one is made, and what it promises about values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from passlens.engine.errors import IllTyped, PassError
from passlens.engine.execute import output_names
from passlens.engine.ir import Module, Refusal
from passlens.engine.passes.editing.surgery import Surgery
from passlens.engine.rewrite import Fidelity, Pass

#: Arrays by name.
Arrays: TypeAlias = Mapping[str, Any]
#: Runs the model before an edit on a feed. It gives that feed, the outputs and the edit's `inner_values`.
Compute: TypeAlias = Callable[[Arrays], Arrays]


class EditCase(NamedTuple):
    """A feed for an edited model, and those of its outputs that the edit promises."""

    feed: Arrays
    expected: Arrays


class Edit(Pass):
    """A change that the user intends. It is one step, and is judged by its own `cases`."""

    fidelity = Fidelity.EDIT
    #: Whether the model as it was tells what each output must be. If not, the edit changes the meaning.
    keeps_values: ClassVar[bool] = True

    def transform(self, module: Module) -> None:
        surgery = Surgery(module, self.name)
        try:
            self.edit(surgery)
            surgery.finish()
        except IllTyped as error:
            raise PassError(f"the edit is refused, since {error}") from error
        except Refusal as refusal:
            raise PassError(f"the edit is refused, since {refusal}") from refusal

    def edit(self, b: Surgery) -> None:
        """Stage the change. Types follow when it is committed."""
        raise NotImplementedError

    def inner_values(self) -> Sequence[str]:
        """The values that `cases` needs of the model before the edit, beside its inputs and outputs."""
        return ()

    def cases(self, before: Module, after: Module, feeds: Sequence[Arrays], compute: Compute) -> Iterator[EditCase]:
        """The tests of the edit, made from feeds of the model `before` it. By default, each name keeps its value."""
        for feed in feeds:
            yield same_names(after, compute(feed))


def same_names(after: Module, values: Arrays) -> EditCase:
    """The case in which each input and output of a model has the value of its name. An input may have a default."""
    feed = {name: values[name] for name, _ in after.signature if name in values}
    return EditCase(feed, {name: values[name] for name in output_names(after)})
