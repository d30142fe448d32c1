"""The guard of rules that introduce an operator: the model must still load wherever it loaded before."""

from __future__ import annotations

from passlens.engine.ir import OPERATORS, dtypes
from passlens.engine.rewrite import Ref, Rewriter, require


def require_runnable(b: Rewriter, operator: str, x: Ref, conservative: bool = True) -> None:
    """Refuse unless the target has `operator` for the element type of `x`.

    A rule that is not `conservative` relies on export to build it from other operators.
    """
    if conservative:
        b.require_operator(operator)
    # Attributes such as an epsilon are float32, which would round the constants of a model in doubles.
    is_common = x.dtype in (dtypes.FLOAT32, dtypes.FLOAT16)
    if conservative:
        runs = is_common and b.supports(operator, x.dtype)
    else:
        from passlens.engine.targets.lowering import can_be_decomposed

        runs = b.supports(operator, x.dtype) or can_be_decomposed(OPERATORS[operator])
    require(
        runs, "runtimes [have|do not have] {} for {} in opset {}", operator, dtypes.short_name(x.dtype), b.info.opset
    )
