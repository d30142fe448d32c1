"""Levels, contexts and instruments."""

from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest

from passlens.engine.errors import PassError
from passlens.engine.formats.text import parse
from passlens.engine.passes import parse_pipeline
from passlens.engine.passes.functional.dead_code import DeadCodeElimination
from passlens.engine.passes.functional.expressions import DeDup
from passlens.engine.passes.grouping.fuse_ops import DefuseOps, FuseOps
from passlens.engine.passes.memory.usage import AnnotateUsedMemory
from passlens.engine.rewrite import Instrument, Pass, PassContext, Sequential

MODULE = parse("fn main(%x: f32[2]) { Neg(%x) }")


class Log(Instrument):
    def __init__(self, events, label="", vetoes=()):
        self.events, self.label, self.vetoes = events, label, vetoes

    def enter(self):
        self.events.append(f"{self.label}enter")

    def exit(self):
        self.events.append(f"{self.label}exit")

    def should_run(self, module, pass_):
        self.events.append(f"{self.label}ask {pass_.name}")
        return pass_.name not in self.vetoes

    def before(self, module, pass_):
        self.events.append(f"{self.label}before {pass_.name}")

    def after(self, module, pass_):
        self.events.append(f"{self.label}after {pass_.name}")


def names_run(pass_, **settings):
    events = []
    with PassContext(instruments=[Log(events)], **settings):
        pass_(MODULE)
    names = [event.removeprefix("after ") for event in events if event.startswith("after")]
    return [name for name in names if name not in ("Sequential", "Pipeline")]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["DeDup", "DeadCodeElimination"]),
        ({"opt_level": 0}, ["DeDup"]),
        ({"opt_level": 3}, ["DeDup", "DeadCodeElimination", "DefuseOps"]),
        ({"opt_level": 0, "required": ["DefuseOps"]}, ["DeDup", "DefuseOps"]),
        ({"required": ["DeDup"], "disabled": ["DeDup"]}, ["DeadCodeElimination"]),
    ],
)
def test_a_sequential_runs_members_by_level(settings, expected):
    assert names_run(Sequential([DeDup(), DeadCodeElimination(), DefuseOps()]), **settings) == expected


def test_required_passes_run_first_every_time_whatever_their_level():
    twice = Sequential([AnnotateUsedMemory(), AnnotateUsedMemory()])
    assert names_run(twice, opt_level=0) == ["FuseOps", "ToANormalForm", "AnnotateUsedMemory"] * 2
    assert AnnotateUsedMemory().info == ("AnnotateUsedMemory", 0, ("FuseOps", "ToANormalForm"), False)


def test_a_direct_call_and_a_named_pass_ignore_levels():
    assert names_run(DefuseOps(), opt_level=0) == names_run(parse_pipeline("DefuseOps"), opt_level=0) == ["DefuseOps"]


def test_a_pass_leaves_its_input_alone():
    before = dict(MODULE.nodes)
    assert FuseOps()(MODULE).nodes != before
    assert MODULE.nodes == before


def test_all_instruments_are_asked_in_order_and_one_no_skips():
    events = []
    with PassContext(instruments=[Log(events, "a ", vetoes=["FuseOps"]), Log(events, "b ")]):
        assert FuseOps()(MODULE).nodes == MODULE.nodes
        DeDup()(MODULE)
    kinds = ["enter", "ask FuseOps", "ask DeDup", "before DeDup", "after DeDup", "exit"]
    assert events == [f"{label} {kind}" for kind in kinds for label in "ab"]


def test_nobody_is_asked_about_a_required_pass():
    events = []
    with PassContext(required=["FuseOps"], instruments=[Log(events, vetoes=["FuseOps"])]):
        FuseOps()(MODULE)
    assert events == ["enter", "before FuseOps", "after FuseOps", "exit"]


def test_contexts_nest_and_belong_to_their_thread():
    with PassContext(opt_level=3), ThreadPoolExecutor(1) as pool:
        with PassContext(opt_level=1):
            assert PassContext.current().opt_level == 1
        assert PassContext.current().opt_level == 3
        assert pool.submit(PassContext.current).result().opt_level == 2


def test_an_unknown_config_key_is_an_error():
    with pytest.raises(PassError, match="there is no config key 'depth'"):
        PassContext(config={"depth": 1})


def test_a_parameter_may_be_any_kind_of_tuple():
    class Tiling(Pass):
        tile: tuple[int, ...] = ()

    assert Tiling(tile=namedtuple("Size", "rows columns")(2, 3)).tile == (2, 3)
