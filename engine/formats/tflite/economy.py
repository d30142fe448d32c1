"""Whether a rewrite of a model that was read from a TFLite or Circle file is one that the file gains by.

Rules see the nodes that spell a builtin, and not the builtin. A rewrite that is a gain in those terms may leave nodes
that no builtin gives, or three builtins in the place of one. So the presets try each rewrite on a copy, and compare
what would be written around it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from passlens.engine.formats.tflite.calls import BuiltinCall
from passlens.engine.formats.tflite.marks import PART
from passlens.engine.formats.tflite.origins import BuiltinOrigin, origin_of
from passlens.engine.formats.tflite.selection import ABSORBABLE, by_form, is_absorbed, why_not
from passlens.engine.ir import Module, Ref, Refusal, Transaction, require
from passlens.engine.ops import Loop

#: About what an operator and its result take in a file.
_BYTES_OF_OPERATOR = 256


class _Cost(NamedTuple):
    operators: int
    constant_bytes: int
    #: The builtins of the file that are still whole, by their serials and results.
    originals: dict[tuple[int, int], BuiltinOrigin]
    #: Why each node that is no builtin is none.
    refusals: list[Refusal]


def require_gain(b: Transaction, is_circle: bool, must_shrink: bool) -> None:
    """Refuse a rewrite of builtins that leaves other nodes, or that splits a builtin of the file into more.

    With `must_shrink`, also refuse one that adds operators or makes the file larger.
    """
    before = b.module
    after, touched = b.preview()
    region = _around(before, touched) | _around(after, touched)
    was, now = (_cost(module, region, is_circle) for module in (before, after))
    if was.refusals:
        return
    if now.refusals:
        raise Refusal("the new nodes [are|would not be] builtins", found=str(now.refusals[0]))
    added = now.operators - was.operators
    for key in was.originals.keys() - now.originals.keys():
        lost = was.originals[key]
        require(not lost.has_state, "the {} [keeps|would lose] its state from call to call", lost.record["name"])
        require(added <= 0, "the {} [stays one builtin|would become several builtins]", lost.record["name"])
    if must_shrink:
        require(added <= 0, "the file [gains no|would gain] operators", found=added)
        growth = now.constant_bytes - was.constant_bytes + added * _BYTES_OF_OPERATOR
        is_slight = growth <= _BYTES_OF_OPERATOR
        require(is_slight, "the file [does not|would] grow", found=f"{growth:,} more bytes")


def _around(module: Module, touched: Iterable[int]) -> set[int]:
    """The touched nodes, their readers, and all that may be in one builtin with any of these."""
    region = {id for id in touched if id in module.nodes}
    region |= {user for id in region if not module[id].is_const for user in module.users[id]}
    waiting = list(region)
    for id in waiting:
        ref = module[id]
        near = [each.id for each in ref.operands if _is_inner(each)]
        near += module.users[id] if _is_inner(ref) and not ref.is_const else ()
        waiting += set(near) - region
        region.update(near)
    return region


def _is_inner(ref: Ref) -> bool:
    return bool(PART.of(ref.node)) or isinstance(ref.op, ABSORBABLE)


def _cost(module: Module, region: set[int], is_circle: bool) -> _Cost:
    operators, constant_bytes, originals, refusals = 0, 0, dict[tuple[int, int], BuiltinOrigin](), list[Refusal]()
    for ref in (module[id] for id in sorted(region) if id in module.nodes):
        if ref.is_const:
            constant_bytes += ref.tensor.nbytes
        elif origin := origin_of(ref):
            originals[origin.serial, origin.result] = origin
        elif ref.op.computes and not is_absorbed(ref, is_circle):
            if refusal := why_not(ref, is_circle):
                refusals.append(refusal)
            else:
                operators += 1 if isinstance(ref.op, Loop) else _count(by_form(ref, is_circle))
    return _Cost(operators + len({serial for serial, _ in originals}), constant_bytes, originals, refusals)


def _count(call: BuiltinCall) -> int:
    return 1 + sum(_count(each) for each in call.operands if isinstance(each, BuiltinCall))
