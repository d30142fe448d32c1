"""Writing the regions of PartitionGraph as files of their own."""

from __future__ import annotations

import re
from pathlib import Path

from passlens.engine import formats
from passlens.engine.errors import ExportError
from passlens.engine.formats.files import AnyPath, make_folder
from passlens.engine.formats.regions import region_models
from passlens.engine.ir import Module
from passlens.engine.ir.names import Namespace


def save_regions(module: Module, folder: AnyPath, ending: str = ".onnx") -> list[Path]:
    """Write each region of PartitionGraph as a model of its own, such as `accel_0.onnx`, and return the paths.

    Its inputs and outputs have the names that those values have in the whole model.
    """
    models, names = region_models(module), Namespace()
    if not models:
        raise ExportError("the model has no regions to write; PartitionGraph makes them, if a target lists an operator")
    make_folder(folder)
    paths = [Path(folder, names.claim(re.sub(r"[^\w.-]|^\.", "_", name)) + ending) for name in models]
    for path, model in zip(paths, models.values(), strict=True):
        formats.save(model, path)
    return paths
