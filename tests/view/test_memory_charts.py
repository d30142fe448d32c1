import numpy as np

from passlens.engine import parse
from passlens.engine.view.scene import Box

BOX = Box(0, 0, 900, 200)
SPARSE = "fn main(%x: f32[n]) { Cast(NonZero(Relu(%x)), to=f32) }"


def test_a_bar_of_the_arena_selects_its_node(opened):
    session = opened("example:convnet", "none").play("chart arena")
    region = session.charts.plots(BOX)[0].regions[-1]
    assert "bytes at offset" in region.tip
    session.play(f"{region.command} {region.argument}")
    assert str(session.selection.first) == region.argument


def test_a_point_of_the_growth_curve_sets_the_size(opened):
    session = opened("example:transformer", "none").play("chart growth")
    region = session.charts.plots(BOX)[0].regions[-1]
    session.play(f"{region.command} {region.argument}")
    assert session.moment.after.measured().sizes.given["sequence"] == 2048


def test_memory_is_counted_on_the_loaded_feed_and_then_on_a_seeded_one_again(opened, tmp_path):
    session = opened(parse(SPARSE), "none")
    assert not session.moment.after.peak_amount.unknown
    np.savez(tmp_path / "feed.npz", x=np.float32([1, -1, 2, 3]))
    session.play(f"load_inputs {tmp_path / 'feed.npz'}")
    assert session.moment.after.peak == session.findings.known.peaks[0].known == 16 + 24
    session.play("seeded_inputs")
    assert session.moment.after.measured().sizes.assumed == {"n": 128}
