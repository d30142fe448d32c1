"""A save that fails, or that lands on files in use, loses nothing."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from passlens import engine
from passlens.engine.errors import ExportError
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


def test_a_save_that_is_killed_halfway_leaves_the_old_model(external):
    engine.save(model(2), "out.onnx")
    engine.save(model(3), "new.ir")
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
    assert factor_of("out.onnx") == 2


def test_an_open_model_outlives_its_files(external):
    engine.save(model(2), "out.onnx")
    opened = engine.load("out.onnx")
    engine.save(opened, "out.onnx")
    assert (factor_of("out.onnx"), set(contents())) == (2, {"out.onnx", "out.onnx.data"})
    Path("out.onnx.data").write_bytes(b"")
    Path("out.onnx").unlink()
    assert factor_of(opened) == 2


@pytest.mark.parametrize("keep", [shutil.copy, shutil.move])
def test_the_weights_of_another_model_are_not_replaced(external, keep):
    engine.save(model(2), "out.onnx")
    keep("out.onnx", "original.onnx")
    for factor in (3, 4):
        engine.save(model(factor), "out.onnx")
    assert (factor_of("original.onnx"), factor_of("out.onnx"), len(contents())) == (2, 4, 4)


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
