"""Building TFLite and Circle files with the schemas' own object classes, and LiteRT as their judge."""

import io
from collections import Counter
from typing import NamedTuple

import flatbuffers.flexbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.text import parse, to_text
from passlens.engine.formats.tflite import from_bytes
from passlens.engine.formats.tflite.describing import describe
from passlens.engine.formats.tflite.writing.model import written_model
from passlens.engine.formats.tflite.writing.serialising import serialise
from support.oracle import assert_same, runtime_outputs
from support.rewriting import rewritten


class T(NamedTuple):
    """A tensor: an input with its feed, a constant, a state, or (with only a dtype) a result."""

    role: str
    array: np.ndarray
    scale: object = None
    zero: object = 0
    axis: int = 0
    #: Further fields of the schema's Tensor.
    fields: dict = {}  # noqa: RUF012

    def q(self, scale, zero=0, axis=0):
        return self._replace(scale=scale, zero=zero, axis=axis)

    def having(self, **fields):
        return self._replace(fields=fields)


def drawn(*shape, dtype="float32", low=None, high=None):
    random = np.random.default_rng(shape)
    if np.dtype(dtype).kind == "f":
        return random.uniform(-2 if low is None else low, high or 2, shape).astype(dtype)
    least, most = {"bool": (0, 2), "uint8": (0, 256), "int16": (-30000, 30000)}.get(dtype, (-127, 128))
    return random.integers(least if low is None else low, high or most, shape).astype(dtype)


def _array(values):
    array = np.asarray(values)
    return (
        array
        if hasattr(values, "dtype")
        else array.astype({"i": "int32", "f": "float32"}.get(array.dtype.kind, array.dtype))
    )


def fed(values):
    return T("input", _array(values))


def x(*shape, **how):
    return T("input", drawn(*shape, **how))


def const(values):
    return T("const", _array(values))


def w(*shape, seed=1, **how):
    return T("const", drawn(seed + 1, *shape, **how)[seed, ...])


def text(*strings):
    """A constant vector of strings."""
    offsets = np.cumsum([4 * (len(strings) + 2), *map(len, strings)])
    data = np.array([len(strings), *offsets], "<i4").tobytes() + "".join(strings).encode()
    return const(np.frombuffer(data, np.uint8)).having(shape=[len(strings)], type=tflite.TensorType.STRING)


def state(*shape, dtype="float32"):
    return T("state", np.zeros(shape, dtype))


def out(dtype="float32", shape=()):
    return T("result", np.zeros(shape, dtype))


class Graph:
    def __init__(self, model):
        self.model, self.index = model, len(model.raw.subgraphs)
        self.raw = model.new("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        model.raw.subgraphs.append(self.raw)

    def tensor(self, spec):
        """The index of a tensor. A list or an array is a constant, an int is an index already, and None is omitted."""
        if spec is None or type(spec) is int:
            return -1 if spec is None else spec
        spec, model, index = spec if isinstance(spec, T) else const(spec), self.model, len(self.raw.tensors)
        kind = getattr(tflite.TensorType, spec.array.dtype.name.upper())
        tensor = model.new("Tensor", name=f"t{self.index}_{index}", shape=list(spec.array.shape), type=kind)
        tensor.isVariable = spec.role == "state"
        if spec.scale is not None:
            scale = np.atleast_1d(spec.scale).tolist()
            grid = {"scale": scale, "zeroPoint": [spec.zero] * len(scale), "quantizedDimension": spec.axis}
            tensor.quantization = model.new("QuantizationParameters", **grid)
        if spec.role == "const":
            tensor.buffer = len(model.raw.buffers)
            model.raw.buffers.append(model.new("Buffer", data=np.frombuffer(spec.array.tobytes(), np.uint8)))
        if spec.role == "input":
            self.raw.inputs.append(index)
            model.feed |= {spec.fields.get("name", tensor.name): spec.array} if self.index == 0 else {}
        vars(tensor).update(spec.fields)
        self.raw.tensors.append(tensor)
        return index

    def op(self, name, /, inputs, outputs=None, kind=None, custom=None, intermediates=(), **options):
        """Add an operator, whose results become the outputs. `kind` names the table of its options."""
        model = self.model
        code = 32 if custom is not None else getattr(model.schema("BuiltinOperator"), name)
        model.raw.operatorCodes.append(
            model.new("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=name)
        )
        model.raw.operatorCodes[-1].version = 2 if name == "BROADCAST_TO" else 1
        operator = model.new("Operator", opcodeIndex=len(model.raw.operatorCodes) - 1)
        operator.inputs = list(map(self.tensor, inputs))
        operator.outputs = list(map(self.tensor, outputs if isinstance(outputs, list) else [outputs or out()]))
        operator.intermediates = list(map(self.tensor, intermediates))
        if kind:
            suffix = "" if hasattr(model.schema("BuiltinOptions"), f"{kind}Options") else "2"
            setattr(operator, f"builtinOptions{suffix}", model.new(f"{kind}Options", **options))
            setattr(
                operator,
                f"builtinOptions{suffix}Type",
                getattr(model.schema(f"BuiltinOptions{suffix}"), f"{kind}Options"),
            )
        if custom:
            operator.customOptions = list(
                custom if isinstance(custom, bytes) else flatbuffers.flexbuffers.Dumps(custom)
            )
        self.raw.operators.append(operator)
        self.raw.outputs = operator.outputs
        return operator.outputs[0] if len(operator.outputs) == 1 else operator.outputs


class Model:
    def __init__(self, circle=False):
        self.circle, self.feed = circle, {}
        self.raw = self.new("Model", version=3, subgraphs=[], operatorCodes=[], buffers=[self.new("Buffer")])
        self.main = Graph(self)
        self.op = self.main.op

    def schema(self, name, suffix=""):
        if not self.circle:
            return getattr(tflite, name + suffix)
        from circle_schema.v0_10 import circle

        return getattr(getattr(circle, name), name + suffix)

    def new(self, table, /, **fields):
        made = self.schema(table, "T")()
        assert fields.keys() <= vars(made).keys()
        vars(made).update(fields)
        return made

    def to_bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.raw.Pack(builder), b"CIR0" if self.circle else b"TFL3")
        return bytes(builder.Output())

    def load(self):
        return from_bytes(memoryview(self.to_bytes()))

    def litert(self, delegates=False, content=None):
        return next(self.litert_calls([self.feed], delegates, content))

    def litert_calls(self, feeds, delegates=False, content=None):
        """The results of one interpreter for each feed in turn. `content` is a file to run in the model's place."""
        resolver = OpResolverType.AUTO if delegates else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        runner = Interpreter(model_content=content or self.to_bytes(), experimental_op_resolver_type=resolver)
        for tensor in runner.get_input_details():
            runner.resize_tensor_input(tensor["index"], self.feed[tensor["name"]].shape)
        runner.allocate_tensors()
        for feed in feeds:
            for tensor in runner.get_input_details():
                runner.set_tensor(tensor["index"], feed[tensor["name"]])
            runner.invoke()
            results = {tensor["name"]: runner.get_tensor(tensor["index"]) for tensor in runner.get_output_details()}
            yield {name: a.astype(str).astype(object) if a.dtype.kind in "OS" else a for name, a in results.items()}


def single(*args, circle=False, **options):
    model = Model(circle)
    model.op(*args, **options)
    return model


def written(module, circle=False):
    serialise(written_model(module, circle), file := io.BytesIO())
    return file.getvalue()


def builtins_in(content):
    return Counter(describe(memoryview(content)).builtin_counts)


def assert_same_bits(got, want):
    assert list(got) == list(want)
    for name, array in want.items():
        np.testing.assert_array_equal(got[name], array, strict=True)


def assert_written_back(model, module, want):
    """The file that is written from `module` has the model's builtins, and LiteRT gives `want` for it bit for bit."""
    content = written(module)
    assert builtins_in(content) == builtins_in(model.to_bytes()) - Counter(HASHTABLE_SIZE=1)  # which is a constant
    assert_same_bits(model.litert(content=content), want)


def assert_computes(model, want=None):
    """As read, as text, after the presets and exported, the model gives LiteRT's results, to one step if quantised.

    If it is LiteRT that gives them, the model is written back too.
    """
    is_litert = want is None
    module, want = model.load(), model.litert() if want is None else want
    quantised = {output.name for output in module.info.outputs if output.declared.quant}
    reparsed, optimised = (
        parse(to_text(module, whole=True)),
        [rewritten(module, p).result for p in ("default", "luci-O1")],
    )
    if is_litert:
        assert_written_back(model, reparsed, want)
    results = [execute(each, model.feed) for each in (module, reparsed, *optimised)]
    exported = [runtime_outputs(to_proto(each), model.feed) for each in (module, *optimised)]
    for got in results + exported:
        assert list(got) == list(want)
        for name, array in got.items():
            if name in quantised:
                assert (array.dtype, array.shape) == (want[name].dtype, want[name].shape)
                assert np.abs(array.astype(int) - want[name]).max() <= 1
            else:
                assert_same(array, want[name])
    for name in quantised:
        assert_same(results[2][name], results[0][name])
    return module
