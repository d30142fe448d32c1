"""Times a model that is larger than memory, in the command line, the app and the widget's kernel.

    xvfb-run python benchmarks/large_model.py [--layers 31]

The model is a float32 transformer of 1.3 GB for each layer. Its data file is sparse: only the start of each weight is
written, with random numbers, so it takes a few megabytes of disk. Each case is a fresh process, timed from its start
to its end, best of three.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from optimisers import seconds_and_peak

WIDTH, HIDDEN, WORDS, HEADS, TOKENS = 5120, 13824, 32000, 40, 128
WIDGET = """import sys
from passlens.widgets import Debugger
debugger = Debugger(sys.argv[1]).wait()
debugger.step = 40
debugger.do("peak")
debugger.wait()"""


class Transformer:
    def __init__(self, data: BinaryIO, layers: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._data, self._end, self._random = data, 0, np.random.default_rng(0)
        x = self.node("Gather", self.weight(WORDS, WIDTH), "tokens")
        for _ in range(layers):
            x = self.node("Add", x, self.attention(self.norm(x)))
            x = self.node("Add", x, self.feed_forward(self.norm(x)))
        self.result = self.node("MatMul", self.norm(x), self.weight(WIDTH, WORDS))
        data.truncate(self._end)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name := f"v{len(self.nodes)}"], **attributes))
        return name

    def constant(self, value: Any) -> str:
        array = np.array(value, np.int64 if isinstance(value, list) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, *shape: int) -> str:
        tensor = TensorProto(name=f"w{len(self.constants)}", dims=shape, data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=Path(self._data.name).name)
        tensor.external_data.add(key="offset", value=str(self._data.seek(self._end)))
        self._data.write(self._random.normal(len(shape) == 1, 0.3, WIDTH).astype(np.float32).tobytes())
        self._end += 4 * int(np.prod(shape))
        self.constants.append(tensor)
        return tensor.name

    def norm(self, x: str) -> str:
        mean = self.node("ReduceMean", self.node("Pow", x, self.constant(2)), axes=[-1])
        root = self.node("Sqrt", self.node("Add", mean, self.constant(1e-5)))
        return self.node("Mul", self.node("Div", x, root), self.weight(WIDTH))

    def attention(self, x: str) -> str:
        def heads(*perm: int) -> str:
            projected = self.node("Add", self.node("MatMul", x, self.weight(WIDTH, WIDTH)), self.weight(WIDTH))
            split = self.node("Reshape", projected, self.constant([1, TOKENS, HEADS, -1]))
            return self.node("Transpose", split, perm=perm)

        scores = self.node("Mul", self.node("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1)), self.constant(0.088))
        mixed = self.node("MatMul", self.node("Softmax", scores), heads(0, 2, 1, 3))
        joined = self.node("Reshape", self.node("Transpose", mixed, perm=[0, 2, 1, 3]), self.constant([1, TOKENS, -1]))
        return self.node("MatMul", joined, self.node("Transpose", self.weight(WIDTH, WIDTH)))

    def feed_forward(self, x: str) -> str:
        gate, up = (self.node("MatMul", x, self.weight(WIDTH, HIDDEN)) for _ in range(2))
        gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
        return self.node("MatMul", gated, self.weight(HIDDEN, WIDTH))


def write_model(path: Path, layers: int) -> None:
    with path.with_suffix(".data").open("wb") as data:
        made = Transformer(data, layers)
    tokens = helper.make_tensor_value_info("tokens", TensorProto.INT64, [1, TOKENS])
    logits = helper.make_tensor_value_info(made.result, TensorProto.FLOAT, [1, TOKENS, WORDS])
    graph = helper.make_graph(made.nodes, "large", [tokens], [logits], made.constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, default=31)
    with tempfile.TemporaryDirectory() as folder:
        write_model(model := Path(folder, "large.onnx"), parser.parse_args().layers)
        print(f"{model.with_suffix('.data').stat().st_size / 1e9:.1f} GB")
        passlens = ["-m", "passlens.workbench"]
        cases = {
            "show -o graph.svg": [*passlens, "show", str(model), "-o", f"{folder}/graph.svg"],
            "memory": [*passlens, "memory", str(model)],
            "run": [*passlens, "run", str(model)],
            "the app, at step 40": [*passlens, str(model), "--step", "40", "--screenshot", f"{folder}/app.png"],
            "the widget's kernel, at step 40": ["-c", WIDGET, str(model)],
        }
        for name, arguments in cases.items():
            seconds, peak = min(seconds_and_peak([sys.executable, *arguments]) for _ in range(3))
            print(f"{name:32} {seconds:5.2f} s {peak:5.0f} MB")


if __name__ == "__main__":
    main()
