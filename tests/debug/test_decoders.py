"""Faults that show only at some lengths of a decoder's cache."""

import pytest

from passlens import engine

DECODER = """fn main(%x: f32[batch, 1, n, 2], %cache: f32[batch, 1, seen, 2]) {{
  %start = Squeeze(Shape(%cache, start=2, end=3))
  %offset = Cast({}, to=f32)
  Concat(%cache, Add(%x, %offset), axis=2)
}}"""


def compared(offset):
    return engine.compare(engine.parse(DECODER.format("%start")), engine.parse(DECODER.format(offset)))


@pytest.mark.parametrize("offset", ["Max(%start, Squeeze(Shape(%x, start=1, end=2)))", "Mod(%start, 16)", "i64(3)"])
def test_seeded_feeds_have_an_empty_cache_a_short_one_and_a_long_one(offset):
    assert compared(offset).verify().differs


def test_a_cache_that_does_not_grow_is_never_empty():
    model = engine.parse(
        "fn main(%q: f32[b, 1, n, 2], %past_of_encoder: f32[b, 1, 2, m]) { MatMul(%q, %past_of_encoder) }"
    )
    assert 0 not in engine.run(model).verify().coverage.sizes["m"]
