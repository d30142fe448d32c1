"""Judges, which compute the outputs of a run's steps: the executor on modules, or runners on files."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from passlens.engine import formats
from passlens.engine.debug.recording.recording import Recording
from passlens.engine.debug.verifying.feeds.pairing import paired_inputs
from passlens.engine.debug.verifying.feeds.seeding import may_not_end
from passlens.engine.errors import ExecutionError, ExportError, ModelError
from passlens.engine.execute import Observer, Program
from passlens.engine.execute.checking import CheckingProgram
from passlens.engine.execute.feeds import SEED, Feed, given_inputs, output_types
from passlens.engine.execute.stand_ins import unknown_operators
from passlens.engine.formats.files import current_file
from passlens.engine.ir import Module, TensorType, TupleType, Var, types
from passlens.engine.runners import EXECUTOR, Loaded, LoadError, Runner, Runtime

#: The step before step 0: the input file, of which step 0 is passlens's reading.
INPUT = -1
Outputs: TypeAlias = Mapping[str, Any]


class Judge(Protocol):
    """The protocol of whatever computes the outputs that a verification compares."""

    @property
    def runners(self) -> tuple[Runner, Runner]:
        """The one that runs the input, and the one that runs each step."""

    def outputs(self, step: int, feed: Feed) -> Outputs:
        """Raises an ExecutionError if the step does not run. `feed` goes by the names of step 0."""

    def release(self) -> None:
        """Free the model that was run last."""


def title_of(judge: Judge) -> str:
    titles = (_title(runner) for runner in judge.runners)
    return " against ".join(dict.fromkeys(titles))


def _title(runner: Runner) -> str:
    return runner.title if isinstance(runner, Runtime) else "the executor" if runner is EXECUTOR else runner.name


class ModuleJudge:
    """A judge that runs each step's module in the executor.

    Only the last program is kept, because each holds weights.
    """

    runners = EXECUTOR, EXECUTOR

    def __init__(self, run: Recording) -> None:
        self.run, self._cursor = run, run.cursor()
        self._program: CheckingProgram | None = None
        #: The operators of a step that need stand-ins.
        self.unknown_operators = cache(lambda step: unknown_operators(run.module_at(max(step, 0))))
        self.may_not_end = cache(lambda step: may_not_end(run.module_at(max(step, 0))))

    def program(self, step: int) -> CheckingProgram:
        """The program of a step. It is valid until another is asked for."""
        if self._program is None or max(step, 0) != self._cursor.step:
            self._program = CheckingProgram.of_whole_model(self._cursor.seek(max(step, 0)))
        return self._program

    def outputs(self, step: int, feed: Feed, observe: Observer | None = None) -> Outputs:
        return self.outputs_of(self.program(step), feed, observe)

    def outputs_of(self, program: Program, feed: Feed, observe: Observer | None = None) -> Outputs:
        return program.run(renamed(feed, self.run.start, program.module), observe, SEED)

    def release(self) -> None:
        self._program = None


class FileJudge(ExitStack):
    """A judge that runs files: the input file itself, and each step as it is written.

    The files last for a `with` block.

    `written` is the ending of the file that the user asked for. Without it, a step that was read from a file is run
    from that file, and any other as its runner takes it.
    """

    def __init__(self, modules: ModuleJudge, runners: tuple[Runner, Runner], written: str | None) -> None:
        super().__init__()
        self.modules = modules
        self._run = modules.run
        self.runners = runners
        self._written = written
        self._step: int | None = None
        self._loaded: Loaded | LoadError | None = None

    @property
    def titles(self) -> list[str]:
        return [_title(runner) for runner in self.runners]

    @property
    def runs_input_file(self) -> bool:
        """Whether the input is run as the user gave it, and not as passlens writes it."""
        return _reads(self.runners[0], current_file(self._run.start))

    @property
    def hidden_state(self) -> set[str]:
        """The variables of a TFLite file. Here each is an input and an output, but a runtime shows neither."""
        start = self._run.start
        source = current_file(start)
        runs_tflite = any(runner is not EXECUTOR and ".tflite" in runner.endings for runner in self.runners)
        if not runs_tflite or ".tflite" not in (source and source.suffix.lower(), self._written):
            return set()
        return {ref.node.value_name for ref in start.inputs if ref.as_a(Var).default is not None}

    def outputs(self, step: int, feed: Feed) -> Outputs:
        runner = self.runners[step != INPUT]
        if runner is EXECUTOR and (step == INPUT or not self._written):
            hidden = {f"{name}_next" for name in self.hidden_state}
            return {name: value for name, value in self.modules.outputs(step, feed).items() if name not in hidden}
        module = self._module_at(step)
        loaded, given = self.prepared(step, feed, module)
        outputs = loaded(given)
        return outputs if runner is EXECUTOR or isinstance(runner, Runtime) else _vetted(outputs, module, runner, step)

    def prepared(self, step: int, feed: Feed, module: Module | None = None) -> tuple[Loaded, Feed]:
        """A step in its runner, and the feed as that takes it. `module` is the step's, if it is at hand."""
        runner, run, module = self.runners[step != INPUT], self._run, module or self._module_at(step)
        if step != self._step:
            self.release()
            self.modules.release()
            try:
                self._loaded = runner.load(self._file(module, runner, self._ending_at(step)))
            except LoadError as error:
                self._loaded = error
            self._step = step
        if isinstance(self._loaded, LoadError):
            raise self._loaded
        assert self._loaded is not None
        given = given_inputs(module, renamed(feed, run.start, module))
        is_flat = step == INPUT or not self._written or formats.format_of(f"model{self._written}").runtime
        return self._loaded, dict(fields(given.items())) if is_flat else given

    def _module_at(self, step: int) -> Module:
        run = self._run
        return run.start if step == INPUT else run.result if step == len(run) else run.module_at(step)

    def release(self) -> None:
        self._step = self._loaded = None
        self.close()

    def __exit__(self, *details: Any) -> None:
        self._step = self._loaded = None
        super().__exit__(*details)

    def _ending_at(self, step: int) -> str | None:
        """How a step is written. The input is run as it is, and so is what a tool returned on the way to the result."""
        is_as_given = step == INPUT or (0 < step < len(self._run) and self._run.file_at(step))
        return None if is_as_given else self._written

    def _file(self, module: Module, runner: Runner, written: str | None) -> Path:
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="passlens-")))
        path = current_file(module)
        if written:
            self._save(module, path := folder / f"written{written}")
        if path and _reads(runner, path):
            return path
        converted = folder / f"converted{runner.endings[0]}"
        if formats.format_of(converted).write is None:
            raise ExportError(f"{_title(runner)} reads only {converted.suffix} files; choose another judge")
        try:
            self._save(formats.load(path) if path and written else module, converted)
        except ModelError as error:
            raise LoadError(f"passlens cannot read it: {error}") from error
        return converted

    def _save(self, module: Module, path: Path) -> None:
        formats.save(module, path, target=formats.target_for(path, self._run.recipe.target))


def _reads(runner: Runner, path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in runner.endings


def _vetted(outputs: Outputs, module: Module, runner: Runner, step: int) -> Outputs:
    """What a user's runner gave, under the model's names. Two runs that both give nonsense must not agree."""
    ends = output_types(module)
    if any(isinstance(type_, TupleType) for type_ in ends.values()):  # a file has a value for each field
        return outputs
    if not ends.keys() <= outputs.keys():
        if len(outputs) != len(ends):
            raise ExecutionError(f"{runner.name} gave {len(outputs)} outputs, and the model has {len(ends)}")
        outputs = dict(zip(ends, outputs.values(), strict=True))
    for name, type_ in ends.items():
        if not isinstance(type_, TensorType):
            continue
        if not isinstance(value := outputs[name], np.ndarray | np.generic):
            raise ExecutionError(f"{runner.name} gave a {type(value).__name__} for {name}, and not a numpy array")
        if step == INPUT and types.conflict(type_, TensorType(type_.dtype, value.shape)):
            raise ExecutionError(f"{runner.name} gave the shape {list(value.shape)} for {name}, which is {type_}")
    return outputs


def renamed(feed: Feed, first: Module, second: Module) -> dict[str, Any]:
    """A feed of `first` for `second`, which may have renamed or dropped inputs."""
    names = {name: name for name, _ in second.signature} | paired_inputs(first, second)
    return {names[name]: value for name, value in feed.items() if name in names}


def fields(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Values with each tuple spread out, as ONNX has them."""
    for name, value in named:
        if type(value) is tuple:
            yield from fields((f"{name}.{index}", field) for index, field in enumerate(value))
        else:
            yield name, value
