"""Bringing every operator back to ONNX's order, as export needs."""

from __future__ import annotations

from passlens.engine.ir import Module
from passlens.engine.layout.following import Placed, Site
from passlens.engine.layout.propagation import Propagation
from passlens.engine.ops import LaidOut
from passlens.engine.ops.common.layout_operators import has_layout


class _Restoring(Propagation):
    """The policy that gives every operator ONNX's order."""

    folds = True

    def place(self, site: Site) -> Placed | None:
        return site.relaid(site.call.as_a(LaidOut).plain()) if has_layout(site.call.op) else None


def in_onnx_order(module: Module) -> Module:
    """A copy in which operators have lost their layouts, with transforms only where they are forced.

    An operator with several results keeps its layout; `LaidOut.in_plain_layout` lowers it on its own.
    """
    restored = module.copy()
    restore_onnx_order(restored)
    return restored


def restore_onnx_order(module: Module) -> None:
    """`in_onnx_order`, by rewrites of the module itself."""
    _Restoring(module).run()
