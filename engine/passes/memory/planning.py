"""Handing our plan of the arena to the runtime."""

from __future__ import annotations

from passlens.engine.ir import Fn, If, Module, Ref, Transaction, require
from passlens.engine.ir.annotations import OFFLINE_PLAN
from passlens.engine.rewrite import Pass, attempt


def plan_arena(main: Ref) -> None:
    """The model is marked, so that a TFLite file of it carries an offset for each tensor."""
    module = main.module
    require(not OFFLINE_PLAN.of(main.node), "the model [has no plan yet|already has a plan]")
    inner = next((ref for ref in module if isinstance(ref.op, (Fn, If)) and ref != main), None)
    require(inner is None, "the model [is|is not] one graph, without branches, loops or other signatures", found=inner)
    b = Transaction(module, "plan_arena", main)
    b.annotate(main, **OFFLINE_PLAN.set_to(True))
    b.commit()


class PlanArena(Pass):
    """Writes our arena plan into a TFLite file, as the offline plan that TensorFlow Lite Micro reads.

    The offsets are computed when the file is written, so later passes cannot outdate them.
    """

    decisions = (plan_arena,)
    example = "fn main(%x: f32[1, 8]) { Tanh(Relu(%x)) }"

    def transform(self, module: Module) -> None:
        attempt(plan_arena, module.main)
