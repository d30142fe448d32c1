"""The builder that a rule is given. It enforces the guards that hold for every rule."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import Enum
from typing import Any

import passlens.engine.formats.onnx_target  # noqa: F401 (registers the default target)
from passlens.engine.analysis.sensitivity import Sensitivity, holds_integers
from passlens.engine.ir import (
    ABSENT,
    OPERATORS,
    Const,
    DType,
    Fn,
    Item,
    Module,
    Ref,
    Refusal,
    TensorType,
    Transaction,
    Tuple,
    dtypes,
    require,
    sizes,
    types,
)
from passlens.engine.rewrite.patterns import Match, MatchState, Pattern
from passlens.engine.targets import Target, target_of

#: The key, in the memo of a pass, of the part that is emptied before each sweep.
THIS_SWEEP = "this sweep"
_FEW_NUMBERS = 4


class Fidelity(Enum):
    """What a rewrite promises about the results."""

    #: Bit for bit, but for the sign of a zero and the payload of a NaN.
    EXACT = "exact"
    #: The same function of real numbers.
    ROUNDING = "rounding"
    #: Changes values or the signature on purpose.
    LOSSY = "lossy"
    #: Changes the signature or the meaning as the user spelled out. Later rewrites are judged against its result.
    EDIT = "edit"

    @classmethod
    def worst(cls, fidelities: list[Fidelity]) -> Fidelity:
        return max(fidelities, key=list(cls).index, default=cls.EXACT)


class Rewriter(Transaction):
    """The builder that a rule is given: a transaction at one match."""

    def __init__(self, module: Module, rule: str, root: Ref, memo: dict[Hashable, Any]) -> None:
        super().__init__(module, rule, root)
        #: Lasts for the whole pass, for a rule that keeps a table. What it holds may be out of date.
        self.memo = memo
        self._absorbed: list[int] = []

    @property
    def sweep_memo(self) -> dict[Hashable, Any]:
        """Like `memo`, for a table that depends on the order of the nodes: it lasts for one sweep."""
        return self.memo.setdefault(THIS_SWEEP, {})

    @property
    def sensitivity(self) -> Sensitivity:
        """What magnifies rounding in the module. It lasts for one sweep."""
        memo = self.sweep_memo
        return memo.get(Sensitivity) or memo.setdefault(Sensitivity, Sensitivity(self.module))

    @property
    def target(self) -> Target:
        """Whose operators the result may use."""
        return target_of(self.module)

    def supports(self, operator: str, dtype: DType | None = None) -> bool:
        """Whether the target has this operator: at all, or for data of this element type."""
        return self.target.has(OPERATORS[operator], dtype)

    def require_operator(self, operator: str) -> None:
        """Refuse unless the target has this operator. The refusal names the opset that would have it."""
        target, since = self.target, OPERATORS[operator].since
        if since and target.opset and target.opset < since:
            template = "[opset {0} has {1}|{1} needs opset {2}, and this model has {0}. Raise the opset]"
            require(self.supports(operator), template, target.opset, operator, since)
        else:
            require(self.supports(operator), "the target {} [has|lacks] {}", target, operator)

    def absorb(self, *refs: Ref) -> None:
        """Take in nodes that the rule found by walking. Like those of the pattern, they must have no other reader."""
        self.matched += [ref.id for ref in refs]
        self._absorbed += [ref.id for ref in refs]

    def match(self, ref: Ref, pattern: Pattern) -> dict[str, Any] | None:
        """Match a further pattern at `ref` and take in its nodes. Returns what its names stand for."""
        for match in pattern.match(MatchState(self.module, ABSENT, self.memo), ref.id, Match({})):
            self.enter(match)
            return {name: self.resolve(ids) for name, ids in match.names.items()}
        return None

    def matches(self, ref: Ref, pattern: Pattern) -> bool:
        """Whether a pattern matches at `ref`. Unlike `match`, it takes nothing in."""
        return pattern.matches(self.module, ref.id, self.memo)

    def unpacked(self, root: Ref, results: Sequence[Ref]) -> Ref | None:
        """What a rule returns for a root with several results. Where only items read it, each is replaced itself."""
        if not all(isinstance(user.op, Item) and user.scope is root.scope for user in root.users):
            return self.tuple_(results)
        for item in root.users:
            self.replace(item, results[item.as_a(Item).index])
        return None

    def enter(self, match: Match) -> None:
        for id in match.entered:
            if id != self.root:
                self.matched.append(id)
                if id not in match.shared:
                    self._absorbed.append(id)

    def resolve(self, ids: int | tuple[int, ...] | None) -> Any:
        if isinstance(ids, tuple):
            return [self[id] if id else None for id in ids]
        return self[ids] if ids else None

    def require_sole_readers(self) -> None:
        if not self._absorbed:
            return
        inside = {self.root, *self._absorbed, *self._replacements}
        for id in self._absorbed:
            readers = self.users[id]
            if not readers <= inside:
                other = self.module[next(reader for reader in readers if reader not in inside)]
                found = "it is an output" if isinstance(other.op, (Fn, Tuple)) else f"it is also read by {other}"
                raise Refusal(
                    "[nothing else reads {}|{} has another reader, which still needs its value]",
                    self.module[id],
                    found=found,
                )
            if self.module.nodes[id].scope is not self.module.nodes[self.root].scope:
                raise Refusal("{} [is|is not] in the scope of {}", self.module[id], self.module[self.root])
        require(True, "nothing else reads the inner nodes")

    def require_finite_constants(self) -> None:
        for node in self.staged.values():
            if isinstance(node.op, Const) and node.op.tensor.derivation is None and not node.op.tensor.is_finite:
                raise Refusal(
                    "the new constants [are|would not be] finite in {}", dtypes.short_name(node.op.tensor.dtype)
                )

    def require_no_step_function(self) -> None:
        """Refuse if a replaced value could be on the edge of a step function: a size, an index or a comparison."""
        module, sensitivity = self.module, self.sensitivity
        for old in (module[id] for id in (*self._replacements, *self.staged) if id in module.nodes):
            if not holds_integers(old.type) and (step := sensitivity.step_after(old)) and not self._is_inexact(old):
                raise Refusal(
                    "[no step function magnifies|a step function would magnify] the rounding of {}", old, found=step
                )

    def require_no_amplifier(self, value: Ref) -> None:
        """Refuse if a reader magnifies tiny values of `value`.

        It is for rules that are accurate only in absolute terms.
        """
        amplifier = self.sensitivity.amplifier_after(value)
        require(
            amplifier is None, "[no reader magnifies|a reader would magnify] tiny values of {}", value, found=amplifier
        )

    def require_same_types(self) -> None:
        for old, new in self.replacements:
            if old.type != new.type and not self._keeps_type(old, new):
                raise Refusal("the result [stays|would no longer be] {}", old.type, found=new.type)
            if getattr(old.type, "shape", ()) is None and self._could_add_axes():
                raise Refusal("the rank of {} is known, or its single numbers are scalars", old)

    def conclude(self, root: Ref, result: Ref, activation: str) -> None:
        """Put `result` in the place of the root, under the root's fused activation."""
        readers = [id for id, node in self.staged.items() if root.id in node.inputs and id not in self.module.nodes]
        if readers:  # the rule wraps its root
            inner = self.copy(root)
            self.derived_from[inner.id] = root.id
            for id in readers:
                self.update(self[id], inputs=[inner if source == root else source for source in self[id].inputs])
            result = self[result.id]
        if activation:
            result = self._activated(result, activation)
        self._pass_names_on(root, result)
        self.replace(root, result)

    def _activated(self, result: Ref, activation: str) -> Ref:
        if result.id not in self.module.nodes and result.op.takes_activation and not result.op.activation:
            return self.update(result, op=result.op.replace(activation=activation))
        return self.activated(result, activation)

    def _pass_names_on(self, root: Ref, result: Ref) -> None:
        """Name the new nodes.

        Each takes the name of a matched node of its operator, and the result else takes the root's.
        """
        nodes = self.module.nodes
        taken = set(self.derived_from.values())
        without_successor = {type(nodes[id].op): id for id in reversed(self.matched) if id not in taken and id in nodes}
        for id, node in reversed(self._staged.items()):
            if id in nodes or id in self.derived_from or not node.op.computes:
                continue
            if old := without_successor.pop(type(node.op), None):
                self.derived_from[id] = old
            if name := nodes[old].name if old else root.node.name if id == result.id else "":
                self.restage(id, node._replace(name=node.name or name))

    def _is_inexact(self, value: Ref) -> bool:
        """Whether its last digit depends on rounding already.

        A few numbers may be sizes that a network chose from a range.
        """
        module, sensitivity = self.module, self.sensitivity
        size = value.type.size if isinstance(value.type, TensorType) else None
        if isinstance(size, int) and size <= _FEW_NUMBERS:
            return any(sensitivity.blends(module[id]) for id in self.matched if id in module.nodes)
        return sensitivity.is_blended(value)

    def _keeps_type(self, old: Ref, new: Ref) -> bool:
        was, now = old.type, new.type
        if not isinstance(was, TensorType) or not isinstance(now, TensorType):
            return not types.conflict(was, now)
        if types.conflict(was, now) or was.quant != now.quant:
            return False
        if was.shape is None or now.shape is None:
            return was.shape is None or new.id not in self.module.nodes
        return all(a == b or self._is_ours(a) or self._is_ours(b) for a, b in zip(was.shape, now.shape, strict=True))

    def _could_add_axes(self) -> bool:
        """Whether a matched node broadcasts one number that has axes, which data of unknown rank may lack."""
        matched = (self.module[id] for id in self.matched if id in self.module.nodes)
        return any(
            x.is_const and x.tensor.size == 1 and x.rank for ref in matched if ref.op.pointwise for x in ref.operands
        )

    def _is_ours(self, dim: sizes.Dim) -> bool:
        """Whether a size is unknown only because of a node that this rewrite removes or makes."""
        makers = {sizes.maker(symbol) for symbol in sizes.unknowns(dim)}
        return any(id >= self.module.next_id or id in self.matched for id in makers)
