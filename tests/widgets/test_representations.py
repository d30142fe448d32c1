import re

import pytest

from passlens import engine
from passlens.engine.formats.text import parse
from passlens.engine.view.writers.svg import to_svg
from support.browser import MARKUP


def test_each_says_what_it_is():
    run = engine.run("example:convnet", "FuseBatchNormWithConv")
    assert "23 → 18 nodes in 5 rewrites" in run._repr_html_()
    assert "Conv + BatchNormalization → Conv" in run[1]._repr_html_()
    assert "5 removed, 5 changed" in run.diff()._repr_html_()
    assert "18 nodes" in run.result._repr_html_()
    assert "No node changed" in run.diff(2, 2)._repr_html_()


def test_they_stay_small_on_a_large_model():
    body = "".join(f"%a{n} = Tanh(%x{n}) %x{n + 1} = Identity(%a{n})\n" for n in range(1000))
    run = engine.run(parse(f"fn main(%x0: f32[4]) {{ {body} %x1000 }}"))
    assert max(len(each._repr_html_()) for each in (run, run[1], run.diff(), run.start)) < 150_000


@pytest.mark.parametrize("part", [lambda run: run[1], lambda run: run[1].diff, lambda run: run.start])
def test_markup_stays_text(page, marked_up, part):
    page.set_content(part(engine.run(marked_up))._repr_html_())
    assert MARKUP in page.locator("body").inner_text()
    assert page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)") == [True]


def test_the_labels_of_an_overview_have_fonts_that_a_browser_allows():
    body = "".join(f"%x{n + 1} = Tanh(%x{n})\n" for n in range(1000))
    svg = to_svg(parse(f"fn main(%x0: f32[4]) {{ {body} %x1000 }}"), max_boxes=100)
    assert set(re.findall(r'font-size="(.*?)"', svg)) == {"12.0"}
