import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", settings.get_profile("seeded"), derandomize=False, max_examples=2000)
settings.load_profile("seeded")


@pytest.fixture
def passlens(tmp_path, monkeypatch):
    """Calls the command line in an empty folder. The result has `exit_code`, `stdout` and `stderr`."""
    from click.testing import CliRunner

    from passlens.workbench.cli import cli

    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def restored_registries():
    """Takes out again whatever the test registers."""
    from unittest.mock import patch

    from passlens.engine import all_passes, compilers, extend, ir, panels
    from passlens.engine.rewrite.passes import PASSES

    all_passes(), panels.PAGES.all(), panels.CHARTS.all()  # the built-in entries must stay
    registries = [ir.OPERATORS, PASSES, extend.FORMATS, extend.TARGETS, extend.RUNNERS]
    tables = [each._entries for each in (*registries, panels.PAGES.declared, panels.CHARTS.declared)]
    with ExitStack() as stack:
        for table in (*tables, compilers.RELAY_TO_TIR.entries, compilers.TIR_TO_RUNTIME.entries):
            stack.enter_context(patch.dict(table))
        yield
