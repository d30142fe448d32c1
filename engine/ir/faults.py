"""The faults of a broken model. Such a model can be shown, but not optimised, executed or written."""

from __future__ import annotations

from typing import NamedTuple

from passlens.engine.errors import ModelError
from passlens.engine.ir.annotations import BROKEN, FAULT
from passlens.engine.ir.module import MAIN, Module
from passlens.engine.ir.structure import Const, Var


class Fault(NamedTuple):
    """One reason why a model is broken: an invalid node, or a missing weight."""

    id: int
    reason: str
    #: Whether it is a weight without data, and not a node that is invalid.
    is_missing_weight: bool


def first_fault(module: Module) -> str:
    """The first reason why the model is broken. It is empty if the model is sound."""
    main = module.functions.get(MAIN)
    return (BROKEN.of(module.nodes[main]) or "") if main else ""


def faults(module: Module) -> list[Fault]:
    """The invalid nodes in the order of the file, and then the missing weights."""
    nodes = module.nodes.items() if first_fault(module) else ()
    found = (Fault(id, why, isinstance(node.op, (Const, Var))) for id, node in nodes if (why := FAULT.of(node)))
    return sorted(found, key=lambda fault: (fault.is_missing_weight, fault.id))


def refuse_broken(*modules: Module) -> None:
    for module in modules:
        if reason := first_fault(module):
            raise ModelError(f"the model is broken, so it can only be shown: {reason}")
