"""Turning a module into what ONNX has: flat graphs of operators. Nothing is optimised, and the module is not changed.

Nodes are visited in their `running_order`. A let, a tuple or a function leaves no step behind, only a note of
which value it stands for, and an operator that ONNX lacks is replaced by its staged expansion. Closures, references
and explicit memory are gone by then: `first_order` takes them out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from passlens.engine.errors import ExportError
from passlens.engine.formats import limits
from passlens.engine.formats.first_order import first_order
from passlens.engine.formats.onnx.dead_code import with_hidden_shape
from passlens.engine.formats.onnx.legalising import legalised
from passlens.engine.formats.onnx.schemas import Spelling
from passlens.engine.ir import (
    Builder,
    Call,
    Const,
    Container,
    Fn,
    FunctionType,
    Global,
    If,
    Item,
    Let,
    Module,
    Node,
    Ref,
    Scope,
    Structure,
    Tuple,
    TupleType,
    Type,
    Var,
    regions,
)
from passlens.engine.ir.annotations import GRAPH_NAMES, OUTPUT_NAMES
from passlens.engine.ir.module import is_counted
from passlens.engine.ir.running_order import running_order
from passlens.engine.ops import Foreign, Loop, Repeating

#: What a node stands for: a tensor or the like that ONNX can name, a function, or a tuple of these.
Resolved: TypeAlias = "Ref | tuple[Resolved, ...]"
#: Work that yields the id of each node that it needs resolved before it can go on.
Task: TypeAlias = Iterator[int]

_MAX_EXPANSION_DEPTH = 50
# The first opset whose Identity takes a sequence.
_COPIES_SEQUENCES = 14


class LoweredNode(NamedTuple):
    """One node of a lowered graph, ready to be written. A graph attribute is a `LoweredGraph`."""

    origin: Ref
    node: Spelling
    outputs: list[Ref]
    domain: str = ""
    #: The local function that it calls.
    callee: LoweredGraph | None = None


class LoweredGraph:
    """One ONNX graph, or the body of a local function."""

    def __init__(self, name: str, depth: int = 0) -> None:
        if depth > limits.MAX_NESTING:
            raise ExportError(f"ONNX cannot nest branches and loops more than {limits.MAX_NESTING} deep")
        self.name, self.depth = name, depth
        self.inputs: list[Ref] = []
        self.steps: list[LoweredNode] = []
        self.results: list[Ref] = []
        #: The operator whose body it is, if that is a Loop.
        self.loop: Loop | None = None


class Lowering:
    """Lowers one module for one opset. `main` is the result, and `names` the name that each value would like."""

    def __init__(self, module: Module, opset: int) -> None:
        if len(module.functions) > 1:
            from passlens.engine.formats.regions import with_regions_as_functions

            module = with_regions_as_functions(module)
        module = first_order(module)
        self.b, self.opset = Builder(module), opset
        self.names: dict[int, str] = {}
        self._values: dict[int, Resolved] = {}
        self._graphs: dict[Scope | None, LoweredGraph] = {}
        self._functions: dict[int, LoweredGraph] = {}
        self._expansion_depth: dict[int, int] = {}
        self._handlers: dict[type, Callable[[Ref], Task]] = {
            Call: self._call,
            If: self._if,
            Item: self._item,
            Let: self._let,
            Tuple: self._tuple,
            Var: self._variable,
        }
        #: The nodes of each scope that is yet to be lowered, in order, and the value of each let's variable.
        self._waiting: dict[Scope | None, list[int]] = {}
        self._bound: dict[int, int] = {}
        ordered = (id for function in module.functions.values() for id in running_order(module, function))
        self._places = {id: place for place, id in enumerate(ordered)}
        self._note(self._places)
        self.main = LoweredGraph("main")
        self._run(self._body(self.b[module.main.id], self.main))
        self._handlers.clear()  # they refer back to us, and such a cycle would keep the module alive

    def _run(self, root: Task) -> None:
        b, values, tasks = self.b, self._values, [root]
        while tasks:
            id = next(tasks[-1], None)
            if id is None:
                tasks.pop()
            elif id and id not in values:
                ref = b[id]
                op = ref.node.op
                if isinstance(op, (Const, Fn)):
                    values[id] = ref
                elif isinstance(op, Global):
                    values[id] = b[b.module.functions[op.function]]
                else:
                    tasks.append(self._handlers.get(type(op), self._operator)(ref))

    def _body(self, function: Ref, graph: LoweredGraph) -> Task:
        *params, body = function.operands
        self._graphs[function.as_a(Fn).scope] = graph
        for param in params:
            self._values[param.id] = self._parts(param, param.type)
            graph.inputs += _flat(self._values[param.id], param)
        yield from self._scope(function.as_a(Fn).scope, body.id, graph, function)

    def _note(self, ids: Iterable[int]) -> None:
        staged, nodes = self.b.staged, self.b.module.nodes
        for id in ids:
            node = staged.get(id) or nodes[id]
            if isinstance(node.op, Let):
                self._bound[node.inputs[1]] = node.inputs[0]
            elif is_counted(node):
                self._waiting.setdefault(node.scope, []).append(id)

    def _scope(self, scope: Scope, result: int, graph: LoweredGraph, owner: Ref) -> Task:
        """Lower the nodes of a function or a branch into `graph`."""
        yield from self._waiting.pop(scope, [])
        yield result
        graph.results = _flat(self._values[result], owner)
        if self.opset < _COPIES_SEQUENCES:
            yield from self._copy_sequences(scope, graph)

    def _copy_sequences(self, scope: Scope, graph: LoweredGraph) -> Task:
        """Copy the sequences among a graph's results.

        A result that no node of its own makes needs a copy, and the writer knows only Identity for that.
        """
        made = {value.id for step in graph.steps for value in step.outputs}
        if graph is self.main:
            names = {output.name for output in self.b.module.info.outputs}
            made |= {value.id for value in graph.inputs if self.name_of(value) in names}
        for position, value in enumerate(graph.results):
            if isinstance(value.type, Container) and value.id not in made:
                with self.b.inside(scope):
                    copy = self.b.Identity(value)
                yield copy.id
                (graph.results[position],) = _flat(self._values[copy.id], value)
            made.discard(value.id)

    def _variable(self, ref: Ref) -> Task:
        yield self._bound[ref.id]
        self._stands_for(ref, self._values[self._bound[ref.id]])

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
        self._stands_for(ref, source[ref.as_a(Item).index])

    def _if(self, ref: Ref) -> Task:
        condition, *results = ref.node.inputs
        yield condition
        branches, shape = {}, None
        titles = _titles(ref, "then", "else")
        for key, title, scope, id in zip(
            ("then_branch", "else_branch"), titles, ref.as_a(Structure).scopes, results, strict=True
        ):
            branches[key] = self._graphs[scope] = graph = LoweredGraph(title, self._graphs[ref.scope].depth + 1)
            yield from self._scope(scope, id, graph, ref)
            shape = self._values[id]
        node = Spelling("If", branches, [*_flat(self._values[condition], ref)], len(graph.results))
        if graph.results:
            self._emit(ref, node, _shaped_like(ref.type, shape))
        else:
            self._values[ref.id] = shape  # type: ignore[assignment]

    def _call(self, ref: Ref) -> Task:
        yield from ref.node.inputs
        callee = self.b[self.b.module.functions[ref.operands[0].as_a(Global).function]]
        if callee.id not in self._functions:
            self._functions[callee.id] = LoweredGraph(ref.as_a(Call).op_type)
            yield from self._body(callee, self._functions[callee.id])
        graph = self._functions[callee.id]
        inputs = [part for id in ref.node.inputs[1:] for part in _flat(self._values[id], ref)]
        node = Spelling(ref.as_a(Call).op_type, dict(ref.as_a(Call).attributes), [*inputs], len(graph.results))
        self._emit(
            ref, node, _shaped_like(ref.type, self._values[callee.node.inputs[-1]]), ref.as_a(Call).domain, graph
        )

    def _operator(self, ref: Ref) -> Task:
        op, b = ref.node.op, self.b
        yield from ref.node.inputs
        inputs, start, b.scope = self._operands(ref), b.next_id, ref.node.scope
        lowered = legalised(b, ref, inputs, self.opset)
        if not isinstance(lowered, Spelling):
            depth = self._expansion_depth.get(ref.id, 0) + 1
            if depth > _MAX_EXPANSION_DEPTH:
                raise ExportError(f"{ref} cannot be written at opset {self.opset}: its expansion never ends")
            result = lowered if isinstance(lowered, Ref) else b.tuple_(lowered)
            self._expansion_depth |= dict.fromkeys(range(start, b.next_id), depth)
            yield from self._becomes(ref, result, start)
            return
        for key in reversed(op.graphs if isinstance(op, Foreign) else ("body",) if isinstance(op, Repeating) else ()):
            yield from self._graph_attribute(ref, lowered, key)
        if self._graphs[ref.scope] is not self.main and ref.misfits:
            lowered.inputs[:] = hidden = [source and with_hidden_shape(b, source) for source in lowered.inputs]
            yield from (source.id for source in hidden if source)
        for source in lowered.inputs:
            if source and (type(source.node.type) in (TupleType, FunctionType)):
                raise ExportError(f"ONNX cannot pass {source.type} to {ref}")
        self._emit(ref, lowered, ref.node.type, getattr(op, "domain", ""))

    def _graph_attribute(self, ref: Ref, node: Spelling, key: str) -> Task:
        """Turn the last operand into a graph. That is a copy, since one function may be the body of several loops."""
        b, function = self.b, node.inputs.pop()
        if function is None or not isinstance(function.op, Fn):
            raise ExportError(f"ONNX has no function values, and the {key} of {ref} is not known")
        start = b.next_id
        with b.inside(ref.scope):
            copy = regions.copy_function(b, function)
        self._note(sorted(range(start, b.next_id), key=self._place))
        (title,) = _titles(function, key)
        node.attrs[key] = graph = LoweredGraph(title, self._graphs[ref.scope].depth + 1)
        graph.loop = ref.op if isinstance(ref.op, Loop) else None
        yield from self._body(copy, graph)

    def _place(self, id: int) -> int:
        """The place in the running order of the node that a staged one is a copy of. Any other comes last."""
        while id in self.b.derived_from:
            id = self.b.derived_from[id]
        return self._places.get(id, len(self._places))

    def _operands(self, ref: Ref) -> list[Ref | None]:
        """The operands, resolved. A tuple stays the node that gave it, so that it can be passed on."""
        values = self._values
        return [(self.b[id] if type(v := values[id]) is tuple else v) if id else None for id in ref.node.inputs]  # type: ignore[misc]

    def _becomes(self, ref: Ref, result: Ref, start: int) -> Task:
        b = self.b
        if len(b.staged) > limits.MAX_NODES:
            raise ExportError(f"with its calls inlined the model has more than {limits.MAX_NODES:,} nodes")
        if result.id >= start and ref.node.name and not result.node.name:
            b.relabel(result, name=ref.node.name, annotations=ref.node.annotations)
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
    def steps(self) -> Iterator[LoweredNode]:
        """The nodes of every lowered graph and function."""
        return (step for graph in self._graphs.values() for step in graph.steps)

    def name_of(self, value: Ref) -> str:
        return self.names.get(value.id) or value.node.value_name

    def _emit(
        self, ref: Ref, node: Spelling, type_: Type, domain: str = "", callee: LoweredGraph | None = None
    ) -> None:
        self._values[ref.id] = value = self._parts(ref, type_)
        outputs = [ref] if value is ref else _flat(value, ref)
        if value is not ref:
            self.names.update(zip((part.id for part in outputs), OUTPUT_NAMES.of(ref.node) or (), strict=False))
        self._graphs[ref.node.scope].steps.append(LoweredNode(ref, node, outputs, domain, callee))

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
    titles = GRAPH_NAMES.of(ref.node) or ()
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
