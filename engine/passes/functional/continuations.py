"""Continuation-passing style, in which no function returns.

Each function takes one more parameter, k, and ends by calling it with its result. A caller therefore has to hand over
all that it still meant to do: the steps after a call move into a new function, whose parameter is the call's result.
An `if` does the same with the steps after it, once, so that its two branches can both end by calling them.

Operators and primitives are the machine's own steps, and stay direct. Where one takes a function, as Loop does, it gets
a wrapper that supplies the identity for k. Where one is passed as a function, it gets a wrapper that takes a k.

A scope is converted in one walk over its steps. Each call leaves a continuation open, and they are all closed at the
end, last first, so a long chain of calls needs no recursion. Operators keep their ids. What a continuation returns is
the answer of the whole program, and so has no type of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from passlens.engine.analysis.bindings import is_sealed
from passlens.engine.analysis.dataflow import Dataflow
from passlens.engine.errors import PassError
from passlens.engine.ir import (
    ANY,
    MAIN,
    Call,
    Container,
    Deep,
    Fn,
    FunctionType,
    Global,
    If,
    Module,
    OperatorValue,
    Ref,
    Scope,
    Structure,
    Transaction,
    Tuple,
    TupleType,
    Type,
    encloses,
    unwind,
)
from passlens.engine.ir.annotations import CONTINUATION, CPS
from passlens.engine.ir.names import Namespace
from passlens.engine.ir.regions import clone, move_function, region
from passlens.engine.ops import Kill, Marker
from passlens.engine.passes.functional.wrappers import parameter_types, wrapper
from passlens.engine.rewrite import Pass

_Lets = list[tuple[Ref, Ref]]


class ToCPS(Pass):
    """Converts to continuation-passing style: each function passes its result on instead of returning it."""

    opt_level = 1
    example = """
    fn main(%x: f32[n], %c: bool[]) {
      %s = @square(%x)
      Add(if %c { Neg(%s) } else { @square(%s) }, %x)
    }
    fn square(%a: f32[n]) { Mul(%a, %a) }
    """

    def transform(self, module: Module) -> None:
        if CPS.of(module.main.node):
            return
        # Callers and callees change together, or the module would not run in between.
        b = Transaction(module, "pass_continuations", module.main)
        converter = _Converter(b)
        for name in module.functions:
            if not converter.is_direct((function := module.function(name)).id):
                b.define(name, b.annotate(unwind(converter.function(function)), **CPS.set_to(True)))
        b.commit()


class UnCPS(Pass):
    """Leaves continuation-passing style: main gets the identity as its continuation, and returns its result."""

    opt_level = 1
    example = ToCPS.example
    example_pipeline = "ToCPS,UnCPS"

    def transform(self, module: Module) -> None:
        main = module.main
        *params, body = main.operands
        last = params.pop() if params else None
        if last is None or not isinstance(last.type, FunctionType) or len(last.type.params) != 1:
            raise PassError("main is not in continuation-passing style: its last parameter is not a continuation")
        if higher := [param for param in params if isinstance(param.type, FunctionType)]:
            raise PassError(
                f"main takes the function {higher[0].node.value_name}, which would still expect a continuation"
            )
        b = Transaction(module, "return_directly", main)
        self._spare_callers(b)
        with b.inside(main.as_a(Fn).scope):
            identity = wrapper(b, last.type.params, lambda result: result)
            body = b.update(b.lets([(last, identity)], body), type=last.type.params[0])
        b.annotate(b.update(main, inputs=[*params, body]), **CPS.set_to(None))
        b.commit()

    def _spare_callers(self, b: Transaction) -> None:
        """Those who call main still pass a continuation, so they get a copy that takes one."""
        uses = [id for id, node in b.module.nodes.items() if node.op == Global(function=MAIN)]
        name = Namespace(b.module.functions).claim("main_cps")
        for id in uses:
            b.update(b[id], op=Global(function=name))
        if uses:
            b.define(name, clone(b, b[b.module.main.id], {}))


def _converted(type_: Type) -> Type:
    match type_:
        case FunctionType(params, result):
            return FunctionType((*map(_converted, params), _continuation_type(result)), ANY)
        case TupleType(fields):
            return TupleType(tuple(map(_converted, fields)))
        case Container(kind, element):
            return Container(kind, _converted(element))
    return type_


def _continuation_type(result: Type) -> FunctionType:
    return FunctionType((_converted(result),), ANY)


class _Converter:
    """Converts the functions of a module to continuation-passing style."""

    def __init__(self, b: Transaction) -> None:
        self.b, self.module, self.flow = b, b.module, Dataflow(b.module)
        #: The variable that holds each old node's value.
        self._variables: dict[int, Ref] = {}

    def is_direct(self, id: int) -> bool:
        """Whether a value is a function that takes no continuation."""
        function = self.flow.function(id)
        return is_sealed(function.node) if function else isinstance(self.module.nodes[id].op, OperatorValue)

    def function(self, function: Ref) -> Deep[Ref]:
        b, (*params, result) = self.b, function.operands
        with b.nested() as scope:
            params = [b.update(param, scope=scope, type=_converted(param.type)) for param in params]
            self._variables |= {param.id: param for param in params}
            k = b.var(_continuation_type(result.type), "k")
            body = yield self._block(function.as_a(Fn).scope, function, -1, k)
        if function == self.module.main:  # its k will be the identity
            body = b.update(body, type=result.type)
        made = b.fn(scope, [*params, k], body, **function.node.annotations)
        b.derived_from[made.id] = function.id
        return made

    def _block(self, scope: Scope, owner: Ref, position: int, k: Ref) -> Deep[Ref]:
        """The steps of a scope, whose result is an input of `owner`, and then a call of `k`."""
        b, start, steps = self.b, self.b.scope, self.flow.steps[scope]
        result = self.flow.source(owner.node.inputs[position])
        lets: _Lets = []
        # Each call or `if` so far: the lets before it, its continuation's parameter, and what stages it given that.
        waiting: list[tuple[_Lets, Ref, Callable[[Ref], Deep[Ref]]]] = []
        control: Callable[[Ref], Deep[Ref]]
        ending: Callable[[Ref], Deep[Ref]] | None = None
        for ref in map(self.module.__getitem__, steps):
            if isinstance(ref.op, If):
                control = partial(self._branch, ref)
            elif isinstance(ref.op, Call) and not self.is_direct(self.flow.source(ref.node.inputs[0])):
                control = partial(self._call, ref)
            else:
                lets.append((yield self._step(ref)))
                continue
            if ref.id == result == steps[-1]:
                ending = control
                break
            b.scope = Scope(b.scope)
            self._variables[ref.id] = received = b.var(_converted(ref.type), ref.node.value_name)
            b.stands_for(ref, received)
            waiting.append((lets, received, control))
            lets = []
        body = (yield ending(k)) if ending else b.add(Call(), k, self._value(owner, position), type=ANY)
        body = b.lets(lets, body)
        for lets, received, control in reversed(waiting):
            rest = b.fn(received.scope, [received], body, **CONTINUATION.set_to(True))  # type: ignore[arg-type]
            b.scope = rest.scope
            variable = b.var(rest.type, "rest")
            body = b.lets([*lets, (variable, rest)], (yield control(variable)))
        b.scope = start
        return body

    def _branch(self, ref: Ref, k: Ref) -> Deep[Ref]:
        scopes, results = [], []
        for position, old in enumerate(ref.as_a(Structure).scopes, 1):
            with self.b.nested() as scope:
                scopes.append(scope)
                results.append((yield self._block(old, ref, position, k)))
        return self._successor(ref, If(then_scope=scopes[0], else_scope=scopes[1]), [self._value(ref, 0), *results])

    def _call(self, ref: Ref, k: Ref) -> Deep[Ref]:
        yield from ()
        return self._successor(ref, Call(), [*(self._value(ref, at) for at in range(len(ref.node.inputs))), k])

    def _successor(self, ref: Ref, op: Call | If, inputs: list[Ref]) -> Ref:
        made = self.b.add(op, *inputs, type=ANY, name=ref.node.name, span=ref.node.span)
        self.b.derived_from[made.id] = ref.id
        return made

    def _step(self, ref: Ref) -> Deep[tuple[Ref, Ref]]:
        """The let of a node that stays direct."""
        b, direct = self.b, self.is_direct(ref.id)
        type_ = ref.type if direct else _converted(ref.type)
        self._variables[ref.id] = variable = b.var(type_, ref.node.value_name)
        if isinstance(ref.op, Fn):
            return variable, (self._moved(ref) if direct else (yield self.function(ref)))
        read = (
            self._direct
            if isinstance(ref.op, Call) or (ref.op.computes and not isinstance(ref.op, Marker))
            else self._value
        )
        inputs = [read(ref, at) if source else None for at, source in enumerate(ref.node.inputs)]
        return variable, b.update(ref, inputs=inputs, scope=b.scope, type=type_)

    def _moved(self, primitive: Ref) -> Ref:
        for ref in region(primitive, None)[:-1]:
            foreign = (
                not self.is_direct(ref.id)
                if isinstance(ref.op, Global)
                else ref.scope and not encloses(primitive.as_a(Fn).scope, ref.scope)
            )
            if foreign:
                raise PassError(f"a primitive function reads {ref} from outside; pass it as an argument")
        return move_function(self.b, primitive)

    def _held(self, id: int) -> Ref:
        ref = self.module[id]
        if isinstance(ref.op, Global) and not self.is_direct(id):
            return self.b.global_(ref.op.function, _converted(ref.type))
        return self.b.tuple_([]) if isinstance(ref.op, Kill) else self._variables.get(id, ref)

    def _value(self, user: Ref, position: int) -> Ref:
        """An input as the converted program wants it: a function takes a continuation."""
        b, id = self.b, self.flow.source(user.node.inputs[position])
        held = self._held(id)
        if not self.is_direct(id):
            return held
        params = parameter_types(user, position % len(user.node.inputs), self.module[id])
        k = _continuation_type(held.type.result if isinstance(held.type, FunctionType) else ANY)
        return wrapper(b, [*params, k], lambda *given: b.add(Call(), given[-1], b.add(Call(), held, *given[:-1])))

    def _direct(self, user: Ref, position: int) -> Ref:
        """An input as an operator or a primitive wants it: a function returns."""
        b, ref = self.b, self.module[self.flow.source(user.node.inputs[position])]
        held, type_ = self._held(ref.id), ref.type
        if isinstance(ref.op, Tuple) and _converted(type_) != type_:
            return b.tuple_([self._direct(ref, at) for at in range(len(ref.node.inputs))])
        if self.is_direct(ref.id) or not isinstance(type_, FunctionType):
            return held

        def body(*given: Ref) -> Ref:
            return b.add(Call(), held, *given, wrapper(b, [type_.result], lambda result: result), type=type_.result)

        return wrapper(b, type_.params, body)
