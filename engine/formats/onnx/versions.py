"""The opsets and the IR version that a written model declares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import onnx
from onnx import ModelProto, OperatorSetIdProto

from passlens.engine.formats.onnx.lowering import Lowering
from passlens.engine.formats.onnx.metadata import read_opsets
from passlens.engine.ir import Container, TensorType, Type, dtypes

# The first IR version that has each feature.
_SEPARATE_INITIALIZERS = 4
_LOCAL_FUNCTIONS = _OPTIONALS = 8
_OVERLOADS = 10
#: The last code of the element types that each IR version added.
_LAST_ELEMENT_TYPE = {_SEPARATE_INITIALIZERS: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26, 14: 28}


def set_versions(model: ModelProto, lowering: Lowering, domains: Mapping[str, int]) -> None:
    """Import the opset and the `domains` that nodes use. The IR version follows the opset, up and down."""
    declared = read_opsets(model.opset_import)
    is_standard = not declared or "" in declared or _has_standard_node(model, lowering)
    opsets = declared | ({"": lowering.opset} if is_standard else {})
    opsets |= {domain: version for domain, version in domains.items() if domain not in declared}
    if opsets != declared:
        del model.opset_import[:]
        model.opset_import.extend(
            OperatorSetIdProto(domain=domain, version=version) for domain, version in opsets.items()
        )
        if opsets.get("", 0) < declared.get("", 0):
            model.ir_version = min(model.ir_version, max(_needed_by_contents(lowering), default=0))
        model.ir_version = max(model.ir_version, *map(_needed_by_opset, opsets, opsets.values()))
    model.ir_version = max(model.ir_version, _LOCAL_FUNCTIONS if model.functions else _SEPARATE_INITIALIZERS)


def _has_standard_node(model: ModelProto, lowering: Lowering) -> bool:
    return any(not node.domain for node in model.graph.node) or any(not step.domain for step in lowering.steps)


def _needed_by_opset(domain: str, version: int) -> int:
    column = {"": 2, "ai.onnx.ml": 3}.get(domain)
    rows: Iterable[tuple[int, ...]] = onnx.helper.VERSION_TABLE  # type: ignore[assignment]
    return min((row[1] for row in rows if column and row[column] >= version), default=0)


def _needed_by_contents(lowering: Lowering) -> Iterator[int]:
    """The IR version that the contents need: the types of inputs, outputs and other domains' values, and overloads."""
    values = [*lowering.main.inputs, *lowering.main.results]
    for step in lowering.steps:
        if step.domain:
            values += [*filter(None, step.node.inputs), *step.outputs]
            if getattr(step.origin.op, "overload", ""):
                yield _OVERLOADS
    for value in values:
        type_: Type = value.type
        while isinstance(type_, Container):
            if type_.kind == "optional":
                yield _OPTIONALS
            type_ = type_.element
        if isinstance(type_, TensorType):
            yield min(ir for ir, last in _LAST_ELEMENT_TYPE.items() if dtypes.onnx_code(type_.dtype) <= last)
