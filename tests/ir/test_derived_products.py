"""A large product of constants is proved finite from the magnitudes of its factors, and not evaluated."""

import numpy as np
import pytest

from passlens.engine.ir import Refusal, Tensor, folding
from passlens.engine.ops import Mul


def scaled(weight, factor):
    (product,) = folding.fold(Mul(), [weight, Tensor(np.array(factor, np.float32))], weight.type)
    return product


@pytest.mark.parametrize("last", [1e30, -1e30])
def test_a_second_scale_that_overflows_one_element_is_refused(last):
    weight = np.ones((200, 1000), np.float32)
    weight[-1, -1] = last
    once = scaled(Tensor(weight), -1e5)
    np.testing.assert_array_equal(once.array, weight * np.float32(-1e5))
    with pytest.raises(Refusal, match="makes a new infinity"):
        scaled(once, 1e5)


def test_large_elements_that_never_meet_are_folded():
    weight = np.ones((200, 100), np.float32)
    weight[:, 0] = 1e30
    factor = np.where(np.arange(100) == 1, 1e30, 1)
    assert np.isfinite(scaled(Tensor(weight), factor).array).all()
