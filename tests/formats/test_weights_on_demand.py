"""Weights stay in their file until they are needed, and a file that changes meanwhile never gives a wrong result."""

import io
import os
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from passlens import engine
from passlens.engine import formats
from passlens.engine.errors import FileChanged, PasslensError
from passlens.engine.formats import files, tensor_bytes
from passlens.engine.formats.tensor_bytes import write_tensor
from passlens.engine.ir import Tensor, TensorType, dtypes, open_file
from passlens.engine.ir.open_file import OpenFile
from passlens.engine.ir.packing import packed
from passlens.engine.ops import Concat, Mul, Transpose
from passlens.engine.view.pages.tensors import tensor_summary
from support.flatbuffer_models import Model, const, fed

pytestmark = pytest.mark.skipif(not open_file.CAN_STAY_OPEN, reason="files are read whole here")

SIZE = 160
X = {"x": np.linspace(-1, 1, SIZE, dtype=np.float32)[None]}


@pytest.fixture(autouse=True)
def on_demand(monkeypatch):
    monkeypatch.setattr(tensor_bytes, "_LARGE_FILE", 1)
    with files.leaving_weights_in_files():
        yield


@pytest.fixture
def bytes_read(monkeypatch):
    counts, read_into = [], OpenFile.read_into

    def counting(file, buffer, start):
        counts.append(len(buffer))
        read_into(file, buffer, start)

    monkeypatch.setattr(OpenFile, "read_into", counting)
    return counts


def two_layers(weights, size=SIZE, scale=0.5):
    nodes = [
        helper.make_node("MatMul", ["x", "a"], ["p"]),
        helper.make_node("Mul", ["p", "scale"], ["q"]),
        helper.make_node("Tanh", ["q"], ["r"]),
        helper.make_node("Transpose", ["b"], ["turned"]),
        helper.make_node("MatMul", ["r", "turned"], ["s"]),
        helper.make_node("MatMul", ["s", "c"], ["y"]),
    ]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size])] for name in "xy")
    graph = helper.make_graph(nodes, "g", *ends, [*weights, numpy_helper.from_array(np.float32(scale), "scale")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def written(path, seed=0, external=False, scale=0.5):
    """Returns what the model computes from X."""
    a, b, c = arrays = np.random.default_rng(seed).normal(0, 0.1, (3, SIZE, SIZE)).astype(np.float32)
    proto = two_layers(map(numpy_helper.from_array, arrays, "abc"), scale=scale)
    onnx.save(proto, path, save_as_external_data=external, location=f"{path.name}.data")
    return np.tanh(X["x"] @ a * scale) @ b.T @ c


def assert_computes(model, expected):
    np.testing.assert_allclose(engine.prepare(formats.load(model)).run(X)["y"], expected, atol=1e-5)


@pytest.mark.parametrize("external", [False, True])
def test_a_run_reads_next_to_none_of_the_weights(tmp_path, bytes_read, external):
    expected = written(tmp_path / "m.onnx", external=external)
    result = engine.run(tmp_path / "m.onnx").result
    assert result.call_count == 4
    assert sum(bytes_read) < 4 * SIZE * SIZE * 0.7
    engine.save(result, tmp_path / "out.onnx")
    assert_computes(tmp_path / "out.onnx", expected)


@pytest.mark.parametrize("start", [b"", np.arange(1, 2000, dtype=np.float32).tobytes() + b"\1\1\1\1"], ids=len)
def test_a_model_larger_than_memory_runs_and_shows_its_memory(tmp_path, bytes_read, passlens, start):
    size = 60_000
    weights = [TensorProto(name=name, dims=[size, size], data_type=1, data_location=1) for name in "abc"]
    with (tmp_path / "data").open("wb") as file:
        for at, weight in enumerate(weights):
            weight.external_data.add(key="location", value="data")
            weight.external_data.add(key="offset", value=str(file.seek(at * 4 * size * size)))
            file.write(start[4 * at :])
        file.truncate(3 * 4 * size * size)
    onnx.save(two_layers(weights, size), tmp_path / "m.onnx")
    assert passlens("run", "m.onnx").exit_code == 0
    assert "40.2 GiB" in passlens("memory", "m.onnx").stdout
    assert sum(bytes_read) < 2 << 20
    (*_, summary) = (tensor_summary(ref.tensor) for ref in formats.load("m.onnx") if ref.is_const)
    assert summary.startswith("in a sample of" if start else "all 0")


def overwrite(path, other):
    path.write_bytes(other.read_bytes())


def overwrite_under_the_old_time(path, other):
    old = path.stat()
    overwrite(path, other)
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))


def two_models(folder, external):
    expected = written(folder / "m.onnx", external=external, scale=3)
    written(folder / "n.onnx", seed=1, external=external, scale=3)
    return expected, *(folder / f"{name}.onnx{'.data' if external else ''}" for name in "mn")


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", [overwrite, overwrite_under_the_old_time, lambda path, _: os.truncate(path, 9)])
def test_a_file_that_is_written_to_is_noticed(tmp_path, change, external):
    _, path, other = two_models(tmp_path, external)
    module, run = formats.load(tmp_path / "m.onnx"), engine.run(tmp_path / "m.onnx")
    change(path, other)
    for action in (
        lambda: engine.run(module),
        lambda: engine.prepare(module).run(X),
        lambda: engine.save(module, tmp_path / "out.onnx"),
        lambda: run.save(tmp_path / "out.plrun"),
        lambda: run.verify(judge="numpy"),
        run.verdicts,
    ):
        with pytest.raises(PasslensError, match=f"{path.name} was changed after it was opened"):
            action()
    assert not list(tmp_path.glob("out*"))
    assert "was changed" in tensor_summary(next(ref.tensor for ref in module if ref.is_const and ref.tensor.stored))


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda path, other: other.replace(path),
        lambda path, _: path.unlink(),
        lambda path, _: path.rename(path.with_name("elsewhere")),
        lambda path, _: path.chmod(0o400),
    ],
)
def test_a_file_that_is_replaced_or_moved_keeps_its_weights(tmp_path, change, external):
    expected, path, other = two_models(tmp_path, external)
    module = formats.load(tmp_path / "m.onnx")
    change(path, other)
    run = engine.run(module)
    assert_computes(run.result, expected)
    assert run.verify(X).holds


def test_a_model_and_a_saved_run_can_be_saved_over_themselves(tmp_path, passlens):
    expected = written(tmp_path / "m.onnx")
    for arguments in (("m.onnx", "-o", "m.onnx", "--save", "r.plrun"), ("r.plrun", "--save", "r.plrun")):
        assert passlens("run", *arguments, "--no-verify").exit_code == 0
    assert_computes(tmp_path / "m.onnx", expected)
    (tmp_path / "m.onnx").unlink()
    assert_computes(engine.run(tmp_path / "r.plrun").result, expected)


def test_saving_over_a_model_leaves_its_data_file_alone(tmp_path, passlens, monkeypatch):
    expected = written(tmp_path / "m.onnx", external=True)
    shutil.copy(tmp_path / "m.onnx", tmp_path / "copy.onnx")
    monkeypatch.setattr("passlens.engine.formats.limits.MAX_MESSAGE", 9000)
    assert passlens("run", "m.onnx", "-o", "m.onnx").exit_code == 0
    assert len(list(tmp_path.glob("*.data"))) == 2
    assert_computes(tmp_path / "m.onnx", expected)
    assert_computes(tmp_path / "copy.onnx", expected)


def test_files_beyond_those_that_stay_open_are_checked_too(tmp_path, monkeypatch):
    monkeypatch.setattr(open_file, "_MAX_OPEN", 0)
    for name in "ab":
        (tmp_path / name).write_bytes(name.encode() * 9)
    file = OpenFile(tmp_path / "a")
    assert file.read(2, 3) == b"aaa"
    (tmp_path / "b").replace(tmp_path / "a")
    with pytest.raises(FileChanged):
        file.read(2, 3)


def test_the_buffers_of_a_tflite_model_stay_in_the_file(tmp_path, bytes_read):
    model, weight = Model(), np.random.default_rng(0).normal(size=(900, SIZE)).astype(np.float32)
    model.op("FULLY_CONNECTED", [fed(X["x"]), const(weight)], kind="FullyConnected")
    (tmp_path / "m.tflite").write_bytes(model.to_bytes())
    module = formats.load(tmp_path / "m.tflite")
    assert sum(bytes_read) < weight.nbytes / 4
    (found,) = engine.prepare(module).run(model.feed).values()
    np.testing.assert_allclose(found, X["x"] @ weight.T, atol=1e-4)


@pytest.mark.parametrize("name", ["f32", "f16", "i4", "u2"])
def test_a_stored_tensor_is_like_its_array(tmp_path, name):
    rng = np.random.default_rng(0)
    array = rng.integers(0, 4, (131, 257)).astype(dtypes.dtype_of(name))
    (tmp_path / "data").write_bytes(b"odd" + packed(array))
    stored = Tensor.at(OpenFile(tmp_path / "data"), 3, TensorType(array.dtype, array.shape))
    assert stored == Tensor(array) and hash(stored) == hash(Tensor(array))
    for start, end in np.sort(rng.integers(0, array.size, (20, 2))).tolist():
        assert stored.elements(start, end).tolist() == array.ravel()[start:end].tolist()
    write_tensor(copy := io.BytesIO(), stored)
    assert copy.getvalue() == packed(array)
    array[100, 0] = (int(array[100, 0]) + 1) % 4
    assert stored != Tensor(array)


@pytest.mark.parametrize("scale_shape", [(), (300,), (300, 1), (1, 300), (300, 300)])
def test_a_derivation_by_rows_gives_the_elements_of_the_whole(scale_shape):
    rng, square = np.random.default_rng(0), TensorType(dtypes.FLOAT64, (300, 300))
    weight, scale = rng.normal(size=(300, 300)), np.asarray(rng.normal(size=scale_shape))
    turned = Tensor.derived(Transpose(perm=(1, 0)), [Tensor(weight)], square)
    scaled = Tensor.derived(Mul(), [turned, Tensor(scale)], square)
    for axis in (0, 1):
        expected = np.concatenate([weight.T * scale, weight], axis)
        joined = Tensor.derived(Concat(axis=axis), [scaled, Tensor(weight)], square.with_shape(expected.shape))
        assert np.array_equal(np.concatenate(list(joined.chunks())), expected.ravel())
        assert np.array_equal(np.sort(np.concatenate(list(joined.unordered_chunks()))), np.sort(expected.ravel()))


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("last", [1, 0.9])
def test_a_scale_is_folded_unless_the_last_element_would_overflow(dtype, last):
    kind = dtypes.dtype_of(dtype)
    weight = np.full((400, 400), 0.3, kind)
    weight[-1, -1] = np.finfo(kind).max / 3.9 * last
    proto = two_layers([numpy_helper.from_array(weight, "a")], 400)
    del proto.graph.node[2:]
    proto.graph.node[1].output[0] = "y"
    proto.graph.initializer[1].CopyFrom(numpy_helper.from_array(np.array(4, kind), "scale"))
    for end in (*proto.graph.input, *proto.graph.output):
        end.type.tensor_type.elem_type = dtypes.onnx_code(kind)
    result = engine.run(proto).result
    assert result.call_count == (2 if last == 1 else 1)
    if last < 1:
        (folded,) = (ref.tensor for ref in result if ref.is_const)
        assert folded.derivation and np.array_equal(folded.array, weight * 4)
