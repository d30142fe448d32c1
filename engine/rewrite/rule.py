"""A rule: a pattern, and a function that checks its guards and builds the replacement."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import lru_cache
from types import MappingProxyType
from typing import Any, Self, TypeAlias

from passlens.engine.errors import FileChanged, IllTyped, PassError
from passlens.engine.ir import Module, Operator, Ref, Refusal, TensorType, dtypes, require
from passlens.engine.ir.conditions import WELL_TYPED, Condition, checklist
from passlens.engine.ir.context_variables import setting
from passlens.engine.ir.operator import no_such_operator
from passlens.engine.rewrite.patterns import (
    CallPattern,
    Match,
    MatchState,
    Miss,
    Pattern,
    as_pattern,
    either,
    screened,
)
from passlens.engine.rewrite.rewriter import Fidelity, Rewriter

Build = Callable[..., Ref | None]
_NOTHING_YET = Match({})
#: A key of the memo. The rewrite is known to be sound, so a guard that may walk the whole graph is spared.
WAS_MADE = "was made"


class Decision:
    """Something that a pass decides, under the name and the docstring of the function that decides it."""

    def __init__(self, build: Callable[..., Any], fidelity: Fidelity) -> None:
        self.name = build.__name__
        self.summary = (build.__doc__ or "").strip().partition("\n")[0]
        self.build, self.fidelity = build, fidelity


#: A guard that sees a whole staged rewrite.
Vet: TypeAlias = Callable[[Rewriter], None]
_vetted: ContextVar[Mapping[str, Vet]] = ContextVar("vetted", default=MappingProxyType({}))


def vetting(rules: Mapping[str, Vet]) -> AbstractContextManager[object]:
    """In this block each of these rules, by its name, has one more guard."""
    return setting(_vetted, rules)


class Rule(Decision):
    """A decision at the matches of a pattern. Its name, its docstring and its conditions are what the user reads.

    The function takes, by name, any of: `b`, the `Rewriter`; `root`, the node where the pattern matched; and
    the names in the pattern. It returns the value that replaces the root, or None if it edited through `b`.
    It refuses by raising a `Refusal`, which `require` and the accessors of `Ref` do.
    """

    def __init__(
        self, pattern: Pattern, build: Build, fidelity: Fidelity, proves_shape: bool, takes_integers: bool = False
    ) -> None:
        super().__init__(build, fidelity)
        self.pattern, self.proves_shape = pattern, proves_shape
        self._takes_integers = takes_integers
        self._roots: tuple[type[Operator], ...] = (Operator,)
        self._guards: tuple[Callable[..., object], ...] = ()
        self._is_unavoidable = False
        self._options: dict[str, Any] = {}
        self._names_activation = _names_activation(pattern)

    def at(self, *roots: type[Operator]) -> Self:
        """This rule, only where the root is one of these operators."""
        return self._with(_roots=roots)

    def only(self, guard: Callable[..., object]) -> Self:
        """This rule under one more guard, which takes its arguments and refuses as the rule does."""
        return self._with(_guards=(*self._guards, guard))

    def unavoidable(self) -> Self:
        """This rule without the guards on rounding, for a change that export would make in any case."""
        return self._with(_is_unavoidable=True)

    def given(self, **options: Any) -> Self:
        """This rule, with values for parameters of its function that are not in the pattern."""
        return self._with(_options={**self._options, **options})

    def unfilled_parameters(self) -> list[str]:
        """The parameters of the rule's function that nothing gives a value, as when one is misspelt."""
        known = {"b", "root", *self.pattern.names(), *self._options}
        parameters = inspect.signature(self.build, follow_wrapped=False).parameters.values()
        named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        return [each.name for each in named if each.name not in known and each.default is each.empty]

    def admits(self, kind: type[Operator]) -> bool:
        return issubclass(kind, self._roots) and self.pattern.admits(kind)

    def attempt(
        self, module: Module, root: int, memo: dict[Hashable, Any], misses: list[Miss] | None = None
    ) -> Rewriter | None:
        """The rewrite at `root`, staged but not committed. Every near miss is added to `misses`, if given."""
        try:
            matches = self.pattern.match(MatchState(module, root, memo, misses), root, _NOTHING_YET)
        except Refusal:  # the pattern asks about a weight that is missing
            return None
        for match in matches:
            try:
                if misses is None:
                    return self._stage(module, root, match, memo)
                with checklist() as met:
                    return self._stage(module, root, match, memo)
            except Refusal as refusal:
                failed = refusal.condition
            except IllTyped as error:
                failed = Condition(WELL_TYPED, found=error)
            except FileChanged:
                raise
            except Exception as error:
                raise PassError(f"the rule {self.name} failed at {module[root]}: {_described(error)}") from error
            if misses is not None:
                misses.append(Miss(match, failed, tuple(met)))
        return None

    def _stage(self, module: Module, id: int, match: Match, memo: dict[Hashable, Any]) -> Rewriter:
        node = module.nodes[id]
        activation = "" if self._names_activation else node.op.activation
        b = Rewriter(module, self.name, Ref(module, id, node), memo)
        root = Ref(b, id, node._replace(op=node.op.replace(activation="")) if activation else node)
        b.enter(match)
        arguments: dict[str, Any] = {}
        for name, ids in match.names.items():
            arguments[name] = root if ids == id else b.resolve(ids)
        arguments.update(self._options, b=b, root=root)
        for guard in self._guards:
            _call(guard, arguments)
        b.require_sole_readers()
        regroups = self.fidelity is Fidelity.ROUNDING and not self._is_unavoidable
        if regroups and isinstance(node.type, TensorType) and not self._takes_integers:
            require(dtypes.is_float(node.type.dtype), "{} [is|is not] a float tensor", root, found=node.type)
        entered = len(b.matched)
        result = _call(self.build, arguments)
        if result is not None:
            if not isinstance(result, Ref):
                raise TypeError(f"it returned {result!r}, which is not a node")
            if result == root:
                raise Refusal("the replacement [differs from|is the same as] {}", root)
            b.conclude(root, result, activation)
        elif not b.has_edits:
            raise Refusal("the rule [returns a|returned no] replacement")
        if len(b.matched) > entered:
            b.require_sole_readers()
        if regroups:
            b.require_finite_constants()
        if regroups and not memo.get(WAS_MADE):
            b.require_no_step_function()
        if not self.proves_shape:
            b.require_same_types()
        if vet := _vetted.get().get(self.name):
            vet(b)
        return b

    def _with(self, **changes: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


def rule(
    *patterns: Pattern, fidelity: Fidelity = Fidelity.EXACT, proves_shape: bool = False, takes_integers: bool = False
) -> Callable[[Build], Rule]:
    """Make a `Rule` of a function, for any of `patterns`.

    The engine refuses a replacement whose type is not provably the root's, unless the rule `proves_shape` itself.
    A rounding rule applies only to floats, unless it `takes_integers`, and its new constants must be finite.
    It leaves alone the arithmetic that computes a size, an index or a comparison.
    """
    pattern = as_pattern(patterns[0]) if len(patterns) == 1 else either(*patterns)
    return lambda build: Rule(pattern, build, Fidelity(fidelity), proves_shape, takes_integers)


def _described(error: Exception) -> str:
    if isinstance(error, AttributeError) and isinstance(error.obj, Rewriter) and error.name:
        return no_such_operator(error.name)
    return repr(error)


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call with the arguments that `function` names. One that is missing takes its default, or None."""
    return function(*map(arguments.get, *_parameters(function)))


@lru_cache(1024)
def _parameters(function: Callable[..., Any]) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    code, defaults = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount]
    return names, (None,) * (len(names) - len(defaults)) + defaults


def _names_activation(pattern: Pattern) -> bool:
    if isinstance(pattern, screened):
        return _names_activation(pattern.pattern)
    if isinstance(pattern, either):
        return all(map(_names_activation, pattern.patterns))
    return not isinstance(pattern, CallPattern) or "activation" in pattern.attrs
