import pytest

from support.rewriting import assert_results_hold, rewritten


@pytest.mark.parametrize("before", ["ManifestAlloc", "PlanDevices,ManifestAlloc,ManifestLifetimes"])
@pytest.mark.parametrize("fallback", ["cpu", "gpu"])
def test_a_call_whose_result_is_allocated_stays_with_its_storage(before, fallback):
    text = 'fn main(%x: f32[2]) { Relu(OnDevice(Neg(%x), device="gpu")) }'
    assert_results_hold(rewritten(text, f"{before},RewriteAnnotatedOps(fallback_device={fallback})"))


@pytest.mark.parametrize("again", ["RewriteAnnotatedOps", "PlanDevices"])
def test_a_call_that_was_placed_and_then_fused_stays_on_its_device(again):
    text = 'fn main(%x: f32[2]) { Relu(OnDevice(Neg(%x), device="gpu")) }'
    assert_results_hold(rewritten(text, f"PlanDevices,FuseOps,{again}"))
