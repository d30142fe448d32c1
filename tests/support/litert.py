"""Running a written TFLite file in LiteRT."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from passlens import engine
from passlens.engine.ir import sizes
from support.oracle import runtime_outputs


def run_in_litert(path, feed, delegates=True):
    """The outputs by name. Without `delegates`, LiteRT's own kernels run in place of XNNPACK's."""
    resolver = OpResolverType.AUTO if delegates else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runner = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=resolver)
    inputs = [(tensor, np.asarray(feed[tensor["name"]])) for tensor in runner.get_input_details()]
    for tensor, array in inputs:
        if array.shape != tuple(tensor["shape"]):
            runner.resize_tensor_input(tensor["index"], array.shape)
    runner.allocate_tensors()
    for tensor, array in inputs:
        runner.set_tensor(
            tensor["index"], array.astype(bytes) if array.dtype == object else array.view(array.dtype.str)
        )
    runner.invoke()
    results = {tensor["name"]: _result(runner, tensor) for tensor in runner.get_output_details()}
    return {name: a.astype(str).astype(object) if a.dtype.kind in "OS" else a for name, a in results.items()}


def _result(runner, tensor):
    """The Python binding refuses to read some empty tensors."""
    return runner.get_tensor(tensor["index"]) if all(tensor["shape"]) else np.empty(tensor["shape"], tensor["dtype"])


def builtins_in(path):
    """The names of the operators of the main subgraph."""
    return [each["op_name"] for each in Interpreter(str(path))._get_ops_details()]


def assert_converts(module, folder, bindings=({},), atol=1e-4):
    """At each set of sizes, the converted file gives ONNX Runtime's results. Returns the file's builtins."""
    engine.save(module, path := folder / "model.tflite")
    numbers = np.random.default_rng(0)
    for bound in bindings:
        feed = {x.node.value_name: _drawn(x.type, bound, numbers) for x in module.inputs}
        expected = runtime_outputs(engine.to_onnx(module), feed)
        for delegates in (False, True):
            found = run_in_litert(path, feed, delegates)
            assert list(found) == list(expected)
            for name, want in expected.items():
                tolerance = 1e-2 if want.dtype == np.float16 else atol
                np.testing.assert_allclose(found[name], want, rtol=0, atol=tolerance, strict=True)
    return builtins_in(path)


def _drawn(type_, bound, numbers):
    shape = [sizes.substitute(size, bound) for size in type_.shape]
    values = numbers.standard_normal(shape) if type_.dtype.kind == "f" else numbers.integers(0, 3, shape)
    return np.asarray(values, type_.dtype)
