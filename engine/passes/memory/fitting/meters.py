"""What a model costs on its target: bytes of memory, and an estimate of time."""

from __future__ import annotations

from typing import NamedTuple

from passlens.engine.analysis.amounts import Sizes
from passlens.engine.analysis.arena.plan import Arena
from passlens.engine.analysis.cost import operator_cost
from passlens.engine.analysis.memory import Memory
from passlens.engine.ir import Const, Module, Ref
from passlens.engine.ops import Convolution, Gemm, MatMul
from passlens.engine.targets import target_of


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
    #: The time to read or write a byte, and to start a kernel.
    byte_time, call_time = 3.0, 100_000.0

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes

    def nbytes(self, memory: Memory) -> int:
        return memory.peak.known

    def records(self, ref: Ref) -> int:
        """The bytes that the runtime keeps about one more operator like this."""
        return 0

    def copy(self, nbytes: int) -> Price:
        """The price of a Slice, a Pad or a Concat that makes this many bytes."""
        return Price(self.call_time + 2 * nbytes * self.byte_time)

    def price(self, ref: Ref) -> Price:
        cost = operator_cost(ref, self.sizes)
        return Price(self.call_time + cost.flops.known + cost.moved.known * self.byte_time, self.records(ref))


class MicroMeter(Meter):
    """The whole arena of TensorFlow Lite Micro: our plan of the activations, and its records.

    The sizes of the records are rounded up from those of a 64-bit build. A 32-bit device needs less.
    """

    what = "arena"
    shares = True
    pads_freely = False
    strip_counts = (2, 3, 4, 5, 6, 8, 10)  # its CONCATENATION takes ten operands
    byte_time, call_time = 0.25, 500.0
    _FIXED, _TENSOR, _OPERATOR, _WEIGHTED, _CHANNEL = 1024, 24, 160, 32, 8

    def nbytes(self, memory: Memory) -> int:
        module = memory.module
        constants = {node.op.tensor for node in module.nodes.values() if isinstance(node.op, Const)}
        operators = sum(self.records(module[id]) for id, node in module.nodes.items() if node.op.computes)
        return Arena(memory).size.known + self._FIXED + self._TENSOR * len(constants) + operators

    def records(self, ref: Ref) -> int:
        op, shape = ref.op, self.sizes.shape(ref.type)
        own = self._OPERATOR + self._TENSOR * op.outputs
        if isinstance(op, Convolution) and shape:  # a multiplier and a shift for each channel, even for floats
            return own + self._WEIGHTED + self._CHANNEL * shape[op.channel_axis]
        if isinstance(op, Gemm | MatMul) and shape:
            quant = ref.operands[1].tensor_type.quant
            return own + self._WEIGHTED + (self._CHANNEL * shape[-1] if quant and quant.axis is not None else 0)
        return own

    def copy(self, nbytes: int) -> Price:
        return super().copy(nbytes)._replace(records=self._OPERATOR + 2 * self._TENSOR)


def meter_for(module: Module) -> Meter:
    return (MicroMeter if target_of(module).name in ("tflite", "circle") else Meter)(Sizes(module))
