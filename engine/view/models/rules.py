"""The user's rules that are previewed, and the rule files that are followed."""

from __future__ import annotations

from pathlib import Path

from passlens.engine.debug.recording.source import Stamp, stamp_of
from passlens.engine.debug.recording.user_rules import UserRules
from passlens.engine.view.events import Change, Evented
from passlens.engine.view.models.document import Document


class OwnRules(Evented):
    """The previewed rules, and the rule files that are watched for changes.

    Applied rules belong to the recipe. A file runs only once the user has named it, and then at each save.
    """

    def __init__(self, document: Document) -> None:
        self._document = document
        #: The rules that the Rules page shows, and that Apply here applies.
        self.previewed: UserRules | None = None
        #: The stamp of each file when it was last read, or failed to be.
        self._stamps: dict[Path, Stamp | None] = {}
        #: The file that was named last, which is followed even while it fails to load.
        self._named: Path | None = None
        document.opened.connect(self._forget)

    @property
    def in_use(self) -> list[UserRules]:
        applied = self._document.recipe.rule_sets if self._document.timeline else []
        return [*applied, *filter(None, [self.previewed])]

    def preview(self, rules: UserRules | None) -> None:
        self.previewed = rules
        self.changed.emit(Change.FINDINGS | Change.VIEW)

    def follow(self, path: Path) -> None:
        """Start watching a file that is about to be read."""
        self._named = path
        self._stamps[path] = stamp_of(path)

    def newly_saved(self) -> list[Path]:
        """The followed files that have been saved since this was last asked."""
        known = {each.path: each.stamp for each in self.in_use if each.path} | self._stamps
        tools = self._document.recipe.tool_files if self._document.timeline else {}
        known |= {path: stamp_of(path) for path in tools.keys() - known.keys()}
        followed = filter(None, [*(each.path for each in self.in_use), *tools, self._named])
        # A file without a stamp is gone for the moment, since a save may be a rename.
        saved = {path: stamp for path in followed if (stamp := stamp_of(path)) and stamp != known[path]}
        self._stamps = known | saved
        return list(saved)

    def _forget(self) -> None:
        self.previewed = None
        self._stamps = {}
        self._named = None
