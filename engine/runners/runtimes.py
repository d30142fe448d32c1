"""ONNX Runtime, LiteRT and OpenVINO as runners. They run in one worker process, which holds one model at a time."""

from __future__ import annotations

import atexit
import importlib.util
import pickle
import re
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from passlens.engine.errors import Cancelled, ExecutionError, PasslensError, is_cancelled
from passlens.engine.ir.context_variables import setting
from passlens.engine.runners import worker
from passlens.engine.runners.runner import RUNNERS, Loaded, LoadError, Runner

_LONGEST_MESSAGE = 300
_POLL_SECONDS = 0.1
_seconds = ContextVar[float | None]("seconds", default=None)
#: The source locations and status codes with which the runtimes fill their messages.
_CLUTTER = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|(?<!\w)/\S+\.(?:cc|h):\d+ (?:.*?\)(?: const)? )?"
    r"|(?:Exception from|Check '.*?' failed at) \S+:\d+:|\btflite/\S+\.(?:cc|h):\d+ "
    r"|Non-zero status code returned while running |Name:'' |Status Message: |FrontEnd API failed with \w+: "
)


class RuntimeTimeout(ExecutionError):
    """A runtime did not answer within the time that `time_limit` set."""


def time_limit(seconds: float | None) -> AbstractContextManager[object]:
    """In this block, a runtime that takes longer for one feed is stopped. None lifts the limit."""
    return setting(_seconds, seconds)


class Runtime(NamedTuple):
    """One of the runtimes that `worker.py` has an adapter for."""

    name: str
    #: Whether it works at its default settings, and not with its own graph rewrites and lower precision off.
    optimises: bool = False

    @property
    def title(self) -> str:
        return worker.ADAPTERS[self.name].title

    @property
    def endings(self) -> tuple[str, ...]:
        return worker.ADAPTERS[self.name].endings

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(worker.ADAPTERS[self.name].package) is not None

    def load(self, path: Path) -> Loaded:
        if not self.is_installed:
            package = worker.ADAPTERS[self.name].package.replace("_", "-")
            raise PasslensError(f"{self.title} is not installed; `pip install {package}` adds it")
        return _Model(self, path)


def at_defaults(runner: Runner) -> Runner:
    """A runtime as it is deployed, with its own graph rewrites and lower precision on. Any other runner as it is."""
    return runner._replace(optimises=True) if isinstance(runner, Runtime) else runner


def installed_runtime(name: str | None) -> Runner | None:
    """The runner of this name, unless it is a runtime that is not installed."""
    runner = RUNNERS.get(name or "")
    return None if isinstance(runner, Runtime) and not runner.is_installed else runner


class _Model:
    """A model in the worker. It is loaded again if another has taken its place."""

    def __init__(self, runtime: Runtime, path: Path) -> None:
        self._runtime, self._path, self._key = runtime, path.absolute(), object()
        weakref.finalize(self, _WORKER.release, self._key).atexit = False
        with _WORKER.lock:
            self._load()

    def _load(self) -> None:
        request = "load", self._runtime.name, str(self._path), self._runtime.optimises
        _WORKER.holds = None
        if (problem := _WORKER.ask(request)) is not None:
            raise LoadError(f"{self._runtime.title} cannot load it: {_tidied(problem)}")
        _WORKER.holds = self._key

    def __call__(self, feed: Mapping[str, Any]) -> Mapping[str, Any]:
        return self.ask("run", dict(feed))

    def ask(self, *request: Any) -> Any:
        with _WORKER.lock:
            if _WORKER.holds is not self._key:
                self._load()
            return _answer(self._runtime, request)


def _answer(runtime: Runtime, request: tuple[Any, ...]) -> Any:
    if isinstance(answer := _WORKER.ask(request, _seconds.get()), str):
        raise ExecutionError(f"{runtime.title} fails: {_tidied(answer)}")
    return answer


def least_seconds(model: Loaded, feed: Mapping[str, Any], budget: float) -> float:
    """The quickest inference in about `budget` seconds. A runtime is timed in its own process."""
    if isinstance(model, _Model):
        return model.ask("time", dict(feed), budget)
    return worker.least_seconds(lambda: model(feed), budget)


def kernel_seconds(path: Path, feed: Mapping[str, Any]) -> dict[tuple[str, ...], float]:
    """ONNX Runtime's profile of a file, by all the names of each kernel. It leaves files of its own beside that one."""
    with _WORKER.lock:
        _WORKER.holds = None
        return _answer(Runtime("onnxruntime"), ("profile", str(path.absolute()), dict(feed)))


def _tidied(message: str) -> str:
    return textwrap.shorten(_CLUTTER.sub("", " ".join(message.split())), _LONGEST_MESSAGE, placeholder=" …")


class _Worker:
    """The worker process. It is started on demand, and again after a crash."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        #: The key of the model that it has loaded.
        self.holds: object = None
        self._process: subprocess.Popen[bytes] | None = None
        self._is_asked = False

    def ask(self, request: tuple[Any, ...], seconds: float | None = None) -> Any:
        """The answer. A string says what went wrong."""
        if self._process is None or (request[0] == "load" and self._process.poll() is not None):
            self.stop()
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            self._process = subprocess.Popen([sys.executable, "-P", worker.__file__], **pipes)
        process, began, self._is_asked = self._process, time.monotonic(), True
        with ThreadPoolExecutor(1) as thread:  # a pipe cannot be waited on with a timeout on every platform
            answer = thread.submit(_exchange, process, request)
            try:
                while not wait([answer], _POLL_SECONDS).done:
                    if is_cancelled.get()():
                        raise Cancelled("the runtime was stopped")
                    if seconds is not None and time.monotonic() - began > seconds:
                        raise RuntimeTimeout(f"it has not ended after {seconds:.0f} s")
                return answer.result()
            except BaseException as error:
                self.stop()  # after an interrupt too, or the next caller would read this answer
                if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                    return f"it crashed, with status {process.returncode}"
                raise
            finally:
                self._is_asked = False

    def release(self, key: object) -> None:
        """Free a model's memory. The collector may call this at any moment, so it never waits."""
        if self.lock.acquire(blocking=False):
            if self.holds is key and not self._is_asked and self._process:
                self.holds = None
                with suppress(OSError, EOFError):
                    _exchange(self._process, ("release",))
            self.lock.release()

    def stop(self) -> None:
        process, self._process, self.holds = self._process, None, None
        if process is not None:
            process.kill()
            with suppress(OSError), process:
                pass


def _exchange(process: subprocess.Popen[bytes], request: tuple[Any, ...]) -> Any:
    assert process.stdin and process.stdout
    pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
    process.stdin.flush()
    return pickle.load(process.stdout)


_WORKER = _Worker()
atexit.register(_WORKER.stop)
for _name in worker.ADAPTERS:
    RUNNERS.add(Runtime(_name))
