"""Running a primitive function as one kernel: through its target's runtime, or slice by slice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.analysis.fusion_kinds import op_pattern
from passlens.engine.errors import ExecutionError
from passlens.engine.execute.numpy_source import Lowered, compiled, numpy_source, operand_of, straight_line
from passlens.engine.hooks import SCHEDULE, TIR_TO_RUNTIME
from passlens.engine.ir import UNSIZED, Array, Fusion, Kernel, Operand, Ref, TensorType
from passlens.engine.ir.annotations import COMPILER, LOWERED

#: The axis and the tile of a group of elementwise operators.
_BUILT_IN_SCHEDULE = 0, 64


def primitive_kernel(function: Ref) -> Kernel | None:
    """One kernel for a whole primitive function. None if the function is to be interpreted like any other."""
    target, lowered = COMPILER.of(function.node), LOWERED.of(function.node)
    runtime = TIR_TO_RUNTIME.get(str(target)) if isinstance(lowered, Lowered) else None
    return (runtime and runtime(function, lowered)) or _tiled(function, str(target or "cpu"))


def _tiled(function: Ref, target: str) -> Kernel | None:
    *params, body = function.operands
    steps = straight_line(function) if isinstance(body.type, TensorType) and body.type.shape else None
    if not steps or (schedule := _schedule(steps, body, target)) is None:
        return None
    axis, tile = schedule
    if not 0 <= axis < body.rank or tile < 1:
        raise ExecutionError(f"{SCHEDULE.name} gave axis {axis} and tile {tile} for a result of {body.type}")
    axes, source = _sliced_axes(steps, body, axis), numpy_source(function)
    if axes is None or source is None or (isinstance(length := body.shape[axis], int) and length <= tile):
        return None
    cuts = [axes.get(param) for param in params]

    def operand(ref: Ref) -> Operand:
        if (cut := axes.get(ref)) is None:
            return operand_of(ref)
        return Operand(ref.tensor_type.with_shape((*ref.shape[:cut], UNSIZED, *ref.shape[cut + 1 :])))

    whole = compiled(source, operand)
    return lambda *arguments: _by_slices(whole, arguments, cuts, axis, tile)


def _schedule(steps: list[Ref], body: Ref, target: str) -> tuple[int, int] | None:
    """The schedule of the group's operator that has the highest fusion kind."""
    leading = max((ref.op for ref in steps), key=op_pattern)
    if hook := SCHEDULE.get(leading):
        return hook(leading, [body.type], target)
    return (
        _BUILT_IN_SCHEDULE
        if all(ref.op.pointwise and op_pattern(ref.op) <= Fusion.BROADCAST for ref in steps)
        else None
    )


def _sliced_axes(steps: list[Ref], body: Ref, axis: int) -> dict[Ref, int | None] | None:
    """The axis along which each value is cut for one slice of the result, or None if the group cannot be cut.

    An operator that is not pointwise has its first operand cut, and its schedule vouches that this is right.
    """
    axes: dict[Ref, int | None] = {body: axis}
    for ref in reversed(steps):
        cut, op = axes[ref], ref.op
        if cut is not None and (op.quant or not (op.pointwise or SCHEDULE.get(op))):
            return None
        for position, source in enumerate(ref.operands):
            own = None
            if cut is not None and (op.pointwise or position == 0):
                if not isinstance(source.type, TensorType) or source.type.shape is None:
                    return None
                own = cut + (source.rank - ref.rank if op.pointwise else 0)
                if own < 0 or (op.pointwise and source.shape[own] == 1):
                    own = None
                elif source.is_const or own >= source.rank or source.shape[own] != ref.shape[cut]:
                    return None
            if axes.setdefault(source, own) != own:
                return None
    return axes


def _by_slices(whole: Kernel, arguments: Sequence[Any], cuts: list[int | None], axis: int, tile: int) -> Array:
    lengths = {argument.shape[cut] for argument, cut in zip(arguments, cuts, strict=True) if cut is not None}
    if len(lengths) != 1 or (length := lengths.pop()) <= tile:
        return whole(*arguments)
    result = None
    for start in range(0, length, tile):
        rows = slice(start, start + tile)
        parts = (
            each if cut is None else each[(slice(None),) * cut + (rows,)]
            for each, cut in zip(arguments, cuts, strict=True)
        )
        part = whole(*parts)
        if result is None:
            result = np.empty((*part.shape[:axis], length, *part.shape[axis + 1 :]), part.dtype)
        result[(slice(None),) * axis + (rows,)] = part
    return np.asarray(result)
