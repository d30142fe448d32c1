import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from passlens.engine.ir import OPERATORS

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
REFERENCE = runpy.run_path(str(DOCS / "make_reference.py"))
WITH_EXAMPLES = [
    *sorted(DOCS.glob("tasks/*.md")),
    *(
        DOCS / f"{name}.md"
        for name in (
            "getting-started",
            "architecture",
            "rules",
            "python",
            "extending",
            "ir",
            "relay",
            "luci",
            "hooks",
            "executor",
            "verifying",
        )
    ),
]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch, restored_registries):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page.name, "exec"), {})


def test_the_reference_pages_show_no_internal_repr():
    for name, text in REFERENCE["pages"]().items():
        assert not re.findall(r"mappingproxy|frozenset\(|<\w+\.\w+: |<function| object at ", text), name


def test_the_reference_pages_are_up_to_date():
    for name, text in REFERENCE["pages"]().items():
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


def test_every_link_to_a_section_names_a_heading():
    def anchors(page):
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
        headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = [
        (page.name, target, anchor)
        for page in [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]
        for target, anchor in re.findall(r"\]\(([\w./-]+\.md)?#([\w-]+)\)", page.read_text("utf-8"))
        if anchor not in anchors(page.parent / target if target else page)
    ]
    assert broken == []


def test_docs_and_examples_name_only_the_public_modules():
    def is_public(dotted):
        home, _, name = dotted.rpartition(".")
        return dotted in REFERENCE["HOMES"] or (home in REFERENCE["HOMES"] and name in public_names(home))

    private = []
    for page in [
        ROOT / "README.md",
        *DOCS.rglob("*.md"),
        *ROOT.glob("examples/*.ipynb"),
        *ROOT.glob("sample_models/*rules.py"),
    ]:
        text = page.read_text("utf-8")
        named = re.findall(r"\bpasslens\.(?:engine|widgets|workbench)(?:\.\w+)*", text)
        for module, names in re.findall(r"from (passlens[\w.]*) import (\([^)]*|[\w, ]+)", text):
            named += [f"{module}.{name}" for name in re.findall(r"\w+", names)]
        private += [(page.name, dotted) for dotted in named if not is_public(dotted)]
    assert private == []


def public_names(home):
    return getattr(import_module(home), "__all__", OPERATORS)


def test_each_lazy_name_is_the_one_that_type_checkers_see():
    for home in ("passlens.engine", "passlens.widgets"):
        module = import_module(home)
        declared = {}
        exec(Path(module.__file__).read_text("utf-8").replace("if TYPE_CHECKING:", "if True:"), declared)
        assert [name for name in module.__all__ if module.__getattr__(name) is not declared[name]] == []


def test_importing_the_main_modules_loads_nothing_else():
    code = "import sys; from passlens import engine, widgets; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert sorted(re.findall(r"passlens\.\S+|numpy", loaded)) == ["passlens.engine", "passlens.widgets"]


@pytest.mark.parametrize(
    "name",
    [
        "analysis.cost.costs", "analysis.memory.Memory", "debug.breakpoints.on_node", "debug.rule_template.rule_source",
        "debug.why.preview", "formats.text.parse", "passes.find_pass",
    ],
)  # fmt: skip
def test_the_imports_of_the_0_2_guides_still_work(name):
    module, _, last = name.rpartition(".")
    assert getattr(import_module(f"passlens.engine.{module}"), last) is getattr(import_module("passlens.engine"), last)
