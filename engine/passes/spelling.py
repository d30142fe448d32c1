"""Reading a pipeline from its spelling, such as `default,SplitArgs(max_function_args=4)`."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from typing import Any

from passlens.engine.errors import PassError
from passlens.engine.ir.type_hints import attribute_types, fits
from passlens.engine.passes.registry import all_presets, find_pass
from passlens.engine.rewrite import Group, Off, Pass, Pipeline

MAX_LENGTH = 20_000
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_TOKEN = re.compile(f"{_STRING}|.", re.DOTALL)
_ITEM = re.compile(r"([\w.:-]+)\s*(\(.*\))?", re.DOTALL)
#: A string, or one of the spellings that Python could not read and that stand for a string.
_TEXT = re.compile(
    rf"""%?(?P<string>{_STRING})
    | [“‘](?P<typeset>[^“”‘’]*)[”’]
    | (?<![\w.])(?P<size>\d[\d.]*\ ?(?:[KMGkmg]i?[Bb]?|B)\b)
    | %(?P<value>[\w./]+)
    | (?<![\w.])(?P<path>(?:[^\W\d]\w*(?:[./]|::)|/)(?:[\w./-]|::)+)""",
    re.DOTALL | re.VERBOSE,
)
_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf")}


def parse_pipeline(text: str, find: Callable[[str], type[Pass] | Pass] = find_pass) -> Pipeline:
    """The pipeline that a string such as `default,FuseOps` spells.

    Arguments are Python literals; `true`, `false`, `64K` and bare names such as `stem/relu` work too. Nothing is ever
    evaluated.

    `-Name` switches a pass off wherever it occurs.
    `find` gives the class that a name stands for, or a finished pass.
    """
    if len(text) > MAX_LENGTH:
        raise PassError(f"the pipeline is longer than {MAX_LENGTH:,} characters")
    if re.fullmatch(_STRING, text.strip()):  # pasted with the quotes that a shell would have removed
        text = text.strip()[1:-1]
    return Pipeline([_parse_pass(item, find) for item in _items(text) if item and item.lower() != "none"])


def _items(text: str) -> Iterator[str]:
    depth, item = 0, ""
    for token in _TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if token in ",\n" and depth == 0:
            yield item.strip()
            item = ""
        else:
            item += token
    yield item.strip()


def _parse_pass(item: str, find: Callable[[str], type[Pass] | Pass]) -> Pass:
    spelled = _ITEM.fullmatch(item)
    if spelled is None:
        raise PassError(f"cannot read {item[:80]!r}; separate passes by commas and write each as Name(key=value)")
    if item.startswith("-") and not item.startswith("--"):
        return Off(target=_switchable(item[1:], find))
    kind = find(spelled[1])
    if isinstance(kind, Pass):
        if (spelled[2] or "").strip("( )"):
            raise PassError(f"{kind.name} takes no arguments")
        return kind
    if spelled[2] is None:
        return kind()
    positional, named = parse_arguments(spelled[2], item)
    arguments = dict(zip(kind.defaults, positional, strict=False)) | named
    if len(arguments) < len(positional) + len(named):
        raise PassError(f"{item[:80]!r} has too many arguments; {kind.name} takes {', '.join(kind.defaults) or 'none'}")
    hints = attribute_types(kind)
    return kind(**{name: _listed(value, hints.get(name, Any)) for name, value in arguments.items()})


def _listed(value: Any, hint: Any) -> Any:
    """One name stands for a list of one, where the parameter takes a list."""
    return [value] if isinstance(value, str) and not fits(value, hint) and fits([value], hint) else value


def parse_arguments(bracketed: str, shown: str) -> tuple[list[Any], dict[str, Any]]:
    """The positional and the named literals in `(1, key=value)`. An error quotes `shown`."""
    quoted = _TEXT.sub(lambda found: found["string"] or repr(found[found.lastgroup or 0]), bracketed)
    try:
        call = ast.parse(f"f{quoted}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError(shown)
        named = {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords}
        if len(named) < len(call.keywords):
            raise ValueError(shown)
        return [*map(_literal, call.args)], named
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise PassError(
            f"cannot read the arguments in {shown[:80]!r}; write them as key=value, and quote names"
        ) from error


def _switchable(name: str, find: Callable[[str], type[Pass] | Pass]) -> str:
    """The name of a listed pass, or of one that only a preset has."""
    try:
        return find(name).name
    except PassError:
        presets: list[Group] = [kind() for kind in all_presets()]
        inner = {leaf.name.lower(): leaf.name for preset in presets for leaf in preset.leaves()}
        if name.lower() not in inner:
            raise
        return inner[name.lower()]


class _BareWords(ast.NodeTransformer):
    """Turns the bare words in a pass's arguments into Python literals."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(_WORDS.get(node.id.lower(), node.id))


def _literal(node: ast.expr) -> Any:
    return ast.literal_eval(_BareWords().visit(node))
