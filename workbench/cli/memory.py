"""`passlens memory`."""

from __future__ import annotations

from functools import partial

import click

from passlens.engine.analysis.amounts import Amount, format_bytes
from passlens.engine.analysis.cost import Cost, costs
from passlens.engine.analysis.memory import Buffer, Memory
from passlens.engine.analysis.order import PostDfs
from passlens.engine.debug.explaining.peaks import PeakChange
from passlens.engine.debug.run import Run
from passlens.engine.ir.module import is_counted
from passlens.workbench.cli.options import ModelRequest, as_json, at_step, model_options, module_at
from passlens.workbench.cli.progress import progress_bar
from passlens.workbench.cli.reports import echo_field, node_name
from passlens.workbench.cli.table import echo_table
from passlens.workbench.cli.terminal import echo_json

_SHOWN, _BAR = 8, 20


@click.command("memory")
@model_options()
@at_step
@as_json
def command(request: ModelRequest, step: int | None, as_json: bool) -> None:
    """Show the live activation bytes at each node, and the peak.

    Nodes run in post-dfs order, and no buffer is reused. With -p, it also shows which rewrites moved the peak.
    Dynamic input sizes are taken from --inputs, if given.
    """
    run = request.shown()
    module = module_at(run, step)
    dims = {}
    if request.inputs:
        from passlens.engine.debug.verifying.feeds.inputs import first_feed, sizes_of

        dims = sizes_of(run.start, first_feed(run.start, request.inputs))
    memory = Memory(module, dims)
    with progress_bar() as report:
        moves = run.peaks(dims).moves(partial(report, "Measuring"))
    index, cost = PostDfs(module).index, costs(module, memory.sizes)
    if as_json:
        echo_json(_as_json(memory, index, cost, moves))
    else:
        _echo_curve(memory, index, cost)
        _echo_moves(run, moves)
        _echo_totals(memory, index, cost[module.main.id])


def _as_json(
    memory: Memory, index: dict[int, int], cost: dict[int, Cost], moves: list[PeakChange]
) -> dict[str, object]:
    """The report as JSON.

    A count is null unless it is certain. `peak_estimate` is the peak at the assumed sizes, without the tensors of
    unknown size.
    """
    module, is_assumed = memory.module, bool(memory.sizes.assumed)

    def certain(amount: Amount | None) -> int | None:
        return None if amount is None or amount.unknown or is_assumed else amount.known

    formula = memory.formula(memory.peak_node)
    return {
        "peak_bytes": certain(memory.peak),
        "peak_node": node_name(module[memory.peak_node]),
        "peak_formula": None if formula is None else str(formula),
        "peak_estimate": {"bytes": memory.peak.known, "unknown": memory.peak.unknown, "at": memory.sizes.assumed},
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
            for id, live in _live(memory, index)
        ],
        "moves": [{"step": move.step, "before": certain(move.before), "after": certain(move.after)} for move in moves],
    }


def _live(memory: Memory, index: dict[int, int]) -> list[tuple[int, Amount]]:
    """The nodes of `main` and of its branches and bodies, in order."""
    return [(id, live) for id in index if is_counted(memory.module.nodes[id]) and (live := memory.live(id))]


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
        for id, live in _live(memory, index)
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
    kind = "inside its body" if buffer.working else buffer.type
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


def _echo_totals(memory: Memory, index: dict[int, int], cost: Cost) -> None:
    peak = memory.peak_node
    echo_field("Peak", f"{memory.peak.as_bytes()}, at index {index[peak]}, {memory.module[peak]}")
    if memory.sizes.assumed:
        if (formula := memory.formula(peak)) is not None:
            echo_field("", f"As a formula: {formula} bytes at that node")
        echo_field("Assuming", f"{memory.sizes.assumptions}; set them with --dim, --shape or --inputs", "yellow")
    echo_field("Weights", f"{memory.weights.as_bytes()}, not counted in the peak")
    echo_field("Work", cost)


def _elided(text: str, width: int = 56) -> str:
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-width // 2 :]}"
