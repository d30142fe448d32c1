"""What export does about nodes that an opset, or ONNX Runtime, lacks in their element type or with their attributes."""

import numpy as np
import onnx
import onnxruntime
import pytest

from passlens.engine import formats
from passlens.engine.debug.comparing.summary import gain_from_opset
from passlens.engine.errors import ExportError
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.onnx_target import ONNX
from passlens.engine.formats.text import parse
from passlens.engine.ir import dtypes
from passlens.engine.targets import runtime_kernels
from support import runtime_kernels as installed
from support.models import floats, model, op_types, round_trip
from support.oracle import assert_same, runtime_outputs

INTEGERS = "i8 u8 i16 u16 i32 u32 i64"
NUMBERS = f"{INTEGERS} f16 f32 f64"
# An expression over %x and %y of the shape [1, 4, 2, 2], and the element types to try it in.
EXPRESSIONS = {
    "Where(bool[true, false], %x, %y)": f"bool u64 {NUMBERS}",
    "ArgMax(%x, axis=1)": f"bool {NUMBERS}",
    "Pad(%x, [0, 0, 1, 0, 0, 0, 0, 1])": f"bool {NUMBERS}",
    'Pad(%x, [0, 0, 1, 0, 0, 0, 0, 1], mode="reflect")': f"bool {NUMBERS}",
    "SpaceToDepth(%x, blocksize=2)": f"bool u64 {NUMBERS}",
    'DepthToSpace(%x, blocksize=2, mode="CRD")': f"bool u64 {NUMBERS}",
    "ReduceMax(%x, [1])": f"bool {NUMBERS}",
    "ReduceMin(%x, [1])": f"bool {NUMBERS}",
    "TopK(%x, [2], axis=1, outputs=2).0": NUMBERS,
    "MaxPool(%x, kernel_shape=[2, 2])": "i8 u8 i16 i32 f16 f32 f64",
    "Trilu(%x)": f"bool {NUMBERS}",
    "NonZero(%x)": f"bool {NUMBERS}",
    "Equal(%x, %y)": f"bool {NUMBERS}",
    "LessOrEqual(%x, %y)": NUMBERS,
    "Max(%x, %y)": NUMBERS,
    "Relu(%x)": "i8 i16 i32 i64 f16 f32 f64",
    "PRelu(%x, %y)": "i32 i64 f16 f32 f64",
    "Mod(%x, %y)": NUMBERS,
    "Mul(Sub(%x, %y), %y)": NUMBERS,
    "Neg(%x)": "i8 i16 i32 i64",
    "Sum(%x, %y, %x)": NUMBERS,
    "MatMul(%x, %y)": NUMBERS,
    "CumSum(%x, 1)": NUMBERS,
}


def data(name, seed):
    values = np.random.default_rng(seed).integers(1, 127, (1, 4, 2, 2)) * np.int64([[1, -1], [-1, 1]])
    if name == "bool":
        return values % 2 == 0
    return (values / 16 if name.startswith("f") else values).astype(dtypes.dtype_of(name))


def assert_loads_and_agrees(module, feed, opset):
    exported = to_proto(module, opset)
    onnx.checker.check_model(exported, full_check=True)
    assert ONNX.at(opset).obstacles(module) == []
    assert_same(runtime_outputs(exported, feed), execute(module, feed))
    return exported


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_every_element_type_loads_and_gives_the_executors_values(expression, opset):
    for name in EXPRESSIONS[expression].split():
        module = parse(f"fn main(%x: {name}[1, 4, 2, 2], %y: {name}[1, 4, 2, 2]) {{ {expression} }}")
        assert_loads_and_agrees(module, {"x": data(name, 0), "y": data(name, 1)}, opset)


def test_the_greatest_of_no_elements_stays_within_the_narrow_type():
    module = parse("fn main(%x: i16[n]) { ReduceMax(%x) }")
    (found,) = runtime_outputs(to_proto(module, 21), {"x": np.zeros(0, np.int16)}).values()
    assert found.tolist() == [-(2**15)]


def test_a_node_that_loads_is_left_alone_and_so_is_bfloat16():
    for name in ("f32", "f16", "bf16"):
        assert op_types(to_proto(parse(f"fn main(%x: {name}[2, 2]) {{ MatMul(Erf(%x), %x) }}"))) == ["Erf", "MatMul"]


def test_an_element_type_that_nothing_can_replace_is_refused_if_invalid_and_reported_if_it_only_will_not_load():
    with pytest.raises(ExportError, match=r"Sqrt .* allows i32"):
        to_proto(parse("fn main(%x: i32[2]) { Sqrt(%x) }"))
    module = parse("fn main(%x: f64[1, 1, 3], %w: f64[1, 1, 1]) { Conv(%x, %w) }")
    assert op_types(to_proto(module)) == ["Conv"]
    assert "no CPU kernel for Conv on f64" in ONNX.obstacles(module)[0]


ZERO_POINT = "float[4] s = {0.1, 0.2, 0.3, 0.4}, int16[4] z = {0, 5, -900, 7}"
BLOCKS = "float[2,2] s = {0.1, 0.2, 0.3, 0.4}"
# The opset, the constants, the nodes and the result, on x of the shape [2, 4].
CONVERSIONS = [
    (14, "int64[2] s = {4, 2}", "y = Reshape<allowzero = 1>(x, s)", "float[?,?]"),
    (15, "", "y = Shape<start = 1>(x)", "int64[?]"),
    (15, "", "y = Shape<start = -5, end = -1>(x)", "int64[?]"),
    (18, "", "z, y = Split<axis = 1, num_outputs = 2>(x)", "float[?,?]"),
    (19, "int64[4] p = {1, 3, 0, 2}", 'y = Pad<mode = "wrap">(x, p)', "float[?,?]"),
    (21, "float s = {0.1}", "y = QuantizeLinear<output_dtype = 3>(x, s)", "int8[?,?]"),
    (21, ZERO_POINT, "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", "float[?,?]"),
    (21, BLOCKS, "q = QuantizeLinear<block_size = 2>(x, s) y = DequantizeLinear<block_size = 2>(q, s)", "float[?,?]"),
    (21, "float s = {0.5}, int4[4] w = {33, 127}", "d = DequantizeLinear(w, s) y = Add(x, d)", "float[?,?]"),
    (28, "float[4] d = {0.3, -0.3, 0.7, -2}", "y = Mod(x, d)", "float[?,?]"),
]


@pytest.mark.parametrize(("opset", "constants", "nodes", "result"), CONVERSIONS, ids=[case[2] for case in CONVERSIONS])
def test_a_newer_form_is_converted_down(opset, constants, nodes, result):
    original = model(f"g (float[n,m] x) => ({result} y) {constants and f'<{constants}>'} {{ {nodes} }}", opset)
    feed = {"x": floats(2, 4)}
    assert_same(runtime_outputs(to_proto(formats.load(original), 13), feed), runtime_outputs(original, feed))


@pytest.mark.parametrize(("given", "asked"), [((2, 6), [4, 3]), ((2, 6), [-1, 3]), ((0, 6), [5, 0]), ((3, 0), [0, 2])])
def test_a_reshape_that_allows_zeros_keeps_them_at_opset_13(given, asked):
    original = model("g (float[n,m] x, int64[2] s) => (float[?,?] y) { y = Reshape<allowzero = 1>(x, s) }", 14)
    round_trip(original, {"x": floats(*given), "s": np.int64(asked)}, opset=13)


def test_an_uneven_split_of_an_unknown_size_is_measured_at_run_time():
    original = model("g (float[n] x) => (float[?] y, float[?] z) { y, z = Split<num_outputs = 2>(x) }")
    feed = {"x": floats(5)}
    assert_same(runtime_outputs(to_proto(formats.load(original, opset=13)), feed), runtime_outputs(original, feed))


def test_a_sequence_is_copied_without_identity_before_opset_14():
    identity = model("g (seq(float[2]) x) => (seq(float[2]) y) { y = Identity(x) }", 16)
    round_trip(identity, {"x": [floats(2), -floats(2)]}, {"x": []}, opset=13)
    body = "b (int64 i, bool c, seq(float[2]) q) => (bool d, seq(float[2]) q) { d = Identity(c) }"
    nodes = f"s = SequenceConstruct(x, x) t = Loop<body = {body}>(n, , s) y = ConcatFromSequence<axis = 0>(t)"
    round_trip(model(f"g (float[2] x, int64 n) => (float[?] y) {{ {nodes} }}", 13), {"x": floats(2), "n": np.array(2)})


def test_an_opset_without_a_kernel_is_avoided_or_reported():
    pool = model("g (float[1,2,3] x) => (float[1,2,1] y) { y = GlobalLpPool<p = 3>(x) }")
    round_trip(pool, {"x": floats(1, 2, 3)}, opset=22)
    noise = formats.load(model("g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }"))
    assert ONNX.at(21).obstacles(noise) == []
    (obstacle,) = ONNX.at(23).obstacles(noise)
    assert obstacle.endswith("no CPU kernel for RandomNormalLike at opset 23. It has one at opset 21")
    with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
        runtime_outputs(to_proto(noise, 23), {"x": floats(2)})


@pytest.mark.parametrize(("opset", "ir_version"), [(9, 4), (13, 7), (17, 8), (18, 10), (23, 11)])
def test_the_ir_version_follows_the_opset(opset, ir_version):
    original = model("g (float[2] x) => (float[2] y) { y = Relu(x) }", 18, 10)
    assert round_trip(original, {"x": floats(2)}, opset=opset).ir_version == ir_version


def test_the_ir_version_stays_high_enough_for_the_types_of_other_domains():
    original = model("g (int4[2] x) => (float[2] y) { y = my.Unpack(x) }", 23, 11)
    assert to_proto(formats.load(original), 13).ir_version == 10


@pytest.mark.parametrize("opset", [None, 23])
def test_a_model_without_standard_operators_gains_no_opset(opset):
    original = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["ai.onnx.ml" : 1]> g (float[1,2] x) => (float[1,2] y) '
        "{ y = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x) }"
    )
    exported = round_trip(original, {"x": floats(1, 2)}, opset=opset)
    assert (exported.ir_version, exported.opset_import) == (7, original.opset_import)


def test_the_table_of_kernels_is_that_of_the_installed_runtime():
    if onnxruntime.__version__ == runtime_kernels.release() and onnx.defs.onnx_opset_version() > 28:
        assert installed.table() == runtime_kernels.TABLE.read_text("utf-8")
    else:
        pytest.skip(f"the table is of ONNX Runtime {runtime_kernels.release()}; renew it with {installed.__file__}")


def test_only_an_opset_that_loads_is_recommended():
    norm = "Div(%x, Sqrt(Add(ReduceMean(Mul(%x, %x), [-1]), 0.001)))"
    gelu = "Mul(Mul(%x, Add(Erf(Div(%x, 1.4142135)), 1.0)), 0.5)"
    quiet, noisy = (
        parse(f"opset 17 fn main(%x: f32[2, 4]) {{ ({norm}, {gelu}, {last}) }}")
        for last in ("%x", "RandomNormalLike(%x)")
    )
    assert gain_from_opset(quiet)[::2] == (23, ["Gelu", "RMSNormalization"])
    assert gain_from_opset(noisy)[::2] == (20, ["Gelu"])
