"""What a model's file says of itself, beside its graph. It is read only for display."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from passlens.engine.ir import ModelInfo


class Builtin(NamedTuple):
    """One operator of a TFLite or Circle file, in the terms of its schema."""

    name: str
    version: int
    options: Sequence[tuple[str, Any]]


class Signature(NamedTuple):
    key: str
    inputs: Sequence[str]
    outputs: Sequence[str]


class Description(NamedTuple):
    format: str = ""
    #: The producer, the versions and the like, by their names in the format's own words.
    facts: Sequence[tuple[str, str]] = ()
    metadata: Sequence[tuple[str, str]] = ()
    signatures: Sequence[Signature] = ()
    #: By the name of each tensor that one of them makes.
    builtins: Mapping[str, Builtin] = {}
    #: How often the file uses each of them.
    builtin_counts: Mapping[str, int] = {}


def describe_onnx(info: ModelInfo) -> Description:
    from passlens.engine.formats.onnx.metadata import opened

    model = opened(info)
    facts = [
        ("producer", f"{model.producer_name} {model.producer_version}".strip()),
        ("IR version", str(model.ir_version)),
        ("opsets", ", ".join(f"{each.domain or 'ai.onnx'} {each.version}" for each in model.opset_import)),
        ("domain", model.domain),
        ("model version", model.model_version),
        ("graph", model.graph.name),
        ("functions", len(model.functions)),
        ("description", model.doc_string or model.graph.doc_string),
    ]
    metadata = [(str(each.key), str(each.value)) for each in (*model.metadata_props, *model.graph.metadata_props)]
    return Description("ONNX", [(name, str(value)) for name, value in facts if value], metadata)
