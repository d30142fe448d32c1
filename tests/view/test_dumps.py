from passlens import engine
from passlens.engine.debug.recording.pipelines import as_passes
from passlens.engine.formats.text import parse
from passlens.engine.view.pages.gallery import gallery
from support.recipes import assert_command_writes_the_same


def test_a_folder_of_dumps_opens_with_a_step_for_each(opened, tmp_path):
    engine.save("example:convnet", tmp_path / "0_input.onnx")
    engine.save(engine.run("example:convnet", "FuseBatchNormWithConv").result, tmp_path / "1_fuse.onnx")
    session = opened(str(tmp_path))
    assert [step.record.name for step in session.run] == ["1_fuse.onnx"] * 5 and session.step == 1


def test_the_pipeline_of_a_folder_can_be_extended(opened, tmp_path):
    for name in "0.onnx", "1.onnx":
        engine.save("example:convnet", tmp_path / name)
    session = opened("example:convnet")
    for command in ("open_dumps", str(tmp_path)), ("set_pipeline", "dumps,FuseBatchNormWithConv"):
        session.do(*command)
        session.wait()
    assert [record.name for record in session.run.passes if record.steps] == ["1.onnx", "FuseBatchNormWithConv"]


def test_another_librarys_passes_are_loaded_and_followed(opened, tmp_path):
    source = "def swap(model):\n    next(n for n in model.graph.node if n.op_type == 'Relu').op_type = '{}'\n"
    (file := tmp_path / "passes.py").write_text(source.format("Abs"))
    engine.save(parse("fn main(%x: f32[4]) { Neg(Relu(%x)) }"), model := tmp_path / "m.onnx")
    session = opened(str(model))
    session.do("load_rules", str(file))
    session.wait()
    assert session.run[1].record.name == "swap" and session.findings.known.finding.verdict.differs
    file.write_text(source.format("Sigmoid"))
    session.follow_rule_files()
    session.wait()
    session.do("set_pipeline", "default,rules")
    session.wait()
    assert "Sigmoid" in [ref.op.name for ref in session.run.result] and str(session.run.recipe) == "default,rules"
    engine.save(session.run.result, out := tmp_path / "out.onnx")
    assert_command_writes_the_same(session.run.command(str(out)), out)


def test_the_gallery_has_the_installed_optimisers():
    names = [each.spelling for each in gallery() if each.heading == "Other optimisers"]
    assert "ort-basic:each" in names and [as_passes(name)[0].name for name in names] == names


def test_the_offer_to_skip_another_tools_culprit_leaves_out_its_pass(opened, tmp_path):
    source = "def swap(model):\n    for node in model.graph.node[::2]:\n        node.op_type = 'Abs'\n"
    (file := tmp_path / "passes.py").write_text(source)
    engine.save(parse("fn main(%x: f32[4]) { Relu(Neg(Sigmoid(%x))) }"), model := tmp_path / "m.onnx")
    session = opened(str(model), "none").play(f"load_rules {file}", "find_culprit")
    skip = session.notice.actions[0]
    assert session.notice.text.endswith("in swap") and len(session.run) == 2
    session.play(f"{skip.command} {skip.argument}")
    assert len(session.run) == 0 and not session.run.error and "without swap: exact" in session.notice.text
    assert len(session.play("previous_run").run) == 2


def test_the_gallery_takes_either_spelling_of_a_word():
    assert (
        gallery("quantise")[0].name == gallery("quantize")[0].name and gallery("quantiseint")[0].name == "QuantizeInt8"
    )
