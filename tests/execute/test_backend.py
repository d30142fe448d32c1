import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, parser

from passlens.engine import backend
from passlens.engine.errors import ExecutionError

X = np.array([1, 2], np.float32)
MODEL = parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
scaled (float[2] scale, float[2] x) => (float[2] y, float[2] z) <float[2] scale = {10, 100}> {
  y = Mul(x, scale)
  z = Neg(x)
}""")


@pytest.mark.parametrize(
    ("inputs", "y"), [({"x": X}, [10, 200]), ([X], [10, 200]), (X, [10, 200]), ([X + 1, X], [2, 6])]
)
def test_inputs_go_by_name_or_by_position(inputs, y):
    outputs = backend.prepare(MODEL).run(inputs)
    assert outputs[0].tolist() == outputs["y"].tolist() == y
    assert outputs["z"].tolist() == [-1, -2]


def test_too_many_inputs_and_other_devices_are_refused():
    with pytest.raises(ExecutionError, match="takes 2 inputs, not 3"):
        backend.prepare(MODEL).run([X] * 3)
    with pytest.raises(ExecutionError, match="not on CUDA"):
        backend.prepare(MODEL, "CUDA")


def test_one_node_runs_alone():
    (y,) = backend.run_node(helper.make_node("Clip", ["x", "", "high"], ["y"]), [X, np.float32(1.5)])
    assert y.tolist() == [1, 1.5]


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/executor.md").read_text("utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["program"].run(names["feed"])["y"].tolist() == [0, 2]
