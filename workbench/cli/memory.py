"""`passlens memory`."""

from __future__ import annotations

import re
from functools import partial

import click

from passlens.engine.analysis.amounts import Amount, format_bytes
from passlens.engine.analysis.arena.plan import Arena
from passlens.engine.analysis.cost import Cost, costs
from passlens.engine.analysis.growth import doublings, peak_over
from passlens.engine.analysis.memory import ORDERS, Buffer, Memory, Order
from passlens.engine.analysis.order import PostDfs
from passlens.engine.debug.explaining.micro_arena import arena_on_micro
from passlens.engine.debug.explaining.peaks import PeakChange
from passlens.engine.debug.run import Run
from passlens.engine.errors import PasslensError
from passlens.engine.formats.tflite.writing.micro import MicroArena
from passlens.engine.ir import Module
from passlens.engine.ir.module import is_counted
from passlens.workbench.cli.options import ModelRequest, as_json, at_step, model_options, module_at
from passlens.workbench.cli.progress import progress_bar
from passlens.workbench.cli.reports import echo_field, node_name
from passlens.workbench.cli.table import echo_table
from passlens.workbench.cli.terminal import echo_json, tell_warning

_SHOWN, _BAR = 8, 20
_USUAL_RANGE = "1..4096"


def _range(_: click.Context, option: click.Parameter, text: str | None) -> tuple[str, list[int]] | None:
    if text is None:
        return None
    name, _equals, span = text.rpartition("=") if "=" in text else (text, "", _USUAL_RANGE)
    if not (found := re.fullmatch(r"\s*([1-9]\d{0,11})\s*(?:\.\.|:|-)\s*([1-9]\d{0,11})\s*", span)):
        raise click.BadParameter(f"{text!r} is not NAME or NAME=LEAST..MOST, as in sequence=1..4096")
    return name.strip(), doublings(*sorted(map(int, found.groups())))


@click.command("memory")
@model_options()
@at_step
@click.option(
    "--order", type=click.Choice(ORDERS), default="file", show_default=True, help="The order in which nodes run."
)
@click.option("--arena", "lists_slots", is_flag=True, help="List each tensor's offset in the arena.")
@click.option(
    "--over", metavar="NAME[=LEAST..MOST]", callback=_range, help="Show how the peak grows with this open size."
)
@as_json
def command(
    request: ModelRequest,
    step: int | None,
    order: Order,
    lists_slots: bool,
    over: tuple[str, list[int]] | None,
    as_json: bool,
) -> None:
    """Show the activations' live bytes, their peak and their arena.

    With -p, it also shows which rewrites moved the peak. Open sizes are taken from --inputs, if given. Where sizes
    depend on the data, the model is executed once.
    """
    run = request.shown()
    module = module_at(run, step)
    dims = _sizes(request, run, module)
    memory = Memory(module, dims, order=order)
    growth = peak_over(module, *over, dims, order) if over else {}
    with progress_bar() as report:
        moves = run.peaks(dims, order).moves(partial(report, "Measuring"))
    arena, micro = Arena(memory), arena_on_micro(module, run.recipe.target)
    index, cost = _indices(module), costs(module, memory.sizes)
    if as_json:
        echo_json(_as_json(arena, index, cost, moves, growth) | {"tflite_micro": micro and micro._asdict()})
        return
    if over:
        _echo_growth(over[0], growth)
    elif lists_slots:
        _echo_slots(arena, index)
    else:
        _echo_curve(memory, index, cost)
    _echo_moves(run, moves)
    _echo_totals(arena, micro, index, cost[module.main.id])


def _sizes(request: ModelRequest, run: Run, module: Module) -> dict[str, int]:
    if not request.inputs and not Memory(module).peak.unknown:
        return {}
    from passlens.engine.debug.explaining.observed_sizes import observe_sizes
    from passlens.engine.debug.verifying.feeds.inputs import first_feed, sizes_of

    # A feed that does not fit is an error. A model that does not run still has a figure.
    given = sizes_of(run.start, first_feed(run.start, request.inputs)) if request.inputs else {}
    try:
        return observe_sizes(run.start, request.inputs, [module])
    except PasslensError as error:
        tell_warning(f"some sizes stay unknown, since the model does not run: {error}")
        return given


def _indices(module: Module) -> dict[int, int]:
    """The post-dfs index of each node, counted in its own global function."""
    return {id: at for function in module.functions.values() for id, at in PostDfs(module, function).index.items()}


def _as_json(
    arena: Arena, index: dict[int, int], cost: dict[int, Cost], moves: list[PeakChange], growth: dict[int, Amount]
) -> dict[str, object]:
    """The report as JSON.

    A count is null unless it is certain. `peak_estimate` is the peak at the assumed sizes, without the tensors of
    unknown size.
    """
    memory = arena.memory
    module, observed = memory.module, memory.sizes.observed
    is_assumed = bool(memory.sizes.assumed) or (observed is not None and observed.is_seeded)

    def certain(amount: Amount | None) -> int | None:
        return None if amount is None or amount.unknown or is_assumed else amount.known

    formula = memory.formula(memory.peak_node)
    return {
        "peak_bytes": certain(memory.peak),
        "peak_node": node_name(module[memory.peak_node]),
        "peak_formula": None if formula is None else str(formula),
        "peak_estimate": {"bytes": memory.peak.known, "unknown": memory.peak.unknown, "at": memory.sizes.assumed},
        "arena_bytes": certain(arena.size),
        "arena": [
            {"node": node_name(module[buffer.node]), "offset": offset, "bytes": buffer.nbytes}
            | {"first": buffer.first, "last": buffer.last, "sharing": sharing and sharing.name.lower()}
            for buffer, offset, sharing in arena.slots
        ],
        "growth": [{"size": size, "bytes": peak.known, "unknown": peak.unknown} for size, peak in growth.items()],
        "weight_bytes": memory.weights.known,
        "flops": certain(cost[module.main.id].flops),
        "alive_at_peak": [
            {"node": node_name(module[buffer.node]), "type": str(buffer.type), "bytes": certain(buffer.amount)}
            for buffer in memory.alive(memory.peak_node)
        ],
        "nodes": [
            {
                "index": index[id],
                "node": node_name(module[id]),
                "operator": module[id].op.label,
                "bytes": certain(memory.output(id)),
                "live_bytes": certain(live),
                "flops": certain(cost.get(id, Cost()).flops),
            }
            for id, live in _live(memory)
        ],
        "moves": [{"step": move.step, "before": certain(move.before), "after": certain(move.after)} for move in moves],
    }


def _live(memory: Memory) -> list[tuple[int, Amount]]:
    """The nodes of `main` and of all that it runs, in order."""
    curve = memory.curve
    return [(id, curve.at(position)) for position, id in enumerate(curve.nodes) if is_counted(memory.module.nodes[id])]


def _echo_curve(memory: Memory, index: dict[int, int], cost: dict[int, Cost]) -> None:
    module, peak = memory.module, memory.peak.known
    rows = [
        (
            index[id],
            _elided(str(module[id])),
            memory.output(id).as_bytes(),
            cost.get(id, Cost()).flops.as_flops(),
            live.as_bytes(),
            "█" * round(_BAR * live.known / (peak or 1)) + (" peak" if id == memory.peak_node else ""),
        )
        for id, live in _live(memory)
    ]
    echo_table("><>>><", ("Index", "Node", "Result", "Work", "Live", ""), rows)
    alive = memory.alive(memory.peak_node)
    click.echo()
    echo_table(
        "<<><", ("Alive at the peak", "Type", "Bytes", "Lifetime"), [_row(memory, index, b) for b in alive[:_SHOWN]]
    )
    if len(alive) > _SHOWN:
        click.echo(f"and {len(alive) - _SHOWN:,} smaller ones")
    click.echo()


def _row(memory: Memory, index: dict[int, int], buffer: Buffer) -> tuple[object, ...]:
    span = "-".join(str(index[buffer.order[position]]) for position in (buffer.first, buffer.last))
    kind = "inside its callee" if buffer.working else buffer.type
    return _elided(str(memory.module[buffer.node])), kind, buffer.amount.as_bytes(), span


def _echo_moves(run: Run, moves: list[PeakChange]) -> None:
    rows = [
        (
            run[move.step],
            move.before.as_bytes(),
            move.after.as_bytes(),
            ("+" if move.delta > 0 else "") + format_bytes(move.delta),
        )
        for move in moves[:_SHOWN]
    ]
    if rows:
        echo_table("<>>>", ("Moved the peak", "From", "To", ""), rows)
        click.echo()


def _echo_slots(arena: Arena, index: dict[int, int]) -> None:
    rows = [
        (*_row(arena.memory, index, buffer), f"{offset:,}", sharing.value if sharing else "")
        for buffer, offset, sharing in arena.slots
    ]
    echo_table("<<><><", ("Tensor", "Type", "Bytes", "Lifetime", "Offset", ""), rows)
    click.echo()


def _echo_growth(name: str, growth: dict[int, Amount]) -> None:
    most = max(peak.known for peak in growth.values()) or 1
    rows = [(f"{size:,}", peak.as_bytes(), "█" * round(_BAR * peak.known / most)) for size, peak in growth.items()]
    echo_table(">><", (name, "Peak", ""), rows)
    click.echo()


def _echo_totals(arena: Arena, micro: MicroArena | None, index: dict[int, int], cost: Cost) -> None:
    memory = arena.memory
    peak = memory.peak_node
    echo_field("Peak", f"{memory.peak.as_exact_bytes()}, at index {index[peak]}, {memory.module[peak]}")
    if memory.sizes.assumed and (formula := memory.formula(peak)) is not None:
        echo_field("", f"As a formula: {formula} bytes at that node")
    gap = f"a gap of {format_bytes(arena.gap)}" if arena.gap else "no gap"
    echo_field("Arena", f"{arena.size.as_exact_bytes()} with views and in-place operators, and {gap}")
    if micro:
        echo_field("", f"TensorFlow Lite Micro takes {micro}, besides its own records")
    if memory.sizes.observed is not None:
        echo_field("Measured", memory.sizes.observed, "yellow" if memory.sizes.observed.is_seeded else None)
    if memory.sizes.assumed:
        echo_field("Assuming", f"{memory.sizes.assumptions}; set them with --dim, --shape or --inputs", "yellow")
    echo_field("Weights", f"{memory.weights.as_bytes()}, not counted in the peak")
    echo_field("Work", cost)


def _elided(text: str, width: int = 56) -> str:
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-width // 2 :]}"
