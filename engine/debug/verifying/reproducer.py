"""A fault cut out of its model: a few nodes, their inputs, and the command that shows it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from passlens.engine import formats
from passlens.engine.debug.recording.recording import Recording, Step
from passlens.engine.debug.recording.user_rules import UserRules
from passlens.engine.debug.verifying.culprit import Finding, find_culprit
from passlens.engine.debug.verifying.feeds.archives import write_arrays
from passlens.engine.debug.verifying.region import Region
from passlens.engine.debug.verifying.trial import SEED
from passlens.engine.errors import ExportError, PasslensError
from passlens.engine.execute import Program
from passlens.engine.formats.files import check_output, writing
from passlens.engine.ir import (
    MAIN,
    Const,
    Item,
    ModelInfo,
    Module,
    Output,
    Ref,
    TensorType,
    Transaction,
    Tuple,
    post_order,
)
from passlens.engine.rewrite import Pass, Pipeline

if TYPE_CHECKING:
    from passlens.engine.debug.verifying.feeds.inputs import Feed

#: A rule may look at nodes that it does not touch. Up to this many are taken along to make it fire again.
_MAX_NODES = 10
_COMMAND_FILE = "command.txt"


class Reproducer(NamedTuple):
    folder: Path
    #: The model that the command takes, and what the rewrite makes of it.
    before: Module
    after: Module
    feed: Feed
    #: To be run in the folder. It ends with exit status 1 for as long as the fault is there.
    command: str

    def __repr__(self) -> str:
        count = self.before.call_count
        return f"{count} node{'s' * (count != 1)} in {self.folder}; run there: {self.command}"


class _Excerpt(NamedTuple):
    before: Module
    after: Module
    feed: Feed


def export_reproducer(finding: Finding, folder: str | os.PathLike[str]) -> Reproducer:
    step, feed = finding.step, finding.feed
    if step is None or feed is None:
        raise PasslensError("there is no culprit, so there is nothing to reproduce")
    pass_ = step.record.pass_
    if isinstance(pass_, UserRules):
        pass_ = pass_.alone(step.rewrite.rule) or pass_
    excerpt = _Excerpt(step.run.start, step.after, feed) if finding.is_drift else _smallest(step, pass_, feed)
    rules = pass_.path if isinstance(pass_, UserRules) else None
    can_be_named = rules is not None if isinstance(pass_, UserRules) else not step.record.inferred
    folder = _prepared(Path(folder))
    before, after = _save(excerpt.before, folder / "before"), _save(excerpt.after, folder / "after")
    write_arrays(folder / "inputs.npz", excerpt.feed)
    words = ["diff", before, after, "--verify"]
    if can_be_named and _fails_again(excerpt, pass_):
        words = ["culprit", before, "-p", str(pass_)]
        if rules:
            _write(folder / "rules.py", rules.read_bytes())
            words += ["--rules", "rules.py"]
    command = shlex.join(["passlens", *words, "--inputs", "inputs.npz"])
    _write(folder / _COMMAND_FILE, f"{command}\n".encode())
    return Reproducer(folder, *excerpt, command)


def _smallest(step: Step, pass_: Pass, feed: Feed) -> _Excerpt:
    """The least that makes the pass go wrong again; or else the least that shows the difference; or else all."""
    whole = _Excerpt(step.before, step.after, feed)
    region = None if step.record.inferred else Region.of(step.rewrite, step.before, step.after)
    if region is None:
        return whole
    before, heirs = step.before, set(region.results.values())
    inside = (region.upstream(step.rewrite) - heirs | region.results.keys()) & before.nodes.keys()
    computed = (id for id in before.post_order([*region.results, *heirs]) if not before[id].is_const)
    values = Program(before).values(feed, computed, SEED)
    first = None
    while excerpt := _cut(step, region, inside, values):
        if first and excerpt.before.call_count > _MAX_NODES:
            break
        if _fails_again(excerpt, pass_):
            return excerpt
        first = first or excerpt
        more = {source.id for id in inside for source in step.before[id].operands if _is_plain(source)} - inside
        if not more:
            break
        inside |= more
    return first or whole


def _cut(step: Step, region: Region, inside: Collection[int], values: Mapping[int, Any]) -> _Excerpt | None:
    """Both sides on the same inputs. None if the region has more in it than operators over tensors."""
    sides = (
        (step.before, list(region.results), inside),
        (step.after, list(region.results.values()), {*inside, *region.changed}),
    )
    orders = [_order(*side) for side in sides]
    edge = [
        id
        for (module, _, own), order in zip(sides, orders, strict=True)
        for id in order
        if not module[id].is_const and (id not in own or not _is_plain(module[id]))
    ]
    if not all(id not in region.changed and isinstance(values.get(id), np.ndarray) for id in edge):
        return None
    arrays = {id: values[id] for id in edge}
    # The rule may have known the elements of a shape, and a constant keeps that so.
    fixed = {id for id in arrays if getattr(step.before[id].type, "values", None)}
    names = {id: f"x{number}" for number, id in enumerate(id for id in arrays if id not in fixed)}
    before, after = (
        _module(module, order, ends, arrays, names) for (module, ends, _), order in zip(sides, orders, strict=True)
    )
    return _Excerpt(before, after, {name: arrays[id] for id, name in names.items()})


def _is_plain(ref: Ref) -> bool:
    return ref.op.computes or ref.is_a(Item, Tuple)


def _order(module: Module, ends: list[int], inside: Collection[int]) -> list[int]:
    """Post-order from the ends, up to and with the first nodes that are not inside."""
    near = {id: module.nodes[id] for id in inside if id in module.nodes and _is_plain(module[id])}
    edge = {source for node in near.values() for source in node.inputs if source}.union(ends) - near.keys()
    return post_order(near | {id: module.nodes[id]._replace(inputs=()) for id in edge}, ends)


def _module(
    source: Module, order: list[int], ends: list[int], arrays: Mapping[int, Any], names: Mapping[int, str]
) -> Module:
    module = Module(ModelInfo(source.info.opset, tuple(Output(f"y{number}") for number in range(len(ends)))))
    b = Transaction(module, "excerpt")
    with b.nested() as scope:
        copies = {
            id: b.var(
                TensorType(
                    arrays[id].dtype,
                    arrays[id].shape,
                    None,
                    getattr((source.nodes.get(id) or source.result).type, "quant", None),
                ),
                name,
            )
            for id, name in names.items()
        }
        params = list(copies.values())
        for id in order:
            node = source.nodes[id]
            if type(node.op) is Const:
                copies[id] = b.stage(node)
            elif id in arrays:
                copies[id] = copies.get(id) or b.const(arrays[id])
            else:
                copies[id] = b.add(node.op, *map(copies.get, node.inputs), name=node.name, annotations=node.annotations)
        results = [copies[id] for id in ends]
        b.define(MAIN, b.fn(scope, params, b.one_or_tuple(results)))
    b.commit()
    return module


def _fails_again(excerpt: _Excerpt, pass_: Pass) -> bool:
    try:
        return bool(find_culprit(Recording(excerpt.before, Pipeline([pass_])).execute(), excerpt.feed))
    except PasslensError:
        return False


def _prepared(folder: Path) -> Path:
    """An earlier reproducer may be overwritten, but nothing else."""
    ours = ("before.onnx", "before.ir", "after.onnx", "after.ir", "inputs.npz", "rules.py", _COMMAND_FILE)
    if not (folder / _COMMAND_FILE).exists() and (taken := [name for name in ours if (folder / name).exists()]):
        raise ExportError(f"{folder} already has a {taken[0]}; choose another folder")
    for name in ours:
        check_output(folder / name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ExportError(f"cannot make the folder {folder}: {error.strerror}") from error
    return folder


def _save(module: Module, stem: Path) -> str:
    """As ONNX if that holds the very nodes, since export would expand an extension and hide it from the rule."""
    is_onnx = all(
        module.info.supports(node.op) and not node.op.activation for node in module.nodes.values() if node.op.computes
    )
    path = stem.with_suffix(".onnx" if is_onnx else ".ir")
    try:
        formats.save(module, path)
    except ExportError:
        formats.save(module, path := stem.with_suffix(".ir"))
    return path.name


def _write(path: Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)
