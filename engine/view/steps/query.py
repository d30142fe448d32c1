"""The search language: one query finds nodes, tensors and rules, over the whole run.

`FORMS` declares its terms. A report searches by the same table, so the patterns are written in what Python's and
JavaScript's regular expressions share.
"""

from __future__ import annotations

import math
import operator
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from passlens.engine.debug.comparing.diff import successors
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.ir import OPERATORS, Const, Node
from passlens.engine.ir.faults import first_fault
from passlens.engine.ir.module import is_counted
from passlens.engine.view.steps.faulty import faulty_parts
from passlens.engine.view.steps.lineage import results_of
from passlens.engine.view.steps.timeline import Moment

_REGEX = r"/(?:\\.|[^/\\])+/(?=\s|$)"
#: What a query is cut into: words, and regular expressions, which may hold spaces.
TERM = rf"{_REGEX}|\S+"
#: What is dropped first, but for the regular expression in its group.
IGNORED = "|".join(
    (
        rf"(?<!\S)({_REGEX})",
        r"""(?<!\S)[%"'`]+(?=\S)|(?<=\S)["'`](?!\S)""",  # a name as IR text spells it
        r"\s+(?=-?>|[<=])|(?<=[<>=:])\s+|-(?=>)",  # `Conv -> Relu`, `op: Conv`
        r"(?<=[0-9])\s+(?=[kmg]i?b(?!\S))",  # `1 MiB`
    )
)
STATES = ("faulty", "changed", "added", "peak")
_BYTES = r"(>=|<=|>|<|=)([0-9]+(?:\.[0-9]*)?)([kmg]?)i?b?"
_COMPARISONS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le, "=": operator.eq}
#: How long a regular expression may take over all the names of one search.
_REGEX_SECONDS = 2
#: The time bound does not cover compiling, which unrolls each counted repeat such as `a{9}` in memory.
_MOST_REPEATS = 100_000

Test: TypeAlias = Callable[[int, Node], bool]


class TermForm(NamedTuple):
    """A kind of term. `pattern` fits the whole of one, in any case, and its first group is the value for `test`."""

    name: str
    example: str
    pattern: str
    test: Callable[[Moment, str], Test]
    #: The test needs only the node itself, and so works on removed nodes too.
    finds_removed: bool = False
    #: It also finds the rewrites whose `rewrite_words` hold the value.
    finds_rewrites: bool = False


class Hits(NamedTuple):
    """What a search found."""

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
    """Find the nodes and the rewrites that match every term of a query."""
    try:
        return _search(moment, _terms(query))
    except PasslensError as error:
        return Hits(moment, error=str(error))


def touches(moment: Moment, query: str) -> bool:
    """Whether every term holds of some node that the step on show matched, or of some node that it left."""
    terms = _terms(query)
    rewrite = moment.rewrite
    before = moment.before
    made, matched = (tuple(rewrite.after), rewrite.matched) if rewrite else ((), ())
    for side, ids in (moment, made), (Moment(moment.run, before, before, None), matched):
        if not all(form.finds_removed for form, _ in terms):
            side.after.measured()
        tests = [form.test(side, value) for form, value in terms]
        nodes = side.after.module.nodes
        if any(all(test(id, nodes[id]) for test in tests) for id in ids if id in nodes):
            return True
    return False


def node_words(node: Node) -> tuple[str, str, str]:
    """The strings of a node that text and regular expressions are searched in."""
    return node.op.label if is_counted(node) else "", node.name, node.value_name


def rewrite_words(run: Run) -> Iterator[tuple[int, str]]:
    """Each step, with the names of its rule and its pass."""
    for record in list(run.passes):
        yield from ((step, f"{run.trace[step - 1].rule} {record.name}") for step in record.steps if step <= len(run))


def operator_names() -> set[str]:
    """The names of all operators, in lower case."""
    return {kind.name.lower() for kind in OPERATORS.values()}


def in_state(moment: Moment, state: str) -> set[int]:
    """The nodes in one of the `STATES`."""
    module, diff = moment.after.module, moment.diff
    ids: Iterable[int]
    match state:
        case "faulty":
            ids = [id for id, node in module.nodes.items() if faulty_parts(module, node)] if first_fault(module) else ()
        case "changed":
            ids = [*diff.added, *diff.changed.values()] if diff else ()
        case "added":
            ids = diff.added if diff else ()
        case "peak":
            ids = [moment.after.measured().peak_node]
        case _:
            raise PasslensError(f"is:{state} is not a search term; try {', '.join(f'is:{each}' for each in STATES)}")
    return without_constants(moment, ids)


def without_constants(moment: Moment, ids: Iterable[int]) -> set[int]:
    nodes = moment.after.module.nodes
    return {id for id in ids if id in nodes and not isinstance(nodes[id].op, Const)}


def _terms(query: str) -> list[tuple[TermForm, str]]:
    return [_parsed(term) for term in re.findall(TERM, re.sub(IGNORED, r"\1", query, flags=re.I))]


def _parsed(term: str) -> tuple[TermForm, str]:
    return next((form, found[1]) for form in FORMS if (found := re.fullmatch(form.pattern, term, re.I | re.DOTALL)))


def _search(moment: Moment, terms: list[tuple[TermForm, str]]) -> Hits:
    snapshot, run = moment.after, moment.run
    snapshot.measured()
    tests = [form.test(moment, value) for form, value in terms]
    nodes = snapshot.module.nodes
    found: Iterable[int] = snapshot.index
    for test in tests:
        found = [id for id in found if test(id, nodes[id])]
    vanished = []
    for step, rewrite in enumerate(run.trace[: snapshot.step] if all(f.finds_removed for f, _ in terms) else (), 1):
        old = {id: node for id, node in rewrite.before.items() if node and is_counted(node)}
        if fitting := [id for id, node in old.items() if all(test(id, node) for test in tests)]:
            kept = successors(rewrite)
            vanished += [(step, id, old[id]) for id in fitting if id not in kept]
    rewrites = rewrite_words(run) if all(form.finds_rewrites for form, _ in terms) else ()
    steps = [step for step, words in rewrites if all(value.lower() in words.lower() for _, value in terms)]
    return Hits(moment, tuple(found), tuple(vanished), tuple(steps))


def _text(_: Moment, text: str) -> Test:
    lower = text.lower()
    fits = cache(lambda label: lower in label.lower())
    return lambda _, node: (
        (fits(node.op.label) and is_counted(node)) or lower in node.name.lower() or lower in node.value_name.lower()
    )


def _regex(_: Moment, source: str) -> Test:
    import regex

    term = f"/{source}/"
    if math.prod(max(int(count[:12]), 1) for count in re.findall(r"\{0*(\d+)", term)) > _MOST_REPEATS:
        raise PasslensError(f"the counts in {term} multiply to more than {_MOST_REPEATS:,}; make them smaller")
    try:
        pattern = regex.compile(source, regex.IGNORECASE, cache_pattern=False)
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

    return lambda _, node: any(map(matches, node_words(node)))


def _operator(_: Moment, name: str) -> Test:
    """A test for `op:NAME`. A full name matches that operator alone; any other is a prefix, and never finds Const."""
    lower = name.lower()
    if lower in operator_names():
        return lambda _, node: node.op.label.lower() == lower
    return lambda _, node: lower == "*" or (bool(lower) and node_words(node)[0].lower().startswith(lower))


def _index(moment: Moment, number: str) -> Test:
    return lambda id, _: str(moment.after.index.get(id)) == number


def _bytes(moment: Moment, bound: str) -> Test:
    sign, number, unit = re.findall(_BYTES, bound.lower())[0]
    compare = _COMPARISONS[sign]
    limit = float(number) * 1024 ** " kmg".index(unit or " ")
    sizes = moment.after.measured().sizes

    def fits(id: int, node: Node) -> bool:
        nbytes = sizes.nbytes(node.type if sizes.observed is None else sizes.type_of(id, node.type))
        return nbytes is not None and compare(nbytes, limit) and is_counted(node)

    return fits


def _rule(moment: Moment, rule: str) -> Test:
    run = moment.run
    step = moment.after.step
    lower = rule.lower()
    steps = {number for number, rewrite in enumerate(run.trace[:step], 1) if lower in rewrite.rule.lower()}
    return _among(without_constants(moment, results_of(run, steps, step)))


def _state(moment: Moment, state: str) -> Test:
    return _among(in_state(moment, state.lower()))


def _among(ids: Collection[int]) -> Test:
    return lambda id, _: id in ids


def _chain(moment: Moment, chain: str) -> Test:
    """The last node of each chain of these operators. `*` stands for any."""
    nodes: Mapping[int, Node] = moment.after.module.nodes
    last, *earlier = [_operator(moment, label) for label in reversed(chain.split(">")) if label] or [_among(())]

    def ends_chain(id: int, node: Node) -> bool:
        if not last(id, node):
            return False
        reached: Iterable[int] = node.inputs
        for fits in earlier:
            if not (fitting := {each for each in reached if each and fits(each, nodes[each])}):
                return False
            reached = (source for each in fitting for source in nodes[each].inputs)
        return True

    return ends_chain


#: A term is of the first form that it fits.
FORMS = (
    TermForm("regex", "/regex/", "/(.+)/", _regex, finds_removed=True),
    TermForm("op", "op:Conv", "op:(.*)", _operator, finds_removed=True),
    TermForm("idx", "idx:41", "idx:(.*)", _index),
    TermForm("bytes", "bytes>1M", f"bytes({_BYTES})", _bytes),
    TermForm("rule", "rule:fuse", "rule:(.*)", _rule, finds_rewrites=True),
    TermForm("is", "is:changed", "is:(.*)", _state),
    TermForm("chain", "Conv>Relu", "(.*>.*)", _chain),
    TermForm("text", "text", "(.+)", _text, finds_removed=True, finds_rewrites=True),
)


def examples(forms: Iterable[TermForm]) -> str:
    """An example of each form, with plain text first."""
    return ", ".join(form.example for form in sorted(forms, key=lambda form: form.name != "text"))


HELP = examples(FORMS)
