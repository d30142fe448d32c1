"""Each folder imports only from those before it, and the engine knows neither Qt nor Jupyter."""

import ast
import re
from collections import Counter
from functools import cache
from pathlib import Path

import networkx
import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    "engine.errors", "engine.registry", "engine.hooks", "engine.ir", "engine.driver", "engine.ops",
    "engine.targets", "engine.layout", "engine.analysis",
    "engine.formats", "engine.execute",
    "engine.backend", "engine.runners", "engine.precision",
    "engine.rewrite", "engine.passes", "engine.debug", "engine.view", "engine.api",
    "sample_models", "widgets",
    "workbench",
]  # fmt: skip
#: These only gather public names. Importing one would load them all.
FACADES = {"engine.extend", "engine.panels", "engine.compilers"}
FRONT_END_LIBRARIES = {"PySide6", "pyqtgraph", "ipywidgets", "anywidget", "IPython", "traitlets", "click"}


@cache
def imports_in(file):
    """Each dotted name that a file imports, and whether it stands under `if TYPE_CHECKING`."""

    def walk(node, is_for_types):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((package + alias.name, is_for_types) for alias in node.names)
        is_for_types |= isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from walk(child, is_for_types)

    return list(walk(ast.parse(file.read_text("utf-8")), False))


def imports_of(layer):
    path = ROOT / layer.replace(".", "/")
    files = list(path.rglob("*.py")) or [path.with_suffix(".py")]
    return [(file, name) for file in files for name, _ in imports_in(file)]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    later = tuple(f"passlens.{name}." for name in (*LAYERS[LAYERS.index(layer) + 1 :], *FACADES))
    assert [(file, name) for file, name in imports_of(layer) if f"{name}.".startswith(later)] == []


DEBUG = ["progress", "comparing", "values", "recording", "verifying", "explaining", "storing"]
VIEW = ["steps", "arguments", "events", "jobs", "models", "panels", "control", "commands", "session"]


@pytest.mark.parametrize("part", DEBUG)
def test_the_debuggers_folders_depend_one_way(part):
    allowed = tuple(f"passlens.engine.debug.{name}." for name in DEBUG[: DEBUG.index(part) + 1])
    inner = [pair for pair in imports_of(f"engine.debug.{part}") if pair[1].startswith("passlens.engine.debug.")]
    assert [(file, name) for file, name in inner if not f"{name}.".startswith(allowed)] == []


@pytest.mark.parametrize("part", VIEW[: VIEW.index("control")])
def test_models_and_panels_know_neither_the_session_nor_its_commands(part):
    later = tuple(f"passlens.engine.view.{name}." for name in VIEW[VIEW.index(part) + 1 :])
    assert [(file, name) for file, name in imports_of(f"engine.view.{part}") if f"{name}.".startswith(later)] == []


def cycles_in(root, packages, with_types=False):
    """The files and subfolders of one folder that import each other, also from inside functions."""
    files = {path.relative_to(root).with_suffix("").parts: path for each in packages for path in root.glob(each)}
    graph = networkx.DiGraph()
    for reader, path in files.items():
        for dotted, is_for_types in imports_in(path):
            top, *name = dotted.split(".")
            guesses = map(tuple, (name, [*name, "__init__"], name[:-1], [*name[:-1], "__init__"]))
            read = next((each for each in guesses if each in files), reader)
            if top == "passlens" and read != reader and (with_types or not is_for_types):
                depth = next(n for n in range(len(read) + 1) if reader[:n] != read[:n])
                graph.add_edge("/".join(reader[:depth]), "/".join(read[:depth]))
    return sorted(sorted(group) for group in networkx.strongly_connected_components(graph) if len(group) > 1)


def test_no_folder_has_an_import_cycle():
    assert cycles_in(ROOT, [f"{name}/**/*.py" for name in ("engine", "sample_models", "widgets", "workbench")]) == []


def test_the_debugger_has_no_cycle_even_to_name_a_type():
    assert cycles_in(ROOT, ["engine/debug/**/*.py"], with_types=True) == []


@pytest.mark.parametrize(("guard", "is_for_types"), [("def later():", False), ("if TYPE_CHECKING:", True)])
def test_a_cycle_between_a_file_and_a_subfolder_is_found(tmp_path, guard, is_for_types):
    (tmp_path / "top/b").mkdir(parents=True)
    (tmp_path / "top/a.py").write_text("from passlens.top.b import one")
    (tmp_path / "top/b/one.py").write_text("")
    (tmp_path / "top/b/two.py").write_text(f"{guard}\n    from passlens.top.a import name")
    assert cycles_in(tmp_path, ["**/*.py"], with_types=True) == [["top/a", "top/b"]]
    assert bool(cycles_in(tmp_path, ["**/*.py"])) != is_for_types


def test_every_part_of_the_engine_is_a_layer():
    parts = {f"engine.{path.stem}" for path in (ROOT / "engine").iterdir() if path.suffix in ("", ".py")}
    assert parts - set(LAYERS) - FACADES <= {"engine.__init__", "engine.__pycache__"}


def test_no_two_classes_have_one_name():
    files = [path for package in ("engine", "widgets", "workbench") for path in (ROOT / package).rglob("*.py")]
    counts = Counter(name for path in files for name in re.findall(r"(?m)^class (\w+)", path.read_text("utf-8")))
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_engine_imports_no_front_end_library():
    assert [(file, name) for file, name in imports_of("engine") if name.split(".")[0] in FRONT_END_LIBRARIES] == []


def test_the_architecture_page_lists_the_layers_in_order():
    table = (ROOT / "docs/architecture.md").read_text("utf-8").partition("\n## ")[0]
    folders = re.findall(r"`([\w/]+)(?:\.py)?`", "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))
    assert [folder.replace("/", ".") for folder in folders] == LAYERS
