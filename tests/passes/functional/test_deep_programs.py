"""Programs whose scopes nest deeper than Python's stack."""

import numpy as np

from passlens.engine import formats
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.text import parse, to_text
from passlens.engine.ops import Kill
from passlens.engine.passes import parse_pipeline

X = np.array([1, 2], np.float32)


def chain_of_calls(count):
    calls = " ".join(f"%v{index + 1} = @negate(%v{index})" for index in range(count))
    return parse(f"fn main(%v0: f32[n]) {{ {calls} %v{count} }} fn negate(%a: f32[n]) {{ Neg(%a) }}")


def nested_branches(depth=995):
    return parse("fn main(%x: f32[n], %c: bool[]) { " + "if %c { " * depth + "Neg(%x)" + " } else { %x }" * depth + "}")


def negates(module, **feed):
    (result,) = execute(module, feed).values()
    return (result == -X).all()


def test_a_long_chain_of_continuations_parses_back():
    text = to_text(parse_pipeline("ToCPS")(chain_of_calls(1101)), whole=True)
    assert negates(parse(text), v0=X)


def test_sizes_can_be_fixed_in_continuation_passing_style():
    fixed = formats.load(parse_pipeline("ToCPS")(chain_of_calls(3)), dims={"n": 2})
    assert negates(fixed, v0=X)
    assert str(parse_pipeline("UnCPS")(fixed).result.type) == "f32[2]"
    assert negates(formats.load(to_proto(fixed)), v0=X)


def test_nested_branches_can_be_copied():
    fixed = formats.load(nested_branches(), dims={"n": 2})
    assert str(fixed.result.type) == "f32[2]" and negates(fixed, x=X, c=np.array(True))


def test_nested_branches_have_lifetimes():
    module = parse_pipeline("ToANormalForm,ManifestLifetimes")(nested_branches())
    assert any(isinstance(ref.op, Kill) for ref in module) and negates(module, x=X, c=np.array(True))
