import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from passlens.engine.debug.recording.user_rules import load_rules
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import open_run
from passlens.engine.debug.verifying.comparison import compare
from passlens.engine.debug.verifying.verdict import Status
from passlens.engine.errors import Cancelled, ExecutionError, ExportError
from passlens.engine.formats.text import parse
from passlens.engine.rewrite import ROUNDING, const, op, require, rule
from passlens.workbench.cli import cli
from support.rewriting import as_pipeline

WRONG = load_rules(Path(__file__).with_name("wrong_rules.py"))
MODEL = """fn main(%x: f32[n, 4, 4]) {
  %a = MatMul(Sub(Identity(%x), f32[1, 2, 3, 4]), random f32[4, 4])
  %b = Add(Mul(Relu(%a), f32[1, -2, 1, 1]), Identity(%x))
  %c = Add(Sqrt(Mul(%b, %b)), Transpose(Identity(%b), perm=[0, 2, 1]))
  %d = Add(Softmax(%c, axis=1), LeakyRelu(Mul(%c, Add(0.25, 0.25)), alpha=0.1))
  %e = Sub(Div(Erf(%d), 0.3), Cast(Cast(%c, to=i32), to=f32))
  %f = Concat(Log(Add(Abs(%e), 1.0)), Identity(%e), axis=2)
  Mul(MatMul(Identity(%f), random f32[8, 3]), Add(1.0, 2.0))
}"""


def run_of(text, pipeline, rules=None):
    return Run(parse(text), as_pipeline(pipeline, rules)).execute()


def statuses(run, inputs=None):
    return [verdict.status for verdict in run.verdicts(inputs).values()]


@pytest.mark.parametrize("name", [each.name for each in WRONG.rules])
def test_a_wrong_rule_among_right_ones_is_named_and_reproduced(name, tmp_path, monkeypatch):
    run = run_of(MODEL, f"FoldConstant,{name},default", WRONG)
    finding = run.culprit()
    assert finding.step.number == next(step.number for step in run if step.rewrite.rule == name) > 1
    assert finding.step.number < len(run) and not finding.is_drift
    assert [step for step, verdict in finding.verdicts.items() if not verdict.holds] == [finding.step.number]
    assert run.skip(finding.step.number).execute().verify().holds

    reproducer = finding.reproducer(tmp_path)
    assert reproducer.before.call_count <= 3 and f"-p {name}" in reproducer.command
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(cli, shlex.split(reproducer.command)[1:]).exit_code == 1


@pytest.mark.parametrize("sample", ["convnet", "transformer", "control_flow"])
@pytest.mark.parametrize(
    "pipeline", ["default", "FuseOps,ToANormalForm,DeadCodeElimination,ToGraphNormalForm,DefuseOps"]
)
def test_right_pipelines_are_not_accused(sample, pipeline):
    finding = open_run(f"example:{sample}", pipeline).execute().culprit()
    assert not finding and finding.verdict.holds
    assert finding.verdicts and not any(verdict.differs for verdict in finding.verdicts.values())


@pytest.mark.parametrize("example", ["DeDup", "SubstitutePadV2ToPad", "ManifestAlloc", "ToCPS"])
def test_rewrites_of_variables_and_of_operands_are_checked_where_they_end(example):
    assert set(statuses(open_run(f"example:{example}").execute())) == {Status.EXACT}


def test_a_step_inherits_neither_rounding_nor_faults():
    @rule(op.Mul(op.Mul("x", const("a")), const("c")), fidelity=ROUNDING)
    def regroup(b, x, a, c):
        return b.Mul(x, b.fold(b.Mul(a, c)))

    @rule(op.Neg(op.Mul("x", const("a"))))
    def negate(b, x, a):
        return b.Mul(x, b.fold(b.Neg(a)))

    text = "fn main(%x: f32[64]) { Neg(Mul(Mul(Sqrt(Mul(%x, %x)), 0.3), 0.7)) }"
    run = run_of(text, [WRONG.alone("root_of_square"), regroup, negate])
    assert statuses(run) == [Status.DIFFERS, Status.WITHIN_TOLERANCE, Status.EXACT]


def test_drift_is_told_from_a_jump():
    @rule(op.Identity("x"), fidelity=ROUNDING)
    def slightly_more(b, x):
        return b.Mul(x, 1.00002)

    finding = run_of(f"fn main(%x: f32[8]) {{ {'Identity(' * 20}%x{')' * 20} }}", slightly_more).culprit()
    assert finding.is_drift and 4 < finding.step.number < 12 and "adds up" in str(finding)


def test_a_wrong_rewrite_is_accused_although_the_outputs_hide_it():
    @rule(op.Neg("x"))
    def no_negation(x):
        return x

    text = "fn main(%x: f32[8]) { %y = Add(Abs(Neg(%x)), %x)  LeakyRelu(Sub(%y, 1.0), alpha=0.1) }"
    hidden = run_of(text, no_negation).culprit()
    assert hidden.verdict.differs and "do not show it" in hidden.verdict.reason
    assert run_of(text, [no_negation, WRONG.alone("small_leak_is_none")]).culprit().step.number == 1


def test_saturated_outputs_vouch_for_nothing():
    run = run_of("fn main(%x: f32[8]) { Sigmoid(Add(Sqrt(Mul(%x, %x)), 100.0)) }", WRONG.alone("root_of_square"))
    assert run.verify().differs and run.culprit().step.number == 1


def test_random_operators_draw_alike_on_both_sides():
    @rule(op.Sub("first", "second"))
    def one_draw_is_another(b, first, second):
        require(first != second, "they are two nodes")
        return b.Sub(first, first)

    text = "fn main(%x: f32[8]) { Add(Sub(RandomNormalLike(Identity(%x)), RandomNormalLike(%x)), Identity(%x)) }"
    assert run_of(text, "default").culprit().verdict.status is Status.EXACT
    assert run_of(text, ["default", one_draw_is_another]).culprit().step.rewrite.rule == "one_draw_is_another"


def test_a_model_that_amplifies_rounding_is_not_accused_of_it():
    @rule(op.Div("x", const("c")), fidelity=ROUNDING)
    def reciprocal(b, x, c):
        return b.Mul(x, b.fold(b.Reciprocal(c)))

    run = run_of("fn main(%x: f32[40000]) { Sin(Div(%x, 0.00003)) }", reciprocal)
    assert len(run) == 1 and (verdict := run.verify()).holds and "amplifies rounding" in str(verdict)


def test_a_fault_in_a_called_function_is_found():
    text = "fn f(%a: f32[8]) { Exp(Sqrt(Mul(%a, %a))) }  fn main(%x: f32[8]) { @f(@f(%x)) }"
    finding = run_of(text, WRONG).culprit()  # on the last call the operand is positive, and the rule right
    assert finding.step.number == 1 and not finding.is_drift


def test_a_rewrite_after_which_the_model_fails_differs():
    @rule(op.Gather(const("table"), "ids"), proves_shape=True)
    def shorten(b, table, ids):
        require(table.shape[0] > 1, "the table is long")
        return b.Gather(table.array[:1], ids)

    finding = run_of("fn main(%ids: i64[9]) { Gather(random f32[50], %ids) }", shorten).culprit()
    assert "no longer runs" in finding.verdicts[1].reason


def test_inputs_that_do_not_fit_are_refused():
    with pytest.raises(ExecutionError, match="no input 'y'"):
        run_of(MODEL, "default").verify({"y": np.ones(1)})


def test_checking_can_be_cancelled():
    def cancel(done, total):
        if done == 3:
            raise Cancelled

    with pytest.raises(Cancelled):
        run_of(MODEL, "default").verdicts(progress=cancel)


@pytest.mark.parametrize("names", [["rules.py"], ["command.txt"], ["rules.py", "command.txt"]])
def test_a_reproducer_overwrites_only_its_own_files(names, tmp_path):
    for name in names:
        (tmp_path / name).write_text("mine")
    finding = run_of(MODEL, "root_of_square", WRONG).culprit()
    with pytest.raises(ExportError, match="already has"):
        finding.reproducer(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"] * len(names)


@pytest.mark.parametrize(
    ("expected", "found", "status"),
    [
        ([np.nan, np.inf, 0.0], [np.nan, np.inf, -0.0], Status.EXACT),
        ([1, 1e-9], [1, 2e-9], Status.WITHIN_TOLERANCE),
        ([1e-9, 1e-9], [1e-9, 2e-9], Status.DIFFERS),
        ([1, 2], [1, np.nan], Status.DIFFERS),
        ([np.inf, 2], [-np.inf, 2], Status.DIFFERS),
        ([-3e38, 1], [-3e38, 2], Status.DIFFERS),
        ([1, 2], [[1, 2]], Status.DIFFERS),
        ([], [], Status.EXACT),
    ],
)
def test_floats_are_compared_at_their_own_scale(expected, found, status):
    assert compare({"y": np.array(expected, "f")}, {"y": np.array(found, "f")}).status is status


def test_integers_must_be_equal_and_the_worst_element_is_named():
    verdict = compare({"y": np.array([[2**60, 5]])}, {"y": np.array([[2**60 + 1, 5]])})
    assert verdict.differs and str(verdict.worst) == f"y[0, 0] is {2**60 + 1} instead of {2**60}"


@pytest.mark.parametrize(("dtype", "fade"), [("f32", "1e-21"), ("f16", "1e-3")])
def test_no_rewrite_is_accused_where_the_values_have_faded_below_the_normal_floats(dtype, fade):
    small = f"Mul(Sin(Mul(%x, {dtype}[{fade}])), {dtype}[{fade}])"
    text = f"fn main(%x: {dtype}[8, 4]) {{ Mul(MatMul(Sin({small}), random {dtype}[4, 4]), {dtype}[0.3]) }}"
    run = run_of(text, "default")
    assert len(run) and not run.culprit()
