"""Staging ONNX Runtime's own operators. Their type rules and kernels are in `ops/contributed`."""

from __future__ import annotations

from typing import Any

from passlens.engine.formats.onnx_target import OnnxRuntimeTarget
from passlens.engine.ir import Value, dtypes
from passlens.engine.ops import Unknown
from passlens.engine.rewrite import Ref, Rewriter, require


def require_target(b: Rewriter) -> None:
    is_aimed = isinstance(b.target, OnnxRuntimeTarget)
    require(is_aimed, "the target [is|is not] onnxruntime", found=b.target.name)


def require_float(root: Ref) -> None:
    x = root.operands[0]
    require(x.dtype in (dtypes.FLOAT32, dtypes.FLOAT16), "{} [is|is not] float32 or float16", x, found=x.type)


def contributed(
    b: Rewriter, root: Ref, op_type: str, *inputs: Value, domain: str = "com.microsoft", outputs: int = 1, **attrs: Any
) -> Ref:
    """A node under the name of `root`. An attribute that is None is left out."""
    stated = tuple(sorted((name, value) for name, value in attrs.items() if value is not None))
    operator = Unknown(op_type=op_type, domain=domain, attributes=stated, outputs=outputs)
    made = b.add(operator, *inputs, name=root.node.name, annotations=root.node.annotations)
    b.derived_from[made.id] = root.id
    return made
