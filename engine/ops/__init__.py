"""The operators. Importing this package registers them all, and it exports the classes that other code names.

Each file here defines a family of ONNX's operators, and `extensions` those that ONNX lacks. `common` has their base
classes and shared type rules, `kernels` the heavy array code, and `onnx` the bridge to onnx's own rules and kernels.
"""

from passlens.engine.ops import logic, rotary, transcendental  # noqa: F401
from passlens.engine.ops.activations import Clip, HardSwish, LeakyRelu, Relu
from passlens.engine.ops.arithmetic import Add, Div, Mul, Reciprocal, Sub
from passlens.engine.ops.casts import Cast, Conversion
from passlens.engine.ops.common.elementwise import Binary, Formula, Unary
from passlens.engine.ops.common.laid_out import LaidOut, Weighted
from passlens.engine.ops.common.layouts import Layout, LayoutTransform, Relayout
from passlens.engine.ops.common.windows import Window, Windowed
from passlens.engine.ops.convolutions import Conv, Convolution
from passlens.engine.ops.dropout import Dropout
from passlens.engine.ops.extensions import fake_quantisation, litert_maths, lookups, reinterpretation  # noqa: F401
from passlens.engine.ops.extensions.approximations import FastErf, FastExp, FastSoftmax, FastTanh
from passlens.engine.ops.extensions.binary_codes import Codes
from passlens.engine.ops.extensions.markers import CompilerBegin, CompilerEnd, DeviceCopy, Marker, OnDevice, StopFusion
from passlens.engine.ops.extensions.memory import AllocStorage, AllocTensor, Invoke, Kill, MemoryOperator, View
from passlens.engine.ops.extensions.packing import BitPack, BitUnpack, MatMulPacked
from passlens.engine.ops.extensions.sequence_lstm import SequenceLSTM
from passlens.engine.ops.extensions.space_to_batch import BatchToSpaceND, SpaceToBatchND
from passlens.engine.ops.extensions.sparsity import Densify, SparseLevels
from passlens.engine.ops.extensions.stored_weights import MissingData, Shuffled16x1, SparseCoordinates
from passlens.engine.ops.extensions.tensorflow import (
    AddV2,
    BatchMatMulV2,
    BroadcastTo,
    Custom,
    CustomMatMul,
    MaxPoolWithArgmax,
    SplitV,
)
from passlens.engine.ops.foreign import Foreign, Rare, Unknown, Unsupported
from passlens.engine.ops.generators import ConstantOfShape, Range
from passlens.engine.ops.indexing import Gather, ScatterElements, ScatterND
from passlens.engine.ops.legacy import BatchedScan, ElementNormalization, Legacy, OverTrailingAxes, ResizeNearest
from passlens.engine.ops.loops import Loop, Repeating, Scan
from passlens.engine.ops.movement import Concat, Expand, Pad, Transpose
from passlens.engine.ops.normalisation import BatchNormalization, GroupNormalization
from passlens.engine.ops.pools import GlobalPool, Pool
from passlens.engine.ops.products import Gemm, MatMul, Product
from passlens.engine.ops.quantisation import DequantizeLinear, DynamicQuantizeLinear, QuantizeLinear
from passlens.engine.ops.recurrent import LSTM
from passlens.engine.ops.reductions import ArgExtreme, Reduction
from passlens.engine.ops.reshaping import Reshape, Reshaping, Shape, Size, Squeeze, Unsqueeze
from passlens.engine.ops.resizing import Resize
from passlens.engine.ops.sequences import SequenceAt, SequenceConstruct, SequenceEmpty, SequenceInsert
from passlens.engine.ops.slicing import Cut, Slice, Split
from passlens.engine.ops.softmax import Exponentials, Softmax

__all__ = [
    "LSTM", "Add", "AddV2", "AllocStorage", "AllocTensor", "ArgExtreme", "BatchMatMulV2", "BatchNormalization",
    "BatchToSpaceND", "BatchedScan", "Binary", "BitPack", "BitUnpack", "BroadcastTo", "Cast", "Clip", "Codes",
    "CompilerBegin", "CompilerEnd", "Concat", "ConstantOfShape", "Conv", "Conversion", "Convolution", "Custom",
    "CustomMatMul", "Cut", "Densify", "DequantizeLinear", "DeviceCopy", "Div", "Dropout", "DynamicQuantizeLinear",
    "ElementNormalization", "Expand", "Exponentials", "FastErf", "FastExp", "FastSoftmax", "FastTanh", "Foreign",
    "Formula", "Gather", "Gemm", "GlobalPool", "GroupNormalization", "HardSwish", "Invoke", "Kill", "LaidOut", "Layout",
    "LayoutTransform", "LeakyRelu", "Legacy", "Loop", "Marker", "MatMul", "MatMulPacked", "MaxPoolWithArgmax",
    "MemoryOperator", "MissingData", "Mul", "OnDevice", "OverTrailingAxes", "Pad", "Pool", "Product", "QuantizeLinear",
    "Range", "Rare", "Reciprocal", "Reduction", "Relayout", "Relu", "Repeating", "Reshape", "Reshaping", "Resize",
    "ResizeNearest", "Scan", "ScatterElements", "ScatterND", "SequenceAt", "SequenceConstruct", "SequenceEmpty",
    "SequenceInsert", "SequenceLSTM", "Shape", "Shuffled16x1", "Size", "Slice", "Softmax", "SpaceToBatchND",
    "SparseCoordinates", "SparseLevels", "Split", "SplitV", "Squeeze", "StopFusion", "Sub", "Transpose", "Unary",
    "Unknown", "Unsqueeze", "Unsupported", "View", "Weighted", "Window", "Windowed",
]  # fmt: skip
