"""The operator protocol. A class defines an operator; an instance is that operator with its attributes."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from passlens.engine.errors import IllTyped, NoKernel, PasslensError, did_you_mean
from passlens.engine.ir import dtypes
from passlens.engine.ir.attributes import Attributes
from passlens.engine.ir.sizes import Dim
from passlens.engine.ir.traits import Traits
from passlens.engine.ir.types import ANY, MAX_VALUES, Quantisation, TensorType, TupleType, Type
from passlens.engine.registry import ClassRegistry

if TYPE_CHECKING:
    from passlens.engine.ir.tensor import Tensor

#: A function that computes an operator on arrays.
Kernel: TypeAlias = Callable[..., Any]


class Fusion(IntEnum):
    """How an operator may join others in one kernel. The numbers are Relay's OpPatternKind."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCTION = 3
    ANCHOR = 4
    TUPLE = 7
    OPAQUE = 8


class Family(Enum):
    """What an operator is for, which sets its colour and nothing else."""

    LINEAR = "linear"
    ELEMENTWISE = "elementwise"
    REDUCTION = "reduction"
    MOVEMENT = "movement"
    CONVERSION = "conversion"
    ACTIVATION = "activation"
    OTHER = "other"


class Operand(NamedTuple):
    """What is known of an operand before the model runs."""

    type: Type
    tensor: Tensor | None = None


class CustomName(NamedTuple):
    """What an ONNX file calls a user's operator."""

    domain: str
    op_type: str
    version: int


#: The classes that have a domain, by that and their name in a file.
CUSTOM_OPERATORS: dict[tuple[str, str], type[Operator]] = {}
#: The class of every operator, by name. Defining a subclass of `Operator` adds it.
OPERATORS: ClassRegistry[Operator] = ClassRegistry("operator", built_in="passlens.engine.ops")


class OperatorMethods:
    """The base class of builders. It gets a method for each operator, which calls the builder's `add`."""

    @classmethod
    def _define(cls, name: str) -> None:
        setattr(cls, name, lambda b, /, *inputs, **attrs: b.add(OPERATORS[name](**attrs), *inputs))


class Operator(Attributes, Traits):
    """The base class of operators.

    One subclass holds attributes, traits, type rule, fusion kind, cost, kernel and lowering.

    A subclass declares its attributes as annotated variables, in ONNX's newest spelling, sets the `Traits` that
    hold of it, and defines:

    - `infer(*types)`: the result's type, or a TupleType if `outputs` > 1. An omitted operand is None or missing.
    - `run(*arrays)`: the kernel. It never writes to its operands.
    - `values(result, *types)`, optionally: the elements of a small integer or boolean result, if they follow.
    - `flops(result, *types)`, if that is not one for each element of the result.
    - `lower(b, *refs)`, if some opset lacks the operator: the same value from simpler operators.

    A class that sets `domain` is a custom operator, which ONNX files hold as one node of that domain. It may also set
    `op_type`, if the file's name for it is not that of the class, and `domain_version`.
    """

    name: ClassVar[str]
    #: The first ONNX opset that has the operator; None for an extension of ours.
    since: ClassVar[int | None] = None
    custom: ClassVar[CustomName | None] = None
    fusion: ClassVar[Fusion] = Fusion.OPAQUE
    family: ClassVar[Family] = Family.OTHER

    infer: ClassVar[Callable[..., Type]]
    run: ClassVar[Kernel]
    values: ClassVar[Callable[..., tuple[Any, ...] | None] | None] = None
    flops: ClassVar[Callable[..., Dim | None] | None] = None
    lower: ClassVar[Callable[..., Any] | None] = None

    #: How many values it returns. More than one make a tuple.
    outputs: int = 1
    #: A fused activation, applied to the result: a key of `kernels.ACTIVATIONS`.
    activation: str = ""
    #: If set, operands are dequantised, the operator works on floats, and its result is quantised so.
    quant: Quantisation | None = None

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__()
        cls.name = cls.__name__
        if abstract:
            return
        if domain := getattr(cls, "domain", ""):
            if not isinstance(domain, str) or domain.startswith("ai.onnx"):
                raise PasslensError(f"the domain of {cls.name} must be a name of your own, such as com.example")
            cls.custom = CustomName(domain, vars(cls).get("op_type", cls.name), getattr(cls, "domain_version", 1))
        OPERATORS.define(cls, cls.name)
        OperatorMethods._define(cls.name)
        if cls.custom:
            CUSTOM_OPERATORS[cls.custom[:2]] = cls

    @property
    def label(self) -> str:
        """The name that a user knows it by."""
        return self.name

    def has_effect(self, *operands: Type | None) -> bool:
        """Whether it has side effects, so that it may not be run twice or left out."""
        return False

    def is_surely_finite(self, *constants: Any) -> bool:
        """Whether it plainly makes no new infinity or NaN of these Tensors. Folding then need not read a large one."""
        return False

    def acts_on_rows(self, rank: int) -> bool:
        """Whether any part of the first axis of its result follows from the same part of its operands."""
        return self.pointwise and not self.rearranges and not self.decodes_storage

    def kernel(self, *operands: Operand | None) -> Kernel:
        """`run`, or a faster kernel that was prepared for these types and constants."""
        if not hasattr(self, "run"):
            raise NoKernel(f"there is no kernel for {self.label}")
        return self.run

    def bind(self, *operands: Operand | None) -> Kernel:
        """`kernel`, for operands in whatever layout the operator's attributes say."""
        return self.kernel(*operands)

    def takes_stored(self, *operands: TensorType | None) -> bool:
        """Whether, with a `quant`, `kernel` takes these operands as their stored integers and gives the real result."""
        return False

    def result_type(self, operands: list[Any]) -> Type:
        """`infer`, with what holds for every operator: unknown operands, quantisation and symbolic values."""
        if self.quant is not None:
            real = [t.with_dtype(dtypes.FLOAT32) if isinstance(t, TensorType) and t.quant else t for t in operands]
            shape = getattr(self.replace(quant=None).result_type(real), "shape", None)
            return TensorType(self.quant.dtype, shape, None, self.quant)
        try:
            result = self.infer(*operands)
        except (AttributeError, TypeError, LookupError, ValueError, ZeroDivisionError) as error:
            # Type rules are written for the operands that they expect; any others end up here.
            if any(operand is ANY for operand in operands):
                return ANY if self.outputs == 1 else TupleType((ANY,) * self.outputs)
            raise IllTyped("these are not the operands that it takes") from error
        if type(result) is TupleType:
            return TupleType(tuple(map(_without_values, result.fields)))
        if self.values is not None and not self.activation and _can_carry_values(result):
            return result._replace(values=self.values(result, *operands))  # type: ignore[union-attr]
        return _without_values(result)


def _without_values(type_: Type) -> Type:
    return type_._replace(values=None) if type(type_) is TensorType and type_.values is not None else type_


def _can_carry_values(type_: Type) -> bool:
    if type(type_) is not TensorType or type_.dtype.kind not in "iub" or type_.static_shape is None:
        return False
    return type_.size <= MAX_VALUES  # type: ignore[operator]


def no_such_operator(name: str) -> str:
    return f"there is no operator {name!r}; {did_you_mean(name, OPERATORS, 'docs/operators.md lists them')}"
