"""Measures accuracy, training time and prediction speed, for this project and its alternatives.

    pip install -e ".[full,spacy,alternatives]"
    python tools/measure_choices.py [--seeds=N] [SET ...]

Every method gets the same raw texts. Each run is a new process, and adds itself to
results/choices.json; runs that are there are not repeated. Seed 0 is the timed one: it starts with
no parses, contextual vectors or compiled programs in the cache, and wants an idle machine.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from depcnn_jax.storage import cache_dir, read_json, write_json, write_json_lines

RESULTS = Path(__file__).parent.parent / "results" / "choices.json"
SETS = ("trec", "sst5")
SPACY = "spacy:en_core_web_lg"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
AUTOTUNE_SECONDS = 60
TIMED_TEXTS = 4000


class Part(NamedTuple):
    texts: list[str]
    labels: list[str]


Predict = Callable[[list[str]], Sequence[str]]


def tfidf(train: Part, dev: Part, seed: int, folder: Path) -> Predict:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True)
    models = [LinearSVC(C=c, random_state=seed) for c in (0.1, 0.3, 1.0, 3.0)]
    return _best_on_dev(models, words.fit(train.texts).transform, train, dev)


def sentence_embeddings(train: Part, dev: Part, seed: int, folder: Path) -> Predict:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    models = [LogisticRegression(C=c, max_iter=1000) for c in (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)]
    return _best_on_dev(models, SentenceTransformer(MINILM).encode, train, dev)


def _best_on_dev(models: list[Any], features: Callable, train: Part, dev: Part) -> Predict:
    rows, dev_rows = features(train.texts), features(dev.texts)
    best = max(models, key=lambda model: model.fit(rows, train.labels).score(dev_rows, dev.labels))
    return lambda texts: best.predict(features(texts))


def autotuned_fasttext(train: Part, dev: Part, seed: int, folder: Path) -> Predict:
    import fasttext

    for name, part in (("train", train), ("dev", dev)):
        lines = (f"__label__{label} {text.lower()}\n" for text, label in zip(*part, strict=True))
        (folder / name).write_text("".join(lines), "utf-8")
    model = fasttext.train_supervised(
        str(folder / "train"),
        autotuneValidationFile=str(folder / "dev"),
        autotuneDuration=AUTOTUNE_SECONDS,
        thread=len(os.sched_getaffinity(0)),
        seed=seed,
        verbose=0,
    )
    return lambda texts: [
        label.removeprefix("__label__") for [label] in model.predict([t.lower() for t in texts])[0]
    ]


def ours(
    recipe: str, parser: str, vectors: str, train: Part, dev: Part, seed: int, folder: Path
) -> Predict:
    from depcnn_jax import load, load_config, train_and_evaluate

    config = load_config(f"classify:{recipe}")
    config.update(parser=parser, vectors=vectors, seed=seed)
    config.review.update(baseline=False, errors=0)
    for name, part in (("train", train), ("dev", dev)):
        rows = ({"text": text, "label": label} for text, label in zip(*part, strict=True))
        write_json_lines(folder / f"{name}.jsonl", rows)
        config.data[name] = str(folder / f"{name}.jsonl")
    config.data.test = config.data.dev  # Or a part of train would be held out for it.
    train_and_evaluate(config, folder / "run")
    model = load(folder / "run")
    return lambda texts: [row["prediction"] for row in model.predict(texts)]


METHODS: dict[str, Callable[[Part, Part, int, Path], Predict]] = {
    "tfidf": tfidf,
    "fasttext": autotuned_fasttext,
    "sentence_embeddings": sentence_embeddings,
    "depcnn": functools.partial(ours, "depcnn", SPACY, SPACY),
    "dtbcnn": functools.partial(ours, "dtbcnn", SPACY, SPACY),
    "best": functools.partial(ours, "best", SPACY, SPACY),
    "best_chain": functools.partial(ours, "best", "chain", SPACY),
    "best_contextual": functools.partial(ours, "best", SPACY, f"hf:{MINILM}"),
}


def measure(method: str, seed: int, train: Part, dev: Part, test: Part) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        if not seed:  # Only what a user pays for once, whatever the data, is kept.
            Path(scratch, "vectors").symlink_to(cache_dir("vectors"))
            os.environ["DEPCNN_CACHE_DIR"] = scratch
        start = time.perf_counter()
        predict = METHODS[method](train, dev, seed, Path(scratch))
        trained = time.perf_counter() - start
        result = {"accuracy": float(np.mean(np.equal(predict(test.texts), test.labels)))}
        if not seed:  # Prediction reads no cache, so it does not matter that these were seen.
            texts, start = list(dict.fromkeys(train.texts))[:TIMED_TEXTS], time.perf_counter()
            predict(texts)
            speed = len(texts) / (time.perf_counter() - start)
            result |= {"train_seconds": trained, "texts_a_second": speed}
    return result


def parts(name: str) -> list[Part]:
    """Returns a benchmark's usual train, dev and test parts, as strings."""
    from depcnn_jax import load_config
    from depcnn_jax.config.checks import run_settings
    from depcnn_jax.pipeline.inputs import Inputs
    from depcnn_jax.text.embedders import open_embedder
    from depcnn_jax.text.tree import as_string

    for vectors in (SPACY, f"hf:{MINILM}"):  # Downloaded and converted before any clock starts.
        open_embedder(vectors)
    config = load_config(name)
    config.update(parser="chain", vectors=SPACY)
    return [
        Part([as_string(e.text) for e in examples], [str(e.label) for e in examples])
        for examples in Inputs(run_settings(config)).splits(0)
    ]


def recorded() -> dict[str, Any]:
    return read_json(RESULTS) if RESULTS.exists() else {}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("sets", nargs="*", default=SETS)
    options.add_argument("--seeds", type=int, default=3)
    arguments = options.parse_args()
    spawn, failures = multiprocessing.get_context("spawn"), []
    for name in arguments.sets:
        data = parts(name)
        for seed in range(arguments.seeds):
            for method in METHODS:
                if (key := f"{name}/{method}/seed{seed}") in recorded():
                    continue
                with concurrent.futures.ProcessPoolExecutor(1, spawn) as process:
                    run = process.submit(measure, method, seed, *data)
                if error := run.exception():  # fastText's tuner can choose a rate that diverges.
                    failures.append(f"{key} failed: {error!r}")
                    continue
                print(key, result := run.result(), flush=True)
                with filelock.FileLock(cache_dir() / "choices.lock"):  # Sets may run side by side.
                    write_json(RESULTS, dict(sorted((recorded() | {key: result}).items())))
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
