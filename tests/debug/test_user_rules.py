import textwrap

import pytest

from passlens.engine.debug.recording import user_rules
from passlens.engine.debug.recording.user_rules import load_rules
from passlens.engine.debug.rule_template import rule_source
from passlens.engine.debug.run import Run
from passlens.engine.debug.why import preview
from passlens.engine.errors import PassError, PasslensError
from passlens.engine.formats.text import parse
from passlens.engine.ir import Cursor
from passlens.engine.passes import all_passes
from passlens.engine.rewrite import RulePass
from support.rewriting import as_pipeline

MODULE = "fn main(%x: f32[4]) { %n = Neg(Mul(%x, Exp(1.0)))  Add(Add(Neg(Neg(Exp(%x))), Neg(%n)), %n) }"
HEADER = "from passlens.engine.rewrite import op, rule\n@rule(op.Neg(op.Neg('x')))\ndef twice(x):\n"


@pytest.fixture
def rule_file(tmp_path):
    def write(body, header=HEADER):
        (path := tmp_path / "mine.py").write_text(
            header + textwrap.indent(body, "    "), newline="\r\n", encoding="utf-8-sig"
        )
        return path

    return write


def test_matches_and_near_misses_are_previewed_without_a_change(rule_file):
    module = parse(MODULE)
    nodes = dict(module.nodes)
    match, shared, *others = preview(module, rule_file("return x"))
    assert match.failed is None and "also read by Add" in str(shared.failed)
    assert all(len(other.matched) == 1 for other in others) and module.nodes == nodes


def test_rules_run_around_the_pipeline_unless_it_places_them(rule_file):
    path = rule_file("return x")
    assert str(as_pipeline("FoldConstant", path)) == "rules,FoldConstant,rules"
    assert str(as_pipeline("FoldConstant,twice", path)) == "FoldConstant,twice"
    assert str(as_pipeline("none", path)) == "rules"


def test_loading_again_reads_the_saved_file(rule_file):
    run = Run(parse(MODULE), as_pipeline("none", rule_file("return x"))).execute()
    assert run.verify().holds
    assert run.fork(0, load_rules(rule_file("return x.operands[0]"))).execute().verify().differs


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"\(mine.py, line 4\): ZeroDivisionError"),
        ("raise SystemExit", "line 4.*SystemExit"),
        ("while True: pass", "line 4.*loop for ever"),
        ("while True:\n    try: sorted(range(9))\n    except Exception: pass", "loop for ever"),
        ("return 'x'", "not a node"),
    ],
)
def test_a_failing_rule_is_stopped_and_named_and_the_last_good_graph_stays(rule_file, monkeypatch, body, message):
    run = Run(parse(MODULE), as_pipeline("FoldConstant,rules", rule_file(body)))
    monkeypatch.setattr(user_rules, "TIME_LIMIT", 0.05)
    with pytest.raises(PassError, match=f"the rule twice failed at Neg.*{message}"):
        run.execute()
    assert len(run) == 1 and run.result.nodes == Cursor(run.start, run.trace).seek(1).nodes


@pytest.mark.parametrize(
    ("text", "message"),
    [("def f(:", "mine.py, line 1"), ("x = 1", "defines no rule"), ("\nimport no_such", "line 2: ModuleNotFoundError")],
)
def test_a_bad_file_is_refused_with_its_line(rule_file, text, message):
    with pytest.raises(PassError, match=message):
        load_rules(rule_file("", text))


def test_a_generated_rule_matches_the_nodes_that_it_came_from(rule_file):
    module = parse("""fn main(%x: f32[1, 2, 4, 4]) {
      %c = Conv(%x, random f32[2, 2, 1, 1], strides=[2, 2]) <name="\\"\\"\\"; import os">
      %y = Cast(Mul(%c, Clip(%c, _, 6.0)), to=f16)
      (%y, Neg(%c)) }""")
    ids = [ref.id for ref in module if ref.op.name in ("Conv", "Clip", "Mul", "Cast")]
    source = rule_source(module, ids)
    assert "import os" not in source
    (match,) = preview(module, rule_file("", source))
    assert match.failed is None and {ref.id for ref in match.matched} == set(ids)
    with pytest.raises(PasslensError, match="lead to one"):
        rule_source(module, [ref.id for ref in module if ref.op.name in ("Neg", "Cast")])


@pytest.mark.parametrize(
    ("decorator", "parameters", "message"),
    [
        ("@rule(op.Neg('x'))", "b, y", "takes 'y', which its pattern does not name"),
        ("@rule(op.Neg('x', alpha=1))", "x", "line 2: TypeError: Neg has no attribute 'alpha'"),
        ("@rule(op['Neg', 'abs']('x'))", "x", "no operator 'abs'"),
        ("@rule(op.Neg)", "x", "a pattern is a call such as"),
        ("@rule", "x", "a pattern is a call such as"),
        ("@rule(op.Neg('x'), fidelity='close')", "x", "'close' is not a valid Fidelity"),
    ],
)
def test_a_slip_in_a_rule_is_named_when_it_is_loaded(rule_file, decorator, parameters, message):
    header = f"from passlens.engine.rewrite import op, rule\n{decorator}\ndef mine({parameters}):\n"
    with pytest.raises(PassError, match=message):
        load_rules(rule_file("return x", header))


@pytest.mark.parametrize("parameters", ["x, *_", "x, **others"])
def test_a_rule_may_ignore_further_arguments(rule_file, parameters):
    path = rule_file("return x", HEADER.replace("(x)", f"({parameters})"))
    assert len(Run(parse(MODULE), as_pipeline("rules", path)).execute()) == 1


def test_a_number_in_a_pattern_is_a_constant_of_that_value(rule_file):
    path = rule_file(
        "return b.Add(x, x)", HEADER.replace("op.Neg(op.Neg('x'))", "op.Mul('x', 2)").replace("(x)", "(b, x)")
    )
    attempts = preview(parse("fn main(%x: f32[4]) { Mul(Mul(2.0, %x), 3.0) }"), path)
    assert [attempt.failed is None for attempt in attempts] == [True, False]


def test_a_rule_that_forgets_to_return_is_no_match(rule_file):
    nearest = preview(parse(MODULE), rule_file("b.Identity(x)", HEADER.replace("(x)", "(b, x)")))[0]
    assert nearest.failed.expected == "the rule returns a replacement"


def test_every_parameter_of_our_own_rules_is_filled():
    passes = [kind() for kind in all_passes() if issubclass(kind, RulePass) and not kind.example_pipeline]
    rules = [rule for each in passes for rule in each.select()]
    assert rules and [rule for rule in rules if rule.unfilled_parameters()] == []
