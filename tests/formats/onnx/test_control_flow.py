import numpy as np
import pytest

from passlens.engine import formats
from passlens.engine.errors import ExportError, IllTyped, ModelError
from passlens.engine.formats.onnx import to_proto
from passlens.engine.formats.text import parse
from passlens.engine.ir import Let, types
from support.models import floats, model, op_types, round_trip
from support.oracle import assert_same, runtime_outputs

X = {"x": floats(2, 3)}


def test_branches_capture_values_and_give_constants():
    original = model("""g (bool c, float[2,3] x) => (float[?,?] y, float[?,?] z) {
      r = Relu(x)
      y, z = If<then_branch = t () => (float[?,?] a, float[?,?] b) { a = Neg(r) b = Identity(x) },
                else_branch = e () => (float[?,?] a, float[?,?] b) {
                  a = Constant<value = float[1,1] {4}>() b = Abs(r) }>(c)
    }""")
    exported = round_trip(original, X | {"c": np.array(True)}, X | {"c": np.array(False)})
    assert [attribute.g.output[0].name for attribute in exported.graph.node[1].attribute] == ["a", "a"]


def test_a_type_conflict_is_an_error_only_where_it_must_run():
    with pytest.raises(IllTyped, match="MatMul"):
        formats.load(model("g (float[2,3] x) => (float[?,?] y) { y = MatMul(x, x) }"))
    guarded = model("""g (bool c, float[2,3] x) => (float[?,?] y) {
      y = If<then_branch = t () => (float[?,?] a) { a = MatMul(x, x) },
             else_branch = e () => (float[?,?] b) { b = Abs(x) }>(c) }""")
    assert formats.load(guarded).result.dtype == np.float32


GROWING = """g (int64 m, float[n,3] x) => (float[?,3] y, float[?,?,3] z) {
  y, z = Loop<body = b (int64 i, bool c, float[?,3] s) => (bool d, float[?,3] t, float[?,3] u) {
    d = Identity(c) t = Concat<axis = 0>(s, x) f = Cast<to = 1>(i) u = Mul(x, f) }>(m, , x)
}"""


def test_a_state_that_grows_keeps_no_size_of_its_first_round():
    module = formats.load(model(GROWING))
    state, stacked = module.result.type.fields
    assert [str(dim)[0] for dim in (*state.shape, *stacked.shape)] == ["?", "3", "?", "?", "3"]
    (loop,) = (ref for ref in module if ref.op.name == "Loop")
    assert not types.symbols_in(loop.type) & types.symbols_in(loop.operands[-1].type)
    round_trip(model(GROWING), X | {"m": np.array(1)}, X | {"m": np.array(3)})


def test_a_counter_is_not_taken_for_its_first_value():
    original = model(
        """g (int64 m) => (int64 y) <int64 one = {1}, bool go = {1}> {
      y = Loop<body = b (int64 i, bool c, int64 s) => (bool d, int64 t) { t = Add(s, one) d = Less(t, m) }>(, go, one)
    }""".replace("(, go", '("", go')
    )
    assert formats.load(original).result.type.values is None
    round_trip(original, {"m": np.array(5)})


def test_nested_loops_that_each_widen_load_in_polynomial_time():
    nodes = "t14 = Concat<axis = 0>(s14, s14)"
    for k in reversed(range(14)):
        body = f"b (int64 i{k}, bool c{k}, float[?] s{k + 1}) => (bool d{k}, float[?] t{k + 1})"
        loop = f"Loop<body = {body} {{ d{k} = Identity(c{k}) {nodes} }}>(m, , s0)"
        nodes = f"u{k} = {loop} t{k} = Concat<axis = 0>(u{k}, s{k})"
    assert formats.load(model(f"g (int64 m, float[1] s0) => (float[?] t0) {{ {nodes} }}")).result.rank == 1


SCAN_BODY = "body = b (float[3] s, float[3] e) => (float[3] t, float[3] u) { t = Add(s, e) u = Neg(t) }"


def test_scan_follows_its_axes_and_directions():
    ways = "scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1]"
    original = model(f"""g (float[3] s0, float[n,3] x) => (float[3] y, float[3,n] z) {{
      y, z = Scan<num_scan_inputs = 1, {ways}, {SCAN_BODY}>(s0, x) }}""")
    assert str(formats.load(original).result.type) == "(f32[3], f32[3, n])"
    round_trip(original, X | {"s0": floats(3)})


def test_scan_of_opset_8_has_a_batch_and_lengths():
    signature = "g (int64[2] l, float[2,3] s0, float[2,4,3] x) => (float[2,3] y, float[2,4,3] z)"
    original = model(f"{signature} {{ y, z = Scan<num_scan_inputs = 1, {SCAN_BODY}>(l, s0, x) }}", 8)
    round_trip(original, {"l": np.array([4, 2]), "s0": floats(2, 3), "x": floats(2, 4, 3)})


def test_sequences_and_optionals():
    original = model("""g (float[2,3] x) => (float[?,?] y, int64 n, bool h, float[?,?] z) <int64 p = {-1}> {
      s = SplitToSequence<axis = 1>(x)
      t = SequenceInsert(s, x, p)
      u = SequenceErase(t)
      v = SequenceMap<body = b (float[?,?] e) => (float[?,?] f) { f = Neg(e) }>(u)
      o = Optional(v)
      h = OptionalHasElement(o)
      w = OptionalGetElement(o)
      y = ConcatFromSequence<axis = 1>(w)
      n = SequenceLength(w)
      z = SequenceAt(w, p)
    }""")
    assert op_types(round_trip(original, X)).count("SequenceMap") == 1


def function(name, text):
    return f'\n<domain: "my", opset_import: ["" : 18, "my" : 1]>\n{name} {text}'


LEAK = function("Leak", "<slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }")


def test_local_functions_are_specialised_and_written_back():
    main = """g (float[2,3] x) => (float[3,2] y) {
      a = my.Leak(x) t = Transpose(a) b = my.Leak(t) y = my.Twice<by = 0.25>(b) }"""
    twice = function("Twice", "<by> (a) => (c) { b = my.Leak<slope: float = @by>(a) c = Add(b, b) }")
    original = model(main + LEAK + twice)
    module = formats.load(original)
    assert sum(bool(module.function(name).node.annotations.get("inline")) for name in module.functions) == 4
    exported = round_trip(original, X)
    assert op_types(exported) == op_types(original)
    assert len(exported.functions) == 3


def test_functions_that_recurse_or_multiply_are_refused():
    main = "g (float[2] x) => (float[2] y) { y = my.F0(x) }"
    with pytest.raises(ModelError, match="calls itself"):
        formats.load(model(main + function("F0", "(a) => (b) { b = my.F0(a) }")))
    doubling = [function(f"F{k}", f"(a) => (c) {{ b = my.F{k + 1}(a) c = my.F{k + 1}(b) }}") for k in range(40)]
    with pytest.raises(ModelError, match="more than 2,000,000 nodes"):
        formats.load(model(main + "".join(doubling) + function("F40", "(a) => (b) { b = Neg(a) }")))


def test_dead_and_random_nodes_are_let_bound_and_stay_in_order():
    original = model("""g (float[2] x) => (float[2] y) {
      a = RandomUniformLike(x) dead = Neg(x) b = RandomNormalLike(x) y = Add(b, a) }""")
    assert sum(isinstance(ref.op, Let) for ref in formats.load(original)) == 3
    assert op_types(round_trip(original)) == op_types(original)


def test_closures_are_inlined_and_recursion_is_refused():
    module = parse("fn main(%x: f32[2, 3]) { let %f = fn(%a: f32[2, 3]) { Mul(%a, %x) }\n %f(%f(%x)) }")
    assert_same(list(runtime_outputs(to_proto(module), X).values()), [X["x"] ** 3])
    endless = parse("fn again(%x: f32[2]) -> f32[2] { @again(%x) }\nfn main(%x: f32[2]) { @again(%x) }")
    with pytest.raises(ExportError, match="recurs"):
        to_proto(endless)
