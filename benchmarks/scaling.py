"""How the CPU time of every pass and every feature grows from n nodes to ten times as many.

    python benchmarks/scaling.py [--nodes N] [--block BLOCK] [NAME...]

A pass runs on copies of its own example, so it has work in each: one after another (deep), and side by side (wide).
Presets and features run on copies of a mixed block. With --block, everything runs on copies of that one. A NAME is a
pass, a preset or a feature. The exit status is 1 if one fails, or grows more than twentyfold.
"""

from __future__ import annotations

import argparse
import gc
import sys
import tempfile
import time
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from passlens import engine
from passlens.engine.analysis.memory import Memory
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.formats.text import parse
from passlens.engine.ir import MAIN, Module, Output, Ref, TensorType, Transaction, TupleType, dtypes, regions
from passlens.engine.ir.attributes import REQUIRED
from passlens.engine.passes import all_passes, all_presets

#: Each gives a value like its input, so that copies can follow one another.
BLOCKS = {
    "mixed": """
      %scaled = Relu(Mul(Conv(%x, random f32[8, 8, 1, 1]), random f32[8, 1, 1]))
      %turned = Transpose(Identity(Transpose(%scaled, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2])
      %flat = MatMul(Reshape(Tanh(%turned), [8, 4]), random f32[4, 4])
      Sin(Add(Reshape(%flat, Shape(%x)), %x))""",
    "relu": "Relu(%x)",
    "scale": "Mul(%x, f32[[[1, -1]]])",
    "affine": "Add(Mul(%x, -1.0), 0.5)",
    "residual": "Add(Sin(%x), %x)",
    "transpose": "Transpose(%x, perm=[0, 1, 3, 2])",
    "turned": "Tanh(Transpose(%x, perm=[0, 1, 3, 2]))",
    "reshape": "Reshape(Reshape(%x, [32]), [1, 8, 2, 2])",
    "cast": "Cast(Cast(%x, to=f64), to=f32)",
    "concat": "Concat(Slice(%x, [1], [8], [1]), Slice(%x, [0], [1], [1]), axis=1)",
    "conv": "%c = ones f32[8]  Relu(BatchNormalization(Conv(%x, random f32[8, 8, 1, 1]), %c, %c, %c, %c))",
    "branch": "if (Less(ReduceSum(%x, keepdims=0), 0.0)) { Sin(%x) } else { Cos(%x) }",
}
ALLOWED_GROWTH = 20
#: Shorter times say too little about growth.
NOTICEABLE = 0.2  # seconds

#: Each is given a run of `default`, and a folder that holds its model as .onnx and .ir, and itself as .plrun.
FEATURES: dict[str, Callable[[Run, Path], object]] = {
    "save": lambda run, folder: engine.save(run.start, folder / "model.onnx"),
    "load": lambda run, folder: engine.load(folder / "model.onnx"),
    "show": lambda run, folder: engine.to_text(run.start),
    "parse": lambda run, folder: engine.load(folder / "model.ir"),
    "memory": lambda run, folder: Memory(run.start),
    "exec": lambda run, folder: engine.compute(run.start),
    "verify": lambda run, folder: run.verify(),
    "verdicts": lambda run, folder: run.verdicts(),
    "diff": lambda run, folder: engine.compare(run.start, run.result).diff().entries(),
    "save-run": lambda run, folder: run.save(folder / "run.plrun"),
    "load-run": lambda run, folder: engine.run(folder / "run.plrun"),
}


@lru_cache(4)
def repeated(text: str, shape: str, nodes: int) -> Module:
    """A module that does what the `main` of `text` does, often enough to have about so many nodes."""
    module = parse(text)
    b, results = Transaction(module, "repeat"), list[Ref]()
    with b.nested() as scope:
        params = [b.var(old.type, old.node.value_name) for old in module.inputs]
        while len(b.staged) + len(results) * (shape == "wide") < nodes:
            arguments = [_after(b, results[-1], param) for param in params] if results and shape == "deep" else params
            results.append(regions.inline(b, module.main, arguments)[module.result.id])
        ends = [field for result in results for field in _fields(b, result)]
        if shape == "deep" and any(new != old for new, old in zip(arguments, params, strict=True)):
            ends = _fields(b, results[-1])
        body = ends[0] if len(ends) == 1 else b.tuple_(ends)
    b.define(MAIN, b.fn(scope, params, body))
    b.info = b.info._replace(outputs=tuple(Output(f"y{index}") for index in range(len(ends))))
    b.commit()
    return module


def _fields(b: Transaction, value: Ref) -> list[Ref]:
    return [b.item(value, i) for i in range(len(value.type.fields))] if isinstance(value.type, TupleType) else [value]


def _after(b: Transaction, earlier: Ref, param: Ref) -> Ref:
    """A value like `param` that depends on all of `earlier`."""
    if earlier.type == param.type:
        return earlier
    tensors = [field for field in _fields(b, earlier) if isinstance(field.type, TensorType)]
    for field in tensors if isinstance(param.type, TensorType) and dtypes.is_float(param.dtype) else ():
        same = field if field.dtype == param.dtype else b.Cast(field, to=param.dtype)
        param = b.Sub(param, b.ReduceMax(same, keepdims=0))
    return param


@lru_cache(4)
def optimised(text: str, shape: str, nodes: int) -> tuple[Run, tempfile.TemporaryDirectory[str]]:
    run, folder = engine.run(repeated(text, shape, nodes)), tempfile.TemporaryDirectory()
    for name in ("model.onnx", "model.ir"):
        engine.save(run.start, Path(folder.name, name))
    run.save(Path(folder.name, "run.plrun"))
    return run, folder


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def time_pipeline(text: str, pipeline: str, shape: str, nodes: int) -> float:
    return seconds(partial(engine.run, repeated(text, shape, nodes), pipeline))


def time_feature(text: str, name: str, shape: str, nodes: int) -> float:
    run, folder = optimised(text, shape, nodes)
    return seconds(partial(FEATURES[name], run, Path(folder.name)))


def holds(name: str, timer: Callable[[str, int], float], shape: str, nodes: int) -> bool:
    """Prints a row of the table."""
    try:
        small, large = timer(shape, nodes), timer(shape, 10 * nodes)
    except PasslensError as error:
        print(f"| {name} | {shape} | failed: {error} |", flush=True)
        return False
    linear = large < max(NOTICEABLE, ALLOWED_GROWTH * small)
    growth = f"{large / max(small, 1e-6):.0f}{'' if linear else ' (too steep)'}"
    print(f"| {name} | {shape} | {small:.2f} s | {large:.2f} s | {growth} |", flush=True)
    return linear


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--block", choices=BLOCKS)
    arguments = parser.parse_args()
    gc.set_threshold(200_000, 20, 50)  # as the command line does
    block = f"fn main(%x: f32[1, 8, 2, 2]) {{ {BLOCKS[arguments.block or 'mixed']} }}"
    timers: dict[str, Callable[[str, int], float]] = {name: partial(time_feature, block, name) for name in FEATURES}
    for kind in (*all_presets(), *all_passes()):
        text = kind.example if kind.example and (not arguments.block or REQUIRED in kind.defaults.values()) else block
        timers[kind.name] = partial(time_pipeline, text, kind.example_pipeline or kind.name)
    print(f"| What | Graph | {arguments.nodes:,} nodes | {10 * arguments.nodes:,} nodes | Growth |\n{'|---' * 5}|")
    names = arguments.names or list(timers)
    held = [holds(name, timers[name], shape, arguments.nodes) for shape in ("deep", "wide") for name in names]
    return not all(held)


if __name__ == "__main__":
    sys.exit(main())
