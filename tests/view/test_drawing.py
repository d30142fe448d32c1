"""Pictures are judged by their geometry, and by the module that they claim to show."""

from itertools import islice, pairwise

import pytest
from hypothesis import given, settings

from passlens.engine.debug.sources import open_run, samples
from passlens.engine.formats.text import parse
from passlens.engine.passes import all_passes
from passlens.engine.view.drawing.bands import Band
from passlens.engine.view.drawing.context import MAX_CONTEXT
from passlens.engine.view.drawing.layout.fresh import lay_out
from passlens.engine.view.drawing.layout.graphviz_process import GRAPHVIZ
from passlens.engine.view.drawing.painting import overview
from passlens.engine.view.drawing.painting.scenes import full_scene
from passlens.engine.view.drawing.picture import diff_picture, whole_picture
from passlens.engine.view.scene import Text
from passlens.engine.view.steps.snapshot import Snapshot
from passlens.engine.view.steps.timeline import Timeline
from support.drawing import assert_well_drawn
from support.programs import EVERYTHING, programs
from support.viewing import layers, texts


def measured(module):
    snapshot = Snapshot(module)
    snapshot.measured()
    return snapshot


def pictures_at(run, step):
    moment = Timeline(run).moment(step)
    moment.measure()
    yield whole_picture(moment.after, moment.diff)
    if moment.diff:
        yield from (diff_picture(*moment[1:], overlay) for overlay in (False, True))


@pytest.mark.parametrize("name", samples())
def test_the_samples_are_well_drawn(name):
    run = open_run(f"example:{name}").execute()
    for step in {0, 1, len(run) // 2, len(run)}:
        for picture in pictures_at(run, step):
            assert_well_drawn(picture)


def test_what_every_pass_makes_is_well_drawn():
    for kind in all_passes():
        run = open_run(f"example:{kind.name}").execute()
        for picture in pictures_at(run, len(run)):
            assert_well_drawn(picture)


@settings(max_examples=12)
@given(programs(EVERYTHING))
def test_random_programs_are_well_drawn(text):
    run = open_run(parse(text), "FuseOps,ToANormalForm").execute()
    for picture in pictures_at(run, len(run)):
        assert_well_drawn(picture)


@pytest.mark.parametrize(
    ("model", "pipeline", "expected"),
    [
        ("control_flow", "none", ["then", "else", "body", "Loop", "If"]),
        ("functional", "ToCPS", ["@repeat", "continuation", "NewRef", "Write"]),
        ("convnet", "FuseOps", ["Fused", "BatchNormalization › Relu"]),
        ("convnet", "PartitionGraph", ["@accel_0", "accel", "Call @accel_0"]),
        ("convnet", "RewriteAnnotatedOps(placement={'Conv': 'gpu'})", ["DeviceCopy", "cpu", "gpu"]),
        ("ManifestLifetimes", None, ["AllocStorage", "Invoke", "Kill", "let "]),
        ("FuseActivationFunction", None, [" + Relu"]),
        ("convnet", "ConvertNCHWToNHWC", ["layout=NHWC"]),
        ("transformer", "none", ["shape · ", "f32 batch×"]),
    ],
)
def test_cards_say_what_passes_made(model, pipeline, expected):
    module = open_run(f"example:{model}", pipeline).execute().result
    written = "\n".join(texts(full_scene(whole_picture(measured(module)))))
    assert [word for word in expected if word not in written] == []


def test_a_quantised_value_shows_its_scale_and_zero_point():
    module = parse("fn main(%x: i8[4] quant(scale=0.5, zero_point=3)) { Identity(%x) }")
    assert "scale 0.5, zero point 3" in texts(full_scene(whole_picture(measured(module))))


def test_fused_functions_open_in_place():
    snapshot = measured(open_run("example:convnet", "FuseOps").execute().result)
    calls = {id for id, node in snapshot.module.nodes.items() if node.op.name == "Call"}
    assert {whole_picture(snapshot).after.card(id).title for id in calls} >= {"Fused Conv", "Fused BatchNormalization"}
    picture = whole_picture(snapshot, toggled=calls)
    assert_well_drawn(picture)
    assert [picture.after.card(slot).title for slot in picture.layout.order].count("Conv") == 5


def test_a_constant_is_a_row_and_an_unknown_size_is_never_zero():
    module = parse("fn main(%x: f32[4]) { NonZero(Mul(%x, f32[2])) }")
    picture = whole_picture(measured(module))
    assert [picture.after.card(slot).title for slot in picture.layout.order] == ["x", "Mul", "NonZero", "output"]
    assert {"b [2]", "out 16 B", "out ?", "i64 1×?"} <= set(texts(full_scene(picture)))


@pytest.mark.parametrize("zoom", [1, 0.7, 0.5, 0.35, 0.2, 0.05])
def test_text_is_never_under_nine_pixels(zoom):
    scene = full_scene(whole_picture(measured(layers(14))), zoom=zoom)
    sizes = [shape.size * layer.zoom for layer in scene.layers for shape in layer.shapes if isinstance(shape, Text)]
    assert min(sizes) >= 8.999


@pytest.mark.parametrize(("named", "label"), [(True, "layers.3"), (False, "Relu … Add 3")])
def test_groups_come_from_name_scopes_or_else_from_repeats(named, label):
    bands = whole_picture(measured(layers(8, named))).groups
    assert [band.end - band.start for band in bands if band.label == label] == [10]


def test_like_layers_are_laid_out_once_and_unseen_ones_never():
    sheet = whole_picture(measured(layers(60))).layout
    assert not any(sheet.blocks)
    lay_out.cache_clear()
    for number in range(len(sheet.blocks)):
        sheet.block(number)
    assert lay_out.cache_info().misses <= 3


def test_a_rewrite_in_a_large_graph_shows_only_its_context():
    run = open_run(layers(60)).execute()
    _, split, _ = pictures_at(run, 30)
    titles = [split.sides[0].card(slot).title for slot in split.layout.order]
    assert titles == ["Add", "Relu", "Identity", "Tanh", "Exp"]
    assert {"from Softplus", "to Sigmoid"} <= {text.rstrip("0123456789 ") for text in texts(full_scene(split))}


def test_wide_fans_become_stubs():
    branches = "\n".join(f"%b{n} = Add(%x, f32[{n}])" for n in range(300))
    module = parse(f"fn main(%x: f32[1]) {{ {branches}\n Concat({', '.join(f'%b{n}' for n in range(300))}, axis=0) }}")
    picture = whole_picture(measured(module))
    assert_well_drawn(picture)
    assert {"+292 readers", "+292 inputs"} <= set(texts(full_scene(picture)))
    _, split, _ = pictures_at(open_run(module).execute(), 1)
    assert len(split.layout.order) <= MAX_CONTEXT


def test_layout_goes_on_after_its_process_has_died():
    process = GRAPHVIZ.start()
    process.kill()
    process.wait()
    lay_out.cache_clear()
    assert_well_drawn(whole_picture(measured(layers(1))))


def test_edges_do_not_cross_between_blocks():
    steps = (f"%a{n + 1} = Add(%b{n}, %c{n})  %b{n + 1} = Mul(%c{n}, %a{n})  %c{n + 1} = Neg(%a{n})" for n in range(60))
    module = parse(f"fn main(%a0: f32[2], %b0: f32[2], %c0: f32[2]) {{ {' '.join(steps)} (%a60, %b60, %c60) }}")
    layout = whole_picture(measured(module)).layout
    layout.complete()
    assert len(layout.blocks) > 3
    for upper, lower in pairwise(layout.blocks):
        leaving = sorted(upper.exits, key=lambda source: upper.exits[source].points[-1])
        assert leaving == sorted(lower.entries, key=lower.entries.get)


def test_a_run_of_groups_is_named_by_both_its_ends():
    def label(*labels):
        return overview._label([Band(each, 0, 0) for each in labels])

    assert label("net/layers.2", "net/layers.11") == "net/layers.2 to 11"
    assert label("net/decoder", "net/decoder/layers.0") == "net/decoder to decoder/layers.0"


def test_a_fused_call_names_its_constants_as_its_operators_do():
    written = "\n".join(
        texts(full_scene(whole_picture(measured(open_run("example:convnet", "FuseOps").execute().result))))
    )
    assert ("scale ⟨8⟩" in written, "in2" in written) == (True, False)


def test_an_open_call_inside_a_closed_branch_leaves_its_edge_to_the_branch():
    text = "fn main(%x: f32[4], %c: bool[]) { if (%c) { Relu(Exp(%x)) } else { %x } }"
    snapshot = measured(open_run(parse(text), "FuseOps").execute().result)
    owners = {id for id, node in snapshot.module.nodes.items() if node.op.name in ("Call", "If")}
    assert len(owners) == 2
    assert_well_drawn(whole_picture(snapshot, toggled=owners))


@pytest.mark.parametrize("body", ["if (%c) {{ {} }} else {{ %x }}", "{}"])
def test_an_edge_that_passes_a_wide_block_comes_in_at_its_top(body):
    sums = (f"Sum({', '.join(f'Relu(f32[{group}, {n}])' for n in range(7))})" for group in range(10))
    wide = body.format(f"Sum(Max({', '.join(islice(sums, 5))}), Min({', '.join(sums)}))")
    picture = whole_picture(measured(parse(f"fn main(%x: f32[2], %c: bool[]) {{ Add(Neg(%x), {wide}) }}")))
    assert_well_drawn(picture)
    assert picture.layout.blocks[1].entries
