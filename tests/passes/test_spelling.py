import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passlens.engine.errors import PassError
from passlens.engine.passes import all_passes, parse_pipeline


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("none", "none"),
        ("", "none"),
        (" fuse_ops , DEFUSEOPS,", "FuseOps,DefuseOps"),
        ("--dead-code-elimination", "DeadCodeElimination"),
        ("FuseOps(0)", "FuseOps(fuse_opt_level=0)"),
        ("DeadCodeElimination(inline_once=true, ignore_purity=False)", "DeadCodeElimination(inline_once=True)"),
        ("FuseOps()\r\nDefuseOps\r\n", "FuseOps,DefuseOps"),
    ],
)
def test_a_pipeline_is_read_as_it_was_meant(typed, meant):
    assert str(parse_pipeline(typed)) == meant


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("FuseOsp", "did you mean FuseOps"),
        ("FuseOps DefuseOps", "separate passes by commas"),
        ("FuseOps(level=1)", "no parameter level; it takes fuse_opt_level"),
        ("FuseOps(fuse_opt_level='high')", "fuse_opt_level of FuseOps must be an integer"),
        ("FuseOps(1, 2)", "too many arguments"),
        ("FuseOps(print('run'))", "cannot read the arguments"),
        ("FuseOps(" + "[" * 5000 + "]" * 5000 + ")", "cannot read the arguments"),
        ("FuseOps," * 5000, "longer than"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named(typed, message):
    with pytest.raises(PassError, match=message):
        parse_pipeline(typed)


def test_every_example_pipeline_prints_as_it_parses():
    for kind in all_passes():
        spelled = str(parse_pipeline(kind.example_pipeline or kind.name))
        assert kind.name in spelled and str(parse_pipeline(spelled)) == spelled


@given(st.lists(st.sampled_from([*"()[]{},='\"-*\\\0 1", "FuseOps", "fuse_opt_level", "none", "1e999", "lambda"])))
def test_any_text_gives_a_pipeline_or_a_clean_refusal(pieces):
    with contextlib.suppress(PassError):
        assert isinstance(str(parse_pipeline("FuseOps" + "".join(pieces))), str)


@pytest.mark.parametrize(
    ("typed", "fidelity"),
    [
        ("DeadCodeElimination(inline_once=true)", "exact"),
        ("DeadCodeElimination(ignore_purity=true)", "lossy"),
        ("ConvertNCHWToNHWC", "rounding"),
        ("ConvertNCHWToNHWC(nchw_to_nhwc_output_shape=true)", "lossy"),
    ],
)
def test_a_parameter_that_changes_the_results_makes_its_pass_lossy(typed, fidelity):
    (pass_,) = parse_pipeline(typed).passes
    assert pass_.fidelity.value == fidelity
