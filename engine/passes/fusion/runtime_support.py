"""What a rule asks before it makes an operator: the model must load wherever it loaded before."""

from __future__ import annotations

from passlens.engine.ir import dtypes
from passlens.engine.rewrite import Ref, Rewriter, require

_NEVER_ON_DOUBLES = ("Conv", "InstanceNormalization", "RotaryEmbedding")


def require_runnable(b: Rewriter, operator: str, x: Ref, conservative: bool = True) -> None:
    """Refuse unless runtimes will have `operator` for the element type of `x`.

    A rule that is not `conservative` relies on export to expand what the target opset lacks.
    """
    if conservative:
        require(b.supports(operator), "opset {} has {}", b.info.opset, operator)
    if conservative or operator in _NEVER_ON_DOUBLES:
        common = x.dtype in (dtypes.FLOAT32, dtypes.FLOAT16)
        require(common, "runtimes have {} for {}", operator, dtypes.short_name(x.dtype))
