"""Attention in the ways that people spell it, and near misses that compute something else."""

import numpy as np

from fuzz.growth import motif

LOWEST = float(np.finfo("float32").min)
#: Each of these makes a spelling that is no attention, or that Attention could not compute.
NOT_ATTENTION = ("other axis", "mild fill", "weights read again", "cap after mask", "guard of one")
#: Each of these leaves an attention, of which one part only looks like what the operator can take in.
LOOKALIKES = ("tiled heads", "cache behind", "heads by stride", "past the diagonal")


class Layer:
    """One attention with inputs of its own. `flaw` is one of the near misses."""

    def __init__(self, g, flaw=None):
        self.g, self.flaw = g, flaw
        self.batch, self.length = g.one(1, 2, "b2", "b2"), g.one(3, "n5", "n5", 1 if flaw is None else 3)
        self.heads, self.groups = (4, 2) if flaw == "tiled heads" else g.one((2, 2), (2, 2), (4, 2), (2, 1))
        self.features = g.one(4, 16)
        self.keys, self.results = self.length, []

    def build(self):
        g = self.g
        x = g.input("float32", [self.batch, self.length, 6])
        q, k, v = self._projections(x)
        if g.chance(0.3) and self.length != 1:
            q, k = self._rotated(q, k)
        if g.chance(0.3) or self.flaw == "cache behind":
            k, v, self.keys = self._cached(k), self._cached(v), None
        k, v = self._repeated(k, v)
        y = g.MatMul(self._weights(self._masked(self._scores(q, k), k)), v)
        if g.chance(0.8):
            y = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, self.heads * self.features])
        return [*self.results, y]

    def _linear(self, x, width):
        g = self.g
        y = g.MatMul(x, np.float32(g.numbers.normal(0, 0.15, (6, width))))
        return g.Add(y, g.weights(x, width)) if g.chance(0.5) else y

    def _projections(self, x):
        g, counts = self.g, [self.heads, self.groups, self.groups]
        widths = [count * self.features for count in counts]
        if self.flaw == "heads by stride":
            parts = (g.Reshape(self._linear(x, n * self.features), [0, 0, self.features, n]) for n in counts)
            return [g.Transpose(part, perm=[0, 3, 1, 2]) for part in parts]
        if self.heads == self.groups and g.chance(0.3):
            stacked = g.Reshape(self._linear(x, sum(widths)), [0, 0, 3, self.heads, self.features])
            stacked = g.Transpose(stacked, perm=[2, 0, 3, 1, 4])
            return [g.Gather(stacked, index) for index in g.rng.sample(range(3), 3)]
        if g.chance(0.4):
            parts = g.Split(self._linear(x, sum(widths)), widths, axis=2, outputs=3)
        else:
            parts = [self._linear(x, width) for width in widths]
        split = (g.Reshape(part, [0, 0, n, self.features]) for part, n in zip(parts, counts, strict=True))
        return [g.Transpose(part, perm=[0, 2, 1, 3]) for part in split]

    def _rotated(self, *operands):
        g, half = self.g, self.features // 2
        angles = g.input("float32", g.one([self.length, half], [self.batch, 1, self.length, half]))
        both = g.Concat(angles, angles, axis=-1)
        cos, sin = g.Cos(both), g.Sin(both)
        for x in operands:
            turned = g.Concat(g.Neg(g.Slice(x, [half], [2 * half], [3])), g.Slice(x, [0], [half], [3]), axis=3)
            yield g.Add(g.Mul(x, cos), g.Mul(turned, sin))

    def _cached(self, new):
        past = self.g.input("float32", [self.batch, self.groups, "p2", self.features])
        self.results.append(self.g.Concat(*((new, past) if self.flaw == "cache behind" else (past, new)), axis=2))
        return self.results[-1]

    def _repeated(self, *operands):
        g, count = self.g, self.heads // self.groups
        way = "tile" if self.flaw == "tiled heads" else g.one("expand", "gather", "broadcast")
        for x in operands:
            shape = (x.shape[0], self.heads, *x.shape[2:])
            if count == 1 or (way, self.groups) == ("broadcast", 1):
                yield x
            elif way == "tile":
                yield g.Tile(x, [1, count, 1, 1])
            elif way == "gather":
                yield g.Gather(x, np.arange(self.groups).repeat(count), axis=1)
            else:
                wide = g.Expand(g.Unsqueeze(x, [2]), [1, 1, count, 1, 1])
                sizes = g.Add(g.Mul(g.Shape(x), [1, 0, 1, 1]), [0, self.heads, 0, 0])
                yield g.Reshape(wide, sizes, shape=shape)

    def _scores(self, q, k):
        g, side = self.g, self.g.one("query", "both", "product", "quotient", "none")
        turned = g.Transpose(k, perm=[0, 1, 3, 2])
        scores = g.MatMul(
            g.Mul(q, 0.5) if side in ("query", "both") else q, g.Mul(turned, 0.7) if side == "both" else turned
        )
        scores = g.Mul(0.3, scores) if side == "product" else g.Div(scores, 2.0) if side == "quotient" else scores
        return g.Mul(g.Tanh(g.Div(scores, 3.0)), 3.0) if g.chance(0.1) else scores

    def _seen(self, k):
        """Booleans that broadcast to the scores. The random ones hide every key from some queries."""
        g, keys = self.g, self.keys or ("t7" if self.length == "n5" else f"t{self.length + 2}")
        if self.keys and (self.flaw == "past the diagonal" or g.chance(0.4)):
            reach = int(self.flaw == "past the diagonal")
            if isinstance(self.length, int):
                return g.const(np.tri(self.length, k=reach, dtype=bool))
            places = g.Range(0, g.Gather(g.Shape(k), 2), 1, shape=[k.shape[2]])
            limits = g.Add(places, reach) if reach else places
            return g.Not(g.Greater(g.Unsqueeze(places, [0]), g.Unsqueeze(limits, [1])))
        leading = g.one([self.batch, 1, 1], [self.batch, 1, self.length], [self.length], [self.heads, self.length])
        return g.input("bool", [*leading, keys])

    def _masked(self, scores, k):
        g, flaw = self.g, self.flaw
        if flaw == "mild fill":
            return g.Where(self._seen(k), scores, -3.0)
        way = g.one("add", "add", "keep", "fill", "weigh", "none") if flaw is None else "add"
        if way in ("keep", "fill"):
            seen, fill = self._seen(k), g.one(-np.inf, LOWEST, -1e9)
            return g.Where(seen, scores, fill) if way == "keep" else g.Where(g.Not(seen), fill, scores)
        if self.keys and g.chance(0.25):  # a position bias
            scores = g.Add(g.input("float32", [1, self.heads, self.length, self.keys]), scores)
        if way == "add":
            scores = g.Add(scores, g.Where(self._seen(k), 0.0, g.one(-np.inf, LOWEST, -100.0)))
        elif way == "weigh":
            scores = g.Sub(scores, g.Mul(g.Sub(1.0, g.Cast(self._seen(k), to="float32")), -g.one(LOWEST, -100.0)))
        return g.Tanh(scores) if flaw == "cap after mask" else scores

    def _weights(self, scores):
        g, flaw = self.g, self.flaw
        weights = g.Softmax(scores, axis=2 if flaw == "other axis" else g.one(-1, 3))
        if flaw == "guard of one" or g.chance(0.4):
            weights = g.Where(g.IsNaN(weights), float(flaw == "guard of one"), weights)
        if flaw == "weights read again":
            self.results.append(weights)
            self.results.append(g.Neg(weights))
        return weights


@motif(2)
def attention(g, x):
    if g.opset < 11 or g.depth:
        raise ValueError("it needs Range, and inputs of its own")
    return Layer(g, g.one(*NOT_ATTENTION, *LOOKALIKES) if g.chance(0.3) else None).build()
