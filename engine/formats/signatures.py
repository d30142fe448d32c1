"""Models with several entry points, which TFLite calls signatures.

Each is a function with two annotations: its key, and the names of its results. Whatever runs, verifies or exports a
module takes `main`, so choosing a signature means making its function `main`.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from passlens.engine.errors import ModelError
from passlens.engine.formats.files import AnyPath
from passlens.engine.ir import MAIN, Module, Output, Transaction
from passlens.engine.ir.annotations import SIGNATURE, SIGNATURE_RESULTS
from passlens.engine.ir.names import Namespace


class SignaturesLeftOut(UserWarning):
    """A file was written that holds only one of the model's signatures."""


def marks(key: str, outputs: Sequence[Output]) -> dict[str, Any]:
    """The annotations that mark a function as the signature `key`."""
    return SIGNATURE.set_to(key) | SIGNATURE_RESULTS.set_to(tuple(output.name for output in outputs))


def signatures_of(module: Module) -> dict[str, str]:
    """The key of each function that is a signature, by the function's name."""
    keys = ((name, SIGNATURE.of(module.nodes[id])) for name, id in module.functions.items())
    return {name: str(key) for name, key in keys if key is not None}


def with_signature(module: Module, key: str) -> Module:
    """A copy of `module` whose `main` is the signature `key`. The others stay beside it."""
    keys = signatures_of(module)
    name = next((name for name, each in keys.items() if each == key), None)
    if name is None:
        choices = f"the signatures are {', '.join(keys.values())[:400]}" if keys else "the model has none"
        raise ModelError(f"there is no signature called {key!r}; {choices}")
    if name == MAIN:
        return module
    module = module.copy()
    b, chosen = Transaction(module, "choose_signature"), module.function(name)
    b.define(Namespace(module.functions).claim(keys.get(MAIN, "former_main")), module.main)
    b.define(MAIN, chosen)
    b.define(name, None)
    b.info = module.info._replace(outputs=tuple(map(Output, SIGNATURE_RESULTS.of(chosen.node) or ())))
    b.commit()
    return module


def left_out(module: Module) -> str:
    """What a user must know before running, verifying or exporting a model with several signatures. Else empty."""
    keys = signatures_of(module)
    others = [key for name, key in keys.items() if name != MAIN]
    if not others:
        return ""
    return (
        f"only the signature {keys.get(MAIN, MAIN)[:80]} is run, verified and written as ONNX, and not "
        f"{', '.join(others)[:400]}; choose another with --signature, or signature= in Python"
    )


def left_out_of(module: Module, path: AnyPath) -> str:
    """`left_out`, unless the file's format holds every signature."""
    return "" if Path(path).suffix.lower() in (".ir", ".tflite", ".circle") else left_out(module)
