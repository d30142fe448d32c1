"""A user's own rules, from a file or a notebook cell. One that raises or never returns is stopped and named."""

from __future__ import annotations

import os
import sys
import time
import traceback
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, ClassVar

from passlens.engine.debug.recording.source import Stamp, stamp_of
from passlens.engine.errors import Cancelled, PassError, is_cancelled
from passlens.engine.formats.files import Role, protect
from passlens.engine.ir import Module
from passlens.engine.ir.operator import OperatorMethods, no_such_operator
from passlens.engine.ir.validation import validate
from passlens.engine.rewrite import Fidelity, Rewriter, Rule, RulePass
from passlens.engine.rewrite.patterns import Miss

#: How long a rule may take at one node, and a rule file to load.
TIME_LIMIT = 10.0  # seconds


class StuckRule(PassError):
    """Raised when a rule runs out of time. It is not tried again, since it would at the next node too."""


class UserRules(RulePass):
    """Your own rules, applied until none fires."""

    name = "rules"

    rules: ClassVar[Sequence[_Guarded]] = ()
    #: The file that they came from, and its stamp when it was read. `load_rules(rules.path)` reads it again.
    path: ClassVar[Path | None]
    stamp: ClassVar[Stamp | None]
    #: The name of the one rule that was taken from that file, if the others were left.
    only: ClassVar[str | None]

    def __init__(
        self, rules: Iterable[Rule], name: str = "rules", path: Path | None = None, stamp: Stamp | None = None
    ) -> None:
        guarded = tuple(rule if isinstance(rule, _Guarded) else _Guarded(rule) for rule in rules)
        fidelity = Fidelity.worst([rule.fidelity for rule in guarded])
        vars(self).update(rules=guarded, name=name, fidelity=fidelity, path=path, stamp=stamp, only=None)

    @property
    def is_stale(self) -> bool:
        """Whether their file has been changed since it was read."""
        return self.path is not None and self.stamp != stamp_of(self.path)

    def named(self, name: str) -> UserRules:
        return self._with(self.rules, name, self.only)

    def alone(self, name: str) -> UserRules | None:
        """The rule of this name as a pass of its own."""
        return next((self._with([rule], name, name) for rule in self.rules if rule.name == name), None)

    def is_version_of(self, other: UserRules) -> bool:
        """Whether both are the same part of one file, or without a file have rules of the same names."""
        if self.path or other.path:
            return (self.path, self.only) == (other.path, other.only)
        return [rule.name for rule in self.rules] == [rule.name for rule in other.rules]

    def overlaps(self, other: UserRules) -> bool:
        """Whether both come from one file, or without a file have a rule of the same name."""
        names = {rule.name for rule in self.rules}
        return self.path == other.path and (self.path is not None or any(rule.name in names for rule in other.rules))

    def updated(self, newer: UserRules) -> UserRules:
        """With what `newer` has of these rules: all that their file now holds, or else those of the same names."""
        if self.path != newer.path:
            return self
        if self.path:
            rules = [rule for rule in newer.rules if self.only in (None, rule.name)]
        else:
            by_name = {rule.name: rule for rule in newer.rules}
            rules = [by_name.get(rule.name, rule) for rule in self.rules]
        is_same = [rule.original for rule in rules] == [rule.original for rule in self.rules]
        return self if is_same else newer._with(rules, self.name, self.only)

    def _with(self, rules: Iterable[Rule], name: str, only: str | None) -> UserRules:
        made = UserRules(rules, name, self.path, self.stamp)
        vars(made).update(only=only)
        return made

    def transform(self, module: Module) -> None:
        commits = module.commits
        super().transform(module)
        if module.commits != commits:
            validate(module)

    def __str__(self) -> str:
        return self.name


def load_rules(path: str | os.PathLike[str]) -> UserRules:
    """Run a Python file and take its rules: those in its list `rules` if it has one, or else all that it defines."""
    file = Path(os.path.abspath(path))
    stamp = stamp_of(file)
    return UserRules(rules_in(run_python_file(path), file), path=file, stamp=stamp)


def run_python_file(path: str | os.PathLike[str], holding: str = "rules") -> dict[str, Any]:
    """Run a user's file, and give the names that it defines. An error names its line."""
    file = Path(os.path.abspath(path))
    protect(file, Role.RULES)
    try:
        source = file.read_bytes()
    except OSError as error:
        raise PassError(f"cannot read the {holding} in {path}: {error.strerror}") from error
    scope = ModuleType(f"passlens_rules_{file.stem}")
    scope.__file__ = str(file)
    sys.modules[scope.__name__] = scope  # dataclasses look their module up there
    try:
        with _time_limit(str(file)):
            exec(compile(source, file, "exec", dont_inherit=True), vars(scope))
    except SyntaxError as error:
        raise PassError(f"{file.name}, line {error.lineno or 1}: {error.msg}") from error
    except (Exception, SystemExit, _OutOfTime) as error:
        raise PassError(f"{_place(error, str(file))}: {_described(error)}") from error
    return vars(scope)


def rules_in(names: dict[str, Any], file: Path) -> Sequence[Rule]:
    listed = names.get("rules")
    if isinstance(listed, list | tuple) and all(isinstance(each, Rule) for each in listed):
        return listed
    found = [each for each in names.values() if isinstance(each, Rule) and each.build.__globals__ is names]
    if not found:
        raise PassError(f"{file.name} defines no rule; write a function under @rule(PATTERN), or load it with --plugin")
    return found


class _Guarded(Rule):
    """A user's rule with a time limit, whose errors name it."""

    def __init__(self, rule: Rule) -> None:
        if unfilled := rule.unfilled_parameters():
            raise PassError(f"the rule {rule.name} takes {unfilled[0]!r}, which its pattern does not name")
        vars(self).update(vars(rule))
        self.original = rule

    def attempt(
        self, module: Module, root: int, memo: dict[Hashable, Any], misses: list[Miss] | None = None
    ) -> Rewriter | None:
        file = self.build.__code__.co_filename
        try:
            with _time_limit(file):
                return Rule.attempt(self, module, root, memo, misses)
        except (PassError, SystemExit, _OutOfTime) as error:
            cause = error.__cause__ or error
            failed = f"the rule {self.name} failed at {module[root]}"
            kind = StuckRule if isinstance(cause, _OutOfTime) else PassError
            raise kind(f"{failed} ({_place(cause, file)}): {_described(cause)}") from cause


class _OutOfTime(BaseException):
    """Raised inside a user's rule at its time limit. No `except Exception` in the user's loop can swallow it."""


@contextmanager
def _time_limit(file: str) -> Iterator[None]:
    """Raise from the next line of `file` after the limit or Cancel. Signals would need the main thread."""
    deadline, cancelled = time.monotonic() + TIME_LIMIT, is_cancelled.get()

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        if time.monotonic() > deadline or cancelled():
            raise _OutOfTime
        return on_line

    def on_call(frame: FrameType, event: str, _: object) -> Any:
        if frame.f_code.co_filename != file:
            return None
        frame.f_trace_opcodes = True  # a loop on one line may start no new line
        return on_line

    outer = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    except _OutOfTime:
        if cancelled():
            raise Cancelled("your rules were cancelled") from None
        raise
    finally:
        sys.settrace(outer)


def _place(error: BaseException, file: str) -> str:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
    return Path(file).name + (f", line {lines[-1]}" if lines else "")


def _described(error: BaseException) -> str:
    if isinstance(error, _OutOfTime):
        return f"it was stopped after {TIME_LIMIT:g} s; does it loop for ever?"
    if isinstance(error, AttributeError) and isinstance(error.obj, OperatorMethods):
        return no_such_operator(str(error.name))
    return f"{type(error).__name__}: {error}"
