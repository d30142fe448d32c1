import numpy as np
import pytest

from passlens.engine.errors import ExportError, PassError
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.text import parse
from passlens.engine.ir import ANY, Builder, Var
from passlens.engine.ir.regions import region
from passlens.engine.ops import Scan
from passlens.engine.passes.functional.continuations import ToCPS, UnCPS
from passlens.engine.passes.functional.expressions import (
    bind,
    create_function_pass,
    dedup,
    infer_type_local,
    module_of,
    on_expression,
    substitute_bound_vars,
)
from passlens.engine.passes.functional.normal_forms import ToANormalForm
from passlens.engine.passes.functional.vectorising import vectorize
from passlens.engine.rewrite import Pipeline
from support.graphs import assert_same_graph
from support.oracle import assert_same, runtime_outputs
from support.rewriting import assert_results_hold, rewritten


@pytest.fixture
def module():
    return parse("fn main(%x: f32[2], %y: f32[2]) { let %s = Sub(%x, %y)  Mul(%s, %x) }")


def test_bind_replaces_free_variables(module):
    b, (x, y) = Builder(module), module.inputs
    bound = bind(b, module.result, {y: b.Exp(x)})
    assert_same_graph(module_of(bound), "fn main(%x: f32[2]) { let %s = Sub(%x, Exp(%x))  Mul(%s, %x) }")


def test_bind_on_a_function_trades_parameters(module):
    b, (x, _) = Builder(module), module.inputs
    bound = module_of(bind(b, module.main, {x: b.Neg(b.var(x.type, "z"))}))
    assert [ref.node.value_name for ref in bound.inputs] == ["y", "z"]
    assert_same_graph(bound, "fn main(%y: f32[2], %z: f32[2]) { %x = Neg(%z)  let %s = Sub(%x, %y)  Mul(%s, %x) }")


def test_bind_refuses_a_let_variable_and_a_wrong_type(module):
    b = Builder(module)
    with pytest.raises(PassError, match="only a free variable or a parameter"):
        bind(b, module.main, {module.result.operands[1]: module.inputs[0]})
    with pytest.raises(PassError, match=r"to a value that is i64\[1\]"):
        bind(b, module.main, {module.inputs[0]: b.const([1])})


def test_renaming_keeps_the_order_of_parameters(module):
    b, (x, _) = Builder(module), module.inputs
    renamed = module_of(substitute_bound_vars(b, module.main, {x: b.var(x.type, "first")}))
    assert [ref.node.value_name for ref in renamed.inputs] == ["first", "y"]
    assert_same_graph(renamed, module)
    with pytest.raises(PassError, match="both must be variables"):
        substitute_bound_vars(b, module.main, {x: b.Neg(x)})


def test_dedup_renews_bound_variables_only(module):
    before, after = (
        {ref for ref in region(each, None) if isinstance(ref.op, Var)}
        for each in (module.result, dedup(Builder(module), module.result))
    )
    assert before & after == set(module.inputs)
    assert len(after) == 3


def test_the_dedup_pass_renews_every_variable(module):
    assert not {ref for ref in rewritten(module, "DeDup").result if isinstance(ref.op, Var)} & set(module)


def test_local_inference_stops_at_typed_nodes(module):
    b, (x, _) = Builder(module), module.inputs
    stated = b.add(b.Neg(x).op, x, type=x.type.with_shape((5,)))
    assert infer_type_local(b.add(stated.op, stated, type=ANY)) == stated.type


def test_passes_work_on_one_expression_or_function(module):
    normal = on_expression(ToANormalForm(), module.result.operands[0])
    assert_same_graph(module_of(normal), "fn main(%x: f32[2], %y: f32[2]) { let %s = Sub(%x, %y)  %s }")
    converted = on_expression(ToCPS(), module.main)
    assert len(converted.type.params) == 3
    assert on_expression(UnCPS(), converted).type == module.main.type


def test_a_function_pass_skips_marked_functions():
    def negate(function, module, context):
        *params, body = function.operands
        function.graph.scope = function.op.scope
        function.graph.update(function, inputs=[*params, function.graph.Neg(body)])

    others = 'fn a(%x: f32[2]) <compiler="c"> { %x }  fn b(%x: f32[2]) <skip_optimization=true> { %x }'
    made = create_function_pass(negate, 3, "Negate", required=["DeDup"])
    run = rewritten("fn main(%x: f32[2]) { %x }" + others, Pipeline([made]))
    assert made.info == ("Negate", 3, ("DeDup",), False)
    assert [record.name for record in run.passes] == ["DeDup", "Negate"]
    assert_same_graph(run.result, "fn main(%x: f32[2]) { Neg(%x) }" + others)


@pytest.mark.parametrize(
    ("body", "scans"),
    [
        ("Add(Exp(%x), %y)", 0),
        ("Softmax(MatMul(Transpose(%x), random f32[2, 4]), axis=0)", 0),
        ("Reshape(Concat(ReduceSum(%x, [0], keepdims=0), %y, axis=0), [2, -1])", 0),
        ("%a, %b = Split(%x)  (Squeeze(%a, [0]), Gather(%b, [2, 0], axis=1))", 0),
        ("Relu(MatMul(%x, %y))", 1),
        ("(CumSum(%x, i64(0)), Neg(f32[1, 2]))", 2),
        ("if Less(ReduceSum(%y, keepdims=0), 0.0) { Neg(%x) } else { Add(%x, %y) }", 1),
    ],
)
def test_vectorize_equals_separate_runs(body, scans):
    module = parse(f"fn main(%x: f32[2, 3], %y: f32[3]) {{ {body} }}")
    stacked, random = vectorize(module), np.random.default_rng(0)
    feed = {"x": random.standard_normal((5, 2, 3), np.float32), "y": random.standard_normal((5, 3), np.float32)}
    runs = [execute(module, {name: array[index] for name, array in feed.items()}) for index in range(5)]
    expected = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
    assert sum(isinstance(ref.op, Scan) for ref in stacked) == scans
    assert_same(execute(stacked, feed), expected)
    assert_same(runtime_outputs(to_proto(stacked), feed), expected)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("let %f = fn(%a: f32[2]) -> f32[2] { if %c { %a } else { %f(%a) } }  %f(%x)", "f is recursive"),
        ("if %c { op Neg } else { op Abs }(%x)", "at run time"),
        ("if %c { fn() { %x } } else { fn() { Neg(%x) } }()", "chooses a function"),
        ("let %r = ref(%x)  let _ = if %c { write(%r, Neg(%x)) } else { () }  read(%r)", "writes to a reference"),
        ("fn() { %x }", "a result is a function"),
    ],
)
def test_what_onnx_cannot_express_is_a_clear_error(body, why):
    with pytest.raises(ExportError, match=why):
        to_proto(parse(f"fn main(%x: f32[2], %c: bool[]) {{ {body} }}"))


def test_branches_in_cps_export_their_continuations_once():
    branches = "".join(f"%{i + 1} = if %c {{ Neg(%{i}) }} else {{ @f(%{i}) }} " for i in range(40))
    run = rewritten(
        f"fn main(%x: f32[2], %c: bool[]) {{ %0 = %x {branches} %40 }} fn f(%a: f32[2]) {{ Sin(%a) }}", "ToCPS"
    )
    assert_results_hold(run)
    assert [node.op_type for node in to_proto(run.result).graph.node].count("If") == 40


@pytest.mark.parametrize(
    "pipeline",
    [
        "ToCPS,UnCPS,PartialEval,DeadCodeElimination",
        "Inline,PartitionGraph,PlanDevices",
        "ManifestAlloc,ManifestLifetimes",
    ],
)
def test_no_pass_recurses_over_nodes(pipeline):
    chain = "".join(f"%{i + 1} = @f(%{i}) " for i in range(1100))
    start = parse(f"fn main(%x: f32[2]) {{ %0 = %x {chain} %1100 }} fn f(%a: f32[2]) <inline=true> {{ Abs(%a) }}")
    feed = {"x": np.float32([1, -2])}
    assert_same(runtime_outputs(to_proto(rewritten(start, pipeline).result), feed)["output"], np.float32([1, 2]))
