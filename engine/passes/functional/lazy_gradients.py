"""Zeros and ones that cost nothing until they are needed.

A gradient starts as a tensor of zeros or ones, and most of those are only ever added or multiplied. Here such a tensor
is a cell: a tag, and a function that would make it. Add and Mul look at the tags first and mostly pass a cell on. Any
other reader forces the cell, by calling its function, and a plain tensor is wrapped where an Add or a Mul reads it.
The tags are constants, so PartialEval and DeadCodeElimination leave no cell behind.
"""

from __future__ import annotations

from collections.abc import Callable

from passlens.engine.analysis.bindings import Bindings, open_functions, open_nodes
from passlens.engine.analysis.effects import Effects
from passlens.engine.errors import PassError
from passlens.engine.ir import Call, Module, Ref, TensorType, Transaction, TupleType, Type
from passlens.engine.ops import Add, ConstantOfShape, Mul
from passlens.engine.passes.functional.wrappers import wrapper
from passlens.engine.rewrite import LOSSY, Pass

RAW, ZERO, ONE = range(3)


class LazyGradientInit(Pass):
    """Makes tensors of zeros and ones lazy, so that adding and multiplying by them is free. 0 × NaN becomes 0."""

    opt_level = 2
    fidelity = LOSSY
    example_pipeline = "LazyGradientInit,PartialEval,DeadCodeElimination"
    example = """
    fn main(%x: f32[2, 3]) {
      %zeros = ConstantOfShape([2, 3])
      %ones = ConstantOfShape([2, 3], value=f32[1])
      Add(Mul(%ones, Tanh(%x)), %zeros)
    }
    """

    def transform(self, module: Module) -> None:
        for ref in [*module.inputs, module.result]:
            if not _is_data(ref.type):
                raise PassError(f"main must take and give only tensors and tuples, but {ref} is {ref.type}")
        cells = _LazyCells(module)
        for function in open_functions(module):
            for id in open_nodes(module, function):
                if id in module.nodes:
                    cells.make_lazy(module[id])


def _is_data(type_: Type) -> bool:
    return all(map(_is_data, type_.fields)) if isinstance(type_, TupleType) else isinstance(type_, TensorType)


def _is_like(operand: Type, result: TensorType) -> bool:
    return isinstance(operand, TensorType) and operand.shape is not None and operand.shape == result.shape


class _LazyCells:
    """Rewrites the nodes of a module so that they work on lazy cells."""

    def __init__(self, module: Module) -> None:
        self._module, self._bindings, self._ordered = module, Bindings(module), Effects(module).ordered
        #: The cell that each lazy node forces.
        self._cells: dict[int, int] = {}

    def make_lazy(self, ref: Ref) -> None:
        if ref.id in self._ordered or not isinstance(ref.type, TensorType):
            return
        if isinstance(ref.op, ConstantOfShape) and ref.op.fill in (0, 1):
            b = Transaction(self._module, "delay_filled_tensor", ref)
            cell = _cell(b, ONE if ref.op.fill else ZERO, lambda: _again(b, ref))
        elif ref.op in (Add(), Mul()) and all(_is_like(each.type, ref.type) for each in ref.operands):
            b = Transaction(self._module, "combine_cells", ref)
            cell = self._combined(b, ref)
        else:
            return
        b.replace(ref, _forced(b, cell, ref))
        if b.commit():
            self._cells[ref.id] = cell.id

    def _combined(self, b: Transaction, ref: Ref) -> Ref:
        left, right = (self._cell_of(b, operand) for operand in ref.operands)
        # Which cell has which tag, and what the result then is.
        shortcuts = [(left, ZERO, right), (right, ZERO, left)]
        if isinstance(ref.op, Mul):
            shortcuts = [(left, ZERO, left), (right, ZERO, right), (left, ONE, right), (right, ONE, left)]

        def first_that_holds(start: int) -> Ref:
            if start == len(shortcuts):
                computed = _again(b, ref, _forced(b, left, ref), _forced(b, right, ref))
                return _cell(b, RAW, lambda: computed)
            cell, tag, result = shortcuts[start]
            return b.if_(b.Equal(b.item(cell, 0), tag), lambda: result, lambda: first_that_holds(start + 1))

        return first_that_holds(0)

    def _cell_of(self, b: Transaction, operand: Ref) -> Ref:
        cell = self._cells.get(self._bindings.source(operand.id))
        return b[cell] if cell else _cell(b, RAW, lambda: operand)


def _cell(b: Transaction, tag: int, make: Callable[[], Ref]) -> Ref:
    return b.tuple_([b.const(tag), wrapper(b, [], make)])


def _again(b: Transaction, ref: Ref, *operands: Ref) -> Ref:
    return b.update(b.like(ref, *(operands or ref.operands)), type=ref.type)


def _forced(b: Transaction, cell: Ref, like: Ref) -> Ref:
    return b.add(Call(), b.item(cell, 1), type=like.tensor_type._replace(values=None))
