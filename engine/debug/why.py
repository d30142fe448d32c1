"""Why a pass changed a node, or why it did not. Every reason comes from running the real rule or the real pass."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from passlens.engine.debug.explaining.decisions import PassDecisions
from passlens.engine.debug.explaining.node_lookup import NodeLike, find_node
from passlens.engine.debug.recording.pipelines import RulesLike, as_rules
from passlens.engine.debug.recording.places import Place
from passlens.engine.debug.recording.user_rules import StuckRule
from passlens.engine.errors import PassError
from passlens.engine.ir import OPERATORS, Call, Module, Ref, Rewrite
from passlens.engine.ir.conditions import Condition, Fact, distinct
from passlens.engine.passes import all_passes
from passlens.engine.rewrite import LOSSY, Pass, Preset, Rule
from passlens.engine.rewrite.patterns import Miss
from passlens.engine.rewrite.rule import Decision, vetting
from passlens.engine.rewrite.worklist import RuleIndex
from passlens.engine.targets import aiming_at

if TYPE_CHECKING:
    from passlens.engine.debug.recording.recording import Recording

#: A node may lie deep in a pattern, so rules are also tried at this many of the nodes that follow it.
_ROOTS = 24
_FEW_KINDS = 12


class Attempt(NamedTuple):
    """How far a rule or a decision comes at one place: a checklist that ends at any condition that fails."""

    rule: Decision
    #: The pass that has the rule; of several, one that is in the pipeline.
    pass_name: str
    root: Ref
    #: The nodes that fit the pattern, the root first.
    matched: tuple[Ref, ...]
    met: tuple[Condition, ...]
    failed: Condition | None
    #: Whether the whole pattern fits, so that only a guard can stand in the way.
    fits: bool
    #: For a rule that would fire, why it has not: its pass is off, ran too early, or comes later.
    hindrance: str = ""
    #: The skip of the recipe that holds it back, if one does.
    skip: Place | None = None
    #: The other rules that fail on the same condition.
    alike: tuple[str, ...] = ()

    @property
    def has_pattern(self) -> bool:
        """False for the decision of a pass that is not made of rules, such as FuseOps."""
        return isinstance(self.rule, Rule)

    @property
    def is_near(self) -> bool:
        """False for a rule that would be tried at nearly any node, and gave up at once."""
        if not isinstance(self.rule, Rule):
            return self.fits
        is_any_call = isinstance(self.root.op, Call) and not self.met  # a Call says nothing of what is called
        return self.failed is None or len(self.matched) > 1 or (_is_particular(self.rule) and not is_any_call)

    @property
    def prospect(self) -> str:
        """The hindrance, as the last line of the checklist."""
        return (
            self.hindrance
            if self.hindrance.startswith("it ") and not self.skip
            else f"it would fire, but {self.hindrance}"
        )

    @property
    def obstacles(self) -> list[int]:
        """The ids of the nodes that a failed condition or decision is about, and of other readers of matched ones."""
        named = [ref for ref in _nodes_in(self.failed) if ref.id in self.root.graph.users]
        inner = [ref for ref in named if self.has_pattern and ref in self.matched[1:]]
        readers = [reader for ref in inner for reader in ref.users if reader not in self.matched]
        ends = self.matched[1:] if self.failed and not self.has_pattern else ()
        return list(dict.fromkeys(ref.id for ref in (*named, *readers, *ends)))

    def is_overtaken_by(self, rewrite: Rewrite) -> bool:
        """Whether a later rewrite takes in or removes one of the nodes."""
        return any(ref.id in rewrite.matched or rewrite.after.get(ref.id, ref) is None for ref in self.matched)

    def __repr__(self) -> str:
        outcome = (
            str(self.failed)
            if self.failed
            else "; ".join(filter(None, ("it matches" if self.has_pattern else "it holds", self.hindrance)))
        )
        return f"{self.rule.name} ({self.pass_name}) at {self.root}: {outcome}"


class WhyNot:
    """Answers "why not?" for the nodes of one step, whose `module` may be given.

    Each rule is tried once at each root.
    """

    def __init__(self, run: Recording, step: int, module: Module | None = None) -> None:
        self._run, self._step, self._module = run, step, module or run.module_at(step)
        self._ran = {record.name: record.pass_ for record in run.passes}
        # A phase lists only the passes that had work, and its idle ones are in the pipeline all the same.
        self._planned = {*self._ran, *(each.name for each in run.pipeline.leaves() if each.name not in run.recipe.off)}
        deciding = (record for record in run.passes[::-1] if record.pass_.decisions)
        self._decisions = [PassDecisions(run, record, step, self._module) for record in deciding]
        self._passes: dict[Decision, tuple[int, str]] = {}
        others = [each for each in _listed_passes() if each.name not in self._ran]
        others.sort(key=lambda each: each.name not in self._planned)
        for turn, pass_ in enumerate([*self._ran.values(), *others]):
            for rule in pass_.select():
                self._passes.setdefault(rule, (turn, pass_.name))
        self._index = RuleIndex([each for each in self._passes if isinstance(each, Rule)])
        self._memo: dict[Hashable, Any] = {}  # some rules survey the whole module, which one does for all
        self._tried: dict[int, dict[int, list[Attempt]]] = {}

    def at(self, node: NodeLike) -> list[Attempt]:
        """What the passes decided about `node`, and then the best attempt of each rule that could take it in.

        The pipeline's rules come first, and rules that fail on the same condition appear once.
        Where the pipeline refuses what a bolder pass would do with the same rule, both are given.
        """
        ref, best = find_node(self._module, node), dict[str, Attempt]()
        refusals: list[Attempt] = []
        presets = (each for each in self._run.pipeline.passes if isinstance(each, Preset))
        vetted = (pair for preset in presets for pair in preset.vetted_rules(self._module).items())
        with aiming_at(self._run.recipe.target), vetting(dict(vetted)):
            attempts = [attempt for root in _roots(ref) for attempt in self._attempts_at(root).get(ref.id, ())]
        for attempt in sorted(attempts, key=lambda each: self._passes[each.rule][0]):
            known = best.get(attempt.rule.name)
            if known is None or self._closeness(attempt) > self._closeness(known):
                best[attempt.rule.name] = attempt
                is_bolder = not attempt.failed and attempt.pass_name not in self._ran
                if is_bolder and known and known.fits and known.failed and known.pass_name in self._ran:
                    refusals.append(known)
        ranked = sorted([*refusals, *best.values()], key=self._rank, reverse=True)
        tried = (each if each.failed else self._explained(each) for each in _merged(ranked))
        return sorted([*self._decided(ref), *tried], key=lambda each: not each.is_near)

    def _decided(self, ref: Ref) -> list[Attempt]:
        """Those at the node before those at its neighbours, refusals first, and then the latest pass first."""
        found: dict[str, tuple[tuple[bool, ...], Attempt]] = {}
        for decisions in self._decisions:
            record = decisions.record
            for (decide, nodes, met, failed, fits), step in decisions.at(ref):
                attempt = Attempt(Decision(decide, record.fidelity), record.name, nodes[0], nodes, met, failed, fits)
                if not failed:
                    said = f"it takes effect at #{step}" if step else "it changes nothing in this run"
                    attempt = attempt._replace(hindrance=said)
                rank = not fits, not decisions.is_about(ref, nodes[0]), not failed
                found.setdefault(repr(attempt), (rank, attempt))
        return [attempt for _, attempt in sorted(found.values(), key=lambda pair: pair[0])]

    def _explained(self, attempt: Attempt) -> Attempt:
        skips = (each for each in self._run.recipe.skips if each.rule == attempt.rule.name)
        here = (each for each in skips if each.node in (None, self._run.places(self._step).keys[attempt.root.id]))
        attempt = attempt._replace(skip=next(here, None))
        return attempt._replace(hindrance=_hindrance(self._run, self._step, attempt))

    def _attempts_at(self, root: Ref) -> dict[int, list[Attempt]]:
        """By the id of each node that they take in."""
        if root.id not in self._tried:
            found = self._tried[root.id] = {}
            for rule in self._index[type(root.op)]:
                for attempt in _attempts(rule, self._passes[rule][1], self._module, root, self._memo):
                    for ref in attempt.matched:
                        found.setdefault(ref.id, []).append(attempt)
        return self._tried[root.id]

    def _closeness(self, attempt: Attempt) -> tuple[bool, int, bool, bool, float]:
        """Of two passes in which one rule comes equally far, the pipeline's has the reason that counts."""
        fires, nearness = _nearness(attempt)
        return fires, len(attempt.matched), attempt.fits, attempt.pass_name in self._planned, nearness

    def _rank(self, attempt: Attempt) -> tuple[bool, int, bool, float]:
        """The pipeline's rules come first. Another that would fire on several nodes beats those that do not fit."""
        fires, is_wide = attempt.failed is None, len(attempt.matched) > 1
        if attempt.pass_name in self._planned:
            tier = 4 if attempt.fits else 2 if is_wide else 1
        else:
            tier = 3 if fires and is_wide else 0
        return attempt.is_near, tier, fires and tier == 4, _nearness(attempt)[1] - (attempt.rule.fidelity is LOSSY)


def preview(module: Module, rules: RulesLike) -> list[Attempt]:
    """Where rules would fire, and then where they nearly would, the nearest first. Nothing is changed."""
    own = as_rules(rules)
    index, found = RuleIndex(own.select()), []
    memo: dict[Hashable, Any] = {}
    for root in module:
        for rule in index[type(root.op)]:
            found += sorted(_attempts(rule, own.name, module, root, memo), key=_nearness)[-1:]
    return sorted(found, key=_nearness, reverse=True)


def idle_rules(run: Recording) -> Iterator[tuple[Rule, Attempt | None]]:
    """Each of the user's rules that never fired, with its nearest attempt on the model as loaded or on the result."""
    fired = {rewrite.rule for rewrite in run.trace}
    own = {rule.name: rule for each in run.recipe.rule_sets for rule in each.rules}
    for name, rule in own.items():
        if name not in fired:
            attempts = (attempt for module in (run.start, run.result) for attempt in preview(module, rule)[:1])
            yield rule, max(attempts, key=_nearness, default=None)


def source_of(rule: Decision) -> tuple[str, int]:
    """The file and the line where a rule is written."""
    return rule.build.__code__.co_filename, rule.build.__code__.co_firstlineno


@cache
def _listed_passes() -> list[Pass]:
    passes = []
    for kind in all_passes():
        with suppress(PassError):  # it has a parameter with no default
            passes.append(kind())
    return passes


@lru_cache(maxsize=1024)
def _is_particular(rule: Rule) -> bool:
    return sum(map(rule.admits, OPERATORS.values())) <= _FEW_KINDS


def _merged(attempts: Iterable[Attempt]) -> list[Attempt]:
    """The first of the attempts that fail on one condition stands for them all."""
    kept: dict[object, Attempt] = {}
    for position, attempt in enumerate(attempts):
        key = (attempt.root.id, attempt.is_near, str(attempt.failed)) if attempt.failed else position
        first = kept.get(key)
        kept[key] = first._replace(alike=(*first.alike, attempt.rule.name)) if first else attempt
    return list(kept.values())


def _nodes_in(subject: object) -> list[Ref]:
    if isinstance(subject, Condition | Fact):
        parts = (*subject.subjects, subject.found) if isinstance(subject, Condition) else subject.subjects
        return [ref for part in parts for ref in _nodes_in(part)]
    return [subject] if isinstance(subject, Ref) else []


def _roots(ref: Ref) -> list[Ref]:
    roots, seen = [ref], {ref.id}
    for root in roots:
        if len(roots) < _ROOTS:
            users = [user for user in root.users[:_ROOTS] if user.id not in seen][: _ROOTS - len(roots)]
            roots += users
            seen.update(user.id for user in users)
    return roots


def _attempts(rule: Rule, pass_name: str, module: Module, root: Ref, memo: dict[Hashable, Any]) -> Iterator[Attempt]:
    misses: list[Miss] = []
    try:
        staged = rule.attempt(module, root.id, memo, misses)
    except StuckRule:
        raise
    except PassError as error:
        yield Attempt(
            rule,
            pass_name,
            root,
            (root,),
            (),
            Condition("the rule [does not raise|raised an exception]", found=error),
            True,
        )
        return
    if staged is not None:
        yield Attempt(rule, pass_name, root, _refs(module, root, staged.matched), (), None, True)
        return
    for match, failed, met in misses:
        matched = _refs(module, root, match.entered)
        yield Attempt(rule, pass_name, root, matched, tuple(distinct(met or ())), failed, met is not None)


def _refs(module: Module, root: Ref, ids: Iterable[int]) -> tuple[Ref, ...]:
    return tuple(module[id] for id in dict.fromkeys((root.id, *ids)) if id in module.nodes)


def _nearness(attempt: Attempt) -> tuple[bool, float]:
    """Each node that fits counts most. A pattern of one node fits nearly anywhere, which says little."""
    nodes, fires = len(attempt.matched), attempt.failed is None
    return fires, 4 * nodes + (attempt.fits and nodes > 1) * 3 + min(len(attempt.met), 6) / 2 + fires * 2


def _hindrance(run: Recording, step: int, attempt: Attempt) -> str:
    name, place = attempt.pass_name, (attempt.rule.name, attempt.root.id)
    if attempt.skip:
        return "it was skipped"
    for number in range(step + 1, len(run) + 1):
        rewrite = run.trace[number - 1]
        if (rewrite.rule, rewrite.root) == place:
            return f"it fires at #{number}"
        if attempt.is_overtaken_by(rewrite):
            is_itself = rewrite.rule == attempt.rule.name  # at another root, since it takes in all that it can
            return f"it fires at #{number}" if is_itself else f"#{number} {rewrite.rule} comes first"
    turns = [record for record in run.passes if record.name == name]
    if not turns:
        return f"{name} is switched off" if name in run.recipe.off else f"{name} is not in the pipeline"
    return f"{name} ran too early: it ended at step {turns[-1].end}" if turns[-1].end < step else f"{name} left it"
