"""Reading a spelled-out attention, outwards from its Softmax. Nothing here changes the module."""

from __future__ import annotations

from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

from passlens.engine.ir import Fn, Module, Ref, Refusal, TensorType, Tuple, dtypes, require
from passlens.engine.ops import Add, Cast, IsNaN, MatMul, Reshaping, Shape, Softmax, Sub, Tanh, Where
from passlens.engine.passes.attention.views import scaling_of

_LONGEST_CHAIN = 12


class ScoreAction(Enum):
    """What a step does to the scores."""

    SCALE = auto()
    ADD = auto()
    SUBTRACT = auto()
    #: A Where that keeps the scores where its condition holds, and one that replaces them there.
    KEEP = auto()
    FILL = auto()
    TANH = auto()
    RESHAPE = auto()


class ScoreStep(NamedTuple):
    """A node between the product of queries and keys and the Softmax."""

    kind: ScoreAction
    node: Ref
    scores: Ref
    #: The factor, or the mask, or the condition.
    operand: Any = None

    @property
    def masks(self) -> bool:
        return self.kind not in (ScoreAction.SCALE, ScoreAction.TANH, ScoreAction.RESHAPE)


class SpelledAttention(NamedTuple):
    """The nodes of one attention, in the order in which they run."""

    scores: Ref
    steps: list[ScoreStep]
    softmax: Ref
    #: The Casts around the Softmax, and what else lies between it and `mixed`.
    others: list[Ref]
    #: Whether NaN after the Softmax is replaced by 0.
    is_guarded: bool
    mixed: Ref

    @property
    def inner_nodes(self) -> list[Ref]:
        return [self.scores, *(step.node for step in self.steps), self.softmax, *self.others]


def read_attention(softmax: Ref) -> SpelledAttention:
    """Refuses, with what differs, unless the Softmax is that of an attention."""
    axis = softmax.as_a(Softmax).axis
    require(axis in (-1, softmax.rank - 1), "{} [is|is not] along the last axis", softmax, found=f"axis {axis}")
    (x,), casts = softmax.operands, []
    if _is_float_cast(x):
        x, casts = x.operands[0], [x]
    scores, steps = _back_to_product(x, _LONGEST_CHAIN)
    others, is_guarded, mixed = _on_to_product(softmax)
    return SpelledAttention(scores, steps, softmax, casts + others, is_guarded, mixed)


def count_attentions(module: Module) -> int:
    """How many attentions are spelled out."""
    count = 0
    for id in [id for id, node in module.nodes.items() if isinstance(node.op, Softmax)]:
        with suppress(Refusal):
            read_attention(module[id])
            count += 1
    return count


def _is_float_cast(x: Ref) -> bool:
    return isinstance(x.op, Cast) and dtypes.is_float(x.dtype) and dtypes.is_float(x.operands[0].dtype)


def _keeps_matrices(node: Ref) -> bool:
    return isinstance(node.op, Reshaping) and node.shape[-2:] == node.operands[0].shape[-2:]


def _back_to_product(x: Ref, depth: int) -> tuple[Ref, list[ScoreStep]]:
    if x.op == MatMul():
        require(not x.operands[1].is_const, "{} multiplies by [keys|a constant, and not by keys]", x)
        return x, []
    refusals = []
    for step in _readings(x) if depth else ():
        try:
            scores, steps = _back_to_product(step.scores, depth - 1)
        except Refusal as refusal:
            refusals.append(refusal)
        else:
            return scores, [*steps, step]
    if refusals:
        raise refusals[0]
    raise Refusal(
        "[only|not only] scales, masks and a soft cap lie between a MatMul and the Softmax",
        found=x,
    )


def _readings(x: Ref) -> list[ScoreStep]:
    """The steps that `x` may be. Either operand of an Add may hold the scores, and the larger is tried first."""
    if scaling := scaling_of(x):
        return [ScoreStep(ScoreAction.SCALE, x, *scaling)]
    operands, steps = x.operands, []
    if x.op == Add():
        steps = [ScoreStep(ScoreAction.ADD, x, *operands), ScoreStep(ScoreAction.ADD, x, *operands[::-1])]
    elif x.op == Sub():
        steps = [ScoreStep(ScoreAction.SUBTRACT, x, *operands)]
    elif x.op == Where():
        steps = [
            ScoreStep(ScoreAction.KEEP, x, operands[1], operands[0]),
            ScoreStep(ScoreAction.FILL, x, operands[2], operands[0]),
        ]
    elif x.op == Tanh() or _keeps_matrices(x):
        steps = [ScoreStep(ScoreAction.TANH if x.op == Tanh() else ScoreAction.RESHAPE, x, operands[0])]
    return sorted((step for step in steps if not step.scores.is_const), key=lambda step: step.scores.type != x.type)


def _on_to_product(softmax: Ref) -> tuple[list[Ref], bool, Ref]:
    x, between, is_guarded = softmax, [], False
    while True:
        readers = [reader for reader in x.users if not isinstance(reader.op, Shape)]
        if guard := _nan_guard(x, readers):
            x, is_guarded = guard[-1], True
            between += guard
            continue
        found = ", ".join("an output" if isinstance(each.op, (Fn, Tuple)) else str(each) for each in readers)
        require(len(readers) == 1, "the attention weights {} have [one reader|other readers too]", x, found=found)
        (reader,) = readers
        if reader.op == MatMul() and reader.operands[0] == x != reader.operands[1]:
            return between, is_guarded, reader
        is_passed = _is_float_cast(reader) or _keeps_matrices(reader)
        require(is_passed, "a MatMul [mixes|does not mix] values by the attention weights {}", x, found=found)
        between.append(x := reader)


def _nan_guard(x: Ref, readers: list[Ref]) -> list[Ref]:
    """The nodes of Where(IsNaN(x), 0, x), if they are the readers."""
    for test, choice in (readers, readers[::-1]) if len(readers) == 2 else ():
        if isinstance(test.op, IsNaN) and choice.op == Where() and isinstance(x.type, TensorType):
            condition, zero, kept = choice.operands
            if (condition, kept, choice.type) == (test, x, x.type) and zero.is_const and not zero.array.any():
                return [test, choice]
    return []
