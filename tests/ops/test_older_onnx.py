"""What an older onnx cannot do is refused or done another way. .ci/run runs these with the oldest one."""

import numpy as np
import onnx
import pytest

from passlens import engine
from passlens.engine.errors import ExportError
from passlens.engine.formats.text import parse
from support.oracle import runtime_outputs

pytestmark = pytest.mark.skipif(not onnx.__version__.startswith("1.17."), reason="they are about the oldest onnx")


def test_text_is_not_written_with_rounded_weights(tmp_path):
    with pytest.raises(ExportError, match="rounds floats"):
        engine.save(parse("fn main(%x: f32[2]) { Add(%x, random f32[2]) }"), tmp_path / "m.onnxtxt")
    assert not list(tmp_path.iterdir())


def test_an_element_type_that_it_lacks_is_widened():
    model = engine.to_onnx(parse("fn main(%x: f32[]) { DequantizeLinear(i2[1, -2], %x) }"))
    (result,) = runtime_outputs(model, {"x": np.array(3, np.float32)}).values()
    assert result.tolist() == [3, -6]
