"""The pass FitMemory."""

from __future__ import annotations

import re
from fractions import Fraction

from passlens.engine.analysis.amounts import Amount, format_bytes
from passlens.engine.analysis.cost import costs
from passlens.engine.driver import attempt, is_recording
from passlens.engine.errors import PassError, first_few
from passlens.engine.ir import Module, Ref, Var
from passlens.engine.ops import QuantizeLinear
from passlens.engine.passes.lowering import final_lowering
from passlens.engine.passes.memory.fitting.meters import MicroMeter, meter_for
from passlens.engine.passes.memory.fitting.ordering import reorder_region
from passlens.engine.passes.memory.fitting.planning import Fitter, split_stage
from passlens.engine.passes.memory.fitting.recomputing import recompute_value
from passlens.engine.passes.memory.planning import plan_arena
from passlens.engine.rewrite import ROUNDING, Pass, PassContext
from passlens.engine.rewrite.passes import run_member
from passlens.engine.targets import has_target

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) *(?:([KMG])(?:iB|B)?|B)?", re.IGNORECASE)
_TENSORS_NAMED = 3


class FitMemory(Pass):
    """Lowers the memory of the activations, by reordering nodes, recomputing values and splitting stages into strips.

    Without a budget it reaches for the least memory that costs little time. With one it makes the least change that
    fits, and fails if nothing does. For TFLite the memory is the whole arena of TensorFlow Lite Micro.
    """

    fidelity = ROUNDING
    decisions = (plan_arena, reorder_region, recompute_value, split_stage)
    #: In bytes, or such as 64K or 1.5MiB. K, KB and KiB all mean 1,024.
    budget: int | str | None = None
    example = """
    fn main(%x: f32[1, 4, 128, 128]) {
      %wide = Relu(Conv(%x, random f32[32, 4, 3, 3], pads=[1, 1, 1, 1]))
      Conv(%wide, random f32[16, 32, 3, 3], pads=[1, 1, 1, 1], strides=[2, 2])
    }
    """

    def check(self) -> None:
        _ = self.budget_bytes

    @property
    def budget_bytes(self) -> int | None:
        if self.budget is None:
            return None
        size = _SIZE.fullmatch(str(self.budget).strip())
        count = int(Fraction(size[1]) * 1024 ** " KMG".index((size[2] or " ").upper())) if size else 0
        if count < 1:
            raise PassError(f"budget of FitMemory must be a size such as 65536, 64K or 1.5MiB, not {self.budget!r}")
        return count

    def apply(self, module: Module) -> bool:
        # Lowering changes what is alive, and its clean-up would merge what was recomputed. So it comes first.
        lowering = final_lowering(module) if has_target() else None
        is_lowered = lowering is not None and run_member(lowering, module)
        return super().apply(module) or is_lowered

    def transform(self, module: Module) -> None:
        budget, fitter = self.budget_bytes, Fitter(module, meter_for(module), self.budget_bytes)
        if budget is not None and (unknown := [each for each in fitter.memory.lifetimes if each.nbytes is None]):
            raise PassError(f"the size of {module[unknown[0].node]} is not known, so no budget can be shown to hold")
        before, was = module.copy(), fitter.nbytes
        if isinstance(fitter.meter, MicroMeter) and not fitter.fits:
            attempt(plan_arena, module.main)
            fitter = Fitter(module, meter_for(module), budget)
        fitter.run()
        if is_recording():
            fitter.explain()
        if budget is not None and not fitter.fits:
            raise PassError(
                f"the model does not fit in {_exact(budget)}. The least {fitter.meter.what} that was reached is "
                f"{_exact(fitter.nbytes)}{_assumptions(fitter)}. {_holders(fitter)}"
            )
        PassContext.current().remark(_outcome(fitter, before, was))


def _outcome(fitter: Fitter, before: Module, was: int) -> str:
    meter, after, now = fitter.meter, fitter.memory.module, fitter.nbytes
    if now == was:
        why = "It fits already." if fitter.fits else f"No move lowers it at little cost. {_holders(fitter)}"
        return f"the {meter.what} stays {_exact(now)}{_assumptions(fitter)}. {why}"
    old, new = (costs(module, meter.sizes)[module.main.id].flops.known for module in (before, after))
    return (
        f"{meter.what} {was:,} → {now:,} bytes ({now / was:.2f}x){_assumptions(fitter)}, for "
        f"{after.call_count - before.call_count:+,} operators and {new / old - 1 if old else 0:+.1%} FLOPs"
    )


def _assumptions(fitter: Fitter) -> str:
    sizes, unknown = fitter.meter.sizes, fitter.memory.peak.unknown
    assumed = f", counted with {sizes.assumptions}" if sizes.assumed else ""
    return f"{assumed}, without {unknown:,} tensors of unknown size" if unknown else assumed


def _exact(count: int) -> str:
    return Amount(count).as_exact_bytes()


def _holders(fitter: Fitter) -> str:
    memory = fitter.memory
    module, alive = memory.module, [each for each in memory.alive(memory.peak_node) if each.nbytes]
    named = first_few([f"{module[each.node]} ({format_bytes(each.nbytes or 0)})" for each in alive], _TENSORS_NAMED)
    records = fitter.meter.all_records(module)
    rest = f" The runtime's records of the operators take {format_bytes(records)}." if records else ""
    if records and any(_is_quantised_at_once(module[each.node]) for each in alive):
        rest += " With QuantizeEnds before FitMemory, the input would be int8 and not float."
    return f"The peak is at {module[memory.peak_node]}, and is held by {named or 'no tensor'}.{rest}"


def _is_quantised_at_once(ref: Ref) -> bool:
    return isinstance(ref.op, Var) and any(isinstance(reader.op, QuantizeLinear) for reader in ref.users)
