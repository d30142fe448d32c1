"""luci's options, the order of its phases, its preset and its flag spellings."""

import pytest

from passlens.engine.errors import PassError
from passlens.engine.passes import find_pass
from passlens.engine.passes.presets.luci import LuciO1, Options
from passlens.engine.rewrite import LOSSY
from support.graphs import assert_same_graph
from support.rewriting import assert_results_hold, rewritten

BLOCK = """fn main(%x: f32[n, 1, 4, 4]) {
  Max(Min(BatchNormalization(Conv(%x, f32[[[[3]]]]), f32[4], f32[5], f32[2], f32[3], epsilon=1.0), 6.0), 0.0)
}"""


def test_o1_restarts_so_that_a_late_pass_makes_work_for_an_early_one():
    run = rewritten(BLOCK, "luci-O1")
    names = [record.name for record in run.passes]
    assert names == ["FuseBatchNormWithConv", "TransformMinMaxToRelu6Pass", "FuseActivationFunction"]
    assert_same_graph(run.result, 'fn main(%x: f32[n, 1, 4, 4]) { Conv(%x, f32[[[[6]]]], f32[1], activation="Relu6") }')
    assert_results_hold(run)


def test_o1_has_no_lossy_pass():
    assert LOSSY not in {each.fidelity for each in LuciO1().leaves()}


def test_the_preset_takes_further_passes_and_their_parameters():
    arguments = 'enable=[convert_nchw_to_nhwc], params={"NCHW_to_NHWC_input_shape": "true"}'
    run = rewritten(BLOCK, f"luci-O1({arguments}, disable=[FuseActivationFunction])")
    assert run.passes[0].name == "ConvertNCHWToNHWC"
    assert run.result.inputs[0].shape[1:] == (4, 4, 1)
    assert not any(ref.op.activation for ref in run.result)


def test_the_order_of_enabling_does_not_matter():
    wanted = ["RemoveRedundantTranspose", "FuseAddWithConv", "ForwardTransposeOp", "RemoveUnnecessaryReshape"]
    options = Options()
    for name in reversed(wanted):
        options.enable(name)
    assert [each.name for each in options.pipeline().leaves()] == wanted
    assert options.query("fuse_add_with_conv")
    assert not options.query("FuseGelu")


def test_a_parameter_is_empty_until_it_is_set():
    options = Options()
    assert options.param("Sparsify_format") == ""
    options.param("sparsify_format", "d,s")
    assert options.param("Sparsify_format") == "d,s"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda options: options.enable("FuseOps"), "not one of luci's passes"),
        (lambda options: options.param("shape"), "the parameters are NCHW_to_NHWC_input_shape"),
        (lambda options: options.param("NCHW_to_NHWC_input_shape", "yes"), "must be true or false"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(PassError, match=message):
        mistake(Options())


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("--fuse_batchnorm_with_dwconv", "FuseBatchNormWithDwConv"),
        ("fuse_instnorm", "FuseInstanceNorm"),
        ("fuse_horizontal_fc_layers", "FuseHorizontalFullyConnected"),
        ("transform_min_max_to_relu6", "TransformMinMaxToRelu6Pass"),
        ("replace_cw_mul_add_with_depthwise_conv", "ReplaceMulAddWithDepthwiseConv"),
        ("remove_quantdequant", "RemoveQuantDequantSeq"),
        ("remove_qdq_for_mpo", "RemoveQDQForMixedPrecisionOp"),
    ],
)
def test_the_flags_of_circle2circle_name_passes(flag, name):
    assert find_pass(flag).name == name


def test_passes_may_take_many_turns_while_the_model_shrinks():
    body = "Conv(%x, f32[[[3]]])"
    for _ in range(120):
        body = f"BatchNormalization(Add({body}, 1.0), f32[1], f32[0], f32[0], f32[1])"
    run = rewritten(f"fn main(%x: f32[n, 1, 4]) {{ {body} }}", "luci-O1(enable=[FuseAddWithConv])")
    assert run.result.call_count == 1
