"""What a model costs on its target: bytes of memory, and an estimate of time."""

from __future__ import annotations

from typing import NamedTuple

from passlens.engine.analysis.amounts import Sizes
from passlens.engine.analysis.arena.plan import Arena
from passlens.engine.analysis.cost import operator_cost
from passlens.engine.analysis.memory import Memory
from passlens.engine.errors import ExportError
from passlens.engine.formats.tflite import marks
from passlens.engine.formats.tflite.writing.micro import micro_arena
from passlens.engine.formats.tflite.writing.model import written_model
from passlens.engine.formats.tflite.writing.records import WrittenModel
from passlens.engine.formats.tflite_target import TFLiteTarget
from passlens.engine.ir import Const, Module, Ref, TensorType, dtypes, known
from passlens.engine.ir.annotations import OFFLINE_PLAN
from passlens.engine.ops import Convolution, Gemm, MatMul, Slice
from passlens.engine.targets import has_target, target_of

#: The highest rank that Micro's SLICE and PAD take.
_MICRO_RANK = 5


class Price(NamedTuple):
    """What some operators cost beside their activations."""

    #: In the time of one floating-point operation.
    time: float = 0
    #: The bytes that the runtime keeps about them.
    records: int = 0

    def plus(self, other: Price) -> Price:
        return Price(self.time + other.time, self.records + other.records)


class Meter:
    """The peak of live activations, for a runtime with vector kernels that shares no bytes between tensors."""

    what = "peak"
    #: Whether pointwise operators work in place, and contiguous slices are views.
    shares = False
    #: Whether a window can be given any padding. If not, a strip needs a Pad.
    pads_freely = True
    strip_counts: tuple[int, ...] = (2, 3, 4, 6, 8, 12, 16)
    #: The time to read or write a byte, to copy one, and to start a kernel. A copy also ends the runtime's fusions
    #: and its own layout of the data.
    byte_time, copy_time, call_time = 8.0, 30.0, 1_500_000.0

    def __init__(self, module: Module) -> None:
        self.sizes = Sizes(module)

    def can_slice(self, tensor: TensorType) -> bool:
        """Whether the runtime has Slice and Concat for such a tensor."""
        return tensor.dtype.kind in "fiub" and tensor.dtype.isbuiltin == 1

    def nbytes(self, memory: Memory) -> int:
        """The memory that a module needs. Refuses one that the target could no longer run."""
        return memory.peak.known

    def records(self, ref: Ref) -> int:
        """The bytes that the runtime keeps about one more operator like this."""
        return 0

    def all_records(self, module: Module) -> int:
        return sum(self.records(module[id]) for id, node in module.nodes.items() if node.op.computes)

    def copy(self, nbytes: int) -> Price:
        """The price of a Slice, a Pad or a Concat that makes this many bytes."""
        return Price(self.call_time + nbytes * self.copy_time)

    def price(self, ref: Ref) -> Price:
        cost = operator_cost(ref, self.sizes)
        return Price(self.call_time + cost.flops.known + cost.moved.known * self.byte_time, self.records(ref))


class MicroMeter(Meter):
    """The whole arena of TensorFlow Lite Micro: the activations as it would place them, and its records.

    The sizes of the records are rounded up from those of a 64-bit build. A 32-bit device needs less.
    """

    what = "arena of TensorFlow Lite Micro"
    pads_freely = False
    strip_counts = (2, 3, 4, 5, 6, 8, 10)  # its CONCATENATION takes ten operands
    byte_time, copy_time, call_time = 0.25, 0.5, 500.0
    _FIXED, _TENSOR, _NODE, _KERNEL, _WEIGHTED, _CHANNEL = 1024, 24, 64, 96, 32, 8

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.shares = bool(OFFLINE_PLAN.of(module.main.node))
        #: Whether the model is made of builtins, so that its file can be measured.
        self._is_writable = _written(module) is not None

    def nbytes(self, memory: Memory) -> int:
        module = memory.module
        records = self._FIXED + self.all_records(module)
        if not self._is_writable:
            tensors = {node.op.tensor for node in module.nodes.values() if isinstance(node.op, Const)}
            return Arena(memory).size.known + records + self._TENSOR * len(tensors)
        written = known(_written(module), "the strips [are|are not] builtins")
        head = micro_arena(written)
        constants = sum(tensor.data is not None for graph in written.subgraphs for tensor in graph.tensors)
        return (head.offline or head.default) + records + self._TENSOR * constants

    def can_slice(self, tensor: TensorType) -> bool:
        is_known = dtypes.short_name(tensor.dtype) in ("f32", "i8", "u8", "i16", "i32")
        return is_known and (tensor.rank or 0) <= _MICRO_RANK

    def records(self, ref: Ref) -> int:
        op, shape = ref.op, self.sizes.shape(ref.type)
        own = self._NODE + self._TENSOR * op.outputs + (0 if isinstance(op, Slice) else self._KERNEL)
        if isinstance(op, Convolution) and shape:  # a multiplier and a shift for each channel, even for floats
            return own + self._WEIGHTED + self._CHANNEL * shape[op.channel_axis]
        if isinstance(op, Gemm | MatMul) and shape:
            quant = getattr(ref.operands[1].type, "quant", None)
            return own + self._WEIGHTED + (self._CHANNEL * shape[-1] if quant and quant.axis is not None else 0)
        return own

    def copy(self, nbytes: int) -> Price:
        return super().copy(nbytes)._replace(records=self._NODE + self._KERNEL // 2 + 2 * self._TENSOR)


def _written(module: Module) -> WrittenModel | None:
    try:
        return written_model(module, is_circle=False)
    except ExportError:
        return None


def meter_for(module: Module) -> Meter:
    """The meter of the target. Without one, a model that was read from a TFLite file is meant for Micro."""
    is_for_micro = isinstance(target_of(module), TFLiteTarget)
    is_for_micro |= not has_target() and marks.SUBGRAPH.of(module.main.node) is not None
    return (MicroMeter if is_for_micro else Meter)(module)
