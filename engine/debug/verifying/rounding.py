"""How far rounding could move each element of a result, measured by computing it again with noise in the arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from passlens.engine.debug.verifying.comparison import distances, epsilon, tensors_in
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import Program
from passlens.engine.execute.checking import CheckingProgram
from passlens.engine.execute.values import map_arrays
from passlens.engine.ir import Array, Kernel, Operator, Ref, dtypes
from passlens.engine.ops import Resize, Sigmoid

#: The relative noise on each result of arithmetic: some 30 roundings of a float32. A narrower float gets two.
NOISE = 4e-6
_SAMPLES = 12
_TELLING_SAMPLES = 4
#: A prime, so that the noise does not fall in step with a tensor's axes.
_TABLE_LENGTH = 65_521
_SMALL = 4096
#: From here on a float32 has no fraction, however it was rounded.
_ALWAYS_WHOLE = 2**23
#: Floats so few may be sizes or scales, which noise can make invalid.
_FEW = 8
#: Two runtimes round a quantised result to different steps in about this share of its elements.
_OTHER_STEP = 0.25
#: The most that an approximate kernel which a rewrite brings in may move an output.
_TINY = 1e-6


class MeasuredRounding:
    """How far rounding moves what `compute` gives when it runs `program`. Nothing runs until it is asked to measure.

    With `across_runtimes`, quantised results move by a step too. `given` has the ids of the values that `compute`
    takes as they are. Those that the model computes have been rounded on their way, and get noise when they are read.
    With `only_approximations`, only the operators that have an `absolute_error` get noise.
    With `exact_sigmoid`, a Sigmoid has only relative noise. That suits two sides that both run the executor's.
    """

    def __init__(
        self,
        program: Callable[[], CheckingProgram],
        compute: Callable[[Program], Mapping[str, Any]],
        plain: Mapping[str, Any] | None = None,
        across_runtimes: bool = False,
        given: Container[int] = (),
        only_approximations: bool = False,
        exact_sigmoid: bool = False,
    ) -> None:
        self._program, self._compute, self._plain = program, compute, plain
        self._noise = _Noise(across_runtimes, given, only_approximations, exact_sigmoid)
        self._moved: dict[str, Array] = {}
        self._taken = 0
        self.is_telling = False

    def of(self, name: str) -> Array | None:
        return self._moved.get(name)

    def measure_again(self) -> bool:
        if self._taken == _SAMPLES:
            return False
        try:
            self._plain = self._plain or self._compute(self._program())
        except ExecutionError:
            self._taken = _SAMPLES
            return False
        # Each noise comes with both signs, so that a value that lies at a step is sure to cross it once.
        group, place = divmod(self._taken, 4)
        self._noise.restart(2 * group + place % 2, 1 if place < 2 else -1)
        self._taken += 1
        self.is_telling = self._taken >= _TELLING_SAMPLES
        try:
            noisy = dict(tensors_in(self._compute(self._program().wrapping(self._noise.wrap))))
        except ExecutionError:
            noisy = {}
        for name, plain in tensors_in(self._plain):
            if name in noisy and noisy[name].shape == plain.shape:
                with np.errstate(all="ignore"):
                    self._moved[name] = np.maximum(distances(plain, noisy[name]), self._moved.get(name, 0))
            else:
                self._noise.spares_few = True
        return True


class WithApproximations:
    """The rounding of the original, and the absolute error of the kernels that the other side approximates.

    That error counts only while it is tiny, so a rewrite that magnifies it is not excused by it.
    """

    def __init__(
        self,
        original: MeasuredRounding,
        program: Callable[[], CheckingProgram],
        compute: Callable[[Program], Mapping[str, Any]],
    ) -> None:
        self._original, self._other = original, MeasuredRounding(program, compute, only_approximations=True)

    @property
    def is_telling(self) -> bool:
        return self._other.is_telling

    def of(self, name: str) -> Array | None:
        moved, other = self._original.of(name), self._other.of(name)
        if moved is None or other is None or moved.shape != other.shape:
            return moved
        return np.maximum(moved, np.minimum(other, _TINY))

    def measure_again(self) -> bool:
        return self._original.measure_again() | self._other.measure_again()


def _rounds(op: Operator) -> bool:
    """Resize counts as moving data, but it may interpolate."""
    return isinstance(op, Resize) or (op.computes and not op.rearranges and not op.moves_data)


class _Noise:
    """Noise of the size of rounding, which is added to the results of kernels."""

    def __init__(
        self, across_runtimes: bool, given: Container[int], only_approximations: bool, exact_sigmoid: bool
    ) -> None:
        self._across_runtimes = across_runtimes
        self._given = given
        self._only_approximations = only_approximations
        self._exact_sigmoid = exact_sigmoid
        self.spares_few = False
        self.restart(0, 1)

    def restart(self, seed: int, sign: int) -> None:
        self._random, self._sign = np.random.default_rng(seed), sign

    def wrap(self, ref: Ref, kernel: Kernel) -> Kernel:
        op = ref.node.op
        if not _rounds(op) or (self._only_approximations and not op.absolute_error):
            return kernel
        # A sum inside an operator rounds relative to its terms. Noise on the operands stands for that.
        # Another runtime may also have kept a float16 wider than it shows it.
        is_widened = self._across_runtimes and getattr(ref.type, "dtype", None) == dtypes.FLOAT16
        rounded = _data_operands(ref)
        if op.pointwise and not is_widened:
            computed = (
                at for at, each in enumerate(ref.inputs) if each and each.op.computes and each.id in self._given
            )
            rounded = rounded.intersection(computed)

        disturbed = partial(self._disturbed, is_summed=op.sums_products)
        absolute = 0 if self._exact_sigmoid and isinstance(op, Sigmoid) else op.absolute_error or None

        def noisy(*arrays: Any) -> Any:
            operands = (disturbed(x) if at in rounded else x for at, x in enumerate(arrays))
            result = kernel(*operands)
            result = np.asarray(result) if isinstance(result, np.generic) else result
            if self._across_runtimes and op.quant is not None:
                return map_arrays(result, self._stepped)
            return map_arrays(result, partial(disturbed, absolute=absolute))

        return noisy

    def _drawn(self, like: Array) -> Array:
        """Numbers of either sign and of a size from 0.5 to 1."""
        start = int(self._random.integers(_TABLE_LENGTH))
        return np.resize(_table()[start : start + min(like.size, _TABLE_LENGTH)], like.shape)

    def _disturbed(self, value: Any, absolute: float | None = None, is_summed: bool = False) -> Any:
        """Whole numbers stay, since they may be sizes, masks or indices.

        In a sum of products only small ones do, and in the result of a kernel with an `absolute` error none does.
        """
        if not isinstance(value, np.ndarray) or not dtypes.is_float(value.dtype):
            return value
        if self.spares_few and value.size <= _FEW:
            return value
        wide = value.astype(np.float32) if value.dtype.itemsize < 4 else value
        probe = wide if value.size <= _SMALL else wide.flat[:: value.size // 64]
        is_whole = (probe == np.rint(probe)) & (absolute is None)
        if is_summed:
            is_whole &= np.abs(probe) < _ALWAYS_WHOLE
        if is_whole.all():
            return value
        noise = self._drawn(value)
        noise *= self._sign * max(NOISE, 2 * epsilon(value.dtype))
        moved = wide + noise * (np.abs(wide) + absolute / NOISE if absolute else wide)
        kept = np.isinf(wide) | is_whole if value.size <= _SMALL else np.isinf(wide)
        return np.where(kept, wide, moved).astype(value.dtype, copy=False)

    def _stepped(self, stored: Array) -> Array:
        noise, limits = self._drawn(stored), np.iinfo(stored.dtype)
        steps = np.sign(noise) * self._sign * (np.abs(noise) > 1 - _OTHER_STEP / 2)
        return np.clip(stored + steps.astype(np.int64), limits.min, limits.max).astype(stored.dtype)


def _data_operands(ref: Ref) -> set[int]:
    """The positions of the operands that are neither constants nor settings."""
    static = ref.op.static_operands
    return {at for at, each in enumerate(ref.inputs) if each and not each.is_const and at not in static}


@cache
def _table() -> Array:
    """Twice over, so that a slice may start anywhere."""
    random = np.random.default_rng(0)
    once = random.uniform(0.5, 1, _TABLE_LENGTH) * random.choice([-1, 1], _TABLE_LENGTH)
    return np.tile(once.astype(np.float32), 2)
