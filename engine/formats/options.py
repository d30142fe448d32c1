"""The options that every reader takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from passlens.engine.analysis.retyping import with_sizes_apart
from passlens.engine.errors import ModelError, first_few
from passlens.engine.ir import (
    MAIN,
    Dim,
    Module,
    TensorType,
    Transaction,
    TupleType,
    Type,
    regions,
    size_names,
    sizes,
    types,
)
from passlens.engine.ir.size_names import Signature

Dims: TypeAlias = Mapping[str, int]
Shapes: TypeAlias = size_names.Shapes

_LISTED_NAMES = 10


class MissingWeights(ModelError):
    """The file with a model's external weights is not where the model says."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"its weights are in {path}, which is missing; keep that file beside the model")
        self.path = path


class LoadOptions(NamedTuple):
    """The arguments of `load`."""

    path: Path | None = None
    dims: Dims = MappingProxyType({})
    shapes: Shapes = MappingProxyType({})
    weights_folder: Path | None = None
    without_weights: bool = False
    keep_faults: bool = False
    #: The names that are known to stand for sizes that differ.
    unequal: Set[str] = frozenset()

    def fix_sizes(self, inputs: Signature, meaningless: Set[str] = frozenset()) -> list[Type]:
        """The types of the named inputs with the sizes that were asked for.

        A shape also fixes the names in it for the other inputs, unless they are `meaningless` or contradicted.
        """
        apart = meaningless | self._overruled(inputs)
        typed = list(zip((name for name, _ in inputs), size_names.told_apart(inputs, apart), strict=True))
        declared, bound = dict(typed), dict[str, Dim]()
        for name, shape in self.shapes.items():
            if name not in declared:
                raise ModelError(f"there is no input called {name!r}; {_choices('inputs', declared)}")
            bound |= _names_bound(name, declared[name], [_checked(size, name) for size in shape])
        bound |= self._dims_bound(typed, bound)
        fixed = [t.with_shape(map(int, self.shapes[name])) if name in self.shapes else t for name, t in typed]  # type: ignore[union-attr]
        fixed = [types.map_sizes(type_, lambda dim: sizes.substitute(dim, bound)) for type_ in fixed]
        return [size_names.open_in_sequences(type_, apart) for type_ in fixed]

    def _overruled(self, inputs: Signature) -> set[str]:
        return size_names.contradicted(inputs, self.shapes).union(self.unequal)

    def _dims_bound(self, inputs: Signature, by_shapes: Mapping[str, Dim]) -> dict[str, Dim]:
        """The sizes that `dims` fixes. It holds for the inputs that are given no shape."""
        names, left_open = _names(inputs), _names([each for each in inputs if each[0] not in self.shapes])
        bound: dict[str, Dim] = {}
        for name, size in sorted(self.dims.items()):  # so n#2 comes after n, and overrules it
            if not (meant := size_names.spelled_as(name, names)):
                spelled = sorted(set(map(size_names.spelling, names)))
                raise ModelError(f"no input has a size called {name!r}; {_choices('named sizes', spelled)}")
            bound |= dict.fromkeys(meant, _checked(size, name))
            if left_open.isdisjoint(meant) and all(by_shapes.get(each, size) != size for each in meant):
                raise ModelError(f"the size {name} cannot be both {size} and, by a shape, {by_shapes[min(meant)]}")
        return bound

    def fix_sizes_in(self, module: Module) -> Module:
        """A module that was read without the sizes, as a copy that has them."""
        if overruled := self._overruled(module.signature):
            module = with_sizes_apart(module, overruled)
        if not self.dims and not self.shapes:
            return module
        module = module.copy()
        main, b = module.main, Transaction(module, "fix_sizes")
        fixed = self.fix_sizes(module.signature)
        # In continuation-passing style a last parameter takes the results, whose sizes follow the inputs'.
        bound = types.bind_sizes(TupleType(tuple(old.type for old in module.inputs)), TupleType(tuple(fixed)))
        others = main.operands[len(fixed) : -1]
        fixed += [types.map_sizes(old.type, lambda dim: sizes.substitute(dim, bound)) for old in others]
        b.define(MAIN, regions.copy_function(b, main, fixed))
        b.commit()
        return module


def _names(inputs: Signature) -> set[str]:
    return {symbol.name for _, type_ in inputs for symbol in types.symbols_in(type_) if symbol.kind == "named"}


def _names_bound(name: str, type_: Type, shape: list[int]) -> dict[str, int]:
    """The sizes that a shape gives to the names in the type of an input. Raises if it does not fit."""
    if not isinstance(type_, TensorType):
        raise ModelError(f"the input {name} is {type_}, which has no shape")
    if type_.shape is None:
        return {}
    if len(shape) != len(type_.shape):
        raise ModelError(f"the input {name} is {type_}, of rank {type_.rank}, but {shape} has {len(shape)} sizes")
    pairs = list(zip(type_.shape, shape, strict=True))
    for dim, size in pairs:
        if sizes.differ(dim, size):
            raise ModelError(f"the input {name} is {type_}, so it cannot be {shape}: the model fixes the size {dim}")
    return {size_names.name_of(dim): size for dim, size in pairs if size_names.name_of(dim)}


def _checked(size: int, name: str) -> int:
    if not hasattr(size, "__index__") or not 0 <= size <= sizes.MAX_SIZE:
        raise ModelError(f"{size!r}, given for {name}, is not a whole number from 0 to {sizes.MAX_SIZE}")
    return int(size)


def _choices(what: str, names: Iterable[str]) -> str:
    listed = list(names)
    return f"the {what} are {first_few(listed, _LISTED_NAMES)}" if listed else f"the model has no {what}"
