"""The pass FitMemory."""

from __future__ import annotations

import re
from fractions import Fraction

from passlens.engine.analysis.amounts import Amount, format_bytes
from passlens.engine.analysis.cost import costs
from passlens.engine.analysis.memory import Memory
from passlens.engine.driver import is_recording
from passlens.engine.errors import PassError
from passlens.engine.ir import Module
from passlens.engine.passes.memory.fitting.meters import meter_for
from passlens.engine.passes.memory.fitting.ordering import reorder_region
from passlens.engine.passes.memory.fitting.planning import Fitter, split_stage
from passlens.engine.passes.memory.fitting.recomputing import recompute_value
from passlens.engine.rewrite import ROUNDING, Pass

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) *(?:([KMG])(?:iB|B)?|B)?", re.IGNORECASE)
_TENSORS_NAMED = 3


class FitMemory(Pass):
    """Lowers the memory of the activations, by reordering nodes, recomputing values and splitting stages into strips.

    Without a budget it reaches for the least memory that costs little time. With one it makes the least change that
    fits, and fails if nothing does. For TFLite the memory is the whole arena of TensorFlow Lite Micro.
    """

    fidelity = ROUNDING
    decisions = (reorder_region, recompute_value, split_stage)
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

    def transform(self, module: Module) -> None:
        meter, budget = meter_for(module), self.budget_bytes
        fitter = Fitter(module, meter, budget)
        if budget is not None and (unknown := [each for each in fitter.memory.lifetimes if each.nbytes is None]):
            raise PassError(f"the size of {module[unknown[0].node]} is not known, so no budget can be shown to hold")
        fitter.run()
        if is_recording():
            fitter.explain()
        if budget is not None and not fitter.fits:
            raise PassError(
                f"the model does not fit in {_exact(budget)}. The least {meter.what} that was reached is "
                f"{_exact(fitter.nbytes)}. {_holders(fitter.memory, fitter.nbytes)}"
            )

    def report(self, before: Module, after: Module) -> str:
        meter = meter_for(before)
        memories = Memory(before, meter.sizes), Memory(after, meter.sizes)
        old, new = map(meter.nbytes, memories)
        assumed = f", counted with {meter.sizes.assumptions}" if meter.sizes.assumed else ""
        assumed += f", without {count:,} tensors of unknown size" if (count := memories[1].peak.unknown) else ""
        if old == new:
            why = "It fits already." if self.budget else _holders(memories[1], new)
            return f"the {meter.what} stays {_exact(new)}{assumed}. {why}"
        was, now = (costs(module, meter.sizes)[module.main.id].flops.known for module in (before, after))
        return (
            f"{meter.what} {old:,} → {new:,} bytes ({new / old:.2f}x){assumed}, for "
            f"{after.call_count - before.call_count:+,} operators and {now / was - 1 if was else 0:+.1%} FLOPs"
        )


def _exact(count: int) -> str:
    return Amount(count).as_exact_bytes()


def _holders(memory: Memory, total: int) -> str:
    module, alive = memory.module, [each for each in memory.alive(memory.peak_node) if each.nbytes]
    named = [f"{module[each.node]} ({format_bytes(each.nbytes or 0)})" for each in alive[:_TENSORS_NAMED]]
    if len(alive) > len(named):
        named.append(f"{len(alive) - len(named):,} more")
    records = total - memory.peak.known
    rest = f" The runtime's records and gaps take {format_bytes(records)}." if records > 0 else ""
    return f"The peak is at {module[memory.peak_node]}, and is held by {', '.join(named) or 'no tensor'}.{rest}"
