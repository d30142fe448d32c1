"""Running a module on feeds for its inner values, and for the harm that an error in one of them does."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from passlens.engine import formats
from passlens.engine.errors import Cancelled, ExecutionError, ExportError, is_cancelled
from passlens.engine.execute import Program, checked_feed, output_names, prepare
from passlens.engine.execute.feeds import SEED
from passlens.engine.execute.values import arrays_in
from passlens.engine.ir import UNSIZED, Array, Fn, Let, Module, Output, Ref, Scope, TensorType, Transaction, Tuple
from passlens.engine.ops import Add
from passlens.engine.precision.calibration import Feed
from passlens.engine.precision.noise import OutputNoise
from passlens.engine.precision.ranges import Extremes
from passlens.engine.runners import Loaded, Runtime

#: The executor runs a model with fewer bytes of weights in less time than a runtime takes to start.
_FEW_BYTES = 256 << 10
_FEEDS_AT_ONCE = 16


def is_outermost(ref: Ref) -> bool:
    """Whether a node is computed once in each run: outside all branches, loops and functions."""
    return ref.scope is _top(ref.module)


def can_probe(ref: Ref) -> bool:
    return is_outermost(ref) and isinstance(ref.type, TensorType) and ref.type.shape is not None


def computes_in_float16(module: Module) -> bool:
    return any(node.op.computes and getattr(node.type, "dtype", None) == np.float16 for node in module.nodes.values())


class ValueProbe(ExitStack):
    """A module that is ready to run on many feeds, for a `with` block. It gives the values of the `watched` nodes.

    ONNX Runtime runs it, if that is installed and can. The executor runs the others, and all that compute in float16,
    since ONNX Runtime widens that and so hides an overflow. With `as_written`, the runtime's own rewrites are off.
    A module with no more than `few_bytes` of weights stays in the executor too.
    """

    def __init__(
        self, module: Module, watched: Iterable[int] = (), as_written: bool = False, few_bytes: int = _FEW_BYTES
    ) -> None:
        super().__init__()
        self._names = output_names(module)
        self._watched = {f"passlens watched {id}": id for id in watched}
        self._module = _exposing(module, self._watched) if self._watched else module.copy()
        self._runtime = self._loaded(as_written, few_bytes)
        self._program = prepare(self._module)

    def _loaded(self, as_written: bool, few_bytes: int) -> Loaded | None:
        runtime = Runtime("onnxruntime", optimises=not as_written)
        weights = sum(ref.tensor.nbytes for ref in self._module if ref.is_const)
        if runtime.is_installed and weights > few_bytes and not computes_in_float16(self._module):
            with suppress(ExportError, ExecutionError):
                path = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="passlens-"))) / "probe.onnx"
                formats.save(self._module, path)
                self.callback(setattr, self, "_runtime", None)  # which frees the runtime's memory
                return runtime.load(path)
        return None

    def run(self, feed: Feed) -> tuple[dict[str, Any], dict[int, Array]]:
        """The model's outputs by name, and the watched values by id."""
        stop_if_cancelled()
        results = None
        if self._runtime:
            checked = zip(self._module.signature, checked_feed(self._module, feed), strict=True)
            with suppress(ExecutionError):  # the executor may do better, or else gives the reason
                results = self._runtime({name: value for (name, _), value in checked if name in feed})
        if results is None or not results.keys() >= {*self._names}:
            self._runtime, results = None, self._program.run(feed, seed=SEED)
        return {name: results[name] for name in self._names}, {id: results[key] for key, id in self._watched.items()}

    def outputs(self, feed: Feed) -> dict[str, Any]:
        return self.run(feed)[0]

    def values(self, feed: Feed) -> dict[int, Array]:
        return self.run(feed)[1]


class HarmMeter(ExitStack):
    """Measures the harm of a layer by itself: its own error is added to its value, and all else is exact.

    `ids` are the float values that may get an error. The model is loaded once, and each error costs one run.
    """

    def __init__(self, module: Module, ids: Iterable[int]) -> None:
        super().__init__()
        refs = [module[id] for id in ids]
        self._no_errors = {_error_name(ref.id): np.zeros((1,) * ref.rank, ref.dtype) for ref in refs}
        self._probe = self.enter_context(ValueProbe(_with_error_inputs(module, refs)))
        self._noise: dict[Any, OutputNoise] = {}

    def add(self, feed: Feed, errors: Iterable[tuple[Any, Mapping[int, Array]]]) -> None:
        """Measure on one more feed. Each of `errors` has a key for the layer, and what it adds to values, by id."""
        measure = self.on(feed)
        for key, by_id in errors:
            measure(key, by_id)

    def on(self, feed: Feed) -> Callable[[Any, Mapping[int, Array]], float]:
        """A function that measures one error on this feed, and gives the harm of its key so far."""
        plain = {**feed, **self._no_errors}
        expected = self._probe.outputs(plain)

        def measure(key: Any, by_id: Mapping[int, Array]) -> float:
            try:
                found = self._probe.outputs(plain | {_error_name(id): error for id, error in by_id.items()})
            except ExecutionError:  # an index or a size came out wrong
                found = {}
            self._noise.setdefault(key, OutputNoise()).add(expected, found)
            return self._noise[key].ratio

        return measure

    @property
    def harms(self) -> dict[Any, float]:
        """For each key, error over signal at the worst output. The most harmful comes first."""
        return dict(sorted(((key, noise.ratio) for key, noise in self._noise.items()), key=lambda pair: -pair[1]))


def outputs_of_both(
    original: Module, changed: Module, feeds: Iterable[Feed], converted: Callable[[Feed], Feed] = dict
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The outputs of two modules on each feed. The runtime's own kernels count, however small the changed one is."""
    left = iter(feeds)
    with ValueProbe(original) as exact, ValueProbe(changed, few_bytes=-1) as lossy:
        while batch := list(islice(left, _FEEDS_AT_ONCE)):  # a runtime holds one model at a time
            for feed, expected in zip(batch, list(map(exact.outputs, batch)), strict=True):
                yield expected, lossy.outputs(converted(feed))


def noise_of(original: Module, changed: Module, feeds: Iterable[Feed]) -> OutputNoise:
    """The error in the outputs of a changed module."""
    noise = OutputNoise()
    for expected, found in outputs_of_both(original, changed, feeds):
        noise.add(expected, found)
    return noise


def extremes_of(module: Module, feeds: Iterable[Feed]) -> dict[int, Extremes]:
    """Those of each value's float32 elements, in the order of the run. The executor sees into loops too."""
    extremes, program, nodes = dict[int, Extremes](), Program(module), module.nodes

    def observe(id: int, value: Any) -> None:
        stop_if_cancelled()
        if nodes[id].scope:
            own = extremes.setdefault(id, Extremes())
            for array in arrays_in(value):
                if array.dtype == np.float32:
                    own.add(array)

    for feed in feeds:
        program.run(feed, observe, SEED)
    return extremes


def stop_if_cancelled() -> None:
    if is_cancelled.get()():
        raise Cancelled("the measurement was stopped")


def _top(module: Module) -> Scope:
    return module.main.as_a(Fn).scope


def _error_name(id: int) -> str:
    return f"passlens error {id}"


def _exposing(module: Module, watched: Mapping[str, int]) -> Module:
    """A copy with further outputs."""
    module, names = module.copy(), output_names(module)
    lets, result = [], module.result
    while isinstance(result.op, Let):
        lets.append(result)
        result = result.operands[2]
    b = Transaction(module, "probe")
    b.scope = _top(module)
    if len(names) == 1:
        fields = [result]
    else:
        fields = result.operands if isinstance(result.op, Tuple) else [b.item(result, i) for i in range(len(names))]
    inner = b.tuple_([*fields, *(module[id] for id in watched.values())])
    for let in reversed(lets):
        inner = b.add(let.op, *let.operands[:2], inner)
    b.define("main", b.fn(_top(module), module.inputs, inner))
    declared = module.info.outputs or tuple(map(Output, names))
    b.info = module.info._replace(outputs=(*declared, *map(Output, watched)))
    b.commit()
    return module


def _with_error_inputs(module: Module, refs: list[Ref]) -> Module:
    """A copy in which a further input is added to each of these values."""
    module = module.copy()
    b = Transaction(module, "probe")
    b.scope = _top(module)
    errors = [b.var(TensorType(ref.dtype, (UNSIZED,) * ref.rank), _error_name(ref.id)) for ref in refs]
    for ref, error in zip(refs, errors, strict=True):
        b.replace(ref, b.add(Add(), b.copy(ref), error, type=ref.type))
    b.define("main", b.fn(_top(module), [*module.inputs, *errors], module.result))
    b.commit()
    return module
