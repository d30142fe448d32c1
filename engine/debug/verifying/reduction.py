"""Shrinking a model for as long as another tool's pass still goes wrong on it, or still crashes.

This is delta debugging over the nodes of the tool's own input, which is never normalised. A value whose node is removed
becomes an input, and is fed what it had in the whole model.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from passlens.engine.debug.recording.other_tools import OtherTool
from passlens.engine.debug.recording.recording import Recording
from passlens.engine.debug.recording.tool_files import proto_of, read_result, temporary_file
from passlens.engine.debug.verifying.comparison import Tolerance
from passlens.engine.debug.verifying.judges import INPUT
from passlens.engine.debug.verifying.trial_set import choose_trials
from passlens.engine.errors import ExecutionError, PasslensError, ToolCrash
from passlens.engine.execute.feeds import Feed
from passlens.engine.ir import Module
from passlens.engine.rewrite import Pipeline
from passlens.engine.runners import EXECUTOR, RUNNERS, installed_runtime

#: The pass is run on at most this many smaller models.
_MOST_TRIES = 300


def reduced(
    tool: OtherTool, model: Module, feed: Feed, judge: str | None, tolerance: Tolerance, suspects: Collection[str] = ()
) -> tuple[Recording, Feed] | None:
    """The tool's run on the smallest model found that shows the same symptom, and its feed. None if none shows any.

    The nodes that give the values named in `suspects` are tried alone first.
    """

    def attempt(proto: ModelProto, feed: Feed) -> tuple[str | None, Recording | None]:
        try:
            run = Recording(read_result(temporary_file(proto)), Pipeline([tool]))
            return _symptom(run, feed, judge if judge in RUNNERS else None, tolerance), run
        except PasslensError:  # the cut is no valid model
            return None, None

    whole = proto_of(model)
    symptom, run = attempt(whole, feed)
    if symptom is None or run is None:
        return None
    best, cutter = (run, feed), _Cutter(whole, feed)

    def still_fails(positions: Sequence[int]) -> bool:
        nonlocal best
        if (cut := cutter.keeping(positions)) is None:
            return False
        found, run = attempt(*cut)
        if is_same := found == symptom and run is not None:
            best = run, cut[1]
        return is_same

    nodes = {at: node for at, node in enumerate(whole.graph.node) if node.op_type != "Constant"}
    likely = [at for at, node in nodes.items() if any(name in suspects for name in node.output if name)]
    _shrink(likely if likely and still_fails(likely) else list(nodes), still_fails)
    return best


def _symptom(run: Recording, feed: Feed, judge: str | None, tolerance: Tolerance) -> str | None:
    """How a run goes wrong, if it does. Comparing these keeps the search from slipping to another fault."""
    try:
        run.execute()
    except ToolCrash as crash:
        cause: BaseException = crash
        while cause.__cause__ and cause.__cause__.__traceback__:
            cause = cause.__cause__
        frame, line = list(traceback.walk_tb(cause.__traceback__))[-1]
        return f"{type(cause).__name__} at {frame.f_code.co_filename}:{line}"
    if not len(run):
        return None
    with choose_trials(run, feed, judge, None, tolerance) as trial_set:
        verdict = trial_set.by_judge[0][0].between(INPUT, len(run))
    return ("wrong values" if verdict.worst else "does not run") if verdict.differs else None


def _shrink(kept: list[int], still_fails: Callable[[list[int]], bool]) -> None:
    """Remove runs of nodes, ever shorter, until no single one can go."""
    length, tries = max(len(kept) // 2, 1), 0
    while True:
        count, start = len(kept), 0
        while start < len(kept) and tries < _MOST_TRIES:
            tries += 1
            if (rest := kept[:start] + kept[start + length :]) and still_fails(rest):
                kept = rest
            else:
                start += length
        if length == 1 and len(kept) == count:
            return
        length = max(min(length, len(kept)) // 2, 1)


class _Cutter:
    """Makes models of some of a model's nodes. Constants and initializers come along with their readers."""

    def __init__(self, whole: ModelProto, feed: Feed) -> None:
        self._graph = graph = whole.graph
        self._reads = [list(dict.fromkeys(_names_read(node))) for node in graph.node]
        self._outputs = {value.name for value in graph.output}
        self._used = self._outputs.union(*self._reads)
        self._declared = {value.name: value for value in (*graph.value_info, *graph.output, *graph.input)}
        self._values = {**self._inner_values(whole, feed), **feed}
        self._empty = ModelProto()
        self._empty.CopyFrom(whole)
        self._empty.ClearField("graph")

    def _inner_values(self, whole: ModelProto, feed: Feed) -> Mapping[str, Any]:
        """Without them, as for a model that does not run, only nodes near the end can be removed."""
        exposed = ModelProto()
        exposed.CopyFrom(whole)
        computed = (name for node in whole.graph.node if node.op_type != "Constant" for name in node.output)
        exposed.graph.output.extend(
            ValueInfoProto(name=name) for name in computed if name and name in self._used and name not in self._outputs
        )
        file = temporary_file(exposed)
        try:
            return (installed_runtime("onnxruntime") or EXECUTOR).load(file.path)(dict(feed))
        except ExecutionError:
            return {}

    def keeping(self, positions: Sequence[int]) -> tuple[ModelProto, Feed] | None:
        """None if a value at the edge of these nodes is not a known tensor."""
        graph, kept = self._graph, set(positions)
        read = {name for at in kept for name in self._reads[at]}
        nodes = [
            node
            for at, node in enumerate(graph.node)
            if at in kept or (node.op_type == "Constant" and node.output[0] in read)
        ]
        weights = [tensor for tensor in graph.initializer if tensor.name in read]
        sparse = [tensor for tensor in graph.sparse_initializer if tensor.values.name in read]
        made = [name for node in nodes for name in node.output if name]
        inside = {*made, *(tensor.name for tensor in weights), *(tensor.values.name for tensor in sparse)}
        outer = [value.name for value in graph.input] + [name for node in graph.node for name in node.output]
        inputs = [name for name in outer if name in read and name not in inside]
        outputs = [name for name in made if name in self._outputs or (name in self._used and name not in read)]
        ends = [[self._value_info(name, side is inputs) for name in side] for side in (inputs, outputs)]
        if not outputs or None in (*ends[0], *ends[1]) or not self._values.keys() >= set(inputs):
            return None
        model = ModelProto()
        model.CopyFrom(self._empty)
        model.graph.CopyFrom(
            GraphProto(
                name=graph.name,
                node=nodes,
                initializer=weights,
                sparse_initializer=sparse,
                input=[*filter(None, ends[0]), *(value for value in graph.input if value.name in inside)],
                output=filter(None, ends[1]),
                value_info=[value for value in graph.value_info if value.name in inside and value.name not in outputs],
            )
        )
        return model, {name: self._values[name] for name in inputs}

    def _value_info(self, name: str, is_input: bool) -> ValueInfoProto | None:
        if name in self._declared:
            return self._declared[name]
        if not isinstance(value := self._values.get(name), np.ndarray):
            return None
        shape = value.shape if is_input else [None] * value.ndim
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def _names_read(node: NodeProto) -> Iterator[str]:
    """Its operands, and all that its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (name for inner in graph.node for name in _names_read(inner))
            yield from (value.name for value in graph.output)
