"""Starting Qt. If it cannot start, the user gets the command that mends that, and never Qt's abort."""

from __future__ import annotations

import builtins
import os
import re
import shutil
import subprocess
import sys
from typing import TYPE_CHECKING, Any

from passlens.engine.errors import PasslensError

if TYPE_CHECKING:
    from PySide6.QtWidgets import QApplication

_BAD_INPUT = 2
_MISSING_LIBRARY = re.compile(r"(lib[\w.+-]+?)\.so\.(\d+) => not found")
#: The libraries whose Debian package is not named after them.
_PACKAGES = {"libglib-2.0": "libglib2.0-0", "libgthread-2.0": "libglib2.0-0"}
_NO_DISPLAY = (
    "there is no display to open the window on. Connect with `ssh -X`, use the notebook widget, or write a report:\n"
    "    passlens show MODEL -p default -o report.html"
)


def application(needs_screen: bool = True) -> QApplication:
    """The QApplication. Without a display it runs off screen, unless it `needs_screen`."""
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))) or sys.platform != "linux"
    if needs_screen and not has_display:
        raise PasslensError(_NO_DISPLAY)
    plain_import = builtins.__import__
    try:
        from PySide6 import QtCore, QtWidgets
    except ImportError as error:
        pip = f"the app needs PySide6. Install it with:\n    {sys.executable} -m pip install PySide6-Essentials"
        raise PasslensError(remedy(_linkage()) or pip) from error
    # PySide wraps `import` for `from __feature__ import ...`, which we do not use. It reads each new module's source.
    # No other thread may be importing now, or that would put the wrapper back.
    builtins.__import__ = plain_import
    if isinstance(running := QtWidgets.QApplication.instance(), QtWidgets.QApplication):
        return running
    said: list[str] = []

    def on_message(kind: QtCore.QtMsgType, _: Any, message: str) -> None:
        said.append(message)
        if kind == QtCore.QtMsgType.QtFatalMsg:  # Qt aborts as soon as this returns
            print(f"passlens: {_diagnosis(said)}", file=sys.stderr, flush=True)
            os._exit(_BAD_INPUT)

    earlier = QtCore.qInstallMessageHandler(on_message)
    app = QtWidgets.QApplication(["passlens", *([] if has_display else ["-platform", "offscreen"])])
    if needs_screen:  # a screenshot is taken in silence
        QtCore.qInstallMessageHandler(earlier)
    app.setApplicationName("passlens")
    app.setStyle("Fusion")
    return app


def remedy(linkage: str) -> str:
    """What to install, if `ldd` says that libraries are missing."""
    missing = dict(_MISSING_LIBRARY.findall(linkage))
    debian = {
        _PACKAGES.get(name) or name.lower() + ("-" if name[-1].isdigit() else "") + number
        for name, number in missing.items()
    }
    fedora = (f"'{name}.so.{number}()(64bit)'" for name, number in missing.items())
    if not missing:
        return ""
    return (
        "Qt needs system libraries that are missing. On Debian and Ubuntu, install them with:\n"
        f"    sudo apt-get install {' '.join(sorted(debian))}\n"
        f"On Fedora:\n    sudo dnf install {' '.join(fedora)}"
    )


def _linkage() -> str:
    """The output of `ldd` for Qt's X11 plugin, which links to every library that the app needs."""
    package = sys.modules.get("PySide6")
    if package is None or not shutil.which("ldd"):
        return ""
    plugin = os.path.join(package.__path__[0], "Qt", "plugins", "platforms", "libqxcb.so")
    return subprocess.run(["ldd", plugin], capture_output=True, text=True).stdout


def _diagnosis(said: list[str]) -> str:
    platform = os.environ.get("QT_QPA_PLATFORM", "")
    display = os.environ.get("DISPLAY")
    if sys.platform == "linux" and platform in ("", "xcb"):
        return remedy(_linkage()) or (f"{display} does not answer, so " if display else "") + _NO_DISPLAY
    advice = "\nTo let Qt choose a platform:\n    unset QT_QPA_PLATFORM" if platform else ""
    return f"Qt cannot start: {said[0].splitlines()[0]}{advice}"
