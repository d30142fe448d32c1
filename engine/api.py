"""The Python API, which `passlens.engine` exports. Wherever a model is taken, it may be a path, `example:NAME`,
a ModelProto or a `Module`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from passlens.engine import formats
from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.debug.progress import Progress, silent
from passlens.engine.debug.recording.pipelines import PipelineLike, RuleSetsLike
from passlens.engine.debug.recording.places import Place
from passlens.engine.debug.recording.recipe import Recipe
from passlens.engine.debug.recording.recording import Step
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import ModelLike, open_comparison, open_module, open_run
from passlens.engine.formats import signatures
from passlens.engine.formats.files import AnyPath
from passlens.engine.ir import Module
from passlens.engine.targets import TARGETS, WillNotLoad

if TYPE_CHECKING:
    import graphviz
    import networkx
    from onnx import ModelProto

    from passlens.engine.debug.values.non_finite import Origin
    from passlens.engine.debug.verifying.crosschecking.dumps import Tensors
    from passlens.engine.debug.verifying.crosschecking.result import Crosscheck
    from passlens.engine.debug.verifying.feeds.inputs import Inputs
    from passlens.engine.debug.verifying.losses.report import Precision
    from passlens.engine.runners import RunnerLike


def load(
    model: ModelLike,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    signature: str | None = None,
    keep_faults: bool = True,
    weights_folder: AnyPath | None = None,
    without_weights: bool = False,
) -> Module:
    """Read a model. `dims` fixes sizes by their names, and `shapes` the whole shapes of inputs.

    `signature` chooses an entry point of a TFLite or Circle model.
    A broken model is read with its faults marked. With `keep_faults=False` it raises a `ModelError`.
    External weights are looked for in `weights_folder`, if given. `without_weights` leaves missing ones out.
    """
    loading = {"keep_faults": keep_faults, "weights_folder": weights_folder, "without_weights": without_weights}
    return open_module(model, dims, shapes, signature, **loading)


def run(
    model: ModelLike | Recipe,
    pipeline: PipelineLike | None = None,
    *,
    rules: RuleSetsLike | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    opset: int | None = None,
    target: str | None = None,
    signature: str | None = None,
    skip: Sequence[str | Place] = (),
    after: Sequence[tuple[str | Place, PipelineLike]] = (),
    inputs: Inputs = None,
) -> Run:
    """Run a pipeline, by default `default`, and keep every rewrite. A saved run opens as it was saved.

    `skip` names rewrites to leave out, as `rule` or `rule@node`. `after` pairs a rewrite with passes to run after it.
    With a `target`, such as "onnx", the run ends with the rewrites that export would make.
    `inputs` are feeds that overrule a name to which they give several sizes.
    """
    opened = open_run(
        model,
        pipeline,
        rules=rules,
        dims=dims,
        shapes=shapes,
        opset=opset,
        target=target,
        signature=signature,
        skip=skip,
        after=after,
        inputs=inputs,
    )
    return opened.execute()


def compare(first: ModelLike, second: ModelLike) -> Run:
    """Two unrelated models as a run of one step, to diff and verify like any other."""
    return open_comparison(first, second).execute()


def crosscheck(
    model: ModelLike,
    runtime: RunnerLike | None = None,
    inputs: Inputs = None,
    *,
    tensors: Tensors | None = None,
    progress: Progress = silent,
    **tolerance: float | None,
) -> Crosscheck:
    """The first node that a runtime, by default the model's own, computes differently from the executor.

    `tensors` are values that a device dumped, by name, and take the runtime's place.
    `rtol`, `atol`, `min_cosine` and `min_db` state a tolerance.
    """
    from passlens.engine.debug.verifying.crosschecking.crosscheck import crosscheck

    return crosscheck(load(model), runtime, inputs, tensors, progress, **tolerance)


def explain_precision(
    model: ModelLike,
    version: ModelLike | None = None,
    inputs: Inputs = None,
    *,
    min_db: float | None = None,
    progress: Progress = silent,
) -> Precision:
    """The layers of a float16 or quantised `version` of a model, ranked by the harm that each does by itself.

    Without a version, it predicts which values will overflow in float16 and which layers will suffer in int8.
    `min_db` is the accuracy that the list of nodes to exclude should bring.
    """
    from passlens.engine.debug.verifying.losses.asking import precision_of

    return precision_of(load(model), None if version is None else load(version), inputs, progress, min_db)


def compute(model: ModelLike, inputs: Inputs = None, *, values: str | Sequence[str] = ()) -> dict[str, Any]:
    """The outputs by name, from the numpy executor. `inputs` is a dict or a path; by default they are seeded.

    `values` names weights and activations to give in place of the outputs. A node's name stands for its result.
    """
    from passlens.engine.debug.values.reading import values_by_name
    from passlens.engine.debug.verifying.feeds.inputs import first_feed
    from passlens.engine.execute import execute

    module = load(model)
    if values:
        return values_by_name(
            module, [values] if isinstance(values, str) else values, lambda: first_feed(module, inputs)
        )
    return execute(module, first_feed(module, inputs))


def find_nan(model: ModelLike, inputs: Inputs = None) -> list[Origin]:
    """The nodes at which infinities appear, in the order of the run, and last the one that gives the first NaN."""
    from passlens.engine.debug.values.non_finite import origins_of_non_finite
    from passlens.engine.debug.verifying.feeds.inputs import first_feed

    return origins_of_non_finite(module := load(model), first_feed(module, inputs))


def save(model: ModelLike, path: AnyPath, opset: int | None = None, *, target: str | None = None) -> None:
    """Write a model in the format that the ending of `path` names. If that fails, an existing file stays as it was.

    With the `target` "tflite_micro" or "onert", the file keeps to what that runtime has.
    """
    aim = formats.target_for(path, target and TARGETS.named(target).name)
    module = formats.save(load(model), path, opset, target=aim)
    if note := signatures.left_out_of(module, path):
        warnings.warn(note, signatures.SignaturesLeftOut, stacklevel=2)
    for obstacle in aim.at(opset).obstacles(module):
        warnings.warn(obstacle, WillNotLoad, stacklevel=2)


def to_onnx(model: ModelLike, opset: int | None = None) -> ModelProto:
    """The model as an `onnx.ModelProto`, at its own opset unless another is given."""
    from passlens.engine.formats.onnx import to_proto

    if note := signatures.left_out(module := load(model)):
        warnings.warn(note, signatures.SignaturesLeftOut, stacklevel=2)
    return to_proto(module, opset)


def to_text(model: ModelLike, whole: bool = False) -> str:
    """The IR text. Large constants are left out unless it is `whole`, which parses back to the same module."""
    from passlens.engine.formats import text

    return text.to_text(load(model), whole)


def to_networkx(model: ModelLike) -> networkx.MultiDiGraph:
    """The model as a `networkx.MultiDiGraph`.

    Nodes are ids, with `op`, `name`, `type` and `attrs`. An edge runs to a reader, and its key is the position.
    """
    import networkx

    graph = networkx.MultiDiGraph()
    for ref in load(model):
        name = ref.node.name or ref.node.value_name
        graph.add_node(ref.id, op=ref.op.label, name=name, type=ref.type, attrs=dict(ref.op.attrs))
        graph.add_edges_from(
            (source, ref.id, position, {}) for position, source in enumerate(ref.node.inputs) if source
        )
    return graph


def to_graphviz(model: ModelLike) -> graphviz.Source:
    """The model as a `graphviz.Source`, which a notebook draws."""
    import graphviz

    from passlens.engine.view.writers.dot import to_dot

    return graphviz.Source(to_dot(load(model)))


def _repr_html(subject: Module | Diff | Step | Run) -> str:
    from passlens.engine.view.writers.representations import represent

    return represent(subject)


# Notebooks look for this method. It is given here because the classes lie below the code that draws them.
for _kind in (Module, Diff, Step, Run):
    _kind._repr_html_ = _repr_html  # type: ignore[union-attr]
