"""The whole graph between one step and the next."""

import gc
import weakref
from itertools import combinations
from random import Random

import pytest
from hypothesis import given, settings

from passlens.engine.debug.sources import open_run
from passlens.engine.formats.text import parse
from passlens.engine.passes import all_passes
from passlens.engine.view.drawing import box_graph
from passlens.engine.view.drawing.history import OutlineHistory
from passlens.engine.view.drawing.layout import in_place
from passlens.engine.view.drawing.layout.amended import Amended
from passlens.engine.view.drawing.layout.plan import Piece, Plan
from passlens.engine.view.drawing.picture import whole_picture
from passlens.engine.view.scene import Box
from passlens.engine.view.steps.timeline import Timeline
from support.drawing import assert_well_drawn
from support.programs import EVERYTHING, programs
from support.viewing import finished_scene, layers

STRETCH = """
from passlens.engine.rewrite import op, rule

@rule(op.Sin("x"))
def stretch(b, x):
    for _ in range({count}):
        x = b.Neg(x)
    return x
"""


def boxes(session):
    """Each laid-out box by the name of its node, as it lies on the screen."""
    finished_scene(session.canvas)
    layout, view, nodes = session.canvas.picture.layout, session.canvas.view, session.moment.after.module.nodes
    keys = [key for block in layout.blocks if block for key in block.boxes if key in nodes]
    return {nodes[key].name or nodes[key].value_name or key: layout.box(key).moved(-view.x, -view.y) for key in keys}


def shifts(was, now):
    """How far each box that moved has done so."""
    both = ((name, was[name], now[name]) for name in was.keys() & now.keys())
    found = {name: (round(new.centre[0] - old.centre[0]), round(new.y - old.y)) for name, old, new in both}
    return {name: shift for name, shift in found.items() if shift != (0, 0)}


def stretched(opened, tmp_path, count):
    """Where the boxes stand before and after the first Sin has become `count` nodes."""
    (rules := tmp_path / "stretch.py").write_text(STRETCH.format(count=count))
    session = opened(layers(2), "stretch", step=0, rules=rules).play("view_graph", "fit", "pin")
    was, now = boxes(session), boxes(session.play("next_rewrite"))
    picture = session.canvas.picture
    assert_well_drawn(picture)
    for slot in picture.changes():  # the cards of the change are never cropped
        assert picture.layout.box(slot).height >= picture.after.card(slot).height_with_caption - 0.5
    assert shifts(was, boxes(session.play("previous_rewrite"))) == {}
    return {str(name).removeprefix("/net/layers."): shift for name, shift in shifts(was, now).items()}


def walk(run, steps, toggled=()):
    """The picture of each of these steps, each carried on from the last."""
    timeline, history = Timeline(run), OutlineHistory()
    for step in steps:
        moment = timeline.moment(step)
        picture = whole_picture(moment.after, moment.diff, toggled, history.outline_for(run, moment.after, toggled))
        history.keep(run, picture)
        yield picture


def assert_shows_its_module(picture):
    assert_well_drawn(picture)
    graph = picture.after.graph
    assert sorted(id for key in graph.order for id in graph.ids(key)) == sorted(graph.wiring.order())


@pytest.mark.parametrize("pipeline", ["default", "FuseBatchNormWithConv"])
def test_survivors_stay_where_they_were(opened, pipeline):
    model = layers(5) if pipeline == "default" else "example:convnet"
    session = opened(model, pipeline, step=0).play("view_graph", "fit", "pin")
    for _ in range(3):
        was, now = boxes(session), boxes(session.play("next_rewrite"))
        assert len(now) == len(was) - 1
        assert shifts(was, now) == {}


def test_a_rewrite_that_needs_a_little_more_room_moves_nothing_outside_its_context(opened, tmp_path):
    moved = {name for name in stretched(opened, tmp_path, 2) if "/" in name}
    assert moved <= {"0/Exp", "0/Sigmoid", "0/Sin", "0/Cos", "0/Erf"}


@pytest.mark.parametrize("count", [4, 8, 20])
def test_a_gap_that_must_open_moves_all_below_it_as_one(opened, tmp_path, count):
    moved = stretched(opened, tmp_path, count)
    assert not {"0/Relu", "0/Tanh", "0/Exp"} & moved.keys()
    (shift,) = {moved[name] for name in ("0/Softplus", "0/Add", "1/Relu", "1/Sin", "1/Add")}
    assert shift[0] == 0 < shift[1]


def test_gaps_stay_until_tidy(opened):
    session = opened(layers(3), step=0).play("view_graph")

    def height():
        return Box.around(list(boxes(session).values())).height

    whole = height()
    session.play("next_rewrite", "next_rewrite")
    assert height() == pytest.approx(whole)
    session.play("tidy")
    assert height() < whole - 100


def test_going_back_restores_the_places_of_each_step(opened):
    session = opened("example:transformer", step=0).play("view_graph", "fit", "pin")
    seen = [boxes(session), *(boxes(session.play("next_rewrite")) for _ in range(session.length))]
    for was in reversed(seen[:-1]):
        assert shifts(was, boxes(session.play("previous_rewrite"))) == {}


def test_what_every_pass_makes_is_carried_on_in_both_directions():
    for kind in all_passes():
        run = open_run(f"example:{kind.name}").execute()
        steps = range(min(len(run), 1) + 1)
        for picture in [*walk(run, steps), *walk(run, reversed(steps))]:
            assert_shows_its_module(picture)


@settings(max_examples=4)
@given(programs(EVERYTHING))
def test_random_programs_are_carried_on(text):
    run = open_run(parse(text), "default,FuseOps,ToANormalForm").execute()
    for picture in walk(run, range(max(len(run) - 8, 0), len(run) + 1)):
        assert_shows_its_module(picture)


@pytest.mark.parametrize("seed", range(4))
def test_a_block_without_frames_is_never_laid_out_afresh(monkeypatch, seed):
    random = Random(seed)
    heights = dict.fromkeys(range(14), 90)
    edges = {(random.randrange(max(head - 5, 0), head), head) for head in range(1, 14) for _ in range(2)}
    arrangement = None
    for _ in range(14):
        names = sorted(heights)
        pieces = tuple(Piece(204, heights[name], 25) for name in names)
        plan = Plan(pieces, tuple(sorted((names.index(tail), names.index(head)) for tail, head in edges)))
        arrangement = in_place.arrange(tuple((name, "") for name in names), plan, arrangement)
        monkeypatch.setattr(in_place, "lay_out", None)
        placed = arrangement.geometry.boxes
        assert not any(one.meets(other) for one, other in combinations(placed, 2))
        for (tail, head), route in zip(plan.edges, arrangement.geometry.routes, strict=True):
            assert (route[0][1], route[-1][1]) == pytest.approx((placed[tail].bottom, placed[head].y), abs=0.5)
            assert not any(box.grown(-1).holds(*point) for box in placed for point in route)
        tail, head = sorted(random.sample(names, 2))
        between = random.uniform(tail, head)
        heights |= {between: 90, random.choice(names): random.choice([60, 107, 140])}
        edges = edges - {random.choice(sorted(edges))} | {(tail, between), (between, head)}


def test_a_body_that_opens_as_it_passes_to_another_owner_shows_its_nodes():
    run = open_run(parse("fn main(%x: f32[2]) { Relu(Exp(%x)) }"), "FuseOps,ToANormalForm").execute()
    functions = {id for id, node in run.result.nodes.items() if "primitive" in node.annotations}
    for steps in ([1, 2], [2, 1]):
        for picture in walk(run, steps, functions):
            assert_shows_its_module(picture)


def test_a_step_does_not_go_through_the_whole_graph(monkeypatch):
    pictures = walk(open_run(layers(100)).execute(), [50, 51, 52, 51, 45])
    next(pictures)
    monkeypatch.setattr(box_graph, "whole", None)
    for picture in pictures:
        picture.layout.box(picture.changes()[0])
        assert len(picture.after.graph.wiring._sources) < 200


def test_an_amended_table_is_the_table_with_its_changes():
    plain = dict.fromkeys(range(50), "first")
    amended = start = dict(plain)
    for number in range(200):
        changes = {number * 7 % 60: None, number * 11 % 70: f"value {number}"}
        amended = Amended(amended, changes)
        plain = {key: value for key, value in (plain | changes).items() if value}
        assert dict(amended) == plain
    assert start == dict.fromkeys(range(50), "first")


def test_a_step_that_is_left_behind_is_freed_without_the_collector(opened):
    session = opened(layers(12)).play("view_graph")
    gc.disable()
    try:
        left = [weakref.ref(each) for each in (session.canvas.picture, session.moment.after.memory.curve)]
        session.play(*["next_rewrite"] * 8)
        assert [each() for each in left] == [None, None]
    finally:
        gc.enable()
