"""Runs the text tests of passes: every `*.cases` file under this folder. docs/testing.md describes their format."""

import re
from pathlib import Path

import pytest

from passlens.engine.errors import PasslensError
from passlens.engine.formats.text import parse, to_text
from passlens.engine.ir.validation import validate
from support.graphs import assert_same_graph
from support.rewriting import assert_results_hold, rewritten

FOLDER = Path(__file__).parent
OUTCOMES = {"after", "refused", "unchanged", "error"}


def read_cases():
    for path in sorted(FOLDER.rglob("*.cases")):
        for case in re.split(r"^=== *", path.read_text("utf-8"), flags=re.MULTILINE)[1:]:
            head, *parts = re.split(r"^--- *(\w+) *$", case, flags=re.MULTILINE)
            title, *lines = head.splitlines()
            settings = dict(map(str.strip, line.split(":", 1)) for line in lines if line.strip()[:1] not in "#")
            sections = dict(zip(parts[::2], parts[1::2], strict=True))
            yield pytest.param(settings, sections, id=f"{path.relative_to(FOLDER).with_suffix('')}: {title}")


@pytest.mark.parametrize(("settings", "sections"), list(read_cases()))
def test_case(settings, sections):
    assert set() < sections.keys() - {"before"} <= OUTCOMES
    assert {key.split()[0] for key in settings} <= {"pass", "input", "run", "export"}
    before = parse(sections["before"])
    validate(before)
    if "error" in sections:
        with pytest.raises(PasslensError) as raised:
            rewritten(before, settings["pass"])
        assert_mentions(str(raised.value), sections["error"])
        return

    run = rewritten(before, settings["pass"])
    if "refused" in sections:
        assert_mentions("\n".join(refusals(run)), sections["refused"])
    if "after" not in sections:
        assert not (run.trace if "unchanged" in sections else run.passes[-1].steps), to_text(run.result)
        return
    assert run.trace, "nothing changed"
    assert_same_graph(run.result, sections["after"])
    assert_same_graph(parse(to_text(run.result, whole=True)), run.result, tolerance=0)
    if settings.get("run") != "no":
        assert_results_hold(run, given_inputs(settings), export=settings.get("export") != "no")


def refusals(run):
    """Why each rule of the pipeline stops at each node of the result, and what its other passes refused."""
    misses, memo = [], {}
    for ref in run.result:
        for rule in run.pipeline.select():
            if rule.admits(type(ref.op)):
                rule.attempt(run.result, ref.id, memo, misses)
    outcomes = [each for record in run.passes for at in run.outcomes(record).values() for each in at]
    return dict.fromkeys(str(each.failed) for each in (*misses, *outcomes) if each.failed)


def assert_mentions(text, section):
    wanted = [line.strip() for line in section.splitlines() if line.strip()[:1] not in "#"]
    assert wanted, "the case gives no reason"
    for words in wanted:
        assert words in text, f"{words!r} is not in:\n{text}"


def given_inputs(settings):
    constants = {key.removeprefix("input "): text for key, text in settings.items() if key.startswith("input ")}
    return {name: parse(f"fn main() {{ {text} }}").result.array for name, text in constants.items()}
