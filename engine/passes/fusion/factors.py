"""A pattern for a product, however it is grouped and however its powers and roots are spelled."""

from __future__ import annotations

import math
from itertools import permutations
from typing import NamedTuple

from passlens.engine.ir import Const, Module, Node, Operator, Ref, Type, dtypes
from passlens.engine.ops import Neg, Pow
from passlens.engine.rewrite import CallPattern, Pattern, PatternLike, either, number, op
from passlens.engine.rewrite.patterns import InputKinds, Match, MatchState, as_pattern, per_kind

#: The power to which each operator raises each of its operands. That of Pow is its second operand.
_EXPONENTS = (2, 3, -1, 0.5, -0.5)
_MOST_NODES = 8
_TOLERANCE = 1e-5


class Factors(NamedTuple):
    """A product: a coefficient, and nodes with their powers. `inner` are the nodes that it was taken from."""

    coefficient: float
    powers: list[tuple[int, float]]
    inner: list[int]


def factorise(module: Module, root: int, keep_activation: bool = True) -> Factors:
    """The factors of a node. An operand that is also read elsewhere stays whole."""
    nodes, coefficient = module.nodes, 1.0
    inner: list[int] = []
    whole: dict[tuple[int, bool], float] = {}
    roots: list[tuple[int, float]] = []
    pending: list[tuple[int, float]] = [(root, 1)]
    while pending:
        id, power = pending.pop()
        node = nodes[id]
        value = _number(node)
        if power % 1 and value and value > 0:
            coefficient *= value**power
        elif power % 1:  # √(x * x) is not x, so nothing under a root is opened
            roots.append((id, power))
        elif value:
            coefficient *= math.prod([value if power > 0 else 1 / value] * abs(int(power)))
        elif (
            _is_product(type(node.op))
            and (id == root or (len(module.users[id]) == 1 and len(inner) < _MOST_NODES))
            and (powers := _powers(nodes, node, id == root and not keep_activation))
        ):
            inner.append(id)
            coefficient *= (-1) ** int(power) if isinstance(node.op, Neg) else 1
            pending += [(source, power * each) for source, each in zip(node.inputs, powers, strict=False)]
        else:
            whole[id, power > 0] = whole.get((id, power > 0), 0) + power
    return Factors(coefficient, [(id, power) for (id, _), power in whole.items()] + roots, inner)


def square_root(x: PatternLike, **attrs: object) -> Pattern:
    return either(op.Sqrt(x, **attrs), op.Pow(x, number(0.5), **attrs))


def coefficient(product: Ref, module: Module) -> float:
    return factorise(module, product.id, keep_activation=False).coefficient


def is_near(found: float, wanted: float, type_: Type) -> bool:
    """Whether a product of constants is `wanted`, as nearly as constants of this type can be."""
    bits = dtypes.bits(getattr(type_, "dtype", dtypes.FLOAT32))
    return math.isclose(found, wanted, rel_tol=_TOLERANCE if bits >= 32 else 2.0**-10)


class product(CallPattern):
    """`times` the product of some factors, each a pattern or a (pattern, power).

    Give the rarest factor first. With `times=None` any coefficient matches.
    With `others`, there may be further factors, which it names.
    """

    def __init__(
        self,
        *factors: PatternLike | tuple[PatternLike, float],
        times: float | None = 1,
        name: str = "",
        others: str = "",
    ) -> None:
        super().__init__(_is_product, "a product", [], {})
        pairs = [factor if isinstance(factor, tuple) else (factor, 1) for factor in factors]
        self.patterns = [as_pattern(pattern) for pattern, _ in pairs]
        self.powers = [power for _, power in pairs]
        self.times, self.name, self.others = times, as_pattern(name), others

    def fits(self, kind: type[Operator], inputs: InputKinds) -> bool:
        kinds = [each for each in inputs if each]
        opens = any(map(_is_product, kinds))
        return self.admits(kind) and (opens or all(any(map(pattern.admits, kinds)) for pattern in self.patterns))

    def names(self) -> set[str]:
        return {self.others}.union(*(pattern.names() for pattern in (self.name, *self.patterns)))

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        if not id or not _is_product(type(search.nodes[id].op)):
            return search.miss(so_far, id, "{} [is|is not] a product")
        factors = _remembered(search, id)
        spare = len(factors.powers) - len(self.patterns)
        if spare < 0 or (spare and not self.others):
            return search.miss(so_far, id, "{} [is|is not] a product of {} factors", len(self.patterns))
        if search.misses is None and not self._has_rarest_factor(search.nodes, factors):
            return []
        start = Match(so_far.names, (*so_far.entered, *factors.inner), so_far.shared)
        found: list[Match] = []
        for chosen in permutations(factors.powers, len(self.patterns)):
            if [power for _, power in chosen] != self.powers:
                continue
            matches = self.name.match(search, id, start)
            for pattern, (factor, _) in zip(self.patterns, chosen, strict=True):
                matches = [longer for match in matches for longer in pattern.match(search, factor, match)]
            left = [factor for factor in factors.powers if factor not in chosen] if matches and spare else []
            if all(power == 1 for _, power in left):
                extra = {self.others: tuple(factor for factor, _ in left)} if self.others else {}
                found += [match._replace(names={**match.names, **extra}) for match in matches]
        if found and self.times is not None and not is_near(factors.coefficient, self.times, search.nodes[id].type):
            return search.miss(
                found[0], id, "the constant factor of {} [is|is not] {:g}", self.times, found=f"{factors.coefficient:g}"
            )
        return found

    def _has_rarest_factor(self, nodes: dict[int, Node], factors: Factors) -> bool:
        for factor, power in factors.powers:
            if power == self.powers[0] and self.patterns[0].may_match(nodes, nodes[factor]):
                return True
        return False


def _remembered(search: MatchState, id: int) -> Factors:
    """Several rules in a row ask for the factors of one root."""
    key = id, search.root, search.module.commits
    last = search.memo.get(Factors)
    if last is None or last[0] != key:
        last = search.memo[Factors] = key, factorise(search.module, id, id != search.root)
    return last[1]


def _number(node: Node) -> float | None:
    """The value of a constant that is one finite float."""
    if not isinstance(node.op, Const) or node.op.tensor.size != 1 or not dtypes.is_float(node.op.tensor.dtype):
        return None
    value = float(node.op.tensor.array.item())
    return value if math.isfinite(value) else None


@per_kind
def _is_product(kind: type[Operator]) -> bool:
    """Whether an operator multiplies powers of its operands."""
    return bool(kind.exponents) or issubclass(kind, (Neg, Pow))


def _powers(nodes: dict[int, Node], node: Node, ignore_activation: bool) -> tuple[float, ...]:
    if node.op.quant or (node.op.activation and not ignore_activation):
        return ()
    if not isinstance(node.op, Pow):
        return (1,) if isinstance(node.op, Neg) else node.op.exponents
    exponent = nodes[node.inputs[1]].op
    if isinstance(exponent, Const) and exponent.tensor.size == 1 and exponent.tensor.array.item() in _EXPONENTS:
        return (float(exponent.tensor.array.item()),)
    return ()
