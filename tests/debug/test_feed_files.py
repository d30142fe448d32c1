from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from passlens.engine import compute
from passlens.engine.debug.verifying.feeds.archives import read_tensors, write_arrays
from passlens.engine.debug.verifying.feeds.inputs import feeds_for
from passlens.engine.debug.verifying.feeds.stored import holds_feeds
from passlens.engine.errors import ExecutionError
from passlens.engine.formats.text import parse

ONE = parse("fn main(%x: f32[n]) { Neg(%x) }")
TWO = parse("fn main(%x: f32[n], %x_mask: i32[n]) { Mul(%x, Cast(%x_mask, to=f32)) }")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(module, inputs):
    return [{name: value.tolist() for name, value in feed.items()} for feed in feeds_for(module, inputs).feeds]


def save(files):
    for name, value in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".pb"):
            onnx.save_tensor(numpy_helper.from_array(np.array(value)), name)
        else:
            np.save(name, value)
    return list(files)


def test_an_archive_may_lack_names_and_have_numpys_default_types():
    np.savez("in.npz", [0.1, 2], [1, 0])
    (feed,) = feeds_for(TWO, "in.npz").feeds
    assert (feed["x"].dtype, feed["x_mask"].dtype) == (np.float32, np.int32)
    assert compute(TWO, "in.npz").popitem()[1].tolist() == [np.float32(0.1), 0]


@pytest.mark.parametrize(
    "names",
    [
        ("x.npy", "x_mask.npy", "more/x.npy", "more/x_mask.npy"),
        ("x_2.npy", "x_mask_2.npy", "x_10.npy", "x_mask_10.npy"),
        ("2.x.npy", "2.x_mask.npy", "10.x.npy", "10.x_mask.npy"),
        ("set_2/input_0.pb", "set_2/input_1.pb", "set_10/input_0.pb", "set_10/input_1.pb"),
    ],
)
def test_files_of_one_array_are_grouped_into_feeds(names):
    paths = save(dict(zip((f"d/{name}" for name in names), ([1.0], [2], [3.0], [4]), strict=True)))
    expected = [{"x": [1], "x_mask": [2]}, {"x": [3], "x_mask": [4]}]
    assert read(TWO, paths) == expected
    assert sorted(read(TWO, "d"), key=lambda feed: feed["x"]) == expected


def test_each_file_is_a_feed_of_a_model_with_one_input_and_is_read_when_it_is_needed():
    save({"d/cat10.npy": [2.0], "d/cat9.npy": [1.0]})
    np.savez("more.npz", x=[3.0])
    assert read(ONE, ["d", Path("more.npz")]) == [{"x": [1]}, {"x": [2]}, {"x": [3]}]
    feeds = feeds_for(ONE, "d").feeds
    save({"d/cat10.npy": [5.0]})
    assert feeds[1]["x"].tolist() == [5]


def test_only_listed_files_go_by_their_order():
    paths = save({"d/b.npy": [1.0], "d/a.npy": [2]})
    assert read(TWO, paths) == [{"x": [1], "x_mask": [2]}]
    with pytest.raises(ExecutionError, match=r"cannot tell which input .*a\.npy.*x\.npy, x_mask\.npy"):
        read(TWO, "d")


def test_one_file_of_onnx_test_data_stands_for_its_set_and_outputs_are_ignored():
    save({"set/input_0.pb": [1.0], "set/input_1.pb": [2], "set/output_0.pb": [9.0]})
    assert read(TWO, "set/input_1.pb") == read(TWO, "set") == [{"x": [1], "x_mask": [2]}]


def test_a_tensor_that_names_its_input_goes_there():
    for number, (name, array) in enumerate({"x_mask": np.int32([2]), "x": np.float32([1])}.items()):
        onnx.save_tensor(numpy_helper.from_array(array, name), f"input_{number}.pb")
    assert read(TWO, ".") == [{"x": [1], "x_mask": [2]}]


def test_a_sequence_is_read_from_either_form():
    module, items = parse("fn main(%s: sequence<f32[?]>) { %s }"), [np.float32([1]), np.float32([2, 3])]
    write_arrays("in.npz", {"s": items})
    Path("input_0.pb").write_bytes(numpy_helper.from_list(items, "s").SerializeToString())
    for path in "in.npz", "input_0.pb":
        assert [item.tolist() for item in feeds_for(module, path).feeds[0]["s"]] == [[1], [2, 3]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.npy": [1.0]}, r"x\.npy: the input 'x_mask' is missing"),
        ({"x.npy": [1.0], "x_mask.npy": [0.5]}, "'x_mask' must be i32.*cannot hold its 0.5"),
        ({"x.npy": [1e300], "x_mask.npy": [1]}, "'x' must be f32.*cannot hold its 1e"),
        ({"x.npy": [[1.0]], "x_mask.npy": [1]}, r"'x' is f32\[1, 1\]; it must be f32\[n\]"),
        ({"x.npy": {"x": 1}, "x_mask.npy": [1]}, "Python objects, such as a dict"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(files, message):
    with pytest.raises(ExecutionError, match=message):
        read(TWO, save(files))


def test_what_holds_no_feed_is_refused():
    Path("empty").mkdir()
    Path("x.pb").write_text("not a tensor")
    np.savez("three.npz", 1, 2, 3)
    np.savez("pickled.npz", x=np.array([{}], object))
    Path("text.npz").write_text("x = 1")
    external = numpy_helper.from_array(np.float32([1]))
    onnx.external_data_helper.set_external_data(external, "text.npz")
    onnx.save_tensor(external, "external.pb")
    for path, message in {
        "empty": "holds no .npz",
        "x.pb": "cannot read x.pb as an ONNX TensorProto",
        "three.npz": "have no names, and there are 3 for 1",
        "external.pb": "in another file",
        **{name: f"cannot read {name}" for name in ("pickled.npz", "text.npz", "missing.npz", "missing.npy")},
    }.items():
        with pytest.raises(ExecutionError, match=message):
            read(ONE, path)


def test_a_dump_is_read_by_the_names_of_its_tensors_or_else_of_its_files():
    save({"dump/block/out.npy": [1], "dump/b.pb": [2]})
    onnx.save_tensor(numpy_helper.from_array(np.array([3]), "/c:0"), "dump/7.pb")
    write_arrays("dump/a.npz", {"file": np.array(4), "a/b:0": np.array(["x"], object), "s": [np.ones(1)]})
    found = {name: array.tolist() for name, array in read_tensors("dump").items()}
    assert found == {"block/out": [1], "b": [2], "/c:0": [3], "file": 4, "a/b:0": ["x"], "s.0": [1]}
    save({"dump/b.npy": [2]})
    with pytest.raises(ExecutionError, match="not the only file in dump that holds 'b'"):
        read_tensors("dump")


def test_inputs_are_told_from_models_when_they_are_dropped():
    save({"set/input_0.pb": [1.0], "dumps/x.npy": [1.0], "model.pb": [1.0]})
    Path("dumps/1.onnx").touch()
    dropped = ["set", "set/input_0.pb", "dumps/x.npy", "dumps", "model.pb"]
    assert list(map(holds_feeds, dropped)) == [True, True, True, False, False]


def test_the_option_repeats_and_no_output_replaces_a_file_of_its_folder(passlens):
    Path("a.ir").write_text("fn main(%x: f32[n]) { %x }")
    Path("b.ir").write_text("fn main(%x: f32[n]) { Abs(%x) }")
    save({"d/1.npy": [1.0], "negative.npy": [-1.0]})
    np.savez("d/2.npz", x=[2.0])
    assert passlens("diff", "a.ir", "b.ir", "--inputs", "d").exit_code == 0
    assert passlens("diff", "a.ir", "b.ir", "--inputs", "negative.npy", "--inputs", "d").exit_code == 1
    assert passlens("exec", "b.ir", "--inputs", "d", "--outputs", "d/2.npz").exit_code == 2
    assert np.load("d/2.npz")["x"].tolist() == [2]


def test_maps_are_written_as_a_table_and_its_keys():
    write_arrays("out.npz", {"scores": [{"cat": 0.25, "dog": 0.75}, {"cat": 1.0, "dog": 0.0}], "one": {7: 0.5}})
    found = {name: array.tolist() for name, array in read_tensors("out.npz").items()}
    assert found == {"scores": [[0.25, 0.75], [1, 0]], "scores.keys": ["cat", "dog"], "one": [0.5], "one.keys": [7]}
