"""Opening a rule file in the user's editor."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer, QUrl
from PySide6.QtGui import QDesktopServices

#: These desktops may answer a request to open a Python file by running it.
_TEXT_EDITORS = {"win32": "notepad", "darwin": "open -t"}
_POLL = 200  # milliseconds


def edit_file(owner: QObject, path: str, failed: Callable[[str], None]) -> None:
    """Open a file in $VISUAL, $EDITOR or the desktop's editor. `failed` gets the reason, now or when the editor ends.

    The editor shares the terminal that passlens was started from, as it would with git, and outlives the app.
    """
    path = os.path.abspath(path)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or _TEXT_EDITORS.get(sys.platform)
    if not editor:
        if not QDesktopServices.openUrl(QUrl.fromLocalFile(path)):
            failed("$EDITOR is not set, and the desktop names no editor")
        return
    try:
        program, *options = [word.strip('"') for word in shlex.split(editor, posix=os.name == "posix")]
        process = subprocess.Popen([program, *options, path])
    except (OSError, ValueError) as error:
        failed(f"{editor!r} does not start ({error})")
        return
    timer = QTimer(owner, interval=_POLL)

    def look() -> None:
        if (status := process.poll()) is not None:
            timer.stop()
            timer.deleteLater()
            if status:
                failed(f"{editor} ended with status {status}")

    timer.timeout.connect(look)
    timer.start()
