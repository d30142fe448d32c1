"""Plug-ins: a user's files that add operators, passes, panels, formats, targets or runners to a command."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

import click


def load_plugins(paths: Iterable[str]) -> None:
    for path in paths:
        from passlens.engine.debug.recording.user_rules import run_python_file

        run_python_file(path, "plug-in")


def load_standing_plugins() -> None:
    """Load the files that the environment names for every command."""
    load_plugins(filter(None, os.environ.get("PASSLENS_PLUGINS", "").split(os.pathsep)))


PLUGIN = click.Option(
    ["--plugin"],
    multiple=True,
    is_eager=True,
    expose_value=False,
    metavar="FILE.py",
    callback=lambda _, __, paths: load_plugins(paths),
    help="Your own operators, passes, panels, formats, targets or runners. The file is run as Python.",
)


class ListingOption(click.Option):
    """An option whose help has `{}` for the `names` that are registered when it is shown."""

    def __init__(self, *declarations: Any, names: Callable[[], Iterable[str]], help: str, **settings: Any) -> None:
        super().__init__(*declarations, **settings)
        self._names, self._template = names, help

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        self.help = self._template.format(", ".join(self._names()))
        return super().get_help_record(ctx)


def runner_names() -> Iterable[str]:
    from passlens.engine.runners import RUNNERS

    return RUNNERS


def target_names() -> Iterable[str]:
    from passlens.engine import formats  # noqa: F401 (a format registers its target)
    from passlens.engine.targets import TARGETS

    return TARGETS
