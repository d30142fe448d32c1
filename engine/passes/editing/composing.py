"""Edits that put one model before or after another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from passlens.engine import formats
from passlens.engine.errors import PassError
from passlens.engine.execute import output_names
from passlens.engine.ir import Fn, Module, Ref, Var, types
from passlens.engine.ir.faults import refuse_broken
from passlens.engine.ir.names import Namespace
from passlens.engine.ir.regions import clone
from passlens.engine.passes.editing.base import ChangeOfMeaning
from passlens.engine.passes.editing.surgery import Surgery, no_such

_EXAMPLE = "fn main(%x: f32[n, 8]) { MatMul(%x, random f32[8, 3]) }"


class _Composition(ChangeOfMeaning):
    """The base of edits that join the outputs of one model to the inputs of another."""

    #: The other model: a file, or IR text.
    model: str = ""
    #: For each input of the later model, the output of the earlier one that feeds it. Without it, they pair in order.
    connect: Mapping[str, str] | None = None

    @property
    def uses_files(self) -> bool:
        return not self.model.lstrip().startswith("fn ")

    def other(self) -> Module:
        from passlens.engine.formats.text import parse  # listing the passes does without the parser

        if not self.model:
            raise PassError(f"{self.name} needs the other model, as in {self.name}(model='other.onnx')")
        module = formats.load(self.model) if self.uses_files else parse(self.model)
        refuse_broken(module)
        if sum(isinstance(node.op, Fn) for node in module.nodes.values()) > 1:
            raise PassError("the other model has a loop or a function, and types do not follow into those")
        return module

    def pairs(self, outputs: Sequence[str], inputs: Sequence[Ref]) -> Mapping[str, str]:
        names = [ref.node.value_name for ref in inputs]
        if not self.connect:
            required = [ref.node.value_name for ref in inputs if not ref.has_default]
            if len(required) != len(outputs):
                raise PassError(
                    f"the outputs {', '.join(outputs)} do not pair in order with the inputs {', '.join(required)}; "
                    "say which feeds which, as in connect={'input': 'output'}"
                )
            return dict(zip(required, outputs, strict=True))
        for input_name, output_name in self.connect.items():
            if input_name not in names:
                raise no_such("input", input_name, names)
            if output_name not in outputs:
                raise no_such("output", output_name, outputs)
        return self.connect


class Prepend(_Composition):
    """Puts another model before this one, as for preprocessing."""

    example = _EXAMPLE
    example_pipeline = "Prepend(model='fn main(%raw: u8[n, 8]) { Div(Cast(%raw, to=f32), 255.0) }')"

    def edit(self, b: Surgery) -> None:
        other, own = self.other(), b.inputs
        pairs = self.pairs(output_names(other), own)
        joined, rest = [b.input(name) for name in pairs], [ref for ref in own if ref.node.value_name not in pairs]
        inputs, outputs = _graft(b, other, {}, kept={ref.node.value_name for ref in rest})
        for old in joined:
            b.redirect(old, _fitting(outputs[pairs[old.node.value_name]], old))
        b.inputs = inputs + rest
        b.outputs += [(name, ref) for name, ref in outputs.items() if name not in pairs.values()]


class Append(_Composition):
    """Puts another model after this one, as for postprocessing."""

    example = _EXAMPLE
    example_pipeline = "Append(model='fn main(%logits: f32[n, 3]) { Softmax(%logits) }')"

    def edit(self, b: Surgery) -> None:
        other, own = self.other(), dict(b.outputs)
        pairs = self.pairs(list(own), other.inputs)
        given = {
            ref.id: _fitting(own[pairs[name]], ref) for ref in other.inputs if (name := ref.node.value_name) in pairs
        }
        inputs, outputs = _graft(b, other, given, kept={ref.node.value_name for ref in b.inputs})
        b.inputs += inputs
        b.outputs = [*outputs.items(), *((name, ref) for name, ref in own.items() if name not in pairs.values())]


def _fitting(value: Ref, parameter: Ref) -> Ref:
    if types.conflict(value.type, parameter.type):
        raise PassError(f"the {parameter} is {parameter.type}, and the output that would feed it is {value.type}")
    return value


def _graft(b: Surgery, other: Module, given: Mapping[int, Ref], kept: set[str]) -> tuple[list[Ref], dict[str, Ref]]:
    """Stage a copy of a model on the `given` arguments. Returns its other inputs, and its outputs by name."""
    open_inputs = [ref for ref in other.inputs if ref.id not in given]
    if shared := kept.intersection(ref.node.value_name for ref in open_inputs):
        raise PassError(f"both models have an input called {min(shared)}; Rename one of them first")
    inputs = {ref.id: b.var(ref.type, ref.node.value_name, ref.as_a(Var).default) for ref in open_inputs}
    first = b.next_id
    result = clone(b, other.result, {**given, **inputs})
    # Later edits find values by name, so the copies give way to the names that this model has.
    space = Namespace(node.value_name for node in b.module.nodes.values())
    for id in range(first, b.next_id):
        b.derived_from.pop(id, None)  # those ids are of the other model
        if name := b[id].node.value_name:
            b.relabel(b[id], value_name=space.claim(name))
    return list(inputs.values()), dict(b.named_results(result, other))
