"""Guessing which value of one module another module still computes, and where, from a matching of their nodes.

A node that does the same to the same values gives the same value. Where nodes differ, the evidence is a reader that
both modules have, or else a value's name. Only a verification can tell whether such a guess is right.
"""

from __future__ import annotations

from collections.abc import Iterator

from passlens.engine.debug.comparing.matching import Matching
from passlens.engine.execute.feeds import output_nodes
from passlens.engine.ir import Const, Fn, If, Item, Let, Node, Tuple, Type, Var, sizes, types


class ValueMatching:
    """For the values of `before`, the nodes of `after` that seem to hold them."""

    def __init__(self, matching: Matching) -> None:
        self._matching, self._old, self._new = matching, matching.before.nodes, matching.after.nodes
        #: The id in `after` of each value of `before` that is thought to live on.
        self.heirs: dict[int, int] = {}
        #: The ids in `before` of the nodes that do in `after` just what they did.
        self.unchanged: set[int] = set()
        for old, new in self._read_alike():
            self._guess(old, new)
        for old, new in list(self._named_alike()):
            self._guess(old, new)
        twins = {old: new for new, old in matching.pairs.items()}
        for old in matching.before.post_order():
            if old in twins and self._does_the_same(old, twins[old]):
                self.heirs[old] = twins[old]
                self.unchanged.add(old)

    def _guess(self, old: int, new: int) -> None:
        was, now = self._old[old], self._new[new]
        if not isinstance(was.op, (Const, Var, Fn, Let, Tuple)) and could_be_one(was.type, now.type):
            self.heirs.setdefault(old, new)

    def _read_alike(self) -> Iterator[tuple[int, int]]:
        """The outputs, and the operands of the nodes that both modules have."""
        matching, pairs = self._matching, self._matching.pairs
        ends = output_nodes(matching.after)
        yield from ((old.id, ends[name].id) for name, old in output_nodes(matching.before).items() if name in ends)
        for new, old in pairs.items():
            was, now = self._old[old], self._new[new]
            if not (was.op == now.op or (isinstance(was.op, If) and isinstance(now.op, If))):
                continue
            operands = [(a, b) for a, b in zip(was.inputs, now.inputs, strict=False) if a and b]
            # A shape or a bound has many spellings, such as 0 or -1 for a size.
            spelled = {a for position, a in enumerate(was.inputs) if position in was.op.static_operands}
            # Two Muls that became one read other values. A product with new weights usually has the operand it had.
            if was.op.sums_products or not any(self._are_other_constants(*each) for each in operands):
                own = set(was.inputs)
                unswapped = ((a, b) for a, b in operands if pairs.get(b, a) == a or pairs[b] not in own)
                yield from ((a, b) for a, b in unswapped if a not in spelled or self._hold_the_same(a, b))

    def _hold_the_same(self, old: int, new: int) -> bool:
        was, now = (getattr(node.type, "values", None) for node in (self._old[old], self._new[new]))
        return was is not None and was == now

    def _named_alike(self) -> Iterator[tuple[int, int]]:
        """A node that takes in its reader may keep its own name, so the name of an edited node says nothing."""
        taken = set(self.heirs.values())
        named = {node.value_name: id for id, node in self._old.items() if node.value_name}
        for new, node in self._new.items():
            old = named.get(node.value_name)
            if old and new not in taken and self._matching.pairs.get(new) != old and _is_data(node):
                yield old, new

    def _are_other_constants(self, old: int, new: int) -> bool:
        was = self._matching.old_constants.get(old)
        return was is not None and was is not self._matching.constants.get(new)

    def _does_the_same(self, old: int, new: int) -> bool:
        was, now = self._old[old], self._new[new]
        if isinstance(was.op, Const):
            return False
        if not is_computation(was):
            return type(was.op) is type(now.op) and (isinstance(was.op, Fn) or could_be_one(was.type, now.type))
        if was.op != now.op or len(was.inputs) != len(now.inputs):
            return False
        constants = self._matching.old_constants
        return all(
            not self._are_other_constants(a, b) if a in constants else self.heirs.get(a) == b if a else not b
            for a, b in zip(was.inputs, now.inputs, strict=True)
        )


def _is_data(node: Node) -> bool:
    return node.op.computes and getattr(node.type, "values", None) is None


def is_computation(node: Node) -> bool:
    """Whether a node is an operator call or one of its results, and no part of the program's structure."""
    return node.op.computes or isinstance(node.op, Item)


def could_be_one(old: Type, new: Type) -> bool:
    """Whether one value could have both types. A tool may know more of a size than passlens does, but not less."""
    if types.conflict(old, new):
        return False
    elements = zip(getattr(old, "values", None) or (), getattr(new, "values", None) or (), strict=False)
    differing = ((a, b) for a, b in elements if a != b and a is not None and b is not None)
    return all(isinstance(a, sizes.Expr) and (isinstance(b, int) or sizes.unknowns(a)) for a, b in differing)
