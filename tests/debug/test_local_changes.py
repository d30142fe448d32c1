"""Another tool's pass is a step for each local change, and ends at the tool's own result."""

import numpy as np
import onnx
import onnxsim
import pytest
from onnx import helper

from passlens import engine
from passlens.engine.ir.validation import validate

UNARY = ["Tanh", "Sin", "Cos", "Neg", "Abs", "Identity"]


def model_of(nodes):
    ends = [[helper.make_tensor_value_info(name, 1, ["n", 3])] for name in ("x", nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "g", *ends)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def chain(*operators):
    names = ["x", *(f"v{at}" for at in range(len(operators)))]
    return model_of([helper.make_node(op, [a], [b], b) for op, a, b in zip(operators, names, names[1:], strict=False)])


def fuse_convs(model):
    return onnxsim.simplify(model)[0]


def test_each_fusion_is_a_step_with_a_name_and_a_verdict():
    run = engine.run("example:convnet", fuse_convs)
    assert [step.rewrite.rule for step in run] == ["Conv+BatchNormalization > Conv"] * 5 + ["Dropout+MatMul+Add > Gemm"]
    assert [[entry.mark for entry in step.diff.entries()] for step in run][:5] == [["-", "~"]] * 5
    assert [bool(run.file_at(step.number)) for step in run] == [False] * 5 + [True]
    assert engine.to_text(run.result, whole=True) == engine.to_text(run.file_at(6).path, whole=True)
    assert run.verify().is_green and all(verdict.is_green for verdict in run.verdicts().values())


@pytest.mark.parametrize("guilty", [0, 2, 4])
def test_the_culprit_is_the_wrong_change(guilty, tmp_path):
    def planted(model):
        model = fuse_convs(model)
        weight = [node for node in model.graph.node if node.op_type == "Conv"][guilty].input[1]
        tensor = next(each for each in model.graph.initializer if each.name == weight)
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * 2, weight))
        return model

    engine.run("example:convnet", planted).save(tmp_path / "run.plrun")
    for run in engine.run("example:convnet", planted), engine.Run.open(tmp_path / "run.plrun"):
        finding = run.culprit()
        assert [step for step, own in finding.verdicts.items() if own.differs] == [guilty + 1] == [finding.step.number]
        assert finding.step.after[finding.node.id].op.name == "Conv"


def test_changes_that_are_right_only_together_are_not_accused():
    before, after = chain("Neg", "Sin", "Neg", "Tanh"), chain("Identity", "Sin", "Identity", "Tanh")
    finding = engine.run(before, lambda model: after).culprit()
    assert not finding and finding.verdict.holds and "may make up for it" in finding.verdict.warnings[0]


def test_a_pass_is_skipped_and_followed_whole():
    model = chain("Identity", "Sin", "Identity", "Cos")
    assert len(engine.run(model, "onnxoptimizer", skip=["onnxoptimizer"])) == 0
    assert not engine.run(model, "onnxoptimizer", after=[("onnxoptimizer", "FoldConstant")]).unreached
    with pytest.raises(engine.PassError, match="cannot be skipped alone"):
        engine.run(model, "onnxoptimizer", skip=["remove Identity"])
    fork = engine.run(model, "onnxoptimizer").fork(1, "default").execute()
    assert fork.file_at(1) is None and fork.verify().holds


def test_onnx_runtime_opens_into_its_optimisers():
    run = engine.run("example:convnet", "ort-basic:ConvBNFusion,ort-extended:convactivationfusion")
    assert [(each.name, len(each.steps)) for each in run.passes] == [
        ("ort-basic:ConvBNFusion", 5),
        ("ort-extended:ConvActivationFusion", 3),
    ]
    assert run.verify().holds
    with pytest.raises(engine.PassError, match="no optimiser called"):
        engine.run("example:convnet", "ort-basic:AttentionFusion")


def random_graph(random, like=()):
    """With `like`, those nodes with a few operators and operands changed."""
    nodes, names = [], ["x"]
    for at in range(14):
        op = random.choice([*UNARY, "Add", "Sub", "Max"])
        operands = random.choice(names[-4:], 1 if op in UNARY else 2).tolist()
        is_kept = like and random.random() < 0.75
        nodes.append(like[at] if is_kept else helper.make_node(op, operands, [f"v{at}"]))
        names.append(f"v{at}")
    return nodes


@pytest.mark.parametrize("seed", range(25))
def test_any_two_graphs_are_joined_by_valid_steps(seed):
    random = np.random.default_rng(seed)
    first = random_graph(random)
    second = model_of(random_graph(random, first))
    run = engine.run(model_of(first), lambda model: second)
    for step in run:
        validate(step.after)
    assert engine.to_text(run.result) == engine.to_text(second)


def test_sizes_that_differ_are_not_taken_for_one_value():
    def reshaped(axis, order):
        return onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]> g (float[2, n] x) => (float[?, ?] y)
        <int64[1] at = {{{axis}}}, int64[1] rest = {{-1}}>
        {{ s = Shape(x)  d = Gather(s, at)  e = Abs(d)  t = Concat<axis = 0>({order})  y = Reshape(x, t) }}""")

    run = engine.run(reshaped(0, "e, rest"), lambda model: reshaped(1, "rest, e"))
    assert run.verify().is_green
