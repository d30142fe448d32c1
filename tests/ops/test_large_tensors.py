"""Kernels that change their method on large tensors still agree with ONNX Runtime."""

import numpy as np
import pytest

from passlens.engine.ops import Softmax
from passlens.engine.ops.kernels.blocks import MOST_IN_CACHE
from support.single import assert_like_runtime, normal

X = normal(3, MOST_IN_CACHE // 900 + 1, 300) * 3
VIEWS = {
    "whole": X,
    "transposed": X.transpose(1, 2, 0),
    "mirrored": X[:, ::-1],
    "repeated": np.broadcast_to(X[0], X.shape),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("op_type", ["Gelu", "Softmax", "Relu"])
def test_a_large_tensor_in_any_order_of_memory(op_type, view):
    assert_like_runtime(op_type, [VIEWS[view]], opset=20)


@pytest.mark.parametrize("op_type", ["Elu", "Softplus", "Relu", "Sigmoid"])
def test_activations_at_the_extremes(op_type):
    x = np.resize(np.float32([0, -1e-3, 1e-3, -30, 30, -1e4, 1e4]), 10_000)
    assert_like_runtime(op_type, [x], opset=20)


def test_means_of_many_rows():
    assert_like_runtime("ReduceMean", [normal(4, 50, 64), [-1]], constant=(1,), opset=20)


def test_softmax_of_rows_that_would_overflow_or_vanish():
    x = normal(200, 100) * 3 + np.linspace(-150, 150, 200, dtype=np.float32)[:, None]
    x[::3, 50:], x[100], x[101, 1:] = -np.inf, np.finfo(np.float32).min, -np.inf
    e = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(Softmax().run(x), e / e.sum(-1, keepdims=True), 1e-5)
