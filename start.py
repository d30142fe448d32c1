"""Sets passlens up in .venv, with nothing but Python, and then opens the app or runs the tests.

python start.py [MODEL ...]     the app, on a sample unless a model is given
python start.py test [...]      the tests; further arguments go to pytest
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# What Qt's wheels expect of a Debian or Ubuntu system. Elsewhere the app itself says what it lacks.
APP_PACKAGES = [
    "fonts-dejavu-core", "libdbus-1-3", "libegl1", "libfontconfig1", "libgl1", "libxcb-cursor0", "libxcb-icccm4",
    "libxcb-image0", "libxcb-keysyms1", "libxcb-render-util0", "libxcb-shape0", "libxkbcommon-x11-0",
]  # fmt: skip
TEST_PACKAGES = [*APP_PACKAGES, "xauth", "xvfb"]


def install_system_packages(packages: list[str]) -> None:
    if not shutil.which("apt-get"):
        return
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n", *packages]
    listed = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    missing = [package for package in packages if f"installed {package}" not in listed]
    if not missing:
        return
    if os.geteuid() != 0:
        line = f"sudo apt-get install {' '.join(missing)}"
        sys.exit(f"Some system packages are missing. Install them, then run this again:\n\n    {line}")
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    subprocess.run(["apt-get", "install", "-qq", "--no-install-recommends", *missing], check=True)


def install_project(extra: str) -> None:
    """Once for each state of pyproject.toml."""
    wanted, stamp = (ROOT / "pyproject.toml").read_bytes(), ENVIRONMENT / f"installed-{extra}"
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing passlens[{extra}] in {ENVIRONMENT}", flush=True)
    venv.create(ENVIRONMENT, with_pip=True)
    lazily = ["--no-compile"] if extra == "dev" else []  # the tests import only a part of their many packages
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *lazily, "--editable", f"{ROOT}[{extra}]"], check=True)
    # It judges verifications, but has no wheel for the newest Pythons. passlens works without it.
    runtime = [PYTHON, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "onnxruntime"]
    if subprocess.run(runtime, capture_output=True).returncode:
        print("ONNX Runtime cannot be installed here, so only the executor will judge verifications.", flush=True)
    stamp.write_bytes(wanted)


def install_browser() -> None:
    """The widget's tests use a Chromium on PATH, or else Playwright's own."""
    if shutil.which("chromium"):
        return
    if shutil.which("apt-get") and "ubuntu" not in Path("/etc/os-release").read_text():  # Ubuntu has only a snap
        install_system_packages(["chromium"])
    else:
        subprocess.run([PYTHON, "-m", "playwright", "install", "chromium"], check=True)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036  (this script is what an older Python meets first)
        sys.exit("passlens needs Python 3.11 or later.")
    if arguments[:1] == ["test"]:
        install_system_packages(TEST_PACKAGES)
        install_project("dev")
        install_browser()
        pytest = [PYTHON, "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal"]
        return subprocess.run([*pytest, *arguments[1:]], cwd=ROOT).returncode
    install_system_packages(APP_PACKAGES)
    install_project("app")
    return subprocess.run([PYTHON, "-m", "passlens.workbench", *(arguments or ["example:convnet"])]).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
