"""How a condition reads when it holds, and when it fails."""

import ast
import re
from pathlib import Path

from passlens.engine.ir.conditions import Condition

ENGINE = Path(__file__).parents[2] / "engine"


def test_a_template_gives_the_words_for_either_outcome():
    condition = Condition("{} [is|is not] [N, C] with [one axis|{} axes]", ("x", 3), found="f32[2]")
    assert condition.expected == "x is [N, C] with one axis"
    assert str(condition) == "x is not [N, C] with 3 axes; found: f32[2]"


def test_a_plain_fact_still_reads_as_a_failure():
    assert str(Condition("{} is a matrix", ("x",))) == "possible only if x is a matrix"


def test_brackets_in_the_name_of_a_node_stay():
    assert Condition("{} [is|is not] small", ("[a|b]",)).failure == "[a|b] is not small"


def test_no_failure_in_the_engine_needs_a_subject_that_is_not_given():
    checked = 0
    for file in ENGINE.rglob("*.py"):
        text = file.read_text("utf-8")
        for call in ast.walk(ast.parse(text)) if re.search(r"\[[^][]*\|.*\].*\"", text) else ():
            name = getattr(getattr(call, "func", None), "id", None)
            if name in ("require", "known", "Refusal"):
                template, *subjects = call.args[0 if name == "Refusal" else 1 :]
                if isinstance(template, ast.Constant) and not any(isinstance(each, ast.Starred) for each in subjects):
                    condition = Condition(template.value, (1,) * len(subjects))
                    assert condition.failure != condition.expected
                    assert "|" not in condition.failure + condition.expected, template.value
                    checked += 1
    assert checked > 400
