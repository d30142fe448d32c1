"""What the open sizes of a model's inputs stand for, as far as their names and places tell."""

from __future__ import annotations

from collections.abc import Mapping

from passlens.engine.ir import Module, Ref, TensorType, size_names, sizes, types
from passlens.engine.ops import Concat


def input_symbols(module: Module) -> dict[str, bool]:
    """The names of the sizes that the inputs leave open, each with whether it looks like a batch size."""
    tensors = [tensor for ref in module.inputs for tensor in types.tensors_in(ref.type)]
    has_batch = any(tensor.shape and tensor.rank != 1 and sizes.symbols(tensor.shape[0]) for tensor in tensors)
    found: dict[str, bool] = {}
    for tensor in tensors:
        batch_axis = 1 if has_batch and _is_recurrent_state(tensor) else 0 if tensor.rank != 1 else None
        for axis, dim in enumerate(tensor.shape or ()):
            for symbol in sorted(sizes.symbols(dim)):
                is_batch = axis == batch_axis or "batch" in symbol.name.lower()
                found[symbol.name] = found.get(symbol.name, False) or is_batch
    return found


def still_open(module: Module, dims: Mapping[str, int]) -> dict[str, int]:
    """Those of the sizes that the module's inputs leave open."""
    symbols = input_symbols(module)
    return {name: size for name, size in dims.items() if size_names.spelled_as(name, symbols)}


def size_titles(module: Module) -> dict[str, str]:
    """For each size that an input leaves without a name, what to call it: `x[0]`."""
    return {
        symbol.name: f"{name}[{axis}]"
        for name, type_ in module.signature
        for tensor in types.tensors_in(type_)
        for axis, dim in enumerate(tensor.shape or ())
        for symbol in sizes.unknowns(dim)
    }


def _is_recurrent_state(tensor: TensorType) -> bool:
    """Such a state has the shape (layers, batch, width)."""
    return [isinstance(dim, int) for dim in tensor.shape or ()] == [True, False, True]


def _lengths_that_grow(ref: Ref) -> frozenset[sizes.Atom]:
    """The symbols in the length of a cache of keys or values, whatever it is called: positions are appended to it."""
    shape = (ref.type.shape or ()) if isinstance(ref.type, TensorType) else ()
    if len(shape) == 4 and isinstance(shape[1], int) and isinstance(shape[3], int):
        for reader in ref.users:
            is_joined = isinstance(reader.op, Concat) and reader.op.axis in (2, -2) and reader.operands[0] == ref
            if is_joined or (reader.op.label.endswith("Attention") and ref.id in reader.node.inputs[3:]):
                return sizes.symbols(shape[2])
    return frozenset()


class CacheLengths:
    """The lengths of a decoder with a KV cache. Its mask spans the cached tokens and the new ones."""

    def __init__(self, module: Module) -> None:
        lengths = [name for name, is_batch in input_symbols(module).items() if not is_batch]
        holders: dict[str, list[str]] = {}
        for ref in module.inputs:
            for symbol in types.symbols_in(ref.type):
                holders.setdefault(symbol.name, []).append(ref.node.value_name.lower())
        self._of_masks = [name for name in lengths if all("mask" in holder for holder in holders[name])]
        others = [name for name in lengths if name not in self._of_masks]
        grown = {symbol.name for ref in module.inputs for symbol in _lengths_that_grow(ref)}
        is_past = {name: any("past" in word for word in (name.lower(), *holders[name])) for name in others}
        self.past = [name for name in others if is_past[name] or name in grown]
        #: Those to which each call appends, so that they are 0 in the first call. They come first in `past`.
        self.growing = [name for name in self.past if name in grown or "past" in name.lower()]
        self.past.sort(key=lambda name: name not in self.growing)
        self.new = [name for name in others if name not in self.past]

    def totals(self, bound: Mapping[str, int]) -> dict[str, int]:
        """The lengths of the masks at these other sizes. Where the new tokens have no open size, there is one."""
        if not self.past:
            return {}
        return dict.fromkeys(self._of_masks, bound[self.past[0]] + (bound[self.new[0]] if self.new else 1))
