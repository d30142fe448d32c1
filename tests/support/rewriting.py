"""What must hold of any pipeline on any module."""

import numpy as np

from passlens.engine.debug.recording.pipelines import as_passes
from passlens.engine.debug.run import Run
from passlens.engine.debug.sources import open_run
from passlens.engine.debug.storing.replay import Replay
from passlens.engine.debug.verifying.feeds.inputs import seeded_feeds
from passlens.engine.errors import ExportError
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.text import parse
from passlens.engine.rewrite import EXACT, LOSSY, Fidelity, Pipeline
from support.oracle import NO_KERNEL, assert_same, runtime_outputs


def rewritten(module, pipeline):
    """The run of `pipeline`, whose result is valid and whose undoing restores `module`. Either may be text."""
    module = parse(module) if isinstance(module, str) else module
    run = Run(module, Pipeline(as_passes(pipeline))).execute()
    replay = Replay(module.copy())  # which checks each step, as opening a saved run does
    for rewrite in run.trace:
        replay.redo(rewrite)
    undone = run.result.copy()
    for rewrite in reversed(run.trace):
        undone.undo(rewrite)
    assert (undone.nodes, undone.users, undone.header) == (module.nodes, module.users, module.header)
    return run


def assert_results_hold(run, given=None, export=True):
    """The executor gives what it gave, as far as the passes promise it, and ONNX Runtime agrees after export."""
    fidelity = Fidelity.worst([record.fidelity for record in run.passes if record.steps])
    feed = _feed(run.result if fidelity is LOSSY else run.start, given)
    results = execute(run.result, feed)
    if fidelity is not LOSSY:
        assert_same(results, execute(run.start, feed), 0 if fidelity is EXACT else 1e-4)
    if export and (judged := _exported_results(run, feed)) is not None:
        assert_same(results, judged)


def _feed(module, given):
    return {**seeded_feeds(module)[0], **{name: np.array(array) for name, array in (given or {}).items()}}


def _exported_results(run, feed):
    try:
        proto = to_proto(run.result)
    except ExportError:
        if _exports(run.start):
            raise
        return None
    try:
        return runtime_outputs(proto, feed)
    except NO_KERNEL:
        return None


def _exports(module):
    try:
        to_proto(module)
    except ExportError:
        return False
    return True


def as_pipeline(pipeline, rules=None):
    """The pipeline that a run of these arguments has."""
    return open_run(parse("fn main(%x: f32[1]) { %x }"), pipeline, rules=rules).pipeline
