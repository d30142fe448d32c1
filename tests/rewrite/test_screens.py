"""The quick tests that spare a sweep most matches must never keep a rule from a node at which it would fire."""

import pytest

from passlens import engine
from passlens.engine.errors import PassError
from passlens.engine.formats.text import parse
from passlens.engine.passes.presets.default import Default
from passlens.engine.rewrite import apply_rules, op, rule
from passlens.engine.rewrite.worklist import RuleIndex

RULES = Default().select()
NEAR_THE_SCREENS = """
fn main(%x: f32[n, 5, 3], %m: f32[n, 3]) {
  %batched = Add(zeros f32[4], MatMul(%x, random f32[3, 4]))
  %plain = Add(MatMul(%m, random f32[3, 4]), random f32[4])
  (%batched, %plain, Transpose(%x, perm=[0, 1, 2]))
}"""


def sites_of(module):
    """Each rule with each node at which it fires, found as "why not?" finds them: without the quick tests."""
    return [
        (each, ref)
        for ref in module
        for each in RULES
        if each.admits(type(ref.op)) and each.attempt(module, ref.id, {}, misses=[])
    ]


def test_a_sweep_tries_each_rule_wherever_it_would_fire():
    modules = [parse(member.example) for member in Default().members()] + [parse(NEAR_THE_SCREENS)]
    modules += [engine.run(f"example:{name}", "none").start for name in ("convnet", "transformer")]
    index, fired = RuleIndex(RULES), set()
    for module in modules:
        for each, ref in sites_of(module):
            fired.add(each.name)
            assert each in index.at(ref.node, module.nodes), (each, ref)
            assert each.pattern.may_match(module.nodes, ref.node), (each, ref)
    assert len(fired) > 15


def test_a_rule_that_misspells_an_operator_is_told_the_right_name():
    @rule(op.Relu("x"))
    def misspelt(b, x):
        return b.Sofmax(x)

    with pytest.raises(PassError, match="there is no operator 'Sofmax'; did you mean Softmax"):
        apply_rules(parse("fn main(%x: f32[2]) { Relu(%x) }"), [misspelt])
