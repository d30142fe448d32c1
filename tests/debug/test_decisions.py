"""Why not, for the passes that are not made of rules."""

import pytest

from passlens import engine
from passlens.engine.debug.run import Run
from passlens.engine.driver import Strategy, drive
from passlens.engine.formats.text import parse
from passlens.engine.hooks import OP_PATTERN
from passlens.engine.ir import Call
from passlens.engine.passes import find_pass
from passlens.engine.rewrite import PassContext

RESIDUAL = """fn main(%x: f32[1, 4, 8, 8]) {
  %first = Conv(%x, random f32[4, 4, 1, 1])
  %relu = Relu(%first)
  %second = Conv(%relu, random f32[4, 4, 1, 1])
  %sum = Add(%second, %relu)
  %soft = Softmax(%sum, axis=1)
  %flat = Flatten(%soft)
  %flat
}"""
EDGE = "on the edge Relu relu → Conv second, the reader is an anchor"


def run_of(text, pipeline):
    return engine.run(parse(text), pipeline)


def decided(run, node, name, step=None):
    return next(each for each in run.why(node, step) if each.rule.name == name)


@pytest.mark.parametrize("step", [None, 0])
def test_the_end_of_a_group_names_its_post_dominator_the_path_and_the_edge(step):
    run = run_of(RESIDUAL, "FuseOps")
    first = run.why("relu", step)[0]
    assert [each.expected for each in first.met] == [
        "the post-dominator of Relu relu is Add sum",
        "the path to it is through Conv second",
        "Relu relu is elementwise, in a group with Conv first, which is an anchor",
        "Add sum is broadcast",
    ]
    assert (first.pass_name, str(first.failed.found)) == ("FuseOps", EDGE)
    module = run.module_at(len(run) if step is None else step)
    assert [str(module[id]) for id in first.obstacles] == ["Relu relu", "Conv second", "Add sum"]


def test_each_call_of_a_group_answers_with_the_refusal_that_ended_it():
    run = engine.run("example:convnet", "relay-O3")
    firsts = [run.why(ref)[0] for ref in run.result if isinstance(ref.op, Call)]
    assert {(each.pass_name, each.failed is None) for each in firsts} == {("FuseOps", False)}


def test_a_node_inside_a_group_names_the_step_that_made_it():
    run = run_of(RESIDUAL, "FuseOps")
    assert run.why("second")[0].prospect == "it takes effect at #2"
    assert run.skip(2).execute().why("second")[0].prospect == "it changes nothing in this run"


def test_the_pass_runs_again_under_the_config_that_it_had():
    with PassContext(config={"FuseOps.max_depth": 1}):
        run = run_of(RESIDUAL, "FuseOps")
    assert "at most 1 nodes" in run.why("first")[0].failed.expected


def test_a_pass_that_would_now_decide_otherwise_gives_no_reasons():
    with OP_PATTERN.overridden("Relu", 8):
        run = run_of(RESIDUAL, "FuseOps")
    assert all(each.pass_name != "FuseOps" for each in run.why("relu"))


def test_a_saved_run_answers_too(tmp_path):
    run_of(RESIDUAL, "FuseOps").save(tmp_path / "r.plrun")
    assert str(Run.open(tmp_path / "r.plrun").why("relu")[0].failed.found) == EDGE


def test_a_layout_stops_at_the_call_that_cannot_follow_it():
    run = run_of(RESIDUAL, "ConvertLayout")
    assert run.why("flat")[0].failed.expected == "Flatten flat can follow a layout"
    step = next(step for step in run if step.rewrite.rule == "follow_layout")
    assert step.rule.summary and "from NCHW to NHWC" in step.conditions[0].expected


def test_packing_says_why_weights_stay_whole():
    pack = find_pass("graph_pack")
    run = run_of(pack.example, pack(weight_bits=4))
    assert "constant of plain integers" in decided(run, "narrow", "pack_bits", 0).failed.expected


def test_partitioning_names_the_path_that_leaves_a_region():
    run = run_of("fn main(%x: f32[4]) { %a = Abs(%x) %t = Tanh(%a) %s = Add(%a, %t) %s }", "PartitionGraph")
    assert run.why("t")[0].failed.expected == "a target lists the operator of Tanh t"
    assert "one goes through Tanh t" in [str(each.failed.found) for each in run.why("s") if each.failed]


@pytest.mark.parametrize("name", ["PlanDevices", "RewriteAnnotatedOps"])
def test_a_copy_is_explained_by_the_devices_of_both_ends(name):
    text = 'fn main(%x: f32[4]) { %t = Tanh(OnDevice(Abs(%x), device="gpu")) Neg(%t) }'
    run = run_of(text, name)
    assert "Tanh t is on cpu, because" in decided(run, "t", "choose_device").met[-1].expected
    refusal = next(each for each in run.why("t") if each.rule.name == "read_without_copy" and each.failed)
    assert str(refusal.failed.found).startswith("it is on gpu, because")


def test_like_near_misses_appear_once():
    attempts = run_of(RESIDUAL, "default").why("sum")
    failures = [(each.root, str(each.failed)) for each in attempts if each.failed and each.is_near]
    assert len(set(failures)) == len(failures) and any(each.alike for each in attempts)


@pytest.mark.parametrize(
    ("strategy", "order"), [("saturate", "abcabc"), ("restart", "ababc"), ("cycle", "abca"), ("once", "abc")]
)
def test_each_strategy_after_one_change(strategy, order):
    taken = []
    drive("abc", lambda turn: taken.append(turn) or taken == ["a", "b"], Strategy(strategy))
    assert "".join(taken) == order
