import pytest

from passlens import engine
from passlens.engine.debug import breakpoints
from passlens.engine.debug.explaining.node_lookup import NoSuchNode
from passlens.engine.debug.recording.recording import NoSuchStep
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import open_run
from passlens.engine.formats.text import parse
from support.rewriting import as_pipeline

CONV = """fn main(%x: f32[1, 2, 4, 4]) {
  %c = Conv(Identity(%x) <name="copy">, random f32[2, 2, 3, 3]) <name="conv">
  %n = BatchNormalization(%c, f32[1, 2], f32[0, 1], f32[1, 1], f32[2, 3]) <name="norm">
  %r = Relu(%n) <name="relu">
  RESULT
}"""


def run_of(pipeline, result="%r"):
    return Run(parse(CONV.replace("RESULT", result)), as_pipeline(pipeline)).execute()


def test_a_step_says_what_it_did():
    run = run_of("FuseBatchNormWithConv")
    step = run[1]
    assert "(FuseBatchNormWithConv) at BatchNormalization norm" in str(step)
    assert str(step.diff).splitlines() == [
        "- BatchNormalization norm",
        "~ Conv conv: input 1 f32[2, 2, 3, 3] has other values; input 2 none → [-0.707105, -0.154699]",
    ]
    assert (step.before.call_count, step.after.call_count) == (4, 3)
    assert step.rule.summary and "nothing else reads the inner nodes" in [each.expected for each in step.conditions]
    assert run[-1].number == len(run)
    with pytest.raises(NoSuchStep):
        run[0]


def test_a_fork_shares_its_past_and_leaves_the_original_alone():
    run = run_of("FuseBatchNormWithConv,default")
    length = len(run)
    fork = run.fork(1, "FuseActivationFunction").execute()
    assert fork.trace[0] is run.trace[0] and len(run) == length
    assert [record.name for record in fork.passes] == ["FuseBatchNormWithConv", "FuseActivationFunction"]
    assert str(fork.pipeline) == "FuseBatchNormWithConv,FuseActivationFunction"
    assert fork.verify().holds
    assert run.fork(1, run.remaining(1)).execute().result.nodes.keys() == run.result.nodes.keys()
    assert "BatchNormalization" in [ref.op.name for ref in fork.skip(1).execute().result]


def test_history_goes_back_to_the_original_nodes_and_forward_to_what_became_of_one():
    run = run_of("FuseBatchNormWithConv,default")
    conv = run.history("conv")
    assert [str(ref) for ref in conv.origins] == ["Conv conv", "BatchNormalization norm"]
    assert [(event.step, event.what) for event in conv.events] == [(1, "changed")]
    norm = run.history("norm")
    assert (norm.step, norm.survives, norm.outcome) == (0, False, conv.node.id)
    assert str(norm.future[0]).endswith("replaced BatchNormalization norm by Conv conv")
    assert run.history("relu").events == []
    with pytest.raises(NoSuchNode, match="did you mean relu"):
        run.history("rleu")


def test_why_not_names_the_other_reader():
    run = run_of("FuseBatchNormWithConv", 'Add(%r, %c) <name="skip">')
    for node in ("norm", "conv"):
        nearest = run.why(node)[0]
        assert nearest.pass_name == "FuseBatchNormWithConv"
        assert nearest.failed.expected == "nothing else reads Conv conv"
        assert str(nearest.failed).startswith("Conv conv has another reader")
        assert nearest.failed.found == "it is also read by Add skip"
        assert [str(run.result[id]) for id in nearest.obstacles] == ["Conv conv", "Add skip"]


def test_why_not_shows_a_constant_that_is_nearly_right():
    text = 'fn main(%x: f32[4]) { Mul(Mul(%x, 0.5), Add(Erf(Div(%x, 1.41) <name="div">), 1.0)) }'
    nearest = Run(parse(text), as_pipeline("FuseGelu")).execute().why("div")[0]
    assert nearest.rule.name == "fuse_gelu" and nearest.failed.found and "Div div" in nearest.failed.expected


def test_a_rule_that_would_fire_is_off_early_late_or_skipped():
    def hindrance(run, step=None):
        return next(each for each in run.why("norm", step) if len(each.matched) == 2 and not each.failed).hindrance

    assert hindrance(run_of("none")).endswith("is not in the pipeline")
    assert hindrance(run_of("FuseBatchNormWithConv"), 0) == "it fires at #1"
    assert hindrance(run_of("FuseBatchNormWithConv").skip(1).execute()) == "it was skipped"
    unread = Run(
        parse(CONV.replace("RESULT", "let %u = Neg(%c)  %r")), as_pipeline("FuseBatchNormWithConv,DeadCodeElimination")
    )
    assert "FuseBatchNormWithConv ran too early" in hindrance(unread.execute())


def test_the_step_that_moved_the_peak_and_the_tensors_that_did():
    run = open_run("example:memory_peak").execute()
    peaks = run.peaks()
    move = peaks.moves()[0]
    assert run[move.step].record.name == "CombineParallelConv2D" and move.delta > 0
    gone, new = peaks.changed_lifetimes(move.step)
    assert sum(each.nbytes for each in new) - sum(each.nbytes for each in gone) == move.delta
    assert run.next_stop(breakpoints.on_rising_peak(peaks)).number == move.step


def test_breakpoints_stop_at_a_pass_a_rule_a_node_and_a_mismatch():
    run = open_run("example:wrong_rewrite", "FuseBatchNormWithConv,rules,default").execute()
    wrong = next(step for step in run if step.record.name == "rules")
    assert run.next_stop(breakpoints.on_pass("rules")).number == wrong.number
    assert run.next_stop(breakpoints.on_rule("move_gain_before_relu")).number == wrong.number
    assert run.next_stop(breakpoints.on_mismatch(run.verdicts())).number == run.culprit().step.number
    history = run.history(wrong.rewrite.root, wrong.number - 1)
    assert run.next_stop(breakpoints.on_node(history), after=wrong.number - 1).number == wrong.number
    assert run.next_stop(breakpoints.on_pass("rules"), after=len(run)) is None


def test_a_history_holds_no_rewrite_of_the_nodes_that_went_into_it_or_took_its_place():
    run = engine.run("example:transformer")
    assert [event.what for event in run.history("norm1/mean").events] == ["replaced"]
    fused = run.history(run.history("norm1/mean").outcome, len(run))
    assert "ReduceMean norm1/mean" in map(str, fused.origins)
    for id in run.result.nodes:
        events = run.history(id, len(run)).events
        assert all(event.what == "changed" for event in events[1:])
        assert len({event.step for event in events}) == len(events)
