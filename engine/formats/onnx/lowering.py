"""Turning a module into what ONNX has: flat graphs of operators. Nothing is optimised, and the module is not changed.

Nodes are visited on demand, from the result. A let, a tuple or a function leaves no step behind, only a note of
which value it stands for, and an operator that ONNX lacks is replaced by its staged expansion. Closures, references
and explicit memory are gone by then: `first_order` takes them out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from passlens.engine.errors import ExportError, IllTyped
from passlens.engine.formats import limits
from passlens.engine.formats.first_order import first_order
from passlens.engine.formats.onnx.doomed import concealed
from passlens.engine.formats.onnx.downgrade import downgrade
from passlens.engine.formats.onnx.expansions import EXPANSIONS
from passlens.engine.formats.onnx.schemas import Spelling
from passlens.engine.ir import (
    Builder,
    Call,
    Const,
    Fn,
    FunctionType,
    Global,
    If,
    Item,
    Let,
    Module,
    Node,
    Ref,
    Refusal,
    Scope,
    Tuple,
    TupleType,
    Type,
    regions,
)
from passlens.engine.ir.inference import infer
from passlens.engine.ops import Foreign, Loop, Repeating, Unknown

#: What a node stands for: a tensor or the like that ONNX can name, a function, or a tuple of these.
Resolved: TypeAlias = "Ref | tuple[Resolved, ...]"
#: Work that yields the id of each node that it needs resolved before it can go on.
Task: TypeAlias = Iterator[int]

_MAX_EXPANSION_DEPTH = 50


class Step(NamedTuple):
    """One ONNX node. A graph attribute is a `Graph`."""

    origin: Ref
    node: Spelling
    outputs: list[Ref]
    domain: str = ""
    #: The local function that it calls.
    callee: Graph | None = None


class Graph:
    """One ONNX graph, or the body of a local function."""

    def __init__(self, name: str, depth: int = 0) -> None:
        if depth > limits.MAX_NESTING:
            raise ExportError(f"ONNX cannot nest branches and loops more than {limits.MAX_NESTING} deep")
        self.name, self.depth = name, depth
        self.inputs: list[Ref] = []
        self.steps: list[Step] = []
        self.results: list[Ref] = []
        #: The operator whose body it is, if that is a Loop.
        self.loop: Loop | None = None


class Lowering:
    """Lowers one module for one opset. `main` is the result, and `names` the name that each value would like."""

    def __init__(self, module: Module, opset: int) -> None:
        module = first_order(module)
        self.b, self.opset = Builder(module), opset
        self.names: dict[int, str] = {}
        self._values: dict[int, Resolved] = {}
        self._graphs: dict[Scope | None, Graph] = {}
        self._functions: dict[int, Graph] = {}
        self._expansion_depth: dict[int, int] = {}
        self._handlers: dict[type, Callable[[Ref], Task]] = {
            Call: self._call,
            If: self._if,
            Item: self._item,
            Let: self._let,
            Tuple: self._tuple,
        }
        self.main = Graph("main")
        self._run(self._body(self.b[module.main.id], self.main))

    def _run(self, root: Task) -> None:
        b, values, tasks = self.b, self._values, [root]
        while tasks:
            id = next(tasks[-1], None)
            if id is None:
                tasks.pop()
            elif id and id not in values:
                ref = b[id]
                op = ref.node.op
                if type(op) in (Const, Fn):
                    values[id] = ref
                elif type(op) is Global:
                    values[id] = b[b.module.functions[op.function]]
                else:
                    tasks.append(self._handlers.get(type(op), self._operator)(ref))

    def _body(self, function: Ref, graph: Graph) -> Task:
        *params, body = function.operands
        self._graphs[function.op.scope] = graph
        for param in params:
            self._values[param.id] = self._parts(param, param.type)
            graph.inputs += _flat(self._values[param.id], param)
        yield body.id
        graph.results = _flat(self._values[body.id], function)

    def _let(self, ref: Ref) -> Task:
        value, variable, body = ref.node.inputs
        yield value
        self._stands_for(self.b[variable], self._values[value])
        yield body
        self._values[ref.id] = self._values[body]

    def _tuple(self, ref: Ref) -> Task:
        yield from ref.node.inputs
        self._values[ref.id] = tuple(self._values[id] for id in ref.node.inputs)

    def _item(self, ref: Ref) -> Task:
        yield ref.node.inputs[0]
        source = self._values[ref.node.inputs[0]]
        if not isinstance(source, tuple):
            raise ExportError(f"ONNX has no tuples, and it is not known which one {ref} reads")
        self._stands_for(ref, source[ref.op.index])

    def _if(self, ref: Ref) -> Task:
        condition, *results = ref.node.inputs
        yield condition
        branches, shape = {}, None
        titles = _titles(ref, "then", "else")
        for key, title, scope, id in zip(("then_branch", "else_branch"), titles, ref.op.scopes, results, strict=True):
            branches[key] = self._graphs[scope] = graph = Graph(title, self._graphs[ref.scope].depth + 1)
            yield id
            graph.results, shape = _flat(self._values[id], ref), self._values[id]
        node = Spelling("If", branches, [*_flat(self._values[condition], ref)], len(graph.results))
        if graph.results:
            self._emit(ref, node, _shaped_like(ref.type, shape))
        else:
            self._values[ref.id] = shape  # type: ignore[assignment]

    def _call(self, ref: Ref) -> Task:
        yield from ref.node.inputs
        callee = self.b[self.b.module.functions[ref.operands[0].op.function]]
        if callee.id not in self._functions:
            self._functions[callee.id] = Graph(ref.op.op_type)
            yield from self._body(callee, self._functions[callee.id])
        graph = self._functions[callee.id]
        inputs = [part for id in ref.node.inputs[1:] for part in _flat(self._values[id], ref)]
        node = Spelling(ref.op.op_type, dict(ref.op.attributes), [*inputs], len(graph.results))
        self._emit(ref, node, _shaped_like(ref.type, self._values[callee.node.inputs[-1]]), ref.op.domain, graph)

    def _operator(self, ref: Ref) -> Task:
        op, b = ref.node.op, self.b
        yield from ref.node.inputs
        inputs, start, b.scope = self._operands(ref), b.next_id, ref.node.scope
        lowered = self._lower(ref, inputs)
        if not isinstance(lowered, Spelling):
            depth = self._expansion_depth.get(ref.id, 0) + 1
            if depth > _MAX_EXPANSION_DEPTH:
                raise ExportError(f"{ref} cannot be written at opset {self.opset}: its expansion never ends")
            result = lowered if isinstance(lowered, Ref) else b.tuple_(lowered)
            self._expansion_depth |= dict.fromkeys(range(start, b.next_id), depth)
            yield from self._becomes(ref, result, start)
            return
        for key in reversed(op.graphs if isinstance(op, Foreign) else ("body",) * isinstance(op, Repeating)):
            yield from self._graph_attribute(ref, lowered, key)
        if self._graphs[ref.scope] is not self.main and ref.misfits:
            lowered.inputs[:] = hidden = [source and concealed(b, source) for source in lowered.inputs]
            yield from (source.id for source in hidden if source)
        for source in lowered.inputs:
            if source and (type(source.node.type) in (TupleType, FunctionType)):
                raise ExportError(f"ONNX cannot pass {source.type} to {ref}")
        self._emit(ref, lowered, ref.node.type, op.domain if isinstance(op, Foreign) else "")

    def _lower(self, ref: Ref, inputs: list[Ref | None]) -> Spelling | Ref | Sequence[Ref]:
        op = ref.node.op
        if type(op) is Unknown:
            replacement = op.replacement(self.b, inputs, self.opset)
            return replacement or Spelling(op.op_type, dict(op.attributes), inputs, op.outputs)
        try:
            for applies, expand in EXPANSIONS:
                if applies(op, inputs):
                    return expand(self.b, ref, inputs)
            try:
                return downgrade(self.b, ref, inputs.copy(), self.opset)
            except Refusal:
                if op.lower is None:
                    raise
            return op.lower(self.b, *inputs)
        except (Refusal, IllTyped) as error:
            raise ExportError(f"{ref} cannot be written at opset {self.opset} ({error})") from error
        except (AttributeError, TypeError, LookupError, ValueError, ArithmeticError):
            # Expansions are written for well-typed nodes, but a branch may hold one that could never run.
            infer(ref.id, op, ref.input_types, ref.node.name)
            raise

    def _graph_attribute(self, ref: Ref, node: Spelling, key: str) -> Task:
        """Turn the last operand into a graph. That is a copy, since one function may be the body of several loops."""
        b, function = self.b, node.inputs.pop()
        if function is None or not function.is_a(Fn):
            raise ExportError(f"ONNX has no function values, and the {key} of {ref} is not known")
        with b.inside(ref.scope):
            copy = regions.copy_function(b, function)
        (title,) = _titles(function, key)
        node.attrs[key] = graph = Graph(title, self._graphs[ref.scope].depth + 1)
        graph.loop = ref.op if ref.is_a(Loop) else None
        yield from self._body(copy, graph)

    def _operands(self, ref: Ref) -> list[Ref | None]:
        """The operands, resolved. A tuple stays the node that gave it, so that it can be passed on."""
        values = self._values
        return [(self.b[id] if type(v := values[id]) is tuple else v) if id else None for id in ref.node.inputs]  # type: ignore[misc]

    def _becomes(self, ref: Ref, result: Ref, start: int) -> Task:
        b = self.b
        if len(b.staged) > limits.MAX_NODES:
            raise ExportError(f"with its calls inlined the model has more than {limits.MAX_NODES:,} nodes")
        if result.id >= start and ref.node.name and not result.node.name:
            b.staged[result.id] = result.node._replace(name=ref.node.name, annotations=ref.node.annotations)
        yield result.id
        self._stands_for(ref, self._values[result.id], made_after=start)

    def _stands_for(self, ref: Ref, value: Resolved, made_after: int = 0) -> None:
        """`value` takes the name of `ref` if it has none, or was made for its sake."""
        self._values[ref.id] = value
        if isinstance(value, Ref):
            self._values.setdefault(value.id, value)
            if ref.node.value_name and (0 < made_after <= value.id or not self.name_of(value)):
                self.names[value.id] = ref.node.value_name

    @property
    def steps(self) -> Iterator[Step]:
        """Those of every graph and function."""
        return (step for graph in self._graphs.values() for step in graph.steps)

    def name_of(self, value: Ref) -> str:
        return self.names.get(value.id) or value.node.value_name

    def _emit(self, ref: Ref, node: Spelling, type_: Type, domain: str = "", callee: Graph | None = None) -> None:
        self._values[ref.id] = value = self._parts(ref, type_)
        outputs = [ref] if value is ref else _flat(value, ref)
        if value is not ref:
            self.names.update(
                zip((part.id for part in outputs), ref.node.annotations.get("_outputs", ()), strict=False)
            )
        self._graphs[ref.node.scope].steps.append(Step(ref, node, outputs, domain, callee))

    def _parts(self, ref: Ref, type_: Type) -> Resolved:
        """`ref`, or a value of its own for each field of its tuple."""
        if type(type_) is not TupleType:
            return ref
        name = ref.node.value_name
        items = [
            self.b.stage(Node(Item(index=i), (ref.id,), field, ref.scope, value_name=name and f"{name}.{i}"))
            for i, field in enumerate(type_.fields)
        ]
        return tuple(self._parts(item, item.type) for item in items)


def _titles(ref: Ref, *otherwise: str) -> Sequence[str]:
    """The names that the graphs of a node had in its file."""
    titles = ref.node.annotations.get("_graphs", ())
    return titles if len(titles) == len(otherwise) else otherwise


def _flat(value: Resolved, user: Ref) -> list[Ref]:
    if isinstance(value, tuple):
        return [part for field in value for part in _flat(field, user)]
    if isinstance(value.type, FunctionType):
        raise ExportError(f"ONNX has no function values, and {user} takes or gives one")
    return [value]


def _shaped_like(type_: Type, value: Any) -> Type:
    """`type_`, or if that does not tell that it is a tuple, one with the fields of `value`."""
    if not isinstance(value, tuple):
        return type_
    fields = type_.fields if isinstance(type_, TupleType) else (type_,) * len(value)
    return TupleType(tuple(map(_shaped_like, fields, value)))
