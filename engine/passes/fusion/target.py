"""What a conservative rule asks before it makes an operator: the model must load wherever it loaded before."""

from __future__ import annotations

from passlens.engine.ir import dtypes
from passlens.engine.rewrite import Ref, Rewriter, require


def require_runnable(b: Rewriter, operator: str, x: Ref, conservative: bool = True) -> None:
    """Refuse unless the target opset has `operator`, and runtimes commonly have it for the element type of `x`."""
    if conservative:
        require(b.supports(operator), "opset {} has {}", b.info.opset, operator)
        common = x.dtype in (dtypes.FLOAT32, dtypes.FLOAT16)
        require(common, "runtimes have {} for {}", operator, dtypes.short_name(x.dtype))
