"""A run that knows its target ends with the rewrites that export would make."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from passlens import engine
from passlens.engine.debug.recording import editing
from passlens.engine.errors import PasslensError
from passlens.engine.formats.text import parse
from passlens.engine.ir import OPERATORS
from passlens.engine.ir.validation import validate
from passlens.engine.targets import TARGETS, Target, WillNotLoad
from passlens.engine.view.control.opening import Opening
from passlens.workbench.cli import cli
from support.models import floats, op_types
from support.oracle import assert_same, runtime_outputs

GELU = "Mul(Mul({0}, Add(Erf(Div({0}, 1.4142135)), 1.0)), 0.5)"
SPELLED = f"opset 13 fn main(%x: f32[2, 4], %m: bool[2, 4]) {{ ({GELU.format('%x')}, ArgMax(%m, axis=1)) }}"
FEED = {"x": floats(2, 4), "m": floats(2, 4) > 0}


def labels(module):
    return sorted(ref.op.label for ref in module if ref.op.computes)


def fused():
    return engine.run(parse(SPELLED), "FuseGelu", target="onnx")


def assert_is_what_export_writes(run, feed):
    validate(run.result)
    written = engine.to_onnx(run.result)
    assert sorted(op_types(written)) == labels(run.result)
    assert_same(runtime_outputs(written, feed), engine.compute(run.start, feed))
    assert not any(verdict.differs for verdict in run.verdicts(feed).values())


def test_the_fused_operator_shows_at_its_step_and_its_expansion_after_it():
    run = fused()
    assert [(record.name, len(record.steps)) for record in run.passes] == [("FuseGelu", 1), ("LowerForTarget", 2)]
    assert labels(run[1].after) == ["ArgMax", "Gelu"]
    assert {"Erf", "Cast"} <= set(labels(run.result))
    assert_is_what_export_writes(run, FEED)


@pytest.mark.parametrize("pipeline", ["luci-O1", "FuseActivationFunction", "ConvertLayout", "ToANormalForm,FastMath"])
def test_activations_layouts_and_extensions_are_lowered(pipeline):
    run = engine.run("example:convnet", pipeline, target="onnx")
    validate(run.result)
    assert sorted(op_types(engine.to_onnx(run.result))) == labels(run.result)
    assert not run.verify().differs


def test_there_is_no_last_step_without_a_target_or_without_need():
    assert labels(engine.run(parse(SPELLED), "FuseGelu").result) == ["ArgMax", "Gelu"]
    assert "LowerForTarget" not in [record.name for record in engine.run("example:convnet", target="onnx").passes]
    assert "Gelu" in labels(engine.run(parse(SPELLED), "FuseGelu,-LowerForTarget", target="onnx").result)


def test_the_app_aims_at_the_format_of_the_file(tmp_path):
    onnx.save(engine.to_onnx(parse(SPELLED)), path := tmp_path / "m.onnx")
    assert Opening(path, "FuseGelu").run().execute().passes[-1].name == "LowerForTarget"
    assert Opening("example:FuseGelu").run().execute().passes[-1].name == "FuseGelu"


def test_the_last_step_can_be_saved_skipped_forked_and_followed(tmp_path):
    run = fused()
    run.save(tmp_path / "r.plrun")
    again = engine.run(tmp_path / "r.plrun")
    assert (again.recipe.target, labels(again.result)) == ("onnx", labels(run.result))
    assert labels(again.rerun(again.recipe).execute().result) == labels(run.result)
    assert "Erf" in labels(run.skip(1).execute().result)
    for step in (1, 2, 3):
        for edited in (run.fork(step, "FuseGelu").execute(), run.apply(step, "FuseGelu").execute()):
            assert "Gelu" not in labels(edited.result)
            assert [each.rule for each in engine.run(edited.recipe).trace] == [each.rule for each in edited.trace]
    assert str(editing.moved(run, 0, 0)) == "FuseGelu"


@pytest.fixture
def small():
    class Small(Target):
        def has(self, op, dtype=None):
            return op.name not in ("Gelu", "Erf", "Sqrt") and (op.name != "Add" or dtype != np.int8)

    yield TARGETS.add(Small("small"))
    TARGETS.remove("small")


def test_guards_and_lowering_follow_from_what_a_new_target_has(small):
    module = parse(f"opset 20 fn main(%x: f32[2, 4], %i: i8[2]) {{ ({GELU.format('%x')}, Add(%i, %i)) }}")
    assert "Gelu" in labels(engine.run(module, target="onnx").result)
    run = engine.run(module, target="small")
    assert not any("Gelu" in labels(step.after) for step in run)
    assert all(small.has(ref.op, ref.dtype) for ref in run.result if ref.op.computes)
    assert not run.verify().differs
    assert "has no Sqrt" in small.obstacles(parse("fn main(%x: f32[2]) { Sqrt(%x) }"))[0]


def test_the_onnx_target_knows_opsets_and_kernels():
    swish, conv, target = OPERATORS["Swish"], OPERATORS["Conv"], TARGETS["onnx"]
    assert [target.at(opset).has(swish, np.dtype("float32")) for opset in (23, 24, 25)] == [False, True, False]
    assert [target.has(conv, np.dtype(name)) for name in ("float16", "float32", "float64")] == [True, True, False]


def test_an_unknown_target_is_refused():
    with pytest.raises(PasslensError, match="no target called onx"):
        engine.run(parse(SPELLED), target="onx")


def test_the_command_line_takes_its_target_from_the_output(tmp_path):
    engine.save(parse(SPELLED), model := tmp_path / "m.ir")

    def passes(*options):
        result = CliRunner().invoke(cli, ["run", str(model), "-p", "FuseGelu", "--json", *options])
        return [each["name"] for each in json.loads(result.stdout)["passes"]]

    assert passes() == passes("-o", str(tmp_path / "out.ir")) == ["FuseGelu"]
    assert passes("--target", "onnx") == passes("-o", str(tmp_path / "out.onnx")) == ["FuseGelu", "LowerForTarget"]


def test_a_model_that_will_not_load_is_written_with_a_warning(tmp_path):
    engine.save(noise := parse("fn main(%x: f32[2]) { RandomNormalLike(%x) }"), model := tmp_path / "m.ir")
    with pytest.warns(WillNotLoad, match="RandomNormalLike at opset 23"):
        engine.save(noise, tmp_path / "a.onnx", 23)
    result = CliRunner().invoke(cli, ["run", str(model), "--opset", "23", "-o", str(tmp_path / "b.onnx")])
    assert (result.exit_code, "RandomNormalLike at opset 23" in result.stderr) == (0, True)


def test_a_node_before_a_step_function_is_lowered_in_view_too():
    run = engine.run(parse("opset 13 fn main(%x: f32[2, 4]) { ArgMax(Gelu(%x), axis=1) }"), "none", target="onnx")
    assert "Erf" in labels(run.result)
    assert_is_what_export_writes(run, {"x": FEED["x"]})


@pytest.mark.parametrize(
    ("made", "text"),
    [
        ("Clip", "fn main(%x: f32[4]) { Max(Min(%x, 6.0), 1.0) }"),
        ("Gemm", "fn main(%x: f32[2, 4]) { Add(MatMul(%x, random f32[4, 3]), random f32[3]) }"),
        ("Split", engine.find_pass("CombineProjections").example),
        ("Split", "fn main(%x: f32[8]) { Mul(Slice(%x, [0], [4], [0]), Slice(%x, [4], [8], [0])) }"),
    ],
)
def test_default_makes_no_operator_that_the_target_lacks(made, text, restored_registries):
    class Lacking(Target):
        def has(self, op, dtype=None):
            return op.name != made

    TARGETS.add(Lacking("lacking"))
    for target in ("onnx", "lacking"):
        result = engine.run(parse(text), "default,-LowerForTarget", target=target).result
        assert (made in {ref.op.name for ref in result}) == (target == "onnx")


@pytest.mark.parametrize("element", ["i8", "i16", "u16"])
def test_clips_merge_only_in_types_that_load(element):
    run = engine.run(parse(f"opset 13 fn main(%x: {element}[4]) {{ Max(Min(%x, {element}(6)), {element}(1)) }}"))
    assert len(run) == (element == "i8")
    run.assert_verified(exported=True, judge="onnxruntime")
