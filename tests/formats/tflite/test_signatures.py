"""Models with several entry points."""

import shlex
import warnings

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner

from passlens import engine
from passlens.engine.errors import ModelError
from passlens.engine.formats.signatures import SignaturesLeftOut
from passlens.engine.view.control.opening import Opening
from passlens.engine.view.session import Session
from passlens.workbench.cli import cli
from support.flatbuffer_models import Graph, Model, drawn, out, single, x
from support.oracle import assert_same, runtime_outputs


@pytest.fixture
def path(tmp_path):
    return two_signatures(tmp_path / "two.tflite", decoding="ABS")


def two_signatures(path, decoding):
    model = Model()
    graphs = {"encode": model.main, "decode": Graph(model)}
    model.raw.signatureDefs = []
    for (key, graph), name in zip(graphs.items(), ("NEG", decoding), strict=True):
        graph.op(name, [x(1, 2).having(name=f"to_{key}", shapeSignature=[-1, 2])])
        inputs, outputs = ([model.new("TensorMap", name=alias, tensorIndex=i)] for i, alias in enumerate("xy"))
        model.raw.signatureDefs.append(
            model.new("SignatureDef", signatureKey=key, subgraphIndex=graph.index, inputs=inputs, outputs=outputs)
        )
    path.write_bytes(model.to_bytes())
    return path


def decoded(path):
    return {"t1_1": Interpreter(str(path)).get_signature_runner("decode")(x=drawn(3, 2))["y"]}


FEED = {"to_decode": drawn(3, 2)}


def test_every_signature_outlives_the_pipelines_and_ir_text(path):
    with warnings.catch_warnings(action="error"):
        engine.save(engine.run(path, "default,RemoveUnusedFunctions").result, text := path.with_suffix(".ir"))
    assert list(engine.load(text).functions) == ["main", "decode"]
    assert_same(engine.compute(engine.load(text, signature="decode"), FEED), decoded(path))


def test_a_signature_is_chosen_with_its_sizes_and_can_be_chosen_back(path):
    module = engine.load(path, {"to_decode_dim0": 3}, signature="decode")
    assert (module.result.shape, set(module.functions)) == ((3, 2), {"main", "encode"})
    back = engine.load(module, signature="encode")
    assert_same(engine.compute(back, {"to_encode": np.float32([[1, -2]])}), {"t0_1": np.float32([[-1, 2]])})


def test_a_saved_run_has_every_signature(path):
    engine.run(path).save(saved := path.with_suffix(".plrun"))
    assert_same(engine.compute(engine.run(saved, signature="decode").result, FEED), decoded(path))


def test_a_misspelt_signature_is_refused(path):
    with pytest.raises(ModelError, match="no signature called 'decoder'; the signatures are encode, decode"):
        engine.load(path, signature="decoder")


def test_an_export_says_what_it_leaves_out(path):
    with pytest.warns(SignaturesLeftOut, match="only the signature encode .* and not decode"):
        engine.save(path, path.with_suffix(".onnx"))
    result = CliRunner().invoke(cli, ["run", str(path), "-o", str(path.with_suffix(".onnx"))])
    assert (result.exit_code, "and not decode; choose another with --signature" in result.stderr) == (0, True)


def test_the_command_of_a_run_writes_its_signature(path):
    written = path.with_suffix(".onnx")
    _, *words = shlex.split(engine.run(path, signature="decode").command(str(written)))
    assert CliRunner().invoke(cli, words).exit_code == 0
    assert_same(runtime_outputs(onnx.load(written), FEED), decoded(path))


def test_the_app_offers_the_other_signature(path):
    session = Session()
    session.open(Opening(path))
    session.wait()
    (action,) = session.notice.actions
    session.do(action.command, action.argument)
    session.wait()
    assert [ref.node.value_name for ref in session.run.start.inputs] == ["to_decode"]


def test_a_comparison_sees_a_fault_in_a_signature_that_the_judge_does_not_run(path):
    verdict = engine.compare(path, two_signatures(path.with_stem("wrong"), decoding="RELU")).verify()
    assert verdict.differs and "in the signature decode" in verdict.reason


def test_a_comparison_sees_that_the_same_integers_stand_for_other_numbers(tmp_path):
    def rectifier(scale):
        model = single("RELU", [x(4, dtype="int8").q(scale, 0)], out("int8").q(scale, 0))
        (path := tmp_path / f"{scale}.tflite").write_bytes(model.to_bytes())
        return path

    verdict = engine.compare(rectifier(0.5), rectifier(0.25)).verify()
    assert verdict.differs and "another scale or zero point" in verdict.reason
