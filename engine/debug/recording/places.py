"""Stable names for nodes and rewrites. Unlike ids and step numbers, they hold from one run of a model to the next."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from passlens.engine.errors import PassError
from passlens.engine.ir import Module, Rewrite

_SPELLING = re.compile(r"([^@#]+)(?:#([1-9]\d{0,8}))?(?:@(.*))?", re.DOTALL)


class Place(NamedTuple):
    """The stable name of a rewrite: its rule and the key of its root. It is spelled `rule@node`, or `rule#2@node`."""

    rule: str
    #: None stands for any node. A rewrite of the whole module has no root, and so the empty key.
    node: str | None = None
    occurrence: int = 1

    @classmethod
    def parse(cls, text: str) -> Place:
        if not (spelled := _SPELLING.fullmatch(re.sub(r"\s*@\s*", "@", text.lstrip().rstrip("\r\n"), count=1))):
            raise PassError(f"cannot read {text[:80]!r} as a rewrite; write RULE or RULE@NODE")
        return cls(spelled[1].rstrip(), spelled[3], int(spelled[2] or 1))

    def __str__(self) -> str:
        repeat = f"#{self.occurrence}" if self.occurrence > 1 else ""
        return self.rule + repeat + ("" if self.node is None else f"@{self.node}")


class Places:
    """The key of each node and the place of each rewrite, kept up along a trace.

    A node's key is its name in the file, and follows its lineage. A node that a rewrite adds is named after the root
    of that rewrite, as in `norm~Mul`, so that its key does not depend on what happened elsewhere.
    """

    def __init__(self, start: Module, trace: Iterable[Rewrite] = ()) -> None:
        #: The key of each node of the last step followed, by id.
        self.keys: dict[int, str] = {}
        #: The step and the id at which each key first stood for a node.
        self.origins: dict[str, tuple[int, int]] = {}
        #: The place of each rewrite followed, in order.
        self.rewrites: list[Place] = []
        self._repeats: Counter[str] = Counter()
        self._fired: Counter[tuple[str, str | None]] = Counter()
        for id, node in sorted(start.nodes.items()):
            self._name(id, node.name or node.value_name or node.op.label)
        for rewrite in trace:
            self.follow(rewrite)

    def upcoming(self, rule: str, root: int) -> tuple[Place, Place]:
        """The two ways to name a rewrite that is about to be made: at its node, and among all those of its rule."""
        node = self.keys.get(root, "")
        return Place(rule, node, self._fired[rule, node] + 1), Place(rule, None, self._fired[rule, None] + 1)

    def has(self, place: Place) -> bool:
        """Whether that rewrite is among those followed."""
        return self._fired[place.rule, place.node] >= place.occurrence

    def follow(self, rewrite: Rewrite) -> None:
        from passlens.engine.debug.comparing.diff import successors

        place, _ = self.upcoming(rewrite.rule, rewrite.root)
        self.rewrites.append(place)
        self._fired.update([(place.rule, place.node), (place.rule, None)])
        earlier = {id: self.keys.pop(id) for id in rewrite.before if id in self.keys}
        for old, new in successors(rewrite).items():
            self.keys[new] = earlier.pop(old)
        stem = (place.node or place.rule).partition("~")[0]
        for id in sorted(rewrite.after):
            if (node := rewrite.after[id]) and id not in self.keys:
                if id in earlier:
                    self.keys[id] = earlier[id]
                else:
                    self._name(id, f"{stem}~{node.op.label}")

    def _name(self, id: int, name: str) -> None:
        key = name
        while key in self.origins:
            self._repeats[name] += 1
            key = f"{name}#{self._repeats[name] + 1}"
        self.keys[id], self.origins[key] = key, (len(self.rewrites), id)
