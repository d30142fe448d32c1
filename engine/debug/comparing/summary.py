"""Summaries of a whole run."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from passlens.engine.formats.onnx_target import ONNX
from passlens.engine.formats.tflite_target import TFLiteTarget
from passlens.engine.ir import OPERATORS, Module
from passlens.engine.ir.module import is_counted
from passlens.engine.ops import Attention, Softmax
from passlens.engine.passes.fusion.default_passes import fuse_at_opset
from passlens.engine.targets import TARGETS, runtime_kernels


class OpsetGain(NamedTuple):
    """What raising the opset would bring: the node count after it, and the operators that it would make."""

    opset: int
    nodes: int
    operators: list[str]


def operator_changes(before: Module, after: Module) -> list[tuple[str, int, int]]:
    """Each operator whose count changed, with both counts, the greatest saving first."""
    old, new = (Counter(node.op.label for node in m.nodes.values() if is_counted(node)) for m in (before, after))
    rows = [(name, old[name], new[name]) for name in old | new if old[name] != new[name]]
    return sorted(rows, key=lambda row: (row[2] - row[1], row[0]))


def gain_from_opset(module: Module, target: str | None = None) -> OpsetGain | None:
    """The lowest opset that allows the most fusion and still loads, found by trying the fusions on a copy."""
    if isinstance(TARGETS.get(target or ""), TFLiteTarget):  # such a file has no opset
        return None
    opset = runtime_kernels.newest_opset()
    while opset > module.info.opset:
        trial = fuse_at_opset(module, opset)
        if not trial.commits:
            return None
        grown = (name for name, before, after in operator_changes(module, trial) if after > before)
        made = {name: since for name in grown if (since := OPERATORS[name].since or 0) > module.info.opset}
        if not made:
            return None
        opset = max(made.values())
        if not ONNX.at(opset).obstacles(trial):
            return OpsetGain(opset, trial.call_count, sorted(made))
        opset -= 1
    return None


def attentions_left(module: Module, target: str | None) -> int:
    """How many attentions stay spelled out because the model is plain ONNX of an opset that lacks the operator."""
    if target not in (None, ONNX.name) or ONNX.at(module.info.opset).has(Attention):
        return 0
    if not any(isinstance(node.op, Softmax) for node in module.nodes.values()):
        return 0
    from passlens.engine.passes.attention.spelled import count_attentions

    return count_attentions(module)
