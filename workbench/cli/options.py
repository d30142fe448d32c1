"""The options that every command with a MODEL takes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from passlens.engine.errors import PasslensError, ToolCrash, did_you_mean
from passlens.workbench.cli.plugins import ListingOption, runner_names, target_names
from passlens.workbench.cli.progress import progress_bar
from passlens.workbench.cli.terminal import tell_warning

if TYPE_CHECKING:
    from passlens.engine.debug.recording.places import Place
    from passlens.engine.debug.run import Run
    from passlens.engine.ir import Module


class _Output(click.Path):
    """A file to write. A missing folder is reported at once, and not after minutes of work."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (folder := Path(value).parent).is_dir():
            self.fail(f"cannot write {value}: there is no folder {folder}", param, ctx)
        return super().convert(value, param, ctx)


class _Feed(click.Path):
    """A file or a folder of inputs. It is protected from overwriting at once, since it may be read late."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from passlens.engine.debug.verifying.feeds.archives import tensor_files
        from passlens.engine.formats import files

        for path in tensor_files(Path(value)) if Path(value).is_dir() else [value]:
            files.protect(path, files.Role.FEED)
        return super().convert(value, param, ctx)


FEED = _Feed(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
OUTPUT = _Output(dir_okay=False, path_type=Path)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
at_step = click.option("--step", type=click.IntRange(0), help="Use the model after this many rewrites. 0 is as loaded.")


class ModelRequest(NamedTuple):
    """A model, and how the user wants it opened."""

    model: str
    pipeline: str | None
    dims: dict[str, int]
    shapes: dict[str, tuple[int, ...]]
    inputs: Path | tuple[Path, ...] | None
    rules: tuple[Path, ...]
    skip: tuple[str, ...]
    after: tuple[tuple[str, str], ...]
    signature: str | None
    target: str | None

    def shown(self) -> Run:
        """The run for a command that only displays it. A broken model opens too, with a warning."""
        run = self.run("none", keep_faults=True)
        warn_if_broken(self.model, run.start)
        return run

    def run(
        self,
        otherwise: str,
        opset: int | None = None,
        keep_faults: bool = False,
        output: Path | None = None,
        keep_crashed: bool = False,
    ) -> Run:
        """Load the model and run its pipeline, which is `otherwise` unless the user or the model names one.

        With `keep_crashed`, a run in which another tool crashed is returned, with its `error` and the steps before it.
        """
        from passlens.engine.debug.sources import open_run
        from passlens.engine.formats import format_to_write
        from passlens.engine.formats.signatures import left_out

        with progress_bar() as report:
            report("Reading", 0, None)
            options: dict[str, Any] = self._asdict() | {"rules": self.rules or None, "opset": opset}
            run = open_run(otherwise=otherwise, output=output, keep_faults=keep_faults, **options)
            if output:  # before the work, but after the rule files, which may add a format
                format_to_write(output)
            with suppress(ToolCrash) if keep_crashed else nullcontext():
                run.execute(lambda run: report(run.passes[-1].name, len(run), None))
        if self.signature is None and (note := left_out(run.start)):
            tell_warning(note)
        for place in run.unreached:
            tell_warning(no_such_rewrite(run, place))
        return run


def no_such_rewrite(run: Run, place: Place) -> str:
    made = (each.rule if place.node is None else str(each) for each in run.places().rewrites)
    hint = did_you_mean(str(place), made, "check the names of its rule and its node")
    if any(rule.name == place.rule for each in run.recipe.rule_sets for rule in each.rules) and place.node is None:
        hint = "`passlens why` says what stops the rule"
    elif place.rule in {record.name for record in run.passes}.difference(each.rule for each in run.trace):
        hint = f"that is a pass, and not a rule; -{place.rule} in the pipeline switches it off"
    return f"this run has no rewrite {place}; {hint}"


def module_at(run: Run, step: int | None) -> Module:
    """The module at `--step`, or without it the result."""
    if step and not len(run) and not run.pipeline.passes:
        raise PasslensError(f"there is no step {step}, since no pipeline was run; add one, as in -p default")
    return run.result if step is None else run.module_at(step)


def warn_if_broken(name: str, module: Module) -> None:
    from passlens.engine.ir.faults import faults, first_fault

    if reason := first_fault(module):
        among = f" (the first of {count:,} faults)" if (count := len(faults(module))) > 1 else ""
        tell_warning(f"{name} is broken: {reason}{among}")


def _assignments(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    from passlens.engine.debug.recording.size_assignments import parse_assignments

    try:
        return parse_assignments(texts, str(option.metavar), single=option.name == "dims")
    except PasslensError as error:
        raise click.BadParameter(str(error)) from error


def input_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that say what goes into a model. The command gets `dims`, `shapes` and `inputs`."""

    @click.option(
        "--dim",
        "dims",
        multiple=True,
        metavar="NAME=SIZE",
        callback=_assignments,
        help="Set a named input size, as in batch=1.",
    )
    @click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="INPUT=1,3,224,224",
        callback=_assignments,
        help="Set an input's shape.",
    )
    @click.option(
        "--inputs",
        type=FEED,
        multiple=True,
        metavar="PATH",
        callback=lambda _, __, paths: paths[0] if len(paths) == 1 else paths or None,
        help="Input data: an .npz, .npy or .pb file, or a folder of them. Repeatable.",
    )
    @functools.wraps(command)
    def with_sizes(**arguments: Any) -> Any:
        return command(**arguments | {"dims": {name: size for name, (size,) in arguments["dims"].items()}})

    return with_sizes


def tolerance_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that state a tolerance. The command gets those that were given as `checking`."""
    names = "rtol", "atol", "min_cosine", "min_db"

    @click.option("--rtol", type=float, help="The relative tolerance of each element. By default 1e-4.")
    @click.option("--atol", type=float, help="The absolute tolerance. By default, each element's rounding error.")
    @click.option("--min-cosine", type=float, help="For lossy passes: the minimum cosine similarity of each output.")
    @click.option("--min-db", type=float, help="For lossy passes: each output's minimum signal-to-error ratio, in dB.")
    @functools.wraps(command)
    def with_tolerance(*request: Any, **arguments: Any) -> Any:
        given = {name: arguments.pop(name, None) for name in ("judge", *names)}
        stated = {name: value for name, value in given.items() if value is not None}
        return command(*request, **arguments, checking=stated)

    return with_tolerance


def checking_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of a verification. The command gets those that were given as `checking`."""
    judges = "What runs the two models to compare them: {}. By default, the runtime for each file's format."
    option = click.option("--judge", cls=ListingOption, names=runner_names, metavar="NAME", help=judges)
    return option(tolerance_options(command))


def model_options(required: bool = True) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Add MODEL and its options to a command, which gets them as one `ModelRequest`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.argument("model", required=required)
        @click.option("-p", "--pipeline", metavar="PIPELINE", help="Presets and passes, such as default,FuseOps.")
        @click.option("--signature", metavar="KEY", help="The entry point to open, in a TFLite or Circle model.")
        @click.option(
            "--target",
            cls=ListingOption,
            names=target_names,
            metavar="NAME",
            help="Limit the result to the operators of this target: {}. By default, that of the -o file's format.",
        )
        @input_options
        @click.option(
            "--rules", type=FILE, multiple=True, metavar="FILE.py", help="Your own rules. The file is run as Python."
        )
        @click.option("--skip", multiple=True, metavar="RULE[@NODE]", help="Skip a rule, everywhere or at one node.")
        @click.option(
            "--after", nargs=2, multiple=True, metavar="RULE@NODE PASSES", help="Run more passes after one rewrite."
        )
        @functools.wraps(command)
        def with_request(**arguments: Any) -> Any:
            return command(ModelRequest(*map(arguments.pop, ModelRequest._fields)), **arguments)

        return with_request

    return decorate
