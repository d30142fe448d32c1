"""The other optimisers that are installed, for the gallery of passes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec

#: By the package that each needs, its names in a pipeline and what they do.
_OPTIMISERS = {
    "onnxsim": {
        "onnxsim": "Runs onnxsim with its defaults.",
        "onnxsim:each": "Runs onnxsim's constant folding and its optimisers, one at a time.",
    },
    "onnxoptimizer": {
        "onnxoptimizer": "Runs onnxoptimizer with its defaults.",
        "onnxoptimizer:each": "Runs onnxoptimizer's default passes, one at a time.",
    },
    "onnxslim": {"onnxslim": "Runs onnxslim with its defaults."},
    "onnxscript": {"onnxscript": "Runs onnxscript's optimiser with its defaults."},
    "onnxruntime": {
        f"ort-{level}{each}": f"Runs ONNX Runtime's optimisers up to the level {level}{how}."
        for level in ("basic", "extended", "all")
        for each, how in (("", ""), (":each", ", one at a time"))
    },
}


def installed_optimisers() -> Iterator[tuple[str, str]]:
    """The name and the summary of each. None of them is imported."""
    return (entry for package, entries in _OPTIMISERS.items() if _is_installed(package) for entry in entries.items())


@cache
def _is_installed(package: str) -> bool:
    return find_spec(package) is not None
