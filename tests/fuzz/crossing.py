"""What must hold of a script on a specimen, with the target's runtime as the judge of the written file."""

import re
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
import onnx

from fuzz.judge import Fault, Judge, checking
from fuzz.mirroring import NoMirror, mirrored
from fuzz.scripts import MOBILE, Script
from fuzz.shrinking import words_of
from fuzz.specimens import ONNX_ERRORS
from passlens import engine
from passlens.engine import formats
from passlens.engine.debug.recording import editing
from passlens.engine.errors import ExportError, PasslensError
from passlens.engine.ir import TensorType, Transaction, fields_of
from passlens.engine.ops import Slice
from passlens.engine.passes.lossy.base import LowersPrecision
from passlens.engine.rewrite import LOSSY, Pass
from passlens.engine.runners.runner import RUNNERS
from support.litert import run_in_litert
from support.oracle import runtime_session

_FEEDS = 2
#: The relative noise that a lossy pass may add to each value.
_LOSSY_NOISE = 0.05


class _Refused(Exception):
    """passlens has said why it cannot do this."""


class Planted(Pass):
    """Negates the first result of arithmetic that it finds, and claims to be exact."""

    def transform(self, module):
        for ref in module:
            if ref.op.computes and ref.node.scope == module.main and getattr(ref.type, "dtype", None) == np.float32:
                b = Transaction(module, "planted", ref)
                b.replace(ref, b.Neg(b.add(ref.op, *ref.operands)))
                b.commit()
                return


@contextmanager
def _refusable(check):
    """Inside, an error that is meant for the user is a refusal, and any other is a fault."""
    with checking(check):
        try:
            yield
            return
        except PasslensError as error:
            if re.search(r"\w+(Error|Refusal)\(|undo each other|keeps firing", str(error)):
                raise
            refusal = error
    raise _Refused(refusal)


class ScriptJudge(Judge):
    """Its pipelines are the scripts of `scripts.py`."""

    def __init__(self, specimen):
        super().__init__(specimen._replace(feeds=specimen.feeds[:_FEEDS], expected=specimen.expected[:_FEEDS]))

    def check_pipeline(self, text):
        """Returns the names of the rules that fired, and how the script ended."""
        script = Script.parse(text)
        if not (trials := self._usable(script)):
            return {"ended with no usable feed"}
        feeds, expected, *_ = map(list, zip(*trials, strict=True))
        with tempfile.TemporaryDirectory() as folder:
            user = _User(script, self.specimen._replace(feeds=feeds, expected=expected), Path(folder))
            try:
                run = user.follow_script()
                path = user.written(run)
                ending = self._check_file(user, run, path)
            except _Refused as refusal:
                return {"ended in a refusal", f"refused {refusal}"}
        return {rewrite.rule for rewrite in run.trace} | {f"ended {ending}"} | user.refusals

    def _usable(self, script):
        """Runtimes differ in what they make of NaN and of empty tensors, and TFLite has no inputs with defaults."""
        trials = [each for each in self.trials if each.finite and all(array.size for array in each.feed.values())]
        if script.target in MOBILE:
            weights = {tensor.name for tensor in self.specimen.model.graph.initializer}
            trials = [each for each in trials if weights.isdisjoint(each.feed)]
        return trials[:1] if script.fixed else trials

    def _check_file(self, user, run, path):
        try:
            with _refusable("the mirror of an edit"):
                edited = _mirror_or_none(user.specimen, run)
            reference = self if edited is user.specimen else edited and ScriptJudge(edited)
        except Fault as fault:
            if fault.check not in ("import", "execution"):  # an edit may ask for what only ONNX Runtime lets pass
                raise
            reference = None
        if not reference or not (trials := reference._usable(user.script)):
            return "with no reference"
        if user.script.target == "tflite_micro" and not all(x.type.static_shape is not None for x in run.result.inputs):
            return "with no reference"  # Micro cannot resize an input
        made = [record.pass_ for record in run.passes if record.steps]
        lossy = [each for each in made if each.fidelity is LOSSY]
        if not all(isinstance(each, LowersPrecision) for each in lossy):  # these promise nothing
            return "with no reference"
        if lossy:
            reference._noise = _LOSSY_NOISE
        elif any(each.name in ("FastMath", "SetInputType") for each in made):
            reference._noise = max(reference._noise, self._noise)
        fault = reference._fault_of_file(path, trials, run)
        is_planted = any(isinstance(each, Planted) for each in made)
        if fault and not is_planted:
            raise fault
        if not user.script.judge:
            return "with a right file"
        with _refusable("verification"):
            judge = None if user.script.judge == "native" else user.script.judge
            finding = run.culprit(user.specimen.feeds, judge=judge, exported=path.name)
        verdict = finding.verdict
        if fault and verdict.holds and not _may_hide_a_fault(made):
            raise Fault("a verdict that holds on a wrong file", f"{verdict}; {fault}")
        if not is_planted and not verdict.holds and not _may_be_red(made, finding):
            raise Fault(f"a right file that {'differs' if verdict.differs else 'is not checked'}", finding)
        return f"with a {'wrong' if fault else 'right'} file and the verdict {verdict.status.value}"

    def _fault_of_file(self, path, trials, run):
        inputs = [name for name, _ in run.result.signature]
        try:
            with checking(f"loading {path.suffix}"):
                compute = _loaded(path, run)
            for feed, expected, *_ in trials:
                with checking(f"running {path.suffix}"):
                    found = compute({name: array for name, array in feed.items() if name in inputs})
                with checking(f"{'lossy ' * (self._noise == _LOSSY_NOISE)}values of {path.suffix}"):
                    self._compare(feed, expected, found)
        except Fault as fault:
            return fault
        return None


def _mirror_or_none(specimen, run):
    try:
        return mirrored(specimen, run)
    except NoMirror:
        return None


def _excused(run):
    """The complaints of onnx's checker about what ONNX cannot say, though ONNX Runtime reads it."""
    ends = [*(ref.type for ref in run.result.inputs), *fields_of(run.result.result.type)]
    lacks_rank = any(isinstance(each, TensorType) and each.rank is None for each in ends)
    excused = ["Field 'shape' of 'type' is required"] if lacks_rank else []
    if run.recipe.target == "onnxruntime":  # it has these in ONNX's own domain
        excused.append("No Op registered for (Simplified)?LayerNormalization")
    if any(map(_is_reversed_to_the_greatest_integer, run.result)):
        excused.append("Inferred shape and existing shape differ")
    return excused


def _is_reversed_to_the_greatest_integer(ref):
    """By the standard such a Slice is empty. ONNX Runtime goes to the start of the axis."""
    if not isinstance(ref.op, Slice) or not (steps := ref.input(4)):
        return False
    pairs = zip(ref.input(2).type.values or (), steps.type.values or (), strict=False)
    return any(end in (2**31 - 1, 2**63 - 1) and isinstance(step, int) and step < 0 for end, step in pairs)


def _loaded(path, run):
    if run.recipe.target == "tflite_micro":
        model = RUNNERS["tflite_micro"].load(path)
        return lambda feed: model({name: feed[name] for name, _ in run.result.signature if name in feed})
    if path.suffix == ".onnx":
        try:
            onnx.checker.check_model(path, full_check=True)
        except ONNX_ERRORS as error:
            if not any(re.search(each, str(error)) for each in _excused(run)):
                raise
        return runtime_session(path)
    if path.suffix == ".circle":  # LiteRT does not read it
        engine.save(path, path := path.with_suffix(".tflite"))
    return lambda feed: run_in_litert(path, feed, delegates=False)


def _may_hide_a_fault(made):
    """After a lossy pass, only the accuracy is judged."""
    first = next(at for at, each in enumerate(made) if isinstance(each, Planted))
    return any(isinstance(each, LowersPrecision) for each in made[:first])


def _may_be_red(made, finding):
    """A lossy result may not be accurate enough, and the repairs of FreeBatch are guesses."""
    if finding and finding.step.record.name == "FreeBatch":
        return True
    is_inaccurate = " dB" in finding.verdict.reason or " is lossy" in finding.verdict.reason
    return is_inaccurate and any(each.fidelity is LOSSY for each in made)


class _User:
    """Does what a script says, in a folder of their own."""

    def __init__(self, script, specimen, folder):
        self.script, self.specimen, self.folder = script, specimen, folder
        self.refusals = set()
        self.inputs = specimen.feeds if script.calibrated else None
        self.ending = MOBILE.get(script.target, ".onnx")

    def follow_script(self):
        script, model = self.script, self.folder / "model.onnx"
        model.write_bytes(self.specimen.model.SerializeToString())
        shapes = {name: array.shape for name, array in self.specimen.feeds[0].items()} if script.fixed else None
        settings = {"shapes": shapes, "opset": int(script.opset or 0) or None, "target": script.target or None}
        first = run = self._first_run(model, words_of(script.pipeline), settings)
        for action in script.actions:
            if action.verb == "reopen":
                run = self._reopened(run)
            else:
                with self._undone_if_refused(), _refusable(action.verb):
                    run = _after(action, run).execute()
        if run is not first and run.saved_step is None:
            with checking("the same recipe afresh"):
                _assert_alike(run, engine.run(replace(run.recipe, source=first.recipe.source)))
        return run

    def _first_run(self, model, passes, settings):
        """A pass that refuses is left out."""
        while True:
            try:
                with _refusable("running the passes"):
                    return engine.run(model, ",".join(passes) or "none", inputs=self.inputs, **settings)
            except _Refused as refusal:
                if not (named := [each for each in passes if str(refusal).startswith(each.partition("(")[0])]):
                    raise
                self.refusals.add(f"refused {refusal}")
                passes.remove(named[-1])

    @contextmanager
    def _undone_if_refused(self):
        try:
            yield
        except _Refused as refusal:
            self.refusals.add(f"refused {refusal}")

    def written(self, run, name="written"):
        with _refusable("export"):
            _save(run, path := self.folder / f"{name}{self.ending}")
        return path

    def _reopened(self, run):
        with checking("a reopened run"):
            run.save(path := self.folder / "run.plrun")
            again = engine.run(path, inputs=self.inputs)
            _assert_alike(run, again)
            assert again.recipe.stages == run.recipe.stages, f"{again.recipe} for {run.recipe}"
            assert _bytes_of(again, self.folder / f"again{self.ending}") == _bytes_of(
                run, self.folder / f"first{self.ending}"
            ), "it is written as another file"
        return again


def _save(run, path):
    formats.save(run.result, path, target=formats.target_for(path, run.recipe.target))


def _bytes_of(run, path):
    try:
        _save(run, path)
    except ExportError:
        return None
    return path.read_bytes()


def _after(action, run):
    step = int(action.share * (len(run) + 1))
    if action.verb in ("skip", "ban", "off"):
        if not (step := min(step + 1, len(run))):
            return run
        if action.verb == "off":
            return run.rerun(editing.switched_off(run, run[step].record.name))
        return run.skip(step, everywhere=action.verb == "ban")
    if action.verb == "then":
        return run.rerun(run.recipe.extended(run.recipe.read(action.pipeline)))
    return run.fork(step, action.pipeline) if action.verb == "fork" else run.apply(step, action.pipeline or Planted())


def _assert_alike(run, other):
    places = [[str(place) for place in each.places().rewrites] for each in (run, other)]
    assert places[0] == places[1], f"other steps: {places[0]} and {places[1]}"
    names = [[record.name for record in each.passes for _ in record.steps] for each in (run, other)]
    assert names[0] == names[1], f"other passes: {names[0]} and {names[1]}"
    texts = [engine.to_text(each.result).splitlines() for each in (run, other)]
    # A saved run drops the source code in `lowered`.
    changed = [pair for pair in zip_longest(*texts) if pair[0] != pair[1] and "lowered" not in str(pair)]
    assert not changed, f"another result: {changed[0]}"
