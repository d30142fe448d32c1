"""Fusing operators into primitive functions, each of which would be one kernel."""

from __future__ import annotations

from passlens.engine.analysis.bindings import Bindings, open_functions, open_nodes
from passlens.engine.analysis.effects import Effects
from passlens.engine.errors import PassError
from passlens.engine.ir import (
    Fn,
    Item,
    Module,
    Ref,
    Transaction,
    Tuple,
    Var,
)
from passlens.engine.ir.annotations import PRIMITIVE
from passlens.engine.ir.regions import hoist, region
from passlens.engine.ops import StopFusion
from passlens.engine.passes.functional.dead_code import drop_unused_primitives
from passlens.engine.passes.functional.inlining import inlined_body
from passlens.engine.passes.grouping.kernel_groups import Groups, stays_inside
from passlens.engine.passes.grouping.outlining import drop_markers, outline
from passlens.engine.rewrite import Pass, PassContext

_PRIMITIVE = PRIMITIVE.set_to(True)


class FuseOps(Pass):
    """Gathers the operators that could share a kernel into primitive functions."""

    decisions = (Groups.join_post_dominator,)
    #: -1 takes the context's level, and 0 gives each operator a function of its own.
    fuse_opt_level: int = -1
    example = """
    fn main(%x: f32[1, 3, 8, 8]) {
      %c = Conv(%x, random f32[4, 3, 3, 3])
      %r = Relu(Add(%c, Sigmoid(%c)))
      ReduceSum(Exp(Transpose(%r, perm=[0, 2, 3, 1])), [3])
    }
    """

    def check(self) -> None:
        if self.fuse_opt_level < -1:
            raise PassError(f"fuse_opt_level of FuseOps must be -1, 0 or a level above, not {self.fuse_opt_level}")

    def transform(self, module: Module) -> None:
        context, nodes = PassContext.current(), module.nodes
        level = context.opt_level if self.fuse_opt_level == -1 else self.fuse_opt_level
        acting = Effects(module).acting
        for function in open_functions(module):
            order = open_nodes(module, function)
            groups = Groups(module, order, acting)
            groups.fuse(level, context.config["FuseOps.max_depth"], context.config["FuseOps.max_function_args"])
            for members in groups.members():
                if any(nodes[id].op.computes for id in members):
                    b = Transaction(module, "fuse_group", module[members[-1]])
                    outline(b, members, stays_inside, _PRIMITIVE)
                    b.commit()
            drop_markers(module, [id for id in order if isinstance(nodes[id].op, StopFusion)], "drop_stop_fusion")


class DefuseOps(Pass):
    """Inlines every primitive function, which undoes FuseOps."""

    opt_level = 3
    example = """
    fn main(%x: f32[n, 3]) {
      %fused = fn(%p0: f32[n, 3]) <primitive=true> { Relu(Add(%p0, 1.0)) }
      Softmax(%fused(%x))
    }
    """

    def transform(self, module: Module) -> None:
        bindings, effects = Bindings(module), Effects(module)
        for function in open_functions(module):
            for id in open_nodes(module, function):
                if id in module.nodes and (callee := bindings.primitive(id)):
                    _open_call(
                        module,
                        module[id],
                        callee,
                        id in effects.ordered and not _keeps_order(callee, id in effects.acting),
                    )
        drop_unused_primitives(module)


def _open_call(module: Module, call: Ref, function: Ref, ordered: bool) -> None:
    b = Transaction(module, "open_primitive", call)
    *params, body = function.operands
    arguments = call.operands[1:]
    alone = module.users[function.id] == {call.id} and function.scope is not None
    if (
        alone
        and body.scope is not None
        and body.scope is function.as_a(Fn).scope
        and body not in params
        and not ordered
    ):
        # The nodes move back under their ids, and the last takes the call's.
        hoist(b, body, body.scope)
        for param, argument in zip(params, arguments, strict=True):
            b.replace(param, argument)
        result = b.stage(b[body.id].node)
        b.derived_from[result.id] = body.id
    else:
        result = inlined_body(b, function, arguments, ordered)
    b.replace(call, result)
    b.commit()


def _keeps_order(function: Ref, acts: bool) -> bool:
    """Whether the body reads every parameter, in order, before it does anything that could be told apart."""
    *params, body = function.operands
    nodes = region(body, function.as_a(Fn).scope)
    plain = all(isinstance(ref.op, (Var, Tuple, Item)) or ref.op.computes for ref in nodes)
    return plain and [ref for ref in (nodes[:-1] if acts else nodes) if acts or isinstance(ref.op, Var)] == params
