"""Finding the first node whose value in a device's dump differs from the executor's.

Each dumped tensor takes the place of the executor's own as the model runs. So a node is judged on the operands that it
had on the device, and inherits no error from the nodes before it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from passlens.engine.debug.verifying.comparison import Tolerance, compare
from passlens.engine.debug.verifying.crosschecking.result import Crosscheck
from passlens.engine.debug.verifying.excerpt import ExcerptNodes, cut_out, is_plain
from passlens.engine.debug.verifying.feeds.archives import read_tensors
from passlens.engine.debug.verifying.feeds.inputs import Inputs, feeds_for
from passlens.engine.debug.verifying.reproducer import Candidate, judging_options
from passlens.engine.debug.verifying.rounding import MeasuredRounding
from passlens.engine.debug.verifying.trial import STEPS_ACROSS_RUNTIMES
from passlens.engine.debug.verifying.verdict import Verdict, not_checked, worst_of
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import Program, checked_feed, output_names
from passlens.engine.execute.checking import CheckingProgram
from passlens.engine.execute.feeds import Feed, output_nodes
from passlens.engine.execute.stand_ins import unknown_operators
from passlens.engine.ir import Array, Fn, Item, Module, Ref, Var, dtypes, post_order

Tensors: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]
_SUBJECT = "The device"


def against_dump(module: Module, tensors: Tensors, inputs: Inputs, tolerance: Tolerance) -> Crosscheck:
    given = tensors if isinstance(tensors, Mapping) else read_tensors(tensors)
    dump = {name: np.asarray(value) for name, value in given.items()}
    feed, names = _feed(module, dump, inputs), _dumped_nodes(module, dump)
    if not names:
        examples = ", ".join(map(repr, output_names(module)[:3]))
        raise ExecutionError(f"no dumped tensor has the name of a value of the model, such as {examples}")
    if unknown := unknown_operators(module):
        return Crosscheck(_SUBJECT, not_checked(f"the executor has no kernel for {min(unknown.values())}"))
    operands: dict[int, Any] = {}

    def compute(program: Program, seen: dict[int, Any] | None = None) -> dict[str, Any]:
        own: dict[str, Any] = {}

        def follow(id: int, value: Any) -> Array | None:
            theirs = None
            if id in names and isinstance(value, np.ndarray):
                own[names[id]], theirs = _comparable(value, dump[names[id]])
                theirs = theirs.astype(value.dtype) if theirs.shape == value.shape else None
            if seen is not None:
                seen[id] = value if theirs is None else theirs
            return theirs

        program.run(feed, follow)
        return own

    program = CheckingProgram.of_whole_model(module)
    expected = compute(program)
    rounding, verdicts = MeasuredRounding(lambda: program, compute, expected, across_runtimes=True), []
    ids = {name: id for id, name in names.items()}
    for name, value in expected.items():
        steps = {name: STEPS_ACROSS_RUNTIMES if getattr(module[ids[name]].type, "quant", None) else 0}
        verdicts.append(compare({name: value}, {name: _comparable(value, dump[name])[1]}, tolerance, rounding, steps))
        if verdicts[-1].differs:
            node = module[ids[name]]
            compute(program, operands)
            candidates = partial(_candidates, node, set(names), operands, dump[name], tolerance)
            return Crosscheck(_SUBJECT, verdicts[-1], _producer(node), _hedged(verdicts[-1], node, names), candidates)
    verdict = worst_of(verdicts or [not_checked("no dumped tensor is a tensor that the model computes")])
    if unchecked := [name for name, ref in output_nodes(module).items() if ref.id not in names]:
        verdict = verdict.warning(f"the dump lacks the output {unchecked[0]}")
    if unmatched := sorted(dump.keys() - expected.keys() - feed.keys()):
        verdict = verdict.warning(
            f"{len(unmatched):,} dumped tensors match no computed value, {unmatched[0]} among them"
        )
    return Crosscheck(_SUBJECT, verdict)


def _feed(module: Module, dump: Mapping[str, Array], inputs: Inputs) -> Feed:
    if inputs is None:
        feed = {name: dump[name] for name, _ in module.signature if name in dump}
    elif len(feeds := feeds_for(module, inputs).feeds) == 1:
        feed = dict(feeds[0])
    else:
        raise ExecutionError(
            f"a dump belongs to one feed, and {len(feeds):,} were given; give the one that it came from"
        )
    try:
        checked_feed(module, feed)
    except ExecutionError as error:
        raise ExecutionError(f"{error}; give the inputs that the device had, in the dump or with --inputs") from error
    return feed


def _dumped_nodes(module: Module, dump: Mapping[str, Array]) -> dict[int, str]:
    """The name in the dump of each computed value. In a file's name, `_` may stand for a slash or a colon."""
    scope = module.main.as_a(Fn).scope
    known = {ref.node.value_name: ref.id for ref in module if ref.scope is scope and not isinstance(ref.op, Var)}
    known |= {name: ref.id for name, ref in output_nodes(module).items()}
    as_files = {name.replace("/", "_").replace(":", "_"): id for name, id in known.items()}
    return {id: name for name in dump if (id := known.get(name) or known.get(f"/{name}") or as_files.get(name))}


def _comparable(own: Array, dumped: Array) -> tuple[Array, Array]:
    """A device may dump a tensor flat, or compute it in a narrower type."""
    dumped = dumped.reshape(own.shape) if dumped.size == own.size and dumped.ndim == 1 else dumped
    are_floats = dtypes.is_float(own.dtype) and dtypes.is_float(dumped.dtype)
    if are_floats and dumped.dtype.itemsize < own.dtype.itemsize:
        return own.astype(dumped.dtype), dumped
    is_same_kind = are_floats or (dtypes.is_integer(own.dtype) and dtypes.is_integer(dumped.dtype))
    return own, dumped.astype(own.dtype) if is_same_kind else dumped


def _producer(ref: Ref) -> Ref:
    return ref.operands[0] if isinstance(ref.op, Item) else ref


def _hedged(verdict: Verdict, ref: Ref, dumped: Mapping[int, str]) -> Verdict:
    hidden = [each for each in _producer(ref).operands if is_plain(each) and each.id not in dumped]
    return verdict.noting(f"the dump lacks its operand {hidden[0]}, so the fault may lie there") if hidden else verdict


def _candidates(
    ref: Ref, dumped: set[int], values: Mapping[int, Any], wrong: Array, tolerance: Tolerance
) -> Iterator[Candidate]:
    """The nodes back to the last dumped tensors, with those as inputs and the wrong result as a dump of its own."""
    module = ref.module
    undumped = {id: node for id, node in module.nodes.items() if id == ref.id or id not in dumped}
    inside = post_order(undumped, [ref.id])
    if cut := cut_out([ExcerptNodes(module, inside, [ref.id])], values):
        (excerpt,), feed = cut
        words = ("crosscheck", "BEFORE", "--tensors", "TENSORS", *judging_options("--runtime", "", tolerance))
        yield Candidate(excerpt, None, feed, words, tensors={output_names(excerpt)[0]: wrong})
