"""An unrolled LSTM gives what ONNX Runtime's LSTM gives."""

import pytest

from support.rewriting import assert_results_hold, rewritten


@pytest.mark.parametrize(
    ("data", "state", "peepholes", "attributes"),
    [
        ("3, n", "1, n", "_", ""),
        ("n, 3", "n, 1", "_", ", layout=1"),
        ("3, n", "1, n", "random f32[1, 6]", ", clip=0.5"),
        ("3, n", "1, n", "_", ', input_forget=1, activations=["Sigmoid", "Relu", "Softsign"]'),
    ],
)
def test_all_three_results_hold(data, state, peepholes, attributes):
    weights = "random f32[1, 8, 4], %r, random f32[1, 16]"
    run = rewritten(
        f"""fn main(%x: f32[{data}, 4], %r: f32[1, 8, 2], %h: f32[{state}, 2], %c: f32[{state}, 2]) {{
          %every, %last, %cell = LSTM(%x, {weights}, _, %h, %c, {peepholes}, hidden_size=2{attributes})
          (%every, %last, %cell)
        }}""",
        "UnrollUnidirSeqLSTM",
    )
    assert "LSTM" not in {ref.op.name for ref in run.result}
    assert_results_hold(run)
