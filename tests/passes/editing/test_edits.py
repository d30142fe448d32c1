"""Edits that keep values, and how a run with edits is verified."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from passlens import engine
from passlens.engine.errors import PassError
from passlens.engine.formats.text import parse
from passlens.engine.passes.editing.cutting import Expose
from support.editing import DropRelu, answer, as_read, edited, floats, names
from support.rewriting import rewritten

NET = """
fn main(%x: f32[n, 4], %y: f32[n, 4]) {
  %doubled = Concat(%x, %x, axis=0)
  %sizes = Shape(%doubled)
  %active = Relu(%doubled)
  %again = Reshape(Neg(Neg(%active)), %sizes)
  %first = Tanh(%again)
  %second = Sin(%y)
  (%first, %second)
}
"""


def test_the_two_halves_of_a_model_compute_what_the_whole_does():
    whole, front = edited(NET, "Extract(outputs=[active, sizes])")
    _, back = edited(NET, "Extract(inputs=[active, sizes, y]),default")
    assert (names(front.graph.input), names(back.graph.input)) == (["x"], ["active", "sizes", "y"])
    x, y = floats(3, 4), -floats(3, 4)
    active, sizes = answer(front, x=x)
    for got, want in zip(answer(back, active=active, sizes=sizes, y=y), answer(whole, x=x, y=y), strict=True):
        assert_array_equal(got, want)


def test_an_exposed_value_survives_optimising_and_can_be_renamed():
    before, after = edited(NET, "Expose(values=[active]),Rename(active, 'my value'),Rename(x, image),default")
    assert names(after.graph.output) == [*names(before.graph.output), "my value"]
    x = floats(2, 4)
    assert_array_equal(answer(after, image=x, y=x)[2], np.maximum(np.concatenate([x, x]), 0))


def test_extract_drops_the_effects_that_it_does_not_need_and_keeps_the_others():
    text = """fn main(%x: f32[2]) {
      let %noise = RandomUniformLike(%x)
      %plain = Relu(%x)
      %noisy = Add(%plain, %noise)
      Neg(%noisy)
    }"""
    for output, count in ("plain", 1), ("noisy", 3):
        assert rewritten(text, f"Extract(outputs=[{output}])").result.call_count == count


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ((1, 4, 6), "Reshape(%x, [1, -1, 3])"),
        ((1, 4, 6), "Reshape(Softmax(Reshape(%x, [4, 2, 3])), [1, 24])"),
        (
            (1, 4, 6),
            "Transpose(Reshape(Softmax(Reshape(Transpose(%x, perm=[1, 0, 2]), [4, 6])), [4, 1, 6]), perm=[1, 0, 2])",
        ),
        ((1, 4, 6), "Slice(Concat(random f32[1, 1, 6], %x, axis=1), [0, 0], [1, 2], [0, 1])"),
        ((1, 1, 2, 2), "Resize(%x, _, _, [1, 1, 4, 4])"),
        (
            (1, 3, 2),
            "%all, %last = RNN(Transpose(%x, perm=[1, 0, 2]), random f32[1, 4, 2], random f32[1, 4, 4], _, _, "
            "random f32[1, 1, 4], hidden_size=4)  Reshape(%last, [1, 4])",
        ),
        ((1, 4, 1), "Squeeze(Reshape(%x, [1, 4, 1]), [2])"),
        ((2, 4, 6), "Reshape(Add(Reshape(%x, [8, 6]), Expand(random f32[1, 6], [8, 6])), [2, -1])"),
        ((2, 1, 6), "Concat(Expand(%x, [2, 3, 6]), Expand(random f32[1, 1, 6], [2, 1, 6]), axis=1)"),
    ],
)
def test_a_freed_batch_answers_each_row_as_it_does_alone(shape, body):
    before, after = edited(f"fn main(%x: f32{list(shape)}) {{ {body} }}", "FreeBatch,default")
    batch = floats(3 * shape[0], *shape[1:])
    want = np.concatenate([answer(before, x=rows)[0] for rows in np.split(batch, 3)])
    assert_allclose(answer(after, x=batch)[0], want, rtol=1e-5)


def test_two_freed_sizes_give_the_model_that_was_written_for_other_ones():
    text = "fn main(%x: f32[1, 2, {0}, {1}]) {{ Reshape(Softmax(Reshape(%x, [1, 2, {2}])), [1, 2, {0}, {1}]) }}"
    _, after = edited(text.format(3, 4, 12), "FreeSize({x: 2}, height),FreeBatch")
    other, x = engine.to_onnx(as_read(text.format(5, 4, 20))), floats(2, 2, 5, 4)
    assert_allclose(answer(after, x=x)[0][1:], answer(other, x=x[1:])[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "pipeline", "message"),
    [
        (NET, "Expose(values=[activ])", "did you mean active"),
        (NET, "Extract(inputs=[active])", "also need the input x"),
        (NET, "Extract(outputs=[active, active])", "two outputs would be called active"),
        (NET, "Rename(x, y)", "a value called y already"),
        (NET, "Expose(values=[active]),Expose(values=[active])", "nothing to change"),
        (NET, "FreeBatch", "no batch to free"),
        ("fn main(%x: f32[1, 3]) { Squeeze(%x, [0]) }", "FreeBatch", "one row only"),
        ("fn main(%x: f32[2, 3]) { Add(%x, random f32[2, 3]) }", "FreeBatch", "may differ along axis 0"),
    ],
)
def test_a_refusal_gives_its_reason(text, pipeline, message):
    with pytest.raises(PassError, match=message):
        rewritten(text, pipeline)


class ExposeAnother(Expose):
    """A wrong edit."""

    def edit(self, b):
        b.outputs.append((self.values[0], b.value("doubled")))


def test_a_run_with_edits_is_verified_on_the_users_feed_and_can_be_saved(tmp_path):
    run = engine.run(as_read(NET), "Rename(x, image),Extract(inputs=[active, sizes, y]),default")
    verdict = run.verify({"x": floats(2, 4), "y": floats(2, 4)}, exported=True)
    assert verdict.is_green and verdict.coverage.judges[0] == "onnxruntime"
    assert verdict.coverage.rewrites == (len(run), len(run)) and len(run) > 2
    run.save(tmp_path / "edited.plrun")
    assert all(each.holds for each in engine.Run.open(tmp_path / "edited.plrun").verdicts().values())


@pytest.mark.parametrize(
    ("pipeline", "culprit"),
    [
        ([DropRelu(), "Rename(x, image)"], 1),
        (["Rename(x, image)", "Extract(inputs=[doubled, y])", DropRelu()], 3),
        ([ExposeAnother(values=["active"])], 1),
    ],
)
def test_a_fault_before_in_or_after_an_edit_is_the_culprit(pipeline, culprit):
    finding = engine.run(as_read(NET), pipeline).culprit(judge="numpy")
    assert finding.verdict.differs and finding.step.number == culprit


def test_a_model_that_mixes_its_rows_fails_at_other_batch_sizes():
    run = engine.run(as_read("fn main(%x: f32[1, 3]) { Sub(%x, ReduceMean(%x)) }"), "FreeBatch")
    assert run.needs_verifying and run.verify(judge="numpy").differs


def test_a_known_branch_is_checked_inside_one_that_no_feed_takes():
    text = """fn main(%x: f32[2], %rate: i64[]) {
      if Greater(ReduceSum(%x, keepdims=false), 1e30) {
        Exp(if Equal(%rate, 16000) { Sin(%x) } else { Cos(%x) })
      } else { %x }
    }"""
    verdict = engine.run(parse(text), "BindInput(rate,16000),default").assert_verified()
    assert verdict.coverage.unreached
