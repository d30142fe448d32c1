"""Giving every operator a device, and copying values between devices.

Each input of a node is wanted on some device, mostly the node's own. Values that must be together form a class, and a
class gets its device from a mark. Where an input and its reader turn out to be in classes with different devices, the
two stay apart, and a DeviceCopy goes between them. Constants and functions fit anywhere, so they join no class.

The two passes differ in what is fixed at the start. RewriteAnnotatedOps fixes every call, to its mark or the fallback,
and leaves the classes only the tuples, branches and variables between them. PlanDevices fixes only what is marked, lets
that spread, and gives defaults to whatever it does not reach.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

from passlens.engine.analysis.bindings import Bindings, is_sealed, open_functions, open_nodes, recorded_device
from passlens.engine.analysis.union_find import UnionFind
from passlens.engine.driver import attempt
from passlens.engine.errors import PassError
from passlens.engine.ir import (
    Call,
    Fn,
    FunctionType,
    If,
    Item,
    Let,
    Module,
    Node,
    OperatorValue,
    Ref,
    Refusal,
    Transaction,
    Tuple,
    Var,
    known,
    require,
)
from passlens.engine.ir.annotations import DEVICE
from passlens.engine.ir.conditions import Fact
from passlens.engine.ops import AllocStorage, DeviceCopy, Kill, Marker, MemoryOperator, OnDevice
from passlens.engine.ops.extensions.markers import host_operands, reads_only_shape
from passlens.engine.rewrite import Pass, PassContext

#: The class of the arguments and results of all functions that are called through a value. No node has this id.
_INDIRECT = -1
#: Why a node gives its class a device.
_MARKED = "{} is marked for it"
_NAMED = "{} names it"
_DEFAULT = "no mark reaches {}, which gets default_device"


def _is_call(node: Node) -> bool:
    return isinstance(node.op, Call) or (node.op.computes and not isinstance(node.op, Marker))


class _Placed(NamedTuple):
    """The device of a class, and why it has it: a sentence about the node `cause`."""

    device: str
    why: str
    cause: int


class _Plan:
    """The classes of a module's values. A function's id stands for its result. Without a `host`, nothing spreads."""

    def __init__(self, module: Module, host: str | None) -> None:
        self.module = module
        self.nodes = module.nodes
        self.bindings = Bindings(module)
        self.host = host
        self.order = [id for function in open_functions(module) for id in open_nodes(module, function)]
        self.functions = [
            id for id in self.order if isinstance(self.nodes[id].op, Fn) and not is_sealed(self.nodes[id])
        ]
        self._classes, self._devices = UnionFind(), dict[int, _Placed]()
        #: For each reader, the class or the device that it wants at each position.
        self._wants: dict[int, list[tuple[int, int | str]]] = {}
        self._supplied = set() if host else {ref.id for ref in module.inputs}
        self._result = self.bindings.source(module.result.id)

    def is_operation(self, id: int) -> bool:
        node = self.nodes[id]
        return _is_call(node) and (node.op.computes or self.bindings.primitive(id) is not None)

    def recorded(self, id: int) -> str | None:
        return recorded_device(self.nodes[id], self.bindings.primitive(id))

    def fits_anywhere(self, id: int) -> bool:
        source = self.bindings.source(id)
        node = self.nodes[source]
        is_function = type(node.type) is FunctionType or isinstance(node.op, OperatorValue)
        return node.scope is None or is_function or source in self._supplied

    def device(self, id: int) -> str | None:
        placed = self._devices.get(self._classes.find(id))
        return placed.device if placed else None

    def fix(self, id: int, device: str | None, why: str, cause: int = 0) -> None:
        """Give a class its device, unless it has one. `why` speaks of the node `cause`, by default `id`."""
        if device:
            self._devices.setdefault(self._classes.find(id), _Placed(device, why, cause or id))

    def spread(self) -> None:
        self._wants = {id: list(self._wanted(id, self.nodes[id])) for id in self.order}
        edges = [(self.nodes[id].inputs[at], wanted, id) for id, wants in self._wants.items() for at, wanted in wants]
        for source, wanted, reader in sorted((edge for edge in edges if edge[0]), key=self._urgency):
            if self.fits_anywhere(source):
                continue
            if isinstance(wanted, str):
                self.fix(source, wanted, "{} wants its operand there", reader)
            else:
                self._unify(source, wanted)

    def _urgency(self, edge: tuple[int, int | str, int]) -> int:
        """The edges that come last get the copies. A cell cannot be copied, and a variable should be with its value."""
        source, wanted, _ = edge
        if getattr(self.nodes[source].type, "kind", "") == "ref":
            return 0
        return 1 if isinstance(wanted, str) else 2 if wanted in self.bindings.lets else 3

    def commit(self, recorded: list[int]) -> None:
        """Note the devices of `recorded`, drop the marks, and copy what is wanted elsewhere."""
        b, nodes = Transaction(self.module, "place_on_devices", self.module.main), self.nodes
        copies: dict[tuple[int, str], Ref] = {}
        for id, wants in self._wants.items():
            if _is_redundant(nodes[id]):
                b.replace(self.module[id], self.module[nodes[id].inputs[0]])
                continue
            inputs = list(nodes[id].inputs)
            for position, wanted in wants:
                source = inputs[position]
                while source and _is_redundant(nodes[source]):
                    source = nodes[source].inputs[0]
                here = None if not source or self.fits_anywhere(source) else self.device(source)
                there = wanted if isinstance(wanted, str) else self.device(wanted)
                if not (here and there):
                    continue
                if isinstance(attempt(self.read_without_copy, self.module[id], self.module[source], wanted), Refusal):
                    if (source, there) not in copies:
                        with b.inside(nodes[source].scope):
                            copy = b.DeviceCopy(b[source], source=here, destination=there)
                        copies[source, there] = b.annotate(copy, **DEVICE.set_to(there if self.host else None))
                    inputs[position] = copies[source, there].id
            b.move(id, inputs, nodes[id].scope)
        for id in recorded:
            if not _is_redundant(nodes[id]):
                device = attempt(self.choose_device, self.module[id])
                b.annotate(b[id], **DEVICE.set_to(device if isinstance(device, str) else None))
        b.commit()

    def read_without_copy(self, reader: Ref, source: Ref, wanted: int | str) -> None:
        """A node reads its operand in place, if that is on the device where it wants it. Else a DeviceCopy is made."""
        there = wanted if isinstance(wanted, str) else self.device(wanted)
        if not isinstance(wanted, str):
            require(True, "{} wants {} on {}, because {}", reader, source, there, self._reason(wanted))
        found = Fact("it is on {}, because {}", self.device(source.id), self._reason(source.id))
        require(self.device(source.id) == there, "{} [is|is not] on {}", source, there, found=found)

    def choose_device(self, node: Ref) -> str:
        """A node gets the device of the values that it must be together with."""
        device = known(self.device(node.id), "[a|no] device reaches {}", node)
        require(True, "{} is on {}, because {}", node, device, self._reason(node.id))
        return device

    def _reason(self, id: int) -> Fact:
        _, why, cause = self._devices[self._classes.find(id)]
        return Fact(why, self.module[cause])

    def _wanted(self, id: int, node: Node) -> Iterator[tuple[int, int | str]]:
        """Where a node wants its inputs. What must share its class without any copy joins it on the way."""
        op, inputs = node.op, node.inputs
        if isinstance(op, DeviceCopy):
            self.fix(id, op.destination, _NAMED)
            yield 0, op.source
        elif isinstance(op, OnDevice) and self.host:
            readers = (self.nodes[user] for user in self.module.users[id])
            if any(each.inputs[-(isinstance(each.op, Fn))] == id for each in readers if isinstance(each.op, (Fn, Let))):
                self.fix(id, op.device, _NAMED)
            yield 0, op.device
        elif isinstance(op, Let):
            yield from ((0, inputs[1]), (2, id))
        elif isinstance(op, Fn):
            yield from () if is_sealed(node) else [(len(inputs) - 1, id)]
        elif isinstance(op, Call) and not self.is_operation(id):
            callee = self.bindings.function(inputs[0])
            self._unify(id, callee.id if callee else _INDIRECT)
            for position in range(1, len(inputs)):
                yield position, callee.node.inputs[position - 1] if callee else _INDIRECT
        elif self.host:
            on_host = host_operands(node, self.nodes)
            if not reads_only_shape(op) and not isinstance(op, Kill):
                yield from ((at, self.host if at in on_host else id) for at in range(len(inputs)))
        elif not (isinstance(op, Tuple) and id == self._result) and not isinstance(op, Kill):
            yield from ((at, id) for at in range(isinstance(op, If), len(inputs)))
        self._tie_functions(id, node)

    def _tie_functions(self, id: int, node: Node) -> None:
        """A function that an operator calls works on its device; any other that is passed on may be called anywhere."""
        if isinstance(node.op, (Let, Var)):
            return
        for source in node.inputs[-1:] if isinstance(node.op, Fn) else node.inputs[isinstance(node.op, Call) :]:
            if source and type(self.nodes[source].type) is FunctionType:
                function = self.bindings.function(source)
                owner = id if self.is_operation(id) else _INDIRECT
                for part in (function.id, *function.node.inputs[:-1]) if function else (_INDIRECT,):
                    self._unify(part, owner)

    def _unify(self, first: int, second: int) -> None:
        """Join two classes, unless they are on different devices."""
        first, second = self._classes.find(first), self._classes.find(second)
        ours, theirs = self._devices.get(first), self._devices.get(second)
        if first != second and (not ours or not theirs or ours.device == theirs.device):
            self._classes[first] = second
            if ours:
                self._devices.setdefault(second, ours)


def _is_redundant(node: Node) -> bool:
    return isinstance(node.op, OnDevice) or (isinstance(node.op, DeviceCopy) and node.op.source == node.op.destination)


class _Placing(Pass):
    decisions = (_Plan.choose_device, _Plan.read_without_copy)
    #: A device for each operator type or node name, as if those calls were under OnDevice.
    placement: Mapping[str, str] | None = None
    example_text: ClassVar[str] = """
    fn main(%x: f32[n, 4], %y: f32[n, 4]) {
      %s = OnDevice(Add(%x, %y), device="gpu")
      OnDevice(Neg(Relu(%s)), device="gpu")
    }
    """

    def mark_calls(self, module: Module) -> None:
        if not self.placement:
            return
        for function in open_functions(module):
            for ref in map(module.__getitem__, open_nodes(module, function)):
                device = self.placement.get(ref.node.name) or self.placement.get(ref.op.label)
                if device and _is_call(ref.node) and DEVICE.of(ref.node) != device:
                    b = Transaction(module, "mark_call", ref)
                    inner = b.annotate(b.copy(ref), **DEVICE.set_to(None))
                    b.derived_from[inner.id] = ref.id
                    b.replace(ref, b.OnDevice(inner, device=device))
                    b.commit()


class RewriteAnnotatedOps(_Placing):
    """Puts marked calls on their devices and all others on a fallback, with copies between them."""

    opt_level = 1
    fallback_device: str = "cpu"
    example = _Placing.example_text

    def transform(self, module: Module) -> None:
        self.mark_calls(module)
        plan = _Plan(module, host=None)
        calls = [id for id in plan.order if plan.is_operation(id)]
        marks = self._marks(plan)
        for id in calls:
            node = module.nodes[id]
            if isinstance(node.op, AllocStorage):
                plan.fix(id, node.op.device, _NAMED)
            elif not isinstance(node.op, MemoryOperator):  # those are where their storage is
                plan.fix(id, marks.get(id) or plan.recorded(id), _MARKED)
                plan.fix(id, self.fallback_device, "{} has no mark and gets fallback_device")
        plan.spread()
        plan.commit(calls)

    def _marks(self, plan: _Plan) -> dict[int, str]:
        marks: dict[int, str] = {}
        for id in plan.order:
            if isinstance(mark := plan.nodes[id].op, OnDevice):
                while isinstance(plan.nodes[id].op, (OnDevice, Item)):
                    id = plan.bindings.source(plan.nodes[id].inputs[0])
                if plan.is_operation(id) and marks.setdefault(id, mark.device) != mark.device:
                    raise PassError(f"{plan.module[id]} is marked for both {marks[id]} and {mark.device}")
        return marks


class PlanDevices(_Placing):
    """Propagates the marked devices through the program, and copies values only where two devices meet."""

    #: Both are the context's, `cpu`, unless they are given.
    default_device: str | None = None
    host_device: str | None = None
    example = _Placing.example_text

    def transform(self, module: Module) -> None:
        self.mark_calls(module)
        config = PassContext.current().config
        default = self.default_device or config["default_device"]
        plan, nodes = _Plan(module, self.host_device or config["host_device"]), module.nodes
        for id in plan.order:
            plan.fix(id, plan.recorded(id), _MARKED)
            if reads_only_shape(nodes[id].op):
                plan.fix(id, plan.host, "{} reads only a shape, which is on the host")
        plan.spread()
        for id in plan.functions:
            plan.fix(id, default, _DEFAULT)
        for id in plan.functions:
            for param in nodes[id].inputs[:-1]:
                plan.fix(param, plan.device(id), "the parameter {} goes with the result of its function")
        for id in reversed(plan.order):
            if isinstance(nodes[id].op, Let):
                plan.fix(nodes[id].inputs[1], plan.device(id), "the variable {} goes with its let")
        for id in plan.order:
            if isinstance(mark := nodes[id].op, OnDevice):
                plan.fix(id, mark.device, _NAMED)
        for id in plan.order:
            plan.fix(id, default, _DEFAULT)
        plan.commit([*plan.functions, *(id for id in plan.order if not plan.fits_anywhere(id))])
