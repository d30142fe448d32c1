"""What the storage passes leave in the constants, which a comparison of graphs does not see."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passlens.engine.execute import execute
from passlens.engine.formats.text import parse
from passlens.engine.ir import Tensor
from passlens.engine.ops import SparseLevels
from passlens.engine.passes.storage.sparsity import SparsifyTensorPass
from support.oracle import assert_same
from support.rewriting import rewritten


def stored_parts(run):
    return [part.array.tolist() for part in run.result.result.operands[1].tensor.storage.operands]


def test_blocks_are_stored_as_in_the_worked_example():
    run = rewritten(SparsifyTensorPass.example, SparsifyTensorPass.example_pipeline)
    assert stored_parts(run) == [[7, 1, 0, 2, 3, 0, 4, 5, 0, 0, 0, 6], [0, 1, 3], [1, 0, 1]]


def test_densify_leaves_no_storage():
    run = rewritten(SparsifyTensorPass.example, f"{SparsifyTensorPass.example_pipeline},FoldDensify")
    assert run.result.result.operands[1].tensor.storage is None


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.permutations(range(5)), st.sets(st.integers(0, 2)), st.floats(0, 1))
def test_every_order_and_format_decodes_to_the_tensor(order, compressed, density):
    random = np.random.default_rng(0)
    dense = (random.integers(1, 9, (4, 3, 6)) * (random.random((4, 3, 6)) < density)).astype(np.int8)
    form = SparseLevels(shape=dense.shape, order=order, compressed=[*compressed], block_map=(0, 2), block_size=(2, 3))
    sparse = form.encode(Tensor(dense))
    values, *lists = (part.array for part in sparse.storage.operands)
    assert form.value_count(*lists) == values.size
    assert_same(sparse.array, dense)


def test_indices_that_pass_uint16_are_int32():
    dense = np.zeros((1, 70_000), np.float32)
    dense[0, -1] = 1
    _, segments, indices = (
        SparseLevels(shape=dense.shape, order=(0, 1), compressed=(1,)).encode(Tensor(dense)).storage[1]
    )
    assert (segments.dtype, indices.dtype, indices.array.tolist()) == (np.uint16, np.int32, [69_999])


@pytest.mark.parametrize("layer", ["Gemm(%x, random f32[32, 3], transB=1)", "MatMul(%x, random f32[3, 32])"])
def test_shuffled_rows_are_interleaved(layer):
    run = rewritten(f"fn main(%x: f32[n, 3]) {{ {layer} }}", "ShuffleWeightTo16x1Float32")
    plain = run.start.result.operands[1].array
    rows = plain if "Gemm" in layer else plain.T
    assert np.ravel(stored_parts(run))[[0, 1, 16, 48]].tolist() == rows[[0, 1, 0, 16], [0, 0, 1, 0]].tolist()
    assert_same(run.result.result.operands[1].array, plain, 0)


@pytest.mark.parametrize(
    "use", ["MatMul(%x, %t)", "Gather(%w, [1, -2])", "Gather(%w, [[3]], axis=1)", "Gather(%t, [1], axis=1)"]
)
def test_codes_compute_what_the_float_weights_did(use):
    module = parse(f"""fn main(%x: f32[2, 3, 4]) {{
      %w = f32[[1.5, -0.5, 0.5, -1.5], [-2, -2, 2, 2]]
      %t = f32[[1.5, -2], [-0.5, -2], [0.5, 2], [-1.5, 2]]
      (i32[-1999999973, 1, 1, 7, 1999999973], {use}, bool[{str("%w" in use).lower()}],
       f32[1, 0.5, 2], i32[[5], [3], [12]], i32[2], i32[1, 1], i32[2, 1], %w)
    }}""")
    fused, feed = rewritten(module, "FuseBCQ").result, {"x": np.arange(24, dtype=np.float32).reshape(2, 3, 4)}
    assert any(ref.op.name.startswith("BCQ") for ref in fused)
    assert_same([*execute(fused, feed).values()], [*execute(module, feed).values()][1:2])
