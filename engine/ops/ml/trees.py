"""Ensembles of decision trees. All rows descend all trees at once, a level at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.ir import Array, Kernel, dtypes
from passlens.engine.ops.ml.common import (
    TRANSFORMS,
    as_array,
    as_rows,
    defines,
    for_both_classes,
    listed,
    scores_type,
    transformed,
    types_with_a_score_per_class,
)

#: In the order in which TreeEnsemble numbers them, as are the aggregates. After these comes its test of membership.
_COMPARISONS = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}
_AGGREGATES = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.minimum, "MAX": np.maximum}
_MEMBER = len(_COMPARISONS)
_LEAF = _MEMBER + 1


class Forest(NamedTuple):
    """The nodes of all trees, by position. A node is a leaf if its mode says so, or it lies beyond the `modes`."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    #: For each test of membership, the node and its set.
    sets: Mapping[int, Array]
    #: By node and target: what a leaf contributes, and whether it does.
    weights: Array
    contributes: Array

    def leaves(self, x: Array) -> Array:
        """The leaf that each row reaches in each tree."""
        at = np.tile(self.roots, (len(x), 1))
        is_branch = np.pad(self.modes != _LEAF, (0, len(self.weights) - len(self.modes)))
        rows, trees = np.nonzero(is_branch[at])
        for _ in range(len(self.modes) + 1):
            if not len(rows):
                return at
            nodes = at[rows, trees]
            holds = self._holds(nodes, x[rows, self.features[nodes]])
            at[rows, trees] = nodes = np.where(holds, self.if_true[nodes], self.if_false[nodes])
            rows, trees = rows[is_branch[nodes]], trees[is_branch[nodes]]
        raise ValueError("one of its trees has a cycle")

    def _holds(self, nodes: Array, values: Array) -> Array:
        modes, thresholds = self.modes[nodes], self.thresholds[nodes]
        holds = np.isnan(values) & self.missing_is_true[nodes]
        for mode, compare in enumerate(_COMPARISONS.values()):
            holds |= (modes == mode) & compare(values, thresholds)
        for node in np.unique(nodes[modes == _MEMBER]):
            holds[nodes == node] |= np.isin(values[nodes == node], self.sets[node])
        return holds

    def scores(self, x: Array, aggregate: str = "SUM") -> tuple[Array, Array]:
        """By row and target: the score, and whether any leaf gave one. The order of the trees decides ties."""
        x = as_rows(x, dtypes.FLOAT64 if x.dtype == dtypes.FLOAT64 else dtypes.FLOAT32)
        scores = np.zeros((len(x), self.weights.shape[1]), x.dtype)
        given = np.zeros(scores.shape, bool)
        for leaves in self.leaves(x).T:
            weights, contributes = self.weights[leaves].astype(x.dtype), self.contributes[leaves]
            np.copyto(scores, np.where(given, _AGGREGATES[aggregate](scores, weights), weights), where=contributes)
            given |= contributes
        return scores / len(self.roots) if aggregate == "AVERAGE" else scores, given


def _weight_table(shape: tuple[int, int], nodes: Any, targets: Any, weights: Array) -> tuple[Array, Array]:
    table, contributes = np.zeros(shape, weights.dtype), np.zeros(shape, bool)
    np.add.at(table, (nodes, targets), weights)
    contributes[nodes, targets] = True
    return table, contributes


def _missing_is_true(attributes: Mapping[str, Any]) -> Array:
    flags = attributes.get("nodes_missing_value_tracks_true", ())
    return np.pad(np.array(flags, bool), (0, len(attributes["nodes_featureids"]) - len(flags)))


def _forest_by_ids(attributes: Mapping[str, Any], kind: str, targets: int) -> Forest:
    """The older form, which names a node by its tree and its id there. The leaves' attributes start with `kind`."""
    trees = attributes["nodes_treeids"]
    positions = {key: at for at, key in enumerate(zip(trees, attributes["nodes_nodeids"], strict=True))}
    numbers = {name: mode for mode, name in enumerate(_COMPARISONS)} | {"LEAF": _LEAF}
    modes = [numbers[name] for name in attributes["nodes_modes"]]

    def children(side: str) -> Array:
        nodes = zip(trees, attributes[f"nodes_{side}nodeids"], modes, strict=True)
        return np.array([0 if mode == _LEAF else positions[tree, id] for tree, id, mode in nodes])

    leaves = [positions[key] for key in zip(attributes[f"{kind}_treeids"], attributes[f"{kind}_nodeids"], strict=True)]
    weights = listed(attributes, f"{kind}_weights")
    return Forest(
        np.sort(np.unique(trees, return_index=True)[1]),
        np.array(modes),
        as_array(attributes["nodes_featureids"]),
        listed(attributes, "nodes_values"),
        children("true"),
        children("false"),
        _missing_is_true(attributes),
        {},
        *_weight_table((len(trees), targets), leaves, as_array(attributes[f"{kind}_ids"]), weights),
    )


@defines("TreeEnsembleRegressor", lambda x, n_targets, **_: scores_type(x, n_targets), prepares=True)
def tree_regressor(
    *, n_targets: int, aggregate_function: str = "SUM", post_transform: str = "NONE", **attributes: Any
) -> Kernel:
    forest, base = _forest_by_ids(attributes, "target", n_targets), listed(attributes, "base_values")

    def run(x: Array) -> Array:
        scores, given = forest.scores(x, aggregate_function)
        if len(base):
            scores += base * (given | (n_targets == 1))
        return transformed(scores, post_transform).astype(np.float32)

    return run


@defines("TreeEnsembleClassifier", types_with_a_score_per_class, prepares=True)
def tree_classifier(*, post_transform: str = "NONE", **attributes: Any) -> Kernel:
    labels, base = listed(attributes, "classlabels"), listed(attributes, "base_values")
    forest = _forest_by_ids(attributes, "class", len(labels))
    scored = set(attributes["class_ids"])
    is_probability = len(scored) == 1 and bool((forest.weights >= 0).all())

    def among_many(x: Array) -> tuple[Array, Array]:
        scores, given = forest.scores(x)
        scores[:, : len(base)] += base
        given[:, : len(base)] = True
        chosen = np.where(given, scores, -np.inf).argmax(1)
        return labels[chosen], transformed(scores, post_transform).astype(np.float32)

    def between_two(x: Array) -> tuple[Array, Array]:
        """Exporters put the second class's score under the first's id. The other forms are read as the runtime does."""
        scores, given = forest.scores(x)
        if len(base) == 2 and 1 in scored:
            scores = (scores[:, :1] + base[1]) * [-1, 1]
        elif len(base):
            scores[:, 0] += base[0]
        chosen = (scores[:, max(scored)] > (0.5 if is_probability else 0)).astype(np.int64)
        if scored == {0} and len(base) < 2:
            scores = for_both_classes(scores[:, 0], post_transform, is_probability)
        else:
            scores = transformed(np.where(given, scores, 0), post_transform)
        is_labelled = len(scored) == 1 or labels.dtype == dtypes.STRING
        return labels[chosen] if is_labelled else chosen, scores.astype(np.float32)

    return between_two if len(labels) == 2 else among_many


@defines("TreeEnsemble", lambda x, n_targets, **_: scores_type(x, n_targets).with_dtype(x.dtype), prepares=True)
def tree_ensemble(*, n_targets: int, aggregate_function: int = 1, post_transform: int = 0, **attributes: Any) -> Kernel:
    """The newer form, which lists the leaves apart from the branches."""
    modes, weights = as_array(attributes["nodes_modes"]), as_array(attributes["leaf_weights"])
    members = listed(attributes, "membership_values")
    sets = np.split(members, np.flatnonzero(np.isnan(members)))
    leaves = len(modes) + np.arange(len(weights))

    def children(side: str) -> Array:
        return as_array(attributes[f"nodes_{side}nodeids"]) + len(modes) * as_array(attributes[f"nodes_{side}leafs"])

    forest = Forest(
        as_array(attributes["tree_roots"]),
        modes,
        as_array(attributes["nodes_featureids"]),
        as_array(attributes["nodes_splits"]),
        children("true"),
        children("false"),
        _missing_is_true(attributes),
        dict(zip(np.flatnonzero(modes == _MEMBER).tolist(), sets, strict=False)),
        *_weight_table((len(modes) + len(weights), n_targets), leaves, as_array(attributes["leaf_targetids"]), weights),
    )
    aggregate, transform = list(_AGGREGATES)[aggregate_function], list(TRANSFORMS)[post_transform]
    return lambda x: transformed(forest.scores(x, aggregate)[0], transform).astype(x.dtype)
