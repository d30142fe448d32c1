"""The base of all edits: how one is made, and what it promises about values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from passlens.engine.analysis.effects import has_effect
from passlens.engine.errors import IllTyped, PassError
from passlens.engine.execute import output_names
from passlens.engine.ir import Module, Refusal
from passlens.engine.ir.regions import let_values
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

    def carried(self, after: Module, values: Arrays) -> Arrays:
        """The feed of the model `after` the edit, from a feed and the `inner_values` of the model before it."""
        return _feed_of(after, values)

    def __str__(self) -> str:
        """With the arguments in the order of the parameters, which says first what is edited."""
        arguments = ", ".join(f"{name}={self.attrs[name]!r}" for name in self.defaults if name in self.attrs)
        return f"{self.name}({arguments})" if arguments else self.name


class ChangeOfMeaning(Edit):
    """An edit that changes results on purpose. It promises that the model runs, and that other outputs stay."""

    needs_verifying = True  # types do not show all that a runtime refuses, such as an index out of range

    def cases(self, before: Module, after: Module, feeds: Sequence[Arrays], compute: Compute) -> Iterator[EditCase]:
        if before.signature != after.signature:
            return  # the old feeds do not fit
        reached = _reached(before, after)
        old, new = (dict(Surgery(module, self.name).outputs) for module in (before, after))
        kept = [name for name, ref in new.items() if ref == old.get(name) and ref.id in after.nodes.keys() - reached]
        for feed in feeds:
            values = compute(feed)
            yield EditCase(feed, {name: values[name] for name in kept})


def _reached(before: Module, after: Module) -> set[int]:
    """The nodes whose values an edit may have changed. One with an effect may see any change, so it is among them."""
    was_bound, bound = let_values(before.nodes.values()), let_values(after.nodes.values())
    reached: set[int] = set()
    for ref in after:
        was, node = before.nodes.get(ref.id), ref.node
        is_edited = not was or was[:2] != node[:2] or was_bound.get(ref.id) != bound.get(ref.id)
        if is_edited or has_effect(after, node) or not reached.isdisjoint((*node.inputs, bound.get(ref.id))):
            reached.add(ref.id)
    return reached


def same_names(after: Module, values: Arrays) -> EditCase:
    """The case in which each input and output of a model has the value of its name. An input may have a default."""
    return EditCase(_feed_of(after, values), {name: values[name] for name in output_names(after)})


def _feed_of(module: Module, values: Arrays) -> Arrays:
    return {name: values[name] for name, _ in module.signature if name in values}
