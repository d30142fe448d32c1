"""The process in which other people's runtimes run, and the adapter for each.

It runs as a script and imports nothing of passlens. A runtime that crashes or hangs ends only this process.
Requests and answers are pickles, exchanged with the parent over pipes.
"""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

Values = dict[str, Any]
#: Loads the model at a path. With the flag set, the runtime may rewrite the graph as it does by default.
Load = Callable[[str, bool], Callable[[Values], Values]]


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
def onnxruntime(path: str, optimise: bool) -> Callable[[Values], Values]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source: str | bytes = path
    if path.lower().endswith(".onnxtxt"):
        import onnx.parser

        with open(path, encoding="utf-8-sig") as text:
            source = onnx.parser.parse_model(text.read()).SerializeToString()
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    taken = {value.name for value in (*session.get_inputs(), *session.get_overridable_initializers())}

    def run(feed: Values) -> Values:
        results = session.run(None, {name: value for name, value in feed.items() if name in taken})
        return dict(zip(names, results, strict=True))

    return run


@_adapter("LiteRT", "ai_edge_litert", ".tflite")
def litert(path: str, optimise: bool) -> Callable[[Values], Values]:
    from ai_edge_litert.interpreter import Interpreter

    Interpreter(model_path=path).allocate_tensors()

    def run(feed: Values) -> Values:
        interpreter = Interpreter(model_path=path)  # a new one, so that no state is left from another feed
        # A tensor's name may be empty or taken twice, so inputs go by position.
        inputs = list(zip(interpreter.get_input_details(), feed.values(), strict=False))
        for tensor, array in inputs:
            if array.shape != tuple(tensor["shape"]):
                interpreter.resize_tensor_input(tensor["index"], array.shape)
        interpreter.allocate_tensors()
        for tensor, array in inputs:
            interpreter.set_tensor(tensor["index"], array.astype(bytes) if array.dtype == object else array)
        interpreter.invoke()
        results: Values = {}
        for position, tensor in enumerate(interpreter.get_output_details()):
            name = tensor["name"] if tensor["name"] not in ("", *results) else f"output {position}"
            array = interpreter.get_tensor(tensor["index"])
            results[name] = array.astype(str).astype(object) if array.dtype.kind in "OS" else array
        return results

    return run


@_adapter("OpenVINO", "openvino", ".onnx", ".tflite")
def openvino(path: str, optimise: bool) -> Callable[[Values], Values]:
    import openvino as ov

    # By default it computes in bfloat16 on the processors that have it.
    settings = {} if optimise else {"INFERENCE_PRECISION_HINT": "f32"}
    model = ov.Core().compile_model(path, "CPU", settings)
    taken = {name for port in model.inputs for name in port.get_names()}

    def run(feed: Values) -> Values:
        results = model.create_infer_request().infer({name: value for name, value in feed.items() if name in taken})
        # A port has all the names of the values that were merged into it.
        return {name: results[port] for port in model.outputs for name in sorted(port.get_names())}

    return run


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
                answer = model(*arguments)
            else:
                answer = model = None  # one model at a time
                model = ADAPTERS[arguments[0]].load(*arguments[1:]) if request == "load" else None
        except Exception as error:
            answer = str(error) or type(error).__name__
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    serve()
