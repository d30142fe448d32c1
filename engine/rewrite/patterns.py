"""Patterns: the shapes of graph that rules look for.

    op.Mul(op.MatMul("x", const("w")), const("scale"))

A string matches any value and names it; a name used twice must be one value. Matching is strict: an
attribute or an input that the pattern does not name blocks it. Commutative operators match both ways.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias

from passlens.engine.ir import ABSENT, OPERATORS, Const, Module, Node, Operator
from passlens.engine.ir.conditions import Condition
from passlens.engine.ir.operator import no_such_operator

# These change what an operator means so deeply that `any_attrs` does not cover them.
_ALWAYS_NAMED = frozenset({"activation", "quant", "outputs", "layout", "weight_layout"})
_IRRATIONAL_TOLERANCE = 1e-5

#: The operators of a node's first two inputs, None for an omitted one.
InputKinds: TypeAlias = tuple[type[Operator] | None, type[Operator] | None]


def per_kind(test: Callable[[type[Operator]], bool]) -> Callable[[type[Operator]], bool]:
    """A test of an operator's class that is worked out once for each."""
    return cache(test)  # type: ignore[return-value]  # mypy takes the hash of instances for that of the class


class Match(NamedTuple):
    """A match so far: the id or ids under each name, and the operator nodes that were entered."""

    names: Mapping[str, Any]
    entered: tuple[int, ...] = ()
    shared: tuple[int, ...] = ()


class Miss(NamedTuple):
    """A failed match: how far it came, and the condition that stopped it."""

    match: Match
    failed: Condition
    #: The conditions that held before, once the pattern itself had matched.
    met: tuple[Condition, ...] | None = None


class MatchState:
    """The state of matching at one root. It records its misses only if someone asked for them."""

    __slots__ = ("memo", "misses", "module", "nodes", "root")

    def __init__(self, module: Module, root: int, memo: dict[Hashable, Any], misses: list[Miss] | None = None) -> None:
        self.module = module
        self.nodes = module.nodes
        self.root = root
        self.memo = memo
        self.misses = misses

    def miss(self, match: Match, id: int, template: str, *subjects: object, found: object = None) -> list[Match]:
        if self.misses is not None:
            subject = self.module[id] if id else "an omitted input"
            self.misses.append(Miss(match, Condition(template, (subject, *subjects), found)))
        return []


class Pattern:
    """The base class of patterns. A value may match one in several ways."""

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        raise NotImplementedError

    def matches(self, module: Module, id: int, memo: dict[Hashable, Any]) -> bool:
        """Whether it matches at a node that is not the root of a rule."""
        nodes = module.nodes
        return bool(self.may_match(nodes, nodes[id]) and self.match(MatchState(module, ABSENT, memo), id, Match({})))

    def admits(self, kind: type[Operator]) -> bool:
        """Whether a node of this kind could match. Rules are indexed by it."""
        return True

    def fits(self, kind: type[Operator], inputs: InputKinds) -> bool:
        """Whether a node of this kind could match, given the kinds of its inputs."""
        return self.admits(kind)

    def may_match(self, nodes: Mapping[int, Node], node: Node) -> object:
        """A quick test that a node must pass to match. Most matches would fail on the kind of some node."""
        return self.admits(type(node.op))

    def names(self) -> set[str]:
        """The names that a match may hand to the rule."""
        return set()


#: A pattern, a name that matches any value, or a number that matches that constant.
PatternLike: TypeAlias = "Pattern | str | float"


def _bind(search: MatchState, name: str, id: int, match: Match) -> list[Match]:
    if name in ("", "_"):
        return [match]
    names, entered, shared = match
    if name not in names:
        return [Match({**names, name: id}, entered, shared)]
    if names[name] == id:
        return [match]
    return [] if search.misses is None else search.miss(match, id, "{} [is|is not] {}", search.module[names[name]])


class _Any(Pattern):
    """A pattern that matches any value, and names it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        return (
            _bind(search, self.name, id, so_far)
            if id
            else search.miss(so_far, id, "[{} is given|a required input is omitted]")
        )

    def names(self) -> set[str]:
        return {self.name}


class const(Pattern):
    """A constant."""

    def __init__(self, name: str = "") -> None:
        self.name = name

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        if id and isinstance(search.nodes[id].op, Const):
            return _bind(search, self.name, id, so_far)
        return search.miss(so_far, id, "{} [is|is not] a constant")

    def admits(self, kind: type[Operator]) -> bool:
        return kind is Const

    def may_match(self, nodes: Mapping[int, Node], node: Node) -> object:
        return isinstance(node.op, Const)

    def names(self) -> set[str]:
        return {self.name}


class number(const):
    """An unquantised constant whose every element is `value`."""

    tolerance = 0.0

    def __init__(self, value: float, name: str = "") -> None:
        super().__init__(name)
        self.value = value

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        constant = search.nodes[id].op if id else None
        if not isinstance(constant, Const) or constant.tensor.type.quant or not constant.tensor.size:
            return search.miss(so_far, id, "{} [is|is not] the constant {:g}", self.value)
        tensor = constant.tensor
        values = tensor.type.values
        first = values[0] if values else next(tensor.chunks()).item(0)
        if not isinstance(first, int | float) or not self._is_near(first, tensor.dtype):
            shown = f"{first:g}" if isinstance(first, float) else first
            return search.miss(so_far, id, "{} [is|is not] {:g}", self.value, found=shown)
        if not (values.count(first) == len(values) if values else tensor.all(lambda part: part == first)):
            return search.miss(so_far, id, "{} [is|is not] {:g} throughout", self.value)
        return _bind(search, self.name, id, so_far)

    def _is_near(self, found: float, dtype: Any) -> bool:
        if math.isclose(found, self.value, rel_tol=self.tolerance):
            return True
        return bool(self.tolerance) and isinstance(found, float) and found == float(dtype.type(self.value))


class about(number):
    """Like `number`, for a value that no float holds exactly: within 1e-5, or the nearest that its type has."""

    tolerance = _IRRATIONAL_TOLERANCE


class optional(Pattern):
    """An input that may be omitted. The names in it are then None."""

    def __init__(self, pattern: PatternLike) -> None:
        self.pattern = as_pattern(pattern)

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        return self.pattern.match(search, id, so_far) if id else [so_far]

    def names(self) -> set[str]:
        return self.pattern.names()


class _AdmittingByKind(dict[type[Operator], list[Pattern]]):
    """Those of some patterns that admit each kind of node."""

    def __init__(self, patterns: list[Pattern]) -> None:
        self._patterns = patterns

    def __missing__(self, kind: type[Operator]) -> list[Pattern]:
        self[kind] = found = [pattern for pattern in self._patterns if pattern.admits(kind)]
        return found


class either(Pattern):
    """Any of several spellings, tried in order. A name that the matching one lacks is None."""

    def __init__(self, *patterns: PatternLike) -> None:
        self.patterns = [as_pattern(pattern) for pattern in patterns]
        self._admitting = _AdmittingByKind(self.patterns)

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        found: list[Match] = []
        for pattern in self._admitting[type(search.nodes[id].op)] if id and search.misses is None else self.patterns:
            found += pattern.match(search, id, so_far)
        return found

    def may_match(self, nodes: Mapping[int, Node], node: Node) -> object:
        for pattern in self._admitting[type(node.op)]:  # noqa: SIM110 (`any` takes twice as long)
            if pattern.may_match(nodes, node):
                return True
        return False

    def admits(self, kind: type[Operator]) -> bool:
        return bool(self._admitting[kind])

    def fits(self, kind: type[Operator], inputs: InputKinds) -> bool:
        return any(pattern.fits(kind, inputs) for pattern in self._admitting[kind])

    def names(self) -> set[str]:
        return {name for pattern in self.patterns for name in pattern.names()}


class rest:
    """All remaining inputs, as a list in which an omitted one is None."""

    def __init__(self, name: str = "_") -> None:
        self.name = name


class CallPattern(Pattern):
    """A node of some operators. An attribute given as `...` may have any value."""

    def __init__(
        self,
        admits: Callable[[type[Operator]], bool],
        description: str,
        inputs: Iterable[PatternLike | rest],
        attrs: Mapping[str, Any],
    ) -> None:
        given = list(inputs)
        self._admits, self.description, self.attrs = admits, description, attrs
        self.rest = next((each for each in given if isinstance(each, rest)), None)
        self.inputs = [as_pattern(each) for each in given if not isinstance(each, rest)]
        self._selective = [(at, each) for at, each in enumerate(self.inputs) if not isinstance(each, _Any | optional)]
        self._fixed = {name: value for name, value in attrs.items() if value is not ...}
        self._name, self._shared, self._any_attrs = "", False, False

    def named(self, name: str) -> Self:
        """Hand the node itself to the rule."""
        return self._with(_name=name)

    def shared(self) -> Self:
        """Let the node have readers outside the pattern. It then stays for them."""
        return self._with(_shared=True)

    def any_attrs(self) -> Self:
        """Match whatever the attributes are, except `activation`, `quant`, `outputs` and the layouts.

        The rule checks them.
        """
        return self._with(_any_attrs=True)

    def admits(self, kind: type[Operator]) -> bool:
        return self._admits(kind)

    def fits(self, kind: type[Operator], inputs: InputKinds) -> bool:
        orders = (inputs, inputs[::-1]) if kind.commutative else (inputs,)
        return self._admits(kind) and any(
            all(each is None or pattern.admits(each) for pattern, each in zip(self.inputs, order, strict=False))
            for order in orders
        )

    def names(self) -> set[str]:
        return {self._name, self.rest.name if self.rest else ""}.union(*(each.names() for each in self.inputs))

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        node = search.nodes[id] if id else None
        if node is None or not self._admits(type(node.op)):
            return search.miss(so_far, id, "{} [is|is not] {}", self.description)
        ids, operator, wanted = node.inputs, node.op, len(self.inputs)
        names, entered, shared = so_far
        match = Match(names, (*entered, id), (*shared, id) if self._shared else shared)
        if (operator.attrs or self._fixed) and not self._attributes_hold(search, id, operator, match):
            return []
        if self.rest and self.rest.name != "_":
            match = Match({**match.names, self.rest.name: ids[wanted:]}, match.entered, match.shared)
        elif not self.rest and len(ids) > wanted:
            return search.miss(
                match, id, "{} has [at most {} inputs|too many inputs: the pattern has {}]", wanted, found=len(ids)
            )
        start = _bind(search, self._name, id, match) if self._name else [match]
        if len(ids) < wanted:
            ids += (ABSENT,) * (wanted - len(ids))
        if not (wanted == len(ids) == 2 and operator.commutative and ids[0] != ids[1]):
            return self._match_inputs(search, ids, start)
        found: list[Match] = []
        for order in (ids, ids[::-1]):
            if search.misses is not None or self._may_take(search.nodes, order):
                found += self._match_inputs(search, order, start)
        return found

    def may_match(self, nodes: Mapping[int, Node], node: Node) -> object:
        kind, ids = type(node.op), node.inputs
        return self._admits(kind) and (
            self._may_take(nodes, ids) or (kind.commutative and self._may_take(nodes, ids[::-1]))
        )

    def _may_take(self, nodes: Mapping[int, Node], ids: tuple[int, ...]) -> bool:
        for position, pattern in self._selective:
            if position < len(ids) and (id := ids[position]) and not pattern.may_match(nodes, nodes[id]):
                return False
        return True

    def _match_inputs(self, search: MatchState, ids: tuple[int, ...], matches: list[Match]) -> list[Match]:
        for pattern, id in zip(self.inputs, ids, strict=False):
            if len(matches) == 1:
                matches = pattern.match(search, id, matches[0])
            else:
                matches = [longer for match in matches for longer in pattern.match(search, id, match)]
            if not matches:
                break
        return matches

    def _attributes_hold(self, search: MatchState, id: int, operator: Operator, match: Match) -> bool:
        for name, value in operator.attrs.items():
            # The root's fused activation is no obstacle: the engine moves it to the result.
            if name in self.attrs or (name == "activation" and id == search.root):
                continue
            if not self._any_attrs or name in _ALWAYS_NAMED:
                return bool(
                    search.miss(
                        match, id, "{} [does not set {}|sets {}, which the pattern does not name]", name, found=value
                    )
                )
        for name, value in self._fixed.items():
            if (found := getattr(operator, name, None)) != value:
                return bool(search.miss(match, id, "{} [has|does not have] {} = {}", name, value, found=found))
        return True

    def _with(self, **changes: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


PatternMaker: TypeAlias = Callable[..., CallPattern]


class _Operators:
    """Makes patterns: `op.Relu("x")`, `op["Min", "Max"]("x", "y")`, or `op.where(test, description)("x")`."""

    def __getattr__(self, name: str) -> PatternMaker:
        return self[name]

    def __getitem__(self, names: str | tuple[str, ...]) -> PatternMaker:
        names = (names,) if isinstance(names, str) else names
        if unknown := [name for name in names if name not in OPERATORS]:
            raise AttributeError(no_such_operator(unknown[0]))
        kinds = frozenset(OPERATORS[name] for name in names)
        listed = f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else names[0]

        def call(*inputs: PatternLike | rest, **attrs: Any) -> CallPattern:
            for name in attrs:
                if not any(name in kind.defaults for kind in kinds):
                    raise TypeError(OPERATORS[names[0]].no_such_attribute(name))
            return CallPattern(kinds.__contains__, f"{'an' if listed[0] in 'AEIO' else 'a'} {listed}", inputs, attrs)

        return call

    def where(self, admits: Callable[[type[Operator]], bool], description: str) -> PatternMaker:
        remembered = per_kind(admits)
        return lambda *inputs, **attrs: CallPattern(remembered, description, inputs, attrs)


#: Makes the pattern of an operator call: `op.Mul("x", const("scale"))`.
op = _Operators()


def any_call() -> CallPattern:
    """A pattern for a call of any operator, whatever its inputs and attributes. The rule must check them itself."""
    calls = op.where(lambda kind: kind.computes, "an operator call")
    return calls(rest(), **dict.fromkeys(_ALWAYS_NAMED, ...)).any_attrs()


def as_pattern(pattern: PatternLike) -> Pattern:
    if isinstance(pattern, Pattern):
        return pattern
    if isinstance(pattern, str):
        return _Any(pattern)
    if isinstance(pattern, int | float):
        return number(pattern)
    raise TypeError(f'a pattern is a call such as op.Relu("x"), a name or a number, not a {type(pattern).__name__}')


class any_node(Pattern):
    """A pattern for any node that passes a quick test, which keeps a rule cheap that is tried nearly everywhere."""

    def __init__(
        self, admits: Callable[[type[Operator]], bool], test: Callable[[Mapping[int, Node], Node], object], fact: str
    ) -> None:
        self._admits, self._test, self._fact = per_kind(admits), test, fact

    def may_match(self, nodes: Mapping[int, Node], node: Node) -> object:
        return self._admits(type(node.op)) and self._test(nodes, node)

    def admits(self, kind: type[Operator]) -> bool:
        return self._admits(kind)

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        return [so_far] if self.may_match(search.nodes, search.nodes[id]) else search.miss(so_far, id, self._fact)


class screened(Pattern):
    """A pattern that a sweep tries only at the nodes that pass a quick test.

    The rule must refuse the other nodes itself, so that "why not?" has a reason to give. The test only saves time.
    """

    def __init__(self, pattern: Pattern, test: Callable[[Mapping[int, Node], Node], object]) -> None:
        self.pattern, self._test = pattern, test

    def admits(self, kind: type[Operator]) -> bool:
        return self.pattern.admits(kind)

    def fits(self, kind: type[Operator], inputs: InputKinds) -> bool:
        return self.pattern.fits(kind, inputs)

    def names(self) -> set[str]:
        return self.pattern.names()

    def may_match(self, nodes: Mapping[int, Node], node: Node) -> object:
        return self.pattern.may_match(nodes, node) and self._test(nodes, node)

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        return self.pattern.match(search, id, so_far)
