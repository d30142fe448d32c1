"""What a user may ask of any reader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from passlens.engine.errors import ModelError
from passlens.engine.ir import MAIN, Dim, Module, TensorType, Transaction, TupleType, Type, regions, sizes, types

Dims: TypeAlias = Mapping[str, int]
Shapes: TypeAlias = Mapping[str, Sequence[int]]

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

    def fix_sizes(self, inputs: Sequence[tuple[str, Type]]) -> list[Type]:
        """The types of the named inputs with the sizes that were asked for. A shape also fixes the names in it."""
        declared = dict(inputs)
        names = {s.name for s in types.symbols_in(TupleType(tuple(declared.values()))) if s.kind == "named"}
        bound: dict[str, Dim] = {}
        for name, size in self.dims.items():
            if name not in names:
                raise ModelError(f"no input has a size called {name!r}; {_choices('named sizes', sorted(names))}")
            bound[name] = _checked(size, name)
        for name, shape in self.shapes.items():
            if name not in declared:
                raise ModelError(f"there is no input called {name!r}; {_choices('inputs', declared)}")
            _bind_shape(name, declared[name], [_checked(size, name) for size in shape], bound)
        fixed = [t.with_shape(map(int, self.shapes[name])) if name in self.shapes else t for name, t in inputs]  # type: ignore[union-attr]
        return [types.map_sizes(type_, lambda dim: sizes.substitute(dim, bound)) for type_ in fixed]

    def fix_sizes_in(self, module: Module) -> Module:
        """A module that was read without the sizes, as a copy that has them."""
        if not self.dims and not self.shapes:
            return module
        module = module.copy()
        main, b = module.main, Transaction(module, "fix_sizes")
        fixed = self.fix_sizes([(old.node.value_name, old.type) for old in module.inputs])
        # In continuation-passing style a last parameter takes the results, whose sizes follow the inputs'.
        bound = types.bind_sizes(TupleType(tuple(old.type for old in module.inputs)), TupleType(tuple(fixed)))
        others = main.operands[len(fixed) : -1]
        fixed += [types.map_sizes(old.type, lambda dim: sizes.substitute(dim, bound)) for old in others]
        b.define(MAIN, regions.copy_function(b, main, fixed))
        b.commit()
        return module


def _bind_shape(name: str, type_: Type, shape: list[int], bound: dict[str, Dim]) -> None:
    if not isinstance(type_, TensorType):
        raise ModelError(f"the input {name} is {type_}, which has no shape")
    if type_.shape is None:
        return
    if len(shape) != len(type_.shape):
        raise ModelError(f"the input {name} is {type_}, of rank {type_.rank}, but {shape} has {len(shape)} sizes")
    for dim, size in zip(type_.shape, shape, strict=True):
        if isinstance(dim, sizes.Expr) and dim.atom and dim.atom.kind == "named":
            if (earlier := bound.setdefault(dim.atom.name, size)) != size:
                raise ModelError(f"the size {dim.atom.name} cannot be both {earlier} and, in {name}, {size}")
        elif sizes.differ(dim, size):
            raise ModelError(f"the input {name} is {type_}, so it cannot be {shape}: the model fixes the size {dim}")


def _checked(size: int, name: str) -> int:
    if not hasattr(size, "__index__") or not 0 <= size <= sizes.MAX_SIZE:
        raise ModelError(f"{size!r}, given for {name}, is not a whole number from 0 to {sizes.MAX_SIZE}")
    return int(size)


def _choices(what: str, names: Iterable[str]) -> str:
    listed = list(names)
    shown = ", ".join(listed[:_LISTED_NAMES]) + ", ..." * (len(listed) > _LISTED_NAMES)
    return f"the {what} are {shown}" if listed else f"the model has no {what}"
