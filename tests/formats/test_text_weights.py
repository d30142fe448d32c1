"""IR text that names its weights in a file beside it."""

import numpy as np
import pytest

from passlens import engine
from passlens.engine.errors import ModelError
from passlens.engine.formats import MissingWeights
from passlens.engine.formats.text import parse, to_text, weight_file

MODEL = """fn main(%x: f32[1, 8]) {
  %w = random f32[8, 8]
  (LeakyRelu(MatMul(%x, %w), alpha=0.25) <name="\\u0000">, random i4[33], random i8[5, 5] quant(scale=0.5), f32[1, 2])
}"""


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr(weight_file, "LEAST_BYTES", 100)
    engine.save(parse(MODEL), path := tmp_path / "m.ir")
    return path


def test_small_weights_stay_in_the_text(tmp_path):
    engine.save(parse(MODEL), tmp_path / "m.ir")
    assert [path.name for path in tmp_path.iterdir()] == ["m.ir"]


def test_the_text_is_edited_and_read_back(saved):
    text = saved.read_text()
    assert 'external(file="m.ir.data", offset=0) f32[8, 8]' in text and "f32[1, 2]" in text
    saved.write_text(text.replace("0.25", "0.5"))
    assert to_text(engine.load(saved), whole=True) == to_text(parse(MODEL.replace("0.25", "0.5")), whole=True)


def test_saving_again_keeps_the_weights_of_a_copy(saved):
    (copy := saved.with_name("copy.ir")).write_text(saved.read_text())
    engine.save(engine.load(saved), saved)
    assert len([*saved.parent.glob("*.data")]) == 1
    engine.save(engine.run(saved, "SetConstant(w, 3)").result, saved)
    assert to_text(engine.load(copy), whole=True) == to_text(parse(MODEL), whole=True)
    assert any(ref.is_const and np.all(ref.array == 3) for ref in engine.load(saved))


def test_a_file_that_numpy_wrote(tmp_path):
    np.arange(6, dtype="<f4").tofile(tmp_path / "w.bin")
    (tmp_path / "m.ir").write_text('fn main() { Neg(external(file="w.bin", offset=8) f32[2, 2]) }')
    assert engine.compute(engine.load(tmp_path / "m.ir"), {})["output"].tolist() == [[-2, -3], [-4, -5]]


@pytest.mark.parametrize(
    ("tensor", "reason"),
    [
        ('(file="../other.bin") f32[2]', "outside the model's folder"),
        ('(file="link.bin") f32[2]', "outside the model's folder"),
        ('(file="{other}") f32[2]', "outside the model's folder"),
        ('(file="w.bin", offset=4) f32[2]', "has 8 bytes"),
        ('(file="w.bin", offset=-4) f32[1]', "count of bytes"),
        ('(file="w.bin") string[1]', "strings"),
        ('(file="w.bin") f32[n]', "must be numbers"),
        ("(offset=0) f32[2]", "file"),
    ],
)
def test_what_cannot_be_read(tmp_path, tensor, reason):
    (folder := tmp_path / "model").mkdir()
    for path in (other := tmp_path / "other.bin"), folder / "w.bin":
        path.write_bytes(bytes(8))
    (folder / "link.bin").symlink_to(other)
    (folder / "m.ir").write_text(f"fn main() {{ external{tensor.format(other=other.as_posix())} }}")
    with pytest.raises(ModelError, match=reason):
        engine.load(folder / "m.ir")


def test_missing_weights(saved, tmp_path):
    (tmp_path / "moved").mkdir()
    (tmp_path / "m.ir.data").rename(tmp_path / "moved/m.ir.data")
    with pytest.raises(MissingWeights, match=r"m\.ir\.data"):
        engine.load(saved)
    with pytest.raises(MissingWeights):
        parse(saved.read_text())  # text that lies in no folder reads no file
    assert engine.load(saved, without_weights=True).call_count == 2
    assert engine.load(saved, weights_folder=tmp_path / "moved").call_count == 2
