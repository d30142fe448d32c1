"""Storing constants sparse, and dense again."""

from __future__ import annotations

from collections.abc import Sequence

from passlens.engine.errors import IllTyped, PassError
from passlens.engine.ir import Const, Module, Node, Tensor, dtypes
from passlens.engine.ops import Densify, SparseCoordinates, SparseLevels
from passlens.engine.rewrite import Ref, Rewriter, Rule, RulePass, any_node, const, op, require, rule


def _is_sparse(node: Node) -> bool:
    storage = isinstance(node.op, Const) and node.op.tensor.storage
    return bool(storage and isinstance(storage.op, SparseLevels | SparseCoordinates))


def _dense(b: Rewriter, sparse: Ref) -> Ref:
    return b.const(Tensor.derived(Densify(), [sparse.tensor], sparse.tensor_type))


@rule(op.Densify(const("sparse")))
def fold_densify(b: Rewriter, sparse: Ref) -> Ref:
    """Densify of a sparse constant becomes a dense constant."""
    return _dense(b, sparse)


@rule(any_node(lambda kind: kind is Const, lambda _, node: _is_sparse(node), "{} [is|is not] stored sparse"))
def store_dense(b: Rewriter, root: Ref) -> Ref:
    """A sparse constant that operators read directly becomes a dense one."""
    require(
        not all(isinstance(user.op, Densify) for user in root.users), "{} [is|is not] read by more than Densify", root
    )
    return _dense(b, root)


@rule(const())
def store_sparse(b: Rewriter, root: Ref, settings: SparsifyTensorPass) -> Ref:
    """The named constant keeps only the blocks that hold something other than zero."""
    require(
        root.node.value_name == settings.sparsify_tensor, "{} [is|is not] called {}", root, settings.sparsify_tensor
    )
    form, storage = settings.form_of(root.tensor), root.tensor.storage
    require(not storage or storage.op != form, "{} is [not stored in that form yet|already stored in that form]", root)
    return b.const(form.encode(root.tensor))


class FoldDensify(RulePass):
    """Stores sparse constants dense."""

    rules = (fold_densify, store_dense)
    example = """
    fn main(%x: f32[n, 2]) {
      %sparse = derived f32[2, 3] SparseLevels(
        f32[7, 1, 2], u16[0, 2, 3], u16[0, 2, 1], shape=[2, 3], order=[0, 1], compressed=[1]
      )
      MatMul(%x, Densify(%sparse))
    }
    """


class SparsifyTensorPass(RulePass):
    """Stores one constant sparse, in TFLite's form."""

    rules = (store_sparse,)
    once = True
    example = """
    fn main(%x: f32[n, 4]) {
      %w = f32[[0, 0, 7, 1], [0, 0, 0, 2], [3, 0, 0, 0], [4, 5, 0, 6]]
      MatMul(%x, %w)
    }
    """
    example_pipeline = 'SparsifyTensorPass(sparsify_tensor="w", sparsify_block_size="2,2")'
    #: The name of the constant.
    sparsify_tensor: str
    #: The size of each block axis. Without it there are no blocks.
    sparsify_block_size: str | int | Sequence[int] = ""
    #: The axis of the tensor that each block axis splits, ascending.
    sparsify_block_map: str | int | Sequence[int] = "0,1"
    #: The axes of the tensor and, numbered after them, those of the blocks, in the order of storage.
    sparsify_traversal_order: str | int | Sequence[int] = "0,1,2,3"
    #: For each axis of the tensor, d for dense or s for compressed.
    sparsify_format: str | Sequence[str] = "d,s"

    def check(self) -> None:
        for name in ("sparsify_block_size", "sparsify_block_map", "sparsify_traversal_order"):
            self._integers(name)
        if not set(self._items("sparsify_format")) <= {"d", "s"}:
            raise PassError(f"sparsify_format must be d or s for each axis, as in d,s; not {self.sparsify_format!r}")

    def select(self) -> Sequence[Rule]:
        return [store_sparse.given(settings=self)]

    def transform(self, module: Module) -> None:
        named = [ref for ref in module if ref.is_const and ref.node.value_name == self.sparsify_tensor]
        if not named:
            raise PassError(f"sparsify_tensor must name a constant, and none is called {self.sparsify_tensor!r}")
        for ref in named:
            try:
                self.form_of(ref.tensor).levels()
            except IllTyped as error:
                raise PassError(f"{self} cannot store {ref}, which is {ref.type}: {error}") from error
        super().transform(module)

    def form_of(self, tensor: Tensor) -> SparseLevels:
        formats, blocks = self._items("sparsify_format"), self._integers("sparsify_block_size")
        if tensor.dtype == dtypes.STRING or not tensor.shape:
            raise IllTyped("sparsify_tensor must name a tensor of numbers with at least one axis")
        if len(formats) != len(tensor.shape):
            raise IllTyped(f"sparsify_format must have a d or an s for each of its {len(tensor.shape)} axes")
        if not blocks and len(self._items("sparsify_traversal_order")) > len(formats):
            raise IllTyped("sparsify_block_size is needed, since sparsify_traversal_order lists block axes")
        return SparseLevels(
            shape=tensor.shape,
            order=self._integers("sparsify_traversal_order"),
            compressed=tuple(axis for axis, letter in enumerate(formats) if letter == "s"),
            block_map=self._integers("sparsify_block_map") if blocks else (),
            block_size=blocks,
        )

    def _items(self, parameter: str) -> list[str]:
        value = getattr(self, parameter)
        return [*map(str, value)] if isinstance(value, tuple) else str(value).replace(",", " ").split()

    def _integers(self, parameter: str) -> tuple[int, ...]:
        try:
            return tuple(map(int, self._items(parameter)))
        except ValueError:
            raise PassError(f"{parameter} must be integers, as in 0,1; not {getattr(self, parameter)!r}") from None
