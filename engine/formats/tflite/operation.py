"""One operator of a file, as the function that translates it sees it.

A builtin that computes is written for real numbers: it reads `real` operands, and the node that it returns takes the
quantisation of the file's result as its `quant`. One that only moves elements reads them as they are stored.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.formats.tflite.operator_options import builtin_options
from passlens.engine.formats.tflite.tables import Table
from passlens.engine.formats.tflite.tensors import BlockQuantisation, DeclaredTensor
from passlens.engine.ir import Dim, Ref, Tensor, TensorType, Type, dtypes, known, post_order, require
from passlens.engine.ops import Add, Concat, Div, Max, Min, Mod, Mul, Reinterpret, Slice, Squeeze, Sub, Unsqueeze
from passlens.engine.ops.common.staging import as_int64, cast
from passlens.engine.ops.quantisation import dequantised, quantised

if TYPE_CHECKING:
    from passlens.engine.formats.tflite.reader import Subgraph

Translation: TypeAlias = Callable[["Operation"], Ref | Sequence[Ref]]

#: By the schema's name, and by the code of a custom operator.
BUILTINS: dict[str, Translation] = {}
CUSTOMS: dict[str, Translation] = {}
#: By ActivationFunctionType.
ACTIVATION_NAMES = {0: "", 1: "Relu", 2: "ReluN1To1", 3: "Relu6", 4: "Tanh"}
#: Those that take float data with quantised weights.
_HYBRID = {
    "BATCH_MATMUL", "BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", "CONV_2D", "EMBEDDING_LOOKUP",
    "FULLY_CONNECTED", "LSTM", "RNN", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN",
}  # fmt: skip
_SIZE_ARITHMETIC = (Add, Concat, Div, Max, Min, Mod, Mul, Slice, Squeeze, Sub, Unsqueeze)
#: XNNPACK takes blocks whose size is a multiple of this.
_XNNPACK_BLOCK = 32
_WORK_PER_OPERATOR = 192
_WORK_PER_TENSOR = 48


def builtin(*names: str, table: dict[str, Translation] = BUILTINS) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        table.update(dict.fromkeys(names, translation))
        return translation

    return register


class Operation:
    """One operator of a file, with its operands and options.

    A translation refuses if it cannot express this use of the builtin, which then stays opaque.
    """

    def __init__(self, graph: Subgraph, name: str, table: Table) -> None:
        self.graph = graph
        self.name = name
        self.table = table
        self.b = graph.b
        self.inputs: list[int] = table.numbers("inputs")
        self.outputs: list[int] = table.numbers("outputs")
        table.file.spend(_WORK_PER_OPERATOR + _WORK_PER_TENSOR * (len(self.inputs) + len(self.outputs)))
        self.results = [graph.declared(index) for index in self.outputs]
        #: Nodes from this id on were staged for this operation.
        self.first_id = self.b.next_id
        self._stored_as: dict[int, Ref] = {}
        #: The operands that the translation has asked for, by position.
        self.given: dict[int, Ref] = {}

    def __getitem__(self, position: int) -> Ref:
        """An operand as it is stored."""
        if position not in self.given:
            self.given[position] = self._operand(position)
        return self.given[position]

    def _operand(self, position: int) -> Ref:
        if not self.has(position):
            raise IllTyped(f"it lacks operand {position}")
        stored = self.graph.value(self.inputs[position])
        quant = getattr(stored.type, "quant", None)
        if not quant or not self.results or self.result.quant or self.result.dtype is None:
            return stored
        if not dtypes.is_float(self.result.dtype):
            is_idle = stored.is_const and dtypes.bits(quant.dtype) > 16
            if not is_idle:
                return stored
            bare = self.b.const(stored.array, value_name=stored.node.value_name)
            return self.graph.with_grid(bare, self.declared(position))
        if quant.dtype == np.uint8 and self.name in _HYBRID and not self.declared(0).quant:
            return self._signed(stored)
        return stored

    def _signed(self, weights: Ref) -> Ref:
        """Old converters declared hybrid weights as uint8, but wrote int8 with no zero point."""
        grid = known(weights.tensor_type.quant, "its weights are quantised")
        grid = grid._replace(dtype=np.dtype(np.int8), zero_point=(0,) * len(grid.scale))
        signed = TensorType(grid.dtype, weights.shape, None, grid)
        derived = Tensor.derived(Reinterpret(to=grid.dtype), [weights.tensor], signed)
        return self.b.const(derived, value_name=weights.node.value_name)

    def as_in_file(self, position: int) -> Ref | None:
        """The node that holds an operand in the file's element type, if there is one yet."""
        given, stored = self.given.get(position), self.graph.values.get(self.inputs[position])
        return stored if given is None or (given.is_const and given.tensor.derivation) else given

    def declared(self, position: int) -> DeclaredTensor:
        return self.graph.declared(self.inputs[position])

    def is_quantised(self, position: int) -> bool:
        return bool(self[position].tensor_type.quant or self.declared(position).blocks)

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] != -1

    @property
    def operands(self) -> list[Ref]:
        return [self[position] for position in range(len(self.inputs))]

    @property
    def reals(self) -> list[Ref]:
        return [self.real(position) for position in range(len(self.inputs))]

    def real(self, position: int) -> Ref:
        stored = self[position]
        is_text = getattr(stored.type, "dtype", None) is dtypes.STRING
        require(not is_text or self.name in ("EQUAL", "NOT_EQUAL"), "it computes on numbers")
        blocks = self.declared(position).blocks
        return self._from_blocks(stored, blocks) if blocks else self.as_real(stored)

    def _from_blocks(self, stored: Ref, blocks: BlockQuantisation) -> Ref:
        b, (*rows, depth) = self.b, stored.static_shape

        def for_each_block(index: int, dtype: Any) -> Ref:
            given, shape = self.graph.value(index), (*rows, -(-depth // blocks.size))
            if given.shape != shape:
                given = (
                    b.Expand(b.Reshape(given, [1]), shape) if given.tensor_type.size == 1 else b.Reshape(given, shape)
                )
                given = b.fold(given)
            return cast(b, given, dtype)

        scales = for_each_block(blocks.scales, dtypes.FLOAT32)
        if self.name == "FULLY_CONNECTED" and not blocks.size % _XNNPACK_BLOCK:  # XNNPACK keeps the scales as bfloat16
            scales = b.Cast(b.Cast(scales, to=dtypes.dtype_of("bf16")), to=dtypes.FLOAT32)
        zero_points = for_each_block(blocks.zero_points, stored.dtype) if blocks.zero_points >= 0 else None
        return b.DequantizeLinear(stored, scales, zero_points, axis=len(rows), block_size=blocks.size)

    def optional(self, position: int) -> Ref | None:
        return self.real(position) if self.has(position) else None

    def as_real(self, stored: Ref) -> Ref:
        if not getattr(stored.type, "quant", None):
            return stored
        real = dequantised(self.b, stored)
        self._stored_as[real.id] = stored
        return real

    def sizes(self, position: int) -> Ref:
        """An operand that holds sizes, axes or bounds, as a vector of int64."""
        given = as_int64(self.b, self[position])
        return given if given.tensor_type.rank == 1 else self.folded(self.b.Reshape(given, [-1]))

    def symbolic_sizes(self, position: int) -> Sequence[Dim | None]:
        """The elements of an operand that is a shape.

        Inference gives up on int32 arithmetic that could overflow. A shape whose arithmetic does is not valid, so here
        that arithmetic is typed again as int64.
        """
        b, shape, wide = self.b, self[position], dict[int, Type]()

        def widened(ref: Ref) -> Type:
            return wide.get(ref.id) or ref.tensor_type._replace(dtype=dtypes.INT64)

        def is_size_arithmetic(node: Any) -> bool:
            is_int32 = getattr(node.type, "dtype", None) == dtypes.INT32
            return is_int32 and isinstance(node.op, _SIZE_ARITHMETIC) and None in (node.type.values or (None,))

        for id in post_order(b.staged, [shape.id], is_size_arithmetic):
            wide[id] = b[id].op.result_type([x and widened(x) for x in b[id].inputs])
        return getattr(widened(shape), "values", None) or (None,) * shape.static_shape[0]

    def axis(self, position: int) -> int:
        (axis,) = self[position].ints
        return axis

    def folded(self, expression: Ref) -> Ref:
        """Arithmetic on sizes that this operation staged, as a constant if that is known."""
        return expression if expression.tensor_type.ints is None else self.b.known_constant(expression)

    @cached_property
    def _options(self) -> Any:
        return builtin_options(self.table)

    def option(self, name: str, absent: Any = 0) -> Any:
        """By the schema's name in CamelCase. As in LiteRT, an operator without its options has zeros."""
        read = getattr(self._options, name, None)
        return read() if read else absent

    def text_option(self, name: str) -> str:
        text = self.option(name) or b""
        self.table.file.spend(len(text))
        return str(text, "utf-8", "replace")

    def listed_option(self, name: str) -> list[Any]:
        count = self.option(f"{name}Length")
        self.table.file.spend(4 * count)
        return self.option(f"{name}AsNumpy").tolist() if count else []

    @property
    def activation(self) -> str:
        """The fused activation of a layer that is not recurrent."""
        name = ACTIVATION_NAMES.get(self.option("FusedActivationFunction"), "Tanh")
        require(name != "Tanh", "its fused activation is one of the Relus, on which runtimes agree")
        return name

    @property
    def result(self) -> DeclaredTensor:
        return self.results[0]

    def fields(self, value: Ref, count: int) -> list[Ref]:
        """The results of a node that has `count` of them."""
        return [value] if count == 1 else [self.b.item(value, index) for index in range(count)]

    def as_declared(self, value: Ref, declared: DeclaredTensor) -> Ref:
        """`value` with the element type and the quantisation that the file gives it."""
        b, type_, quant = self.b, value.type, declared.quant
        if not isinstance(type_, TensorType) or (type_.dtype, type_.quant) == (declared.dtype, quant):
            return value
        dtype = known(declared.dtype, "the element type of its result is known")
        if quant and dtypes.is_float(type_.dtype):
            if value.id < self.first_id or value.id in self._stored_as or not value.op.computes:
                return quantised(b, value, quant)
            operands = (x and self._stored_as.get(x.id, x) for x in value.inputs)
            return b.add(value.op.replace(quant=quant), *operands)
        if type_.dtype != dtype:
            value = b.Cast(value, to=dtype)
        # Integers that are moved or cast keep their values, whatever grid the file declares for them afterwards.
        return quantised(b, dequantised(b, value, quant), quant) if quant else value

    def hybrid_input(self, x: Ref, weights: int, axes: int, asymmetric: object) -> Ref:
        """`x`, rounded as LiteRT rounds floats before it multiplies them by the quantised operand `weights`."""
        if self.is_quantised(weights) and not self.result.quant and not x.tensor_type.quant:
            return self.b.DynamicFakeQuant(x, axes=axes, asymmetric=int(bool(asymmetric)))
        return self.as_real(x)
