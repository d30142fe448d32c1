"""The debugger in a notebook, and as one HTML file.

from passlens.widgets import Debugger

Debugger("model.onnx")
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from passlens.widgets.live.notebook import Debugger, GraphView, Inspector, MemoryChart, PassList
    from passlens.widgets.report import write_report

__all__ = ["Debugger", "GraphView", "Inspector", "MemoryChart", "PassList", "write_report"]


def __getattr__(name: str) -> object:
    """The widgets are loaded when first used, since a report needs no Jupyter."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'report' if name == 'write_report' else 'live.notebook'}"), name)


def __dir__() -> list[str]:
    return __all__
