"""Random scripts: what a user might do with one model, as a list of words from which any can be left out.

`target=tflite`, `opset=13`, `judge=numpy`, `fixed` and `calibrated` are settings. The passes are the first pipeline.
The other words are actions, which follow in order. In `skip@0.5`, 0.5 stands for the step halfway through the run.
"""

import random
import re
from typing import NamedTuple

from fuzz.judge import faithful_passes
from fuzz.shrinking import words_of

#: The targets that are not written as ONNX, with the endings of their files.
MOBILE = {"tflite": ".tflite", "tflite_micro": ".tflite", "circle": ".circle"}
_TARGETS = ("", "onnx", "onnx", "onnxruntime", "tflite", "tflite") * 2 + ("onnxruntime", "circle", "tflite_micro")
_PRESETS = ("default",) * 5 + ("relay-O3", "relay-O2", "luci-O1")
_LOSSY = ("ToFloat16", "QuantizeWeights", "QuantizeWeights(bits=4)", "QuantizeInt8", "QuantizeInt8")
_LOSSY += ("QuantizeInt8(integer_only=True)", "QuantizeInt8(min_db=25)")
_ACTION = re.compile(r"(reopen|skip|ban|off|apply|fork|then|plant)(?:@([\d.]+))?(?::(.*))?")


class Action(NamedTuple):
    verb: str
    #: How far through the run it acts.
    share: float
    pipeline: str


class Script(NamedTuple):
    pipeline: str
    actions: list[Action]
    target: str = ""
    opset: str = ""
    #: Without one, passlens's own verdict is not asked for. `native` is its default.
    judge: str = ""
    fixed: bool = False
    calibrated: bool = False

    @staticmethod
    def parse(text):
        passes, actions, settings = [], [], {}
        for word in words_of(text):
            name, _, value = word.partition("=")
            if name in Script._field_defaults:
                settings[name] = value or True
            elif action := _ACTION.fullmatch(word):
                actions.append(Action(action[1], float(action[2] or 0), action[3]))
            else:
                passes.append(word)
        return Script(",".join(passes) or "none", actions, **settings)


def random_script(specimen, seed):
    rng = random.Random(seed)
    target = rng.choice(_TARGETS)
    is_mobile, draw = target in MOBILE, _Passes(rng, specimen)
    words = [f"target={target}"] * bool(target)
    if not is_mobile and rng.random() < 0.3:
        words.append(f"opset={rng.choice([9, 11, 12, 13, 14, 17, 18, 19, 20, 21, 22, 23, 24])}")
    words += ["fixed"] * (rng.random() < (0.7 if is_mobile else 0.3) or target == "tflite_micro")
    words += ["calibrated"] * (rng.random() < 0.6)
    words += [draw.edit() for _ in range(rng.choice([0, 0, 0, 1, 1, 2]))]
    words += [specimen.pipeline or rng.choice(_PRESETS)] * (rng.random() < 0.7)
    words += [draw.any() for _ in range(rng.choice([0, 1, 1, 2]))]
    actions = [_action(rng, draw) for _ in range(rng.choice([0, 1, 1, 2, 3]))]
    if rng.random() < 0.4:
        actions.insert(len(actions) // 2, "reopen")
    if rng.random() < 0.25:
        words.append(f"judge={rng.choice(['native', 'native', 'numpy', 'native' if is_mobile else 'onnxruntime'])}")
        actions += [f"plant@{rng.random():.2f}"] * (rng.random() < 0.3)
    return ",".join([*words, *actions]) or "none"


def _action(rng, draw):
    verb = rng.choice(["skip", "skip", "ban", "off", "apply", "apply", "fork", "fork", "then"])
    return f"{verb}@{rng.random():.2f}" + (f":{draw.any()}" if verb in ("apply", "fork", "then") else "")


class _Passes:
    """Draws passes whose arguments suit a specimen."""

    def __init__(self, rng, specimen):
        graph = specimen.model.graph
        self.rng, self.feed = rng, specimen.feeds[0]
        self.inputs, self.outputs = list(self.feed), [each.name for each in graph.output]
        self.values = [name for node in graph.node for name in node.output if name] or self.outputs
        self.constants = [each.name for each in graph.initializer]
        self.has_layers = any(node.op_type in ("Conv", "ConvTranspose", "MatMul", "Gemm") for node in graph.node)

    def any(self):
        one = self.rng.choice
        return one(
            [
                *[lambda: one(faithful_passes()).name] * 3,
                *[lambda: one(_PRESETS)] * 2,
                *[lambda: one(_LOSSY)] * (4 if self.has_layers else 1),
                *[self.fitting] * 2,
                *[self.edit] * 2,
                lambda: one(["PlanArena", "FuseAttention", "UseRuntimeOperators", "QuantizeEnds"]),
            ]
        )()

    def fitting(self):
        fed = sum(array.nbytes for array in self.feed.values())
        return self.rng.choice(["FitMemory", "FitMemory", f"FitMemory(budget={1 + fed * self.rng.randint(3, 9)})"])

    def edit(self):
        one, value = self.rng.choice, self.rng.choice(self.values)
        given, constant = one(self.inputs or self.values), one(self.constants or self.values)
        return one(
            [
                *[f"Extract(outputs={[value]})", f"Expose(values={[value]})", "FreeBatch"] * 2,
                f"Extract(inputs={[value, *self.inputs]})",
                f"Rename({one([value, given, one(self.outputs)])!r}, 'new{self.rng.randrange(99)}')",
                f"Rename({one([value, given, one(self.outputs)])!r}, {one(self.values)!r})",
                f"SelectOutputs(names={self.rng.sample(self.outputs, self.rng.randint(1, len(self.outputs)))})",
                f"BindInput({given!r}, 1)",
                f"SetInputType({given!r}, 'f64')",
                f"SetInputLayout({given!r})",
                f"Insert({value!r}, 'Neg')",
                f"Bypass({value!r})",
                f"SetOperator({value!r}, {one(['Abs', 'Sub'])!r})",
                f"SetConstant({constant!r}, 1)",
            ]
        )
