"""The process in which other people's runtimes run, and the adapter for each.

It runs as a script and imports nothing of passlens. A runtime that crashes or hangs ends only this process.
Requests and answers are pickles, exchanged with the parent over pipes.
"""

import json
import math
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

Values = dict[str, Any]
#: Loads the model at a path. With the flag set, the runtime may rewrite the graph as it does by default.
Load = Callable[[str, bool], "Model"]
#: One inference on a feed that has been handed over.
Inference = Callable[[], Values]
#: A loaded model. It does for a feed all that need not be done again for each inference.
Model = Callable[[Values], Inference]
_LEAST_RUNS, _MOST_RUNS = 3, 1000
_PROFILED_RUNS = 5
_LEAST_ARENA = 1 << 20


class Adapter(NamedTuple):
    load: Load
    #: The name by which people know the runtime, and the name by which Python imports it.
    title: str
    package: str
    endings: tuple[str, ...]


ADAPTERS: dict[str, Adapter] = {}


def _adapter(title: str, package: str, *endings: str) -> Callable[[Load], Load]:
    return lambda load: ADAPTERS.setdefault(load.__name__, Adapter(load, title, package, endings)).load


@_adapter("ONNX Runtime", "onnxruntime", ".onnx", ".onnxtxt")
def onnxruntime(path: str, optimise: bool) -> Model:
    return _in_session(_session(path, optimise))


def _session(path: str, optimise: bool, profile_to: str = "") -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    if profile_to:
        options.enable_profiling, options.profile_file_prefix = True, profile_to
        options.optimized_model_filepath = f"{profile_to}.onnx"
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "profiled.data")
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source: str | bytes = path
    if path.lower().endswith(".onnxtxt"):
        import onnx.parser

        with open(path, encoding="utf-8-sig") as text:
            source = onnx.parser.parse_model(text.read()).SerializeToString()
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _in_session(session: Any) -> Model:
    names = [output.name for output in session.get_outputs()]
    taken = {value.name for value in (*session.get_inputs(), *session.get_overridable_initializers())}

    def prepare(feed: Values) -> Inference:
        given = {name: value for name, value in feed.items() if name in taken}
        return lambda: dict(zip(names, session.run(None, given), strict=True))

    return prepare


@_adapter("LiteRT", "ai_edge_litert", ".tflite")
def litert(path: str, optimise: bool) -> Model:
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    probe = Interpreter(model_path=path)
    # An open size is stored as 1, at which the model need not run.
    if not any(-1 in tensor["shape_signature"] for tensor in probe.get_input_details()):
        probe.allocate_tensors()

    def prepare(feed: Values) -> Inference:
        interpreter = Interpreter(model_path=path)  # a new one, so that no state is left from another feed
        # A tensor's name may be empty or taken twice, so inputs go by position.
        inputs = list(zip(interpreter.get_input_details(), feed.values(), strict=False))
        for tensor, array in inputs:
            if array.shape != tuple(tensor["shape"]):
                interpreter.resize_tensor_input(tensor["index"], array.shape)
        interpreter.allocate_tensors()
        for tensor, array in inputs:
            interpreter.set_tensor(tensor["index"], array.astype(bytes) if array.dtype == object else array)
        return partial(infer, interpreter, interpreter.get_output_details())

    def read(interpreter: Any, position: int, index: int) -> Any:
        try:
            return interpreter.get_tensor(index)
        except ValueError:  # the binding refuses an empty tensor that has no buffer
            tensor = interpreter.get_output_details()[position]
            if all(tensor["shape"]):
                raise
            return np.empty(tensor["shape"], tensor["dtype"])

    def infer(interpreter: Any, outputs: list[Values]) -> Values:
        interpreter.invoke()
        results: Values = {}
        for position, tensor in enumerate(outputs):
            name = _unique(tensor["name"], results, position)
            array = read(interpreter, position, tensor["index"])
            results[name] = array.astype(str).astype(object) if array.dtype.kind in "OS" else array
        return results

    return prepare


@_adapter("TensorFlow Lite Micro", "tflite_micro", ".tflite")
def tflite_micro(path: str, optimise: bool) -> Model:
    from tflite_micro.python.tflite_micro import runtime

    content, tensors, names = _flatbuffer(path)
    # The arena has a fixed size. Pages that are never touched take no memory.
    elements = sum(math.prod(map(each.Shape, range(each.ShapeLength()))) for each in tensors)
    size = min(_LEAST_ARENA + 8 * elements, 2**31 - 1)
    with _reason_from_stderr():
        interpreter = runtime.Interpreter.from_bytes(content, arena_size=size)

    def infer(feed: Values) -> Values:
        interpreter.reset()
        for position, array in enumerate(feed.values()):  # each time, since the arena uses their bytes again
            interpreter.set_input(array, position)
        with _reason_from_stderr():
            interpreter.invoke()
        return {name: interpreter.get_output(at).copy() for at, name in enumerate(names)}

    return lambda feed: partial(infer, feed)


@contextmanager
def _reason_from_stderr() -> Iterator[None]:
    """For a runtime that prints why it fails, and raises only that it does."""
    with tempfile.TemporaryFile() as printed:
        usual = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            yield
        except Exception as error:
            printed.seek(0)
            raise RuntimeError(printed.read().decode(errors="replace").strip() or str(error)) from error
        finally:
            os.dup2(usual, 2)
            os.close(usual)


@_adapter("onert", "onert", ".circle", ".tflite")
def onert(path: str, optimise: bool) -> Model:
    from onert import infer

    names = _flatbuffer(path)[2]

    def prepare(feed: Values) -> Inference:
        with _reason_from_stderr():
            session = infer.session(path)  # it fixes the open sizes at its first inference
        return lambda: dict(zip(names, session.infer([*feed.values()]), strict=True))

    return prepare


def _flatbuffer(path: str) -> tuple[bytes, list[Any], list[str]]:
    """The content of a TFLite or Circle file, the tensors of its main subgraph, and the names of its outputs."""
    from circle_schema.v0_10.circle.Model import Model as Root

    with open(path, "rb") as file:
        content = file.read()
    graph = Root.GetRootAs(content).Subgraphs(0)  # type: ignore[no-untyped-call]
    tensors = [graph.Tensors(index) for index in range(graph.TensorsLength())]
    names = [(tensors[index].Name() or b"").decode(errors="replace") for index in graph.OutputsAsNumpy()]
    return content, tensors, [_unique(name, names[:at], at) for at, name in enumerate(names)]


def _unique(name: str, earlier: Iterable[str], position: int) -> str:
    return name if name and name not in earlier else f"output {position}"


@_adapter("OpenVINO", "openvino", ".onnx", ".tflite")
def openvino(path: str, optimise: bool) -> Model:
    import openvino as ov

    # By default it computes in bfloat16 on the processors that have it.
    settings = {} if optimise else {"INFERENCE_PRECISION_HINT": "f32"}
    model = ov.Core().compile_model(path, "CPU", settings)
    taken = {name for port in model.inputs for name in port.get_names()}

    def infer(request: Any, feed: Values) -> Values:
        results = request.infer({name: value for name, value in feed.items() if name in taken})
        # A port has all the names of the values that were merged into it.
        return {name: results[port] for port in model.outputs for name in sorted(port.get_names())}

    return lambda feed: partial(infer, model.create_infer_request(), feed)


def least_seconds(infer: Callable[[], object], budget: float) -> float:
    """The quickest of the inferences that fit in `budget` seconds. Other work on the machine can only add time."""
    infer()
    times: list[float] = []
    while len(times) < _LEAST_RUNS or (sum(times) < budget and len(times) < _MOST_RUNS):
        began = time.perf_counter()
        infer()
        times.append(time.perf_counter() - began)
    return min(times)


def _profile(path: str, feed: Values) -> dict[tuple[str, ...], float]:
    """The least seconds of each kernel of ONNX Runtime, by the names of its results and then of its node."""
    import onnx

    session = _session(path, True, profile_to=f"{path}.profile")
    infer = _in_session(session)(feed)
    for _ in range(_PROFILED_RUNS):
        infer()
    with open(session.end_profiling(), encoding="utf-8") as file:
        events = json.load(file)
    runs, current = list[Counter[str]](), Counter[str]()
    for event in events:  # a run's own event follows those of its nodes
        if event["name"] == "model_run":
            runs.append(current)
            current = Counter()
        elif event["name"].endswith("_kernel_time") and event["args"]["op_name"] not in ("If", "Loop", "Scan"):
            current[event["name"].removesuffix("_kernel_time")] += event["dur"]
    graph = onnx.load(f"{path}.profile.onnx", load_external_data=False).graph
    results = {node.name: node.output for node in graph.node}
    return {(*results.get(name, ()), name): min(run[name] for run in runs) / 1e6 for name in runs[0]}


def switch_off_telemetry() -> None:
    """Each runtime reads its setting when it is imported."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop us, and a model that never ends would run on for ever."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve() -> None:
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its input does
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the runtimes print
    switch_off_telemetry()
    # Older OpenVINOs have no setting, but do without the package that sends.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    model: Any = None
    while requests.peek(1):
        request, *arguments = pickle.load(requests)
        try:
            if request == "run":
                answer = model(*arguments)()
            elif request == "time":
                answer = least_seconds(model(arguments[0]), arguments[1])
            elif request == "profile":
                model = None
                answer = _profile(*arguments)
            else:
                answer = model = None  # one model at a time
                model = ADAPTERS[arguments[0]].load(*arguments[1:]) if request == "load" else None
        except Exception as error:
            answer = str(error) or type(error).__name__
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    serve()
