"""Holding off the garbage collector takes nothing from the program that calls us."""

import gc
import weakref

import pytest

from passlens import engine
from passlens.engine.ir.garbage_collection import RARE_ENOUGH, _Pause


class Cycle:
    def __init__(self):
        self.itself = self


def is_collected_within(objects):
    made = [weakref.ref(Cycle()) for _ in range(10)]
    for _ in range(objects):
        Cycle()
    return any(each() is None for each in made)


@pytest.fixture(autouse=True)
def settled_collector():
    found = gc.get_threshold()
    gc.collect()
    gc.set_threshold(700)
    yield
    gc.set_threshold(*found)
    gc.enable()


def test_a_hold_that_never_ends_delays_collection_but_does_not_stop_it():
    with _Pause().held():
        assert not is_collected_within(10_000)
        assert is_collected_within(500_000)


@pytest.mark.parametrize(("is_enabled", "threshold"), [(True, 123), (False, 123), (True, 0)])
def test_overlapping_holds_and_an_error_leave_it_as_it_was(is_enabled, threshold):
    (gc.enable if is_enabled else gc.disable)()
    gc.set_threshold(threshold)
    pause = _Pause()
    with pytest.raises(KeyError), pause.held():
        pause.hold("another thread", True)
        raise KeyError
    assert not is_collected_within(10_000)
    pause.hold("another thread", False)
    assert (gc.isenabled(), gc.get_threshold()[0]) == (is_enabled, threshold)


def test_the_garbage_of_a_users_optimiser_is_collected_as_usual():
    seen = []
    engine.run("example:convnet", ["default", lambda proto: seen.append(is_collected_within(10_000))])
    assert seen == [True]


def test_a_hold_leaves_the_threshold_of_a_window_alone():
    gc.set_threshold(RARE_ENOUGH)
    with _Pause().held():
        assert gc.get_threshold()[0] == RARE_ENOUGH


def test_a_run_that_was_saved_and_exported_is_freed_without_a_collection(tmp_path):
    gc.disable()
    run = engine.run("example:convnet")
    run.save(tmp_path / "a.plrun")
    engine.save(run.result, tmp_path / "a.onnx")
    references = weakref.ref(run), weakref.ref(run.result)
    del run
    assert [each() for each in references] == [None, None]
