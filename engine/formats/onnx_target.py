"""The targets of ONNX files.

`onnx` has the standard operators of one opset, in the element types that ONNX Runtime can load. `onnxruntime` has that
runtime's own operators too.
"""

from __future__ import annotations

from passlens.engine.errors import ExportError
from passlens.engine.formats.limits import OLDEST_OPSET
from passlens.engine.ir import Builder, DType, Module, Operator, Ref, dtypes
from passlens.engine.ir.module import DEFAULT_OPSET
from passlens.engine.ops import Attention, Gelu, LayerNormalization, RMSNormalization, RotaryEmbedding, Swish
from passlens.engine.targets import TARGETS, Staged, Target, runtime_kernels
from passlens.engine.targets.expansions import carries_more


class OnnxTarget(Target):
    """The target of ONNX files. `has` needs no import of onnx, so that rules can ask it about a model of any format."""

    @property
    def version(self) -> int:
        return self.opset or DEFAULT_OPSET

    def has(self, op: Operator | type[Operator], dtype: DType | None = None) -> bool:
        if isinstance(op, Operator) and carries_more(op):
            return False
        if op.since is None or op.since > self.version:
            return op.custom is not None
        if dtype is None or op.since > (newest := runtime_kernels.newest_opset()):
            return True
        name = op.label if isinstance(op, Operator) else op.name
        return runtime_kernels.has_kernel_for(name, min(self.version, newest), dtypes.short_name(dtype))

    def lower(self, b: Builder, ref: Ref) -> Staged | None:
        from passlens.engine.formats.onnx import legalising, schemas

        if getattr(ref.op, "in_type", 0):  # only the spelling of the QuantizeLinear changes
            return None
        result = legalising.legalised(b, ref, ref.inputs, self.version)
        return None if isinstance(result, schemas.Spelling) else result

    def obstacles(self, module: Module) -> list[str]:
        from passlens.engine.formats.first_order import first_order

        try:
            return super().obstacles(first_order(module))
        except ExportError as error:
            return [str(error)]

    def obstacle(self, b: Builder, ref: Ref) -> str | None:
        from passlens.engine.formats.onnx import legalising

        runtime, newest = f"ONNX Runtime {runtime_kernels.release()}", runtime_kernels.newest_opset()
        lacking = legalising.missing_kernel(b, ref, self.version)
        if self.version > newest:
            return f"{runtime} will not load this model: it reads no opset above {newest}"
        if lacking is None:
            return None
        older = (opset for opset in range(self.version - 1, OLDEST_OPSET - 1, -1) if legalising.loads(b, ref, opset))
        advice = f". It has one at opset {opset}" if (opset := next(older, None)) else ""
        return f"{runtime} will not load this model: it has no CPU kernel for {lacking} at opset {self.version}{advice}"


class OnnxRuntimeTarget(OnnxTarget):
    """ONNX Runtime on a CPU. It has these operators at every opset, in spellings that `UseRuntimeOperators` writes."""

    _OWN = (Attention, Gelu, LayerNormalization, RMSNormalization, RotaryEmbedding, Swish)
    #: The attention rules compute sizes with Range, and compare floats.
    _OLDEST_OPSET = 11

    def has(self, op: Operator | type[Operator], dtype: DType | None = None) -> bool:
        is_own = op in self._OWN or (isinstance(op, self._OWN) and not carries_more(op))
        is_float = dtype is None or dtype in (dtypes.FLOAT32, dtypes.FLOAT16)
        return (is_own and is_float and self.version >= self._OLDEST_OPSET) or super().has(op, dtype)


ONNX = TARGETS.add(OnnxTarget("onnx"))
ONNX_RUNTIME = TARGETS.add(OnnxRuntimeTarget("onnxruntime"))
