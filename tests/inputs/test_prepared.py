"""Prepare on one machine, and train on another that has nothing but the cache."""

import shutil
from pathlib import Path

import pytest
from helpers import QUICKSTART, needs_package, python, questions, small_config, write_csv

import depcnn_jax as dj
from depcnn_jax.inputs.benchmarks import builders
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.support.storage import read_json_lines

# Makes these packages look uninstalled, and the network unreachable.
BARE_NODE = """
import socket, sys
sys.modules.update(dict.fromkeys(["spacy", "stanza", "tensorflow_datasets", "gensim"]))
socket.socket.connect = socket.getaddrinfo = None
from depcnn_jax.main import main
sys.exit(main())
"""


def move_to_a_node(cache, tmp_path, monkeypatch):
    (tmp_path / "node").mkdir()
    shutil.move(cache, tmp_path / "node" / "prepared")
    monkeypatch.setenv("DEPCNN_CACHE_DIR", str(tmp_path / "node" / "prepared"))
    monkeypatch.delenv("DEPCNN_DATA_DIR", raising=False)
    monkeypatch.chdir(tmp_path / "node")


def test_a_benchmark_trains_with_another_seed_and_model_on_a_bare_node(
    data_dir, cache, tmp_path, monkeypatch
):
    needs_package("gensim")
    config = dj.load_config("trec")
    config.update(parser="chain", vectors="skipgram")
    config.model.dim = 16
    dj.prepare(config)
    move_to_a_node(cache, tmp_path, monkeypatch)
    shutil.rmtree("prepared/tfds")
    keys = {"parser": "chain", "vectors": "skipgram", "model.dim": 16, "seed": 3}
    keys |= {"model.filters": 16, "train.epochs": 2, "review.errors": 1}
    flags = ["--config=trec:dtbcnn", *(f"--config.{key}={value}" for key, value in keys.items())]
    done = python("-c", BARE_NODE, *flags)
    assert "Examples: 4,907 to train on, 545 dev, 500 test" in done.stderr
    assert "Using the train examples of tfds:trec as prepared" in done.stderr


def own_files(folder, monkeypatch, rows=360):
    folder.mkdir()
    monkeypatch.chdir(folder)
    examples = [(" ".join(q.text.words), q.label) for q in questions()][:rows]
    write_csv("data.csv", ["text", "label"], examples)
    shutil.copy(QUICKSTART, "test.conllu")
    Path("vectors.txt").write_text("where 1 0 0\nwhy 0 1 0\nwho 0 0 1\n")
    keys = {"data.train": "data.csv", "data.test": "test.conllu", "vectors": "vectors.txt"}
    return small_config(keys | {"parser": "chain", "model.embedding": "non_static"})


def test_a_run_on_your_own_files_goes_on_under_another_path(cache, tmp_path, monkeypatch):
    config = own_files(tmp_path / "home", monkeypatch)
    wanted = dj.train_and_evaluate(config, tmp_path / "unbroken")
    dj.prepare(config)
    config.train.epochs = 1
    dj.train_and_evaluate(config, "run")
    [first_epoch] = read_json_lines(Path("run/history.jsonl"))
    move_to_a_node(cache, tmp_path, monkeypatch)
    shutil.move(tmp_path / "home" / "run", "run")
    shutil.rmtree(tmp_path / "home")
    config.train.epochs = 2
    assert dj.train_and_evaluate(config, "run")["test"] == wanted["test"]
    files = (folder / "predictions.jsonl" for folder in (Path("run"), tmp_path / "unbroken"))
    assert read_json_lines(Path("run/history.jsonl"))[0] == first_epoch  # Time and all.
    assert len({file.read_bytes() for file in files}) == 1


def test_a_prepared_copy_never_stands_in_for_other_data(cache, tmp_path, monkeypatch):
    def count(**options):
        return len(load_examples("data.csv", "train", Layout(**options)))

    dj.prepare(own_files(tmp_path / "a", monkeypatch))
    config = own_files(tmp_path / "b", monkeypatch, rows=300)
    assert count() == 300  # The file itself comes first.
    dj.prepare(config)
    Path("data.csv").unlink()
    assert count() == 300
    with pytest.raises(dj.UserError, match=r"data\.csv"):
        count(renamed={"text": "body"})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dj.UserError, match=r"different ones prepared from .*a/data.csv and .*b/"):
        count()


def test_two_jobs_can_build_a_benchmark_in_one_cache(data_dir, cache, monkeypatch):
    generate, others = builders.DepcnnBenchmarks._split_generators, []

    def overtaken(*arguments):
        monkeypatch.setattr(builders.DepcnnBenchmarks, "_split_generators", generate)
        others.extend(load_examples("tfds:trec", "test", Layout()))
        return generate(*arguments)

    monkeypatch.setattr(builders.DepcnnBenchmarks, "_split_generators", overtaken)
    assert load_examples("tfds:trec", "test", Layout()) == others and len(others) == 500
