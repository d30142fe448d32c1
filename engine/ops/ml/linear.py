"""Linear models and support vector machines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlens.engine.ir import Array, TensorType
from passlens.engine.ops.kernels.distances import squared_distances
from passlens.engine.ops.ml.common import (
    as_array,
    as_rows,
    classified_types,
    defines,
    for_both_classes,
    listed,
    logistic,
    scores_type,
    transformed,
    types_with_a_score_per_class,
)

# libsvm's bounds: on a probability between two classes, and on the rounds and the error of coupling them.
_LEAST_PROBABILITY = 1e-7
_MAX_ROUNDS = 100
_TOLERANCE = 0.005


def _affine(x: Array, coefficients: Sequence[float], intercepts: Sequence[float], columns: int) -> Array:
    scores = as_rows(x) @ as_array(coefficients).reshape(columns, -1).T
    return scores + as_array(intercepts) if len(intercepts) == columns else scores


@defines("LinearRegressor", lambda x, targets=1, **_: scores_type(x, targets))
def linear_regressor(
    x: Array,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Array:
    return transformed(_affine(x, coefficients, intercepts, targets), post_transform)


@defines("LinearClassifier", types_with_a_score_per_class)
def linear_classifier(
    x: Array,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    multi_class: int = 0,
    **attributes: Any,
) -> tuple[Array, Array]:
    labels = listed(attributes, "classlabels")
    scores = _affine(x, coefficients, intercepts, len(intercepts) or len(labels))
    if scores.shape[1] > 1:
        return labels[scores.argmax(1)], transformed(scores, post_transform)
    is_second = (scores[:, 0] > 0).astype(np.intp)
    return labels[is_second], for_both_classes(scores[:, 0], post_transform, is_probability=True)


def _similarities(x: Array, vectors: Array, kernel_type: str, kernel_params: Sequence[float]) -> Array:
    """The kernel function of each row with each support vector."""
    gamma, offset, degree = kernel_params or (0, 0, 0)
    match kernel_type:
        case "RBF":
            return np.exp(-gamma * squared_distances(x, vectors))
        case "POLY":
            return (gamma * (x @ vectors.T) + offset) ** degree
        case "SIGMOID":
            return np.tanh(gamma * (x @ vectors.T) + offset)
    return x @ vectors.T


@defines("SVMRegressor", lambda x, **_: scores_type(x, 1))
def svm_regressor(
    x: Array,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    n_supports: int = 0,
    support_vectors: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Array:
    """ONNX Runtime applies no `post_transform` here."""
    if n_supports:
        x = _similarities(as_rows(x), as_array(support_vectors).reshape(n_supports, -1), kernel_type, kernel_params)
    scores = _affine(x, coefficients, rho[:1], 1)
    return np.where(scores > 0, np.float32(1), np.float32(-1)) if one_class else scores


def _svm_classifier_types(x: TensorType, **attributes: Any) -> tuple[TensorType, TensorType]:
    """Without probabilities, the scores are those of each pair of classes."""
    count = len(labels := listed(attributes, "classlabels"))
    by_pair = any(attributes.get("vectors_per_class", ())) and "prob_a" not in attributes and count > 2
    return classified_types(x, labels, count * (count - 1) // 2 if by_pair else count)


@defines("SVMClassifier", _svm_classifier_types)
def svm_classifier(
    x: Array,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    vectors_per_class: Sequence[int] = (),
    support_vectors: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> tuple[Array, Array]:
    """One machine for each pair of classes, and they vote. Without support vectors, a linear one for each class."""
    count = len(labels := listed(attributes, "classlabels"))
    if not any(vectors_per_class):
        scores = _affine(x, coefficients, [rho[0]] * count, count)
        chosen, best = scores.argmax(1), scores.max(1)
        if count == 2 and not prob_a:
            chosen[best >= 0.5 if min(coefficients) >= 0 else best > 0] = 1
        return labels[chosen], transformed(scores, post_transform)

    vectors = as_array(support_vectors).reshape(sum(vectors_per_class), -1)
    similar = _similarities(as_rows(x), vectors, kernel_type, kernel_params).astype(np.float64)
    margins = (_pair_sums(similar, as_array(coefficients), vectors_per_class) + as_array(rho)).astype(np.float32)
    winners = np.where(margins > 0, *np.triu_indices(count, 1))
    votes = np.stack([(winners == each).sum(1) for each in range(count)], 1)
    if prob_a:
        scores = transformed(_coupled(logistic(-margins * as_array(prob_a) - as_array(prob_b)), count), post_transform)
    elif count == 2:
        scores = for_both_classes(margins[:, 0], post_transform, is_probability=post_transform != "NONE")
    else:
        scores = transformed(margins, post_transform)
    return labels[votes.argmax(1)], scores


def _pair_sums(similar: Array, coefficients: Array, vectors_per_class: Sequence[int]) -> Array:
    """The margin of each pair of classes. Each support vector has a coefficient against each class but its own."""
    count, bounds = len(vectors_per_class), np.cumsum(vectors_per_class)[:-1]
    parts = zip(np.split(similar, bounds, 1), np.split(coefficients.reshape(count - 1, -1), bounds, 1), strict=True)
    against = np.stack([own @ weights.T for own, weights in parts], 1)
    first, second = np.triu_indices(count, 1)
    return against[:, first, second - 1] + against[:, second, first]


def _coupled(pairwise: Array, count: int) -> Array:
    """The probability of each class from that within each pair, by the second method of Wu, Lin and Weng (2004).

    It minimises p'Qp one coordinate at a time. The tolerance is coarse, so each row must stop where libsvm stops.
    """
    first, second = np.triu_indices(count, 1)
    beats = np.zeros((len(pairwise), count, count))
    beats[:, first, second] = pairwise.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    beats[:, second, first] = 1 - beats[:, first, second]
    q = np.eye(count) * (beats**2).sum(1)[:, None] - beats * beats.mT
    p = np.full((len(pairwise), count), 1 / count)

    def excess() -> Array:
        slope = np.einsum("nij,nj->ni", q, p)
        return slope - (slope * p).sum(1, keepdims=True)

    for _ in range(_MAX_ROUNDS):
        moving = np.abs(excess()).max(1) >= _TOLERANCE / count
        if not moving.any():
            break
        for each in range(count):
            p[:, each] -= moving * excess()[:, each] / q[:, each, each]
            p /= p.sum(1, keepdims=True)
    return p.astype(np.float32)
