import onnx
import pytest

from support.browser import MARKUP, chromium, jupyterlab, watched_page


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@pytest.fixture
def lab(tmp_path):
    with jupyterlab(tmp_path) as lab:
        yield lab


@pytest.fixture
def marked_up(tmp_path):
    """A model whose file, nodes and values are all named with markup. Its one rewrite removes the Identity."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 18]>'
        "g (float[n] x) => (float[n] y) { a = Relu(x) b = Identity(a) y = Tanh(b) }"
    )
    for number, node in enumerate(model.graph.node):
        node.name = f"{MARKUP}{number}"
    model.graph.input[0].name = model.graph.node[0].input[0] = MARKUP
    path = tmp_path / "&lt;i&gt;$title.onnx"
    onnx.save(model, path)
    return path
