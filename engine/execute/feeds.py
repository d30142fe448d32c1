"""Checking the inputs of an execution, and finding its outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from passlens.engine.analysis.bindings import Bindings
from passlens.engine.errors import ExecutionError, first_few
from passlens.engine.execute.values import describe, map_arrays, read_only
from passlens.engine.ir import Container, Module, Ref, TensorType, Tuple, TupleType, Type, Var, dtypes, fields_of
from passlens.engine.ir.names import numbered_outputs

#: The inputs of one execution, by name.
Feed: TypeAlias = Mapping[str, Any]
#: With it, random operators draw the same numbers in each execution, and on both sides of a comparison.
SEED = 0


def checked_feed(module: Module, feed: Feed) -> list[Any]:
    """A read-only value for each input of `main`, in order. Raises if a name, type or shape is wrong.

    Axes that share a name need not agree, as in any runtime.
    """
    inputs = module.inputs
    names = [ref.node.value_name for ref in inputs]
    if unknown := sorted(feed.keys() - names):
        listed = first_few([*map(repr, names)], 20) or "none"
        raise ExecutionError(f"the model has no input {unknown[0]!r}; its inputs are {listed}")
    values = []
    for name, ref in zip(names, inputs, strict=True):
        if name in feed:
            values.append(_accepted(feed[name], ref.type, name))
        elif (default := ref.as_a(Var).default) is not None:
            values.append(read_only(default.array))
        elif isinstance(ref.type, Container) and ref.type.kind == "optional":
            values.append(None)
        else:
            raise ExecutionError(f"the input {name!r} is missing; it must be {ref.type}")
    return values


def inputs_by_id(module: Module, feed: Feed) -> dict[int, Any]:
    """The checked value of each input, by the id of its node."""
    return dict(zip((ref.id for ref in module.inputs), checked_feed(module, feed), strict=True))


def given_inputs(module: Module, feed: Feed) -> dict[str, Any]:
    """The checked values that a feed gives, in the model's order. A runtime supplies the defaults itself."""
    checked = zip(module.signature, checked_feed(module, feed), strict=True)
    return {name: value for (name, _), value in checked if name in feed}


def output_names(module: Module) -> list[str]:
    """The names under which a run returns the results of `main`."""
    if module.info.outputs:
        return [output.name for output in module.info.outputs]
    return numbered_outputs(len(fields_of(module.result.type)) or 1)


def output_nodes(module: Module) -> dict[str, Ref]:
    """The node that gives each output, seen through lets. Where one node gives them all as a tuple, it is that."""
    names, source = output_names(module), Bindings(module).source
    result = module[source(module.result.id)]
    ids = result.node.inputs if len(names) > 1 and isinstance(result.op, Tuple) else [result.id] * len(names)
    return {name: module[source(id)] for name, id in zip(names, ids, strict=False)}


def output_types(module: Module) -> dict[str, Type]:
    names, result = output_names(module), module.result.type
    return dict(zip(names, fields_of(result) if len(names) > 1 else (result,), strict=False))


def handed_out(value: Any) -> Any:
    """A result that the caller may keep and change: never a weight or an input, and in C order."""
    return map_arrays(value, lambda x: x if x.flags.writeable and x.flags.c_contiguous else x.copy())


def _accepted(value: Any, wanted: Type, name: str) -> Any:
    match wanted:
        case TensorType():
            array = _as_array(value, wanted)
            if array is not None and _fits(array, wanted):
                return read_only(array)
            value = value if array is None else array
        case Container("optional", element):
            return None if value is None else _accepted(value, element, name)
        case Container("sequence", element):
            if isinstance(value, list | tuple):
                return [_accepted(item, element, name) for item in value]
        case TupleType(fields):
            if isinstance(value, list | tuple) and len(value) == len(fields):
                return tuple(_accepted(item, field, name) for item, field in zip(value, fields, strict=True))
        case _:
            return read_only(value) if isinstance(value, np.ndarray) else value
    raise ExecutionError(f"the input {name!r} is {describe(value)}; it must be {wanted}")


def _as_array(value: Any, wanted: TensorType) -> np.ndarray[Any, Any] | None:
    """A fed value as an array.

    An array keeps its type, but Python's own numbers take the one that is wanted if they are of its kind.
    """
    if type(value) is np.ndarray and value.dtype == wanted.dtype:
        return value
    try:
        array = np.asarray(value)
        if array.dtype.kind in "US":
            return array.astype(object) if array.dtype.kind == "U" else np.char.decode(array).astype(object)
        if isinstance(value, int | float | list | tuple) and (array.dtype.kind != "f" or dtypes.is_float(wanted.dtype)):
            return np.asarray(value, wanted.dtype)
    except (TypeError, ValueError, OverflowError):
        return None
    return array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array


def _fits(array: np.ndarray[Any, Any], wanted: TensorType) -> bool:
    if array.dtype != wanted.dtype or wanted.rank not in (None, array.ndim):
        return False
    return not any(isinstance(dim, int) and dim != n for dim, n in zip(wanted.shape or (), array.shape, strict=False))
