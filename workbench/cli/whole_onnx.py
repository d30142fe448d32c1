"""Importing this module runs the `__init__` of the package `onnx`, which `start_up.make_onnx_lazy` has put off.

It is a module so that Python's import lock makes other threads wait until that has ended.
"""

import onnx

assert onnx.__spec__ and onnx.__spec__.loader
onnx.__spec__.loader.exec_module(onnx)
