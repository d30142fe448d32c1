"""A trap is a small model on which a tempting rewrite is wrong."""

import random
import re

import numpy as np
import pytest

from fuzz.judge import Judge
from fuzz.sketch import Sketch
from fuzz.specimens import draw_feeds, settled

END = 2**63 - 1


def trap(inputs, *feeds, opset=18):
    """Makes a test of a function from a `Sketch` and its inputs to its results.

    `inputs` reads like "float32[n,3] bool[]". Each of `feeds` is the first input, or a tuple of the first few, and
    comes on top of random ones. A name that ends in a digit has that size in the first of those.
    """

    def as_test(build):
        @pytest.mark.filterwarnings("ignore::RuntimeWarning")
        def test():
            g = Sketch(opset)
            declared = re.findall(r"(\w+)\[(.*?)\]", inputs)
            values = [
                g.input(kind, [int(d) if d.isdigit() else d for d in dims.split(",") if d]) for kind, dims in declared
            ]
            results = build(g, *values)
            model = g.model(results if isinstance(results, list) else [results])
            drawn = draw_feeds(model, random.Random(0))[:3]
            given = [
                drawn[0] | {x.name: np.asarray(data, x.dtype) for x, data in zip(values, _several(feed), strict=False)}
                for feed in feeds
            ]
            specimen = settled(model, given + drawn)
            assert specimen, "the trap is no valid model"
            assert len(settled(model, given).feeds) == len(given) if given else True, "the trap fails on its own feeds"
            Judge(specimen, lenient=False).check_pipeline("default")

        return test

    return as_test


def _several(feed):
    return feed if isinstance(feed, tuple) else (feed,)
