"""The judge and the tolerance that the user chose, and how they are spelled."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from passlens.engine import formats
from passlens.engine.debug.run import VerifyOptions
from passlens.engine.errors import PasslensError

#: What a user gives for a judge or a tolerance to state none.
DEFAULT = "default"
_LIMITS = "rtol", "atol", "min_cosine", "min_db"


class Judging(NamedTuple):
    """The user's choice of judge and tolerance."""

    #: The name of a runner. None stands for each file's own runtime.
    judge: str | None = None
    #: By the names of `Tolerance`'s fields.
    tolerance: Mapping[str, float] = {}

    @property
    def checking(self) -> VerifyOptions:
        """The choice as keyword arguments of `Run.verify`."""
        stated: dict[str, Any] = {"judge": self.judge} if self.judge else {}
        return cast(VerifyOptions, stated | dict(self.tolerance))

    @property
    def options(self) -> list[str]:
        """The choice as options of the command line."""
        return [f"--{name.replace('_', '-')}={value}" for name, value in self.checking.items()]

    @property
    def tolerance_text(self) -> str:
        return " ".join(f"{name.replace('_', '-')}={value}" for name, value in self.tolerance.items()) or DEFAULT


def parse_tolerance(text: str) -> dict[str, float]:
    """Read a tolerance such as `rtol=1e-3 atol=1e-5`. The command line's `--rtol 1e-3` is read too."""
    from passlens.engine.debug.verifying.comparison import Tolerance

    words = [] if text.strip() == DEFAULT else re.findall(r"[^\s,=]+", text)
    try:
        pairs = zip(words[::2], words[1::2], strict=True)
        stated = {name.lstrip("-").replace("-", "_"): float(value) for name, value in pairs}
    except ValueError as error:
        raise PasslensError(f"cannot read {text[:80]!r} as a tolerance; write rtol=1e-3, or {DEFAULT}") from error
    if unknown := stated.keys() - _LIMITS:
        raise PasslensError(f"a tolerance has no {min(unknown)[:40]}; state rtol, atol, min-cosine or min-db")
    Tolerance(**stated)  # raises for a number out of range
    return stated


def usable_runners(file: Path | None = None) -> dict[str, str]:
    """The title of each installed runner that reads this file or a format that passlens writes, by name."""
    from passlens.engine.runners import EXECUTOR, RUNNERS, Runtime, installed_runtime

    endings = {*formats.writable_endings(), *([file.suffix.lower()] if file else [])}
    return {
        name: runner.title if isinstance(runner, Runtime) else "The executor" if runner is EXECUTOR else name
        for name, runner in RUNNERS.items()
        if installed_runtime(name) and endings.intersection(runner.endings)
    }
