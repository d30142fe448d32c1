"""Making allocation explicit, and leaving it out where a result is only another view of its operand."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from passlens.engine.analysis.bindings import Bindings, open_functions, open_nodes, recorded_device
from passlens.engine.ir import Fn, Module, Ref, Refusal, Transaction, TupleType, Var, dtypes, known, require, sizes
from passlens.engine.ir.annotations import DEVICE, MEMORY_SCOPE
from passlens.engine.ir.regions import region
from passlens.engine.ops import Reshaping
from passlens.engine.passes.functional.dead_code import drop_unused_primitives
from passlens.engine.passes.functional.normal_forms import ToANormalForm
from passlens.engine.passes.grouping.fuse_ops import FuseOps
from passlens.engine.passes.memory.runtime_sizes import ShapeLets
from passlens.engine.rewrite import ROUNDING, Pass

_ALIGNMENT = 64
#: Stages the lets that take the place of one whose value calls a primitive, or refuses.
_Change = Callable[[Transaction, ShapeLets, Ref, Ref, Ref], None]


class ManifestAlloc(Pass):
    """Allocates the results of each fused function before it runs, and has it write them in place."""

    fidelity = ROUNDING  # a view becomes a buffer of its own, which a later kernel may sum in another order
    required = (FuseOps, ToANormalForm)
    #: The device of the storages whose calls have none.
    cpu_virtual_device: str = "cpu"
    example = """
    fn main(%x: f32[n, 4]) {
      %hidden = Tanh(MatMul(%x, random f32[4, 6]))
      Softmax(Reshape(%hidden, [0, 2, 3]))
    }
    """

    def transform(self, module: Module) -> None:
        _change_primitive_calls(module, "allocate_results", self._allocate)

    def _allocate(self, b: Transaction, lets: ShapeLets, variable: Ref, call: Ref, primitive: Ref) -> None:
        if viewed := _reshaped_argument(call, primitive):
            return _view(b, lets, variable, call, viewed)
        callee, *arguments = call.operands
        placed = {key: value for key, value in call.node.annotations.items() if key == DEVICE.key}
        device = recorded_device(call.node, primitive) or self.cpu_virtual_device
        several = isinstance(call.type, TupleType)
        tensors = []
        for result in [b.item(call, at) for at in range(len(call.type.fields))] if several else [call]:  # type: ignore[union-attr]
            require(result.dtype != dtypes.STRING, "{} [holds|does not hold] numbers", result)
            size, shape = lets.size(sizes.product(result.shape) * result.dtype.itemsize), lets.shape(result.shape)
            storage = b.AllocStorage(size, alignment=_ALIGNMENT, device=device)
            storage = lets.let(b.annotate(storage, **MEMORY_SCOPE.set_to(MEMORY_SCOPE.of(call.node))), "storage")
            tensor = b.update(b.AllocTensor(storage, shape, dtype=result.dtype), annotations=placed)
            tensor = b.update(tensor, type=result.tensor_type._replace(values=None))
            tensors.append(lets.let(tensor) if several else variable)
            if not several:
                lets.lets.append((variable, tensor))
        invoke = b.Invoke(callee, b.tuple_(arguments), b.tuple_(tensors))
        lets.let(b.update(invoke, name=call.node.name, annotations=placed))
        b.derived_from[invoke.id] = call.id
        if several:
            lets.lets.append((variable, b.tuple_(tensors)))
        return None


class RemoveStandaloneReshapes(Pass):
    """Turns a fused function that only reshapes another call's result into a view, which needs no memory."""

    fidelity = ROUNDING  # a view becomes a buffer of its own, which a later kernel may sum in another order
    required = (FuseOps, ToANormalForm)
    example = ManifestAlloc.example

    def transform(self, module: Module) -> None:
        bindings = Bindings(module)

        def view(b: Transaction, lets: ShapeLets, variable: Ref, call: Ref, primitive: Ref) -> None:
            viewed = known(_reshaped_argument(call, primitive), "{} [only reshapes|does more than reshape]", call)
            made = bindings.source(viewed.id)
            require(
                made not in module.nodes or module.nodes[made].inputs, "{} [is|is not] the result of a call", viewed
            )
            _view(b, lets, variable, call, viewed)

        _change_primitive_calls(module, "view_instead_of_reshape", view)


def _change_primitive_calls(module: Module, rule: str, change: _Change) -> None:
    bindings, nodes = Bindings(module), module.nodes
    for function in open_functions(module):
        lets = ShapeLets(function.operands[:-1])
        variables = [id for id in open_nodes(module, function) if id in bindings.lets]
        calls = [(id, bindings.primitive(nodes[bindings.lets[id]].inputs[0])) for id in variables]
        for let, primitive in ((module[bindings.lets[id]], primitive) for id, primitive in calls if primitive):
            call, variable, body = let.operands
            b = Transaction(module, rule, let)
            b.matched.append(call.id)
            lets.begin(b, call.operands[1:])
            with suppress(Refusal):
                require(call.user_count == 1, "[only its let reads {}|{} has a reader besides its let]", call)
                change(b, lets, variable, call, primitive)
                b.replace(let, b.lets(lets.lets, body))
                if b.commit():
                    lets.keep()
    drop_unused_primitives(module)


def _reshaped_argument(call: Ref, primitive: Ref) -> Ref | None:
    """The argument that a primitive gives back in another shape, if it does nothing else."""
    *params, value = primitive.operands
    if not all(
        isinstance(ref.op, (Reshaping, Var)) and not ref.op.quant for ref in region(value, primitive.as_a(Fn).scope)
    ):
        return None
    while isinstance(value.op, Reshaping):
        value = value.operands[0]
    return call.operands[1 + params.index(value)] if value in params and value != primitive.operands[-1] else None


def _view(b: Transaction, lets: ShapeLets, variable: Ref, call: Ref, viewed: Ref) -> None:
    view = b.update(b.View(viewed, lets.shape(call.shape)), type=call.type, value_name=call.node.value_name)
    b.stands_for(call, view)
    lets.lets.append((variable, view))
