import numpy as np
import pytest

from passlens.engine.debug.verifying.feeds.archives import read_tensors, write_arrays
from passlens.engine.debug.verifying.feeds.inputs import seeded_feeds
from passlens.engine.errors import ExecutionError
from passlens.engine.execute import execute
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


def test_arrays_of_any_name_are_read_back(tmp_path):
    write_arrays(tmp_path / "a.npz", {"file": np.array(2), "a/b:0": np.array(["x"], object), "s": [np.ones(1)]})
    assert {name: array.tolist() for name, array in read_tensors(tmp_path / "a.npz").items()} == {
        "file": 2,
        "a/b:0": ["x"],
        "s.0": [1.0],
    }


def test_pickles_and_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "pickled.npz", x=np.array([{}], object))
    (tmp_path / "text.npz").write_text("x = 1")
    for name in ("pickled.npz", "text.npz", "missing.npz"):
        with pytest.raises(ExecutionError, match=f"cannot read .*{name}"):
            read_tensors(tmp_path / name)
