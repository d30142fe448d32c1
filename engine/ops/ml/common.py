"""What the models of ai.onnx.ml share: rows of features, class labels, and the transforms of scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from passlens.engine.ir import UNSIZED, Array, Dim, DType, Tensor, TensorType, dtypes
from passlens.engine.ops import definitions
from passlens.engine.ops.softmax import Softmax

defines = partial(definitions.defines, domain=definitions.ML_DOMAIN)
# The constant of Winitzki's approximation to the inverse of erf, which is what PROBIT means in ONNX Runtime.
_WINITZKI = 0.147
# SOFTMAX_ZERO takes a score below this for zero.
_NEGLIGIBLE = 1e-7


def as_rows(x: Array, dtype: DType = dtypes.FLOAT32) -> Array:
    """One row of features for each sample. A vector is one sample."""
    return np.atleast_2d(x).astype(dtype, copy=False)


def row_count(x: TensorType) -> Dim:
    return UNSIZED if x.shape is None else x.shape[0] if len(x.shape) > 1 else 1


def scores_type(x: TensorType, columns: int) -> TensorType:
    return TensorType(dtypes.FLOAT32, (row_count(x), columns))


def classified_types(x: TensorType, labels: Array, columns: int) -> tuple[TensorType, TensorType]:
    return TensorType(labels.dtype, (row_count(x),)), scores_type(x, columns)


def types_with_a_score_per_class(x: TensorType, **attributes: Any) -> tuple[TensorType, TensorType]:
    labels = listed(attributes, "classlabels")
    return classified_types(x, labels, len(labels))


def as_array(attribute: Tensor | Sequence[Any]) -> Array:
    """A list attribute in the type that the file stores it in."""
    if isinstance(attribute, Tensor):
        return attribute.array
    kinds = {str: dtypes.STRING, float: dtypes.FLOAT32, int: dtypes.INT64}
    return np.array(attribute, kinds[type(attribute[0])] if attribute else dtypes.FLOAT32)


def listed(attributes: Mapping[str, Any], prefix: str) -> Array:
    """The one list that is given among the attributes whose names start so, as `keys_strings` or `keys_tensor`."""
    return as_array(next((value for name, value in attributes.items() if name.startswith(prefix)), ()))


def _probit(scores: Array) -> Array:
    x = 2 * scores - 1
    log = np.log((1 - x) * (1 + x))
    middle = 2 / (np.pi * _WINITZKI) + log / 2
    return np.copysign(np.sqrt(2 * (np.sqrt(middle**2 - log / _WINITZKI) - middle)), x)


def _softmax_zero(scores: Array) -> Array:
    peak = scores.max(1, keepdims=True)
    shares = np.where(np.abs(scores) > _NEGLIGIBLE, np.exp(scores - peak), scores * np.exp(-peak))
    return shares / shares.sum(1, keepdims=True)


def logistic(scores: Array) -> Array:
    return np.exp(-np.logaddexp(0, -scores))


#: In the order in which ONNX Runtime numbers them for TreeEnsemble. The standard has the second and third swapped.
TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": logistic,
    "SOFTMAX": Softmax().run,
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def transformed(scores: Array, transform: str) -> Array:
    """Scores after their `post_transform`. Of a single column, only the probit is taken."""
    return TRANSFORMS[transform](scores) if scores.shape[1] > 1 or transform == "PROBIT" else scores


def for_both_classes(score: Array, transform: str, is_probability: bool) -> Array:
    """Two columns from the one score of the second class, which is a probability or else a margin."""
    definitions.refuse(PROBIT_of_a_single_score=transform == "PROBIT")  # ONNX Runtime leaves a column unwritten
    if transform == "LOGISTIC":
        return logistic(np.stack([-score, score], 1))
    return np.stack([1 - score if is_probability else -score, score], 1)
