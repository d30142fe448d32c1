"""What a user can name as a model: a file, a ModelProto, a module, a saved run or `example:NAME`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from passlens.engine import formats
from passlens.engine.debug.recording.pipelines import PipelineLike, RulesLike, as_pipeline
from passlens.engine.debug.run import Run
from passlens.engine.errors import ModelError, PassError, did_you_mean
from passlens.engine.ir import Module, size_names
from passlens.engine.passes import find_pass
from passlens.engine.rewrite import Off, Pipeline

if TYPE_CHECKING:
    from onnx import ModelProto

    from passlens.engine.debug.verifying.feeds.inputs import Inputs

ModelLike: TypeAlias = "str | os.PathLike[str] | ModelProto | Module"
EXAMPLE = "example:"
SAVED_RUN = ".plrun"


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
    #: The whole run, if the file was a saved one.
    run: Run | None = None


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


def open_run(
    model: ModelLike,
    pipeline: PipelineLike | None = None,
    *,
    rules: RulesLike | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    opset: int | None = None,
    otherwise: str = "default",
    **loading: Any,
) -> Run:
    """A run that is ready to `execute`. Its pipeline is `pipeline`, or the one that the model brings, or `otherwise`.

    A saved run comes back as it was saved, unless an argument asks for something else to be done with its model.
    `loading` is for `open_source`.
    """
    source = open_source(model, dims, shapes, **loading)
    if source.run and pipeline is None and rules is None and opset is None:
        return source.run
    module = source.module if opset is None else formats.load(source.module, opset=opset)
    if pipeline is None:
        pipeline = source.pipeline or otherwise
    whole = as_pipeline(pipeline, source.rules if rules is None else rules)
    if whole.passes and all(isinstance(each, Off) for each in whole.passes):
        raise PassError(f"{whole} only switches off; say what is to run, as in default,{whole}")
    return Run(module, whole, title=source.title)


def open_comparison(
    first: ModelLike,
    second: ModelLike,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Run:
    """Two models as a run of one step, ready to `execute`; of none, if they are the same. A saved run is its result."""
    return comparison(open_source(first, dims, shapes, keep_faults=True), second, dims, shapes)


def comparison(
    first: Source, second: ModelLike, dims: Mapping[str, int] | None, shapes: Mapping[str, Sequence[int]] | None
) -> Run:
    """`second` gets those of the sizes that it leaves open. It may have been exported with them fixed."""
    from passlens.engine.analysis.amounts import input_symbols
    from passlens.engine.debug.recording.other_tools import Replacement

    if dims:
        still_open = input_symbols(open_source(second, keep_faults=True).module)
        dims = {name: size for name, size in dims.items() if size_names.spelled_as(name, still_open)}
    other = open_source(second, dims, shapes, keep_faults=True)
    before, after = (source.run.result if source.run else source.module for source in (first, other))
    return Run(before, Pipeline([Replacement(lambda _: after, other.title)]), title=first.title)


def open_source(
    model: ModelLike,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    inputs: Inputs = None,
    **loading: Any,
) -> Source:
    """Load `model`, with the named sizes in `dims` and the inputs in `shapes` fixed. The rest is for `formats.load`.

    A name to which the feeds in `inputs` give several sizes proves nothing, so that every rewrite holds on them.
    """
    if inputs is None:
        return _open(model, dims, shapes, **loading)
    from passlens.engine.debug.verifying.feeds.overruling import overruled_names

    source = _open(model, dims, None, **loading)  # a shape would fix the names in it
    unequal = overruled_names(source.module, inputs, shapes)
    return _open(model, dims, shapes, unequal, **loading) if unequal or shapes else source


def _open(
    model: ModelLike,
    dims: Mapping[str, int] | None,
    shapes: Mapping[str, Sequence[int]] | None,
    unequal: Set[str] = frozenset(),
    **loading: Any,
) -> Source:
    load = partial(formats.load, dims=dims, shapes=shapes, unequal=unequal)
    if isinstance(model, str) and model.startswith(EXAMPLE):
        return _example(model.removeprefix(EXAMPLE), load)
    if isinstance(model, Run):
        raise ModelError("a run holds a model for each step; give its .result, its .start or its .module_at(step)")
    title = Path(model).name if isinstance(model, str | os.PathLike) else "model"
    if title.lower().endswith(SAVED_RUN):
        from passlens.engine.debug.storing.saved import load_run

        run = load_run(Path(str(model)))
        return Source(run.title, load(run.start), str(run.pipeline), run=None if dims or shapes else run)
    return Source(title, load(model, **loading))


def _example(name: str, load: Callable[[Path | Module], Module]) -> Source:
    if sample := samples().get(name.lower()):
        return Source(EXAMPLE + sample.name, load(sample.path), sample.pipeline, sample.rules)
    from passlens.engine.formats.text import parse

    try:
        kind = find_pass(name)
    except PassError as error:
        hint = did_you_mean(name, samples(), "")
        listed = f"the samples are {', '.join(samples())}, and {error}"
        raise ModelError(f"there is no sample called {name}; {hint}" if hint else listed) from error
    if not kind.example:
        raise ModelError(f"{kind.name} has no example of its own; try example:convnet")
    module = load(parse(kind.example))
    return Source(EXAMPLE + kind.name, module, kind.example_pipeline or kind.name)
