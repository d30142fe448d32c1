"""Chains of reshapings and Transposes, taken as a whole.

The input's axes are cut into the factors that the chain ever separates. Each node only groups the factors anew or
reorders them, so the chain comes down to one order of the factors, which at most three nodes give.
"""

from __future__ import annotations

from itertools import pairwise

from passlens.engine.analysis.nonzero_sizes import sizes_not_empty
from passlens.engine.ir import Dim, Refusal, Shape, sizes
from passlens.engine.ops import Reshaping, Transpose
from passlens.engine.passes.simplify.guards import require_fewer_nodes
from passlens.engine.passes.simplify.reshapes import rearranging, reshaped, reshaped_like
from passlens.engine.passes.simplify.transposes import inverse, perm_of, transposed
from passlens.engine.rewrite import Ref, Rewriter, RulePass, op, require, rest, rule

_MAX_CHAIN = 8
#: A factor is named by its path of cuts from an axis of the input, so that sorting gives the input's order.
Factor = tuple[int, ...]


class _Shuffle:
    """The factors of each axis of a value, and their sizes. An axis of size 1 has none."""

    def __init__(self, shape: Shape) -> None:
        self.sizes: dict[Factor, Dim] = {(axis,): size for axis, size in enumerate(shape) if size != 1}
        self.axes: list[list[Factor]] = [[] if size == 1 else [(axis,)] for axis, size in enumerate(shape)]

    @property
    def order(self) -> list[Factor]:
        return [factor for axis in self.axes for factor in axis]

    def follow(self, step: Ref) -> None:
        if isinstance(step.op, Transpose):
            require(len(perm_of(step)) == len(self.axes), "{} [can|cannot] run", step)
            self.axes = [self.axes[axis] for axis in perm_of(step)]
            return
        waiting = self.order[::-1]
        self.axes = [self._take(waiting, size, step) for size in step.shape]
        require(not waiting, "{} [only cuts and joins|does more than cut and join] axes", step)

    def _take(self, waiting: list[Factor], wanted: Dim, step: Ref) -> list[Factor]:
        taken = []
        while wanted != 1:
            require(waiting and wanted != 0, "{} [only cuts and joins|does more than cut and join] axes", step)
            factor = waiting.pop()
            if (left := sizes.divide_exactly(wanted, self.sizes[factor])) is not None:
                wanted = left
            elif (inner := sizes.divide_exactly(self.sizes[factor], wanted)) is not None:
                del self.sizes[factor]
                waiting.append((*factor, 1))
                self.sizes[*factor, 1], factor = inner, (*factor, 0)
                self.sizes[factor], wanted = wanted, 1
            else:
                raise Refusal("{} [only cuts and joins|does more than cut and join] axes", step)
            taken.append(factor)
        return taken

    def runs(self) -> list[list[Factor]]:
        """The longest runs of factors that the input has in the same order, in the order of the result."""
        following, runs = dict(pairwise(sorted(self.sizes))), []  # type: ignore[var-annotated]
        for factor in self.order:
            if runs and following.get(runs[-1][-1]) == factor:
                runs[-1].append(factor)
            else:
                runs.append([factor])
        return runs


def _perm_between(source: list[list[Factor]], order: list[Factor]) -> list[int] | None:
    """The order of the groups in `source` that gives `order`, if there is one. Empty groups stay where they are."""
    place = {factor: position for position, factor in enumerate(order)}
    moved = iter(sorted((i for i, group in enumerate(source) if group), key=lambda i: place[source[i][0]]))
    perm = [next(moved) if group else i for i, group in enumerate(source)]
    return perm if [factor for i in perm for factor in source[i]] == order else None


_STEP = rearranging("_", rest()).any_attrs()


@rule(rearranging(rearranging(_STEP.shared(), rest()).any_attrs(), rest()).any_attrs(), proves_shape=True)
def shorten_shuffle(b: Rewriter, root: Ref) -> Ref:
    """Three or more reshapings and Transposes become the fewest that put the elements in the same order."""
    chain = [root]
    while len(chain) < _MAX_CHAIN and isinstance((x := chain[-1].operands[0]).op, (Reshaping, Transpose)):
        if len(chain) > 2 and x.user_count > 1:
            break
        chain.append(x)
    x, not_empty = chain[-1].operands[0], sizes_not_empty(*chain)
    shuffle = _Shuffle(x.shape)
    for step in reversed(chain):
        shuffle.follow(step)
    b.matched += [step.id for step in chain[3:]]
    result = _shortest(b, x, shuffle, root, not_empty)
    require_fewer_nodes(b, root, result)
    return result


def _shortest(b: Rewriter, x: Ref, shuffle: _Shuffle, root: Ref, not_empty: frozenset[Dim]) -> Ref:
    """One Transpose, with a reshaping before it, after it or both, only where the axes call for one."""
    first_order = sorted(shuffle.sizes)
    input_axes = [[factor for factor in first_order if factor[0] == axis] for axis in range(x.rank)]
    if sorted(shuffle.axes) == sorted(input_axes):
        ones = (axis for axis, group in enumerate(input_axes) if not group)
        return transposed(b, x, [input_axes.index(group) if group else next(ones) for group in shuffle.axes])
    if (perm := _perm_between(input_axes, shuffle.order)) is not None:
        return reshaped_like(b, transposed(b, x, perm), root, not_empty)
    groups = shuffle.axes if _perm_between(shuffle.axes, first_order) else shuffle.runs()
    back = _perm_between(groups, first_order) or []
    shape = tuple(sizes.product(shuffle.sizes[factor] for factor in groups[index]) for index in back)
    return reshaped_like(b, transposed(b, reshaped(b, x, shape, not_empty), inverse(back)), root, not_empty)


@rule(
    op.Transpose(op.Reshape(op.Transpose("x", perm=...).named("first"), "_", allowzero=...).named("middle"), perm=...)
)
def remove_transposes_around_reshape(b: Rewriter, root: Ref, middle: Ref, first: Ref, x: Ref) -> Ref:
    """A Transpose, a Reshape and a Transpose that leave the elements in their first order become one Reshape."""
    shuffle = _Shuffle(x.static_shape)
    for step in (first, middle, root):
        shuffle.follow(step)
    require(shuffle.order == sorted(shuffle.sizes), "the axes of {} [end|do not end] in their first order", x)
    return b.Reshape(x, list(root.static_shape))


class RemoveUnnecessaryTranspose(RulePass):
    """Turns a Reshape between Transposes that undo each other into one Reshape."""

    rules = (remove_transposes_around_reshape,)
    example = """
    fn main(%x: f32[1, 2, 3, 4]) {
      Transpose(Reshape(Transpose(%x, perm=[0, 3, 1, 2]), [1, 4, 6]), perm=[0, 2, 1])
    }
    """
