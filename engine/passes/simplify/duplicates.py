"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from passlens.engine.ir import Call, Const, Container, Item, Module, Node, Operator, Tensor, Tuple, Var
from passlens.engine.passes.simplify.guards import require_pure
from passlens.engine.passes.simplify.patterns import is_plain_call
from passlens.engine.rewrite import Pattern, Ref, Rewriter, RulePass, const, require, rule
from passlens.engine.rewrite.patterns import Match, MatchState

_COPIES_SINCE = {"sequence": 14, "optional": 16}


class _Table:
    """The first call seen of each operator and operands, in each scope. An entry may be out of date."""

    def __init__(self, module: Module, any_order: bool) -> None:
        self.nodes, self.users, self.any_order = module.nodes, module.users, any_order
        #: The calls that were passed over, each under an operand that nothing else read.
        self.sole_readers: dict[int, int] = {}
        self.calls: dict[Hashable, int] = {}
        self.first_constant: dict[Tensor, int] = {}
        self.numbers: dict[int, int] = {}

    def twin(self, id: int) -> int | None:
        """An equal call that `id` can read. If there is none, `id` is entered, now or once that matters."""
        nodes, inputs = self.nodes, self.nodes[id].inputs
        for source in inputs:
            if source and len(self.users[source]) == 1 and not isinstance(nodes[source].op, Const):
                self.sole_readers[source] = id
                return None
        for source in inputs:
            if (earlier := self.sole_readers.pop(source, id)) != id and earlier in nodes:
                self._find_or_enter(earlier)
        return self._find_or_enter(id)

    def _find_or_enter(self, id: int) -> int | None:
        node = self.nodes[id]
        key, scope = self.key(node), node.scope
        while scope is not None:
            other = self.calls.get((key, scope), id)
            if other != id and (found := self.nodes.get(other)) and found.scope is scope and self.key(found) == key:
                return other
            scope = scope.parent
        self.calls[key, node.scope] = id
        return None

    def key(self, node: Node) -> Hashable:
        operands = [self.number(id) if id and isinstance(self.nodes[id].op, Const) else id for id in node.inputs]
        # The order of a longer sum decides its rounding, and that of a Min or a Max between a number and NaN.
        if self.any_order and node.op.commutative and len(operands) == 2 and not node.op.clamps:
            operands.sort()
        return node.op, *operands

    def number(self, id: int) -> int:
        """The same for equal constants."""
        if id not in self.numbers:
            self.numbers[id] = self.first_constant.setdefault(self.nodes[id].op.tensor, id)  # type: ignore[attr-defined]
        return self.numbers[id]


class _repeated_call(Pattern):
    """A call or an item that equals an earlier one, which is named `first`."""

    def __init__(self, any_order: bool) -> None:
        self.any_order = any_order

    def admits(self, kind: type[Operator]) -> bool:
        return is_plain_call(kind) or kind is Item

    def names(self) -> set[str]:
        return {"first"}

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        if (table := search.memo.get(self)) is None:
            table = search.memo[self] = _Table(search.module, self.any_order)
            if search.misses is not None:  # asked about one node, with no sweep to fill the table
                for ref in search.module:
                    if self.admits(type(ref.op)):
                        table.twin(ref.id)
        first = table.twin(id)
        return (
            [Match({"first": first})]
            if first
            else search.miss(so_far, id, "{} repeats [an|no] earlier call that is in scope")
        )


def _overwritten(module: Module) -> set[int]:
    """The running statistics of batch normalisations in training. ONNX Runtime updates them in place."""
    nodes = module.nodes
    training = (node for node in nodes.values() if node.op.outputs > 1 and node.op.label == "BatchNormalization")
    found = {id for node in training for id in node.inputs[3:]}
    if any(isinstance(nodes[id].op, Var) for id in found):  # a parameter, which any call or tuple may pass in
        found.update(id for node in nodes.values() if isinstance(node.op, (Call, Tuple)) for id in node.inputs)
    return found


def merge_duplicates(b: Rewriter, root: Ref, first: Ref, fskip: Callable[[Ref], bool] | None = None) -> Ref:
    """A call with the same operator, attributes and operands as an earlier one is replaced by it."""
    require_pure(root)
    if _overwritten not in b.memo:
        b.memo[_overwritten] = _overwritten(b.module)
    require(
        b.memo[_overwritten].isdisjoint((root.id, first.id)),
        "[no runtime overwrites|a runtime may overwrite] {} or {}",
        root,
        first,
    )
    # Two outputs that are one value need an Identity.
    copied = not isinstance(root.type, Container) or b.info.opset >= _COPIES_SINCE.get(root.type.kind, 0)
    require(copied, "[the target opset can copy {}|the target opset cannot copy {}. Raise the opset]", root.type)
    require(not (fskip and (fskip(root) or fskip(first))), "fskip [lets|does not let] {} be merged", root)
    b.matched.append(first.id)
    return first


merge_duplicate_calls = rule(_repeated_call(any_order=False), proves_shape=True)(merge_duplicates)
merge_commuted_calls = rule(_repeated_call(any_order=True), proves_shape=True)(merge_duplicates)


class _repeated_constant(const):
    """A constant that equals others, which are named `others`."""

    def names(self) -> set[str]:
        return {"others"}

    def match(self, search: MatchState, id: int, so_far: Match) -> list[Match]:
        if (groups := search.memo.get(self)) is None:
            groups = search.memo[self] = _equal_constants(search.module)
        others = tuple([other for other in groups.get(id, ()) if other != id and other in search.nodes])
        return (
            [Match({"others": others})] if others else search.miss(so_far, id, "[another|no other] constant equals {}")
        )


def _equal_constants(module: Module) -> dict[int, list[int]]:
    """For each constant that may be merged, the ids of all that equal it."""
    overwritten, by_value, groups = _overwritten(module), dict[Tensor, list[int]](), {}
    for id, node in module.nodes.items():
        if isinstance(node.op, Const) and id not in overwritten:
            groups[id] = by_value.setdefault(node.op.tensor, [])
            groups[id].append(id)
    return groups


@rule(_repeated_constant())
def merge_equal_constants(b: Rewriter, root: Ref, others: list[Ref]) -> None:
    """Constants of one type, shape, quantisation and bytes become one."""
    for other in others:
        b.replace(other, root)


class EliminateCommonSubexpr(RulePass):
    """Merges calls that have equal operators, attributes and operands."""

    opt_level = 3
    rules = (merge_duplicate_calls,)
    example = """
    fn main(%x: f32[n, 3]) {
      %left = Tanh(Mul(%x, f32[1, 2, 3]))
      %right = Tanh(Mul(%x, f32[1, 2, 3]))
      Add(Relu(%left), %right)
    }
    """
    #: A function of a node; where it is true, the node is left alone.
    fskip: Callable[[Ref], bool] | None = None


class CommonSubExpressionElimination(RulePass):
    """Merges nodes that have equal operators, attributes, inputs and quantisation."""

    aliases = ("common_subexpression_elimination",)
    rules = (merge_duplicate_calls,)
    example = "fn main(%x: f32[2, 3]) { Sub(Sigmoid(%x), Exp(Sigmoid(%x))) }"


class RemoveDuplicateConst(RulePass):
    """Stores equal constants once."""

    rules = (merge_equal_constants,)
    example = "fn main(%x: f32[2, 3]) { Add(Mul(%x, f32[1, 2, 3]), f32[1, 2, 3]) }"
