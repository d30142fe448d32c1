"""Dropout, which does nothing outside training."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlens.engine.errors import ExecutionError
from passlens.engine.ir import Array, Dim, Family, Operator, TensorType, TupleType, Type, dtypes
from passlens.engine.ops.kernels.precision import widened
from passlens.engine.ops.kernels.seeds import next_seed


class Dropout(Operator):
    """Its input; or in training, its input with a random share zeroed and the rest scaled up."""

    since = 1
    family = Family.ELEMENTWISE
    seed: int | None = None

    def infer(self, x: TensorType, ratio: Type | None = None, training: Type | None = None) -> Type:
        return x if self.outputs == 1 else TupleType((x, x.with_dtype(dtypes.BOOL)))

    def has_effect(self, *operands: Type | None) -> bool:
        training = operands[2] if len(operands) > 2 else None
        return training is not None and getattr(training, "values", None) != (False,)

    def flops(self, *_: Type) -> Dim:
        return 0

    def run(self, x: Array, ratio: Array | None = None, training: Array | None = None) -> Any:
        if training is None or not training.item():
            return x if self.outputs == 1 else (x, np.ones(x.shape, bool))
        share = 0.5 if ratio is None else float(ratio.item())
        if not 0 <= share < 1:
            raise ExecutionError(f"the ratio of Dropout is {share:g}; it must be at least 0 and less than 1")
        # The legacy generator is the one that ONNX's own tests take a seed to mean.
        seed = next_seed() if self.seed is None else self.seed % 2**32
        mask = np.asarray(np.random.RandomState(seed).uniform(0, 1, x.shape) >= share)
        y = np.asarray(widened(x) * mask / (1 - share), x.dtype)
        return y if self.outputs == 1 else (y, mask)
