"""What must hold of a specimen's conversion to TFLite, with LiteRT as the judge."""

import re
import tempfile
from pathlib import Path

from fuzz.judge import Judge, checking
from fuzz.observing import is_finite
from passlens import engine
from passlens.engine.errors import ExportError
from passlens.engine.runners import RUNNERS
from support.litert import run_in_litert

#: The ways to convert: after `default` or with no pass, and at the first feed's sizes or with the sizes open.
WAYS = ("default fixed", "default open", "none fixed", "none open")


class ConversionJudge(Judge):
    """Its pipelines are `WAYS`. A model may be refused, but a file that is written must be right."""

    target, ending = "tflite", ".tflite"

    def check_pipeline(self, way):
        """Returns the names of the rules that fired, and what was refused."""
        pipeline, sizes = way.split()
        # Runtimes differ in what they make of NaN, and LiteRT cannot resize an input to be empty.
        trials = [each for each in self.trials if each.finite and all(array.size for array in each.feed.values())]
        weights = {x.node.value_name for x in self.module.inputs if x.op.default is not None} if trials else set()
        trials = [each for each in trials if weights.isdisjoint(each.feed)]  # these become constants
        trials = trials[:1] if sizes == "fixed" else trials
        if not trials:
            return set()
        shapes = {name: array.shape for name, array in trials[0].feed.items()} if sizes == "fixed" else {}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"model{self.ending}")
            with checking("conversion"):
                run = engine.run(self.module, pipeline, shapes=shapes, target=self.target)
                fired = {rewrite.rule for rewrite in run.trace}
                try:
                    engine.save(run.result, path, target=self.target)
                except ExportError as error:
                    return fired | {f"refused {name}" for name in re.findall(r"\n  (\w+) ", str(error))} | {"refused"}
            for feed, expected, *_ in trials:
                self._check_file(path, feed, expected)
        return fired

    def _check_file(self, path, feed, expected):
        for delegates in False, True:
            with checking("running in XNNPACK" if delegates else "running in LiteRT"):
                found = run_in_litert(path, feed, delegates)
            if delegates and not all(map(is_finite, found.values())):
                continue  # XNNPACK's own Sigmoid, for one, gives NaN at 1e30
            with checking("values in LiteRT"):
                self._compare(feed, expected, found)


class RuntimeJudge(ConversionJudge):
    """The same for a target that is named after its runtime, which judges it. The sizes are always fixed."""

    def check_pipeline(self, way):
        return super().check_pipeline(way.replace("open", "fixed"))

    def _check_file(self, path, feed, expected):
        with checking(f"running in {self.target}"):
            found = RUNNERS[self.target].load(path)({name: feed[name] for name, _ in engine.load(path).signature})
        with checking(f"values in {self.target}"):
            self._compare(feed, expected, found)


class MicroJudge(RuntimeJudge):
    target = "tflite_micro"


class OnertJudge(RuntimeJudge):
    target, ending = "onert", ".circle"


CONVERSION_JUDGES = {judge.target: judge for judge in (ConversionJudge, MicroJudge, OnertJudge)}
