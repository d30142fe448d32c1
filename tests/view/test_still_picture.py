"""The whole graph between one step and the next."""

import gc
import weakref
from itertools import combinations

import pytest

from passlens.engine.view.scene import Box
from support.viewing import finished_scene, layers


def boxes(session):
    """Each laid-out box by the name of its node, as it lies on the screen."""
    finished_scene(session.canvas)
    sheet, view, nodes = session.canvas.picture.layout, session.canvas.view, session.moment.after.module.nodes
    keys = [key for block in sheet.blocks if block for key in block.boxes if key in nodes]
    return {nodes[key].name or nodes[key].value_name: sheet.box(key).moved(-view.x, -view.y) for key in keys}


def moved(was, now):
    def place(box):
        return box.centre[0], box.y

    return [name for name in was.keys() & now.keys() if place(now[name]) != pytest.approx(place(was[name]))]


@pytest.mark.parametrize("pipeline", ["default", "FuseBatchNormWithConv"])
def test_survivors_stay_where_they_were(opened, pipeline):
    model = layers(5) if pipeline == "default" else "example:convnet"
    session = opened(model, pipeline, step=0).play("view_graph", "fit", "pin")
    for _ in range(3):
        was, now = boxes(session), boxes(session.play("next_rewrite"))
        assert len(now) == len(was) - 1
        assert moved(was, now) == []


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
        now = boxes(session.play("previous_rewrite"))
        (dx, dy), *_ = ((was[name].x - box.x, was[name].y - box.y) for name, box in now.items())
        assert moved(was, {name: box.moved(dx, dy) for name, box in now.items()}) == []


@pytest.mark.parametrize("model", ["transformer", "control_flow", "functional", "FuseOps", "ManifestLifetimes"])
@pytest.mark.parametrize(("start", "command"), [("first", "next_rewrite"), ("last", "previous_rewrite")])
def test_new_boxes_find_room(opened, model, start, command):
    session = opened(f"example:{model}").play(start, "view_graph", "fit")
    for _ in range(session.length):
        finished_scene(session.play(command).canvas)
        for block in filter(None, session.canvas.picture.layout.blocks):
            placed = [*block.boxes.values(), *(box for _, box in block.stubs)]
            assert not any(one.meets(other) for one, other in combinations(placed, 2))
            points = [point for route in block.routes for point in route.points]
            assert not any(box.grown(-1).holds(*point) for box in placed for point in points)


def test_a_step_that_is_left_behind_is_freed_without_the_collector(opened):
    session = opened(layers(12)).play("view_graph")
    gc.disable()
    try:
        left = [weakref.ref(each) for each in (session.canvas.picture, session.moment.after.memory.curve)]
        session.play(*["next_rewrite"] * 8)
        assert [each() for each in left] == [None, None]
    finally:
        gc.enable()
