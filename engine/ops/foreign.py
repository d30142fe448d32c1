"""Operators without a class of their own: rare ones that onnx defines, and unknown ones."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from passlens.engine.errors import ExportError, NoKernel
from passlens.engine.ir import ANY, OPERATORS, Builder, Kernel, Operand, Operator, Ref, TupleType, Type
from passlens.engine.ops.definitions import definition_of, stated_attributes

_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
#: The rare operators that may be folded, since the tests hold their kernels against ONNX Runtime.
HELD_AGAINST_RUNTIME = frozenset({
    "BitCast", "BlackmanWindow", "CenterCropPad", "Col2Im", "DFT", "DeformConv", "Det", "GridSample", "HammingWindow",
    "HannWindow", "Hardmax", "MelWeightMatrix", "ReverseSequence", "RoiAlign", "STFT", "StringConcat", "TensorScatter",
    "Unique",
})  # fmt: skip


class Foreign(Operator, abstract=True):
    """An ONNX node as its file spells it. Its graph attributes are functions, and are its last operands."""

    since = 1
    op_type: str
    domain: str = ""
    #: (name, value) pairs, sorted by name.
    attributes: tuple[tuple[str, Any], ...] = ()
    #: The names of the graph attributes.
    graphs: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.op_type


class Rare(Foreign):
    """An operator that onnx defines, mostly typed by onnx's own inference and run by its reference kernel."""

    discontinuous = True  # for all that is known of it
    #: The opset whose definition of the operator is meant. 0 is the newest.
    version: int = 0

    def has_effect(self, *operands: Type | None) -> bool:
        return self.op_type in _RANDOM

    @property
    def is_held_against_runtime(self) -> bool:
        return not self.domain and self.op_type in HELD_AGAINST_RUNTIME

    def infer(self, *operands: Type | None) -> Type:
        from passlens.engine.ops.onnx import reference

        if self.domain and (definition := definition_of(self)):
            return definition.infer(self, operands)
        return reference.infer(self, operands)

    def kernel(self, *operands: Operand | None) -> Kernel:
        from passlens.engine.ops.kernels import detection, images, orderings, text
        from passlens.engine.ops.onnx import reference

        if self.graphs:
            raise NoKernel(f"there is no kernel for {self.op_type} with graphs as attributes")
        if self.domain and (definition := definition_of(self)):
            return definition.kernel(self, operands)
        if self.op_type == "ImageDecoder":
            return partial(images.decode_image, **stated_attributes(self))
        own = (detection.KERNELS | orderings.KERNELS | text.KERNELS).get(self.op_type)
        if own is None or self.domain or self.version:
            return reference.kernel(self)
        run = partial(own, **stated_attributes(self))
        return lambda *arrays: self._asked_for(run(*arrays))

    def _asked_for(self, results: Any) -> Any:
        if type(results) is not tuple:
            return results
        return results[0] if self.outputs == 1 else results[: self.outputs]


def standard(op_type: str) -> Operator:
    """An ONNX operator with its default attributes, whether it has a class or not."""
    return OPERATORS[op_type]() if op_type in OPERATORS else Rare(op_type=op_type)


class Unknown(Foreign):
    """An operator that passlens does not know.

    No pass assumes anything of it, and it is written back as it was read.
    """

    transparent = False
    overload: str = ""
    #: The version of its domain, for a model that imports none yet.
    version: int = 1

    def infer(self, *operands: Type | None) -> Type:
        if definition := definition_of(self):
            return definition.infer(self, operands)
        return ANY if self.outputs == 1 else TupleType((ANY,) * self.outputs)

    def kernel(self, *operands: Operand | None) -> Kernel:
        if definition := definition_of(self):
            return definition.kernel(self, operands)
        raise NoKernel(self.complaint)

    def replacement(self, b: Builder, operands: Sequence[Ref | None], opset: int) -> Ref | None:
        """The same value from standard operators, if ONNX withdrew this one before `opset`."""
        definition = None if self.domain else definition_of(self)
        return definition.replacement(self, b, operands, opset) if definition else None

    @property
    def complaint(self) -> str:
        return f"{self.op_type} of the domain {self.domain or 'ai.onnx'} is an unknown operator"


class Unsupported(Unknown):
    """An operator of a TFLite or Circle file that has no counterpart here. It can be neither run nor exported."""

    since = None  # type: ignore[assignment]
    #: What is unusual about this use, if the operator itself is known.
    reason: str = ""

    @property
    def complaint(self) -> str:
        kind = "the custom operator " if self.domain == "custom" else ""
        return f"{kind}{self.op_type} is not supported" + (f": {self.reason}" if self.reason else "")

    def lower(self, b: Builder, *operands: Ref | None) -> Ref:
        raise ExportError(f"the model cannot be exported, since {self.complaint}")
