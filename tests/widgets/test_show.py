from pathlib import Path
from xml.etree import ElementTree

import pytest

from passlens import engine
from passlens.widgets.report import recording
from support.browser import MARKUP

AT_STEP_2 = "show", "example:convnet", "-p", "FuseBatchNormWithConv", "--step", 2


@pytest.mark.parametrize("ending", [".svg", ".dot", ".ir"])
def test_each_format_holds_the_step_that_was_asked_for(passlens, ending):
    assert passlens(*AT_STEP_2, "-o", f"out{ending}").exit_code == 0
    assert Path(f"out{ending}").read_text("utf-8").count("BatchNormalization") == 3


def test_ir_text_is_written_with_its_weights(passlens):
    passlens(*AT_STEP_2, "-o", "out.ir")
    assert engine.compare("example:convnet", "out.ir").verify().holds


def test_markup_stays_text_in_svg(passlens, marked_up):
    passlens("show", marked_up, "-o", "out.svg")
    elements = list(ElementTree.parse("out.svg").iter())
    assert {each.tag.rpartition("}")[2] for each in elements} <= {"svg", "g", "rect", "path", "text"}
    assert any(MARKUP[-12:] in (each.text or "") for each in elements)


def test_the_model_is_never_written_over(passlens):
    Path("model.ir").write_text(text := "fn main(%x: f32[2]) { Relu(%x) }")
    done = passlens("show", "model.ir", "-o", "./model.ir")
    assert done.exit_code == 2 and Path("model.ir").read_text() == text


def test_the_report_of_another_tools_passes_is_verified_and_opens_at_the_culprit(passlens, monkeypatch):
    opened_at = []
    monkeypatch.setattr(recording._Recorder, "records", lambda self, _: opened_at.append(self._opens_at) or [])
    engine.save(engine.parse("fn main(%x: f32[4]) { Relu(Neg(Identity(%x))) }"), "m.onnx")
    source = "def {}(model):\n    model.graph.node[{}].op_type = '{}'\n"
    Path("theirs.py").write_text(source.format("harmless", 0, "Sum") + source.format("wrong", 2, "Abs"))
    assert passlens("show", "m.onnx", "--rules", "theirs.py", "-o", "bug.html").exit_code == 0
    assert opened_at == [2]
