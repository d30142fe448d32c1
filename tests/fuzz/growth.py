"""Growing a random graph, motif by motif. A motif is a few nodes that some rule matches, or nearly matches."""

import math
import random

import numpy as np
import onnx

from fuzz.sketch import Sketch, Value

MOTIFS = []
#: Symbolic sizes are 5 and 7 in the first feed, which no static size is. Those in `u` lose their names at the end.
_DIMS = (1, 1, 2, 2, 3, 4, 4, 6, "n5", "n5", "m7", "u5")
_DTYPES = ["float32"] * 12 + ["float16", "float64", "int32", "int64", "int64", "uint8", "int8"]
_NUMBERS = (0, 1, 1, -1, 2, 0.5, 3, 6, -2, 0.25)
_MOST_ELEMENTS = 4000
#: What onnx raises for a node that does not fit, and what a motif does on a value of the wrong rank.
_MISFITS = (
    onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError, IndexError, ValueError,
    TypeError, OverflowError, NotImplementedError,
)  # fmt: skip


def motif(weight=1):
    """Registers a function of a `Growth` and a value that returns a new value, or several."""
    return lambda function: MOTIFS.extend([function] * weight) or function


class Growth(Sketch):
    def __init__(self, rng: random.Random, opset):
        super().__init__(opset)
        self.rng, self.numbers = rng, np.random.default_rng(rng.getrandbits(32))
        #: The values in scope.
        self.pool: list[Value] = []
        self.depth = 0
        #: False once a motif has made a value whose shape is only a guess.
        self.knows_shapes = True
        #: Rules match what is alike, so each model keeps mostly to a few motifs.
        self.motifs, self.favourites = MOTIFS, rng.sample(MOTIFS, 3)

    def one(self, *options):
        return self.rng.choice(options)

    def chance(self, probability):
        return self.rng.random() < probability

    def axis(self, rank):
        return self.rng.randrange(-rank if self.opset >= 11 else 0, rank)

    def axes(self, rank):
        chosen = self.rng.sample(range(rank), self.rng.randint(1, min(rank, self.one(1, 2, 4))))
        return [axis - rank * (self.opset >= 11 and self.chance(0.3)) for axis in chosen]

    def random_input(self):
        dims = [self.one(*_DIMS) for _ in range(self.one(0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4))]
        if dims and self.chance(0.03):
            dims[self.rng.randrange(len(dims))] = 0
        return self.input(self.one(*_DTYPES), dims)

    def weights(self, like, *shape):
        return self.const(self.numbers.normal(0, 1 if like.dtype.kind == "f" else 3, shape).astype(like.dtype))

    def beside(self, x):
        """A shape that broadcasts with that of `x`, and now and then enlarges it."""
        if not x.rank or self.chance(0.4):
            return self.one((), (), (), (1,), (1,) * self.one(x.rank, x.rank + 1))
        kept = self.one([self.rng.randrange(x.rank)], [1], [x.rank - 1], range(x.rank))
        shape = [size if axis in kept and is_static(size) else 1 for axis, size in enumerate(x.shape)]
        if self.chance(0.1):
            shape = [2 if size == 1 else own for size, own in zip(x.shape, shape, strict=True)]
        return tuple(shape[self.one(0, min(kept)) :])

    def constant_beside(self, x):
        shape = self.beside(x)
        if self.chance(0.5):
            return self.weights(x, *shape)
        return self.const(np.full(shape, self.one(*_NUMBERS)).astype(x.dtype))

    def partner(self, x):
        """A second operand for `x`."""
        kind = self.rng.random()
        if kind < 0.55:
            return self.constant_beside(x)
        if kind < 0.85:
            return self.one(x, *(each for each in self.pool if each[1:] == x[1:]))
        shape = self.one(x.shape, self.beside(x))
        return self.input(x.dtype, [{5: self.one("n5", "u5"), 7: "m7"}.get(size, size) for size in shape])

    def grow(self, x, count):
        """The last of `count` motifs, the first of them on `x`."""
        for _ in range(count * 4):
            mark, known = len(self.nodes), len(self.pool)
            try:
                made = self.rng.choice(self.one(self.favourites, self.motifs))(self, x)
                made = made if isinstance(made, list) else [made]
                fits = all(each.rank <= 6 and math.prod(each.shape) <= _MOST_ELEMENTS for each in made)
            except _MISFITS:
                fits = False
            if not fits:
                del self.nodes[mark:], self.pool[known:]
                continue
            self.pool += made
            count -= 1
            if not count:
                return made[-1]
            x = self.one(*made) if self.chance(0.85) else self.one(*self.pool)
        return x

    def inside(self, x, count):
        """Like `grow`, in a subgraph, whose values go out of scope."""
        known, self.depth = len(self.pool), self.depth + 1
        try:
            return self.grow(x, count) if self.depth < 3 else x
        finally:
            del self.pool[known:]
            self.depth -= 1

    def loose_ends(self):
        read = {name for node in self.nodes for name in node.input}
        return [each for each in self.pool if each.name not in read] or self.pool[-1:]


def is_static(size):
    return bool(size % 5 and size % 7)
