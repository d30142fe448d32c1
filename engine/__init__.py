"""The passlens engine. Its API is defined in `api.py`, and loaded when first used.

from passlens import engine

run = engine.run("model.onnx")
print(run[17].diff)
engine.save(run.result, "smaller.onnx")
"""

from typing import TYPE_CHECKING

from passlens.engine.errors import PasslensError

if TYPE_CHECKING:
    from passlens.engine.api import (
        compare,
        compute,
        crosscheck,
        find_nan,
        load,
        run,
        save,
        to_graphviz,
        to_networkx,
        to_onnx,
        to_text,
    )

__all__ = [
    "PasslensError", "compare", "compute", "crosscheck", "find_nan", "load", "run", "save",
    "to_graphviz", "to_networkx", "to_onnx", "to_text",
]  # fmt: skip


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from passlens.engine import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
