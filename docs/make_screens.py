"""Makes the screenshots in docs/images from the bundled samples: `python docs/make_screens.py`."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

import numpy as np
from PySide6.QtCore import QEventLoop, Qt
from PySide6.QtGui import QColor, QImage
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QLineEdit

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
        ["verify", "search rule:fold_affine_into", "next_hit", "next_rewrite", "search", "tab rewrite"],
    ),
    "graph": ("transformer", None, ["theme dark", "view_graph", "first", "search op:Softmax", "next_hit", "search"]),
    "culprit": ("wrong_rewrite", None, ["find_culprit"]),
    "why-not": ("transformer", "none", ["search op:Erf", "next_hit", "search", "why"]),
    "memory": ("memory_peak", None, ["theme dark", "last", "view_overlay"]),
    "values": ("convnet", None, ["seek 3", "values", "worst_element"]),
    "own-rule": ("convnet", "none", ["load_rules {rules}", "apply_rules", "tab rewrite"]),
    "edit-form": ("convnet", "none", ["search op:Conv", "next_hit", "search", "edit_attributes"]),
    "pipeline": ("convnet", None, ["pipeline"]),
}


def save_small(image: QImage, theme: Theme, path: Path) -> None:
    """In the colours of its theme and its commonest others, at a third of the size."""
    colours, counts = np.unique(np.frombuffer(image.constBits(), np.uint32), return_counts=True)
    own = [QColor(colour).rgb() for role, colour in theme.colours.items() if not role.startswith("heat")]
    table = list(dict.fromkeys(own + colours[np.argsort(-counts)].tolist()))[:256]
    image.convertToFormat(QImage.Format.Format_Indexed8, table).save(str(path), quality=0)


def main() -> None:
    os.environ["QT_QPA_PLATFORM"] = "offscreen"  # the same pixels on every desktop, and text without colour fringes
    app = application(needs_screen=False)
    app.setEffectEnabled(Qt.UIEffect.UI_General, False)
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "my_rules.py")
        rules.write_text(RULES)
        for name, (sample, pipeline, commands) in SCREENS.items():
            window = Window(session := Session())
            window.show()
            session.do("theme", "light")
            session.open(Opening(f"example:{sample}", pipeline))
            for command in ["dismiss", *commands, *["dismiss"] * (name == "app")]:
                session.wait()
                window.command(*command.format(rules=rules).split(" ", 1))
                session.wait()
                app.processEvents()
                while not window.is_drawn:
                    app.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
            dialog = app.activeModalWidget()
            if name == "pipeline":
                dialog.query.setText("fuse norm")
            elif name == "edit-form":
                dialog.findChild(QLineEdit).setText("5")
                QTest.keyClick(dialog, Qt.Key.Key_Return)
            QTest.qWait(300)  # Qt's own animations
            save_small((dialog or window).grab().toImage(), session.display.theme, IMAGES / f"{name}.png")
            for widget in filter(None, (dialog, window)):
                widget.close()


if __name__ == "__main__":
    main()
