import numpy as np
import onnx
import pytest

from passlens.engine.debug.sources import open_comparison, open_run, samples
from passlens.engine.errors import PassError
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.text import parse


def compared(first, second):
    return open_comparison(*(parse(f"fn main(%x: f32[4, 4]) {{ {body} }}") for body in (first, second))).execute()


def anonymous(proto):
    kept = {value.name for value in [*proto.graph.input, *proto.graph.output, *proto.graph.initializer]} | {""}
    del proto.graph.value_info[:]
    fresh = {}
    for number, node in enumerate(proto.graph.node):
        node.name = f"n{number}"
        for names in (node.input, node.output):
            names[:] = [name if name in kept else fresh.setdefault(name, f"t{len(fresh)}") for name in names]
    return proto


@pytest.mark.parametrize("sample", ["convnet", "transformer"])
def test_renaming_is_no_change(sample):
    path = samples()[sample].path
    assert len(open_comparison(path, anonymous(onnx.load(path))).execute()) == 0


def test_attributes_weights_and_wiring_are_changes():
    diff = compared(
        "%a = Softmax(MatMul(%x, random f32[4, 4]), axis=0)  Sub(Relu(Exp(%a)), %x)",
        "%a = Softmax(MatMul(%x, ones f32[4, 4]))  Neg(Sub(%x, Relu(%a)))",
    ).diff()
    assert diff.inferred
    found = [(entry.mark, entry.node.op.name, len(entry.details)) for entry in diff.entries()]
    assert found == [("-", "Exp", 0), ("~", "MatMul", 1), ("~", "Softmax", 1), ("~", "Sub", 2), ("+", "Neg", 0)]
    assert "axis 0 → -1" in str(diff)


@pytest.mark.parametrize("sample", ["convnet", "transformer"])
def test_each_disturbed_weight_is_blamed_on_its_node(sample):
    path = samples()[sample].path
    other = anonymous(to_proto(open_run(path, "ort-basic").execute().result))
    assert not open_comparison(path, other).execute().culprit()
    weights = {tensor.name: tensor for tensor in other.graph.initializer}
    sites = [
        node for node in other.graph.node if node.op_type in ("Conv", "MatMul", "Gemm") and node.input[1] in weights
    ]
    assert len(sites) > 2
    for node in sites:
        tensor = weights[node.input[1]]
        right = onnx.numpy_helper.to_array(tensor)
        wrong = right * np.random.default_rng(0).uniform(0, 2, right.shape).astype("f")
        tensor.CopyFrom(onnx.numpy_helper.from_array(wrong, tensor.name))
        assert open_comparison(path, other).execute().culprit().node.node.name == node.name
        tensor.CopyFrom(onnx.numpy_helper.from_array(right, tensor.name))


BAD = '<name="bad">'
W = "random f32[4, 4]"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        # A scale that moved is no fault, although it comes first.
        ("MatMul(Mul(Tanh(%x), 2.0), Exp(%x))", f"Mul(MatMul(Tanh(%x), Sin(%x) {BAD}), 2.0)"),
        ("Mul(MatMul(Tanh(%x), Exp(%x)), 2.0)", f"MatMul(Mul(Tanh(%x), 2.0), Sin(%x) {BAD})"),
        # One that changed is.
        ("Add(Relu(Mul(Tanh(%x), 2.0)), %x)", f"Add(Relu(Mul(Tanh(%x), 3.0) {BAD}), %x)"),
        ("Exp(Add(Transpose(Sin(%x), perm=[1, 0]), %x))", f"Exp(Add(Transpose(Sin(%x), perm=[0, 1]) {BAD}, %x))"),
        # A value that differs and heals is none.
        (f"Tanh(MatMul(Softmax(%x), {W}))", f"Erf(MatMul(Softmax(Add(%x, 5.0)), {W})) {BAD}"),
        # A small error, amplified later.
        ("Sin(Mul(Add(%x, 1.0), 500.0))", f"Sin(Mul(Add(%x, 1.0001) {BAD}, 500.0))"),
        ("if true { Neg(Exp(%x)) } else { %x }", f"if true {{ Neg(Cos(%x) {BAD}) }} else {{ %x }}"),
        ("%a, %b = Split(%x, [2, 2])  Sub(%a, %b)", f"%a, %b = Split(%x, [2, 2])  Sub(%b, %a) {BAD}"),
    ],
)
def test_the_first_wrong_node_is_found_among_innocent_differences(first, second):
    assert compared(first, second).culprit().node.node.name == "bad"


def test_in_a_quantised_model_a_fault_is_told_from_flipped_roundings():
    def layers(scaling, wrong):
        lines = ["%v0 = Mul(Tile(%x, [64, 8]), random(high=900) f32[256, 32])"]
        for n in range(6):
            weight = f"random(seed={99 if n == wrong else n}) f32[32, 32]"
            lines.append(f'%p{n} = MatMul(Sin({scaling.format(f"%v{n}")}), {weight}) <name="product{n}">')
            lines.append(f"%v{n + 1} = Round(Mul(%p{n}, 3000.0))")
        return " ".join([*lines, "Add(%v6, 0.5)"])

    first, second = "Div({}, 77.0)", f"Mul({{}}, {1 / 77})"
    right = compared(layers(first, None), layers(second, None)).culprit()
    assert not right and "amplifies rounding" in str(right.verdict)
    assert compared(layers(first, None), layers(second, 4)).culprit().node.node.name == "product4"


def test_a_fault_is_named_although_it_shrinks_to_the_size_of_rounding_on_the_way():
    def model(seed):
        return f"Sin(Add(MatMul(Tanh(%x), random(seed={seed}) f32[4, 4]) {BAD}, random(low=1e5, high=2e5) f32[4, 4]))"

    assert compared(model(0), model(1)).culprit().node.node.name == "bad"


@pytest.mark.parametrize("tool", ["onnxoptimizer", "onnxoptimizer:fuse_bn_into_conv", "ort-basic"])
def test_another_optimiser_is_a_step(tool):
    run = open_run("example:convnet", f"{tool},default").execute()
    assert run[1].diff.inferred and "- BatchNormalization" in str(run[1].diff)
    assert all(verdict.holds for verdict in run.verdicts().values())
    assert run.peaks()[1].known


def test_any_function_is_a_step_and_can_be_the_culprit():
    def relu_to_abs(proto):
        next(node for node in proto.graph.node if node.op_type == "Relu").op_type = "Abs"

    finding = open_run("example:convnet", ["FuseBatchNormWithConv", relu_to_abs, "default"]).execute().culprit()
    assert finding.step.record.name == "relu_to_abs" and finding.node.op.name == "Abs"


def test_an_unknown_tool_is_refused():
    with pytest.raises(PassError, match="there are onnxsim"):
        open_run("example:convnet", "ort-fast")
