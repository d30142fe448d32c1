"""Building a module from a model's graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from onnx import AttributeProto, FunctionProto, ModelProto

from passlens.engine.analysis.nonzero_sizes import NonzeroSizes
from passlens.engine.errors import IllTyped, ModelError
from passlens.engine.formats import limits
from passlens.engine.formats.onnx import metadata, wire
from passlens.engine.formats.onnx.inner_types import as_vague_as, widen, with_stated_shapes
from passlens.engine.formats.onnx.mixed_floats import float_conflict, type_once_converted
from passlens.engine.formats.onnx.schemas import Schema, Spelling, schema_of
from passlens.engine.formats.onnx.source import TOO_MANY, AttributeReference, SourceGraph, SourceNode
from passlens.engine.formats.onnx.upgrade import as_rare, upgrade
from passlens.engine.formats.onnx.weights_in import Weights
from passlens.engine.formats.options import LoadOptions
from passlens.engine.formats.wellformed import element_type, type_despite_conflict
from passlens.engine.ir import (
    ANY,
    MAIN,
    Call,
    Const,
    If,
    Item,
    ModelInfo,
    Module,
    Operator,
    Output,
    Ref,
    Tensor,
    Transaction,
    TupleType,
    Type,
    Var,
    dtypes,
    fields_of,
    size_names,
    types,
)
from passlens.engine.ir.annotations import BROKEN, DOC_STRING, FAULT, GRAPH_NAMES, INLINE, OUTPUT_NAMES
from passlens.engine.ir.inference import cannot_take, name_unknowns
from passlens.engine.ir.names import Namespace
from passlens.engine.ir.operator import CUSTOM_OPERATORS
from passlens.engine.ops import Loop, Repeating, Reshape, Unknown
from passlens.engine.ops.extensions.stored_weights import Unreadable

_CONSTANT_TYPES = {"value_float": dtypes.FLOAT32, "value_int": dtypes.INT64, "value_string": dtypes.STRING}


class _Context(NamedTuple):
    """The reader's state throughout the main graph, or throughout one call of a local function."""

    opsets: Mapping[str, int]
    attributes: Mapping[str, Any]
    #: False inside a branch, which may never run, so that a type conflict there is no error.
    surely_runs: bool = True


class _Names(dict[str, Ref | None]):
    """The values of a graph by name, with those of the graphs around it. None stands for an omitted value."""

    def __init__(self, outer: _Names | None = None) -> None:
        super().__init__({"": None})
        self.outer = outer

    def __missing__(self, name: str) -> Ref | None:
        if self.outer is None:
            raise ModelError(f"the value {name} is read, but nothing defines it")
        return self.outer[name]


class _Invalid(ModelError):
    """A node whose attributes or operands its operator does not have."""


class _Specialised(NamedTuple):
    """A local function, specialised to the attributes and the operand types of one call."""

    name: str
    type: Type
    nodes: int
    effects: int


class OnnxReader:
    """Reads one model."""

    def __init__(self, model: ModelProto, options: LoadOptions, weights: Weights) -> None:
        self._model, self._options, self._weights = model, options, weights
        self._b = Transaction(Module(), "import")
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._bodies: dict[tuple[str, str, str], SourceGraph] = {}
        self._specialised: dict[Any, _Specialised] = {}
        self._function_names = Namespace([MAIN])
        self._calling: list[tuple[str, str, str]] = []
        #: For each loop body, what its states had to be widened to when it was last read.
        self._widened: dict[SourceGraph, list[Type]] = {}
        self._unknown_values: list[str] = []
        self._constants: dict[Tensor, Ref] = {}
        self._conflicts: list[str] = []
        self._never_empty = NonzeroSizes()
        self._depth = self._nodes = self._effects = 0

    def read(self) -> Module:
        b, model = self._b, self._model
        opsets = metadata.read_opsets(model.opset_import)
        graph = SourceGraph(model.graph, self._weights)
        inputs = [name for name in graph.inputs if model.ir_version >= 4 or name not in graph.constants]
        declared = [(name, graph.declared_type(name)) for name in inputs]
        fixed = self._options.fix_sizes(declared, size_names.meaningless(declared))
        with b.nested() as scope:
            params = [b.var(type_, name, graph.constants.get(name)) for name, type_ in zip(inputs, fixed, strict=True)]
            body = self._graph(graph, _Names(), _Context(opsets, {}), dict(zip(inputs, params, strict=True)))
        b.define(MAIN, main := b.fn(scope, params, body))
        outputs = tuple(Output(name, graph.declared_type(name)) for name in graph.outputs)
        hints = filter(None, map(graph.declaration, self._unknown_values))
        sealed = metadata.serialised(model, inputs, hints)
        b.info = ModelInfo(max(opsets.get("", b.info.opset), limits.OLDEST_OPSET), outputs, sealed)
        self._never_empty.settle_again(b)
        self._mark_broken(main)
        b.commit()
        return b.module

    def _mark_broken(self, main: Ref) -> None:
        b, missing = self._b, self._weights.faults
        for id, node in list(b.staged.items()) if missing else ():
            tensor = (
                node.op.tensor if isinstance(node.op, Const) else node.op.default if isinstance(node.op, Var) else None
            )
            if tensor and tensor.derivation and tensor in missing:
                b.annotate(b[id], **FAULT.set_to(missing[tensor]))
        if first := next(iter([*self._conflicts, *missing.values()]), None):
            b.annotate(main, **BROKEN.set_to(first))

    def _graph(self, graph: SourceGraph, outer: _Names, context: _Context, params: Mapping[str, Ref | None]) -> Ref:
        """Stage a graph in the present scope, and return its result."""
        b, names, lets = self._b, _Names(outer), []
        self._count(len(graph.nodes))
        for name, tensor in graph.constants.items():
            names[name] = b.const(tensor, value_name=name, annotations=graph.constant_annotations.get(name, {}))
        names.update(params)
        for node in graph.nodes:
            effects = self._effects
            if self._calling:
                node = node._replace(attrs=_with_borrowed(node.attrs, context.attributes))
            try:
                value, outputs = self._node(node, graph, names, context)
            except (IllTyped, _Invalid, Unreadable) as error:
                if not self._options.keep_faults:
                    raise
                value, outputs = self._placeholder(node, graph, names, context, error)
            if self._conflicts and outputs == 1 and FAULT.of(value.node) and node.outputs:
                value = self._as_meant(value, graph.declared_type(node.outputs[0]))
            if self._effects > effects or (graph.read.isdisjoint(node.outputs) and not value.is_const):
                lets.append((b.var(value.type, value.node.value_name), value))
                value = lets[-1][0]
            if outputs == 1:
                names[node.outputs[0] if node.outputs else ""] = value
                names[""] = None
                continue
            for index, name in enumerate(node.outputs[:outputs]):
                if name in graph.read:
                    names[name] = b.add(Item(index=index), value, value_name=name)
        results = [names[name] for name in graph.outputs]
        if None in results:
            raise ModelError(f"an output of the graph {graph.name} is left out")
        return b.lets(lets, b.one_or_tuple(results))  # type: ignore[arg-type]

    def _node(self, node: SourceNode, graph: SourceGraph, names: _Names, context: _Context) -> tuple[Ref, int]:
        """The value of a node, and how many outputs that holds."""
        inputs = [names[name] for name in node.inputs]
        schema = schema_of(node.op_type, context.opsets.get(node.domain, 0), node.domain)
        if (node.domain or not schema) and (node.domain, node.op_type, node.overload) in self._functions:
            return self._call(node, inputs, context)
        if not schema or node.domain not in context.opsets:
            return self._unknown(node, inputs, graph, names, context)
        if not node.domain:
            if context.opsets[""] < limits.OLDEST_OPSET and schema is not schema_of(node.op_type, limits.OLDEST_OPSET):
                raise ModelError(
                    f"{node} is of opset {context.opsets['']}, and the oldest that can be read is "
                    f"{limits.OLDEST_OPSET}; raise the model's opset with onnx.version_converter"
                )
            is_copy = node.annotations.get(DOC_STRING.key) == metadata.RESULT_COPY
            if node.op_type == "Constant":
                return self._shared(self._constant(node)) if is_copy else self._constant(node), 1
            if is_copy and node.op_type == "Identity" and len(inputs) == 1 and inputs[0]:
                return inputs[0], 1
            if node.op_type == "If":
                return self._if(node, inputs, names, context), len(node.outputs)
        can_conflict = context.surely_runs and len(inputs) > 1
        conflict = float_conflict(node.op_type, schema.version, node.domain, inputs) if can_conflict else ""
        attrs, bodies = _apart(node.attrs)
        spelling = Spelling(node.op_type, attrs, inputs, _outputs_needed(node, schema, graph.read))
        try:
            if node.domain:
                op: Operator = as_rare(spelling, domain=node.domain, version=schema.version, graphs=tuple(bodies))
            else:
                made_from = self._b.next_id
                op = upgrade(self._b, spelling, schema)
                if self._b.next_id > made_from:
                    spelling.inputs[:] = [self._shared(x) if x and x.id >= made_from else x for x in spelling.inputs]
            if isinstance(op, Repeating):
                if list(bodies) != ["body"]:
                    raise IllTyped("it has no body")
                spelling.inputs.append(self._loop_body(op, bodies["body"], spelling.inputs, names, context))
                op = with_stated_shapes(op, bodies["body"], spelling.inputs) if isinstance(op, Loop) else op
            else:
                spelling.inputs += [self._declared_body(body, names, context) for body in bodies.values()]
        except IllTyped as error:
            raise _Invalid(f"{node} is not valid: {error}") from error
        return self._add(op, spelling.inputs, node, op.outputs, context, conflict), op.outputs

    def _add(
        self,
        op: Operator,
        inputs: Sequence[Ref | None],
        node: SourceNode,
        outputs: int,
        context: _Context,
        conflict: str = "",
    ) -> Ref:
        fields, operands = _fields(node, outputs), [source.node.type if source else None for source in inputs]
        try:
            if conflict:
                raise cannot_take(op, operands, node.name, conflict)
            value = self._b.add(op, *inputs, **fields)
        except IllTyped as error:
            type_ = None
            if not context.surely_runs or self._options.keep_faults:
                with suppress(IllTyped):
                    type_ = type_despite_conflict(op, operands, outputs)
            located = error if node.name else IllTyped(f"at {node.outputs[0]}, {error}")
            if type_ is None:
                raise located from None
            if context.surely_runs:
                self._conflicts.append(str(located))
                fields["annotations"] = {**fields["annotations"], **FAULT.set_to(str(error))}
            value = self._b.add(op, *inputs, type=type_, **fields)
        self._effects += op.has_effect(*operands)
        return self._never_empty.settle(self._b, value) if isinstance(op, Reshape) else value

    def _as_meant(self, faulty: Ref, declared: Type) -> Ref:
        """An invalid node with the type that it was meant to have, so that the nodes after it are typed and checked."""
        has_rule = faulty.op.computes and not isinstance(faulty.op, Unknown)
        meant = type_once_converted(faulty.op, faulty.inputs, declared) if has_rule else None
        type_ = meant or (element_type(declared) if faulty.type is ANY else faulty.type)
        return self._b.update(faulty, type=name_unknowns(type_, faulty.id))

    def _placeholder(
        self, node: SourceNode, graph: SourceGraph, names: _Names, context: _Context, error: ModelError
    ) -> tuple[Ref, int]:
        """A node that cannot even be built as its operator is kept as an unknown one, with its fault."""
        self._conflicts.append(str(error))
        node = node._replace(annotations={**node.annotations, **FAULT.set_to(str(error))})
        return self._unknown(node, [names[name] for name in node.inputs], graph, names, context)

    def _shared(self, value: Ref) -> Ref:
        """A shared constant for a value that the file spells out in place, as an attribute or a result.

        It is never one of the file's named constants, which a user may edit without meaning to change this value.
        """
        is_small = value.is_const and value.tensor.nbytes < wire.LARGE
        return self._constants.setdefault(value.tensor, value) if is_small else value

    def _constant(self, node: SourceNode) -> Ref:
        if len(node.attrs) != 1 or len(node.outputs) != 1:
            raise ModelError(f"{node} does not have one value")
        ((kind, value),) = node.attrs.items()
        dtype = _CONSTANT_TYPES.get(kind.removesuffix("s"))
        if type(value) is bytes and dtype is not None and kind.endswith("s"):
            value = AttributeProto.FromString(value).strings[:]  # an empty list, or strings that are not text
        try:
            if dtype is None and not isinstance(value, Tensor):
                raise ValueError(kind)
            return self._b.const(value, dtype, **_fields(node, 1))
        except (ValueError, TypeError) as error:
            raise ModelError(f"{node} has no valid value") from error

    def _if(self, node: SourceNode, inputs: list[Ref | None], names: _Names, context: _Context) -> Ref:
        scopes, results, branches = [], [], [node.attrs.get("then_branch"), node.attrs.get("else_branch")]
        for branch in branches:
            if type(branch) is not SourceGraph or len(branch.outputs) != len(node.outputs) or len(inputs) != 1:
                raise ModelError(f"{node} needs a condition, and two branches that give {len(node.outputs)} outputs")
            with self._deeper(), self._b.nested() as scope:
                results.append(self._graph(branch, names, context._replace(surely_runs=False), {}))
            scopes.append(scope)
        titles = tuple(branch.name for branch in branches if branch)
        node = node._replace(annotations={**node.annotations, **GRAPH_NAMES.set_to(titles)})
        op = If(then_scope=scopes[0], else_scope=scopes[1])
        return self._add(op, [*inputs, *results], node, len(node.outputs), context)

    def _loop_body(
        self, op: Repeating, body: SourceGraph, inputs: list[Ref | None], names: _Names, context: _Context
    ) -> Ref:
        """The body, with parameters whose types hold on every round: widened until its results fit them."""
        params = [types.without_values(type_ or ANY) for type_ in op.arguments(*(x and x.type for x in inputs))]
        if len(params) != len(body.inputs):
            raise IllTyped(f"its body has {len(body.inputs)} inputs, not {len(params)}")
        declared = [body.declared_type(name) for name in body.inputs]
        params = [element_type(hint) if type_ is ANY else type_ for type_, hint in zip(params, declared, strict=True)]
        if isinstance(op, Loop):
            inputs += [None] * (2 - len(inputs))
            for i in (0, 1):  # runtimes pass these as vectors to a body that asks for that
                params[i] = params[i].with_shape((1,) if getattr(declared[i], "rank", 0) == 1 else ())  # type: ignore[union-attr]
        carried = op.carried(len(params))
        # Starting from what an earlier reading found keeps loops inside loops from taking exponential time.
        params = list(map(as_vague_as, params, self._widened.get(body, params)))
        while True:
            nodes = self._nodes
            function = self._function(body, params, names, context._replace(surely_runs=False), _graphs=(body.name,))
            result = function.operands[-1].type
            results = fields_of(result)
            if any(position >= len(results) for position in carried.values()):
                raise IllTyped("its body gives fewer outputs than it has states")
            wider = [widen(type_, results[carried[i]]) if i in carried else type_ for i, type_ in enumerate(params)]
            if wider == params:
                self._widened[body] = params
                return function
            params, self._nodes = wider, nodes + len(body.nodes)

    def _declared_body(self, body: SourceGraph, names: _Names, context: _Context) -> Ref:
        params = [element_type(body.declared_type(name)) for name in body.inputs]
        return self._function(body, params, names, context._replace(surely_runs=False), _graphs=(body.name,))

    def _function(
        self, body: SourceGraph, params: Sequence[Type | None], names: _Names, context: _Context, **annotations: Any
    ) -> Ref:
        b = self._b
        with self._deeper(), b.nested() as scope:
            variables = {
                name: b.var(type_, name) if type_ else None for name, type_ in zip(body.inputs, params, strict=True)
            }
            result = self._graph(body, names, context, variables)
        return b.fn(scope, list(filter(None, variables.values())), result, **annotations)

    def _unknown(
        self, node: SourceNode, inputs: list[Ref | None], graph: SourceGraph, names: _Names, context: _Context
    ) -> tuple[Ref, int]:
        if not node.domain and "" not in context.opsets:
            raise ModelError(f"it does not say of which opset {node} is; the file may be cut short")
        attrs, bodies = _apart(node.attrs)
        op = Unknown(
            op_type=node.op_type,
            domain=node.domain,
            overload=node.overload,
            attributes=tuple(sorted(attrs.items())),
            graphs=tuple(bodies),
            outputs=len(node.outputs),
        )
        if CUSTOM_OPERATORS and FAULT.key not in node.annotations and (own := _as_custom(op, node)):
            return self._add(own, inputs, node, own.outputs, context), own.outputs
        inputs += [self._declared_body(body, names, context) for body in bodies.values()]
        hints = tuple(element_type(graph.declared_type(name)) for name in node.outputs)
        self._unknown_values += node.outputs
        declared = hints[0] if op.outputs == 1 else TupleType(hints)
        type_ = types.refine(declared, op.result_type([source and source.type for source in inputs]))
        return self._b.add(op, *inputs, type=type_, **_fields(node, op.outputs)), op.outputs

    def _call(self, node: SourceNode, inputs: list[Ref | None], context: _Context) -> tuple[Ref, int]:
        key = node.domain, node.op_type, node.overload
        proto = self._functions[key]
        if key in self._calling:
            raise ModelError(f"the function {node.op_type} calls itself, which ONNX does not allow")
        if len(inputs) > len(proto.input) or len(node.outputs) > len(proto.output):
            raise ModelError(f"{node} has more inputs or outputs than its function")
        params = (
            *(types.without_values(x.type) if x else None for x in inputs),
            *[None] * (len(proto.input) - len(inputs)),
        )
        attributes = tuple(sorted(node.attrs.items()))
        if found := self._specialised.get((key, attributes, params)):
            self._count(found.nodes)
            self._effects += found.effects
        else:
            found = self._specialised[key, attributes, params] = self._specialise(proto, node, params, context)
        plain = tuple(sorted(_apart(node.attrs)[0].items()))
        op = Call(domain=node.domain, op_type=node.op_type, attributes=plain)
        operands = [self._b.global_(found.name, found.type), *filter(None, inputs)]
        return self._add(op, operands, node, len(proto.output), context), len(proto.output)

    def _specialise(
        self, proto: FunctionProto, node: SourceNode, params: Sequence[Type | None], caller: _Context
    ) -> _Specialised:
        key = node.domain, node.op_type, node.overload
        if key not in self._bodies:
            self._bodies[key] = SourceGraph(proto, self._weights)
        body, nodes, effects = self._bodies[key], self._nodes, self._effects
        defaults = {attribute.name: body.attribute(attribute) for attribute in proto.attribute_proto}
        opsets = {**caller.opsets, **metadata.read_opsets(proto.opset_import)}
        self._calling.append(key)
        with self._b.inside(None):
            context = _Context(opsets, defaults | node.attrs, caller.surely_runs)
            function = self._function(body, params, _Names(), context, **INLINE.set_to(True))
        self._calling.pop()
        name = self._function_names.claim(proto.name)
        self._b.define(name, function)
        return _Specialised(name, function.type, self._nodes - nodes, self._effects - effects)

    def _count(self, nodes: int) -> None:
        self._nodes += nodes
        if self._nodes > limits.MAX_NODES:
            raise ModelError(TOO_MANY)

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > limits.MAX_CALL_DEPTH:
            raise ModelError(f"its functions and graphs are nested more than {limits.MAX_CALL_DEPTH} deep")
        yield
        self._depth -= 1


def _as_custom(op: Unknown, node: SourceNode) -> Operator | None:
    from passlens.engine.formats.custom_operators import as_custom

    try:
        return as_custom(op)
    except IllTyped as error:
        raise _Invalid(f"{node} is not valid: {error}") from error


def _fields(node: SourceNode, outputs: int) -> dict[str, Any]:
    if outputs == 1:
        return {"name": node.name, "value_name": "".join(node.outputs[:1]), "annotations": node.annotations}
    return {
        "name": node.name,
        "annotations": {**node.annotations, **OUTPUT_NAMES.set_to(tuple(node.outputs[:outputs]))},
    }


def _apart(attrs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, SourceGraph]]:
    """The plain attributes, and the graphs."""
    if SourceGraph not in map(type, attrs.values()):
        return attrs.copy(), {}
    graphs = {name: value for name, value in attrs.items() if type(value) is SourceGraph}
    return {name: value for name, value in attrs.items() if name not in graphs}, graphs


def _with_borrowed(attrs: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    filled = {
        name: given.get(value.name) if type(value) is AttributeReference else value for name, value in attrs.items()
    }
    return {name: value for name, value in filled.items() if value is not None}


def _outputs_needed(node: SourceNode, schema: Schema, read: set[str]) -> int:
    """The number of outputs without the optional ones at the end that nothing reads."""
    count = len(node.outputs)
    if count < schema.min_outputs:
        raise ModelError(f"{node} has too few outputs")
    if count > 1 and not schema.variadic_outputs:
        # Asking these for more outputs changes what they do, if only at NaN.
        is_changed = node.op_type in ("Attention", "BatchNormalization", "MaxPool")
        used = set(filter(None, node.outputs)) if is_changed else read
        while count > max(schema.min_outputs, 1) and node.outputs[count - 1] not in used:
            count -= 1
    return max(count, 1)
