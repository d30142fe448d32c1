"""The feeds that a model is run on: the user's own, or seeded ones that suit it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from passlens.engine.analysis.amounts import TYPICAL_LENGTH
from passlens.engine.debug.recording.carrying import CarriedFeeds
from passlens.engine.debug.verifying.feeds.generation import PLAIN, STYLES, ValueGenerator
from passlens.engine.debug.verifying.feeds.input_uses import use_of
from passlens.engine.debug.verifying.feeds.open_sizes import USUAL_LENGTHS
from passlens.engine.debug.verifying.feeds.seeding import Attempt, Seeder
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import checked_feed
from passlens.engine.execute.feeds import Feed
from passlens.engine.ir import Module, Ref, TensorType, sizes, types

__all__ = [
    "Attempt", "Feed", "Feeds", "Inputs", "feeds_for", "first_feed", "seeded_feeds", "seeded_values",
    "sizes_of", "typical_feed",
]  # fmt: skip

#: One feed, the path of a file or a folder of feeds, several of either, or None for seeded ones.
Inputs: TypeAlias = Feed | Sequence[Feed] | str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


class Feeds(NamedTuple):
    """The feeds of one verification."""

    #: By the input names of the first model. Files are read lazily, one at a time.
    feeds: Sequence[Feed]
    seeded: bool
    #: Sentences such as "the model does not run at batch=2, although its signature leaves that size open".
    remarks: tuple[str, ...] = ()


def feeds_for(module: Module, inputs: Inputs, attempt: Attempt | None = None, other: Module | None = None) -> Feeds:
    """The user's feeds, or seeded ones that suit `module` and the `other` model that it is compared with.

    A seeded feed is the very object that `attempt` was given. Not every feed that is attempted is kept.
    """
    if inputs is None:
        seeder = Seeder(module, attempt, other)
        seeder.add_all()
        return Feeds(seeder.feeds, True, seeder.remarks)
    if isinstance(inputs, CarriedFeeds):
        return Feeds(inputs, False)
    given: list[Any] = [inputs] if isinstance(inputs, Mapping | np.ndarray | str | os.PathLike) else list(inputs)
    if not given:
        raise ExecutionError("the list of feeds is empty; give at least one, or None for seeded ones")
    if all(isinstance(each, str | os.PathLike) for each in given):
        from passlens.engine.debug.verifying.feeds.stored import StoredFeeds

        return Feeds(StoredFeeds(module, list(map(Path, given))), False)
    if not all(isinstance(each, Mapping) for each in given):
        names = ", ".join(f"{ref.node.value_name!r}: ..." for ref in module.inputs[:3])
        raise ExecutionError(f"give the inputs by name, as in {{{names}}}, or give only paths")
    return Feeds(given, False)


def first_feed(module: Module, inputs: Inputs) -> Feed:
    """The first of `feeds_for`, without seeding the others, each of which may cost an inference."""
    return (seeded_feeds(module) if inputs is None else feeds_for(module, inputs).feeds)[0]


def seeded_feeds(module: Module, count: int = 1, seed: int = 0, attempt: Attempt | None = None) -> list[Feed]:
    """Up to `count` feeds that suit one model, at different sizes where it leaves them open."""
    seeder = Seeder(module, attempt, seed=seed)
    if count == 1 and seeder.surely_runs:
        return [seeder.draw(PLAIN)]
    for number in range(count):
        seeder.add(STYLES[number % len(STYLES)])
    return seeder.feeds


def typical_feed(module: Module, inputs: Inputs) -> Feed:
    """The user's first feed, or else a seeded one of one example, as near to a typical length as the model runs at."""
    if inputs is not None:
        return first_feed(module, inputs)
    seeder = Seeder(module, None)
    seeder.add(PLAIN._replace(batch=1, length=TYPICAL_LENGTH))
    return seeder.feeds[0]


def seeded_values(refs: Sequence[Ref], number: int, bound: Mapping[str, int] = {}) -> dict[int, Any]:
    """Values for any nodes, by id, that suit their types and uses. Open sizes agree, and are `bound` where it says.

    Each `number` gives other values: ordinary ones, then those at thresholds, then wider and then large ones.
    """
    style = STYLES[number % len(STYLES)]
    style = style._replace(values=PLAIN.values, edges=None if style.edges is None else number // len(STYLES))
    tensors = [tensor for ref in refs for tensor in types.tensors_in(ref.type)]
    dims = [dim for tensor in tensors for dim in tensor.shape or ()]
    held = [each for tensor in tensors for each in tensor.values or () if isinstance(each, sizes.Expr)]
    names = {symbol.name for dim in dims + held for symbol in sizes.symbols(dim)}
    # Sizes with different names may have to be equal, so all get one length: the first that leaves no axis empty.
    choices = [{**dict.fromkeys(names, length), **bound} for length in (style.length, *USUAL_LENGTHS)]
    open_dims = [dim for dim in dims if isinstance(dim, sizes.Expr)]
    fitting = (each for each in choices if all(sizes.at_most(1, sizes.substitute(dim, each)) for dim in open_dims))
    values = ValueGenerator(style, number, next(fitting, choices[0])).values([(ref, use_of(ref)) for ref in refs])
    return {ref.id: ref.array if ref.is_const else value for ref, value in zip(refs, values, strict=True)}


def sizes_of(module: Module, feed: Feed) -> dict[str, int]:
    """The numbers that a feed gives to the open sizes of the inputs."""
    found: dict[str, Any] = {}
    for ref, value in zip(module.inputs, checked_feed(module, feed), strict=True):
        if isinstance(value, np.ndarray):
            found |= types.bind_sizes(ref.type, TensorType(value.dtype, value.shape))
    return found
