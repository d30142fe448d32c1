import subprocess
import sys
from xml.etree import ElementTree

import pytest

from passlens.engine.debug.sources import open_run
from passlens.engine.formats.text import parse
from passlens.engine.ir import Transaction
from passlens.engine.view.drawing.layout.graphviz_process import GRAPHVIZ
from passlens.engine.view.pages.page import followed, to_html
from passlens.engine.view.theme import LIGHT
from passlens.engine.view.writers.dot import to_dot
from passlens.engine.view.writers.svg import to_svg
from support.viewing import layers, pick_of

SVG = "{http://www.w3.org/2000/svg}"


def named(name):
    module = parse("fn main(%x: f32[2]) { Relu(%x) }")
    edit = Transaction(module, "rename")
    edit.update(module.result, name=name)
    edit.commit()
    return module


def svg_texts(source):
    return [element.text for element in ElementTree.fromstring(source).iter(f"{SVG}text")]


@pytest.mark.parametrize("name", ["<script>x</script>", '"]; a -> b; //', "a&amp;b\\N", "名前 <b>"])
def test_a_name_stays_text(name, opened):
    assert name in svg_texts(to_svg(named(name)))
    drawn = GRAPHVIZ.lay_out(to_dot(named(name)))
    assert (len(drawn["objects"]), len(drawn["edges"])) == (3, 2)
    session = opened(named(name), "none")
    session.play(f"select {pick_of(session, name)}")
    html = to_html(session.inspector.page, LIGHT).replace("<br>", "").replace("&nbsp;", " ")
    assert name in ElementTree.fromstring(f"<p>{html}</p>").itertext()


def test_control_characters_leave_the_svg_well_formed():
    assert "a b" in svg_texts(to_svg(named("a\x00b")))


def test_a_link_carries_any_argument():
    assert followed("#source/12%3A%2Fa%20b%2Fc.py") == ("source", "12:/a b/c.py")


def test_a_diff_is_drawn_side_by_side():
    written = svg_texts(to_svg(open_run("example:convnet", "FuseBatchNormWithConv").execute()[1].diff))
    assert [written.count(text) for text in ("Before", "After", "~ Conv", "− BatchNormalization")] == [1, 1, 2, 1]


def test_a_large_module_can_be_drawn_as_an_overview():
    written = svg_texts(to_svg(layers(40), max_boxes=100))
    assert "Relu" not in written
    assert any(text.startswith("layers.0 to ") for text in written)


def test_dot_has_every_node_and_a_cluster_for_each_body():
    module = open_run("example:control_flow").start
    source = to_dot(module)
    assert len([each for each in GRAPHVIZ.lay_out(source)["objects"] if each["name"].startswith("cluster")]) == 3
    assert source.count("<b>Transpose</b>") == sum(node.op.name == "Transpose" for node in module.nodes.values())


def test_a_script_without_a_main_guard_can_draw_and_stays_free_of_graphviz_and_qt(tmp_path):
    script = tmp_path / "plain.py"
    script.write_text(
        "import sys\n"
        "from passlens.engine.formats.text import parse\n"
        "from passlens.engine.view.writers.svg import to_svg\n"
        "drawn = to_svg(parse('fn main(%x: f32[2]) { Relu(%x) }'))\n"
        "print('Relu' in drawn, {'pygraphviz', 'PySide6'} & set(sys.modules))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("True set()\n", "")
