"""Starting Qt. Where it cannot start, the user gets the line that mends it, and never Qt's abort."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from typing import TYPE_CHECKING, Any

from passlens.engine.errors import PasslensError

if TYPE_CHECKING:
    from PySide6.QtWidgets import QApplication

_BAD_INPUT = 2
_MISSING_LIBRARY = re.compile(r"(lib[\w.+-]+?)\.so\.(\d+)[\d.]*: cannot open")
#: Debian names a package after its library, but for these.
_PACKAGES = {"libglib-2.0": "libglib2.0-0", "libgthread-2.0": "libglib2.0-0"}
_FOR_X11 = (
    "libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-render-util0 libxcb-shape0 libxkbcommon-x11-0"
)
_NO_DISPLAY = (
    "there is no display to open the window on. Connect with `ssh -X`, use the notebook widget, or write a report:\n"
    "    passlens show MODEL -p default -o report.html"
)


def application(needs_screen: bool = True) -> QApplication:
    """Without a display, one that does not need a screen runs off screen."""
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))) or sys.platform != "linux"
    if needs_screen and not has_display:
        raise PasslensError(_NO_DISPLAY)
    try:
        from PySide6 import QtCore, QtWidgets
    except ImportError as error:
        pip = f"the app needs PySide6. Install it with:\n    {sys.executable} -m pip install PySide6-Essentials"
        raise PasslensError(remedy(str(error)) or pip) from error
    if isinstance(running := QtWidgets.QApplication.instance(), QtWidgets.QApplication):
        return running
    said: list[str] = []

    def on_message(kind: QtCore.QtMsgType, _: Any, message: str) -> None:
        said.append(message)
        if kind == QtCore.QtMsgType.QtFatalMsg:  # Qt aborts as soon as this returns
            plugins = QtCore.QLibraryInfo.path(QtCore.QLibraryInfo.LibraryPath.PluginsPath)
            print(f"passlens: {_diagnosis(plugins, said)}", file=sys.stderr, flush=True)
            os._exit(_BAD_INPUT)

    earlier = QtCore.qInstallMessageHandler(on_message)
    app = QtWidgets.QApplication(["passlens", *([] if has_display else ["-platform", "offscreen"])])
    if needs_screen:  # a screenshot is taken in silence
        QtCore.qInstallMessageHandler(earlier)
    app.setApplicationName("passlens")
    app.setStyle("Fusion")
    return app


def remedy(loader_error: str) -> str:
    """What to install, if the dynamic loader's message names a library."""
    missing = _MISSING_LIBRARY.search(loader_error)
    if missing is None:
        return ""
    name, version = missing.groups()
    package = _PACKAGES.get(name) or f"{name.lower()}{'-' * name[-1].isdigit()}{version}"
    # The loader stops at the first that it lacks, and these are seldom missing alone.
    others = _FOR_X11.split() if package in _FOR_X11 else ["libegl1", "libgl1"] * package.endswith("gl1")
    packages = " ".join(dict.fromkeys([package, *others]))
    return (
        f"Qt needs the system library {name}.so.{version}. On Debian and Ubuntu, install it with:\n"
        f"    sudo apt-get install {packages}\n"
        f"On Fedora:\n    sudo dnf install '{name}.so.{version}()(64bit)'"
    )


def _diagnosis(plugins: str, said: list[str]) -> str:
    platform = os.environ.get("QT_QPA_PLATFORM", "")
    if sys.platform == "linux" and platform in ("", "xcb"):
        try:
            ctypes.CDLL(os.path.join(plugins, "platforms", "libqxcb.so"))
        except OSError as error:
            return remedy(str(error)) or f"Qt cannot load its X11 plugin: {error}"
        display = os.environ.get("DISPLAY")
        return f"the display {display} does not answer, so {_NO_DISPLAY}" if display else _NO_DISPLAY
    advice = "\nTo let Qt choose a platform:\n    unset QT_QPA_PLATFORM" * bool(platform)
    return f"Qt cannot start: {said[0].splitlines()[0]}{advice}"
