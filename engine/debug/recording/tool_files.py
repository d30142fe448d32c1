"""The files that other tools read and write. A tool gets a model's own bytes, since passlens's reading normalises."""

from __future__ import annotations

import copy
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from passlens.engine import formats
from passlens.engine.analysis.input_sizes import still_open
from passlens.engine.debug.recording.source import REQUESTED
from passlens.engine.errors import ModelError
from passlens.engine.formats.files import current_file, source_file
from passlens.engine.formats.options import LoadOptions
from passlens.engine.ir import Module
from passlens.engine.ir.module import SourceFile

if TYPE_CHECKING:
    from onnx import ModelProto


class _TemporaryFolder:
    """A folder that is removed once nothing refers to this object, or at exit."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="passlens-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def temporary_file(proto: ModelProto) -> SourceFile:
    """Write a model as it is, to a file that lasts for as long as the result is referred to."""
    import onnx
    from google.protobuf.message import EncodeError

    folder = _TemporaryFolder()
    path = folder.path / "model.onnx"
    try:
        path.write_bytes(proto.SerializeToString())
    except (EncodeError, ValueError):  # over 2 GB
        onnx.save(copy.deepcopy(proto), path, save_as_external_data=True, location="weights", convert_attribute=True)
    file = source_file(path)
    assert file is not None
    return file._replace(owner=folder)


def proto_of(module: Module, weights_folder: Path | None = None) -> ModelProto:
    """What a tool is given: the ONNX file that the module still is, with the sizes that were fixed, else its export."""
    import onnx
    from onnx.external_data_helper import _get_all_tensors, load_external_data_for_tensor, uses_external_data

    from passlens.engine.formats import external_data
    from passlens.engine.formats.onnx import to_proto

    path = current_file(module)
    if path is None or path.suffix.lower() not in (".onnx", ".onnxtxt"):
        return to_proto(module)
    proto = onnx.load(path, "protobuf" if path.suffix.lower() == ".onnx" else "onnxtxt", load_external_data=False)
    for tensor in filter(uses_external_data, _get_all_tensors(proto)):
        location = next(entry for entry in tensor.external_data if entry.key == "location")
        weights = external_data.find(location.value, LoadOptions(path, weights_folder=weights_folder))
        location.value = weights.name
        load_external_data_for_tensor(tensor, str(weights.parent))
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    shapes = {name: getattr(type_, "shape", None) for name, type_ in module.signature}
    for value in proto.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name) or (), strict=False):
            if isinstance(size, int) and not (dim.HasField("dim_value") and dim.dim_value >= 0):
                dim.dim_value = size
    return proto


def read_result(file: SourceFile) -> Module:
    """Read what a tool wrote, at the opset of the run, and with those of the run's sizes that it leaves open."""
    asked = REQUESTED.get()
    try:
        module = formats.load(file.path, opset=asked.opset, unequal=asked.unequal)
        dims = still_open(module, asked.dims)
        shapes = {name: asked.shapes[name] for name, _ in module.signature if name in asked.shapes}
        if dims or shapes:
            module = formats.load(file.path, dims, shapes, opset=asked.opset, unequal=asked.unequal)
    except ModelError as error:
        raise ModelError(str(error).removeprefix(f"{file.path}: ")) from error
    module.file = file
    return module
