"""What should be known of a run beside its verdict: what it assumed, what will not load, and what it left undone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from passlens.engine.debug.run import Run
from passlens.engine.targets import TARGETS


class Remark(NamedTuple):
    """A warning or a piece of advice about a whole run."""

    kind: Literal["obstacle", "unreached", "equal sizes", "idle rule", "opset", "target"]
    text: str
    #: The step, the opset or the count that it speaks of.
    number: int = 0

    @property
    def is_warning(self) -> bool:
        """Whether it is a warning, and not just advice."""
        return self.kind not in ("idle rule", "opset", "target")

    @property
    def topic(self) -> str:
        """What it is about, whatever step it names in this run."""
        return self.kind if self.number else self.text


def remarks_on(run: Run) -> Iterator[Remark]:
    """The remarks on a run that has ended without an error, the most serious first."""
    from passlens.engine.debug.comparing.summary import attentions_left, gain_from_opset
    from passlens.engine.debug.explaining.equal_sizes import assumed_equal

    recipe = run.recipe
    if target := TARGETS.get(recipe.target or ("" if recipe.opset is None else "onnx")):
        for obstacle in target.obstacles(run.result):
            yield Remark("obstacle", obstacle)
    for place in run.unreached:
        yield Remark("unreached", f"The recipe names the rewrite {place}, but this run never makes it.")
    if equal := assumed_equal(run):
        yield Remark("equal sizes", equal.assumption, equal.step.number)
    fired = {rewrite.rule for rewrite in run.trace}
    for name in dict.fromkeys(rule.name for each in recipe.rule_sets for rule in each.rules if rule.name not in fired):
        yield Remark("idle rule", f"Your rule {name} never fired.")
    is_default = any(each.name == "default" for each in recipe.passes)
    if is_default and (left := attentions_left(run.result, recipe.target)):
        text = f"The target onnxruntime or opset 23 can fuse attention, of which the result spells out {left:,}."
        yield Remark("target", text, left)
    if is_default and (gain := gain_from_opset(run.result, run.recipe.target)):
        text = f"Opset {gain.opset} would leave at most {gain.nodes:,} nodes, by fusing {', '.join(gain.operators)}."
        yield Remark("opset", text, gain.opset)
