"""Checking the arguments of a pass against the annotations of its parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from passlens.engine.errors import PassError
from passlens.engine.ir.attributes import REQUIRED
from passlens.engine.ir.type_hints import attribute_types, describe, fits

if TYPE_CHECKING:
    from passlens.engine.rewrite.passes import Pass


def check_parameters(kind: type[Pass], arguments: Mapping[str, Any]) -> None:
    hints = attribute_types(kind) if arguments else {}
    for name, value in arguments.items():
        if name not in hints:
            raise PassError(f"{kind.name} has no parameter {name}; it takes {', '.join(hints) or 'none'}")
        if not fits(value, hints[name]):
            raise PassError(f"{name} of {kind.name} must be {describe(hints[name])}, not {value!r}")
    for name, default in kind.defaults.items():
        if default is REQUIRED and name not in arguments:
            raise PassError(f"{kind.name} needs its parameter {name}, as in {kind.name}({name}=...)")
