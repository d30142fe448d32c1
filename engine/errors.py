"""The errors whose message is meant for the user."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any


class PasslensError(Exception):
    """Something that the user can mend. The message says what, where and what to do next."""


class ModelError(PasslensError):
    """A model that cannot be read, or is not well formed."""


class IllTyped(ModelError):
    """Operands that an operator cannot take."""


class FileChanged(PasslensError):
    """A file that was written to while weights were still to be read from it. This says nothing against the model."""


class ExportError(PasslensError):
    """A module that the target format cannot express, or a file that cannot be written."""


class ExecutionError(PasslensError):
    """A wrong input, or a node that cannot run."""


class NoKernel(ExecutionError):
    """An operator that the executor does not have. This says nothing against the model."""


class PassError(PasslensError):
    """An unknown pass, a bad parameter, or a pass that failed."""


class ToolCrash(PassError):
    """Another tool's pass that raised, or whose result is no valid model."""

    #: The run, with the steps before the crash.
    run: Any = None


class Cancelled(PasslensError):
    """The user stopped the work."""


#: Whether the work of this thread is no longer wanted. It is asked where no progress is reported, as in a user's rule.
is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    """What to say after a name that is not among the `known`: those that are near it, in any letter case."""
    import difflib

    spellings = {each.lower(): each for each in known}
    typed = name[:200].lower()
    nearest = [typed] if typed in spellings else difflib.get_close_matches(typed, spellings)
    return f"did you mean {' or '.join(spellings[each] for each in nearest)}?" if nearest else otherwise


def first_few(words: Sequence[str], most: int, between: str = ", ") -> str:
    """A list in a message, such as `a, b, c and 12 more`."""
    return between.join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")
