"""passlens as an ONNX Backend: `prepare(model).run(feed)` goes through our importer, IR and executor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from passlens.engine import execute
from passlens.engine.errors import ExecutionError
from passlens.engine.formats.onnx import from_proto


class PreparedModel(BackendRep):
    """A model that is ready to run many times."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.program = execute.prepare(from_proto(model))
        self._inputs = self.program.module.inputs
        self._outputs = namedtupledict("Outputs", execute.output_names(self.program.module))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name. `inputs` is a dict by name, a list, or the one array."""
        return self._outputs(*self.program.run(inputs if isinstance(inputs, Mapping) else self._named(inputs)).values())

    def _named(self, values: Any) -> dict[str, Any]:
        values = values if isinstance(values, list | tuple) else [values]
        # A list that is short leaves out the inputs that have an initializer.
        taken = [ref for ref in self._inputs if len(values) >= len(self._inputs) or not ref.has_default]
        if len(values) > len(taken):
            raise ExecutionError(f"the model takes {len(taken)} inputs, not {len(values)}")
        return {ref.node.value_name: value for ref, value in zip(taken, values, strict=False)}


class NumpyBackend(Backend):
    """The numpy executor, behind ONNX's interface."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise ExecutionError(f"the executor runs on the CPU, not on {device}")
        return PreparedModel(model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at the newest opset unless `opset_version` is given."""
        feed = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs, strict=False))
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in zip(feed, map(np.asarray, feed.values()), strict=True)
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        graph = onnx.helper.make_graph([node], "node", declared, outputs)
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device).run(feed)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = NumpyBackend.is_compatible
prepare = NumpyBackend.prepare
run_model = NumpyBackend.run_model
run_node = NumpyBackend.run_node
supports_device = NumpyBackend.supports_device
