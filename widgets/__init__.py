"""The debugger in a notebook, and as one HTML file.

from passlens.widgets import Debugger

Debugger("model.onnx")
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from passlens.widgets.live.notebook import Debugger, GraphView, Inspector, MemoryChart, PassList

__all__ = ["Debugger", "GraphView", "Inspector", "MemoryChart", "PassList"]


def __getattr__(name: str) -> object:
    """The widgets are loaded when first used, since a report needs no Jupyter."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from passlens.widgets.live import notebook

    return getattr(notebook, name)


def __dir__() -> list[str]:
    return __all__
