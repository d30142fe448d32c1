"""Ending each variable where it is last used."""

from __future__ import annotations

from passlens.engine.analysis.bindings import is_sealed, open_functions, open_nodes
from passlens.engine.analysis.effects import Effects
from passlens.engine.analysis.liveness import let_liveness
from passlens.engine.ir import Fn, Let, Module, Ref, Transaction, Var, encloses
from passlens.engine.ops.markers import DeviceCopy
from passlens.engine.ops.memory import Kill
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
            for id in open_nodes(module, function):
                if type(module.nodes[id].op) is Fn and not is_sealed(module.nodes[id]):
                    _kill_dying(module, module[id])


def _remove_aliases(module: Module, function: Ref, killed: set[int]) -> None:
    """Two names for one value would end it twice."""
    b = Transaction(module, "remove_aliases", function)
    for let in (module[id] for id in open_nodes(module, function) if type(module.nodes[id].op) is Let):
        value, variable, body = let.operands
        if value.is_a(DeviceCopy) and value.op.source == value.op.destination:
            value = value.operands[0]
        if value.is_a(Var) and killed.isdisjoint((value.id, variable.id)):
            b.replace(variable, value)
            b.replace(let, body)
    b.commit()


def _kill_dying(module: Module, function: Ref) -> None:
    for id, liveness in let_liveness(module, function.id).items():
        let = module[id]
        value, variable, body = let.operands
        # What a closure captures belongs to the function around it.
        dying = [module[each] for each in liveness.dying if encloses(function.op.scope, module.nodes[each].scope)]
        if dying and not value.is_a(Kill):
            b = Transaction(module, "kill_after_last_use", let)
            kills = [b.Kill(each) for each in dying]
            b.update(let, inputs=[value, variable, b.lets([(b.var(kill.type), kill) for kill in kills], body)])
            b.commit()
