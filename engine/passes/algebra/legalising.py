"""Rewriting operators by a named table."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce, wraps
from typing import Any

from passlens.engine.driver.forward import builder_of
from passlens.engine.hooks import LEGALIZE, Function, find_hook
from passlens.engine.ir import Operator, Ref, Type, known, require
from passlens.engine.ops import Convolution, HardSwish, Windowed
from passlens.engine.ops.common.windows import pads_of
from passlens.engine.rewrite import ROUNDING, Rewriter, Rule, RulePass, apply_rules, op, rest, rule


@LEGALIZE.register("Sum")
def expand_sum(attrs: Operator, operands: Sequence[Ref], types: Sequence[Type]) -> Ref:
    """A Sum becomes Adds."""
    return reduce(builder_of(operands[0]).Add, operands)


@LEGALIZE.register("Mean")
def expand_mean(attrs: Operator, operands: Sequence[Ref], types: Sequence[Type]) -> Ref:
    """A Mean becomes Adds and a Div."""
    return builder_of(operands[0]).Div(expand_sum(attrs, operands, types), float(len(operands)))


@LEGALIZE.register("HardSwish")
def expand_hard_swish(attrs: HardSwish, operands: Sequence[Ref], types: Sequence[Type]) -> Ref:
    """HardSwish becomes x * HardSigmoid(x)."""
    return attrs.lower(builder_of(operands[0]), operands[0])


@LEGALIZE.register("Conv", "ConvInteger", "QLinearConv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
def spell_out_padding(attrs: Windowed, operands: Sequence[Ref], types: Sequence[Type]) -> Ref:
    """auto_pad becomes pads."""
    require(attrs.auto_pad != "NOTSET", "the padding [is|is not] automatic")
    require(not getattr(attrs, "output_shape", ()), "[no|an] output_shape decides the padding")
    lengths: Any = attrs.plain_shape(0, operands[0].shape)[2:]
    extents: Any = attrs.kernel_shape
    if isinstance(attrs, Convolution):
        extents = attrs.plain_shape(attrs.weight_position, operands[attrs.weight_position].shape)[2:]
    needed = (*lengths, *extents) if attrs.pads_to_same else ()
    require(all(isinstance(size, int) for size in needed), "the spatial sizes [are|are not] static", found=types[0])
    windows = attrs.windows(lengths, extents)
    if not isinstance(attrs, Convolution):
        require(
            all(w.size > max(w.before, w.after) for w in windows),
            "the pads of a pool [are|are not] less than its window",
        )
    pads = pads_of(windows)
    return builder_of(operands[0]).add(attrs.replace(auto_pad="NOTSET", pads=pads if any(pads) else ()), *operands)


def _as_rule(name: str, entry: Function) -> Rule:
    def legalize(b: Rewriter, root: Ref) -> Ref:
        require(root.op.label == name, "{} [is|is not] a {}", root, name)
        return known(entry(root.op, root.inputs, root.input_types), "the table [rewrites|has no entry for] {}", root)

    kinds = op.where(lambda kind: kind.name == name or (kind.computes and not kind.transparent), name)
    pattern = kinds(rest(), outputs=..., layout=..., weight_layout=...).any_attrs()
    return rule(pattern)(wraps(entry, ("__name__", "__doc__"), ())(legalize))


class Legalize(RulePass):
    """Rewrites operators by a table: by default Sum, Mean and HardSwish into simpler ones, and auto_pad into pads."""

    fidelity = ROUNDING
    opt_level = 1
    once = True
    example = """
    fn main(%x: f32[1, 2, 5, 5]) {
      %same = Conv(%x, random f32[2, 2, 3, 3], auto_pad="SAME_UPPER")
      Mean(HardSwish(%same), Sum(%same, %x, %x))
    }
    """
    #: The hook that holds a `rule(attrs, operands, types)` for each operator.
    legalize_map_attr_name: str = LEGALIZE.name

    def check(self) -> None:
        find_hook(self.legalize_map_attr_name)

    def select(self) -> Sequence[Rule]:
        return [_as_rule(*each) for each in find_hook(self.legalize_map_attr_name).entries.items()]


def legalize(expr: Ref, legalize_map_attr_name: str = LEGALIZE.name) -> None:
    """Legalize only the nodes that `expr` needs, in the module that holds it."""
    module = expr.module
    needed = set(module.post_order([expr.id]))

    def is_needed(root: Ref) -> None:
        require(root.id in needed, "{} [is|is not] part of the expression", root)

    rules = Legalize(legalize_map_attr_name=legalize_map_attr_name).select()
    apply_rules(module, [each.only(is_needed) for each in rules], once=True)
