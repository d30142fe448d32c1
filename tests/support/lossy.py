"""Small models for the lossy passes, and their accuracy in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from passlens import engine


def _uneven(*shape, seed=0):
    """A weight whose output channels differ in size."""
    random = np.random.default_rng(seed)
    sizes = 2 ** random.uniform(-3, 0, (shape[0], 1, 1, 1)) * 4 / np.sqrt(np.prod(shape[1:]))
    return f"f32{(random.normal(size=shape) * sizes).round(4).tolist()}"


CONVNET = f"""
opset 11
fn main(%x: f32[1, 3, 12, 12]) {{
  %a = Conv(%x, {_uneven(16, 3, 3, 3)}, pads=[1, 1, 1, 1]) <name="a">
  %entry = MaxPool(Relu(%a), kernel_shape=[2, 2], strides=[2, 2])
  %b = Conv(%entry, {_uneven(16, 16, 1, 1)}, random f32[16]) <name="b">
  %c = Conv(Relu(%b), {_uneven(16, 16, 1, 1, seed=1)}, random f32[16]) <name="c">
  %d = Conv(Relu(Add(%c, %entry)), {_uneven(16, 16, 1, 1, seed=2)}) <name="d">
  %y = Gemm(Flatten(GlobalAveragePool(Relu(%d))), random f32[10, 16], random f32[10], transB=1) <name="y">
  %y
}}
"""
MLP = """
fn main(%x: f32[16, 48]) {
  %first = MatMul(%x, random f32[48, 40]) <name="first">
  %second = MatMul(Relu(Add(%first, random f32[40])), random f32[40, 24]) <name="second">
  %second
}
"""
model_of = engine.parse


def feeds_of(model, count=8, seed=0):
    random = np.random.default_rng(seed)
    shapes = {name: type_.shape for name, type_ in model.signature}
    return [{name: random.normal(size=shape).astype("f") for name, shape in shapes.items()} for _ in range(count)]


def db_in_runtime(run, feeds=None, optimised=True):
    """Signal over error at the worst output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = []
    for module in run.start, run.result:
        session = onnxruntime.InferenceSession(engine.to_onnx(module).SerializeToString(), options)
        outputs = zip(*(session.run(None, feed) for feed in feeds or feeds_of(run.start, seed=1)), strict=True)
        results.append([np.array(each, float) for each in outputs])
    ratios = (np.square(found - want).sum() / np.square(want).sum() for want, found in zip(*results, strict=True))
    return -10 * np.log10(max(*ratios, 1e-30))


def by_runtime(model, path, feeds, **options):
    """What ONNX Runtime's static quantiser makes of a model."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    left = iter(feeds)

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(left, None)

    quantize_static(engine.to_onnx(model, 13), path, Reader(), activation_type=QuantType.QUInt8, **options)
    return path


def coarsened(path, tensor, factor=100):
    """A Q/DQ model in which the scale of one weight or activation is far too coarse."""
    model = onnx.load(path)
    constants = {each.name: each for each in model.graph.initializer}

    def change(name, how):
        array = onnx.numpy_helper.to_array(constants[name])
        constants[name].CopyFrom(onnx.numpy_helper.from_array(np.asarray(how(array), array.dtype), name))

    change(f"{tensor}_scale", lambda scale: scale * factor)
    if f"{tensor}_quantized" in constants:
        change(f"{tensor}_quantized", lambda levels: np.rint(levels / factor))
    return model
