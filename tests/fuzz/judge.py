"""What must hold of a pipeline on a specimen."""

import random
import re
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import onnx

from fuzz.observing import Unspecified, is_finite, noting_leniency, observed
from passlens import engine
from passlens.engine.errors import ExportError, PassError, PasslensError
from passlens.engine.execute import execute, prepare
from passlens.engine.formats.text import parse
from passlens.engine.ir import TensorType
from passlens.engine.passes.registry import all_passes
from passlens.engine.rewrite import EXACT, LOSSY, Fidelity
from support.oracle import NO_KERNEL, runtime_session
from support.rewriting import rewritten

_SHAKES = 8


class Fault(AssertionError):
    def __init__(self, check, detail):
        super().__init__(f"{check}: {detail}")
        self.check = check


class _Trial(NamedTuple):
    feed: dict
    expected: dict
    #: The executor's outputs, and whether every value on the way to them was finite and well defined.
    outputs: dict
    finite: bool


@contextmanager
def checking(check):
    """Whatever goes wrong inside is a fault of this check."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Fault:
        raise
    except Exception as error:
        raise Fault(check, f"{type(error).__name__}: {error}") from error


@cache
def faithful_passes():
    """Those that need no arguments, and promise to keep the results."""
    found = []
    for kind in all_passes():
        with suppress(PasslensError, TypeError):
            found += [kind()] * (kind.fidelity not in (LOSSY, Fidelity.EDIT))
    return found


def random_pipeline(specimen, seed):
    rng = random.Random(seed)
    names = [each.name for each in rng.sample(faithful_passes(), rng.randint(2, 12))]
    first = specimen.pipeline or rng.choice(["relay-O3", "luci-O1", "none", "none"])
    return ",".join([first, *names, *["default"] * (rng.random() < 0.2)])


class Judge:
    """With `lenient`, a difference is excused as far as rounding alone moves the original's results."""

    def __init__(self, specimen, lenient=True):
        self.specimen, self.lenient = specimen, lenient
        self.module, self.trials = None, []
        with checking("import"), suppress(Unspecified), noting_leniency():
            self.module = parse(specimen.text) if specimen.text else engine.load(specimen.model)
        for feed, expected in zip(specimen.feeds, specimen.expected, strict=True) if self.module else ():
            with checking("execution"), suppress(Unspecified):
                outputs, finite = observed(self.module, feed)
                # ONNX Runtime may overflow, or cancel to exactly 0, where the executor does not.
                self.trials.append(_Trial(feed, expected, outputs, finite and all(map(is_finite, expected.values()))))

    def check_executor(self):
        program = self.trials and prepare(self.module)
        for feed, expected, outputs, finite in self.trials:
            with checking("the executor's values"):
                if finite:  # runtimes differ in what NaN does to a maximum, a Cast or an index
                    self._compare(feed, expected, outputs)
                    self._compare(feed, expected, program.run(feed))

    def check_pipeline(self, pipeline):
        """Returns the names of the rules that fired."""
        if not self.trials:
            return set()
        with checking("running the passes"):
            try:
                run = rewritten(self.module, pipeline)
            except PassError as error:
                if pipeline == "default" or re.search(r"\w+(Error|Refusal)\(|undo each other|keeps firing", str(error)):
                    raise
                return set()  # a pass has said that it cannot take this model
        fidelities = {((pipeline == "default" and step.rule) or step.record).fidelity for step in run}
        if not {LOSSY, Fidelity.EDIT}.intersection(fidelities) and (run.trace or pipeline == "default"):
            exact = fidelities <= {EXACT}
            self._check_result(run, exact)
            self._check_export(run, exact, pipeline == "default")
            self._check_verification(run)
        return {rewrite.rule for rewrite in run.trace}

    def _check_result(self, run, exact):
        # A large folded Transpose stays a view, and BLAS sums in the order of its strides. `observed` copies it.
        exact &= not any(node and node.op.name == "Const" and node.op.tensor.derivation for node in _made_in(run))
        for feed, _, before, finite in self.trials:
            after = before
            with checking("executing the result"), suppress(Unspecified):
                after, _ = observed(run.result, feed)
            with checking("exactness"):
                if exact and finite:
                    np.testing.assert_equal(
                        *(
                            {k: (v.dtype, v.shape, v + 0 if v.dtype.kind == "f" else v) for k, v in x.items()}
                            for x in (after, before)
                        )
                    )
            with checking("the result's values in the executor"):
                if finite:
                    self._compare(feed, before, after)

    def _check_export(self, run, exact, is_default):
        with checking("export"):
            try:
                model = engine.to_onnx(run.result)
                onnx.checker.check_model(model, full_check=True)
                session = runtime_session(model)
            except (ExportError, NO_KERNEL):
                if is_default:
                    raise
                return
        for feed, expected, _, finite in self.trials:
            with checking("values" if finite else "values that are not finite"):
                # ONNX Runtime refuses an empty attention, and the Conv that a named pass may make on an empty image.
                may_refuse = not is_default or any(node.op_type == "Attention" for node in model.graph.node)
                if may_refuse and not all(array.size for array in feed.values()):
                    continue
                found = session(feed)
                # A function of real numbers says nothing of infinity, and whether float16 overflows in ONNX Runtime
                # depends on which neighbours it works out in float32.
                if finite or not self.lenient or (exact and self._noise < 1e-4):
                    self._compare(feed, expected, found)
        if is_default:
            with checking("a second run"):
                assert not list(engine.run(run.result)), list(engine.run(run.result))
            with checking("a second run, on the export"):
                again = engine.run(engine.load(model))
                # Export spells out what ONNX lacks, and cannot keep what nodes that are gone had proved of sizes.
                # A large folded constant is not worked out just to be compared.
                # An attribute is read as a constant of its own, though an equal one has a name.
                changes = [each for each in again.trace if each.rule != "merge_equal_constants"]
                if changes and not self.specimen.text and not _has_recipes(run.result):
                    assert _types(again.start) != _types(run.result), list(again)

    def _check_verification(self, run):
        for feed in [trial.feed for trial in self.trials if trial.finite][:1]:
            with checking("verification"):
                finding = run.culprit(feed)
                assert not finding, finding

    def _compare(self, feed, expected, found):
        assert list(found) == list(expected)
        for name, want in expected.items():
            got = found[name]
            assert (got.dtype, got.shape) == (want.dtype, want.shape), (
                f"{name} is {got.dtype}{got.shape}, not {want.shape}"
            )
            errors = _errors(want, got)
            allowed = 0
            if want.dtype.kind == "f" and (sizes := np.abs(want[np.isfinite(want)].astype(float))).size:
                allowed = 100 * self._noise * (np.nan_to_num(np.abs(want.astype(float)), posinf=0) + sizes.mean())
                allowed = allowed if self._noise < 1e-4 else allowed / 10
            if self.lenient and (errors > allowed).any():
                allowed = allowed + 4 * self._wobble(feed, name, want)
            wrong = errors > allowed
            assert not wrong.any(), f"{name} has {got[wrong][:4]} for {want[wrong][:4]}, fed {_shapes(feed)}"

    @cached_property
    def _noise(self):
        types = (node.type for node in self.module.nodes.values() if isinstance(node.type, TensorType))
        return 1e-3 if any(each.dtype == np.float16 for each in types) else 1e-6

    def _wobble(self, feed, name, want):
        """How far any element of an output moves when each float that a node makes is disturbed a little."""
        numbers, moved = np.random.default_rng(0), 0

        def disturb(id, value):
            node = self.module.nodes[id]
            if (
                isinstance(value, np.ndarray)
                and value.dtype.kind == "f"
                and (node.op.computes or node.op.name == "Item")
                and not node.op.rearranges
                and not (node.op.name == "Cast" and self.module[id].operands[0].dtype.kind != "f")  # perhaps a size
            ):
                scale = np.abs(value) + np.abs(value[np.isfinite(value)]).sum() / max(value.size, 1) + 0.05
                noise = np.nan_to_num(self._noise * scale * numbers.uniform(-1, 1, value.shape), posinf=0, neginf=0)
                if turn == _SHAKES:  # a grid makes exact zeros and ties, which noise does not
                    step = np.nan_to_num(self._noise * scale.mean(), posinf=1) if value.size else 1
                    noise = np.nan_to_num(np.round(value / step) * step - value, posinf=0, neginf=0)
                return np.asarray(value + noise, value.dtype)
            return None

        plain = execute(self.module, feed)[name]
        for turn in range(_SHAKES + (self._noise > 1e-3)):  # noqa: B007
            try:
                moved = max(moved, _errors(plain, execute(self.module, feed, disturb)[name]).max(initial=0))
            except (PasslensError, ValueError):
                continue
        return moved


def _errors(want, got):
    same = (want == got) | ((want != want) & (got != got))
    if want.dtype.kind != "f":
        return np.where(same, 0, np.inf)
    return np.where(same, 0, np.nan_to_num(np.abs(want.astype(float) - got), nan=np.inf, posinf=np.inf))


def _made_in(run):
    return [*run.result.nodes.values(), *(node for rewrite in run.trace for node in rewrite.after.values())]


def _has_recipes(module):
    return any(ref.is_const and ref.tensor.derivation for ref in module)


def _types(module):
    return sorted(re.sub(r"\?\w+", "?", str(ref.type)) for ref in module if ref.op.computes)


def _shapes(feed):
    return {name: array.shape for name, array in feed.items()}
