"""Partial evaluation: running all of a program that does not depend on its inputs.

The evaluator follows tuples, closures and cells. Here it also computes: a pure operator on constants becomes a
constant, an `if` on a known condition becomes its branch, and a known function is inlined. Everything else is emitted
as a let, in the order in which it was met, so effects keep their order and no work is done twice. Many of those lets
end up unused, and DeadCodeElimination takes them.

A `read` is answered from a model of the store. The model knows only what happened on the one path that led here, so it
is forgotten whenever something else might have run: after an `if` that could go either way, after a call that was not
inlined, and after a write through a reference that could be any.

Inlining a recursive function may never end. It is done only while some argument is known, which might stop the
recursion, and only so deep. One budget of steps bounds all inlining, as two calls in a body double the work each time.
It goes to `main` first, then to what that still calls. The functions left over share a little of it: in a chain of
calls, each would otherwise take in all that follow it.
"""

from __future__ import annotations

from contextlib import suppress

from passlens.engine.analysis.abstract_evaluation import AbstractCell, AbstractClosure, AbstractFrame, Evaluator, Value
from passlens.engine.analysis.bindings import is_sealed, open_functions
from passlens.engine.analysis.calls import globals_in
from passlens.engine.ir import (
    MAIN,
    Deep,
    FunctionType,
    Item,
    Module,
    NewRef,
    Operator,
    Read,
    Ref,
    Refusal,
    TensorType,
    Transaction,
    TupleType,
    Write,
    folding,
    types,
    unwind,
)
from passlens.engine.ir.annotations import CONTINUATION
from passlens.engine.passes.simplify.folding import require_one_meaning
from passlens.engine.rewrite import Pass

MAX_UNROLLING = 256
# Folding may make a constant larger than its operands only up to this many bytes.
_MAX_GROWTH = 1 << 20
_STEPS_FOR_THE_UNREACHED = 2000


class PartialEval(Pass):
    """Evaluates all that does not depend on the inputs: calls, branches, tuples and references."""

    opt_level = 1
    aliases = ("PartialEvaluate",)
    example_pipeline = "PartialEval,DeadCodeElimination,RemoveUnusedFunctions"
    example = """
    fn main(%x: f32[n]) { @power(%x, 3) }
    fn power(%x: f32[n], %k: i64[]) -> f32[n] {
      if Equal(%k, 1) { %x } else { Mul(%x, @power(%x, Sub(%k, 1))) }
    }
    """

    def transform(self, module: Module) -> None:
        evaluator = _PartialEvaluator(module.copy())
        waiting = {function.id: function for function in open_functions(evaluator.source)}

        def evaluate(id: int) -> None:
            if function := waiting.pop(id, None):
                b = Transaction(module, "evaluate_function", function)
                b.replace(function, unwind(evaluator.rebuild(b, function)))
                b.commit()

        reached, seen = [MAIN], {MAIN}
        for name in reached:
            evaluate(module.functions[name])
            reached += (named := [each for each in globals_in(module, module.functions[name]) if each not in seen])
            seen.update(named)
        evaluator.steps_left = min(evaluator.steps_left, _STEPS_FOR_THE_UNREACHED)
        for id in list(waiting):
            evaluate(id)


class _PartialEvaluator(Evaluator):
    """The evaluator of PartialEval."""

    def __init__(self, source: Module) -> None:
        super().__init__(source)
        #: The known arguments of each recursive call that is being unrolled.
        self._unrolling: list[tuple[int, list[object]]] = []
        #: Inside a primitive, which is copied as it is.
        self._sealed = False
        #: What each operator gave on constants. Each unrolling of a recursion asks the same again.
        self._answers: dict[object, Value] = {}

    def rebuild(self, b: Transaction, function: Ref) -> Deep[Ref]:
        self._answers.clear()  # they are nodes of the last transaction
        return super().rebuild(b, function)

    def needs_let(self, ref: Ref) -> bool:
        return not self._sealed or super().needs_let(ref)

    def call(self, id: int, callee: Value, arguments: list[Value], frame: AbstractFrame) -> Deep[Value]:
        if type(callee) is AbstractClosure and self._may_inline(callee):
            if callee.function.id not in self.flow.recursive:
                return (yield self.inline(callee, arguments))
            call = callee.function.id, list(map(_known_part, arguments))
            # With the same known arguments as before, the recursion would learn nothing.
            progress = any(part is not None for part in call[1]) and call not in self._unrolling[-1:]
            if progress and len(self._unrolling) < MAX_UNROLLING:
                self._unrolling.append(call)
                result = yield self.inline(callee, arguments)
                self._unrolling.pop()
                return result
        result = yield self.emit(id, self.nodes[id].op, [callee, *arguments], frame)
        self.store.clear()
        return result

    def branch(self, id: int, condition: Value, frame: AbstractFrame) -> Deep[Value]:
        if not self._sealed and _is_constant(condition) and condition.tensor.size == 1:
            return (yield self.arm(id, bool(condition.scalar), frame))
        result = yield self.joined(id, condition, (yield self.arms(id, frame)), frame)
        self.store.clear()
        return result

    def operate(self, id: int, op: Operator, operands: list[Value], frame: AbstractFrame) -> Deep[Value]:
        if isinstance(op, Read) and operands[0] in self.store:
            return self.store[operands[0]]
        inputs = []
        for value in operands:
            inputs.append(value if value is None or type(value) is Ref else (yield self.residual(value)))
        is_static = op.transparent and not self._sealed and all(map(_is_constant, inputs))
        question = (op, *(ref.tensor for ref in inputs if ref)) if is_static else None
        if question in self._answers:
            return self._answers[question]
        made = self.copy(id, op, inputs, frame)
        if not self._sealed and (folded := self._folded(made)) is not None:
            if question:
                self._answers[question] = folded
            return folded
        result = self.bound(made)
        if isinstance(op, NewRef):
            self.store[AbstractCell(result)] = operands[0]
            return AbstractCell(result)
        if isinstance(op, Write) and type(operands[0]) is AbstractCell:
            self.store[operands[0]] = operands[1]
        elif isinstance(op, Write) or any(ref and type(ref.type) is FunctionType for ref in inputs):
            self.store.clear()
        return result

    def residual_function(self, closure: AbstractClosure) -> Deep[Ref]:
        """A closure is staged once, and where it was made, so that every later use can see it."""
        if closure.name:
            return self.b.global_(closure.name, closure.type)
        if closure.residual is None:
            place, sealed = self.place, self._sealed
            self.enter(closure.home)
            self._sealed = sealed or is_sealed(closure.function.node)
            if closure.function.id in self.flow.recursive:
                closure.residual = self.b.var(closure.type, closure.function.node.value_name)
            function = yield self.function(closure.function, AbstractFrame(closure.frame))
            self._sealed = sealed
            closure.residual = self.bound(function, closure.residual)
            self.enter(place)
        return closure.residual

    def _may_inline(self, callee: AbstractClosure) -> bool:
        node = callee.function.node
        # Inlining the rest of a program into both branches of each `if` would double it every time.
        joins = CONTINUATION.of(node) and callee.home is not self.place
        return self.steps_left > 0 and not (self._sealed or joins or is_sealed(node))

    def _folded(self, ref: Ref) -> Value:
        op, type_ = ref.op, ref.type
        if not (op.computes or isinstance(op, Item)) or not op.transparent or super().needs_let(ref):
            return None
        if isinstance(type_, TensorType) and type_.dtype.kind in "iub" and not type_.quant and type_.ints is not None:
            return self.b.known_constant(ref)
        if not all(map(_is_constant, ref.operands)):
            return None
        size = types.nbytes(type_)
        if isinstance(size, int) and size > _MAX_GROWTH + sum(each.tensor.nbytes for each in ref.operands):
            return None
        with suppress(Refusal):
            require_one_meaning(ref)
            tensors = folding.fold(op, [each.tensor if each else None for each in ref.inputs], type_)
            constants = tuple(map(self.b.const, tensors))
            return constants if isinstance(type_, TupleType) else constants[0]
        return None


def _is_constant(value: Value) -> bool:
    return type(value) is Ref and value.is_const


def _known_part(value: Value) -> object:
    if type(value) is tuple:
        return tuple(map(_known_part, value))
    return value.tensor if _is_constant(value) else None if type(value) is Ref else value
