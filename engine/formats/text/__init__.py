"""The IR as text, which prints and parses back. Its files end in `.ir`."""

from __future__ import annotations

from collections.abc import Callable

from passlens.engine.formats.options import LoadOptions
from passlens.engine.formats.text.printer import PrintedLine, text_lines, to_text
from passlens.engine.ir import Module, Tensor, TensorType

__all__ = ["PrintedLine", "parse", "text_lines", "to_text"]


def parse(
    text: str, elided: Callable[[TensorType], Tensor] | None = None, options: LoadOptions | None = None
) -> Module:
    """The module that `text` spells. A constant that was left out is an error, unless `elided` supplies one.

    `options` says where the text lies, for the files of weights that it names.
    """
    from passlens.engine.formats.text.parser import read_module  # printing does without lark

    return read_module(text, elided, options or LoadOptions())
