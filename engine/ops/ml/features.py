"""Preparing features, and turning tensors into maps and back. A map is a dict, and has no type but `any`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlens.engine.ir import UNSIZED, Array, Kernel, TensorType, Type, dtypes
from passlens.engine.ops.casts import Cast
from passlens.engine.ops.definitions import like_first
from passlens.engine.ops.ml.common import as_array, as_rows, defines, listed, scores_type

_CAST_TARGETS = {"TO_FLOAT": dtypes.FLOAT32, "TO_INT64": dtypes.INT64, "TO_STRING": dtypes.STRING}


def _as_floats(x: TensorType, **_: Any) -> TensorType:
    return x.with_dtype(dtypes.FLOAT32)


@defines("Scaler", _as_floats)
def scaler(x: Array, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Array:
    reals = x if x.dtype == dtypes.FLOAT64 else x.astype(np.float32, copy=False)
    return ((reals - as_array(offset)) * as_array(scale)).astype(np.float32, copy=False)


@defines("Normalizer", _as_floats)
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    """Each row over its norm, unless that is 0. MAX is the greatest element, with its sign."""
    rows = as_rows(x)
    norms = rows.max(1) if norm == "MAX" else np.linalg.norm(rows, {"L1": 1, "L2": 2}[norm], 1)
    return (rows / np.where(norms == 0, 1, norms)[:, None]).reshape(x.shape)


@defines("Binarizer", like_first)
def binarizer(x: Array, *, threshold: float = 0.0) -> Array:
    return (x > np.float32(threshold)).astype(x.dtype)


@defines("Imputer", like_first)
def imputer(x: Array, *, replaced_value_float: float = 0.0, replaced_value_int64: int = 0, **attributes: Any) -> Array:
    replaced = np.float32(replaced_value_float) if dtypes.is_float(x.dtype) else replaced_value_int64
    fill = listed(attributes, "imputed_value").astype(x.dtype)
    missing = np.isnan(x) if math.isnan(replaced) else x == replaced
    return np.where(missing, fill if len(fill) == x.shape[-1] else fill[0], x)


def _extracted_type(x: Any, indices: Any) -> TensorType:
    return x.with_shape(x.shape and indices.size and (*(x.shape[:-1] or (1,)), indices.size))


@defines("ArrayFeatureExtractor", _extracted_type)
def extract_features(x: Array, indices: Array) -> Array:
    return np.atleast_2d(x)[..., indices.ravel()]


@defines("FeatureVectorizer", lambda x, *_, inputdimensions: scores_type(x, sum(inputdimensions)))
def join_features(*operands: Array, inputdimensions: Sequence[int]) -> Array:
    """Each operand is cut or padded to its stated width."""
    rows = [as_rows(x) for x in operands]
    parts = [x.reshape(len(x), math.prod(x.shape[1:]))[:, :n] for x, n in zip(rows, inputdimensions, strict=True)]
    return np.hstack([np.pad(x, [(0, 0), (0, n - x.shape[1])]) for x, n in zip(parts, inputdimensions, strict=True)])


def _key(value: Any) -> Any:
    """NaN is a key like any other."""
    return None if value != value else value


def _lookup(keys: Array, values: Array, default: Any) -> Kernel:
    """Maps each element of a tensor. Of equal keys, the first counts."""
    table = dict(zip(map(_key, keys.tolist()[::-1]), values.tolist()[::-1], strict=True))
    return lambda x: np.array([table.get(_key(k), default) for k in x.ravel().tolist()], values.dtype).reshape(x.shape)


def _one_hot_type(x: TensorType, **attributes: Any) -> TensorType:
    return TensorType(dtypes.FLOAT32, None if x.shape is None else (*x.shape, len(listed(attributes, "cats"))))


@defines("OneHotEncoder", _one_hot_type)
def one_hot(x: Array, *, zeros: int = 1, **attributes: Any) -> Array:
    categories = listed(attributes, "cats")
    hits = (x if x.dtype == dtypes.STRING else x.astype(np.int64))[..., None] == categories
    if not zeros and not hits.any(-1).all():
        raise ValueError(f"{x[~hits.any(-1)][0]!r} is not one of its categories")
    return hits.astype(np.float32)


def _default(attributes: Mapping[str, Any], values: Array) -> Any:
    if "default_tensor" in attributes:
        return attributes["default_tensor"].array.item()
    if values.dtype == dtypes.STRING:
        return attributes.get("default_string", "_Unused")
    if dtypes.is_float(values.dtype):
        return attributes.get("default_float", -0.0)
    return attributes.get("default_int64", -1)


def _two_way_type(x: TensorType, **_: Any) -> TensorType:
    return x.with_dtype(dtypes.INT64 if x.dtype == dtypes.STRING else dtypes.STRING)


@defines("CategoryMapper", _two_way_type, prepares=True)
def category_mapper(*, cats_strings: Sequence[str], cats_int64s: Sequence[int], **defaults: Any) -> Kernel:
    """Strings to integers, or integers to strings. Of equal keys, the last counts."""
    strings, numbers = as_array(cats_strings)[::-1], as_array(cats_int64s)[::-1]
    encode = _lookup(strings, numbers, _default(defaults, numbers))
    decode = _lookup(numbers, strings, _default(defaults, strings))
    return lambda x: encode(x) if x.dtype == dtypes.STRING else decode(x)


def _encoded_type(x: TensorType, **attributes: Any) -> TensorType:
    return _two_way_type(x) if "classes_strings" in attributes else x.with_dtype(listed(attributes, "values").dtype)


@defines("LabelEncoder", _encoded_type, prepares=True)
def label_encoder(*, classes_strings: Sequence[str] = (), **attributes: Any) -> Kernel:
    if classes_strings:  # its first version
        return category_mapper(cats_strings=classes_strings, cats_int64s=range(len(classes_strings)), **attributes)
    values = listed(attributes, "values")
    return _lookup(listed(attributes, "keys"), values, _default(attributes, values))


@defines("ZipMap")
def zip_map(x: Array, **attributes: Any) -> list[dict[Any, float]]:
    """For each row, a map from label to score, in the order of the labels' values."""
    labels = listed(attributes, "classlabels").tolist()
    return [dict(sorted(zip(labels, row, strict=True))) for row in as_rows(x).tolist()]


def _elements(mapping: Mapping[Any, Any]) -> Array:
    """A map's values. Python's floats stand for float32, as they do when ONNX Runtime is given a dict."""
    values = list(mapping.values())
    return np.array(values) if values and isinstance(values[0], np.number) else as_array(values)


@defines("DictVectorizer")
def vectorise_map(mapping: Mapping[Any, Any], **attributes: Any) -> Array:
    elements, (vocabulary,) = _elements(mapping), attributes.values()
    absent = "" if elements.dtype == dtypes.STRING else 0
    return np.array([[mapping.get(word, absent) for word in vocabulary]], elements.dtype)


def _cast_map_type(mapping: Type, *, cast_to: str = "TO_FLOAT", **_: Any) -> TensorType:
    return TensorType(_CAST_TARGETS[cast_to], (1, UNSIZED))


@defines("CastMap", _cast_map_type)
def cast_map(
    mapping: Mapping[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Array:
    """A row of the values: in the order of their keys, or if sparse each at its key."""
    elements, to = _elements(mapping), _CAST_TARGETS[cast_to]
    if to == dtypes.STRING and elements.dtype != to:
        converted = [f"{value:f}" for value in elements.tolist()]
    else:
        converted = Cast(to=to).run(elements).tolist()
    found, absent = dict(zip(mapping, converted, strict=True)), "0.f" if to == dtypes.STRING else 0
    return np.array(
        [[found.get(key, absent) for key in (sorted(found) if map_form == "DENSE" else range(max_map))]], to
    )
