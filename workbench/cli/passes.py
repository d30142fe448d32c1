"""`passlens passes`."""

from __future__ import annotations

import click

from passlens.engine.passes import all_passes, all_presets
from passlens.engine.passes.registry import has_words
from passlens.workbench.cli.options import as_json
from passlens.workbench.cli.table import echo_table
from passlens.workbench.cli.terminal import echo, echo_json


@click.command("passes")
@click.argument("words", nargs=-1)
@as_json
def command(words: tuple[str, ...], as_json: bool) -> None:
    """List the passes. With WORDS, only those whose name or summary has them all.

    Fidelity says what a pass does to the results: exact keeps every bit, rounding may change the rounding, and lossy
    approximates. A preset is a ready-made list of passes.
    """
    passes, presets = (
        [kind for kind in kinds if has_words(f"{kind.name} {kind.summary}", words)]
        for kinds in (all_passes(), all_presets())
    )
    if as_json:
        echo_json([{"name": p.name, "fidelity": p.fidelity.value, "summary": p.summary} for p in passes])
        return
    rows = [(p.name, "preset", p.summary) for p in presets] + [(p.name, p.fidelity.value, p.summary) for p in passes]
    if rows:
        echo_table("<<<", ("Pass", "Fidelity", "Summary"), rows)
    else:
        echo(f"No pass has {' and '.join(words)} in its name or summary.")
