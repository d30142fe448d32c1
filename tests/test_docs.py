import re
import runpy
from pathlib import Path
from unittest.mock import patch

import pytest

from passlens.engine.formats import FORMATS
from passlens.engine.hooks import RELAY_TO_TIR, TIR_TO_RUNTIME
from passlens.engine.ir import OPERATORS
from passlens.engine.passes import all_passes
from passlens.engine.rewrite.passes import PASSES
from passlens.engine.targets import TARGETS
from passlens.engine.view.tabs import CHARTS, PAGES

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
WITH_EXAMPLES = [
    *sorted(DOCS.glob("tasks/*.md")),
    *(
        DOCS / f"{name}.md"
        for name in ("getting-started", "rules", "python", "extending", "ir", "relay", "luci", "layouts")
    ),
]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert blocks
    all_passes(), PAGES.all(), CHARTS.all()  # what a page registers is then all that is taken out again
    with (
        patch.dict(OPERATORS._entries),
        patch.dict(PASSES._entries),
        patch.dict(FORMATS._entries),
        patch.dict(TARGETS._entries),
        patch.dict(PAGES.declared._entries),
        patch.dict(CHARTS.declared._entries),
        patch.dict(RELAY_TO_TIR.entries),
        patch.dict(TIR_TO_RUNTIME.entries),
    ):
        exec(compile("\n".join(blocks), page.name, "exec"), {})


def test_the_reference_pages_are_up_to_date():
    for name, text in runpy.run_path(str(DOCS / "make_reference.py"))["pages"]().items():
        assert (DOCS / name).read_text("utf-8") == text, "run python docs/make_reference.py"


def test_every_link_leads_somewhere_and_every_page_is_linked():
    pages = [ROOT / "README.md", *DOCS.rglob("*.md")]
    links = {
        (page.parent / target).resolve()
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    }
    assert [link for link in links if not link.exists()] == []
    assert [page for page in pages[1:] if page.resolve() not in links] == []
