"""The search language: one query finds nodes, tensors and rules, over the whole run."""

from __future__ import annotations

import math
import operator
import re
import time
from collections.abc import Callable, Container, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from passlens.engine.debug.comparing.diff import successors
from passlens.engine.errors import PasslensError
from passlens.engine.ir import OPERATORS, Const, Node
from passlens.engine.ir.faults import first_fault
from passlens.engine.ir.module import is_counted
from passlens.engine.view.steps.faulty import faulty_parts
from passlens.engine.view.steps.lineage import results_of
from passlens.engine.view.steps.timeline import Moment

HELP = "text, /regex/, op:Conv, idx:41, bytes>1M, rule:fuse, is:changed, Conv>Relu"
_BYTES = re.compile(r"bytes(>=|<=|>|<|=)(\d+(?:\.\d*)?)([kmg]?)i?b?", re.IGNORECASE)
_COMPARISONS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le, "=": operator.eq}
#: How long a regular expression may take over all the names of one search.
_REGEX_SECONDS = 2
#: The time bound does not cover compiling, which unrolls each counted repeat such as `a{9}` in memory.
_MOST_REPEATS = 100_000
_TERM = re.compile(r"/(?:\\.|[^/\\])+/(?=\s|$)|\S+")

Test: TypeAlias = Callable[[int, Node], bool]


class Hits(NamedTuple):
    #: Where they were looked for.
    moment: Moment
    #: The matching nodes at this step, in post-dfs order.
    nodes: tuple[int, ...] = ()
    #: For each matching node that is gone by this step: the step that removed it, its id and the node.
    vanished: tuple[tuple[int, int, Node], ...] = ()
    #: The steps whose rule or pass matches.
    steps: tuple[int, ...] = ()
    error: str = ""


def search(moment: Moment, query: str) -> Hits:
    """Every term must hold."""
    try:
        return _search(moment, _TERM.findall(query))
    except PasslensError as error:
        return Hits(moment, error=str(error))


def touches(moment: Moment, query: str) -> bool:
    """Whether every term holds of some node that the step on show matched, or of some node that it left."""
    terms, rewrite, before = _TERM.findall(query), moment.rewrite, moment.before
    made, matched = (tuple(rewrite.after), rewrite.matched) if rewrite else ((), ())
    for side, ids in (moment, made), (Moment(moment.run, before, before, None), matched):
        if not all(map(_by_name, terms)):
            side.after.measured()
        tests, nodes = [_test(side, term) for term in terms], side.after.module.nodes
        if any(all(test(id, nodes[id]) for test in tests) for id in ids if id in nodes):
            return True
    return False


def _search(moment: Moment, terms: list[str]) -> Hits:
    snapshot, run = moment.after, moment.run
    snapshot.measured()
    tests = [_test(moment, term) for term in terms]
    nodes = snapshot.module.nodes
    found = [id for id in snapshot.index if all(test(id, nodes[id]) for test in tests)]
    vanished = []
    for step, rewrite in enumerate(run.trace[: snapshot.step] if all(map(_by_name, terms)) else (), 1):
        old = {id: node for id, node in rewrite.before.items() if node and is_counted(node)}
        if fitting := [id for id, node in old.items() if all(test(id, node) for test in tests)]:
            kept = successors(rewrite)
            vanished += [(step, id, old[id]) for id in fitting if id not in kept]
    return Hits(moment, tuple(found), tuple(vanished), _steps(moment, terms))


def _steps(moment: Moment, terms: list[str]) -> tuple[int, ...]:
    words = [term.lower().removeprefix("rule:") for term in terms]
    return tuple(
        step
        for record in list(moment.run.passes)
        for step in record.steps
        if step <= len(moment.run)
        and all(word in f"{moment.run.trace[step - 1].rule} {record.name}".lower() for word in words)
    )


def _by_name(term: str) -> bool:
    """Whether a term asks only about the node itself, and so can be put to one that is gone."""
    return (
        ">" not in term and not _BYTES.fullmatch(term) and term.lower().partition(":")[0] not in ("idx", "rule", "is")
    )


def _test(moment: Moment, term: str) -> Test:
    snapshot, lower = moment.after, term.lower()
    field, colon, value = lower.partition(":")
    if len(term) > 2 and term[0] == term[-1] == "/":
        return _regex(term)
    if size := _BYTES.fullmatch(term):
        compare, limit = _COMPARISONS[size[1]], float(size[2]) * 1024 ** " kmg".index(size[3].lower() or " ")
        output = snapshot.measured().output
        return lambda id, node: is_counted(node) and not output(id).unknown and compare(output(id).known, limit)
    if colon and field == "op":
        fits = _operator(value)
        return lambda _, node: fits(node)
    if colon and field == "idx":
        return lambda id, _: str(snapshot.index.get(id)) == value
    if colon and field in ("rule", "is"):
        ids = _made_by(moment, value) if field == "rule" else _marked(moment, value)
        return lambda id, node: id in ids and not isinstance(node.op, Const)
    if ">" in term:
        return _chain(snapshot.module.nodes, [label for label in lower.split(">") if label])
    return lambda _, node: (
        lower in f"{node.op.label if is_counted(node) else ''}\n{node.name}\n{node.value_name}".lower()
    )


def _regex(term: str) -> Test:
    import regex

    if math.prod(max(int(count[:12]), 1) for count in re.findall(r"\{0*(\d+)", term)) > _MOST_REPEATS:
        raise PasslensError(f"the counts in {term} multiply to more than {_MOST_REPEATS:,}; make them smaller")
    try:
        pattern = regex.compile(term[1:-1], regex.IGNORECASE, cache_pattern=False)
    except (regex.error, RecursionError, OverflowError, ValueError, MemoryError) as error:
        raise PasslensError(f"{term} is not a regular expression: {error}") from error
    spent = 0.0

    @cache
    def matches(name: str) -> bool:
        nonlocal spent
        began = time.thread_time()
        try:
            return bool(pattern.search(name, timeout=max(_REGEX_SECONDS - spent, 0), concurrent=True))
        except (TimeoutError, MemoryError) as error:
            raise PasslensError(f"{term} was stopped after {_REGEX_SECONDS} seconds; simplify it") from error
        finally:
            spent += time.thread_time() - began

    return lambda _, node: any(map(matches, (node.op.label, node.name, node.value_name)))


def _operator(name: str) -> Callable[[Node], bool]:
    """A whole name means that operator alone. Any other is the start of one, as while it is being typed."""
    if any(name == kind.name.lower() for kind in OPERATORS.values()):
        return lambda node: node.op.label.lower() == name
    return lambda node: name == "*" or (bool(name) and node.op.label.lower().startswith(name))


def _made_by(moment: Moment, rule: str) -> Container[int]:
    steps = {
        step for step, rewrite in enumerate(moment.run.trace[: moment.after.step], 1) if rule in rewrite.rule.lower()
    }
    return results_of(moment.run, steps, moment.after.step)


def _marked(moment: Moment, state: str) -> set[int]:
    diff = moment.diff
    added, changed = (set(diff.added), set(diff.changed.values())) if diff else (set(), set())
    module = moment.after.module
    faulty = {id for id, node in module.nodes.items() if faulty_parts(module, node)} if first_fault(module) else set()
    states = {"faulty": faulty, "changed": added | changed, "added": added, "peak": {moment.after.measured().peak_node}}
    if state not in states:
        raise PasslensError(f"is:{state} means nothing; try {', '.join(f'is:{each}' for each in states)}")
    return states[state]


def _chain(nodes: Mapping[int, Node], labels: list[str]) -> Test:
    """The last node of each chain of these operators. `*` stands for any."""
    tests = list(map(_operator, reversed(labels)))

    def ends_chain(id: int, _: Node) -> bool:
        reached = fitting = {id}
        for fits in tests:
            fitting = {each for each in reached if each and fits(nodes[each])}
            reached = {source for each in fitting for source in nodes[each].inputs}
        return bool(fitting and labels)

    return ends_chain
