"""QuantizeInt8 and QuantizeWeights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from passlens.engine.driver import attempt
from passlens.engine.driver.attempts import NotApplicable
from passlens.engine.errors import PassError
from passlens.engine.execute.feeds import Feed
from passlens.engine.ir import Array, Module, Ref, Refusal, Transaction, dtypes, known, require
from passlens.engine.ir.conditions import Fact
from passlens.engine.ops import BatchNormalization
from passlens.engine.passes.fusion.affine import Affine
from passlens.engine.passes.lossy import followers
from passlens.engine.passes.lossy.base import MARGIN_DB, LowersPrecision, is_for_mobile
from passlens.engine.passes.lossy.choosing import Option, choose
from passlens.engine.passes.lossy.forms import LayerForm, Quantised, Stager, grid_of
from passlens.engine.passes.lossy.layers import WeightedLayer, is_layer_kind, layer_at, stored
from passlens.engine.passes.lossy.outliers import chain_factors, chains, scale_chain
from passlens.engine.passes.lossy.planning import Style, Survey, finite_layers, is_measurable, layers_of, uncalibrated
from passlens.engine.precision.calibration import Calibration, current_calibration
from passlens.engine.precision.noise import db_of, ratio_of
from passlens.engine.precision.probing import ValueProbe, noise_of
from passlens.engine.precision.ranges import ByteGrid, ChannelRanges

_MOST_ROUNDS = 6


class IntegerPlan(NamedTuple):
    """How each layer is to be quantised. A layer that is in neither mapping gets the form that needs no data."""

    style: Style
    #: The layers whose harm was measured: all their options, and the one that was chosen.
    options: Mapping[int, Sequence[Option]] = {}
    chosen: Mapping[int, Option] = {}
    forms: Mapping[int, Quantised] = {}
    grids: Mapping[int, ByteGrid] = {}

    def evidence(self, id: int) -> Fact:
        """The harm of a layer in its first form, and its place among the layers."""
        first = self.options[id][0]
        place = 1 + sum(each[0].harm > first.harm for each in self.options.values())
        template = "quantised alone ({}), it leaves {:.1f} dB at the outputs, which makes it number {} of {} by harm"
        return Fact(template, first.form.value, db_of(first.harm), place, len(self.options))


class _Quantiser:
    """Carries out a plan on a module."""

    def __init__(self, module: Module, plan: IntegerPlan) -> None:
        self.module, self.plan, self.stager = module, plan, Stager(module, plan.style.for_mobile)
        self.done: Counter[LayerForm] = Counter()
        self._finite = finite_layers(module).keys()
        #: The followers that lead to a static layer, so that staying in integers saves two conversions.
        self._useful = {id for id, how in plan.forms.items() if how.form is LayerForm.STATIC and how.result}
        keeps_none_out = all(each is plan.options[id][0] for id, each in plan.chosen.items())
        for ref in reversed(list(module)):
            if followers.is_follower(ref, plan.style.is_whole):
                readers = followers.end_of(ref).users
                if (plan.style.is_whole and keeps_none_out) or any(user.id in self._useful for user in readers):
                    self._useful.add(ref.id)

    def run(self) -> Counter[LayerForm]:
        plan = self.plan
        for ref in self.module:
            if is_layer_kind(ref):
                if not plan.style.computes or isinstance(attempt(self.quantise_layer, ref), Refusal):
                    attempt(self.quantise_weights, ref)
            elif plan.grids and followers.is_follower(ref, plan.style.is_whole):
                attempt(self.quantise_operator, ref)
        self.done[LayerForm.FLOAT] = len(self._finite) - self.done.total()
        return self.done

    def _form(self, call: Ref) -> Quantised:
        layer = layer_at(call)
        require(call.id in self._finite, "the weights of {} [are|are not] all finite", call)
        if call.id not in self.plan.chosen:
            return uncalibrated(layer, self.plan.style)
        is_harmless = self.plan.chosen[call.id].form is not LayerForm.FLOAT
        fact = "{} [is not|is] among the layers that do the most harm, which stay in float"
        require(is_harmless, fact, call, found=self.plan.evidence(call.id))
        return self.plan.forms[call.id]

    def _commit(self, rule: str, call: Ref, how: Quantised) -> None:
        self.done[how.form] += self.stager.commit(rule, layer_at(call), how)

    def quantise_layer(self, call: Ref) -> None:
        """A product or a convolution computes in 8-bit integers, unless it is among those that do the most harm."""
        options = self.plan.options.get(call.id)
        if options and options[0].form is not LayerForm.WEIGHTS and call.id in self.plan.forms:
            fact = "{} [is not|is] among the layers that do the most harm, which compute in float"
            require(
                self.plan.forms[call.id].form is not LayerForm.WEIGHTS, fact, call, found=self.plan.evidence(call.id)
            )
        how = self._form(call)
        if how.form is LayerForm.WEIGHTS and (options or call.op.moves_data):
            raise NotApplicable("{} [has|has no] integer kernel, or no finite range to give it", call)
        fact = "the range of the data of {} [is|is not] known: that takes real inputs, and no branch or loop around it"
        require(how.form is not LayerForm.WEIGHTS, fact, call)
        self._commit("quantise_layer", call, how)

    def quantise_weights(self, call: Ref) -> None:
        """The weights of a layer are stored as integers, and it computes in float."""
        self._commit("quantise_weights", call, self._form(call))

    def quantise_operator(self, call: Ref) -> None:
        """An operator between static layers stays in integers."""
        is_whole, grids, end = self.plan.style.is_whole, self.plan.grids, followers.end_of(call)
        require(call.id in self._useful, "a static layer [reads|does not read] what {} gives", call)
        b, data = Transaction(self.module, "quantise_operator", call), followers.data_of(call)
        operands = [self._on_grid(b, each) if each in data else each for each in call.inputs]
        grid = grids.get(end.id)
        if followers.keeps_grid(call, is_whole):
            grid = grid_of(operands[0])  # type: ignore[arg-type]
        grid = known(followers.fixed_grid(call) or grid, "the range of {} [is|is not] known and finite", end)
        result = b.like(call, *operands)
        if end != call:
            b.matched.append(end.id)
            result = b.like(end, result, *end.inputs[1:])
        b.replace(end, self.stager.on_grid(b, result, grid))
        b.commit()

    def _on_grid(self, b: Transaction, x: Ref) -> Ref:
        if grid_of(x):
            return x
        if (x := stored(x)).is_const:
            low, high = float(x.array.min(initial=0)), float(x.array.max(initial=0))
            require(np.isfinite(np.float32(high - low)) and high - low < 1e6, "{} [has|has not] a narrow range", x)
            return self.stager.constant_on_grid(b, x.array.astype(np.float32), ByteGrid.over(low, high))
        require(self.plan.style.is_whole and x in self.module.inputs, "{} [is|is not] in integers", x)
        return self.stager.on_grid(b, x, known(self.plan.grids.get(x.id), "the range of {} [is|is not] finite", x))


def equalise_channels(call: Ref, factors: Array) -> None:
    """The channels between convolutions are scaled to more even ranges, and the weights around them make up for it."""
    b, found = (
        Transaction(call.module, "equalise_channels", call),
        chains(call.module, layers_of(call.module), [call.id]),
    )
    scale_chain(b, known(next(found, None), "only layers [read|do not read] the channels of {}", call), factors)
    b.commit()


def normalisation_as_layer(call: Ref) -> None:
    """A BatchNormalization of an image becomes a depthwise convolution, which has an integer form."""
    b, (x, *constants) = Transaction(call.module, "normalisation_as_layer", call), call.operands
    require(x.rank == 4 and x.dtype == dtypes.FLOAT32, "{} [is|is not] an image of float32", x)
    is_plain = all(each.is_const for each in constants) and call.op.outputs == 1 and not call.op.activation
    require(is_plain and not call.as_a(BatchNormalization).training_mode, "{} [only scales|does not only scale]", call)
    b.replace(call, Affine.of(call).stage_depthwise(b, x))
    b.commit()


def _measurable(module: Module) -> dict[int, WeightedLayer]:
    return {id: layer for id, layer in finite_layers(module).items() if is_measurable(layer)}


class _ToIntegers(LowersPrecision):
    """The base of the passes that give layers integer weights."""

    def style(self, module: Module) -> Style:
        raise NotImplementedError

    def transform(self, module: Module) -> None:
        style, calibration, opset = self.style(module), current_calibration(), module.info.opset
        plan = IntegerPlan(style)
        if calibration and style.is_whole:
            for ref in [ref for ref in module if isinstance(ref.op, BatchNormalization)]:
                attempt(normalisation_as_layer, ref)
        if calibration and _measurable(module):
            if style.computes:
                _equalise(module, calibration)
            plan = calibration.measured((self, style), module, partial(self._plan, module, style))
        done = _Quantiser(module, plan).run()
        counts = ", ".join(f"{done[form]:,} {form.value}" for form in LayerForm if done[form])
        self.say(f"layers: {counts}" if counts else "the model has no layer with float32 weights", not counts)
        if module.info.opset != opset and not style.for_mobile:
            self.say(f"the opset was raised from {opset} to {module.info.opset}")
        if not calibration and counts:
            lacking = "convolutions compute in float, and " if style.computes else ""
            self.say_uncalibrated(f"{lacking}no layer was kept out for its harm")

    def _plan(self, module: Module, style: Style, feeds: Sequence[Feed]) -> IntegerPlan:
        survey = Survey(module, feeds, style)
        if self.min_db is None:
            return _plan_for(survey, np.inf if style.is_whole else ratio_of(self.usual_db), False)
        # Harms only roughly add up, so the result is measured, and the goal is moved by what it misses.
        wanted = goal = ratio_of(self.min_db + MARGIN_DB)
        for _ in range(_MOST_ROUNDS):
            plan, trial = _plan_for(survey, goal, True), module.copy()
            _Quantiser(trial, plan).run()
            if (found := noise_of(module, trial, feeds).ratio) <= wanted:
                break
            goal = min(goal, sum(each.harm for each in plan.chosen.values())) * max(0.8 * wanted / found, 0.01)
        return plan


def _plan_for(survey: Survey, goal: float, is_required: bool) -> IntegerPlan:
    chosen = choose(survey.options, goal, is_required)
    forms = {id: survey.quantised(id, each.form) for id, each in chosen.items() if each.form is not LayerForm.FLOAT}
    return IntegerPlan(survey.style, survey.options, chosen, forms, survey.grids)


def _equalise(module: Module, calibration: Calibration) -> None:
    def measure(feeds: Sequence[Feed]) -> dict[int, Array]:
        found = list(chains(module, _measurable(module)))
        axes = {id: chain.writers[0].channel_axis for chain in found for id in chain.on_grids}
        ranges = {id: ChannelRanges(axis if module[id].rank > 2 else -1) for id, axis in axes.items()}
        with ValueProbe(module, ranges) as probe:
            for feed in feeds:
                for id, value in probe.values(feed).items():
                    ranges[id].add(value)
        factors = {chain.writers[0].call.id: chain_factors([ranges[id] for id in chain.on_grids]) for chain in found}
        return {id: each for id, each in factors.items() if each is not None}

    if next(chains(module, _measurable(module)), None):
        for id, factors in calibration.measured("chains", module, measure).items():
            attempt(equalise_channels, module[id], factors)


class QuantizeInt8(_ToIntegers):
    """Makes products and convolutions compute in 8-bit integers, and keeps out the layers that do the most harm."""

    aliases = ("QuantiseInt8",)
    decisions = (
        _Quantiser.quantise_layer,
        _Quantiser.quantise_weights,
        _Quantiser.quantise_operator,
        equalise_channels,
        normalisation_as_layer,
    )
    example = "fn main(%x: f32[4, 16]) { Relu(Add(MatMul(%x, random f32[16, 8]), random f32[8])) }"
    #: All is static, and every operator that can stays in integers. It is the default for TFLite and Circle.
    integer_only: bool | None = None
    #: Weights get 7 bits, so that sums cannot saturate on x86 processors without VNNI.
    reduce_range: bool = False

    def style(self, module: Module) -> Style:
        for_mobile = is_for_mobile(module)
        is_whole = for_mobile if self.integer_only is None else self.integer_only
        if for_mobile and not is_whole:
            raise PassError("TFLite and Circle need integer_only; QuantizeWeights leaves the activations in float")
        return Style(7 if self.reduce_range else 8, is_whole=is_whole, for_mobile=for_mobile)


class QuantizeWeights(_ToIntegers):
    """Stores weights in 8 or 4 bits, and keeps out the layers that do the most harm. Activations stay in float."""

    aliases = ("QuantiseWeights",)
    decisions = (_Quantiser.quantise_weights,)
    example = QuantizeInt8.example
    #: With 4, each 32 weights of a matrix share a scale. Convolutions and tables of embeddings still get 8.
    bits: int = 8

    def check(self) -> None:
        super().check()
        if self.bits not in (4, 8):
            raise PassError(f"bits of QuantizeWeights must be 8 or 4, not {self.bits}")

    def style(self, module: Module) -> Style:
        if (for_mobile := is_for_mobile(module)) and self.bits == 4:
            raise PassError("weights in blocks of 4 bits cannot be written as TFLite or Circle; use bits=8, or ONNX")
        return Style(self.bits, computes=False, for_mobile=for_mobile)
