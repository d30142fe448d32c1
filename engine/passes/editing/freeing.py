"""Edits that open a size which was fixed when the model was exported."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

import numpy as np

from passlens.engine.errors import PassError
from passlens.engine.ir import Module, TensorType, Type, size_names, sizes
from passlens.engine.passes.editing.baked_sizes import BakedSizes
from passlens.engine.passes.editing.base import Arrays, Compute, Edit, EditCase
from passlens.engine.passes.editing.surgery import Surgery


class _Freeing(Edit):
    """The base of edits that turn one fixed size of some inputs into a named one."""

    needs_verifying = True

    def free(self, b: Surgery, axes: Mapping[str, int], name: str) -> None:
        if size_names.is_placeholder(name):
            raise PassError(f"{name!r} only says that a size is unknown; choose a name such as batch or length")
        fixed: dict[str, int] = {}
        for input_name, axis in axes.items():
            ref = b.input(input_name)
            shape = list(getattr(ref.type, "shape", None) or ())
            if not -len(shape) <= axis < len(shape):
                raise PassError(f"the input {input_name} is {ref.type}, which has no axis {axis}")
            if not isinstance(shape[axis], int) or shape[axis] == 0 or ref.has_default:
                raise PassError(
                    f"axis {axis} of the input {input_name}, which is {ref.type}, has no fixed size to free"
                )
            fixed[input_name], shape[axis] = shape[axis], sizes.named(name)
            b.restage(ref.id, ref.node._replace(type=ref.tensor_type.with_shape(shape)))
        if len(set(fixed.values())) > 1:
            listed = ", ".join(f"{size} in {each}" for each, size in fixed.items())
            raise PassError(f"these axes cannot be one size, since they are {listed}; name only those that are")
        b.repair = BakedSizes(b).repair


class FreeBatch(_Freeing):
    """Opens a fixed batch size, and repairs the shapes and constants that had it baked in."""

    example = """
    fn main(%x: f32[1, 4, 2, 3]) {
      %tokens = Transpose(Reshape(%x, [1, 4, 6]), perm=[0, 2, 1])
      %with_class = Concat(random f32[1, 1, 4], %tokens, axis=1)
      MatMul(Reshape(%with_class, [1, 28]), random f32[28, 3])
    }
    """
    #: The inputs that have the batch. Without them, all whose size on that axis is fixed.
    inputs: Sequence[str] = ()
    axis: int = 0
    #: What the size is called from now on.
    size: str = "batch"

    def edit(self, b: Surgery) -> None:
        if not (names := self._batched(b.module)):
            raise PassError(f"no input has a fixed size on axis {self.axis}, so there is no batch to free")
        self.free(b, dict.fromkeys(names, self.axis), self.size)

    def cases(self, before: Module, after: Module, feeds: Sequence[Arrays], compute: Compute) -> Iterator[EditCase]:
        """Feeds that are joined into one batch must each get the answer that they get alone."""
        batched = self._batched(before)
        axes = {name: _batch_axis(ref.type, self.size) for name, ref in Surgery(after, self.name).outputs}
        for rows in _batches(feeds, batched):
            answers = [compute(row) for row in rows]
            feed = {name: np.concatenate([row[name] for row in rows], self.axis) for name in batched}
            try:
                joined = {
                    name: answers[0][name] if axis is None else np.concatenate([each[name] for each in answers], axis)
                    for name, axis in axes.items()
                }
            except ValueError:  # their shapes depend on the data, so nothing says what the batch must give
                joined = {}
            yield EditCase({**rows[0], **feed}, joined)

    def _batched(self, module: Module) -> Sequence[str]:
        shapes = {r.node.value_name: getattr(r.type, "shape", None) or () for r in module.inputs if not r.has_default}
        has_axis = {name: shape for name, shape in shapes.items() if -len(shape) <= self.axis < len(shape)}
        return self.inputs or [name for name, shape in has_axis.items() if isinstance(shape[self.axis], int)]


class FreeSize(_Freeing):
    """Opens any fixed size of the inputs, such as a length or a height, and repairs what had it baked in."""

    example = """
    fn main(%x: f32[1, 5, 8]) {
      %heads = Transpose(Reshape(%x, [1, 5, 2, 4]), perm=[0, 2, 1, 3])
      Softmax(MatMul(%heads, Transpose(%heads, perm=[0, 1, 3, 2])))
    }
    """
    example_pipeline = "FreeSize(axes={x: 1}, size=length)"
    #: For each input that has the size, its axis.
    axes: Mapping[str, int]
    #: What the size is called from now on.
    size: str

    def edit(self, b: Surgery) -> None:
        self.free(b, self.axes, self.size)

    def cases(self, before: Module, after: Module, feeds: Sequence[Arrays], compute: Compute) -> Iterator[EditCase]:
        """Nothing says what the model must give at another size, so at twice and three times it only has to run."""
        yield from super().cases(before, after, feeds, compute)
        for times in 2, 3:
            longer = {name: np.concatenate([feeds[0][name]] * times, axis) for name, axis in self.axes.items()}
            yield EditCase({**feeds[0], **longer}, {})


def _batch_axis(new: Type, size: str) -> int | None:
    """The axis of an output that holds the batch: by its type, or else the first one of which that says nothing."""
    if not isinstance(new, TensorType) or new.shape is None:
        return 0 if isinstance(new, TensorType) else None
    named = (axis for axis, dim in enumerate(new.shape) if any(each.name == size for each in sizes.symbols(dim)))
    return next(named, next((axis for axis, dim in enumerate(new.shape) if sizes.unknowns(dim)), None))


def _batches(feeds: Sequence[Arrays], batched: Sequence[str]) -> Iterator[list[Arrays]]:
    """The feeds in groups of three and two, and the first one alone. Shifted copies fill up a group."""
    waiting = list(feeds)
    for number, count in enumerate(cycle((3, 2))):
        if not waiting and number >= 2:
            break
        first = waiting.pop(0) if waiting else feeds[0]
        rows = [first]
        while len(rows) < count:
            if waiting and all(np.shape(waiting[0][name]) == np.shape(first[name]) for name in batched):
                source, shift = waiting.pop(0), 0
            else:
                source, shift = first, len(rows)
            rows.append({**first, **{name: np.roll(source[name], shift) for name in batched}})
        yield rows
    yield [feeds[0]]
