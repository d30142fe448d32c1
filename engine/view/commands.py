"""Everything that a user can ask for, as data. Menus, keys, the palette, links and clicks all come through here."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from passlens.engine import formats
from passlens.engine.debug.sources import SAVED_RUN
from passlens.engine.view.control import exports, navigation, open_sizes, signatures
from passlens.engine.view.control.breakpoints import Stop
from passlens.engine.view.control.opening import Opening
from passlens.engine.view.events import Action, Change, Notice
from passlens.engine.view.panels.canvas import MODES
from passlens.engine.view.panels.heat import HEATS
from passlens.engine.view.scene import Region
from passlens.engine.view.steps.picks import Pick, Spot
from passlens.engine.view.steps.timeline import end_of_pass, next_pass, previous_pass
from passlens.engine.view.theme import THEMES

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

Act: TypeAlias = Callable[["Session", str], object]


class Ask(NamedTuple):
    """How a front end gets an argument that was not given. `kind` is open, save, folder or text."""

    kind: str
    prompt: str
    #: File dialogs: the endings that suit.
    endings: tuple[str, ...] = ()
    suggest: Callable[[Session], str] = lambda _: ""


class Command(NamedTuple):
    """One with a `title` is in the palette, and in `menu`. A rule in a menu stands before one that is `apart`."""

    name: str
    act: Act
    title: str = ""
    menu: str = ""
    #: The app's shortcuts, and the key that works in every front end, as a browser names it.
    shortcut: str = ""
    key: str = ""
    ask: Ask | None = None
    checked: Callable[[Session], bool] | None = None
    needs_model: bool = True
    apart: bool = False


def open_file(session: Session, path: str) -> None:
    """Open whatever was dropped. Rules are never run just because they were dropped."""
    from passlens.engine.debug.verifying.feeds.stored import holds_feeds

    if holds_feeds(path):
        session.inquiry.load_inputs(path)
    elif path.lower().endswith(".py"):
        offer = Action("Run it as rules", "load_rules", path)
        session.say(Notice(f"{os.path.basename(path)} is Python code.", "warning", (offer,)))
    else:
        session.open(Opening(path))


def _front_end(name: str) -> Act:
    return lambda session, argument: session.requested.emit(name, argument)


def _numbers(argument: str) -> list[int]:
    return [int(number) for number in argument.split(":")]


def _reopen(session: Session, **changes: object) -> None:
    if session.attempt:
        session.open(session.attempt._replace(**changes))  # type: ignore[arg-type]


def _named(suffix: str) -> Callable[[Session], str]:
    return lambda session: os.path.splitext(session.run.title.removeprefix("example:"))[0] + suffix.format(session.step)


def _repro_folder(session: Session) -> str:
    session.inquiry.accused()  # so that the name is not asked for in vain
    return _unused(_named("-repro")(session), "")


def _rule_file(session: Session) -> str:
    session.rules.selected()
    return _unused("my_rules", ".py")


def _unused(stem: str, ending: str) -> str:
    names = (f"{stem}{f'_{number}' * (number > 1)}{ending}" for number in count(1))
    return next(name for name in names if not os.path.exists(name))


def _inspect_step(session: Session, step: str) -> None:
    session.select([])
    session.seek(int(step))
    session.inspector.show("rewrite")


def _visit(session: Session, argument: str) -> None:
    at, id, step = _numbers(argument)
    session.visit(Spot(at, id), step)


def _run_at(session: Session, argument: str) -> None:
    step, _, pipeline = argument.partition(":")
    session.editing.run_here(pipeline, int(step))


def _toggle_groups(session: Session, _: str) -> None:
    canvas = session.canvas
    keys = {group.key for group in canvas.picture.groups} if canvas.picture else set()
    if keys:
        canvas.toggle(*(keys & canvas.toggled or keys))
    elif canvas.picture and canvas.picture.is_excerpt:
        session.say(Notice("Groups belong to the whole graph.", actions=(Action("Show it", "view_graph"),)))
    else:
        session.say(Notice("This graph has no groups: it is small, or has no name scopes and no repeated layers."))


def _set_theme(session: Session, name: str) -> None:
    session.theme = THEMES[name or ("dark" if session.theme.name == "light" else "light")]
    session.emit(Change.VIEW | Change.CANVAS | Change.PAGE | Change.TEXT | Change.NOTICE | Change.ROWS)


def _next_mode(session: Session, _: str) -> None:
    modes = list(MODES)
    session.canvas.set_mode(modes[(modes.index(session.canvas.mode) + 1) % len(modes)])


def _stepping(name: str, title: str, shortcut: str, key: str, where: Callable[[Session], int]) -> Command:
    return Command(name, lambda session, _: session.seek(where(session)), title, "Run", shortcut, key)


def _mode(mode: str, number: int) -> Command:
    def is_on(session: Session) -> bool:
        return session.canvas.mode == mode

    return Command(
        f"view_{mode}", lambda s, _: s.canvas.set_mode(mode), MODES[mode], "View", f"Ctrl+{number}", checked=is_on
    )


def _heat(kind: str) -> Command:
    def is_on(session: Session) -> bool:
        return session.canvas.heat == kind

    return Command(
        f"heat_{kind or 'none'}",
        lambda s, _: s.canvas.set_heat(kind),
        f"Heat: {HEATS[kind]}",
        "View",
        checked=is_on,
        apart=not kind,
    )


def _stop_on(kind: str) -> Command:
    stop = Stop(kind)
    return Command(
        f"break_on_{kind}",
        lambda s, _: s.breakpoints.toggle(stop),
        f"Break on {stop}",
        "Run",
        checked=lambda s: stop in s.breakpoints.stops,
    )


def _walking(direction: str, title: str) -> Command:
    return Command(
        f"walk_{direction}", lambda s, _: navigation.walk(s, direction), title, key=f"Arrow{direction.title()}"
    )


_MODELS = (*formats.readable_endings(), SAVED_RUN)
_EXPORT = Ask("save", "Export the model", formats.writable_endings(), _named(".step{}.onnx"))

# fmt: off
_ALL = (
    Command("open", open_file, "Open…", "File", "Ctrl+O", ask=Ask("open", "Open a model", _MODELS), needs_model=False),
    Command("compare", lambda s, path: s.editing.compare_with(path), "Compare with another file…", "File",
            ask=Ask("open", "Compare with", _MODELS[:-1])),
    Command("load_inputs", lambda s, path: s.inquiry.load_inputs(path), "Load inputs…", "File",
            ask=Ask("open", "Load inputs", (".npz", ".npy", ".pb"))),
    Command("seeded_inputs", lambda s, _: s.inquiry.use_inputs(None), "Use seeded inputs", "File",
            checked=lambda s: s.inputs is None),
    Command("load_rules", lambda s, path: s.rules.load(path), "Load rules…", "File",
            ask=Ask("open", "Run a file of rules", (".py",))),
    Command("bind_sizes", open_sizes.bind, "Bind sizes…", "File",
            ask=Ask("text", "Fix sizes and run again, as in batch=1 or x=1,3,224,224", suggest=open_sizes.to_bind)),
    Command("export_model", lambda s, path: exports.export_model(s, path, s.step), "Export the model at this step…",
            "File", "Ctrl+E", ask=_EXPORT, apart=True),
    Command("export_result", exports.export_result, "Export the final model…", "File", "Ctrl+Shift+E",
            ask=_EXPORT._replace(suggest=_named(".out.onnx"))),
    Command("export_picture", exports.export_picture, "Export the picture…", "File",
            ask=Ask("save", "Export the picture", (".svg", ".png"), _named(".step{}.svg"))),
    Command("export_run", exports.export_run, "Save the run…", "File", "Ctrl+S",
            ask=Ask("save", "Save the run", (SAVED_RUN,), _named(SAVED_RUN))),
    Command("quit", _front_end("quit"), "Quit", "File", "Ctrl+Q", needs_model=False, apart=True),

    _stepping("next_rewrite", "Next rewrite", "F11", "s", lambda s: s.step + 1),
    _stepping("previous_rewrite", "Previous rewrite", "", "S", lambda s: s.step - 1),
    _stepping("next_pass", "Next pass", "F10", "n", lambda s: next_pass(s.run, s.step)),
    _stepping("previous_pass", "Previous pass", "", "N", lambda s: previous_pass(s.run, s.step)),
    _stepping("finish_pass", "Finish the pass", "Shift+F11", "r", lambda s: end_of_pass(s.run, s.step)),
    _stepping("first", "Go to the model as loaded", "", "Home", lambda s: 0),
    Command("last", lambda s, _: s.seek_when_made(sys.maxsize), "Go to the result", "Run", key="End"),
    Command("continue", lambda s, _: s.breakpoints.run_to_next(), "Run to a breakpoint", "Run", "F5", "c", apart=True),
    Command("breakpoint", lambda s, _: s.breakpoints.toggle_here(), "Break on this node or rule", "Run", "F9", "b"),
    _stop_on("mismatch"),
    _stop_on("peak"),
    Command("clear_breakpoints", lambda s, _: s.breakpoints.clear(), "Clear all breakpoints", "Run"),
    Command("pipeline", _front_end("pipeline"), "Edit the pipeline…", "Run", "Ctrl+L", apart=True),
    Command("stop", lambda s, _: s.jobs.cancel(), "Stop", "Run", "Shift+F5", needs_model=False),
    Command("restart", lambda s, _: s.editing.restart(), "Restart", "Run", "Ctrl+Shift+F5"),
    Command("previous_run", lambda s, _: s.editing.previous_run(), "Back to the previous run", "Run", "Ctrl+Z"),

    Command("verify", lambda s, _: s.inquiry.verify(), "Verify", "Debug", "Ctrl+R"),
    Command("find_culprit", lambda s, _: s.inquiry.find_culprit(), "Find culprit", "Debug", "Ctrl+Shift+R"),
    Command("skip", lambda s, step: s.editing.skip(int(step or s.step)), "Skip this rewrite", "Debug"),
    Command("export_repro", exports.export_repro, "Export repro…", "Debug",
            ask=Ask("save", "Name a folder for the reproducer", suggest=_repro_folder)),
    Command("why", lambda s, _: s.inspector.show("why"), "Why not?", "Debug", key="w", apart=True),
    Command("peak", lambda s, _: navigation.to_peak(s), "Go to the memory peak", "Debug", key="m"),
    Command("count_at", open_sizes.count_at, "Count memory at other sizes…", "Debug",
            ask=Ask("text", "Sizes, as in batch=1 seq=128", suggest=open_sizes.to_count)),
    Command("new_rule", lambda s, path: s.rules.start_file(path), "New rule from the selection…", "Debug",
            ask=Ask("save", "Name the rule file", (".py",), _rule_file), apart=True),
    Command("apply_rules", lambda s, _: s.rules.apply(), "Apply my rules here", "Debug"),

    *(_mode(mode, number) for number, mode in enumerate(MODES, 1)),
    Command("next_view", _next_mode, "Next view", "View", key="v"),
    Command("fit", lambda s, _: s.canvas.fit(), "Fit", "View", key="f", apart=True),
    Command("zoom_in", lambda s, _: s.canvas.zoom_by(1.25), "Zoom in", "View", "Ctrl+=", "+"),
    Command("zoom_out", lambda s, _: s.canvas.zoom_by(0.8), "Zoom out", "View", "Ctrl+-", "-"),
    Command("pin", lambda s, _: s.canvas.toggle_pin(), "Pin the camera", "View", key="p",
            checked=lambda s: s.canvas.pinned),
    Command("tidy", lambda s, _: s.canvas.tidy(), "Tidy: close the gaps", "View", key="t"),
    Command("groups", _toggle_groups, "Close or open all groups", "View", key="g"),
    Command("next_change", lambda s, _: navigation.to_change(s, 1), "Next change", "View", "F7", "]", apart=True),
    Command("previous_change", lambda s, _: navigation.to_change(s, -1), "Previous change", "View", "Shift+F7", "["),
    Command("find", _front_end("find"), "Search", "View", "Ctrl+F", "/"),
    *map(_heat, HEATS),
    Command("theme", _set_theme, "Dark theme", "View", checked=lambda s: s.theme.name == "dark",
            needs_model=False, apart=True),
    _walking("up", "Select the producer"),
    _walking("down", "Select the consumer"),
    _walking("left", "Select the previous sibling"),
    _walking("right", "Select the next sibling"),

    Command("palette", _front_end("palette"), "All commands…", "Help", "Ctrl+Shift+P", needs_model=False),
    Command("help", _front_end("help"), "Keys and marks", "Help", "F1", "?", needs_model=False),

    # What clicks and links do.
    Command("seek", lambda s, step: s.seek(int(step))),
    Command("compare_steps", lambda s, steps: s.seek(*_numbers(steps))),
    Command("inspect_step", _inspect_step),
    Command("visit", _visit),
    Command("select", navigation.choose),
    Command("also_select", lambda s, pick: navigation.choose(s, pick, extend=True)),
    Command("reveal", lambda s, pick: navigation.choose(s, pick, reveal=True)),
    Command("goto", lambda s, pick: s.select(Pick.parse(pick), reveal=True)),
    Command("live_at", navigation.show_live),
    Command("expand", lambda s, picks: s.canvas.expand(Pick.parse(picks))),
    Command("toggle", lambda s, key: s.canvas.toggle(int(key) if key.isdecimal() else key)),
    Command("zoom_to", lambda s, position: s.canvas.zoom_to(int(position))),
    Command("tab", lambda s, tab: s.inspector.show(tab)),
    Command("chart", lambda s, tab: s.charts.show(tab)),
    Command("measure_peaks", lambda s, _: s.inquiry.measure_peaks()),
    Command("search", lambda s, query: s.search.set_query(query)),
    Command("next_hit", lambda s, _: s.search.go(1)),
    Command("previous_hit", lambda s, _: s.search.go(-1)),
    Command("activate_row", lambda s, key: s.passes.activate(key)),
    Command("extend_to_row", lambda s, key: s.passes.activate(key, extend=True)),
    Command("toggle_row", lambda s, key: s.passes.toggle(key)),
    Command("switch", lambda s, name: s.editing.switch(name)),
    Command("enable", lambda s, name: s.editing.enable(name)),
    Command("move_pass", lambda s, turns: s.editing.move(*_numbers(turns))),
    Command("set_pipeline", lambda s, pipeline: s.editing.set_pipeline(pipeline)),
    Command("run_at", _run_at),
    Command("skip_rule", lambda s, step: s.editing.skip(int(step), everywhere=True)),
    Command("break_on_pass", lambda s, name: s.breakpoints.toggle(Stop("pass", name))),
    Command("break_on_rule", lambda s, name: s.breakpoints.toggle(Stop("rule", name))),
    Command("locate_weights", lambda s, folder: _reopen(s, weights_folder=folder),
            ask=Ask("folder", "Choose the folder that holds the weights"), needs_model=False),
    Command("without_weights", lambda s, _: _reopen(s, without_weights=True), needs_model=False),
    Command("signature", signatures.choose),
    Command("dismiss", lambda s, _: s.say(None), needs_model=False),
    *(Command(name, _front_end(name)) for name in ("source", "edit_file", "copy")),
)
# fmt: on
COMMANDS = {command.name: command for command in _ALL}
#: The commands by the keys that work in every front end.
KEYS = {command.key: command for command in _ALL if command.key}
_NODE_MENU = ("why", "breakpoint", "new_rule", "fit", "tidy", "groups", "export_picture")


def graph_menu(session: Session, region: Region | None) -> list[Action]:
    """What a right click on the graph offers. A node under the pointer is selected, unless it is one of those."""
    if region and region.command == "select" and region.argument not in map(str, session.selection):
        session.do("select", region.argument)
    return [Action(COMMANDS[name].title, name) for name in _NODE_MENU]


def matching(query: str) -> list[Command]:
    """The palette's entries for what has been typed."""
    words = query.lower().split()
    found = [each for each in _ALL if each.title and all(word in f"{each.menu} {each.title}".lower() for word in words)]
    return sorted(found, key=lambda each: not each.title.lower().startswith(query.lower()))


def keys_text(command: Command) -> str:
    arrows = {"ArrowUp": "↑", "ArrowDown": "↓", "ArrowLeft": "←", "ArrowRight": "→"}
    return "  or  ".join(filter(None, (arrows.get(command.key, command.key), command.shortcut)))
