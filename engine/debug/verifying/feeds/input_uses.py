"""What a model does with a value, and so which numbers are valid for it and which are likely to show a fault."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from passlens.engine.ir import (
    Call,
    Dim,
    Fn,
    Global,
    If,
    Item,
    Let,
    Module,
    Operator,
    Ref,
    TensorType,
    Tuple,
    Var,
    dtypes,
)
from passlens.engine.ops import (
    Abs,
    Add,
    Cast,
    Ceil,
    Comparison,
    CumSum,
    Div,
    Dropout,
    Equal,
    Floor,
    Foreign,
    Gather,
    GatherElements,
    GatherND,
    LeakyRelu,
    Loop,
    Mul,
    Neg,
    OneHot,
    Pad,
    Pow,
    Range,
    Relu,
    Repeating,
    Round,
    ScatterElements,
    ScatterND,
    Shape,
    Sign,
    Size,
    Sqrt,
    Sub,
    ThresholdedRelu,
)

T = TypeVar("T")

#: A larger constant stands for infinity, and inputs of that size would only overflow.
MAX_THRESHOLD = 1e7

_MOVES = (Cast, Gather, Item, Tuple, Pad, Dropout)
#: Where an operator jumps, so that two ways to write it may disagree.
_STEPS = {Sign: (0,), Round: (0.5, 1.5, 2.5, -0.5), Floor: (1, -1), Ceil: (1, -1)}
_LENGTH_OPERANDS = {"LSTM": 4, "GRU": 4, "RNN": 4, "ReverseSequence": 1}
_MASK_OPERANDS = {
    "Attention": 3,
    "QAttention": 5,
    "MultiHeadAttention": 4,
    "EmbedLayerNormalization": 7,
    "QEmbedLayerNormalization": 7,
}
#: For each operand of a fused operator that holds indices, the operand whose rows they index.
_ROW_TABLES = {
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
    "QEmbedLayerNormalization": {0: 2, 1: 4},
    "GatherBlockQuantized": {1: 0},
    "GroupQueryAttention": {9: 7},
    "RotaryEmbedding": {1: 2, 3: 1},  # ONNX Runtime's, and ONNX's
}
#: The attributes in which LabelEncoder, OneHotEncoder, CategoryMapper and TfIdfVectorizer list what they look up.
_KEY_LISTS = ("keys_strings", "keys_int64s", "keys_floats", "cats_strings", "cats_int64s", "pool_strings")
_MAX_KEYS = 64
#: `(1 - mask) * -10000` is the mildest form in which a mask is added to scores.
_MASK_PENALTY = 1e3
_LENGTH_NAME = re.compile(r"(^|_|seq)len(gth)?s?($|_)")
_VISITS = 2000
_LOOSE_VISITS = 200


@dataclass
class InputUse:
    """The demands that a model makes of one value, and the numbers at which it treats the value differently."""

    #: For each axis that it indexes, the count of the valid indices.
    tables: list[Dim] = field(default_factory=list)
    #: Outside these bounds some operator, such as Log, gives NaN.
    low: float = -math.inf
    high: float = math.inf
    #: The constants that it is compared with as it is, with no rounding on the way.
    tested: list[float] = field(default_factory=list)
    #: The values near which a comparison or a clamp changes its answer.
    thresholds: list[float] = field(default_factory=list)
    #: The strings that it is looked up among or compared with.
    words: list[str] = field(default_factory=list)
    #: It configures an operator, as a shape, an axis or a count does.
    is_setting: bool = False
    counts_turns: bool = False
    #: The size of a result depends on it, however indirectly.
    sets_sizes: bool = False
    divides_integers: bool = False
    is_length: bool = False
    #: Only 0 and 1 make sense.
    is_mask: bool = False
    #: It is used as masks are, but other numbers make sense too.
    may_be_mask: bool = False

    def joined(self, other: InputUse) -> InputUse:
        """The use by two models. This one says what is valid: the `other` is at fault if it accepts less."""
        return replace(
            self,
            tables=self.tables or other.tables,
            tested=_disputed_first(self.tested, other.tested),
            thresholds=_disputed_first(self.thresholds, other.thresholds),
            words=_disputed_first(self.words, other.words),
            is_mask=self.is_mask or (other.is_mask and self.may_be_mask),
            may_be_mask=self.may_be_mask or other.may_be_mask or other.is_mask,
            sets_sizes=self.sets_sizes or other.sets_sizes,
            divides_integers=self.divides_integers or other.divides_integers,
        )


class _Path(NamedTuple):
    """A node that holds `scale * value + offset`; if `loose`, only something of about that size."""

    ref: Ref
    scale: float = 1
    offset: float = 0
    loose: bool = False

    def source_of(self, number: float) -> float:
        return (number - self.offset) / self.scale

    @property
    def is_unchanged(self) -> bool:
        return (self.scale, self.offset, self.loose) == (1, 0, False)


def input_uses(module: Module) -> dict[str, InputUse]:
    """The use of each input, by name."""
    refs = [module[id] for id in module.nodes]
    sizing = _sources(ref.input(at) for ref in refs for at in ref.op.size_operands)
    dividing = _sources(ref.input(1) for ref in refs if _divides_integers(ref))
    uses = {}
    for ref in module.inputs:
        use = uses[ref.node.value_name] = use_of(ref)
        use.sets_sizes |= ref.id in sizing
        use.divides_integers |= ref.id in dividing
    return uses


def use_of(value: Ref) -> InputUse:
    """Follows a value through whatever moves, converts, shifts or scales it, and into functions and loops."""
    use = InputUse()
    pending, seen = deque([_Path(value)]), {(value, False)}
    while pending and len(seen) < _VISITS:
        path = pending.popleft()
        for user in path.ref.users:
            for position in (at for at, id in enumerate(user.node.inputs) if id == path.ref.id):
                _note_thresholds(use, path, user, position)
                _note_keys(use, path, user)
                if not path.loose and _note_demands(use, path, user, position):
                    continue
                for onward in _onward(path, user, position):
                    if (onward.ref, onward.loose) not in seen and not (onward.loose and len(seen) > _LOOSE_VISITS):
                        seen.add((onward.ref, onward.loose))
                        pending.append(onward)
    if _holds_integers(value):  # a hint for operators that we cannot see into; other values are still tried
        name = value.node.value_name.lower()
        use.may_be_mask |= "mask" in name
        use.is_length |= bool(_LENGTH_NAME.search(name))
    use.tested, use.thresholds = (list(dict.fromkeys(each)) for each in (use.tested, use.thresholds))
    return use


def numbers_in(ref: Ref | None) -> list[float]:
    """The distinct elements of a small constant."""
    values = getattr(ref and ref.type, "values", None) or ()
    return list(dict.fromkeys(values)) if all(isinstance(each, int | float) for each in values) else []


def compared_constants(ref: Ref) -> list[float]:
    """The constants that a node compares with or clamps to."""
    if isinstance(ref.op, Comparison) or ref.op.clamps:
        return [number for operand in ref.operands for number in numbers_in(operand)]
    return [getattr(ref.op, "alpha", 1)] if isinstance(ref.op, ThresholdedRelu) else []


def _note_thresholds(use: InputUse, path: _Path, user: Ref, position: int) -> None:
    constants = compared_constants(user)
    if isinstance(user.op, Comparison) and path.is_unchanged:
        use.tested += [number for number in constants if abs(number) <= MAX_THRESHOLD]
    elif path.is_unchanged and not _holds_integers(path.ref):
        use.tested += [step for kind, steps in _STEPS.items() if isinstance(user.op, kind) for step in steps]
    if isinstance(user.op, (Relu, LeakyRelu, Abs, Sign)) and abs(path.source_of(0)) > 1:
        constants = [0]
    use.thresholds += [source for source in map(path.source_of, constants) if abs(source) <= MAX_THRESHOLD]


def _note_keys(use: InputUse, path: _Path, user: Ref) -> None:
    """The categories that an encoder knows. It gives one default for all others, or refuses them."""
    if isinstance(user.op, Foreign):
        keys = [key for name, values in user.op.attributes if name in _KEY_LISTS for key in values]
    elif isinstance(user.op, Equal) and getattr(path.ref.type, "dtype", None) == dtypes.STRING:
        keys = [key for operand in user.operands if operand.is_const for key in operand.array.flat]
    else:
        return
    for key in keys[:_MAX_KEYS]:
        if isinstance(key, str | bytes):
            use.words.append(key if isinstance(key, str) else key.decode(errors="replace"))
        elif path.is_unchanged and abs(key) <= MAX_THRESHOLD:
            use.tested.append(key)


def _note_demands(use: InputUse, path: _Path, user: Ref, position: int) -> bool:
    """True if the value ends here, as an index or a setting does."""
    label = user.op.label
    if tables := _indexed(user, position):
        if path.scale == 1 and path.offset % 1 == 0:
            use.tables += [size - int(path.offset) for size in tables]
            use.low = max(use.low, -path.offset)
        return True
    if _LENGTH_OPERANDS.get(label) == position:
        use.is_length = True
        return True
    if position in user.op.static_operands or position in user.op.size_operands:
        use.is_setting = True
        use.counts_turns |= isinstance(user.op, Loop)
        return True
    if position == 0 and (domain := _domain(user)):
        low, high = sorted(map(path.source_of, domain))
        use.low, use.high = max(use.low, low), min(use.high, high)
    use.divides_integers |= position == 1 and _divides_integers(user)
    use.is_setting |= isinstance(user.op, Pow) and position == 1 and _holds_integers(user)
    use.is_mask |= _MASK_OPERANDS.get(label) == position and _holds_integers(path.ref)
    use.is_mask |= abs(path.scale) >= _MASK_PENALTY and path.source_of(0) == 1
    if isinstance(user.op, Cast) and getattr(user.type, "dtype", None) == dtypes.BOOL:
        use.is_mask |= path.source_of(0) in (0, 1) and (path.offset != 0 or _holds_integers(path.ref))
        use.tested += [path.source_of(0)]
        return True
    if isinstance(user.op, Comparison):
        against = user.operands[1 - position]
        use.is_length |= not isinstance(user.op, Equal) and _holds_integers(path.ref) and _counts_up(against)
        use.may_be_mask |= numbers_in(against) in ([0], [1])
    use.may_be_mask |= isinstance(user.op, CumSum) or (
        isinstance(user.op, Mul) and not user.operands[1 - position].is_const
    )
    return False


def _onward(path: _Path, user: Ref, position: int) -> Iterator[_Path]:
    """The nodes to which `user` hands the value on."""
    if isinstance(user.op, Let):
        yield path._replace(ref=user.operands[1] if position == 0 else user)
    elif isinstance(user.op, (Call, Repeating)):
        is_call = isinstance(user.op, Call)
        callee = user.operands[0 if is_call else -1]
        callee = user.graph.function(callee.as_a(Global).function) if isinstance(callee.op, Global) else callee
        index = position - 1 if is_call else position
        if isinstance(callee.op, Fn) and 0 <= index < len(callee.operands) - 1:
            yield path._replace(ref=callee.operands[index])
    elif isinstance(user.op, Fn):
        if position == len(user.node.inputs) - 1:
            calls = (each for each in user.users if isinstance(each.op, (Call, Loop)))
            yield from (path._replace(ref=call, loose=True) for call in calls)
    elif user.op.rearranges or isinstance(user.op, _MOVES) or (isinstance(user.op, If) and position):
        yield path._replace(ref=user)
    elif isinstance(user.op, Neg):
        yield _Path(user, -path.scale, -path.offset, path.loose)
    elif isinstance(user.op, (Add, Sub, Mul, Div)) and (numbers := numbers_in(user.operands[1 - position])):
        scale, offset = _affine(user.op, position, numbers[0])
        if (product := path.scale * scale) and math.isfinite(product) and math.isfinite(offset):
            yield _Path(user, product, path.offset * scale + offset, path.loose or len(numbers) > 1)
    elif user.op.keeps_magnitude or user.op.clamps:
        yield path._replace(ref=user, loose=True)


def _affine(op: Operator, position: int, constant: float) -> tuple[float, float]:
    """The scale and the offset that arithmetic with a constant applies. The scale is 0 if it is no such map."""
    if isinstance(op, Add):
        return 1, constant
    if isinstance(op, Sub):
        return (1, -constant) if position == 0 else (-1, constant)
    if isinstance(op, Mul):
        return constant, 0
    return (1 / constant if position == 0 and constant else 0), 0


def _indexed(user: Ref, position: int) -> tuple[Dim, ...]:
    """The sizes of the axes that an operand indexes."""
    if isinstance(user.op, (Gather, GatherElements, ScatterElements)) and position == 1:
        shape = _table_sizes(user.operands[0])
        return shape if len(shape) == 1 else (shape[user.op.axis],)
    if isinstance(user.op, (GatherND, ScatterND)) and position == 1:
        shape = _table_sizes(user.operands[0])
        first, depth = getattr(user.op, "batch_dims", 0), _table_sizes(user.operands[1])[-1]
        return shape[first : first + depth] if isinstance(depth, int) else shape
    if isinstance(user.op, OneHot) and position == 0:
        return tuple(map(int, numbers_in(user.input(1))))
    if position in (row_tables := _ROW_TABLES.get(user.op.label, {})):
        return _table_sizes(user.input(row_tables[position]))[:1]
    return ()


def _table_sizes(table: Ref | None) -> tuple[Dim, ...]:
    return table.type.shape if table and isinstance(table.type, TensorType) and table.type.shape else (1,)


def _domain(user: Ref) -> tuple[float, float] | None:
    if isinstance(user.op, Pow):
        exponents = numbers_in(user.operands[1])
        return None if exponents and all(each % 1 == 0 for each in exponents) else Sqrt.defined_on
    return user.op.defined_on


def _counts_up(ref: Ref) -> bool:
    """Whether it holds the positions 0, 1, 2 and so on."""
    while (ref.op.rearranges or isinstance(ref.op, Cast)) and ref.operands:
        ref = ref.operands[0]
    return isinstance(ref.op, Range) or numbers_in(ref)[:3] == [0, 1, 2]


def _holds_integers(ref: Ref) -> bool:
    return isinstance(ref.type, TensorType) and dtypes.is_integer(ref.type.dtype)


def _divides_integers(ref: Ref) -> bool:
    return ref.op.divides and _holds_integers(ref)


def _sources(roots: Iterable[Ref | None]) -> set[int]:
    """The nodes on whose elements, and not only on whose shapes, the `roots` depend."""
    pending, found = [root for root in roots if root], set[int]()
    while pending:
        ref = pending.pop()
        if ref.id in found or isinstance(ref.op, (Shape, Size)):
            continue
        found.add(ref.id)
        pending += ref.operands[-1:] if isinstance(ref.op, (Fn, Let)) else ref.operands
        for binder in ref.users if isinstance(ref.op, Var) else ():
            if isinstance(binder.op, Let) and binder.node.inputs[1] == ref.id:
                pending.append(binder.operands[0])
            elif isinstance(binder.op, Fn):
                pending += [argument for call in binder.users for argument in call.operands]
    return found


def _disputed_first(first: list[T], second: list[T]) -> list[T]:
    """A constant that only one of two models has is the likeliest place for them to differ."""
    shared = set(first) & set(second)
    return sorted(dict.fromkeys(first + second), key=shared.__contains__)
