"""Writing rules and passes: patterns, conditions, the rewriter, and the context that passes run in."""

from passlens.engine import ops  # noqa: F401  (patterns and builders find operators by name)
from passlens.engine.driver import attempt
from passlens.engine.ir import Ref, Refusal, known, require
from passlens.engine.rewrite.context import Instrument, PassContext
from passlens.engine.rewrite.passes import Group, LossyWith, Off, Pass, PassInfo, Pipeline, Preset, RulePass, Sequential
from passlens.engine.rewrite.patterns import (
    CallPattern,
    Pattern,
    PatternLike,
    about,
    any_call,
    any_node,
    const,
    either,
    number,
    op,
    optional,
    rest,
)
from passlens.engine.rewrite.rewriter import Fidelity, Rewriter
from passlens.engine.rewrite.rule import Rule, rule
from passlens.engine.rewrite.worklist import apply_rules

#: The fidelities. EXACT keeps the bits, ROUNDING the function of real numbers, and LOSSY neither.
EXACT, ROUNDING, LOSSY = Fidelity.EXACT, Fidelity.ROUNDING, Fidelity.LOSSY

__all__ = [
    "EXACT", "LOSSY", "ROUNDING", "CallPattern", "Fidelity", "Group", "Instrument", "LossyWith", "Off", "Pass",
    "PassContext", "PassInfo", "Pattern", "PatternLike", "Pipeline", "Preset", "Ref", "Refusal", "Rewriter", "Rule",
    "RulePass", "Sequential", "about", "any_call", "any_node", "apply_rules", "attempt", "const", "either", "known",
    "number", "op", "optional", "require", "rest", "rule",
]  # fmt: skip
