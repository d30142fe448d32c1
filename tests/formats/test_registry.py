"""The records of formats, and what derives from them."""

import pytest

from passlens.engine import formats
from passlens.engine.errors import ExportError, ModelError, PasslensError
from passlens.engine.formats import FORMATS, Format, text
from passlens.engine.targets import TARGETS, UNRESTRICTED


@pytest.fixture
def written():
    """Registers a format, and gives the targets that it was asked to write for."""
    targets = []

    def write(module, path, target):
        targets.append(target)
        path.write_text("TOY" + text.to_text(module))

    def read(data, options):
        return text.parse(bytes(data[3:]).decode())

    FORMATS.add(Format("Toy", (".toy",), read, write, lambda head: head.startswith(b"TOY")))
    yield targets
    FORMATS.remove("Toy")


def test_a_new_format_is_read_written_listed_and_recognised(written, tmp_path):
    module = text.parse("fn main(%x: f32[2]) { Relu(%x) }")
    formats.save(module, tmp_path / "a.TOY", 13)
    assert written == [UNRESTRICTED.at(13)]
    assert text.to_text(formats.load(tmp_path / "a.TOY")) == text.to_text(module)
    with pytest.raises(ExportError, match=r"\.ir or \.toy"):
        formats.save(module, tmp_path / "a.txt")
    with pytest.raises(ModelError, match=r"is a Toy model; give it the ending \.toy"):
        formats.load((tmp_path / "a.TOY").rename(tmp_path / "a.onnx"))


@pytest.mark.parametrize(("name", "ending"), [("ONNX", ".new"), ("New", ".onnx")])
def test_a_name_or_an_ending_is_given_once(name, ending):
    before = dict(FORMATS)
    with pytest.raises(PasslensError, match="another"):
        FORMATS.add(Format(name, (ending,), FORMATS["ONNX"].read))
    assert dict(FORMATS) == before


def test_the_ending_picks_the_format_and_its_runtime():
    names = ["a.ONNX", "a.onnxtxt", "a.tflite", "a.circle", "a.ir", "a.bin"]
    runtimes = ["onnxruntime", "onnxruntime", "litert", None, None, "onnxruntime"]
    assert [formats.format_of(name).runtime for name in names] == runtimes


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(PasslensError, match="no target called onx; did you mean onnx"):
        TARGETS.named("onx")
