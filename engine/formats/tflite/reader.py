"""Building a module from a file's subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.errors import IllTyped, ModelError
from passlens.engine.formats import limits
from passlens.engine.formats.options import LoadOptions
from passlens.engine.formats.tflite.operation import BUILTINS, CUSTOMS, Operation
from passlens.engine.formats.tflite.operator_options import custom_options
from passlens.engine.formats.tflite.tables import Damaged, File, Table, enumeration
from passlens.engine.formats.tflite.tensors import Declared
from passlens.engine.ir import (
    MAIN,
    UNSIZED,
    ModelInfo,
    Module,
    Output,
    Ref,
    Refusal,
    TensorType,
    Transaction,
    TupleType,
    Type,
    sizes,
)
from passlens.engine.ir.names import Namespace
from passlens.engine.ops import Unsupported

_CUSTOM_CODE, _LONG_CODE = 32, 127


class Reader:
    """Subgraph 0 is `main`, and other signatures are functions. The rest are staged where they run."""

    def __init__(self, file: File, options: LoadOptions) -> None:
        self.b, self._options = Transaction(Module(), "import"), options
        model = file.root()
        self.subgraphs, self.buffers = model.tables("subgraphs", "SubGraph"), model.tables("buffers", "Buffer")
        self.codes = model.tables("operator_codes", "OperatorCode")
        self._signatures = model.tables("signature_defs", "SignatureDef")
        #: By subgraph and tensor, so that a subgraph that is staged twice shares them.
        self.constants: dict[tuple[int, int], Ref] = {}

    def read(self) -> Module:
        b, main = self.b, Subgraph(self, 0, ())
        if not main.outputs:
            raise Damaged("its main subgraph has no outputs")
        b.define(MAIN, self._function(main, self._options))
        results = [main.declared(index) for index in main.outputs]
        names = _distinct([result.name for result in results], "output")
        b.info = ModelInfo(outputs=tuple(map(Output, names, (result.type for result in results))))
        others = {each.number("subgraph_index", "I"): each.text("signature_key") for each in self._signatures}
        others.pop(0, None)
        for index, name in zip(others, _distinct([MAIN, *others.values()], "signature")[1:], strict=True):
            b.define(name, self._function(Subgraph(self, index, ()), LoadOptions()))
        b.commit()
        return b.module

    def _function(self, graph: Subgraph, options: LoadOptions) -> Ref:
        b, inputs = self.b, [graph.declared(index) for index in graph.inputs]
        names = _distinct([each.name for each in inputs], "input")
        typed = [(name, _with_named_sizes(name, each.type)) for name, each in zip(names, inputs, strict=True)]
        with b.nested() as scope:
            params = list(map(b.var, options.fix_sizes(typed), names))
            body = graph.closed(graph.stage(params))
        return b.fn(scope, params, body)


class Subgraph:
    """One staging of a subgraph."""

    def __init__(self, reader: Reader, index: int, callers: tuple[int, ...]) -> None:
        if index in callers or len(callers) > limits.MAX_NESTING:
            raise ModelError(f"its subgraphs run themselves, or are nested more than {limits.MAX_NESTING} deep")
        self.b, self._reader, self._index, self._callers = reader.b, reader, index, callers
        self._table = table = reader.subgraphs[index]
        self._tensors = table.tables("tensors", "Tensor")
        self.inputs, self.outputs = table.numbers("inputs"), table.numbers("outputs")
        self._declared: dict[int, Declared] = {}
        self.values: dict[int, Ref] = {}
        #: The states that an operator has used, and so changed.
        self.used_states: set[int] = set()
        self._unread: list[Ref] = []

    def inner(self, index: int) -> Subgraph:
        return Subgraph(self._reader, index, (*self._callers, self._index))

    def declared(self, index: int) -> Declared:
        if index not in self._declared:
            self._declared[index] = Declared(self._tensors[index], self._reader.buffers)
        return self._declared[index]

    def value(self, index: int) -> Ref:
        if index not in self.values:
            declared, constants, key = self.declared(index), self._reader.constants, (self._index, index)
            if reason := declared.obstacle:
                op = Unsupported(op_type="Tensor", domain="tflite", reason=reason)
                self.values[index] = self.b.add(op, type=declared.type, value_name=declared.name)
            else:
                if key not in constants:
                    constants[key] = self.b.const(declared.constant(), value_name=declared.name)
                self.values[index] = constants[key]
        return self.values[index]

    def stage(self, arguments: Sequence[Ref]) -> list[Ref]:
        """The results, staged in the present scope."""
        if len(arguments) != len(self.inputs):
            raise Damaged(f"subgraph {self._index} takes {len(self.inputs)} values and is given {len(arguments)}")
        self.values.update(zip(self.inputs, arguments, strict=True))
        tables = list(self._table.tables("operators", "Operator"))
        read = {*self.outputs, *(index for table in tables for index in table.numbers("inputs"))}
        for table in tables:
            if self.b.next_id > limits.MAX_NODES:
                raise ModelError(f"it has more than {limits.MAX_NODES:,} nodes, counting a subgraph's for each use")
            code = self._reader.codes[table.number("opcode_index", "I")]
            name = _builtin_name(code)
            operation = Operation(self, name or code.text("custom_code"), table)
            values = self._translated(operation, is_custom=not name)
            for index, value, declared in zip(operation.outputs, values, operation.results, strict=False):
                self.values[index] = self._named(value, declared.name, operation)
            if read.isdisjoint(operation.outputs):
                self._unread += [self.b[value.id] for value in values]
        return list(map(self.value, self.outputs))

    def closed(self, results: Sequence[Ref]) -> Ref:
        """`results` as one value, under a let for each operator that nothing reads."""
        b = self.b
        lets = [(b.var(value.type, value.node.value_name), value) for value in self._unread]
        return b.lets(lets, b.one_or_tuple(results))

    def _translated(self, n: Operation, is_custom: bool) -> Sequence[Ref]:
        translate = (CUSTOMS if is_custom else BUILTINS).get(n.name)
        if translate is None:
            return self._opaque(n, is_custom, "")
        try:
            made = translate(n)
            values = _fields(n, made) if isinstance(made, Ref) else made
            if not values or len(values) != len(n.results):
                raise IllTyped(f"it gives {len(values)} results, not {len(n.results)}")
            return list(map(n.as_declared, values, n.results))
        except Refusal as refusal:
            return self._opaque(n, is_custom, f"it is known only where {refusal.condition.expected}")
        except (IllTyped, ValueError, TypeError, LookupError, ArithmeticError) as error:
            fault = str(error) if isinstance(error, IllTyped) else "its operands or options are not those that it takes"
            if is_custom or self._callers:  # it may mean something else, or never run
                return self._opaque(n, is_custom, fault)
            raise ModelError(
                f"the {n.name} that gives {n.result.name[:80] if n.results else 'nothing'} is not valid: {fault}"
            ) from error

    def _opaque(self, n: Operation, is_custom: bool, reason: str) -> Sequence[Ref]:
        op = Unsupported(
            op_type=n.name or "CUSTOM",
            domain="custom" if is_custom else "tflite",
            attributes=custom_options(n.table),
            outputs=len(n.results),
            reason=reason,
        )
        operands = [n[position] if n.has(position) else None for position in range(len(n.inputs))]
        is_static = all(x.type.static_shape is not None for x in operands if x and isinstance(x.type, TensorType))
        hints = tuple(_hint(result, is_static) for result in n.results)
        made = self.b.add(op, *operands, type=hints[0] if op.outputs == 1 else TupleType(hints))
        return _fields(n, made) or [made]

    def _named(self, value: Ref, name: str, n: Operation) -> Ref:
        staged = self.b.staged
        if value.id >= n.first_id and not value.is_const:
            staged[value.id] = value.node._replace(value_name=name)
        return self.b[value.id]


def _builtin_name(code: Table) -> str:
    """Empty for a custom operator. Old files have only the short code, and Circle's own are negative."""
    short, long = code.number("deprecated_builtin_code", "b"), code.number("builtin_code", "i")
    number = long if short == _LONG_CODE or (long and not short) else short
    return "" if number == _CUSTOM_CODE else enumeration("BuiltinOperator").get(number, f"BUILTIN_{number}")


def _fields(n: Operation, value: Ref) -> list[Ref]:
    return [value] if len(n.results) == 1 else [n.b.item(value, index) for index in range(len(n.results))]


def _hint(declared: Declared, is_static: bool) -> Type:
    """Converters give no shape, or that for an input of size 1, to what they cannot infer."""
    type_ = declared.type
    if isinstance(type_, TensorType) and not (type_.shape and (is_static or type_.static_shape is None)):
        return type_.with_shape(None)
    return type_


def _distinct(names: list[str], stem: str) -> list[str]:
    space = Namespace()
    return [space.claim(name or f"{stem}_{position}") for position, name in enumerate(names)]


def _with_named_sizes(name: str, type_: Type) -> Type:
    if not isinstance(type_, TensorType):
        return type_
    pairs = enumerate(type_.shape or ())
    return type_.with_shape(sizes.named(f"{name}_dim{axis}") if size == UNSIZED else size for axis, size in pairs)
