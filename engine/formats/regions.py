"""The regions that PartitionGraph cut out for other compilers: as ONNX functions, or as models of their own."""

from __future__ import annotations

from passlens.engine.ir import MAIN, Call, Global, Item, ModelInfo, Module, Output, Ref, Transaction, fields_of
from passlens.engine.ir.annotations import COMPILER
from passlens.engine.ir.names import Namespace


def _region_calls(module: Module) -> list[Ref]:
    regions = {name for name, id in module.functions.items() if COMPILER.of(module.nodes[id])}
    nodes = module.nodes if regions else {}
    uses = (id for id, node in nodes.items() if isinstance(node.op, Global) and node.op.function in regions)
    calls = (module[user] for id in uses for user in module.users[id] if nodes[user].inputs[0] == id)
    return sorted((call for call in calls if isinstance(call.op, Call)), key=lambda call: call.id)


def with_regions_as_functions(module: Module) -> Module:
    """Each call of a region becomes that of an ONNX function, whose domain is the region's compiler."""
    if not (calls := _region_calls(module)):
        return module
    b = Transaction(module.copy(), "name_regions")
    for call in calls:
        name = _callee(call)
        op = Call(domain=str(COMPILER.of(module.function(name).node)), op_type=name)
        b.restage(call.id, call.node._replace(op=op, name=call.node.name or name))
    b.commit()
    return b.module


def region_models(module: Module) -> dict[str, Module]:
    return {_callee(call): _as_model(call) for call in _region_calls(module)}


def _callee(call: Ref) -> str:
    return call.operands[0].as_a(Global).function


def _as_model(call: Ref) -> Module:
    module, names = call.module, Namespace()
    function = module.function(_callee(call))
    b = Transaction(Module(), "cut_region")
    b.graft({id: module.nodes[id] for id in module.post_order([function.id])})
    for param, argument in zip(function.operands[:-1], call.operands[1:], strict=True):
        b.relabel(b[param.id], value_name=names.claim(argument.node.value_name or "input"))
    items = {user.op.index: user for user in call.users if isinstance(user.op, Item)} or {0: call}
    wanted = (items[at].node.value_name if at in items else "" for at in range(len(fields_of(call.type))))
    b.info = ModelInfo(module.info.opset, tuple(Output(names.claim(name or "output")) for name in wanted))
    b.define(MAIN, b.relabel(b[function.id], annotations={}))
    b.commit()
    return b.module
