"""Our plan of the arena, as the metadata from which TensorFlow Lite Micro takes its tensors' offsets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from passlens.engine.analysis.amounts import Sizes
from passlens.engine.analysis.arena.aliases import offers
from passlens.engine.analysis.arena.blocks import Alias, Sharing
from passlens.engine.analysis.arena.placement import tightest
from passlens.engine.formats.tflite.writing.micro import ALIGNMENT, needs_of, tensor_bytes
from passlens.engine.formats.tflite.writing.records import WrittenModel, WrittenSubgraph
from passlens.engine.ir import Module

_PLAN_VERSION = 1
#: The kernels that read each element before they write the same one, or copy bytes to where they already are.
_SHARING_KERNELS = {
    Sharing.IN_PLACE: {
        "ABS", "ADD", "DIV", "ELU", "EXP", "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGISTIC", "MAXIMUM", "MINIMUM", "MUL",
        "NEG", "PRELU", "QUANTIZE", "RELU", "RELU6", "RSQRT", "SQRT", "SQUARE", "SUB", "TANH",
    },
    Sharing.VIEW: {"EXPAND_DIMS", "RESHAPE", "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE"},
    Sharing.PIECE: {"CONCATENATION"},
}  # fmt: skip


def offline_plan(module: Module, model: WrittenModel) -> bytes:
    """The metadata that gives each tensor of a model of one subgraph its offset. Micro fits its scratch around them."""
    (graph,) = model.subgraphs
    needs, scratch = needs_of(model)
    places = {index: place for place, index in enumerate(needs)}
    aliases = [
        alias._replace(operand=places[alias.operand], result=places[alias.result])
        for alias in _aliases(module, graph)
        if alias.operand in places and alias.result in places
    ]
    # The caller reads the outputs after the last operator, which therefore may not write over one.
    listed = [need._replace(last=need.last + (index in graph.outputs)) for index, need in needs.items()]
    placed = dict(zip(needs, tightest([*listed, *scratch], aliases, ALIGNMENT).offsets, strict=False))
    offsets = [placed.get(index, -1) for index in range(len(graph.tensors))]
    return np.array([_PLAN_VERSION, 0, len(offsets), *offsets], "<i4").tobytes()


def _aliases(module: Module, graph: WrittenSubgraph) -> Iterator[Alias]:
    """The ways to share, by tensor indices, of the operators that were each written for one node."""
    sizes, tensors = Sizes(module, graph.first_sizes), graph.tensors
    written = Counter(operator.node for operator in graph.operators)
    for operator in graph.operators:
        if written[operator.node] != 1 or operator.node not in module.nodes:
            continue
        ref = module[operator.node]
        computed = [position for position, x in enumerate(ref.inputs) if x and not x.is_const]
        indices = [index for index in operator.inputs if index >= 0 and tensors[index].data is None]
        if not ref.op.computes or len(computed) != len(indices):
            continue
        operands = dict(zip(computed, indices, strict=True))
        for sharing, position, result, offset in offers(ref, sizes):
            if operator.call.name not in _SHARING_KERNELS[sharing] or position not in operands:
                continue
            source, made = tensors[operands[position]], tensors[operator.outputs[result]]
            is_that_operand = sizes.nbytes(module.nodes[ref.node.inputs[position]].type) == tensor_bytes(source)
            if is_that_operand and (sharing is not Sharing.IN_PLACE or source.shape == made.shape):
                yield Alias(sharing, operands[position], operator.outputs[result], offset)
