"""What a user can name as a model: a file, a ModelProto, a module, or `example:NAME`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from passlens.engine import formats
from passlens.engine.errors import ModelError, PassError
from passlens.engine.ir import Module
from passlens.engine.passes import find_pass

if TYPE_CHECKING:
    from onnx import ModelProto

ModelLike: TypeAlias = "str | os.PathLike[str] | ModelProto | Module"
EXAMPLE = "example:"


class Sample(NamedTuple):
    """A model that ships with passlens."""

    name: str
    summary: str
    path: Path
    pipeline: str | None
    rules: Path | None


class Source(NamedTuple):
    """A loaded model, with the pipeline and the rules that it brings, if any."""

    title: str
    module: Module
    pipeline: str | None = None
    rules: Path | None = None


def samples() -> dict[str, Sample]:
    import tomllib
    from importlib.resources import files

    folder = Path(str(files("passlens.sample_models")))
    listed = tomllib.loads((folder / "samples.toml").read_text("utf-8"))
    return {
        name: Sample(
            name,
            row["summary"],
            folder / row["file"],
            row.get("pipeline"),
            folder / row["rules"] if "rules" in row else None,
        )
        for name, row in listed.items()
    }


def open_source(
    model: ModelLike, dims: Mapping[str, int] | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> Source:
    """Load `model`, with the named sizes in `dims` and the inputs in `shapes` fixed."""
    if isinstance(model, str) and model.startswith(EXAMPLE):
        return _example(model.removeprefix(EXAMPLE), dims, shapes)
    title = Path(model).name if isinstance(model, str | os.PathLike) else "model"
    return Source(title, formats.load(model, dims=dims, shapes=shapes))


def _example(name: str, dims: Mapping[str, int] | None, shapes: Mapping[str, Sequence[int]] | None) -> Source:
    if sample := samples().get(name.lower()):
        return Source(
            EXAMPLE + sample.name, formats.load(sample.path, dims=dims, shapes=shapes), sample.pipeline, sample.rules
        )
    from passlens.engine.formats.text import parse

    try:
        kind = find_pass(name)
    except PassError as error:
        raise ModelError(f"the samples are {', '.join(samples())}, and {error}") from error
    if not kind.example:
        raise ModelError(f"{kind.name} has no example of its own; try example:convnet")
    module = formats.load(parse(kind.example), dims=dims, shapes=shapes)
    return Source(EXAMPLE + kind.name, module, kind.example_pipeline or kind.name)
