"""ImageDecoder reads only what ONNX lists. ONNX's own cases check the pixels."""

import io

import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image

from passlens import engine
from passlens.engine.errors import ExecutionError

PIXELS = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)


def encoded(format):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), format)
    return file.getvalue()


def decoded(data):
    ends = [helper.make_tensor_value_info(name, TensorProto.UINT8, None) for name in "xy"]
    graph = helper.make_graph([helper.make_node("ImageDecoder", ["x"], ["y"])], "decode", ends[:1], ends[1:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    return engine.compute(model, {"x": np.frombuffer(data, np.uint8)})["y"]


def test_a_listed_format_is_decoded():
    assert np.array_equal(decoded(encoded("PNG")), PIXELS)


@pytest.mark.parametrize("data", [encoded("GIF"), encoded("TGA"), encoded("BMP")[:-9], b""], ids=len)
def test_another_format_or_a_cut_file_gives_an_empty_image(data):
    assert decoded(data).shape == (0, 0, 3)


@pytest.mark.parametrize("side", [9000, 90000])
def test_a_header_cannot_claim_all_memory(side):
    with pytest.raises(ExecutionError, match="more than 67,108,864 pixels"):
        decoded(f"P6 {side} {side} 255 ".encode())
