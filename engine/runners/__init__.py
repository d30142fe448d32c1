"""Runners, which run model files: the executor, other people's runtimes, and a user's own function."""

from passlens.engine.runners.executor import EXECUTOR
from passlens.engine.runners.runner import RUNNERS, Loaded, LoadError, Runner, RunnerLike, as_runner
from passlens.engine.runners.runtimes import Runtime, RuntimeTimeout, installed_runtime, time_limit

__all__ = [
    "EXECUTOR", "RUNNERS", "LoadError", "Loaded", "Runner", "RunnerLike", "Runtime", "RuntimeTimeout", "as_runner",
    "installed_runtime", "time_limit",
]  # fmt: skip
