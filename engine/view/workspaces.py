"""Where the user left each model: its recipe, its step and its breakpoints, in one JSON file for each."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from passlens.engine.debug.recording.pipelines import as_passes
from passlens.engine.debug.recording.places import Place
from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.recording.source import Source
from passlens.engine.debug.recording.stages import Insertion, foreign
from passlens.engine.debug.recording.user_rules import UserRules, load_rules
from passlens.engine.debug.storing.recipes import without_source
from passlens.engine.errors import PassError
from passlens.engine.formats import files
from passlens.engine.rewrite import Pass
from passlens.engine.view.steps.stops import Stop

Row: TypeAlias = dict[str, Any]


class Workspace(NamedTuple):
    """Where the user left one model."""

    #: The recipe without its source, as `recipe_row` spells it.
    recipe: Row
    step: int
    #: Each breakpoint with its condition.
    stops: Mapping[Stop, str]

    @property
    def withheld(self) -> list[str]:
        """The rule files and the other passes that are run only if the user asks again."""
        rows = [*self.recipe["stages"], *(row for _, passes in self.recipe["insertions"] for row in passes)]
        return list(dict.fromkeys(row.get("rules") or row["spelling"] for row in rows if row["asks"]))

    def recipe_for(self, source: Source, whole: bool) -> Recipe:
        """The saved recipe, for this source. Unless `whole`, it omits what is `withheld`, and runs no user code."""
        row, rules_in = self.recipe, cache(load_rules)

        def pass_from(spelled: Row) -> Pass:
            if not spelled.get("rules"):
                return as_passes(spelled["spelling"])[0]
            rules = rules_in(spelled["rules"])
            if (part := rules.alone(spelled["only"]) if spelled["only"] else rules) is None:
                raise PassError(f"{spelled['rules']} no longer has the rule {spelled['only']}")
            return part.named(spelled["spelling"])

        def passes(rows: Iterable[Row]) -> tuple[Pass, ...]:
            return tuple(pass_from(each) for each in rows if whole or not each["asks"])

        insertions = (Insertion(Place(*after), passes(rows)) for after, rows in row["insertions"])
        signature = {"signature": row["signature"]} if row["signature"] else {}
        return Recipe(
            replace(source, loading={**source.loading, **signature}),
            passes(row["stages"]),
            dict(row["dims"]),
            {name: tuple(shape) for name, shape in row["shapes"].items()},
            row["opset"],
            frozenset(Place(*each) for each in row["skips"]),
            tuple(each for each in insertions if each.passes),
            row["target"],
        )


def recipe_row(recipe: Recipe) -> Row:
    return {**without_source(recipe, _pass_row), "signature": recipe.source.loading.get("signature")}


def _pass_row(pass_: Pass) -> Row:
    rules = {"rules": str(pass_.path), "only": pass_.only} if isinstance(pass_, UserRules) else {}
    return {"spelling": str(pass_), "asks": pass_.uses_files or any(foreign([pass_])), **rules}


class Workspaces:
    """The store of workspaces, in a folder of the user's own.

    Nothing is ever read from beside a model, so a model cannot bring a recipe with it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, model: str | os.PathLike[str]) -> Workspace | None:
        """The model's workspace, or None if it has none or that cannot be read."""
        try:
            row = json.loads(self._file(model).read_bytes())
            stops = {Stop(kind, str(name)): str(condition) for kind, name, condition in row["stops"]}
            return Workspace(dict(row["recipe"]), int(row["step"]), stops)
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def write(self, model: str | os.PathLike[str], workspace: Workspace) -> None:
        stops = [[*stop, condition] for stop, condition in workspace.stops.items()]
        row = {"model": os.fspath(model), **workspace._asdict(), "stops": stops}
        self._folder.mkdir(parents=True, exist_ok=True)
        with files.writing(self._file(model)) as file:
            file.write(json.dumps(row).encode())

    def _file(self, model: str | os.PathLike[str]) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(os.path.realpath(model))).hexdigest()[:24]}.json"
