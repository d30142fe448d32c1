"""A quick start and a quick end of the process. On a small model they would take longer than the passes.

These functions change the whole process, so they are for the command line alone.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import LazyLoader, find_spec, module_from_spec

_MESSAGE_MODULES = ("onnx.onnx_pb", "onnx.onnx_data_pb")
# Protobuf imports this, with a dozen other modules, even where its compiled implementation does the work.
_PROTOBUF_IN_PYTHON = "google.protobuf.internal.python_message"


def make_onnx_lazy() -> None:
    """Make the package `onnx` import each submodule when it is first named.

    Its own `__init__` imports some 90 modules, for JSON, archives, e-mail and more, and we need only the messages and
    the schemas. Asking for any other name runs that `__init__` after all, so other code finds the whole package.
    """
    if "onnx" in sys.modules or (spec := find_spec("onnx")) is None:
        return
    package = sys.modules["onnx"] = module_from_spec(spec)

    def find(name: str) -> object:
        if name[:1].isupper():
            if threading.active_count() == 1:  # a deferred module is not safe for threads before Python 3.12
                _defer(_PROTOBUF_IN_PYTHON)
            for module in map(import_module, _MESSAGE_MODULES):
                if hasattr(module, name):
                    return vars(package).setdefault(name, getattr(module, name))
        elif not name.startswith("__") and PathFinder.find_spec(f"onnx.{name}", package.__path__):
            return import_module(f"onnx.{name}")
        import_module("passlens.workbench.cli.whole_onnx")
        if name not in vars(package):
            raise AttributeError(f"module 'onnx' has no attribute {name!r}")
        return vars(package)[name]

    vars(package)["__getattr__"] = find


def _defer(name: str) -> None:
    """Make a submodule run when something in it is first used, and not when it is imported."""
    if name not in sys.modules and (spec := find_spec(name)) and spec.loader:
        spec.loader = LazyLoader(spec.loader)
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, module)


@contextmanager
def without_teardown() -> Iterator[None]:
    """If the block ends in success, end the process without taking its modules and libraries apart one by one.

    Threads are still joined, and the exit handlers that the block registered still run.
    """
    has_succeeded = False
    inherited: set[int] = set()  # such as a pipe to `make` or a CI runner, which has no buffer of ours

    def end() -> None:
        with suppress(OSError, ValueError, AttributeError):  # the ordinary exit deals with a stream that is closed
            if has_succeeded and _files_being_written() <= inherited:
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(0)

    if os.name == "posix" and not atexit._ncallbacks():  # an earlier handler, such as a profiler's, would come later
        inherited = _files_being_written()
        atexit.register(end)
    try:
        yield
    except SystemExit as exit_:
        has_succeeded = not exit_.code
        raise


def _files_being_written() -> set[int]:
    """Their descriptors. A user's rule may have left a file open, whose buffer only the teardown would flush."""
    import fcntl

    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # that of the listing itself
            if descriptor > 2 and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                found.add(descriptor)
    return found
