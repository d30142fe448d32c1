"""One class with a domain and a kernel: it is matched, verified, written, read again and saved."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

from passlens import engine
from passlens.engine.ir import OPERATORS, Operator, Tensor, TupleType, dtypes
from passlens.workbench.cli import cli

RULES = """
import numpy as np
from passlens.engine.ir import Operator
from passlens.engine.rewrite import ROUNDING, op, require, rule

class AcmeAdd(Operator):
    domain = "com.acme"
    domain_version = 3
    op_type = "Add"
    floor: float = 0

    def infer(self, a, b):
        return a

    def run(self, a, b):
        return np.maximum(a + b, self.floor)

@rule(op.Relu(op.Add("x", "y")), fidelity=ROUNDING)
def fuse(b, x, y):
    require(b.supports("AcmeAdd"), "the target has it")
    return b.AcmeAdd(x, y)
"""
MODEL = "fn main(%x: f32[n, 4], %y: f32[n, 4]) { Tanh(Relu(Add(Neg(%x), %y))) }"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, restored_registries):
    monkeypatch.chdir(tmp_path)
    Path("acme.py").write_text(RULES)
    engine.save(engine.parse(MODEL), "model.onnx")


def passlens(*words):
    return CliRunner().invoke(cli, words, catch_exceptions=False)


def opened(name):
    return engine.Run.open(name).result if name.endswith(".plrun") else engine.load(name)


def labels(module):
    return [ref.op.name for ref in module if ref.op.computes]


def test_it_is_written_as_one_node_and_the_verdict_says_who_ran_it():
    done = passlens("run", "model.onnx", "--rules", "acme.py", "-o", "out.onnx")
    assert done.exit_code == 0 and "no kernel for your operator com.acme.Add" in done.output
    onnx.checker.check_model(written := onnx.load("out.onnx"), full_check=True)
    node = written.graph.node[1]
    assert (node.domain, node.op_type, node.attribute[0].type) == ("com.acme", "Add", onnx.AttributeProto.FLOAT)
    assert {each.domain: each.version for each in written.opset_import}["com.acme"] == 3
    assert passlens("diff", "model.onnx", "out.onnx", "--verify").exit_code == 0


def test_a_wrong_kernel_is_the_culprit_and_nothing_is_written():
    Path("acme.py").write_text(RULES.replace("a + b", "a - b"))
    done = passlens("run", "model.onnx", "--rules", "acme.py", "-o", "out.onnx", "--json")
    assert done.exit_code == 1 and json.loads(done.stdout)["culprit"]["rule"] == "fuse"
    assert not Path("out.onnx").exists()


def test_a_runtime_without_the_kernel_cannot_accuse_the_rule():
    done = passlens("run", "model.onnx", "--rules", "acme.py", "-o", "out.onnx", "--judge", "onnxruntime")
    assert done.exit_code == 3 and "no kernel for your operator" in done.output


def test_files_and_saved_runs_open_with_the_class_and_without():
    run = engine.run("model.onnx", rules="acme.py")
    engine.save(run.result, "out.onnx")
    run.save("run.plrun")
    for name in "out.onnx", "run.plrun":
        assert labels(opened(name)) == ["Neg", "AcmeAdd", "Tanh"]
    assert engine.Run.open("run.plrun").verify().holds
    OPERATORS.remove("AcmeAdd")
    for name in "out.onnx", "run.plrun":
        assert labels(opened(name)) == ["Neg", "Unknown", "Tanh"]
        again, first = engine.to_onnx(opened(name)), onnx.load("out.onnx")
        assert (again.graph.node, again.opset_import) == (first.graph.node, first.opset_import)
    verdict = engine.Run.open("run.plrun").verify()
    assert not verdict.holds and not verdict.differs and "AcmeAdd" not in OPERATORS
    assert passlens("diff", "model.onnx", "out.onnx", "--verify", "--plugin", "acme.py").exit_code == 0


def test_attributes_of_every_kind_and_several_results_survive_each_format():
    class Everything(Operator):
        domain = "com.acme"
        flag: bool = True
        kind: np.dtype = dtypes.FLOAT32
        gains: tuple[float, ...] = ()
        names: tuple[str, ...] = ("a",)
        table: Tensor | None = None
        limit: float | None = None

        def infer(self, x):
            return TupleType((x, x))

        def run(self, x):
            return x, -x

    for attributes in "", "flag=false, kind=i8, gains=[1, 0.1], names=[], table=f32[1, 2], limit=2, ":
        text = f"fn main(%x: f32[2]) {{ %e = Everything(%x, {attributes}outputs=2)  Sub(%e.0, %e.1) }}"
        run = engine.run(engine.parse(text), "none")
        run.save("run.plrun")
        for name in "model.onnx", "model.ir":
            engine.save(run.result, name)
        for name in "model.onnx", "model.ir", "run.plrun":
            found, wanted = ([ref.op for ref in each if ref.op.custom] for each in (opened(name), run.result))
            assert found == wanted and len(found) == 1


def test_a_node_that_does_not_fit_its_class_is_refused_by_name():
    proto = engine.to_onnx(engine.run("model.onnx", rules="acme.py").result)
    proto.graph.node[1].attribute[0].name = "ceiling"
    with pytest.raises(engine.ModelError, match="AcmeAdd has no attribute 'ceiling'"):
        engine.run(proto)


def test_regions_are_functions_of_the_model_and_files_that_fit_it():
    pipeline = "PartitionGraph(targets={'npu': ['Add', 'Relu']})"
    assert passlens("run", "model.onnx", "-p", pipeline, "-o", "host.onnx", "--regions", "npu").exit_code == 0
    onnx.checker.check_model(host := onnx.load("host.onnx"), full_check=True)
    assert [node.op_type for node in host.graph.node] == ["Neg", "npu_0", "Tanh"]
    assert [node.op_type for node in host.functions[0].node] == ["Add", "Relu"]
    x, y = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
    (whole,) = onnxruntime.InferenceSession("host.onnx").run(None, {"x": x, "y": y})
    call = host.graph.node[1]
    (part,) = onnxruntime.InferenceSession("npu/npu_0.onnx").run(
        call.output, dict(zip(call.input, (-x, y), strict=True))
    )
    np.testing.assert_allclose([whole, np.tanh(part)], [np.tanh(np.maximum(y - x, 0))] * 2, atol=1e-6)
    with pytest.raises(engine.ExportError, match="no regions"):
        engine.save_regions(engine.load("model.onnx"), "none")
