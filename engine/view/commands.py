"""Everything that a user can ask for, as data. Menus, keys, the palette, links and clicks all come through here."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from passlens.engine import formats
from passlens.engine.debug.sources import SAVED_RUN
from passlens.engine.errors import PasslensError
from passlens.engine.registry import Registry
from passlens.engine.view.arguments import Argument, Move, PassesAt, SourceLine, StepFile, Steps, Visit
from passlens.engine.view.control import (
    aiming,
    contrasts,
    crosschecks,
    editing,
    exports,
    fitting,
    inquiry,
    judges,
    losses,
    model_export,
    navigation,
    open_sizes,
    opening,
    own_rules,
    signatures,
    stopping,
    surgery,
    values,
)
from passlens.engine.view.control.opening import Opening
from passlens.engine.view.control.resuming import Restoring
from passlens.engine.view.drawing.bands import trail_of
from passlens.engine.view.events import SEPARATOR, Action, Notice, Request
from passlens.engine.view.forms.catalogue import EDITS
from passlens.engine.view.forms.form import Answer
from passlens.engine.view.models.display import MODES, PANELS
from passlens.engine.view.models.heat import HEATS
from passlens.engine.view.scene import Region
from passlens.engine.view.steps.picks import Pick, Probe
from passlens.engine.view.steps.stops import Stop
from passlens.engine.view.steps.timeline import end_of_pass, next_pass, previous_pass
from passlens.engine.view.theme import THEMES

if TYPE_CHECKING:
    from passlens.engine.view.session import Session

A = TypeVar("A")


class Ask(NamedTuple):
    """How a front end gets an argument that was not given. `kind` is open, save, folder, text or choice."""

    kind: str
    prompt: str
    #: File dialogs: the endings that suit, or a function that gives them, since a user may add a format at any time.
    endings: tuple[str, ...] | Callable[[], tuple[str, ...]] = ()
    suggest: Callable[[Session], str] = lambda _: ""
    #: A choice: its buttons, each of which runs a command.
    choices: Callable[[Session], list[Action]] | None = None

    def current_endings(self) -> tuple[str, ...]:
        return self.endings() if callable(self.endings) else self.endings


@dataclass(frozen=True)
class Command(Generic[A]):
    """One thing that a user can ask for.

    With a `title`, it is in the palette and in its `menu`. A separator stands before one that is `apart`.
    """

    name: str
    #: Makes the argument from its spelling, which is all that a link or a browser has.
    parse: Callable[[str], A]
    act: Callable[[Session, A], object]
    title: str = ""
    menu: str = ""
    #: The app's shortcuts, and the key that works in every front end, as a browser names it.
    shortcut: str = ""
    key: str = ""
    _: KW_ONLY
    ask: Ask | None = None
    checked: Callable[[Session], bool] | None = None
    needs_model: bool = True
    apart: bool = False

    def read(self, argument: Argument) -> A:
        try:
            return self.parse(str(argument))
        except (ValueError, TypeError) as error:
            raise PasslensError(f"the command {self.name} cannot take {str(argument)[:80]!r}") from error

    def carry_out(self, session: Session, argument: Argument = "") -> None:
        self.act(session, self.read(argument))


def _plain(name: str, act: Callable[[Session], object], *labels: str, **options: Any) -> Command[str]:
    """A command that takes no argument."""
    return Command(name, str, lambda session, _: act(session), *labels, **options)


def _step_or_none(text: str) -> int | None:
    return int(text) if text else None


def open_file(session: Session, path: str) -> None:
    """Open whatever was dropped. Rules are never run just because they were dropped."""
    from passlens.engine.debug.verifying.feeds.stored import holds_feeds

    if holds_feeds(path):
        editing.load_inputs(session, path)
    elif path.lower().endswith(".py"):
        offer = Action("Run it as rules", "load_rules", path)
        session.messages.say(Notice(f"{os.path.basename(path)} is Python code.", "warning", (offer,)))
    else:
        session.open(Opening(path))


def _front_end(request: Request, *labels: str, parse: Callable[[str], object] = str, **options: Any) -> Command[object]:
    return Command(request.value, parse, lambda s, argument: s.requested.emit(request, argument), *labels, **options)


def _named(suffix: str) -> Callable[[Session], str]:
    return lambda session: os.path.splitext(session.run.title.removeprefix("example:"))[0] + suffix.format(session.step)


def _repro_folder(session: Session) -> str:
    inquiry.accused(session)  # raises before the dialog opens, if there is nothing to export
    return _unused(_named("-repro")(session), "")


def _crosscheck_folder(session: Session) -> str:
    crosschecks.named_node(session)
    return _unused(_named("-crosscheck")(session), "")


def _rule_file(session: Session) -> str:
    own_rules.selected(session)
    return _unused("my_rules", ".py")


def _unused(stem: str, ending: str) -> str:
    """A file name that is not taken, made by numbering `stem` if need be."""
    names = (f"{stem}_{number}{ending}" if number > 1 else stem + ending for number in count(1))
    return next(name for name in names if not os.path.exists(name))


def _open_group(session: Session, trail: Sequence[str]) -> None:
    session.canvas.open_group(trail)
    if session.display.mode != "groups":
        session.display.set_mode("groups")


def _set_theme(session: Session, name: str) -> None:
    other = "dark" if session.display.theme.name == "light" else "light"
    if name and name not in THEMES:
        raise PasslensError(f"there is no theme called {name}; there are {', '.join(THEMES)}")
    session.display.set_theme(THEMES[name or other])


def _next_mode(session: Session) -> None:
    modes = list(MODES)
    session.display.set_mode(modes[(modes.index(session.display.mode) + 1) % len(modes)])


def _stepping(name: str, title: str, shortcut: str, key: str, where: Callable[[Session], int]) -> Command[str]:
    return _plain(name, lambda session: session.playhead.seek(where(session)), title, "Run", shortcut, key)


def _mode(mode: str, number: int) -> Command[str]:
    labels = MODES[mode], "View", f"Ctrl+{number}"
    return _plain(f"view_{mode}", lambda s: s.display.set_mode(mode), *labels, checked=lambda s: s.display.mode == mode)


def _panel(name: str) -> Command[str]:
    return _plain(
        f"panel_{name}",
        lambda s: s.display.toggle_panel(name),
        f"Panel: {PANELS[name]}",
        "View",
        checked=lambda s: name not in s.display.hidden,
    )


def _heat(kind: str) -> Command[str]:
    name = f"heat_{kind or 'none'}"
    labels = (f"Heat: {HEATS[kind]}", "View")
    return _plain(
        name, lambda s: inquiry.show_heat(s, kind), *labels, checked=lambda s: s.heat.kind == kind, apart=not kind
    )


def _stop_on(kind: Literal["mismatch", "peak", "rewrite"]) -> Command[str]:
    stop = Stop(kind)
    name, labels = f"break_on_{kind}", (f"Break on {stop}", "Run")
    return _plain(name, lambda s: s.breakpoints.toggle(stop), *labels, checked=lambda s: stop in s.breakpoints.stops)


def _walking(direction: str, title: str) -> Command[str]:
    return _plain(f"walk_{direction}", lambda s: navigation.walk(s, direction), title, key=f"Arrow{direction.title()}")


def _edit(name: str) -> Command[str]:
    labels, is_first = (f"{EDITS[name].title}…", "Edit"), name in ("attributes", "expose", "bind", "free_batch")
    return _plain(f"edit_{name}", lambda s: surgery.open_form(s, name), *labels, apart=is_first)


def _edit_file(session: Session) -> str:
    surgery.as_rule(session)
    return _unused("my_edit", ".py")


_OPEN = Ask("open", "Open a model", lambda: (*formats.readable_endings(), SAVED_RUN))
_EXPORT = Ask("save", "Export the model", formats.writable_endings, _named(".step{}.onnx"))

# fmt: off
_ALL: tuple[Command[Any], ...] = (
    Command("open", str, open_file, "Open…", "File", "Ctrl+O", ask=_OPEN, needs_model=False),
    Command("open_dumps", str, lambda s, folder: s.open(Opening(folder)), "Open a folder of dumps…", "File",
            ask=Ask("folder", "Choose the folder of a compiler's dumps"), needs_model=False),
    Command("compare", str, editing.compare_with, "Compare with another file…", "File",
            ask=Ask("open", "Compare with", formats.readable_endings)),
    Command("load_inputs", str, editing.load_inputs, "Load inputs…", "File",
            ask=Ask("open", "Load inputs", (".npz", ".npy", ".pb"))),
    Command("load_input_folder", str, editing.load_inputs, "Load a folder of inputs…", "File",
            ask=Ask("folder", "Choose the folder of inputs")),
    _plain("seeded_inputs", lambda s: editing.use_inputs(s, None), "Use seeded inputs", "File",
           checked=lambda s: s.findings.inputs is None),
    Command("load_rules", str, own_rules.load_file, "Load rules…", "File",
            ask=Ask("open", "Run a file of rules, or of another library's passes", (".py",))),
    Command("bind_sizes", str, open_sizes.bind, "Bind sizes…", "File",
            ask=Ask("text", "Input sizes to fix, such as batch=1 or x=1,3,224,224", suggest=open_sizes.to_bind)),
    Command("set_opset", str, aiming.set_opset, "Set the opset…", "File",
            ask=Ask("text", f"The opset of the result, or {aiming.OWN_OPSET} to keep the model's own",
                    suggest=lambda s: str(s.run.start.info.opset))),
    Command("set_target", str, aiming.set_target, "Set the target…", "File",
            ask=Ask("choice", "Limit the result to the operators of this target", choices=aiming.targets)),
    _plain("start_afresh", lambda s: opening.open_again(s, Restoring.NOTHING), "Open this model afresh", "File"),
    Command("export_model", str, lambda s, path: model_export.export_model(s, path, s.step),
            "Export the model at this step…", "File", "Ctrl+E", ask=_EXPORT, apart=True),
    Command("export_result", str, model_export.export_result, "Export the final model…", "File", "Ctrl+Shift+E",
            ask=_EXPORT._replace(suggest=_named(".out.onnx"))),
    Command("export_picture", str, exports.export_picture, "Export the picture…", "File",
            ask=Ask("save", "Export the picture", (".svg", ".png"), _named(".step{}.svg"))),
    _front_end(Request.EXPORT_REPORT, "Export a report for a browser…", "File",
               ask=Ask("save", "Export a report", (".html",), _named(".html"))),
    Command("export_run", str, exports.export_run, "Save the run…", "File", "Ctrl+S",
            ask=Ask("save", "Save the run", (SAVED_RUN,), _named(SAVED_RUN))),
    _front_end(Request.QUIT, "Quit", "File", "Ctrl+Q", needs_model=False, apart=True),

    _plain("previous_run", editing.undo, "Undo: back to the previous run", "Edit", "Ctrl+Z", "Ctrl+Z"),
    _plain("next_run", editing.redo, "Redo", "Edit", "Ctrl+Shift+Z", "Ctrl+Shift+Z"),
    *map(_edit, EDITS),
    Command("edit_everywhere", _step_or_none, lambda s, step: surgery.apply_everywhere(s, step or s.step),
            "Apply this edit to all like places", "Edit", apart=True),
    Command("save_edit", str, surgery.save_rule, "Save this edit as a rule…", "Edit",
            ask=Ask("save", "Name the rule file", (".py",), _edit_file)),

    _stepping("next_rewrite", "Next rewrite", "F11", "s", lambda s: s.step + 1),
    _stepping("previous_rewrite", "Previous rewrite", "", "S", lambda s: s.step - 1),
    _stepping("next_pass", "Next pass", "F10", "n", lambda s: next_pass(s.run, s.step)),
    _stepping("previous_pass", "Previous pass", "", "N", lambda s: previous_pass(s.run, s.step)),
    _stepping("finish_pass", "Finish the pass", "Shift+F11", "r", lambda s: end_of_pass(s.run, s.step)),
    _stepping("first", "Go to the model as loaded", "", "Home", lambda s: 0),
    _plain("last", lambda s: s.playhead.seek_when_made(sys.maxsize), "Go to the result", "Run", key="End"),
    Command("go_to_step", str, navigation.go_to_step, "Go to step…", "Run", "Ctrl+G", "j",
            ask=Ask("text", "Go to step", suggest=lambda s: str(s.step))),
    _plain("continue", stopping.run_to_breakpoint, "Run to a breakpoint", "Run", "F5", "c", apart=True),
    _plain("breakpoint", stopping.break_here, "Break on this node or rule", "Run", "F9", "b"),
    _stop_on("mismatch"),
    _stop_on("peak"),
    _stop_on("rewrite"),
    _plain("list_breakpoints", lambda s: s.inspector.show("breakpoints"), "List the breakpoints", "Run", key="B"),
    _plain("clear_breakpoints", lambda s: s.breakpoints.clear(), "Clear all breakpoints", "Run"),
    _front_end(Request.PIPELINE, "Edit the pipeline…", "Run", "Ctrl+L", parse=_step_or_none, apart=True),
    _plain("stop", lambda s: s.jobs.cancel(), "Stop", "Run", "Shift+F5", needs_model=False),
    _plain("restart", editing.restart, "Restart", "Run", "Ctrl+Shift+F5"),
    Command("compare_runs", int, contrasts.compare, "Compare with another run…", "Run",
            ask=Ask("choice", "Choose the run to compare with", choices=contrasts.other_runs)),

    _plain("verify", inquiry.verify, "Verify", "Debug", "Ctrl+R"),
    _plain("find_culprit", inquiry.find_culprit, "Find culprit", "Debug", "Ctrl+Shift+R"),
    Command("skip", _step_or_none, lambda s, step: editing.skip(s, s.step if step is None else step),
            "Skip this rewrite", "Debug"),
    Command("export_repro", str, exports.export_repro, "Export repro…", "Debug",
            ask=Ask("save", "Name a folder for the reproducer", suggest=_repro_folder)),
    _plain("show_verdict", lambda s: s.inspector.show("verdict"), "Show the verdict and the remarks", "Debug"),
    Command("set_judge", str, judges.set_judge, "Choose the judge…", "Debug",
            ask=Ask("choice", "Choose what runs the model and its result", choices=judges.judges)),
    Command("set_tolerance", str, judges.set_tolerance, "State a tolerance…", "Debug",
            ask=Ask("text", "A tolerance, such as rtol=1e-3 atol=1e-5, min-cosine=0.999, min-db=40, or default",
                    suggest=lambda s: s.findings.judging.tolerance_text)),
    Command("crosscheck", str, crosschecks.against_runtime, "Crosscheck this step…", "Debug",
            ask=Ask("choice", "Compare the executor, at this step, with", choices=crosschecks.subjects)),
    _plain("precision", losses.measure, "Explain the precision", "Debug"),
    _plain("why", lambda s: s.inspector.show("why"), "Why not?", "Debug", key="w", apart=True),
    _plain("peak", navigation.to_peak, "Go to the memory peak", "Debug", key="m"),
    _plain("fit_memory", lambda s: fitting.fit_memory(s, None), "Lower the memory peak", "Debug"),
    Command("fit_budget", str, fitting.fit_memory, "Fit a memory budget…", "Debug",
            ask=Ask("text", "Bytes for the activations, such as 256K or 1.5MiB")),
    Command("count_at", str, open_sizes.count_at, "Count memory at other sizes…", "Debug",
            ask=Ask("text", "Sizes, as in batch=1 seq=128", suggest=open_sizes.to_count)),
    _plain("post_dfs", lambda s: s.counting.toggle_order(), "Count memory in post-dfs order", "Debug",
           checked=lambda s: s.document.order == "post-dfs"),
    _plain("measure_latency", inquiry.measure_latency, "Time each pass in the runtime", "Debug"),
    _plain("values", lambda s: s.inspector.show("values"), "Show the values", "Debug", key="d", apart=True),
    _plain("watch_value", values.watch, "Watch this value", "Debug"),
    _plain("find_nan", values.find_nan, "Go to the first NaN or infinity", "Debug", key="!"),
    Command("new_rule", str, own_rules.start_file, "New rule from the selection…", "Debug",
            ask=Ask("save", "Name the rule file", (".py",), _rule_file), apart=True),
    _plain("apply_rules", own_rules.apply, "Apply my rules here", "Debug"),

    *(_mode(mode, number) for number, mode in enumerate(MODES, 1)),
    _plain("next_view", _next_mode, "Next view", "View", key="v"),
    _plain("fit", lambda s: s.canvas.fit(), "Fit", "View", key="f", apart=True),
    _plain("zoom_in", lambda s: s.canvas.zoom_by(1.25), "Zoom in", "View", "Ctrl+=", "+"),
    _plain("zoom_out", lambda s: s.canvas.zoom_by(0.8), "Zoom out", "View", "Ctrl+-", "-"),
    _plain("pin", lambda s: s.display.toggle_pin(), "Pin the camera", "View", key="p",
           checked=lambda s: s.display.pinned),
    _plain("tidy", lambda s: s.canvas.tidy(), "Tidy: close the gaps", "View", key="t"),
    _plain("groups", lambda s: s.display.toggle_groups(), "Groups, or back", "View", key="g"),
    _plain("group_up", lambda s: _open_group(s, s.canvas.trail[:-1]), "Up one group", "View", key="u"),
    _plain("dominators", lambda s: s.display.toggle_dominators(), "Post-dominator tree", "View", key="D",
           checked=lambda s: s.display.shows_dominators),
    _plain("next_change", lambda s: navigation.to_change(s, 1), "Next change", "View", "F7", "]", apart=True),
    _plain("previous_change", lambda s: navigation.to_change(s, -1), "Previous change", "View", "Shift+F7", "["),
    _front_end(Request.FIND, "Search", "View", "Ctrl+F", "/"),
    _plain("graph_alone", lambda s: s.display.toggle_graph_alone(), "The graph alone", "View", key="z",
           checked=lambda s: s.display.is_graph_alone, apart=True),
    *map(_panel, PANELS),
    *map(_heat, HEATS),
    Command("theme", str, _set_theme, "Dark theme", "View", checked=lambda s: s.display.theme.name == "dark",
            needs_model=False, apart=True),
    _walking("up", "Select the producer"),
    _walking("down", "Select the consumer"),
    _walking("left", "Select the previous sibling"),
    _walking("right", "Select the next sibling"),

    _front_end(Request.PALETTE, "All commands…", "Help", "Ctrl+Shift+P", needs_model=False),
    _front_end(Request.HELP, "Keys and marks", "Help", "F1", "?", needs_model=False),

    # What clicks and links do.
    Command("submit_form", Answer.parse, surgery.submit),
    _plain("close_form", surgery.withdraw),
    Command("seek", int, lambda s, step: s.playhead.seek(step)),
    Command("compare_steps", Steps.parse, lambda s, steps: s.playhead.seek(steps.step, steps.base)),
    Command("inspect_step", int, navigation.inspect_step),
    Command("visit", Visit.parse, navigation.visit),
    _plain("visit_graph", lambda s: s.display.set_mode("graph", for_this_step=True)),
    Command("select", Pick.parse_first, navigation.choose),
    Command("also_select", Pick.parse_first, lambda s, pick: navigation.choose(s, pick, extend=True)),
    _plain("deselect", lambda s: s.selection.select([])),
    Command("reveal", Pick.parse_first, lambda s, pick: navigation.choose(s, pick, reveal=True)),
    Command("goto", Pick.parse, lambda s, picks: s.selection.select(picks, reveal=True)),
    Command("live_at", Pick.parse_first, navigation.show_live),
    Command("expand", Pick.parse, lambda s, picks: s.canvas.expand(picks)),
    Command("toggle", str, lambda s, key: s.canvas.toggle(int(key) if key.isdecimal() else key)),
    Command("open_group", trail_of, _open_group),
    Command("zoom_to", int, lambda s, position: s.canvas.zoom_to(position)),
    Command("tab", str, lambda s, tab: s.inspector.show(tab)),
    Command("unfold", int, lambda s, start: s.text.unfold(start)),
    Command("chart", str, lambda s, tab: s.display.show_chart(tab)),
    _plain("measure_peaks", lambda s: s.findings.measure_peaks()),
    _plain("observe_sizes", lambda s: s.counting.observe()),
    Command("search", str, navigation.search),
    _plain("next_hit", lambda s: navigation.to_hit(s, 1)),
    _plain("previous_hit", lambda s: navigation.to_hit(s, -1)),
    Command("activate_row", str, navigation.activate_row),
    Command("extend_to_row", str, lambda s, key: navigation.activate_row(s, key, extend=True)),
    Command("toggle_row", str, lambda s, key: s.passes.toggle(key)),
    Command("switch", str, editing.switch),
    Command("restore", str, editing.restore),
    Command("enable", str, editing.enable),
    Command("move_pass", Move.parse, editing.move),
    Command("set_pipeline", str, editing.set_pipeline),
    Command("run_at", PassesAt.parse, editing.fork),
    Command("insert_at", PassesAt.parse, editing.insert),
    Command("skip_rule", int, lambda s, step: editing.skip(s, step, everywhere=True)),
    Command("break_on_pass", str, lambda s, name: s.breakpoints.toggle(Stop("pass", name))),
    Command("break_on_rule", str, lambda s, name: s.breakpoints.toggle(Stop("rule", name))),
    Command("choose_stop", int, lambda s, number: s.breakpoints.choose(s.breakpoints.listed(number))),
    _plain("remove_stop", lambda s: s.breakpoints.toggle(stopping.chosen(s))),
    Command("set_condition", str, stopping.set_condition,
            ask=Ask("text", "Stop only if a rewritten node matches this search, such as op:Conv bytes>1M",
                    suggest=lambda s: s.breakpoints.stops[stopping.chosen(s)])),
    Command("clear_condition", int, lambda s, number: s.breakpoints.set_condition(s.breakpoints.listed(number), "")),
    Command("crosscheck_as_loaded", str, crosschecks.as_loaded),
    Command("crosscheck_file", str, crosschecks.against_dump,
            ask=Ask("open", "Open the tensors that a device dumped", (".npz",))),
    Command("crosscheck_folder", str, crosschecks.against_dump,
            ask=Ask("folder", "Choose the folder of tensors that a device dumped")),
    Command("export_crosscheck", str, crosschecks.export_repro,
            ask=Ask("save", "Name a folder for the reproducer", suggest=_crosscheck_folder)),
    Command("export_unverified", StepFile.parse, model_export.export_unverified),
    Command("show_layer", int, losses.show_layer),
    Command("show_layer_value", int, losses.show_value),
    Command("sort_layers", str, losses.sort),
    Command("scroll_layers", int, losses.scroll),
    Command("copy_exclusions", str, losses.copy_exclusions),
    _plain("restore_all", lambda s: opening.open_again(s, Restoring.ALL)),
    Command("show_value", Probe.parse, values.show),
    Command("go_to_element", values.parse_index, values.go_to_element,
            ask=Ask("text", "Go to an element, as in 0, 3, 17", suggest=values.cursor_text)),
    _plain("worst_element", values.go_to_worst),
    Command("choose_side", str, values.choose_side),
    Command("choose_plane", values.parse_index, values.choose_plane),
    Command("choose_turn", int, lambda s, turn: s.values.look(turn=turn if turn > 0 else None)),
    Command("show_real", int, lambda s, is_real: s.values.look(is_real=bool(is_real))),
    Command("show_picture", int, lambda s, is_picture: s.values.look(is_picture=bool(is_picture))),
    Command("show_origin", int, values.show_origin),
    Command("remove_watch", int, values.remove_watch),
    _plain("retry_values", lambda s: s.values.retry()),
    _plain("copy_value", values.copy),
    Command("save_value", str, values.save, ask=Ask("save", "Save the value", (".npy",), values.file_name)),
    Command("locate_weights", str, lambda s, folder: opening.reopen(s, weights_folder=folder),
            ask=Ask("folder", "Choose the folder that holds the weights"), needs_model=False),
    _plain("without_weights", lambda s: opening.reopen(s, without_weights=True), needs_model=False),
    Command("signature", str, signatures.choose),
    _plain("dismiss", lambda s: s.messages.say(None), needs_model=False),
    _front_end(Request.SOURCE, parse=SourceLine.parse),
    _front_end(Request.EDIT_FILE),
    _front_end(Request.COPY),
)
# fmt: on
COMMANDS: Registry[Command[Any]] = Registry("command")
for _command in _ALL:
    COMMANDS.add(_command)
#: The commands by the keys that work in every front end.
KEYS = {command.key: command for command in _ALL if command.key}
_NODE_MENU = ("values", "why", "breakpoint", "new_rule")
_VIEW_MENU = ("fit", "tidy", "groups", "export_picture")


def graph_menu(session: Session, region: Region | None) -> list[Action]:
    """What a right click on the graph offers. A node under the pointer is selected, unless it is one of those."""
    if region and region.command == "select" and region.argument not in map(str, session.selection.picks):
        session.do("select", region.argument)
    names = _NODE_MENU if region and region.command == "select" else (*_NODE_MENU, *_VIEW_MENU)
    edits = surgery.offers(session, session.selection.picks)
    return [*(Action(COMMANDS[name].title, name) for name in names), *([SEPARATOR] if edits else []), *edits]


def matching(query: str) -> list[Command[Any]]:
    """The palette's entries for what has been typed."""
    words = query.lower().split()
    found = [each for each in _ALL if each.title and all(word in f"{each.menu} {each.title}".lower() for word in words)]
    return sorted(found, key=lambda each: not each.title.lower().startswith(query.lower()))


def keys_text(command: Command[Any]) -> str:
    arrows = {"ArrowUp": "↑", "ArrowDown": "↓", "ArrowLeft": "←", "ArrowRight": "→"}
    return "  or  ".join(filter(None, dict.fromkeys((arrows.get(command.key, command.key), command.shortcut))))
