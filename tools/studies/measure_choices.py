"""Measures the default model for users' files beside other small classifiers.

    pip install -e ".[full,alternatives]"
    python tools/studies/measure_choices.py [PATTERN ...]   # accuracy, as in 'trec/*/blend/*'
    python tools/studies/measure_choices.py --speed         # on an idle machine

A run is SET/ROWS/METHOD/SEED. Each adds itself to results/choices.json, and those that are there
are repeated only with --again. DEPCNN_DATA_DIR needs banking77/train.csv and test.csv, with the
columns text and category, and train_10.csv, a random ten of each class.
"""

import argparse
import csv
import fnmatch
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import alternatives
import filelock
import jax
import numpy as np
from alternatives import Fitted

import depcnn_jax as dj
from depcnn_jax.experiments.jobs import provenance
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.support.storage import cache_dir, read_json, write_text
from depcnn_jax.trees.tree import as_string

RESULTS = Path(__file__).parents[2] / "results" / "choices.json"

Rows = list[tuple[str, str]]


def blend(texts: list[str], labels: list[str], seed: int) -> Fitted:
    """Trains as `classify` does on a file with no dev part, and predicts from the saved model."""
    with tempfile.TemporaryDirectory() as scratch:
        config = dj.load_config("classify")
        config.update(seed=seed)
        config.data.seed = seed
        config.data.train = write_csv(
            Path(scratch, "train.csv"), [*zip(texts, labels, strict=True)]
        )
        # Some test file must be named, or a part of train would be held out for it.
        config.data.test = write_csv(Path(scratch, "unused.csv"), [("text", labels[0])])
        config.review.update(baseline=False, errors=0)
        config.job.checkpoint_epochs = 1000
        metrics = dj.train_and_evaluate(config, Path(scratch, "run"))
        assert metrics.get("epoch", 0) < config.train.epochs, "the best epoch is at the cap"
        model = dj.load(Path(scratch, "run"))
        model.predict(["text"])  # Loads all of it before its folder goes.
        return functools.partial(guesses, model), folder_bytes(Path(scratch, "run", "model"))


SMALL = {"blend": blend, "tfidf": alternatives.tfidf, "table_mean": alternatives.table_mean}
METHODS: dict[str, Callable[..., Fitted]] = {**SMALL, "minilm": alternatives.minilm}
PARTS = ("banking77/ten", "banking77/all", "trec/all", "sst5/all")
RUNS = [f"{part}/{method}/{seed}" for seed in range(3) for part in PARTS for method in SMALL]
RUNS += [f"{part}/minilm/0" for part in PARTS]  # It is slow, so it has one seed.


def guesses(model: Any, texts: list[str]) -> list[str]:
    return [result["prediction"] for result in model.predict(texts)]


def write_csv(path: Path, rows: Iterable[tuple[str, str]]) -> str:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return str(path)


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def banking_file(name: str) -> str:
    return str(Path(os.environ["DEPCNN_DATA_DIR"], "banking77", f"{name}.csv"))


@functools.cache
def train_and_test(name: str, ten_a_class: bool = False) -> list[Rows]:
    if name == "banking77":
        files = map(banking_file, ("train_10" if ten_a_class else "train", "test"))
        parts = [load_examples(f, "train", Layout(renamed={"label": "category"})) for f in files]
    else:
        parts = [load_examples(f"tfds:{name}", part, Layout()) for part in ("train", "test")]
    return [[(as_string(example.text), example.label) for example in part] for part in parts]


def accuracies(run: str) -> dict[str, Any]:
    name, rows, method, seed = run.split("/")
    train, test = train_and_test(name, rows == "ten")
    predict, size = METHODS[method]([t for t, _ in train], [label for _, label in train], int(seed))
    is_right = np.equal(predict([text for text, _ in test]), [label for _, label in test])
    return {"accuracy": round(float(is_right.mean()), 5), "bytes": size}


def speeds() -> None:
    """Times training on all of BANKING77, and then prediction of its raw texts, in turns."""
    train, _ = train_and_test("banking77")
    texts, labels = [text for text, _ in train], [label for _, label in train]
    predictors: dict[str, Callable] = {}
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "depcnn_jax.main",
            "--config=classify",
            f"--workdir={scratch}/run",
        ]
        command += [f"--config.data.{part}={banking_file(part)}" for part in ("train", "test")]
        command += ["--config.data.label_column=category"]
        start = time.perf_counter()
        subprocess.run(
            command, env=os.environ | {"DEPCNN_CACHE_DIR": f"{scratch}/cache"}, check=True
        )
        seconds["blend"] = time.perf_counter() - start
        predictors["blend"] = dj.load(f"{scratch}/run").predict
    for method in ("tfidf", "table_mean", "minilm"):
        start = time.perf_counter()
        predictors[method], _ = METHODS[method](texts, labels, 0)
        seconds[method] = time.perf_counter() - start

    def rate(method: str) -> float:
        some = texts[:1000] if method == "minilm" else texts
        return len(some) / timeit.timeit(lambda: predictors[method](some), "gc.enable()", number=1)

    rates = np.median([list(map(rate, predictors)) for _ in range(6)][1:], 0)
    for method, texts_a_second in zip(predictors, rates, strict=True):
        record(
            f"speed/{method}",
            {"train_seconds": round(seconds[method], 1), "texts_a_second": round(texts_a_second)},
        )


def recorded() -> dict[str, Any]:
    return read_json(RESULTS) if RESULTS.exists() else {}


def record(key: str, result: dict[str, Any]) -> None:
    print(key, result, flush=True)
    with filelock.FileLock(cache_dir() / "choices.lock"):  # Several may run side by side.
        runs = sorted((recorded() | {key: result | provenance.current()}).items())
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(run)}" for name, run in runs)
        write_text(RESULTS, f"{{\n{lines}\n}}\n")


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("patterns", nargs="*", default=["*"])
    options.add_argument("--speed", action="store_true")
    options.add_argument("--again", action="store_true")
    arguments = options.parse_args()
    warnings.simplefilter("ignore")  # scikit-learn's, of rare classes and of convergence.
    jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
    if arguments.speed:
        return speeds()
    for run in (run for pattern in arguments.patterns for run in fnmatch.filter(RUNS, pattern)):
        if arguments.again or run not in recorded():
            record(run, accuracies(run))
        else:
            print(run, "is recorded; --again repeats it")


if __name__ == "__main__":
    main()
