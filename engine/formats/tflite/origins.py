"""The builtin that a group of nodes was read from.

The reader spells many builtins as several nodes, and passes see only those. Each result of such a builtin carries its
*origin*: the builtin, its options, where in the group its operands enter, and a digest of the group. As long as the
nodes under that result have that digest, they still are that builtin, on whatever operands they now read. Once a pass
has changed one of them the origin is void, and the nodes are written one by one.
"""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from passlens.engine.formats.tflite.calls import Argument, Blockwise, BuiltinCall, Constant, HashTable, State
from passlens.engine.formats.tflite.marks import GRID, HIDE_STATE, ORIGIN, PART, of_value
from passlens.engine.formats.tflite.operation import Operation
from passlens.engine.formats.tflite.operator_options import custom_bytes, options_by_name
from passlens.engine.formats.tflite.tensors import DeclaredTensor
from passlens.engine.formats.tflite.variables import is_handle, key_of
from passlens.engine.ir import (
    ANY,
    Const,
    Quantisation,
    Ref,
    Refusal,
    Structure,
    Tensor,
    TensorType,
    Type,
    dtypes,
    types,
)
from passlens.engine.ir.annotations import Annotation
from passlens.engine.ops import Unsupported

#: A translation may have read the elements of a constant operand with at most this many.
_INSPECTED_ELEMENTS = 64
_MOST_NODES = 4096


class BuiltinOrigin(NamedTuple):
    """A builtin that still stands for a node."""

    #: The same for all results of one operator of the file.
    serial: int
    #: Which of its results the node is.
    result: int
    #: The operands that lie under this result, by position. Another result may have the rest.
    found: dict[int, Ref | Constant]
    record: dict[str, Any]

    @property
    def has_state(self) -> bool:
        return any(isinstance(each, dict) and "data" not in each for each in self.record["operands"])

    def call(self, found: dict[int, Ref | Constant]) -> BuiltinCall | None:
        """The call, or None if an operand is not among those `found`."""
        record, operands = self.record, list[Argument]()
        for position, kept in enumerate(record["operands"]):
            if kept == "found" and position not in found:
                return None
            operands.append(found[position] if kept == "found" else kept and _kept_operand(kept))
        for position, size, scales, zero_points in record["blocks"]:
            operands[position] = Blockwise(operands[position], size, operands[scales], operands[zero_points])
        if record["name"] == "HASHTABLE_FIND" and record["custom"] is None:
            operands[0] = HashTable(*(each.tensor for each in operands[-2:]))  # type: ignore[union-attr]
        options = {name: _decoded(value) for name, value in record["options"].items()}
        return BuiltinCall(
            record["name"],
            tuple(operands[: record["count"]]),
            options,
            tuple(map(_read_type, record["results"])),
            _decoded(record["custom"]),
            tuple(map(_kept_operand, record["intermediates"])),  # type: ignore[arg-type]
            record["version"],
            record["table"],
            dict(record["subgraphs"]),
        )


def origin_of(ref: Ref, mark: Annotation[str] = ORIGIN) -> BuiltinOrigin | None:
    """The origin of a node, if it has one that no pass has voided."""
    if (text := mark.of(ref.node)) is None:
        return None
    try:
        record = _parsed(text)
        entries, found = dict(record["entries"]), dict[int, Ref | Constant]()

        def enters(step: int, node: Ref) -> bool:
            if step not in entries:
                return False
            for position in entries[step]:
                operand = _as_stored(node, record["derivations"]) if position < 0 else node
                if found.setdefault(max(position, ~position), operand) != operand:
                    raise ValueError
            return True

        if _digest(ref, enters, record["name"]) != record["digest"]:
            return None
        origin = BuiltinOrigin(record["serial"], record["result"], found, record)
        origin.call(found)
    except (ValueError, TypeError, LookupError, AttributeError, Refusal):  # IR text may hold anything here
        return None
    return origin


def note_origin(
    n: Operation,
    values: list[Ref],
    is_custom: bool,
    version: int,
    mark: Annotation[str] = ORIGIN,
    subgraphs: Mapping[str, str] = {},
) -> None:
    """Mark the staged results of an operator with their origin, and the nodes between them and its operands."""
    b, inputs, blocks = n.b, list(n.inputs), []
    if not values or any(value.id < n.first_id or value.is_const for value in values):
        return
    operands = list(map(n.as_in_file, range(len(inputs))))
    for position, index in enumerate(n.inputs):
        if index >= 0 and (block := n.graph.declared(index).blocks):
            blocks.append((position, block.size, len(inputs), len(inputs) + 1))
            inputs += block.scales, block.zero_points
            operands += map(n.graph.values.get, inputs[-2:])
    if n.name == "HASHTABLE_FIND" and not isinstance(
        values[0].op, Unsupported
    ):  # it takes the table's content in its place
        inputs, operands = [-1, *inputs[1:], -1, -1], [None, *operands[1:], *n.graph.reader.hash_tables[key_of(n)]]
    if any(operand and is_handle(operand) for operand in operands):
        return
    groups = list(filter(None, (_group(value, operands, n) for value in values)))
    if len(groups) < len(values):
        return
    found = {max(at, ~at) for group in groups for positions in group.entries.values() for at in positions}
    kept = [
        "found" if position in found else _keep(n, index, operands[position]) for position, index in enumerate(inputs)
    ]
    if any(each is None and index >= 0 for each, index in zip(kept, inputs, strict=True)):
        return
    table, options = options_by_name(n.table)
    record = {
        "name": n.name,
        "table": table,
        "options": {name: _encoded(value) for name, value in options.items()},
        "custom": _encoded(custom_bytes(n.table)) if is_custom else None,
        "version": version,
        "subgraphs": subgraphs,
        "serial": n.first_id,
        "count": len(n.inputs),
        "operands": kept,
        "blocks": blocks,
        "results": list(map(_declared_type, n.results)),
        "intermediates": [_state(n.graph.declared(index)) for index in n.table.numbers("intermediates")],
    }
    for result, (value, group) in enumerate(zip(values, groups, strict=True)):
        for part in group.parts if mark is ORIGIN else ():
            b.annotate(part, **PART.set_to(True))
        own = {"entries": list(group.entries.items()), "derivations": group.derivations, "digest": group.digest}
        b.annotate(value, **mark.set_to(json.dumps(record | own | {"result": result}, separators=(",", ":"))))


class _Group(NamedTuple):
    """The nodes between one result of an operator and its operands."""

    #: The positions of the operands that enter at each step of the digest. Complemented for a derived constant.
    entries: dict[int, list[int]]
    #: The operators of those derivations.
    derivations: list[str]
    parts: list[Ref]
    digest: str = ""


def _group(value: Ref, operands: list[Ref | None], n: Operation) -> _Group | None:
    """None if the result depends on anything but the operands."""
    group, positions, stored = _Group({}, [], []), dict[int, list[int]](), dict[int, list[int]]()
    for position, operand in enumerate(operands):
        if operand:
            positions.setdefault(operand.id, []).append(position)
            stored.setdefault(id(operand.tensor) if operand.is_const else 0, []).append(~position)

    def enters(step: int, node: Ref) -> bool:
        if node.id in positions:
            group.entries[step] = positions[node.id]
        elif node.is_const:
            if (derivation := node.tensor.derivation) and (same := stored.get(id(derivation.operands[0]))):
                group.entries[step] = same
                group.derivations.append(repr(derivation.op))
        elif node.id < n.first_id:
            raise ValueError
        elif step:
            group.parts.append(node)
        return step in group.entries

    try:
        return group._replace(digest=_digest(value.graph[value.id], enters, n.name))
    except ValueError:
        return None


def _digest(root: Ref, enters: Callable[[int, Ref], bool], builtin: str) -> str:
    """A digest of the nodes from `root` down to the operands. `enters` is asked at each step whether it is at one."""
    digest, seen, waiting = hashlib.blake2b(digest_size=8), dict[int, int](), list[Ref | None]([root])
    is_opaque = isinstance(root.op, Unsupported)  # nothing was assumed of its operands
    for step, node in enumerate(waiting):
        facts: object
        if node is None or node.id in seen:
            facts = node and seen[node.id]
        elif enters(step, node):
            facts = "operand" if is_opaque else _assumed_of(node)
            if builtin in HIDE_STATE and node.is_const:  # weights that suit the first call need not suit the next
                facts = facts, _content(node.tensor)
        elif isinstance(node.op, Const):
            facts = _content(node.tensor)
        else:
            seen[node.id] = step
            attrs = {} if isinstance(node.op, Structure) and node.op.scopes else node.op.attrs
            facts = node.op.name, list(_plain(attrs.items())), len(node.node.inputs)
            waiting += node.inputs
            if len(seen) > _MOST_NODES:
                raise ValueError
        digest.update(repr(facts).encode())
    return digest.hexdigest()


def _plain(values: Any) -> Iterator[object]:
    """Attributes in a form whose text is the same after IR text or a saved run."""
    for value in values:
        if isinstance(value, tuple):
            yield list(_plain(value))
        elif isinstance(value, float | int):
            with np.errstate(over="ignore"):
                yield float(np.float32(value)) if isinstance(value, float) else float(value)
        else:
            yield _content(value) if isinstance(value, Tensor) else str(value)


def _content(tensor: Tensor) -> object:
    array = tensor.array
    data = array.tolist() if array.dtype == dtypes.STRING else hashlib.blake2b(array.tobytes()).digest()
    return str(tensor.type), list(_plain(tensor.type.quant or ())), data


def _assumed_of(operand: Ref) -> object:
    """What a translation may have relied on."""
    tensors = list(types.tensors_in(operand.type))
    facts: list[object] = [
        (str(each.dtype), each.shape and [size if isinstance(size, int) else None for size in each.shape])
        for each in tensors
    ]
    facts += _plain(each.quant or () for each in tensors)
    facts += _plain(of_value(GRID, operand.node) or ())
    if operand.is_const and operand.tensor.size <= (_INSPECTED_ELEMENTS if operand.dtype.kind == "i" else 1):
        facts.append(_content(operand.tensor))
    if operand.is_const and operand.tensor.storage:
        facts.append(operand.tensor.storage.op.name)
    return facts


def _as_stored(derived: Ref, derivations: list[str]) -> Constant:
    """The constant from which this one is derived in one of these ways. A pass may have made it anew."""
    derivation = derived.tensor.derivation
    if derivation is None or repr(derivation.op) not in derivations:
        raise ValueError
    (stored,) = derivation.operands
    assert stored is not None
    return Constant(stored, derived.node.value_name)


def _keep(n: Operation, index: int, operand: Ref | None) -> dict[str, Any] | None:
    """An operand that no node of the group reads: a state, or a constant that went into attributes. Else None."""
    if index < 0:
        return None
    declared = n.graph.declared(index)
    if declared.is_variable:
        return _state(declared)
    if operand is None and not declared.obstacle:
        operand = n.graph.value(index)
    if operand is None or not isinstance(type_ := operand.type, TensorType) or type_.dtype == dtypes.STRING:
        return None
    if not operand.is_const and type_.ints is None:
        return None
    array = operand.array if operand.is_const else np.array(type_.ints, type_.dtype)
    n.table.file.spend(array.nbytes)
    return {"name": declared.name, "type": _written_type(type_), "data": _encoded(array.tobytes())}


def _state(declared: DeclaredTensor) -> dict[str, Any]:
    return {"name": declared.name, "type": _declared_type(declared)}


def _kept_operand(kept: dict[str, Any]) -> Constant | State:
    type_: Any = _read_type(kept["type"])
    if "data" not in kept:
        return State(type_, kept["name"])
    array = np.frombuffer(_decoded(kept["data"]), type_.dtype).reshape(type_.shape)
    return Constant(Tensor(array, type_.quant), kept["name"])


def _declared_type(declared: DeclaredTensor) -> Any:
    if declared.dtype is None:
        return None
    return _written_type(TensorType(declared.dtype, declared.shape, None, declared.grid))


def _written_type(type_: TensorType) -> list[Any]:
    return [dtypes.short_name(type_.dtype), type_.shape, type_.quant and type_.quant[1:]]


def _read_type(written: Any) -> Type:
    if written is None:
        return ANY
    name, shape, grid = written
    dtype = dtypes.dtype_of(name)
    quant = grid and Quantisation(dtype, tuple(grid[0]), tuple(grid[1]), grid[2])
    return TensorType(dtype, tuple(shape), None, quant)


def _encoded(value: Any) -> Any:
    return {"bytes": base64.b64encode(value).decode()} if isinstance(value, bytes) else value


def _decoded(value: Any) -> Any:
    return base64.b64decode(value["bytes"]) if isinstance(value, dict) else value


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Any:
    return json.loads(text)
