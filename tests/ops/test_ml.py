"""The operators of ai.onnx.ml against ONNX Runtime: one at a time, and as the scikit-learn converter combines them."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, defs, helper, numpy_helper

from passlens import engine
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import from_proto, to_proto
from passlens.engine.ops import ml  # noqa: F401
from passlens.engine.ops.definitions import DEFINITIONS, ML_DOMAIN
from support.oracle import assert_same, runtime_outputs
from support.single import assert_like_runtime, normal, single_call

X = normal(40, 3)
HOLED = np.where(normal(3, 40).T > 1, np.nan, X.round(1))
WORDS = np.array([["a", "b"], ["zz", "a"]], object)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def floats(count):
    return normal(count).tolist()


def short(value):
    return numpy_helper.from_array(np.int16([value]))


def check(op_type, operands, version=1, **options):
    assert_like_runtime(op_type, operands, domain=(ML_DOMAIN, version), **options)


FEATURES = [
    ("ArrayFeatureExtractor", [X, np.int64([[2], [0]])], {}),
    ("ArrayFeatureExtractor", [WORDS[0], np.int64([1, 1, 0])], {}),
    ("Binarizer", [X.round(1)], {"threshold": 0.1}),
    ("CategoryMapper", [WORDS], {"cats_strings": ["a", "b", "a"], "cats_int64s": [4, 5, 6]}),
    ("CategoryMapper", [np.int64([4, 9])], {"cats_strings": ["a"], "cats_int64s": [4], "default_string": "?"}),
    ("FeatureVectorizer", [X, X, X], {"inputdimensions": [2, 3, 4]}),
    ("Imputer", [HOLED], {"imputed_value_floats": floats(3), "replaced_value_float": np.nan}),
    ("Imputer", [np.int64([[0, 3], [3, 1]])], {"imputed_value_int64s": [7], "replaced_value_int64": 3}),
    ("LabelEncoder", [WORDS], {"classes_strings": ["b", "a"]}),
    ("LabelEncoder", [np.int64([1, 5])], {"classes_strings": ["b", "a"]}),
    ("LabelEncoder", [WORDS], {"version": 2, "keys_strings": ["a", "a"], "values_floats": [0.1, 2.0]}),
    ("LabelEncoder", [HOLED], {"version": 4, "keys_floats": [np.nan, 0.1], "values_strings": ["x", "y"]}),
    ("LabelEncoder", [WORDS], {"version": 4, "keys_strings": ["b"],
                               "values_tensor": short(3), "default_tensor": short(9)}),
    *(("Normalizer", [np.float32([[-4, 1], [-4, -2], [0, 0]])], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Normalizer", [np.int64([3, 4])], {"norm": "L2"}),
    ("OneHotEncoder", [X * 2], {"cats_int64s": [1, 0, -1]}),
    ("OneHotEncoder", [WORDS], {"cats_strings": ["b", "a"]}),
    ("Scaler", [X.astype(np.float64)], {"offset": floats(3), "scale": floats(3)}),
    ("Scaler", [np.int64([[1, 2]])], {"offset": [0.5], "scale": [1.5]}),
]  # fmt: skip


@pytest.mark.parametrize("case", FEATURES, ids=[case[0] for case in FEATURES])
def test_features(case):
    check(*case[:2], **case[2])


def test_every_operator_has_a_definition():
    names = {schema.name for schema in defs.get_all_schemas() if schema.domain == ML_DOMAIN}
    assert names == {name for domain, name in DEFINITIONS if domain == ML_DOMAIN}


@pytest.mark.parametrize("labels", [{"classlabels_int64s": [7, 2, 5]}, {"classlabels_strings": ["c", "a", "b"]}])
def test_zip_map_gives_a_list_of_dicts(labels):
    model, feed = single_call("ZipMap", [X[:2]], domain=(ML_DOMAIN, 1), **labels)
    got, want = execute(from_proto(model), feed), runtime_outputs(model, feed)
    assert repr(got) == repr(want)


@pytest.mark.parametrize(
    ("op_type", "mapping", "attributes"),
    [
        ("DictVectorizer", {"b": 1.5, "q": 2.0}, {"string_vocabulary": ["a", "b"]}),
        ("DictVectorizer", {3: 0.5}, {"int64_vocabulary": [3, 1]}),
        ("CastMap", {3: 1.5, 1: -2.5}, {"cast_to": "TO_INT64"}),
        ("CastMap", {3: 1.5, 1: -2.5}, {"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": 5}),
        ("CastMap", {0: 1.5}, {"map_form": "SPARSE", "max_map": 2}),
    ],
)
def test_a_map_as_an_input(op_type, mapping, attributes):
    codes = {str: TensorProto.STRING, int: TensorProto.INT64, float: TensorProto.FLOAT}
    key, value = (codes[type(each)] for each in next(iter(mapping.items())))
    model, _ = single_call(op_type, [X], domain=(ML_DOMAIN, 1), **attributes)
    type_ = helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))
    model.graph.input[0].CopyFrom(ValueInfoProto(name="in0", type=type_))
    module, want = from_proto(model), runtime_outputs(model, feed := {"in0": mapping})
    assert_same(execute(module, feed), want)
    assert_same(runtime_outputs(to_proto(engine.run(module, "default").result), feed), want)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("columns", "labels"), [(1, [4, 9]), (2, [4, 9]), (3, [5, 1, 2])])
def test_linear_models(columns, labels, transform):
    model = {"coefficients": floats(3 * columns), "intercepts": floats(columns), "post_transform": transform}
    check("LinearRegressor", [X], targets=columns, **model)
    check("LinearClassifier", [X], outputs=2, classlabels_ints=labels, **model)


def test_probit():
    check("LinearRegressor", [np.float32([[0.01], [0.3], [0.9]])], coefficients=[1.0], post_transform="PROBIT")


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("classes", [2, 4])
def test_support_vector_machines(classes, kernel, transform):
    pairs, counts = classes * (classes - 1) // 2, [2, 3, 1, 2][:classes]
    shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "post_transform": transform}
    vectors = {**shared, "support_vectors": floats(3 * sum(counts))}
    labels = {"outputs": 2, "classlabels_strings": list("dcba")[:classes]}
    machine = {"vectors_per_class": counts, "coefficients": floats((classes - 1) * sum(counts)), "rho": floats(pairs)}
    check("SVMClassifier", [X], **labels, **vectors, **machine)
    check("SVMClassifier", [X], **labels, **vectors, **machine, prob_a=floats(pairs), prob_b=floats(pairs)[::-1])
    check("SVMClassifier", [X], **labels, **shared, coefficients=floats(3 * classes), rho=[0.2])
    regression = {"n_supports": sum(counts), "coefficients": floats(sum(counts)), "rho": [0.2]}
    check("SVMRegressor", [X], **vectors, **regression, one_class=int(classes == 2))
    check("SVMRegressor", [X], **shared, coefficients=floats(3), rho=[0.2])


def forest(kind, targets, positive=False):
    """Six trees of three branches and four leaves. The leaves score `targets` in turn."""
    trees, weights = range(6), normal(24) / 3
    return {
        "nodes_treeids": [tree for tree in trees for _ in range(7)],
        "nodes_nodeids": [*range(7)] * 6,
        "nodes_modes": [mode for tree in trees for mode in ["BRANCH_LEQ", MODES[tree], "BRANCH_GT"] + ["LEAF"] * 4],
        "nodes_featureids": [at % 3 for at in range(42)],
        "nodes_values": (normal(42) / 2).round(1).tolist(),
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * 6,
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * 6,
        "nodes_missing_value_tracks_true": [at % 2 for at in range(42)],
        f"{kind}_treeids": [tree for tree in trees for _ in range(4)],
        f"{kind}_nodeids": [3, 4, 5, 6] * 6,
        f"{kind}_ids": [targets[at % len(targets)] for at in range(24)],
        f"{kind}_weights": (np.abs(weights) / 3 if positive else weights).tolist(),
    }


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("count", [1, 3])
def test_trees_that_regress(count, aggregate, transform):
    model = {"n_targets": count, "aggregate_function": aggregate, "post_transform": transform}
    for x, base in (HOLED, None), (HOLED.astype(np.float64), floats(count)):
        check("TreeEnsembleRegressor", [x], 3, **forest("target", range(count)), **model, base_values=base)


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(
    ("classes", "scored", "bases"),
    [
        (3, [0, 1, 2], 0),
        (3, [0, 1, 2], 3),
        *((2, ids, n) for ids in ([0], [1], [0, 1]) for n in range(3)),
    ],
)
def test_trees_that_classify(classes, scored, bases, positive, transform):
    model = {**forest("class", scored, positive), "base_values": [0.1, -0.2, 0.3][:bases] or None}
    if scored == [0, 1]:  # every leaf scores both, or ONNX Runtime leaves results unwritten
        model |= {name: model[name] * 2 for name in ("class_treeids", "class_nodeids")}
        model["class_ids"] = [0] * 24 + [1] * 24
        model["class_weights"] += model["class_weights"][::-1]
    labels = {"classlabels_int64s": [7, 3, 5][:classes]}
    check("TreeEnsembleClassifier", [HOLED], 3, outputs=2, post_transform=transform, **labels, **model)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("choice", range(4))
def test_trees_in_their_newer_form(choice, dtype):
    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    model = {
        "tree_roots": [0, 3],
        "nodes_modes": tensor([0, 6, 3, 6], np.uint8),
        "nodes_featureids": [0, 1, 2, 0],
        "nodes_splits": tensor([0.5, 0, -1, 0]),
        "membership_values": tensor([1, -1, np.nan, 2, 0, np.nan]),
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "nodes_missing_value_tracks_true": [1, 0, 1, 0],
        "leaf_targetids": [0, 1, 0, 1, 1, 0],
        "leaf_weights": tensor(floats(6)),
    }
    x = HOLED.round().astype(dtype)
    check("TreeEnsemble", [x], 5, n_targets=2, aggregate_function=choice, post_transform=choice, **model)


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"nodes_truenodeids": [0] * 42}, "has a cycle"), ({"nodes_truenodeids": [99] * 42}, "no kernel for this form")],
)
def test_a_broken_tree_is_refused(fault, message):
    attributes = {**forest("target", [0]), **fault}
    model, feed = single_call("TreeEnsembleRegressor", [X], domain=(ML_DOMAIN, 3), n_targets=1, **attributes)
    with pytest.raises(ExecutionError, match=message):
        execute(from_proto(model), feed)


@pytest.mark.parametrize("classes", [np.array([7, 3]), np.array(["z", "b", "c"])], ids=["binary", "strings"])
@pytest.mark.parametrize("name", ["logistic", "svm", "forest", "boosted", "neighbours"])
def test_a_scikit_learn_pipeline_runs_and_optimises(name, classes):
    from skl2onnx import to_onnx
    from sklearn import ensemble, impute, linear_model, neighbors, pipeline, preprocessing, svm

    classifier = {
        "logistic": linear_model.LogisticRegression(),
        "svm": svm.SVC(),
        "forest": ensemble.RandomForestClassifier(4, random_state=0),
        "boosted": ensemble.GradientBoostingClassifier(n_estimators=3, random_state=0),
        "neighbours": neighbors.KNeighborsClassifier(1),
    }[name]
    steps = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), classifier)
    with warnings.catch_warnings(action="ignore"):
        model = to_onnx(steps.fit(HOLED, classes[X.argmax(1) % len(classes)]), X)
    module, want = from_proto(model), runtime_outputs(model, feed := {"X": HOLED})
    assert_same(execute(module, feed), want)
    run = engine.run(module, "default")
    assert_same(runtime_outputs(to_proto(run.result), feed), want)
