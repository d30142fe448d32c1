"""Folding gives the bits that the executor gives."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.execute import execute
from passlens.engine.formats.text import parse
from passlens.engine.ir import Const, Tensor, Transaction


@pytest.mark.parametrize("body", ["MatMul(random f32[1, 130], Transpose({}))", "ReduceSum({})"])
@pytest.mark.parametrize("offset", [0, 1])
def test_a_large_constant_wherever_it_lies_in_its_file(body, offset):
    module = parse(f"fn main() {{ {body.format('random f32[130, 130]')} }}")
    (weight,) = (ref for ref in module if ref.is_const and ref.tensor.size > 130)
    moved = np.frombuffer(bytes(offset) + weight.array.tobytes(), np.float32, offset=offset).reshape(130, 130)
    b = Transaction(module, "move")
    b.update(weight, op=Const(tensor=Tensor(moved)))
    b.commit()
    result = engine.run(module, "FoldConstant").result
    assert result.call_count == 0
    np.testing.assert_equal(execute(result, {}), execute(module, {}))
