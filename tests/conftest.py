import os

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
