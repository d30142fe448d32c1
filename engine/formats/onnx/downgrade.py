"""Converting our operators to their form in the opset that is written."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto

from passlens.engine.formats.onnx.metadata import opset_of_file
from passlens.engine.formats.onnx.schemas import EVERY_OPSET, Schema, Spelling, is_list, moved_attributes, schema_of
from passlens.engine.formats.onnx.upgrade import GRID_SAMPLE_MODES
from passlens.engine.ir import Builder, Operator, Ref, Refusal, dtypes, known, require
from passlens.engine.ops import Legacy, Rare
from passlens.engine.ops.foreign import standard

# Values of attributes that came later than the attribute.
_VALUES_SINCE = {
    ("Pad", "wrap"): 19,
    ("Resize", "half_pixel_symmetric"): 19,
    ("ScatterElements", "max"): 18,
    ("ScatterElements", "min"): 18,
    ("ScatterElements", "mean"): 29,
    ("ScatterND", "mean"): 29,
    ("ScatterND", "max"): 18,
    ("ScatterND", "min"): 18,
}
_NEGATIVE_AXES_SINCE = 11
_NOOP_REDUCTIONS = {"ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceLogSumExp"}


def downgrade(b: Builder, ref: Ref, inputs: list[Ref | None], opset: int) -> Spelling | Ref:
    """How `opset` spells a node, or other nodes that give its value. Refuses if there is no way."""
    op = ref.node.op
    if isinstance(op, Legacy):
        require(opset in op.opsets, "the opset [is|is not] below {}", op.opsets.stop)
        attrs = {name: value for name, value in op.attrs.items() if name not in ("op_type", "outputs")}
        return Spelling(op.label, attrs, inputs, op.outputs)
    if isinstance(op, Rare):
        node = Spelling(op.op_type, dict(op.attributes), inputs, op.outputs)
        if op.version:
            same = op.domain or schema_of(op.op_type, opset) is schema_of(op.op_type, op.version)
            require(same, "the opset [defines|does not define] it as opset {} does", op.version)
            return node
    else:
        hint = "" if type(op).__module__.startswith("passlens.engine.") else ", and its class has no domain"
        require(op.since is not None, f"it [is|is not] an operator of ONNX{hint}")
        node = Spelling(op.name, {}, inputs, op.outputs)
    newest = known(schema_of(node.op_type), "it [is|is not] an operator of ONNX")
    if not isinstance(op, Rare):
        node.attrs = _attributes(op, newest)
    since, convert = _SPECIAL_CASES.get(node.op_type, (0, None))
    if convert and opset < since and (replacement := convert(b, node, opset)):
        return replacement
    if opset < newest.version and node.attrs.get("noop_with_empty_axes"):
        _reduce_nothing(node, opset)
    schema = schema_of(node.op_type, opset)
    if schema is None or schema.deprecated:
        raise Refusal("the opset [has|lacks] this operator")
    if schema is not newest:
        _to_schema(node, schema, schema_of(node.op_type) or newest)
        if opset < _NEGATIVE_AXES_SINCE:
            _count_axes_from_the_front(node)
    return node


def _attributes(op: Operator, schema: Schema) -> dict[str, Any]:
    kind: Any = type(op)
    attrs = dict(_always_written(kind, schema))
    for name, value in op.attrs.items():
        if name not in ("outputs", "stated_shapes"):
            require(name in schema.kinds, "ONNX [has|lacks] the attribute {}", name)
            attrs[name] = dtypes.onnx_code(value) if isinstance(value, np.dtype) else value
    return {name: value for name, value in attrs.items() if value is not None} if attrs else attrs


@cache
def _always_written(kind: type[Operator], schema: Schema) -> dict[str, Any]:
    """The defaults of the class that the schema does not have too."""
    ours = {name: value for name, value in kind.defaults.items() if name in schema.kinds and value is not None}
    ours = {name: dtypes.onnx_code(value) if isinstance(value, np.dtype) else value for name, value in ours.items()}
    return {n: v for n, v in ours.items() if n in schema.required or (v != () and v != schema.defaults.get(n, v))}


def _to_schema(node: Spelling, schema: Schema, newest: Schema) -> None:
    for name, value in list(node.attrs.items()):
        if name not in schema.kinds:
            neutral = value == newest.defaults.get(name, ()) or (name == "dilations" and set(value) == {1})
            require(neutral, "the opset [has|lacks] the attribute {}", name, found=value)
            del node.attrs[name]
        elif type(value) is str:
            require(
                _VALUES_SINCE.get((node.op_type, value), 0) <= schema.version,
                "the opset [has|lacks] {}={}",
                name,
                value,
            )
    for name, position in moved_attributes(schema, newest).items():
        if source := node.input(position):
            node.attrs[name] = _as_attribute(source, name, schema.kinds[name])
            node.inputs[position] = None
            if node.attrs[name] == () and name not in schema.required:
                del node.attrs[name]
    for position in range(schema.max_inputs, len(node.inputs)):
        name = dict(enumerate(newest.input_names)).get(position, str(position))
        require(node.inputs[position] is None, "the opset [has|lacks] the input {}", name)
    require(node.outputs <= schema.max_outputs, "the opset [has|does not have] {} outputs for it", node.outputs)


def _as_attribute(source: Ref, name: str, kind: int) -> Any:
    values = _known_values(source, name)
    if is_list(kind):
        return values
    require(len(values) == 1, "{} [is|is not] one number", name)
    if kind == AttributeProto.FLOAT and name != "ratio":
        with np.errstate(over="ignore"):
            require(
                float(np.float32(values[0])) == values[0] or values[0] != values[0], "{} [is|is not] a float32", name
            )
    return values[0]


def _known_values(source: Ref, name: str) -> tuple[Any, ...]:
    if source.is_const:
        return tuple(source.array.ravel().tolist())
    return known(getattr(source.type, "ints", None), "{} [is|is not] a constant", name, found=source)


def _count_axes_from_the_front(node: Spelling) -> None:
    rank = getattr(node.inputs[0] and node.inputs[0].type, "rank", None) if node.inputs else None
    if rank is None or node.op_type == "OneHot":
        return
    if (axis := node.attrs.get("axis", 0)) < 0:
        node.attrs["axis"] = axis + rank
    if axes := node.attrs.get("axes"):
        rank += len(axes) if node.op_type == "Unsqueeze" else 0
        axes = [axis + rank if axis < 0 else axis for axis in axes]
        node.attrs["axes"] = tuple(sorted(axes) if node.op_type == "Squeeze" else axes)  # onnx took them to ascend


def _reduce_nothing(node: Spelling, opset: int) -> None:
    schema, axes = schema_of(node.op_type, opset), node.input(1)
    if schema and "noop_with_empty_axes" not in schema.kinds:
        del node.attrs["noop_with_empty_axes"]
        if not (axes and _known_values(axes, "axes")):
            require(node.op_type in _NOOP_REDUCTIONS, "it reduces [some|no] axis")
            node.op_type, node.attrs, node.inputs = "Identity", {}, node.inputs[:1]


def _data(node: Spelling) -> Ref:
    return known(node.input(0), "it has [an|no] input")


def _softmax(b: Builder, node: Spelling, opset: int) -> Ref | None:
    x, axis = _data(node), node.attrs.setdefault("axis", -1)
    if axis == -1 or all(dim == 1 for dim in x.shape[axis:][1:]):
        return None
    swap = list(range(x.rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return b.Transpose(b.add(standard(node.op_type), b.Transpose(x, perm=swap)), perm=swap)


def _resize_all_axes(b: Builder, node: Spelling) -> Ref:
    """The same Resize with a scale or a size for every axis, in place of `axes`."""
    require(node.attrs.get("coordinate_transformation_mode") != "tf_crop_and_resize", "it crops [no|a] region")
    x, sizes = _data(node), node.input(3)
    axes = [axis % x.rank for axis in node.attrs.pop("axes")]
    if sizes and sizes.tensor_type.size != 0:
        shape = x.tensor_type.static_shape
        position, unchanged = 3, b.const(shape) if shape else b.Shape(x)
    else:
        position, unchanged = 2, b.const([1.0] * x.rank, dtypes.FLOAT32)
    whole = b.ScatterElements(unchanged, axes, node.input(position))
    node.set_input(position, b.fold(whole) if all(each.is_const for each in whole.operands) else whole)
    return b.Resize(*node.inputs, **node.attrs)


def _resize(b: Builder, node: Spelling, opset: int) -> Ref | None:
    if node.attrs.get("axes"):
        return _resize_all_axes(b, node)
    if opset < 13:
        _resize_before_13(b, node, opset)
    return None


def _resize_before_13(b: Builder, node: Spelling, opset: int) -> None:
    if opset >= 11:
        for position in (1, 2):
            node.set_input(position, node.input(position) or b.const([], dtypes.FLOAT32))
        return
    attrs, scales = (
        node.attrs,
        known(node.input(2), "it is given [scales, not sizes|sizes, and this opset takes only scales]"),
    )
    mode = attrs.get("mode", "nearest")
    require(attrs.pop("coordinate_transformation_mode", "") == "asymmetric", "its coordinates [are|are not] asymmetric")
    require(mode in ("nearest", "linear"), "its mode is nearest or linear")
    rounding = attrs.pop("nearest_mode", "")
    if scales.is_const:
        grows, shrinks = (scales.array > 1).any(), (scales.array < 1).any()
        require(opset == 10 or not shrinks, "[no|an] axis shrinks")
        fits = (not grows or rounding == "floor") and (not shrinks or rounding == "ceil")
    else:
        fits = opset < 10 and rounding == "floor"
    require(mode == "linear" or fits, "it rounds down where it grows, and up where it shrinks")
    require(attrs.keys() <= {"mode"}, "the opset [has|lacks] its attributes", found=", ".join(attrs))
    node.op_type, node.inputs[1:] = "Resize" if opset == 10 else "Upsample", [scales]


def _split(b: Builder, node: Spelling, opset: int) -> None:
    node.attrs.pop("num_outputs", None)
    if node.input(1):
        return
    if opset >= 18:
        node.attrs["num_outputs"] = node.outputs
    elif opset_of_file(b.module.info) >= 18 or getattr(_data(node).type, "static_shape", None):
        # Only from opset 18 on may the last part be shorter.
        size = _data(node).shape[node.attrs.get("axis", 0)]
        if size % node.outputs != 0:
            require(isinstance(size, int), "the parts are equal or their sizes are known", found=size)
            part = -(-size // node.outputs)
            node.set_input(1, b.const([part] * (node.outputs - 1) + [size - part * (node.outputs - 1)]))


def _slice(b: Builder, node: Spelling, opset: int) -> None:
    if steps := node.input(4):
        require(set(_known_values(steps, "steps")) <= {1}, "[every|not every] step is 1")
        node.inputs[4] = None


def _pad(b: Builder, node: Spelling, opset: int) -> None:
    if axes := node.input(3):
        pads = np.zeros((2, _data(node).rank), np.int64)
        given = _known_values(known(node.input(1), "it has [pads|no pads]"), "pads")
        pads[:, list(_known_values(axes, "axes"))] = np.reshape(given, (2, -1))
        node.inputs[1], node.inputs[3] = b.const(pads.ravel()), None


def _clip(b: Builder, node: Spelling, opset: int) -> None:
    """If the bounds cross, the upper one wins. ONNX Runtime refuses such bounds as attributes."""
    low, high = node.input(1), node.input(2)
    if low and high and _known_values(low, "min") > _known_values(high, "max"):
        node.inputs[1] = high


def _gemm(b: Builder, node: Spelling, opset: int) -> None:
    if not node.input(2):
        node.set_input(2, b.const([0], _data(node).dtype))


def _dropout(b: Builder, node: Spelling, opset: int) -> Ref | None:
    if training := node.input(2):
        require(not any(_known_values(training, "training_mode")), "it [is not|is] training")
        node.inputs[2] = None
    if node.outputs > 1 and opset_of_file(b.module.info) >= 12:  # ONNX Runtime gives an older one a false mask
        return b.tuple_([b.Identity(_data(node)), b.Expand(np.True_, b.Shape(_data(node)))])
    require(opset >= 10 or node.outputs == 1, "its mask [is not|is] used")
    node.attrs.pop("seed", None)
    return None


def _scatter(b: Builder, node: Spelling, opset: int) -> None:
    require(node.attrs.pop("reduction", "none") == "none", "it has [no|a] reduction")
    node.op_type = "Scatter"


def _grid_sample(b: Builder, node: Spelling, opset: int) -> None:
    require(getattr(_data(node).type, "rank", None) in (4, None), "it [samples|does not sample] an image")
    if mode := node.attrs.get("mode"):
        node.attrs["mode"] = {new: old for old, new in GRID_SAMPLE_MODES.items()}.get(mode, mode)


def _roi_align(b: Builder, node: Spelling, opset: int) -> None:
    mode = node.attrs.pop("coordinate_transformation_mode", "half_pixel")
    require(mode == "output_half_pixel", "its coordinates [are|are not] output_half_pixel", found=mode)


def _dft(b: Builder, node: Spelling, opset: int) -> None:
    if not node.input(2):
        node.attrs["axis"] = -2


def _quantise(b: Builder, node: Spelling, opset: int) -> None:
    scale = known(node.input(1), "it has [a|no] scale")
    if opset_of_file(b.module.info) >= 13:
        require(scale.tensor_type.size == 1, "it has [one scale|several scales]", found=scale.type)
    node.attrs.pop("axis", None)


def _mod(b: Builder, node: Spelling, opset: int) -> None:
    is_float = dtypes.is_float(getattr(_data(node).type, "dtype", dtypes.INT64))
    require(node.attrs.get("fmod") or not is_float, "the opset [has|lacks] the modulo of floats")


def _refuse(b: Builder, node: Spelling, opset: int) -> None:
    raise Refusal("the opset defines it [in the same way|differently]")


#: What the schemas do not tell: for each operator, the first opset that needs no help, and the help.
_SPECIAL_CASES: dict[str, tuple[int, Callable[[Builder, Spelling, int], Ref | None]]] = {
    "Clip": (11, _clip),
    "DFT": (20, _dft),
    "DequantizeLinear": (13, _quantise),
    "Dropout": (12, _dropout),
    "Gemm": (11, _gemm),
    "GridSample": (20, _grid_sample),
    "GroupNormalization": (21, _refuse),
    "HammingWindow": (29, _refuse),
    "Hardmax": (13, _softmax),
    "LogSoftmax": (13, _softmax),
    "Mod": (28, _mod),
    "Pad": (18, _pad),
    "QuantizeLinear": (13, _quantise),
    "Resize": (18, _resize),
    "RoiAlign": (16, _roi_align),
    "Scan": (9, _refuse),
    "ScatterElements": (11, _scatter),
    "Slice": (10, _slice),
    "Softmax": (13, _softmax),
    "Split": (EVERY_OPSET, _split),
}
