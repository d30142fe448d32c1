"""Amended figures are judged by those of a walk over the whole module."""

import random

import pytest

from passlens import engine
from passlens.engine.analysis.amending import tour
from passlens.engine.analysis.amending.figures import FlatFigures, WalkedFigures, figures_of
from passlens.engine.analysis.amounts import Sizes
from passlens.engine.analysis.memory import ORDERS
from passlens.engine.formats.text import parse
from passlens.engine.ir import ANY, Item, Node, TensorType, Tuple, TupleType, dtypes
from passlens.engine.ir.module import post_order
from passlens.engine.ops import Add, Mul, Relu, Sum, Tanh
from passlens.engine.view.steps.timeline import Timeline
from support.movement_graphs import random_graph

TYPES = [*(TensorType(dtypes.FLOAT32, (size,)) for size in (1, 2, 5, 11)), ANY]
OPERATORS = [Add(), Mul(), Relu(), Sum(), Tanh()]


def told(figures, module):
    memory = figures.memory
    curve = memory.curve

    def span(buffer):
        return buffer and (buffer.node, buffer.type, buffer.nbytes, buffer.first, buffer.last)

    return {
        "indices": [*figures.index.items()],
        "calls": ([*figures.calls], dict(figures.call_places)),
        "dominators": [*map(figures.dominator, module.nodes)],
        "curve": ([*curve.nodes], [*curve.known], [*curve.unknown], curve.has_unknowns),
        "totals": (memory.peak, memory.peak_node, memory.weights),
        "nodes": [(memory.position(id), span(memory.buffer(id))) for id in module.nodes],
        "alive": [[*map(span, memory.alive(id))] for id in curve.nodes[::7]],
    }


def assert_as_walked(figures, module, order):
    assert told(figures, module) == told(WalkedFigures(module, Sizes(module), order, iter), module)


class Mutations:
    """Changes a flat graph at random, with no regard for types. A node reads only nodes of a lower rank."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.module = parse("fn main(%x: f32[2], %y: f32[3], %unread: f32[9]) { Add(Add(%x, ones f32[2]), f32[1, 2]) }")
        self.constants = [ref.node for ref in self.module if ref.is_const]
        self.scope = self.module.result.node.scope
        self.ranks = {id: rank for rank, id in enumerate(self.module.post_order())}
        self.reach = self.random.choice([2, 5, 50])

    def step(self):
        old, self.module = self.module, self.module.copy()
        nodes = self.module.nodes
        for _ in range(self.random.choice([1, 1, 2, 4])):
            id = self.random.choice([id for id, node in nodes.items() if node.op.computes or node.op == Tuple()])
            self.module.put(id, self.changed(id))
        for id in nodes.keys() - post_order(nodes, [self.module.main.id]):
            self.module.put(id, None)
        return {id for id in old.nodes.keys() | nodes.keys() if old.nodes.get(id) is not nodes.get(id)}

    def changed(self, id):
        node, pick = self.module.nodes[id], self.random.choice
        inputs, rank = list(node.inputs), self.ranks[id]
        match pick(["grow", "grow", "grow", "shuffle", "rewire", "turn", "retype"]):
            case "grow":
                inputs[at] = self.new(inputs[at := self.random.randrange(len(inputs))], rank)
            case "shuffle":
                self.random.shuffle(inputs)
            case "rewire":
                inputs[self.random.randrange(len(inputs))] = self.below(rank)
            case "turn":
                node = node._replace(turn=pick([0, 0.5, 1]) * pick([*self.module.nodes]))
            case "retype":
                node = node._replace(op=pick(OPERATORS), type=pick(TYPES))
        return node._replace(inputs=tuple(inputs))

    def below(self, rank):
        lower = sorted((id for id in self.module.nodes if self.ranks[id] < rank), key=self.ranks.get)
        return self.random.choice(lower[-self.reach :])

    def new(self, source, above):
        pick, rank = self.random.choice, self.random.uniform(self.ranks[source], above)
        others = [pick([self.below(rank), self.add(pick(self.constants), -1)]) for _ in range(pick([0, 1, 1, 2]))]
        inputs = tuple(self.random.sample([source, *others], 1 + len(others)))
        if self.random.random() < 0.8:
            return self.add(Node(pick(OPERATORS), inputs, pick(TYPES), self.scope), rank)
        fields = TupleType(tuple(pick(TYPES) for _ in inputs))
        whole = self.add(Node(pick([Tuple(), Sum()]), inputs, fields, self.scope), rank)
        index = self.random.randrange(len(inputs))
        item = Node(Item(index=index), (whole,), fields.fields[index], self.scope)
        return self.add(item, self.random.uniform(rank, above))

    def add(self, node, rank):
        id, self.module.next_id = self.module.next_id, self.module.next_id + 1
        self.module.put(id, node)
        self.ranks[id] = rank
        return id


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_and_their_undoing(seed):
    mutations, order = Mutations(seed), ORDERS[seed % 3 == 0]
    figures = figures_of(mutations.module, Sizes(mutations.module), order)
    for number in range(40):
        old, touched = mutations.module, mutations.step()
        figures = figures_of(mutations.module, Sizes(old), order, figures, touched)
        assert isinstance(figures, FlatFigures)
        assert_as_walked(figures, mutations.module, order)
        if number % 4 == 0:
            assert_as_walked(figures_of(old, Sizes(old), order, figures, touched), old, order)


@pytest.mark.parametrize("model", ["example:convnet", "example:control_flow", *range(6)])
def test_steps_and_jumps_in_a_run(model):
    run = engine.run(random_graph(model) if isinstance(model, int) else model)
    timeline = Timeline(run)
    steps = [*range(len(run) + 1)][:12]
    for step in steps + random.Random(0).choices(range(len(run) + 1), k=4):
        snapshot = timeline.moment(step).after
        snapshot.measured()
        assert_as_walked(snapshot, run.module_at(step), "file")


def test_a_step_in_a_deep_graph_walks_only_the_change(monkeypatch):
    lines = [f"%x{n + 1} = Add(Tanh(Identity(Relu(%x{n}))), %x{n})" for n in range(400)]
    run = engine.run(parse(f"fn main(%x0: f32[2]) {{ {'  '.join(lines)}  %x400 }}"))
    timeline = Timeline(run)
    timeline.moment(200).measure()
    monkeypatch.setattr(tour.Tour, "of", None)
    monkeypatch.setattr(tour, "_SHARE", 0)
    monkeypatch.setattr(tour, "_LEAST", 5)
    snapshot = timeline.moment(201).after
    snapshot.measured()
    assert_as_walked(snapshot, run.module_at(201), "file")


def test_a_tensor_too_large_for_64_bits_is_counted_exactly():
    module = parse("fn main(%x: f32[4000000000, 4000000000]) { Relu(%x) }")
    assert figures_of(module, Sizes(module)).memory.peak.known == 8 * 4_000_000_000**2
