"""Builders of small inputs."""

import csv
import importlib.util
import json
import os
import re
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose

import depcnn_jax
from depcnn_jax import Tree
from depcnn_jax.inference.building import build_network
from depcnn_jax.inference.networks import Networks, feature_batches
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.inputs.pair_features import Overlap
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.settings import ModelSettings
from depcnn_jax.tasks import TASKS

ROOT = Path(__file__).parent.parent
QUICKSTART = ROOT / "depcnn_jax" / "inputs" / "quickstart.conllu"
# One of each design, for tests of what is around an encoder. test_encoders.py has them all.
DESIGNS = ["cnn", "depcnn", "dtbcnn", "ctbcnn", "hybrid", "lstm", "rntn"]

# How the tests compile, which is most of their time.
JAX_OPTIONS = {
    "jax_disable_most_optimizations": True,
    "jax_include_full_tracebacks_in_locations": False,
    "jax_default_matmul_precision": "highest",  # For tight tolerances on any device.
}
XLA_FLAGS = (
    "--xla_cpu_opt_preset=FAST_COMPILE --xla_cpu_use_fusion_emitters=false "
    "--xla_cpu_parallel_codegen_split_count=1"
)
# The `env` of a process that runs the optimised programs that users get.
AS_SHIPPED = dict.fromkeys([*map(str.upper, JAX_OPTIONS), "XLA_FLAGS"])


def lacking(reason):
    """Skips the test, except in the project's CI, where everything must run."""
    (pytest.fail if os.environ.get("DEPCNN_TEST_ALL") else pytest.skip)(reason)


def needs_package(name):
    if not importlib.util.find_spec(name):
        lacking(f"install {name}")


def small_config(changes=None, recipe="depcnn"):
    config = depcnn_jax.load_config(f"quickstart:{recipe}")
    config.update_from_flattened_dict(
        {"model.dim": 16, "model.filters": 16, "train.epochs": 2, "train.learning_rate": 0.01}
    )
    config.review.update(baseline=False, errors=0)
    config.update_from_flattened_dict(changes or {})
    return config


def topic_pairs():
    """Each query has four candidates, of which the one on its own topic is right."""
    forms = ["how to fix {}", "help with {}", "{} is broken", "why is {} so"]
    rng, rows = np.random.default_rng(0), []
    for topic in range(80):
        for other in rng.permutation((topic + np.arange(4)) % 80):
            query = forms[topic % 4].format(f"t{topic} u{topic}")
            candidate = forms[rng.integers(4)].format(f"t{other} u{other}")
            rows.append((query, candidate, int(other == topic)))
    return rows


def pair_config(folder, task, recipe="depcnn", changes=None, spell=str):
    rows = [(spell(first), spell(second), label) for first, second, label in topic_pairs()]
    config = depcnn_jax.load_config(f"{task}:{recipe}")
    config.data.train = write_csv(folder / "pairs.csv", [*TASKS[task].roles, "label"], rows)
    config.parser = "chain"
    config.model.update(embedding="rand", dim=8, filters=8, dropout=0.0, embedding_dropout=0.0)
    config.model.update(hidden=0, overlap_features=True, differences=False, max_length=50)
    config.train.update(epochs=6, batch_size=16, learning_rate=0.02, average=0.0)
    config.review.update(baseline=False, errors=0)
    config.update_from_flattened_dict(changes or {})
    return config


def made_up(task):
    """Rows whose label follows from the pets that their texts name."""
    rng, pets, rows = np.random.default_rng(0), ["bird", "cat", "dog"], []
    others = ["tree", "road", "house", "river", "stone", "cloud", "door", "lamp"]
    for _ in range(400):
        first, second = ([pet for pet in pets if rng.random() < 0.5] for _ in range(2))
        texts = [
            " ".join(rng.permutation([*named, *rng.choice(others, 3)])) for named in (first, second)
        ]
        lead = len(first) - len(second)
        rows.append(
            {
                "multilabel": (texts[0], ";".join(first)),
                "regress": (texts[0], 10 + sum(0.5 * pets.index(pet) for pet in first)),
                "pair_classify": (*texts, "more" if lead > 0 else "less" if lead else "same"),
                "pair_regress": (*texts, len({*first} & {*second})),
            }[task]
        )
    return rows


def write_csv(path, header, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return str(path)


def fit_preprocessor(examples, task="classify", dim=4, **changes):
    """For a tiny network without dropout."""
    settings = ModelSettings(**{"filters": 3, "max_length": 12, "dropout": 0.0, **changes})
    vocabulary = depcnn_jax.Vocabulary.fit([t for trees in examples for t in trees], dim=dim)
    overlap = Overlap.fit(examples) if settings.overlap_features else None
    return TASKS[task]().preprocessor(settings, vocabulary, overlap)


def network_for(preprocessor, task):
    return build_network(preprocessor, task.head(preprocessor.settings))


def network_logits(network, params, dataset):
    single = Networks(network=network.without_dropout(), members=[params])
    return np.concatenate(list(single.start(feature_batches(dataset))))


def questions():
    return list(read_examples(str(QUICKSTART), Layout(), need_labels=True))


def random_parents(rng, size, roots=1):
    order = rng.permutation(size)
    parents = np.full(size, -1)
    for rank in range(roots, size):
        parents[order[rank]] = order[rng.integers(rank)]
    return parents


def random_words(rng, size):
    return [f"w{number}" for number in rng.integers(12, size=size)]


def dependency_tree(rng, parents):
    relations = [f"r{number}" for number in rng.integers(6, size=len(parents))]
    return Tree(random_words(rng, len(parents)), list(map(int, parents)), relations)


def random_brackets(rng, words, label="x"):
    """Joins neighbours at random. Only the outer bracket gets the label."""
    parts = [f"(x {word})" for word in words]
    while len(parts) > 1:
        at = rng.integers(len(parts) - 1)
        parts[at : at + 2] = [f"(x {parts[at]} {parts[at + 1]})"]
    return f"({label} {parts[0]})"


def awkward_trees(kind, seed=0):
    """One word, a chain, a star, a forest, and some random trees."""
    rng = np.random.default_rng(seed)
    if kind == "dependency":
        shapes = [[-1], range(-1, 8), [3, 3, 3, -1, 3, 3, 3], random_parents(rng, 9, roots=3)]
        shapes += [random_parents(rng, size) for size in (2, 5, 11)]
        return [dependency_tree(rng, parents) for parents in shapes]
    strings = ["(x w1)", "(x (x (x (x w1 w2) w3) w4) w5)", "(x w1 w2 w3 w4 w5 w6)"]
    strings += ["(x w1 (x w2 w3)) (x w4) (x (x w5 w6) w7)"]
    strings += [random_brackets(rng, random_words(rng, size)) for size in (2, 5, 9)]
    return list(map(read_brackets, strings))


def marked_trees():
    """The awkward dependency trees, whose first word is one span and whose last two are another."""
    trees = []
    for tree in awkward_trees("dependency"):
        places = np.arange(len(tree.words))
        trees.append(tree.with_features({"span1": places == 0, "span2": places[::-1] < 2}))
    return trees


def write_question_trees(path):
    """Writes the quickstart's questions with random brackets."""
    rng = np.random.default_rng(0)
    lines = [random_brackets(rng, q.text.words, q.label) + "\n" for q in questions()]
    path.write_text("".join(lines))
    return str(path)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def probabilities(predictions):
    return np.array([list(row["probabilities"].values()) for row in predictions])


def assert_repeats(found, wanted):
    """A CPU repeats a training run bit for bit. An accelerator adds in no fixed order."""
    slack = 0 if jax.default_backend() == "cpu" else 1e-3
    jax.tree.map(partial(assert_allclose, rtol=slack, atol=slack, equal_nan=False), found, wanted)


def python(*arguments, env=None, **options):
    """Runs a fresh interpreter, and returns it once it has succeeded. None unsets a variable."""
    variables = os.environ | (env or {})
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={name: value for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done
