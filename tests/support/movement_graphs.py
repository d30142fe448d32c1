"""Seeded random graphs of shape arithmetic, movement and a little maths, as exporters write them."""

import contextlib
import random

import numpy as np

from passlens.engine.errors import IllTyped
from passlens.engine.ir import MAIN, ModelInfo, Module, Output, Refusal, Tensor, TensorType, Transaction, dtypes, sizes

END = 2**63 - 1
N, M = sizes.named("n"), sizes.named("m")


def random_graph(seed):
    """A module whose inputs have the sizes n and m. For some of their values, it fails."""
    return _Generator(seed).module()


def feed_for(module, n, m):
    generator = np.random.default_rng(0)
    shapes = {x.node.value_name: [sizes.substitute(size, {"n": n, "m": m}) for size in x.shape] for x in module.inputs}
    return {name: np.asarray(3 * generator.standard_normal(shape), np.float32) for name, shape in shapes.items()}


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.b = Transaction(Module(ModelInfo(opset=self.pick([11, 13, 14, 18, 21]))), "generate")
        self.pool = []

    def module(self):
        b, steps = self.b, [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps = self.random.sample(steps, self.pick([2, 3, 5, len(steps)]))
        with b.nested() as scope:
            extents = [1, 2, 3, 4, 6] + [N, M] * self.pick([0, 1, 2])
            shapes = [tuple(self.random.choices(extents, k=self.random.randint(1, 4))) for _ in range(2)]
            inputs = [b.var(TensorType(dtypes.FLOAT32, self.pick(shapes)), name) for name in "xy"]
            self.pool += inputs
            for _ in range(self.random.randint(3, 12)):
                with contextlib.suppress(IllTyped, Refusal, IndexError, ValueError, ZeroDivisionError):
                    made = self.pick(steps)(self.value())
                    size = sizes.substitute(made.tensor_type.size, {"n": 3, "m": 3})
                    if made.rank <= 5 and (not isinstance(size, int) or size < 4000):
                        self.pool.append(made)
            results = [b.Identity(each) for each in {self.pool[-1]: None, self.value(): None}]
            results.append(b.Shape(self.value()))
            b.define(MAIN, b.fn(scope, inputs, b.tuple_(results)))
        b.info = b.info._replace(outputs=tuple(Output(f"out{i}") for i in range(len(results))))
        b.commit()
        return b.module

    def value(self):
        return self.pool[-1] if self.chance(0.7) else self.pick(self.pool)

    def chance(self, share=0.5):
        return self.random.random() < share

    def axis(self, rank):
        return self.random.randrange(-rank, rank)

    def weights(self, *shape):
        return np.asarray(np.random.default_rng(self.random.randrange(99)).standard_normal(shape), np.float32)

    def size(self, x, axis):
        """A vector of one size, in one of its spellings."""
        b, axis = self.b, axis % x.rank
        if isinstance(x.shape[axis], int) and self.chance():
            return b.const([x.shape[axis]])
        return self.pick([
            lambda: b.Unsqueeze(b.Gather(b.Shape(x), axis), [0]),
            lambda: b.Slice(b.Shape(x), [axis], [axis + 1]),
            lambda: b.Cast(b.Cast(b.Gather(b.Shape(x), [axis - x.rank]), to=dtypes.INT32), to=dtypes.INT64),
        ])()  # fmt: skip

    def shape(self, x):
        return self.b.Shape(x) if self.chance() else self.b.Concat(*(self.size(x, a) for a in range(x.rank)), axis=0)

    def step_reshape(self, x):
        b, parts = self.b, [self.size(x, axis) for axis in range(x.rank)]
        at = self.random.randrange(x.rank)
        if self.chance():
            parts[at : at + 2] = [b.Mul(parts[at], parts[at + 1])]
        elif isinstance(x.shape[at], int) and x.shape[at] % 2 == 0:
            parts[at : at + 1] = [b.const([2]), b.Div(parts[at], 2)][:: self.pick([1, -1])]
        else:
            self.random.shuffle(parts)
            at = 0
        if at and self.chance(0.3):
            parts[0] = [0]
        if self.chance(0.4):
            parts[self.random.randrange(len(parts))] = [-1]
        return b.Reshape(x, b.Concat(*parts, axis=0))

    def step_reshape_back(self, x):
        model = self.pick([each for each in self.pool if each.tensor_type.size == x.tensor_type.size])
        return self.b.Reshape(x, self.shape(model), allowzero=int(self.b.info.opset >= 14 and self.chance()))

    def step_ones(self, x):
        ones = [axis - self.pick([0, x.rank]) for axis, size in enumerate(x.shape) if size == 1]
        if ones and self.chance(0.6):
            return self.b.Squeeze(x, [self.pick(ones)])
        return (
            self.b.Unsqueeze(x, [self.axis(x.rank + 1)])
            if self.chance(0.8)
            else self.b.Flatten(x, axis=self.axis(x.rank))
        )

    def step_transpose(self, x):
        earlier = [each.op.perm for each in self.pool if each.op.name == "Transpose" and each.rank == x.rank]
        if earlier and self.chance(0.7):
            perm = self.pick(earlier)
            return self.b.Transpose(x, perm=self.pick([perm, tuple(np.argsort(perm).tolist())]))
        return self.b.Transpose(x, perm=tuple(self.random.sample(range(x.rank), x.rank)))

    def step_shuffle(self, x):
        for _ in range(self.pick([3, 4, 5])):
            x = self.pick([self.step_transpose, self.step_transpose, self.step_reshape, self.step_ones])(x)
            self.pool += [x] * self.chance(0.1)
        return x

    def step_branch(self, x):
        b, outer = self.b, self.pool
        condition = b.Equal(self.size(x, self.axis(x.rank)), self.pick([1, 2, 3]))

        def branch():
            self.pool = [*outer, x]
            return b.Identity(self.pick([self.step_unary, self.step_slice, self.step_binary, self.step_reshape])(x))

        try:
            return b.if_(b.Not(condition) if self.chance() else condition, branch, branch)
        finally:
            self.pool = outer

    def step_slice(self, x):
        b, axis = self.b, self.axis(x.rank)
        start, end = self.pick([0, 0, 1, 2, -1, -2, -END]), self.pick([END, END, 1, 2, 3, -1, -2, -END])
        if self.chance(0.3):
            source = self.value()
            length = self.size(x, axis) if self.chance() else self.size(source, self.axis(source.rank))
            computed = b.Add(length, self.pick([0, 0, -1, -2, 1]))
            return b.Slice(x, *self.pick([([start], computed), (computed, [end])]), [axis])
        return b.Slice(x, [start], [end], [axis], [self.pick([1, 1, 1, 2, -1])])

    def step_parts(self, x):
        b, axis, count = self.b, self.axis(x.rank), self.pick([2, 2, 3])
        width = x.shape[axis] // count
        if not isinstance(width, int) or not width or width * count != x.shape[axis]:
            raise ValueError
        if self.chance():
            parts = [b.Slice(x, [i * width], [(i + 1) * width], [axis]) for i in range(count)]
        else:
            split = b.Split(x, [width] * count, axis=axis, outputs=count)
            parts = [b.item(split, i) for i in range(count)]
        step, state = self.pick([self.step_transpose, self.step_reshape, lambda part: part]), self.random.getstate()
        parts = [self.random.setstate(state) or step(part) for part in parts][:: self.pick([1, 1, -1])]
        return b.Concat(*parts, axis=self.pick([axis, self.axis(parts[0].rank)]))

    def step_concat(self, x):
        axis = self.axis(x.rank)
        others = [
            each for each in self.pool if each.rank == x.rank and np.all(np.delete(np.equal(each.shape, x.shape), axis))
        ]
        return self.b.Concat(
            *self.random.sample([x, *self.random.choices(others, k=2)], self.pick([1, 2, 3])), axis=axis
        )

    def step_gather(self, x):
        indices = self.pick([0, -1, [0], [[0]], [0, 1], [1, 0], [0, 1, 2]])
        return self.b.Gather(x, np.array(indices), axis=self.axis(x.rank))

    def step_pad(self, x):
        return self.b.Pad(x, self.random.choices([0, 0, 0, 1, 2], k=2 * x.rank), self.pick([None, 0.0, 1.5]))

    def step_expand(self, x):
        b, model = self.b, self.pick(self.pool)
        if self.chance():
            return b.Expand(x, self.shape(model))
        return b.Expand(x, b.Concat(*([2] if size == 1 else self.size(x, a) for a, size in enumerate(x.shape)), axis=0))

    def step_fill(self, x):
        value = Tensor(np.array([self.pick([0, 1, 2])], np.float32))
        return self.b.ConstantOfShape(self.shape(x), value=value)

    def step_unary(self, x):
        if self.chance(0.2):
            between = np.dtype(self.pick([np.float32, np.float64, np.int32, np.float16, bool]))
            return self.b.Cast(self.b.Cast(self.b.Floor(x), to=between), to=dtypes.FLOAT32)
        return getattr(self.b, self.pick(["Neg", "Neg", "Relu", "Abs", "Tanh", "Identity"]))(x)

    def step_binary(self, x):
        shape = [size if isinstance(size, int) and self.chance() else self.pick([1, 1, 2]) for size in x.shape]
        constant = self.pick([np.zeros, np.ones, lambda s, _: self.weights(*s)])(
            shape[self.pick([0, 1, 9]) :], np.float32
        )
        operands = [x, self.pick(self.pool) if self.chance() else constant][:: self.pick([1, -1])]
        if self.chance(0.15):
            return self.b.Where(self.b.Not(self.b.Less(*operands)), *operands)
        return getattr(self.b, self.pick(["Add", "Mul", "Sub", "Max"]))(*operands)

    def step_reduce(self, x):
        b, axis = self.b, self.axis(x.rank)
        if self.chance(0.3):
            return b.Softmax(x, axis=axis)
        if x.shape[axis] == 0:
            raise ValueError
        reduced = b.ReduceSum(x, [axis % x.rank], keepdims=self.pick([0, 1]))
        return b.Unsqueeze(reduced, [axis]) if not reduced.op.keepdims and self.chance() else reduced

    def step_product(self, x):
        b, depth = self.b, x.shape[-1]
        if not isinstance(depth, int) or not depth:
            raise ValueError
        if self.chance():
            products = [
                b.Add(b.MatMul(x, self.weights(depth, 4)), self.weights(4)) for _ in range(self.pick([1, 2, 3]))
            ]
            return b.Sum(*products)
        rows = b.Gemm(b.Reshape(x, [-1, depth]), self.weights(depth, 2), self.weights(2))
        return b.Reshape(rows, b.Concat(b.Slice(b.Shape(x), [0], [-1]), [2], axis=0))
