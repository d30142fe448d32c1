"""Making a specimen and a pipeline smaller while they show the same fault."""

import copy
import re

from fuzz.judge import Fault, Judge
from fuzz.specimens import settled, without_dead_nodes


def fault_of(specimen, pipeline, kind=Judge):
    """With no pipeline, the executor is judged."""
    try:
        judge = kind(specimen)
        judge.check_pipeline(pipeline) if pipeline else judge.check_executor()
    except Fault as fault:
        return fault
    return None


def shrunk(specimen, pipeline, kind=Judge):
    """A smaller specimen and pipeline that fail the same check."""
    check = fault_of(specimen, pipeline, kind).check
    while True:
        for smaller in _smaller(specimen, pipeline):
            if smaller[0] and (fault := fault_of(*smaller, kind)) and fault.check == check:
                specimen, pipeline = smaller
                break
        else:
            return specimen, pipeline


def words_of(pipeline):
    return re.split(r",(?![^(]*\))", pipeline)


def _smaller(specimen, pipeline):
    passes = words_of(pipeline)
    for at in range(len(passes)) if len(passes) > 1 else ():
        yield specimen, ",".join(passes[:at] + passes[at + 1 :])
    for feed, expected in zip(specimen.feeds, specimen.expected, strict=True) if len(specimen.feeds) > 1 else ():
        yield specimen._replace(feeds=[feed], expected=[expected]), pipeline
    for model in () if specimen.text else _smaller_models(specimen.model):
        if len(without_dead_nodes(model).graph.node) + len(model.graph.output) < _size(specimen.model):
            yield settled(model, specimen.feeds), pipeline


def _size(model):
    return len(model.graph.node) + len(model.graph.output)


def _smaller_models(model):
    outputs = [output.name for output in model.graph.output]
    fewer = [[name for name in outputs if name != dropped] for dropped in outputs if len(outputs) > 1]
    for names in [*([node.output[0]] for node in model.graph.node), *fewer]:
        cut = copy.deepcopy(model)
        del cut.graph.output[:]
        for name in names:
            cut.graph.output.add(name=name)
        yield cut
    for node in model.graph.node:
        for source in node.input[:2]:
            bypassed = copy.deepcopy(model)
            for reader in bypassed.graph.node:
                reader.input[:] = [source if name == node.output[0] else name for name in reader.input]
            yield bypassed
