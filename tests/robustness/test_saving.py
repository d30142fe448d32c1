"""A save that fails, or that lands on files in use, loses nothing."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from passlens import engine
from passlens.engine.errors import ExportError, ModelError
from passlens.engine.formats import limits
from passlens.engine.formats.text import parse

resource = pytest.importorskip("resource")


def model(factor):
    return parse(f"fn main(%x: f32[4096]) {{ Mul(%x, f32{[factor] * 4096}) }}")


def factor_of(model):
    return next(iter(engine.compute(model, {"x": np.ones(4096, np.float32)}).values()))[0]


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def external(monkeypatch):
    """Has every model saved as one over 2 GB is."""
    monkeypatch.setattr(limits, "MAX_MESSAGE", 1000)


@pytest.mark.parametrize("name", ["out.onnx", "out.ir", "out.plrun"])
def test_a_full_disk_leaves_the_old_files(external, name):
    def save(factor):
        engine.run(model(factor)).save(name) if name.endswith(".plrun") else engine.save(model(factor), name)

    save(2)
    before, allowed = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, allowed[1]))
    try:
        with pytest.raises(ExportError, match="cannot write"):
            save(3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, allowed)
    assert contents() == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
def test_a_save_that_is_killed_halfway_leaves_the_old_files_and_no_others(external):
    engine.save(model(2), "out.onnx")
    engine.save(model(3), "new.ir")
    before = contents()
    script = """if True:
        import resource, signal
        from passlens import engine
        from passlens.engine.formats import limits, onnx
        module, limits.MAX_MESSAGE = engine.load("new.ir"), 1000
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        engine.save(module, "out.onnx")
    """
    assert subprocess.run([sys.executable, "-B", "-c", script]).returncode == -signal.SIGXFSZ
    assert contents() == before


def before_each_change_of_a_name(monkeypatch, hook):
    def hooked(change):
        return lambda *arguments, **options: hook() or change(*arguments, **options)

    for name in ("link", "replace", "unlink"):
        monkeypatch.setattr(os, name, hooked(getattr(os, name)))


def test_a_kill_between_any_two_renames_would_leave_a_whole_model(external, monkeypatch):
    engine.save(model(2), "out.onnx")
    seen = []
    before_each_change_of_a_name(monkeypatch, lambda: seen.append(factor_of("out.onnx")))
    engine.save(model(3), "out.onnx")
    assert (set(seen), seen) == ({2, 3}, sorted(seen))


@pytest.mark.parametrize("moment", range(6))
def test_two_writers_never_leave_one_graph_with_the_other_weights(external, monkeypatch, moment):
    def interrupt_once():
        if next(calls) == moment:
            engine.save(parse(f"fn main(%x: f32[4096]) {{ Add(%x, f32{[10] * 4096}) }}"), "out.onnx")

    calls = count()
    before_each_change_of_a_name(monkeypatch, interrupt_once)
    engine.save(model(3), "out.onnx")
    assert next(calls) > moment
    assert factor_of("out.onnx") in (3, 11)


def test_the_name_of_deleted_weights_is_not_given_to_others(external):
    engine.save(model(2), "out.onnx")
    shutil.copy("out.onnx", "m.bak")
    engine.save(model(3), "out.onnx")
    Path("out.onnx.data").unlink()
    engine.save(model(4), "out.onnx")
    with pytest.raises(ModelError, match="missing"):
        factor_of("m.bak")


@pytest.mark.parametrize("failing", range(12))
def test_a_rename_that_fails_leaves_the_old_files_or_the_new_model(external, monkeypatch, failing):
    def fail_once():
        if next(calls) == failing:
            raise OSError(errno.EIO, "Input/output error")

    engine.save(model(2), "out.onnx")
    before, calls = contents(), count()
    before_each_change_of_a_name(monkeypatch, fail_once)
    try:
        engine.save(model(3), "out.onnx")
    except ExportError:
        assert contents().items() >= before.items()
    else:
        assert factor_of("out.onnx") == 3


@pytest.mark.parametrize("what_lacks_nameless_files", ["nothing", "the kernel", "Python"])
def test_saves_where_there_are_no_links_work_and_stay_private(external, monkeypatch, what_lacks_nameless_files):
    if what_lacks_nameless_files == "the kernel":
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY, raising=False)  # which is how an old one takes it
    elif what_lacks_nameless_files == "Python":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    Path("out.onnx").touch(0o600)
    for factor in range(2, 7):
        engine.save(model(factor), "out.onnx")
        assert factor_of("out.onnx") == factor
        assert [path.stat().st_mode & 0o777 for path in Path().iterdir()] == [0o600] * factor


def test_a_private_model_stays_private_and_so_do_its_weights(external):
    Path("out.onnx").touch(0o600)
    for factor in (2, 3):
        engine.save(model(factor), "out.onnx")
        assert [path.stat().st_mode & 0o777 for path in Path().iterdir()] == [0o600] * factor


def test_an_open_model_outlives_its_files(external):
    engine.save(model(2), "out.onnx")
    opened = engine.load("out.onnx")
    engine.save(opened, "out.onnx")
    assert (factor_of("out.onnx"), set(contents())) == (2, {"out.onnx", "out.onnx.data"})
    Path("out.onnx.data").write_bytes(b"")
    Path("out.onnx").unlink()
    assert factor_of(opened) == 2


@pytest.mark.parametrize("keep", [shutil.copy, shutil.move])
@pytest.mark.parametrize("name", ["original.onnx", "out.onnx.bak", "m.bak"])
def test_the_weights_of_another_model_are_not_replaced(external, keep, name):
    engine.save(model(2), "out.onnx")
    keep("out.onnx", name)
    for factor in (3, 4, 3, 4):
        engine.save(model(factor), "out.onnx")
    assert (factor_of(name), factor_of("out.onnx"), len(contents())) == (2, 4, 5)


def test_a_link_stays_a_link(external):
    engine.save(model(2), "real.onnx")
    Path("link.onnx").symlink_to("real.onnx")
    engine.save(model(3), "link.onnx")
    assert Path("link.onnx").is_symlink()
    assert factor_of("real.onnx") == factor_of("link.onnx") == 3


def test_weights_are_not_parted_from_a_model_in_another_folder(external):
    Path("store").mkdir()
    engine.save(model(2), "store/real.onnx")
    Path("link.onnx").symlink_to("store/real.onnx")
    with pytest.raises(ExportError, match="link into another folder"):
        engine.save(model(3), "link.onnx")
    assert factor_of("store/real.onnx") == 2


def test_a_read_only_file_is_kept():
    engine.save(model(2), "out.onnx")
    Path("out.onnx").chmod(0o444)
    with pytest.raises(ExportError, match="read-only"):
        engine.save(model(3), "out.onnx")
    assert factor_of("out.onnx") == 2


def test_arrays_do_not_take_the_place_of_a_model(passlens):
    engine.save(model(2), "out.onnx")
    assert passlens("exec", "out.onnx", "--outputs", "out.onnx").exit_code == 2
    assert factor_of("out.onnx") == 2


def test_a_saved_run_cannot_name_a_file_to_write(passlens):
    Path("model.ir").write_text("fn main(%x: f32[n, 8]) { MatMul(%x, random f32[8, 8]) }")
    engine.run("model.ir", "MetaScheduleLayoutRewrite(database='tiles.json', tune=true)").save("run.plrun")
    Path("tiles.json").unlink()
    assert passlens("run", "run.plrun", "--dim", "n=2").exit_code == 0
    assert not Path("tiles.json").exists()
