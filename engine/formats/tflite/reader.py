"""Building a module from a file's subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.errors import IllTyped, ModelError
from passlens.engine.formats import limits, signatures
from passlens.engine.formats.options import LoadOptions
from passlens.engine.formats.tflite import marks
from passlens.engine.formats.tflite.keeping import keep_builtin, notes_of_model, notes_of_signature
from passlens.engine.formats.tflite.operation import BUILTINS, CUSTOMS, Operation
from passlens.engine.formats.tflite.operator_options import custom_options
from passlens.engine.formats.tflite.tables import DamagedFile, File, Table, enumeration
from passlens.engine.formats.tflite.tensors import DeclaredTensor, with_named_sizes
from passlens.engine.formats.tflite.variables import Key, Variables, is_handle, may_assign
from passlens.engine.ir import (
    MAIN,
    UNSIZED,
    Const,
    ModelInfo,
    Module,
    Output,
    Ref,
    Refusal,
    Tensor,
    TensorType,
    Transaction,
    TupleType,
    Type,
    Var,
    require,
    types,
)
from passlens.engine.ir.names import Namespace
from passlens.engine.ops import Unsupported

CUSTOM_CODE = 32
LONG_CODE = 127


class TFLiteReader:
    """Reads one TFLite or Circle model.

    Each signature is a function, and subgraph 0 is `main`. Other subgraphs are staged where they run.
    """

    def __init__(self, file: File, options: LoadOptions) -> None:
        self.b, self._options = Transaction(Module(), "import"), options
        model = file.root()
        self.subgraphs, self.buffers = model.tables("subgraphs", "SubGraph"), model.tables("buffers", "Buffer")
        self.codes = model.tables("operator_codes", "OperatorCode")
        self._model, self._is_inner = model, False
        #: How many operators of the present function are among `marks.HIDE_STATE`.
        self.stateful = 0
        self._signatures = model.tables("signature_defs", "SignatureDef")
        #: By subgraph and tensor, so that a subgraph that is staged twice shares them.
        self.constants: dict[tuple[int, int], Ref] = {}
        #: What CALL_ONCE assigned to each variable, and the keys and values of each hash table.
        self.first_values: dict[Key, Tensor] = {}
        self.hash_tables: dict[Key, tuple[Ref, Ref]] = {}

    def read(self) -> Module:
        b, keys = self.b, _distinct([each.text("signature_key") for each in self._signatures], "signature")
        by_key = dict(zip(keys, self._signatures, strict=True))
        entries = [(each.number("subgraph_index", "I"), key) for key, each in by_key.items()]
        entries.sort(key=lambda entry: entry[0] != 0)
        if not entries or entries[0][0]:
            entries.insert(0, (0, ""))
        for (index, key), name in zip(entries, _distinct([MAIN, *(key for _, key in entries[1:])], ""), strict=True):
            function, outputs = self._function(index, key, self._options if name == MAIN else LoadOptions())
            notes = notes_of_model(self._model) if name == MAIN else {}
            notes |= notes_of_signature(by_key[key], self.subgraphs[index]) if key else {}
            b.define(name, b.annotate(function, **notes))
            if name == MAIN:
                if not outputs:
                    raise DamagedFile("its main subgraph has no outputs")
                b.info = ModelInfo(outputs=outputs)
        b.commit()
        return b.module

    def alone(self, index: int) -> Module | None:
        """One subgraph as a module. None if it is not valid, uses a variable, or is itself inside such a module."""
        if self._is_inner:
            return None
        reader = TFLiteReader(self._model.file, LoadOptions())
        reader._is_inner = True
        try:
            function, _ = reader._function(index, "", LoadOptions())
        except DamagedFile:
            raise
        except ModelError:
            return None
        reader.b.define(MAIN, function)
        reader.b.commit()
        return None if marks.VARIABLES.of(function.node) else reader.b.module

    def _function(self, index: int, key: str, options: LoadOptions) -> tuple[Ref, tuple[Output, ...]]:
        b, wider = self.b, dict[Key, Type]()
        while True:  # again, if a variable turns out to change its shape
            with b.nested() as scope:
                names, self.stateful = Namespace(), 0
                graph = Subgraph(self, index, (), variables := Variables(b, scope, names, wider))
                inputs = [graph.declared(each) for each in graph.inputs]
                taken = [names.claim(each.name or f"input_{position}") for position, each in enumerate(inputs)]
                typed = [(name, with_named_sizes(name, each.type)) for name, each in zip(taken, inputs, strict=True)]
                params = list(map(b.var, options.fix_sizes(typed), taken))
                params = [graph.with_grid(*pair) for pair in zip(params, inputs, strict=True)]
                results = graph.stage(params)
                if not (outgrown := variables.outgrown()):
                    body = graph.closed([*results, *map(variables.__getitem__, variables.inputs)])
                    break
                wider |= outgrown
        declared = [(each.name, each.type) for each in map(graph.declared, graph.outputs)]
        for state in variables.inputs.values():
            declared.append((f"{state.node.value_name}_next", types.map_sizes(state.type, lambda _: UNSIZED)))
        output_names = _distinct([name for name, _ in declared], "output")
        outputs = tuple(map(Output, output_names, (type_ for _, type_ in declared)))
        states = zip(variables.inputs.items(), output_names[len(graph.outputs) :], strict=True)
        kept = [(*name, state.node.value_name, after) for (name, state), after in states if state not in params]
        shapes = [(name, each.shape) for name, each in zip(taken, inputs, strict=True) if types.symbols_in(each.type)]
        notes = marks.SUBGRAPH.set_to(self.subgraphs[index].text("name"))
        notes |= marks.VARIABLES.set_to(tuple(kept)) if kept else {}
        notes |= marks.STATEFUL.set_to((self.stateful, tuple(output_names))) if self.stateful else {}
        notes |= marks.FIRST_SHAPES.set_to(tuple(shapes)) if shapes else {}
        params += [state for state in variables.inputs.values() if state not in params]
        return b.fn(scope, params, body, **notes, **(signatures.marks(key, outputs) if key else {})), outputs


class Subgraph:
    """One subgraph while it is staged. A subgraph that runs in several places is staged once for each."""

    def __init__(self, reader: TFLiteReader, index: int, callers: tuple[int, ...], variables: Variables) -> None:
        if index in callers or len(callers) > limits.MAX_NESTING:
            raise ModelError(f"its subgraphs run themselves, or are nested more than {limits.MAX_NESTING} deep")
        self.b = reader.b
        self.reader = reader
        self._index = index
        self._callers = callers
        self._table = table = reader.subgraphs[index]
        self._tensors = table.tables("tensors", "Tensor")
        self.inputs, self.outputs = table.numbers("inputs"), table.numbers("outputs")
        self._declared: dict[int, DeclaredTensor] = {}
        self.values: dict[int, Ref] = {}
        self.variables = variables
        #: Whether CALL_ONCE runs it, so that what it assigns to a variable is the first value.
        self.initialises = False
        #: The states that an operator has used, and so changed.
        self.used_states: set[int] = set()
        #: The results that nothing reads.
        self.unread: list[Ref] = []

    def inner(self, index: int) -> Subgraph:
        require(not self.initialises, "it is not run by CALL_ONCE")
        return Subgraph(self.reader, index, (*self._callers, self._index), self.variables)

    def declared(self, index: int) -> DeclaredTensor:
        if index not in self._declared:
            self._declared[index] = DeclaredTensor(self._tensors[index], self.reader.buffers)
        return self._declared[index]

    def value(self, index: int) -> Ref:
        if index not in self.values:
            declared, constants, key = self.declared(index), self.reader.constants, (self._index, index)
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
            raise DamagedFile(f"subgraph {self._index} takes {len(self.inputs)} values and is given {len(arguments)}")
        self.values.update(zip(self.inputs, arguments, strict=True))
        tables = list(self._table.tables("operators", "Operator"))
        read = {*self.outputs, *(index for table in tables for index in table.numbers("inputs"))}
        for table in tables:
            if self.b.next_id > limits.MAX_NODES:
                raise ModelError(f"it has more than {limits.MAX_NODES:,} nodes, counting a subgraph's for each use")
            code = self.reader.codes[table.number("opcode_index", "I")]
            name = builtin_name(code)
            operation = Operation(self, name or code.text("custom_code"), table)
            values = self._translated(operation, is_custom=not name)
            for index, value, declared in zip(operation.outputs, values, operation.results, strict=False):
                self.values[index] = self._named(value, declared, operation)
            self.reader.stateful += name in marks.HIDE_STATE and not self._callers
            keep_builtin(operation, values, is_custom=not name, version=code.number("version", "i") or 1)
            if read.isdisjoint(operation.outputs):
                self.unread += [self.b[value.id] for value in values if not is_handle(value)]
        return list(map(self.value, self.outputs))

    def closed(self, results: Sequence[Ref]) -> Ref:
        """`results` as one value, under a let for each operator that nothing reads."""
        b = self.b
        lets = [(b.var(value.type, value.node.value_name), value) for value in self.unread]
        return b.lets(lets, b.one_or_tuple(results))

    def _translated(self, n: Operation, is_custom: bool) -> Sequence[Ref]:
        translate = (CUSTOMS if is_custom else BUILTINS).get(n.name)
        if translate is None:
            return self._opaque(n, is_custom, "")
        assigned = dict(self.variables.assigned) if n.name in ("IF", "WHILE") else self.variables.assigned
        try:
            made = translate(n)
            values = n.fields(made, len(n.results)) if isinstance(made, Ref) else made
            if len(values) != len(n.results):
                raise IllTyped(f"it gives {len(values)} results, not {len(n.results)}")
            return list(map(n.as_declared, values, n.results))
        except Refusal as refusal:
            self.variables.assigned = assigned  # without what a branch that was given up assigned
            return self._opaque(n, is_custom, f"it is known only where {refusal.condition.expected}")
        except (IllTyped, ValueError, TypeError, LookupError, ArithmeticError) as error:
            self.variables.assigned = assigned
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
        if may_assign(n, operands):
            self.variables.obstacle = op
        is_static = all(x.type.static_shape is not None for x in operands if x and isinstance(x.type, TensorType))
        hints = tuple(_hint(result, is_static) for result in n.results)
        made = self.b.add(op, *operands, type=hints[0] if op.outputs == 1 else TupleType(hints))
        return n.fields(made, op.outputs) or [made]

    def _named(self, value: Ref, declared: DeclaredTensor, n: Operation) -> Ref:
        if value.id >= n.first_id and not isinstance(value.op, (Const, Var)):
            self.with_grid(self.b.relabel(value, value_name=declared.name), declared)
        return self.b[value.id]

    def with_grid(self, value: Ref, declared: DeclaredTensor) -> Ref:
        """`value`, marked with what the file says of its quantisation and its type does not."""
        if getattr(value.type, "quant", None):
            return value
        facts = (marks.GRID, declared.pair("scale", "zero_point")), (marks.RANGE, declared.pair("min", "max"))
        notes = {mark.key: (value.node.value_name, *pair) for mark, pair in facts if pair}
        return self.b.annotate(value, **notes) if notes else value


def builtin_name(code: Table) -> str:
    """The name of an operator's builtin.

    Empty for a custom operator. Old files have only the short code, and Circle's own are negative.
    """
    short, long = code.number("deprecated_builtin_code", "b"), code.number("builtin_code", "i")
    number = long if short == LONG_CODE or (long and not short) else short
    if number < -128:  # a negative code must fit the short field
        raise ModelError(f"it is damaged: an operator has the code {number}")
    return "" if number == CUSTOM_CODE else enumeration("BuiltinOperator").get(number, f"BUILTIN_{number}")


def _hint(declared: DeclaredTensor, is_static: bool) -> Type:
    """The declared type of a result, as far as it can be trusted.

    Converters give no shape, or that for an input of size 1, to what they cannot infer.
    """
    type_ = declared.type
    if isinstance(type_, TensorType) and not (type_.shape and (is_static or type_.static_shape is None)):
        return type_.with_shape(None)
    return type_


def _distinct(names: list[str], stem: str) -> list[str]:
    space = Namespace()
    return [space.claim(name or f"{stem}_{position}") for position, name in enumerate(names)]
