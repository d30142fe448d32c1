"""What models and panels tell those who read them."""

from __future__ import annotations

from enum import Flag, StrEnum, auto
from typing import NamedTuple

from psygnal import Signal

from passlens.engine.view.arguments import Argument


class Change(Flag):
    """Which parts of a session have changed."""

    #: Another run is open.
    RUN = auto()
    #: The run has grown, or the work in hand has moved on.
    PROGRESS = auto()
    #: The run has ended.
    ENDED = auto()
    #: Another step was asked for.
    STEP = auto()
    #: The state at that step, or its figures, have arrived.
    MOMENT = auto()
    SELECTION = auto()
    #: Verdicts, peaks, timings or breakpoints.
    FINDINGS = auto()
    NOTICE = auto()
    #: The view's mode, overlay, tabs or theme.
    VIEW = auto()
    #: The picture, or the camera on it.
    CANVAS = auto()
    HOVER = auto()
    SEARCH = auto()
    #: The inspector's page.
    PAGE = auto()
    #: The pass list's open rows.
    ROWS = auto()
    TEXT = auto()
    #: The value on show, or the watch list.
    VALUES = auto()


class Evented:
    """The base of models and panels, which signal their changes. A connected method does not keep its object alive."""

    changed = Signal(Change)


class Request(StrEnum):
    """What only a front end can do."""

    QUIT = auto()
    FIND = auto()
    COPY = auto()
    PALETTE = auto()
    HELP = auto()
    SOURCE = auto()
    EDIT_FILE = auto()
    SAVE_PNG = auto()
    EXPORT_REPORT = auto()
    PIPELINE = auto()
    #: Show a form, in place of the one that is open. None closes it.
    FORM = auto()


class Action(NamedTuple):
    """A button or a link, for `Session.do`."""

    label: str
    command: str
    argument: Argument = ""


#: A line between the entries of a menu.
SEPARATOR = Action("", "")


class Notice(NamedTuple):
    """A message in the window. `level` is a role of the theme: accent, good, warning or bad."""

    text: str
    level: str = "accent"
    actions: tuple[Action, ...] = ()
