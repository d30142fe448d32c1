"""Makes the ONNX samples: `python -m passlens.sample_models.make`.

They are spelled the way exporters spell things, so that passes have work to do. The weights are seeded noise.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Shape = list[int | str]


class Graph:
    """Collects nodes and weights. A node's name is also the name of its result."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._random = np.random.default_rng(0)

    def add(self, name: str, op: str, *inputs: Any, **attrs: Any) -> str:
        """An input is a name, or a Python value that becomes a constant."""
        names = [v if isinstance(v, str) else self.constant(f"{name}.{k}", v) for k, v in enumerate(inputs)]
        self.nodes.append(helper.make_node(op, names, [name], name, **attrs))
        return name

    def constant(self, name: str, value: Any) -> str:
        array = np.asarray(value)
        self.weights.append(numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, name))
        return name

    def noise(self, *shape: int, spread: float = 0.2, mean: float = 0.0) -> Any:
        return self._random.normal(mean, spread, shape)

    def finish(self, inputs: dict[str, Shape], outputs: dict[str, Shape | None]) -> onnx.GraphProto:
        declared = [
            [helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in each.items()]
            for each in (inputs, outputs)
        ]
        return helper.make_graph(self.nodes, self.name, declared[0], declared[1], self.weights)


def conv_bn(g: Graph, name: str, x: str, channels: tuple[int, int], size: int = 3, stride: int = 1) -> str:
    before, after = channels
    weight = g.noise(after, before, size, size, spread=(2 / (before * size * size)) ** 0.5)
    x = g.add(f"{name}/conv", "Conv", x, weight, kernel_shape=[size] * 2, pads=[size // 2] * 4, strides=[stride] * 2)
    scale, variance = g.noise(after, mean=1), g.noise(after, mean=1, spread=0.1)
    return g.add(f"{name}/bn", "BatchNormalization", x, scale, g.noise(after), g.noise(after), variance)


def linear(g: Graph, name: str, x: str, before: int, after: int) -> str:
    product = g.add(f"{name}/matmul", "MatMul", x, g.noise(before, after, spread=before**-0.5))
    return g.add(f"{name}/bias", "Add", product, g.noise(after))


def layer_norm(g: Graph, name: str, x: str, width: int) -> str:
    centred = g.add(f"{name}/centre", "Sub", x, g.add(f"{name}/mean", "ReduceMean", x, [-1]))
    variance = g.add(f"{name}/variance", "ReduceMean", g.add(f"{name}/square", "Pow", centred, 2.0), [-1])
    deviation = g.add(f"{name}/sqrt", "Sqrt", g.add(f"{name}/epsilon", "Add", variance, 1e-5))
    scaled = g.add(f"{name}/scale", "Mul", g.add(f"{name}/divide", "Div", centred, deviation), g.noise(width, mean=1))
    return g.add(f"{name}/shift", "Add", scaled, g.noise(width))


def reshape_keeping_two(g: Graph, name: str, x: str, tail: list[int]) -> str:
    """`x.view(x.size(0), x.size(1), *tail)`, as PyTorch exports it."""
    sizes = []
    for axis in (0, 1):
        size = g.add(f"{name}/size{axis}", "Gather", g.add(f"{name}/shape{axis}", "Shape", x), axis)
        sizes.append(g.add(f"{name}/unsqueeze{axis}", "Unsqueeze", size, [0]))
    return g.add(f"{name}/reshape", "Reshape", x, g.add(f"{name}/target", "Concat", *sizes, tail, axis=0))


def convnet() -> onnx.GraphProto:
    g = Graph("convnet")
    x = g.add("stem/relu", "Relu", conv_bn(g, "stem", "image", (3, 8), stride=2))
    for block in ("block1", "block2"):
        y = g.add(f"{block}/a/relu", "Relu", conv_bn(g, f"{block}/a", x, (8, 8)))
        y = g.add(f"{block}/add", "Add", conv_bn(g, f"{block}/b", y, (8, 8)), x)
        x = g.add(f"{block}/relu", "Relu", y)
    x = g.add("head/flatten", "Flatten", g.add("head/pool", "GlobalAveragePool", x))
    g.add("scores", "Softmax", linear(g, "head", g.add("head/dropout", "Dropout", x), 8, 10))
    return g.finish({"image": [1, 3, 32, 32]}, {"scores": [1, 10]})


def encoder_layer(g: Graph, prefix: str, tokens: str, width: int = 32, heads: int = 4) -> str:
    attention, mlp = f"{prefix}attention", f"{prefix}mlp"

    def split_heads(name: str) -> str:
        x = reshape_keeping_two(g, name, linear(g, name, tokens, width, width), [heads, width // heads])
        return g.add(f"{name}/transpose", "Transpose", x, perm=[0, 2, 1, 3])

    query, key, value = (split_heads(f"{attention}/{part}") for part in ("query", "key", "value"))
    x = g.add(f"{attention}/scores", "MatMul", query, g.add(f"{attention}/keys", "Transpose", key, perm=[0, 1, 3, 2]))
    x = g.add(f"{attention}/scale", "Div", x, g.add(f"{attention}/root", "Sqrt", float(width // heads)))
    x = g.add(f"{attention}/mix", "MatMul", g.add(f"{attention}/softmax", "Softmax", x), value)
    x = g.add(f"{attention}/heads", "Transpose", x, perm=[0, 2, 1, 3])
    x = reshape_keeping_two(g, f"{attention}/merge", x, [width])
    x = g.add(f"{attention}/residual", "Add", linear(g, f"{attention}/out", x, width, width), tokens)
    x = layer_norm(g, f"{prefix}norm1", x, width)
    y = linear(g, f"{mlp}/up", x, width, 2 * width)
    erf = g.add(f"{mlp}/gelu/erf", "Erf", g.add(f"{mlp}/gelu/div", "Div", y, 2**0.5))
    gate = g.add(f"{mlp}/gelu/add", "Add", erf, 1.0)
    y = g.add(f"{mlp}/gelu/half", "Mul", g.add(f"{mlp}/gelu/mul", "Mul", y, gate), 0.5)
    y = g.add(f"{mlp}/residual", "Add", linear(g, f"{mlp}/down", y, 2 * width, width), x)
    return layer_norm(g, f"{prefix}norm2", y, width)


def transformer(layers: int = 1) -> onnx.GraphProto:
    g, x = Graph("transformer"), "tokens"
    for layer in range(layers):
        x = encoder_layer(g, f"layer{layer}/" if layers > 1 else "", x)
    g.add("hidden", "Identity", x)
    return g.finish({"tokens": ["batch", "sequence", 32]}, {"hidden": ["batch", "sequence", 32]})


def control_flow() -> onnx.GraphProto:
    step = Graph("step")
    step.add("go_on", "Identity", "going")
    weight = step.add("step/transpose", "Transpose", step.noise(8, 8))
    step.add(
        "next", "Tanh", step.add("step/bias", "Add", step.add("step/matmul", "MatMul", "state", weight), step.noise(8))
    )
    body = step.finish({"turn": [], "going": [], "state": ["batch", 8]}, {"go_on": [], "next": ["batch", 8]})
    body.input[0].type.tensor_type.elem_type = TensorProto.INT64
    body.input[1].type.tensor_type.elem_type = body.output[0].type.tensor_type.elem_type = TensorProto.BOOL

    loud, quiet = Graph("loud"), Graph("quiet")
    loud.add("loud/damp", "Mul", loud.add("loud/gain", "Mul", "settled", 0.5), loud.noise(8, mean=1))
    quiet.add(
        "quiet/relu", "Relu", quiet.add("quiet/back", "Transpose", quiet.add("quiet/turn", "Transpose", "settled"))
    )

    g = Graph("control_flow")
    g.add("settled", "Loop", 3, True, "signal", body=body)
    is_loud = g.add("is_loud", "Greater", g.add("peak", "ReduceMax", "signal", keepdims=0), 1.5)
    branches = loud.finish({}, {"loud/damp": ["batch", 8]}), quiet.finish({}, {"quiet/relu": ["batch", 8]})
    g.add("result", "If", is_loud, then_branch=branches[0], else_branch=branches[1])
    return g.finish({"signal": ["batch", 8]}, {"result": ["batch", 8]})


def memory_peak() -> onnx.GraphProto:
    """Three wide convolutions of one input, each pooled at once. Combined, all three results are alive together."""
    g = Graph("memory_peak")
    x = g.add("stem/relu", "Relu", conv_bn(g, "stem", "image", (3, 4)))
    ends = []
    for name, activation in (("left", "Relu"), ("middle", "Tanh"), ("right", "Sigmoid")):
        y = g.add(f"{name}/conv", "Conv", x, g.noise(32, 4, 1, 1), kernel_shape=[1, 1])
        y = g.add(f"{name}/activation", activation, y)
        ends.append(g.add(f"{name}/pool", "MaxPool", y, kernel_shape=[8, 8], strides=[8, 8]))
    g.add("features", "Concat", *ends, axis=1)
    return g.finish({"image": [1, 3, 64, 64]}, {"features": [1, 96, 8, 8]})


def wrong_rewrite() -> onnx.GraphProto:
    """Gains after Relus. One is negative in a channel, which the rule in wrong_rules.py overlooks."""
    g = Graph("wrong_rewrite")
    x, channels = "image", 3
    for stage in range(1, 5):
        x = g.add(f"stage{stage}/relu", "Relu", conv_bn(g, f"stage{stage}", x, (channels, 4)))
        gain = np.array([1.5, 0.75, -1.25 if stage == 3 else 1.25, 0.5]).reshape(4, 1, 1)
        x, channels = g.add(f"stage{stage}/gain", "Mul", x, gain), 4
    g.add("features", "GlobalAveragePool", x)
    return g.finish({"image": [1, 3, 16, 16]}, {"features": [1, 4, 1, 1]})


SAMPLES: list[Callable[[], onnx.GraphProto]] = [convnet, transformer, control_flow, memory_peak, wrong_rewrite]


def save(graph: onnx.GraphProto, path: Path) -> None:
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)


def make(folder: Path) -> None:
    for sample in SAMPLES:
        save(sample(), folder / f"{sample.__name__}.onnx")


if __name__ == "__main__":
    make(Path(__file__).parent)
