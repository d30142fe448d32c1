"""Times the app: from launch to the first drawn graph beside Netron, then stepping, panning and zooming.

    pip install netron playwright
    xvfb-run python benchmarks/app.py [NAME...] [--only launch,gestures,large]

Both are timed from the start of their first process, at 1366x768, best of three. For passlens the clock stops when
`--screenshot` has written its file. For Netron it stops when its page shows the graph, in the Chromium on PATH, which
can reach nothing but the loopback server; its update notice and consent prompt are kept from appearing.
`corpus.py` makes the models.
"""

from __future__ import annotations

import argparse
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from corpus import CORPUS

PATIENCE = 90.0
KEY_REPEAT = 0.1
LARGE = 100_000
# Netron asks for an update once its release is half a year old, so its page is told that it was released today.
RELEASED_TODAY = """new MutationObserver(() => document.querySelector('meta[name=date]')
    ?.setAttribute('content', new Date().toISOString().slice(0, 10) + ' 00:00:00')
).observe(document, {childList: true, subtree: true})"""


def passlens_launch(model: Path, python: str = sys.executable) -> float:
    with tempfile.TemporaryDirectory() as folder:
        picture, began = Path(folder, "window.png"), time.time()
        subprocess.run([python, "-m", "passlens.workbench", model, "--screenshot", picture], check=True)
        return picture.stat().st_mtime - began


def netron_launch(model: Path) -> float | None:
    """None if it shows no graph in time."""
    from playwright.sync_api import Error, sync_playwright

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}/"
    with sync_playwright() as playwright:
        began = time.perf_counter()
        command = ["netron", str(model), "--host", "127.0.0.1", "--port", str(port)]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        try:
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.context.add_cookies([{"name": "consent", "value": "1", "url": address}])
            page.add_init_script(RELEASED_TODAY)
            while server.poll() is None and not _listens(port):
                time.sleep(0.01)
            page.goto(address)
            page.wait_for_selector("body.default #canvas .node", state="attached", timeout=PATIENCE * 1000)
            return time.perf_counter() - began
        except Error:
            return None
        finally:
            browser.close()
            server.kill()
            server.wait()


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def launches(names: list[str]) -> None:
    print(f"{'first drawn graph':20}{'passlens':>10}{'Netron':>10}{'ratio':>8}")
    for name in names:
        model = CORPUS / f"{name}.onnx"
        ours, theirs = min(passlens_launch(model) for _ in range(3)), netron_launch(model)
        if theirs is None:
            print(f"{name:20}{ours:9.2f}s{'fails':>10}")
        else:
            theirs = min(theirs, *(netron_launch(model) or theirs for _ in range(2)))
            print(f"{name:20}{ours:9.2f}s{theirs:9.2f}s{ours / theirs:8.2f}")


@contextmanager
def opened(model: Path) -> Iterator[tuple[Any, Callable[..., float]]]:
    """The window, once it has run the model's pipeline."""
    from window import shown

    from passlens.engine.view.control.opening import Opening

    with shown() as (session, timed):
        print(f"{model.stem}: drawn {timed(session.open, Opening(model), 0):.2f} s after opening", end="")
        timed(session.wait)
        print(f"; {session.length:,} rewrites")
        yield session, timed


def report(what: str, seconds: list[float]) -> None:
    slow = quantiles(seconds, n=20, method="inclusive")[-1]
    print(f"  {what:24} median {median(seconds) * 1000:6.1f} ms   95% within {slow * 1000:6.1f} ms")


def gestures(model: Path, steps: int) -> None:
    with opened(model) as (session, timed):
        for mode in ("split", "graph"):
            timed(session.do, f"view_{mode}")
            whole, pictures = [], []
            for start in range(0, session.length, session.length // 5 + 1):
                timed(session.playhead.seek, start)
                whole += [timed(session.do, "next_rewrite") for _ in range(steps // 10)]
                for _ in range(steps // 10):  # as with a key that is pressed again and again
                    pictures.append(timed(session.do, "next_rewrite", whole=False))
                    time.sleep(KEY_REPEAT)
            report(f"step in {mode}, picture", pictures)
            report(f"step in {mode}, figures", whole)
        timed(session.do, "first")
        canvas = session.canvas
        report("pan", [timed(canvas.drag, 0, 0, 0, -60, whole=False) for _ in range(300)])
        factors = ([1 / 1.1] * 50 + [1.1] * 50) * 2
        report("zoom", [timed(canvas.zoom, 400, 250, factor, whole=False) for factor in factors])
        report("search", [timed(session.do, "search", query) for query in ("add", "op:Relu", "bytes>1M", "Mul>Add")])


def large_model(folder: Path) -> Path:
    """Residual blocks of five nodes, of which the default pipeline removes one."""
    from onnx import TensorProto, helper, save

    nodes = []
    for block in range(LARGE // 5):
        x, a, b, c, d, y = f"x{block}", *(f"{letter}{block}" for letter in "abcd"), f"x{block + 1}"
        calls = [("Relu", [x], a), ("Identity", [a], b), ("Tanh", [b], c), ("Mul", [c, a], d), ("Add", [d, x], y)]
        nodes += [helper.make_node(op, inputs, [output]) for op, inputs, output in calls]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 64])] for name in ("x0", f"x{LARGE // 5}"))
    path = folder / f"{LARGE}-nodes.onnx"
    save(helper.make_model(helper.make_graph(nodes, "large", *ends), opset_imports=[helper.make_opsetid("", 18)]), path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["resnet50", "minilm", "piper", "smollm2"])
    parser.add_argument("--only", default="launch,gestures,large")
    arguments = parser.parse_args()
    if "launch" in arguments.only:
        launches(arguments.names)
    if "gestures" in arguments.only:
        gestures(CORPUS / f"{arguments.names[-1]}.onnx", 200)
    if "large" in arguments.only:
        with tempfile.TemporaryDirectory() as folder:
            gestures(large_model(Path(folder)), 30)


if __name__ == "__main__":
    main()
