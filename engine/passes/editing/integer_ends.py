"""The edit that gives a quantised model inputs and outputs of integers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from passlens.engine.errors import PassError
from passlens.engine.execute import output_names
from passlens.engine.formats.tflite.forms.maths import grid_of
from passlens.engine.ir import Array, Fn, Module, Quantisation, Ref, TensorType, Type, dtypes, fields_of
from passlens.engine.ops import DequantizeLinear, QuantizeLinear, Shape
from passlens.engine.ops.quantisation import dequantised, quantised
from passlens.engine.passes.editing.base import Arrays, Compute, Edit, EditCase
from passlens.engine.passes.editing.surgery import Surgery
from passlens.engine.rewrite import PassContext


class QuantizeEnds(Edit):
    """Makes the float inputs that a model quantises, and the outputs that it dequantises, the integers themselves."""

    aliases = ("QuantiseEnds",)
    example = """
    fn main(%x: f32[1, 4]) {
      %real = DequantizeLinear(QuantizeLinear(%x, f32(0.05), i8(3)), f32(0.05), i8(3))
      DequantizeLinear(QuantizeLinear(Tanh(%real), f32(0.0078125), i8(0)), f32(0.0078125), i8(0))
    }
    """

    def edit(self, b: Surgery) -> None:
        b.keeps_values = True
        given = {name: _grid_of_output(ref) for name, ref in b.outputs if _is_float(ref)}
        taken = {ref: _grid_of_input(ref) for ref in b.inputs if _is_float(ref) and not ref.has_default}
        if not any(given.values()) and not any(taken.values()):
            raise PassError("the model quantises no input and dequantises no output; put QuantizeInt8 before this edit")
        for old, grid in taken.items():
            if grid:
                new = b.var(TensorType(grid.dtype, old.tensor_type.shape, quant=grid), old.node.value_name)
                b.inputs = [new if ref == old else ref for ref in b.inputs]
                b.redirect(old, dequantised(b, new))
            _tell(f"the input {old.node.value_name}", grid, "it is not quantised at once")
        b.outputs = [(name, quantised(b, y, grid) if (grid := given.get(name)) else y) for name, y in b.outputs]
        for name, grid in given.items():
            _tell(f"the output {name}", grid, "it is computed in floats")

    def cases(self, before: Module, after: Module, feeds: Sequence[Arrays], compute: Compute) -> Iterator[EditCase]:
        inputs, outputs = (
            {name: grid for (name, new), (_, old) in zip(*sides, strict=True) if (grid := _new_grid(old, new))}
            for sides in ((after.signature, before.signature), (_results(after), _results(before)))
        )
        for feed in feeds:
            stored = {name: _stored(feed[name], grid) for name, grid in inputs.items()}
            values = compute({**feed, **{name: _real(stored[name], grid) for name, grid in inputs.items()}})
            expected = {name: values[name] for name in output_names(after)}
            yield EditCase({**feed, **stored}, expected | {y: _stored(values[y], grid) for y, grid in outputs.items()})

    def carried(self, after: Module, values: Arrays) -> Arrays:
        grids = {name: grid for name, type_ in after.signature if (grid := getattr(type_, "quant", None))}
        real = (name for name in grids if dtypes.is_float(values[name].dtype))
        return {**values, **{name: _stored(values[name], grids[name]) for name in real}}


def _is_float(ref: Ref) -> bool:
    return isinstance(ref.type, TensorType) and ref.dtype == dtypes.FLOAT32


def _only_moves(ref: Ref) -> bool:
    return ref.op.rearranges and sum(map(_is_float, ref.operands)) == 1


def _one_grid(node: Ref) -> Quantisation | None:
    is_plain = all(each.is_const and each.tensor.size == 1 for each in node.operands[1:])
    return grid_of(node) if is_plain else None


def _grid_of_input(ref: Ref) -> Quantisation | None:
    """The one grid on which all readers put it, perhaps after they have moved its elements."""
    grids, waiting = set[Quantisation | None](), ref.users
    for reader in waiting:
        if _only_moves(reader):
            waiting += reader.users
        elif not isinstance(reader.op, Shape | Fn):
            grids.add(_one_grid(reader) if isinstance(reader.op, QuantizeLinear) else None)
    return grids.pop() if len(grids) == 1 else None


def _grid_of_output(ref: Ref) -> Quantisation | None:
    while _only_moves(ref):
        ref = ref.operands[0]
    return _one_grid(ref) if isinstance(ref.op, DequantizeLinear) else None


def _tell(end: str, grid: Quantisation | None, obstacle: str) -> None:
    if grid is None:
        PassContext.current().remark(f"{end} stays float32, since {obstacle}", is_warning=True)
    else:
        (scale,), (zero,) = grid.scale, grid.zero_point
        PassContext.current().remark(f"{end} is {grid.dtype}, with the scale {scale:.9g} and the zero point {zero}")


def _results(module: Module) -> list[tuple[str, Type]]:
    names = output_names(module)
    return list(zip(names, fields_of(module.result.type) if len(names) > 1 else [module.result.type], strict=True))


def _new_grid(old: Type, new: Type) -> Quantisation | None:
    return None if getattr(old, "quant", None) else getattr(new, "quant", None)


def _parameters(grid: Quantisation) -> tuple[Array, Array]:
    return np.array(grid.scale[0], np.float32), np.array(grid.zero_point[0], grid.dtype)


def _stored(real: Array, grid: Quantisation) -> Array:
    return QuantizeLinear().run(real, *_parameters(grid))


def _real(stored: Array, grid: Quantisation) -> Array:
    return DequantizeLinear().run(stored, *_parameters(grid))
