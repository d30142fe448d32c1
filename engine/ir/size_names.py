"""When sizes of the inputs that share a name may be taken to be equal.

Axes with one name are taken to be equal. Where a name proves nothing, each of its axes gets a name of its own: the
axes called `None` become `None#1`, `None#2` and so on. The name before the `#` is the `spelling`, which users know.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import TypeAlias

from passlens.engine.ir import sizes, types
from passlens.engine.ir.types import UNSIZED, Container, TensorType, TupleType, Type

#: The name and the type of each input.
Signature: TypeAlias = Sequence[tuple[str, Type]]
Shapes: TypeAlias = Mapping[str, Sequence[int]]

_UNKNOWN = (
    "none|null|nil|nan|na|unknown|unk|undefined|undef|unspecified|unset|unnamed|unbounded|dynamic|dyn|variable|var|"
    "varying|any|auto|free|flexible|symbolic|sym|placeholder|wildcard|tbd|dimension|dims|dim"
)
_PLACEHOLDER = re.compile(rf"\d*|(?:{_UNKNOWN})(?:dimension|dims|dim|size|axis|axes|shape|length|len|value)?")


def is_placeholder(name: str) -> bool:
    """Whether a name only says "unknown", like `None`, `*`, `-1` and `Dynamic_Dim`. `unk__7` names one size."""
    return _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", name.lower())) is not None


def spelling(name: str) -> str:
    """The name that the file gave to a size."""
    stem, mark, number = name.rpartition("#")
    return stem if mark and number.isdecimal() else name


def names_in(type_: Type) -> list[str]:
    """The name of each axis that has one."""
    return [name for tensor in types.tensors_in(type_) for name in map(name_of, tensor.shape or ()) if name]


def name_of(dim: sizes.Dim) -> str:
    atom = dim.atom if isinstance(dim, sizes.Expr) else None
    return atom.name if atom and atom.kind == "named" else ""


def shared(inputs: Signature) -> dict[str, list[str]]:
    """For each name that several axes have, the inputs in which it stands."""
    holders: dict[str, list[str]] = defaultdict(list)
    for holder, type_ in inputs:
        for name in names_in(type_):
            holders[name].append(holder)
    return {name: list(dict.fromkeys(each)) for name, each in holders.items() if len(each) > 1}


def meaningless(inputs: Signature) -> set[str]:
    """The size names that prove no equality: placeholders, and names that are repeated within one input."""
    counted = (pair for _, type_ in inputs for pair in Counter(names_in(type_)).items())
    return {name for name, times in counted if times > 1 or is_placeholder(name)}


def contradicted(inputs: Signature, shapes: Shapes) -> set[str]:
    """The names to which these shapes of inputs give more than one size."""
    given: dict[str, set[int]] = defaultdict(set)
    for holder, type_ in inputs:
        tensor = type_.element if isinstance(type_, Container) and type_.kind == "optional" else type_
        if holder in shapes and isinstance(tensor, TensorType) and tensor.rank == len(shapes[holder]):
            for dim, size in zip(tensor.shape or (), shapes[holder], strict=True):
                given[name_of(dim)].add(size)
    return {name for name, found in given.items() if name and len(found) > 1}


def told_apart(inputs: Signature, names: Collection[str]) -> list[Type]:
    """The types of the inputs, in which each axis that shares one of `names` has a name of its own."""
    taken = {name for _, type_ in inputs for name in names_in(type_)}
    serials = {name: count(1) for name in shared(inputs) if name in names}

    def renamed(dim: sizes.Expr) -> sizes.Dim:
        if (name := name_of(dim)) not in serials:
            return dim
        return sizes.named(next(new for number in serials[name] if (new := f"{name}#{number}") not in taken))

    return [types.map_sizes(type_, renamed) if serials else type_ for _, type_ in inputs]


def open_in_sequences(type_: Type, names: Collection[str]) -> Type:
    """`type_`, in which the tensors of a sequence need not agree in the sizes that are spelled as one of `names`."""
    match type_:
        case Container("sequence", element):
            element = types.map_sizes(element, lambda dim: UNSIZED if spelling(name_of(dim)) in names else dim)
            return Container("sequence", element)
        case Container(kind, element):
            return Container(kind, open_in_sequences(element, names))
        case TupleType(fields):
            return TupleType(tuple(open_in_sequences(field, names) for field in fields))
    return type_


def spelled_as(wanted: str, names: Iterable[str]) -> list[str]:
    """The sizes that a user means by a name."""
    return [name for name in names if wanted in (name, spelling(name))]
