"""Two views of one run in real JupyterLab: by keyboard, in a narrow window, and across a reload."""

import re
import time

import psutil
import pytest
from playwright.sync_api import expect

from support.browser import Screen, eventually, watched_page

NAME = "views.ipynb"
CELLS = (
    'from passlens.widgets import Debugger, GraphView\ndebugger = Debugger("example:transformer").wait()\ndebugger',
    "GraphView(debugger, height=300)",
    "import os; print(os.getpid())",
)
#: A slider that is tied to the step, and whose observer is slower than the widget's own thread.
SLOW_LINK = """
import ipywidgets, time
slider, seen = ipywidgets.IntSlider(), []
slider.observe(lambda change: (time.sleep(0.3), seen.append(change.new)), "value")
tie = ipywidgets.link((debugger, "step"), (slider, "value"))
"""


def test_two_views_by_keyboard_and_across_a_reload(lab, browser):
    with watched_page(browser, 1300, 1500) as page:
        lab.open(page, NAME, *CELLS)
        *_, printed = (lab.run(page, cell) for cell in range(3))
        kernel, large, small = psutil.Process(int(printed)), Screen(page, 0), Screen(page, 1)
        each_view_has_its_own_size_and_camera(large, small)
        it_comes_to_rest(kernel)
        fit_leaves_later_rewrites_readable(large)
        history_lists_a_nodes_own_rewrites(lab, large)
        the_slider_and_go_to_step_take_keys(large)
        menus_take_keys(large)
        ctrl_s_saves_the_step_on_show(lab, large, 2)

        lab.visit(page, lab.address_of(NAME))
        large.shows(2)
        ctrl_s_saves_the_step_on_show(lab, large, 4)
        small.shows(4)
        it_comes_to_rest(kernel)
        the_picture_follows_and_the_old_page_is_let_go(lab, large)
        a_slow_observer_keeps_its_link(lab, large)
        the_pass_list_takes_keys(large)
        it_works_at_800_pixels(large)


def zoom_of(screen):
    """The headings of the panes are painted after the cards, and are not zoomed."""
    return screen.texts()[0]["zoom"]


def each_view_has_its_own_size_and_camera(large, small):
    large.shows(1)
    small.shows(1)
    large.button("Dismiss").click()
    expect(large.notice).to_be_hidden()
    for screen in (large, small):
        width = screen.root.locator("canvas.pl-canvas").bounding_box()["width"]
        assert screen.painted("After")["x"] == pytest.approx(width / 2, abs=30)
    untouched, zoom = zoom_of(large), zoom_of(small)
    small.press("+")
    eventually(lambda: zoom_of(small) == pytest.approx(zoom * 1.25))
    assert zoom_of(large) == untouched


def it_comes_to_rest(kernel):
    def busy_seconds():
        before = sum(kernel.cpu_times()[:2])
        time.sleep(1)
        return sum(kernel.cpu_times()[:2]) - before

    eventually(lambda: busy_seconds() < 0.05)


def fit_leaves_later_rewrites_readable(screen):
    readable = zoom_of(screen)
    screen.press("Home")
    screen.shows(0)
    screen.press("f", "s")
    screen.shows(1)
    assert zoom_of(screen) == readable


def history_lists_a_nodes_own_rewrites(lab, screen):
    """The LayerNormalization that takes the mean's place is rewritten twice more."""
    lab.run(screen.page, 2, "debugger.step = 0; debugger.selection = ['norm1/mean']")
    expect(screen.inspector).to_contain_text("will be replaced")
    assert screen.inspector.inner_text().count("will be") == 1


def the_slider_and_go_to_step_take_keys(screen):
    slider, keys = screen.root.get_by_role("slider"), screen.page.keyboard
    screen.tab_to(slider)
    for key in ("Home", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        keys.press(key)
    screen.shows(2)
    for typed in ("#5", "5000"):
        keys.press("j")
        expect(screen.root.get_by_role("textbox", name="Go to step")).to_be_focused()
        keys.type(f"{typed}\n")
        screen.shows(5)
    expect(screen.notice).to_contain_text("no step 5000")
    expect(slider).to_be_focused()


def menus_take_keys(screen):
    keys = screen.page.keyboard
    screen.tab_to(screen.button("Heat"))
    keys.press("Enter")
    items = screen.root.get_by_role("menuitem")
    for key, focused in ("ArrowUp", items.last), ("Tab", items.first), ("ArrowDown", items.nth(1)):
        keys.press(key)
        expect(focused).to_be_focused()
    chosen = items.nth(1).inner_text()
    keys.press("Enter")
    expect(screen.button(f"Heat: {chosen}")).to_be_focused()
    keys.press("Shift+F10")
    expect(items.first).to_be_focused()
    for _ in range(items.all_inner_texts().index("Why not?")):
        keys.press("ArrowDown")
    keys.press("Enter")
    expect(screen.root.get_by_role("tab", name="Why not")).to_have_attribute("aria-selected", "true")


def ctrl_s_saves_the_step_on_show(lab, screen, step):
    screen.press("Home", *"s" * step)
    screen.shows(step)
    screen.press("Control+s")
    eventually(lambda: lab.saved_pictures(NAME, step) == 2)


def the_picture_follows_and_the_old_page_is_let_go(lab, screen):
    screen.press("s")
    expect(screen.page.locator('img[alt^="#5 "]')).to_have_count(2)
    eventually(lambda: lab.run(screen.page, 2, "print(len(debugger._link.session.views))") == "2")


def a_slow_observer_keeps_its_link(lab, screen):
    lab.run(screen.page, 2, SLOW_LINK)
    screen.press("Home", "s", "s", "s")
    screen.shows(3)
    source = "for slider.value in (1, 2, 4): pass\nprint(debugger.step, seen[-4:]); tie.unlink()"
    eventually(lambda: lab.run(screen.page, 2, "print(debugger.wait().step, slider.value)") == "3 3")
    assert lab.run(screen.page, 2, source) == "4 [3, 1, 2, 4]"
    expect(screen.notice).not_to_contain_text("link")


def the_pass_list_takes_keys(screen):
    keys, cursor = screen.page.keyboard, screen.root.locator(".pl-cursor")
    screen.tab_to(screen.root.get_by_role("tree"))
    keys.press("Home")
    screen.shows(0)
    while cursor.get_attribute("aria-checked") != "true" or cursor.get_attribute("aria-expanded") is None:
        keys.press("ArrowDown")
    name = cursor.locator(".pl-title").inner_text()
    keys.press("ArrowRight")
    expect(cursor).to_have_attribute("aria-expanded", "true")
    keys.press("ArrowRight")
    keys.press("Enter")
    screen.shows(1)
    expect(cursor).to_contain_text("#1")
    keys.press("Shift+F10")
    expect(screen.root.get_by_role("menuitem", name="Skip")).to_be_focused()
    for key in ("Escape", "ArrowLeft", "ArrowLeft"):
        keys.press(key)
    expect(cursor).to_have_attribute("aria-expanded", "false")
    keys.press("ArrowLeft")
    expect(cursor).to_contain_text(name)
    for is_on in ("false", "true"):
        keys.press("Space")
        expect(cursor).to_have_attribute("aria-checked", is_on)
        expect(cursor).to_contain_text(name)
    keys.press("Alt+ArrowDown")
    expect(screen.button("Pipeline: default")).to_have_count(0)
    keys.press("Control+z")
    expect(screen.button("Pipeline: default")).to_be_visible()


def it_works_at_800_pixels(screen):
    keys, tree = screen.page.keyboard, screen.root.get_by_role("tree")
    screen.page.set_viewport_size({"width": 800, "height": 1500})
    for key in ("Home", "s"):
        keys.press(key)
    screen.shows(1)
    screen.tab_to(screen.button("Passes"))
    keys.press("Enter")
    expect(tree).to_be_focused()
    keys.press("w")  # the inspector takes the place of the list that has the focus
    expect(tree).to_be_hidden()
    for key in ("ArrowDown", "s"):
        keys.press(key)
    screen.shows(2)
    graph, inspector = screen.root.locator("canvas.pl-canvas").bounding_box(), screen.inspector.bounding_box()
    assert graph["y"] + graph["height"] <= inspector["y"] + 1 and graph["height"] > 250
    expect(screen.inspector).to_contain_text(re.compile("Why not"))
