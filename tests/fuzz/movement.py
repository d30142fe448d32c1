"""Motifs that move elements, compute shapes, or branch and loop."""

import math
from itertools import pairwise

import numpy as np
from onnx import numpy_helper

from fuzz.growth import is_static, motif

_FAR = (2**63 - 1, 2**31 - 1, 100)


@motif(4)
def transpose(g, x):
    return g.Transpose(x, perm=g.rng.sample(range(x.rank), x.rank)) if g.chance(0.9) else g.Transpose(x)


@motif(2)
def between_transposes(g, x):
    perm = g.rng.sample(range(x.rank), x.rank)
    return g.Transpose(g.inside(g.Transpose(x, perm=perm), g.one(1, 2)), perm=np.argsort(perm).tolist())


def _regrouped(g, x):
    """Groups of the axes of `x`, or of their halves, as (axis or None, size)."""
    groups = [[]]
    for axis, size in enumerate(x.shape):
        for factor in [(None, size // 2), (None, 2)] if size in (2, 4, 6) and g.chance(0.3) else [(axis, size)]:
            groups[-1].append(factor)
            groups += [[] for _ in range(g.one(0, 1, 1, 1, 1, 2))]
    groups = groups if groups[-1] or g.chance(0.2) else groups[:-1]
    return g.rng.sample(groups, len(groups)) if g.chance(0.15) else groups


@motif(4)
def reshape(g, x):
    shape = [math.prod(size for _, size in group) for group in _regrouped(g, x)]
    copies = [
        x.shape[at : at + 1] == (size,) and (g.chance(0.3) or not is_static(size)) for at, size in enumerate(shape)
    ]
    target = [0 if copy else size for copy, size in zip(copies, shape, strict=True)]
    open_ = [at for at, size in enumerate(target) if size and not is_static(size)]
    if open_ or g.chance(0.3):
        target[g.one(*open_ or range(len(target)))] = -1
    return g.Reshape(x, target)


def size_of(g, x, axis):
    """As a vector of one, in one of the ways in which exporters spell it."""
    way = g.one(0, 1, 2, 3 if g.opset >= 15 else 0)
    if way == 3:
        return g.Shape(x, start=axis, end=axis + 1)
    shape = g.Shape(x)
    if g.chance(0.1):
        shape = g.Cast(g.Cast(shape, to=g.one("int32", "float32")), to="int64")
    if way == 2:
        return g.Slice(shape, [axis], [axis + 1], [0])
    return g.Gather(shape, [axis]) if way else g.Unsqueeze(g.Gather(shape, axis), [0])


@motif(3)
def computed_reshape(g, x):
    parts, shape = [], []
    for group in _regrouped(g, x):
        factors = [g.const([size]) if axis is None else size_of(g, x, axis) for axis, size in group] or [g.const([1])]
        while len(factors) > 1:
            factors.append(g.Mul(factors.pop(), factors.pop()))
        parts += factors
        shape.append(math.prod(size for _, size in group))
    if g.chance(0.3):
        parts[g.rng.randrange(len(parts))] = [-1]
    attrs = {"allowzero": 1} if g.opset >= 14 and g.chance(0.3) else {}
    return g.Reshape(x, g.Concat(*parts, axis=0), shape=shape, **attrs)


@motif()
def there_and_back(g, x):
    moved = g.one(reshape, computed_reshape, flatten, unsqueeze)(g, x)
    worked = g.one(g.Relu, g.Neg, lambda y: g.Add(y, g.partner(y)), lambda y: g.MatMul(y, _square(g, y)))(moved)
    return g.Reshape(worked, g.Shape(x), shape=x.shape)


def _square(g, x):
    return g.weights(x, x.shape[-1], x.shape[-1])


@motif()
def flatten(g, x):
    return g.Flatten(x, axis=g.one(g.axis(x.rank), x.rank))


@motif(2)
def unsqueeze(g, x):
    count = g.one(1, 1, 2)
    return g.Unsqueeze(
        x, [axis - (x.rank + count) * g.one(0, 0, 1) for axis in g.rng.sample(range(x.rank + count), count)]
    )


@motif(2)
def squeeze(g, x):
    ones = [axis - x.rank * g.one(0, 0, 1) for axis, size in enumerate(x.shape) if size == 1]
    return g.Squeeze(x, g.rng.sample(ones, g.rng.randint(1, len(ones)))) if g.chance(0.85) else g.Squeeze(x)


def _bound(g, size):
    return g.one(0, 1, 2, -1, -2, size, -size, size // 2, -size - 1, g.one(*_FAR), -g.one(*_FAR))


@motif(4)
def slice_(g, x):
    axes = g.axes(x.rank)
    cuts = []
    for axis in axes:
        start, end, step = g.one(0, _bound(g, x.shape[axis])), g.one(*_FAR, _bound(g, x.shape[axis])), 1
        if g.opset >= 10 and g.chance(0.3):
            step = g.one(2, 3, -1, -1, -2)
            start, end = (end, g.one(start, -g.one(*_FAR))) if step < 0 else (start, end)
        cuts.append((start, end, step))
    starts, ends, steps = map(list, zip(*cuts, strict=True))
    return g.Slice(x, starts, ends, axes, *[steps] * (set(steps) != {1} or g.chance(0.3)))


def _computed_size(g, x):
    """An integer that depends on a size, with its value in the first feed."""
    axis = g.rng.randrange(x.rank)
    value, number = size_of(g, x, axis), x.shape[axis]
    for _ in range(g.one(0, 1, 1, 2, 3)):
        k = g.one(1, 1, 2, 2, 3, -1, -2)
        name, number = g.one(
            ("Add", number + k), ("Sub", number - k), ("Mul", number * k), ("Div", int(number / k)),
            ("Mod", number % k), ("Min", min(number, k)), ("Max", max(number, k)),
        )  # fmt: skip
        value = g.node(name, value, [k])
    return value, number


@motif(2)
def computed_slice(g, x):
    axis, (bound, number) = g.rng.randrange(x.rank), _computed_size(g, x)
    bounds, kept = g.one((([0], bound), slice(number)), ((bound, [_FAR[0]]), slice(number, None)))
    shape = [len(range(size)[kept]) if at == axis else size for at, size in enumerate(x.shape)]
    return g.Slice(x, *bounds, [axis], shape=shape)


@motif(2)
def sizes_as_data(g, x):
    value, number = _computed_size(g, x)
    return g.one(
        lambda: g.Concat(value, g.Shape(x), axis=0),
        lambda: g.Where(g.node(g.one("Equal", "Less", "Greater"), value, [g.one(0, 1, 2, -1)]), [1], value),
        lambda: g.Cast(value, to=g.one("bool", "uint8", "int8", "float32", "int32", "uint32")),
        lambda: g.Range(0, g.Squeeze(value, [0]), 2, shape=[len(range(0, number, 2))]),
        lambda: g.ConstantOfShape(g.Abs(value), shape=[abs(number)]),
        lambda: g.one(g.Size, lambda y: g.ReduceProd(g.Shape(y)))(x),
    )()


@motif(2)
def split(g, x):
    axis = g.axis(x.rank)
    size = x.shape[axis]
    if g.chance(0.3):
        count = g.one(2, 2, 3)
        return g.Split(x, axis=axis, outputs=count, **{"num_outputs": count} if g.opset >= 18 else {})
    edges = [0, *sorted(g.rng.randint(0, size) for _ in range(g.one(1, 2))), size]
    if g.chance(0.4):
        return [g.Slice(x, [start], [end], [axis]) for start, end in pairwise(edges)]
    return g.Split(x, np.diff(edges).tolist(), axis=axis, outputs=len(edges) - 1)


@motif(2)
def alike_on_parts(g, x):
    parts, state, step = split(g, x), g.rng.getstate(), g.one(transpose, reshape, lambda g, part: part)
    parts = [g.rng.setstate(state) or step(g, part) for part in parts]
    return g.Concat(*parts[:: g.one(1, 1, -1)], axis=g.axis(parts[0].rank)) if g.chance(0.5) else parts


@motif(3)
def concat(g, x):
    axis = g.axis(x.rank)
    rest = np.delete(x.shape, axis).tolist()
    fitting = [
        y for y in g.pool if y.dtype == x.dtype and y.rank == x.rank and np.delete(y.shape, axis).tolist() == rest
    ]
    parts = [x, *(g.one(x, *fitting) for _ in range(g.one(0, 1, 1, 2)))]
    if all(map(is_static, rest)) and g.chance(0.3):
        parts.append(g.weights(x, *np.insert(np.array(rest, int), axis % x.rank, g.one(0, 1, 2))))
    g.rng.shuffle(parts)
    joined = g.Concat(*parts, axis=axis)
    if g.chance(0.15):
        return g.Split(joined, [part.shape[axis] for part in parts], axis=axis, outputs=len(parts))
    return joined


@motif(2)
def gather(g, x):
    axis = g.axis(x.rank)
    size = x.shape[axis]
    indices = g.one(0, -1, [0], [-1], list(range(size)), g.numbers.integers(-size, size, g.one((2,), (1, 2), (0,), ())))
    return g.Gather(x, np.asarray(indices, g.one("int64", "int64", "int32")), axis=axis)


@motif()
def pick_by_slice(g, x):
    axis, at = g.axis(x.rank), g.one(0, 1, -1, -2)
    return g.Squeeze(g.Slice(x, [at], [at + 1 or _FAR[0]], [axis]), [axis])


@motif()
def scatter(g, x):
    rows = g.one(list, lambda rows: g.rng.sample(rows, len(rows)))(range(x.shape[0]))
    attrs = {"reduction": g.one("add", "mul")} if g.chance(0.3) else {}
    return g.ScatterND(x, [[row] for row in rows], g.Neg(x), **attrs)


@motif(2)
def pad(g, x):
    amounts = g.one((0,), (0, 0, 1, 2), (0, 1), (0, 0, 1, -1))
    pads = [g.one(*amounts) * (axis >= x.rank - 2) for axis in [*range(x.rank)] * 2]
    mode = g.one(*["constant"] * 5, "edge", "reflect")
    return g.Pad(x, pads, *g.one((), (), (0.0,), (1.0,)), mode=mode)


@motif(2)
def repeat(g, x):
    if g.chance(0.25):
        return g.Tile(x, [g.one(1, 1, 1, 2) for _ in x.shape])
    if g.chance(0.5):
        return g.Expand(g.Expand(x, list(g.beside(x))) if g.chance(0.3) else x, list(g.beside(x)))
    fill = numpy_helper.from_array(np.array([g.one(0, 1, 2)], x.dtype))
    whole = g.one(
        lambda: g.Expand(g.constant_beside(x), g.Shape(x), shape=x.shape),
        lambda: g.ConstantOfShape(g.Shape(x), value=fill, shape=x.shape),
    )()
    return g.node(g.one("Add", "Mul", "Sub", "Max"), *g.rng.sample([whole, g.one(x, g.partner(x))], 2))


@motif()
def hide_rank(g, x):
    """No inference can tell which axes this Squeeze drops."""
    g.knows_shapes = False
    hidden = g.Squeeze(g.Expand(x, size_of(g, g.input("float32", ["u1"]), 0), shape=x.shape or (1,)))
    if g.chance(0.5):
        return hidden
    target = g.Concat(size_of(g, hidden, g.one(0, 0, 1)), [-1], axis=0)
    return g.Reshape(hidden, target, shape=(hidden.shape[0], math.prod(hidden.shape[1:])))


@motif(2)
def other_movement(g, x):
    axis, scales = g.axis(x.rank), [1.0, 1.0, *(g.one(1.0, 2.0, 0.5, 1.5) for _ in x.shape[2:])]
    zeros = np.zeros([min(size, 1) for size in x.shape], np.int64)
    coordinates = g.one("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    resizing = {"mode": g.one("nearest", "linear"), "coordinate_transformation_mode": coordinates}
    return g.one(
        lambda: g.Resize(x, np.float32([]), np.float32(scales), **resizing),
        lambda: g.TopK(x, [g.one(1, 2)], axis=axis, largest=g.one(0, 1), outputs=2)[0],
        lambda: g.GatherElements(x, zeros, axis=axis),
        lambda: g.GatherND(x, [[0], [-1]]),
        lambda: g.SpaceToDepth(x, blocksize=2),
        lambda: g.DepthToSpace(x, blocksize=2, mode=g.one("DCR", "CRD")),
        lambda: g.Einsum(x, equation=g.one("...ij->...ji", "...i->...", "i...->...i")),
        lambda: g.OneHot(g.Shape(x), 6, np.float32([0, 1]), axis=g.one(0, -1)),
    )()


@motif()
def through_sequence(g, x):
    if g.chance(0.5):
        axis, keeps = g.axis(x.rank), g.one(0, 1)
        shape = [1 if at == axis % x.rank else size for at, size in enumerate(x.shape) if keeps or at != axis % x.rank]
        parts = g.SplitToSequence(x, axis=axis, keepdims=keeps)
        return g.SequenceAt(parts, g.one(0, -1), shape=shape)._replace(dtype=x.dtype)
    listed = g.SequenceInsert(g.SequenceConstruct(x, g.Neg(x)), g.Abs(x), *g.one((), (0,), (-1,), (2,)))
    return g.one(
        lambda: g.SequenceAt(listed, g.one(0, 1, -1), shape=x.shape)._replace(dtype=x.dtype),
        lambda: g.ConcatFromSequence(listed, axis=0, shape=(3 * x.shape[0], *x.shape[1:]))._replace(dtype=x.dtype),
        lambda: g.SequenceLength(listed, shape=())._replace(dtype=np.dtype("int64")),
    )()


@motif(2)
def branch(g, x):
    if g.opset < 11:  # both branches had to give one shape
        return g.branch(g.input(bool, []), lambda: g.Neg(x), lambda: g.Abs(x))._replace(shape=x.shape)
    taken, shapes = g.chance(0.5), []

    def side():
        result = g.inside(x, g.one(1, 2))
        shapes.append(result.shape)
        return result if result.dtype == x.dtype else g.Cast(result, to=x.dtype)

    if g.chance(0.3):
        condition = g.const(taken)
    elif g.chance(0.3):
        condition = g.input(bool, [])
    else:
        value, number = _computed_size(g, x)
        condition = g.Equal(value, [number if taken else 1])
    if g.chance(0.2):
        condition, taken = g.Not(condition), not taken
    return g.branch(condition, side, side)._replace(shape=shapes[not taken])


@motif()
def loop(g, x):
    trips, widens, stacks = g.one(0, 1, 2, 3), x.rank and g.chance(0.3), []

    def step(turn, state):
        seen = g.inside(g.one(state, state, x), g.one(1, 2))
        stacks.append(g.Size(seen) if widens else seen)
        if widens:
            return [g.Concat(state, x, axis=0), *stacks]
        return [seen if seen[1:] == x[1:] else g.Add(state, g.Cast(turn, to=x.dtype)), *stacks]

    count = trips if g.chance(0.7) else g.Min(g.Abs(g.input("int64", [])), trips)
    declared = (
        (lambda: stacks[0].shape if g.knows_shapes else None)
        if all(map(is_static, x.shape)) and g.chance(0.7)
        else None
    )
    last, stacked = g.loop(count, x if g.chance(0.7) else g.weights(x, *x.shape), step, declared)
    last = last._replace(shape=(x.shape[0] * (trips + 1), *x.shape[1:]) if widens else x.shape)
    return [g.Flatten(stacked, axis=0, shape=(1, 1)), stacked._replace(shape=(trips, *stacks[0].shape)), last]
