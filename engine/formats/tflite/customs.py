"""Custom operators: TensorFlow's own, and the one that ends its SSD and EfficientDet models."""

from __future__ import annotations

import numpy as np

from passlens.engine.formats.tflite.operation import CUSTOMS, Operation, builtin
from passlens.engine.formats.tflite.operator_options import custom_options
from passlens.engine.ir import Builder, Ref, dtypes, require
from passlens.engine.ops import Rare
from passlens.engine.ops.extensions.tensorflow import CUSTOM

_DETECTIONS_PER_CLASS = 100


@builtin(*CUSTOM, table=CUSTOMS)
def _tensorflow(n: Operation) -> Ref:
    return n.b.add(CUSTOM[n.name].of(custom_options(n.table), [result.type for result in n.results]), *n.reals)


@builtin("Erf", "FlexErf", table=CUSTOMS)
def _erf(n: Operation) -> Ref:
    return n.b.Erf(*n.reals)


def _corners(b: Builder, offsets: Ref, anchors: Ref, scales: list[float]) -> Ref:
    """Boxes as (top, left, bottom, right), from their offsets to anchors (y, x, height, width)."""
    offsets = b.Div(b.Slice(offsets, [0], [4], [-1]), np.array(scales, np.float32))
    shift, growth, centre, size = (b.Slice(x, [i], [i + 2], [-1]) for x in (offsets, anchors) for i in (0, 2))
    middle, half = b.Add(b.Mul(shift, size), centre), b.Mul(b.Mul(b.Exp(growth), size), 0.5)
    return b.Concat(b.Sub(middle, half), b.Add(middle, half), axis=-1)


@builtin("TFLite_Detection_PostProcess", table=CUSTOMS)
def _detections(n: Operation) -> list[Ref]:
    """The boxes, classes and scores of the best detections, padded with zeros, and their number."""
    b, options, (offsets, scores, anchors) = n.b, dict(custom_options(n.table)), n.reals
    require(options["max_classes_per_detection"] == 1, "each detection has one class")
    most, by_class = int(options["max_detections"]), options.get("use_regular_nms")
    boxes = _corners(b, offsets, anchors, [options[f"{axis}_scale"] for axis in "yxhw"])
    # The classes may follow one for the background.
    scores = b.Slice(scores, [-options["num_classes"]], [scores.static_shape[2]], [2])
    rivals = b.Transpose(scores if by_class else b.ReduceMax(scores, [2]), perm=(0, 2, 1))
    each = options.get("detections_per_class", _DETECTIONS_PER_CLASS) if by_class else most
    # A score at the threshold counts here, and not in ONNX.
    least = np.nextafter(np.float32(options["nms_score_threshold"]), np.float32(-np.inf))
    overlap = np.float32(options["nms_iou_threshold"])
    kept = b.add(Rare(op_type="NonMaxSuppression"), boxes, rivals, [each], overlap, least)
    count = b.Min(b.Shape(kept, end=1), [most])
    best = b.TopK(b.GatherND(rivals, kept), count, outputs=2)
    kept = b.Gather(kept, b.item(best, 1))
    classes, places = (b.Gather(kept, np.int64(column), axis=1) for column in (1, 2))
    if not by_class:
        classes = b.Gather(b.ArgMax(b.Squeeze(scores, [0]), axis=1, keepdims=0), places)

    def padded(found: Ref, *more: int) -> Ref:
        pads = b.Concat([0], b.Sub([most], count), axis=0)
        return b.Reshape(b.Pad(found, pads, None, [0]), [1, most, *more])

    return [
        padded(b.Gather(b.Squeeze(boxes, [0]), places), 4),
        padded(b.Cast(classes, to=dtypes.FLOAT32)),
        padded(b.item(best, 0)),
        b.Cast(count, to=dtypes.FLOAT32),
    ]
