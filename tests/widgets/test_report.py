import base64
import json
import re
import zlib
from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from passlens import engine
from passlens.engine.formats.text import parse
from passlens.engine.view.scene import Box, Rect, Region, Text, to_json
from passlens.engine.view.scene import Path as Outline
from passlens.engine.view.steps import findings
from passlens.engine.view.steps.query import search
from passlens.engine.view.steps.timeline import Timeline
from passlens.widgets import assets
from passlens.widgets.report import choice, packing, pictures, recording, subset, write_report
from passlens.widgets.report.choice import PER_RULE, chosen_steps
from support.browser import MARKUP, Screen, eventually, watched_page
from support.transformers import transformer
from support.viewing import layers

RESHAPED = """
fn main(%x: f32[n, 2, 3]) {
  %bias = f32[1, 2, 3]
  %y = Add(%x, %bias) <name="shifted">
  %sizes = Shape(%y) <name="sizes">
  %count = Gather(%sizes, i64[0]) <name="rows">
  %target = Concat(%count, i64[6], axis=0) <name="target">
  Relu(Reshape(%y, %target))
}
"""
# Notes the height, the left end and the right end of each text on a canvas.
NOTE_SPANS = """{
  const {fillText} = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y, most) {
    const width = Math.min(this.measureText(text).width, most);
    const left = x - width * {left: 0, center: 0.5, right: 1}[this.textAlign];
    (this.canvas.texts.spans ??= []).push([y, left, left + width]);
    fillText.call(this, text, x, y, most);
  };
}"""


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


def test_a_long_name_in_the_pass_list_is_cut_at_a_separator(page, tmp_path):
    name = "/network/encoder/layers.11/attention/output/copy"
    write_report(
        engine.run(parse(f'fn main(%x: f32[2]) {{ Relu(Identity(Sin(%x)) <name="{name}">) }}')), tmp_path / "r.html"
    )
    shown = opened(page, tmp_path / "r.html").root.locator(".pl-name:has(.pl-cut)").first
    expect(shown).to_be_visible()
    assert shown.inner_text().startswith("/") and name.endswith(shown.inner_text())
    assert shown.evaluate("element => element.scrollWidth <= element.clientWidth")


@pytest.mark.parametrize("is_large", [False, True])
def test_large_weights_are_sampled_and_like_layers_share_their_reasons(tmp_path, monkeypatch, is_large):
    body = "Tanh(MatMul(" * 3 + "%x" + ", random f32[70, 70]))" * 3
    monkeypatch.setattr(recording, "_SAMPLE", 100)
    monkeypatch.setattr(recording, "_WEIGHTS_READ_WHOLE", 3 * 70 * 70 * 4 - is_large)
    write_report(engine.run(parse(f"fn main(%x: f32[1, 70]) {{ {body} }}"), "none"), tmp_path / "r.html")
    said = json.dumps(records(tmp_path / "r.html"))
    assert ("in a sample of 256" in said, "with the same operators around" in said) == (is_large, is_large)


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


def test_a_hit_beyond_the_picture_is_shown_in_a_whole_graph(page, convnet):
    screen = opened(page, convnet)
    screen.search("op:softmax")
    expect(screen.inspector).to_contain_text("1 node")
    page.keyboard.press("Enter")
    screen.shows(0)
    screen.painted("Softmax")
    screen.search("/(/")
    expect(screen.inspector).to_contain_text("not a regular expression")


def test_the_page_has_just_the_commands_and_terms_that_are_declared(page):
    page.add_script_tag(content=assets.script("report/player.js").replace("export ", ""))
    acts = page.evaluate("Object.keys(Player.prototype.acts.call({ record: { leads: {}, modes: {} } }))")
    assert {*acts, *subset.STEPPING} == set(subset.CARRIED_OUT)
    assert set(page.evaluate("Object.keys(NODE_TESTS)")) == {form.name for form in subset.FORMS}


@pytest.mark.parametrize("model", ["example:convnet", "example:memory_peak", RESHAPED])
def test_search_finds_what_the_engine_finds_at_every_stop(page, tmp_path, model):
    run = engine.run(parse(model) if model == RESHAPED else model, "default,FuseOps")
    write_report(run, tmp_path / "report.html")
    index, timeline = records(tmp_path / "report.html")["index"], Timeline(run)
    opened(page, tmp_path / "report.html")
    page.add_script_tag(content=assets.script("report/search.js").replace("export ", ""))
    queries = ["e", "op:*", "op:Con", "op:conv 1", "/[a-m]\\d$/", "idx:9", "rule:f", "rule:o op:c", "IS:peak"]
    queries += ["is:changed", "is:added", "is:faulty", "fuse ops"]
    ask = """async ([query, language, address]) => {
      const { nodes, removed, steps } = await searchReport(query, language, address);
      return [nodes.map((node) => node.id), removed.map((node) => [node.removedAt, node.id]), steps];
    }"""
    ask_all = f"asked => Promise.all(asked.map({ask}))"
    for stop, address in index["nodes"].items():
        moment = timeline.moment(len(run), len(run)) if stop == "result" else timeline.moment(int(stop))
        hits = [search(moment, query) for query in queries]
        expected = [[[*each.nodes], [[step, id] for step, id, _ in each.vanished], [*each.steps]] for each in hits]
        assert page.evaluate(ask_all, [[query, index["language"], address] for query in queries]) == expected


def test_classes_of_letters_are_refused_where_a_browser_would_read_them_otherwise(page, tmp_path):
    write_report(engine.run(parse('fn main(%x: f32[2]) { Relu(Identity(%x)) <name="größe"> }')), tmp_path / "r.html")
    screen = opened(page, tmp_path / "r.html")
    screen.search("/^gr\\w+e$/")
    expect(screen.inspector).to_contain_text("cannot search with \\w")
    screen.search("/^GRÖ.e$/")
    expect(screen.inspector).to_contain_text("1 node")


def test_a_hit_in_a_closed_shape_box_has_its_own_page_and_says_what_removes_it(page, tmp_path):
    run = engine.run(parse(RESHAPED))
    removal = run.history("rows").future[-1]
    write_report(run, tmp_path / "report.html", step=0)
    screen = opened(page, tmp_path / "report.html", 0)
    screen.painted("shape ·")
    screen.search("rows")
    expect(screen.inspector).to_contain_text(re.compile(f"to be removed by.?#{removal.step}.?{removal.rule}"))
    page.keyboard.press("Enter")
    screen.inspector.get_by_role("tab", name="Node").click()
    expect(screen.inspector.locator(".pl-page")).to_contain_text(re.compile(f"^Gatherrows.*#{removal.step}will be"))
    screen.press("End")
    screen.search("rows ")
    expect(screen.inspector).to_contain_text(re.compile(f"1 removed node.*removed by.?#{removal.step}"))
    screen.inspector.get_by_role("link", name=f"#{removal.step}").click()
    screen.shows(removal.step)
    screen.inspector.get_by_role("tab", name="Node").click()
    expect(screen.inspector).to_contain_text("rows (before this step)")


def test_a_hit_on_a_constant_leads_to_its_reader_and_says_so(page, tmp_path):
    write_report(engine.run(parse(RESHAPED), "none"), tmp_path / "report.html")
    screen = opened(page, tmp_path / "report.html", 0)
    screen.search("bias")
    expect(screen.inspector).to_contain_text("shown on")
    screen.inspector.get_by_role("link", name="Add").click()
    screen.inspector.get_by_role("tab", name="Node").click()
    expect(screen.inspector).to_contain_text("shifted")


def test_a_link_a_reload_and_back_keep_the_step_the_view_and_the_selection(page, convnet):
    def shows_the_selection():
        screen.shows(2)
        expect(screen.inspector).to_contain_text("(before this step)")
        expect(screen.root.get_by_role("tab", name="Overlay")).to_have_attribute("aria-selected", "true")

    screen = opened(page, convnet)
    screen.press("s", "v")
    eventually(lambda: "view=overlay" in page.url)
    screen.click_on("BatchNormalization")
    link = eventually(lambda: page.evaluate("location.hash.includes('node=') && location.href"))
    page.reload()
    shows_the_selection()
    screen.press("End", "w")
    expect(page).to_have_url(re.compile("#step=result&view=overlay&tab=why$"))
    page.go_back()
    page.go_back()
    shows_the_selection()
    for _ in range(3):
        page.go_back()
    screen.shows(1)
    expect(screen.root.get_by_role("tab", name="Split")).to_have_attribute("aria-selected", "true")
    page.go_forward()
    screen.shows(2)
    page.goto("about:blank")
    page.goto(link)
    shows_the_selection()


@pytest.mark.parametrize("address", ["step=constructor&tab=constructor&node=constructor", "step=1&view=x&node=9:9"])
def test_an_address_that_names_nothing_opens_the_first_step(page, convnet, address):
    page.goto(f"{convnet.as_uri()}#{address}")
    screen = Screen(page)
    screen.shows(1)
    expect(screen.inspector).to_contain_text("fold_affine")


def test_the_slider_and_the_address_rest_only_on_steps_that_are_drawn(page, tmp_path):
    write_report(engine.run(chain(53)), tmp_path / "report.html")
    page.goto(f"{(tmp_path / 'report.html').as_uri()}#step=40")
    screen = Screen(page)
    screen.shows(20)
    expect(screen.notice).to_contain_text("no picture of step 40")
    slider, entries = screen.root.get_by_label("Step", exact=True), page.evaluate("history.length")
    box = slider.bounding_box()
    page.mouse.move(box["x"] + 2, box["y"] + 8)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"], box["y"] + 8, steps=20)
    page.mouse.up()
    screen.shows("result")
    expect(screen.root.locator(".pl-summary")).to_contain_text("53 of 53")
    expect(page).to_have_url(re.compile("#step=result$"))
    assert page.evaluate("history.length") - entries < 10
    screen.press("S")
    screen.shows(20)
    assert int(slider.input_value()) == int(slider.get_attribute("max")) - 1


def test_fit_shows_all_of_a_long_graph_and_a_click_goes_close(page, tmp_path):
    write_report(engine.run(layers(40)), tmp_path / "report.html", step=0)
    screen = opened(page, tmp_path / "report.html", 0)
    screen.press("f")
    screen.painted("layers.0")
    last = screen.painted("39")
    assert 0.7 < last["zoom"] < 1.5
    screen.press("+", "s")
    screen.shows(1)
    assert screen.painted("Identity")["zoom"] > 0.5
    screen.press("Home", "f")
    screen.click_on("39")
    assert screen.painted("layers.3")["zoom"] < 1.5 and screen.painted("Tanh")["zoom"] > 0.7


def test_on_a_phone_no_text_of_a_chart_is_over_another(browser, passlens):
    passlens("show", "example:memory_peak", "--verify", "-o", "report.html")
    with watched_page(browser, 360, 700, has_touch=True, is_mobile=True) as page:
        page.add_init_script(NOTE_SPANS)
        screen = opened(page, "report.html")
        for tab, title in {"Memory": "Peak at", "Peak per step": "Peak per step", "Numbers": "Error of"}.items():
            screen.root.get_by_role("tab", name=tab).tap()
            screen.painted(title, "charts")
            spans = screen.root.locator("canvas.pl-charts").evaluate("canvas => canvas.texts.spans")
            assert len(spans) > 5 and all(0 <= left < right <= 360 for _, left, right in spans)
            assert [
                (a, b) for a, b in combinations(spans, 2) if abs(a[0] - b[0]) < 9 and a[1] < b[2] > b[1] < a[2]
            ] == []
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_pinch_zooms_between_the_fingers_and_selects_nothing(browser, convnet):
    with watched_page(browser, 390, 760, has_touch=True, is_mobile=True) as page:
        screen, device = opened(page, convnet), page.context.new_cdp_session(page)
        was, box = screen.painted("BatchNormalization"), screen.root.locator("canvas.pl-canvas").bounding_box()
        x, y = box["x"] + was["x"], box["y"] + was["y"]
        for kind, apart in [("Start", 30), ("Move", 45), ("Move", 60), ("End", 0)]:
            fingers = [{"x": x, "y": y + side * apart, "id": side + 1} for side in (-1, 1) if apart]
            device.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})
        eventually(lambda: screen.painted("BatchNormalization")["zoom"] == pytest.approx(2 * was["zoom"], rel=0.02))
        now = screen.painted("BatchNormalization")
        assert (now["x"], now["y"]) == pytest.approx((was["x"], was["y"]), abs=3)
        assert "node=" not in page.url


def test_a_tapped_node_stays_in_view_when_the_inspector_opens_under_it(browser, convnet):
    with watched_page(browser, 390, 700, has_touch=True, is_mobile=True) as page:
        screen = opened(page, convnet)
        screen.press("Home")
        screen.shows(0)
        canvas = screen.root.locator("canvas.pl-canvas")
        first = min(screen.texts(), key=lambda each: each["y"])
        height = canvas.bounding_box()["height"]
        canvas.tap(position={"x": first["x"] + 4, "y": first["y"] - 3})
        expect(screen.inspector).to_be_visible()
        eventually(lambda: canvas.evaluate("canvas => canvas.height") < height)
        screen.painted(first["text"])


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
    with watched_page(browser, 800, 600, color_scheme="dark") as page:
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
    expect(screen.inspector).to_contain_text("80 nodes")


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
        "enclosed": {},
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
    addresses = [shelf.put([shelf.shapes(shapes * times), shelf.html(html)]) for times in (1, 4000, 1)]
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
    screen = opened(page, "report.html", stop=3)
    expect(screen.notice).to_contain_text("differs")
    screen.button("Find culprit").click()
    expect(screen.inspector).to_contain_text("worst")
    expect(screen.root.get_by_role("treeitem", selected=True)).to_contain_text("✗")


@pytest.mark.parametrize(("warnings", "level"), [((), "good"), (("no feed took the else branch",), "warning")])
def test_a_verdict_is_green_only_with_no_warning_and_says_what_it_covered(page, tmp_path, warnings, level):
    run = engine.run(chain(2))
    finding = run.culprit()
    write_report(
        run, tmp_path / "report.html", finding=replace(finding, verdict=finding.verdict._replace(warnings=warnings))
    )
    screen = opened(page, tmp_path / "report.html")
    expect(screen.notice).to_have_attribute("data-level", level)
    screen.button("Details").click()
    for said in (*warnings, "2 of 2 checked", finding.verdict.coverage.judged_by):
        expect(screen.inspector).to_contain_text(said)


def test_groups_open_and_close(page, tmp_path):
    write_report(engine.run(transformer(4)), tmp_path / "report.html", step=0)
    screen = opened(page, tmp_path / "report.html", 0)
    screen.press("g")
    screen.click_on("×4 alike")
    screen.click_on("mlp")
    screen.painted("Relu")
    screen.press("u")
    screen.painted("from embed")
    screen.click_on("Model")
    screen.painted("×4 alike")
    screen.press("g")
    screen.painted("Gather")
    assert not any("alike" in str(each) for each in screen.texts())
