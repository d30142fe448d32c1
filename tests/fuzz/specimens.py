"""A specimen is a model that onnx's checker accepts, with feeds on which ONNX Runtime runs it."""

import math
import random
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from fuzz import arithmetic, attention, movement, rarities, sensitive  # noqa: F401 (they register the motifs)
from fuzz.growth import MOTIFS, Growth
from fuzz.mutations import MUTATIONS, reads
from fuzz.sketch import Value, code, usual_size
from passlens.engine import PasslensError, to_onnx
from passlens.engine.formats.text import parse
from passlens.engine.ir import OPERATORS
from passlens.engine.passes.registry import all_passes
from support.oracle import RUNTIME_ERRORS, runtime_session

_OPSETS = (7, 9, 10, 11, 11, 12, 13, 13, 14, 15, 17, 17, 18, 18, 19, 20, 21, 22, 23, 24, 25, 26, 28)
_ODD_NUMBERS = (math.nan, math.inf, -math.inf, 0.0, 1.0)
_RANDOM = re.compile(r"Random|Bernoulli|Multinomial|Dropout\([^)]*,")
ONNX_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


class Specimen(NamedTuple):
    model: onnx.ModelProto
    feeds: list[dict]
    #: ONNX Runtime's outputs, for each feed.
    expected: list[dict]
    #: The pipeline whose example it descends from, if any.
    pipeline: str = ""
    #: The IR text that it is the export of, if the passes are to start from that. Some operators exist only there.
    text: str = ""


def specimen(seed, ancestors=(), feed_count=None):
    """A descendant of one of the `ancestors`, each a pipeline and IR text, or else a model grown from nothing."""
    rng = random.Random(seed)
    with np.errstate(all="ignore"):
        while True:
            if ancestors and rng.random() < 0.2 and (found := _written(rng, ancestors)):
                return found
            pipeline, model = _descendant(rng, ancestors) if rng.random() < 0.9 * bool(ancestors) else ("", _grown(rng))
            with suppress(IndexError, ValueError):  # the model has nothing of the kind that the mutation changes
                for mutate in rng.choices(MUTATIONS, k=rng.choice([0, 1, 1, 2, 3])):
                    mutate(model, rng)
                feeds = draw_feeds(model, rng)[:feed_count]
                _forget_names(model)
                if rng.random() < 0.25:
                    _mislead_by_names(model, rng)
                if found := settled(model, feeds):
                    return found._replace(pipeline=pipeline)


def _grown(rng):
    g = Growth(rng, rng.choice(_OPSETS))
    g.pool.append(g.random_input())
    g.grow(g.pool[0], rng.randint(2, 7))
    return without_dead_nodes(g.model(g.loose_ends()))


def network(seed):
    """Layers on an image or on rows, which the passes that lower precision or fit memory have work on."""
    rng = random.Random(seed)
    layers = [arithmetic.product] * 2 + [arithmetic.normalise, arithmetic.binary, _activation, _activation]
    while True:
        g, side = Growth(rng, rng.choice(_OPSETS)), rng.choice([8, 12, 16])
        is_image, batch = rng.random() < 0.65, rng.choice([1, 1, 2, "n5"])
        g.motifs = g.favourites = [*layers, movement.concat, *[arithmetic.convolve] * 6 * is_image]
        g.motifs = [*g.favourites, *[arithmetic.pool] * 3 * is_image, rng.choice(MOTIFS)]
        g.pool.append(g.input("float32", [batch, rng.randint(1, 4), side, side] if is_image else [batch, 4 * side]))
        with np.errstate(all="ignore"):
            g.grow(g.pool[0], rng.randint(2, 7))
            model = without_dead_nodes(g.model(g.loose_ends()))
            if found := settled(model, draw_feeds(model, rng)[:2]):
                return found


def _activation(g, x):
    return g.node(g.one("Relu", "Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu"), x)


@cache
def all_ancestors():
    """The pipeline and the IR text of each pass's example, and of each text test."""
    found = [(kind.example_pipeline or kind.name, kind.example) for kind in all_passes()]
    for path in sorted(Path(__file__).parents[1].glob("passes/**/*.cases")):
        found += re.findall(r"^pass: ([^\n]*)\n.*?^--- before\n(.*?)^---", path.read_text("utf-8"), re.M | re.S)
    return [(pipeline, text) for pipeline, text in found if not _RANDOM.search(text)]


@cache
def _exported(text):
    with suppress(PasslensError):
        model = to_onnx(parse(text))
        largest = max((math.prod(_at_usual_sizes(x).shape) for x in model.graph.input), default=0)
        return model.SerializeToString() if max(model.ByteSize(), largest) < 50_000 else None


def _descendant(rng, ancestors):
    """An example, perhaps with further motifs on its results."""
    pipeline, text = rng.choice(ancestors)
    if not (data := _exported(text)):
        return "", _grown(rng)
    model = onnx.ModelProto.FromString(data)
    g, graph = Growth(rng, model.opset_import[0].version), model.graph
    results = [value for output in graph.output if (value := _at_usual_sizes(output)).dtype]
    if results and rng.random() < 0.4:
        g.pool, g.count = results, 1000
        g.grow(results[-1], rng.randint(1, 3))
        more = g.model(g.loose_ends()).graph
        del graph.output[:]
        graph.MergeFrom(more)
    del graph.value_info[:]
    return pipeline, model


@cache
def _with_extensions(ancestors):
    """Those that hold what ONNX lacks."""
    lacking = [rf"\b{name}\(" for name, kind in OPERATORS.items() if kind.since is None and kind.computes]
    return [each for each in ancestors if re.search("|".join([*lacking, "activation=", "layout="]), each[1])]


def _written(rng, ancestors):
    """An example as IR text, perhaps with other numbers in it."""
    pipeline, text = rng.choice(rng.choice([ancestors, _with_extensions(tuple(ancestors))]))
    numbers = list(re.finditer(r"(?<![\w.%])\d(?![\d.])", text))
    for number in rng.sample(numbers, min(len(numbers), rng.choice([0, 1, 1, 2]))):
        text = f"{text[: number.start()]}{rng.randrange(5)}{text[number.end() :]}"
    if "(" in pipeline or not (data := _exported.__wrapped__(text)):  # a pass's arguments may suit only its own text
        return None
    model = onnx.ModelProto.FromString(data)
    if [output.name for output in model.graph.output] != [output.name for output in parse(text).info.outputs]:
        return None  # tuples in tuples, which export flattens
    try:
        onnx.checker.check_model(model, full_check=True)
    except ONNX_ERRORS:  # such as a result of unknown rank, which no file can declare
        return None
    del model.graph.value_info[:]
    found = settled(model, draw_feeds(model, rng))
    return found and found._replace(pipeline=pipeline, text=text)


def _dims(value):
    dims = value.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in dims]


def _at_usual_sizes(value):
    return Value.of(value.name, value.type)._replace(shape=tuple(map(usual_size, _dims(value))))


def draw_feeds(model, rng):
    """The usual sizes, two other sets, the usual ones with NaN and infinity among the numbers, and mostly 0."""
    numbers, feeds = np.random.default_rng(rng.getrandbits(32)), []
    defaults = {tensor.name for tensor in model.graph.initializer}
    for turn, options in enumerate([(), (1, 2, 3, 4), (0, 1, 1, 2, 6), (), (0, 0, 0, 2)]):
        sizes, feed = {}, {}
        for value in model.graph.input:
            _, dtype, usual = _at_usual_sizes(value)
            if dtype is None or (value.name in defaults and not turn):
                continue
            shape = list(usual)
            for axis, dim in enumerate(_dims(value)):
                if options and isinstance(dim, str):
                    shape[axis] = sizes.setdefault((value.name, axis) if _is_unnamed(dim) else dim, rng.choice(options))
            array = numbers.normal(0, 2, shape) if dtype.kind != "b" else numbers.integers(0, 2, shape)
            if dtype.kind == "f" and turn == 3:
                array = np.where(numbers.random(shape) < 0.2, numbers.choice(_ODD_NUMBERS, shape), array)
            if dtype == np.float16 and turn == 1:  # near the end of its range, once squared
                array = array * 50
            if dtype.kind in "iu" and dtype.itemsize < 4 and turn == 3:
                array = numbers.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
            array = np.asarray(array).astype(str) if dtype.kind == "O" else array
            feed[value.name] = np.asarray(np.abs(array) if dtype.kind == "u" else array).astype(dtype)
        feeds.append(feed)
    return feeds if sizes else feeds[:-1]


def _is_unnamed(dim):
    return bool(re.fullmatch(r"(u\d)?", dim))


def _forget_names(model):
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param and _is_unnamed(dim.dim_param):
                dim.ClearField("dim_param")


def _mislead_by_names(model, rng):
    """Give one name to sizes that the feeds have drawn apart: a placeholder, or a name that an input then repeats."""
    shapes = [[dim for dim in x.type.tensor_type.shape.dim if not dim.HasField("dim_value")] for x in model.graph.input]
    if rng.random() < 0.5 and (several := [dims for dims in shapes if len(dims) > 1]):
        chosen = rng.sample(rng.choice(several), 2)
        name = chosen[0].dim_param or "side"
    else:
        chosen = [dim for dims in shapes for dim in dims if rng.random() < 0.8]
        name = rng.choice(["None", "unk", "*", "dynamic", "?", "-1", "UNKNOWN", "Dynamic_Dim"])
    for dim in chosen:
        dim.dim_param = name


def settled(model, feeds):
    """The specimen of a model, whose outputs get the types that they turn out to have, or None if it is not valid."""
    for output in model.graph.output:
        output.ClearField("type")
    try:
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        run = runtime_session(model)
    except (*ONNX_ERRORS, *RUNTIME_ERRORS, ValueError):
        return None
    names, runs = {value.name for value in model.graph.input}, []
    for feed in ({name: array for name, array in feed.items() if name in names} for feed in feeds):
        with suppress(*RUNTIME_ERRORS, ValueError):
            outputs = run(feed)
            if all(_fits(outputs[value.name], value) for value in inferred.graph.output):
                runs.append((feed, outputs))
    runs = [(feed, outputs) for feed, outputs in runs if _ranks(outputs) == _ranks(runs[0][1])]
    if not runs:
        return None
    for output, typed in zip(model.graph.output, inferred.graph.output, strict=True):
        array = runs[0][1][output.name]
        dims = [dim if isinstance(dim, int) else None for dim in _dims(typed)] or [None] * array.ndim
        output.type.CopyFrom(helper.make_tensor_type_proto(code(array.dtype), dims))
    try:
        onnx.checker.check_model(model, full_check=True)
    except ONNX_ERRORS:
        return None
    return Specimen(model, *map(list, zip(*runs, strict=True)))


def _fits(array, declared):
    """Whether a result is a tensor, of a shape on which onnx and ONNX Runtime agree."""
    sizes = zip(_dims(declared), np.shape(array) if isinstance(array, np.ndarray) else (), strict=False)
    return isinstance(array, np.ndarray) and all(isinstance(dim, str) or dim == size for dim, size in sizes)


def _ranks(outputs):
    return [array.ndim for array in outputs.values()]


def without_dead_nodes(model):
    graph = model.graph
    needed = {output.name for output in graph.output}
    for at in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[at].output):
            del graph.node[at]
        else:
            needed.update(reads(graph.node[at]))
    for values in (graph.initializer, graph.input):
        for at in reversed(range(len(values))):
            if values[at].name not in needed:
                del values[at]
    return model
