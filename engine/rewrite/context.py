"""The settings under which passes run, and the instruments that watch them."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from passlens.engine.errors import PassError
from passlens.engine.ir import Module
from passlens.engine.ir.context_variables import setting

if TYPE_CHECKING:
    from passlens.engine.rewrite.passes import Pass

#: Every key that `PassContext(config=...)` takes, with its default.
CONFIG_DEFAULTS: Mapping[str, Any] = {
    "FuseOps.max_depth": 256,
    "FuseOps.max_function_args": 0,
    "default_device": "cpu",
    "host_device": "cpu",
}


class Interruption(BaseException):
    """Raised by a module's recorder to end the turn of a `resumable` pass, which then takes another."""


class Instrument:
    """An observer of passes. Override the events that you need."""

    def enter(self) -> None:
        """The context is entered."""

    def exit(self) -> None:
        """The context is left."""

    def should_run(self, module: Module, pass_: Pass) -> bool:
        """Whether to run a pass. One False skips it. It is not asked for a pass that the context requires."""
        return True

    def before(self, module: Module, pass_: Pass) -> None:
        """The pass is about to run."""

    def after(self, module: Module, pass_: Pass) -> None:
        """The pass has run."""

    def remark(self, text: str, is_warning: bool) -> None:
        """The running pass has something to tell the user."""


class PassContext:
    """The settings under which passes run. Use it in a `with` block. Contexts nest, and each thread has its own."""

    def __init__(
        self,
        opt_level: int = 2,
        required: Iterable[str] = (),
        disabled: Iterable[str] = (),
        instruments: Iterable[Instrument] = (),
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if unknown := sorted((config or {}).keys() - CONFIG_DEFAULTS.keys()):
            raise PassError(f"there is no config key {unknown[0]!r}; the keys are {', '.join(CONFIG_DEFAULTS)}")
        self.opt_level = opt_level
        self.required, self.disabled = frozenset(required), frozenset(disabled)
        self.instruments = tuple(instruments)
        self.config = {**CONFIG_DEFAULTS, **(config or {})}

    @staticmethod
    def current() -> PassContext:
        return _stack.get()[-1]

    def remark(self, text: str, is_warning: bool = False) -> None:
        """Tell the user something about the work of the running pass. A run keeps it with that pass."""
        for instrument in self.instruments:
            instrument.remark(text, is_warning)

    @contextmanager
    def changed(self, **settings: Any) -> Iterator[None]:
        """Run a block under other settings, without the instruments hearing of a new context."""
        derived = copy.copy(self)
        vars(derived).update(settings)
        with setting(_stack, (*_stack.get(), derived)):
            yield

    def __enter__(self) -> Self:
        for instrument in self.instruments:
            instrument.enter()
        _stack.set((*_stack.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _stack.set(_stack.get()[:-1])
        for instrument in self.instruments:
            instrument.exit()


_stack: ContextVar[tuple[PassContext, ...]] = ContextVar("pass contexts", default=(PassContext(),))
