"""What the layout passes share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from passlens.engine.driver import Decide
from passlens.engine.ir import Module
from passlens.engine.layout import Propagation
from passlens.engine.ops.common.layouts import to_plain
from passlens.engine.rewrite import ROUNDING, Pass

TO_NHWC = to_plain("NHWC", "NC").inverse


class LayoutPass(Pass):
    """A pass that is one policy for carrying a layout through the graph."""

    fidelity, opt_level = ROUNDING, 3  # a kernel may sum in another order
    decisions: ClassVar[Sequence[Decide]] = (Propagation.convert_layout, Propagation.follow_layout)

    def policy(self, module: Module) -> Propagation:
        raise NotImplementedError

    def transform(self, module: Module) -> None:
        self.policy(module).run()
