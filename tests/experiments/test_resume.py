"""A run that is stopped in any way ends as an unbroken one does."""

import errno
import itertools
import json
import logging
import shutil
import signal

import jax
import numpy as np
import pytest
from helpers import ROOT, pair_config, python, small_config, write_question_trees

import depcnn_jax as dj
from depcnn_jax.experiments.jobs import checkpoints
from depcnn_jax.support.storage import read_json_lines
from depcnn_jax.training.trainer import Trainer

# Three calls an epoch, with dropout, Adam, an average and early stopping.
BUSY = {"train.batch_size": 2, "train.average": 0.9, "train.epochs": 4, "train.patience": 2}


class Killed(BaseException):
    """Like kill -9, it gives the run no chance to save."""


def kill():
    raise Killed


def outcome(folder):
    logs = {path.relative_to(folder): read_json_lines(path) for path in folder.rglob("*.jsonl")}
    for line in itertools.chain(*logs.values()):
        line.pop("train_seconds", None)
    weights = jax.tree.map(lambda array: array.tobytes(), dj.load(folder).networks.members)
    return logs, weights


@pytest.fixture(autouse=True)
def every_epoch_is_worth_saving(monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_WORTH_SAVING", 0)


@pytest.fixture
def calls(monkeypatch):
    """Counts compiled calls, and runs `calls.before[n]` before the nth."""
    run = Trainer.start_steps

    def counted(*arguments):
        counted.count += 1
        counted.before.get(counted.count, lambda: None)()
        return run(*arguments)

    counted.count, counted.before = 0, {}
    monkeypatch.setattr(Trainer, "start_steps", counted)
    return counted


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    dj.train_and_evaluate(small_config(BUSY), folder)
    return outcome(folder)


def killed_at(call, calls, config, folder):
    calls.before = {calls.count + call: kill}
    with pytest.raises(Killed):
        dj.train_and_evaluate(config, folder)
    calls.count, calls.before = 0, {}


@pytest.mark.parametrize(
    ("job", "left"),
    [({}, 6), ({"job.checkpoint_seconds": 0.0}, 5), ({"job.checkpoint_epochs": 3}, 12)],
)
def test_a_kill_loses_only_the_work_since_a_checkpoint(unbroken, calls, tmp_path, job, left):
    killed_at(8, calls, small_config(BUSY | job), tmp_path)
    dj.train_and_evaluate(small_config(BUSY), tmp_path)
    assert calls.count == left
    assert outcome(tmp_path) == unbroken
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1  # To extend the run from.


@pytest.mark.parametrize(("job", "left"), [({}, 12), ({"job.checkpoint_epochs": 1}, 6)])
def test_quick_epochs_are_saved_only_on_request(calls, tmp_path, monkeypatch, job, left):
    monkeypatch.setattr(checkpoints, "_SECONDS_WORTH_SAVING", 1e6)
    killed_at(8, calls, small_config(BUSY | job), tmp_path)
    dj.train_and_evaluate(small_config(BUSY), tmp_path)
    assert calls.count == left


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_a_signal_loses_nothing(unbroken, calls, tmp_path, number, ending):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    calls.before = {5: lambda: signal.raise_signal(number)}
    with pytest.raises(ending) as stop:
        dj.train_and_evaluate(small_config(BUSY), tmp_path)
    assert calls.count == 5 and getattr(stop.value, "code", 143) == 143
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    dj.train_and_evaluate(small_config(BUSY), tmp_path)
    assert calls.count == 12 and outcome(tmp_path) == unbroken


def test_a_signal_breaks_off_the_dev_pass_and_loses_nothing(unbroken, calls, tmp_path):
    calls.before = {6: lambda: signal.raise_signal(signal.SIGTERM)}  # The last of epoch 2.
    with pytest.raises(SystemExit):
        dj.train_and_evaluate(small_config(BUSY), tmp_path)
    assert len(read_json_lines(tmp_path / "history.jsonl")) == 1
    dj.train_and_evaluate(small_config(BUSY), tmp_path)
    assert calls.count == 12 and outcome(tmp_path) == unbroken


def flip_a_bit(folder):
    path = max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda folder: shutil.rmtree(folder / "arrays"),
        lambda folder: (folder / "checksums.json").write_text(""),
        lambda folder: (folder / "progress.json").write_text('{"format": 1}'),
        lambda folder: folder.rename(folder.with_name(f".depcnn-{'0' * 32}.tmp")),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(unbroken, calls, tmp_path, damage):
    killed_at(10, calls, small_config(BUSY), tmp_path)
    damage(tmp_path / "checkpoints" / "000003")
    dj.train_and_evaluate(small_config(BUSY), tmp_path)
    assert calls.count == 6 and outcome(tmp_path) == unbroken
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_write_that_the_system_refuses_names_the_cause(tmp_path):
    script = (
        "import pathlib, resource, numpy; from depcnn_jax.support.arrays import save_arrays\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))\n"
        "try: save_arrays(pathlib.Path('a'), {'a': numpy.random.rand(99999)})\n"
        "except OSError as error: print(error)"
    )
    assert "File too large" in python("-c", script, cwd=tmp_path).stdout


def test_a_full_disk_keeps_the_last_checkpoint(unbroken, calls, tmp_path, monkeypatch):
    def full(source, target):
        target.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        calls.before = {9: lambda: patch.setattr("depcnn_jax.support.storage.link_or_copy", full)}
        with pytest.raises(dj.UserError, match=r"No space left.*run the same command"):
            dj.train_and_evaluate(small_config(BUSY), tmp_path)
    assert sorted(p.name for p in (tmp_path / "checkpoints").iterdir()) == ["000001", "000002"]
    dj.train_and_evaluate(small_config(BUSY), tmp_path)
    assert calls.count == 9 + 6 and outcome(tmp_path) == unbroken


def test_more_epochs_go_on_from_a_finished_run_and_fewer_are_refused(unbroken, calls, tmp_path):
    shorter = small_config(BUSY | {"train.epochs": 2})
    first = dj.train_and_evaluate(shorter, tmp_path)
    second = dj.train_and_evaluate(small_config(BUSY), tmp_path)
    assert calls.count == 12 and outcome(tmp_path) == unbroken
    assert second["seconds"]["total"] > second["seconds"]["train"] > first["seconds"]["train"]
    with pytest.raises(dj.UserError, match=r"config.train.epochs \(it has done 4"):
        dj.train_and_evaluate(shorter, tmp_path)

    killed_at(1, calls, small_config(BUSY | {"train.epochs": 4000}), tmp_path)  # A slip.
    assert dj.train_and_evaluate(small_config(BUSY), tmp_path)["test"] == second["test"]
    assert calls.count == 0


def test_early_stopping_remembers_its_wait(calls, tmp_path):
    config = small_config({"train.learning_rate": 0.0, "train.epochs": 9, "train.patience": 3})
    killed_at(4, calls, config, tmp_path)
    assert dj.train_and_evaluate(config, tmp_path)["epoch"] == 1
    assert calls.count == 1


@pytest.mark.parametrize("kind", ["folds", "two stages", "pairs"])
def test_every_kind_of_run_resumes_after_every_call(calls, tmp_path, kind):
    stages = {"data.train": write_question_trees(tmp_path / "a.trees"), "train.pretrain_epochs": 2}
    config = {
        "folds": small_config({"data.folds": 2}),
        "two stages": small_config(stages, "ctbcnn"),
        "pairs": pair_config(tmp_path, "duplicates", changes={"train.epochs": 4}),
    }[kind]
    dj.train_and_evaluate(config, tmp_path / "unbroken")
    assert calls.count == 4
    for _ in range(3):
        killed_at(2, calls, config, tmp_path / "killed")
    dj.train_and_evaluate(config, tmp_path / "killed")
    assert calls.count == 1
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "unbroken")


def test_a_loss_that_is_not_finite_keeps_the_best_model_before_it(tmp_path, monkeypatch, caplog):
    dj.train_and_evaluate(small_config(BUSY | {"train.epochs": 1}), tmp_path / "one")
    add_steps, count = Trainer.add_steps, itertools.count(1)

    def ruined(trainer, state, losses, steps):
        add_steps(trainer, state, losses.at[2:].set(np.nan) if next(count) == 5 else losses, steps)

    monkeypatch.setattr(Trainer, "add_steps", ruined)
    with pytest.raises(dj.UserError, match="loss is not finite at step 52 of epoch 2; lower"):
        dj.train_and_evaluate(small_config(BUSY), tmp_path / "run")
    assert "holds the best model from before" in caplog.text
    kept, wanted = (dj.load(tmp_path / name).networks.members for name in ("run", "one"))
    jax.tree.map(np.testing.assert_array_equal, kept, wanted)
    assert not (tmp_path / "run" / "metrics.json").exists()


def test_a_checkpoint_of_a_later_format_is_refused_and_kept(calls, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", 99)
        killed_at(2, calls, small_config(), tmp_path)
    with pytest.raises(dj.UserError, match="000001 is from a newer version"):
        dj.train_and_evaluate(small_config(), tmp_path)
    assert json.loads((tmp_path / "checkpoints/000001/progress.json").read_text())["format"] == 99


def test_tensorboard_gets_each_epoch_once_and_a_profile(calls, tmp_path, caplog):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    caplog.set_level(logging.INFO, "depcnn_jax")
    config = small_config({"train.epochs": 4, "job.checkpoint_epochs": 2, "job.profile": True})
    killed_at(4, calls, config, tmp_path)
    dj.train_and_evaluate(config, tmp_path)
    assert "Resuming after epoch 2" in caplog.text
    board = EventAccumulator(str(tmp_path / "tensorboard" / "training")).Reload()
    history = read_json_lines(tmp_path / "history.jsonl")
    for tag, values in {
        "loss": [line["loss"] for line in history],
        "dev/f1": [line["dev"]["f1"] for line in history],
    }.items():
        assert [event.step for event in board.Scalars(tag)] == [1, 2, 3, 4]
        assert [event.value for event in board.Scalars(tag)] == pytest.approx(values)
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))


def test_a_real_process_survives_real_kills(tmp_path):
    keys = {"model.dim": 16, "model.filters": 16, "train.epochs": 30, "review.errors": 1}
    keys |= {"train.patience": 0, "review.baseline": False}
    flags = ["--config=quickstart", *(f"--config.{key}={value}" for key, value in keys.items())]
    compiled = {"JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir}
    compiled["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    tool = ROOT / "tools" / "checks" / "kill_run.py"
    out = python(tool, "--kills=2", *flags, cwd=tmp_path, env=compiled).stdout
    assert "2 kills so far, and the results are identical" in out and "at training" in out
