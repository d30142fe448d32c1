"""Plants a bug in one pass of another compiler, and measures whether passlens names it and how small it makes it.

    python benchmarks/other_compilers.py MODEL.onnx...

The bug scales the weight of the middle MatMul or Conv, or of the Transpose that feeds it, by 1.5.
A feed is taken from MODEL.0.npz, if there is one.
"""

from __future__ import annotations

import sys
import tempfile
import time
from pathlib import Path

import onnx
import onnxoptimizer

from passlens import engine

PIPELINE = """
import onnx_ir as ir
from onnx_ir.passes import common


class Planted(ir.passes.InPlacePass):
    def call(self, model):
        found = [node for node in model.graph if node.name == {name!r}]
        for node in found:
            weight = node.inputs[{position}]
            weight.const_value = ir.tensor(weight.const_value.numpy() * 1.5, name=weight.name)
        return ir.passes.PassResult(model, bool(found))


pipeline = ir.passes.Sequential(
    common.LiftConstantsToInitializersPass(size_limit=0),
    common.IdentityEliminationPass(),
    Planted(),
    common.CommonSubexpressionEliminationPass(),
    common.RemoveUnusedNodesPass(),
)
"""
PASSES = (
    "extract_constant_to_initializer",
    "eliminate_identity",
    "eliminate_common_subexpression",
    "eliminate_deadend",
)
GUILTY_PASS = 3
#: The position of the weight.
WEIGHT = {"MatMul": 1, "Conv": 1, "Transpose": 0}


def victim(model: onnx.ModelProto) -> onnx.NodeProto:
    weights = {tensor.name for tensor in model.graph.initializer}
    products = [
        node for node in model.graph.node if node.op_type in WEIGHT and node.input[WEIGHT[node.op_type]] in weights
    ]
    return products[len(products) // 2]


def write_dumps(model: onnx.ModelProto, name: str, position: int, folder: Path) -> None:
    folder.mkdir()
    onnx.save(model, folder / "0_input.onnx")
    for number, pass_ in enumerate(PASSES, 1):
        model = onnxoptimizer.optimize(model, [pass_])
        if number == GUILTY_PASS:
            weight = next(node for node in model.graph.node if node.name == name).input[position]
            tensor = next(each for each in model.graph.initializer if each.name == weight)
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * 1.5, weight))
        onnx.save(model, folder / f"{number}_{pass_}.onnx")


def measure(path: Path, folder: Path) -> None:
    node, feed = victim(model := onnx.load(path)), path.with_suffix(".0.npz")
    name, position = node.name, WEIGHT[node.op_type]
    (folder / "passes.py").write_text(PIPELINE.format(name=name, position=position))
    write_dumps(model, name, position, folder / "dumps")
    del model, node
    for kind, source, rules in ("onnx-ir", path, folder / "passes.py"), ("dumps", folder / "dumps", None):
        began = time.perf_counter()
        run = engine.run(source, "none" if rules else None, rules=rules)
        finding = run.culprit(feed if feed.exists() else None)
        named = time.perf_counter()
        print(f"{path.stem}, {kind}: {run.effect}; {finding.step}; {named - began:.0f} s", flush=True)
        is_right = finding.node is not None and finding.node.node.name == name
        count = finding.reproducer(folder / f"{kind}-repro").before.call_count
        print(f"  right node: {is_right}; reduced to {count} in {time.perf_counter() - named:.0f} s", flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(argument), Path(scratch))
