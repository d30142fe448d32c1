"""Makes the screenshots in docs/images from the bundled samples: `python docs/make_screens.py`."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from PySide6.QtCore import QEventLoop, Qt
from PySide6.QtGui import QColor, QImage
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QLineEdit

from passlens.engine.debug.verifying.feeds.inputs import first_feed
from passlens.engine.view.control.opening import Opening
from passlens.engine.view.session import Session
from passlens.engine.view.theme import Theme
from passlens.workbench.app.preflight import application
from passlens.workbench.app.window import Window

IMAGES = Path(__file__).parent / "images"
RULES = '''\
from passlens.engine.rewrite import ROUNDING, op, require, rule


@rule(op.Relu(op.Add("x", "y")), fidelity=ROUNDING)
def relu_of_sum_is_max(b, x, y):
    """Relu(x + y) becomes Max(x, -y) + y."""
    require(x.type == y.type, "{} and {} have one type", x, y)
    return b.Add(b.Max(x, b.Neg(y)), y)
'''
#: For each screen: the sample, its pipeline, and the commands that lead there.
SCREENS = {
    "app": (
        "convnet",
        None,
        ["verify", "search rule:fold_affine_into", "next_hit", "next_rewrite", "search", "tab rewrite", "dismiss"],
    ),
    "graph": ("transformer", None, ["theme dark", "view_graph", "first", "search op:Softmax", "next_hit", "search"]),
    "culprit": ("wrong_rewrite", None, ["find_culprit"]),
    "why-not": ("transformer", "none", ["search op:Erf", "next_hit", "search", "why"]),
    "memory": ("memory_peak", None, ["theme dark", "last", "view_overlay"]),
    "values": ("convnet", None, ["seek 3", "values", "worst_element"]),
    "precision": (
        "convnet",
        "none",
        ["load_inputs {feed}", "set_pipeline default,QuantizeInt8(integer_only=true)", "precision", "dismiss"],
    ),
    "own-rule": ("convnet", "none", ["load_rules {rules}", "apply_rules", "tab rewrite"]),
    "edit-form": ("convnet", "none", ["search op:Conv", "next_hit", "search", "edit_attributes"]),
    "pipeline": ("convnet", None, ["pipeline"]),
}
#: The README's animation: for each frame, the commands that lead to it.
FRAMES = [["verify", "dismiss", "seek 1", "tab rewrite"], *[["next_rewrite"]] * 4]
FRAME_MS = 1600
SETTLING_MS = 300  # Qt's own animations


def save_small(image: QImage, theme: Theme, path: Path) -> None:
    """In the colours of its theme and its commonest others, at a third of the size."""
    colours, counts = np.unique(np.frombuffer(image.constBits(), np.uint32), return_counts=True)
    own = [QColor(colour).rgb() for role, colour in theme.colours.items() if not role.startswith("heat")]
    table = list(dict.fromkeys(own + colours[np.argsort(-counts)].tolist()))[:256]
    image.convertToFormat(QImage.Format.Format_Indexed8, table).save(str(path), quality=0)


def opened(sample: str, pipeline: str | None) -> Window:
    window = Window(session := Session())
    window.show()
    session.do("theme", "light")
    session.open(Opening(f"example:{sample}", pipeline))
    play(window, ["dismiss"])
    return window


def play(window: Window, commands: list[str]) -> None:
    for command in commands:
        window.session.wait()
        window.command(*command.split(" ", 1))
        window.session.wait()
        QApplication.processEvents()
        while not window.is_drawn:
            QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)


def make_screen(name: str, folder: Path) -> None:
    sample, pipeline, commands = SCREENS[name]
    (rules := folder / "my_rules.py").write_text(RULES)
    window = opened(sample, pipeline)
    np.savez(feed := folder / "feed.npz", **first_feed(window.session.run.start, None))
    play(window, [command.format(rules=rules, feed=feed) for command in commands])
    dialog = QApplication.activeModalWidget()
    if name == "pipeline":
        dialog.query.setText("fuse norm")
    elif name == "edit-form":
        dialog.findChild(QLineEdit).setText("5")
        QTest.keyClick(dialog, Qt.Key.Key_Return)
    QTest.qWait(SETTLING_MS)
    save_small((dialog or window).grab().toImage(), window.session.display.theme, IMAGES / f"{name}.png")
    for widget in filter(None, (dialog, window)):
        widget.close()


def make_animation(folder: Path) -> None:
    window, frames = opened("convnet", None), []
    for commands in FRAMES:
        play(window, commands)
        QTest.qWait(SETTLING_MS)
        save_small(window.grab().toImage(), window.session.display.theme, folder / "frame.png")
        with Image.open(folder / "frame.png") as frame:
            frames.append(frame.convert("RGB"))
    frames[0].save(IMAGES / "stepping.gif", save_all=True, append_images=frames[1:], duration=FRAME_MS, loop=0)
    window.close()


def main() -> None:
    os.environ["QT_QPA_PLATFORM"] = "offscreen"  # the same pixels on every desktop, and text without colour fringes
    application(needs_screen=False).setEffectEnabled(Qt.UIEffect.UI_General, False)
    with tempfile.TemporaryDirectory() as folder:
        for name in SCREENS:
            make_screen(name, Path(folder))
        make_animation(Path(folder))


if __name__ == "__main__":
    main()
