"""The base of all edits: how one is made, and what it promises about values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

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


class ChangeOfMeaning(Edit):
    """An edit that changes results on purpose. It promises that the model runs, and that other outputs stay."""

    def cases(self, before: Module, after: Module, feeds: Sequence[Arrays], compute: Compute) -> Iterator[EditCase]:
        if before.signature != after.signature:
            return  # the old feeds do not fit
        reached: set[int] = set()
        for ref in after:
            was = before.nodes.get(ref.id)
            if not was or (was.op, was.inputs) != (ref.op, ref.node.inputs) or not reached.isdisjoint(was.inputs):
                reached.add(ref.id)
        old, new = (dict(Surgery(module, self.name).outputs) for module in (before, after))
        kept = [name for name, ref in new.items() if ref == old.get(name) and ref.id in after.nodes.keys() - reached]
        for feed in feeds:
            values = compute(feed)
            yield EditCase(feed, {name: values[name] for name in kept})


def same_names(after: Module, values: Arrays) -> EditCase:
    """The case in which each input and output of a model has the value of its name. An input may have a default."""
    feed = {name: values[name] for name, _ in after.signature if name in values}
    return EditCase(feed, {name: values[name] for name in output_names(after)})
