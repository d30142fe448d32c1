"""The sizes that a model leaves open: fixing them for good, or only for counting memory."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from passlens.engine.analysis.amounts import Sizes
from passlens.engine.analysis.input_sizes import input_symbols, size_titles
from passlens.engine.debug.recording.size_assignments import parse_assignments
from passlens.engine.errors import PasslensError
from passlens.engine.ir import sizes
from passlens.engine.view import wording
from passlens.engine.view.control import editing

if TYPE_CHECKING:
    from passlens.engine.view.session import Session


def bind(session: Session, text: str) -> None:
    """Read the model again with these named sizes and input shapes. The rest of the recipe stays."""
    inputs = {ref.node.value_name for ref in session.run.start.inputs}
    given = _assignments(text, "NAME=SIZE or INPUT=1,3,224,224")
    shapes = {name: shape for name, shape in given.items() if name in inputs}
    dims = _dims({name: shape for name, shape in given.items() if name not in inputs})
    editing.reload(session, replace(session.run.recipe, dims=dims, shapes=shapes))


def to_bind(session: Session) -> str:
    """The text to suggest for Bind sizes: the sizes that are fixed, and typical values for the rest.

    An input with unnamed sizes is given as a whole shape.
    """
    start = session.run.start
    counted, nameless = Sizes(start), size_titles(start)
    shapes: dict[str, Sequence[int]] = dict(session.run.recipe.shapes)
    for ref in start.inputs:
        if any(map(sizes.unknowns, shape := getattr(ref.type, "shape", None) or ())):
            shapes[ref.node.value_name] = [counted.number(dim) or 1 for dim in shape]
    dims = {**session.run.recipe.dims, **counted.assumed}
    words = [f"{name}={size}" for name, size in dims.items() if name not in nameless]
    return shlex.join(words + [f"{name}={','.join(map(str, shape))}" for name, shape in shapes.items()])


def count_at(session: Session, text: str) -> None:
    module = session.moment.after.module if session.moment else session.run.start
    symbols = {label: name for name, label in size_titles(module).items()}
    dims = {symbols.get(name, name): size for name, size in _dims(_assignments(text, "NAME=SIZE")).items()}
    if unknown := dims.keys() - input_symbols(module).keys():
        raise PasslensError(f"the model has no size called {min(unknown)} among its dynamic sizes")
    session.counting.count_at(dims)


def to_count(session: Session) -> str:
    return wording.assignments(wording.counted_sizes(session.moment.after.measured())) if session.moment else ""


def _assignments(text: str, form: str) -> dict[str, tuple[int, ...]]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise PasslensError(f"cannot read {text[:80]!r}: {error}") from error
    return parse_assignments([" ".join(words)] if words else [], form)


def _dims(given: Mapping[str, Sequence[int]]) -> dict[str, int]:
    for name, shape in given.items():
        if len(shape) != 1:
            raise PasslensError(f"give one number for the size {name[:80]}, as in NAME=SIZE; only an input has a shape")
    return {name: size for name, (size,) in given.items()}
