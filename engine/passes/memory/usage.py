"""How much memory is alive at each call of a primitive, and which results fit in a scratch memory."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator

from passlens.engine.analysis.bindings import Bindings, open_functions
from passlens.engine.analysis.liveness import let_liveness
from passlens.engine.errors import PassError
from passlens.engine.ir import ABSENT, If, Module, Ref, Transaction, types
from passlens.engine.ir.annotations import CPS, IO_USED_MEMORY, MEMORY_SCOPE, SCRATCH_BYTES, USED_MEMORY
from passlens.engine.passes.functional.normal_forms import ToANormalForm
from passlens.engine.passes.grouping.fuse_ops import FuseOps
from passlens.engine.rewrite import Pass


class AnnotateUsedMemory(Pass):
    """Annotates each fused function with the bytes alive while it runs, and main with its inputs' and outputs'."""

    required = (FuseOps, ToANormalForm)
    example = """
    fn main(%x: f32[1, 2, 8, 8]) {
      %a = MaxPool(%x, kernel_shape=[2, 2])
      %b = MaxPool(Relu(%a), kernel_shape=[2, 2])
      MaxPool(%b, kernel_shape=[2, 2])
    }
    """

    def transform(self, module: Module) -> None:
        bindings, main = Bindings(module), module.main
        if CPS.of(main.node):
            raise PassError("the result of main is unknown in continuation-passing style; run UnCPS first")
        io = sum(map(_bytes, main.operands))
        used: dict[Ref, list[int]] = defaultdict(list)
        for let, liveness in let_liveness(module, main.id, lambda id: _bytes(module[id])).items():
            value = module.nodes[let].inputs[0]
            if primitive := bindings.primitive(value):
                used[primitive].append(liveness.weight + (0 if liveness.used else _bytes(module[value])))
        b = Transaction(module, "annotate_used_memory", main)
        for primitive, sums in used.items():
            b.annotate(primitive, **USED_MEMORY.set_to(tuple(sums)))
        b.annotate(main, **IO_USED_MEMORY.set_to(io))
        b.commit()


def _bytes(ref: Ref) -> int:
    count = types.nbytes(ref.type)
    if not isinstance(count, int):
        raise PassError(f"the bytes of {ref}, {ref.type}, are not a number; fix the sizes with --dim or --shape")
    return count


class AnnotateMemoryScope(Pass):
    """Puts the results that only fused functions read into a small scratch memory, as far as they fit."""

    opt_level = 2
    required = (FuseOps, ToANormalForm)
    scratch_bytes: int = 65536
    example = AnnotateUsedMemory.example

    def check(self) -> None:
        if self.scratch_bytes < 0:
            raise PassError(f"scratch_bytes of AnnotateMemoryScope must be 0 or more, not {self.scratch_bytes}")

    def transform(self, module: Module) -> None:
        bindings = Bindings(module)
        for function in open_functions(module):
            lets = [module.nodes[let].inputs for let in let_liveness(module, function.id)]
            calls = [value for value, _, _ in lets if bindings.primitive(value)]
            # The scratch memory is main's: another function may be called while main holds some of it.
            is_main = function == module.main
            scratch = set(self._fitting(module, lets, set(calls))) if is_main else set()
            b = Transaction(module, "assign_memory_scopes", function)
            for call in calls:
                b.annotate(module[call], **MEMORY_SCOPE.set_to("scratch" if call in scratch else "global"))
            if calls and is_main:
                b.annotate(function, **SCRATCH_BYTES.set_to(self.scratch_bytes))
            b.commit()

    def _fitting(self, module: Module, lets: list[tuple[int, ...]], calls: set[int]) -> Iterator[int]:
        nodes, users = module.nodes, module.users
        turns = {value: turn for turn, (value, _, _) in enumerate(lets)}
        branching = {scope: id for id in turns if isinstance(op := nodes[id].op, If) for scope in op.scopes}

        def last_turn(reader: int, call: int) -> int:
            """A value that a branch reads is held until its `if` ends."""
            while reader in turns and nodes[reader].scope is not nodes[call].scope:
                reader = branching.get(nodes[reader].scope, ABSENT)  # type: ignore[arg-type]
            return turns.get(reader, len(lets))

        held: list[tuple[int, int]] = []  # the last turn and the bytes of each value in the scratch memory
        free = self.scratch_bytes
        for turn, (value, variable, body) in enumerate(lets):
            while held and held[0][0] < turn:
                free += heapq.heappop(held)[1]
            if value not in calls or body == variable or len(users[value]) > 1:
                continue
            size, readers = types.nbytes(nodes[value].type), users[variable] - users[value]
            if isinstance(size, int) and size <= free and readers <= calls:
                free -= size
                heapq.heappush(held, (max((last_turn(reader, value) for reader in readers), default=turn), size))
                yield value
