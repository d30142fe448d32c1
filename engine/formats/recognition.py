"""Recognising a file that is not in the format that was expected, so that the error can say what it is."""

from __future__ import annotations

import re

from passlens.engine.formats.format import FORMATS, Format

_NOT_MODELS = (
    (rb"\s*\Z", "is empty"),
    (
        rb"version https://git-lfs",
        "is a Git LFS pointer, not the file that it stands for; fetch it with `git lfs pull`",
    ),
    (rb"(?i)\s*<(!doctype|html|head|body|\?xml|!--)", "is a web page (HTML or XML); download the raw file instead"),
    (rb"PK\x03\x04", "is a zip archive, such as a PyTorch or Keras checkpoint; unpack it, or export the model to ONNX"),
    (rb"\x80[\x02-\x05]", "is a Python pickle, such as an old PyTorch checkpoint; export the model to ONNX"),
    (rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|(?s:.{257})ustar", "is a compressed archive; unpack it"),
    (rb"\x89HDF", "is an HDF5 file, such as a Keras model; convert it to ONNX"),
    (rb"GGUF", "is a GGUF file, which holds weights but no graph"),
    (rb'(?s:...)\0{5}\{"', "is a safetensors file, which holds weights but no graph"),
    (rb"\x93NUMPY", "is a NumPy array"),
    (rb"(?s:....)ORTM", "is in ONNX Runtime's own format; open the .onnx file that it was made from"),
    (rb'\s*\{\s*"', "is JSON, perhaps a configuration or a server's error message"),
)


def what_else(start: memoryview, tried: Format) -> str | None:
    """The rest of a sentence about a file that could not be read as `tried`, and is plainly something else."""
    head = bytes(start).removeprefix(b"\xef\xbb\xbf")
    for other in FORMATS.values():
        if other.recognise(head):
            return (
                None if other.read is tried.read else f"is a {other.name} model; give it the ending {other.endings[0]}"
            )
    return next((verdict for pattern, verdict in _NOT_MODELS if re.match(pattern, head)), None)
