"""From text to a syntax tree."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from lark import Lark, UnexpectedCharacters, UnexpectedInput

from passlens.engine.errors import ModelError
from passlens.engine.formats.options import LoadOptions
from passlens.engine.formats.text.literals import Literals, error_at
from passlens.engine.ir import Tensor, TensorType

#: A lark tree, whose children are trees, tokens, and what `Literals` has made already.
Syntax: TypeAlias = Any
_PARSING = threading.Lock()
_TOKENS_IN_WORDS = {
    "VAR": "a %name", "GLOBAL": "an @name", "NAME": "a name", "DTYPE": "an element type", "NUMBER": "a number",
    "INT": "an integer", "STRING": "a string", "KEY": "key=value", "$END": "the end of the text",
}  # fmt: skip


def syntax_tree(text: str, elided: Callable[[TensorType], Tensor] | None, options: LoadOptions) -> Syntax:
    parser, literals = _parser()
    try:
        with _PARSING:
            literals.begin(elided, options)
            try:
                return parser.parse(text.removeprefix("\ufeff"))
            finally:
                literals.begin(None, LoadOptions())  # the parser is kept, and must not keep the weights
    except UnexpectedInput as error:
        raise _syntax_error(parser, error) from None


@cache
def _parser() -> tuple[Lark, Literals]:
    literals = Literals()
    return Lark.open("grammar.lark", __file__, parser="lalr", start="module", transformer=literals), literals


def _syntax_error(parser: Lark, error: Any) -> ModelError:
    if isinstance(error, UnexpectedCharacters):
        found, expected = repr(error.char), error.allowed
    else:
        found = "end of the text" if error.token.type == "$END" else repr(error.token[:40])
        expected = error.expected
    spelled = {terminal.name: terminal.pattern for terminal in parser.terminals}
    words = {
        _TOKENS_IN_WORDS.get(name)
        or (repr(spelled[name].value) if name in spelled and spelled[name].type == "str" else "")
        for name in expected
    }
    words.discard("")
    if "'if'" in words and "'}'" not in words:
        words = {"an expression"}
    hint = f"; expected {' or '.join(sorted(words))}" if 0 < len(words) <= 6 else ""
    return error_at(error, f"unexpected {found}{hint}")
