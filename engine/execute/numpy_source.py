"""A function as straight-line numpy source, and the built-in target `accel`, which runs such source."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.execute.kernel_cache import STRUCTURE_KERNELS
from passlens.engine.execute.values import read_only
from passlens.engine.hooks import COMPUTE, TIR_TO_RUNTIME
from passlens.engine.ir import Fn, Item, Kernel, Operand, Ref, TensorType, Tuple, Var, dtypes
from passlens.engine.ir.kernels import bind_kernel
from passlens.engine.ir.regions import region
from passlens.engine.ops import Binary, Elementwise, Unary


class Lowered(str):
    """What a target's hook made of a function in this process. Text from a file is a plain `str`, and is never run."""


class NumpySource(NamedTuple):
    """Generated Python source. It holds only made-up names and our own class names, so a model cannot inject code."""

    text: str
    #: The node behind each constant `cN` and each kernel `kN`.
    names: dict[str, Ref]


def straight_line(function: Ref) -> list[Ref] | None:
    """The nodes of a function in order, unless it has control flow or captures a value."""
    *params, body = function.operands
    steps = [ref for ref in region(body, function.as_a(Fn).scope) if not isinstance(ref.op, Var)]
    known = {*params, *steps}
    reads = [body, *(source for ref in steps for source in ref.operands)]
    plain = all(ref.op.computes or isinstance(ref.op, (Tuple, Item)) for ref in steps)
    return steps if plain and all(source in known or source.is_const for source in reads) else None


def numpy_source(function: Ref) -> NumpySource | None:
    """Generate a statement for each node. A variable is reused once its value is dead, which frees that value."""
    if (steps := straight_line(function)) is None:
        return None
    *params, body = function.operands
    variables = {param: f"p{index}" for index, param in enumerate(params)}
    lines, names, spare = [f"def run({', '.join(variables.values())}):"], dict[str, Ref](), list[str]()
    last_reader = {source: ref for ref in steps for source in ref.operands}

    def named(prefix: str, ref: Ref) -> str:
        names[name := f"{prefix}{len(names)}"] = ref
        return name

    def spelled(ref: Ref | None) -> str:
        if ref and ref not in variables:
            variables[ref] = named("c", ref)
        return variables[ref] if ref else "None"

    for index, ref in enumerate(steps):
        operands = ", ".join(map(spelled, ref.inputs))
        call = f"np.{ref.as_a(Elementwise).ufunc.__name__}" if _is_ufunc(ref) else named("k", ref)
        dead = (variables[source] for source in dict.fromkeys(ref.operands) if last_reader[source] == ref)
        spare += [name for name in dead if name[0] == "v"]
        variables[ref] = spare.pop() if spare else f"v{index}"
        lines.append(f"    {variables[ref]} = {call}({operands})  # {ref.op.name}")
    return NumpySource("\n".join([*lines, f"    return {spelled(body)}"]), names)


def operand_of(ref: Ref) -> Operand:
    return Operand(ref.type, ref.tensor if ref.is_const else None)


def compiled(source: NumpySource, operand: Callable[[Ref], Operand]) -> Kernel:
    """Compile generated source into a kernel. `operand` says what each kernel may assume of an operand."""
    namespace: dict[str, Any] = {"np": np}
    for name, ref in source.names.items():
        namespace[name] = read_only(ref.array) if ref.is_const else _kernel(ref, operand)
    exec(source.text, namespace)
    return namespace["run"]


@TIR_TO_RUNTIME.register("accel")
def compile_numpy_source(function: Ref, lowered: str) -> Kernel | None:
    """The kernel of a function that was lowered for `accel`.

    None if the function has changed since it was lowered, so that the executor interprets it.
    """
    source = numpy_source(function)
    if source is None or source.text != lowered:
        return None
    return compiled(source, operand_of)


def _is_ufunc(ref: Ref) -> bool:
    kind, type_ = type(ref.op), ref.type
    plain = getattr(kind, "run", None) in (Unary.run, Binary.run) and not ref.op.attrs and not COMPUTE.get(ref.op)
    floats = isinstance(type_, TensorType) and type_.dtype == dtypes.FLOAT32 and bool(type_.rank)
    return plain and floats and getattr(np, ref.as_a(Elementwise).ufunc.__name__, None) is ref.as_a(Elementwise).ufunc


def _kernel(ref: Ref, operand: Callable[[Ref], Operand]) -> Kernel | None:
    if not ref.op.computes:
        return STRUCTURE_KERNELS[type(ref.op)](ref.op)
    kernel = bind_kernel(ref.op, [operand(source) if source else None for source in ref.inputs])
    return (lambda *arrays: np.asarray(kernel(*arrays))) if isinstance(ref.type, TensorType) else kernel
