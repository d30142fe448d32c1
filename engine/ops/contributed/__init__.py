"""ONNX Runtime's own operators, which its optimiser, its quantisers and its model builder leave in what they save.

To the passes they are unknown operators. They are defined here so that such a model can be sized, run and verified.
"""

from passlens.engine.ops.contributed import attention, classical, fused, quantised, withdrawn  # noqa: F401
