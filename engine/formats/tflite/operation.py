"""One operator of a file, as the function that translates it sees it.

A builtin that computes is written for real numbers: it reads `real` operands, and the node that it returns takes the
quantisation of the file's result as its `quant`. One that only moves elements reads them as they are stored.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from passlens.engine.errors import IllTyped
from passlens.engine.formats.tflite.operator_options import builtin_options
from passlens.engine.formats.tflite.tables import Table
from passlens.engine.formats.tflite.tensors import Declared
from passlens.engine.ir import Ref, TensorType, dtypes, known, require
from passlens.engine.ops.common.staging import as_int64
from passlens.engine.ops.quantisation import dequantised, quantised

if TYPE_CHECKING:
    from passlens.engine.formats.tflite.reader import Subgraph

Translation: TypeAlias = Callable[["Operation"], Ref | Sequence[Ref]]

#: By the schema's name, and by the code of a custom operator.
BUILTINS: dict[str, Translation] = {}
CUSTOMS: dict[str, Translation] = {}
#: By ActivationFunctionType.
ACTIVATION_NAMES = {0: "", 1: "Relu", 2: "ReluN1To1", 3: "Relu6", 4: "Tanh"}
_WORK_PER_OPERATOR, _WORK_PER_TENSOR = 192, 48


def builtin(*names: str, table: dict[str, Translation] = BUILTINS) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        table.update(dict.fromkeys(names, translation))
        return translation

    return register


class Operation:
    """A translation refuses if it cannot express this use of the builtin, which then stays opaque."""

    def __init__(self, graph: Subgraph, name: str, table: Table) -> None:
        self.graph, self.name, self.table, self.b = graph, name, table, graph.b
        self.inputs: list[int] = table.numbers("inputs")
        self.outputs: list[int] = table.numbers("outputs")
        table.file.spend(_WORK_PER_OPERATOR + _WORK_PER_TENSOR * (len(self.inputs) + len(self.outputs)))
        self.results = [graph.declared(index) for index in self.outputs]
        #: Nodes from this id on were staged for this operation.
        self.first_id = self.b.next_id
        self._stored_as: dict[int, Ref] = {}

    def __getitem__(self, position: int) -> Ref:
        """An operand as it is stored."""
        if not self.has(position):
            raise IllTyped(f"it lacks operand {position}")
        return self.graph.value(self.inputs[position])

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
        return self.as_real(stored)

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

    def listed_option(self, name: str) -> list[int]:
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
    def result(self) -> Declared:
        return self.results[0]

    def as_declared(self, value: Ref, declared: Declared) -> Ref:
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
        if self[weights].tensor_type.quant and not self.result.quant and not x.tensor_type.quant:
            return self.b.DynamicFakeQuant(x, axes=axes, asymmetric=int(bool(asymmetric)))
        return self.as_real(x)
