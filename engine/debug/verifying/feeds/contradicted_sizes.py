"""The size names to which a user's feeds give several values, so that they prove no equality."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from passlens.engine.debug.verifying.feeds.inputs import Inputs, feeds_for
from passlens.engine.execute.feeds import Feed
from passlens.engine.ir import Module, Var, size_names


def overruled_names(module: Module, inputs: Inputs, shapes: size_names.Shapes | None = None) -> set[str]:
    """The names to which some feed, with the `shapes` that are fixed besides, gives more than one size."""
    signature = module.signature
    if inputs is None or not size_names.shared(signature):
        return set()
    defaults = {ref.node.value_name: tensor.shape for ref in module.inputs if (tensor := ref.as_a(Var).default)}
    given = ({**defaults, **_shapes_of(feed), **(shapes or {})} for feed in feeds_for(module, inputs).feeds)
    return {name for each in given for name in size_names.contradicted(signature, each)}


def _shapes_of(feed: Feed) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, value in feed.items():
        with suppress(ValueError):  # a sequence of tensors that differ
            shapes[name] = np.shape(value)
    return shapes
