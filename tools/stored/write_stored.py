"""Writes what this version stores, in miniature, with the results that it gives.

    python tools/stored/write_stored.py tests/stored/NAME.zip

tests/test_stored.py holds every later version to each archive there. Add one when a format changes,
and never replace one that a release has had.
"""

import argparse
import math
import os
import pickle
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

from miniatures import LABELLED, ROOT, new_archive, write_transformer

import depcnn_jax as dj
from depcnn_jax.experiments.config.loading import changed_config, flatten
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.support.storage import read_json_lines, write_json

# The last has words that training never saw, with a vector and without.
TEXTS = ["where is the cat", "why is that map here", "Who hid the owl"]
TREES = ["(x where (x is (x the cat)))", "(x (x Who hid) (x the owl))"]
PAIRS = [[TEXTS[0], text] for text in TEXTS]
ASPECTS = ["<e1>where</e1> is the cat", "Who hid <e1>the owl</e1>"]

# With one batch an epoch and no dropout, no random stream decides how training goes on.
TINY = {"parser": "given", "vectors": "vectors.txt", "model.dim": 4, "model.filters": 3}
TINY |= {"model.dropout": 0.0, "model.embedding_dropout": 0.0, "model.max_length": 8}
TINY |= {"train.epochs": 2, "train.pretrain_epochs": 2, "train.batch_size": 1000}
TINY |= {"train.learning_rate": 0.05, "review.baseline": False, "review.errors": 0}
ON_TEXTS = {"parser": "chain", "data.train": "texts.csv"}
ON_PAIRS = {"parser": "chain", "data.train": "pairs.csv", "model.hidden": 3}
ON_SPANS = {"parser": "chain", "data.train": "aspects.csv"}
ON_A_TRANSFORMER = {"vectors": "hf:transformer"}
SIZES = {"dcnn": {"model.filters": 4, "model.windows": (3, 2)}}
RESUMED: dict[str, Any] = {**ON_TEXTS, "model.embedding": "multi", "train.optimizer": "lazy_adam"}
RESUMED |= {"train.average": 0.9}


def write_wordnet(folder: Path) -> None:
    """Writes two nouns in the form of WordNet's files. A cat is first of all an animal."""
    files = {
        "index.noun": "  a licence\nanimal n 1 0 1 0 01\ncat n 2 1 @ 2 1 02 03\n",
        "data.noun": "01 05 n 01 animal 0 000 | it\n02 05 n 01 cat 0 001 @ 01 n 0000 | @ x\n",
        "noun.exc": "kittens cat\n",
    }
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_text(content)


def saved_model(name: str, config: str, changes: dict[str, Any], texts: list) -> dict[str, Any]:
    parser = "chain" if config.startswith("quickstart") else None  # Its own trees are given.
    with tempfile.TemporaryDirectory() as workdir:
        dj.train_and_evaluate(changed_config(config, TINY | changes), workdir)
        model = dj.load(shutil.copytree(Path(workdir, "model"), Path("models", name)), parser)
    given = model.parser.name == "given"
    inputs = list(map(read_brackets, texts)) if given else texts
    return {"texts": texts, "given": given, "parser": parser, "predictions": model.predict(inputs)}


def saved_models() -> dict[str, Any]:
    """Stores every kind of model folder, and each encoder that no earlier archive has."""
    archives = (ROOT / "tests" / "stored").glob("*.zip")
    stored = {
        path.name for archive in archives for path in zipfile.Path(archive, "models/").iterdir()
    }
    on_trees = {"data.train": "texts.trees", "model.embedding": "non_static"}
    columns = {"data.query_column": "text1", "data.candidate_column": "text2"}
    kinds: dict[str, tuple[str, dict[str, Any], list]] = {
        name: ("classify:cnn", ON_TEXTS | {"model.encoder": name} | SIZES.get(name, {}), TEXTS)
        if encoder.trees == "dependency"
        else (f"classify:{name}", on_trees, TREES)
        for name, encoder in ENCODERS.items()
        if name not in stored
    }
    kinds |= {
        "best": ("classify:best", ON_TEXTS, TEXTS),
        "blend": (
            "classify",
            ON_TEXTS | {"data.dev": "texts.csv"},
            [*TEXTS, "WHRE is the \uff43at"],
        ),
        "svm_chars": ("duplicates:svm_chars", ON_PAIRS, PAIRS),
        "paragraph_vectors": ("classify:paragraph_vectors", ON_TEXTS, TEXTS),
        "ensemble": ("classify:cnn", ON_TEXTS | {"ensemble": 2, "model.embedding": "rand"}, TEXTS),
        "contextual": ("classify:cnn", ON_TEXTS | {"vectors": "hf:transformer"}, TEXTS),
        "pooled": ("classify:transformer", ON_TEXTS | ON_A_TRANSFORMER, TEXTS),
        "joint": (
            "pair_classify:transformer",
            ON_PAIRS | ON_A_TRANSFORMER | {"model.encoder": "dtbcnn"},
            PAIRS,
        ),
        "duplicates": ("duplicates", ON_PAIRS, PAIRS),
        "rank": ("rank", ON_PAIRS | columns, PAIRS),
        "multilabel": ("multilabel", ON_TEXTS | {"data.train": "sets.csv"}, TEXTS),
        "regress": ("regress", ON_TEXTS | {"data.train": "numbers.csv"}, TEXTS),
        "pair_classify": ("pair_classify", ON_PAIRS | {"data.dev": "pairs.csv"}, PAIRS),
        "classify_nodes": ("classify_nodes:rntn", {"data.train": "nodes.trees"}, TREES),
        "svm_questions": ("quickstart:svm_questions", {}, TEXTS),
        "fine_tuned": ("classify", ON_TEXTS | {"init_from": "models/blend"}, TEXTS),
        "pair_regress": ("pair_regress", ON_PAIRS | {"data.dev": "pairs.csv"}, PAIRS),
        "marked_depcnn": ("classify_spans:depcnn", ON_SPANS, ASPECTS),
        "marked_svm": ("classify_spans:svm", ON_SPANS, ASPECTS),
    }
    with mock.patch(
        "depcnn_jax.experiments.fitting.weighting._CLEAR_WIN", math.inf
    ):  # Keeps every component.
        return {name: saved_model(name, *kind) for name, kind in kinds.items()}


def workdir() -> dict[str, Any]:
    """Stores two epochs, and notes the history that a third gives."""
    config = changed_config("classify:depcnn", TINY | RESUMED)
    metrics, keys = dj.train_and_evaluate(config, "workdir"), flatten(config)
    config.train.epochs += 1
    with tempfile.TemporaryDirectory() as unbroken:
        dj.train_and_evaluate(config, unbroken)
        history = read_json_lines(Path(unbroken, "history.jsonl"))
    return {"config": keys, "metrics": metrics, "history": history}


def comparison() -> dict[str, Any]:
    arguments: dict[str, Any] = {"config": "classify", "vary": {"recipe": ["cnn", "depcnn"]}}
    arguments |= {"workdir": "comparison", "seeds": 2, "changes": TINY | ON_TEXTS}
    cells = dj.compare(**arguments)["cells"]
    shutil.rmtree("comparison/runs")
    return {"arguments": arguments, "runs": [cell["runs"] for cell in cells]}


def estimator() -> dict[str, Any]:
    texts, labels = zip(*LABELLED, strict=True)
    fitted = dj.TextClassifier("cnn", parser="chain", config=TINY).fit(texts, labels)
    Path("estimator.pickle").write_bytes(pickle.dumps(fitted))
    return {"texts": TEXTS, "probabilities": fitted.predict_proba(TEXTS).tolist()}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("archive", type=Path)
    with new_archive(options.parse_args().archive):
        write_transformer("transformer", TEXTS)
        write_wordnet(Path("wordnet"))
        os.environ["WNSEARCHDIR"] = "wordnet"
        expected = {
            part.__name__: part() for part in (saved_models, workdir, comparison, estimator)
        }
        write_json(Path("expected.json"), expected | {"defaults": flatten(dj.default_config())})
        for needless in ("transformer", "wordnet"):  # A saved model must do without them.
            shutil.rmtree(needless)


if __name__ == "__main__":
    main()
