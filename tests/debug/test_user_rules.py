import textwrap

import pytest

from passlens.engine.debug import user_rules
from passlens.engine.debug.pipelines import as_pipeline
from passlens.engine.debug.rule_template import rule_source
from passlens.engine.debug.run import Run
from passlens.engine.debug.user_rules import load_rules
from passlens.engine.debug.why import preview
from passlens.engine.errors import PassError, PasslensError
from passlens.engine.formats.text import parse
from passlens.engine.ir import Cursor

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
