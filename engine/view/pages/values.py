"""The page on the elements of one weight or activation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from passlens.engine.debug.progress import silent
from passlens.engine.debug.values.elements import Index, exact_text, index_text, is_numeric
from passlens.engine.debug.values.statistics import Statistics
from passlens.engine.debug.values.weight_changes import changed_elements, changed_weights
from passlens.engine.errors import PasslensError
from passlens.engine.ir import TensorType, fields_of
from passlens.engine.view import wording
from passlens.engine.view.events import Action, Change
from passlens.engine.view.operators import operand_name, result_name
from passlens.engine.view.pages import value_pixels
from passlens.engine.view.pages.exhibits import Figure
from passlens.engine.view.pages.page import BREAK, Line, Page, Section, Span, Tinted, line
from passlens.engine.view.pages.tensors import tensor_summary
from passlens.engine.view.pages.value_grid import axis_pickers, brief_number, go_to, grid_of
from passlens.engine.view.steps.grids import GridSpan, grid_at
from passlens.engine.view.steps.picks import AFTER, BEFORE, Pick, Port, Probe
from passlens.engine.view.steps.planes import Plane
from passlens.engine.view.steps.probes import node_of, source_of, title_of
from passlens.engine.view.steps.readings import Facet, Reading, Readings, ValuesState, Viewpoint, Watched
from passlens.engine.view.steps.timeline import Moment
from passlens.engine.view.tabs import PAGES, Focus

_MOST_PORTS, _MOST_RECORDED = 12, 3
_FIND_NAN = Action("Find NaN", "find_nan")


def _changes_a_weight(focus: Focus) -> bool:
    return focus.moment.diff is not None and next(changed_weights(focus.moment.diff), None) is not None


@PAGES.tab("Values", place=3, follows=Change.VALUES, in_report=_changes_a_weight)
def values_page(focus: Focus) -> Page:
    moment, state = focus.moment, focus.values
    if state is None:
        return _recorded_page(moment, focus.scanned)
    moment.measure()
    probe, readings = state.probe, state.readings
    watched = Section("Watched", [_watch_line(number, each) for number, each in enumerate(state.watched)])
    rest = [_origins(moment, state), _other_weights(moment, probe)]
    if probe is None or probe.pick.id not in moment.side(probe.pick.side).module.nodes:
        return Page("Values", "Select a node to see its result and its operands.", [watched, *rest], [_FIND_NAN])
    source = source_of(moment, probe)
    title, name = title_of(moment, probe), source.node.value_name if source else ""
    subtitle = "" if title.endswith(name) else wording.elide_start(name, 230)
    head = [*_ports(moment, probe, readings)]
    if readings and readings.sides:
        head += _about(moment, state, readings)
        body = list(_sections(moment, state.viewpoint, readings, _grid_on_show(focus, state, readings)))
        watch = [] if any(each.probe == probe for each in state.watched) else [Action("Watch", "watch_value")]
        actions = [*watch, Action("Copy", "copy_value"), Action("Save…", "save_value")]
    else:
        body, actions = [Section("", [_absence(state)])], []
    sections = [watched, Section("This value" if watched.lines else "", head), *body, *rest]
    return Page(title, subtitle, sections, [*actions, _FIND_NAN])


def _absence(state: ValuesState) -> Line:
    if state.failure:
        return line("", Tinted(state.failure, "bad"), BREAK, Action("Try again", "retry_values"))
    if state.readings is None:
        return line("", Tinted("Computing…"))
    reason = "It holds no tensor on these inputs. It may be in a branch that is not taken. "
    return line("", Tinted(reason), Action("Load inputs…", "load_inputs"))


def _choice(options: Mapping[str, Action | None]) -> list[Span]:
    """Links side by side. The one without an action is the one that is chosen."""
    spans = [
        action._replace(label=label) if action else Tinted(label, "text", True) for label, action in options.items()
    ]
    return [span for each in spans for span in (each, "   ")]


def _ports(moment: Moment, probe: Probe, readings: Readings | None) -> Iterator[Line]:
    node = node_of(moment, probe)
    results = readings.results if readings and not probe.port.is_operand else len(fields_of(node.type))
    operands = [at for at, source in enumerate(node.node.inputs) if source and node.op.computes]

    def links(ports: Mapping[str, Port]) -> list[Span]:
        shows = {name: Action("", "show_value", Probe(probe.pick, port)) for name, port in ports.items()}
        return _choice({name: None if port == probe.port else shows[name] for name, port in ports.items()})

    if operands or results > 1:
        made = links({result_name(node.op, at): Port(False, at) for at in range(min(max(results, 1), _MOST_PORTS))})
        read = links({operand_name(node.op, at): Port(True, at) for at in operands[:_MOST_PORTS]})
        yield line("show", *read, *([Tinted("→   ")] if read else []), *made)


def _about(moment: Moment, state: ValuesState, readings: Readings) -> Iterator[Line]:
    viewpoint, source = state.viewpoint, source_of(moment, readings.probe)
    side, reading = readings.side(viewpoint.side), readings.reading(viewpoint.side)
    yield line("type", wording.type_text(TensorType(reading.array.dtype, reading.array.shape)))
    if source and not source.is_const:
        yield line("inputs", "seeded  " if state.is_seeded else "yours  ", Action("Load…", "load_inputs"))
    if len(readings.sides) > 1:
        sides = {each.title(): None if each == side else Action("", "choose_side", each) for each in readings.sides}
        yield line("step", *_choice(sides))
    elif moment.diff:
        is_kept = readings.before is readings.after
        yield line("step", Tinted("unchanged" if is_kept else "new" if side == "after" else "gone after it"))
    if any(each and each.quant for each in (readings.before, readings.after)):
        kinds = {"Real": True, "Stored": False}
        choices = {
            name: None if real == viewpoint.is_real else Action("", "show_real", int(real))
            for name, real in kinds.items()
        }
        yield line("values", *_choice(choices))
    if reading.turns > 1 or viewpoint.turn:
        back = Action("◀ ", "choose_turn", max(reading.turns - 1, 1))
        last = Action("  last", "choose_turn", 0) if viewpoint.turn else Tinted("  the last")
        yield line("turn", back, Action(" ▶", "choose_turn", reading.turns + 1), f"  {reading.turns:,}", last)


def _sections(moment: Moment, viewpoint: Viewpoint, readings: Readings, grid: GridSpan | None) -> Iterator[Section]:
    side, facet = readings.side(viewpoint.side), readings.facet(viewpoint.side, viewpoint.is_real)
    if not facet.elements.size:
        yield Section("", [line("", Tinted("It has no elements."))])
        return
    plane = Plane.on_show(readings, viewpoint)
    change = readings.facet("difference", viewpoint.is_real) if "difference" in readings.sides else None
    is_bad = facet.statistics and (facet.statistics.nans or facet.statistics.infinities)
    operands = Section("Computed from", list(_operands(moment, readings, plane.cursor, viewpoint.is_real)))
    if is_bad:  # the cause comes first
        yield operands
    yield Section("", [*_statistics(facet.statistics), *(_change(change.statistics) if change else ())])
    if not is_bad:
        yield Section("", list(_histogram(facet, grid)))
    yield Section("", list(_element(readings, viewpoint, plane.cursor)))
    if facet.elements.size > 1:
        marks = plane._replace(elements=change.elements) if change and side != "difference" else None
        yield Section("", [line("", grid_of(plane, marks))])
        yield Section("", list(axis_pickers(plane)))
        yield Section("", list(_figure(facet, plane, viewpoint, side)))
    yield Section("", list(_histogram(facet, grid))) if is_bad else operands


def _statistics(found: Statistics | None) -> Iterator[Line]:
    if found is None:
        yield line("range", Tinted("counting…"))
        return
    if found.least_at is not None and found.greatest_at is not None and found.size > 1:
        least, greatest = go_to(found.least_at, f"{found.least:.5g}"), go_to(found.greatest_at, f"{found.greatest:.5g}")
        yield line("range", least, " to ", greatest)
        yield line("mean", f"{found.mean:.5g}")
        yield line("zeros", f"{found.zeros:,}", Tinted(f" of {found.size:,}"))
    for label, count, first in (
        ("NaN", found.nans, found.first_nan),
        ("infinite", found.infinities, found.first_infinity),
    ):
        if first is not None:
            yield line(label, Tinted(f"{count:,}", "bad", True), Tinted("  first "), go_to(first))
    if found.mean is not None and not (found.nans or found.infinities):
        yield line("NaN, inf", "none")


def _change(found: Statistics | None) -> Iterator[Line]:
    if found and found.worst is not None and found.nonzero:
        worst = Action("Go to the worst", "worst_element")
        yield line(
            "changed",
            Tinted(f"{found.nonzero:,}", "warning"),
            Tinted(f"  by up to {_greatest_change(found)}"),
            BREAK,
            worst,
        )
    elif found:
        yield line("changed", "no element")


def _greatest_change(found: Statistics) -> str:
    if found.nans or found.infinities:
        return "NaN" if found.nans else "inf"
    return f"{max(abs(found.least or 0), abs(found.greatest or 0)):.3g}"


def _grid_on_show(focus: Focus, state: ValuesState, readings: Readings) -> GridSpan | None:
    if not state.viewpoint.is_real or readings.side(state.viewpoint.side) == "difference":
        return None
    return grid_at(focus.moment, readings.probe, focus.findings.precision)


def _histogram(facet: Facet, grid: GridSpan | None = None) -> Iterator[Line]:
    found = facet.statistics
    if facet.histogram is None or facet.histogram.size < 2:
        return
    if grid and found and found.least is not None and found.greatest is not None:
        pixels = value_pixels.histogram_on_grid(facet.histogram, found.least, found.greatest, *grid)
        yield line("", Figure(pixels, "Histogram, over the range of the quantisation grid"))
        yield line("", Tinted(f"grid {grid.low:.4g} to {grid.high:.4g}, {grid.levels:,} levels"))
        if found.least < grid.low - grid.step / 2 or found.greatest > grid.high + grid.step / 2:
            yield line("", Tinted("■ clipped", "bad"))
    else:
        yield line(
            "", Figure(value_pixels.histogram_pixels(facet.histogram), "Histogram, from the least to the greatest")
        )


def _element(readings: Readings, viewpoint: Viewpoint, index: Index) -> Iterator[Line]:
    """The element under the cursor in full, on each side that has it."""
    shown, reading = readings.side(viewpoint.side), readings.reading(viewpoint.side)
    if index:
        yield line("element", Action(index_text(index), "go_to_element"))
    for side in readings.sides if "difference" in readings.sides else [shown]:
        element = readings.facet(side, viewpoint.is_real).elements.at(index)
        text = f"{element.item():.4g}" if side == "difference" else exact_text(element)
        yield line(side if len(readings.sides) > 1 else "value", Tinted(text, "text", side == shown))
    if quant := reading.quant:
        channel = index[quant.axis] if quant.axis is not None and len(quant.scale) > 1 else 0
        other = exact_text(reading.facet(not viewpoint.is_real).elements.at(index))
        yield line("stored" if viewpoint.is_real else "real", other)
        zero_point = quant.zero_point[channel % len(quant.zero_point)]
        along: list[Span] = (
            [BREAK, Tinted(f"of channel {channel} on axis {quant.axis}")] if len(quant.scale) > 1 else []
        )
        yield line("scale", f"{quant.scale[channel]:.5g}", Tinted(f", zero point {zero_point}"), *along)


def _figure(facet: Facet, plane: Plane, viewpoint: Viewpoint, side: str) -> Iterator[Line]:
    found, (rows, columns) = facet.statistics, plane.size
    if found is None or columns < 2 or not is_numeric(plane.elements.at(plane.cursor)):
        return

    def action_at(down: float, across: float) -> Action:
        return go_to(plane.index_at(int(down * rows), int(across * columns)))

    colours = value_pixels.colour_axis(plane) if side != "difference" else None
    if colours is not None and viewpoint.is_picture:
        pixels = value_pixels.picture_pixels(plane, colours, found.least or 0, found.greatest or 0)
        yield line("", Figure(pixels, "Picture", action_at))
        yield line("", Action("Show the heat map", "show_picture", 0))
        return
    cells = value_pixels.heat_cells(facet, plane)
    finite = cells[np.isfinite(cells)]
    least, greatest = value_pixels.heat_range(finite)
    yield line("", Figure(value_pixels.heat_pixels(cells, plane, least, greatest), "Heat map", action_at))
    scale = Figure(value_pixels.scale_pixels(), "Scale of the heat map")
    if finite.size:
        yield line("", Tinted(f"≤ {brief_number(least)} "), scale, Tinted(f" ≥ {brief_number(greatest)}"))
    if finite.size < cells.size:
        yield line("", Tinted("■ NaN or infinite", "bad"))
    if colours is not None:
        yield line("", Action("Show the picture", "show_picture", 1))


def _operands(moment: Moment, readings: Readings, index: Index, is_real: bool) -> Iterator[Line]:
    """What each operand holds; and for an operator that works on each element alone, the one that gave this."""
    probe = readings.probe
    op, shape = (
        node_of(moment, probe).op,
        readings.reading("before" if probe.pick.side == BEFORE else "after").array.shape,
    )
    for position, operand in readings.operands.items():
        facet, spans = operand.facet(is_real), list[Span]()
        found, at = facet.statistics, _broadcast(index, operand.array.shape, shape) if op.pointwise else None
        if at is None and found and (found.nans or found.infinities):
            at = found.worst
        if at is not None:
            element = facet.elements.at(at)
            role = "bad" if is_numeric(element) and not np.isfinite(element) else "text"
            spans += [Tinted(f"{index_text(at)} is " if at else ""), Tinted(exact_text(element), role, True)]
        if at is None or facet.elements.size > 1:
            spans += [*([BREAK] if spans else []), Tinted(str(found or ""))]
        yield line(Action(operand_name(op, position), "show_value", Probe(probe.pick, Port(True, position))), *spans)


def _broadcast(index: Index, shape: tuple[int, ...], result: tuple[int, ...]) -> Index | None:
    """The element of an operand that meets this one of the result."""
    extra = len(result) - len(shape)
    if extra < 0 or len(index) != len(result) or any(at >= size for at, size in zip(index, result, strict=True)):
        return None
    if any(size not in (1, whole) for size, whole in zip(shape, result[extra:], strict=True)):
        return None
    return tuple(at % size for at, size in zip(index[extra:], shape, strict=True))


def _watch_line(number: int, watched: Watched) -> Line:
    name, probe, found, change = watched
    label: Span = Action(wording.elide(name, 220), "show_value", probe) if probe else Tinted(wording.elide(name, 220))
    is_bad = found and (found.nans or found.infinities)
    said = Tinted(str(found) if found else "…" if probe else "not at this step", "bad" if is_bad else "muted")
    changed = [Tinted(f"  changed by {_greatest_change(change)}", "warning")] if change and change.nonzero else []
    return line(Action("×", "remove_watch", number), label, BREAK, said, *changed)


def _origins(moment: Moment, state: ValuesState) -> Section:
    step, origins = state.origins or (None, ())
    lines = [
        line(origin.kind, Action(moment.after.title(origin.node.id), "show_origin", number))
        for number, origin in enumerate(origins if step == moment.after.step else ())
    ]
    return Section("Where they first appear", lines)


def _other_weights(moment: Moment, shown: Probe | None) -> Section:
    weights = changed_weights(moment.diff) if moment.diff else ()
    probes = (Probe(Pick(AFTER, each.reader.id), Port(True, each.position)) for each in weights)
    lines = [line("", Action(title_of(moment, probe), "show_value", probe)) for probe in probes if probe != shown]
    return Section("Weights that this step changed", lines)


def _recorded_page(moment: Moment, scanned: int) -> Page:
    """A report holds no elements, only what a step did to its first few weights."""
    assert moment.diff
    moment.measure()
    sections = []
    for reader, position, *tensors in islice(changed_weights(moment.diff), _MOST_RECORDED):
        title = title_of(moment, Probe(Pick(AFTER, reader.id), Port(True, position)))
        if max(each.tensor.size for each in tensors) > scanned:
            lines = [
                line(side, wording.type_text(each.type), BREAK, Tinted(tensor_summary(each.tensor, scanned)))
                for side, each in zip(("before", "after"), tensors, strict=True)
            ]
            sections.append(Section(title, lines))
            continue
        try:
            before, after = (Reading(each.array, each.tensor_type.quant).facet(True) for each in tensors)
        except PasslensError:
            continue
        lines = [
            line(side, wording.type_text(each.type), BREAK, Tinted(str(facet.measure(silent, facet is after))))
            for side, each, facet in zip(("before", "after"), tensors, (before, after), strict=True)
        ]
        if change := changed_elements(*(each.tensor for each in tensors)):
            lines += [line("changed", str(change)), line("worst", str(change.worst))]
        sections += [Section(title, lines), Section("", list(_histogram(after)))]
    return Page("Changed weights", "The app and the widget also show elements and activations.", sections)
