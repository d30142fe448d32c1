import base64
import json
import re
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from passlens import engine
from passlens.engine.formats.text import parse
from passlens.engine.view.scene import Box, Rect, Region, Text, to_json
from passlens.engine.view.scene import Path as Outline
from passlens.engine.view.steps import findings
from passlens.widgets import assets
from passlens.widgets.report import choice, packing, pictures, write_report
from passlens.widgets.report.choice import PER_RULE, chosen_steps
from support.browser import MARKUP, Screen, eventually, watched_page


def chain(length):
    """Each Identity goes in a rewrite of its own."""
    body = "".join(f"%a{n} = Tanh(%x{n}) %x{n + 1} = Identity(%a{n})\n" for n in range(length))
    return parse(f"fn main(%x0: f32[4]) {{ {body} Relu(%x{length}) }}")


def opened(page, path, stop=1):
    page.goto(Path(path).resolve().as_uri())
    screen = Screen(page)
    screen.shows(stop)
    return screen


def records(path):
    found = re.findall(r'<script type="text/plain" id="(.*?)">(.*?)</script>', path.read_text("utf-8"))
    return {name: json.loads(zlib.decompress(base64.b64decode(packed))) for name, packed in found}


@pytest.fixture(scope="module")
def convnet(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "convnet.html"
    write_report(engine.run("example:convnet", "FuseBatchNormWithConv,FuseOps"), path)
    return path


def test_keys_buttons_and_rows_step_through_the_run(page, convnet):
    screen = opened(page, convnet)
    expect(screen.root.locator(".pl-caption")).to_contain_text("Conv + BatchNormalization → Conv")
    screen.press("s")
    screen.shows(2)
    screen.button("Next pass").click()
    screen.shows(6)
    screen.row("FuseBatchNormWithConv").click()
    expect(screen.inspector).to_contain_text("Steps 1 to 5")
    screen.row("#4").click()
    screen.shows(4)
    screen.press("v")
    eventually(lambda: "Before" not in [each["text"] for each in screen.texts()])
    screen.press("End")
    screen.shows("result")
    screen.painted("Fused")


@pytest.mark.parametrize(("motion", "fades"), [("no-preference", [150]), ("reduce", [])])
def test_a_step_fades_in_unless_motion_is_reduced(browser, convnet, motion, fades):
    with watched_page(browser, reduced_motion=motion) as page:
        screen = opened(page, convnet)
        page.evaluate("() => { window.fades = []; Element.prototype.animate = (_, time) => void fades.push(time) }")
        page.wait_for_timeout(200)  # steps that come sooner are not faded
        screen.press("s")
        screen.shows(2)
        assert page.evaluate("fades") == fades


def test_a_click_inspects_a_node_and_its_links_lead_on(page, convnet):
    screen = opened(page, convnet)
    screen.click_on("BatchNormalization")
    expect(screen.inspector).to_contain_text("stem/bn (before this step)")
    screen.inspector.get_by_role("link", name=re.compile("^Conv")).click()
    expect(screen.inspector).to_contain_text("stem/conv")


def test_search_finds_nodes_beyond_the_picture_and_rewrites(page, convnet):
    screen = opened(page, convnet)
    screen.search("rule:affine")
    expect(screen.inspector).to_contain_text("Rewrites: 5")
    screen.search("op:softmax")
    expect(screen.inspector).to_contain_text("In the model as loaded: 1")
    page.keyboard.press("Enter")
    screen.shows(0)
    screen.painted("Softmax")
    screen.search("/(/")
    expect(screen.inspector).to_contain_text("No hits")


def test_the_wheel_zooms_about_the_pointer_and_a_drag_pans(page, convnet):
    screen = opened(page, convnet)
    was, box = screen.painted("BatchNormalization"), screen.root.locator("canvas.pl-canvas").bounding_box()
    page.mouse.move(box["x"] + was["x"], box["y"] + was["y"])
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    now = eventually(lambda: (seen := screen.painted("BatchNormalization"))["zoom"] > was["zoom"] and seen)
    assert (now["x"], now["y"]) == pytest.approx((was["x"], was["y"]), abs=2)
    page.mouse.down()
    page.mouse.move(box["x"] + was["x"] + 30, box["y"] + was["y"])
    eventually(lambda: screen.painted("BatchNormalization")["x"] == pytest.approx(was["x"] + 30, abs=2))


def test_the_chart_leads_to_the_step_that_moved_the_peak(page, passlens):
    assert passlens("show", "example:memory_peak", "--step", 0, "-o", "peak.HTML").exit_code == 0
    screen = opened(page, "peak.HTML", 0)
    run = engine.run("example:memory_peak")
    step = int(screen.painted("biggest move", "charts")["text"].rpartition("#")[2])
    assert run.peaks()[step].known > 1.5 * run.peaks()[step - 1].known
    tick = [each for each in screen.texts("charts") if each["text"] == str(step)][-1]
    screen.root.locator("canvas.pl-charts").click(position={"x": tick["x"], "y": 60})
    screen.shows(step)
    expect(screen.inspector).to_contain_text("Now alive at the peak")


def test_markup_in_names_stays_text(page, marked_up, tmp_path):
    write_report(engine.run(marked_up), tmp_path / "report.html")
    screen = opened(page, tmp_path / "report.html")
    assert page.title() == f"{marked_up.name} – passlens"
    screen.click_on("Identity")
    expect(screen.inspector).to_contain_text(f"{MARKUP}1")
    screen.search("onerror")
    expect(screen.inspector).to_contain_text(f"{MARKUP}2")
    expect(screen.row("#1")).to_contain_text("<img src=x")
    assert page.locator("img").count() == 0


def test_a_narrow_dark_window_has_drawers_and_dark_colours(browser, convnet):
    with watched_page(browser, 700, 600, color_scheme="dark") as page:
        screen = opened(page, convnet)
        expect(screen.root).to_have_css("background-color", "rgb(26, 30, 35)")
        expect(screen.row("As loaded")).to_be_hidden()
        screen.button("Passes").click()
        screen.row("As loaded").click()
        screen.shows(0)
        screen.click_on("Conv")
        expect(screen.inspector.get_by_text("History")).to_be_visible()
        graph, inspector = (screen.root.locator(each).bounding_box() for each in (".pl-graph", ".pl-inspector"))
        assert graph["x"] + graph["width"] <= inspector["x"]


def test_rewrites_past_twenty_of_a_rule_are_listed_and_stepped_over(page, tmp_path):
    write_report(engine.run(chain(25)), tmp_path / "report.html", step=25)
    screen = opened(page, tmp_path / "report.html", 25)
    screen.press("S")
    screen.shows(19)
    screen.row("5 more, listed only").click()
    expect(screen.row("#22")).to_have_attribute("aria-disabled", "true")


def test_each_pass_is_drawn_and_no_rule_too_often():
    run = engine.run(chain(30), "default,FuseOps")
    steps = chosen_steps(run)
    assert {record.steps[0] for record in run.passes if record.steps} <= set(steps)
    assert max(Counter(run.trace[step - 1].rule for step in steps).values()) == PER_RULE


def test_a_graph_too_large_to_draw_is_an_overview(page, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "_MOST_BOXES", 100)
    monkeypatch.setattr(findings, "_PEAKS_UNASKED", 100)
    write_report(engine.run(chain(80), "none"), tmp_path / "report.html")
    screen = opened(page, tmp_path / "report.html", 0)
    assert screen.painted("peak")["zoom"] > 0.8  # and so its font is of a size that every browser has
    screen.painted("Not measured", "charts")
    assert "Tanh" not in [each["text"] for each in screen.texts()]
    screen.search("op:tanh")
    expect(screen.inspector).to_contain_text("In the model as loaded: 80")


def test_a_large_model_has_fewer_rewrites_drawn_but_one_of_each_rule(monkeypatch):
    run = engine.run(chain(30), "default,FuseOps")
    monkeypatch.setattr(choice, "_WALKED", 6 * run.start.call_count)
    assert len(chosen_steps(run)) == 6
    monkeypatch.setattr(choice, "_WALKED", 0)
    assert {run.trace[step - 1].rule for step in chosen_steps(run)} == {each.rule for each in run.trace}


def test_the_minimap_leads_through_a_whole_graph(page, tmp_path):
    write_report(engine.run(chain(80), "none"), tmp_path / "report.html")
    screen = opened(page, tmp_path / "report.html", 0)
    assert "Relu" not in [each["text"] for each in screen.texts()]
    minimap = screen.root.locator("canvas.pl-minimap")
    minimap.click(position={"x": 10, "y": minimap.bounding_box()["height"] - 9})
    screen.painted("Relu")


@pytest.mark.parametrize(("most", "said"), [(500, "Why not at BatchNormalization"), (3, "stands for 1 later node")])
def test_it_says_why_a_node_is_left(page, tmp_path, monkeypatch, most, said):
    monkeypatch.setattr(choice, "_MOST_EXPLAINED", most)
    block = "%c{0} = Conv(%x{0}, ones f32[2, 2, 1, 1]) %b{0} = BatchNormalization(%c{0}{1})\n"
    body = "".join(block.format(n, f", f32[1, {n}]" * 4) for n in (2, 3))
    inputs = "%x2: f32[1, 2, 3, 3], %x3: f32[1, 2, 3, 3]"
    module = parse(f"fn main({inputs}) {{ {body} Max(Identity(%b2), %c2, %b3, %c3) }}")
    write_report(engine.run(module), tmp_path / "report.html")
    screen = opened(page, tmp_path / "report.html")
    screen.press("w")
    screen.inspector.get_by_role("link", name="Go to the result").click()
    screen.shows("result")
    screen.click_on("BatchNormalization")
    expect(screen.inspector).to_contain_text(said)
    expect(screen.inspector).to_contain_text("read by Max")


def test_a_change_wider_than_the_pane_is_shrunk_into_it_unless_the_user_has_zoomed(page):
    box = [0, 0, 400, 100]
    picture = {
        "bounds": box,
        "changed": box,
        "camera": {"x": 0, "y": 0, "zoom": 1},
        "top": 0,
        "panes": [{"regions": []}],
    }
    page.add_script_tag(content=assets.script("report/viewport.js").replace("export ", ""))
    zooms = "picture => [undefined, 1].map(zoom => new Viewport(picture, [300, 600], zoom).zoom)"
    fitted, users = page.evaluate(zooms, picture)
    assert 250 < 400 * fitted < 300 and users == 1


def test_the_browser_unpacks_what_was_packed(page):
    shapes = [
        Rect(Box(1.5, -2, 30, 40), "card", "edge", radius=6, dash=(3, 2)),
        Text(7, 1e6, MARKUP, 50, bold=True),
        Outline([(0, 0), (-3.5, 4), (9, 4)], stroke="edge"),
        Rect(Box(8, 8, 30, 40), "card", "edge", radius=6, dash=(3, 2)),
        Region(Box(0, 0, 5, 5), "select", "1:7", "a tip"),
    ]
    shelf, html = packing.Shelf("items"), "<b>a</b><table><tr>b<tr>c<tr>b</table>"
    addresses = [shelf.put([shelf.shapes(shapes * times), shelf.html(html)]) for times in (1, 2000, 1)]
    page.set_content("".join(shelf.records()))
    page.add_script_tag(content=assets.script("report/records.js").replace("export ", ""))
    read = "async address => JSON.stringify(await readItem(address), (name, it) => name === 'moves' ? undefined : it)"
    assert len(shelf.records()) == 2
    assert [json.loads(page.evaluate(read, each)) for each in addresses[::2]] == [[to_json(shapes), html]] * 2


def test_it_holds_no_weights_and_no_path_of_this_machine(tmp_path):
    def report(scale):
        weights = np.linspace(-1, 1, 4096, dtype=np.float32)
        weights[1:-1] *= scale  # the range stays
        literal = str(weights.reshape(64, 64).tolist())
        module = parse(f"fn main(%x: f32[1, 64]) {{ %y = MatMul(%x, f32{literal}) %z = Identity(%y) Relu(%z) }}")
        run = engine.run(module)
        for record in run.passes:
            record.seconds = 0
        write_report(run, tmp_path / "report.html")
        return records(tmp_path / "report.html")

    first = report(0.5)
    assert first == report(-0.25)
    assert "-1 to 1" in str(first) and str(Path(engine.__file__).parent) not in str(first).replace("%2F", "/")


def test_a_step_past_the_end_leaves_an_existing_file_alone(passlens):
    Path("report.html").write_text("precious")
    done = passlens("show", "example:convnet", "--step", 3, "-o", "report.html")
    assert done.exit_code == 2 and "no step 3" in done.stderr
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


def test_verdicts_and_the_culprit_are_in_it(page, passlens):
    passlens("show", "example:wrong_rewrite", "-o", "report.html")
    screen = opened(page, "report.html")
    expect(screen.notice).to_contain_text("differs")
    screen.button("Find culprit").click()
    expect(screen.inspector).to_contain_text("worst")
    expect(screen.root.get_by_role("treeitem", selected=True)).to_contain_text("✗")
