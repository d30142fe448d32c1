"""The entry point of a crosscheck, against a runtime or against a device's dump."""

from __future__ import annotations

from passlens.engine import formats
from passlens.engine.debug.progress import Progress
from passlens.engine.debug.verifying.comparison import Tolerance
from passlens.engine.debug.verifying.crosschecking.dumps import Tensors, against_dump
from passlens.engine.debug.verifying.crosschecking.result import Crosscheck
from passlens.engine.debug.verifying.crosschecking.runtimes import against_runtime
from passlens.engine.debug.verifying.feeds.inputs import Inputs
from passlens.engine.errors import PasslensError
from passlens.engine.formats.files import current_file
from passlens.engine.ir import Module
from passlens.engine.ir.faults import refuse_broken
from passlens.engine.runners import RunnerLike, as_runner


def crosscheck(
    module: Module,
    runtime: RunnerLike | None,
    inputs: Inputs,
    tensors: Tensors | None,
    progress: Progress,
    **tolerance: float | None,
) -> Crosscheck:
    refuse_broken(module)
    if tensors is not None and runtime is not None:
        raise PasslensError("dumped tensors take the place of a runtime; give one or the other")
    if tensors is not None:
        return against_dump(module, tensors, inputs, Tolerance(**tolerance))
    own = formats.format_of(file).runtime if (file := current_file(module)) else None
    return against_runtime(module, as_runner(runtime or own or "onnxruntime"), inputs, Tolerance(**tolerance), progress)
