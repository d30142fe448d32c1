"""Sizes as users write them: `batch=1` and `x=1,3,224,224`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from passlens.engine.errors import PasslensError


def parse_assignments(texts: Iterable[str], form: str, single: bool = False) -> dict[str, tuple[int, ...]]:
    """The sizes by name; one each if `single`. `form` shows in the refusal what is expected."""
    found = {}
    for text in texts:
        name, _equals, value = text.rpartition("=")
        if re.search(r"=.*\d\W*,", name):
            raise PasslensError(f"{text!r} has several names; give each as a {form} of its own")
        sizes = [size.strip() for size in re.split("[,x]", value.strip(" []()")) if size.strip()]
        if not name or not all(size.isdecimal() and len(size) < 11 for size in sizes) or (single and len(sizes) != 1):
            raise PasslensError(f"{text!r} is not of the form {form}")
        found[name.strip()] = tuple(map(int, sizes))
    return found
