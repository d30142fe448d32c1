"""What a newcomer reads must be whole, current and true."""

import pytest

from passlens.engine.formats.text import parse
from passlens.engine.view import wording
from passlens.engine.view.control import editing
from passlens.engine.view.drawing.painting.scenes import full_scene
from passlens.engine.view.drawing.picture import whole_picture
from passlens.engine.view.scene import Path, Rect
from support.viewing import SHARED_CONV, finished_scene, layers, page_text, pick_of, texts

RULE = """
from passlens.engine.rewrite import op, rule

@rule(op.Sin("x"))
def shift(b, x):
    return b.Cos(x)
"""


def test_a_shape_is_shortened_only_as_far_as_it_must_be():
    module = parse(
        "fn main(%x: f32[batch_size, 12, past_sequence_length, position_1],"
        " %y: f32[batch_size, 12, sequence_length, width_1]) { (%x, %y) }"
    )
    briefs = [wording.type_text(ref.type, brief=True) for ref in module.inputs]
    assert briefs == ["f32 batch_size×12×past_…×position_1", "f32 batch_size×12×sequence_length×width_1"]


def test_from_half_way_operators_are_whole_and_stubs_are_counted(opened):
    session = opened(parse(SHARED_CONV), "FuseBatchNormWithConv")
    session.canvas.camera.zoom = 0.48
    assert {"− BatchNormalization", "+2"} <= set(texts(finished_scene(session.canvas)))


def test_a_frame_around_several_blocks_is_one_shape_with_one_title(opened):
    chain = "\n".join(f"%v{number + 1} = Relu(%v{number})" for number in range(130))
    text = f"fn main(%v0: f32[4], %c: bool[]) {{ if (%c) {{ {chain}\n %v130 }} else {{ Neg(%v0) }} }}"
    picture = whole_picture(opened(parse(text), "none").moment.after)
    scene = full_scene(picture)
    tinted = [shape for shape in scene.layers[0].shapes if isinstance(shape, Rect | Path) and shape.fill == "tint"]
    assert len(picture.layout.blocks) > 2
    assert (len(tinted), texts(scene).count("then")) == (2, 1)


def test_why_not_knows_the_whole_of_a_run_that_has_just_ended(opened):
    session = opened(layers(40), "none")
    session.play(f"select {pick_of(session, '/net/layers.39/Identity')}", "why")
    editing.follow_recipe(session, session.run.recipe.extended(editing.read(session, "default")), 0)
    session.wait()
    assert "It fires at #" in page_text(session.inspector.page)


def test_a_new_rule_is_previewed_and_leaves_the_rules_in_the_run(opened, tmp_path):
    (mine := tmp_path / "mine.py").write_text(RULE)
    session = opened(layers(2), "none", rules=mine)
    run = session.run
    session.play(f"select {pick_of(session, '/net/layers.0/Tanh')}", f"new_rule {tmp_path / 'other.py'}")
    assert session.run is run
    assert "2 matches" in page_text(session.inspector.page)
    assert str(tmp_path / "other.py") in session.notice.text


def test_merging_constants_is_named_for_what_it_does(opened):
    session = opened(parse("fn main(%x: f32[2]) { Mul(Add(%x, f32[1, 2]), f32[1, 2]) }"), "RemoveDuplicateConst")
    assert session.moment.caption.endswith("constant clean-up")


def test_many_independent_nodes_do_not_make_one_wide_row(opened):
    sums = ", ".join(f"Sum({', '.join(f'Relu(f32[{group}, {n}])' for n in range(4))})" for group in range(4))
    session = opened(parse(f"fn main(%x: f32[2]) {{ Sum(%x, {sums}) }}"), "none")
    assert session.canvas.picture.layout.bounds.width < 2000


def test_the_failed_condition_is_near_the_top_of_a_long_checklist(opened):
    session = opened(parse(SHARED_CONV.replace("f32[1, 2], f32[0, 1]", "f32[-1, 2], f32[0, 1]")), "none")
    page = session.play(f"select {pick_of(session, 'first/norm')}", "why").inspector.page
    assert "conditions hold, and then" in page_text(page)
    assert max(len(lines) for _, lines in page.sections) <= 7


def test_a_groups_label_does_not_cover_the_first_node(opened):
    canvas = opened(layers(8), "none").canvas
    regions = finished_scene(canvas).layers[0].regions
    label = next(region.box for region in regions if region.command == "open_group")
    assert label.bottom < canvas.picture.layout.box(next(iter(canvas.picture.layout.order))).y


def test_a_comparison_is_captioned_with_the_sizes_of_both_files(opened, tmp_path):
    session = opened(layers(3)).play("last", f"export_model {tmp_path / 'small.onnx'}", "why")
    session.play(f"compare {tmp_path / 'small.onnx'}")
    assert ("30 → 27 nodes" in session.moment.caption, session.inspector.tab) == (True, "rewrite")


@pytest.mark.parametrize(
    ("pipeline", "said"), [("PlanArena", "sets offline_plan"), ("Rename(old='x', new='image')", "renames 1 node")]
)
def test_a_rewrite_that_keeps_every_operator_says_what_it_edits(opened, pipeline, said):
    session = opened(parse("fn main(%x: f32[1, 8]) { Tanh(Relu(%x)) }"), pipeline)
    assert session.moment.caption.endswith(f": {said}")
