"""The command itself, in a process of its own."""

import os
import subprocess
import sys

import pytest
from PySide6.QtGui import QColor, QImage

from passlens.engine.view.theme import LIGHT
from passlens.workbench.app.preflight import remedy


def passlens(*arguments, prelude="", **changes):
    environment = {name: value for name, value in (os.environ | changes).items() if value is not None}
    script = f"import sys; {prelude}\nfrom passlens.workbench.cli import main; main()"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def test_a_screenshot_shows_the_step_that_was_asked_for(tmp_path):
    done = passlens("example:convnet", "-p", "FuseBatchNormWithConv", "--step", 2, "--screenshot", tmp_path / "a.png")
    assert (done.returncode, done.stdout) == (0, "")
    image = QImage(str(tmp_path / "a.png"))
    colours = {image.pixel(x, y) for x in range(270, 1000, 3) for y in range(120, 560)}
    assert {QColor(LIGHT(role)).rgb() for role in ("linear", "removed", "changed")} <= colours


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["absent.onnx"], "absent.onnx"), (["example:convnet", "--step", 999], "no step 999")]
)
def test_a_screenshot_of_bad_input_is_refused(arguments, cause, tmp_path):
    done = passlens(*arguments, "--screenshot", tmp_path / "a.png")
    assert (done.returncode, cause in done.stderr, (tmp_path / "a.png").exists()) == (2, True, False)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({"QT_QPA_PLATFORM": None}, "-o report.html"),
        ({"QT_QPA_PLATFORM": "xcb"}, "-o report.html"),
        ({"QT_QPA_PLATFORM": "nonsense"}, "unset QT_QPA_PLATFORM"),
        ({"prelude": "sys.modules['PySide6'] = None"}, "-m pip install PySide6-Essentials"),
    ],
)
def test_where_qt_cannot_start_the_message_has_the_line_that_mends_it(changes, line):
    done = passlens(DISPLAY=None, WAYLAND_DISPLAY=None, **changes)
    assert (done.returncode, line in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_every_missing_library_is_named_with_its_package():
    missing = ["libEGL.so.1", "libxcb-cursor.so.0", "libdbus-1.so.3", "libglib-2.0.so.0", "libEGL.so.1"]
    found = "\tlibm.so.6 => /lib/libm.so.6 (0x00007f)\n"
    linkage = found + "".join(f"\t{library} => not found\n" for library in missing)
    assert "sudo apt-get install libdbus-1-3 libegl1 libglib2.0-0 libxcb-cursor0\n" in remedy(linkage)
    assert remedy(found) == ""


def test_the_window_and_its_tabs_import_no_judge():
    code = (
        "import sys, passlens.workbench.app.event_loop; from passlens.engine.view.tabs import CHARTS, PAGES\n"
        "PAGES.all(), CHARTS.all(); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "passlens.engine.view.pages.verdict" in loaded and "passlens.engine.runners" not in loaded
