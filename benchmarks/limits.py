"""Tries the three largest limits of docs/formats.md at a tenth, from just below and from just above.

    python benchmarks/limits.py [nodes] [seeded] [sparse]

Each job is one command. Its time and memory should grow about tenfold, and the last should be refused at once.
It needs some 10 GB of memory.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from passlens.engine.debug.verifying.feeds.generation import MAX_ELEMENTS
from passlens.engine.formats.limits import MAX_DENSE, MAX_NODES


def model_of(nodes: list[onnx.NodeProto], size: int, result: list[int], **more: object) -> onnx.ModelProto:
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in [("x", [size]), ("y", result)]
    )
    graph = helper.make_graph(nodes, "limit", [x], [y], **more)  # type: ignore[arg-type]
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def chain(count: int) -> onnx.ModelProto:
    model = model_of([], 2, [2])
    for at in range(count):
        source, result = f"v{at}" if at else "x", f"v{at + 1}" if at + 1 < count else "y"
        model.graph.node.add(op_type=("Sin", "Cos")[at % 2], input=[source], output=[result])
    return model


def large_input(count: int) -> onnx.ModelProto:
    return model_of([helper.make_node("ReduceMax", ["x"], ["y"])], count, [1])


def sparse_constant(nbytes: int) -> onnx.ModelProto:
    values, places = numpy_helper.from_array(np.float32([1, 2]), "w"), numpy_helper.from_array(np.int64([0, 5]))
    nodes = [helper.make_node("ReduceMax", ["w"], ["most"]), helper.make_node("Add", ["x", "most"], ["y"])]
    return model_of(nodes, 1, [1], sparse_initializer=[helper.make_sparse_tensor(values, places, [nbytes // 4])])


JOBS = {
    "nodes": (chain, MAX_NODES, ["run", "m.onnx", "-o", "out.onnx"]),
    "seeded": (large_input, MAX_ELEMENTS, ["exec", "m.onnx"]),
    "sparse": (sparse_constant, MAX_DENSE, ["exec", "m.onnx"]),
}


def main() -> None:
    for name in sys.argv[1:] or JOBS:
        build, limit, command = JOBS[name]
        for size in limit // 10, limit - 4, limit + 4:
            with tempfile.TemporaryDirectory() as folder:
                onnx.save(build(size), Path(folder, "m.onnx"))
                process = subprocess.Popen(["passlens", *command], cwd=folder, stdout=subprocess.DEVNULL)
                _, status, used = os.wait4(process.pid, 0)
            seconds, megabytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
            status = os.waitstatus_to_exitcode(status)
            print(f"{name} {size:,}: status {status}, {seconds:.1f} s of CPU, {megabytes:,.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
