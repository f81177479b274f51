"""The checks of accelerators, as far as they can run without one."""

import check_device
import compile_for_gpu

from depcnn_jax.ops import pooling

PROGRAM = """%body (a: f32[]) -> f32[] {
  %one = f32[] fusion(%a), kind=kLoop, calls=%fused
  ROOT %two = f32[] custom-call(%one)
}

ENTRY %main (a: f32[]) -> f32[] {
  %fixed = f32[] while(%a), body=%body, backend_config={"known_trip_count":{"n":"5"}}
  %traced = f32[] while(%fixed), body=%body
  ROOT %last = f32[] copy(%traced)
}
"""


def test_kernels_and_loops_are_counted_in_a_program():
    assert compile_for_gpu.launches(PROGRAM) == 5 * 2 + 2 + 1
    assert compile_for_gpu.loops_of_unknown_length(PROGRAM) == 1


def test_a_device_whose_pooling_finds_no_winner_fails_the_check(monkeypatch):
    assert check_device.values_and_gradients("tree_lstm")["passed"]
    winners, calls = pooling.winners, []

    def lost_on_the_device(features, segments, texts):
        calls.append(1)
        return winners(features, segments, texts) + len(features) * (len(calls) == 1)

    monkeypatch.setattr(pooling, "winners", lost_on_the_device)
    assert not check_device.values_and_gradients("tree_lstm")["passed"]
