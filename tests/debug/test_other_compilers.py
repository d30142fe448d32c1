"""Other people's pipelines: their passes get real bytes, and each is a step that can be blamed and reduced."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnx_ir as ir
import onnxoptimizer
import pytest
from click.testing import CliRunner
from onnx_ir.passes import common

from passlens import engine
from passlens.engine.errors import ModelError, ToolCrash
from passlens.workbench.cli import cli

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

PLANTED = """
import onnx_ir as ir
from onnx_ir.passes import common

class DropRelu(ir.passes.InPlacePass):
    def call(self, model):
        found = [n for n in model.graph if n.op_type == "Relu" and n.inputs[0].producer().op_type == "Sub"]
        for node in found:
            {}
        return ir.passes.PassResult(model, bool(found))

planted = DropRelu()
pipeline = ir.passes.PassManager([common.IdentityEliminationPass(), planted, common.RemoveUnusedNodesPass()], steps=3)
"""
WRONG = PLANTED.format("node.outputs[0].replace_all_uses_with(node.inputs[0])")
CRASHING = PLANTED.format("raise KeyError(node.name)")


def parsed(body, signature="(float[2] x) => (float[2] y)"):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {signature} {{ {body} }}')
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def constants():
    return parsed(
        "a = Constant<value = float[2] {1, 2}>() b = Constant<value = float[2] {9, 19}>() s = Add(x, a) y = Mul(s, b)"
    )


def chain():
    return parsed(
        """k = Constant<value = float[1] {0.5}>() a = Identity(x) b = Sin(a) c = Relu(b) d = Add(c, x) e = Tanh(d)
        f = Sub(e, k) bad = Relu(f) t = Transpose<perm = [1, 0]>(bad) u = Transpose<perm = [1, 0]>(t)
        g = Mul(u, k) h = Add(g, d) y = Sin(h)""",
        "(float[n, 8] x) => (float[n, 8] y)",
    )


def merge_constants(model):
    first, second = (node for node in model.graph.node if node.op_type == "Constant")
    second.attribute[0].t.CopyFrom(first.attribute[0].t)


def passlens(*words):
    return CliRunner().invoke(cli, [str(word) for word in words])


def names(run):
    return [step.record.name for step in run]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(chain(), "model.onnx")
    return tmp_path


@pytest.fixture
def dumps(here):
    """onnxoptimizer's dumps. The one numbered 10 has lost a Relu."""
    (folder := here / "dumps").mkdir()
    onnx.save(model := chain(), folder / "0_input.onnx")
    for number, name in (1, "eliminate_identity"), (2, "nop"), (10, "fuse_consecutive_transposes"), (11, "nop"):
        model = onnxoptimizer.optimize(model, [name])
        if number == 10:
            next(node for node in model.graph.node if node.name == "bad").op_type = "Abs"
        onnx.save(model, folder / f"{number}_{name}.onnx")
    (folder / "log.txt").write_text("not a model")
    return folder


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_pass_gets_the_bytes_of_the_user_and_then_of_the_pass_before(here, in_a_file):
    seen = []

    def rename(model):
        seen.append(model.SerializeToString())
        model.graph.node[0].name = f"constant{len(seen)}"
        seen.append(model.SerializeToString())

    onnx.save(model := constants(), "constants.onnx")
    run = engine.run("constants.onnx" if in_a_file else model, [rename, rename, merge_constants])
    assert seen[0] == constants().SerializeToString() == model.SerializeToString() and seen[2] == seen[1]
    assert run.culprit().step.record.name == "merge_constants"
    run.apply(1, rename).execute()
    assert seen[4] == seen[1]


@pytest.mark.parametrize("then", ["default", "Rename(old='y', new='z')"])
def test_the_judge_runs_what_a_pass_returned_although_what_follows_mends_it(then):
    def declare_wrong_type(model):
        model.graph.value_info.append(onnx.helper.make_tensor_value_info("s", onnx.TensorProto.INT64, [2]))

    finding = engine.run(constants(), [declare_wrong_type, then]).culprit()
    assert finding.verdict.differs and finding.step.record.name == "declare_wrong_type"


def test_a_pass_that_changes_nothing_or_is_skipped_leaves_the_model_and_its_file():
    run = engine.run(constants(), [lambda model: model, merge_constants], skip=["merge_constants"])
    assert len(run) == 0 and run.verify().holds


def test_a_pass_gets_external_weights_and_the_sizes_that_were_fixed(here):
    model, seen = parsed("y = Add(x, w)", "(float[n, 2] x) => (float[n, 2] y)"), []
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([3, 4]), "w"))
    onnx.save(model, "external.onnx", save_as_external_data=True, size_threshold=0)

    def look(model):
        seen.extend([model.graph.input[0].type.tensor_type.shape.dim[0].dim_value, model.graph.initializer[0].raw_data])
        model.doc_string = "seen"

    run = engine.run("external.onnx", look, dims={"n": 5}, opset=20)
    assert seen == [5, np.float32([3, 4]).tobytes()] and run.result.info.opset == 20 and run.verify().holds


def test_a_folder_of_dumps_is_a_run_in_natural_order(dumps):
    run = engine.run(dumps, dims={"n": 3})
    assert names(run) == [
        "1_eliminate_identity.onnx",
        "2_nop.onnx",
        "10_fuse_consecutive_transposes.onnx",
        "10_fuse_consecutive_transposes.onnx",
        "11_nop.onnx",
    ]
    assert run.result.signature == run.start.signature
    assert names(engine.run(dumps, "default"))[:5] == names(run)
    run.save("dumps.plrun")
    for model in dumps, "dumps.plrun":
        done = passlens("culprit", model, "--json")
        culprit = json.loads(done.stdout)["culprit"]
        assert (done.exit_code, culprit["pass"], culprit["node"]) == (1, names(run)[2], "bad")


def test_a_folder_is_compared_by_its_last_dump(dumps):
    assert len(engine.compare(dumps, dumps / "11_nop.onnx")) == 0 < len(engine.compare(dumps, "model.onnx"))


def test_a_damaged_dump_leaves_the_steps_before_it(dumps):
    (dumps / "3_cut.onnx").write_bytes(b"\x08")
    done = passlens("run", dumps, "-o", "out.onnx", "--save", "run.plrun", "--no-verify")
    assert done.exit_code == 3 and "3_cut.onnx" in done.stderr and not Path("out.onnx").exists()
    assert len(engine.run("run.plrun")) == 2


def test_a_folder_without_models_is_refused(tmp_path):
    with pytest.raises(ModelError, match="no model in it"):
        engine.run(tmp_path)


def test_a_pass_manager_is_opened_and_repeats_as_it_does_alone():
    class DropOneSin(ir.passes.InPlacePass):
        calls = 0

        def call(self, model):
            self.calls += 1
            node = next((node for node in model.graph if node.op_type == "Sin"), None)
            if node:
                node.op_type = "Cos"
            return ir.passes.PassResult(model, bool(node))

    manager = ir.passes.PassManager([common.IdentityEliminationPass(), own := DropOneSin()], steps=9)
    run = engine.run(ir.from_proto(chain()), manager)
    assert names(run) == ["IdentityEliminationPass", "DropOneSin", "DropOneSin"] and own.calls == 3


def test_a_crash_leaves_the_steps_before_it(here):
    Path("passes.py").write_text(CRASHING)
    with pytest.raises(ToolCrash, match="DropRelu: it raised KeyError") as caught:
        engine.run("model.onnx", rules="passes.py")
    assert names(caught.value.run) == ["IdentityEliminationPass"]
    done = passlens("run", "model.onnx", "--rules", "passes.py", "-o", "out.onnx")
    assert done.exit_code == 3 and "IdentityEliminationPass" in done.stdout and not Path("out.onnx").exists()


def test_functions_of_graphsurgeon_and_onnx_ir_are_known_by_their_parameter():
    def surgery(graph):
        graph.nodes[2].op = "Cos"
        return graph.cleanup().toposort()

    def annotated(g: gs.Graph):
        g.nodes[3].op = "Abs"

    def on_ir(model: ir.Model):
        model.graph[-1].op_type = "Tanh"

    run = engine.run(chain(), [surgery, annotated, on_ir])
    added = [[step.after[id].op.name for id in step.diff.added if step.after[id].op.computes] for step in run]
    assert added == [["Cos"], ["Abs"], ["Tanh"]]


def test_a_file_of_graphsurgeon_functions_need_not_import_it(here, monkeypatch):
    monkeypatch.delitem(sys.modules, "onnx_graphsurgeon")
    Path("surgery.py").write_text("def swap(graph):\n    graph.nodes[2].op = 'Cos'\n")
    assert "Cos" in [ref.op.name for ref in engine.run("model.onnx", rules="surgery.py").result]


def test_a_rule_of_onnxscript_is_taken_from_a_file(here):
    Path("rules.py").write_text(
        "from onnxscript.rewriter import RewriteRule\n"
        "def pattern(op, x): return op.Tanh(x)\n"
        "tanh_to_erf = RewriteRule(pattern, lambda op, x: op.Erf(x))\n"
    )
    run = engine.run("model.onnx", "default", rules="rules.py")
    assert run.culprit().step.number == 1 and names(run).count("tanh_to_erf") == 1 and len(run) > 1


def test_onnxoptimizer_opens_into_its_passes():
    run = engine.run(chain(), "onnxoptimizer:each")
    assert {"onnxoptimizer:eliminate_identity", "onnxoptimizer:fuse_consecutive_transposes"} <= set(names(run))
    assert run.verify().holds


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node if node.op_type != "Constant"]


def test_a_fault_in_one_pass_of_an_onnx_ir_pipeline_is_named_and_reduced(here):
    Path("passes.py").write_text(WRONG)
    assert passlens("run", "model.onnx", "--rules", "passes.py").exit_code == 1
    finding = engine.run("model.onnx", rules="passes.py").culprit()
    reproducer = finding.reproducer("repro")
    assert finding.step.record.name == "DropRelu" and "-p DropRelu --rules rules.py" in reproducer.command
    assert operators("repro/before.onnx") == ["Sub", "Relu", "Transpose"]


def test_a_fault_in_a_folder_of_dumps_is_reduced(dumps):
    engine.run(dumps).culprit().reproducer("repro")
    before, after = operators("repro/before.onnx"), operators("repro/after.onnx")
    assert "Relu" in before and "Abs" in after and max(len(before), len(after)) <= 3


def test_a_crash_is_reduced(here):
    Path("passes.py").write_text(CRASHING)
    done = passlens("culprit", "model.onnx", "--rules", "passes.py", "--repro", "repro", "--json")
    assert done.exit_code == 3 and json.loads(done.stdout)["crash"]["pass"] == "DropRelu"
    assert operators("repro/before.onnx") == ["Sub", "Relu"]  # the Relu alone raises another error
