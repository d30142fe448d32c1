"""The base of the passes that lower precision."""

from __future__ import annotations

import math
from typing import ClassVar

from passlens.engine.errors import PassError
from passlens.engine.formats.tflite_target import TFLiteTarget
from passlens.engine.ir import Builder, Module, Ref, dtypes
from passlens.engine.ir.annotations import NARROWED
from passlens.engine.ops import Cast
from passlens.engine.rewrite import LOSSY, Pass, PassContext
from passlens.engine.targets import target_of

#: A stated accuracy is met on the calibration with this many dB to spare, for other inputs.
MARGIN_DB = 0.5


def is_for_mobile(module: Module) -> bool:
    return isinstance(target_of(module), TFLiteTarget)


def widened_weight(b: Builder, stored: Ref) -> Ref:
    """A narrow constant as float32, through a Cast that later passes do not fold."""
    return b.add(Cast(to=dtypes.FLOAT32), stored, annotations=NARROWED.set_to(True))


class LowersPrecision(Pass):
    """A lossy pass that calibrates on the user's inputs. Its result is judged by the accuracy of the outputs."""

    fidelity = LOSSY
    calibrates: ClassVar[bool] = True
    #: With no accuracy stated, the pass aims at this many dB, and a result below the floor is refused as broken.
    usual_db: ClassVar[float] = 30
    floor_db: ClassVar[float] = 6
    #: A CPU runtime may compute the result in a wider type than it states, so the executor judges it too.
    is_widened_by_runtimes: ClassVar[bool] = False
    #: The accuracy to keep: signal over error at each output, in dB. As many layers stay in float as that takes.
    min_db: float | None = None

    @property
    def needs_verifying(self) -> bool:  # type: ignore[override]
        return self.min_db is not None

    def check(self) -> None:
        if self.min_db is not None and not math.isfinite(self.min_db):
            raise PassError(f"min_db of {self.name} must be a finite number")

    def say(self, text: str, is_warning: bool = False) -> None:
        PassContext.current().remark(text, is_warning)

    def say_uncalibrated(self, consequence: str) -> None:
        self.say(f"no real inputs were given, so {consequence}", True)
