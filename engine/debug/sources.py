"""What a user can name as a model: a file, a folder of dumps, a ModelProto, a module, a saved run or `example:NAME`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from passlens.engine.debug.recording.pipelines import (
    PipelineLike,
    RuleSetsLike,
    as_own_passes,
    as_passes,
    named_pass,
    surrounded,
)
from passlens.engine.debug.recording.places import Place
from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.recording.source import SAVED_RUN as SAVED_RUN
from passlens.engine.debug.recording.source import Source, stamp_of
from passlens.engine.debug.recording.stages import Absent, Insertion, foreign
from passlens.engine.debug.recording.user_rules import UserRules
from passlens.engine.debug.run import Run
from passlens.engine.errors import ModelError, PassError, did_you_mean
from passlens.engine.formats import format_of
from passlens.engine.formats.files import AnyPath
from passlens.engine.ir import Module
from passlens.engine.passes import find_pass
from passlens.engine.precision.calibration import Calibration, paths_of
from passlens.engine.targets import UNRESTRICTED

if TYPE_CHECKING:
    from onnx import ModelProto

    from passlens.engine.debug.verifying.feeds.inputs import Inputs

ModelLike: TypeAlias = "str | os.PathLike[str] | ModelProto | Module"
EXAMPLE = "example:"


class Sample(NamedTuple):
    """A model that ships with passlens."""

    name: str
    summary: str
    path: Path
    pipeline: str | None
    rules: Path | None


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
    model: ModelLike | Recipe,
    pipeline: PipelineLike | None = None,
    *,
    rules: RuleSetsLike | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    opset: int | None = None,
    signature: str | None = None,
    target: str | None = None,
    skip: Sequence[str | Place] = (),
    after: Sequence[tuple[str | Place, PipelineLike]] = (),
    otherwise: str = "default",
    output: AnyPath | None = None,
    inputs: Inputs = None,
    **loading: Any,
) -> Run:
    """A run that is ready to `execute`. Its pipeline is `pipeline`, or the one that the model brings, or `otherwise`.

    Its target is `target`, or else that of the format of `output`, the file that the result is meant for.

    A saved run comes back as it was saved, unless an argument changes its recipe. A `pipeline` replaces its stages,
    skips and insertions; the other arguments add to it.
    """
    own = as_own_passes(rules)  # first, since a saved run may have an operator that they define
    tools = [each for each in own if each.inferred]
    recipe, saved = _brought(model, None if pipeline is not None else "none" if tools else otherwise, loading)
    if not (saved or isinstance(model, Recipe)):
        dumps = [each for each in recipe.stages if each.inferred]
        own, tools = [*dumps, *own], [*dumps, *tools]
    if (
        saved
        and pipeline is None
        and opset is None
        and not (own or target or dims or shapes or signature or skip or after)
    ):
        saved.recipe = saved.recipe if inputs is None else calibrated_on(inputs, saved.recipe)
        return saved
    recipe = _of_signature(recipe, signature)
    if rules is None and recipe.source.rules and not isinstance(model, Recipe):
        own = as_own_passes(recipe.source.rules)
    if pipeline is not None:
        recipe = replace(recipe, stages=tuple(as_passes(pipeline, own)), skips=frozenset(), insertions=())
        recipe = replace(recipe, calibration=None) if saved else recipe
    insertions = (Insertion(_place(place), tuple(as_passes(passes, own))) for place, passes in after)
    recipe = replace(
        _sized(recipe, dims, shapes),
        opset=recipe.opset if opset is None else opset,
        target=target or (_target_of_file(output) if output else recipe.target),
        skips=recipe.skips.union(map(_place, [skip] if isinstance(skip, str | Place) else skip)),
        insertions=(*recipe.insertions, *insertions),
    ).mapped(lambda each: (named_pass(each.name, own) or each) if isinstance(each, Absent) else each)
    placed = {each.name for each in (*recipe.passes, *foreign(recipe.passes))}
    unplaced = [tool for tool in tools if placed.isdisjoint(each.name for each in (tool, *foreign([tool])))]
    if not recipe.rule_sets:
        recipe = recipe.with_stages(surrounded(recipe.stages, [each for each in own if isinstance(each, UserRules)]))
    recipe = recipe.with_stages([*unplaced, *recipe.stages])
    if pipeline is not None and recipe.only_switches_off:
        raise PassError(f"{recipe} only switches off; say what is to run, as in default,{recipe}")
    return Run(recipe.load(), recipe) if inputs is None else _run_that_holds_on(inputs, recipe)


def _target_of_file(path: AnyPath) -> str | None:
    target = format_of(path).target
    return None if target is UNRESTRICTED else target.name


def calibrated_on(inputs: Inputs, recipe: Recipe) -> Recipe:
    """The recipe with these inputs for the passes that calibrate. What was measured on the same ones is kept."""
    if inputs is None:
        return replace(recipe, calibration=None) if recipe.calibration else recipe
    if recipe.calibration and recipe.calibration.is_of(inputs):
        return recipe
    from passlens.engine.debug.verifying.feeds.inputs import feeds_for

    return replace(recipe, calibration=Calibration(inputs, lambda module: feeds_for(module, inputs).feeds))


def _run_that_holds_on(inputs: Inputs, recipe: Recipe) -> Run:
    """A run whose rewrites hold on the user's feeds.

    A name to which the feeds give several sizes proves nothing, so that every rewrite holds on them.
    """
    from passlens.engine.debug.verifying.feeds.contradicted_sizes import overruled_names

    recipe = calibrated_on(inputs, recipe)
    start = replace(recipe, shapes={}).load()  # a shape would fix the names in it
    if unequal := overruled_names(start, inputs, recipe.shapes):
        recipe = replace(recipe, source=replace(recipe.source, unequal=frozenset(unequal), feeds=paths_of(inputs)))
    return Run(recipe.load() if unequal or recipe.shapes else start, recipe)


def open_module(
    model: ModelLike,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    **loading: Any,
) -> Module:
    """Load `model`, with the named sizes in `dims` and the inputs in `shapes` fixed. A saved run gives its step 0.

    A broken model is read too, so that it can be shown.
    """
    recipe, _ = _brought(model, loading={"keep_faults": True, **loading})
    return _sized(_of_signature(recipe, signature), dims, shapes).load()


def open_comparison(
    first: ModelLike,
    second: ModelLike,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Run:
    """Two models as a run of one step, ready to `execute`; of none, if they are the same. A saved run is its result."""
    recipe = _sized(_outcome(first), dims, shapes)
    return Run(recipe.load(), comparison(recipe, second))


def comparison(first: Recipe, second: ModelLike) -> Recipe:
    """The recipe whose one step leads from the model of `first` to `second`.

    `second` gets those of the sizes that it leaves open. It may have been exported with them fixed.
    """
    from passlens.engine.analysis.input_sizes import still_open
    from passlens.engine.debug.recording.other_tools import Replacement

    other = _outcome(second)
    dims = still_open(other.load(), first.dims) if first.dims else {}
    after = _sized(other, dims, first.shapes).load()
    step = Replacement(lambda _: after, other.source.title)
    return Recipe(first.source, (step,), first.dims, first.shapes, first.opset)


def _outcome(model: ModelLike) -> Recipe:
    """The recipe that only loads a model, or the result of a saved run or of a folder of dumps."""
    recipe, saved = _brought(model, loading={"keep_faults": True})
    if not saved and recipe.stages:
        saved = Run(recipe.load(), recipe).execute()
    return Recipe(replace(recipe.source, model=saved.result) if saved else recipe.source)


def _sized(recipe: Recipe, dims: Mapping[str, int] | None, shapes: Mapping[str, Sequence[int]] | None) -> Recipe:
    given = {name: tuple(shape) for name, shape in (shapes or {}).items()}
    return replace(recipe, dims={**recipe.dims, **(dims or {})}, shapes={**recipe.shapes, **given})


def _of_signature(recipe: Recipe, signature: str | None) -> Recipe:
    if signature is None:
        return recipe
    return replace(recipe, source=replace(recipe.source, loading={**recipe.source.loading, "signature": signature}))


def _place(place: str | Place) -> Place:
    return Place.parse(place) if isinstance(place, str) else place


def _brought(
    model: ModelLike | Recipe, otherwise: str | None = None, loading: Mapping[str, Any] | None = None
) -> tuple[Recipe, Run | None]:
    """The recipe that a model comes with, and its run if it is a saved one. Only `otherwise` asks for stages."""
    if isinstance(model, Recipe):
        return model, None
    if isinstance(model, Run):
        raise ModelError("a run holds a model for each step; give its .result, its .start or its .module_at(step)")
    pipeline, loading = None, loading or {}
    if not isinstance(model, str | os.PathLike):
        source = Source(model if isinstance(model, Module) else _as_proto(model), loading=loading)
    elif (name := os.fspath(model)).startswith(EXAMPLE):
        source, pipeline = _example(name.removeprefix(EXAMPLE))
    elif name.lower().endswith(SAVED_RUN):
        saved = Run.open(name)
        return saved.recipe, saved
    elif os.path.isdir(name):
        from passlens.engine.debug.recording.dumps import open_dumps

        first, dumps = open_dumps(Path(name))
        return Recipe(Source(first, Path(os.path.abspath(name)).name, name, first.absolute(), loading), (dumps,)), None
    else:
        source = Source(Path(name), Path(name).name, name, Path(os.path.abspath(name)), loading, stamp=stamp_of(name))
    return Recipe(source, tuple(as_passes(pipeline or otherwise)) if otherwise else ()), None


def _as_proto(model: Any) -> ModelProto:
    from passlens.engine.debug.recording.libraries import as_proto

    return as_proto(model)


def _example(name: str) -> tuple[Source, str | None]:
    """A sample or the example of a pass, with the pipeline that it brings."""
    if sample := samples().get(name.lower()):
        title = EXAMPLE + sample.name
        return Source(sample.path, title, title, sample.path, rules=sample.rules), sample.pipeline
    from passlens.engine.formats.text import parse

    try:
        kind = find_pass(name)
    except PassError as error:
        hint = did_you_mean(name, samples(), "")
        listed = f"the samples are {', '.join(samples())}, and {error}"
        raise ModelError(f"there is no sample called {name}; {hint}" if hint else listed) from error
    if not kind.example:
        raise ModelError(f"{kind.name} has no example of its own; try example:convnet")
    title = EXAMPLE + kind.name
    return Source(parse(kind.example), title, title), kind.example_pipeline or kind.name
