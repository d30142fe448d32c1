"""Hooks: named tables in which a function is registered for an operator or a target.

@ALTER_OP_LAYOUT.register("Conv")
def keep_every_layout(attrs, inputs, tinfos):
    return None
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Protocol, TypeVar

from passlens.engine.errors import PassError

T = TypeVar("T")
Function = Callable[..., Any]

#: Every hook, by name.
HOOKS: dict[str, Hook[Any]] = {}


class _Labelled(Protocol):
    """An operator, as far as a hook needs to know."""

    @property
    def label(self) -> str: ...


class Hook(Generic[T]):
    """A table from the name of an operator, or of a target, to what was registered for it."""

    def __init__(self, name: str) -> None:
        if name in HOOKS:
            raise PassError(f"there is a hook called {name} already")
        self.name = name
        self.entries: dict[str, T] = {}
        HOOKS[name] = self

    def register(self, *keys: str) -> Callable[[T], T]:
        """A decorator. A later entry takes the place of an earlier one."""

        def enter(entry: T) -> T:
            self.entries.update(dict.fromkeys(keys, entry))
            return entry

        return enter

    @contextmanager
    def overridden(self, key: str, entry: T) -> Iterator[None]:
        """Register `entry` for the length of a block."""
        before, self.entries = self.entries, {**self.entries, key: entry}
        try:
            yield
        finally:
            self.entries = before

    def get(self, key: str | _Labelled) -> T | None:
        return self.entries.get(key if isinstance(key, str) else key.label)

    def __repr__(self) -> str:
        return f"<hook {self.name} for {', '.join(self.entries) or 'nothing'}>"


def find_hook(name: str) -> Hook[Any]:
    if name not in HOOKS:
        raise PassError(f"there is no hook called {name[:80]}; the hooks are {', '.join(sorted(HOOKS))}")
    return HOOKS[name]


#: A fusion kind in the place of the operator's own.
OP_PATTERN: Hook[int] = Hook("TOpPattern")
#: `(attrs, inputs, out_info) -> arrays`, in the place of the operator's own kernel.
COMPUTE: Hook[Function] = Hook("FTVMCompute")
#: `(attrs, outs, target) -> (axis, tile) or None`: how to run a fused group slice by slice.
SCHEDULE: Hook[Function] = Hook("FTVMSchedule")
#: `(attrs, inputs, tinfos) -> node or None`: the call in another layout.
ALTER_OP_LAYOUT: Hook[Function] = Hook("FTVMAlterOpLayout")
#: `(attrs, operands, types) -> node or None`: the call in other operators.
LEGALIZE: Hook[Function] = Hook("FTVMLegalize")
#: The same operation over one more leading axis.
VECTORIZED_OP: Hook[Function] = Hook("FTVMVectorizedOp")
#: By target: a module pass that lowers the target's functions.
RELAY_TO_TIR: Hook[Any] = Hook("FTVMRelayToTIR")
#: By target: turns what the pass above wrote into callables.
TIR_TO_RUNTIME: Hook[Function] = Hook("FTVMTIRToRuntime")
