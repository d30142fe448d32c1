"""Moving the channels to the last axis, where the builtins want them, and removing the Transposes that this leaves."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import islice

from passlens.engine import ops
from passlens.engine.ir import Builder, Fn, Let, Module, Operator, Ref, Refusal, Tuple, require
from passlens.engine.layout import Placed, Propagation, Site, can_follow
from passlens.engine.ops import Gemm, LaidOut, Layout, MatMul, Relayout, Reshaping, Weighted
from passlens.engine.passes.conversion.windows import spatial_letters, weight_layout_for
from passlens.engine.passes.layout.base import TO_NHWC, LayoutPass
from passlens.engine.passes.simplify.transposes import inverse, perm_of
from passlens.engine.rewrite import ROUNDING, Rewriter, op, rule

#: Their builtins take only data with its channels last. The other operators that have a layout follow their operands.
_ANCHORS = (ops.Conv, ops.ConvTranspose, ops.Pool, ops.LRN, ops.Resize, ops.DepthToSpace, ops.SpaceToDepth)
_MOST_PASSED = 32


class _ForBuiltins(Propagation):
    """The policy that gives each operator the layouts of its builtin."""

    folds = transposes = True

    def spell(self, b: Builder, x: Ref, way: Relayout) -> Ref:
        """The Transpose is named after its operand and its layout, so that a user can ask about it."""
        name = x.node.name or x.node.value_name
        made = super().spell(b, x, way)
        return b.relabel(made, name=f"{name}/to_{way.dst}") if name and made != x else made

    def lead(self, site: Site, pending: Relayout | None) -> Relayout | None:
        """A value that the model itself takes out of NHWC on its way to a builtin stays in it."""
        x = site.call.input(0)
        if pending or not (x and isinstance(x.op, ops.Transpose) and x.op.perm == TO_NHWC.inverse.perm):
            return pending
        return TO_NHWC if x.user_count == 1 and _first_reader(x, lambda op: isinstance(op, _ANCHORS)) else None

    def place(self, site: Site) -> Placed | None:
        call, op = site.call, site.call.op
        if not isinstance(op, _ANCHORS):
            return None
        rank = call.operands[0].rank
        if isinstance(op, ops.Resize):
            old, new = (op.plain_shape(0, each.shape) for each in (call.operands[0], call))
            if rank != 4 or any(isinstance(n, int) and n != was for n, was in zip(new[:2], old, strict=False)):
                return None
        new_op: LaidOut = op.in_layout(Layout.parse(f"N{spatial_letters(rank)}C"))
        if isinstance(new_op, Weighted) and isinstance(op, ops.Convolution):
            new_op = new_op.replace(weight_layout=weight_layout_for(op, call.operands[1]))
        return site.relaid(new_op)


class MoveChannelsLast(LayoutPass):
    """Gives convolutions, pools and resizing the layouts of TFLite's builtins. Inputs and outputs keep theirs."""

    opt_level = 0
    example = """
    fn main(%x: f32[1, 3, 8, 8]) {
      MaxPool(Relu(Conv(%x, random f32[4, 3, 3, 3])), kernel_shape=[2, 2], strides=[2, 2])
    }
    """

    def policy(self, module: Module) -> Propagation:
        return _ForBuiltins(module)


def _first_reader(transpose: Ref, is_wanted: Callable[[Operator], object]) -> Ref | None:
    """The nearest such operator that reads it, perhaps through others that work in any layout."""
    waiting = transpose.users
    for reader in islice(waiting, _MOST_PASSED):
        if is_wanted(reader.op):
            return reader
        if not isinstance(reader.op, ops.Transpose) and (can_follow(reader.op) or isinstance(reader.op, ops.Unsqueeze)):
            waiting += reader.users
    return None


@rule(op.Transpose("x", perm=...), fidelity=ROUNDING, proves_shape=True)
def absorb_transpose(b: Rewriter, root: Ref, x: Ref) -> None:
    """A Transpose whose result is flattened for a fully connected layer goes into the order of the layer's weights."""
    if layer := _first_reader(root, lambda op: isinstance(op, LaidOut) and op.layout):
        layout, is_input = layer.as_a(LaidOut).layout, x in b.module.inputs
        why = "keeps its layout. SetInputLayout changes that" if is_input else "cannot work in that layout"
        raise Refusal("[{2} is in {1} already|{0} needs {1}, and {2} {3}]", layer, layout, x, why)
    for reader in root.users:
        require(
            not isinstance(reader.op, Fn | Tuple | Let),
            "{} is [no output|an output, and outputs keep their layout]",
            root,
        )
        require(isinstance(reader.op, Reshaping), "{} [can|cannot] work in the layout of {}", reader, x)
    flat = root.users[0]
    layers = [each for each in flat.users if isinstance(each.op, Gemm | MatMul) and each.operands[0] == flat]
    is_for_layers = root.user_count == 1 and len(layers) == flat.user_count and flat.rank == 2
    require(is_for_layers, "{} [only feeds layers|needs the elements in the order that the Transpose gives]", flat)
    perm, inner = perm_of(root), root.tensor_type.with_shape(root.shape[1:]).static_shape
    require(perm[0] == 0 and inner and flat.shape[1] == math.prod(inner), "{} [keeps|does not keep] the batch", flat)
    rows = b.Reshape(x, [-1, math.prod(inner or ())])
    for layer in layers:
        weight, is_turned = layer.operands[1], getattr(layer.op, "transB", 0)
        require(
            weight.rank == 2 and not getattr(layer.op, "transA", 0), "{} [multiplies|does not multiply] rows", layer
        )
        by_output = weight if is_turned else b.Transpose(weight, perm=(1, 0))
        spread = b.Transpose(b.Reshape(by_output, [-1, *(inner or ())]), perm=inverse(perm))
        by_output = b.Reshape(spread, [-1, rows.shape[1]])
        new = b.fold(by_output if is_turned else b.Transpose(by_output, perm=(1, 0)))
        b.replace(layer, b.like(layer, rows, new, layer.input(2)))
    b.matched += [flat.id, *(layer.id for layer in layers)]
