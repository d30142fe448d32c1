"""Headless Chromium, a JupyterLab on loopback, and a user's hands and eyes on a debugger in either."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import expect, sync_playwright

MARKUP = "</script><img src=x onerror=alert(1)><b>"
PATIENCE = 90  # seconds; only a failure waits this long
expect.set_options(timeout=PATIENCE * 1000)

# A canvas has no elements, so this notes each text of its latest painting, with its place and size on the screen.
NOTE_TEXTS = """{
  const {fillText, resetTransform} = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.resetTransform = function () {
    this.canvas.texts = [];
    resetTransform.call(this);
  };
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y, width) {
    const transform = this.getTransform(), at = transform.transformPoint({x, y}), ratio = devicePixelRatio;
    if (at.x > 0 && at.y > 0 && at.x < this.canvas.width && at.y < this.canvas.height)
      this.canvas.texts?.push({text, x: at.x / ratio, y: at.y / ratio, zoom: transform.a / ratio});
    fillText.call(this, text, x, y, width);
  };
}"""
KERNEL_IS_IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


def launch(playwright):
    """The Chromium on PATH, or else the one that `playwright install chromium` fetches. It can reach only loopback."""
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


@contextmanager
def chromium():
    with sync_playwright() as playwright, launch(playwright) as browser:
        yield browser


@contextmanager
def watched_page(browser, width=1366, height=900, excused=(), **options):
    """A page that must end with no error in its console, and no request for anything but this machine."""
    faults = []

    def note_request(request):
        if (
            urlsplit(request.url).scheme not in ("file", "data", "blob")
            and urlsplit(request.url).hostname != "127.0.0.1"
        ):
            faults.append(request.url)

    def answer(dialog):
        if dialog.type != "beforeunload":  # Jupyter's question about unsaved changes
            faults.append(f"a dialog: {dialog.message}")
        dialog.accept()

    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.add_init_script(NOTE_TEXTS)
        page = context.new_page()
        page.on(
            "console", lambda message: message.type == "error" and faults.append(f"{message.text} {message.location}")
        )
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", answer)
        page.on("request", note_request)
        yield page
        assert not [fault for fault in faults if not any(text in fault for text in excused)], faults


def eventually(holds):
    deadline = time.monotonic() + PATIENCE
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.05)
    return found


class Screen:
    """One debugger, or one of its parts, in a page."""

    def __init__(self, page, number=0):
        self.page, self.root = page, page.locator(".passlens").nth(number)
        self.inspector = self.root.locator(".pl-inspector")
        self.notice = self.root.locator(".pl-notice")

    def shows(self, step):
        expect(self.root).to_have_attribute("data-drawn", str(step))

    def press(self, *keys):
        self.root.focus()
        for key in keys:
            self.page.keyboard.press(key)

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True).last

    def row(self, text):
        return self.root.get_by_role("treeitem").filter(has_text=text).first

    def texts(self, surface="canvas"):
        return self.root.locator(f"canvas.pl-{surface}").evaluate("canvas => canvas.texts ?? []")

    def painted(self, text, surface="canvas"):
        """The first painted text that holds this, once there is one."""
        return eventually(lambda: next((each for each in self.texts(surface) if text in each["text"]), None))

    def click_on(self, text, **options):
        found = self.painted(text)
        self.root.locator("canvas.pl-canvas").click(position={"x": found["x"] + 4, "y": found["y"] - 3}, **options)

    def tab_to(self, control):
        """Reach a control as a user without a pointer does."""
        self.root.focus()
        for _ in range(40):
            self.page.keyboard.press("Tab")
            if control.evaluate("control => control === document.activeElement"):
                return
        raise AssertionError(f"Tab does not reach {control}")

    def choose(self, command, answer):
        """Find a command in the palette, and answer its question."""
        self.button("Commands").click()
        self.root.get_by_label("Filter").fill(command)
        self.page.keyboard.press("Enter")
        self.root.locator("[data-field]").fill(answer)
        self.page.keyboard.press("Enter")

    def search(self, query):
        self.root.get_by_label("Search").fill(query)


class Lab:
    def __init__(self, folder, address, token):
        self.folder, self._address, self._token = folder, address, token

    def address_of(self, name):
        return f"{self._address}doc/workspaces/{name.partition('.')[0]}/tree/{name}?token={self._token}"

    def address_in_notebook_7(self, name):
        return f"{self._address}notebooks/{name}?token={self._token}"

    def write(self, name, *cells):
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)], metadata=kernel)
        nbformat.write(notebook, self.folder / name)

    def open(self, page, name, *cells):
        """Write a notebook, and open it."""
        self.write(name, *cells)
        self.visit(page, self.address_of(name))

    def saved_pictures(self, name, step):
        """How many pictures of this step a notebook has on disk. It is read as text, since it may be half written."""
        return (self.folder / name).read_text("utf-8", "replace").count(rf"alt=\"#{step} ")

    @staticmethod
    def visit(page, address):
        page.goto(address)
        page.wait_for_function(KERNEL_IS_IDLE)
        page.evaluate("async () => { await jupyterapp.restored; jupyterapp.shell.collapseLeft() }")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)

    @staticmethod
    def command(page, name, **arguments):
        page.evaluate("async ([name, given]) => { await jupyterapp.commands.execute(name, given) }", [name, arguments])

    def run(self, page, cell, source=None):
        """Run a cell, perhaps with another source, and give what it printed."""
        page.evaluate(
            """([cell, source]) => {
              const notebook = jupyterapp.shell.currentWidget.content;
              notebook.activeCellIndex = cell;
              if (source) notebook.activeCell.model.sharedModel.setSource(source);
            }""",
            [cell, source],
        )
        self.command(page, "notebook:run-cell")
        outputs = page.evaluate("cell => jupyterapp.shell.currentWidget.model.cells.get(cell).outputs.toJSON()", cell)
        assert [each["evalue"] for each in outputs if each["output_type"] == "error"] == []
        return "".join("".join(each.get("text", "")) for each in outputs).strip()


def jupyter_environment(folder):
    """It keeps Jupyter from the user's own settings and kernels."""
    names = "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR", "JUPYTERLAB_WORKSPACES_DIR"
    (folder / ".home").mkdir()
    return {name: str(folder / ".home" / name) for name in (*names, "JUPYTERLAB_SETTINGS_DIR")}


@contextmanager
def jupyterlab(folder):
    own, token = jupyter_environment(folder), secrets.token_hex()
    for plugin, settings in SETTINGS.items():
        file = folder / own["JUPYTERLAB_SETTINGS_DIR"] / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    options = {
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.port": 0,
        "ServerApp.root_dir": folder,
        "ServerApp.allow_root": True,
        "ServerApp.terminals_enabled": False,
        "LanguageServerManager.autodetect": False,
        "LabApp.expose_app_in_browser": True,
        "JupyterNotebookApp.expose_app_in_browser": True,
        "LabApp.extension_manager": "readonly",
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
    }
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        *(f"--{name}={value}" for name, value in options.items()),
    ]
    log = folder / ".home/server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, env=os.environ | own | {"JUPYTER_TOKEN": token}, stdout=output, stderr=output
        ) as server,
    ):

        def address():
            assert server.poll() is None, log.read_text()
            found = re.search(r"is running at:.*?(http://127\.0\.0\.1:\d+/)", log.read_text(), re.DOTALL)
            return found and found[1]

        try:
            yield Lab(folder, eventually(address), token)
        finally:
            server.terminate()
            try:
                server.wait(10)
            except subprocess.TimeoutExpired:  # it waits for ever on a kernel that is still starting
                server.kill()
