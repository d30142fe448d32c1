"""What nodes are called, how kernels count, and how a pass's refusal is shown."""

import pytest

from passlens.engine.formats.text import parse
from passlens.engine.view import wording
from passlens.engine.view.scene import Path, Rect
from support.viewing import SHARED_CONV, finished_scene, page_text, pick_of, texts

RESIDUAL = """
fn main(%x: f32[1, 2, 4, 4]) {
  %w = f32[[[[1]], [[2]]], [[[3]], [[4]]]]
  %fork = Relu(Conv(%x, %w) <name="stem/conv">) <name="stem/relu">
  %inner = Relu(Conv(%fork, %w) <name="one/conv">) <name="one/relu">
  Add(Conv(%inner, %w) <name="two/conv">, %fork) <name="join">
}
"""


@pytest.fixture
def fused(opened):
    return opened(parse(RESIDUAL), "FuseOps").play("view_graph", "last")


def shapes(surface, kind):
    return [shape for layer in finished_scene(surface).layers for shape in layer.shapes if isinstance(shape, kind)]


def test_a_kernel_counts_as_one_node(fused):
    assert fused.run.effect.startswith("6 → 3 nodes")
    assert "−3" in [badge.text for row in fused.passes.rows() if row.kind == "pass" for badge in row.badges]
    assert len(fused.moment.after.calls) == 3
    assert [fused.play(f"seek {step}").moment.after.node_count for step in (2, 1, 0, 3)] == [4, 5, 6, 3]


def test_a_run_that_is_cut_inside_a_pass_counts_its_kernels(fused):
    assert fused.play("run_at 1:none").run.passes[0].nodes == 5


def test_nodes_go_by_their_names_and_an_index_says_when(opened):
    session = opened(parse(SHARED_CONV), "FuseBatchNormWithConv").play("view_overlay")
    text = page_text(session.inspector.page)
    index = session.moment.before.index[pick_of(session, "first/norm", 0).id]
    assert f"norm was {index}" in text and "Conv first/conv now" in text
    assert f"was {index}" in texts(finished_scene(session.canvas))
    assert "post-dominator" in page_text(session.play(f"select {pick_of(session, 'relu')}", "tab node").inspector.page)


def test_three_conditions_stand_for_the_many(opened):
    session = opened(parse(SHARED_CONV), "FuseBatchNormWithConv")
    (lines,) = [lines for title, lines in session.inspector.page.sections if title == "Conditions met"]
    assert len(lines) == 4 and f"and {len(session.run[1].conditions) - 3} more" in lines[-1].spans[0].text
    assert "nothing else reads" in page_text(session.inspector.page)


def test_the_path_and_the_edge_that_stopped_a_group_are_lit(fused):
    stem, one, two = fused.moment.after.calls
    page = fused.play(f"select 1:{stem}", "why", "fit").inspector.page
    assert "on the edge Relu stem/relu → Conv one/conv" in page_text(page).replace("  ", " ")
    assert "the post-dominator of Relu stem/relu is Add join" in page_text(page)
    assert {stem, one, two} <= {pick.id for pick in page.lit}
    assert [pick.id for pick in page.stopped] == [stem, one]
    strokes = [path.stroke for path in shapes(fused.canvas, Path) if path.curved]
    assert (strokes.count("bad") > 0, strokes.count("hit") > 0) == (True, True)
    assert "kernel_groups.py" in page_text(page)


def test_the_post_dominator_tree_is_drawn_on_request(fused):
    def arcs():
        return [path for path in shapes(fused.canvas, Path) if path.curved and path.stroke == "accent"]

    assert not arcs()
    fused.play("fit", "dominators")
    join = fused.canvas.picture.layout.box(fused.moment.after.calls[-1])
    assert sum(join.grown(10).holds(*arc.points[-1]) for arc in arcs()) == 2  # the fork's, and its branch's
    fused.play("dominators")
    assert not arcs()


def test_the_peak_is_no_dot_and_heat_has_a_legend(fused):
    fused.play("fit", "heat_bytes")
    assert [len(path.points) for path in shapes(fused.canvas, Path) if path.fill == "peak"] == [3]
    assert texts(finished_scene(fused.canvas), -1) == ["Output bytes", "0", "128 B"]
    assert not [rect for rect in shapes(fused.play("heat_none").canvas, Rect) if rect.fill.startswith("heat")]


def test_names_are_cut_at_a_separator():
    name = "/net/resnet/encoder/stages.0/layers.0/shortcut/convolution"
    for width in range(90, 300, 7):
        assert name.endswith("/" + wording.elide_start(name, width).lstrip("…/"))
        assert wording.text_width(wording.elide_start(name, width), 12) <= width
    assert wording.elide(name, 210) == "/net/resnet/…/shortcut/convolution"
