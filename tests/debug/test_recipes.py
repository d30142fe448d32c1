"""A recipe makes the same run however it is spelled: in Python, on the command line or in a saved run."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from passlens import engine
from passlens.engine.debug.recording.places import Place
from passlens.engine.debug.recording.user_rules import load_rules
from passlens.engine.errors import ModelError, PassError
from passlens.engine.passes import find_pass
from support.recipes import FOLD, A, B, assert_command_writes_the_same, blocks, operators, rule_file, saved_blocks

HERE = Path(__file__).parent
OWN_OPERATOR = """
from passlens.engine.ir import Operator

class Magnitude(Operator):
    gain: float = 1.0

    def infer(self, x):
        return x

    def run(self, x):
        return abs(x)

    def lower(self, b, x):
        return b.Abs(x)

@rule(op.Abs("x"))
def to_magnitude(b, x):
    return b.Magnitude(x, gain=2.0)
"""


def step_of(run, place):
    return next(step.number for step in run if str(step.place) == place)


def assert_fresh_runs_agree(run, tmp_path):
    steps = list(map(str, run))
    assert list(map(str, engine.run(run.recipe))) == steps
    engine.save(run.result, out := tmp_path / "out.onnx")
    assert_command_writes_the_same(run.command(out), out)


def test_a_skip_holds_at_other_sizes_and_in_another_pipeline(tmp_path):
    run = engine.run(saved_blocks(tmp_path))
    skipped = run.skip(step_of(run, f"{FOLD}@norm2")).execute()
    assert operators(skipped, "BatchNormalization") == ["norm2"]
    assert_fresh_runs_agree(skipped, tmp_path)
    for options in ({"dims": {"n": 2}}, {"pipeline": "default,-FoldAndPrune"}, {"pipeline": "FuseBatchNormWithConv"}):
        assert operators(engine.run(blocks(), skip=skipped.recipe.skips, **options), "BatchNormalization") == ["norm2"]


def test_a_node_that_a_rewrite_made_keeps_its_key_whatever_ran_before(tmp_path):
    file = rule_file(tmp_path, "mine.py", A + '@rule(op.Neg("x"))\ndef times(b, x):\n    return b.Mul(x, -1.0)\n')
    for pipeline in ("rules", "default,rules"):
        run = engine.run(blocks(), pipeline, rules=file, skip=["times@abs3~Neg"])
        assert ([ref.users[0].node.name for ref in run.result if ref.op.name == "Neg"], run.unreached) == (["abs3"], [])


def test_passes_applied_within_a_pass_are_followed_by_the_rest_of_it(tmp_path):
    run = engine.run(saved_blocks(tmp_path))
    step = step_of(run, f"{FOLD}@norm1")
    applied = run.apply(step, load_rules(rule_file(tmp_path, "a.py", A))).execute()
    assert [each.rewrite.rule for each in applied][step - 2 : step + 8] == [FOLD] * 2 + ["a"] * 5 + [FOLD] * 3
    assert "--after" in applied.command("out.onnx")
    assert_fresh_runs_agree(applied, tmp_path)


def test_a_pass_that_cannot_be_resumed_ends_before_what_is_applied_within_it():
    run = engine.run(blocks(), "FuseOps,Inline")
    record = run.passes[0]
    assert not record.pass_.resumable and len(record.steps) > 1
    applied = run.apply(1, "FoldConstant").execute()
    assert [(each.name, each.start) for each in applied.passes[:2]] == [("FuseOps", 0), ("FoldConstant", record.end)]


def test_passes_whose_rewrite_never_comes_run_last_and_the_command_says_so(passlens, tmp_path):
    result = passlens("run", saved_blocks(tmp_path), "-p", "none", "--after", "no@where", "FuseBatchNormWithConv")
    assert "no rewrite no@where" in result.output and "in 5 rewrites" in result.output


@pytest.mark.parametrize("pipeline", ["default", "default,-FoldAffine", "FoldAndPrune,FuseBatchNormWithConv,FuseOps"])
def test_a_fork_at_any_step_has_a_command(tmp_path, pipeline):
    run = engine.run(saved_blocks(tmp_path, 2), pipeline)
    for step in range(len(run) + 1):
        fork = run.fork(step, "FoldAffine").execute()
        assert fork.trace[:step] == run.trace[:step] and fork.passes[-1].name == "FoldAffine"
        assert_fresh_runs_agree(fork, tmp_path)


def test_a_rerun_takes_over_the_stages_that_are_the_same():
    run = engine.run(blocks(), "FoldAndPrune,FoldAffine")
    assert run.skip(len(run)).trace == run.trace[:5]
    assert run.rerun(run.recipe.extended([find_pass("FuseOps")()])).trace == run.trace
    assert run.skip(1).trace == []


def test_an_insertion_that_is_switched_off_stays_off_in_a_rerun():
    pipeline = "FoldAndPrune,-FoldAffine,StopAfter('remove_identity@copy2'),Inline"
    run = engine.run(blocks(), pipeline, after=[("remove_identity@copy0", "FoldAffine")])
    assert len(run) == len(run.rerun(run.recipe).execute()) == 3


def test_a_fork_drops_an_insertion_that_had_not_begun():
    run = engine.run(blocks(), "FoldAndPrune", after=[("no@where", "Inline")])
    fork = run.fork(len(run), "FoldAffine").execute()
    assert [record.name for record in fork.passes] == ["FoldAndPrune", "FoldAffine"]


def test_a_fork_that_drops_unticked_rules_still_has_a_command(tmp_path):
    run = engine.run(saved_blocks(tmp_path), "FoldAndPrune,rules,-rules", rules=rule_file(tmp_path, "a.py", A))
    assert_fresh_runs_agree(run.fork(2, "FoldAffine").execute(), tmp_path)


def test_two_rule_files_have_names_of_their_own(passlens, tmp_path):
    files = [rule_file(tmp_path, "a.py", A), rule_file(tmp_path, "b.py", B)]
    run = engine.run(saved_blocks(tmp_path), "rules2.other,FoldAffine,rules", rules=files)
    assert [step.rewrite.rule for step in run][::5] == ["other", FOLD, "a"]
    assert_fresh_runs_agree(run, tmp_path)
    files[0].write_text("")
    assert run.command("out.onnx") is None


def test_a_sample_does_not_bring_back_rules_that_the_recipe_lacks(tmp_path):
    run = engine.run("example:wrong_rewrite").fork(0, "FuseBatchNormWithConv").execute()
    assert_fresh_runs_agree(run, tmp_path)


@pytest.mark.parametrize("text", ["rule", "rule@", "rule#2@a@b#3", "rule@/a/b, c~Mul"])
def test_a_place_is_read_as_it_is_written(text):
    assert str(Place.parse(text)) == text


def test_only_passlens_own_work_needs_no_verifying(tmp_path):
    run = engine.run(saved_blocks(tmp_path), "default,-FoldAffine")
    run.save(tmp_path / "a.plrun")
    saved = engine.run(tmp_path / "a.plrun")
    assert (run.needs_verifying, saved.needs_verifying) == (False, True)
    assert run.recipe.source.path == saved.recipe.source.path == tmp_path / "blocks.onnx"
    assert run.apply(2, lambda proto: proto).needs_verifying
    assert engine.run(blocks(), rules=rule_file(tmp_path, "a.py", A)).needs_verifying


def test_a_saved_run_keeps_its_recipe_and_runs_again_at_other_sizes(tmp_path):
    file, options = rule_file(tmp_path, "a.py", A), {"skip": [f"{FOLD}@norm2"], "after": [(f"{FOLD}@norm0", "rules")]}
    run = engine.run(blocks(), "default,-FoldAndPrune", rules=file, **options)
    run.save(path := tmp_path / "a.plrun")
    assert str(engine.run(path).recipe) == str(run.recipe)
    again = engine.run(path, rules=file, dims={"n": 3})
    assert list(map(str, again)) == list(map(str, run)) and again.result.result.shape[0] == 3
    with pytest.raises(PassError, match=r"rules: .* --rules"):
        engine.run(path, dims={"n": 3})
    again.save(path)
    assert len(engine.run(path, rules=file, dims={"n": 3})) == len(run)
    with pytest.raises(ModelError, match="saved with n=3"):
        engine.run(path, dims={"n": 4})


def test_a_saved_run_opens_without_the_operator_that_its_rule_file_defined(passlens, tmp_path):
    file, saved = rule_file(tmp_path, "own.py", OWN_OPERATOR), tmp_path / "own.plrun"
    in_another_process = [sys.executable, "-m", "passlens.workbench", "run"]
    subprocess.run([*in_another_process, saved_blocks(tmp_path), "--rules", file, "--save", saved], check=True)
    run = engine.run(saved)
    assert [ref.op.label for ref in run.result].count("Magnitude") == 5
    assert "Magnitude" in str(run[1].diff) and "Magnitude" in engine.to_text(run.result)
    verdict = run.verify()
    assert not verdict.holds and not verdict.differs and "--rules" in verdict.reason
    with pytest.raises(engine.PasslensError, match=r"Magnitude.*--rules"):
        engine.save(run.result, tmp_path / "out.onnx")
    run.save(tmp_path / "again.plrun")
    subprocess.run(
        [*in_another_process, tmp_path / "again.plrun", "--rules", file, "-o", tmp_path / "o.onnx"], check=True
    )


def test_a_file_of_version_1_keeps_its_skip_and_the_pass_that_was_off(tmp_path):
    """0.2.0 made it from `blocks(2)` with FuseBatchNormWithConv,default,-FoldAndPrune, skipping the first rewrite."""
    run = engine.run(HERE / "version_1_edited.plrun")
    assert (run.recipe.off, run.recipe.skips) == (["FoldAndPrune"], {Place(FOLD, "norm0")})
    assert [record.stage for record in run.passes[:3]] == [0, 1, 1]
    again = engine.run(HERE / "version_1_edited.plrun", dims={"n": 2})
    assert list(map(str, again)) == list(map(str, run)) and operators(again, "BatchNormalization") == ["norm0"]
    assert shlex.split(run.command("out.onnx"))[3:] == ["-o", "out.onnx"]
    run.save(tmp_path / "a.plrun")
    assert str(engine.run(tmp_path / "a.plrun").recipe) == str(run.recipe)


def test_a_fork_follows_the_inserted_passes_whose_rewrite_never_came():
    model = engine.parse("fn main(%x: f32[2]) { Mul(Neg(Identity(Neg(%x))), Neg(Neg(Sin(%x)))) }")
    run = engine.run(model, "default").apply(2, "Rename(x, given)").execute()
    run = run.skip(1, everywhere=True).execute()
    assert run[-1].record.name == "Rename"
    fork = run.fork(len(run), "Rename(given, last)").execute()
    assert [name for name, _ in engine.run(fork.recipe).result.signature] == ["last"]
    assert [step.rewrite.rule for step in engine.run(fork.recipe)] == [step.rewrite.rule for step in fork]
