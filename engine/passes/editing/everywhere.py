"""One edit at all like places."""

from __future__ import annotations

from passlens.engine.errors import PassError
from passlens.engine.ir import Module
from passlens.engine.passes.editing import addresses
from passlens.engine.passes.editing.arguments import literal_text
from passlens.engine.passes.editing.base import ChangeOfMeaning
from passlens.engine.passes.editing.likeness import Likeness
from passlens.engine.passes.editing.nodes import Bypass, Insert, SetAttribute, SetConstant, SetOperator
from passlens.engine.passes.editing.surgery import Surgery
from passlens.engine.passes.spelling import parse_pipeline
from passlens.engine.rewrite import Pass

_LOCAL = (SetAttribute, SetOperator, SetConstant, Bypass, Insert)
_RULE_FILE = '''\
"""An edit for all like places. Apply it with `passlens run MODEL --rules THIS_FILE.py`."""

from passlens.engine.passes import find_pass

Everywhere = find_pass("Everywhere")

rules = [
    Everywhere(
        # An operand is _ for any, const for any constant, or a value. An attribute that is left out has its default.
        like={like!r},
        # `it` is the node that matched.
        do={do!r},
    ),
]
'''


class Everywhere(ChangeOfMeaning):
    """Makes one edit at every node that matches a pattern, in one step."""

    example = "fn main(%x: f32[n, 8]) { LeakyRelu(MatMul(LeakyRelu(%x, alpha=0.1), random f32[8, 6]), alpha=0.1) }"
    example_pipeline = "Everywhere(like='LeakyRelu(alpha=0.1)', do='SetAttribute(it, alpha, 0.3)')"
    #: An operator, alone or with operands and attributes, as in `Mul(_, 0.5)` or `Conv(_, const, group=_)`.
    like: str
    #: SetAttribute, SetOperator, SetConstant, Bypass or Insert, in which `it` is the node that matched.
    do: str

    def check(self) -> None:
        Likeness.parse(self.like)
        self._local_edit()

    def edit(self, b: Surgery) -> None:
        edit, places = self._local_edit(), Likeness.parse(self.like).places(b.module)
        if not places:
            raise PassError(f"no node is like {self.like}")
        for ref in places:
            b.it = ref.id
            try:
                with b.inside(ref.scope):
                    edit.edit(b)
            except PassError as error:
                raise PassError(f"at {ref}, {error}") from error
        b.root, b.matched = places[0].id, [ref.id for ref in places]

    def _local_edit(self) -> ChangeOfMeaning:
        edits = parse_pipeline(self.do).passes
        if len(edits) != 1 or not isinstance(edit := edits[0], _LOCAL):
            raise PassError(f"Everywhere takes one edit of these: {', '.join(each.name for each in _LOCAL)}")
        if not any(str(value).partition(".")[0] == addresses.IT for value in edit.attrs.values()):
            raise PassError("the edit of Everywhere must call the node that matched `it`, as in Bypass(it)")
        return edit

    def rule_source(self) -> str:
        """A file for `--rules` that makes this edit."""
        return _RULE_FILE.format(like=self.like, do=self.do)


def generalised(edit: Pass, module: Module) -> Everywhere | None:
    """An edit of one node of `module`, for all nodes like that one. None for an edit of another kind."""
    if not isinstance(edit, _LOCAL):
        return None
    b, it = Surgery(module, edit.name), addresses.IT
    if isinstance(edit, SetConstant):
        constant = b.value(edit.constant)
        ref = next((user for user in constant.users if user.op.computes), constant)
        names = {"constant": addresses.spelled(it, [ref.node.inputs.index(constant.id)])} if ref != constant else {}
    elif isinstance(edit, Insert) and edit.before:
        ref = b.node(edit.before)
        names = {"after": addresses.spelled(it, [ref.node.inputs.index(b.value(edit.after).id)]), "before": it}
    elif isinstance(edit, Insert):
        ref, names = b.value(edit.after), {"after": it}
    else:
        ref, names = b.node(edit.node), {"node": it}
    if not ref.op.computes:
        return None
    given = {**edit.attrs, **names}
    arguments = ", ".join(f"{name}={literal_text(given[name])}" for name in edit.defaults if name in given)
    return Everywhere(like=str(Likeness.of(ref)), do=f"{edit.name}({arguments})")
