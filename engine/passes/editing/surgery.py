"""A transaction that may change the signature of a model and the types of its values."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping

from passlens.engine.errors import IllTyped, PassError, did_you_mean
from passlens.engine.execute import output_names
from passlens.engine.ir import (
    ANY,
    MAIN,
    UNSIZED,
    Fn,
    FunctionType,
    Item,
    Let,
    Module,
    Node,
    Output,
    Ref,
    TensorType,
    Transaction,
    Tuple,
    TupleType,
    Type,
    Var,
    encloses,
    sizes,
    types,
)
from passlens.engine.ir.annotations import CPS
from passlens.engine.ir.inference import infer, name_unknowns
from passlens.engine.ir.module import reachable
from passlens.engine.ir.regions import region
from passlens.engine.passes.editing import addresses


class Surgery(Transaction):
    """A transaction on `main` that may change its inputs, its outputs and what its values are.

    An ordinary commit only makes types more precise. `finish` infers them anew below all that was changed.
    """

    def __init__(self, module: Module, rule: str) -> None:
        super().__init__(module, rule)
        if CPS.of(module.main.node):
            raise PassError("a model in continuation-passing style cannot be edited; edit it before ToCPS")
        self.scope = self._top = module.main.as_a(Fn).scope
        self.inputs = module.inputs
        #: The ids of the lets around the result, outermost first. They hold effects, and nodes that nothing reads.
        self._lets: list[int] = []
        result = module.result
        while isinstance(result.op, Let):
            self._lets.append(result.id)
            result = result.operands[2]
        self._result = result
        self.outputs = self.named_results(result, module)
        self._old_outputs = dict(self.outputs)
        #: Called on each node whose operands changed, before it is typed. It may restage that node.
        self.repair: Callable[[Ref], None] = lambda ref: None
        #: Whether each node still computes what it did, so that its old type is true where none can be inferred.
        self.keeps_values = False
        #: The node that the name `it` stands for, while one edit is made at many places.
        self.it = 0
        self._values: dict[str, Ref] | None = None

    def named_results(self, result: Ref, model: Module) -> list[tuple[str, Ref]]:
        """Each output in the result of a model, or in a copy of that result, with its name."""
        names = output_names(model)
        if len(names) == 1:
            return [(names[0], result)]
        fields = result.operands if isinstance(result.op, Tuple) else [self.item(result, i) for i in range(len(names))]
        return list(zip(names, fields, strict=True))

    @property
    def values(self) -> Mapping[str, Ref]:
        """The values outside all branches and bodies, by the names that they had before the edit."""
        if self._values is None:
            module = self.module
            variables = {module.nodes[id].inputs[0]: module[id].operands[1] for id in self._lets}
            visible = (ref for ref in region(module.main, None) if encloses(ref.scope, self._top))
            inner = {ref.node.value_name: variables.get(ref.id, ref) for ref in visible if ref.node.value_name}
            self._values = inner | self._old_outputs | {ref.node.value_name: ref for ref in module.inputs}
        return self._values

    def value(self, name: str) -> Ref:
        if self.it and name == addresses.IT:
            return self[self.it]
        if name in self.values:
            return self.values[name]
        operand = addresses.operand_at(name, self._holder)
        if operand and encloses(operand.scope, self.scope):
            return operand
        if operand or (name and any(node.value_name == name for node in self.module.nodes.values())):
            raise _hidden(name)
        for ref in self.module:
            if name and ref.node.name == name:
                results = [each.node.value_name for each in _results(ref)]
                if any(results):
                    raise PassError(
                        f"{name} is a node, not a value; did you mean {' or '.join(filter(None, results))}?"
                    )
        raise no_such("value", name, self.values)

    def node(self, name: str) -> Ref:
        """The operator call that has this name, or whose result has it. It becomes the root of the edit."""
        if self.it and name == addresses.IT:
            return self[self.it]
        calls = [ref for ref in self.module if ref.op.computes]
        named = {ref.id: ref.node.name for ref in calls if ref.node.name}
        results = [(each.node.value_name, ref.id) for ref in calls for each in _results(ref) if each.node.value_name]
        found = {id for id, own in named.items() if own == name} or {id for own, id in results if own == name}
        if len(found) > 1:
            raise PassError(f"{len(found)} nodes are called {name}; give the name of a result that only one has")
        if not found and (other := self._old_outputs.get(name) or addresses.operand_at(name, self._holder)):
            found = {other.id} if other.op.computes else set()
        if not found:
            raise no_such("node", name, [*named.values(), *(own for own, _ in results)])
        self.root = found.pop()
        self.matched = [self.root]
        return self[self.root]

    def _holder(self, name: str) -> Ref:
        return self.values[name] if name in self.values and not (self.it and name == addresses.IT) else self.node(name)

    def name_of_value(self, ref: Ref) -> str:
        """What an edit can call a value, even if it has no name."""
        if not encloses(ref.scope, self._top):
            raise _hidden(f"of {ref}")
        return addresses.address_of(ref, self._names, self.value)

    def name_of_node(self, ref: Ref) -> str:
        return addresses.address_of(ref, lambda each: [each.node.name, *self._names(each)], self.node)

    def _names(self, ref: Ref) -> list[str]:
        outputs = [name for name, each in self._old_outputs.items() if each.id == ref.id]
        own = [ref.node.value_name]
        return own + outputs if isinstance(ref.op, Var) else outputs + own

    def input(self, name: str) -> Ref:
        named = {ref.node.value_name: ref for ref in self.inputs}
        if name not in named:
            raise no_such("input", name, named)
        return named[name]

    def redirect(self, old: Ref, new: Ref) -> None:
        """Have all that read `old` before the edit read `new`, which may be another value of another type."""
        for user in self.module.users.get(old.id, ()):
            node = self[user].node
            if user != self.module.main.id:
                bound = 1 if isinstance(node.op, Let) else None
                inputs = (new.id if id == old.id and at != bound else id for at, id in enumerate(node.inputs))
                self.restage(user, node._replace(inputs=tuple(inputs)))
        self.outputs = [(name, new if ref == old else ref) for name, ref in self.outputs]

    def prune(self) -> set[int]:
        """Drop the lets that no output needs. Returns the ids of all that the outputs need."""
        needed = self._needed_by(ref.id for _, ref in self.outputs)
        kept = []
        for id in reversed(self._lets):
            value, variable, _ = self[id].operands
            if variable.id in needed:
                kept.append(id)
                needed |= self._needed_by([value.id], needed)
        self._lets = kept[::-1]
        return needed

    def finish(self) -> None:
        """Type what changed and commit it. An edit that does not type, or that changes nothing, is refused."""
        if not self.outputs:
            raise PassError("a model needs at least one output")
        self._refuse_repeated_names()
        self._refuse_change_of_other_functions()
        main = self._assembled()
        self._retype(main)
        self._declare()
        old = self.module.nodes
        if self.info == self.module.info and all(old.get(id, node) == node for id, node in self.staged.items()):
            raise PassError("the model is like that already, so there is nothing to change")
        self.commit()

    def _needed_by(self, roots: Iterable[int], known: Container[int] = ()) -> set[int]:
        return reachable(roots, lambda id: (each for each in self[id].node.inputs if each and each not in known))

    def _refuse_repeated_names(self) -> None:
        sides = {
            "inputs": [self[ref.id].node.value_name for ref in self.inputs],
            "outputs": [n for n, _ in self.outputs],
        }
        for side, names in sides.items():
            if len(set(names)) < len(names):
                raise PassError(f"two {side} would be called {max(names, key=names.count)}")

    def _refuse_change_of_other_functions(self) -> None:
        module = self.module
        for name in module.functions.keys() - {MAIN}:
            for id in self.staged.keys() & module.post_order([module.functions[name]]):
                if self.staged[id][:2] != module.nodes[id][:2]:
                    raise PassError(
                        f"{module[id]} is part of the function {name}, which all its calls share; run Inline first"
                    )

    def _assembled(self) -> Ref:
        """Stage `main` on the inputs, the lets and the outputs."""
        results, body = [self[ref.id] for _, ref in self.outputs], self._result
        if len(results) == 1:
            body = results[0]
        elif isinstance(body.op, Tuple) and body.user_count == 1 and len(self._old_outputs) > 1:
            self._set_inputs(body.id, [ref.id for ref in results])
        elif results != list(self._old_outputs.values()):
            with self.inside(self._top):
                body = self.tuple_(results)
        for id in reversed(self._lets):
            body = self._set_inputs(id, [*self[id].node.inputs[:2], body.id])
        return self._set_inputs(self.module.main.id, [ref.id for ref in (*self.inputs, body)])

    def _set_inputs(self, id: int, inputs: Iterable[int]) -> Ref:
        return self.restage(id, self[id].node._replace(inputs=tuple(inputs)))

    def _retype(self, main: Ref) -> None:
        refs, old = region(main, None), self.module.nodes
        lets = {ref.node.inputs[1]: ref for ref in refs if isinstance(ref.op, Let) and ref.id in old}
        changed: set[int] = set()
        for ref in refs:
            id = ref.id
            if let := lets.get(id):
                if (type_ := self[let.node.inputs[0]].type) != old[old[let.id].inputs[0]].type:
                    self.restage(id, ref.node._replace(type=type_))
            elif ref.node.inputs and (id in self.staged or not changed.isdisjoint(ref.node.inputs)):
                with self.inside(ref.scope):
                    self.repair(self[id])
                self.restage(id, self[id].node._replace(type=self._inferred(self[id])))
            if id not in old or self[id].type != old[id].type:
                changed.add(id)

    def _inferred(self, ref: Ref) -> Type:
        was, operands = self.module.nodes.get(ref.id), ref.input_types
        if was and self._reenters_a_function(ref, was):
            if self.keeps_values:
                return was.type
            raise PassError(
                f"the operands of {ref} get other types, and types do not follow into a loop or a function; "
                "for a function, run Inline first"
            )
        try:
            type_ = infer(ref.id, ref.op, operands, ref.node.name or ref.node.value_name)
        except IllTyped:
            if was and self.module[ref.id].misfits:  # a branch that could not run before either
                return was.type
            raise
        return _with_old_rank(type_, was.type, ref.id) if was and self.keeps_values else type_

    def _reenters_a_function(self, ref: Ref, was: Node) -> bool:
        """Whether a node passes operands of new types to a function, whose body was typed for the old ones."""
        new, old = ref.input_types, self.module.input_types(was)
        if isinstance(ref.op, (Fn, Let, Tuple)) or not any(isinstance(type_, FunctionType) for type_ in new):
            return False
        params = TupleType(tuple(param for each in new if isinstance(each, FunctionType) for param in each.params))
        if params == types.without_values(params):  # the bodies rely on no elements
            new, old = ([types.without_values(type_) for type_ in side] for side in (new, old))
        return any(a != b for a, b in zip(new, old, strict=False) if not isinstance(a, FunctionType))

    def _declare(self) -> None:
        """Bring the names and the declared types of the inputs and outputs up to date."""
        declared = {each.name: each.declared for each in self.module.info.outputs}
        outputs, results = [], [self[ref.id].type for _, ref in self.outputs]
        for (name, ref), type_ in zip(self.outputs, results, strict=True):
            was = self.module.nodes.get(ref.id)
            is_proved = not any(map(sizes.unknowns, getattr(type_, "shape", None) or ()))
            is_same = was and was.type == type_ and (is_proved or self.keeps_values)
            old_name = next((each for each, old in self._old_outputs.items() if old == ref), None)
            kept = declared.get(name if self._old_outputs.get(name) == ref else old_name or "") if is_same else None
            outputs.append(Output(name, kept or _as_declared(type_, declared.get(name, ANY))))
        is_named = self.info.outputs or self.outputs != list(self._old_outputs.items())
        self.info = self.info._replace(outputs=tuple(outputs) if is_named else ())
        if self.info.envelope:
            from passlens.engine.formats.onnx.edited_signature import as_shown  # listing the passes does without onnx

            signature = [(self[ref.id].node.value_name, self[ref.id].type) for ref in self.inputs]
            self.info = as_shown(self.info, signature, results)


def no_such(kind: str, name: str, known: Iterable[str]) -> PassError:
    names = list(known)
    listed = f"there are {', '.join(names)}" if 0 < len(names) <= 8 else "`passlens show` prints the names"
    return PassError(f"there is no {kind} called {name[:80]}; {did_you_mean(name, names, listed)}")


def _hidden(name: str) -> PassError:
    return PassError(f"the value {name} lies in a branch, a loop or a function, and does not exist outside it")


def _results(ref: Ref) -> list[Ref]:
    return [ref, *(user for user in ref.users if isinstance(user.op, Item))]


def _with_old_rank(new: Type, old: Type, id: int) -> Type:
    if isinstance(new, TensorType) and isinstance(old, TensorType) and new.shape is None and old.shape is not None:
        return name_unknowns(new.with_shape([UNSIZED] * len(old.shape)), id)
    is_unknown = new is ANY or (isinstance(new, TupleType) and ANY in new.fields)
    return old if is_unknown else new


def _as_declared(type_: Type, old: Type) -> Type:
    """A type as a file states it. ONNX wants a rank for each output, so the declared one fills in for none."""
    type_ = types.without_values(old if type_ is ANY else type_)
    if isinstance(type_, TensorType) and type_.shape is None and isinstance(old, TensorType) and old.shape is not None:
        return type_.with_shape([UNSIZED] * len(old.shape))
    return types.map_sizes(type_, lambda size: UNSIZED if sizes.unknowns(size) else size)
