import gc
import re
import weakref

import pytest

from passlens.engine.formats.text import parse
from passlens.engine.view.drawing.level import level_picture
from passlens.engine.view.drawing.painting.scenes import full_scene
from support.drawing import assert_well_drawn
from support.transformers import transformer
from support.viewing import layers, on_screen, page_text, texts


def titles(session):
    picture = session.canvas.picture
    return [picture.after.card(slot).title for slot in picture.layout.order]


def card(session, title):
    picture = session.canvas.picture
    return next(card for card in map(picture.after.card, picture.layout.order) if card.title == title)


def click(session, address):
    session.canvas.click(*on_screen(session.canvas.scene(), "open_group", address))
    return session.play("dismiss")


def test_a_transformer_is_a_few_boxes_and_a_layer_opens_into_its_parts(opened):
    session = opened(transformer(6), "none").play("groups")
    assert titles(session) == ["ids", "embed", "layers 0–5", "v90"]
    assert {"×6 alike", "attn", "mlp"} <= set(texts(session.canvas.scene()))
    # Three 2×2 projections, and 2×4 and 4×2 in the MLP.
    assert card(session, "layers 0–5").summary.figures.startswith(f"{6 * (3 * 4 + 2 * 8)} params")
    assert titles(click(session, "/layers.0")) == ["from embed", "attn", "Add", "mlp", "Add", "to layers.1"]
    assert titles(click(click(session, "/layers.0/mlp"), "/layers.1/mlp"))[1:3] == ["up", "Identity"]
    assert "from layers.0" in titles(session.play("group_up"))
    assert "layers 0–5" in titles(click(session, "/"))


def test_a_layer_that_differs_says_how(opened):
    session = opened(transformer(6, odd={2: {"activation": "Tanh"}}), "none").play("groups")
    summary = card(session, "layers.2").summary
    assert summary.note == "differs"
    assert "Differs from layers.0: +1 Tanh, −1 Relu" in summary.tip


def test_a_whole_pass_is_told_once_for_all_layers(opened):
    session = opened(transformer(6), "FoldAndPrune")
    session.play(f"compare_steps 0:{session.length}", "tab rewrite", "groups")
    assert "In each of 6 layers: mlp −2 nodes, attn −1 node" in page_text(session.inspector.page)
    assert "−3 each" in texts(session.canvas.scene())
    assert card(click(session, "/layers.0"), "mlp").summary.changes == (("removed", 2),)


def test_the_open_group_outlasts_steps_and_leaving_restores_the_view(opened):
    session = opened(transformer(6), step=1).play("view_graph", "zoom_out")
    camera = vars(session.canvas.camera).copy()
    assert session.play("groups", "groups").display.mode == "graph"
    assert vars(session.canvas.camera) == pytest.approx(camera)
    session.play("open_group /layers.4/mlp", "last")
    assert titles(session)[1:4] == ["up", "Relu", "down"]  # although the last has absorbed the layer's Add
    assert session.play("open_group /layers.4/gone").canvas.picture.level.trail == ("layers.4",)


def test_a_search_hit_opens_its_group(opened):
    session = opened(transformer(3), "none").play("groups", "search op:Softmax", "next_hit", "next_hit")
    assert (session.display.mode, session.canvas.picture.level.trail[:2]) == ("groups", ("layers.1", "attn"))


def test_no_input_or_output_is_hidden(opened):
    inputs = ", ".join(f"%past{n}: f32[2]" for n in range(4))
    body = "\n".join(f'%v{n + 1} = Add(%v{n}, %past{n}) <name="/h.{n}/Add">' for n in range(4))
    session = opened(parse(f"fn main(%v0: f32[2], %unread: f32[2], {inputs}) {{ {body}\n %v4 }}"), "none")
    assert sorted(titles(session.play("groups"))) == ["h 0–3", "past* ×4", "unread", "v0", "v4"]


def test_bands_hold_just_their_own_nodes_although_the_file_interleaves_them(opened):
    picture = opened(transformer(6), "none").canvas.picture
    nodes = picture.after.snapshot.module.nodes
    for band in picture.groups[1:]:
        ids = [id for slot in picture.layout.order.between(band.start, band.end) for id in picture.after.ids(slot)]
        assert {nodes[id].name.split("/")[2] for id in ids} == {band.label}
    assert len(picture.groups) == 7


@pytest.mark.parametrize(
    ("model", "pipeline"),
    [
        ("example:control_flow", "none"),
        ("example:transformer", "FuseOps,ToANormalForm"),
        ("example:convnet", "default"),
        (layers(4, named=False), "ToCPS"),
        (parse("fn main(%x: f32[2]) { %x }"), "none"),
        (parse("fn main() { f32[1] }"), "none"),
    ],
)
def test_every_level_is_drawn_at_the_end_of_a_run(opened, model, pipeline):
    session = opened(model, pipeline)
    moment = session.play(f"compare_steps 0:{session.length}", "groups").moment
    groups, shown = [moment.after.hierarchy.root], set()
    for group in groups:
        groups += group.groups
        picture = level_picture(moment, group.trail)
        assert_well_drawn(picture)
        assert texts(full_scene(picture))
        shown |= {id for slot in picture.layout.order for id in picture.after.ids(slot)}
    assert shown == set(moment.after.wiring.order())


def test_the_work_of_a_branch_is_counted_once(opened):
    body = "\n".join(f'%v{n + 1} = Exp(%v{n}) <name="/tail/Exp{n}">' for n in range(3))
    model = parse(f"""fn main(%c: bool[], %x: f32[100]) {{
      %v0 = if (%c) {{ Tanh(Sin(%x)) }} else {{ Cos(%x) }}
      {body}
      %v3 }}""")
    session = opened(model, "none").play("groups")
    root = session.moment.after.hierarchy.root
    flops = {group.label: card(session, group.label).summary.tip for group in root.groups}
    assert [int(re.search(r"(\d+) FLOP", flops[label])[1]) for label in ("then", "else", "tail")] == [200, 100, 300]


def test_a_step_that_is_left_behind_is_freed_without_the_collector(opened):
    session = opened(transformer(4), step=1).play("groups", "next_rewrite", "next_rewrite")
    gc.disable()
    try:
        module = weakref.ref(session.moment.after.module)
        session.play(*["next_rewrite"] * 8)
        assert module() is None
    finally:
        gc.enable()
