"""The `passlens` command. Each subcommand is the `command` of the module of its name."""

from __future__ import annotations

import gc
import importlib
import sys

import click

from passlens.engine.errors import PasslensError

COMMANDS = ("open", "run", "passes", "show", "memory", "exec", "diff", "culprit", "why")
#: Exit statuses. 0 is success.
DIFFERS, BAD_INPUT = 1, 2
_LONGEST_MESSAGE = 900


class _Commands(click.Group):
    """Imports only the subcommand that is asked for, and takes anything else as arguments of `open`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.{name}").command if name in COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = args and args[0] in (*COMMANDS, "--help", "-h", "--version")
        return super().parse_args(ctx, args if own else ["open", *args])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has had enough
        except (PasslensError, OSError, MemoryError) as error:
            message = "there is not enough memory for this" if isinstance(error, MemoryError) else str(error)
            click.echo(f"passlens: {message[:_LONGEST_MESSAGE]}", err=True)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            ctx.exit(130)  # click's own status would be 1, which here says that results differ


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="passlens")
def cli() -> None:
    """The debugger for ML graph rewrites. `passlens MODEL` opens the app.

    MODEL is an .onnx, .onnxtxt, .tflite, .circle or .ir file, a saved run, or example:NAME.
    The exit status is 0 when done, 1 if results differ, and 2 for bad input or usage.
    """


def main() -> None:
    # Nodes are many and form no cycles, so frequent collections would find nothing.
    gc.set_threshold(200_000, 20, 50)
    cli(sys.argv[1:], prog_name="passlens")
