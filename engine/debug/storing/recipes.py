"""A recipe as JSON data. Passes are stored by their spelling, and those that have code of their own by name alone."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from passlens.engine.debug.recording.pipelines import as_passes
from passlens.engine.debug.recording.places import Place
from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.recording.source import Source, stamp_of
from passlens.engine.debug.recording.stages import Absent, Insertion, StopAfter, foreign
from passlens.engine.errors import PassError
from passlens.engine.ir import Module
from passlens.engine.precision.calibration import NOT_SAVED
from passlens.engine.rewrite import Fidelity, Off, Pass


def recipe_row(recipe: Recipe, file: Path) -> dict[str, Any]:
    """The model's path is stored as seen from `file`, so that the two can be moved together."""
    return {
        "calibrated": bool(recipe.calibration and recipe.calibrates),
        "title": recipe.source.title,
        "path": recipe.source.path and _relative(recipe.source.path, file.parent),
        **without_source(recipe, pass_row),
    }


def without_source(recipe: Recipe, spell: Callable[[Pass], object]) -> dict[str, Any]:
    return {
        "stages": [*map(spell, recipe.stages)],
        "dims": {name: int(size) for name, size in recipe.dims.items()},
        "shapes": {name: [*map(int, shape)] for name, shape in recipe.shapes.items()},
        "opset": recipe.opset,
        "target": recipe.target,
        "skips": sorted(recipe.skips, key=str),
        "insertions": [[after, [*map(spell, passes)]] for after, passes in recipe.insertions],
    }


def recipe_from(row: dict[str, Any], start: Module, file: Path) -> Recipe:
    """The recipe of the run in `file`. Its model is `start`, and no other file is ever read for it."""
    dims = {name: int(size) for name, size in row["dims"].items()}
    shapes = {name: tuple(map(int, shape)) for name, shape in row["shapes"].items()}
    path = Path(os.path.abspath(file.parent / row["path"])) if row["path"] else None
    source = Source(
        start, str(row["title"]), str(file), path, is_saved_run=True, fixed={**dims, **shapes}, stamp=stamp_of(file)
    )
    insertions = (
        Insertion(_place(*after), tuple(pass_from(*each) for each in passes)) for after, passes in row["insertions"]
    )
    return Recipe(
        source,
        tuple(pass_from(*each) for each in row["stages"]),
        dims,
        shapes,
        None if row["opset"] is None else int(row["opset"]),
        frozenset(_place(*each) for each in row["skips"]),
        tuple(insertions),
        str(row["target"]) if row.get("target") else None,
        NOT_SAVED if row.get("calibrated") else None,
    )


def pass_row(pass_: Pass) -> list[Any]:
    is_spelled = pass_.is_built_in or isinstance(pass_, StopAfter)
    name = str(pass_) if isinstance(pass_, Off) else pass_.name
    return [name, pass_.fidelity.value, pass_.inferred, str(pass_) if is_spelled else None]


def pass_from(name: str, fidelity: str, inferred: bool, spelling: str | None) -> Pass:
    # A name is part of a pipeline's spelling, which may be read again, so it must not spell arguments.
    name = str(name).partition("(")[0]
    if name.startswith("-"):
        return Off(target=name[1:])
    with suppress(PassError, ValueError):  # another version of passlens may have had other passes
        (pass_,) = as_passes(str(spelling or ""))
        if not any(foreign([pass_])):
            return type(pass_)() if pass_.uses_files else pass_  # only the user may name a file
    return Absent(name, Fidelity(fidelity), bool(inferred))


def _place(rule: str, node: str | None, occurrence: int) -> Place:
    return Place(str(rule), None if node is None else str(node), int(occurrence))


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another drive
        return str(path)
