"""The rule language and the pass machinery. Everything that a rule needs can be imported from here."""

from passlens.engine import ops  # noqa: F401  (patterns and builders find operators by name)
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

EXACT, ROUNDING, LOSSY = Fidelity

__all__ = [
    "EXACT", "LOSSY", "ROUNDING", "CallPattern", "Fidelity", "Group", "Instrument", "LossyWith", "Off", "Pass",
    "PassContext", "PassInfo", "Pattern", "PatternLike", "Pipeline", "Preset", "Ref", "Refusal", "Rewriter", "Rule",
    "RulePass", "Sequential", "about", "any_call", "any_node", "apply_rules", "const", "either", "known", "number",
    "op", "optional", "require", "rest", "rule",
]  # fmt: skip
