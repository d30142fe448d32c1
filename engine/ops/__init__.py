"""The operators. Importing this package registers them all, and exports every operator and its base classes.

Each file here defines a family of ONNX's operators, and `extensions` those that ONNX lacks. `common` has their base
classes and shared type rules, `kernels` the heavy array code, and `onnx` the bridge to onnx's own rules and kernels.
"""

# ruff: noqa: F403
import os
from importlib import import_module
from typing import TYPE_CHECKING

from passlens.engine.ir import OPERATORS

if TYPE_CHECKING:  # a type checker cannot follow the loop below
    from passlens.engine.ir.structure import *
    from passlens.engine.ops.activations import *
    from passlens.engine.ops.arithmetic import *
    from passlens.engine.ops.attention import *
    from passlens.engine.ops.casts import *
    from passlens.engine.ops.common.eager import *
    from passlens.engine.ops.common.elementwise import *
    from passlens.engine.ops.common.integer_operators import *
    from passlens.engine.ops.common.layout_operators import *
    from passlens.engine.ops.common.layouts import *
    from passlens.engine.ops.common.staging import *
    from passlens.engine.ops.common.windows import *
    from passlens.engine.ops.convolutions import *
    from passlens.engine.ops.dropout import *
    from passlens.engine.ops.extensions.approximations import *
    from passlens.engine.ops.extensions.binary_codes import *
    from passlens.engine.ops.extensions.fake_quantisation import *
    from passlens.engine.ops.extensions.litert_maths import *
    from passlens.engine.ops.extensions.lookups import *
    from passlens.engine.ops.extensions.markers import *
    from passlens.engine.ops.extensions.memory import *
    from passlens.engine.ops.extensions.packing import *
    from passlens.engine.ops.extensions.reinterpretation import *
    from passlens.engine.ops.extensions.sequence_lstm import *
    from passlens.engine.ops.extensions.space_to_batch import *
    from passlens.engine.ops.extensions.sparsity import *
    from passlens.engine.ops.extensions.stored_weights import *
    from passlens.engine.ops.extensions.tensorflow import *
    from passlens.engine.ops.foreign import *
    from passlens.engine.ops.generators import *
    from passlens.engine.ops.indexing import *
    from passlens.engine.ops.legacy import *
    from passlens.engine.ops.logic import *
    from passlens.engine.ops.loops import *
    from passlens.engine.ops.movement import *
    from passlens.engine.ops.normalisation import *
    from passlens.engine.ops.pools import *
    from passlens.engine.ops.products import *
    from passlens.engine.ops.quantisation import *
    from passlens.engine.ops.recurrent import *
    from passlens.engine.ops.reductions import *
    from passlens.engine.ops.reshaping import *
    from passlens.engine.ops.resizing import *
    from passlens.engine.ops.rotary import *
    from passlens.engine.ops.sequences import *
    from passlens.engine.ops.slicing import *
    from passlens.engine.ops.softmax import *
    from passlens.engine.ops.transcendental import *


def _classes() -> dict[str, type]:
    found: dict[str, type] = {}
    for folder in ("", "common", "extensions"):
        package = f"{__name__}.{folder}".rstrip(".")
        files = os.listdir(os.path.join(os.path.dirname(__file__), folder))
        for stem in sorted(file[:-3] for file in files if file.endswith(".py") and not file.startswith("_")):
            module = import_module(f"{package}.{stem}")
            classes = ((name, each) for name, each in vars(module).items() if isinstance(each, type))
            found.update((name, kind) for name, kind in classes if kind.__module__ == module.__name__)
    return {**found, **OPERATORS}


globals().update(_classes())
