"""Giving convolutions the layouts that the user, or a hook, asks for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from passlens.engine.errors import IllTyped, PassError
from passlens.engine.hooks import ALTER_OP_LAYOUT
from passlens.engine.ir import OPERATORS, Dim, Module, Operator, Ref, TensorType, known, require
from passlens.engine.layout import Placed, Propagation, Site
from passlens.engine.ops import Conv, LaidOut, Layout, Weighted
from passlens.engine.passes.algebra.canonical import CanonicalizeOps
from passlens.engine.passes.layout.base import LayoutPass

_BLOCKS = (16, 8, 4)
_EXAMPLE = """
fn main(%x: f32[1, 32, 14, 14]) {
  %first = Conv(%x, random f32[64, 32, 3, 3], pads=[1, 1, 1, 1])
  %active = Relu(%first)
  %second = Conv(%active, random f32[64, 64, 3, 3], pads=[1, 1, 1, 1])
  MaxPool(Add(%second, %active), kernel_shape=[2, 2], strides=[2, 2])
}
"""


class _Desired(Propagation):
    """The policy of ConvertLayout: the layouts that the user lists."""

    def __init__(self, module: Module, layouts: Mapping[str, Sequence[str]]) -> None:
        super().__init__(module)
        self.layouts = layouts

    def place(self, site: Site) -> Placed | None:
        wanted = self.layouts.get(site.call.op.name)
        return site.relaid(_with_layouts(site.call.as_a(LaidOut), *wanted)) if wanted else None


def _with_layouts(op: LaidOut, data: str, weight: str = "default") -> LaidOut:
    layout = Layout.parse(data)
    op = op.in_layout(layout)
    if not isinstance(op, Weighted):
        return op
    if weight == "default":
        weight = layout.plain().letters[2:] + "IO" if layout.axes.endswith("C") else ""
    is_plain = not weight or str(Layout.parse(weight).plain(op.weight_leading)) == weight
    return op.replace(weight_layout="" if is_plain else weight)


class ConvertLayout(LayoutPass):
    """Runs the listed operators in other layouts, and their neighbours with them."""

    required = (CanonicalizeOps,)
    example = _EXAMPLE
    #: For each operator, the layout of its data and that of its weight, which may be "default".
    desired_layouts: Mapping[str, Sequence[str]] = {"Conv": ["NHWC", "default"]}

    def check(self) -> None:
        for name, layouts in self.desired_layouts.items():
            kind = OPERATORS.get(name, Operator)
            if not issubclass(kind, LaidOut):
                takers = ", ".join(sorted(n for n, each in OPERATORS.items() if issubclass(each, LaidOut)))
                raise PassError(f"{name[:40]} is not an operator with a layout; choose from {takers}")
            if len(layouts) not in (1, 2):
                raise PassError(f"{name} needs the layout of its data, and perhaps of its weight, as in [NHWC, HWIO]")
            try:
                spatial = Layout.parse(layouts[0]).plain().letters[2:]
                for weight in set(layouts[1:]) - {"default"}:
                    if Layout.parse(weight).plain("OI").letters[2:] != spatial:
                        raise IllTyped(f"{layouts[0]} and {weight} have different spatial axes")
            except IllTyped as error:
                raise PassError(f"the desired layouts of {name} are wrong: {error}") from error

    def policy(self, module: Module) -> Propagation:
        return _Desired(module, self.desired_layouts)


class _Hooked(Propagation):
    """The policy of AlterOpLayout: the layouts that hooks ask for."""

    def place(self, site: Site) -> Placed | None:
        call = site.call
        hook = ALTER_OP_LAYOUT.get(call.op)
        answer = hook and hook(call.op, call.inputs, call.input_types)
        if isinstance(answer, Ref):
            return answer, None
        if answer is not None and not (isinstance(answer, LaidOut) and type(answer) is type(call.op)):
            raise PassError(f"{ALTER_OP_LAYOUT.name} of {call.op.label} gave neither a node nor that operator")
        return site.relaid(answer) if answer else None


@ALTER_OP_LAYOUT.register("Conv")
def block_channels(attrs: Conv, inputs: Sequence[Ref], tinfos: Sequence[TensorType]) -> Conv:
    """Blocks the input and the output channels, each by the largest of 16, 8 and 4 that divides them."""
    weight = inputs[1]
    require(attrs.group == 1, "the convolution has [one group|several groups]", found=attrs.group)
    outputs, channels, *window = attrs.plain_shape(1, weight.shape)
    require(len(window) == 2, "the convolution [has|does not have] two spatial axes", found=len(window))
    i, o = (
        known(largest_divisor(n, _BLOCKS), "4 [divides|does not divide] the channels", found=n)
        for n in (channels, outputs)
    )
    return attrs.replace(layout=f"NCHW{i}c", weight_layout=f"OIHW{i}i{o}o")


def largest_divisor(size: Dim, candidates: Sequence[int]) -> int | None:
    return max((each for each in candidates if isinstance(size, int) and size and size % each == 0), default=None)


class AlterOpLayout(LayoutPass):
    """Runs each operator in the layout that its hook prefers: convolutions on blocks of channels."""

    example = _EXAMPLE

    def policy(self, module: Module) -> Propagation:
        return _Hooked(module)
