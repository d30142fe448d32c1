"""The list at the top of engine/view is complete, and true."""

import ast
import re
from pathlib import Path

from passlens.engine import view

FOLDER = Path(view.__file__).parent
ORDER = re.findall(r"^    (\w+)", (FOLDER / "__init__.py").read_text("utf-8"), re.MULTILINE)


def parts_imported_by(file):
    statements = [each for each in ast.parse(file.read_text("utf-8")).body if not isinstance(each, ast.If)]
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(view.__name__):
            yield from (f"{node.module}.{alias.name}".split(".")[3] for alias in node.names)


def test_each_part_imports_only_those_above_it():
    for file in set(FOLDER.rglob("*.py")) - {FOLDER / "__init__.py"}:
        part = file.relative_to(FOLDER).parts[0].removesuffix(".py")
        assert set(parts_imported_by(file)) <= set(ORDER[: ORDER.index(part) + 1]), file
