"""ONNX's own operator cases: some 2,000 models for the importer, the type rules, the kernels, `default` and export."""

import re
import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

from passlens.engine import backend
from passlens.engine.debug.run import Run
from passlens.engine.formats.onnx import from_proto, to_proto
from passlens.engine.ir import TensorType, TupleType, types
from passlens.engine.passes import parse_pipeline

SHARDS = 16
#: docs/executor.md says why.
LEFT_OUT = re.compile(
    "test_(bernoulli|loop16_seq_none"
    "|attention_4d_causal_fp16_expanded|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)"
)
#: Folding rounds after each node, as a runtime does.
NOT_FOLDED = re.compile("test_logsoftmax_small_log_probability.*expanded")


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases()
    standard = (case for case in collected if all(each.domain in ("", "ai.onnx") for each in case.model.opset_import))
    return sorted((case for case in standard if not LEFT_OUT.match(case.name)), key=lambda case: case.name)


def plain(values):
    return [numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def optimised(model):
    exported = to_proto(Run(from_proto(model), parse_pipeline("default")).execute().result)
    onnx.checker.check_model(exported)
    return exported


def as_it_is(model, feed):
    prepared = backend.prepare(model)
    prepared.run(feed)
    results = prepared.run(feed)
    result = prepared.program.module.result.type
    for inferred, value in zip(result.fields if isinstance(result, TupleType) else [result], results, strict=True):
        assert not isinstance(value, np.ndarray) or not types.conflict(inferred, TensorType.of(value)), inferred
    return results


def after_default(model, feed):
    return backend.prepare(optimised(model)).run(feed)


def after_default_on_constants(model, feed):
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    fixed.ir_version = max(fixed.ir_version, 4)
    tensors = {info.name for info in model.graph.input if info.type.HasField("tensor_type")}
    fixed.graph.initializer.extend(numpy_helper.from_array(np.asarray(feed[name]), name) for name in sorted(tensors))
    del fixed.graph.input[:]
    fixed.graph.input.extend(info for info in model.graph.input if info.name not in tensors)
    return after_default(fixed, {name: value for name, value in feed.items() if name not in tensors})


def check(case, way):
    for inputs, outputs in case.data_sets:
        feed = dict(zip((info.name for info in case.model.graph.input), plain(inputs), strict=False))
        Runner.assert_similar_outputs(plain(outputs), list(way(case.model, feed)), case.rtol, case.atol)


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("way", [as_it_is, after_default, after_default_on_constants])
def test_onnx_cases(way, shard):
    failures = []
    for case in cases()[shard::SHARDS]:
        if way is after_default_on_constants and NOT_FOLDED.match(case.name):
            continue
        try:
            check(case, way)
        except Exception as error:
            failures.append(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    assert cases()[shard::SHARDS]
    assert not failures, "\n".join(failures)
