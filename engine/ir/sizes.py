"""Symbolic sizes: integer polynomials over named sizes, unknowns, quotients, minima and maxima.

Expressions are kept in one canonical form, so `==` means "provably equal" and `!=` means nothing more
than "not proved". A symbol stands for any size from 0 to `MAX_SIZE`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import TypeAlias

MAX_SIZE = 2**31 - 1
# A product of sums that would have more terms stays one factor, since each sum could double them.
_MAX_TERMS = 64

#: The size of an axis: a number, or an expression over named sizes.
Dim: TypeAlias = "int | Expr"
Bounds: TypeAlias = tuple[float, float]


class Atom(str):
    """An indivisible factor of a symbolic size, such as a name or a quotient. It is its own canonical text."""

    kind: str
    name: str
    args: tuple[Dim, ...]
    bounds: Bounds


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Expr:
    """A symbolic size, as a polynomial over atoms. Arithmetic gives an `int` whenever the symbols cancel."""

    __slots__ = ("is_length", "symbols", "terms", "text")

    def __init__(self, terms: Terms, is_length: bool = False) -> None:
        #: It was read off an axis, so it is within `MAX_SIZE` whatever its factors are.
        self.is_length = is_length
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        self.text = _spell(self.terms)
        self.symbols: frozenset[Atom] = frozenset(s for monomial in terms for a in monomial for s in _symbols_in(a))

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is a single one."""
        (monomial, factor), *rest = self.terms.items()
        return monomial[0] if not rest and factor == 1 and len(monomial) == 1 else None

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Expr and self.text == other.text)

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self


def named(name: str) -> Expr:
    """The size that a model calls `name`. Sizes with one name are equal."""
    text = name
    if not (name.isascii() and name.isidentifier()):
        import json

        text = json.dumps(name)
    return _atom(text, "named", (0, MAX_SIZE), name=name)


def unknown(label: str) -> Expr:
    """A size that is equal only to itself. `label` is made of digits and underscores."""
    return _atom(f"?{label}", "unknown", (0, MAX_SIZE), name=f"?{label}")


def as_length(dim: Dim) -> Dim:
    """`dim`, marked as the size of an axis. No arithmetic keeps the mark, and equality ignores it."""
    return Expr(dim.terms, is_length=True) if isinstance(dim, Expr) and not dim.atom else dim


def unknowns(dim: Dim) -> frozenset[Atom]:
    """The symbols in `dim` that the model did not name."""
    return frozenset(s for s in symbols(dim) if s.kind == "unknown")


def maker(symbol: Atom) -> int:
    """The id of the node at which an unknown arose. UNSIZED has not arisen yet, so it is later than any."""
    return int(symbol.name[1:].partition("_")[0] or 1 << 62)


def symbols(dim: Dim) -> frozenset[Atom]:
    return dim.symbols if isinstance(dim, Expr) else frozenset()


def total(dims: Iterable[Dim]) -> Dim:
    """The sum of some sizes. It is faster than adding them one by one, which would normalise every partial sum."""
    terms: Terms = {}
    for dim in dims:
        for monomial, k in _terms(dim).items():
            terms[monomial] = terms.get(monomial, 0) + k
    return _from_terms(terms)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def factors(dim: Dim) -> list[Dim]:
    """The symbolic factors of a size that is a plain product."""
    monomials = list(_terms(dim))
    return [Expr({(atom,): 1}) for atom in monomials[0]] if len(monomials) == 1 else []


def bounds(dim: Dim) -> Bounds:
    """The least and the greatest value that `dim` can take, perhaps wider than the truth."""
    return _bounds(dim) if isinstance(dim, Expr) else (dim, dim)


@lru_cache(4096)
def _bounds(dim: Expr) -> Bounds:
    spans = [reduce(_times, (a.bounds for a in monomial), bounds(k)) for monomial, k in dim.terms.items()]
    return sum(low for low, _ in spans), sum(high for _, high in spans)


def at_most(a: Dim, b: Dim) -> bool:
    """Whether a <= b is proved."""
    if bounds(b - a)[0] >= 0:
        return True
    return any(at_most(part, b) for part in _parts(a, "min")) or any(at_most(a, part) for part in _parts(b, "max"))


def is_never_negative(dim: Dim) -> bool:
    return (isinstance(dim, Expr) and dim.is_length) or at_most(0, dim)


def empties(a: Dim, b: Dim) -> bool:
    """Whether b is proved to be 0 wherever a is."""
    return all(divide_exactly(b, factor) is not None for factor in factors(a) or [a])


def differ(a: Dim, b: Dim) -> bool:
    """Whether a != b is proved."""
    if a == b:
        return False
    low, high = bounds(a - b)
    return low > 0 or high < 0


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else _choice("min", _unbeaten(_flattened("min", a, b), at_most), min, min)


def maximum(a: Dim, b: Dim) -> Dim:
    offset = _terms(a).get((), 0)
    if (
        offset and isinstance(b, int) and (parts := _parts(a - offset, "max"))
    ):  # nested maxima, as from repeated slicing, become one
        numbers_first: list[Dim] = sorted([b, *(part + offset for part in parts)], key=lambda d: isinstance(d, Expr))
        return reduce(maximum, numbers_first)
    if at_most(b, a):
        return a
    if at_most(a, b):
        return b
    return _choice("max", _unbeaten(_flattened("max", a, b), lambda x, y: at_most(y, x)), max, max)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size of two axes broadcast together, given that they do broadcast."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    for dim in sorted((a, b), key=lambda dim: isinstance(dim, Expr)):
        if differ(dim, 1):
            return dim
    parts = _flattened("broadcast", a, b)
    # A table cut to n rows, min(n, 512), meets n rows only if it has n rows too.
    parts -= {part for part in parts if _is_capped_copy(part, parts)}
    return parts.pop() if len(parts) == 1 else _choice("broadcast", parts, min, max)


def divide_exactly(a: Dim, b: Dim) -> Dim | None:
    """a / b if b divides a for every value of the symbols."""
    if b == 0:
        return None
    lead, lead_factor = next(iter(_terms(b).items()))
    quotient: Dim = 0
    while a != 0:
        monomial, factor = next(iter(_terms(a).items()))
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % lead_factor:
            return None
        step = _from_terms({tuple(rest): factor // lead_factor})
        quotient, a = quotient + step, a - step * b
    return quotient


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """`dim` with each symbol that `values` names replaced."""
    if not isinstance(dim, Expr) or not any(s.name in values for s in dim.symbols):
        return dim

    def factor(atom: Atom) -> Dim:
        if atom.args:
            return reduce(FUNCTIONS[atom.kind], (substitute(arg, values) for arg in atom.args))
        return values[atom.name] if atom.name in values else Expr({(atom,): 1})

    return total(k * product(map(factor, monomial)) for monomial, k in dim.terms.items())


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): int(dim)}


def _from_terms(terms: Terms) -> Dim:
    terms = {monomial: k for monomial, k in terms.items() if k}
    return Expr(terms) if any(terms) else terms.get((), 0)


@lru_cache(4096)
def _add(a: Expr, b: Dim) -> Dim:
    return total((a, b))


@lru_cache(4096)
def _multiply(a: Expr, b: Dim) -> Dim:
    if isinstance(b, Expr) and min(len(a.terms), len(b.terms)) > 1 and len(a.terms) * len(b.terms) > _MAX_TERMS:
        left_factor, right_factor = args = tuple(sorted((a, b), key=str))
        return _atom(f"(({left_factor})*({right_factor}))", "*", _times(bounds(a), bounds(b)), args=args)
    terms: Terms = {}
    for left, j in a.terms.items():
        for right, k in _terms(b).items():
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + j * k
    return _from_terms(terms)


@lru_cache(4096)
def _floordiv(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        exact = divide_exactly(a, b)
        if exact is not None:
            return exact
        natural = bounds(a)[0] >= 0 and bounds(b)[0] >= 0
        return _quotient(a, b, (0, bounds(a)[1]) if natural else (-math.inf, math.inf))
    if not isinstance(a, Expr):
        return a // b
    if b < 0:
        return -a // -b
    whole = _from_terms({monomial: k // b for monomial, k in a.terms.items() if k % b == 0 or not monomial})
    rest = a - whole * b
    if not isinstance(rest, Expr):
        return whole
    if (common := math.gcd(b, *(k for monomial, k in rest.terms.items() if monomial))) > 1:
        return whole + _from_terms({monomial: k // common for monomial, k in rest.terms.items()}) // (b // common)
    offset = rest.terms.get((), 0)
    inner = _parts(rest - offset, "//")
    if inner and isinstance(inner[1], int):  # nested quotients, as from repeated strides, become one
        return whole + (inner[0] + offset * inner[1]) // (inner[1] * b)
    low, high = (edge if math.isinf(edge) else edge // b for edge in bounds(rest))
    return whole + _quotient(rest, b, (low, high))


def _quotient(a: Dim, b: Dim, span: Bounds) -> Expr:
    left, right = (str(d) if isinstance(d, int) or d.atom else f"({d})" for d in (a, b))
    return _atom(f"({left}//{right})", "//", span, args=(a, b))


def _choice(kind: str, parts: set[Dim], low: Callable[..., float], high: Callable[..., float]) -> Expr:
    args = tuple(sorted(parts, key=str))
    lows, highs = zip(*map(bounds, args), strict=True)
    return _atom(f"{kind}({', '.join(map(str, args))})", kind, (low(lows), high(highs)), args=args)


def _atom(text: str, kind: str, span: Bounds, name: str = "", args: tuple[Dim, ...] = ()) -> Expr:
    atom = Atom(text)
    atom.kind = kind
    atom.name = name
    atom.args = args
    atom.bounds = span
    return Expr({(atom,): 1})


def _parts(dim: Dim, kind: str) -> tuple[Dim, ...]:
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.args if atom and atom.kind == kind else ()


def _flattened(kind: str, *dims: Dim) -> set[Dim]:
    return {part for dim in dims for part in _parts(dim, kind) or (dim,)}


def _unbeaten(parts: set[Dim], beats: Callable[[Dim, Dim], bool]) -> set[Dim]:
    """Without the parts that never decide, so that the order in which the parts came leaves no mark."""
    for part in sorted(parts, key=str):
        if len(parts) > 2 and any(beats(other, part) for other in parts - {part}):
            parts = parts - {part}
    return parts


def _is_capped_copy(dim: Dim, others: set[Dim]) -> bool:
    uncapped = [part for part in _parts(dim, "min") if bounds(part)[0] < 2]
    return len(uncapped) == 1 and uncapped[0] in others


def _symbols_in(atom: Atom) -> Iterable[Atom]:
    return [s for arg in atom.args for s in symbols(arg)] if atom.args else (atom,)


def _times(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _spell(terms: Terms) -> str:
    parts = []
    for monomial, k in terms.items():
        factors = monomial if abs(k) == 1 and monomial else (str(abs(k)), *monomial)
        parts.append((" - " if k < 0 else " + ") + "*".join(factors))
    text = "".join(parts)
    return text[3:] if text[1] == "+" else "-" + text[3:]


FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "*": lambda a, b: a * b,
    "//": _floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}
