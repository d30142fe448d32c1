import numpy as np
import pytest

from passlens.engine import parse
from passlens.engine.debug.explaining.micro_arena import arena_on_micro
from passlens.engine.passes.memory.fitting.fit_memory import FitMemory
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


WIDE = FitMemory.example


def test_the_peak_offers_to_lower_itself_and_a_budget_replaces_that(opened):
    session = opened(parse(WIDE), "none").play("peak")
    before = session.moment.after.peak
    assert [each.command for each in session.inspector.page.actions] == ["fit_memory", "fit_budget"]
    session.play("fit_memory")
    least = session.moment.after.peak
    assert least < 0.7 * before and f"{before:,} → {least:,} bytes" in session.notice.text
    session.play("fit_budget 3M")
    assert [str(each) for each in session.run.recipe.stages] == ["FitMemory(budget='3M')"]
    assert least < session.moment.after.peak <= 3 * 2**20
    assert session.play("previous_run").moment.after.peak == least


@pytest.mark.parametrize(("budget", "message"), [("1K", "does not fit in 1.0 KiB"), ("little", "must be a size")])
def test_a_budget_that_cannot_hold_is_an_error(opened, budget, message):
    notice = opened(parse(WIDE), "none").play(f"fit_budget {budget}").notice
    assert notice.level == "bad" and message in notice.text


def test_the_arena_of_a_tflite_result_has_micros_figure(opened):
    session = opened(parse(WIDE), "default", target="tflite").play("last", "chart arena")
    figure = arena_on_micro(session.run.result, "tflite").default
    assert any(f"Micro takes {figure:,}" in getattr(each, "text", "") for each in session.charts.plots(BOX)[0].shapes)
