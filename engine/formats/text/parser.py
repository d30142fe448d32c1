"""Building a module from the syntax tree of its text."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from lark import Token

from passlens.engine import ops  # noqa: F401  (operators are found by name)
from passlens.engine.errors import IllTyped, ModelError
from passlens.engine.formats import limits, wellformed
from passlens.engine.formats.options import LoadOptions
from passlens.engine.formats.text.literals import Attribute, Notes, blaming, error_at, keywords, make_operator, unquoted
from passlens.engine.formats.text.outputs import default_outputs
from passlens.engine.formats.text.syntax import Syntax, syntax_tree
from passlens.engine.ir import (
    ANY,
    MAIN,
    UNSIZED,
    Call,
    Deep,
    Dim,
    FunctionType,
    If,
    Item,
    Let,
    Module,
    Operator,
    OperatorValue,
    Output,
    Ref,
    Scope,
    Tensor,
    TensorType,
    Transaction,
    Tuple,
    TupleType,
    Type,
    Value,
    Var,
    dtypes,
    sizes,
    types,
    unwind,
)
from passlens.engine.ir.annotations import BROKEN, CONTINUATION, FAULT
from passlens.engine.ir.validation import validate


def read_module(text: str, elided: Callable[[TensorType], Tensor] | None, options: LoadOptions) -> Module:
    return _Reader().read(syntax_tree(text, elided, options))


def _value_name(token: Token) -> str:
    """`%x`, `%x'1` and `%"x"` are all called x. `%1` and `_` have no name."""
    text = token[1:] if token.endswith('"') else token[1:].rpartition("'")[0] or token[1:]
    return "" if text.isdigit() else unquoted(token, text)


class _Reader:
    """Builds a module from a syntax tree, with a method for each kind of expression.

    Those that have parts are `Deep`.
    """

    def __init__(self) -> None:
        self.b = Transaction(Module(), "parse")
        self.definitions: dict[str, Syntax] = {}
        #: The global functions, with None for one that is being read.
        self.functions: dict[str, Ref | None] = {}
        self.shared: dict[str, int] = {}
        self.visible = self.shared
        #: What each name of the innermost scope hides.
        self.hidden: dict[str, int | None] = {}
        self.unknowns: dict[str, Dim] = {"?": UNSIZED}
        self.effects: dict[int, Token] = {}
        self.nesting = 0
        self.branches = 0
        self.near = Token("", "", line=1, column=1)

    def read(self, tree: Syntax) -> Module:
        b, outputs = self.b, []
        for part in tree.children:
            self.near, *rest = part.children
            if part.data == "definition":
                name = unquoted(self.near, self.near.removeprefix("@"))
                if self.definitions.setdefault(name, part) is not part:
                    raise error_at(self.near, f"the function {name} is defined twice")
            elif part.data == "output":
                outputs.append((unquoted(self.near), rest[0] or ANY))
            elif part.data == "opset":
                with blaming(self.near, "opset"):
                    b.info = b.info._replace(opset=int(np.int16(int(self.near))))
            elif part.data == "envelope":
                with blaming(self.near, "base64 string"):
                    b.info = b.info._replace(envelope=base64.b64decode(self.near[1:-1], validate=True))
        if MAIN not in self.definitions:
            raise ModelError("there is no function called main; a model starts as fn main(%x: f32[2]) { ... }")
        for part in tree.children:
            if part.data == "binding":
                unwind(self.binding(*part.children))
                if b[self.visible[part.children[0]]].node.inputs:
                    raise error_at(part.children[0], "only a constant can stand outside a function")
        for name in self.definitions:
            b.define(name, self.functions.get(name) or unwind(self.definition(name)))
        self._name_outputs(outputs)
        self._forget_faults()
        b.commit()
        for id, token in self.effects.items():
            if id not in b.module.nodes:
                raise error_at(token, f"nothing reads this {token}, so it would never run; write let _ = {token}(...)")
        validate(module := b.module)
        if module.info.envelope:
            from passlens.engine.formats.onnx.edited_signature import as_shown

            module.info = as_shown(module.info, module.signature, types.fields_of(module.result.type))
        return module

    def _forget_faults(self) -> None:
        """The text of a broken model parses only once it has been mended."""
        for id in [
            id for id, node in self.b.staged.items() if FAULT.key in node.annotations or BROKEN.key in node.annotations
        ]:
            self.b.annotate(self.b[id], **FAULT.set_to(None), **BROKEN.set_to(None))

    def _name_outputs(self, stated: Sequence[tuple[str, Type]]) -> None:
        main: Any = self.functions[MAIN]
        outputs = default_outputs(main)
        if stated and len(stated) != len(outputs) and main.type.result is not ANY:
            raise ModelError(f"main has {len(outputs)} results, but {len(stated)} outputs are named")
        named = tuple(Output(name, self._localised(declared)) for name, declared in stated)
        self.b.info = self.b.info._replace(outputs=named or outputs)

    def definition(self, name: str) -> Deep[Ref]:
        outer = self.visible, self.nesting, self.branches
        self.visible, self.nesting, self.branches = {}, 0, 0
        self.functions[name] = None
        with self.b.inside(None):
            function = self.functions[name] = yield self.function(*self.definitions[name].children)
        self.visible, self.nesting, self.branches = outer
        return function

    def expression(self, tree: Syntax, **context: Any) -> Deep[Ref]:
        self.nesting += 1
        if self.nesting > limits.MAX_TEXT_NESTING:
            message = f"expressions are nested more than {limits.MAX_TEXT_NESTING:,} deep; give the parts names"
            raise error_at(self.near, message)
        if tree.children and type(tree.children[0]) is Token:
            self.near = tree.children[0]
        made = getattr(self, tree.data)(*tree.children, **context)
        ref = made if type(made) is Ref else (yield made)
        self.nesting -= 1
        return ref

    def variable(self, token: Token) -> Ref:
        id = self.visible.get(token) or self.shared.get(token)
        if not id:
            raise error_at(token, f"{token[:80]} is not defined here (a recursive fn must state its result: -> type)")
        return self.b[id]

    def global_(self, token: Token) -> Deep[Ref]:
        name = unquoted(token, token[1:])
        if name not in self.definitions:
            raise error_at(token, f"there is no function called {name[:80]}")
        function = self.functions[name] if name in self.functions else (yield self.definition(name))
        stated = function.type if function else self._stated_type(self.definitions[name].children[1])
        if stated is None:
            raise error_at(token, f"{name} is recursive, so it must state its result, as in fn {name}(...) -> f32[2]")
        return self.b.global_(name, stated)

    def constant(self, value: Any) -> Ref:
        if isinstance(value, Tensor):
            return self.b.const(value)
        with blaming(self.near, "constant"):
            array = np.array(value)
            if array.dtype.kind in "Ou":
                raise ValueError("its integers do not fit in i64")
            return self.b.const(value, dtypes.FLOAT32 if array.size and array.dtype.kind == "f" else None)

    def operator_value(self, operator: Operator) -> Ref:
        return self.b.add(OperatorValue(operator=operator), type=ANY)

    def operator_call(self, name: Token, *arguments: Any, declared: Type | None = None, **attrs: Any) -> Deep[Ref]:
        op = make_operator(name, attrs | keywords(arguments))
        ref = self._add(name, op, (yield self._operands(arguments)), declared)
        if ref.has_effect:
            self.effects[ref.id] = name
        return ref

    def call(self, callee: Syntax, bracket: Token, *arguments: Any) -> Deep[Ref]:
        with blaming(bracket, "call"):
            op = wellformed.operator(Call, keywords(arguments))
        return self._add(bracket, op, (yield self._values((callee, *arguments))))

    def item(self, source: Syntax, index: Token) -> Deep[Ref]:
        return self._add(index, Item(index=int(index[1:20])), [(yield self.expression(source))])

    def tuple_(self, bracket: Token, *fields: Syntax) -> Deep[Ref]:
        return self._add(bracket, Tuple(), (yield self._values(fields)))

    def group(self, _: Token, inner: Syntax) -> Deep[Ref]:
        return (yield self.expression(inner))

    def noted(self, inner: Syntax, notes: Notes, **context: Any) -> Deep[Ref]:
        if inner.data == "variable":
            raise error_at(notes.start, f"notes belong where {inner.children[0]} is defined")
        return self.b.update((yield self.expression(inner, **context)), **notes.fields)

    def if_(self, word: Token, condition: Syntax, *branches: Syntax) -> Deep[Ref]:
        inputs, scopes = [(yield self.expression(condition))], []
        self.branches += 1
        for branch in branches:
            with self._scope() as scope:
                scopes.append(scope)
                inputs.append((yield self.block(*branch.children)))
        self.branches -= 1
        return self._add(word, If(then_scope=scopes[0], else_scope=scopes[1]), inputs)

    def function(self, start: Token, signature: Syntax, block: Syntax) -> Deep[Ref]:
        *parameters, ending = signature.children
        result, notes = ending.children
        nesting = self.nesting
        if notes and notes.fields.get("annotations", {}).get(CONTINUATION.key):  # ToCPS opens one for each call
            self.nesting = 0
        with self._scope() as scope:
            params = []
            for parameter in parameters:
                token, declared, own_notes, default = parameter.children
                declared = self._localised(declared or (default.type._replace(values=None) if default else ANY))
                if default and types.conflict(declared, default.type):
                    raise error_at(token, f"{token} is {declared}, but its default is {default.type}")
                params.append(self._new_variable(token, declared, own_notes, default))
            first = self.b.next_id
            body = self._ascribed((yield self.block(*block.children)), result, start, first)
        self.nesting = nesting
        function = self.b.fn(scope, params, body)
        return self.b.update(function, **notes.fields) if notes else function

    def block(self, _: Token, *parts: Syntax) -> Deep[Ref]:
        lets = []
        for statement in parts[:-1]:
            if let := (yield getattr(self, statement.data)(*statement.children)):
                lets.append(let)
        body = yield self.expression(parts[-1])
        for value, variable, notes in reversed(lets):
            body = self.b.add(Let(), value, variable, body, **(notes.fields if notes else {}))
        return body

    def binding(self, token: Token, declared: Type | None, value: Syntax) -> Deep[None]:
        self._define(token, (yield self._named_value(token, declared, value)))

    def unpacking(self, *parts: Any) -> Deep[None]:
        *targets, value = parts
        source = yield self.expression(value, **({"outputs": len(targets)} if _is_operator_call(value) else {}))
        if isinstance(source.type, TupleType) and len(source.type.fields) != len(targets):
            raise error_at(targets[0], f"{len(targets)} names cannot take the fields of {source.type}")
        for index, token in enumerate(targets):
            item = self._add(token, Item(index=index), [source])
            self._define(token, self.b.update(item, value_name=_value_name(token)))

    def let(
        self, own: Notes | None, token: Token, declared: Type | None, notes: Notes | None, tree: Syntax
    ) -> Deep[Any]:
        ahead = tree.data == "function" and self._stated_type(tree.children[1])
        variable = self._new_variable(token, self._localised(declared) if declared else ahead, notes) if ahead else None
        value = yield self._named_value(token, None if ahead else declared, tree)
        if variable is not None and types.conflict(value.type, variable.type):
            raise error_at(token, f"{token} is {value.type}, not {variable.type}")
        if variable is None:
            type_ = self._narrowed(value.type, declared, token) if declared else value.type
            # A variable may promise less of its function than is true, as a continuation's does.
            type_ = self._localised(declared) if isinstance(declared, FunctionType) else type_
            variable = self._new_variable(token, type_, notes)
        return value, variable, own

    def _named_value(self, token: Token, declared: Type | None, tree: Syntax) -> Deep[Ref]:
        self.near, first = token, self.b.next_id
        value = yield self.expression(tree, **({"declared": declared} if _is_operator_call(tree) else {}))
        value = self._ascribed(value, declared, token, first)
        if (
            value.id >= first
            and not value.node.value_name
            and not isinstance(value.op, Var)
            and (name := _value_name(token))
        ):
            return self.b.update(value, value_name=name)
        return value

    def _operands(self, arguments: Sequence[Any]) -> Deep[list[Value]]:
        """Like `_values`, but `_` is an omitted operand, and a bare number is left to take its neighbours' type."""
        operands: list[Value] = []
        for argument in arguments:
            if type(argument) is Token:
                operands.append(None)
            elif type(argument) is not Attribute:
                bare = argument.data == "constant" and type(argument.children[0]) in (int, float)
                operands.append(argument.children[0] if bare else (yield self.expression(argument)))
        return operands

    def _values(self, arguments: Sequence[Any]) -> Deep[list[Value]]:
        values = []
        for argument in arguments:
            if type(argument) is Token:
                raise error_at(argument, "only an operator's operand can be omitted")
            if type(argument) is not Attribute:
                values.append((yield self.expression(argument)))
        return values

    def _add(self, token: Token, op: Operator, inputs: Sequence[Value], declared: Type | None = None) -> Ref:
        try:
            ref = self.b.add(op, *inputs)
        except IllTyped as error:
            if declared and self.branches:  # a branch that the known sizes never take keeps its type
                ref = self.b.add(op, *inputs, type=self._localised(declared))
                with suppress(IllTyped):
                    wellformed.type_despite_conflict(op, ref.input_types)
                    return ref
            raise error_at(token, str(error)) from error
        except (OverflowError, KeyError, ValueError) as error:
            raise error_at(token, f"a number does not fit the operands of {op.label}") from error
        except (TypeError, AttributeError) as error:
            raise error_at(token, f"these are not the operands and attributes that {op.label} takes") from error
        for given, made in zip(inputs, ref.node.inputs, strict=False):
            if type(given) in (int, float) and self.b[made].dtype == dtypes.STRING:
                raise error_at(token, f"{given} does not fit the strings that {op.label} is given")
            if type(given) is float and dtypes.is_integer(self.b[made].dtype) and not given.is_integer():
                raise error_at(token, f"{given} does not fit the integer operands of {op.label}")
        return ref

    def _ascribed(self, ref: Ref, declared: Type | None, token: Token, first: int) -> Ref:
        """Check `ref` against its stated type. A node made since `first` takes what that adds to inference."""
        if declared is None:
            return ref
        narrowed = self._narrowed(ref.type, declared, token)
        return self.b.update(ref, type=narrowed) if ref.id >= first and narrowed != ref.type else ref

    def _narrowed(self, inferred: Type, declared: Type, token: Token) -> Type:
        if declared == inferred:
            return inferred
        for label, dim in types.bind_sizes(declared, inferred).items():
            if label.startswith("?") and dim != UNSIZED:
                self.unknowns.setdefault(label, dim)
        if types.conflict(inferred, declared := self._localised(declared)):
            raise error_at(token, f"{token} gives {inferred}, not {declared}")
        return types.refine(declared, inferred)

    def _localised(self, declared: Type) -> Type:
        """`declared`, with the text's own labels for unknown sizes turned into the module's."""
        labels = sorted(symbol.name for symbol in types.symbols_in(declared) if symbol.kind == "unknown")
        for label in labels:
            self.unknowns.setdefault(label, sizes.unknown(f"{self.b.next_id}_0_{len(self.unknowns)}"))
        return types.map_sizes(declared, lambda dim: sizes.substitute(dim, self.unknowns)) if labels else declared

    def _stated_type(self, signature: Syntax) -> Type | None:
        *parameters, ending = signature.children
        params, result = tuple(parameter.children[1] or ANY for parameter in parameters), ending.children[0]
        return result and self._localised(FunctionType(params, result))

    def _new_variable(self, token: Token, type_: Type, notes: Notes | None, default: Tensor | None = None) -> Ref:
        fields = notes.fields if notes else {}
        variable = self.b.add(Var(default=default), type=type_, value_name=_value_name(token), **fields)
        self._define(token, variable)
        return variable

    def _define(self, token: Token, ref: Ref) -> None:
        if token == "_":
            return
        if token in self.hidden:
            raise error_at(token, f"{token[:80]} is defined twice")
        self.hidden[token] = self.visible.get(token)
        self.visible[token] = ref.id

    @contextmanager
    def _scope(self) -> Iterator[Scope]:
        outer, self.hidden = self.hidden, {}
        with self.b.nested() as scope:
            yield scope
        for name, id in self.hidden.items():
            self.visible[name] = id or 0
        self.hidden = outer


def _is_operator_call(tree: Syntax) -> bool:
    return bool((tree.children[0] if tree.data == "noted" else tree).data == "operator_call")
