from passlens.engine.analysis.liveness import let_liveness
from passlens.engine.formats.text import parse


def deaths(text):
    """For each let variable, the variables that die at its let, and how many are in or out."""
    module = parse(text)
    found = let_liveness(module, module.main.id, lambda _: 1)
    name = {id: node.value_name for id, node in module.nodes.items()}
    return {name[module.nodes[let].inputs[1]]: ([name[id] for id in at.dying], at.weight) for let, at in found.items()}


def test_a_variable_dies_at_its_last_use():
    text = "fn main(%x: f32[2]) { let %a = Exp(%x)  let %b = Relu(%a)  let %c = Add(%b, %a)  %c }"
    assert deaths(text) == {"a": (["x"], 2), "b": ([], 2), "c": (["a", "b"], 3)}


def test_what_either_branch_needs_is_live_before_the_if():
    text = """fn main(%c: bool[], %x: f32[2], %y: f32[2]) {
      let %a = Exp(%x)
      let %r = if %c { let %t = Relu(%a)  %t } else { let %e = Neg(%y)  %e }
      %r }"""
    assert deaths(text) == {"a": (["x"], 4), "t": (["a"], 2), "e": (["y"], 2), "r": (["c"], 4)}


def test_a_closure_uses_what_it_captures():
    text = "fn main(%x: f32[2], %y: f32[2]) { let %f = fn(%p: f32[2]) { Add(%p, %x) }  let %r = %f(%y)  %r }"
    assert deaths(text) == {"f": (["x"], 3), "r": (["y", "f"], 3)}
