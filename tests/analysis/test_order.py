import pytest
from hypothesis import given
from hypothesis import strategies as st

from passlens import engine
from passlens.engine.analysis.dominators import PostDominatorTree
from passlens.engine.analysis.order import PostDfs
from passlens.engine.formats.text import parse


def indices(text):
    module = parse(text)
    order = PostDfs(module)
    return [(module[id].op.label, index, order.dominator_index(id)) for id, index in order.index.items()]


def test_operators_take_an_index_before_their_operands():
    found = indices("fn main(%x: f32[2, 2]) { %a = MatMul(%x, ones f32[2, 2])  Relu(Add(Relu(%a), Tanh(%a))) }")
    assert found == [
        ("Var", 0, 5),
        ("Const", 4, 5),
        ("MatMul", 5, 9),
        ("Relu", 6, 9),
        ("Tanh", 8, 9),
        ("Add", 9, 10),
        ("Relu", 10, 11),
        ("Fn", 11, -1),
    ]


def test_a_let_value_flows_to_its_variable_and_an_unused_one_nowhere():
    found = indices("fn main(%x: f32[2]) { let %a = Relu(%x)  let %unused = Relu(%a)  Relu(%a) }")
    assert [entry[1:] for entry in found] == [(0, 2), (2, 3), (3, 6), (4, -1), (5, -1), (6, 7), (7, 8), (8, 9), (9, -1)]


def test_a_recursive_use_is_ignored():
    found = indices("fn main(%x: f32[2]) { let %f = fn(%y: f32[2]) -> f32[2] { %f(%y) }  %f(%x) }")
    assert found[1:6] == [("Var", 1, 2), ("Call", 2, 3), ("Fn", 3, 4), ("Var", 4, 5), ("Call", 5, 6)]


@given(st.lists(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 30)), max_size=3), min_size=30, max_size=60))
def test_the_tree_agrees_with_the_definition(hops):
    tree, on_every_path, edges = PostDominatorTree(), {}, {}
    for id in range(len(hops), 0, -1):
        edges[id] = [(id + hop, weight) for hop, weight in hops[id - 1] if id + hop <= len(hops)]
        common = set.intersection(*(on_every_path[user] for user, _ in edges[id])) if edges[id] else set()
        on_every_path[id] = common | {id}
        dominator = tree.add(id, edges[id])
        assert dominator == min(common, default=0)
        between = {id}
        for each in range(id, dominator):
            between.update(user for user, _ in edges[each] if each in between and user != dominator)
        assert not dominator or tree.weight[id] == max(weight for each in between for _, weight in edges[each])


def test_a_deep_ladder_with_far_edges():
    tree, count = PostDominatorTree(), 50_000
    tree.add(count + 1, [])
    for id in range(count, 1, -1):
        tree.add(id, [(id + 1, 0)])
    assert {tree.add(count + 1 + id, [(id, 0), (count, 1)]) for id in range(2, count)} == {count}


@pytest.mark.parametrize("pipeline", ["none", "FuseOps", "ToANormalForm"])
@pytest.mark.parametrize("name", ["convnet", "transformer", "control_flow"])
def test_one_dominator_is_the_same_as_among_all(name, pipeline):
    module = engine.run(f"example:{name}", pipeline).result
    whole = PostDfs(module)
    assert {id: PostDfs(module).dominator_of(id) for id in whole.index} == whole.dominator
