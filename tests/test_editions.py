"""A run that began with the first release's defaults resumes with the command that made it."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT

import depcnn_jax as dj
from depcnn_jax.config.checks import run_settings
from depcnn_jax.config.editions import edition
from depcnn_jax.config.loading import changed_config, flatten, non_defaults
from depcnn_jax.jobs.workdir import stored_edition
from depcnn_jax.storage import digest, read_json, read_json_lines

# The keys that the stored workdir was made with, on `classify:depcnn`.
KEYS = {"parser": "chain", "vectors": "vectors.txt", "data.train": "texts.csv", "model.dim": 4}
KEYS |= {"model.filters": 3, "model.dropout": 0.0, "model.max_length": 8, "train.epochs": 2}
KEYS |= {"train.pretrain_epochs": 2, "train.batch_size": 1000, "train.learning_rate": 0.05}
KEYS |= {"review.baseline": False, "review.errors": 0, "model.embedding": "multi"}
KEYS |= {"train.optimizer": "lazy_adam", "train.average": 0.9}
COMMAND = ["--config=classify:depcnn", *(f"--config.{key}={value}" for key, value in KEYS.items())]


@pytest.fixture
def stored(cli):
    shutil.unpack_archive(ROOT / "tests" / "stored" / "format1.zip", ".")
    return read_json(Path("expected.json"))


def test_its_command_resumes_it_again_and_again_and_it_keeps_its_clean_up(cli, stored):
    for epochs in (3, 4):
        assert cli(*COMMAND, "--workdir=workdir", f"--config.train.epochs={epochs}")[0] == 0
    third = read_json_lines(Path("workdir/history.jsonl"))[2]
    assert third["loss"] == pytest.approx(stored["workdir"]["history"][-1]["loss"], abs=1e-4)
    plain, wide = dj.load("workdir").predict(["where is the cat", "where is the ｃａｔ"])
    assert plain != wide
    asked = cli(*COMMAND, "--workdir=workdir", "--config.model.lowercase")
    assert "differs in config.model.lowercase" in asked[2]


def test_it_is_found_under_its_default_name(cli, stored):
    with edition(1):
        config = dj.default_config()
    keys = stored["workdir"]["config"].items()
    config.update_from_flattened_dict({k: tuple(v) if type(v) is list else v for k, v in keys})
    name = f"runs/classify-depcnn-{digest(non_defaults(config, 'job.'))[:8]}"
    shutil.copytree("workdir", name)
    assert f"{name} holds this run, finished" in cli(*COMMAND)[2]


def test_its_program_resumes_it_and_a_new_workdir_gets_todays_defaults(stored):
    config = changed_config("classify:depcnn", KEYS)
    assert dj.train_and_evaluate(config, "workdir") == stored["workdir"]["metrics"]
    dj.train_and_evaluate(config, "new")
    assert read_json(Path("new/config.json"))["config"]["model"]["lowercase"]


def test_the_first_edition_is_what_was_released():
    with edition(1):
        old = flatten(dj.load_config("classify"))
    keys = (
        "learner",
        "parser",
        "vectors",
        "model.encoder",
        "train.learning_rate",
        "train.patience",
    )
    assert [old[key] for key in keys] == [
        "network",
        "stanza:en",
        "glove:6B.300d",
        "hybrid",
        0.002,
        5,
    ]


@pytest.mark.parametrize("name", ["sst5", "trec", "quora", "trecqa", "covid_pairs", "kuake_qic"])
def test_the_papers_configs_are_the_same_in_every_edition(name):
    with edition(1):
        old = dj.load_config(name)
    old.data.edition = 2
    assert old == dj.load_config(name) and old.vectors != "subword"


def test_a_new_fold_beside_one_of_the_first_edition_takes_its_defaults(stored):
    shutil.copytree("workdir", "folds/fold0")
    assert [stored_edition(Path("folds", name)) for name in ("fold1", "other")] == [1, None]


@pytest.mark.parametrize(
    ("name", "changes", "parser"),
    [
        ("classify", {}, "chain"),
        ("classify", {"learner": "svm_tags"}, "stanza:en"),
        ("classify", {"model.encoder": "ctbcnn"}, "stanza:en"),
        ("duplicates", {"task": "rank"}, "chain"),
    ],
)
def test_overrides_that_the_first_release_took_still_resolve(name, changes, parser):
    assert run_settings(changed_config(name, changes | {"data.train": "a.csv"})).parser == parser
