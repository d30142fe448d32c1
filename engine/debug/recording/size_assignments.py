"""Sizes as users write them: `batch=1`, `x=1,3,224,224`, and `x:1x3x224x224` as in trtexec."""

from __future__ import annotations

import re
from collections.abc import Iterable

from passlens.engine.errors import PasslensError

_SIZES = r"\d{1,10}(?:(?: ?[,x×] ?| )\d{1,10})*"
#: What follows a name: its sizes, which a scalar lacks, up to the next name or the end.
_VALUE = rf" ?[\[(]? ?({_SIZES})?,? ?[\])]?(?:$| ?[,;] ?|(?<=[\d\]),]) )"


def parse_assignments(texts: Iterable[str], form: str, single: bool = False) -> dict[str, tuple[int, ...]]:
    """The sizes by name; one each if `single`. A text may have several names. `form` shows what is expected."""
    found = {}
    for text in texts:
        rest, assignment = " ".join(text.split()), re.compile(f"(.+?) ?{'=' if '=' in text else ':'}{_VALUE}")
        while True:
            spelled = assignment.match(rest)
            sizes = tuple(map(int, re.findall(r"\d+", spelled[2] or ""))) if spelled else ()
            if not spelled or (single and len(sizes) != 1):
                raise PasslensError(f"{text!r} is not of the form {form}, with sizes that are whole numbers")
            found[spelled[1]] = sizes
            if not (rest := rest[spelled.end() :]):
                break
    return found
