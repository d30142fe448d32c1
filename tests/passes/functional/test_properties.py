"""What holds of the functional passes on any program."""

import numpy as np
import pytest
from hypothesis import given, settings

from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.text import parse, to_text
from passlens.engine.ir import Global, Var, Write
from support.graphs import assert_same_graph
from support.oracle import assert_same, runtime_outputs
from support.programs import BRANCHING, EVERYTHING, GRAPH, PURE, programs
from support.rewriting import rewritten

FEEDS = [{"x": np.float32([[0.5, -1], [2, 0.25], [-3, 1]]) * sign, "c": np.array(sign > 0)} for sign in (1, -1)]
PLACEMENT = '(placement={"Add": "gpu", "Tanh": "gpu", "MatMul": "npu", "Sum": "npu"})'
PIPELINES = [
    "ToANormalForm,DeDup,ToGraphNormalForm",
    "ToBasicBlockNormalForm,DeadCodeElimination(inline_once=true)",
    "ToCPS,UnCPS",
    "FuseOps,ToCPS,PartialEval,DeadCodeElimination",
    "PartialEval,DeadCodeElimination,RemoveUnusedFunctions",
    "EtaExpand,Inline",
    "FuseOps,ToANormalForm,DefuseOps",
    "PartitionGraph,RelayToTIRTargetHook,Inline",
    "RemoveStandaloneReshapes,ManifestAlloc,ManifestLifetimes,ToGraphNormalForm",
    f"PlanDevices{PLACEMENT},ManifestAlloc",
    f"RewriteAnnotatedOps{PLACEMENT},FuseOps",
    "LazyGradientInit,PartialEval",
]
few = settings(max_examples=settings().max_examples // 4)


def behaviour(module):
    """For each feed, the results and all that is written to references, in order."""
    found = []
    for feed in FEEDS:
        latest, written = {}, []

        def watch(id, value, latest=latest, written=written):
            latest[id] = value
            if isinstance(module[id].op, Write):
                source = module[id].operands[1]
                written.append(source.array if source.is_const else latest[source.id])

        execute(module, feed, watch)
        found.append([execute(module, feed)["output"], written])
    return found


@pytest.mark.parametrize("pipeline", PIPELINES)
@few
@given(programs(EVERYTHING))
def test_results_and_the_order_of_effects_stay(pipeline, text):
    run = rewritten(text, pipeline)
    assert_same(behaviour(run.result), behaviour(run.start), tolerance=0)
    assert_same_graph(parse(to_text(run.result, whole=True)), run.result, tolerance=0)


@pytest.mark.parametrize("pipeline", PIPELINES)
@few
@given(programs(PURE))
def test_a_program_without_recursion_exports(pipeline, text):
    run = rewritten(text, pipeline)
    for feed in FEEDS:
        assert_same(runtime_outputs(to_proto(run.result), feed), execute(run.start, feed))


@given(programs(EVERYTHING))
def test_printing_and_parsing_is_the_identity(text):
    module = parse(text)
    printed = to_text(module, whole=True)
    assert_same_graph(parse(printed), module, tolerance=0)
    assert to_text(parse(printed), whole=True) == printed


@given(programs(EVERYTHING))
def test_defusing_undoes_fusing(text):
    run = rewritten(text, "FuseOps,FuseOps,DefuseOps")
    assert run.passes[0].steps and not run.passes[1].steps
    assert_same_graph(run.result, run.start, tolerance=0)


@given(programs(GRAPH))
def test_graph_normal_form_undoes_a_normal_form(text):
    run = rewritten(text, "ToANormalForm,ToGraphNormalForm")
    assert_same_graph(run.result, run.start, tolerance=0)


@given(programs(BRANCHING))
def test_with_branches_it_does_so_once_nodes_are_in_their_innermost_scopes(text):
    settled = rewritten(text, "ToBasicBlockNormalForm,ToGraphNormalForm").result
    assert_same_graph(rewritten(settled, "ToANormalForm,ToGraphNormalForm").result, settled, tolerance=0)


@given(programs(EVERYTHING))
def test_in_a_normal_form_every_operand_is_a_variable(text):
    for ref in rewritten(text, "ToANormalForm").result:
        assert not ref.op.computes or all(isinstance(operand.op, Var | Global) for operand in ref.operands)


@pytest.mark.parametrize(
    "pipeline",
    [
        "ToANormalForm",
        "ToBasicBlockNormalForm",
        f"PlanDevices{PLACEMENT}",
        f"RewriteAnnotatedOps{PLACEMENT}",
        "ManifestLifetimes",
    ],
)
@few
@given(programs(EVERYTHING))
def test_a_second_run_changes_nothing(pipeline, text):
    assert not rewritten(rewritten(text, pipeline).result, pipeline).trace


def test_cells_export_in_continuation_passing_style():
    run = rewritten("fn main(%x: f32[2]) { Add(Relu(%x), %x) }", "LazyGradientInit,ToCPS")
    feed = {"x": np.array([-1, 2], np.float32)}
    assert_same(runtime_outputs(to_proto(run.result), feed), execute(run.start, feed))
