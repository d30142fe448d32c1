"""A model as it will stand in the file: subgraphs of numbered tensors and operators."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from passlens.engine.formats.tflite.calls import BuiltinCall, HashTable
from passlens.engine.ir import DType, Quantisation, Tensor, dtypes


@dataclass
class WrittenTensor:
    name: str
    #: None for a resource.
    dtype: DType | None
    #: Its shape until an input is resized. None if the rank is unknown.
    shape: tuple[int, ...] | None
    #: The shape with -1 for each open size, if it has one.
    signature: tuple[int, ...] | None = None
    quant: Quantisation | None = None
    #: The least and the greatest value, as calibration has recorded them.
    range: tuple[float, float] | None = None
    data: Tensor | None = None
    #: Whether `data` is written in its sparse form.
    is_sparse: bool = False
    #: Whether it is the state of a recurrent layer.
    is_variable: bool = False
    #: The size of a block, and the tensors of the scales and the zero points.
    blocks: tuple[int, int, int] | None = None

    @property
    def nbytes(self) -> int | None:
        """None unless its type fixes that."""
        if self.dtype is None or self.dtype == dtypes.STRING or self.shape is None or self.signature:
            return None
        return dtypes.stored_bytes(self.dtype, math.prod(self.shape))


class WrittenOperator(NamedTuple):
    #: Its name and options. The operands are those of `inputs`.
    call: BuiltinCall
    #: Indices of tensors. -1 is an omitted operand.
    inputs: list[int]
    outputs: list[int]
    #: The node that it was written for, or 0.
    node: int = 0
    intermediates: tuple[int, ...] = ()


@dataclass
class WrittenSubgraph:
    name: str
    #: The function that it was written for, if it is an entry point. Else 0.
    function: int = 0
    #: What each open size of an entry point is until an input is resized.
    first_sizes: dict[str, int] = field(default_factory=dict)
    tensors: list[WrittenTensor] = field(default_factory=list)
    operators: list[WrittenOperator] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)


class WrittenSignature(NamedTuple):
    key: str
    subgraph: int
    #: The signature's name for each tensor, and the tensor's index.
    inputs: list[tuple[str, int]]
    outputs: list[tuple[str, int]]


@dataclass
class WrittenModel:
    is_circle: bool
    description: str = ""
    subgraphs: list[WrittenSubgraph] = field(default_factory=list)
    signatures: list[WrittenSignature] = field(default_factory=list)
    metadata: list[tuple[str, bytes]] = field(default_factory=list)
    #: The id of each hash table.
    hash_tables: dict[HashTable, int] = field(default_factory=dict)
    #: A zip archive, which follows the model.
    attached: bytes = b""
