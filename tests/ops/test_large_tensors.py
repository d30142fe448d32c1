"""Kernels that change their method on large tensors still agree with ONNX Runtime."""

import numpy as np
import pytest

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
