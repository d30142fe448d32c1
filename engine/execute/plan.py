"""Plans: the nodes of each scope as a list of instructions, each of which says what it reads and what it frees."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from passlens.engine.analysis.bindings import is_sealed
from passlens.engine.errors import ExecutionError
from passlens.engine.execute.kernel_cache import KernelCache
from passlens.engine.execute.log_of_sum import corrected_log, summation_under
from passlens.engine.execute.primitives import primitive_kernel
from passlens.engine.ir import ABSENT, Call, Const, Fn, Global, If, Kernel, Let, Module, Node, Scope, Structure, Var
from passlens.engine.ops import Kill


class Instruction:
    """One instruction of a plan: a node that is ready to run. Without a `kernel` it is control flow for the machine."""

    __slots__ = ("blocks", "frees", "id", "kernel", "node", "reads", "tail")

    def __init__(self, id: int, node: Node, reads: tuple[int, ...], kernel: Kernel | None = None) -> None:
        self.id = id
        self.node = node
        self.reads = reads
        self.kernel = kernel
        #: The body of a function, or the branches of an `if`.
        self.blocks: tuple[ScopePlan, ...] = ()
        #: The values that no later instruction reads.
        self.frees: tuple[int, ...] = ()
        #: Its value is that of its block, and nothing is left to do after it.
        self.tail = False


class ScopePlan:
    """The instructions of one scope."""

    __slots__ = (
        "captures",
        "constants",
        "frees",
        "globals",
        "instructions",
        "kernel",
        "own_name",
        "params",
        "results",
        "unread",
    )

    def __init__(self, instructions: list[Instruction], params: tuple[int, ...], results: tuple[int, ...]) -> None:
        self.instructions, self.params, self.results = instructions, params, results
        #: The values that it reads but does not compute: known ones, global functions, and those of enclosing scopes.
        self.constants: dict[int, Any] = {}
        self.globals: dict[int, str] = {}
        self.captures: tuple[int, ...] = ()
        #: The parameters that nothing reads.
        self.unread: tuple[int, ...] = ()
        #: What is left of its own values when it has run.
        self.frees: tuple[int, ...] = ()
        #: The let variable by which a recursive function calls itself.
        self.own_name = ABSENT
        #: For a primitive function, what computes it in one go when nobody watches its instructions.
        self.kernel: Kernel | None = None


class Planner:
    """Plans the region that some nodes need. It ends at the nodes in `known`, whose values are given."""

    def __init__(self, module: Module, kernels: KernelCache, known: Mapping[int, Any] | None = None) -> None:
        self.module, self.kernels, self.known = module, kernels, known or {}
        self.constants: dict[int, Any] = {ABSENT: None}
        self._globals: dict[int, str] = {}
        self._opened: set[Scope | None] = set()
        #: The instructions so far of each scope that is not finished.
        self.instructions: dict[Scope | None, list[Instruction]] = {}
        self._let_values: dict[int, int] = {}
        self._own_names: dict[int, int] = {}

    def plan(self, targets: Sequence[int]) -> ScopePlan:
        """A block whose results are the targets."""
        nodes, order = self.module.nodes, self._order(targets)
        pending = set(order)
        for id in order:
            node = nodes[id]
            if (value := self._let_values.get(id)) in pending:
                self._own_names[value] = id  # the value reads its own variable, which is set once the value is made
                continue
            pending.remove(id)
            self.add(id, node)
            if id in self._own_names:
                if not isinstance(node.op, Fn):
                    raise ExecutionError(f"{self.module[self._own_names[id]]} is read before it has a value")
                self.add(self._own_names[id], nodes[self._own_names[id]])
        block = self.block(None, (), tuple(targets))
        if block.captures:
            raise ExecutionError(f"{self.module[block.captures[0]]} has no value outside its scope")
        return block

    def function(self, name: str) -> Instruction:
        """The instruction that makes a global function."""
        return self.plan([self.module.functions[name]]).instructions[-1]

    def add(self, id: int, node: Node) -> None:
        """Plans a node whose inputs are planned."""
        op, inputs = node.op, node.inputs
        instruction: Instruction | None
        if isinstance(op, Var):
            instruction = Instruction(id, node, (self._let_values[id],), identity) if id in self._let_values else None
        elif isinstance(op, Let):
            instruction = Instruction(id, node, inputs[2:], identity)
        elif isinstance(op, Fn):
            body = self.block(op.scope, inputs[:-1], inputs[-1:], self._own_names.get(id, ABSENT))
            body.kernel = primitive_kernel(self.module[id]) if is_sealed(node) else None
            instruction = Instruction(id, node, body.captures)
            instruction.blocks = (body,)
        elif isinstance(op, If):
            then, otherwise = self.block(op.then_scope, (), inputs[1:2]), self.block(op.else_scope, (), inputs[2:])
            instruction = Instruction(id, node, (inputs[0], *then.captures, *otherwise.captures))
            instruction.blocks = then, otherwise
        elif isinstance(op, Kill):
            instruction = Instruction(
                id, node, tuple(each for each in inputs if isinstance(self.module.nodes[each].op, Var))
            )
        else:
            instruction = self.kernel_instruction(id, node)
        if instruction:
            self.append(instruction)

    def append(self, instruction: Instruction) -> None:
        scope = instruction.node.scope
        self.instructions.setdefault(scope if scope in self._opened else None, []).append(instruction)

    def kernel_instruction(self, id: int, node: Node) -> Instruction | None:
        """The instruction of a node that is no control flow, or None if it needs none."""
        return Instruction(id, node, *self.reads_and_kernel(id, node))

    def reads_and_kernel(self, id: int, node: Node) -> tuple[tuple[int, ...], Kernel | None]:
        kernel: Any = self.kernels.kernel(id, node)
        summation: Any = summation_under(node, self.module.nodes)
        if summation is None or node.inputs[0] in self.known:
            return node.inputs, kernel
        return node.inputs + summation.inputs, partial(corrected_log, kernel, summation.op)

    def _order(self, targets: Iterable[int]) -> list[int]:
        """Post-order, in which a let variable reads its value. Notes the constants and globals, and leaves them out."""
        nodes = self.module.nodes
        order = []
        seen = {ABSENT}
        stack = list(targets)[::-1]
        while stack:
            id = stack.pop()
            if id < 0:
                order.append(-id)
            elif id not in seen:
                seen.add(id)
                node = nodes[id]
                if isinstance(node.op, Const):
                    self.constants[id] = self.kernels.constant(id, node.op.tensor)
                elif isinstance(node.op, Global):
                    self._globals[id] = node.op.function
                elif node.scope not in self._opened and id in self.known:
                    self.constants[id] = self.known[id]
                else:
                    stack.append(-id)
                    stack += self._enter(id, node)[::-1]
        return order

    def _enter(self, id: int, node: Node) -> tuple[int, ...]:
        op = node.op
        if isinstance(op, Structure):
            self._opened.update(op.scopes)
        if isinstance(op, Let):
            self._let_values[node.inputs[1]] = node.inputs[0]
        elif isinstance(op, Var):
            if id not in self._let_values and node.scope not in self._opened:
                self._let_values[id] = self._value_of(id)
            return (self._let_values[id],) if id in self._let_values else ()
        return node.inputs

    def _value_of(self, variable: int) -> int:
        """The value of a variable whose let lies outside the region."""
        for user in self.module.users[variable]:
            node = self.module.nodes[user]
            if isinstance(node.op, Let) and node.inputs[1] == variable:
                return node.inputs[0]
        raise ExecutionError(f"no value was given for {self.module[variable]}")

    def block(
        self, scope: Scope | None, params: tuple[int, ...], results: tuple[int, ...], own_name: int = ABSENT
    ) -> ScopePlan:
        """Closes a scope whose instructions are all planned."""
        block = ScopePlan(self.instructions.pop(scope, []), params, results)
        own = {*params, *(instruction.id for instruction in block.instructions)}
        needed = dict.fromkeys(results)
        for instruction in reversed(block.instructions):
            instruction.frees = tuple(
                {id for id in (*instruction.reads, instruction.id) if id in own and id not in needed}
            )
            needed.update(dict.fromkeys(instruction.reads))
        block.constants = {id: self.constants[id] for id in needed if id in self.constants}
        block.globals = {id: self._globals[id] for id in needed if id in self._globals}
        block.captures = tuple(needed.keys() - own - block.constants.keys() - block.globals.keys() - {own_name})
        block.unread = tuple(id for id in params if id not in needed)
        block.frees = tuple(own.intersection(results))
        block.own_name = own_name
        if scope is not None:
            _mark_tail(block)
        return block


def _mark_tail(block: ScopePlan) -> None:
    (result,) = block.results
    for instruction in reversed(block.instructions):
        if instruction.id != result or instruction.kernel is not identity:
            instruction.tail = instruction.id == result and isinstance(instruction.node.op, (Call, If))
            return
        (result,) = instruction.reads


def identity(value: Any) -> Any:
    return value
