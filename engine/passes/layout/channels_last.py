"""Moving the channels of every image in a model to the last axis."""

from __future__ import annotations

from passlens.engine.ir import Fn, Item, Let, Module, Ref, TensorType, Transaction, Tuple, TupleType, Type, require
from passlens.engine.layout import Placed, Propagation, Site, can_follow
from passlens.engine.ops import LaidOut, Relayout, Shape, Transpose
from passlens.engine.passes.layout.base import TO_NHWC, LayoutPass
from passlens.engine.rewrite import ROUNDING, LossyWith

_THERE = (0, 2, 3, 1)
_BACK = (0, 3, 1, 2)


class _ChannelsLast(Propagation):
    """The policy of ConvertNCHWToNHWC."""

    folds = transposes = True

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.unconverted = _channels_first_nodes(module)

    def place(self, site: Site) -> Placed | None:
        call = site.call
        if not isinstance(call.op, LaidOut):
            return None
        require(not call.op.layout, "{} is [not converted yet|already converted]", call)
        return site.relaid(call.op.in_layout(TO_NHWC.dst))

    def lead(self, site: Site, pending: Relayout | None) -> Relayout | None:
        return pending or (TO_NHWC if site.call.id in self.unconverted else None)


def _is_image(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.rank == 4


def _channels_first_nodes(module: Module) -> set[int]:
    """The calls on rank-4 data that have no layout attribute, but for weights and regions that are NHWC already.

    Such a region is connected to a Transpose into NHWC above it, one out of NHWC below it, or an NHWC operator.
    """
    constant: set[int] = set()
    neighbours: dict[int, list[int]] = {}
    candidates: set[int] = set()
    converted: list[int] = []
    for ref in module:
        op, operands = ref.op, ref.operands
        if ref.is_const or (op.computes and operands and constant.issuperset(x.id for x in operands)):
            constant.add(ref.id)
        elif isinstance(op, Transpose):
            if op.perm == _THERE:
                converted.append(ref.id)
            if op.perm == _BACK:
                converted.append(operands[0].id)
        elif isinstance(op, LaidOut):
            if op.layout:
                converted += [ref.id, operands[0].id]
        elif can_follow(op) and not isinstance(op, Shape):
            linked = [
                x.id for x in operands if x.id not in constant and (_is_image(x.type) or isinstance(ref.op, Item))
            ]
            for source in linked:
                neighbours.setdefault(source, []).append(ref.id)
                neighbours.setdefault(ref.id, []).append(source)
            if op.computes and _is_image((ref if op.pointwise else operands[0]).type):
                candidates.add(ref.id)
    while converted:
        candidates.discard(id := converted.pop())
        converted += neighbours.pop(id, ())
    return candidates


class ConvertNCHWToNHWC(LayoutPass):
    """Runs every operator on rank-4 data with the channels last."""

    fidelity = LossyWith("nchw_to_nhwc_input_shape", "nchw_to_nhwc_output_shape", otherwise=ROUNDING)
    opt_level = 0
    example = """
    fn main(%x: f32[1, 3, 8, 8]) {
      %features = Conv(Pad(%x, [0, 0, 1, 1, 0, 0, 1, 1]), random f32[4, 3, 3, 3])
      %active = Relu(Mul(%features, random f32[4, 1, 1]))
      MaxPool(%active, kernel_shape=[2, 2], strides=[2, 2])
    }
    """
    #: The model's rank-4 inputs become NHWC, which changes its signature.
    nchw_to_nhwc_input_shape: bool = False
    #: The same for its outputs.
    nchw_to_nhwc_output_shape: bool = False

    def policy(self, module: Module) -> Propagation:
        return _ChannelsLast(module)

    def transform(self, module: Module) -> None:
        super().transform(module)
        if self.nchw_to_nhwc_input_shape:
            for parameter in module.inputs:
                _convert_input(module, parameter)
        if self.nchw_to_nhwc_output_shape:
            _convert_outputs(module)


def _declare_nhwc(b: Transaction, side: str, names: set[str]) -> None:
    from passlens.engine.formats.onnx.metadata import with_transposed  # listing the passes does without onnx

    b.info = with_transposed(b.info, side, names, _THERE)


def _convert_input(module: Module, old: Ref) -> None:
    if not _is_image(old.type) or old.has_default:  # one with a default is a weight
        return
    b = Transaction(module, "make_input_nhwc", old)
    new = b.var(TO_NHWC.type(old.type), old.node.value_name)
    restored = b.Transpose(new, perm=_BACK)
    main, readers = module.main, old.users
    *params, body = main.operands
    b.update(main, inputs=[*(new if each == old else each for each in params), restored if body == old else body])
    for reader in readers:
        if isinstance(reader.op, Transpose) and reader.op.perm == _THERE:
            b.replace(reader, new)
        elif reader != main:
            b.update(reader, inputs=[restored if each == old else each for each in reader.inputs])
    _declare_nhwc(b, "input", {old.node.value_name})
    b.commit()


def _convert_outputs(module: Module) -> None:
    """Each result of `main` that is an image is transposed, under whatever lets it stands."""
    holder = module.main
    while isinstance((result := holder.operands[-1]).op, Let):
        holder = result
    b = Transaction(module, "make_outputs_nhwc", holder.operands[-1])
    b.scope = module.main.as_a(Fn).scope
    count = len(result.type.fields) if isinstance(result.type, TupleType) else 0
    fields = result.operands if isinstance(result.op, Tuple) else [b.item(result, i) for i in range(count)] or [result]
    if not any(_is_image(field.type) for field in fields):
        return
    policy = _ChannelsLast(module)
    new = [policy.arrange(b, x, TO_NHWC) if _is_image(x.type) else x for x in fields]
    b.update(holder, inputs=[*holder.operands[:-1], b.tuple_(new) if count else new[0]])
    outputs = list(zip(module.info.outputs, new, fields, strict=False))
    _declare_nhwc(b, "output", {output.name for output, _, was in outputs if _is_image(was.type)})
    b.info = b.info._replace(outputs=tuple(o if x == was else o._replace(declared=x.type) for o, x, was in outputs))
    b.commit()
