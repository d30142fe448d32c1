"""A step shows all of its change at once, and each card says what changed on it."""

from copy import copy

import pytest

from passlens.engine.formats.text import parse
from passlens.engine.view.drawing.painting.card import FULL_IN_EXCERPT
from passlens.engine.view.panels.camera import Camera
from passlens.engine.view.scene import Box, Rect, Text
from support.viewing import finished_scene, texts

#: The graph view in a window of 1366x768.
SMALL_SCREEN = 760, 490
RULES = """
import numpy as np
from passlens.engine.rewrite import op, rule

@rule(op.Max("x", "y"))
def swap(b, x, y):
    if x.op.name != "Sin":
        return None
    return b.Max(y, x)

@rule(op.Softmax("x", axis=0))
def last_axis(b, x):
    return b.Softmax(x)

@rule(op.MatMul("x", "w"))
def double(b, x, w):
    return b.MatMul(x, np.full((4, 4), 9, np.float32)) if w.array.max() < 9 else None
"""


def stepped(opened, text, pipeline, **options):
    session = opened(parse(text), pipeline, step=0, **options)
    session.canvas.resize(*SMALL_SCREEN)
    return session.play("next_rewrite")


def stressed(session, layer):
    shapes = finished_scene(session.canvas).layers[layer].shapes
    return [shape.text for shape in shapes if isinstance(shape, Text) and shape.fill == "changed"]


def projections(count):
    heads = [f"Tanh(Neg(MatMul(%h, random f32[4, {4 + number}])))" for number in range(count)]
    return f"fn main(%x: f32[2, 4]) {{ %h = Relu(%x)  ({', '.join(heads)}) }}"


@pytest.mark.parametrize("count", [3, 5, 7])
def test_a_wide_change_is_wholly_in_view_with_its_operators(opened, count):
    canvas = stepped(opened, projections(count), "CombineParallelDense(to_batch_matmul=False)").canvas
    changed = [canvas.picture.layout.box(slot) for slot in canvas.picture.changes()]
    assert len(changed) > count
    assert all(canvas.view.holds(box.x, box.y) and canvas.view.holds(box.right, box.bottom) for box in changed)
    assert sum(text.endswith("MatMul") for text in texts(finished_scene(canvas), 0)) == count


def test_a_change_is_fitted_again_when_the_view_shrinks_unless_the_user_has_moved_it(opened):
    session = stepped(opened, projections(3), "CombineParallelDense(to_batch_matmul=False)")
    canvas, zoom = session.canvas, session.canvas.camera.zoom
    canvas.resize(640, 400)
    session.wait()
    canvas.scene()
    focus, view = canvas.picture.focus, canvas.view
    assert canvas.camera.zoom < zoom and view.holds(focus.x, focus.y) and view.holds(focus.right, focus.bottom)
    canvas.drag(0, 0, 5, 5)
    camera = copy(canvas.camera)
    canvas.resize(*SMALL_SCREEN)
    session.wait()
    canvas.scene()
    assert canvas.camera == camera


def test_a_small_change_keeps_its_context_and_full_cards(opened):
    canvas = stepped(opened, "fn main(%x: f32[2]) { Abs(Cos(Identity(Sin(Exp(%x))))) }", "default").canvas
    assert (len(canvas.picture.layout.order), canvas.camera.zoom >= FULL_IN_EXCERPT) == (6, True)


def test_the_text_of_a_pill_stays_inside_it(opened):
    canvas = stepped(opened, "fn main(%x: f32[4]) { Identity(TopK(%x, i64[2]).0) }", "default").canvas
    canvas.zoom_by(0.3)
    shapes = finished_scene(canvas).layers[1].shapes
    pills = [shape.box for shape in shapes if isinstance(shape, Rect) and shape.fill == "card"]
    items = [shape for shape in shapes if isinstance(shape, Text) and "Values" in shape.text]
    assert items
    assert all(any(box.holds(text.x, text.y) and box.height > text.size for box in pills) for text in items)


@pytest.mark.parametrize(
    ("body", "rule", "before", "after"),
    [
        ("Max(Sin(%x), Cos(%x))", "swap", [], ["operands swapped"]),
        ("Max(Sin(%x), f32[2])", "swap", None, ["operands swapped"]),
        ("Softmax(%x, axis=0)", "last_axis", ["axis=0"], ["no longer axis=0"]),
        ("MatMul(%x, random f32[4, 4])", "double", ["b ⟨4×4⟩"], ["b ⟨4×4⟩", "new values in b"]),
    ],
)
def test_a_card_says_what_changed(opened, tmp_path, body, rule, before, after):
    (rules := tmp_path / "rules.py").write_text(RULES)
    session = stepped(opened, f"fn main(%x: f32[4, 4]) {{ {body} }}", rule, rules=rules)
    assert stressed(session, 1)[-len(after) :] == after
    assert before in (None, stressed(session, 0))
    assert after[-1] in stressed(session.play("view_graph"), 0)


def test_merging_constants_shows_on_their_readers(opened):
    session = stepped(opened, "fn main(%x: f32[2]) { Mul(Add(%x, f32[1, 2]), f32[1, 2]) }", "RemoveDuplicateConst")
    assert stressed(session, 1) == ["b is now shared"]


def test_a_folded_constant_stands_out_on_its_reader(opened):
    session = stepped(opened, "fn main(%x: f32[2]) { Add(%x, Neg(f32[1, 2])) }", "FoldConstant")
    assert stressed(session, 1) == ["b [-1, -2]"]


def test_a_node_that_is_only_wrapped_is_shown_before(opened):
    session = stepped(opened, "fn main(%x: f32[2]) { Softmax(%x) }", "FuseOps")
    scene = finished_scene(session.canvas)
    assert ("~ Softmax" in texts(scene, 0), "+ Fused Softmax" in texts(scene, 1)) == (True, True)


def test_a_graph_opens_on_its_spine_and_not_on_the_weights_beside_it(opened):
    value = "%x"
    for number in range(4):
        value = f"Sum({value}, {', '.join(f'Neg(f32[{number}, {n}])' for n in range(3))})"
    canvas = opened(parse(f"fn main(%x: f32[2]) {{ {value} }}"), "none").canvas
    first = next(slot for slot in canvas.picture.layout.order if canvas.picture.after.card(slot).title == "Sum")
    box = canvas.picture.layout.box(first)
    assert canvas.view.holds(box.x, box.y) and canvas.view.holds(box.right, box.bottom)


def test_a_diff_of_two_whole_graphs_opens_where_both_have_something_to_show(opened):
    value = "Identity(" * 45 + "%x" + ")" * 45
    session = opened(parse(f"fn main(%x: f32[2]) {{ Mul(Mul(Sin({value}), f32[2]), f32[3]) }}"), step=0)
    session.playhead.seek(session.length, 0)
    session.wait()
    scene = finished_scene(session.canvas)
    assert not session.canvas.picture.is_excerpt
    assert all(any("Mul" in text for text in texts(scene, layer)) for layer in (0, 1))


@pytest.mark.parametrize("wanted", [Box(0, -900, 100, 1000), Box(0, 0, 100, 1000)])
def test_context_does_not_push_the_change_to_the_edge(wanted):
    camera, pane, change = Camera(), Box(0, 0, 400, 300), Box(0, 0, 100, 100)
    camera.y = wanted.centre[1] * 9
    camera.take_in(wanted, change, pane)
    view = camera.view(pane)
    assert min(change.y - view.y, view.bottom - change.bottom) == 10


def test_a_card_that_touches_the_edge_is_brought_in():
    camera, card = Camera(), Box(0, 100, 100, 49)
    camera.bring(card, Box(0, 0, 400, 300))
    assert (camera.x, camera.y) == card.centre
