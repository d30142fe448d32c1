"""Times the notebook widget's steps in JupyterLab, and the HTML report beside Netron.

    pip install netron
    python benchmarks/widget.py [NAME] [--only steps,report,netron]

A step is timed in the page, from the key to the frame that shows the whole of it. The report is timed as `app.py`
times Netron: from the launch of Chromium to the first drawn graph, best of three. `corpus.py` makes the models.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from app import CORPUS, netron_launch, report
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import Screen, chromium, jupyterlab, launch

WINDOW = {"width": 1366, "height": 768}
TIME_STEPS = """async (root, count) => {
  const seconds = [];
  while (seconds.length < count) {
    const [began, next] = [performance.now(), String(Number(root.dataset.drawn) + 1)];
    root.dispatchEvent(new KeyboardEvent("keydown", {key: "s"}));
    do await new Promise(requestAnimationFrame); while (root.dataset.drawn !== next);
    seconds.push((performance.now() - began) / 1000);
  }
  return seconds;
}"""


def steps(model: Path, folder: Path) -> None:
    with jupyterlab(folder) as lab, chromium() as browser:
        page = browser.new_page(viewport=WINDOW)
        lab.open(page, "steps.ipynb", f"from passlens.widgets import Debugger\nd = Debugger({str(model)!r})\nd", "")
        screen, began = Screen(page), time.perf_counter()
        lab.run(page, 0)
        screen.shows(1)
        drawn, length = time.perf_counter() - began, int(lab.run(page, 1, "print(d.wait().steps)"))
        print(f"{model.stem}: drawn {drawn:.2f} s after running the cell; {length:,} rewrites")
        for mode in ("split", "graph"):
            seconds: list[float] = []
            for start in range(0, length, length // 5 + 1):
                lab.run(page, 1, f"d.do('view_{mode}'); d.step = {start}")
                screen.root.scroll_into_view_if_needed()
                screen.shows(start)
                seconds += screen.root.evaluate(TIME_STEPS, min(40, length - start))
            report(f"step, {mode} view", seconds)


def write_report(model: Path, path: Path) -> None:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "passlens.workbench", "show", model, "-p", "default", "-o", path], check=True)
    print(
        f"{model.stem}: a report of {path.stat().st_size / 1e6:.1f} MB, written in {time.perf_counter() - began:.1f} s"
    )


def report_launch(path: Path) -> float:
    with sync_playwright() as playwright:
        began = time.perf_counter()
        with launch(playwright) as browser:
            page = browser.new_page(viewport=WINDOW)
            page.goto(path.as_uri())
            page.wait_for_selector(".passlens[data-drawn]", state="attached")
            return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", nargs="?", default="smollm2")
    parser.add_argument("--only", default="steps,report,netron")
    arguments = parser.parse_args()
    model = CORPUS / f"{arguments.name}.onnx"
    with tempfile.TemporaryDirectory() as folder:
        if "steps" in arguments.only:
            steps(model, Path(folder))
        if "report" in arguments.only:
            write_report(model, path := Path(folder, "report.html"))
            ours = min(report_launch(path) for _ in range(3))
            print(f"  it opens in {ours:.2f} s")
            if "netron" in arguments.only:
                theirs = min(netron_launch(CORPUS / "piper.onnx") or float("inf") for _ in range(3))
                print(f"  Netron opens piper in {theirs:.2f} s; ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
