"""The numpy executor."""

from passlens.engine.execute.feeds import checked_feed, output_names
from passlens.engine.execute.hardware import Usage
from passlens.engine.execute.machine import Observer, TooManyIterations, bounded_turns
from passlens.engine.execute.profiling import Profile
from passlens.engine.execute.program import Program, evaluate, execute, prepare

__all__ = [
    "Observer",
    "Profile",
    "Program",
    "TooManyIterations",
    "Usage",
    "bounded_turns",
    "checked_feed",
    "evaluate",
    "execute",
    "output_names",
    "prepare",
]
