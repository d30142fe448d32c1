"""Parsing the parts of IR text that need no context: sizes, types, attribute values and tensors."""

from __future__ import annotations

import base64
import difflib
import json
import math
import operator
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from lark import Token, Transformer, v_args

from passlens.engine.errors import IllTyped, ModelError
from passlens.engine.formats import limits, wellformed
from passlens.engine.formats.external_data import WeightFiles
from passlens.engine.formats.options import LoadOptions, MissingWeights
from passlens.engine.formats.text.literal_printer import KEYWORDS
from passlens.engine.ir import (
    ANY,
    OPERATORS,
    Container,
    Dim,
    DType,
    FunctionType,
    Operator,
    Quantisation,
    Tensor,
    TensorType,
    TupleType,
    Type,
    dtypes,
    sizes,
)
from passlens.engine.ir.inference import MAX_TYPE_DEPTH
from passlens.engine.ops import MissingData

_LONGEST_SIZE = 1000
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}
_KINDS = {keyword: name for name, keyword in KEYWORDS.items()}
_MALFORMED = (ValueError, TypeError, OverflowError, ZeroDivisionError)
_Value = TypeVar("_Value")


class Attribute(NamedTuple):
    """One `key=value` argument in IR text."""

    key: Token
    value: Any


class Notes(NamedTuple):
    """The notes between < and > in IR text, as fields of a `Node`."""

    start: Token
    fields: dict[str, Any]


def error_at(token: Any, message: str) -> ModelError:
    return ModelError(f"line {token.line}, column {token.column}: {message}")


@contextmanager
def blaming(token: Token, what: str) -> Iterator[None]:
    """Report a value that Python or numpy rejects at its place in the text."""
    try:
        yield
    except (*_MALFORMED, IllTyped) as error:
        raise error_at(token, f"this is not a valid {what}: {str(error)[:200]}") from error


def unquoted(token: Token, text: str | None = None) -> str:
    """A name, which may be written as a JSON string."""
    text = str(token) if text is None else text
    if not text.startswith('"'):
        return text
    with blaming(token, "string"):
        return json.loads(text).encode().decode()  # JSON can spell half of a character


def keywords(arguments: Sequence[Any]) -> dict[str, Any]:
    """The `key=value` pairs among `arguments`."""
    found: dict[str, Any] = {}
    for argument in arguments:
        if type(argument) is Attribute:
            key = unquoted(argument.key, argument.key[:-1].rstrip())
            if key in found:
                raise error_at(argument.key, f"{key} is given twice")
            found[key] = argument.value
    return found


def make_operator(name: Token, attrs: dict[str, Any]) -> Operator:
    kind = OPERATORS.get(_KINDS.get(name, name))
    if kind is None or not (kind.computes or name in _KINDS):
        nearest = difflib.get_close_matches(name[:80], [each for each in OPERATORS if OPERATORS[each].computes], 1)
        hint = f"did you mean {nearest[0]}?" if nearest else "a function is called as @name(...)"
        raise error_at(name, f"there is no operator {name[:80]}; {hint}")
    with blaming(name, "operator"):
        return wellformed.operator(kind, attrs)


@v_args(inline=True)
class Literals(Transformer[Token, Any]):
    """The parser's callbacks for literals. A grammar rule that has no method here stays a tree."""

    def __init__(self) -> None:
        super().__init__(visit_tokens=False)
        self.begin(None, LoadOptions())

    def begin(self, supply_elided: Callable[[TensorType], Tensor] | None, options: LoadOptions) -> None:
        """Start on a new text."""
        self._supply_elided = supply_elided
        self._files = WeightFiles(options)
        self._may_lack_weights = options.without_weights
        self._draws: Counter[str] = Counter()
        self._generated = 0
        #: By identity, each value that holds others, and how deep they lie.
        self._depths: dict[int, tuple[object, int]] = {}

    def integer(self, token: Token) -> int:
        with blaming(token, "size"):
            if (size := int(token)) >= 2**63:
                raise ValueError("it must be below 2**63")
            return size

    def named_size(self, token: Token) -> Dim:
        return sizes.named(unquoted(token))

    def unknown_size(self, token: Token) -> Dim:
        return sizes.unknown(token[1:])

    def negated(self, dim: Dim) -> Dim:
        return -dim

    def arithmetic(self, left: Dim, sign: Token, right: Dim) -> Dim:
        with blaming(sign, "size"):
            return _short(_ARITHMETIC[sign](left, right))

    def size_function(self, name: Token, *dims: Dim) -> Dim:
        if name not in sizes.FUNCTIONS:
            raise error_at(name, f"a size may use min, max and broadcast, but not {name[:80]}")
        with blaming(name, "size"):
            return reduce(lambda left, right: _short(sizes.FUNCTIONS[name](left, right)), dims)

    def dtype(self, token: Token) -> DType:
        if token not in dtypes.SHORT_NAMES:
            raise error_at(token, f"there is no element type {token[:80]}; they are {', '.join(dtypes.SHORT_NAMES)}")
        return dtypes.dtype_of(str(token))

    def tensor_type(self, token: Token, *parts: Any) -> TensorType:
        *dims, quant = parts
        if any(type(dim) is int and dim < 0 for dim in dims):
            raise error_at(token, "a size cannot be negative; write ? for one that is unknown")
        self._last_type = token
        dtype, shape = self.dtype(token), None if dims == ["..."] else tuple(dims)
        with blaming(token, "type"):
            return wellformed.tensor_type(TensorType(dtype, shape, None, _stored_as(quant, dtype)))

    def tuple_type(self, *fields: Type) -> Type:
        return self._holding(TupleType(fields), fields)

    def function_type(self, *parts: Type) -> Type:
        return self._holding(FunctionType(parts[:-1], parts[-1]), parts)

    def container_type(self, kind: Token, element: Type) -> Type:
        return self._holding(Container(str(kind), element), [element])

    def any_type(self) -> Type:
        return ANY

    def quantisation(self, start: Token, *attributes: Attribute) -> Quantisation:
        def made(scale: Any, zero_point: Any = 0, axis: int | None = None, dtype: DType = dtypes.dtype_of("i8")) -> Any:  # noqa: B008
            scales, zero_points = np.broadcast_arrays(np.array(scale, float, ndmin=1), np.array(zero_point, int))
            return Quantisation(dtype, tuple(scales.tolist()), tuple(zero_points.tolist()), axis)

        with blaming(start, "quant(scale=, zero_point=, axis=, dtype=)"):
            return made(**keywords(attributes))

    def number(self, token: Token) -> float:
        if token.type == "TRUTH":
            return token == "true"
        with blaming(token, "number"):
            fits = token.lstrip("+-").isdigit() and -(1 << 63) <= int(token) < 1 << 64
            return int(token) if fits else float(token)

    def string(self, token: Token) -> str:
        return unquoted(token)

    def word(self, token: Token) -> str | None:
        return None if token == "none" else str(token)

    def bytes_(self, token: Token) -> bytes:
        with blaming(token, "base64 string"):
            return base64.b64decode(token[2:-1], validate=True)

    def values(self, *values: Any) -> tuple[Any, ...]:
        return self._holding(values, values)

    def list(self, *members: Any) -> tuple[Any, ...]:
        return members

    def elements(self, elements: Any) -> Any:
        return elements

    def attribute(self, key: Token, value: Any) -> Attribute:
        return Attribute(key, value)

    def notes(self, start: Token, *attributes: Attribute) -> Notes:
        own = [each for each in attributes if each.key[:-1].rstrip() in ("name", "span")]
        fields: dict[str, Any] = {key: str(value) for key, value in keywords(own).items()}
        if annotations := keywords([each for each in attributes if not any(each is field for field in own)]):
            with blaming(start, "note"):
                fields["annotations"] = wellformed.notes(annotations)
        return Notes(start, fields)

    def operator(self, name: Token, *parts: Any) -> Operator:
        op = make_operator(name, keywords(parts))
        return self._holding(op, op.attrs.values())

    def literal(self, token: Token, elements: Any, quant: Quantisation | None) -> Tensor:
        dtype = self.dtype(token)
        with blaming(token, f"{token} tensor"), np.errstate(over="ignore"):
            given = np.array(elements, object)
            kinds = (str,) if dtype == dtypes.STRING else (int, float) if "f" in token or "c" in token else (int,)
            if wrong := [each for each in given.ravel() if not isinstance(each, kinds)]:
                ragged = isinstance(wrong[0], tuple)
                raise ValueError("its rows differ in length" if ragged else f"it cannot hold {wrong[0]!r}")
            array = np.array(elements, dtype)
            if not dtypes.is_float(dtype) and dtype.kind != "c" and array.tolist() != given.tolist():
                raise ValueError("an element is out of range")
            quant = wellformed.given_type(TensorType(dtype, array.shape, None, _stored_as(quant, dtype))).quant
        return Tensor(array, quant)

    def random(self, *parts: Any) -> Tensor:
        type_: TensorType = parts[-1]
        shape, dtype = self._generated_shape(type_), type_.dtype

        def drawn(low: float | None = None, high: float | None = None, seed: int | None = None) -> Any:
            if seed is None:  # counting by type keeps a weight the same when others come and go
                seed = self._draws[str(type_)]
                self._draws[str(type_)] += 1
            generator = np.random.default_rng([zlib.crc32(str(type_).encode()), seed])
            if dtypes.is_float(dtype):
                return generator.uniform(-1 if low is None else low, 1 if high is None else high, shape)
            least, most = (0, 1) if dtype == dtypes.BOOL else (0, 15) if dtype.name.startswith("u") else (-8, 7)
            return generator.integers(
                int(least if low is None else low), int(most if high is None else high) + 1, shape
            )

        with blaming(self._last_type, "random(low=, high=, seed=) tensor"), np.errstate(over="ignore"):
            return Tensor(np.asarray(drawn(**keywords(parts))).astype(dtype), type_.quant)

    def filled(self, word: Token, type_: TensorType) -> Tensor:
        shape = self._generated_shape(type_)
        with blaming(word, "tensor"):
            return Tensor(np.full(shape, word == "ones", type_.dtype), type_.quant)

    def data(self, type_: TensorType, encoded: Token) -> Tensor:
        shape = self._static_shape(type_)
        with blaming(encoded, f"{type_} in base64"):
            stored = base64.b64decode(encoded[1:-1], validate=True)
            return Tensor(np.frombuffer(stored, type_.dtype).reshape(shape), type_.quant)

    def external(self, *parts: Any) -> Tensor:
        type_: TensorType = parts[-1]
        size = math.prod(self._static_shape(type_))

        def read(file: str, offset: int = 0) -> Tensor:
            if not (isinstance(file, str) and file and type(offset) is int and offset >= 0):
                raise ValueError("file must be a name, and offset a count of bytes")
            try:
                data = self._files.named(file)
            except MissingWeights:
                if not self._may_lack_weights:
                    raise
                return Tensor.derived(MissingData(weight=str(type_), file=file, offset=offset), (), type_)
            if type_.dtype != dtypes.STRING and (end := offset + dtypes.stored_bytes(type_.dtype, size)) > len(data):
                raise ValueError(f"{file} has {len(data)} bytes, and this {type_} ends at {end}")
            return Tensor.at(data, offset, type_)

        with blaming(self._last_type, "external(file=, offset=) tensor"):
            return read(**keywords(parts))

    def elided(self, word: Token, type_: TensorType) -> Tensor:
        if self._supply_elided is None:
            message = (
                f"the elements of this {type_} were left out for display; save the model as a .ir file to keep them"
            )
            raise error_at(word, message)
        self._static_shape(type_)
        return self._supply_elided(type_)

    def derived(self, type_: TensorType, name: Token, *arguments: Any) -> Tensor:
        op = make_operator(name, keywords(arguments))
        operands = [each if isinstance(each, Tensor) else None for each in arguments if type(each) is not Attribute]
        with blaming(name, "derived constant"):
            return wellformed.derived(op, operands, type_)

    def _holding(self, value: _Value, parts: Iterable[Any]) -> _Value:
        """Check the depth of a nested value.

        Types and attributes are compared and printed by recursion, so their depth has a limit.
        """
        depth = 1 + max((self._depths[id(part)][1] for part in parts if id(part) in self._depths), default=0)
        if depth > MAX_TYPE_DEPTH:
            raise ModelError(f"a type or an attribute is nested more than {MAX_TYPE_DEPTH} deep")
        self._depths[id(value)] = value, depth
        return value

    def _static_shape(self, type_: TensorType) -> tuple[int, ...]:
        if type_.static_shape is None:
            raise error_at(self._last_type, f"the sizes of a constant must be numbers, unlike those of {type_}")
        with blaming(self._last_type, "type"):
            wellformed.given_type(type_)
        return type_.static_shape

    def _generated_shape(self, type_: TensorType) -> tuple[int, ...]:
        shape = self._static_shape(type_)
        self._generated += math.prod(shape)
        if type_.dtype == dtypes.STRING:
            raise error_at(self._last_type, 'strings must be written out, as in string["a", "b"]')
        if self._generated > limits.MAX_GENERATED:
            raise error_at(
                self._last_type, f"random, zeros and ones may make at most {limits.MAX_GENERATED:,} elements"
            )
        return shape


def _stored_as(quant: Quantisation | None, dtype: DType) -> Quantisation | None:
    return quant and wellformed.quantisation(quant._replace(dtype=dtype))


def _short(dim: Dim) -> Dim:
    if len(str(dim)) > _LONGEST_SIZE:
        raise ValueError(f"written out, it is longer than {_LONGEST_SIZE:,} characters")
    return dim
