"""A fine-tuned transformer ends by training again, with the dev rows that were only held out."""

import dataclasses

import jax
import pytest
from helpers import questions, small_config, write_csv
from tiny_transformers import save_tiny

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.support.storage import read_json, read_json_lines
from depcnn_jax.training.progress import EarlyStopping
from depcnn_jax.training.trainer import Trainer

HEADER = ["text", "label"]


@pytest.fixture(scope="module")
def config_with(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refit")
    tiny = save_tiny(folder, window=64, noise=0.02, num_hidden_layers=1)
    rows = [(" ".join(question.text.words), question.label) for question in questions()]
    keys = {"vectors": f"hf:{tiny}", "transformer.learning_rate": 0.01, "train.average": 0.5}
    keys |= {"data.train": write_csv(folder / "rows.csv", HEADER, rows), "data.test": ""}
    keys |= {"data.dev": "", "data.refit": True, "train.epochs": 1, "parser": "chain"}
    return lambda changes=None: small_config(keys | (changes or {}), "transformer")


def weights(workdir, member=0):
    params = dj.load(workdir).networks.members[member]
    return [array.tolist() for array in jax.tree.leaves(params)]


def as_files(folder, **parts):
    return {
        f"data.{name}": write_csv(
            folder / f"{name}.csv", HEADER, [(row.text, row.label) for row in rows]
        )
        for name, rows in parts.items()
    }


def test_it_is_the_model_of_train_and_dev_with_the_calibration_from_before(config_with, tmp_path):
    train, dev, test = Inputs(run_settings(config_with())).splits()
    refitted = dj.train_and_evaluate(config_with({"review.baseline": True}), tmp_path / "refitted")
    first = dj.train_and_evaluate(config_with({"data.refit": False}), tmp_path / "first")
    files = as_files(tmp_path, train=[*train, *dev], dev=test[:5], test=test[5:])
    dj.train_and_evaluate(config_with(files), tmp_path / "joined")

    assert weights(tmp_path / "refitted") == weights(tmp_path / "joined")
    assert weights(tmp_path / "refitted") != weights(tmp_path / "first")
    assert not (tmp_path / "joined" / "refit").exists()  # A dev file stays unseen.
    assert refitted["dev"] == first["dev"]
    [temperature] = {dj.load(tmp_path / n).fitted_task.temperature for n in ("refitted", "first")}
    assert temperature != 1


def test_it_trains_to_the_best_epoch_and_resumes_exactly(config_with, tmp_path, monkeypatch):
    # The second of three epochs is the best.
    best = EarlyStopping.best
    monkeypatch.setattr(
        EarlyStopping, "best", lambda self, h: h[:2][-1] if h[0]["dev"] else best(self, h)
    )
    config = config_with({"train.epochs": 3, "train.patience": 0, "job.checkpoint_seconds": 0.0})
    assert dj.train_and_evaluate(config, tmp_path / "whole")["epoch"] == 2
    history = read_json_lines(tmp_path / "whole" / "refit" / "history.jsonl")
    assert [entry["epoch"] for entry in history] == [1, 2]

    start, calls = Trainer.start_steps, []

    def failing(*arguments):
        if (tmp_path / "stopped" / "refit" / "history.jsonl").exists():
            raise KeyboardInterrupt
        start(*arguments)

    monkeypatch.setattr(Trainer, "start_steps", failing)
    with pytest.raises(KeyboardInterrupt):
        dj.train_and_evaluate(config, tmp_path / "stopped")
    monkeypatch.setattr(Trainer, "start_steps", lambda *a: calls.append(a[-1]) or start(*a))
    dj.train_and_evaluate(config, tmp_path / "stopped")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "whole")
    train, dev, _ = Inputs(run_settings(config)).splits()
    assert sum(calls) <= (len(train) + len(dev)) // config.train.batch_size + 2  # One epoch.


def test_each_member_is_refitted_and_no_weights_stay_unasked(config_with, tmp_path):
    single = dj.train_and_evaluate(config_with(), tmp_path / "single")
    metrics = dj.train_and_evaluate(config_with({"ensemble": 2}), tmp_path / "two")
    assert weights(tmp_path / "two") == weights(tmp_path / "single") != weights(tmp_path / "two", 1)
    assert metrics["members"][0]["test"]["accuracy"] == single["test"]["accuracy"]

    dj.train_and_evaluate(config_with({"ensemble": 2, "job.keep_weights": False}), tmp_path / "no")
    assert (tmp_path / "no" / "member1" / "refit" / "history.jsonl").exists()
    assert not [*(tmp_path / "no").rglob("checkpoints")]


@pytest.mark.parametrize("refit", [True, False])
def test_the_baseline_learns_held_out_dev_rows(config_with, tmp_path, monkeypatch, refit):
    """Only dev tells what `zebra` means, and the commonest class is another."""
    config = config_with({"review.baseline": True, "data.refit": refit})
    train, dev, test = splits = Inputs(run_settings(config)).splits()
    label = train[0].label
    train = [row for n, row in enumerate(train) if row.label != label or n % 4 == 0]

    def zebras(rows, words):
        return [dataclasses.replace(row, texts=(words,), label=label) for row in rows]

    splits = splits._replace(
        train=train, dev=[*dev, *zebras(dev[:9], "zebra zoo")], test=zebras(test[:1], "zebra")
    )
    monkeypatch.setattr(Inputs, "splits", lambda *_, **__: splits)
    dj.train_and_evaluate(config, tmp_path / "run")
    assert read_json(tmp_path / "run" / "evidence.json")["baseline"] == [1.0]
