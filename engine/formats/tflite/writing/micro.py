"""TensorFlow Lite Micro's arena: what it asks for, and the plan that it makes of a file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from passlens.engine.analysis.arena.blocks import Need
from passlens.engine.analysis.arena.placement import largest_first
from passlens.engine.formats import files
from passlens.engine.formats.tflite.calls import BuiltinCall
from passlens.engine.formats.tflite.keeping import PLAN_METADATA, metadata_of
from passlens.engine.formats.tflite.operator_options import options_by_name
from passlens.engine.formats.tflite.reader import builtin_name
from passlens.engine.formats.tflite.tables import File, Table, Tables
from passlens.engine.formats.tflite.tensors import DeclaredTensor
from passlens.engine.formats.tflite.writing.records import WrittenModel, WrittenOperator, WrittenSubgraph, WrittenTensor
from passlens.engine.ir import Deep, Tensor, dtypes, unwind

ALIGNMENT = 16
#: The options that name the subgraphs which an operator runs, in the order in which Micro plans them.
_SUBGRAPH_OPTIONS = tuple(f"{kind}_subgraph_index" for kind in ("then", "else", "init", "cond", "body"))


class MicroArena(NamedTuple):
    """The bytes that Micro takes for activations, which it calls the head of its arena."""

    #: If it plans them itself, and with the file's offline plan if there is one.
    default: int
    offline: int | None

    def __str__(self) -> str:
        default = f"{self.default:,} bytes by its own plan"
        return default if self.offline is None else f"{self.offline:,} bytes by the offline plan, and {default}"


def micro_arena(model: WrittenModel) -> MicroArena:
    needs, scratch = needs_of(model)
    plan = dict(model.metadata).get(PLAN_METADATA, b"")
    offsets = np.frombuffer(plan[: len(plan) // 4 * 4], "<i4")[3:].tolist()
    listed = [*needs.values(), *scratch]
    default = largest_first(listed, ALIGNMENT).size
    if len(offsets) != sum(len(graph.tensors) for graph in model.subgraphs):
        return MicroArena(default, None)
    return MicroArena(default, largest_first(listed, ALIGNMENT, [offsets[index] for index in needs]).size)


def tensor_bytes(tensor: WrittenTensor) -> int:
    """Micro knows no open sizes, and takes the shape that a tensor has before any resizing."""
    is_sized = tensor.dtype is not None and tensor.dtype != dtypes.STRING
    return dtypes.stored_bytes(tensor.dtype, math.prod(tensor.shape or ())) if tensor.dtype and is_sized else 0


def needs_of(model: WrittenModel) -> tuple[dict[int, Need], list[Need]]:
    """The tensors that Micro plans, by their indices counted through all subgraphs, and the kernels' scratch."""
    graphs, scratch, now = model.subgraphs, list[Need](), 1
    spans: list[dict[int, list[int]]] = [{} for _ in graphs]

    def walk(number: int, callers: tuple[int, ...]) -> Deep[None]:
        nonlocal now
        graph, span = graphs[number], spans[number]

        def touch(indices: list[int]) -> None:
            for index in indices:
                span.setdefault(index, [now, now])[1] = now

        touch(graph.inputs)
        for operator in graph.operators:
            began = now = now + 1
            touch(operator.outputs)
            for inner in (operator.call.options.get(option) for option in _SUBGRAPH_OPTIONS):
                if inner is not None and inner < len(graphs) and inner not in callers and not spans[inner]:
                    now += 1
                    yield walk(inner, (*callers, inner))
            touch([*operator.inputs, *operator.outputs])
            scratch.extend(Need(size, began, now) for size in _scratch(operator, graph.tensors))
        touch(graph.outputs)

    unwind(walk(0, (0,)))
    # A tensor that no operator touches is planned too, before all the others.
    tensors = (
        (tensor, span.get(index, [0, 0]))
        for graph, span in zip(graphs, spans, strict=True)
        for index, tensor in enumerate(graph.tensors)
    )
    needs = {
        index: Need(size, *span)
        for index, (tensor, span) in enumerate(tensors)
        if tensor.data is None and not tensor.is_variable and (size := tensor_bytes(tensor))
    }
    return needs, scratch


def _scratch(operator: WrittenOperator, tensors: list[WrittenTensor]) -> Iterator[int]:
    """The bytes that Micro's reference kernel asks for while it runs. Kernels for a processor ask for others."""
    if not operator.inputs or not operator.outputs:
        return
    name, x, result = operator.call.name, tensors[operator.inputs[0]], tensors[operator.outputs[0]]
    count, width = math.prod(result.shape or ()), result.dtype.itemsize if result.dtype else 0
    is_quantised = result.dtype is not None and dtypes.is_integer(result.dtype) and width <= 2
    if name == "TRANSPOSE_CONV" and is_quantised:
        yield count * 4 * width
    elif name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"):
        sums = count if is_quantised and name in ("MEAN", "SUM") else 0
        axes = math.prod(tensors[operator.inputs[1]].shape or ())
        yield from (4 * size for size in (sums, len(x.shape or ()), axes) if size)
    elif name == "MIRROR_PAD":
        yield from [4 * len(x.shape or ())] * 2
    elif name == "ADD_N":
        yield 8 * len(operator.inputs)
    elif name == "SVDF":
        sums = (x.shape or (1,))[0] * (tensors[operator.inputs[1]].shape or (1,))[0]
        yield from [4 * sums, 4 * count] if is_quantised else [4 * sums]
    elif name == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        yield from [tensor_bytes(tensors[operator.inputs[19]])] * 4
    elif name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
        weights = tensors[operator.inputs[1]]
        yield from [math.prod(weights.shape or ())] if weights.dtype and dtypes.bits(weights.dtype) == 4 else []


def outline(path: Path) -> WrittenModel:
    """As much of a file as Micro's planner looks at. The file has been read as a model before, so it is whole."""
    root = File(files.open_bytes(path)).root()
    buffers, codes = root.tables("buffers", "Buffer"), root.tables("operator_codes", "OperatorCode")
    model = WrittenModel(root.file.is_circle)
    model.metadata = metadata_of(root)
    for table in root.tables("subgraphs", "SubGraph"):
        graph = WrittenSubgraph("", inputs=table.numbers("inputs"), outputs=table.numbers("outputs"))
        graph.tensors = [_tensor(each, buffers) for each in table.tables("tensors", "Tensor")]
        for each in table.tables("operators", "Operator"):
            call = BuiltinCall(builtin_name(codes[each.number("opcode_index", "I")]), (), options_by_name(each)[1])
            graph.operators.append(WrittenOperator(call, each.numbers("inputs"), each.numbers("outputs")))
        model.subgraphs.append(graph)
    return model


def _tensor(table: Table, buffers: Tables) -> WrittenTensor:
    declared = DeclaredTensor(table, buffers)
    data = Tensor(np.empty(0)) if declared.length else None
    return WrittenTensor(declared.name, declared.dtype, declared.shape, data=data, is_variable=declared.is_variable)
