"""Any chain of affine steps, linear operators and clips keeps its results under the default's fusions."""

from hypothesis import given
from hypothesis import strategies as st

from support.rewriting import assert_results_hold, rewritten

# Every axis has size 2, so that a constant on the wrong axis shows in the values alone.
CONSTANTS = ["0.5", "-3.0", *(f"random(low=0.5, high=2) f32[{shape}]" for shape in ["2", "2, 1", "2, 1, 1", "2, 2"])]
VECTOR = "random(low=0.5, high=2) f32[2]"
LINKS = st.one_of(
    st.builds(
        str.replace,
        st.sampled_from(["Mul(#, @)", "Add(@, #)", "Sub(#, @)", "Sub(@, #)", "Div(#, @)"]),
        st.just("@"),
        st.sampled_from(CONSTANTS),
    ),
    st.sampled_from(
        [
            "Conv(#, random f32[2, 2, 1, 1])",
            f"Conv(#, random f32[2, 1, 3, 3], {VECTOR}, group=2, pads=[1, 1, 1, 1])",
            'Conv(#, random f32[2, 1, 1, 2], layout="NHWC", weight_layout="OHWI", activation="Relu")',
            "Conv(Pad(#, [1, 0], _, [2]), random f32[2, 2, 2, 1])",
            "ConvTranspose(#, random f32[2, 1, 1, 1], group=2)",
            "MatMul(#, random f32[2, 2])",
            "Reshape(Gemm(Reshape(#, [8, 2]), random f32[2, 2], f32[1], alpha=2.0, beta=0.5, transB=1), [2, 2, 2, 2])",
            f"BatchNormalization(#, {VECTOR}, {VECTOR}, {VECTOR}, {VECTOR})",
            "Transpose(#, perm=[0, 2, 3, 1])",
            "Relu(#)",
            "Neg(#)",
            "Clip(#, 0.0, 1.0)",
            "Add(#, %x)",
        ]
    ),
)


@given(st.lists(LINKS, min_size=3, max_size=8), st.sampled_from(["FuseOperators,FoldAffine", "luci-O1"]))
def test_results_hold(links, pipeline):
    body = "%x"
    for link in links:
        body = link.replace("#", body)
    assert_results_hold(rewritten(f"fn main(%x: f32[2, 2, 2, 2]) {{ {body} }}", pipeline), export=False)
