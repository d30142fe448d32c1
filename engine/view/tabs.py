"""The tabs of the inspector and of the charts. A function in `pages` or `plots` becomes one by its decorator."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from passlens.engine.registry import Registry
from passlens.engine.view.events import Change
from passlens.engine.view.steps.findings import Findings
from passlens.engine.view.steps.judging import Judging

if TYPE_CHECKING:
    from passlens.engine.debug.recording.user_rules import UserRules
    from passlens.engine.view.pages.page import Page
    from passlens.engine.view.plots.plot import Plot
    from passlens.engine.view.scene import Box
    from passlens.engine.view.steps.picks import Pick
    from passlens.engine.view.steps.query import Hits
    from passlens.engine.view.steps.readings import ValuesState
    from passlens.engine.view.steps.stops import Stop
    from passlens.engine.view.steps.timeline import Moment

Make = TypeVar("Make", bound=Callable[..., Any])

SCANNED = 1 << 24


class Focus(NamedTuple):
    """All that a tab may speak of. None of it changes, so any thread may read it."""

    moment: Moment
    #: The selected node.
    pick: Pick | None = None
    findings: Findings = Findings()
    rules: UserRules | None = None
    #: None while the search box is empty.
    hits: Hits | None = None
    judging: Judging = Judging()
    #: The breakpoints with their conditions, and the one that is chosen in their list.
    stops: Mapping[Stop, str] = {}
    chosen_stop: Stop | None = None
    #: None in a report, which computes no values.
    values: ValuesState | None = None
    #: A weight of more elements than this is summed up from a sample.
    scanned: int = SCANNED


def always(_: Focus) -> bool:
    return True


def never(_: Focus) -> bool:
    return False


@dataclass(frozen=True)
class Tab(Generic[Make]):
    """A declared tab: its title, the function that makes its content, and when it is shown."""

    name: str
    title: str
    make: Make
    place: int
    follows: Change
    shown: Callable[[Focus], bool]
    in_report: Callable[[Focus], bool]


class Tabs(Generic[Make]):
    """The registry of the tabs that the modules of one folder declare."""

    def __init__(self, folder: str) -> None:
        self._package = f"{__package__}.{folder}"
        self._is_read = False
        self.declared: Registry[Tab[Make]] = Registry("tab")

    def tab(
        self,
        title: str,
        place: int = 100,
        follows: Change = Change.SELECTION | Change.FINDINGS,
        shown: Callable[[Focus], bool] = always,
        in_report: Callable[[Focus], bool] = always,
    ) -> Callable[[Make], Make]:
        """Declare a tab. Commands know it by its function's name, less the last word: `live_page` is `live`.

        Tabs stand in the order of their `place`. One is made again at each step and after the changes that it
        `follows`. A report holds the tab at each of its steps, with nothing selected, if it is `shown` and `in_report`.
        A name that is taken is refused.
        """

        def declare(make: Make) -> Make:
            if not (make.__module__ or "").startswith(self._package):
                self.all()  # the built-in tabs come first, so that it is the newcomer whose name is refused
            self.declared.add(Tab(make.__name__.rsplit("_", 1)[0], title, make, place, follows, shown, in_report))
            return make

        return declare

    def all(self) -> dict[str, Tab[Make]]:
        if not self._is_read:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__, f"{self._package}."):
                importlib.import_module(module.name)
            self._is_read = True
        return dict(sorted(self.declared.items(), key=lambda pair: pair[1].place))

    def __getitem__(self, name: str) -> Tab[Make]:
        if name not in self.declared:
            self.all()
        return self.declared.named(name)

    def titles(self, focus: Focus | None, current: str) -> dict[str, str]:
        """The titles, by name, of the `current` tab and of those that have something to show."""
        return {
            name: tab.title
            for name, tab in self.all().items()
            if name == current or (tab.shown(focus) if focus else tab.shown is always)
        }

    def recorded(self, focus: Focus) -> dict[str, Tab[Make]]:
        """The tabs that a report holds."""
        return {name: tab for name, tab in self.all().items() if tab.shown(focus) and tab.in_report(focus)}


#: The pages of the inspector. `@PAGES.tab(title)` adds a function from a `Focus` to a `Page`.
PAGES: Tabs[Callable[[Focus], Page]] = Tabs("pages")
#: The charts. `@CHARTS.tab(title)` adds a function from a `Focus` and a `Box` to a list of `Plot`.
CHARTS: Tabs[Callable[[Focus, Box], list[Plot]]] = Tabs("plots")
