import random

import onnx
import pytest

from passlens import engine
from passlens.engine.debug.comparing.diff import Diff
from passlens.engine.formats.onnx import from_text, to_proto
from passlens.engine.formats.text import parse, to_text
from passlens.engine.ir import Transaction
from passlens.engine.ir.module import is_counted
from passlens.engine.ir.reordering import ScopeOrder
from passlens.engine.ir.running_order import running_order

BRANCHES = """<ir_version: 10, opset_import: ["": 21]>
g (float[4] x) => (float[4] y) {
  b = Exp(x)  a = Abs(x)  unread = Sin(x)  i = Identity(b)  c = Tanh(i)  d = Cos(a)  y = Add(d, c)
}"""


def order_of(module):
    return [id for id in running_order(module, module.main.id) if is_counted(module.nodes[id])]


def names(module):
    return [module.nodes[id].value_name for id in order_of(module)]


def written(module):
    return [node.output[0] for node in to_proto(module).graph.node]


def test_the_order_is_that_of_the_file():
    module = from_text(BRANCHES)
    assert names(module) == written(module) == ["b", "a", "unread", "i", "c", "d", "y"]
    assert names(parse(to_text(module, whole=True))) == names(module)


def test_rewrites_keep_the_order():
    assert names(engine.run(onnx.parser.parse_model(BRANCHES), "default").result) == ["b", "a", "c", "d", "y"]


def test_a_new_node_takes_the_turn_of_what_it_replaces():
    module = from_text(BRANCHES)
    ids = dict(zip(names(module), order_of(module), strict=True))
    wanted = [ids[name] for name in ("b", "i", "c", "unread", "a", "d", "y")]
    ScopeOrder().commit(Transaction(module, "move", module[ids["y"]]), wanted, lambda _: wanted)
    for name in ("a", "unread"):
        b = Transaction(module, "replace", old := module[ids[name]])
        b.replace(old, b.Relu(b.add(old.op, *old.inputs, value_name="inner")))
        b.commit()
    assert names(module) == ["b", "i", "c", "inner", "unread", "inner", "a", "d", "y"]


@pytest.mark.parametrize("seed", range(12))
def test_any_order_is_written_printed_and_undone(seed):
    draw = random.Random(seed)
    lines = [f"%v{n} = Add(%v{draw.randrange(n)}, %v{draw.randrange(n)})" for n in range(1, 10)]
    module = parse(f"fn main(%v0: f32[2]) {{ {' '.join(lines)} ({', '.join(f'%v{n}' for n in range(1, 10))}) }}")
    order = ScopeOrder()
    for _ in range(12):
        before, was, part = module.copy(), order_of(module), []
        start, end = sorted(draw.sample(range(len(was) + 1), 2))
        waiting = was[start:end]
        while waiting:
            part.append(draw.choice([id for id in waiting if not set(module.nodes[id].inputs) & set(waiting)]))
            waiting.remove(part[-1])
        rewrite = order.commit(Transaction(module, "move", module[part[0]]), part, lambda _, part=part: part)
        assert order_of(module) == [*was[:start], *part, *was[end:]]
        assert written(module) == names(module) == names(parse(to_text(module)))
        if rewrite:
            assert set(Diff.of(before, module, [rewrite]).changed) == set(rewrite.after)
            (undone := module.copy()).undo(rewrite)
            assert order_of(undone) == order_of(before)
        if draw.random() < 0.5:  # a new node, which its reader brings forward
            b = Transaction(module, "replace", old := module[draw.choice(was)])
            b.replace(old, b.Relu(b.add(old.op, *old.inputs, value_name=f"new{len(was)}")))
            b.commit()


def test_turns_are_numbered_anew_when_no_float_lies_between_two():
    module = parse("fn main(%x: f32[2]) { %a = Abs(%x) %b = Exp(%x) %c = Sin(%x) %d = Cos(%x) (%a, %b, %c, %d) }")
    order = ScopeOrder()
    for _ in range(150):
        first, *pair, last = order_of(module)
        order.commit(Transaction(module, "move", module[first]), pair, lambda ids: ids[::-1])
        assert order_of(module) == [first, *pair[::-1], last]
