import pytest

from passlens.engine.formats.text import parse
from support.rewriting import assert_results_hold, rewritten

TWINS = """
fn main(%x: f32[n, 4, 3, 3]) {
  %scaled = Mul(Conv(Dropout(%x), random f32[4, 4, 1, 1]), random f32[4, 1, 1])
  Sub(Exp(%scaled), Neg(Exp(%scaled)))
}"""


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("relay-O2", {"Dropout": 0, "Exp": 2, "Mul": 1, "LayoutTransform": 0}),
        ("relay-O3", {"Dropout": 0, "Exp": 1, "Mul": 0, "LayoutTransform": 2}),
    ],
)
def test_a_preset_runs_the_members_within_its_level(preset, expected):
    run = rewritten(parse(TWINS), preset)
    names = [ref.op.name for ref in run.result]
    assert {name: names.count(name) for name in expected} == expected
    assert_results_hold(run, {})
