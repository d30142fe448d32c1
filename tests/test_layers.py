"""Each folder imports only from those before it, and the engine knows neither Qt nor Jupyter."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    "engine.errors", "engine.registry", "engine.hooks", "engine.ir", "engine.driver", "engine.ops",
    "engine.targets", "engine.layout", "engine.analysis",
    "engine.formats", "engine.execute",
    "engine.backend", "engine.runners", "engine.rewrite", "engine.passes", "engine.debug", "engine.view", "engine.api",
    "sample_models", "widgets",
    "workbench",
]  # fmt: skip
FRONT_END_LIBRARIES = {"PySide6", "pyqtgraph", "ipywidgets", "anywidget", "IPython", "traitlets", "click"}


def imports_of(layer):
    path = ROOT / layer.replace(".", "/")
    files = list(path.rglob("*.py")) or [path.with_suffix(".py")]
    for file in files:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    later = tuple(f"passlens.{name}." for name in LAYERS[LAYERS.index(layer) + 1 :])
    assert [(file, name) for file, name in imports_of(layer) if f"{name}.".startswith(later)] == []


DEBUG = ["progress", "comparing", "recording", "verifying", "explaining", "storing"]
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


def test_every_part_of_the_engine_is_a_layer():
    parts = {f"engine.{path.stem}" for path in (ROOT / "engine").iterdir() if path.suffix in ("", ".py")}
    assert parts - set(LAYERS) <= {"engine.__init__", "engine.__pycache__"}


def test_the_engine_imports_no_front_end_library():
    assert [(file, name) for file, name in imports_of("engine") if name.split(".")[0] in FRONT_END_LIBRARIES] == []


def test_the_architecture_page_lists_the_layers_in_order():
    table = (ROOT / "docs/architecture.md").read_text("utf-8").partition("\n## ")[0]
    folders = re.findall(r"`([\w/]+)(?:\.py)?`", "".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))
    assert [folder.replace("/", ".") for folder in folders] == LAYERS
