"""What is folded must be what ONNX Runtime would have computed. onnx's reference kernels have to earn that here."""

import numpy as np
import pytest
from onnx import TensorProto, defs, helper

from passlens import engine
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import from_proto, to_proto
from passlens.engine.ops.foreign import HELD_AGAINST_RUNTIME
from support.oracle import assert_same, runtime_outputs
from support.single import normal, single_call

IMAGE, SIGNAL = normal(2, 2, 4, 5), normal(2, 12, 1)
TIED = np.float32([[[2, 1, 2], [0, 3, 3]], [[2, 1, 2], [0, 3, 3]], [[1, 1, 0], [5, 3, 3]]])
BOXES = np.float32([[0, 0, 2, 3], [0.5, 0.2, 2.2, 3.1], [2, 2, 6, 5]])


def ints(*values):
    return np.int64(values)


HELD = [
    ("BitCast", [IMAGE], {"to": TensorProto.INT32, "opset": 26}),
    *((f"{name}Window", [np.int64(size)], {"periodic": periodic})
      for name in ("Blackman", "Hamming", "Hann") for size in (4, 9) for periodic in (0, 1)),
    ("CenterCropPad", [IMAGE, ints(1, 5, 7, 2)], {}),
    ("CenterCropPad", [IMAGE, ints(8, 1)], {"axes": [-1, 2]}),
    ("Col2Im", [normal(2, 8, 12), ints(4, 5), ints(2, 2)], {}),
    ("Col2Im", [normal(1, 4, 12), ints(4, 5), ints(2, 2)],
     {"pads": [1, 0, 1, 1], "strides": [1, 2], "dilations": [2, 1]}),
    ("DFT", [SIGNAL], {"opset": 17}),
    ("DFT", [SIGNAL, np.int64(16), np.int64(1)], {"onesided": 1}),
    ("DFT", [SIGNAL, np.int64(7)], {}),
    ("DFT", [normal(2, 5, 3, 2)], {"inverse": 1}),
    ("DFT", [normal(2, 5, 3, 2)], {"opset": 17}),
    ("DFT", [normal(2, 5, 2)], {"inverse": 1, "onesided": 1, "opset": 26}),
    ("DeformConv", [IMAGE, normal(3, 2, 2, 2), normal(2, 8, 3, 4), normal(3), normal(2, 4, 3, 4)], {}),
    ("Det", [normal(2, 3, 3)], {}),
    ("Det", [normal(4, 4)], {}),
    *(("GridSample", [IMAGE, normal(2, 3, 3, 2)], {"mode": mode, "padding_mode": padding, "align_corners": align})
      for mode in ("nearest", "linear", "cubic") for padding in ("zeros", "border", "reflection") for align in (0, 1)),
    *(("Hardmax", [TIED], {"axis": axis, "opset": opset}) for axis in (0, 1, -1) for opset in (11, 13)),
    ("MelWeightMatrix", [np.int64(8), np.int64(16), np.int64(8192), np.float32(0), np.float32(4096)], {}),
    ("MelWeightMatrix", [np.int64(80), np.int64(400), np.int64(16000), np.float32(20), np.float32(7600)], {}),
    ("ReverseSequence", [IMAGE.T, ints(5, 1, 3, 2)], {}),
    ("ReverseSequence", [IMAGE.T, ints(4, 1, 3, 2, 0)], {"batch_axis": 0, "time_axis": 1}),
    ("ReverseSequence", [IMAGE.T, ints(5, 0, 3, 2)], {}),
    *(("RoiAlign", [IMAGE, BOXES, ints(0, 1, 1)], {"mode": mode, "output_height": 2, "opset": opset})
      for mode in ("avg", "max") for opset in (10, 16)),
    ("STFT", [SIGNAL, np.int64(3), normal(4)], {}),
    ("STFT", [SIGNAL, np.int64(2), None, np.int64(5)], {"onesided": 0}),
    ("STFT", [normal(1, 12, 2), np.int64(2), normal(4), np.int64(4)], {"onesided": 0}),
    ("StringConcat", [np.array([["a"], ["é "]], object), np.array(["", "b"], object)], {}),
    *(("TensorScatter", [IMAGE, normal(2, 2, 2, 5), ints(0, last)], {"mode": mode, "opset": 24})
      for mode, last in (("linear", 2), ("circular", 3))),
    *(("Unique", [TIED], {"outputs": outputs, "sorted": ordered, "axis": axis})
      for outputs in (1, 4) for ordered in (0, 1) for axis in (None, 0, -1)),
    ("Unique", [np.array(["b", "a", "b"], object)], {"outputs": 3, "sorted": 0}),
    ("Unique", [ints()], {"outputs": 4}),
]  # fmt: skip


def folded(op_type, operands, **options):
    """The operators that are left of a call on constants. Its values are ONNX Runtime's, before and after."""
    if options.get("opset", 0) > defs.onnx_opset_version():
        pytest.skip("the installed onnx is older than this opset")
    model, _ = single_call(op_type, operands, constant=range(len(operands)), **options)
    if options.get("to") in (TensorProto.INT4, TensorProto.UINT4):  # which ONNX Runtime cannot hand out
        model.graph.node[0].output[0] = "narrow"
        model.graph.node.append(helper.make_node("Cast", ["narrow"], ["out0"], to=TensorProto.FLOAT))
    module, want = from_proto(model), runtime_outputs(model, {})
    assert_same(execute(module, {}), want)
    written = to_proto(engine.run(module, "FoldConstant").result)
    assert_same(runtime_outputs(written, {}), want)
    return {node.op_type for node in written.graph.node}


@pytest.mark.parametrize("case", HELD, ids=[case[0] for case in HELD])
def test_a_kernel_that_may_fold_agrees_with_the_runtime(case):
    assert case[0] not in folded(*case[:2], **case[2])


def test_every_kernel_that_may_fold_is_held():
    assert {case[0] for case in HELD} == HELD_AGAINST_RUNTIME


def test_a_kernel_that_is_not_held_is_not_folded():
    assert "AffineGrid" in folded("AffineGrid", [normal(2, 2, 3), ints(2, 1, 3, 4)])


@pytest.mark.parametrize("mode", range(4))
def test_attention_runs_but_is_not_folded(mode):
    q = 3 * normal(1, 2, 3, 4)
    options = {"softcap": 2.0, "qk_matmul_output_mode": mode, "outputs": 4, "opset": 23}
    assert "Attention" in folded("Attention", [q, q, q, None, q, q], **options)


@pytest.mark.parametrize("to", [TensorProto.INT4, TensorProto.UINT4])
def test_a_cast_to_four_bits_rounds_and_is_folded_only_if_it_need_not(to):
    assert "Cast" in folded("Cast", [np.float32([1.6, 0.5, 2.5, 6.9, 0.49999997, -0.2])], to=to)
    assert "Cast" not in folded("Cast", [np.float32([1, 0, 7])], to=to)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_resize_is_not_folded_if_it_resamples_an_axis_that_keeps_its_length(mode):
    for scales in ([1, 1, 1, 1.1], [1, 1, 2, 1.1]):
        assert "Resize" in folded("Resize", [IMAGE, None, np.float32(scales)], mode=mode)
    region, crop = np.float32([0, 0, 0, 0.2, 1, 1, 1, 0.6]), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    assert "Resize" in folded("Resize", [IMAGE, region, None, ints(2, 2, 7, 5)], mode=mode, **crop)
    assert "Resize" not in folded("Resize", [IMAGE, None, np.float32([1, 1, 1, 2])], mode=mode)


def test_a_resize_of_opset_10_that_keeps_its_shape_is_copied():
    assert "Resize" in folded("Resize", [IMAGE, np.float32([1, 1, 1, 1.1])], opset=10)


@pytest.mark.parametrize("sensitive", [0, 1])
@pytest.mark.parametrize("case", ["NONE", "LOWER", "UPPER"])
def test_strings_are_normalised_whole_and_keep_their_accents(case, sensitive):
    options = {"case_change_action": case, "is_case_sensitive": sensitive, "stopwords": ["the"], "locale": "C.UTF-8"}
    for texts in (["the Été is", "The", "Straße  b", ""], [["the"]]):
        folded("StringNormalizer", [np.array(texts, object)], **options)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams_are_counted(mode):
    pool = {"pool_strings": list("abcabca"), "ngram_counts": [0, 3], "ngram_indexes": [4, 0, 1, 3, 2]}
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1, "weights": [0.5, 1.0, 2.0, 3.0, 4.0]}
    folded("TfIdfVectorizer", [np.array([list("abcab#"), list("cxaab#")], object)], mode=mode, **pool, **grams)
