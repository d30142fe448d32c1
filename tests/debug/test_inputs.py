import numpy as np
import onnx
import pytest

from passlens.engine.debug.verifying.feeds.inputs import feeds_for, seeded_feeds, seeded_values
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import TooManyIterations, bounded_turns, evaluate, execute
from passlens.engine.formats import load
from passlens.engine.formats.text import parse


def feeds_that_run(text, count=3):
    module = parse(text)
    feeds = seeded_feeds(module, count)
    for feed in feeds:
        execute(module, feed)
    return feeds


def test_token_ids_stay_within_their_table_and_masks_end_in_padding():
    feeds = feeds_that_run("""fn main(%ids: i64[batch, n], %attention_mask: i64[batch, n]) {
      Mul(Gather(random f32[500], Reshape(%ids, [0, -1])), Cast(%attention_mask, to=f32)) }""")
    assert len({feed["ids"].shape for feed in feeds}) == 3
    ids, mask = feeds[0].values()
    assert 0 <= ids.min() < 100 < ids.max() < 500
    assert mask[0].all() and mask[1, 0] == 1 and mask[1, -1] == 0


def test_a_tested_scalar_takes_both_branches():
    feeds = feeds_that_run("fn main(%x: f32[2], %sr: i64[]) { if Equal(%sr, 16000) { Neg(%x) } else { %x } }", 2)
    assert [int(feed["sr"]) for feed in feeds] == [16000, 8000]


def test_sizes_are_found_that_the_model_can_run():
    text = """fn main(%x: f32[n, 1, h, w]) {
      Add(%x, Resize(MaxPool(%x, kernel_shape=[32, 32], strides=[32, 32]), _, [1.0, 1.0, 32.0, 32.0])) }"""
    assert all(size % 32 == 0 for feed in feeds_that_run(text, 2) for size in feed["x"].shape[2:])
    assert feeds_that_run("fn main(%x: f32[?, ?]) { MatMul(%x, random f32[48, 2]) }")[0]["x"].shape[1] == 48


def test_a_state_shares_the_batch_though_no_name_says_so():
    feed = feeds_that_run("fn main(%x: f32[?, ?], %h: f32[2, ?, 4]) { Add(MatMul(%x, random f32[64, 4]), %h) }")[0]
    assert (feed["x"].shape, feed["h"].shape) == ((2, 64), (2, 2, 4))


def test_a_mask_spans_the_cached_tokens_and_the_new_ones():
    feed = feeds_that_run("""fn main(%x: f32[batch, n], %cache: f32[batch, past], %mask: f32[batch, total]) {
      Mul(Concat(%cache, %x, axis=1), %mask) }""")[0]
    assert feed["mask"].shape[1] == feed["x"].shape[1] + feed["cache"].shape[1] > 2


def test_lengths_fit_and_what_goes_into_a_logarithm_is_positive():
    feed = feeds_that_run("fn main(%x: f32[b, t], %lengths: i64[b]) { (Log(%x), Neg(%lengths)) }")[0]
    assert feed["lengths"].max() == feed["x"].shape[1] and feed["x"].min() > 0


def test_a_seed_gives_the_same_feed():
    module = parse("fn main(%x: f16[3], %s: sequence<i8[2]>, %scale: f32[] = f32(1)) { %x }")
    first, again, other = (seeded_feeds(module, seed=seed)[0] for seed in (1, 1, 2))
    assert list(first) == ["x", "s"] and (first["x"] == again["x"]).all() and (first["x"] != other["x"]).any()


def compared(signature, first, second):
    """The feeds for two bodies, and for each whether they differ on it."""
    a, b = (parse(f"fn main({signature}) {{ {body} }}") for body in (first, second))
    feeds = feeds_for(a, None, other=b).feeds

    def differ(feed):
        try:
            found = execute(b, feed).values()
        except ExecutionError:
            return True
        pairs = zip(execute(a, feed).values(), found, strict=True)
        return not all(x.shape == y.shape and np.allclose(x, y, 1e-4, 1e-5) for x, y in pairs)

    return feeds, list(map(differ, feeds))


def branching(signature, condition):
    return signature, *(f"if {condition} {{ {op}(%x) }} else {{ %x }}" for op in ("Sin", "Cos"))


X, ROWS = "%x: f32[1, 8]", "Gather(Shape(%x), 0)"
FAULTS = {
    "a mask by use": (f"{X}, %m: i64[1, 8]", "Mul(%x, Cast(%m, to=f32))", "%x"),
    "a mask as a penalty": (f"{X}, %m: f32[1, 8]", "Softmax(Add(%x, Mul(Sub(1.0, %m), -1e9)))", "Softmax(%x)"),
    "a boolean mask": (f"{X}, %m: bool[1, 8]", "Where(%m, %x, 0.0)", "%x"),
    "named like a mask": ("%mask: i64[1, 8]", "%mask", "Min(%mask, 1)"),
    "named like a scale": ("%scale: f32[4]", "Relu(%scale)", "Abs(%scale)"),
    "a length": (f"{X}, %n: i64[1]", "Where(Less([0, 1, 2, 3, 4, 5, 6, 7], %n), %x, 0.0)", "%x"),
    "the last row": ("%i: i64[1, 8]", "Gather(Range(0, 9000, 1), %i)", "Min(%i, 8998)"),
    "the first row": ("%i: i64[1]", "Gather(Range(0, 9000, 1), %i)", "Max(%i, 1)"),
    "a special id": ("%i: i64[1, 8]", "Where(Equal(%i, 103), 0, Gather(Range(0, 9000, 1), %i))", "%i"),
    "a far clip": (X, "Clip(%x, -30000.0, 65504.0)", "Max(%x, -30000.0)"),
    "a clip in the second": (X, "%x", "Min(%x, 5000.0)"),
    "a scaled clip": ("%x: f32[]", "Min(Div(%x, 255.0), 100.0)", "Div(%x, 255.0)"),
    "an inner clip": (X, "Min(MatMul(%x, random f32[8, 8]), 3000.0)", "MatMul(%x, random f32[8, 8])"),
    "strict or not": (X, "Greater(%x, 0.3)", "GreaterOrEqual(%x, 0.3)"),
    "a narrow band": ("%x: f32[]", "And(Greater(%x, 70.0), Less(%x, 70.5))", "And(Greater(%x, 70.0), Less(%x, 70.0))"),
    "halves": (X, "Round(%x)", "Floor(Add(%x, 0.5))"),
    "a guarded logarithm": (X, "Where(Greater(%x, 0.0), Log(%x), %x)", "Where(Greater(%x, 0.0), Log(%x), 0.0)"),
    "a shifted domain": (X, "Sqrt(Sub(-100.0, %x))", "Sub(-100.0, %x)"),
    "overflow": (X, "Softmax(%x)", "Div(Exp(%x), ReduceSum(Exp(%x)))"),
    "negative division": ("%i: i64[8]", "Mod(%i, 4)", "Mod(%i, 4, fmod=1)"),
    "a truncation": ("%x: f32[b, n]", "%x", "Slice(%x, [0], [512], [1])"),
    "a truncation at the front": ("%x: f32[b, n]", "Slice(%x, [-300], [9999999], [1])", "%x"),
    "a truncated batch": ("%x: f32[b, 4]", "%x", "Slice(%x, [0], [64], [0])"),
    "two truncations": ("%x: f32[n]", "Slice(%x, [0], [100])", "Slice(%x, [0], [101])"),
    "a derived size": ("%x: f32[n]", "Concat(%x, %x, axis=0)", "Slice(Concat(%x, %x, axis=0), [0], [999])"),
    "a window": ("%x: f32[n]", f"Min(Range(0, {ROWS}, 1), 256)", f"Range(0, {ROWS}, 1)"),
    "one size": branching("%x: f32[n]", f"Equal({ROWS}, 77)"),
    "a multiple": branching("%x: f32[n]", f"Equal(Mod({ROWS}, 8), 0)"),
    "three flags": branching(f"{X}, %p: bool[], %q: bool[], %r: bool[]", "And(And(Not(%p), %q), Not(%r))"),
    "a flag and a mode": branching(f"{X}, %p: bool[], %k: i64[]", "And(Not(%p), Equal(%k, 3))"),
    "an integer flag": branching(f"{X}, %p: i32[]", "Not(Cast(%p, to=bool))"),
    "a mean": branching("%x: f32[4000]", "Greater(ReduceMean(%x, keepdims=0), 50.0)"),
    "silence": branching(X, "Less(ReduceSum(Mul(%x, %x), keepdims=0), 1e-9)"),
    "all positive": branching("%x: f32[64]", "Greater(ReduceMin(%x, keepdims=0), 0.0)"),
    "a default": (f"{X}, %gain: f32[] = f32(1)", "Mul(%x, %gain)", "%x"),
    "a default flag": branching(f"{X}, %p: bool[] = bool(0)", "%p"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_some_feed_shows_the_fault(fault):
    feeds, differ = compared(*FAULTS[fault])
    assert any(differ) and len(feeds) <= 10


@pytest.mark.parametrize(
    "pair",
    [
        (X, "Exp(Log(%x))", "%x"),
        (X, "Mul(Exp(%x), Exp(%x))", "Exp(Mul(%x, 2.0))"),
        (X, "Sin(Asin(%x))", "%x"),
        (X, "Greater(Mul(%x, 0.1), 0.7)", "Greater(Div(%x, 10.0), 0.7)"),
        ("%i: i64[8], %j: i64[8]", "Div(Mul(%i, Neg(%j)), Neg(%j))", "%i"),
        ("%i: i64[8]", "Gather(Range(0, 9, 1), Add(%i, 2))", "Add(%i, 2)"),
        (
            f"{X}, %m: i64[1, 8]",
            "Softmax(Add(%x, Mul(Sub(1.0, Cast(%m, to=f32)), -10000.0)))",
            "Softmax(Where(Cast(%m, to=bool), %x, -1e9))",
        ),
    ],
)
def test_no_feed_parts_a_right_rewrite_from_its_model(pair):
    feeds, differ = compared(*pair)
    assert len(feeds) >= 3 and not any(differ)


def test_the_feeds_are_those_that_were_attempted_and_the_same_each_time():
    module, attempted = parse("fn main(%x: f32[b, n]) { Clip(%x, 0.0, 6.0) }"), []
    feeds = feeds_for(module, None, lambda feed: attempted.append(feed) or execute(module, feed)).feeds
    assert all(any(feed is each for each in attempted) for feed in feeds)
    assert [feed["x"].tolist() for feed in feeds] == [feed["x"].tolist() for feed in feeds_for(module, None).feeds]


def test_sizes_fit_both_models():
    first, second = parse("fn main(%x: f32[b, h, w]) { %x }"), parse("fn main(%y: f32[5, 9, w]) { %y }")
    found = feeds_for(first, None, other=second)
    assert {feed["x"].shape[:2] for feed in found.feeds} == {(5, 9)}
    assert found.remarks == ("only b=5, h=9 was tried, because the second model takes no other size",)
    first, second = (parse(f"fn main(%x: f32[b, n], %y: f32[b, {m}]) {{ (%x, %y) }}") for m in "mn")
    assert all(feed["x"].shape == feed["y"].shape for feed in feeds_for(first, None, other=second).feeds)


def test_an_open_size_that_does_not_run_is_remarked_on():
    found = feeds_for(parse("fn main(%x: f32[batch, 4]) { Reshape(%x, [1, 4]) }"), None)
    assert {feed["x"].shape for feed in found.feeds} == {(1, 4)}
    assert found.remarks == ("the model does not run at batch=2, although its signature leaves that size open",)
    assert feeds_for(parse("fn main(%x: f32[batch, 4]) { Neg(%x) }"), None).remarks == ()


def test_a_default_that_the_other_model_froze_is_not_varied():
    first = parse("fn main(%x: f32[2], %gain: f32[] = f32(3)) { Mul(%x, %gain) }")
    feeds = feeds_for(first, None, other=parse("fn main(%x: f32[2]) { Mul(%x, 3.0) }")).feeds
    assert all(feed.keys() == {"x"} for feed in feeds)


def test_a_dear_model_gets_few_feeds():
    module = parse("fn main(%x: f32[3000, 3000]) { MatMul(%x, %x) }")
    assert len(feeds_for(module, None, lambda _: {}).feeds) == 2


def counting_down(step, count=""):
    return load(
        onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 17]>
        g (float x) => (float y)
        <int64 many = {{21000}}, bool go = {{1}},
            float step = {{{step}}}, float zero = {{0}}> {{
          y = Loop({count}, go, x) <body = b (int64 turn, bool again, float v) => (bool more, float next) {{
            next = Sub(v, step)
            done = Equal(next, zero)
            more = Not(done)
          }}> }}""")
    )


def test_turns_are_bounded_in_each_run_and_only_in_the_block():
    module = counting_down(1)
    with bounded_turns(5):
        for _ in range(2):
            assert execute(module, {"x": 5.0})["y"] == 0
        with pytest.raises(TooManyIterations, match="after 5 turns"):
            execute(module, {"x": 6.0})
    assert execute(module, {"x": 6.0})["y"] == 0


def test_a_runtime_is_only_given_feeds_on_which_a_loop_ends():
    attempted = []
    found = feeds_for(counting_down(1), None, lambda feed: attempted.append(feed["x"].item()) or {})
    assert len(found.feeds) > 1 and all(x >= 1 and x % 1 == 0 for x in attempted)
    found = feeds_for(counting_down(0), None, lambda _: pytest.fail("it would hang"))
    assert found.remarks == ("a loop does not end on seeded inputs; give inputs on which it does",)


def test_a_long_loop_with_a_count_is_not_taken_for_an_endless_one():
    attempted = []
    seeded_feeds(counting_down(0, "many"), 2, attempt=lambda feed: attempted.append(feed) or {})
    assert len(attempted) == 2


def test_inner_values_suit_their_uses_and_agree_on_sizes():
    module = parse("""fn main(%x: f32[n, 4], %i: i64[n]) {
      Reshape(Mul(Log(Neg(%x)), Gather(random f32[5, 4], Abs(%i))), Shape(%x)) }""")
    refs = [ref for ref in module if ref.op.name in ("Neg", "Abs", "Shape")]
    results = []
    for number, bound in enumerate([{}, {}, {}, {}, {"n": 11}]):
        (result,) = evaluate(module, [module.result.id], seeded_values(refs, number, bound)).values()
        assert np.isfinite(result).all()
        results.append(result.shape)
    assert len(set(results)) == 5 and results[-1] == (11, 4)
