"""The checks of accelerators, as far as they can run without one."""

import check_device
import compile_for_gpu
import operations

import depcnn_jax as dj
from depcnn_jax.ops import pooling
from depcnn_jax.support.storage import read_json
from depcnn_jax.trees.dataset import Dataset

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


def test_a_compare_and_swap_counts_as_a_retry_loop_and_a_native_add_does_not():
    native = "atom.global.add.f32 %f2, [%rd1], %f1;\nred.global.add.f32 [%rd1], %f1;\n"
    retried = "atom.relaxed.gpu.global.cas.b32 %r3, [%rd1], %r1, %r2;\natom.cas.b32 %r4;\n"
    assert [compile_for_gpu.retry_loops(text) for text in (native, native + retried)] == [0, 2]


def test_the_benchmark_counts_each_distinct_product_once():
    trees = [dj.Tree(["a", "b", "a"], [1, -1, 1], ["x", "root", "x"]), dj.Tree(["b"], [-1])]
    dataset = Dataset.of(dj.Corpus.encode(trees, dj.Vocabulary.fit(trees, dim=5)))

    def rows(**model):
        model = {"encoder": "dtbcnn", "filters": 7, "embedding": "static"} | model
        config = {"model": model, "train": {"batch_size": 2}}
        return operations.in_a_round("epoch", config, dataset) / (2 * 5 * 7)

    assert rows(dropout_by_word=False) == 2 * (4 + 2)
    assert rows(dropout_by_word=True, embedding="non_static") == 3 * (2 + 1)


def test_a_device_whose_pooling_finds_no_winner_fails_the_check(monkeypatch):
    assert check_device.values_and_gradients("tree_lstm")["passed"]
    winners, calls = pooling.winners, []

    def lost_on_the_device(features, segments, texts):
        calls.append(1)
        return winners(features, segments, texts) + len(features) * (len(calls) == 1)

    monkeypatch.setattr(pooling, "winners", lost_on_the_device)
    assert not check_device.values_and_gradients("tree_lstm")["passed"]


def test_the_device_check_runs_to_its_end_at_a_tiny_size(tmp_path):
    assert check_device.main(["--tiny", f"--output={tmp_path}/device.json"]) == 0
    checks = read_json(tmp_path / "device.json")["checks"]
    order = ["agreement depcnn", "speed depcnn", "speed transformer", "vmapped depcnn", "resume"]
    assert list(checks) == order
    assert checks["resume"]["difference"] == 0
    assert all(checks[name]["ratio"] > 0 for name in order[1:3])


def test_the_device_check_starts_nothing_once_its_time_is_up(tmp_path):
    check_device.main(["--minutes=1", f"--output={tmp_path}/device.json"])
    checks = read_json(tmp_path / "device.json")["checks"]
    assert len(checks) > 20 and all("skipped" in outcome for outcome in checks.values())
