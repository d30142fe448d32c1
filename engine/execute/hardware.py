"""The devices and memories that a placed program runs on. They are simulated: every array is numpy's."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from passlens.engine.analysis.bindings import Bindings, is_sealed
from passlens.engine.errors import ExecutionError
from passlens.engine.execute.values import arrays_in, map_arrays
from passlens.engine.ir import Array, Call, Fn, Let, Module, Node, Var
from passlens.engine.ir.annotations import DEVICE, MEMORY_SCOPE, SCRATCH_BYTES
from passlens.engine.ops import AllocStorage, DeviceCopy, Invoke, Kill
from passlens.engine.ops.extensions.markers import host_operands, reads_only_shape


class Usage(NamedTuple):
    """What one execution used of the simulated hardware."""

    #: The bytes that DeviceCopy moved.
    copied_bytes: int
    #: The most bytes of storages that were allocated at once.
    peak_storage_bytes: int
    #: The most bytes at once in each memory scope.
    peak_by_scope: Mapping[str, int]


def is_placed(module: Module) -> bool:
    """Whether the program assigns devices or memories, so that an execution has something to check."""
    return any(
        isinstance(node.op, DeviceCopy) or DEVICE.of(node) or MEMORY_SCOPE.of(node) for node in module.nodes.values()
    )


class Hardware:
    """An observer that simulates devices. It tags each array with its device, and counts its bytes while it lives.

    Constants, and inputs without a device, are supplied wherever they are read. A variable that holds a storage, or a
    tensor in one, keeps it until a Kill or the end of its let.
    """

    def __init__(self, module: Module, then: Callable[[int, Any], Any] | None = None) -> None:
        self._module, self._nodes, self._then = module, module.nodes, then
        self._bindings = Bindings(module)
        self._inputs = {ref.id for ref in module.inputs}
        self._tags: dict[int, str] = {}
        #: The devices of the arrays in each node's latest value.
        self._devices: dict[int, set[str]] = {}
        self._held: dict[int, Any] = {}
        #: A primitive is one kernel, whose operands live until it has its result.
        self._operands: list[Any] = []
        self._kernel_scopes = {module[id].as_a(Fn).scope for id, node in module.nodes.items() if is_sealed(node)}
        self._storages: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self._copied = 0
        self._live, self._peaks = Counter[str | None](), Counter[str | None]()
        self._scratch_limit = math.inf if (limit := SCRATCH_BYTES.of(module.main.node)) is None else limit

    @property
    def usage(self) -> Usage:
        return Usage(self._copied, self._peaks[None], {scope: peak for scope, peak in self._peaks.items() if scope})

    def __call__(self, node_id: int, value: Any) -> Any:
        node = self._nodes[node_id]
        scope = MEMORY_SCOPE.of(node)
        if isinstance(node.op, AllocStorage):
            self._storages[id(value)] = value
            self._count(value, None, *([scope] if scope else []))
        elif scope:
            value = map_arrays(value, lambda array: self._count(array.view(), scope))
        if device := self._device(node_id, node, value):
            value = map_arrays(value, lambda array: self._tagged(array, device))
        self._devices[node_id] = {self._tags[id(array)] for array in arrays_in(value) if id(array) in self._tags}
        self._hold(node_id, node, value)
        replacement = self._then and self._then(node_id, value)
        return value if replacement is None else replacement

    def _hold(self, node_id: int, node: Node, value: Any) -> None:
        if node_id in self._bindings.lets:
            if any(id(array) in self._storages or id(array.base) in self._storages for array in arrays_in(value)):
                self._held[node_id] = value
        elif isinstance(node.op, Var) and node.scope in self._kernel_scopes:
            self._operands.append(value)
        elif isinstance(node.op, (Kill, Let)):
            self._held.pop(node.inputs[isinstance(node.op, Let)], None)
        elif isinstance(node.op, (Call, Invoke)):
            self._operands.clear()

    def _device(self, node_id: int, node: Node, value: Any) -> str | None:
        """The device on which a node has put its value. Refuses operands that are elsewhere."""
        op, own = node.op, DEVICE.of(node)
        if isinstance(op, Var):
            return own if node_id in self._inputs else None
        if isinstance(op, Kill) or not (op.computes or (isinstance(op, Call) and self._bindings.primitive(node_id))):
            return None
        if reads_only_shape(op) or (not own and isinstance(op, (Call, Invoke))):
            return own
        skipped = host_operands(node, self._nodes)
        found = {
            each for at, source in enumerate(node.inputs) if at not in skipped for each in self._devices.get(source, ())
        }
        own = op.source if isinstance(op, DeviceCopy) else own
        if len(found | {own} - {None}) > 1:
            runs = f"runs on {own} but has" if own else "has"
            where = " and ".join(sorted(found))
            raise ExecutionError(f"{self._module[node_id]} {runs} operands on {where}; PlanDevices inserts the copies")
        if isinstance(op, DeviceCopy):
            if op.source != op.destination:
                self._copied += sum(array.nbytes for array in arrays_in(value))
            return op.destination
        return own or next(iter(found), None)

    def _tagged(self, array: Array, device: str) -> Array:
        if self._tags.get(id(array)) == device:
            return array
        view = array.view()
        self._tags[id(view)] = device
        # As the default of `pop`, the array lives as long as the view: it may be one whose bytes are being counted.
        weakref.finalize(view, self._tags.pop, id(view), array).atexit = False
        return view

    def _count(self, array: Array, *pools: str | None) -> Array:
        """Count an array's bytes until it is dropped. The pool None counts all storages together."""
        sizes = dict.fromkeys(pools, array.nbytes)
        self._live.update(sizes)
        self._peaks |= self._live
        weakref.finalize(array, self._live.subtract, sizes).atexit = False
        if self._live["scratch"] > self._scratch_limit:
            raise ExecutionError(
                f"the scratch memory of {self._scratch_limit} bytes overflows: {self._live['scratch']} are needed"
            )
        return array
