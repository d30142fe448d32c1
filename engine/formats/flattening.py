"""Evaluating closures, references and explicit memory away."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from passlens.engine.analysis.abstract_evaluation import (
    AbstractCell,
    AbstractClosure,
    AbstractFrame,
    Evaluator,
    ResidualScope,
    Value,
    type_of,
)
from passlens.engine.errors import ExportError
from passlens.engine.ir import (
    MAIN,
    Deep,
    FunctionType,
    Module,
    NewRef,
    Operator,
    Read,
    Ref,
    TensorType,
    Transaction,
    TupleType,
    Write,
    unwind,
)
from passlens.engine.ir.annotations import CONTINUATION, CPS, DEVICE, MEMORY_SCOPE
from passlens.engine.ir.types import AnyType, holds_code
from passlens.engine.ops import AllocStorage, AllocTensor, Invoke, Marker

_ADVICE = "PartialEval,DeadCodeElimination may remove it, or save the program as a .ir file"


def flattened(module: Module) -> Module:
    """The `first_order` form of a module that does not have it."""
    flat = Module(module.info)
    flat.next_id = module.next_id  # unknown sizes are named for ids, so no id may be used again
    b, flattener = Transaction(flat, "first_order"), _Flattener(module)
    for name in flattener.wanted:
        function = module.function(name)
        if name == MAIN and any(holds_code(ref.type) for ref in module.inputs):
            raise ExportError("main takes a function or a reference, which ONNX cannot express")
        b.define(name, unwind(flattener.rebuild(b, function)))
    b.commit()
    return flat


class _Jump(NamedTuple):
    """A branch's final call of a continuation from outside it. Both branches of an `if` can share one copy of it."""

    continuation: AbstractClosure
    value: Value


class _Flattener(Evaluator):
    """Evaluates closures, references and explicit memory away, and leaves a plain graph."""

    def __init__(self, source: Module) -> None:
        super().__init__(source)
        #: The global functions that stay. The list grows as calls of them are met.
        self.wanted = [MAIN]
        self._named = {MAIN}
        #: What Invoke has written into each allocated tensor.
        self._filled: dict[AbstractCell, Value] = {}

    def function(self, function: Ref, frame: AbstractFrame) -> Deep[Ref]:
        if function.id == self.source.main.id and CPS.of(function.node):
            *params, continuation, body = function.node.inputs
            frame[continuation] = _Identity()
            function = Ref(self.source, function.id, function.node._replace(inputs=(*params, body), annotations={}))
        return super().function(function, frame)

    def call(self, id: int, callee: Value, arguments: list[Value], frame: AbstractFrame) -> Deep[Value]:
        if type(callee) is _Identity:
            return arguments[0]
        if type(callee) is not AbstractClosure:
            raise ExportError(f"the function that {self.source[id]} calls is known only at run time; {_ADVICE}")
        if callee.function.id in self.flow.recursive or self.steps_left < 0:
            name = callee.name or callee.function.node.value_name or "fn"
            why = "is recursive" if self.steps_left >= 0 else "grows too large when its calls are written out"
            raise ExportError(f"the function {name} {why}, which ONNX cannot express; {_ADVICE}")
        if callee.name and getattr(self.nodes[id].op, "op_type", ""):
            if callee.name not in self._named:
                self._named.add(callee.name)
                self.wanted.append(callee.name)
            return (
                yield self.emit(id, self.nodes[id].op, [self.b.global_(callee.name, callee.type), *arguments], frame)
            )
        if CONTINUATION.of(callee.function.node) and callee.home is not self.place:
            return _Jump(callee, *arguments)
        return (yield self.inline(callee, arguments))

    def branch(self, id: int, condition: Value, frame: AbstractFrame) -> Deep[Value]:
        condition = yield self.residual(condition)
        known = condition.type.ints if isinstance(condition.type, TensorType) else None
        # In continuation-passing style the type is `any`, and does not tell what the branches hand on.
        if known and (holds_code(type_ := self.nodes[id].type) or isinstance(type_, AnyType)):
            return (yield self.arm(id, bool(known[0]), frame))
        arms: list[tuple[ResidualScope, Value]] = yield self.arms(id, frame)
        targets = {value.continuation if type(value) is _Jump else None for _, value in arms}
        if len(targets) > 1:
            raise ExportError(f"the branches of {self.source[id]} go on in different ways; {_ADVICE}")
        (target,) = targets
        arms = [(place, value.value if target else value) for place, value in arms]
        if any(holds_code(type_of(value)) for _, value in arms):
            raise ExportError(f"{self.source[id]} chooses a function or a reference at run time; {_ADVICE}")
        result = yield self.joined(id, condition, arms, frame)
        return (yield self.call(id, target, [result], frame)) if target else result

    def operate(self, id: int, op: Operator, operands: list[Value], frame: AbstractFrame) -> Deep[Value]:
        if isinstance(op, Marker):
            return operands[0]
        if isinstance(op, AllocStorage):
            return ()
        if isinstance(op, NewRef | AllocTensor):
            cell = AbstractCell(self.b.var(self.nodes[id].type))
            if isinstance(op, NewRef):
                self.store[cell] = operands[0]
            return cell
        if isinstance(op, Read):
            return self._content(operands[0], self.store)
        if isinstance(op, Write):
            return self._write(operands[:1], operands[1:], self.store)
        if isinstance(op, Invoke):
            function, inputs, outputs = operands
            results = yield self.call(id, function, list(inputs), frame)
            if len(outputs) > 1 and type(results) is Ref:
                results = tuple(self.b.item(results, index) for index in range(len(outputs)))
            return self._write(outputs, results if type(results) is tuple else (results,), self._filled)
        return (yield self.emit(id, op, operands, frame))

    def copy(self, id: int, op: Operator, inputs: Sequence[Ref | None], frame: AbstractFrame) -> Ref:
        """Copy a node without its device. The copies between devices are gone, so the devices must go too."""
        made = super().copy(id, op, inputs, frame)
        return (
            self.b.annotate(made, **DEVICE.set_to(None), **MEMORY_SCOPE.set_to(None)) if made.node.annotations else made
        )

    def residual(self, value: Value) -> Deep[Ref]:
        if type(value) is AbstractCell and not holds_code(value.type):  # an allocated tensor
            value = self._content(value, self._filled)
        if type(value) in (AbstractCell, _Jump, _Identity):
            raise ExportError(f"a reference or a continuation leaves its function; {_ADVICE}")
        return super().residual(value)

    def close(self, result: Value) -> Deep[Ref]:
        if type(result) is not _Jump and holds_code(type_of(result)):
            raise ExportError(f"a result is a function or a reference, which ONNX cannot express; {_ADVICE}")
        return super().close(result)

    def residual_function(self, closure: AbstractClosure) -> Deep[Ref]:
        return self.function(closure.function, AbstractFrame(closure.frame))

    def read(self, id: int, frame: AbstractFrame) -> Value:
        value = super().read(id, frame)
        return self._filled.get(value, value) if type(value) is AbstractCell else value

    def _content(self, cell: Value, store: dict[AbstractCell, Value]) -> Value:
        if type(cell) is not AbstractCell or cell not in store:
            raise ExportError(f"a reference or an allocated tensor is read where its content is unknown; {_ADVICE}")
        return store[cell]

    def _write(self, cells: Sequence[Value], values: Sequence[Value], store: dict[AbstractCell, Value]) -> tuple[()]:
        for cell, value in zip(cells, values, strict=True):
            if type(cell) is not AbstractCell or cell.ref.scope is not self.place.scope:
                raise ExportError(f"a branch or a loop writes to a reference from outside it; {_ADVICE}")
            store[cell] = value
        return ()


class _Identity:
    """The continuation that `main` is given."""

    type = FunctionType((), TupleType(()))
