"""The `passlens` command. Each subcommand is the `command` of the module of its name."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import signal
import sys
from contextlib import nullcontext

import click

from passlens.engine.errors import PasslensError, did_you_mean
from passlens.workbench.cli.plugins import PLUGIN, load_standing_plugins
from passlens.workbench.cli.start_up import make_onnx_lazy, without_teardown
from passlens.workbench.cli.terminal import echo_json, plain, tell_error, tolerate_any_encoding

COMMANDS = (
    "open",
    "run",
    "passes",
    "show",
    "memory",
    "latency",
    "exec",
    "diff",
    "culprit",
    "crosscheck",
    "precision",
    "why",
    "circle2circle",
)
#: Exit statuses. 0 is success.
DIFFERS = 1
BAD_INPUT = 2
NOT_CHECKED = 3
# As a shell reports these signals. click's own status would be 1, which here says that results differ.
_INTERRUPTED, _PIPE_CLOSED, _TERMINATED = 130, 141, 143
_LONGEST_MESSAGE = 900


class _Commands(click.Group):
    """The group of subcommands. It imports only the one asked for, and passes any other word to `open`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{name}").command
        if PLUGIN not in command.params:
            command.params.append(PLUGIN)
        return command

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from passlens.engine import formats

        try:
            load_standing_plugins()
        except PasslensError as error:
            raise click.UsageError(str(error)) from error
        self.help = (self.callback.__doc__ or "").format(endings=formats.listed(formats.readable_endings()))
        super().format_help_text(ctx, formatter)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = args[0] if args else ""
        if first in (*COMMANDS, "--help", "-h", "--version"):
            return super().parse_args(ctx, args)
        if first.isalpha() and not os.path.lexists(first):
            hint = did_you_mean(first, COMMANDS, f"the commands are {', '.join(COMMANDS)}")
            raise click.UsageError(f"there is no command or file called {first}; {hint}", ctx)
        return super().parse_args(ctx, ["open", *args])

    def invoke(self, ctx: click.Context) -> object:
        as_json = "--json" in ctx.args
        try:
            load_standing_plugins()
            return super().invoke(ctx)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more at exit
            ctx.exit(_PIPE_CLOSED)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except (click.Abort, click.exceptions.Exit):
            raise
        except Exception as error:
            if isinstance(error, click.ClickException) and not as_json:
                raise
            tell_error(plain(_message(error))[:_LONGEST_MESSAGE])
            if as_json:
                echo_json({})
            ctx.exit(BAD_INPUT)


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory; try smaller input sizes with --dim or --shape"
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, PasslensError | OSError):
        return str(error)
    import traceback

    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"internal error at {os.path.basename(place.filename)}, line {place.lineno}: {type(error).__name__}: {error}"


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="passlens")
def cli() -> None:
    """The debugger for ML graph rewrites. `passlens MODEL` opens the app.

    MODEL is a file ({endings}), a saved run, a folder of dumps, or example:NAME.
    Exit status: 0 for success, 1 if results differ, 2 for bad input or usage, 3 if results could not be checked.
    """


def main() -> None:
    # Nodes are many and form no cycles, so frequent collections would find nothing.
    gc.set_threshold(200_000, 20, 50)
    # Idle BLAS threads spin for 2**n cycles. At the default they take a core from us all through start-up.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    tolerate_any_encoding()
    is_batch = len(sys.argv) > 1 and sys.argv[1] in set(COMMANDS) - {"open"}
    if is_batch:  # Qt's event loop would hold a handler back
        # CI sends SIGTERM on a timeout. Exiting by an exception lets the command remove its temporary files.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
    make_onnx_lazy()
    with without_teardown() if is_batch else nullcontext():
        atexit.register(gc.freeze)  # the collection at exit would take a tenth of a small model's run
        cli(sys.argv[1:], prog_name="passlens")
