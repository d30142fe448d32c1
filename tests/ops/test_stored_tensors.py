"""How narrow types are stored, against the installed onnx where it knows them, and against worked examples."""

import numpy as np
import pytest
from onnx import TensorProto, defs, helper, numpy_helper

from passlens.engine.ir import dtypes, packing
from passlens.engine.ops.onnx import tensors

NARROW = ["bf16", "f8e4m3fn", "f8e5m2fnuz", "f6e2m3", "f6e3m2", "f4e2m1", "i4", "u4", "i2", "u2"]


@pytest.mark.parametrize(
    ("name", "values", "data"),
    [("i4", [1, -2, 7], b"\xe1\x07"), ("u2", [1, 2, 3, 0, 2], b"\x39\x02"), ("bf16", [1, -2], b"\x80\x3f\x00\xc0")],
)
def test_the_first_element_takes_the_lowest_bits(name, values, data):
    array = np.array(values).astype(dtype := dtypes.dtype_of(name))
    assert tensors.to_proto(array).raw_data == data
    assert packing.unpacked(data, dtype, array.shape).tolist() == values
    typed = TensorProto(dims=array.shape, int32_data=np.frombuffer(data, f"u{dtype.itemsize}").tolist())
    assert tensors.from_typed_field(typed, dtype).tolist() == values


@pytest.mark.skipif(defs.onnx_opset_version() < 29, reason="an older onnx does not know all these types")
@pytest.mark.parametrize("shape", [(), (0, 2), (5,), (3, 6)])
@pytest.mark.parametrize("name", NARROW)
def test_they_are_stored_as_onnx_stores_them(name, shape):
    dtype = dtypes.dtype_of(name)
    array = np.asarray(np.random.default_rng(0).integers(-2, 4, shape)).astype(dtype).T
    data = numpy_helper.from_array(array).raw_data
    assert packing.packed(array) == data
    assert packing.unpacked(data, dtype, array.shape).tolist() == array.tolist()
    typed = helper.make_tensor("t", dtypes.onnx_code(dtype), array.shape, array.ravel())
    assert tensors.from_typed_field(typed, dtype).tolist() == array.tolist()
