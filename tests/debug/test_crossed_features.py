"""Faults that showed only with two features together."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.debug.recording import editing
from passlens.engine.formats.text import parse
from support.oracle import runtime_outputs
from support.recipes import assert_command_writes_the_same

LAYERS = "fn main(%x: f32[1, 2, 5, 5]) { Softsign(Conv(%x, random f32[8, 2, 3, 3], pads=[0, 1, 2, 0])) }"


def saved(text, folder):
    engine.save(parse(text), path := folder / "model.onnx")
    return path


def steps(run):
    return [(step.record.name, str(step.place)) for step in run]


@pytest.mark.parametrize("action", ["fork", "apply"])
def test_a_recipe_repeats_what_was_done_inside_the_conversion(action, tmp_path):
    run = engine.run(saved(LAYERS, tmp_path), "none", target="tflite")
    edited = getattr(run, action)(len(run) - 1, "ToFloat16").execute()
    assert steps(engine.run(edited.recipe)) == steps(edited)


def test_a_pass_of_the_conversion_is_switched_off_with_no_pipeline(tmp_path):
    run = engine.run(saved(LAYERS, tmp_path), "none", target="tflite")
    edited = run.rerun(editing.switched_off(run, "ShapeForBuiltins")).execute()
    assert steps(engine.run(edited.recipe)) == steps(edited) != steps(run)
    engine.save(edited.result, path := tmp_path / "out.tflite")
    assert_command_writes_the_same(edited.command(path), path)


def test_litert_judges_a_model_that_does_not_run_with_its_open_sizes_at_1(tmp_path):
    model = saved("fn main(%x: f32[2, n, m]) { MatMul(%x, random f32[7, 2]) }", tmp_path)
    run = engine.run(model, target="tflite")
    assert run.verify({"x": np.ones((2, 3, 7), np.float32)}, judge="litert", exported="out.tflite").holds


def test_a_scatter_outside_a_constant_is_not_folded():
    run = engine.run(parse("fn main() { ScatterND(f32[1, 2], [[5]], f32[3]) }"))
    assert run.result.result.op.name == "ScatterND"


def test_a_shift_that_moves_into_a_bias_is_rounded_once():
    """So the file does not depend on where in memory the weight lies."""
    module = parse("fn main(%x: f32[1, 64]) { Gemm(Add(%x, f32(0.5)), random f32[64, 32]) }")
    weight = module.result.operands[1].array.astype(float)
    bias = engine.run(module).result.result.operands[2].array
    np.testing.assert_array_equal(bias, np.float32(0.5 * weight.sum(0)))


def test_a_freed_batch_whose_answers_cannot_be_joined_is_not_called_right():
    run = engine.run(parse("fn main(%shape: i64[2]) { ConstantOfShape(%shape) }"), "FreeBatch")
    verdict = run.verify([{"shape": np.int64([1, 2])}, {"shape": np.int64([2, 3])}])
    assert not verdict.holds or verdict.warnings


def test_bounds_that_cross_are_written_at_an_opset_that_has_them_as_attributes():
    model = engine.to_onnx(parse("fn main(%x: f32[2]) { Clip(%x, f32(1), f32(-1)) }"), opset=9)
    assert runtime_outputs(model, {"x": np.float32([-5, 5])})["output"].tolist() == [-1, -1]


def test_an_edit_cannot_give_a_reshape_data_for_its_shape():
    module = parse("fn main(%x: f32[2, 3], %z: f32[6]) { %shape = Shape(%x)  Reshape(%z, %shape) }")
    with pytest.raises(engine.PasslensError, match="list of integers"):
        engine.run(module, "Bypass('shape')", target="tflite")


def test_the_size_of_a_slice_of_a_slice_is_spelled_the_same_after_reopening(tmp_path):
    run = engine.run(parse("fn main(%x: f32[n]) { Slice(Slice(%x, [0], [8]), [0], [-1]) }"), "none")
    run.save(tmp_path / "a.plrun")
    assert engine.run(tmp_path / "a.plrun").result.result.type == run.result.result.type
