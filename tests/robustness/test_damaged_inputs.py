"""Whatever is done to an input, each command gives a result or a short refusal."""

import random
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

from passlens import engine
from passlens.engine.errors import ExportError, ModelError
from passlens.engine.formats.text import parse
from passlens.engine.passes import all_passes
from support import damage
from support.flatbuffer_models import single, w, x

ROUNDS = 60
MODELS = ("example:control_flow", "example:FoldAffine", "example:RegroupMovement", "example:FuseRmsNorm")


def assert_clean(result, context):
    reasons = {0: "", 1: "differ", 2: "", 3: "could not be checked"}
    assert result.exit_code in reasons and reasons[result.exit_code] in result.output, context
    assert "internal error" not in result.stderr, (context, result.stderr)
    assert len(result.stderr) < 1200, context
    assert "\x1b" not in result.output, context


@cache
def sound(model, ending):
    if ending == ".tflite":
        return single("FULLY_CONNECTED", [x(2, 3), w(4, 3), w(4)], kind="FullyConnected").to_bytes()
    run, path = engine.run(model), Path(f"sound{ending}")
    run.save(path) if ending == ".plrun" else engine.save(run.start, path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("ending", "change"),
    [
        (".onnx", damage.flip_bytes),
        (".onnx", damage.change_fields),
        (".onnxtxt", damage.change_tokens),
        (".ir", damage.change_tokens),
        (".plrun", damage.change_member),
        (".tflite", damage.flip_bytes),
        (".tflite", damage.change_words),
    ],
)
def test_damaged_models(passlens, ending, change):
    statuses, name = set(), f"damaged{ending}"
    for seed in range(ROUNDS):
        draw = random.Random(seed)
        model = draw.choice(MODELS)
        Path(name).write_bytes(change(draw, sound(model, ending)))
        # Not `exec`: a damaged size or trip count may rightly take any time.
        for command in ("show", name), ("run", name, "-o", "out.onnx"), ("memory", name), ("diff", model, name):
            assert_clean(result := passlens(*command), (seed, command))
            statuses.add(result.exit_code)
            if result.exit_code:
                break
    assert statuses >= {0, 2}  # a damaged saved run may also differ, or not run


@pytest.mark.parametrize("change", [damage.flip_bytes, damage.change_member])
def test_damaged_arrays(passlens, change):
    Path("model.ir").write_text("fn main(%x: f32[n, 2]) { Sin(%x) }")
    np.savez("sound.npz", x=np.ones((3, 2), np.float32))
    for seed in range(ROUNDS):
        Path("damaged.npz").write_bytes(change(random.Random(seed), Path("sound.npz").read_bytes()))
        assert_clean(passlens("exec", "model.ir", "--inputs", "damaged.npz"), seed)


@pytest.mark.parametrize("kind", [kind for kind in all_passes() if kind.defaults], ids=lambda kind: kind.name)
def test_odd_parameters(passlens, kind):
    for seed in range(12):
        pipeline = damage.with_arguments(random.Random(seed), kind)
        assert_clean(result := passlens("run", f"example:{kind.name}", "-p", pipeline), pipeline)
        assert "Error(" not in result.stderr, pipeline


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_any_line_ending_ends_a_comment(passlens, newline):
    Path("model.ir").write_text("# A remark\nfn main(%x: f32[2]) { Sin(%x) }", "utf-8-sig", newline=newline)
    assert "Sin(%x)" in passlens("show", "model.ir").stdout


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.ir", "fn main(%c: bool[], %x: f32[2]) { if %c { %y: f32[2] = Mul(_, %x)  %y } else { %x } }"),
        (
            "m.onnxtxt",
            """<ir_version: 10, opset_import: ["" : 21]> g (bool c, float x) => (float y) { y = If<
                then_branch = t () => (float a) { a = Mul("", x) },
                else_branch = e () => (float b) { b = Sin(x) }>(c) }""",
        ),
    ],
    ids=["ir", "onnx"],
)
def test_not_even_a_branch_may_leave_out_an_operand(passlens, name, text):
    Path(name).write_text(text)
    assert "Mul cannot take (_" in passlens("run", name).stderr


def test_a_string_that_onnx_text_cannot_hold(passlens):
    model = engine.to_onnx("example:FoldCast")
    model.doc_string = "cafe"
    Path("m.onnx").write_bytes(model.SerializeToString().replace(b"cafe", b"caf\xe9"))
    assert "not UTF-8" in passlens("run", "m.onnx", "-o", "m.onnxtxt").stderr


def test_sizes_that_are_floats():
    text = """<ir_version: 10, opset_import: ["" : 21]> g (float[3] x) => (float[3] y) <float[1] sizes = {3}> {
        y = Split(x, sizes)
    }"""
    with pytest.raises(ModelError, match="needs integers"):
        engine.run(onnx.parser.parse_model(text))


def test_an_array_that_claims_a_vast_size(passlens):
    with zipfile.ZipFile("vast.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (2**50,)})
    assert "cannot read vast.npz" in passlens("exec", MODELS[0], "--inputs", "vast.npz").stderr


def test_a_number_in_the_place_of_a_graph():
    text = """<ir_version: 10, opset_import: ["" : 21]> g (seq(float[2]) x) => (seq(float[2]) y) {
        y = SequenceMap<body = 1>(x)
    }"""
    with pytest.raises(ModelError, match="SequenceMap"):
        engine.run(onnx.parser.parse_model(text))


def with_attribute(value):
    return parse(f'fn main(%x: f32[2]) {{ Unknown(%x, op_type="Own", domain="own", attributes=[["a", {value}]]) }}')


@pytest.mark.parametrize("value", ['[1, "x"]', "[[1]]", "none", str(2**63), 'b"/w=="'])
def test_an_attribute_that_onnx_cannot_hold(value):
    with pytest.raises(ExportError, match="attribute a of Own"):
        engine.to_onnx(with_attribute(value))


def test_a_list_that_starts_with_an_integer_keeps_its_fractions():
    assert engine.to_onnx(with_attribute("[1, 2.5]")).graph.node[0].attribute[0].floats == [1, 2.5]
