"""Running many feeds at once, by giving every value that depends on them one more leading axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from passlens.engine.analysis.effects import Effects
from passlens.engine.errors import PassError
from passlens.engine.formats.first_order import first_order
from passlens.engine.hooks import VECTORIZED_OP
from passlens.engine.ir import (
    MAIN,
    Item,
    Module,
    Ref,
    TensorType,
    Transaction,
    Tuple,
    Type,
    Var,
    fields_of,
    sizes,
    types,
)
from passlens.engine.ir.regions import clone
from passlens.engine.ops import Concat, Reshape, Transpose
from passlens.engine.passes.functional.expressions import module_of
from passlens.engine.passes.functional.wrappers import wrapper

Operands = Sequence[Ref | None]


def vectorize(function: Module | Ref, size_name: str = "feeds") -> Module:
    """A module whose inputs and outputs are those of B runs, stacked along a new first axis of size `size_name`.

    An input with a default is shared by all runs. An operator without an FTVMVectorizedOp hook runs in a Scan, and so
    does the whole of a function that has control flow or effects.
    """
    source = first_order(function if isinstance(function, Module) else module_of(function))
    stacked = [ref for ref in source.inputs if not ref.has_default]
    if not stacked or not all(isinstance(ref.type, TensorType) and ref.type.shape is not None for ref in stacked):
        raise PassError("vectorize needs a function of one or more tensors whose ranks are known")
    if size_name in {symbol.name for symbol in types.symbols_in(source.main.type)}:
        raise PassError(f"the function has a size called {size_name} already; give another size_name")
    outputs = tuple(output._replace(declared=types.ANY) for output in source.info.outputs)
    b = Transaction(Module(source.info._replace(outputs=outputs)), "vectorize")
    b.next_id = source.next_id
    for name in source.functions.keys() - {MAIN}:
        b.define(name, clone(b, source.function(name), {}))
    with b.nested() as scope:
        values = {}
        for ref in source.inputs:
            type_ = ref.tensor_type.with_shape((sizes.named(size_name), *ref.shape)) if ref in stacked else ref.type
            values[ref.id] = b.var(type_, ref.node.value_name, ref.as_a(Var).default)
        params = list(values.values())
        b.define(MAIN, b.fn(scope, params, _Stacking(b, values, stacked).result(source)))
    b.commit()
    return b.module


class _Stacking:
    """Gives each value that depends on the inputs one more leading axis."""

    def __init__(self, b: Transaction, values: dict[int, Ref], stacked: list[Ref]) -> None:
        self.b, self.values, self.inputs = b, values, stacked
        #: The old nodes whose values have the new axis.
        self.stacked = set(stacked)

    def result(self, source: Module) -> Ref:
        b, result = self.b, source.result
        steps = [source[id] for id in source.post_order([result.id]) if id not in self.values]
        if Effects(source).acting or not all(
            map(_is_plain, (ref for ref in steps if ref != result or not isinstance(ref.op, Tuple)))
        ):
            return self._scanned(self.inputs, lambda given: clone(b, result, self.values | given), result.type)
        for ref in steps:
            if not isinstance(ref.op, Tuple):
                self.values[ref.id] = self._step(ref)
        fields = [self._stacked(ref) for ref in (result.operands if isinstance(result.op, Tuple) else [result])]
        return b.tuple_(fields) if isinstance(result.op, Tuple) else fields[0]

    def _step(self, ref: Ref) -> Ref:
        b = self.b
        if ref.is_const:
            return b.stage(ref.node)
        operands = [source and self.values[source.id] for source in ref.inputs]
        varying = [source in self.stacked for source in ref.inputs]
        if any(varying):
            self.stacked.add(ref)
        if not any(varying) or isinstance(ref.op, Item):
            return b.like(ref, *operands)
        hook = VECTORIZED_OP.get(ref.op) or (_broadcast if ref.op.pointwise else None)
        if hook and not ref.op.quant and (made := hook(b, ref, operands, varying)) is not None:
            return made

        def one(given: dict[int, Ref]) -> Ref:
            return b.like(ref, *(source and given.get(source.id, self.values[source.id]) for source in ref.inputs))

        return self._scanned([each for each in dict.fromkeys(ref.operands) if each in self.stacked], one, ref.type)

    def _stacked(self, ref: Ref) -> Ref:
        """A result that is the same in every run is repeated."""
        value = self.values[ref.id]
        return (
            value if ref in self.stacked else self._scanned(self.inputs[:1], lambda _: self.b.Identity(value), ref.type)
        )

    def _scanned(self, varying: list[Ref], one: Callable[[dict[int, Ref]], Ref], result: Type) -> Ref:
        ids, count = [ref.id for ref in varying], len(fields_of(result))
        body = wrapper(self.b, [ref.type for ref in varying], lambda *given: one(dict(zip(ids, given, strict=True))))
        return self.b.Scan(*(self.values[id] for id in ids), body, num_scan_inputs=len(ids), outputs=count)


def _is_plain(ref: Ref) -> bool:
    fields = fields_of(ref.type)
    ranked = all(isinstance(field, TensorType) and field.shape is not None for field in fields)
    return ranked and (ref.op.computes or ref.is_const or isinstance(ref.op, Item))


def _shifted(axis: int) -> int:
    return axis + (axis >= 0)


def _broadcast(b: Transaction, node: Ref, operands: Operands, varying: Sequence[bool]) -> Ref | None:
    """Operands align at their last axes, so one of a lower rank needs axes of size 1 after the new one."""
    if any(varying[position] for position in node.op.static_operands if position < len(varying)):
        return None
    aligned = []
    for operand, varies in zip(operands, varying, strict=True):
        missing = node.rank + 1 - operand.rank if operand and varies else 0
        aligned.append(b.Unsqueeze(operand, list(range(1, missing + 1))) if missing else operand)
    return b.like(node, *aligned)


@VECTORIZED_OP.register("MatMul")
def _product(b: Transaction, node: Ref, operands: Operands, varying: Sequence[bool]) -> Ref | None:
    return _broadcast(b, node, operands, varying) if all(operand.rank >= 2 for operand in node.operands) else None


@VECTORIZED_OP.register("Transpose")
def _permutation(b: Transaction, node: Ref, operands: Operands, varying: Sequence[bool]) -> Ref:
    return b.like(
        node, *operands, perm=(0, *(axis + 1 for axis in node.as_a(Transpose).perm or reversed(range(node.rank))))
    )


@VECTORIZED_OP.register("Softmax", "LogSoftmax", "ArgMax", "ArgMin", "Split", "Gather", "TopK", "Concat")
def _along_an_axis(b: Transaction, node: Ref, operands: Operands, varying: Sequence[bool]) -> Ref | None:
    fits = all(varying) if isinstance(node.op, Concat) else not any(varying[1:])
    return b.like(node, *operands, axis=_shifted(node.op.attrs.get("axis", node.op.defaults["axis"]))) if fits else None


@VECTORIZED_OP.register("Squeeze", "Unsqueeze", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def _along_axes(b: Transaction, node: Ref, operands: Operands, varying: Sequence[bool]) -> Ref | None:
    axes = given.tensor_type.ints if (given := node.input(1)) else None
    return b.like(node, operands[0], list(map(_shifted, axes))) if axes else None


@VECTORIZED_OP.register("Reshape")
def _reshape(b: Transaction, node: Ref, operands: Operands, varying: Sequence[bool]) -> Ref | None:
    shape = node.operands[1].tensor_type.ints
    return b.like(node, operands[0], [0, *shape]) if shape is not None and not node.as_a(Reshape).allowzero else None
