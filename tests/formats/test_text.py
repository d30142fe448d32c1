import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.strategies import integers, lists, sampled_from, tuples

from passlens.engine.errors import ModelError
from passlens.engine.formats.text import parse, text_lines, to_text
from passlens.engine.ir import Let
from passlens.engine.ir.validation import validate
from support.graphs import assert_same_graph

EVERY_KIND = r"""opset 18
output "a b"
output "c": f32[n]
%shared = f32[1.5, -inf]

fn main(%x: f32[n, 2*n + 1, ?1] <device="gpu">, %c: bool[], %"a.b": f32[2] = f32[1, 2]) -> (f32[2], f32[2]) {
  let <span="s"> %r: ref<f32[2]> = ref(%shared)
  let %down = fn(%k: f32[2]) -> f32[2] <primitive=true, sizes=[1, 2.5, "x\n"], _private=b"AAE="> {
    if %c {
      %down(%k)
    } else {
      let %0: () = write(%r, %k)
      Softmax(%k, axis=0) <name="soft", "name"=1>
    } <span="if">
  }
  %t: (f32[2], any, i8[]) = (%"a.b", (op Softmax(axis=0)), i8(1))
  %1 = {
    let %t'1: f32[2] = %t.0
    @"other one"(%t'1, domain="my", op_type="Twist")
  }
  %2: f32[2] = %down(%1)
  (%2, %1)
}

fn @"other one"(%y: f32[2]) -> f32[2] {
  %shared
}
"""


def round_trip(module):
    text = to_text(module, whole=True)
    again = parse(text)
    validate(again)
    assert to_text(again, whole=True) == text
    assert_same_graph(again, module, tolerance=0)
    return again


def test_every_kind_of_node_prints_as_it_was_written():
    assert to_text(round_trip(parse(EVERY_KIND)), whole=True) == EVERY_KIND


def test_a_file_saved_on_windows_is_the_same():
    assert to_text(parse("\ufeff" + EVERY_KIND.replace("\n", "\r\n")), whole=True) == EVERY_KIND


def test_the_manual_parses():
    manual = (Path(__file__).parents[2] / "docs/ir.md").read_text("utf-8")
    (example,) = re.findall(r"```ir\n(.*?)```", manual, re.DOTALL)
    assert str(round_trip(parse(example)).result.type) == "f32[1, n]"


@pytest.mark.parametrize(
    "constant",
    [
        "f32(0.1)",
        "f16[0.1, nan, -0.0, 1e-07]",
        "bf16[[1.5], [3]]",
        "f64(1e-300)",
        "i4[-8, 7]",
        "u64(18446744073709551615)",
        "bool[true, false]",
        'string["a\\"", "ü", "\\u2028"]',
        "i64[]",
        "zeros f32[0, 3]",
        "random f32[7, 9]",
        "random i8[99]",
        "ones c64[2]",
        "random u8[2, 3] quant(scale=[1, 2], zero_point=0, axis=0)",
        "derived f32[40] Softmax(random f32[40])",
    ],
)
def test_constants_keep_their_bits(constant):
    module = parse(f"fn main() {{ {constant} }}")
    assert round_trip(module).result.tensor == module.result.tensor


@pytest.mark.parametrize(
    "type_",
    [
        'f32[(h + 1)//2, min(n, 512), "a.b", max(a, b) - 1, -n + 9, ?, f32]',
        "sequence<optional<f16[...]>>",
        "((), (any,))",
        "fn() -> i8[]",
    ],
)
def test_types_print_and_parse(type_):
    round_trip(parse(f"fn main(%x: {type_}) {{ %x }}"))


def test_random_weights_differ_from_each_other_and_ignore_other_shapes():
    first, second = parse("fn main() { (random f32[3], random f32[3]) }").result.operands
    _, again = parse("fn main() { (random f32[2], random f32[3]) }").result.operands
    assert first.tensor == again.tensor != second.tensor


def test_bare_numbers_take_their_neighbours_type():
    module = parse("fn main(%x: f16[2]) { (Mul(%x, 2), [1, 0], 0.5) }")
    product, axes, half = module.result.operands
    assert (product.operands[1].dtype, axes.dtype, half.dtype) == (np.float16, np.int64, np.float32)


def test_display_hides_large_constants_and_private_annotations():
    shown = to_text(parse("fn main() { Softmax(random f32[8, 8]) <_secret=1> }"))
    assert "elided f32[8, 8]" in shown
    assert "_secret" not in shown
    with pytest.raises(ModelError, match="left out for display"):
        parse(shown)


def test_lines_know_their_nodes():
    module = parse("fn main(%x: f32[2]) { Softmax(Softmax(%x)) }")
    inner = module.result.operands[0].id
    assert text_lines(module)[1] == (f"  %{inner}: f32[2] = Softmax(%x)", inner)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("Softmax(%x", "line 3, column 1: unexpected '}'"),
        ("Softmax(%y)", "line 2, column 9: %y is not defined"),
        ("Sofmax(%x)", "column 1: there is no operator Sofmax; did you mean Softmax?"),
        ("Softmax(%x, axes=1)", "has no attribute 'axes'"),
        ("Softmax(%x, axis=4)", "line 2, column 1: Softmax cannot take (f32[2])"),
        ("%a = %x %a = %x %a", "column 9: %a is defined twice"),
        ("%a: i64[2] = %x %a", "%a gives f32[2], not i64[2]"),
        ("%r = ref(%x) %x", "nothing reads this ref"),
        ("@main(%x)", "main is recursive"),
        ("@f(%x)", "no function called f"),
        ("f32[[1], [2, 3]]", "rows differ"),
        ("i8[300]", "not a valid i8 tensor"),
        ("i32[1.5]", "cannot hold 1.5"),
        ("f33[1]", "no element type f33"),
        ("random f32[n]", "must be numbers"),
        ("zeros f32[100000, 100000]", "at most"),
        ('data f32[2] "AAAA"', "not a valid f32[2]"),
        ("%a: f32[1//0] = %x %a", "not a valid size"),
        ("Add(i32[1], nan)", "a number does not fit"),
        ("Add(i32[1], 1.5)", "1.5 does not fit the integer operands of Add"),
        ("Split(%x, outputs=1000000000)", "outputs must be a count"),
        ('Add(%x, %x, activation="Gelu")', "activation must be one of"),
        ("Cast(%x, to=2)", "to of Cast must be an element type"),
        ("%unread = { let %v = %x  %v }  %v", "nothing binds input v"),
        ("Sin(%x) <_metadata=1>", "_metadata must be a list"),
        ("i8[1, 2] quant(scale=[1, 2], axis=3)", "does not have 2 channels on axis 3"),
        ("Sin(%x, quant=quant(scale=[]))", "needs one scale"),
        ('Equal(string["a"], 1.5)', "1.5 does not fit the strings"),
        ("$", "column 1: unexpected '$'"),
        ("%a = if true { %b = %x %b } else { %x } %b", "%b is not defined"),
        pytest.param("Softmax(" * 1001 + "%x" + ")" * 1001, "nested more than 1,000", id="deep calls"),
        pytest.param(f"%a: {'(' * 5000}any{',)' * 5000} = %x %a", "nested more than 100", id="deep type"),
        pytest.param(f"Sin(%x) <a={'[' * 5000}{']' * 5000}>", "nested more than 100", id="deep note"),
    ],
)
def test_errors_say_what_and_where(body, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        parse(f"fn main(%x: f32[2]) {{\n{body}\n}}")


TOKENS = re.findall(r'"[^"]*"|[%@]?\w+|\s+|.', EVERY_KIND)


@given(lists(tuples(integers(0, len(TOKENS) - 1), sampled_from(["", *sorted(set(TOKENS))])), min_size=1, max_size=2))
def test_a_damaged_text_is_refused_or_is_a_valid_module(edits):
    text = "".join(dict(edits).get(position, token) for position, token in enumerate(TOKENS))
    try:
        module = parse(text)
    except ModelError:
        return
    round_trip(module)


def test_a_small_constant_node_is_shown_where_it_is_read():
    module = parse('fn main(%x: f32[2]) { %c = [0] <name="Constant_1">  Unsqueeze(%x, %c) }')
    assert "Unsqueeze(%x, i64[0])" in to_text(module)
    assert round_trip(module).result.operands[1].node.name == "Constant_1"


def test_a_long_chain_of_lets_needs_no_stack():
    lets = "".join(f"let %v{i + 1} = Softmax(%v{i})\n" for i in range(2000))
    module = round_trip(parse(f"fn main(%v0: f32[2]) {{ {lets} %v2000 }}"))
    assert sum(isinstance(ref.op, Let) for ref in module) == 2000
