from collections import Counter

import networkx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passlens.engine.analysis.hierarchy.changes import PartChange, part_changes
from passlens.engine.analysis.hierarchy.paths import Paths, flow_of
from passlens.engine.analysis.hierarchy.scopes import named_path
from passlens.engine.analysis.hierarchy.tree import Hierarchy, NodeGroup, Repeat
from passlens.engine.debug.sources import open_run
from passlens.engine.formats.text import parse
from passlens.engine.ir.annotations import METADATA
from passlens.engine.ir.module import is_counted
from support.transformers import transformer


def hierarchy_of(module, paths=None):
    flow = {id: sources for id, sources in flow_of(module).items() if id not in module.functions.values()}
    return Hierarchy(module, flow, paths or Paths(module).at(0))


def labels(group):
    return [row.label for row in group.rows if not isinstance(row, int)]


@st.composite
def graphs(draw):
    """Any wiring under any names, so that most scopes are not convex."""
    count, has_names = draw(st.integers(1, 45)), draw(st.booleans())
    scopes = st.lists(st.sampled_from(["a", "b.0", "b.1", "b.2"]), max_size=3)
    lines, unread = [], {0}
    for number in range(1, count + 1):
        first, second = (max(number - draw(st.sampled_from([1, 1, 1, 2, 3, 9])), 0) for _ in range(2))
        name = "/".join([*draw(scopes), "node"]) * has_names
        operator = draw(st.sampled_from(["Add", "MatMul"]))
        lines.append(f'%v{number} = {operator}(%v{first}, %v{second}) <name="{name}">')
        unread = unread - {first, second} | {number}
    result = ", ".join(f"%v{number}" for number in sorted(unread))
    return parse("fn main(%v0: f32[2, 2]) {\n" + "\n".join(lines) + f"\nConcat({result}, axis=0) }}")


@given(graphs())
@settings(max_examples=60, deadline=None)
def test_closing_groups_makes_no_cycle_and_each_node_is_in_one_leaf(module):
    hierarchy = hierarchy_of(module)
    graph = networkx.DiGraph((source, id) for id, sources in hierarchy.flow.items() for source in sources)
    leaves, groups = [], [hierarchy.root]
    for group in groups:
        groups += group.groups
        leaves += [part for part in group.parts if isinstance(part, int)]
        assert len({each.label for each in group.groups}) == len(group.groups)
        assert hierarchy.find(group.trail) is group
        boxes = {id: f"{n}" for n, row in enumerate(group.rows) for id in ([row] if isinstance(row, int) else row.ids)}
        assert boxes.keys() == group.members
        closed = networkx.relabel_nodes(graph, boxes)
        closed.remove_edges_from(list(networkx.selfloop_edges(closed)))
        assert networkx.is_directed_acyclic_graph(closed)
        assert all(int(a) < int(b) for a, b in closed.edges if isinstance(a, str) and isinstance(b, str))
    assert sorted(leaves) == sorted(hierarchy.flow.keys() - hierarchy.inputs)
    assert all(id in hierarchy.around(id).parts for id in leaves)


@pytest.mark.parametrize(
    ("named", "stack", "parts"), [(True, "layers 0–5", ["attn", "mlp"]), (False, "layer 1–6", ["attention", "MLP"])]
)
def test_like_layers_are_one_repeat_that_opens_into_attention_and_mlp(named, stack, parts):
    [repeat] = [row for row in hierarchy_of(transformer(6, named)).root.rows if isinstance(row, Repeat)]
    assert (repeat.label, repeat.is_exact) == (stack, True)
    assert labels(repeat.groups[2]) == parts


@pytest.mark.parametrize("odd", [{"activation": "Tanh"}, {"hidden": 3}])
def test_a_layer_with_another_operator_or_size_stands_out(odd):
    assert labels(hierarchy_of(transformer(6, odd={2: odd})).root) == ["embed", "layers 0–1", "layers.2", "layers 3–5"]


def test_a_quantiser_goes_with_its_readers_and_not_with_the_value_that_it_is_named_after():
    module = parse("""fn main(%x: f32[2, 2]) {
      %"/norm/out" = Tanh(%x) <name="/norm/Tanh">
      %q = Round(%"/norm/out") <name="/norm/out_QuantizeLinear">
      %query = MatMul(%q, %q) <name="/attn/query/MatMul">
      %key = MatMul(%q, %q) <name="/attn/key/MatMul">
      Add(%query, %key) <name="/attn/Add">
    }""")
    paths = {module.nodes[id].op.label: path for id, path in Paths(module).at(0).items()}
    assert (paths["Tanh"], paths["Round"]) == (("norm",), ("attn",))


def test_the_namespace_of_torch_dynamo_gives_groups_and_their_classes():
    module, classes = transformer(1), {}
    namespace = ": a.Net/vit: a.ViT/vit.layers.3: a.ViTLayer/vit.layers.3.mlp: a.ViTMLP/gelu_3: aten.gelu.default"
    node = module.inputs[0].node._replace(annotations=METADATA.set_to([("namespace", namespace)]))
    assert named_path(module, node, classes) == ("vit", "layers.3", "mlp")
    assert classes["vit", "layers.3"] == "ViTLayer"


@pytest.mark.parametrize("named", [True, False])
def test_groups_follow_their_nodes_through_a_run_and_back(named):
    run = open_run(transformer(5, named)).execute()
    paths = Paths(run.start, run.trace)
    ends = [(run[len(run)].after, paths.at(len(run))), (run.start, paths.at(0))]
    new, old = ([at[id] for id, node in module.nodes.items() if is_counted(node)] for module, at in ends)
    assert Counter(old) == Counter(Paths(run.start).at(0).values())
    changes = part_changes(old, new)
    assert {(len(each.layers), each.stack, each.part.lower()) for each in changes if each.part} == {
        (5, 5, "attn" if named else "attention"),
        (5, 5, "mlp"),
    }
    assert sum(each.nodes * 5 for each in changes) == len(new) - len(old) < 0
    rows = hierarchy_of(*ends[0]).root.rows
    assert [len(row.groups) for row in rows if not isinstance(row, (int, NodeGroup))] == [5]


def test_a_change_in_one_layer_is_told_apart_from_that_in_the_others():
    before = [("net", f"h.{n}", "attn") for n in range(3)] * 4 + [("net", "head")]
    after = [("net", "h.0", "attn")] * 3 + [("net", "h.1", "attn"), ("net", "h.2", "attn")]
    assert part_changes(before, after) == [
        PartChange(("h.1", "h.2"), 3, "attn", -3),
        PartChange(("h.0",), 3, "attn", -1),
        PartChange((), 0, "head", -1),
    ]
