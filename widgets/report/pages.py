"""Recording pages of the inspector. A link that would lead nowhere in a report becomes plain text."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Sequence
from itertools import takewhile

from passlens.engine.debug.why import WhyNot
from passlens.engine.view import wording
from passlens.engine.view.arguments import Visit
from passlens.engine.view.commands import COMMANDS
from passlens.engine.view.events import Action
from passlens.engine.view.pages.page import Line, Page, Span
from passlens.engine.view.pages.why import attempts_page
from passlens.engine.view.steps.picks import AFTER, Pick
from passlens.engine.view.steps.timeline import Moment
from passlens.widgets import parts
from passlens.widgets.report import subset
from passlens.widgets.report.choice import explained_together
from passlens.widgets.report.packing import Shelf

#: The commands of links that are mere buttons. A report drops such a link, with the rest of its line.
_VERBS = ("verify", "count_at", "enable", "insert_at", "restore", "bind_sizes", "set_opset", "set_target", "tab")
_NEAREST_RULES = 4


class Pages:
    """Records the pages of one stop. A link survives if it leads to one of these `steps` or `picks`."""

    def __init__(self, shelf: Shelf, steps: Container[int], picks: Collection[str] = ()) -> None:
        self._shelf = shelf
        self._steps = steps
        self._picks = dict.fromkeys(picks)

    def leads_on(self, action: Action) -> bool:
        if isinstance(action.argument, Visit):
            return action.argument.step in self._steps
        if action.command in ("seek", "inspect_step"):
            return COMMANDS[action.command].read(action.argument) in self._steps
        if action.command in ("reveal", "live_at"):
            return str(action.argument) in self._picks
        return action.command in subset.CARRIED_OUT

    def put(self, page: Page) -> str:
        """Record a page, and return its address."""
        sections = [
            section._replace(lines=[Line(self._span(label), self._spans(spans)) for label, spans in section.lines])
            for section in page.sections
        ]
        html = self._shelf.html(parts.html(page._replace(sections=sections)))
        return self._shelf.put([html, *map(str, page.lit)])

    def why_not(self, moment: Moment, has_large_weights: bool) -> Iterator[tuple[str, str]]:
        """Each node of the picture, with the address of its page on the rules that did not fire."""
        module = moment.after.module
        answers = WhyNot(moment.run, moment.after.step, module)
        nodes = [module[id] for id in moment.after.calls if str(Pick(AFTER, id)) in self._picks]
        for first, *others in explained_together(nodes, has_large_weights):
            page = attempts_page(moment, Pick(AFTER, first.id), answers.at(first.id), _NEAREST_RULES)
            like = f" It stands for {wording.count(len(others), 'later node')} with the same operators around."
            address = self.put(page._replace(subtitle=page.subtitle + (like if others else "")))
            yield from ((str(Pick(AFTER, ref.id)), address) for ref in (first, *others))

    def _spans(self, spans: Sequence[Span]) -> list[Span]:
        said = takewhile(lambda span: not (isinstance(span, Action) and span.command in _VERBS), spans)
        return [*map(self._span, said)]

    def _span(self, span: Span) -> Span:
        return span.label if isinstance(span, Action) and not self.leads_on(span) else span
