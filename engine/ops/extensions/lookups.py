"""Operators that search tables and hash or cut text."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from passlens.engine.errors import IllTyped, NoKernel
from passlens.engine.ir import UNSIZED, Array, Builder, Family, Operator, Ref, TensorType, dtypes
from passlens.engine.ops.common.staging import as_int64
from passlens.engine.ops.foreign import Rare

_MAX_HASH_BITS = 32


class IndexOf(Operator):
    """For each query, its first position in a vector of keys, or -1. Operands: the keys, the queries."""

    family = Family.MOVEMENT
    moves_data = True

    def infer(self, keys: TensorType, queries: TensorType) -> TensorType:
        if keys.dtype != queries.dtype or keys.rank not in (1, None):
            raise IllTyped("the keys are not a vector of the queries' element type")
        return queries.with_dtype(dtypes.INT64)

    def run(self, keys: Array, queries: Array) -> Array:
        positions = _first_positions(keys)
        return np.array([positions.get(each, -1) for each in queries.ravel().tolist()], np.int64).reshape(queries.shape)

    def lower(self, b: Builder, keys: Ref, queries: Ref) -> Ref:
        is_text = keys.dtype == dtypes.STRING
        if not keys.is_const or not keys.tensor.size:  # each query is compared with each key
            matches = b.Cast(b.Equal(b.Unsqueeze(queries, [-1]), keys), to=dtypes.INT32)
            ranked = b.Pad(b.Add(matches, matches), [1, 0], np.int32(1), [-1])
            return b.Sub(b.ArgMax(ranked, axis=-1, keepdims=0), 1)
        positions = _first_positions(keys.array)
        attributes = (
            ("default_int64", -1),
            ("keys_strings" if is_text else "keys_int64s", tuple(positions)),
            ("values_int64s", tuple(positions.values())),
        )
        encoder = Rare(op_type="LabelEncoder", domain="ai.onnx.ml", attributes=attributes, version=2)
        return b.add(encoder, queries if is_text else as_int64(b, queries))


def _first_positions(keys: Array) -> dict[object, int]:
    return {key: position for position, key in reversed(list(enumerate(keys.tolist())))}


class SkipGrams(Operator):
    """The sequences of `size` words of a sentence, with at most `max_skip` words left out between neighbours."""

    size: int
    max_skip: int = 0
    #: The shorter sequences are given too, each after those that continue it.
    include_shorter: int = 0

    def infer(self, sentence: TensorType) -> TensorType:
        if sentence.dtype != dtypes.STRING or self.size < 1:
            raise IllTyped("it needs a string, and a size of at least 1")
        return sentence.with_shape((UNSIZED,))

    def run(self, sentence: Array) -> Array:
        words = [word.decode() for word in sentence.item(0).encode().split()]  # only ASCII spaces part words

        def from_word(start: int, before: tuple[str, ...]) -> Iterator[str]:
            gram = (*before, words[start])
            if len(gram) < self.size:
                for following in range(start + 1, min(start + self.max_skip + 2, len(words))):
                    yield from from_word(following, gram)
            if self.include_shorter or len(gram) == self.size:
                yield " ".join(gram)

        starts = range(len(words) if len(words) >= self.size else 0)
        return np.array([gram for start in starts for gram in from_word(start, ())], object)


class LshProjection(Operator):
    """Locality-sensitive hashing: for each seed, the sign of the weighted sum of the rows' FarmHash fingerprints.

    Operands: the seeds [functions, bits], the rows, and optionally a weight for each row.
    """

    #: The bits of each function are one number, offset by the function's position.
    sparse: int = 0

    def infer(self, seeds: TensorType, rows: TensorType, weights: TensorType | None = None) -> TensorType:
        functions, bits = seeds.static_shape  # type: ignore[misc]
        if bits > _MAX_HASH_BITS:
            raise IllTyped(f"a function has at most {_MAX_HASH_BITS} bits")
        return TensorType(dtypes.INT32, (functions if self.sparse else functions * bits,))

    def run(self, seeds: Array, rows: Array, weights: Array | None = None) -> Array:
        try:
            from farmhash import fingerprint64  # type: ignore[import-untyped]
        except ImportError as error:
            raise NoKernel("LshProjection needs FarmHash; install it with `pip install pyfarmhash`") from error
        data = np.frombuffer(_stored(rows), np.uint8)
        items = data[: data.size - data.size % len(rows)].reshape(len(rows), -1)
        prints = [[fingerprint64(seed.tobytes() + item.tobytes()) for item in items] for seed in seeds.ravel()]
        terms = np.array(prints, np.uint64).view(np.int64).astype(np.float64)
        bits = ((terms if weights is None else terms * weights).sum(1) > 0).reshape(seeds.shape)
        if not self.sparse:
            return bits.ravel().astype(np.int32)
        functions, width = seeds.shape
        return np.asarray(bits @ 2 ** np.arange(width)[::-1] + np.arange(functions) * 2**width).astype(np.int32)


def _stored(array: Array) -> bytes:
    """The bytes of a tensor in LiteRT, which puts the count of strings and their offsets before them."""
    if array.dtype != dtypes.STRING:
        return array.tobytes()
    texts = [text.encode() for text in array.ravel()]
    offsets = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
    return np.array([len(texts), *offsets], "<i4").tobytes() + b"".join(texts)
