"""Graphviz, in a process of its own: pygraphviz holds the GIL, and its libraries clash with Qt's."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from passlens.engine.errors import PasslensError


class LayoutError(PasslensError):
    """Graphviz is missing, or gave up."""


class GraphvizProcess:
    """The Graphviz process. It is started on demand, and again after a crash. Any thread may use it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def start(self) -> subprocess.Popen[bytes]:
        """Call it early to have the process warm up meanwhile."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                script = os.path.join(os.path.dirname(__file__), "dot_worker.py")
                self._process = subprocess.Popen(
                    [sys.executable, "-P", script],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
            return self._process

    def lay_out(self, source: str) -> dict[str, Any]:
        with self._lock:
            process = self.start()
            assert process.stdin and process.stdout
            try:
                process.stdin.write(json.dumps(source).encode() + b"\n")
                process.stdin.flush()
                return json.loads(process.stdout.readline())
            except BaseException as error:
                self.stop()  # after an interrupt too, or the next caller would read this answer
                if isinstance(error, OSError | ValueError):
                    raise LayoutError("Graphviz failed; check that `python -c 'import pygraphviz'` works") from error
                raise

    def stop(self) -> None:
        with self._lock:
            process = self._process
            self._process = None
            if process is not None:
                with suppress(BrokenPipeError), process:
                    process.kill()


GRAPHVIZ = GraphvizProcess()
atexit.register(GRAPHVIZ.stop)
