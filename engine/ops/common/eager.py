"""Running a lowering on arrays, for an operator whose lowering is the plainest way to say what it computes."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from passlens.engine.ir import OPERATORS, Kernel, Operator


class _Eager:
    """Stands in for a builder: `b.Add(x, 1.0)` takes arrays and computes at once. A float is a float32."""

    def __getattr__(self, name: str) -> Kernel:
        return lambda *operands, **attrs: _operator(name, **attrs).run(*map(_array, operands))


@cache
def _operator(name: str, **attrs: Any) -> Operator:
    return OPERATORS[name](**attrs)


def _array(value: Any) -> Any:
    return None if value is None else np.asarray(value, np.float32 if type(value) is float else None)


EAGER: Any = _Eager()
