"""Passes, and the ways to put them together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

from passlens.engine.driver import Budget, Decide, Strategy, drive
from passlens.engine.ir import Module
from passlens.engine.ir.attributes import Attributes
from passlens.engine.ir.faults import refuse_broken
from passlens.engine.registry import ClassRegistry
from passlens.engine.rewrite.context import Interruption, PassContext
from passlens.engine.rewrite.parameters import check_parameters
from passlens.engine.rewrite.rewriter import Fidelity
from passlens.engine.rewrite.rule import Rule, Vet, vetting
from passlens.engine.rewrite.worklist import apply_rules

#: Every listed pass whose module has been imported.
#: The listed passes and the presets, under the `plain_spelling` of each of their names.
PASSES: ClassRegistry[Pass] = ClassRegistry("pass", built_in="passlens.engine.passes.load_all")


def plain_spelling(name: str) -> str:
    """A name without what may vary in it: letter case, underscores, dashes and a final "Pass"."""
    return name.lower().replace("_", "").replace("-", "").removesuffix("pass")


class PassInfo(NamedTuple):
    """What an instrument is told about a pass."""

    name: str
    opt_level: int
    required: tuple[str, ...]
    traceable: bool = False


class Pass(Attributes):
    """A named change to a module. A subclass is a pass; its annotated variables are the parameters.

    The first line of its docstring is the summary that users read. A pass that has an `example` is listed.
    """

    name: ClassVar[str]
    summary: ClassVar[str]
    fidelity: ClassVar[Fidelity] = Fidelity.EXACT
    opt_level: ClassVar[int] = 0
    #: Passes that a `Sequential` runs first, every time.
    required: ClassVar[tuple[type[Pass], ...]] = ()
    #: The functions that it calls through `attempt`, if it is not made of rules. To explain it, it is run again.
    decisions: ClassVar[Sequence[Decide]] = ()
    traceable: ClassVar[bool] = False
    #: Whether its lineage is not recorded but guessed, as for another optimiser's work.
    inferred: ClassVar[bool] = False
    #: Whether its work rests on guesses, so that its result is verified before it is written.
    needs_verifying: ClassVar[bool] = False
    #: Other spellings of the name, beyond letter case and underscores.
    aliases: ClassVar[tuple[str, ...]] = ()
    #: IR text on which the pass does its work, and the pipeline to run on it if that is more than the pass.
    example: ClassVar[str] = ""
    example_pipeline: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__)
        cls.summary = (cls.__doc__ or "").strip().partition("\n")[0]
        if vars(cls).get("example"):
            cls._register()

    @classmethod
    def _register(cls) -> None:
        PASSES.define(cls, *map(plain_spelling, (cls.name, *vars(cls).get("aliases", ()))))

    def __init__(self, **parameters: Any) -> None:
        check_parameters(type(self), parameters)
        super().__init__(**parameters)
        self.check()

    def check(self) -> None:
        """Raise a PassError for parameters that have the right types and still make no sense."""

    def transform(self, module: Module) -> None:
        """Do the work, through transactions."""
        raise NotImplementedError

    def select(self) -> Sequence[Rule]:
        """The rules that the pass applies, if it is made of rules."""
        return ()

    @property
    def uses_files(self) -> bool:
        """Whether a parameter names a file, so that only the user may ask for this pass, and no saved run."""
        return False

    @property
    def is_built_in(self) -> bool:
        """Whether it is one of passlens's own, and not a user's rules, pass or optimiser."""
        return type(self).__module__.startswith("passlens.engine.passes.")

    @property
    def resumable(self) -> bool:
        """Whether it may be ended after any rewrite and begun again, so that another pass can run in between."""
        return False

    @property
    def info(self) -> PassInfo:
        return PassInfo(self.name, self.opt_level, tuple(each.name for each in self.required), self.traceable)

    def __call__(self, module: Module) -> Module:
        """The module after this pass, whatever its level. `module` stays as it is."""
        result = module.copy()
        self.apply(result)
        return result

    def apply(self, module: Module) -> bool:
        """Change `module` itself, under the context's instruments. Returns whether anything changed."""
        if not (self.inferred or isinstance(self, Group)):  # two broken models can still be compared
            refuse_broken(module)
        context, commits = PassContext.current(), module.commits
        asked = () if self.name in context.required else context.instruments
        if False in [instrument.should_run(module, self) for instrument in asked]:
            return False
        is_done = False
        while not is_done:
            for instrument in context.instruments:
                instrument.before(module, self)
            with suppress(Interruption):
                self.transform(module)
                is_done = True
            for instrument in context.instruments:
                instrument.after(module, self)
        return module.commits != commits

    def __str__(self) -> str:
        """The pass as a pipeline spells it."""
        return repr(self).replace(type(self).__name__, self.name, 1).removesuffix("()")


class LossyWith:
    """The `fidelity` of a pass that is lossy only if one of these parameters is set."""

    def __init__(self, *parameters: str, otherwise: Fidelity = Fidelity.EXACT) -> None:
        self._parameters, self._otherwise = parameters, otherwise

    def __get__(self, pass_: Pass | None, owner: type) -> Fidelity:
        return Fidelity.LOSSY if pass_ and any(getattr(pass_, name) for name in self._parameters) else self._otherwise


class RulePass(Pass):
    """A selection of rules, applied until none fires. Its fidelity is that of its least faithful rule."""

    rules: ClassVar[Sequence[Rule]] = ()
    #: One sweep only, for rules that would match their own results.
    once: ClassVar[bool] = False
    #: Sweep from the results to the inputs.
    backward: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "fidelity" not in vars(cls):
            cls.fidelity = Fidelity.worst([rule.fidelity for rule in cls.rules])

    @property
    def resumable(self) -> bool:
        return not self.once and type(self).transform is RulePass.transform

    def select(self) -> Sequence[Rule]:
        """`rules`, each given the parameters of the pass."""
        parameters = {name: getattr(self, name) for name in self.defaults}
        return [rule.given(**parameters) for rule in self.rules] if parameters else self.rules

    def transform(self, module: Module) -> None:
        apply_rules(module, self.select(), self.once, self.backward)


class Group(Pass):
    """A pass made of other passes. A run lists the members, not the group, unless it is `listed_whole`."""

    listed_whole: ClassVar[bool] = False

    def members(self) -> Sequence[Pass]:
        raise NotImplementedError

    def leaves(self) -> Iterator[Pass]:
        for member in self.members():
            yield from member.leaves() if isinstance(member, Group) else [member]

    def select(self) -> Sequence[Rule]:
        return [rule for leaf in self.leaves() for rule in leaf.select()]

    def transform(self, module: Module) -> None:
        for member in self.members():
            run_member(member, module)


class Sequential(Group):
    """Runs each member that is not disabled, and is required or within the context's level."""

    passes: Sequence[Pass]

    def __init__(self, passes: Sequence[Pass], name: str = "Sequential") -> None:
        vars(self).update(passes=tuple(passes), name=name)

    def members(self) -> Sequence[Pass]:
        return self.passes

    def __str__(self) -> str:
        return ",".join(map(str, self.passes))


class Off(Pass):
    """Switches the pass `target` off throughout its pipeline, in presets too. It is spelled `-Name`."""

    target: str

    def __str__(self) -> str:
        return f"-{self.target}"


class Pipeline(Sequential):
    """Passes that the user asked for by name, so that each counts as required."""

    def __init__(self, passes: Sequence[Pass]) -> None:
        super().__init__(passes, "Pipeline")

    def transform(self, module: Module) -> None:
        context = PassContext.current()
        disabled = context.disabled | {"Off", *(each.target for each in self.passes if isinstance(each, Off))}
        for member in self.passes:
            inner = member.leaves() if isinstance(member, Group) and not isinstance(member, Preset) else ()
            required = context.required | {member.name, *(each.name for each in inner)}
            with context.changed(required=required, disabled=disabled):
                run_member(member, module)

    def __str__(self) -> str:
        return super().__str__() or "none"


class Preset(Group):
    """A ready-made pipeline, which runs its members at a level of its own."""

    level: ClassVar[int] = 4

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not vars(cls).get("example"):
            cls._register()

    def apply(self, module: Module) -> bool:
        with PassContext.current().changed(opt_level=self.level), vetting(self.vetted_rules(module)):
            return super().apply(module)

    def vetted_rules(self, module: Module) -> dict[str, Vet]:
        """A further guard on the rewrites of some of its rules, by the rule's name."""
        return {}


def run_member(member: Pass, module: Module) -> bool:
    """Run one member of a group if the context lets it, after the passes that it requires."""
    context = PassContext.current()
    if member.name in context.disabled or (
        member.name not in context.required and member.opt_level > context.opt_level
    ):
        return False
    for prerequisite in member.required:
        prerequisite().apply(module)
    return member.apply(module)


def run_members(
    members: Sequence[Pass], module: Module, strategy: Strategy, run: Callable[[Pass, Module], bool] = run_member
) -> None:
    """Run the members until none changes anything."""
    budget = Budget(module, "pass")

    def take(member: Pass) -> bool:
        if changed := run(member, module):
            budget.spend(member.name, member.name)
        return changed

    drive(members, take, strategy)
