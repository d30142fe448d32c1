"""The seeds of random operators."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from passlens.engine.ir.context_variables import setting

if TYPE_CHECKING:
    from random import Random

_SEEDS: ContextVar[Random | None] = ContextVar("seeds", default=None)


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Within the block, operators without a seed of their own draw the same numbers for the same `seed`."""
    from random import Random

    with setting(_SEEDS, _SEEDS.get() if seed is None else Random(seed)):
        yield


def next_seed() -> int | None:
    """The seed for one draw. None leaves it to chance."""
    seeds = _SEEDS.get()
    return None if seeds is None else seeds.getrandbits(32)
