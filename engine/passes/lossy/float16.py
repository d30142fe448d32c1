"""ToFloat16."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from passlens.engine import ops
from passlens.engine.analysis.sensitivity import Sensitivity
from passlens.engine.driver import attempt
from passlens.engine.execute import Program
from passlens.engine.execute.feeds import SEED
from passlens.engine.formats.onnx.element_types import float16_operands
from passlens.engine.ir import (
    Array,
    DType,
    Item,
    Module,
    Ref,
    Refusal,
    TensorType,
    Transaction,
    dtypes,
    fields_of,
    known,
    require,
)
from passlens.engine.ir.conditions import Fact
from passlens.engine.ops.normalisation import Normalisation
from passlens.engine.passes.lossy.base import MARGIN_DB, LowersPrecision, is_for_mobile, widened_weight
from passlens.engine.precision.calibration import Feed, current_calibration, spread_over
from passlens.engine.precision.noise import db_of, ratio_of
from passlens.engine.precision.probing import HarmMeter, can_probe, extremes_of, noise_of
from passlens.engine.precision.ranges import HEADROOM, LARGEST_HALF, peak_of

_HALF: DType = np.dtype(np.float16)
_LEAST_NORMAL = 2.0**-14
#: A smaller weight saves nothing worth a Cast.
_SMALLEST_WEIGHT = 64
_TRIAL_FEEDS, _MOST_ROUNDS = 4, 8


class Float16Plan(NamedTuple):
    """What the calibration showed."""

    #: The largest finite magnitude of each float32 value, in any scope.
    peaks: Mapping[int, float]
    #: The operators that stay in float32 for their harm, with that harm.
    harmful: Mapping[int, float] = {}


def _holds(ref: Ref, dtype: DType) -> bool:
    return isinstance(ref.type, TensorType) and ref.dtype == dtype


def _is_wide(ref: Ref) -> bool:
    return any(getattr(field, "dtype", None) == dtypes.FLOAT32 for field in fields_of(ref.type))


def _can_be_narrow(call: Ref) -> bool:
    """Not a loop, whose body has its own types, nor a scatter that reduces, which ONNX Runtime lacks in float16."""
    is_plain = call.op.transparent and not call.has_effect and not isinstance(call.op, ops.Cast)
    takes_tensors = all(isinstance(each.type, TensorType) for each in call.operands)
    return is_plain and takes_tensors and _is_wide(call) and getattr(call.op, "reduction", "none") == "none"


def _peak(array: Array) -> float:
    return peak_of(array) if array.dtype == dtypes.FLOAT32 else 0.0


def _peaks(module: Module, feeds: Sequence[Feed]) -> dict[int, float]:
    peaks = {id: max(each.peak, each.mask) for id, each in extremes_of(module, feeds).items()}
    # A mask of -3e38 counts even if no feed is padded. In float16, a row that it covers whole would give NaN.
    masks: dict[int, float] = {}
    for ref in module:
        if ref.is_const and ref.tensor.size == 1 and _peak(ref.array) > LARGEST_HALF:
            masks[ref.id] = _peak(ref.array)
        elif ref.op.moves_data or isinstance(ref.op, ops.Where | ops.Add | ops.Sub | ops.Mul):
            reach = max((masks.get(id, 0.0) for id in ref.node.inputs), default=0.0)
            if reach and ref.id in peaks and _is_wide(ref):
                masks[ref.id] = peaks[ref.id] = max(reach, peaks[ref.id])
    return peaks


class _Narrower:
    """Carries out a plan on a module. Without a plan, it only stores weights."""

    def __init__(self, module: Module, plan: Float16Plan | None) -> None:
        self.module, self.plan = module, plan
        self.done: Counter[str] = Counter()
        self._original = module.copy()
        self._sensitivity = Sensitivity(self._original)
        self._halves: dict[int, int] = {}
        self._constant_peaks: dict[int, float] = {}

    def run(self, backward: bool = False) -> Counter[str]:
        calls = [ref.id for ref in self.module if ref.op.computes and any(map(_is_wide, (ref, *ref.operands)))]
        for id in reversed(calls) if backward else calls:
            if id in self.module.nodes and isinstance(attempt(self.compute_in_float16, self.module[id]), Refusal):
                self.done["in float32"] += _is_wide(self.module[id]) and not isinstance(self.module[id].op, ops.Cast)
                if any(map(_is_weight, self.module[id].operands)):
                    attempt(self.store_in_float16, self.module[id])
        return self.done

    def compute_in_float16(self, call: Ref) -> None:
        """An operator computes in float16, if its values fit and it is not among those that do the most harm."""
        plan = known(self.plan, "the ranges of the values [are|are not] known, which takes real inputs")
        allowed = float16_operands(call.op.label, len(call.node.inputs), self.module.info.opset)
        operands = (at for at in allowed if at not in call.op.static_operands)
        narrowed = {at: x for at in operands if (x := call.input(at)) and _holds(x, dtypes.FLOAT32)}
        require(narrowed and _can_be_narrow(call), "{} [has|has no] float16 form", call)
        for ref in (*narrowed.values(), call):
            self._require_fit(ref, plan)
        if isinstance(call.op, Normalisation | ops.ReduceL2):  # a kernel may form the squares in float16 too
            peak = plan.peaks.get(call.node.inputs[0], 0)
            require(HEADROOM * peak**2 <= LARGEST_HALF, "the squares of {} [fit|would overflow]", call.operands[0])
        for x in (narrowed[at] for at in call.op.amplified_operands if at in narrowed):
            # What was kept in float32 may be too small for float16 on other inputs, as a variance is.
            require(
                not x.op.computes or isinstance(x.op, ops.Cast), "{}, which {} magnifies, [is|is not] float16", x, call
            )
        original = self._original[call.id]
        step = None if self._sensitivity.is_blended(original) else self._sensitivity.step_after(original)
        require(step is None, "[no|a] step function magnifies the rounding of {}", call, found=step)
        harm = Fact("in float16, it alone leaves {:.1f} dB at the outputs", db_of(plan.harmful.get(call.id, 0)))
        require(call.id not in plan.harmful, "{} [is not|is] among those that do the most harm", call, found=harm)
        b = Transaction(self.module, "compute_in_float16", call)
        result = b.like(call, *(self._half(b, x) if x and at in narrowed else x for at, x in enumerate(call.inputs)))
        b.replace(call, _widened(b, result, call))
        if call.op.outputs > 1:
            for item in call.users:
                if isinstance(item.op, Item):
                    b.replace(item, _widened(b, b.item(result, item.op.index), item))
        self.done["in float16"] += self._commit(b)

    def store_in_float16(self, call: Ref) -> None:
        """An operator that computes in float32 gets its weights from constants of float16."""
        b, weights = Transaction(self.module, "store_in_float16", call), list(filter(_is_weight, call.operands))
        require(not call.op.static_operands or call.op.moves_data, "{} [has|has no] weights", call)
        for weight in weights:
            self._require_fit(weight, self.plan)
        if (
            isinstance(call.op, ops.Gather) and weights == call.operands[:1]
        ):  # so that the whole table is never converted
            result = b.Cast(b.like(call, self._half(b, weights[0]), call.operands[1]), to=dtypes.FLOAT32)
        else:
            operands = (widened_weight(b, self._half(b, x)) if x and x in weights else x for x in call.inputs)
            result = b.like(call, *operands)
        b.replace(call, result)
        self.done["of those with float16 weights"] += self._commit(b)

    def _require_fit(self, ref: Ref, plan: Float16Plan | None) -> None:
        if ref.is_const:
            if ref.id not in self._constant_peaks:
                self._constant_peaks[ref.id] = max(map(_peak, ref.tensor.chunks()), default=0.0)
            peak, limit = self._constant_peaks[ref.id], LARGEST_HALF
        else:
            peak = known(plan and plan.peaks.get(ref.id), "some input [reaches|never reaches] {}", ref)
            limit = LARGEST_HALF / HEADROOM
        ref = self._original[ref.id] if ref.id in self._original.nodes else ref
        reach = Fact("it reaches {:.3g}, and float16 holds 6.1e-05 to 65504", peak)
        require(peak <= limit, "{} [is safe from|may] overflow in float16", ref, found=reach)
        require(not 0 < peak < _LEAST_NORMAL, "{} [is safe from|would] underflow in float16", ref, found=reach)

    def _half(self, b: Transaction, x: Ref) -> Ref:
        """`x` in float16, from a node that the module has already if there is one."""
        if isinstance(x.op, ops.Cast) and _holds(x.operands[0], _HALF):
            return x.operands[0]
        made = self._halves.get(x.id)
        if made in self.module.nodes and self.module.nodes[made].scope in (None, b.scope):
            return b[made]
        half = b.fold(b.Cast(x, to=_HALF)) if x.is_const else b.Cast(x, to=_HALF)
        self._halves[x.id] = half.id
        return half

    def _commit(self, b: Transaction) -> bool:
        if b.commit() is None:  # its ids will be used again
            self._halves = {id: half for id, half in self._halves.items() if half not in b.staged}
            return False
        return True


def _is_weight(ref: Ref) -> bool:
    return ref.is_const and ref.dtype == dtypes.FLOAT32 and ref.tensor.size >= _SMALLEST_WEIGHT


def _widened(b: Transaction, result: Ref, like: Ref) -> Ref:
    """A float16 result in the type of the value that it stands for."""
    if (count := len(fields_of(like.type))) > 1:
        fields = [b.item(result, index) for index in range(count)]
        return b.tuple_(b.Cast(each, to=dtypes.FLOAT32) if _holds(each, _HALF) else each for each in fields)
    return b.Cast(result, to=dtypes.FLOAT32) if _holds(result, _HALF) else result


def _harms(module: Module, feeds: Sequence[Feed], plan: Float16Plan) -> dict[int, float]:
    """The harm of each operator if it alone computes in float16."""
    trial = module.copy()
    _Narrower(trial, plan).run(backward=True)  # so that each has Casts of its own
    refs = [ref for ref in module if ref.op.computes and can_probe(ref) and _is_wide(ref)]
    refs = [ref for ref in refs if ref.id in trial.nodes and trial.nodes[ref.id].op is not ref.op]
    exact, narrow = Program(module), Program(trial)

    def errors(feed: Feed) -> Iterator[tuple[int, Mapping[int, Array]]]:
        values = exact.values(feed, {each.id for ref in refs for each in (ref, *ref.operands) if each.scope}, SEED)
        for ref in refs:
            operands = {each.id: values[each.id] for each in ref.operands if each.scope}
            with np.errstate(invalid="ignore"):
                error = np.nan_to_num(narrow.evaluate([ref.id], operands)[ref.id] - values[ref.id])
            yield ref.id, {ref.id: np.asarray(error)}

    with HarmMeter(module, [ref.id for ref in refs]) as meter:
        for feed in spread_over(feeds, 1):
            meter.add(feed, errors(feed))
    return meter.harms


def _worst(harms: Mapping[int, float], goal: float) -> Collection[int]:
    """The fewest operators without which the harms add up to `goal` at most. `harms` is sorted."""
    left = np.cumsum(np.minimum(list(harms.values()), 1e30)[::-1])
    return list(harms)[: int(np.count_nonzero(left > goal))]


class ToFloat16(LowersPrecision):
    """Makes operators compute in float16, but for those that would overflow or that do the most harm."""

    usual_db = 40
    floor_db = 20
    is_widened_by_runtimes = True
    decisions = (_Narrower.compute_in_float16, _Narrower.store_in_float16)
    example = "fn main(%x: f32[4, 16]) { Relu(Add(MatMul(%x, random f32[16, 8]), random f32[8])) }"

    def transform(self, module: Module) -> None:
        calibration, is_mobile = current_calibration(), is_for_mobile(module)
        plan = None
        if calibration and not is_mobile:
            plan = calibration.measured(self, module, partial(self._plan, module))
        done = _Narrower(module, plan).run()
        counts = ", ".join(f"{done[kind]:,} {kind}" for kind in sorted(done) if done[kind])
        self.say(f"operators: {counts}" if counts else "the model has no float32 operator", not counts)
        if is_mobile:
            self.say("only the weights are float16; a delegate of LiteRT chooses the precision that it computes in")
        elif not calibration and counts:
            self.say_uncalibrated("an overflow cannot be ruled out, and only the weights are float16")

    def _plan(self, module: Module, feeds: Sequence[Feed]) -> Float16Plan:
        plan, harms = Float16Plan(_peaks(module, feeds)), dict[int, float]()
        wanted = goal = ratio_of((self.usual_db if self.min_db is None else self.min_db) + MARGIN_DB)
        tried = list(spread_over(feeds, _TRIAL_FEEDS)) if self.min_db is None else feeds
        for _ in range(_MOST_ROUNDS):
            _Narrower(trial := module.copy(), plan).run()
            if noise_of(module, trial, tried).ratio <= wanted:
                break
            harms = harms or _harms(module, feeds, plan)
            plan, goal = plan._replace(harmful={id: harms[id] for id in _worst(harms, goal)}), goal / 4
        return plan
