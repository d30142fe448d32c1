"""ONNX Runtime as the independent judge."""

import numpy as np
import onnx
import onnxruntime

onnxruntime.set_default_logger_severity(4)
_STATE = onnxruntime.capi.onnxruntime_pybind11_state
NO_KERNEL = _STATE.NotImplemented
RUNTIME_ERRORS = (RuntimeError, *(x for x in vars(_STATE).values() if isinstance(x, type) and issubclass(x, Exception)))


def runtime_outputs(model, feed):
    """What ONNX Runtime computes, with its own rewriting off, by output name. `model` is a ModelProto or a path."""
    return runtime_session(model)(feed)


def runtime_session(model):
    """The function from a feed to its `runtime_outputs`."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=False)
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


def assert_same(got, want, tolerance=1e-4):
    """Arrays, or lists or dicts of them, agree in type, shape and value. Floats may be off relative to their scale."""
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, list | tuple):
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs, tolerance)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind != "f" or not tolerance:
        np.testing.assert_array_equal(got, want)
        return
    finite = np.abs(want[np.isfinite(want)].astype(np.float64))
    allowed = max(tolerance, 4 * float(np.finfo(want.dtype).eps))
    np.testing.assert_allclose(got, want, rtol=allowed, atol=allowed * finite.mean() if finite.size else 0)
