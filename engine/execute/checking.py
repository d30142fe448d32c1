"""The executor as verification uses it: with stand-ins for unknown operators, and no second copy of large weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from passlens.engine.execute.kernel_cache import KernelCache
from passlens.engine.execute.program import Program
from passlens.engine.execute.stand_ins import lacks_kernel, stand_in
from passlens.engine.execute.values import read_only
from passlens.engine.ir import Array, Kernel, Module, Node, Ref, Tensor
from passlens.engine.ops import Foreign

#: The bytes of weights that a program keeps ready. It aligns or derives the others each time that a node reads them.
ROOM = 128 << 20
_SMALL = 1 << 16


class CheckingProgram(Program):
    """A program in which a stand-in takes the place of each operator that has no kernel."""

    def __init__(self, module: Module, kernels: KernelCache | None = None) -> None:
        super().__init__(module)
        self._kernels = kernels or _StandInCache(module)

    @classmethod
    def of_whole_model(cls, module: Module) -> CheckingProgram:
        """A program that is only `run`, and so need not hold all its weights at once."""
        return cls(module, _BoundedWeightCache(module))

    def wrapping(self, wrap: Callable[[Ref, Kernel], Kernel]) -> CheckingProgram:
        """A program that shares these weights, and passes each kernel through `wrap`."""
        return CheckingProgram(self.module, _WrappingCache(self.module, self._kernels, wrap))


class _StandInCache(KernelCache):
    """A kernel cache that gives a stand-in to each operator that has no kernel."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._module = module

    def kernel(self, id: int, node: Node) -> Kernel | None:
        is_unknown = isinstance(node.op, Foreign) and lacks_kernel(self._module[id])
        return (stand_in(self._module[id]) if is_unknown else None) or super().kernel(id, node)


class _BoundedWeightCache(_StandInCache):
    """A kernel cache that keeps only a bounded number of bytes of weights.

    A weight that finds no room is None in the plan, and each kernel that reads it fetches it for itself.
    """

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._room = ROOM
        self._is_held: dict[int, bool] = {}

    def constant(self, id: int, tensor: Tensor) -> Array:
        if id not in self._is_held:
            size, readers = tensor.size * tensor.dtype.itemsize, self._module[id].users
            can_wait = size > max(self._room, _SMALL) and all(reader.op.computes for reader in readers)
            self._is_held[id], self._room = not can_wait, self._room - (0 if can_wait else size)
        return super().constant(id, tensor) if self._is_held[id] else None  # type: ignore[return-value]

    def kernel(self, id: int, node: Node) -> Kernel | None:
        waiting = {at: self._module[each] for at, each in enumerate(node.inputs) if not self._is_held.get(each, True)}
        if not waiting:
            return super().kernel(id, node)

        def fetching(*arrays: Any) -> Any:
            fetched = (read_only(waiting[at].array) if at in waiting else array for at, array in enumerate(arrays))
            kernel = _StandInCache(self._module).kernel(id, node)  # bound anew, since a kernel may keep its weights
            assert kernel is not None
            return kernel(*fetched)

        return fetching


class _WrappingCache(KernelCache):
    """A kernel cache that passes each kernel of another cache through a function."""

    def __init__(self, module: Module, inner: KernelCache, wrap: Callable[[Ref, Kernel], Kernel]) -> None:
        super().__init__(module)
        self._module, self._inner, self._wrap = module, inner, wrap

    def constant(self, id: int, tensor: Tensor) -> Array:
        return self._inner.constant(id, tensor)

    def kernel(self, id: int, node: Node) -> Kernel | None:
        kernel = self._inner.kernel(id, node)
        return kernel and self._wrap(self._module[id], kernel)
