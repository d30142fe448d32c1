"""The intermediate representation: nodes, types, modules, and the transactions that change them."""

from passlens.engine.ir.builder import Builder, Value
from passlens.engine.ir.conditions import Refusal, known, require
from passlens.engine.ir.dtypes import Array, DType
from passlens.engine.ir.kernels import ACTIVATIONS
from passlens.engine.ir.module import MAIN, ModelInfo, Module, Output, post_order
from passlens.engine.ir.node import ABSENT, Node, Scope, encloses
from passlens.engine.ir.operator import OPERATORS, Family, Fusion, Kernel, Operand, Operator
from passlens.engine.ir.recursion import Deep, unwind
from passlens.engine.ir.ref import Ref
from passlens.engine.ir.sizes import Dim
from passlens.engine.ir.structure import (
    Call,
    Const,
    Fn,
    Global,
    If,
    Item,
    Let,
    NewRef,
    OperatorValue,
    Read,
    Structure,
    Tuple,
    Var,
    Write,
)
from passlens.engine.ir.tensor import Tensor
from passlens.engine.ir.trace import Cursor, Rewrite
from passlens.engine.ir.traits import Scaling
from passlens.engine.ir.transaction import Transaction
from passlens.engine.ir.types import (
    ANY,
    UNSIZED,
    Container,
    FunctionType,
    Quantisation,
    Shape,
    TensorType,
    TupleType,
    Type,
    fields_of,
)

__all__ = [
    "ABSENT", "ACTIVATIONS", "ANY", "MAIN", "OPERATORS", "UNSIZED", "Array", "Builder", "Call", "Const", "Container",
    "Cursor", "DType", "Deep", "Dim", "Family", "Fn", "FunctionType", "Fusion", "Global", "If", "Item", "Kernel", "Let",
    "ModelInfo", "Module", "NewRef", "Node", "Operand", "Operator", "OperatorValue", "Output", "Quantisation", "Read",
    "Ref", "Refusal", "Rewrite", "Scaling",
    "Scope", "Shape", "Structure", "Tensor", "TensorType", "Transaction", "Tuple",
    "TupleType", "Type", "Value", "Var", "Write", "encloses", "fields_of", "known", "post_order", "require", "unwind",
]  # fmt: skip
