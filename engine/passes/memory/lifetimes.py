"""Ending each variable where it is last used."""

from __future__ import annotations

from passlens.engine.analysis.bindings import is_sealed, open_functions, open_nodes
from passlens.engine.analysis.effects import Effects
from passlens.engine.analysis.liveness import Liveness, nested_liveness
from passlens.engine.ir import Fn, Let, Module, Ref, Scope, Transaction, Var
from passlens.engine.ir.types import UNIT
from passlens.engine.ops import DeviceCopy, Kill
from passlens.engine.passes.memory.allocation import ManifestAlloc
from passlens.engine.rewrite import Pass


class ManifestLifetimes(Pass):
    """Kills each variable after its last use, so that its storage can be released."""

    example = ManifestAlloc.example
    example_pipeline = "ManifestAlloc,ManifestLifetimes"

    def transform(self, module: Module) -> None:
        killed = Effects(module).killed
        for function in open_functions(module):
            _remove_aliases(module, function, killed)
            for id, lets in nested_liveness(module, function.id).items():
                if not is_sealed(module.nodes[id]):
                    _kill_dying(module, module[id].as_a(Fn).scope, lets)


def _remove_aliases(module: Module, function: Ref, killed: set[int]) -> None:
    """Two names for one value would end it twice."""
    b = Transaction(module, "remove_aliases", function)
    for let in (module[id] for id in open_nodes(module, function) if isinstance(module.nodes[id].op, Let)):
        value, variable, body = let.operands
        if isinstance(value.op, DeviceCopy) and value.op.source == value.op.destination:
            value = value.operands[0]
        if isinstance(value.op, Var) and killed.isdisjoint((value.id, variable.id)):
            b.replace(variable, value)
            b.replace(let, body)
    b.commit()


def _kill_dying(module: Module, scope: Scope, lets: dict[int, Liveness]) -> None:
    nodes = module.nodes
    for id, liveness in lets.items():
        # What a closure captures belongs to the function around it.
        dying = [each for each in liveness.dying if getattr(nodes[each].scope, "depth", 0) >= scope.depth]
        if dying and not isinstance(nodes[nodes[id].inputs[0]].op, Kill):
            b = Transaction(module, "kill_after_last_use", let := module[id])
            value, variable, body = let.operands
            kills = [(b.var(UNIT), b.add(Kill(), module[each], type=UNIT)) for each in dying]
            b.update(let, inputs=[value, variable, b.lets(kills, body)], type=let.type)
            b.commit()
