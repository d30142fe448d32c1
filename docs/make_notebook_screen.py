"""Makes docs/images/notebook.png in a real JupyterLab: `python docs/make_notebook_screen.py`."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from make_screens import IMAGES, save_small
from PySide6.QtGui import QImage

from passlens.engine.view.theme import LIGHT

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import Screen, chromium, jupyterlab, watched_page

CELL = 'from passlens.widgets import Debugger\n\ndebugger = Debugger("example:convnet")\ndebugger'
STEP = 'debugger.do("verify"); debugger.do("dismiss"); debugger.do("next_pass")'


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyterlab(Path(folder)) as lab,
        chromium() as browser,
        watched_page(browser, 1280, 1000) as page,
    ):
        lab.open(page, "tour.ipynb", CELL, "")
        lab.run(page, 0)
        Screen(page).shows(1)
        Screen(page).shows(lab.run(page, 1, f"{STEP}; print(debugger.step)"))
        page.wait_for_timeout(1000)  # until the last step has faded out
        image = QImage.fromData(page.locator(".jp-Cell").first.screenshot())
        save_small(image.convertToFormat(QImage.Format.Format_RGB32), LIGHT, IMAGES / "notebook.png")


if __name__ == "__main__":
    main()
