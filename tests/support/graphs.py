"""Comparing two modules up to renaming."""

import numpy as np

from passlens.engine.formats.text import parse, to_text
from passlens.engine.ir import UNSIZED, Const, Global, OperatorValue, Scope, Tensor, Var, dtypes, sizes, types


class AnyElements(Tensor):
    """What `elided` means in an expected graph: any constant of this type."""

    def __init__(self, type_):
        super().__init__(np.zeros(type_.shape, type_.dtype), type_.quant)


def assert_same_graph(got, want, tolerance=1e-5):
    """`want` is a module or IR text. Names are free, and spans count only if `want` has some."""
    want = parse(want, elided=AnyElements) if isinstance(want, str) else want
    why = _difference(got, want, tolerance)
    assert why is None, f"{why}\n--- got\n{to_text(got)}--- expected\n{to_text(want)}"


def _difference(got, want, tolerance):
    if got.functions.keys() != want.functions.keys():
        return f"the functions are {list(got.functions)}, not {list(want.functions)}"
    spans = any(node.span for node in want.nodes.values())
    partners, taken, scopes = {}, set(), {None: None}
    pairs = [(got.function(name), want.function(name)) for name in want.functions]
    while pairs:
        ours, theirs = pairs.pop()
        if theirs.id in partners:
            if partners[theirs.id] != ours.id and not isinstance(theirs.op, Global):
                return f"{theirs} should be one shared node"
            continue
        # A constant that is written twice may be one node.
        if ours.id in taken and not isinstance(ours.op, Const | Global):
            return f"{ours} is shared, where separate nodes are expected"
        partners[theirs.id] = ours.id
        taken.add(ours.id)
        if why := _node_difference(ours, theirs, tolerance, spans):
            return f"{ours} should be like {theirs}, but {why}"
        if (
            not isinstance(ours.op, Const | Global | OperatorValue)
            and scopes.setdefault(theirs.scope, ours.scope) is not ours.scope
        ):
            return f"{ours} is in another scope than expected"
        pairs += zip(ours.operands, theirs.operands, strict=True)
    return None


def _node_difference(ours, theirs, tolerance, spans):
    if type(ours.op) is not type(theirs.op):
        return "it is of another kind"
    if list(map(bool, ours.node.inputs)) != list(map(bool, theirs.node.inputs)):
        return "it has other inputs"
    for name in ours.op.defaults:
        if not _same_value(getattr(ours.op, name), getattr(theirs.op, name), tolerance):
            return f"its {name} differs"
    if isinstance(ours.op, Var) and _outline(ours.type) != _outline(theirs.type):
        return f"it is {ours.type}"
    if _public(ours.node.annotations) != _public(theirs.node.annotations):
        return f"its annotations are {_public(ours.node.annotations)}"
    return f"its span is {ours.node.span!r}" if spans and ours.node.span != theirs.node.span else None


def _same_value(ours, theirs, tolerance):
    if isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return False
        if not _same_value(ours.type.quant, theirs.type.quant, tolerance):
            return False
        if isinstance(theirs, AnyElements):
            return True
        if (ours.storage and ours.storage.op) != (theirs.storage and theirs.storage.op):
            return False
        if not dtypes.is_float(ours.dtype):
            return np.array_equal(ours.array, theirs.array)
        allowed = tolerance and max(tolerance, 2.0 ** (7 - dtypes.bits(ours.dtype)))
        return np.allclose(ours.array.astype(float), theirs.array.astype(float), allowed, allowed / 100, equal_nan=True)
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return len(ours) == len(theirs) and all(
            _same_value(*pair, tolerance) for pair in zip(ours, theirs, strict=True)
        )
    if isinstance(ours, float) and isinstance(theirs, int | float):
        return np.isclose(ours, theirs, tolerance, 0, equal_nan=True)
    return isinstance(ours, Scope) or ((ours is None) == (theirs is None) and ours == theirs)


def _outline(type_):
    return str(types.map_sizes(type_, lambda dim: UNSIZED if sizes.unknowns(dim) else dim))


def _public(annotations):
    return {key: value for key, value in annotations.items() if not key.startswith("_")}
