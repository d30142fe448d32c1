"""Keeping the number of a kernel's arguments within a limit."""

from __future__ import annotations

from passlens.engine.errors import PassError
from passlens.engine.rewrite import Ref, Rewriter, RulePass, op, require, rest, rule


@rule(op.Concat(rest("parts"), axis=...), proves_shape=True)
def split_wide_concat(b: Rewriter, root: Ref, parts: list[Ref], max_function_args: int) -> Ref:
    """A Concat of too many operands becomes a chain of Concats that cannot be fused again."""
    require(max_function_args, "[there is a limit on arguments|max_function_args sets no limit]")
    most = max_function_args - 1  # the result is an argument too
    require(len(parts) > most, "{} has [more than|no more than] {} operands", root, most, found=len(parts))
    joined = b.like(root, *parts[:most])
    for start in range(most, len(parts), most - 1):
        joined = b.like(root, b.StopFusion(joined), *parts[start : start + most - 1])
    return joined


class SplitArgs(RulePass):
    """Splits each Concat that has more operands than a kernel may take."""

    opt_level = 1
    rules = (split_wide_concat,)
    #: The most inputs and outputs of one kernel; 0 for no limit.
    max_function_args: int = 8
    example_pipeline = "SplitArgs(max_function_args=4)"
    example = """
    fn main(%x: f32[n, 2]) { Concat(%x, Exp(%x), Neg(%x), Abs(%x), Sin(%x), Cos(%x), Tanh(%x), Relu(%x), axis=1) }
    """

    def check(self) -> None:
        if self.max_function_args < 0 or self.max_function_args in (1, 2):
            raise PassError(f"max_function_args of SplitArgs must be 0, or 3 or more, not {self.max_function_args}")
