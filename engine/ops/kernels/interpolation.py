"""The filters of linear and cubic interpolation."""

from __future__ import annotations

import numpy as np

from passlens.engine.ir import Array


def neighbour_weights(distance: Array, mode: str, a: float = -0.75) -> Array:
    """The weight of a neighbour at each distance. `a` is the coefficient of the cubic filter."""
    if mode == "linear":
        return np.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))
