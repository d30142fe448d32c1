from itertools import pairwise

import pytest

from passlens.engine.analysis.memory import Memory
from passlens.engine.formats.text import parse
from support.viewing import SHARED_CONV, finished_scene, layers, on_screen, page_text, pick_of, selected_names, texts


def place(session, name, side=1):
    return on_screen(finished_scene(session.canvas), "select", str(pick_of(session, name, side)))


def test_split_keeps_survivors_level_and_overlay_shows_ghosts(opened):
    session = opened("example:convnet", "FuseBatchNormWithConv")
    (left, y), (right, other_y) = place(session, "stem/conv", 0), place(session, "stem/conv")
    assert (right - left, y) == (pytest.approx(session.canvas.width / 2), other_y)
    assert "− BatchNormalization" not in texts(session.canvas.scene(), 1)
    scene = session.play("view_overlay").canvas.scene()
    assert len(scene.layers) == 1
    assert {"~ Conv", "− BatchNormalization"} <= set(texts(scene))


def test_the_reader_of_a_removed_node_is_wholly_in_view(opened):
    weight = "Transpose(random f32[64, 64], perm=[1, 0])"
    body = f"%a = Mul(Tanh(%x), %x)  %m = MatMul(%a, {weight})  Mul(Sigmoid(%m), Add(%m, %a))"
    session = opened(parse(f"fn main(%x: f32[2, 64]) {{ {body} }}"), "FoldConstant")
    canvas = session.canvas
    canvas.resize(760, 480)
    session.play("previous_rewrite", "next_rewrite")
    (box,) = map(canvas.picture.layout.box, canvas.picture.after.scars)
    assert canvas.view.holds(box.x, box.y) and canvas.view.holds(box.right, box.bottom)


def test_going_back_restores_the_exact_picture(opened):
    session = opened("example:transformer", step=3)
    before = session.canvas.scene()
    assert session.play("next_rewrite").canvas.scene() != before
    assert session.play("previous_rewrite").canvas.scene() == before


def test_the_whole_graph_holds_still_and_pin_keeps_the_camera(opened):
    session = opened(layers(30), step=0).play("view_graph")
    session.play(f"reveal {pick_of(session, '/net/layers.20/Sin')}", "pin")
    was = place(session, "/net/layers.20/Sin")
    assert place(session.play("next_rewrite", "next_rewrite"), "/net/layers.20/Sin") == pytest.approx(was)
    assert place(session.play("pin", "next_rewrite"), "/net/layers.20/Sin") is None


def test_undo_and_redo_each_return_to_where_the_camera_was(opened):
    session = opened(layers(12)).play("view_graph")
    was = place(session.play(f"reveal {pick_of(session, '/net/layers.9/Sin')}", "deselect"), "/net/layers.9/Sin")
    session.play("set_pipeline none")
    other = place(session.play(f"reveal {pick_of(session, '/net/layers.4/Exp')}", "deselect"), "/net/layers.4/Exp")
    assert was and other
    for _ in range(2):
        assert place(session.play("previous_run"), "/net/layers.9/Sin") == pytest.approx(was)
        assert place(session.play("next_run"), "/net/layers.4/Exp") == pytest.approx(other)


def test_a_users_zoom_survives_a_step(opened):
    session = opened("example:convnet").play("zoom_in")
    zoom = session.canvas.camera.zoom
    assert session.play("next_rewrite").canvas.camera.zoom == zoom


def test_zooming_keeps_the_point_under_the_pointer(opened):
    session = opened(parse(SHARED_CONV), "none")
    at = place(session, "first/conv")
    session.canvas.zoom(*at, 0.6)
    assert place(session, "first/conv") == pytest.approx(at)


def test_a_stub_expands_on_a_click(opened):
    session = opened(layers(3), step=2).play("fit")
    shown = len(session.canvas.picture.layout.order)
    session.canvas.click(*on_screen(session.canvas.scene(), "expand"))
    session.wait()
    assert len(session.canvas.picture.layout.order) == shown + 1


def test_a_node_outside_the_excerpt_shows_the_whole_graph_until_the_next_step(opened):
    session = opened(layers(30))
    session.play(f"reveal {pick_of(session, '/net/layers.20/Sin')}")
    assert (session.display.mode, bool(place(session, "/net/layers.20/Sin"))) == ("graph", True)
    assert session.play("next_rewrite").display.mode == "split"


def test_bodies_open_and_close_in_place(opened):
    session = opened("example:control_flow", "none")
    boxes = len(session.canvas.picture.layout.order)
    assert len(session.play(f"toggle {pick_of(session, 'result').id}").canvas.picture.layout.order) == boxes - 5


def test_from_afar_there_are_labelled_groups_and_a_click_goes_close(opened):
    session = opened(layers(30), "none").play("fit")
    scene = session.canvas.scene()
    assert any(text.startswith("layers.0") for text in texts(scene))
    session.canvas.click(*on_screen(scene, "zoom_to"))
    assert "Relu" in texts(finished_scene(session.canvas))


@pytest.mark.parametrize("pipeline", ["default", "FuseOps"])
def test_from_afar_the_groups_hold_every_node_and_the_peak(opened, pipeline):
    session = opened("example:transformer", pipeline).play("last", "view_graph")
    picture, snapshot = session.canvas.picture, session.moment.after
    cuts = picture.layout.order.cuts
    counts, peaks = zip(*(picture.totals(picture.after, *span) for span in pairwise(cuts)), strict=True)
    assert (sum(counts), max(peaks)) == (snapshot.node_count, Memory(snapshot.module).peak)


def test_the_minimap_leads_to_that_part_of_the_graph(opened):
    session = opened(layers(30))
    session.minimap.resize(40, 400)
    session.minimap.click(10, 399)
    session.wait()
    assert place(session, "/net/layers.29/Add")


def test_the_memory_chart_lights_and_selects_nodes(opened):
    session = opened("example:memory_peak", "none")
    session.charts.resize(800, 140)
    session.charts.scene()
    session.charts.hover(300, 80)
    hovered = session.selection.hovered
    session.charts.click(300, 80)
    session.wait()
    assert session.selection.picks == [hovered]
    assert session.moment.after.memory.live(hovered.id).as_bytes() in session.inspector.page.title


@pytest.mark.parametrize(("kind", "unit"), [("flops", "kFLOP"), ("time", "s"), ("error", "e-0")])
def test_heat_puts_its_figure_on_the_cards(opened, kind, unit):
    session = opened("example:convnet", "FuseBatchNormWithConv").play("view_graph")
    plain = set(texts(session.canvas.scene()))
    assert any(unit in text for text in set(texts(session.play(f"heat_{kind}").canvas.scene())) - plain)


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("NORM", ["second/norm"]),
        ("/^(relu|gate)$/", ["relu", "gate"]),
        ("op:conv second", ["second/conv"]),
        ("Conv>BatchNormalization", ["second/norm"]),
        ("op:BatchNorm", ["second/norm"]),
        ("Conv>Batch", ["second/norm"]),
        ("Relu>*>Mul", ["gate"]),
        ("is:changed", ["first/conv"]),
        ("rule:fold_affine", ["first/conv"]),
        ("bytes>1K", []),
        ("op:Relu bytes=128", ["relu"]),
    ],
)
def test_search_finds_nodes(opened, query, names):
    session = opened(parse(SHARED_CONV), "FuseBatchNormWithConv").play(f"search {query}")
    assert [session.moment.after.module.nodes[id].name for id in session.search.hits.nodes] == names


def test_search_goes_from_hit_to_hit_and_answers_for_a_vanished_node(opened):
    session = opened(parse(SHARED_CONV), "FuseBatchNormWithConv").play("search op:Conv")
    visited = [selected_names(session.play("next_hit"))[0] for _ in range(3)]
    assert visited == ["first/conv", "second/conv", "first/conv"]
    index = session.moment.after.index[pick_of(session, "relu").id]
    assert selected_names(session.play(f"search idx:{index}", "next_hit")) == ["relu"]
    assert "removed by #1" in page_text(session.play("search first/norm").inspector.page)
    assert "not a regular expression" in page_text(session.play("search /(/").inspector.page)
