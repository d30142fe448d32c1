"""Printing text that may come from a model, to a stream that may not be UTF-8."""

from __future__ import annotations

import codecs
import io
import re
import sys
from collections.abc import Iterable
from typing import Any

import click

# Control codes but the newline, and the marks that reverse the direction of writing.
_CONTROL_CODES = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STAND_INS = {"→": "->", "✓": "+", "✗": "x", "█": "#", "…": "~", "·": "-", "×": "x"}


class Styled(str):
    """Text whose only escape codes are ours."""


def plain(text: object) -> str:
    """`text`, with its control codes escaped, so that a terminal shows them and does not obey them."""
    return _CONTROL_CODES.sub(lambda match: _escaped(match[0]), str(text))


def styled(text: object, **style: Any) -> Styled:
    return Styled(click.style(plain(text), **style))


def echo(*parts: object, err: bool = False) -> None:
    click.echo("".join(part if isinstance(part, Styled) else plain(part) for part in parts), err=err)


def tell_warning(text: object) -> None:
    """Say on standard error what the user should know. JSON repeats it under `warnings`."""
    _tell("warnings", text)


def tell_error(text: object) -> None:
    """Say on standard error why the command fails. JSON repeats it under `errors`."""
    _tell("errors", text)


def _tell(kind: str, text: object) -> None:
    click.get_current_context().meta.setdefault(kind, []).append(str(text))
    echo(f"passlens: {text}", err=True)


def echo_json(document: object, warnings: Iterable[str] = ()) -> None:
    """Print JSON. An object also gets the errors and warnings printed so far, and these further `warnings`."""
    import json

    if isinstance(document, dict):
        told = click.get_current_context().meta
        document = document | {"errors": told.get("errors", []), "warnings": [*told.get("warnings", []), *warnings]}
    echo(json.dumps(document, indent=1))


def tolerate_any_encoding() -> None:
    """Write an ASCII stand-in for each character that the encoding of a stream lacks."""
    codecs.register_error("passlens", _in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="passlens")


def _in_ascii(error: Any) -> tuple[str, int]:
    missing = error.object[error.start : error.end]
    return "".join(_STAND_INS.get(letter) or _escaped(letter) for letter in missing), error.end


def _escaped(letter: str) -> str:
    """A character escaped as in a string of IR text."""
    import json

    return json.dumps(letter)[1:-1]
