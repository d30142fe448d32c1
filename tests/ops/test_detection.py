"""The kernels of detectors' operators against ONNX Runtime, over random attributes and shapes."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support.single import assert_like_runtime, normal

flags, sides = st.integers(0, 1), st.integers(2, 7)


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["zeros", "border", "reflection"]),
    flags,
    st.lists(sides, min_size=2, max_size=3),
)
def test_grid_sample(mode, padding, align_corners, lengths):
    lengths = lengths[:2] if mode == "cubic" else lengths
    operands = [normal(2, 3, *lengths), normal(2, *lengths[::-1], len(lengths)) * 1.5]
    assert_like_runtime("GridSample", operands, opset=20, mode=mode, padding_mode=padding, align_corners=align_corners)


@given(st.sampled_from(["avg", "max"]), st.sampled_from(["half_pixel", "output_half_pixel"]), st.integers(0, 2), sides)
def test_roi_align(mode, transformation, ratio, count):
    corners = np.abs(normal(count, 2, 2)).cumsum(1).reshape(count, 4) * 12 - 4
    attrs = {"mode": mode, "coordinate_transformation_mode": transformation, "sampling_ratio": ratio}
    operands = [normal(2, 3, 9, 11), corners, np.arange(count) % 2]
    assert_like_runtime("RoiAlign", operands, opset=21, output_height=2, output_width=3, spatial_scale=0.5, **attrs)


@given(st.integers(1, 2), st.integers(1, 2), st.integers(1, 2), st.integers(1, 2), flags)
def test_deform_conv(group, offset_group, stride, dilation, masked):
    height, width = (7 - 2 * dilation) // stride + 1, (8 - dilation) // stride + 1
    operands = [normal(2, 4, 7, 7), normal(6, 4 // group, 3, 2), normal(2, offset_group * 12, height, width), normal(6)]
    operands += [normal(2, offset_group * 6, height, width)] * masked
    attrs = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [1, 0, 0, 2]}
    assert_like_runtime("DeformConv", operands, group=group, offset_group=offset_group, **attrs)


@given(st.integers(0, 40), st.integers(0, 9), st.sampled_from([0, 0.1, 0.5]), flags, flags)
def test_non_max_suppression(count, most, overlap, centred, thresholded):
    operands = [np.abs(normal(2, count, 4)), normal(2, 3, count), [most], np.float32([overlap])]
    operands += [np.float32([0.3])] * thresholded
    assert_like_runtime("NonMaxSuppression", operands, sized=False, center_point_box=centred)


@given(st.lists(sides, min_size=1, max_size=3), flags, st.data())
def test_top_k_with_ties(shape, largest, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    operands = [np.rint(normal(*shape)), [data.draw(st.integers(0, shape[axis]))]]
    assert_like_runtime("TopK", operands, outputs=2, constant=(1,), axis=axis, largest=largest)
