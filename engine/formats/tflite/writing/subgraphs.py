"""Carrying out a plan: numbering the tensors and the operators of one subgraph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from passlens.engine.errors import ExportError
from passlens.engine.formats.tflite.calls import Argument, Blockwise, BuiltinCall, Constant, HashTable, State
from passlens.engine.formats.tflite.forms.movement import shape_call
from passlens.engine.formats.tflite.marks import GRID, RANGE, SUBGRAPH, of_value
from passlens.engine.formats.tflite.tensors import element_code
from passlens.engine.formats.tflite.writing.planning import BuiltinPlanner, PlannedNode, SubgraphPlan, captured_by
from passlens.engine.formats.tflite.writing.records import (
    WrittenModel,
    WrittenOperator,
    WrittenSubgraph,
    WrittenTensor,
)
from passlens.engine.ir import (
    ANY,
    If,
    Item,
    Module,
    Quantisation,
    Ref,
    Tensor,
    TensorType,
    Tuple,
    TupleType,
    Type,
    dtypes,
    sizes,
    types,
)
from passlens.engine.ir.annotations import OUTPUT_NAMES
from passlens.engine.ops import SparseLevels

#: The index of a tensor, or those of the fields of a tuple.
Value: TypeAlias = "int | tuple[Value, ...]"

_COUNTER = TensorType(dtypes.INT64, ())


class SubgraphWriter:
    """Writes one subgraph, which it adds to the model."""

    def __init__(self, model: WrittenModel, module: Module, name: str, first_sizes: Mapping[str, int]) -> None:
        self._model, self._module, self._first_sizes = model, module, first_sizes
        self.index, self.graph = len(model.subgraphs), WrittenSubgraph(name)
        model.subgraphs.append(self.graph)
        self.values: dict[int, Value] = {}
        self._constants: dict[object, int] = {}

    def tensor(self, type_: Type, name: str = "", **fields: Any) -> int:
        if isinstance(type_, TensorType):
            shape = signature = None
            if type_.shape is not None:
                shape = tuple(map(self._first_size, type_.shape))
                signature = tuple(size if isinstance(size, int) else -1 for size in type_.shape)
                signature = signature if -1 in signature else None
            made = WrittenTensor(name, type_.dtype, shape, signature, type_.quant, **fields)
        elif type_ is ANY:
            made = WrittenTensor(name, None, ())
        else:
            raise ExportError(f"the value {name} is {type_}, and TFLite and Circle have only tensors")
        self.graph.tensors.append(made)
        return len(self.graph.tensors) - 1

    def _first_size(self, size: Any) -> int:
        if isinstance(size, int):
            return size
        first = sizes.substitute(size, self._first_sizes)
        return first if isinstance(first, int) and first >= 0 else 1

    def tensors_for(self, ref: Ref, type_: Type | None = None) -> Value:
        """New tensors for the value of a node."""
        type_ = type_ or ref.type
        if isinstance(type_, TupleType):
            names = [*(OUTPUT_NAMES.of(ref.node) or ()), *[""] * len(type_.fields)]
            return tuple(self._fields(field, name) for field, name in zip(type_.fields, names, strict=False))
        return self._with_grid(self.tensor(type_, ref.node.value_name), ref)

    def _fields(self, type_: Type, name: str = "") -> Value:
        return tuple(map(self._fields, type_.fields)) if isinstance(type_, TupleType) else self.tensor(type_, name)

    def _with_grid(self, index: int, ref: Ref) -> int:
        tensor = self.graph.tensors[index]
        if tensor.dtype is not None and not tensor.quant:
            tensor.range = of_value(RANGE, ref.node)
            if grid := of_value(GRID, ref.node):
                tensor.quant = Quantisation(tensor.dtype, (grid[0],), (grid[1],))
        return index

    def value(self, id: int) -> Value:
        if id not in self.values:
            ref = self._module[id]
            self.values[id] = self.constant(ref.tensor, ref.node.value_name)
        return self.values[id]

    def constant(self, tensor: Tensor, name: str = "", is_sparse: bool = False) -> int:
        key = tensor, name, is_sparse
        if key not in self._constants:
            self._constants[key] = self.tensor(tensor.type, name, data=tensor, is_sparse=is_sparse)
        return self._constants[key]

    def operand(self, argument: Argument, reader: str = "") -> int:
        match argument:
            case None:
                return -1
            case Ref() if argument.is_const:
                index = self.operand(Constant(argument.tensor, argument.node.value_name), reader)
                return self._with_grid(index, argument)
            case Ref():
                if not isinstance(value := self.value(argument.id), int):
                    raise ExportError(f"{reader} takes {argument}, which is a tuple")
                return value
            case Constant(tensor, name):
                return self.constant(tensor, name, _stays_sparse(tensor, reader))
            case State(type_, name):
                return self.tensor(type_, name, is_variable=True)
            case Blockwise(weights, size, scales, zero_points):
                index = self.operand(weights)
                self.graph.tensors[index].blocks = size, self.operand(scales), self.operand(zero_points)
                return index
            case HashTable(keys, values):
                number = self._model.hash_tables.setdefault(argument, len(self._model.hash_tables))
                kinds = {"key_dtype": element_code(keys.dtype), "value_dtype": element_code(values.dtype)}
                return self.emit(BuiltinCall("HASHTABLE", (), {"table_id": number, **kinds}, (ANY,)))[0]
            case _:
                return self.emit(argument)[0]

    def emit(
        self, call: BuiltinCall, outputs: Iterable[int] | None = None, inputs: Iterable[int] = (), node: int = 0
    ) -> list[int]:
        """Write an operator, and give its results. `inputs` go before the call's own operands."""
        operands = [*inputs, *(self.operand(each, call.name) for each in call.operands)]
        results = list(map(self.tensor, call.results) if outputs is None else outputs)
        intermediates = tuple(self.tensor(*each) for each in call.intermediates)
        if call.subgraphs:
            indices = {option: self._from_text(text, call.name) for option, text in call.subgraphs.items()}
            call = call._replace(options={**call.options, **indices})
        self.graph.operators.append(WrittenOperator(call, operands, results, node, intermediates))
        return results

    def copy(self, index: int, ref: Ref) -> int:
        """Another tensor with the value of this one, which is that of `ref` or one of its fields."""
        source = self.graph.tensors[index]
        shape = source.signature or source.shape
        if shape is not None and shape.count(-1) <= (0 not in shape):
            target = self.constant(Tensor(np.array(shape, np.int32)))
        else:
            (target,) = self.emit(shape_call(None if shape is None else len(shape)), inputs=[index])
        self.graph.tensors.append(WrittenTensor("", source.dtype, source.shape, source.signature, source.quant))
        return self.emit(BuiltinCall("RESHAPE", ()), [len(self.graph.tensors) - 1], [index, target], ref.id)[0]

    def run(self, plan: SubgraphPlan) -> list[Value]:
        """Write the steps of a plan, and give its results."""
        for id in plan.order():
            if id not in self.values:
                self._step(self._module[id], plan.steps[id])
        return list(map(self.value, plan.results))

    def _step(self, ref: Ref, step: PlannedNode) -> None:
        op, values = ref.op, self.values
        if step.call and step.results:
            made = [self._original_result(*pair) for pair in zip(step.results, step.call.results, strict=True)]
            call = self._composite(step.call, *step.inner) if step.inner else step.call
            values.update(zip(step.results, self.emit(call, made, node=ref.id), strict=True))
        elif step.call:
            inputs = [self.operand(each, step.call.name) for each in step.call.operands]
            values[ref.id] = self.tensors_for(ref)
            self.emit(step.call._replace(operands=()), flat(values[ref.id]), inputs, ref.id)
        elif step.inner:
            values[ref.id] = self._if(ref, step.inner) if isinstance(op, If) else self._while(ref, step.inner)
        elif isinstance(op, Tuple):
            values[ref.id] = tuple(map(self.value, step.inputs))
        elif isinstance(op, Item):
            values[ref.id] = self._item(ref, op.index)
        else:  # a let, or its variable
            values[ref.id] = self.value(step.inputs[-1])

    def _original_result(self, id: int, declared: Type) -> int:
        """A result of a builtin that was read from a file. It has the file's element type and grid."""
        if not id or not isinstance(declared, TensorType):
            return self.tensor(declared, self._module.nodes[id].value_name if id else "")
        ref = self._module[id]
        shape = next((each.shape for each in types.tensors_in(ref.type)), None)  # a complex value is a pair
        index = self.tensor(declared.with_shape(shape), ref.node.value_name)
        tensor = self.graph.tensors[index]
        if shape is None:
            tensor.shape = declared.static_shape
        return self._with_grid(index, ref)

    def _item(self, ref: Ref, position: int) -> Value:
        source = self.value(ref.node.inputs[0])
        if isinstance(source, int):  # a part of a complex tensor
            return self.emit(
                BuiltinCall(("REAL", "IMAG")[position], ()), flat(self.tensors_for(ref)), [source], ref.id
            )[0]
        if isinstance(index := source[position], int) and not self.graph.tensors[index].name:
            self.graph.tensors[self._with_grid(index, ref)].name = ref.node.value_name
        return index

    def _inner(self, name: str) -> SubgraphWriter:
        return SubgraphWriter(self._model, self._module, f"{self.graph.name or 'main'}/{name}", self._first_sizes)

    def take(self, ids: Sequence[int], like: Sequence[int] = ()) -> list[Value]:
        """Give the subgraph further inputs, which are the values of these nodes. The first of a repeated one counts."""
        made = []
        for id, model in zip(ids, like or ids, strict=True):
            made.append(self.tensors_for(self._module[model]))
            self.values.setdefault(id, made[-1])
        self.graph.inputs += flat(tuple(made))
        return made

    def _all(self, ids: Iterable[int]) -> list[int]:
        return flat(tuple(map(self.value, ids)))

    def _from_text(self, text: str, owner: str) -> int:
        """Write the subgraph of an opaque operator."""
        from passlens.engine.formats.text import parse

        module = parse(text)
        plan = (planner := BuiltinPlanner(module, self._model.is_circle)).plan(module.main)
        for refusal in planner.refused.values():
            raise ExportError(f"a subgraph of {owner} cannot be written: {refusal}")
        inner = SubgraphWriter(self._model, module, SUBGRAPH.of(module.main.node) or "", {})
        inner.take(module.main.node.inputs[:-1])
        inner.graph.outputs = flat(tuple(inner.run(plan)))
        return inner.index

    def _composite(self, call: BuiltinCall, decomposition: SubgraphPlan) -> BuiltinCall:
        inner = self._inner("decomposition")
        for operand in filter(None, call.operands):
            if isinstance(operand, Ref):
                inner.take([operand.id])
            else:
                inner.graph.inputs.append(inner.tensor(operand.type or ANY))
        inner.graph.outputs = flat(tuple(inner.run(decomposition)))
        return call._replace(options={**call.options, "decomposition_subgraph_index": inner.index})

    def _if(self, ref: Ref, branches: Sequence[SubgraphPlan]) -> Value:
        captured, options = captured_by(branches), {}
        for side, plan in zip(("then", "else"), branches, strict=True):
            inner = self._inner(side)
            inner.take(captured)
            inner.graph.outputs = flat(tuple(inner.run(plan)))
            options[f"{side}_subgraph_index"] = inner.index
        results = self.tensors_for(ref)
        self.emit(BuiltinCall("IF", (), options), flat(results), self._all([ref.node.inputs[0], *captured]), ref.id)
        return results

    def _while(self, ref: Ref, plans: Sequence[SubgraphPlan]) -> Value:
        """WHILE carries the states, then what its subgraphs capture, and then any condition and counter."""
        counter, goes_on, *states, _ = ref.operands[-1].operands
        captured, params = captured_by(plans), [each.id for each in states]
        test, body, inputs = self._inner("condition"), self._inner("body"), self._all(ref.node.inputs[2:-1])
        inputs += self._all(captured)
        body.take(params)
        passed_on = flat(tuple(body.take(captured)))
        if len(plans) == 2:
            test.take([*plans[0].given, *captured], [*params, *captured])
            test.graph.outputs = flat(tuple(test.run(plans[0])))
            body.graph.outputs = flat(tuple(body.run(plans[1])[: len(states)])) + passed_on
        else:
            header = [goes_on.id, counter.id] if counter.user_count > 1 else [goes_on.id]
            starts = ref.input(1)
            inputs += [self.operand(starts or Constant(Tensor(np.array(True)))), *[self._count(0)] * len(header[1:])]
            test.take([*params, *captured])
            test.graph.outputs = flat(tuple(test.take(header)))[:1]
            counted = flat(tuple(body.take(header)))[1:]
            again, *results = flat(tuple(body.run(plans[0])))
            body.graph.outputs = [*results, *passed_on, again]
            for index in counted:
                body.graph.outputs += body.emit(BuiltinCall("ADD", (), {}, (_COUNTER,)), None, [index, body._count(1)])
        value = self.tensors_for(ref)
        others = [body.graph.tensors[index] for index in body.graph.inputs[len(flat(value)) :]]
        first = len(self.graph.tensors)
        self.graph.tensors += [WrittenTensor("", each.dtype, each.shape, each.signature, each.quant) for each in others]
        options = {"cond_subgraph_index": test.index, "body_subgraph_index": body.index}
        self.emit(BuiltinCall("WHILE", (), options), [*flat(value), *range(first, first + len(others))], inputs, ref.id)
        return value

    def _count(self, number: int) -> int:
        return self.constant(Tensor(np.array(number, np.int64)))


def flat(value: Value) -> list[int]:
    return [value] if isinstance(value, int) else [index for field in value for index in flat(field)]


def _stays_sparse(tensor: Tensor, reader: str) -> bool:
    """Whether a constant is written sparse. Only these kernels read that form."""
    return reader in ("DENSIFY", "FULLY_CONNECTED") and isinstance(tensor.storage and tensor.storage.op, SparseLevels)
