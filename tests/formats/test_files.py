import contextlib
import errno

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passlens.engine import formats
from passlens.engine.errors import ExportError, ModelError, PasslensError
from passlens.engine.formats import files
from passlens.engine.formats.onnx import from_bytes, to_proto
from passlens.engine.ir import Refusal
from support.models import model

TEXT = """g (float[2,2] x) => (float[2,2] y) <float[2,2] w = {1, -2, 3, 0.5}> {
  a = MatMul(x, w) b = Transpose<perm = [1, 0]>(a) c = Softmax<axis = 0>(b) y = Clip<min = 0.1>(c) }"""
GOOD = model(TEXT, 10).SerializeToString()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (GOOD[:-25], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html>", "web page"),
        (b"PK\x03\x04 and so on", "PyTorch"),
        (model(TEXT.replace("(x, w)", "(b, w)")).SerializeToString(), "cycle"),
        (model(TEXT.replace("(x, w)", "(nowhere, w)")).SerializeToString(), "nowhere"),
        (model(TEXT.replace("b = ", "a = ")).SerializeToString(), "a is defined twice"),
        (model(TEXT.replace("float[2,2] w", "float[100000000000,2] w")).SerializeToString(), "tensor w"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, data, cause):
    (tmp_path / "in.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=f"in.onnx.*{cause}"):
        formats.load(tmp_path / "in.onnx")


@settings(max_examples=400)
@given(st.integers(0, len(GOOD) - 1), st.integers(0, 255))
def test_no_damaged_byte_gives_a_traceback(position, byte):
    damaged = bytearray(GOOD)
    damaged[position] = byte
    with contextlib.suppress(PasslensError):
        assert to_proto(from_bytes(memoryview(damaged))).graph.output


def test_text_that_nests_too_deep_is_refused(tmp_path):
    (tmp_path / "m.onnxtxt").write_text("g (" + "seq(" * 100_000)
    with pytest.raises(ModelError, match="nested"):
        formats.load(tmp_path / "m.onnxtxt")


def with_external_weights(path, location):
    proto = model(TEXT, 10)
    (weight,) = proto.graph.initializer
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


def weight_of(module):
    return next(ref for ref in module if ref.node.value_name == "w")


def test_missing_weights_can_be_located_or_done_without(tmp_path):
    path = with_external_weights(tmp_path / "model" / "m.onnx", "w.bin")
    with pytest.raises(formats.MissingWeights) as caught:
        formats.load(path)
    assert caught.value.path == path.with_name("w.bin")
    bare = formats.load(path, without_weights=True)
    with pytest.raises(Refusal):
        weight_of(bare).array.sum()
    with pytest.raises(ModelError, match="is missing"):
        formats.save(bare, tmp_path / "out.onnx")
    np.ones(4, np.float32).tofile(tmp_path / "w.bin")
    assert weight_of(formats.load(path, weights_folder=tmp_path)).array.sum() == 4


@pytest.mark.parametrize("location", ["../w.bin", "..\\w.bin", "link.bin", "up/w.bin", "{}/w.bin"])
def test_weights_never_come_from_outside_the_folder(tmp_path, location):
    np.ones(4, np.float32).tofile(tmp_path / "w.bin")
    path = with_external_weights(tmp_path / "model" / "m.onnx", location.format(tmp_path))
    path.with_name("link.bin").symlink_to(tmp_path / "w.bin")
    path.with_name("up").symlink_to(tmp_path)
    with pytest.raises(ModelError, match="outside"):
        formats.load(path)


@pytest.mark.parametrize("location", ["w" * 300, "w\0", ".", "loop"], ids=["long", "zero", "folder", "loop"])
def test_a_name_that_no_file_of_weights_can_have(tmp_path, location):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ModelError):
        formats.load(with_external_weights(tmp_path / "m.onnx", location))


def test_a_cache_may_link_the_model_and_its_weights_to_blobs(tmp_path):
    blob = with_external_weights(tmp_path / "blobs" / "1", "w.bin")
    np.ones(4, np.float32).tofile(blob.with_name("2"))
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "m.onnx").symlink_to(blob)
    (tmp_path / "snapshot" / "w.bin").symlink_to(blob.with_name("2"))
    assert weight_of(formats.load(tmp_path / "snapshot" / "m.onnx")).array.sum() == 4


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "out").write_text("precious")
    with pytest.raises(ExportError, match="No space"), files.writing(tmp_path / "out") as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "precious"}
