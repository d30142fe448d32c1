"""The order and the recomputations of FitMemory."""

import random
from functools import cache

import pytest

from passlens import engine
from passlens.engine.analysis.memory import Memory
from passlens.engine.formats.onnx import from_proto, to_proto
from passlens.engine.formats.text import parse, to_text
from passlens.engine.ir.module import is_counted
from passlens.engine.passes.memory.fitting.meters import meter_for
from passlens.engine.passes.memory.fitting.ordering import reorder_region, reorderings
from passlens.engine.passes.memory.fitting.schedule import Schedule
from support.rewriting import assert_results_hold, rewritten


def peak(module):
    return Memory(module).peak.known


def random_graph(seed, count):
    """Operators of random sizes on random earlier values. Those that nothing reads are the results."""
    draw, lines, read = random.Random(seed), [], set()
    for index in range(2, count + 2):
        operands = draw.sample(range(max(index - 7, 0), index), draw.choice([1, 1, 2]))
        read.update(operands)
        listed = ", ".join(f"%v{each}" for each in operands)
        lines.append(f"%v{index}: f32[{draw.choice([1, 2, 3, 10, 30])}] = Unknown({listed}, op_type='Op', domain='d')")
    results = ", ".join(f"%v{index}" for index in range(2, count + 2) if index not in read)
    return parse(f"fn main(%v0: f32[5], %v1: f32[9]) {{ {' '.join(lines)} ({results},) }}".replace("'", '"'))


def least_peak(module):
    """By trying every order, with nothing of the pass."""
    ids = frozenset(id for id, node in module.nodes.items() if is_counted(node))
    values = ids | {ref.id for ref in module.inputs}
    readers = {id: module.users[id] - {module.main.id} for id in values}

    @cache
    def best(waiting):
        alive = [id for id in values - waiting if readers[id] - (ids - waiting)]
        held = sum(4 * module[id].shape[0] for id in alive)
        ready = [id for id in waiting if waiting.isdisjoint(module.nodes[id].inputs)]
        return min((max(held + 4 * module[id].shape[0], best(waiting - {id})) for id in ready), default=0)

    return best(ids)


def in_best_order(module):
    module = module.copy()
    for move in reorderings(schedule := Schedule(module, module.result.scope, meter_for(module))):
        reorder_region(module[move.steps[0].id], move, schedule)
    return module


def test_the_order_of_a_small_graph_is_the_best_there_is():
    modules = [random_graph(seed, 4 + seed % 9) for seed in range(60)]
    assert [peak(in_best_order(each)) for each in modules] == list(map(least_peak, modules))
    assert sum(least_peak(each) < peak(each) for each in modules) > 20


def test_many_branches_run_one_after_the_other():
    wide = " ".join(f"%a{n} = Tile(%x, [{100 + n}])" for n in range(60))
    narrow = " ".join(f"%b{n} = ReduceMax(%a{n})" for n in range(60))
    joined = ", ".join(f"%b{n}" for n in range(60))
    module = parse(f"fn main(%x: f32[1]) {{ {wide} {narrow} Concat({joined}, axis=0) }}")
    assert peak(in_best_order(module)) < 4 * (160 + 60) < peak(module) / 20


BRANCHES = """fn main(%x: f32[8]) {
  %a = Tile(%x, [8])  let %noise = RandomUniformLike(%x)  %b = Tile(%x, [9])  let %more = RandomNormalLike(%x)
  (ReduceMax(%a), ReduceMin(%b), %noise, %more)
}"""


def test_the_order_is_a_rewrite_that_survives_files_and_later_passes(tmp_path):
    run = rewritten(BRANCHES, "FitMemory")
    assert [step.rewrite.rule for step in run] == ["reorder_region"]
    assert "runs at another place in the order" in str(run[1].diff)
    assert (peak(run.start), peak(run.result)) == (4 * (8 + 64 + 8 + 72 + 8), 4 * (8 + 72 + 1))
    run.save(tmp_path / "run.plrun")
    saved = engine.run(tmp_path / "run.plrun").result
    later = engine.run(run.result, "default").result
    for module in saved, later, parse(to_text(run.result)), from_proto(to_proto(run.result)):
        assert peak(module) == peak(run.result)
    kinds = [node.op_type for node in to_proto(run.result).graph.node]
    assert kinds.index("RandomUniformLike") < kinds.index("RandomNormalLike")


def test_the_nodes_of_a_branch_are_reordered():
    run = rewritten(
        """fn main(%c: bool[], %x: f32[8]) {
          if %c { %a = Tile(%x, [8])  %b = Tile(%x, [9])  Add(ReduceMax(%a), ReduceMin(%b)) } else { ReduceSum(%x) }
        }""",
        "FitMemory",
    )
    assert peak(run.start) - peak(run.result) >= 4 * 63
    assert peak(from_proto(to_proto(run.result))) == peak(run.result)
    assert_results_hold(run)


def test_a_cheap_value_is_computed_again():
    run = rewritten(
        """fn main(%x: f32[8]) {
          %wide = Tile(%x, [64])
          %mean = ReduceMean(CumSum(Tile(ReduceMax(%wide), [600]), 0))
          ReduceSum(CumSum(Concat(%wide, %mean, axis=0), 0))
        }""",
        "FitMemory(budget=5K)",
    )
    assert [step.rewrite.rule for step in run] == ["recompute_value"]
    assert (peak(run.start), peak(run.result)) == (4 * (512 + 1200), 4 * (8 + 1200))
    assert run.verify().holds


@pytest.mark.parametrize("value", ["RandomUniformLike(%y)", "Cast(NonZero(%y), to=f32)"])
def test_what_would_come_out_differently_is_not_computed_again(value):
    text = f"""fn main(%x: f32[8]) {{
      %y = Tile(%x, [64])  %wide = {value}
      Mul(%wide, ReduceMean(CumSum(Expand(ReduceMax(%wide, keepdims=0), [6000]), 0)))
    }}"""
    assert "recompute_value" not in [step.rewrite.rule for step in rewritten(text, "FitMemory")]


def test_a_model_that_needs_no_memory_is_left_alone():
    assert not engine.run(engine.parse("fn main(%x: f32[0, 3]) { Neg(%x) }"), "FitMemory").trace
