"""The default pipeline on random graphs and on wide ones."""

import pytest

from passlens.engine.errors import ExecutionError
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from support.movement_graphs import feed_for, random_graph
from support.oracle import assert_same, runtime_outputs
from support.rewriting import rewritten

SIZES = [(1, 1), (3, 1), (0, 2), (4, 0), (2, 3)]
NAMED = (
    "SubstituteSqueezeToReshape,SubstituteTransposeToReshape,ForwardReshapeToUnaryOp,ForwardTransposeOp,"
    "RemoveRedundantReshape,RemoveRedundantTranspose,RemoveUnnecessaryReshape,DynamicToStatic,FoldConstant"
)


def results_at(module, n, m):
    try:
        return execute(module, feed_for(module, n, m))
    except ExecutionError:
        return None


def assert_results_kept(run):
    for n, m in SIZES:
        if (want := results_at(run.start, n, m)) is not None:
            assert_same(execute(run.result, feed_for(run.start, n, m)), want, 1e-3)
    if want is not None and all(array.size for array in want.values()):
        assert_same(runtime_outputs(to_proto(run.result), feed_for(run.start, n, m)), want, 1e-3)


@pytest.mark.parametrize("seed", range(150))
def test_default_keeps_the_results_adds_no_node_and_settles(seed):
    run = rewritten(random_graph(seed), "default")
    assert_results_kept(run)
    assert run.result.call_count <= run.start.call_count
    assert not rewritten(run.result, "default").trace


@pytest.mark.parametrize("seed", range(150, 200))
def test_the_named_passes_keep_the_results(seed):
    assert_results_kept(rewritten(random_graph(seed), NAMED))


def test_values_are_forwarded_into_a_wide_node_at_once():
    parts = ", ".join(f"Identity(Mul(%x, {i}.5))" for i in range(300))
    run = rewritten(f"fn main(%x: f32[2]) {{ Concat({parts}, axis=0) }}", "default")
    assert [rewrite.rule for rewrite in run.trace] == ["remove_identity"]
    assert run.result.call_count == 301


def test_a_wide_node_learns_its_type_after_its_inputs_change():
    parts = ", ".join(
        ["if true { Neg(%x) } else { %x }"] + [f"Reshape(%x, Cast(Sqrt(f32[{i % 2}, 9]), to=i64))" for i in range(200)]
    )
    run = rewritten(f"fn main(%x: f32[1, 3]) {{ Concat({parts}, axis=0) }}", "FoldConstant")
    assert run.result.result.shape == (201, 3)


def test_doubling_concats_do_not_double_the_graph():
    lines = "\n".join(f"%c{i + 1} = Concat(%c{i}, %c{i}, axis=0)" for i in range(24))
    run = rewritten(f"fn main(%c0: f32[n]) {{ {lines} %c24 }}", "default")
    assert sum(len(node.inputs) for node in run.result.nodes.values()) < 100
