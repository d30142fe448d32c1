"""The passes of the conversion on modules that the conversion itself would not hand them."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.errors import ExportError, PasslensError
from passlens.engine.formats.text import parse
from support.litert import assert_converts
from support.oracle import runtime_outputs

LOOPS = {
    "Loop": "Loop(3, _, %x, fn(%i: i64[], %go: bool[], %s: f32[2]) { (%go, Neg(%s)) })",
    "Scan": "Scan(%x, fn(%row: f32[]) { Neg(%row) }, num_scan_inputs=1)",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_whose_body_has_a_name_is_left_until_it_is_inlined(loop, tmp_path):
    module = engine.run(parse(f"fn main(%x: f32[2]) {{ {LOOPS[loop]} }}"), "ToANormalForm,ShapeForBuiltins").result
    assert "WHILE" in assert_converts(module, tmp_path)


def test_a_fixed_result_that_no_builtin_copies_is_left():
    branches = "if %c { Cast(Shape(Tanh(%x)), to=u64) } else { Cast(Shape(Exp(%x)), to=u64) }"
    run = engine.run(parse(f"fn main(%x: f32[n], %c: bool[]) {{ {branches} }}"), "LowerToBuiltins")
    assert "copy_fixed_result" not in {rewrite.rule for rewrite in run.trace}


@pytest.mark.parametrize("length", ["0", "m"])
def test_an_empty_axis_changes_places_with_one_of_size_1(length):
    module = parse(f'fn main(%x: f32[n, 1, {length}]) {{ LayoutTransform(%x, src="NCW", dst="NWC") }}')
    (found,) = runtime_outputs(engine.to_onnx(module), {"x": np.zeros((2, 1, 0), "f")}).values()
    assert found.shape == (2, 0, 1)


def test_sparse_weights_that_do_not_fit_their_shape_are_not_written(tmp_path):
    levels = "derived f32[2, 2] SparseLevels(f32[7], u16[0, 4, 1], u16[0], shape=[2, 2], order=[0, 1], compressed=[1])"
    with pytest.raises(PasslensError, match="do not fit"):
        engine.save(parse(f"fn main(%x: f32[2, 2]) {{ Mul(%x, Densify({levels})) }}"), tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())


def test_a_gather_from_nothing_that_cannot_run_is_not_folded():
    module = parse("fn main(%x: f32[0, 3]) { Gather(%x, [0]) }")
    assert "Gather" in engine.to_text(engine.run(module, "ShapeForBuiltins").result)


def test_an_output_that_turns_out_to_be_empty_is_verified():
    module = parse("fn main(%x: f32[2, n]) { %a, %b, %c = Split(%x, axis=1, outputs=3)  (%a, %c) }")
    feed = {"x": np.arange(8, dtype=np.float32).reshape(2, 4)}
    assert engine.run(module, "none", target="tflite").verify(feed, judge="litert").holds


def test_a_resize_by_a_negative_scale_gets_no_table_of_neighbours():
    run = engine.run(parse("fn main(%x: f32[2, 1, 3]) { Resize(%x, _, f32[1, 1, -6]) }"), "ShapeForBuiltins")
    assert "resize_each_axis" not in {step.rewrite.rule for step in run}


def test_a_loop_that_stacks_empty_tensors_is_refused(tmp_path):
    body = "fn(%i: i64[], %go: bool[], %s: f32[2]) { (%go, Neg(%s), Expand(%s, [0, 2])) }"
    module = parse(f"fn main(%x: f32[2], %n: i64[]) {{ Loop(%n, _, %x, {body}, outputs=2) }}")
    with pytest.raises(ExportError, match="Loop"):
        engine.save(module, tmp_path / "model.tflite")


def test_an_instance_norm_of_an_open_batch_is_read_back_from_circle(tmp_path):
    module = parse("fn main(%x: f32[n, 6, 5]) { InstanceNormalization(%x, random f32[6], random f32[6]) }")
    engine.save(module, path := tmp_path / "model.circle")
    feed = {"x": np.random.default_rng(0).standard_normal((2, 6, 5), np.float32)}
    (found,), (expected,) = engine.compute(path, feed).values(), runtime_outputs(engine.to_onnx(module), feed).values()
    np.testing.assert_allclose(found, expected, atol=1e-5)
