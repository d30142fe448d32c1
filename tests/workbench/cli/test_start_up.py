"""What `passlens run` imports, and how its process ends. Both show in the time of every small model."""

import os
import subprocess
import sys

import pytest

from passlens import sample_models

#: Import these inside the function that needs them. Of onnx's submodules, write `onnx.helper.NAME` where it is used.
HEAVY = """
    onnx.helper onnx.checker onnx.serialization onnx.numpy_helper onnx.shape_inference onnx.reference ml_dtypes
    onnxruntime ai_edge_litert openvino flatbuffers circle_schema PySide6 anywidget rich lark networkx pygraphviz
    numpy.random numpy.ma importlib.metadata concurrent logging subprocess tempfile zipfile hashlib statistics decimal
    passlens.widgets passlens.workbench.app passlens.engine.view passlens.engine.execute passlens.engine.runners
    passlens.engine.debug.verifying passlens.engine.debug.storing passlens.engine.debug.values passlens.engine.debug.why
    passlens.engine.formats.tflite passlens.engine.formats.text passlens.engine.analysis.memory
    passlens.engine.analysis.arena passlens.engine.analysis.hierarchy passlens.engine.ops.contributed
    passlens.engine.ops.ml passlens.engine.passes.load_all passlens.engine.passes.editing passlens.engine.passes.memory
    passlens.engine.passes.conversion passlens.engine.passes.quantisation passlens.engine.passes.layout
    google.protobuf.text_format
    json random passlens.engine.layout passlens.engine.formats.flattening passlens.engine.passes.attention.fusing
""".split()  # noqa: SIM905

PLUGIN = """
import atexit, onnx, onnx.compose
from onnx.external_data_helper import uses_external_data
log = open("log", "w")
log.write(onnx.load.__name__ + " " + onnx.helper.make_node("Relu", [], []).op_type)
atexit.register(print, "goodbye")
"""


def test_a_run_on_an_onnx_file_imports_nothing_heavy(tmp_path):
    model = os.path.join(os.path.dirname(sample_models.__file__), "convnet.onnx")
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    code = f"{listing}; from passlens.workbench.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "run", model, "-o", tmp_path / "out.onnx"], capture_output=True, text=True
    )
    loaded = done.stderr.split()
    assert done.returncode == 0 and "passlens.engine.formats.onnx.writer" in loaded
    assert [name for name in HEAVY if name in loaded] == []


def test_threads_that_ask_for_all_of_onnx_at_once_all_get_it():
    code = """
from concurrent.futures import ThreadPoolExecutor
from passlens.workbench.cli.start_up import make_onnx_lazy
make_onnx_lazy()
import onnx
names = ["load", "save", "ModelProto", "helper", "__version__", "no_such_name"]
print(*ThreadPoolExecutor(len(names)).map(lambda name: hasattr(onnx, name), names))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["True"] * 5 + ["False"], done.stderr


@pytest.mark.parametrize("keeps_a_file", [False, True])
def test_a_plugin_finds_all_of_onnx_and_loses_no_output_at_exit(tmp_path, keeps_a_file):
    (tmp_path / "plugin.py").write_text(PLUGIN + ("" if keeps_a_file else "log.close()"))
    command = [sys.executable, "-m", "passlens.workbench", "run", "example:convnet", "--plugin", "plugin.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert done.stdout.endswith("rewrites\ngoodbye\n")
    assert (tmp_path / "log").read_text() == "load_model Relu"


@pytest.mark.skipif(os.name != "posix", reason="elsewhere the process always ends in the ordinary way")
def test_a_file_that_the_parent_left_open_does_not_bring_the_teardown_back(tmp_path):
    code = (
        "import atexit, os, sys; atexit._clear(); from passlens.workbench.cli import main\n"
        "class Witness:\n def __del__(self, write=os.write): write(1, b'torn down')\n"
        "sys.witness = Witness(); main()"
    )
    with open(tmp_path / "log", "w") as log:
        command = [sys.executable, "-c", code, "run", "example:convnet"]
        done = subprocess.run(command, capture_output=True, text=True, check=True, pass_fds=[log.fileno()])
    assert done.stdout.endswith("rewrites\n")
