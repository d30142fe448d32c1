"""One search for nodes, tensors and rules, over the whole run."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Container, Mapping
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from passlens.engine.debug.diff import successors
from passlens.engine.errors import PasslensError
from passlens.engine.ir import OPERATORS, Const, Node
from passlens.engine.ir.module import is_counted
from passlens.engine.view import wording
from passlens.engine.view.drawing.groups import name_scope
from passlens.engine.view.events import Action, Change
from passlens.engine.view.pages.page import Page, Section, Tinted, line, step_link
from passlens.engine.view.steps.effects import effect
from passlens.engine.view.steps.lineage import results_of
from passlens.engine.view.steps.picks import AFTER, Pick, Spot
from passlens.engine.view.steps.timeline import Moment

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

HELP = "text, /regex/, op:Conv, idx:41, bytes>1M, rule:fuse, is:changed, Conv>Relu"
_BYTES = re.compile(r"bytes(>=|<=|>|<|=)(\d+(?:\.\d*)?)([kmg]?)i?b?", re.IGNORECASE)
_COMPARISONS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le, "=": operator.eq}
_TERM = re.compile(r"/(?:\\.|[^/\\])+/(?=\s|$)|\S+")
_MOST_LISTED = 150
_PATIENCE = 0.08  # seconds

Test: TypeAlias = Callable[[int, Node], bool]


class Hits(NamedTuple):
    #: The matching nodes at this step, in post-dfs order.
    nodes: tuple[int, ...] = ()
    #: For each matching node that is gone by this step: the step that removed it, its id and the node.
    vanished: tuple[tuple[int, int, Node], ...] = ()
    #: The steps whose rule or pass matches.
    steps: tuple[int, ...] = ()
    error: str = ""


def search(moment: Moment, query: str) -> Hits:
    """Every term must hold."""
    terms = _TERM.findall(query)
    if not terms:
        return Hits()
    snapshot, run = moment.after, moment.run
    snapshot.measured()
    try:
        tests = [_test(moment, term) for term in terms]
    except PasslensError as error:
        return Hits(error=str(error))
    nodes = snapshot.module.nodes
    found = [id for id in snapshot.index if all(test(id, nodes[id]) for test in tests)]
    vanished = []
    for step, rewrite in enumerate(run.trace[: snapshot.step] if all(map(_by_name, terms)) else (), 1):
        old = {id: node for id, node in rewrite.before.items() if node and is_counted(node)}
        if fitting := [id for id, node in old.items() if all(test(id, node) for test in tests)]:
            kept = successors(rewrite)
            vanished += [(step, id, old[id]) for id in fitting if id not in kept]
    return Hits(tuple(found), tuple(vanished), _steps(moment, terms))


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
        try:
            pattern = re.compile(term[1:-1], re.IGNORECASE)
        except (re.error, RecursionError, OverflowError) as error:
            raise PasslensError(f"{term} is not a regular expression: {error}") from error
        return lambda _, node: any(map(pattern.search, (node.op.label, node.name, node.value_name)))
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
        return lambda id, node: id in ids and type(node.op) is not Const
    if ">" in term:
        return _chain(snapshot.module.nodes, [label for label in lower.split(">") if label])
    return lambda _, node: (
        lower in f"{node.op.label if is_counted(node) else ''}\n{node.name}\n{node.value_name}".lower()
    )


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
    states = {"changed": added | changed, "added": added, "peak": {moment.after.measured().peak_node}}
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


class Search:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.query = ""
        self.hits = Hits()
        self.ids: frozenset[int] = frozenset()
        self._moment: Moment | None = None

    def on_change(self, change: Change) -> None:
        if Change.MOMENT in change and self.query:
            self._look()

    def clear(self) -> None:
        self.query, self.hits, self.ids = "", Hits(), frozenset()

    def set_query(self, query: str) -> None:
        session, self.query = self._session, query.strip()
        self._look()
        if self.query or session.inspector.tab == "hits":
            session.inspector.show("hits" if self.query else "node")
        session.emit(Change.VIEW)

    def go(self, direction: int) -> None:
        """To the next hit after the selection, or the one before."""
        session, (nodes, vanished, steps, _) = self._session, self.hits
        if nodes:
            here = next((nodes.index(pick.id) for pick in session.selection if pick.id in self.ids), min(-direction, 0))
            session.select([Pick(AFTER, nodes[(here + direction) % len(nodes)])], reveal=True)
        elif steps:
            ahead = [step for step in steps if (step - session.step) * direction > 0] or steps
            session.seek(ahead[min(direction, 0)])
        elif vanished:
            session.visit(Spot(vanished[0][0] - 1, vanished[0][1]), vanished[0][0])

    def page(self) -> Page:
        moment, (nodes, vanished, steps, error) = self._moment, self.hits
        if moment is None or error or not (nodes or vanished or steps):
            return Page("No hits", error or f"Try {HELP}.")
        snapshot, table = moment.after, moment.after.module.nodes
        sections = []
        for scope, members in groupby(nodes[:_MOST_LISTED], key=lambda id: name_scope(table[id].name)):
            lines = [
                line(
                    Action(wording.elide(snapshot.title(id), 150), "goto", str(Pick(AFTER, id))),
                    Tinted(_rest(table[id], scope)),
                )
                for id in members
            ]
            sections.append(Section(scope or "Nodes", lines))
        gone = [
            line(
                "",
                wording.elide(node.describe(id), 170),
                Tinted(" removed by "),
                Action(f"#{step}", "visit", f"{step - 1}:{id}:{step}"),
            )
            for step, id, node in vanished[:_MOST_LISTED]
        ]
        fired = [line(step_link(step), effect(moment.run.trace[step - 1])) for step in steps[:_MOST_LISTED]]
        counts = [(len(nodes), "node"), (len(vanished), "removed node"), (len(steps), "rewrite")]
        title = ", ".join(wording.count(*each) for each in counts if each[0])
        subtitle = "Enter goes to the next." + f" The first {_MOST_LISTED} are listed." * (len(nodes) > _MOST_LISTED)
        return Page(title, subtitle, [*sections, Section("Removed by now", gone), Section("Rewrites", fired)])

    def _look(self) -> None:
        moment, query = self._session.moment, self.query

        def found(hits: Hits) -> None:
            self._moment, self.hits, self.ids = moment, hits, frozenset(hits.nodes)
            self._session.emit(Change.SEARCH)

        if moment:
            self._session.jobs.start("search", "", lambda _: search(moment, query), found, patience=_PATIENCE)


def _rest(node: Node, scope: str) -> str:
    return wording.elide(node.name.lstrip("/").removeprefix(scope).lstrip("/"), 170)
