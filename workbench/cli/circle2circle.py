"""`passlens circle2circle`, which takes the command line of ONE's tool of that name."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from passlens.engine import formats
from passlens.engine.ir import TensorType, sizes
from passlens.engine.passes.presets.luci import O1, PARAMETERS, algorithm_named
from passlens.workbench.cli import run
from passlens.workbench.cli.options import FILE, OUTPUT
from passlens.workbench.cli.terminal import tell_warning

#: They govern ONE's own messages and checks.
_IDLE_FLAGS = ("--mute_warnings", "--disable_validation")
_SPARSIFY = "SparsifyTensorPass"


def _flag(*names: str, help: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(*names, is_flag=True, help=help, hidden=not help, expose_value=bool(help))


@click.command("circle2circle", context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[--PASS]... INPUT OUTPUT")
@click.option("--change_outputs", metavar="NAME,...", help="Make these tensors the outputs.")
@_flag("--dynamic_batch_to_single_batch", help="Set an open first size of each input to 1.")
@_flag("--exp_disable_sep_transposeconv_actfunc", help="Leave a fused activation in its TRANSPOSE_CONV.")
@_flag("--nchw_to_nhwc_input_shape", help="With --convert_nchw_to_nhwc: convert the inputs too.")
@_flag("--nchw_to_nhwc_output_shape", help="With --convert_nchw_to_nhwc: convert the outputs too.")
@click.option("--sparsify_tensor", metavar="NAME", help="The constant to store sparsely.")
@click.option("--sparsify_traversal_order", default="0,1,2,3", help="The order of its axes.")
@click.option("--sparsify_format", default="d,s", help="For each axis, d for dense or s for sparse.")
@click.option("--sparsify_block_size", metavar="SIZE,...", help="The size of a block along each of the mapped axes.")
@click.option("--sparsify_block_map", default="0,1", help="The axes that are split into blocks.")
@click.option("--generate_profile_data", is_flag=True, hidden=True)
@_flag("-V", "--verbose")
@_flag(*_IDLE_FLAGS, "idle")
@_flag("--verify", help="Compare the results with the original's, and write no model unless they agree.")
@click.option("--save", type=OUTPUT, metavar="RUN.plrun", help="Where to save the run, to be stepped through later.")
@click.pass_context
def command(ctx: click.Context, /, words: tuple[str, ...], verify: bool, save: Path | None, **given: Any) -> None:
    """Run a command line of ONE's circle2circle. Each --PASS is the flag of a luci pass, such as --fuse_instnorm."""
    paths = [word for word in words if not word.startswith("-")]
    if len(paths) != 2:
        raise click.UsageError(f"it takes an input and an output, and was given {len(paths)} files")
    if given["generate_profile_data"]:
        tell_warning("no profile data is written; `--save RUN.plrun` keeps where each node came from")
    source, output = FILE.convert(paths[0], None, ctx), OUTPUT.convert(paths[1], None, ctx)
    pipeline = _pipeline([word.lstrip("-") for word in words if word not in paths], given)
    dims = _single_batch(source) if given["dynamic_batch_to_single_batch"] else []
    words = str(source), "-p", pipeline, "-o", str(output), "--verify" if verify else "--no-verify"
    with run.command.make_context("run", [*words, *dims, *(["--save", str(save)] if save else [])], ctx) as inner:
        run.command.invoke(inner)


def _pipeline(flags: list[str], given: dict[str, Any]) -> str:
    enabled = list(map(algorithm_named, flags))
    if not given["exp_disable_sep_transposeconv_actfunc"]:
        enabled.append("XpSepActFromTransposeConv")
    if given["sparsify_tensor"]:
        if not given["sparsify_block_size"]:
            raise click.UsageError("--sparsify_tensor needs --sparsify_block_size")
        enabled.append(_SPARSIFY)
    for reader, keyword in PARAMETERS.values():
        is_typed = click.get_current_context().get_parameter_source(keyword) is ParameterSource.COMMANDLINE
        if is_typed and reader not in enabled:
            needed = "sparsify_tensor" if reader == _SPARSIFY else "convert_nchw_to_nhwc"
            tell_warning(f"--{keyword} has no effect without --{needed}")
    params = {
        name: "true" if given[keyword] is True else given[keyword]
        for name, (reader, keyword) in PARAMETERS.items()
        if reader in enabled and given[keyword]
    }
    cut = f"Extract(outputs={given['change_outputs'].split(',')})," if given["change_outputs"] else ""
    return f"{cut}luci-O1(enable={enabled}, disable={[name for name in O1 if name not in enabled]}, params={params})"


def _single_batch(source: Path) -> list[str]:
    first = (
        type_.shape[0] for _, type_ in formats.load(source).signature if isinstance(type_, TensorType) and type_.shape
    )
    return [f"--dim={symbol.name}=1" for size in first for symbol in sizes.symbols(size)]
