"""The public helpers of graph_pack and of hooks, ForwardRewrite, and the tile database."""

import json

import numpy as np
import pytest

from passlens.engine import hooks
from passlens.engine.analysis.fusion_kinds import op_pattern
from passlens.engine.driver.forward import Pending, builder_of, forward_rewrite
from passlens.engine.errors import ExecutionError, IllTyped, PassError
from passlens.engine.execute import execute
from passlens.engine.formats.text import parse
from passlens.engine.ir import OPERATORS, Builder, Fusion, Module, Tensor, sizes
from passlens.engine.passes import hook_tools
from passlens.engine.passes.algebra.legalising import Legalize, legalize
from passlens.engine.passes.layout import graph_pack, pack_functions
from passlens.engine.passes.layout.converting import AlterOpLayout
from passlens.engine.passes.layout.tiling import MetaScheduleLayoutRewrite
from support.graphs import assert_same_graph


@pytest.fixture
def b():
    return Builder(Module())


def numbered(b, *shape):
    return b.const(np.arange(1, np.prod(shape) + 1).reshape(shape))


def test_worked_example_of_packed_data(b):
    data = numbered(b, 2, 32, 7, 7)
    packed = pack_functions.pack_batch_channel(b, data, 2, 16)
    assert packed.shape == (1, 2, 7, 7, 2, 16)
    assert packed.op.perm == (0, 2, 4, 5, 1, 3)
    assert b.fold(packed).array[0, 1, 3, 4, 1, 4] == data.array[1, 20, 3, 4]
    assert (b.fold(pack_functions.unpack_batch_channel(b, packed, data.shape, True)).array == data.array).all()
    assert pack_functions.unpack_batch_channel(b, packed, data.shape).operands[0] == packed


def test_worked_example_of_packed_weights(b):
    weight = numbered(b, 40, 32, 3, 3)
    padded, shape, channels = pack_functions.weight_shape_match(b, weight, 16)
    assert (shape, channels, pack_functions.channel_const_match(40, 16)) == ((48, 32, 3, 3), 48, (8, 48))
    packed = b.fold(pack_functions.pack_weight(b, padded, 16)).array
    assert packed.shape == (3, 2, 3, 3, 16, 16)
    assert packed[2, 1, 0, 2, 7, 4] == weight.array[39, 20, 0, 2]
    assert not packed[2, :, :, :, 8:].any()

    transposed = numbered(b, 32, 40, 4, 4)
    padded, shape, channels = pack_functions.weight_shape_match_transpose(b, transposed, 16)
    packed = b.fold(pack_functions.pack_weight_conv2d_transpose(b, padded, 16)).array
    assert (shape, channels, packed.shape) == ((32, 48, 4, 4), 48, (3, 2, 4, 4, 16, 16))
    assert packed[2, 1, 0, 3, 1, 4] == transposed.array[20, 33, 0, 3]


def test_worked_example_of_a_packed_bias(b):
    padded, shape = pack_functions.const_shape_match(b, numbered(b, 40, 1, 1), 16)
    packed = b.fold(pack_functions.pack_const(b, padded, 2, 16)).array
    assert (shape, packed.shape) == ((48, 1, 1), (3, 1, 1, 2, 16))
    assert packed[1, 0, 0, :, 4].tolist() == [21, 21]


@pytest.mark.parametrize("shape", [(3, 3, 3, 3), (3, 3, 3), (4, 4)])
@pytest.mark.parametrize(
    ("pack", "factors"),
    [
        (pack_functions.pack_batch_channel, (1, 2)),
        (pack_functions.pack_weight, (2,)),
        (pack_functions.pack_weight_conv2d_transpose, (2,)),
        (pack_functions.pack_const, (1, 2)),
    ],
)
def test_packing_raises_on_a_wrong_rank_or_a_remainder(b, pack, factors, shape):
    with pytest.raises(IllTyped):
        pack(b, numbered(b, *shape), *factors)


def test_shapes_and_types_of_nodes(b):
    tensor = numbered(b, 2, 3)
    pair = b.tuple_([tensor, tensor])
    assert (pack_functions.get_tensor_shape(tensor), pack_functions.get_tensor_type(tensor)) == ((2, 3), np.int64)
    assert (pack_functions.get_tensor_shape(pair), pack_functions.get_tensor_type(pair)) == ((), np.float32)
    assert [(ref.scalar, ref.dtype) for ref in hook_tools.shape_to_array(b, (2, 3))] == [(2, np.int32), (3, np.int32)]
    for bad in (sizes.named("n"), 2**31):
        with pytest.raises(IllTyped):
            hook_tools.shape_to_int_array((1, bad))


def test_graph_pack_as_a_function_leaves_its_input_alone():
    module = parse(graph_pack.GraphPack.example)
    packed = graph_pack.graph_pack(module, cfactor=8)
    layouts = [[ref.op.layout for ref in each if ref.op.name == "Conv"] for each in (module, packed)]
    assert layouts == [["", ""], ["NCHW1n8c", "NCHW1n8c"]]


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("Conv", {"strides": (2, 2), "auto_pad": 'a"), b', "layout": "NHWC"}),
        ("LeakyRelu", {"alpha": 0.1 + 0.2}),
        ("Cast", {"to": np.dtype("float16")}),
        ("ConstantOfShape", {"value": Tensor(np.array([1.5], "f"))}),
    ],
)
def test_attributes_as_strings_parse_back(name, attrs):
    op = OPERATORS[name](**attrs)
    spelled = hook_tools.attr_dict(op)
    assert spelled.get("strides", "[2, 2]") == "[2, 2]"
    assert hook_tools.from_attr_dict(name, spelled) == op


def test_passes_hooks_and_functions_are_found_by_name():
    assert hook_tools.get_packed_func("AlterOpLayout") is AlterOpLayout
    assert hook_tools.get_packed_func("FTVMAlterOpLayout").get("Conv").__name__ == "block_channels"
    with hook_tools.FUNCTIONS.overridden("length", len):
        assert hook_tools.get_packed_func("length") is len
    with pytest.raises(PassError, match="no function or hook called length"):
        hook_tools.get_packed_func("length")


def test_a_compute_hook_is_the_kernel_and_is_held_to_the_type():
    module, feed = parse("fn main(%x: f32[n]) { Relu(%x) }"), {"x": np.array([-1, 2], "f")}
    with hooks.COMPUTE.overridden("Relu", lambda attrs, inputs, out_info: [np.full(out_info[0].shape, 7, "f")]):
        assert execute(module, feed)["output"].tolist() == [7, 7]
    wrong = hooks.COMPUTE.overridden("Relu", lambda attrs, inputs, out_info: [inputs[0][:1]])
    with wrong, pytest.raises(ExecutionError, match=r"FTVMCompute of Relu gave \(f32\[1\],\)"):
        execute(module, feed)


def test_a_pattern_hook_sets_the_kind():
    with hooks.OP_PATTERN.overridden("Relu", 8):
        assert op_pattern(OPERATORS["Relu"]()) is Fusion.OPAQUE


def test_an_alter_hook_may_give_a_layout_an_expression_or_nothing():
    module = parse("fn main(%x: f32[1, 4, 2, 2]) { Conv(Relu(GlobalMaxPool(%x)), random f32[4, 4, 1, 1]) }")
    with (
        hooks.ALTER_OP_LAYOUT.overridden("GlobalMaxPool", lambda attrs, inputs, tinfos: attrs.replace(layout="NHWC")),
        hooks.ALTER_OP_LAYOUT.overridden("Relu", lambda attrs, inputs, _: builder_of(inputs[0]).Max(inputs[0], 0.0)),
        hooks.ALTER_OP_LAYOUT.overridden("Conv", lambda attrs, inputs, tinfos: None),
    ):
        altered = AlterOpLayout()(module)
    assert_same_graph(
        altered,
        """fn main(%x: f32[1, 4, 2, 2]) {
          %pooled = GlobalMaxPool(LayoutTransform(%x, src="NCHW", dst="NHWC"), layout="NHWC")
          Conv(Max(LayoutTransform(%pooled, src="NHWC", dst="NCHW"), 0.0), elided f32[4, 4, 1, 1])
        }""",
    )


def test_legalize_sweeps_a_table_once_and_may_keep_to_an_expression():
    module = parse("fn main(%x: f32[2]) { (Abs(%x), Abs(Neg(%x))) }")
    with hooks.LEGALIZE.overridden("Abs", lambda attrs, xs, _: (b := builder_of(xs[0])).Abs(b.Abs(xs[0]))):
        assert_same_graph(Legalize()(module), "fn main(%x: f32[2]) { (Abs(Abs(%x)), Abs(Abs(Neg(%x)))) }")
        legalize(module.result.operands[1])
    assert_same_graph(module, "fn main(%x: f32[2]) { (Abs(%x), Abs(Abs(Neg(%x)))) }")


class Negated(Pending):
    def realise(self, b):
        return b.Neg(self.value)


def sink_negation(call, operands, context):
    x = operands[0]
    if call.op.name == "Neg":
        return x.value if isinstance(x, Negated) else Negated(x)
    if call.op.name in context and isinstance(x, Negated):
        return Negated(builder_of(call).like(call, x.value))
    return None


def test_a_pending_value_travels_until_it_meets_no_rule_or_the_root():
    module = parse("fn main(%x: f32[2]) { %t = Tanh(Neg(%x))  (Neg(Sin(%t)), Exp(%t), Sinh(%t)) }")
    forward_rewrite(module, sink_negation, context=lambda call: {"Tanh", "Sin", "Sinh"})
    assert_same_graph(module, "fn main(%x: f32[2]) { %t = Tanh(%x)  (Sin(%t), Exp(Neg(%t)), Neg(Sinh(%t))) }")


def test_forward_rewrite_takes_a_table_and_treats_shared_operands():
    module = parse("fn main(%x: f32[2]) { %t = Tanh(Neg(%x))  (Sin(%t), Exp(%t)) }")
    table = hooks.HOOKS.get("FSinkNegation") or hooks.Hook("FSinkNegation")
    table.register("Neg", "Tanh", "Sin")(sink_negation)
    seen = []
    forward_rewrite(module.result, table.name, lambda call: {"Tanh"}, on_shared=lambda x: seen.append(type(x)) or x)
    assert seen == [Negated, Negated]
    assert_same_graph(module, "fn main(%x: f32[2]) { %t = Neg(Tanh(%x))  (Sin(%t), Exp(%t)) }")


PRODUCT = "fn main(%x: f32[2, 16]) { MatMul(%x, random f32[16, 24]) }"


def tiles(**parameters):
    return MetaScheduleLayoutRewrite(**parameters)(parse(PRODUCT)).result.operands[1].shape


def test_tuning_records_a_tile_that_later_runs_use(tmp_path):
    database = tmp_path / "tiles.json"
    tuned = tiles(database=str(database), tune=True)
    assert json.loads(database.read_text()) == {"MatMul f32[16, 24]": list(tuned[2:])}
    database.write_text('{"MatMul f32[16, 24]": [2, 12]}\r\n', "utf-8-sig")
    assert tiles(database=str(database)) == (2, 8, 2, 12)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"MatMul f32[16, 24]": [5, 8]}', "does not divide"),
        ("[]", "JSON object"),
        ("{", "cannot read"),
        (None, "cannot read"),
    ],
)
def test_a_bad_tile_database_is_an_error(tmp_path, text, words):
    database = tmp_path / "tiles.json"
    if text:
        database.write_text(text)
    with pytest.raises(PassError, match=words):
        tiles(database=str(database))
