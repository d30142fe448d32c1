"""Which way the branches and comparisons of a model go on a feed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from passlens.engine.execute import Program
from passlens.engine.ir import If, Module
from passlens.engine.ops import Comparison

#: The id of a condition or a comparison, and an answer that it gave for some element.
Outcome: TypeAlias = tuple[int, bool]


class Decisions:
    """The branches and comparisons of one model, and the outcomes that no feed has had yet.

    `names` maps input names.
    """

    def __init__(self, module: Module, names: Mapping[str, str]) -> None:
        self._program, self._names = Program(module), names
        nodes = module.nodes
        self._conditions = {node.inputs[0] for node in nodes.values() if isinstance(node.op, If)}
        watched = self._conditions | {id for id, node in nodes.items() if isinstance(node.op, Comparison)}
        self._watched = {id for id in watched if not getattr(nodes[id].type, "ints", None)}
        self.missing: set[Outcome] = {(id, answer) for id in self._watched for answer in (False, True)}

    def new_outcomes(self, feed: Mapping[str, Any]) -> set[Outcome]:
        """The missing outcomes that a feed has. Raises an ExecutionError if the model does not run on it."""
        found = set[Outcome]()

        def note(id: int, value: Any) -> None:
            if id in self._watched and np.size(value):
                found.update([(id, bool(np.any(value))), (id, bool(np.all(value)))])

        self._program.run({self._names[name]: value for name, value in feed.items() if name in self._names}, note, 0)
        return found & self.missing

    def weight(self, outcomes: set[Outcome]) -> int:
        """A branch hides whole nodes, so it counts for more than a comparison."""
        return sum(10 if id in self._conditions else 1 for id, _ in outcomes)
