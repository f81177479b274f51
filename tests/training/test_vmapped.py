"""Runs that train as one vmapped program end as they do alone."""

import signal
from unittest import mock

import jax
import made_up
import numpy as np
import pytest
from helpers import (
    ROOT,
    assert_repeats,
    awkward_trees,
    fit_preprocessor,
    network_for,
    python,
    small_config,
)

import depcnn_jax as dj
from depcnn_jax.inference.building import init_params
from depcnn_jax.support.storage import read_json_lines
from depcnn_jax.tasks import TASKS
from depcnn_jax.training import trainer
from depcnn_jax.training.settings import TrainSettings
from depcnn_jax.training.vmapped import VmappedPrograms

SMALL = {"model.dim": 16, "model.filters": 16, "train.epochs": 2, "train.goal": "likelihood"}


def histories(folder):
    paths = sorted(folder.rglob("history.jsonl"))
    return [[(e["loss"], e["dev"]["likelihood"]) for e in read_json_lines(p)] for p in paths]


def assert_alike(found, wanted):
    assert list(map(len, found)) == list(map(len, wanted))
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(wanted), rtol=2e-4)


@pytest.fixture
def calls(monkeypatch):
    """Has the number of runs in each joined call."""
    start, sizes = VmappedPrograms._start_joined, []

    def counted(programs, joined, capacity):
        sizes.append(len(joined))
        start(programs, joined, capacity)

    monkeypatch.setattr(VmappedPrograms, "_start_joined", counted)
    return sizes


def test_seeds_and_swept_numbers_share_a_program_and_stop_or_fail_alone(tmp_path, calls):
    keys = SMALL | {"train.epochs": 5, "train.patience": 1}
    vary = {"train.learning_rate": [0.01, 0.0, 1e30]}
    found, _ = (
        dj.compare(
            "quickstart", vary, tmp_path / f"{n}", seeds=2, changes=keys | {"job.together": n}
        )
        for n in (6, 1)
    )
    assert calls == [6, 4, 2, 2, 2]
    assert [len(cell["failures"]) for cell in found["cells"]] == [0, 0, 2]
    assert_alike(histories(tmp_path / "6"), histories(tmp_path / "1"))


def test_folds_with_their_own_words_share_a_program_and_resume(tmp_path, calls, monkeypatch):
    keys = SMALL | {"data.folds": 2, "data.test": "", "data.dev": ""}
    keys |= {
        "job.together": 1,
        "train.optimizer": "lazy_adam",
        "train.average": 0.9,
        "model.embedding_dropout": 0.2,
    }
    dj.train_and_evaluate(small_config(keys), tmp_path / "alone")
    start = VmappedPrograms.start
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            VmappedPrograms, "start", lambda *a: signal.raise_signal(signal.SIGTERM) or start(*a)
        )
        dj.train_and_evaluate(small_config(keys | {"job.together": 2}), tmp_path / "together")
    dj.train_and_evaluate(small_config(keys | {"job.together": 2}), tmp_path / "together")
    assert calls == [2, 2]
    assert_alike(histories(tmp_path / "together"), histories(tmp_path / "alone"))
    assert (
        len({len(dj.load(f).preprocessor.vocabulary.words) for f in tmp_path.glob("alone/fold*")})
        > 1
    )


def test_an_ensemble_is_spread_over_devices(tmp_path):
    keys = SMALL | {"ensemble": 3, "job.together": 1, "review.errors": 0, "review.baseline": False}
    dj.train_and_evaluate(small_config(keys | {"train.learning_rate": 0.01}), tmp_path / "alone")
    flags = [
        f"--config.{k}={v}"
        for k, v in (keys | {"job.together": 3, "train.learning_rate": 0.01}).items()
    ]
    command = ["-m", "depcnn_jax.main", "--config=quickstart", f"--workdir={tmp_path}/two", *flags]
    done = python(
        *command,
        "--deterministic",
        env={"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"},
        cwd=ROOT,
    )
    assert "2 x cpu" in done.stderr and "3 networks together" in done.stderr
    assert_alike(histories(tmp_path / "two"), histories(tmp_path / "alone"))


@pytest.mark.parametrize("encoder", ["gru", "tree_lstm", "recursive"])
def test_the_fixed_loops_of_accelerators_take_the_same_steps(encoder, monkeypatch):
    examples = [*zip(awkward_trees("constituency" if encoder == "recursive" else "dependency"))]
    preprocessor = fit_preprocessor(examples, encoder=encoder, embedding="rand", max_length=100)
    network = network_for(preprocessor, task := TASKS["classify"](classes=("a", "b")))
    data = trainer.TrainingSet(preprocessor.encode(examples), np.arange(len(examples)) % 2, task)
    params, found = init_params(network, preprocessor, jax.random.key(0)), []
    settings = TrainSettings(optimizer="sgd", learning_rate=0.5, batch_size=4)
    for is_fixed in (False, True):
        monkeypatch.setattr(trainer, "on_accelerator", lambda is_fixed=is_fixed: is_fixed)
        last = trainer.Trainer(network, params, data, settings, seed=0)
        found.append((last.run_epoch(1), last.params()))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *found)

    stack, _ = next(last.stacks(1))
    program = jax.make_jaxpr(last.step.epoch)(last.train_state, stack, last.constants, None)
    assert "scan" in str(program) and "while" not in str(program)


def test_a_run_on_an_accelerator_compiles_one_program(monkeypatch):
    """Its calls differ in their number of steps, their longest text and their deepest tree."""
    monkeypatch.setattr(trainer, "on_accelerator", lambda: True)
    config = made_up.config_for("depcnn")
    config.model.update(dim=4, filters=2)
    run = made_up.trainer(config, *made_up.training_set(config))
    stacks = [stack for epoch in range(6) for stack in run.stacks(epoch)]
    assert len({steps for _, steps in stacks}) == 2
    assert len({stack[0].batches[0].lengths.max() for stack, _ in stacks}) > 2
    assert sum(run.step.is_new(stack) for stack, _ in stacks) == 1


def test_an_ensemble_that_fails_together_goes_on_alone(monkeypatch, caplog):
    texts, labels = ["a b", "c d", "a c", "b d"] * 10, [0, 1, 0, 1] * 10
    keys = SMALL | {"ensemble": 2, "model.embedding": "rand", "job.together": 1}
    wanted = dj.TextClassifier("cnn", config=keys).fit(texts, labels).predict_proba(texts)
    monkeypatch.setattr(VmappedPrograms, "start", mock.Mock(side_effect=MemoryError))
    model = dj.TextClassifier("cnn", config=keys | {"job.together": 2}).fit(texts, labels)
    assert_repeats(model.predict_proba(texts), wanted)
    assert "one by one" in caplog.text
